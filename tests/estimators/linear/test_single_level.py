"""Redistribution of mass, against known truths and plain implementations."""

import numpy as np
import pytest
from linear_helpers import compute_max_z, get_diagnostic_levels
from scipy import optimize, sparse, stats

import survquant as sq
from survquant.core.diagnostics import Code

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")


def compute_scale(x):
    return 0.2 + 2 * (x - 0.5) ** 2


def simulate_rows(row_count, seed=0):
    """Return (endog, exog, status). The median is 2 + x, and no other quantile is linear."""
    rng = np.random.default_rng(seed)
    x, other, noise = rng.standard_normal((3, row_count))
    latent = 2 + x + compute_scale(x) * noise
    censoring = rng.uniform(0, 7, row_count)
    return np.minimum(latent, censoring), np.c_[np.ones(row_count), x, other], latent <= censoring


def fit_single_level(endog, exog, status=None, q=0.5, **options):
    return sq.CensoredQuantReg(endog, exog, status, **options).fit(q, method="single-level")


def test_matches_the_linear_program_with_the_true_distribution():
    endog, exog, status = simulate_rows(2000)
    below = stats.norm.cdf(endog, 2 + exog[:, 1], compute_scale(exog[:, 1]))
    retained = np.where(status | (below > 0.5), 1, (0.5 - below) / (1 - below).clip(0.5))
    outcome = np.r_[endog, np.full(2000, 1e3)]
    weights = np.r_[retained, 1 - retained]
    identity = sparse.eye(4000)
    program = optimize.linprog(
        np.r_[np.zeros(3), weights, weights],
        A_eq=sparse.hstack([np.vstack([exog, exog]), identity, -identity]),
        b_eq=outcome,
        bounds=[(None, None)] * 3 + [(0, None)] * 8000,
    )
    results = fit_single_level(endog, exog, status)
    assert compute_max_z(results.params, program.x[:3], results.bse) < 0.6


def test_is_unbiased_where_the_process_is_not():
    model = sq.CensoredQuantReg(*simulate_rows(30_000))
    results = model.fit(method="single-level")
    assert compute_max_z(results.params, [2, 1, 0], results.bse) < 2.5
    assert compute_max_z(model.fit(method="smooth").params, [2, 1, 0], results.bse) > 3


def test_one_group_has_the_kaplan_meier_quantile_and_greenwood_error(rng):
    latent, censoring = rng.standard_normal((2, 20_000))
    endog, status = np.minimum(latent, censoring - 0.5), latent <= censoring - 0.5
    curve = stats.ecdf(stats.CensoredData.right_censored(endog, ~status)).cdf
    median = curve.quantiles[np.searchsorted(curve.probabilities, 0.5)]
    interval = curve.confidence_interval(0.6827)
    error = (interval.high.evaluate(median) - interval.low.evaluate(median)) / 2 / stats.norm.pdf(0)
    results = fit_single_level(endog, np.ones(20_000), status)
    assert results.params[0] == pytest.approx(median, abs=0.3 * error)
    assert results.bse[0] == pytest.approx(error, rel=0.12)


@pytest.mark.parametrize("is_limit_known", [True, False])
def test_rows_beyond_the_end_of_follow_up_add_no_bias(is_limit_known):
    """The process is unbiased here. The first stage's weights alone differ from it by 0.08."""
    differences = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        exog = np.c_[np.ones(1500), rng.standard_normal((1500, 20))]
        latent = exog[:, 1] + rng.standard_normal(1500)
        options = {"limit": 0} if is_limit_known else {"status": latent < 0}
        model = sq.CensoredQuantReg(np.minimum(latent, 0), exog, **options)
        results = model.fit(method="single-level")
        differences.append(results.params[1] - model.fit(method="smooth").params[1])
    assert abs(np.mean(differences)) < 0.045


def simulate_limited_rows(seed):
    """Return (latent, exog) for a median of x, whose noise has a convex scale."""
    rng = np.random.default_rng(seed)
    x, noise = rng.standard_normal((2, 2000))
    exog = np.c_[np.ones(2000), x, rng.random(2000) < 0.5]
    return x + np.sqrt(0.5 + 0.5 * x**2) * noise, exog


@pytest.mark.parametrize("seed", [12, 30])
def test_no_row_in_the_tail_of_a_spline_dominates_the_standard_errors(seed):
    latent, exog = simulate_limited_rows(seed)
    censoring = np.where(exog[:, 2], -0.3, 2)
    results = fit_single_level(np.minimum(latent, censoring), exog, latent <= censoring)
    np.testing.assert_allclose(results.bse, results.bootstrap(100).bse, rtol=0.4)


@pytest.mark.parametrize("seed", range(5))
def test_size_of_outlying_outcomes_does_not_matter(seed):
    latent, exog = simulate_limited_rows(seed)
    expected, results = (
        fit_single_level(np.r_[[outlier] * 3, latent[3:].clip(max=0)], exog, limit=0)
        for outlier in (-1e3, -1e9)
    )
    assert results.converged
    assert compute_max_z(results.params, expected.params, expected.bse) < 0.1
    assert compute_max_z(results.params, [0, 1, 0], results.bse) < 3


def test_without_censoring_it_is_the_smoothed_estimator():
    endog, exog, _ = simulate_rows(500)
    results = fit_single_level(endog, exog)
    expected = sq.CensoredQuantReg(endog, exog).fit(method="smooth")
    assert compute_max_z(results.params, expected.params, expected.bse) < 0.02
    np.testing.assert_allclose(results.bse, expected.bse, rtol=0.02)


def test_level_does_not_depend_on_other_levels_units_or_row_order(rng):
    endog, exog, status = simulate_rows(600)
    expected = fit_single_level(endog, exog, status, q=0.43)
    rows = rng.permutation(600)
    exog = exog * [1, 1e6, 1] + [0, 1e9, 0]
    results = fit_single_level(365 * endog[rows], exog[rows], status[rows], [0.11, 0.43, 0.999])
    scales = np.array([1e6, 1]) / 365
    actual = results.at(0.43)
    assert compute_max_z(actual.params[1:] * scales, expected.params[1:], expected.bse[1:]) < 0.05
    np.testing.assert_allclose(actual.bse[1:] * scales, expected.bse[1:], rtol=0.03)
    assert results.params[0.999].isna().all()


def test_weights_and_clusters_act_as_repeated_rows(rng):
    endog, exog, status = simulate_rows(3000)
    counts = 1 + 3 * (rng.random(3000) < 0.2 + 0.6 * (endog > 2))
    rows = np.repeat(np.arange(3000), counts)
    weighted = fit_single_level(endog, exog, status, weights=counts)
    repeated = fit_single_level(endog[rows], exog[rows], status[rows], groups=rows)
    assert compute_max_z(weighted.params, repeated.params, weighted.bse) < 0.6
    assert compute_max_z(weighted.params, [2, 1, 0], weighted.bse) > 5
    np.testing.assert_allclose(weighted.bse, repeated.bse, rtol=0.2)


def test_estimate_at_a_point_mass_is_not_smoothed(rng):
    arm = rng.integers(0, 2, 3000)
    weeks = np.ceil(rng.exponential(2.5 + 1.5 * arm))
    censoring = np.ceil(rng.exponential(20, 3000))
    exog = np.c_[np.ones(3000), arm]
    results = fit_single_level(np.minimum(weeks, censoring), exog, weeks <= censoring, q=0.1)
    np.testing.assert_allclose(results.params, [1, 0], atol=1e-9)
    assert get_diagnostic_levels(results, Code.POINT_MASS) == [0.1]


def test_group_beyond_the_end_of_follow_up_is_not_identified(rng):
    x, noise = rng.standard_normal((2, 2000))
    arm = rng.integers(0, 2, 2000)
    latent = 2 * arm + 0.1 * x + noise
    exog = np.c_[np.ones(2000), x, arm]
    results = fit_single_level(np.minimum(latent, 1.2), exog, latent < 1.2)
    assert np.isnan(results.params[2])
    assert compute_max_z(results.params[:2], [0, 0.1], results.bse[:2]) < 3
    np.testing.assert_allclose(results.bootstrap(60).bse[:2], results.bse[:2], rtol=0.35)
