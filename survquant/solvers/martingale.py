"""The exact solution of a weighted martingale estimating equation on a grid of levels t_k.

    sum_i K_i z_i (d_i F_ik - a_ik) = 0,        F_ik = 1(y_i <= z_i'c_k) = 1 - R_ik
    a_i1 = w_1 R_i1,    a_ik = a_i,k-1 + w_k (R_i,k-1 + R_ik)

The cumulative hazard a_ik follows the trapezoid rule. If the grid has one level and every row is
an event, the solution is the weighted quantile regression at that level.
"""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled, compiled_in_caller
from survquant.core.typing import Array
from survquant.solvers.columns import Columns, fill_column_products, take_rows
from survquant.solvers.exact import OPTIMAL, SimplexOutput, perturb_outcome, remove_perturbation
from survquant.solvers.screening import LinearProgram, build_metric, run_screened_simplex

_LEVEL_OFFSET = 1e-9  # of several optimal fits, a slightly lower level selects the lowest
_PSEUDO_EVENT_MARGIN = 1.001  # any factor above 1 makes the loss increase beyond the upper bound


class MartingaleEquation(NamedTuple):
    """The data of the equation."""

    columns: Columns  # z
    outcome: Array  # y
    is_event: Array  # d
    weights: Array  # K
    step_weights: Array  # w


class MartingaleSolution(NamedTuple):
    """The solution. On input, `coefficients` and `bases` are the warm start."""

    coefficients: Array  # (p,) at the last level
    bases: Array  # (levels, p) rows with zero residuals; n + i is the pseudo-event of row i
    at_risk: Array  # (levels, n) R, which is a fraction in a basis row


@compiled
def compute_step_weights(first_level: float, last_level: float, max_step: float) -> Array:
    """Return w for equally spaced levels. They are exact for the survival function 1 - t."""
    step_count = int(np.ceil((last_level - first_level) / max_step - _LEVEL_OFFSET))
    step_weights = np.empty(step_count + 1)
    step, level = (last_level - first_level) / max(step_count, 1), first_level - _LEVEL_OFFSET
    step_weights[0] = level / (1 - level)
    for k in range(1, len(step_weights)):
        step_weights[k] = step / (2 - 2 * level - step)
        level += step
    return step_weights


@compiled_in_caller
def solve_martingale_equation(
    equation: MartingaleEquation, upper_bound: float, whitening: Array, solution: MartingaleSolution
) -> int:
    """Write `solution`, and return the status of `run_simplex`.

    The loss can decrease without bound as the fit rises above rows with a_i > d_i. A finite
    `upper_bound` prevents that: it gives each such row a pseudo-event there, of weight a_i - d_i.
    `whitening` is as in `Metric`, for the weights K, or empty to solve without screening.
    """
    columns, outcome, is_event, weights, step_weights = equation
    coefficients, bases, at_risk = solution
    p, n = len(coefficients), len(outcome)
    count = 2 * n if upper_bound < np.inf else n
    all_columns, all_outcomes = columns, outcome
    if count > n:
        rows, all_outcomes = np.empty(count, np.int64), np.empty(count)
        for i in range(count):
            rows[i], all_outcomes[i] = (i, outcome[i]) if i < n else (i - n, upper_bound)
        all_columns = take_rows(columns, rows)
    metric = build_metric(all_columns, whitening)
    perturbed, slopes, dual = np.empty(count), np.empty(count), np.empty(count)
    hazard, targets = np.empty(n), np.empty(n)
    linear_term, ray, edges = np.empty(p), np.empty(p), np.empty((p, p))
    warm_rows, pivot_count = np.empty(p, np.int64), np.empty(1, np.int64)
    perturb_outcome(all_outcomes, perturbed)
    program = LinearProgram(all_columns, perturbed, slopes, linear_term)
    for i in range(n):
        hazard[i] = 0.0  # a_ik without its term in R_ik
    for k in range(len(step_weights)):
        step_weight = step_weights[k]
        for i in range(n if k else 0):
            hazard[i] += (step_weights[k - 1] + step_weight) * at_risk[k - 1, i]
        for i in range(n):
            slopes[i] = weights[i] * (is_event[i] + step_weight)
            targets[i] = -weights[i] * (hazard[i] + step_weight)
        for i in range(count - n):
            slopes[n + i] = weights[i] * max(_PSEUDO_EVENT_MARGIN * hazard[i] - is_event[i], 0.0)
        # The previous level's basis is a warm start too, but Newton steps give a better one.
        source = k - 1 if k and bases[k, 0] < 0 and not len(whitening) else k
        for j in range(p):
            warm_rows[j] = bases[source, j]
        fill_column_products(columns, targets, len(columns.values), linear_term)
        output = SimplexOutput(coefficients, dual, bases[k], edges, ray, pivot_count)
        status = run_screened_simplex(program, metric, warm_rows, output)
        if status != OPTIMAL:
            return status
        for i in range(n):
            at_risk[k, i] = 1 + dual[i] / slopes[i] if slopes[i] > 0 else 0.0
    remove_perturbation(all_columns, all_outcomes, bases[-1], edges, coefficients)
    return OPTIMAL
