"""The equations, their derivatives and their solutions, against plain implementations."""

import numpy as np
import pytest
from interval_helpers import build_model, simulate_outcomes
from scipy import interpolate, optimize, special, stats

from survquant.estimators.linear.interval.distribution import RowDistributions
from survquant.estimators.linear.interval.node_equations import NodeScores
from survquant.estimators.linear.interval.nodes import choose_node_count
from survquant.estimators.linear.interval.pilot import fit_logistic_model


@pytest.fixture(scope="module")
def fit():
    model = build_model("mixed", *simulate_outcomes(200))
    return model.fit(0.4, method="self-consistent", tol=1e-7)._fit


def test_level_solves_the_documented_equation(fit):
    sample = fit.sample
    nodes = fit.coordinates.unwhiten_coefficients(fit.nodes.coefficients)
    offsets = fit.outcome_scale * np.r_[0, fit.nodes.min_gaps.cumsum()]
    bandwidth = fit.kernel_widths[0]
    total = 0
    for row, lower, upper in zip(sample.exog, *sample.censoring.bounds, strict=True):
        fitted = row @ fit.solution[0]
        quantiles = np.sort(nodes @ row - offsets) + offsets
        logit = interpolate.make_interp_spline(quantiles, special.logit(fit.nodes.levels), k=1)
        if upper - lower <= 2 * bandwidth:
            probability = special.ndtr((fitted - (lower + upper) / 2) / bandwidth)
        else:
            low, middle, high = special.expit(logit(np.clip([lower, fitted, upper], -1e3, 1e3)))
            probability = np.clip((middle - low) / (high - low), 0, 1)
        total += row * (probability - 0.4)
    np.testing.assert_allclose(total, 0, atol=1e-4)


def test_node_jacobian_matches_finite_differences_with_crossing_quantiles(fit, rng):
    rows = fit.coordinates.rows._replace(weights=rng.exponential(size=200))
    start = fit.nodes.coefficients + 0.1 * rng.standard_normal(fit.nodes.coefficients.shape)
    assert (np.diff(rows.design @ start.T) < 0).any()

    def build_scores(values):
        return NodeScores(rows, fit.nodes._replace(coefficients=values.reshape(start.shape)))

    def sum_scores(values):
        return (build_scores(values).compute_scores().T * rows.weights @ rows.design).ravel()

    expected = optimize.approx_fprime(start.ravel(), sum_scores)
    np.testing.assert_allclose(build_scores(start).differentiate_scores(), expected, atol=0.01)


def test_distribution_is_monotone_with_crossing_quantiles(fit):
    nodes = fit.nodes._replace(coefficients=fit.nodes.coefficients[::-1])
    design = np.tile(fit.coordinates.rows.design[0], (100, 1))
    levels = RowDistributions(design, nodes).evaluate(
        np.r_[-np.inf, np.linspace(-3, 3, 98), np.inf]
    )
    assert (np.diff(levels.levels) >= 0).all()
    assert levels.levels[[0, -1]].tolist() == [0, 1]


def test_pilot_maximizes_the_logistic_likelihood(fit):
    rows = fit.coordinates.rows
    is_exact = rows.lower == rows.upper

    def compute_loss(parameters):
        model = stats.logistic(rows.design @ parameters[:-1], abs(parameters[-1]))
        masses = model.cdf(rows.upper) - model.cdf(rows.lower)
        return -np.log(np.where(is_exact, model.pdf(rows.lower), masses)).sum()

    actual = np.append(*fit_logistic_model(rows))
    np.testing.assert_allclose(actual, optimize.minimize(compute_loss, actual).x, atol=0.01)


def test_node_count_grows_with_the_rows_and_bounds_the_system():
    counts = [choose_node_count(row_count, 3) for row_count in (50, 1000, 8000, 1e7)]
    assert counts == [5, 9, 19, 31]
    assert choose_node_count(1e7, 100) == 15
    with pytest.raises(ValueError, match=r"at most 300 coefficients, and the model has 301"):
        choose_node_count(1e7, 301)
