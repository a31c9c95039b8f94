"""The adjustment for selection, through every method of a refit that reports inference."""

import pickle

import numpy as np
import pandas as pd
import pytest
from linear_helpers import fit_formula
from scipy import stats

import survquant as sq

LEVELS = [0.3, 0.5]
NOISE_TERMS = " + ".join(f"x{j}" for j in range(3, 19))
MULTIPLICITY = 5  # 4 of 20 penalized columns are selected
MULTIPLICITIES = np.array([5, 5, 5, 1, 5, 5])  # Intercept, site (two columns), treated, x1, x2


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 18)), columns=[f"x{j}" for j in range(1, 19)])
    frame = frame.assign(site=np.resize(["a", "b", "c"], 400), treated=rng.integers(0, 2, 400))
    latent = frame.x1 - 0.4 * frame.x2 + frame.site.map({"a": 0, "b": 1, "c": -1})
    latent += 0.2 * frame.treated + rng.normal(size=400)
    censoring = rng.normal(2, 2, 400)
    return frame.assign(y=np.minimum(latent, censoring), d=latent <= censoring)


@pytest.fixture(scope="module", params=["analytic", "bootstrap"])
def fits(request, data):
    """The refit, and the fit of the same columns as if they had been chosen in advance."""
    formula = "Surv(y, d) ~ site + treated + x1 + x2"
    model = sq.CensoredQuantReg.from_formula(f"{formula} + {NOISE_TERMS}", data)
    refit = model.fit_regularized(LEVELS, alpha=0.05, unpenalized="treated").refit()
    pair = refit, fit_formula(formula, data, LEVELS)
    return pair if request.param == "analytic" else [results.bootstrap(60) for results in pair]


def test_pvalues_and_intervals_are_adjusted_except_for_unpenalized_terms(fits):
    refit, plain = fits
    pd.testing.assert_frame_equal(refit.params, plain.params)
    pd.testing.assert_frame_equal(refit.bse, plain.bse)
    expected = np.minimum(plain.pvalues * MULTIPLICITIES[:, None], 1)
    pd.testing.assert_frame_equal(refit.pvalues, expected)
    expected = plain.conf_int(0.1 / MULTIPLICITY, "normal")
    is_treated = expected.index.get_level_values("term") == "treated"
    expected[is_treated] = plain.conf_int(0.1)[is_treated]
    pd.testing.assert_frame_equal(refit.conf_int(0.1), expected)
    np.testing.assert_allclose(refit.summary_frame(0.1)[["ci_lower", "ci_upper"]], expected)


def test_interval_reaches_zero_at_alpha_equal_to_pvalue(fits):
    results = fits[0].at(0.5)
    assert results.conf_int(results.pvalues["x2"]).loc["x2", 1] == pytest.approx(0, abs=1e-8)


def test_hypothesis_tests_agree_with_pvalues(fits):
    refit, plain = (results.at(0.5) for results in fits)
    test = refit.t_test("x2, treated")
    np.testing.assert_allclose(test.pvalue, refit.pvalues[["x2", "treated"]])
    np.testing.assert_allclose(
        test.conf_int(0.1), refit.conf_int(0.1, "normal").loc[["x2", "treated"]]
    )
    assert f"{test.conf_int()[0, 0]:.3f}" in str(pickle.loads(pickle.dumps(test)))
    terms = refit.wald_test_terms().table.pvalue
    np.testing.assert_allclose(terms[["x2", "treated"]], refit.pvalues[["x2", "treated"]])
    np.testing.assert_allclose(terms.site, plain.wald_test_terms().table.pvalue.site * 25)
    for hypothesis, multiplicity in {"treated": 1, "x2, treated": 5, "x1 = 1, x2": 25}.items():
        for use_f in (True, False):
            expected = multiplicity * plain.wald_test(hypothesis, use_f).pvalue
            np.testing.assert_allclose(refit.wald_test(hypothesis, use_f).pvalue, expected)


def test_bands_and_supremum_tests_are_adjusted(fits):
    refit, plain = fits
    pd.testing.assert_frame_equal(refit.conf_band("treated"), plain.conf_band("treated"))
    assert refit.test_constant("treated") == plain.test_constant("treated")
    assert (refit.conf_band("x2").upper >= refit.conf_int().xs("x2", level="term")[1]).all()
    assert (refit.conf_band("x2").upper > plain.conf_band("x2").upper).all()
    expected = stats.norm.isf(plain.pvalues.loc["x2"].min() * MULTIPLICITY / 2)
    assert refit.test_zero("x2").statistic == pytest.approx(expected)
    assert refit.test_constant("x2").statistic < plain.test_constant("x2").statistic


def test_predictions_and_effects_are_adjusted(fits, data):
    refit, plain = fits
    expected = plain.get_prediction(data.head(3)).conf_int(0.05 / MULTIPLICITY, "normal")
    np.testing.assert_allclose(refit.get_prediction(data.head(3)).conf_int(), expected)
    effect = refit.average_derivative()
    expected = np.minimum(plain.average_derivative().pvalues * MULTIPLICITIES[1:, None], 1)
    np.testing.assert_allclose(effect.pvalues, expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(effect)).pvalues, expected)
    for results in (refit, refit.at(0.5), effect, refit.additive()):
        notes = " ".join(results.summary().notes)
        assert notes.count("selection of 4 of 20 penalized columns") == 1
        assert "double selection without an adjustment: treated" in notes


@pytest.mark.parametrize("remove_data", [False, True])
def test_adjustment_is_saved(fits, tmp_path, remove_data):
    refit = fits[0]
    refit.save(tmp_path / "refit", remove_data)
    loaded = sq.load(tmp_path / "refit")
    pd.testing.assert_frame_equal(loaded.summary_frame(), refit.summary_frame())
    pd.testing.assert_frame_equal(loaded.conf_band("x2"), refit.conf_band("x2"))
    assert str(loaded.summary()) == str(refit.summary())


def test_other_fits_of_the_selected_model_are_adjusted(fits):
    refit, plain = fits
    actual, expected = (results.model.fit(0.4, method="peng-huang") for results in (refit, plain))
    np.testing.assert_allclose(actual.pvalues, np.minimum(expected.pvalues * MULTIPLICITIES, 1))
    nested = refit.model.fit_regularized(alpha=0.05, unpenalized="treated").refit()
    assert "4 of 20" in " ".join(nested.summary().notes)
