"""Linear combinations, uniform bands and supremum tests of an `Estimate`."""

import numpy as np
import pytest
from scipy import stats

from survquant.core.arrays import factor_covariance
from survquant.inference.bands import compute_band, run_supremum_test
from survquant.inference.estimate import Estimate


def build_independent_estimate(values):
    return Estimate(np.asarray(values, float), np.eye(len(values)), np.full(len(values), np.inf))


def test_band_and_supremum_test_match_sidak_for_independent_estimates():
    estimate = build_independent_estimate([2.5, 0, 0, 0, 0, 0])
    critical_value = stats.norm.isf((1 - 0.95 ** (1 / 6)) / 2)
    band = compute_band(estimate)
    np.testing.assert_allclose(band[1], [-critical_value, critical_value], atol=0.04)
    expected = 1 - (1 - 2 * stats.norm.sf(2.5)) ** 6
    assert run_supremum_test(estimate, "").pvalue == pytest.approx(expected, abs=0.008)


def test_band_matches_interval_for_perfectly_correlated_estimates():
    estimate = Estimate(np.zeros(5), np.ones((1, 5)), np.full(5, 8.0))
    np.testing.assert_allclose(compute_band(estimate), estimate.compute_interval(), rtol=0.03)


def test_nan_propagates_only_through_nonzero_contrasts():
    estimate = build_independent_estimate([1, 2, 3]).mask(np.array([True, False, True]))
    combined = estimate.combine(np.array([[1, 0, 1], [1, 1, 0]]))
    np.testing.assert_allclose(combined.value, [4, np.nan])
    np.testing.assert_allclose(combined.se, [2**0.5, np.nan])


def test_factor_covariance_reproduces_singular_ill_scaled_matrix(rng):
    rows = rng.standard_normal((2, 4)) * [1e-9, 1, 1e9, 0]
    factor = factor_covariance(rows.T @ rows)
    np.testing.assert_allclose(factor.T @ factor, rows.T @ rows, rtol=1e-7)
