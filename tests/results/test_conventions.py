"""Results follow the conventions of statsmodels, NumPy and matplotlib."""

import pickle

import pandas as pd
import pytest
from matplotlib.figure import Figure

import survquant as sq

FORMULA = "Surv(time, cens) ~ age"


@pytest.fixture
def results(gbsg2):
    return sq.CensoredQuantReg.from_formula(FORMULA, gbsg2).fit(0.2)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@pytest.mark.parametrize("model", [sq.CensoredQuantReg, sq.LocalCensoredQuantReg])
@pytest.mark.parametrize("q", [0.2, [0.1, 0.2]])
def test_prediction_is_picklable_and_has_writeable_arrays(gbsg2, model, q):
    prediction = model.from_formula(FORMULA, gbsg2).fit(q).get_prediction(gbsg2.iloc[:3])
    for array in (prediction.predicted, prediction.se, prediction.conf_int()):
        assert array.flags.writeable
    loaded = pickle.loads(pickle.dumps(prediction))
    pd.testing.assert_frame_equal(loaded.summary_frame(), prediction.summary_frame())
    pd.testing.assert_frame_equal(loaded.conf_band(), prediction.conf_band())


def test_wald_test_accepts_defaults_of_statsmodels(results):
    test = results.wald_test("age = 0", use_f=None, scalar=True)
    assert test.distribution == "F"
    assert test.pvalue == pytest.approx(results.pvalues["age"])


def test_contradictory_constraints_are_rejected(results):
    assert results.f_test("age = 1, 2 * age = 2").df_num == 1
    with pytest.raises(ValueError, match="contradict"):
        results.f_test("age = 0, age = 0.04")


def test_plot_in_subfigure_returns_root_figure(results):
    figure = Figure()
    assert results.plot(ax=figure.subfigures(1, 2)[0].subplots()) is figure


def test_missing_attribute_names_an_alternative(gbsg2, results):
    several = results.model.fit([0.1, 0.2])
    local = sq.LocalCensoredQuantReg.from_formula(FORMULA, gbsg2).fit(0.2)
    curves = sq.ConditionalKaplanMeier.from_formula(FORMULA, gbsg2).fit()
    for instance, name, expected in [
        (results, "test_constant", "needs several levels"),
        (results, "decompose_gap", "method of the model"),
        (several, "t_test", r"at\(q\).t_test"),
        (several, "get_margeff", "average_derivative"),
        (local, "predict_survival", "ConditionalKaplanMeier"),
        (local, "params", r"average_derivative\(\).params"),
        (curves, "plot_survival", r"call plot\(\)"),
        (sq.pool_results([results, results]), "predict", "each imputation"),
        (results, "parameters", "object has no attribute 'parameters'"),
    ]:
        with pytest.raises(AttributeError, match=expected):
            getattr(instance, name)
