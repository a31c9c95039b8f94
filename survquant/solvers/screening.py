"""The simplex method on the rows near the fit, for problems with many rows per coefficient.

    minimize  sum_i slope_i (x_i'b - y_i)^+ + c'b

Newton steps, with the Gram matrix in place of the Hessian, move the start to within about p sign
changes of the minimum. The simplex method then solves a reduced problem: the active rows, whose
residuals are smallest relative to their fitted values' standard errors (Portnoy and Koenker, 1997),
and a weighted subsample of the others. Its solution is exact if no inactive residual changes sign.
"""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled, compiled_in_caller
from survquant.core.typing import Array
from survquant.solvers.columns import Columns, add_product, fill_column_products, take_rows
from survquant.solvers.edges import dot, factorize_basis, interpolate_basis
from survquant.solvers.exact import INTERRUPTED, OPTIMAL, SimplexOutput, run_simplex
from survquant.solvers.line_search import list_indices_within

# Heuristics from timings of windows with 6 to 60 coefficients. The solution is exact for any.
_MIN_ROWS_PER_COEFFICIENT = 36  # with `_MIN_ROW_COUNT` more, screening saves time
_MIN_ROW_COUNT = 250
_ACTIVE_ROWS_PER_COEFFICIENT = 5
_ACTIVE_ROWS_PER_SIGN_CHANGE = 4
_MIN_ACTIVE_COUNT = 30
_SUBSAMPLE_RATIO = 3  # of the active rows to the subsample
_MAX_ACTIVE_FRACTION = 0.4
_MIN_WARM_FRACTION = 0.8  # of a basis; with fewer rows, its vertex is not evaluated
# The expected sign changes per coefficient at which a warm basis, or a Newton step, is accepted.
_MAX_WARM_SIGN_CHANGES = 3
_MAX_NEWTON_SIGN_CHANGES = 1.5
_MAX_NEWTON_STEPS = 5
# The search for an approximate quantile.
_MAX_TRIALS = 12
_MAX_TRIAL_RATIO = 8
_MASS_TOLERANCE = 0.15


class LinearProgram(NamedTuple):
    """The problem. Its outcome has no ties; see `perturb_outcome`."""

    columns: Columns
    outcome: Array
    slopes: Array
    linear_term: Array


class Metric(NamedTuple):
    """The inverse W'W of a weighted Gram matrix whose first column is the constant."""

    whitening: Array  # W, lower triangular, with a zero row for each dependent column
    standard_errors: Array  # the norm of W x_i; empty to solve without screening


@compiled
def is_screening_faster(row_count: int, column_count: int) -> bool:
    """Return whether a problem of this size should have a `Metric`."""
    return row_count > _MIN_ROW_COUNT + _MIN_ROWS_PER_COEFFICIENT * column_count


@compiled
def build_metric(columns: Columns, whitening: Array) -> Metric:
    """Return the metric of `whitening`, which is empty to solve without screening."""
    row_count = columns.values.shape[1] if len(whitening) else 0
    norms, products = np.empty(row_count), np.empty(row_count)
    for i in range(row_count):
        norms[i] = products[i] = 0.0
    for j in range(len(whitening)):
        add_product(columns, whitening[j], 1.0, products)
        for i in range(row_count):
            norms[i], products[i] = norms[i] + products[i] * products[i], 0.0
    for i in range(row_count):
        norms[i] = np.sqrt(norms[i])
    return Metric(whitening, norms)


@compiled_in_caller
def run_screened_simplex(
    program: LinearProgram, metric: Metric, warm_rows: Array, output: SimplexOutput
) -> int:
    """Like `run_simplex` at level zero, but `warm_rows` is overwritten."""
    columns, outcome, slopes, _ = program
    coefficients, dual, basis, edges, ray, pivot_count = output
    p, n, screened_count = len(basis), len(outcome), len(metric.standard_errors)
    residuals, score = np.empty(screened_count), np.empty(p)
    rows, is_active = np.empty(screened_count, np.int64), np.empty(screened_count, np.bool_)
    active_count, rank = float(n), 0
    if screened_count:
        change_count = _improve_start(
            program, metric.whitening, warm_rows, output, residuals, score
        )
        active_count = _MIN_ACTIVE_COUNT + _ACTIVE_ROWS_PER_COEFFICIENT * p
        active_count += _ACTIVE_ROWS_PER_SIGN_CHANGE * change_count
        for j in range(p):
            rank += metric.whitening[j, j] > 0
    while True:
        reduced, reduced_dual = program, dual
        is_reduced = active_count < _MAX_ACTIVE_FRACTION * n
        if is_reduced:
            reduced, reduced_dual = _reduce_program(
                program, metric, residuals, score, active_count, warm_rows, rows, is_active
            )
        status = run_simplex(
            reduced.columns, reduced.outcome, reduced.slopes, 0.0, reduced.linear_term, warm_rows,
            SimplexOutput(coefficients, reduced_dual, basis, edges, ray, pivot_count),
        )  # fmt: skip
        if not is_reduced or status == INTERRUPTED:
            return status
        active_basis_count, violation_count = 0, 0
        for j in range(p):
            warm_rows[j] = basis[j] = rows[basis[j]] if basis[j] >= 0 else -1
            active_basis_count += basis[j] >= 0 and is_active[basis[j]]
        fill_residuals(columns, outcome, coefficients, residuals)
        for i in range(n):
            violation_count += ~is_active[i] & (slopes[i] * (residuals[i] < 0) != -dual[i])
        if status == OPTIMAL and active_basis_count == rank and violation_count == 0:
            for k in range(len(reduced_dual)):
                if is_active[rows[k]]:
                    dual[rows[k]] = reduced_dual[k]
            return status
        _fill_score(program, residuals, dual, score)
        active_count *= 1.5 if status == OPTIMAL else 2.0


@compiled
def fill_residuals(columns: Columns, outcome: Array, coefficients: Array, residuals: Array) -> None:
    """Write the `residuals` of `coefficients`."""
    for i in range(len(residuals)):
        residuals[i] = outcome[i]
    add_product(columns, coefficients, -1.0, residuals)


@compiled
def _fill_score(program: LinearProgram, residuals: Array, dual: Array, score: Array) -> None:
    """Write `dual` and the negative gradient `score`, given `residuals`."""
    columns, _, slopes, linear_term = program
    for i in range(len(residuals)):
        dual[i] = -slopes[i] if residuals[i] < 0 else 0.0
    fill_column_products(columns, dual, len(columns.values), score)
    for j in range(len(score)):
        score[j] -= linear_term[j]


@compiled
def _improve_start(
    program: LinearProgram,
    whitening: Array,
    warm_rows: Array,
    output: SimplexOutput,
    residuals: Array,
    score: Array,
) -> float:
    """Move to the vertex of `warm_rows`, or else clear them and take Newton steps.

    Writes the coefficients and dual in `output`, and their `residuals` and `score`. Returns the
    expected number of residuals whose sign differs at the minimum.
    """
    columns, outcome, slopes, _ = program
    coefficients, dual, basis, edges, _, _ = output
    p, n = len(basis), len(outcome)
    start, direction = np.empty(p), np.empty(p)
    rates, breakpoints, masses = np.empty(n), np.empty(n), np.empty(n)
    warm_count = 0
    for j in range(p):
        start[j], direction[j] = coefficients[j], 1.0  # the scale of each column, at first
        warm_rows[j] = warm_rows[j] if warm_rows[j] < n else -1
        warm_count += warm_rows[j] >= 0
    is_warm = warm_count >= _MIN_WARM_FRACTION * p
    if is_warm and factorize_basis(columns, slopes, direction, warm_rows, basis, edges):
        interpolate_basis(columns, outcome, basis, edges, coefficients)
    step, step_count, needs_residuals = 0.0, 0, True
    while True:
        if needs_residuals:
            fill_residuals(columns, outcome, coefficients, residuals)
        _fill_score(program, residuals, dual, score)
        descent = 0.0
        for j in range(p):
            direction[j] = 0.0
        for j in range(p):
            whitened = dot(whitening[j], score)
            descent += whitened * whitened
            for k in range(j + 1):
                direction[k] += whitened * whitening[j, k]
        change_count = n * np.sqrt(descent) * whitening[0, 0]
        if is_warm and change_count <= _MAX_WARM_SIGN_CHANGES * p:
            return change_count
        for j in range(p):
            warm_rows[j] = -1
            coefficients[j] = start[j] if is_warm else coefficients[j]
        needs_residuals, is_warm = is_warm, False
        if needs_residuals:
            continue
        if change_count <= _MAX_NEWTON_SIGN_CHANGES * p or step_count == _MAX_NEWTON_STEPS:
            return change_count
        for i in range(n):
            rates[i] = 0.0
        add_product(columns, direction, 1.0, rates)
        for i in range(n):
            is_ahead = (residuals[i] < 0) == (rates[i] < 0)
            breakpoints[i] = abs(residuals[i] / rates[i]) if is_ahead else np.inf
            masses[i] = slopes[i] * abs(rates[i])
        step = _approximate_quantile(breakpoints, masses, descent, step)
        if step == np.inf:
            return change_count
        for j in range(p):
            coefficients[j] += step * direction[j]
        for i in range(n):
            residuals[i] -= step * rates[i]
        step_count += 1


@compiled
def _reduce_program(
    program: LinearProgram,
    metric: Metric,
    residuals: Array,
    score: Array,
    active_count: float,
    warm_rows: Array,
    rows: Array,
    is_active: Array,
) -> tuple[LinearProgram, Array]:
    """Return the reduced problem, whose score at the start is also `score`, and its dual there.

    Writes its `rows` and the mask `is_active`, and converts `warm_rows` to indices among `rows`.
    """
    columns, outcome, slopes, _ = program
    n, standard_errors = len(outcome), metric.standard_errors
    distances, masses, indices = np.empty(n), np.empty(n), np.empty(n, np.int64)
    for i in range(n):
        distances[i], masses[i] = abs(residuals[i]) / standard_errors[i], slopes[i] > 0
    threshold = _approximate_quantile(distances, masses, active_count, 0.0)
    stride = int(_SUBSAMPLE_RATIO * n / active_count)
    for i in range(n):
        is_active[i] = distances[i] <= threshold
        distances[i] = 0.0 if is_active[i] and slopes[i] > 0 else 1.0
    for i in range(0, n, stride):
        distances[i] = slopes[i] == 0
    count = list_indices_within(distances, 0.0, rows)
    for i in warm_rows:
        indices[max(i, 0)] = -1
    for k in range(count):
        indices[rows[k]] = k
    for j in range(len(warm_rows)):
        warm_rows[j] = indices[warm_rows[j]] if warm_rows[j] >= 0 else -1
    new_columns, linear_term = take_rows(columns, rows[:count]), np.empty(len(score))
    new_outcome, new_slopes, dual = np.empty(count), np.empty(count), np.empty(count)
    for k in range(count):
        i = rows[k]
        new_outcome[k], new_slopes[k] = outcome[i], slopes[i] * (1 if is_active[i] else stride)
        dual[k] = -new_slopes[k] * (residuals[i] < 0)
    fill_column_products(new_columns, dual, len(columns.values), linear_term)
    for j in range(len(score)):
        linear_term[j] -= score[j]
    return LinearProgram(new_columns, new_outcome, new_slopes, linear_term), dual


@compiled
def _approximate_quantile(values: Array, masses: Array, target: float, guess: float) -> float:
    """Return a bound on the nonnegative `values` below which the mass is near `target`, or inf.

    This is regula falsi, whose passes vectorize. Without a `guess`, it starts from the mean of a
    few values.
    """
    low, high, low_mass, high_mass = 0.0, np.inf, 0.0, 0.0
    bound, finite_count = guess, 0
    for i in range(0, 0 if guess else len(values), 1 + len(values) // _MAX_TRIALS):
        if values[i] < np.inf:
            finite_count += 1
            bound += (values[i] - bound) / finite_count
    for _ in range(_MAX_TRIALS):
        mass = 0.0
        for i in range(len(values)):
            mass += masses[i] if values[i] <= bound else 0.0
        if abs(mass - target) <= _MASS_TOLERANCE * target:
            return bound
        if mass < target:
            low, low_mass = bound, mass
        else:
            high, high_mass = bound, mass
        if high == np.inf:
            bound *= min(target / mass, _MAX_TRIAL_RATIO)
        else:
            fraction = (target - low_mass) / (high_mass - low_mass)
            margin = 1 / _MAX_TRIAL_RATIO if low else 0.0
            bound = low + (high - low) * min(max(fraction, margin), 1 - margin)
    return np.inf
