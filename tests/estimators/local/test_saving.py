"""Saved local and Kaplan-Meier results do not depend on the package's current defaults."""

import pickle
from dataclasses import asdict
from functools import partial

import joblib
import numpy as np
import pytest

import survquant as sq
from survquant.estimators.local import defaults, estimator
from survquant.models import kaplan_meier
from survquant.storage import version1_local
from survquant.survival import strata

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")

FORMULA = "Surv(time, cens) ~ age + tsize + horTh"


def collect_values(results, data):
    if isinstance(results, sq.KaplanMeierResults):
        return [results.predict_survival(data, [500, 1000]).to_numpy()]
    frames = (
        results.get_prediction(data.head()).summary_frame(),
        results.average_derivative().summary_frame(),
        results.single_index().summary_frame(),
        results.additive().summary_frame(),
    )
    return [frame.select_dtypes("number").to_numpy() for frame in frames]


def change_constants(monkeypatch):
    for module, name in ((estimator, "LocalSettings"), (kaplan_meier, "SurvivalSettings")):
        settings_class = getattr(module, name)
        doubled = {field: 2 * value for field, value in asdict(settings_class()).items()}
        monkeypatch.setattr(module, name, partial(settings_class, **doubled))
        monkeypatch.setattr(settings_class.__init__, "__kwdefaults__", doubled)


def change_window_formulas(monkeypatch):
    for module in (defaults, strata):
        monkeypatch.setattr(module, "compute_default_neighbor_count", lambda n, p: n)


@pytest.mark.parametrize("change_defaults", [change_constants, change_window_formulas])
@pytest.mark.parametrize(
    ("model_class", "options"),
    [(sq.LocalCensoredQuantReg, {"q": 0.2}), (sq.ConditionalKaplanMeier, {})],
)
def test_loaded_fit_ignores_new_defaults(model_class, options, change_defaults, gbsg2, monkeypatch):
    model = model_class.from_formula(FORMULA, gbsg2)
    content = pickle.dumps(model.fit(**options))
    expected = collect_values(model.fit(**options), gbsg2)
    change_defaults(monkeypatch)
    np.testing.assert_equal(collect_values(pickle.loads(content), gbsg2), expected)
    refitted = collect_values(model.fit(**options), gbsg2)
    for actual, original in zip(refitted, expected, strict=True):
        assert not np.allclose(actual, original, equal_nan=True)


def test_version_1_migration_has_a_value_for_every_setting():
    assert version1_local._LOCAL_SETTINGS.keys() == asdict(estimator.LocalSettings()).keys()
    assert (
        version1_local._SURVIVAL_SETTINGS.keys() == asdict(kaplan_meier.SurvivalSettings()).keys()
    )


def test_left_censored_cross_validated_fit_round_trips(gbsg2):
    data = gbsg2.assign(time=-gbsg2.time)
    model = sq.LocalCensoredQuantReg.from_formula(FORMULA, data, side="left")
    results = model.fit([0.7, 0.8], span="cv", censoring_bandwidth=30)
    loaded = pickle.loads(pickle.dumps(results))
    np.testing.assert_array_equal(loaded.model.endog, data.time)
    np.testing.assert_array_equal(loaded.predict(), results.predict())
    assert str(loaded.summary()) == str(results.summary())


def test_fit_with_an_infeasible_degree_can_be_saved(gbsg2):
    results = sq.LocalCensoredQuantReg.from_formula(FORMULA, gbsg2).fit(degree=400, span=0.5)
    with pytest.raises(ValueError, match="Use a lower degree"):
        pickle.loads(pickle.dumps(results)).predict()


@pytest.mark.parametrize("model_class", [sq.LocalCensoredQuantReg, sq.ConditionalKaplanMeier])
def test_remove_data_raises_and_writes_no_file(model_class, gbsg2, tmp_path):
    results = model_class.from_formula(FORMULA, gbsg2).fit()
    with pytest.raises(ValueError, match=r"cannot remove .* data.*Share"):
        results.save(tmp_path / "fit.pkl", remove_data=True)
    assert not any(tmp_path.iterdir())


def test_bootstrap_tasks_run_in_other_processes(gbsg2):
    results = sq.LocalCensoredQuantReg.from_formula(FORMULA, gbsg2).fit(0.2).bootstrap(4)
    expected = results.average_derivative().draws
    with joblib.parallel_config(backend="loky", n_jobs=2):
        np.testing.assert_allclose(results.average_derivative().draws, expected)
