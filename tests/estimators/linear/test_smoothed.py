"""The smoothed process, against a reference solver, true coefficients and ill-conditioned data."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from linear_helpers import build_censored_frame, build_model, compute_max_z, fit_formula
from reference_estimators import DISTRIBUTIONS, solve_smoothed_process
from scipy import stats
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import survquant as sq

GRID = np.arange(2, 15) / 20


@pytest.mark.parametrize("kernel", DISTRIBUTIONS)
@pytest.mark.parametrize("rule", ["left", "trapezoid"])
def test_fit_solves_estimating_equations(kernel, rule, rng):
    sample = sq.datasets.simulate_linear(700, 4)
    weights = rng.uniform(0.5, 1.5, 700)
    options = {"grid": GRID, "rule": rule, "kernel": kernel, "bandwidth": 0.4}
    results = build_model(sample, weights=weights).fit(GRID, **options)
    expected = solve_smoothed_process(sample, weights=weights, **options)
    assert compute_max_z(results.params, expected, results.bse) < 0.02


def test_level_between_nodes_is_one_step_from_previous_node():
    sample = sq.datasets.simulate_linear(500, 2)
    results = build_model(sample).fit([0.33, 0.5], grid=GRID, bandwidth=0.3)
    for q, grid in ((0.33, [*GRID[:5], 0.33]), (0.5, GRID[:9])):
        expected = solve_smoothed_process(sample, grid, bandwidth=0.3, rule="trapezoid")
        assert compute_max_z(results.params[q], expected[:, -1], results.bse[q]) < 0.02


@pytest.mark.parametrize("heteroscedastic", [False, True])
def test_fit_recovers_true_coefficients(heteroscedastic):
    sample = sq.datasets.simulate_linear(60_000, 3, heteroscedastic=heteroscedastic)
    results = build_model(sample).fit([0.1, 0.5, 0.8])
    assert compute_max_z(results.params, sample.truth(results.q), results.bse) < 3.5


def test_fixed_limit_adds_no_bias_in_large_sample():
    # Quasi-random points have negligible sampling error, so the remaining error is bias.
    x, noise = stats.norm.ppf(stats.qmc.Sobol(2, seed=0).random(2**17)).T
    data = {"y": (2 * x + noise).clip(0), "x": x}
    results = fit_formula("y ~ x", data, [0.6, 0.9], side="left", limit=0)
    assert compute_max_z(results.params, [stats.norm.ppf(results.q), [2, 2]], results.bse) < 0.35


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
def test_heavy_censoring_below_first_node_adds_no_bias(rng):
    estimates = []
    for _ in range(40):
        exog = np.c_[np.ones(400), rng.standard_normal((400, 5))]
        latent = rng.normal(exog @ [0, 1, 1, 1, 0.5, 0.5])  # 80% exceed the limit
        model = sq.CensoredQuantReg(latent.clip(max=-1.8), exog, limit=-1.8)
        estimates.append(model.fit(0.1).params)
    np.testing.assert_allclose(np.mean(estimates, 0), [-1.28, 1, 1, 1, 0.5, 0.5], atol=0.12)


def test_uncensored_fit_matches_statsmodels():
    data = sq.datasets.load("engel")
    results = fit_formula("foodexp ~ income", data, [0.25, 0.5, 0.75])
    expected = [smf.quantreg("foodexp ~ income", data).fit(q).params for q in results.q]
    assert compute_max_z(results.params, np.transpose(expected), results.bse) < 0.5


def test_intercept_only_fit_matches_kaplan_meier(gbsg2):
    results = fit_formula("Surv(time, cens) ~ 1", gbsg2, [0.1, 0.3, 0.5])
    kaplan_meier = SurvfuncRight(gbsg2.time, gbsg2.cens)
    expected = [[kaplan_meier.quantile(q) for q in results.q]]
    assert compute_max_z(results.params, expected, results.bse) < 0.5


@pytest.mark.parametrize("censoring", [np.inf, 3.0])
@pytest.mark.parametrize("outlier", [1e9, -1e12])
def test_fit_is_insensitive_to_outlier_magnitude(outlier, censoring, rng):
    x, noise = rng.standard_normal((2, 1000))

    def fit_with_outliers(value):
        latent = np.r_[[value] * 3, (x + noise)[3:]]
        return fit_formula("Surv(y, d) ~ x", build_censored_frame(latent, censoring, x=x), 0.5)

    moderate = fit_with_outliers(np.sign(outlier) * 20)
    extreme = fit_with_outliers(outlier)
    assert compute_max_z(extreme.params, moderate.params, moderate.bse) < 0.05
    np.testing.assert_allclose(extreme.bse, moderate.bse, rtol=0.05)


def test_high_signal_to_noise_ratio_preserves_precision(rng):
    x, noise = rng.standard_normal((2, 1000))
    zero_slope, large_slope = (
        fit_formula("y ~ x", {"y": slope * x + noise, "x": x}) for slope in (0, 1e6)
    )
    assert compute_max_z(large_slope.params - [0, 1e6], zero_slope.params, zero_slope.bse) < 0.05


def test_uncentered_polynomial_matches_centered_polynomial(rng):
    data = {"year": rng.integers(1990, 2020, 800), "y": rng.standard_normal(800)}
    formula = "y ~ t + I(t**2) + I(t**3)"
    uncentered, centered = (
        fit_formula(formula, data | {"t": data["year"] - origin}).get_prediction()
        for origin in (0, 2005)
    )
    assert compute_max_z(uncentered.predicted, centered.predicted, centered.se) < 0.02
    np.testing.assert_allclose(uncentered.se, centered.se, rtol=0.01)


def test_refit_of_a_large_sample_matches_the_weighted_fit(rng):
    # The refit sorts the rows, and defers its steps in the blocks that are far from the quantile.
    data = sq.datasets.simulate_linear(60_000, 3)
    weights = rng.exponential(size=60_000)
    options = {"method": "smooth", "bandwidth": 0.02, "grid": np.arange(1, 30) / 40}
    levels = [0.11, 0.4, 0.7]
    fit = sq.CensoredQuantReg(data.endog, data.exog, data.status).fit(levels, **options)
    model = sq.CensoredQuantReg(data.endog, data.exog, data.status, weights=weights)
    (draw,) = fit._fit.build_refit(range(3))(weights[None])
    assert (np.abs(draw.T - model.fit(levels, **options).params) < 0.03 * fit.bse).all(axis=None)


def test_bandwidth_adapts_to_local_scale_and_tie_spacing(rng):
    skewed = fit_formula("y ~ 1", {"y": rng.exponential(size=20_000)}, [0.1, 0.9])
    scale = stats.norm.pdf(stats.norm.ppf(skewed.q)) / (1 - skewed.q)
    expected = 0.25 * scale * ((1 + np.log(20_000)) / 20_000) ** 0.4
    np.testing.assert_allclose(skewed.bandwidth, expected, rtol=0.15)
    x = rng.standard_normal(20_000)
    rounded = fit_formula("y ~ x", {"y": 7 * (x + rng.normal(0, 3, 20_000)).round(), "x": x})
    assert rounded.bandwidth == pytest.approx(3.5, rel=0.01)


def test_nonconvergence_warns_once_and_appears_in_summary():
    model = build_model(sq.datasets.simulate_linear(300, 3))
    with pytest.warns(ConvergenceWarning) as caught:
        results = model.fit([0.2, 0.3], tol=1e-4, maxiter=4)
    assert len(caught) == 1
    assert not results.converged
    assert results.summary().left["Converged"] == "False"


@pytest.mark.parametrize(
    "options",
    [
        {"q": 0},
        {"q": 50},
        {"q": []},
        {"q": "0.5"},
        {"q": [0.5, np.nan]},
        {"grid": [0.5, 1]},
        {"method": "ols"},
        {"kernel": "box"},
        {"rule": "right"},
        {"bandwidth": 0},
        {"tol": -1},
        {"maxiter": 0.5},
    ],
)
def test_invalid_option_error_names_parameter(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        build_model(sq.datasets.simulate_linear(50, 1)).fit(**options)
