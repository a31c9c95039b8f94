"""Powell's estimator with two limits."""

import numpy as np
import pytest
from interval_helpers import build_model, simulate_outcomes
from scipy import optimize

import survquant as sq


def test_estimate_is_near_the_minimum_of_the_unsmoothed_loss():
    exog, outcomes = simulate_outcomes(curvature=0.3)
    results = build_model("limits", exog, outcomes).fit(0.4, method="powell")

    def compute_loss(coefficients):
        residuals = outcomes.clip(-1.5, 2) - (exog @ coefficients).clip(-1.5, 2)
        return residuals @ (0.4 - (residuals < 0))

    expected = optimize.minimize(compute_loss, [0, 1, 0.5], method="Nelder-Mead").x
    assert (np.abs(results.params - expected) < 0.5 * results.bse).all()


def test_unreached_limit_agrees_with_one_limit():
    exog, outcomes = simulate_outcomes()
    endog = np.minimum(outcomes, 1)
    expected = sq.CensoredQuantReg(endog, exog, limit=1).fit(0.5, method="powell")
    actual = sq.CensoredQuantReg(endog, exog, limit=(-50, 1)).fit(0.5, method="powell")
    assert (np.abs(actual.params - expected.params) < 0.5 * expected.bse).all()


def test_bootstrap_agrees_with_the_analytic_errors_and_the_sign_has_no_effect():
    exog, outcomes = simulate_outcomes()
    results = build_model("limits", exog, outcomes).fit(0.4, method="powell")
    np.testing.assert_allclose(results.bootstrap(60, n_jobs=1).bse, results.bse, rtol=0.35)
    reflected = build_model("limits", exog, outcomes, scale=-10).fit(0.6, method="powell")
    np.testing.assert_allclose(reflected.params / -10, results.params, atol=1e-7)


def test_group_beyond_a_limit_is_observed_at_the_limit():
    exog, outcomes = simulate_outcomes()
    with pytest.warns(sq.IdentificationWarning, match="x2"):
        results = build_model("limits", exog, outcomes + 20 * exog[:, 2]).fit(0.5, method="powell")
    assert np.isnan(results.params).tolist() == [False, False, True]
    assert (results.predict(scale="observed")[exog[:, 2] == 1] == 2).all()


def test_standard_errors_agree_with_the_bootstrap_if_the_quantile_is_not_linear():
    formula = "np.minimum(hours, 2000) ~ educ + exper + age + kidslt6"
    model = sq.CensoredQuantReg.from_formula(formula, sq.datasets.load("mroz"), limit=(0, 2000))
    with pytest.warns(sq.IdentificationWarning, match="extrapolations"):
        results = model.fit(0.7, method="powell")
    # The Hessian from densities alone gives 0.38 of the bootstrap's standard error.
    expected = results.bootstrap(100, n_jobs=1).bse["exper"]
    assert results.bse["exper"] == pytest.approx(expected, rel=0.3)
