"""The loop over windows, which solves the estimating equation in each."""

import numpy as np

from survquant.core.compiled import compiled, estimate_pass_cost, is_interrupted
from survquant.core.typing import Array
from survquant.estimators.local.influence import add_influence, estimate_sparsity
from survquant.estimators.local.problem import (
    ContrastQuality,
    WindowContrasts,
    WindowProblem,
    WindowSolutions,
)
from survquant.smoothing.polynomial import (
    build_window_design,
    factorize_gram,
    solve_backward,
    solve_forward,
)
from survquant.smoothing.windows import Windows, gather_rows
from survquant.solvers.columns import Columns, fill_column_products
from survquant.solvers.edges import dot
from survquant.solvers.exact import INTERRUPTED, OPTIMAL
from survquant.solvers.martingale import (
    MartingaleEquation,
    MartingaleSolution,
    compute_step_weights,
    solve_martingale_equation,
)
from survquant.solvers.screening import fill_residuals, is_screening_faster

# Windows are padded with zero weights, so that SIMD loops have no remainder. LLVM unrolls them to
# four AVX2 registers of four doubles.
_VECTOR_LENGTH = 16
_WARM_START_CANDIDATES = 32  # heuristic: the number of preceding windows that are searched


@compiled
def fit_windows(
    problem: WindowProblem,
    windows: Windows,
    contrasts: WindowContrasts,
    solutions: WindowSolutions,
    quality: ContrastQuality,
    scores: Array,
) -> None:
    """Write `solutions`, and add the Bahadur terms to `scores` or, if it is empty, `quality`."""
    rows, polynomial, level = problem.rows, problem.polynomial, problem.level
    n, size = len(rows.outcome), len(polynomial.parents)
    capacity = n + _VECTOR_LENGTH
    index_buffer, positions = np.empty(capacity, np.int64), np.empty(n, np.int64)
    weight_buffer, design_buffer = np.empty(capacity), np.empty(capacity * size)
    cholesky, coefficients = np.empty((size, size)), np.empty(size)
    for j in range(len(windows.centers)):
        if is_interrupted(j, solutions.bases.shape[1] * estimate_pass_cost(n, size * size)):
            return
        row_count = gather_rows(
            rows, problem.row_weights, windows, j, index_buffer, weight_buffer[:n]
        )
        solutions.row_count[j] = count = row_count
        if count < size:
            continue
        while count % _VECTOR_LENGTH:
            index_buffer[count], weight_buffer[count] = index_buffer[0], 0.0
            count += 1
        indices, weights = index_buffer[:count], weight_buffer[:count]
        center, half_widths = windows.centers[j], windows.half_widths[j]
        columns, divisors = build_window_design(
            rows.variables,
            indices,
            center,
            half_widths,
            polynomial,
            problem.indicators,
            design_buffer,
        )
        outcome, is_event = np.empty(count), np.empty(count)
        gram_weights, buffer, event_count = np.empty(count), np.empty(count), 0
        for k in range(count - 1, -1, -1):
            i = np.uint64(indices[k])
            outcome[k], gram_weights[k] = rows.outcome[i], weights[k] * problem.densities[i]
            is_event[k], positions[i] = not (problem.is_sequential & rows.is_censored[i]), k
            event_count += (k < row_count) & ~rows.is_censored[i]
        factorize_gram(columns, gram_weights, buffer, cholesky)
        _clear_dependent_columns(columns, cholesky)

        first_level = max(size / row_count, problem.max_level_step / 2)
        first_level = min(first_level, level) if problem.is_sequential else level
        step_weights = compute_step_weights(first_level, level, problem.max_level_step)
        equation = MartingaleEquation(columns, outcome, is_event, weights, step_weights)
        level_count = len(step_weights)
        bases = np.empty((level_count, size), np.int64)
        solution = MartingaleSolution(coefficients, bases, np.empty((level_count, count)))
        source = _find_warm_start(windows.centers, solutions.coefficients, j)
        _read_bases(solutions.bases[source], indices, positions, bases)
        for term in range(size):
            start = solutions.coefficients[source, term] * divisors[term]
            coefficients[term] = 0.0 if np.isnan(start) else start
        # With `scores`, the warm start is already the solution.
        is_screened = not len(scores) and is_screening_faster(count, size)
        whitening = np.empty((size if is_screened else 0, size))
        for term in range(len(whitening)):
            for other in range(size):
                whitening[term, other] = term == other
            solve_backward(cholesky, whitening[term])
        residuals, upper_bound = np.empty(count), np.inf
        while True:
            if solutions.has_pseudo_events[j]:
                upper_bound = problem.upper_bound
            status = solve_martingale_equation(equation, upper_bound, whitening, solution)
            if status == INTERRUPTED:
                return
            fill_residuals(columns, outcome, coefficients, residuals)
            is_bounded = status == OPTIMAL
            for k in range(count):
                is_bounded &= outcome[k] - residuals[k] <= problem.upper_bound
            if is_bounded or solutions.has_pseudo_events[j] or not problem.is_sequential:
                break
            solutions.has_pseudo_events[j] = True
        if status != OPTIMAL:
            continue
        for term in range(size):
            solutions.coefficients[j, term] = coefficients[term] / divisors[term]
        _write_bases(bases, indices, n, solutions.bases[j])
        solutions.event_count[j] = event_count

        sparsity = 1.0
        if problem.bandwidth_constant > 0:
            sparsity = estimate_sparsity(problem, indices, weights, solution, residuals)
            solutions.sparsity[j] = sparsity
        first, stop = contrasts.offsets[j], contrasts.offsets[j + 1]
        loadings = np.empty((stop - first, size))
        for contrast in range(first, stop):
            for term in range(size):
                loadings[contrast - first, term] = (
                    contrasts.loadings[contrast, term] / divisors[term]
                )
        if len(scores):
            add_influence(
                problem, indices, equation, solution.at_risk, cholesky, loadings, sparsity,
                contrasts.columns[first:stop], scores,
            )  # fmt: skip
        else:
            _measure_quality(
                problem, indices, equation, solution.at_risk[-1], cholesky, loadings,
                quality.relative_variance[first:stop], quality.censored_fraction[first:stop],
            )  # fmt: skip


@compiled
def _clear_dependent_columns(columns: Columns, cholesky: Array) -> None:
    values, (start, stop, codes) = columns
    for index in range(len(values)):
        term = index + (stop - start) * (index >= start)
        for k in range(values.shape[1] if cholesky[term, term] == 0 else 0):
            values[index, k] = 0.0
    for k in range(len(codes)):
        if codes[k] >= 0 and cholesky[codes[k], codes[k]] == 0:
            codes[k] = -1


@compiled
def _find_warm_start(centers: Array, coefficients: Array, j: int) -> int:
    """Return j if that window is solved, and otherwise the nearest recent one that is."""
    nearest, min_square = j, np.inf
    for other in range(
        max(0, j - _WARM_START_CANDIDATES), j if np.isnan(coefficients[j, 0]) else 0
    ):
        square = 0.0
        for axis in range(centers.shape[1]):
            square += (centers[j, axis] - centers[other, axis]) ** 2
        if square <= min_square and not np.isnan(coefficients[other, 0]):
            nearest, min_square = other, square
    return nearest


@compiled
def _read_bases(saved: Array, indices: Array, positions: Array, bases: Array) -> None:
    """Convert the `saved` bases from the sample's rows to the window's, or to -1 outside it."""
    n, count = len(positions), len(indices)
    for k in range(len(bases)):
        for term in range(bases.shape[1]):
            entry = saved[len(bases) - 1 - k, term]
            i = entry - n * (entry >= n)
            is_inside = i >= 0 and 0 <= positions[i] < count and indices[positions[i]] == i
            bases[k, term] = positions[i] + count * (entry >= n) if is_inside else -1


@compiled
def _write_bases(bases: Array, indices: Array, n: int, saved: Array) -> None:
    """Convert `bases` from the window's rows to the sample's `n`."""
    count = len(indices)
    for k in range(len(bases)):
        for term in range(bases.shape[1]):
            entry = bases[k, term]
            row = indices[entry - count * (entry >= count)] + n * (entry >= count)
            saved[len(bases) - 1 - k, term] = row if entry >= 0 else -1


@compiled
def _measure_quality(
    problem: WindowProblem,
    indices: Array,
    equation: MartingaleEquation,
    at_risk: Array,
    cholesky: Array,
    loadings: Array,
    relative_variances: Array,
    censored_fractions: Array,
) -> None:
    """Write the last two arguments, as in `ContrastQuality`, for the estimable `loadings`."""
    columns, _, is_event, weights, _ = equation
    size, (dense_count, count) = len(cholesky), columns.values.shape
    usable_weights, buffer, censored_score = np.empty(count), np.empty(count), np.empty(size)
    weight_sum, square_sum = 0.0, 0.0
    for k in range(count):
        usable_weights[k] = weights[k] * max(is_event[k], at_risk[k])
        weight_sum, square_sum = weight_sum + usable_weights[k], square_sum + usable_weights[k] ** 2
    if problem.is_sequential:
        factorize_gram(columns, usable_weights, buffer, cholesky)
    for k in range(count):
        is_censored = problem.rows.is_censored[np.uint64(indices[k])]
        buffer[k] = weights[k] * (1 - at_risk[k]) * is_event[k] * is_censored
    fill_column_products(columns, buffer, dense_count, censored_score)
    solve_forward(cholesky, problem.polynomial.is_required, censored_score)
    for contrast in range(len(loadings)):
        loading = loadings[contrast]
        if solve_forward(cholesky, problem.polynomial.is_required, loading):
            relative_variances[contrast] = dot(loading, loading) * square_sum / weight_sum
            censored_fractions[contrast] = dot(loading, censored_score)
