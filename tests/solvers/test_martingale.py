"""The martingale equation's solution against a sequence of linear programs."""

import numpy as np
import pytest
from scipy import optimize

from survquant.solvers.columns import Columns, Indicators
from survquant.solvers.exact import OPTIMAL, UNBOUNDED
from survquant.solvers.martingale import (
    MartingaleEquation,
    MartingaleSolution,
    compute_step_weights,
    solve_martingale_equation,
)


def build_equation(seed, last_level, limit=np.inf):
    rng = np.random.default_rng(seed)
    columns = np.r_[np.ones((1, 80)), rng.uniform(-1, 1, (2, 80))]
    latent = columns[1] + rng.standard_normal(80)
    limits = rng.normal(1.5, 1, 80).clip(max=limit)
    step_weights = compute_step_weights(0.05, last_level, 0.1)
    is_event = (latent <= limits) * 1.0
    return MartingaleEquation(
        Columns(columns, Indicators.create_empty()),
        np.minimum(latent, limits),
        is_event,
        rng.uniform(0.2, 1, 80),
        step_weights,
    )


def solve(equation, upper_bound=np.inf, whitening=None, bases=None):
    values, (start, stop, _) = equation.columns
    level_count, p = len(equation.step_weights), len(values) + stop - start
    bases = np.full((level_count, p), -1) if bases is None else bases.copy()
    solution = MartingaleSolution(np.zeros(p), bases, np.empty((level_count, values.shape[1])))
    whitening = np.empty((0, p)) if whitening is None else whitening
    return solve_martingale_equation(equation, upper_bound, whitening, solution), solution


@pytest.mark.parametrize("seed", range(5))
def test_solution_matches_dual_linear_programs(seed):
    (columns, _), outcome, is_event, weights, step_weights = equation = build_equation(seed, 0.5)
    hazard, at_risk = np.zeros(80), np.zeros(80)
    for step_weight in step_weights:  # the variables are F
        slopes = weights * (is_event + step_weight)
        target = columns @ (weights * (hazard + step_weight * (at_risk + 1)))
        program = optimize.linprog(
            slopes * outcome, A_eq=columns * slopes, b_eq=target, bounds=(0, 1)
        )
        hazard += step_weight * (at_risk + 1 - program.x)
        at_risk = 1 - program.x
    status, solution = solve(equation)
    assert status == OPTIMAL
    np.testing.assert_allclose(solution.coefficients, program.eqlin.marginals, atol=1e-7)
    np.testing.assert_allclose(solution.at_risk[-1], at_risk, atol=1e-6)
    _, bounded = solve(equation, upper_bound=50.0)
    np.testing.assert_allclose(bounded.coefficients, solution.coefficients, atol=1e-9)


@pytest.mark.parametrize("upper_bound", [np.inf, 9.0])
@pytest.mark.parametrize("outcome_kind", ["normal", "cauchy", "tied"])
def test_screening_and_category_codes_do_not_change_the_solution(outcome_kind, upper_bound, rng):
    row_count, category_count = 3000, 8
    probabilities = 0.5 ** np.arange(category_count)
    categories = rng.choice(category_count, row_count, p=probabilities / probabilities.sum())
    x = rng.uniform(-1, 1, row_count)
    indicators = categories == np.arange(1, category_count)[:, None]
    dense = np.vstack([np.ones(row_count), x, indicators, x**2])
    draw_noise = rng.standard_cauchy if outcome_kind == "cauchy" else rng.standard_normal
    latent = x + np.sin(categories) + draw_noise(row_count)
    latent = latent.round() if outcome_kind == "tied" else latent
    limits = rng.uniform(0, 8, row_count)
    weights = (1 - x**2) * (rng.random(row_count) > 0.05)
    equation = MartingaleEquation(
        Columns(dense, Indicators.create_empty()),
        np.minimum(latent, limits),
        (latent <= limits) * 1.0,
        weights,
        compute_step_weights(0.05, 0.4, 0.1),
    )
    codes = np.where(categories > 0, categories + 1, -1)
    coded = Columns(dense[[0, 1, -1]], Indicators(2, category_count + 1, codes))
    whitening = np.tril(np.linalg.inv(np.linalg.cholesky(dense * weights @ dense.T)))
    _, expected = solve(equation, upper_bound)
    with_pseudo_event = expected.bases.copy()
    with_pseudo_event[:, 0] = 2 * row_count - 1  # out of range without an upper bound
    for bases in (None, expected.bases, expected.bases[::-1], with_pseudo_event):
        status, actual = solve(equation._replace(columns=coded), upper_bound, whitening, bases)
        assert status == OPTIMAL
        np.testing.assert_allclose(actual.coefficients, expected.coefficients, atol=1e-9)
        np.testing.assert_allclose(actual.at_risk, expected.at_risk, atol=1e-6)


def test_step_weights_accumulate_the_level_without_censoring():
    levels = np.linspace(0.05, 0.85, 9)
    at_risk = 1 - levels
    hazard = np.cumsum(compute_step_weights(0.05, 0.85, 0.1) * (at_risk + np.r_[0, at_risk[:-1]]))
    np.testing.assert_allclose(hazard, levels, atol=1e-7)


def test_pseudo_events_bound_a_level_beyond_follow_up():
    equation = build_equation(0, 0.9, limit=-0.5)
    assert solve(equation)[0] == UNBOUNDED
    status, solution = solve(equation, upper_bound=5.0)
    assert status == OPTIMAL
    assert np.median(solution.coefficients @ equation.columns.values) == pytest.approx(5, abs=1)
