"""The Cox model on binned times, against statsmodels and numerical derivatives."""

import numpy as np
from statsmodels.duration.hazard_regression import PHReg

from survquant.survival import cox
from survquant.survival.cox import CoxModel, RiskIntervals, fit_piecewise_cox

BIN_COUNT = 40


def simulate_rows(row_count=1500):
    """Return covariates, entry bins, exit bins and status, with many ties."""
    rng = np.random.default_rng(0)
    covariates = rng.standard_normal((row_count, 2)).astype(np.float32)
    starts = rng.integers(0, 8, row_count)
    event_bins = starts + rng.exponential(20 * np.exp(covariates @ [-0.5, 0.3])).astype(int)
    exit_bins = np.minimum(event_bins, rng.integers(8, BIN_COUNT, row_count))
    return covariates, starts, exit_bins, event_bins == exit_bins


def build_intervals(starts, exit_bins, status):
    return RiskIntervals(starts, exit_bins + 1, np.where(status, exit_bins, BIN_COUNT), BIN_COUNT)


def test_coefficients_match_statsmodels():
    covariates, starts, exit_bins, status = simulate_rows()
    model = CoxModel(covariates, build_intervals(starts, exit_bins, status), np.ones(len(starts)))
    expected = PHReg(exit_bins + 1.0, covariates.astype(float), status, entry=starts + 0.5).fit()
    np.testing.assert_allclose(model.coefficients, expected.params, atol=0.15 * expected.bse.min())


def test_proportional_hazards_have_one_period():
    covariates, starts, exit_bins, status = simulate_rows()
    intervals = build_intervals(starts, exit_bins, status)
    assert len(fit_piecewise_cox(covariates, intervals, np.ones(len(starts)))) == 1


def test_piecewise_model_finds_the_change_point(rng):
    covariates = rng.standard_normal((4000, 1)).astype(np.float32)
    early, late = rng.exponential(30 * np.exp(covariates * [-0.5, 0.5])).astype(int).T
    event_bins = np.where(early < 15, early, 15 + late)
    exit_bins = np.minimum(event_bins, BIN_COUNT - 1)
    intervals = build_intervals(0 * exit_bins, exit_bins, event_bins == exit_bins)
    models = fit_piecewise_cox(covariates, intervals, np.ones(len(exit_bins)))
    assert [np.flatnonzero(model.hazard)[[0, -1]].tolist() for model in models] == [
        [0, 14],
        [15, 39],
    ]
    np.testing.assert_allclose([model.coefficients[0] for model in models], [0.5, -0.5], atol=0.08)


def test_baseline_without_covariates_is_the_product_limit_estimate():
    covariates, starts, exit_bins, status = simulate_rows()
    intervals = build_intervals(starts, exit_bins, status)
    model = CoxModel(0 * covariates, intervals, np.ones(len(starts)))
    factors = [
        1 - np.mean((status & (exit_bins == k))[(starts <= k) & (k <= exit_bins)])
        for k in range(25)
    ]
    np.testing.assert_allclose(np.exp(-model.hazard.cumsum()[:25]), np.cumprod(factors), rtol=0.003)


def test_events_at_the_end_of_follow_up_do_not_shrink_the_coefficients():
    covariates, starts, exit_bins, status = simulate_rows()
    weights = np.ones(len(starts))
    is_final = exit_bins >= 12
    exit_bins = np.minimum(exit_bins, 12)
    with_events = CoxModel(
        covariates, build_intervals(starts, exit_bins, status | is_final), weights
    )
    without = CoxModel(covariates, build_intervals(starts, exit_bins, status & ~is_final), weights)
    np.testing.assert_allclose(with_events.coefficients, without.coefficients, rtol=1e-4)


def test_category_without_events_has_a_finite_coefficient():
    covariates, starts, exit_bins, status = simulate_rows()
    covariates[:, 0] = 5 * (np.cumsum(~status) <= 60) * ~status
    model = CoxModel(covariates, build_intervals(starts, exit_bins, status), np.ones(len(starts)))
    assert -3 < model.coefficients[0] < -0.3


def test_influence_is_the_derivative_in_the_weights(monkeypatch):
    monkeypatch.setattr(cox, "_TOLERANCE", 1e-7)
    covariates, starts, exit_bins, status = simulate_rows()
    intervals = build_intervals(starts, exit_bins, status)
    hazard_loadings = 1.0 * (np.arange(BIN_COUNT) < 15)
    loadings = np.array([0.7, -0.4])

    def compute_statistic(weights):
        model = CoxModel(covariates, intervals, weights)
        return model.hazard @ hazard_loadings + model.coefficients @ loadings

    model = CoxModel(covariates, intervals, np.ones(len(starts)))
    influence = model.build_influence(hazard_loadings[:, None], loadings[:, None])
    (rows,) = influence.compute_rows(slice(None)).T
    changes = np.random.default_rng(1).uniform(-0.3, 0.3, (6, len(starts)))
    expected = [(compute_statistic(1 + row) - compute_statistic(1 - row)) / 2 for row in changes]
    np.testing.assert_allclose(changes @ rows, expected, atol=0.08 * np.std(expected))
