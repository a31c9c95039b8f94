"""Standard errors, intervals and bands of Kaplan-Meier and Aalen-Johansen curves."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import survquant as sq

build_model = sq.ConditionalKaplanMeier.from_formula
SURVFIT = json.loads((Path(__file__).parents[1] / "reference" / "survfit_se.json").read_text())
TIMES = np.arange(900, 1141, 60)
WOMEN = {"male": [0]}
pytestmark = pytest.mark.filterwarnings("ignore:.*fewer than 10 rows at risk")


@pytest.fixture(scope="module")
def channing():
    data = sq.datasets.load("channing")
    return data.assign(
        weight=1 + data.index % 4,
        cluster=data.index % 25,
        status=data.event * (1 + (data.index % 3 == 0)),
    ).query("exit_months > entry_months and exit_months > 840")


@pytest.mark.parametrize(
    ("name", "outcome", "options"),
    [
        ("plain", "exit_months, event", {}),
        ("entry", "entry_months, exit_months, event", {}),
        ("weights", "exit_months, event", {"weights": "weight"}),
        (
            "entry_and_clusters",
            "entry_months, exit_months, event",
            {"weights": "weight", "groups": "cluster"},
        ),
        ("cause", "exit_months, status", {"cause": 1}),
        ("entry_and_cause", "entry_months, exit_months, status", {"cause": 1, "weights": "weight"}),
    ],
)
def test_standard_errors_match_survfit(channing, name, outcome, options):
    curves = build_model(f"Surv({outcome}) ~ male", channing, landmark=840, **options).fit()
    inflation = np.sqrt(25 / 24) if "groups" in options else 1  # R has no small-sample factor
    assert_allclose(curves.get_survival(WOMEN, TIMES).se / inflation, SURVFIT[name], rtol=1e-8)


def test_intervals_match_survfit(channing):
    curves = build_model("Surv(exit_months, event) ~ male", channing).fit()
    frame = curves.get_survival(WOMEN, TIMES).summary_frame()
    assert_allclose(frame.ci_lower, SURVFIT["plain_lower"])
    assert_allclose(frame.ci_upper, SURVFIT["plain_upper"])
    incidence = curves.get_incidence(WOMEN, TIMES).summary_frame()
    assert_allclose(incidence[["estimate", "ci_lower"]], 1 - frame[["estimate", "ci_upper"]])


@pytest.mark.parametrize("side", ["right", "left"])
def test_frequency_weights_give_statsmodels_greenwood(channing, side):
    repeated = channing.loc[channing.index.repeat(channing.weight)]
    peer = SurvfuncRight(repeated.exit_months, repeated.event)
    sign = 1 if side == "right" else -1
    data = channing.assign(time=sign * channing.exit_months)
    curves = build_model("Surv(time, event) ~ 1", data, side=side, freq_weights="weight").fit()
    prediction = curves.get_survival(None, sign * (peer.surv_times[:-1] + 0.5))
    assert_allclose(prediction.se, peer.surv_prob_se[:-1])


def test_kernel_weights_and_two_way_clusters_match_numerical_derivatives():
    rng = np.random.default_rng(0)
    row_count = 60
    entry = rng.integers(0, 3, row_count)
    data = pd.DataFrame(
        {
            "entry": entry,
            "exit": entry + rng.geometric(0.2, row_count),
            "status": rng.integers(0, 3, row_count),
            "x": rng.uniform(-1, 1, row_count),
            "firm": np.arange(row_count) % 6,
            "year": np.arange(row_count) // 12,
        }
    )
    arguments = ({"x": [0.1]}, [2, 5, 8])

    def fit_curves(**options):
        model = build_model("Surv(entry, exit, status) ~ x", data, cause=1, **options)
        return model.fit(degree=0, bandwidth=0.9)

    curve = fit_curves().predict_survival(*arguments)
    perturbed = [fit_curves(weights=1 + 1e-6 * row) for row in np.eye(row_count)]
    influence = pd.concat([fit.predict_survival(*arguments) - curve for fit in perturbed]) / 1e-6
    assert_allclose(fit_curves().get_survival(*arguments).se ** 2, (influence**2).sum(), rtol=1e-4)

    def compute_variance(codes):
        count = codes[(data.x - 0.1).abs() < 0.9].nunique()
        return (influence.groupby(codes.to_numpy()).sum() ** 2).sum() * count / (count - 1)

    total = compute_variance(data.firm) + compute_variance(data.year)
    expected = np.maximum(total - compute_variance(data.firm + 6 * data.year), total / 2)
    actual = fit_curves(groups=["firm", "year"]).get_survival(*arguments)
    assert_allclose(actual.se**2, expected, rtol=1e-4)


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 1, 2, 3]])
def test_ends_of_curves_and_missing_rows(weights):
    data = {"time": [1, 2, 3, 1, 2, 3], "event": [1, 1, 1, 1, 1, 0], "arm": list("aaabbb")}
    curves = build_model("Surv(time, event) ~ arm", data, weights=weights).fit()
    with pytest.warns(sq.IdentificationWarning):
        frame = curves.get_survival({"arm": ["a", "b", None]}, [4, 0, 2]).summary_frame()
    assert_allclose(frame.loc[0].loc[[0, 4]], [[1, 0, 1, 1], [0, 0, 0, 0]], atol=1e-12)
    assert frame.loc[(1, 4)].isna().all() and frame.loc[2].isna().all(axis=None)
    estimate, _, lower, upper = frame.loc[(1, 2)]
    assert 0 < lower < estimate < upper < 1


def test_curve_within_one_cluster_has_no_standard_error(channing):
    curves = build_model("Surv(exit_months, event) ~ male", channing, groups="male").fit()
    frame = curves.get_survival(WOMEN, TIMES).summary_frame()
    assert frame.estimate.notna().all()
    assert frame.drop(columns="estimate").isna().all(axis=None)


def test_plot_has_bands_and_names_the_covariates_that_differ(channing):
    curves = build_model("Surv(exit_months, status) ~ male + cluster", channing, cause=1).fit()
    new_data = pd.DataFrame({"male": [0, 1], "cluster": 12})
    (panel,) = curves.plot(new_data, alpha=0.1).axes
    texts = [text.get_text() for text in panel.get_legend().get_texts()]
    assert texts == ["male = 0", "male = 1", "90% pointwise interval"]
    vertices = panel.collections[0].get_paths()[0].vertices
    limits = vertices[vertices[:, 0] == 1000, 1]
    expected = curves.get_incidence(new_data[:1], 1000).conf_int(0.1)[0]
    assert_allclose(np.sort(limits), expected)
    assert not curves.plot(new_data, alpha=None).axes[0].collections
