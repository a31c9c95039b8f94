"""Bahadur standard errors, uniform bands and supremum tests of linear fits."""

import numpy as np
import pandas as pd
import pytest
from linear_helpers import build_censored_frame, build_model, fit_formula, get_diagnostic_terms
from reference_estimators import solve_smoothed_process
from scipy import stats

import survquant as sq
from survquant.core.diagnostics import Code
from survquant.inference.analytic import AnalyticInference
from survquant.inference.base import factor_influence

GRID = np.arange(2, 13, 2) / 20


@pytest.mark.parametrize("rule", ["left", "trapezoid"])
def test_influence_matches_derivative_with_respect_to_row_weight(rule):
    sample = sq.datasets.simulate_linear(4000, 2)
    options = {"grid": GRID, "rule": rule, "bandwidth": 0.3}
    fit = build_model(sample).fit(GRID, **options)._fit
    # If the density estimates use the smoothing bandwidth, the recursion is the exact derivative.
    fit.compute_density_widths = lambda step_indices: np.full(len(step_indices), 0.3)
    influence = AnalyticInference(fit).estimate_by_unit(len(GRID) - 1).covariance_factor
    baseline = solve_smoothed_process(sample, **options)[:, -1]
    for row in (0, np.flatnonzero(sample.status == 0)[0], np.argmax(sample.endog)):
        weights = 1 + 1e-3 * (np.arange(4000) == row)
        perturbed = solve_smoothed_process(sample, weights=weights, **options)[:, -1]
        expected = (perturbed - baseline) / 1e-3
        np.testing.assert_allclose(influence[row], expected, rtol=0.02, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"rule": "left", "kernel": "logistic"}])
def test_summed_covariance_matches_row_influence(options):
    # Many blocks of rows, each of which is active at a few steps. Two levels are not nodes.
    sample = sq.datasets.simulate_linear(60_000, 12)
    weights = 1 + np.arange(60_000) % 3
    model = sq.CensoredQuantReg(sample.endog, sample.exog, sample.status, weights=weights)
    fit = model.fit([0.03, 0.31, 0.32, 0.6], method="smooth", **options)._fit
    for actual, expected in zip(fit.factor_covariances(), factor_influence(fit), strict=True):
        covariance = expected.T @ expected
        np.testing.assert_allclose(actual.T @ actual, covariance, atol=1e-5 * covariance.max())


@pytest.mark.parametrize("row_count", [150, 3000], ids=["singular", "regular"])
def test_large_joint_covariance_matches_row_influence(rng, row_count):
    exog = np.c_[np.ones(row_count), 1e25 * rng.standard_normal((row_count, 9))]
    results = sq.CensoredQuantReg(rng.standard_normal(row_count), exog).fit(np.arange(3, 19) / 21)
    by_level = [results._inference.estimate_by_unit(k).covariance_factor for k in range(16)]
    influence = np.stack(by_level, axis=2).reshape(row_count, -1)
    joint = results._estimate_curves(range(10))
    scales = np.outer(joint.se, joint.se)
    np.testing.assert_allclose(
        joint.covariance / scales, influence.T @ influence / scales, atol=1e-5
    )
    assert results.test_zero().pvalue > 0.001


def test_uncensored_covariance_matches_asymptotic_formula(rng):
    x, y = rng.standard_normal((2, 50_000))
    results = fit_formula("y ~ x", {"y": y, "x": x}, [0.2, 0.5])
    q = results.q
    expected = np.sqrt(q * (1 - q) / 50_000) / stats.norm.pdf(stats.norm.ppf(q))
    np.testing.assert_allclose(results.bse, [expected] * 2, rtol=0.08)
    correlation = results._estimate_curves([1]).covariance[0, 1] / results.bse.loc["x"].prod()
    assert correlation == pytest.approx(0.2 * 0.5 / np.sqrt(0.16 * 0.25), abs=0.02)


def test_intervals_and_bands_have_nominal_coverage():
    interval_covers = []
    band_covers = []
    for seed in range(200):
        sample = sq.datasets.simulate_linear(500, 2, seed)
        results = build_model(sample).fit(GRID[1:])
        true_params = sample.truth(results.q)
        lower, upper = results.conf_int().to_numpy().T
        interval_covers.append((lower < true_params.T.ravel()) & (true_params.T.ravel() < upper))
        band = results.conf_band("x1")
        band_covers.append(((band.lower < true_params[1]) & (true_params[1] < band.upper)).all())
    assert 0.93 < np.mean(interval_covers) < 0.975
    assert 0.91 < np.mean(band_covers) < 0.99


def test_intervals_have_nominal_coverage_with_eight_clusters(rng):
    groups = np.repeat(range(8), 60)
    interval_covers = []
    for _ in range(300):
        y = rng.standard_normal(8)[groups] + rng.standard_normal(480)
        results = fit_formula("y ~ arm", {"y": y, "arm": groups % 2}, 0.5, groups=groups)
        lower, upper = results.conf_int().to_numpy().T
        interval_covers.append((lower < 0) & (upper > 0))
    assert np.mean(interval_covers, axis=0).min() > 0.9


def test_duplicate_rows_within_clusters_preserve_standard_errors():
    # With 7 * 3001 rows, some clusters span two blocks of influence.
    data = sq.datasets.simulate_linear(3001, 2).frame().assign(id=lambda frame: frame.index)
    original, duplicated = (
        sq.CensoredQuantReg.from_formula("Surv(y, d) ~ x1 + x2", frame, groups=groups).fit(
            [0.3, 0.5], bandwidth=0.1, grid=GRID
        )
        for frame, groups in ((data, None), (pd.concat([data] * 7), "id"))
    )
    np.testing.assert_allclose(duplicated.bse, original.bse, rtol=0.01)
    np.testing.assert_allclose(duplicated.conf_band("x1"), original.conf_band("x1"), atol=2e-3)


def test_coefficient_determined_by_single_row_or_cluster_has_no_standard_error(rng):
    data = pd.DataFrame({"y": rng.standard_normal(400), "x": rng.random(400), "site": range(400)})
    with pytest.warns(sq.IdentificationWarning, match="site == 0"):
        results = fit_formula("y ~ x + I(site == 0)", data, 0.5)
    assert results.bse.isna().tolist() == [False, True, False]
    assert get_diagnostic_terms(results, Code.SINGLE_UNIT) == ["I(site == 0)[T.True]"]
    assert "single row" in results.summary().notes[-1]
    results = fit_formula("y ~ x + I(site < 20)", data, 0.5, groups=data.site // 20)
    assert results.bse.isna().tolist() == [False, True, False]
    assert get_diagnostic_terms(results, Code.SINGLE_UNIT) == ["I(site < 20)[T.True]"]
    assert "single cluster" in results.summary().notes[-1]


def test_standard_errors_are_insensitive_to_small_bandwidth():
    model = build_model(sq.datasets.simulate_linear(3000, 2))
    np.testing.assert_allclose(model.fit(bandwidth=1e-3).bse, model.fit().bse, rtol=0.3)


def test_supremum_tests_distinguish_location_from_scale_effects(rng):
    location, scale, irrelevant, noise = rng.random((4, 3000))
    latent = location + (1 + 2 * scale) * stats.norm.ppf(noise)
    data = build_censored_frame(
        latent, rng.normal(3, 2, 3000), location=location, scale=scale, irrelevant=irrelevant
    )
    analytic = fit_formula("Surv(y, d) ~ location + scale + irrelevant", data, GRID)
    for results in (analytic, analytic.bootstrap(300)):
        assert results.test_constant("scale").pvalue < 0.01
        assert results.test_constant(["location", "irrelevant"]).pvalue > 0.05
        assert results.test_zero("location").pvalue < 0.01
        assert results.test_zero("irrelevant").pvalue > 0.05
    assert "irrelevant is zero at all 6 levels" in str(analytic.test_zero("irrelevant"))
