"""A simplex method for a weighted check loss plus a linear term.

    minimize  sum_i w_i rho_q(y_i - x_i'b) + c'b,        rho_q(r) = r (q - 1(r < 0))

The minimum is at a vertex, where p rows (the basis) have zero residuals. Each pivot removes one
row from the basis, minimizes the loss along that edge, and adds the row at the minimum.

Python calls `minimize_check_loss`. Compiled code takes the same steps: `perturb_outcome`,
`run_simplex` and `remove_perturbation`. It must return at once on the status INTERRUPTED.
"""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled, estimate_pass_cost, is_interrupted
from survquant.core.typing import Array
from survquant.solvers.columns import (
    Columns,
    Indicators,
    add_product,
    fill_column_products,
    fill_row,
)
from survquant.solvers.edges import (
    PIVOT_TOLERANCE,
    SLOPE_TOLERANCE,
    dot,
    dot_absolute,
    factorize_basis,
    find_steepest_edge,
    interpolate_basis,
    update_edges,
)
from survquant.solvers.line_search import bracket_minimum, fill_rates, select_breakpoint

OPTIMAL, UNBOUNDED, STALLED, INTERRUPTED = range(4)

# Heuristic: the perturbation that breaks ties, relative to the outcome's spread. It must exceed
# rounding error without reordering distinct outcomes, and is removed from the solution.
_JITTER = 1e-9
_SPREAD_SAMPLE_SIZE = 9  # heuristic: only the order of magnitude matters
_SPREAD_TOLERANCE = 1e-14  # heuristic: a smaller relative difference is rounding error


class Vertex(NamedTuple):
    """The last vertex of the simplex method."""

    coefficients: Array  # (p,); zero for a column that the earlier ones span
    dual: Array  # (n,); w q if the residual is positive, w (q - 1) if negative; X'dual = c
    basis: Array  # (p,) row indices; -1 for a column that the earlier ones span
    status: int  # OPTIMAL, UNBOUNDED, or STALLED if rounding error prevented termination
    ray: Array  # (p,); if UNBOUNDED, a direction in which the loss decreases without bound
    pivot_count: int


class SimplexOutput(NamedTuple):
    """The arrays that `run_simplex` writes, as in `Vertex`. `coefficients` is also its start."""

    coefficients: Array
    dual: Array
    basis: Array
    edges: Array  # (p, p); see `factorize_basis`
    ray: Array
    pivot_count: Array  # (1,)


def minimize_check_loss(
    columns: Array,
    outcome: Array,
    weights: Array,
    level: float,
    linear_term: Array,
    warm_rows: Array,
    start: Array,
) -> Vertex:
    """Solve the problem for the (p, n) transposed design `columns`. No argument is modified.

    The first vertex is `start`, updated to interpolate `warm_rows`, of which those that are
    negative, repeated, dependent or of zero weight are skipped. `level` may be 0 or 1.
    """
    column_count, row_count = columns.shape
    output = SimplexOutput(
        coefficients=start.copy(),
        dual=np.empty(row_count),
        basis=np.empty(column_count, np.int64),
        edges=np.empty((column_count, column_count)),
        ray=np.zeros(column_count),
        pivot_count=np.empty(1, np.int64),
    )
    coefficients, dual, basis, edges, ray, pivot_count = output
    design = Columns(columns, Indicators.create_empty())
    perturbed = np.empty(row_count)
    perturb_outcome(outcome, perturbed)
    status = run_simplex(design, perturbed, weights, level, linear_term, warm_rows, output)
    remove_perturbation(design, outcome, basis, edges, coefficients)
    return Vertex(coefficients, dual, basis, status, ray, pivot_count.item())


@compiled
def perturb_outcome(outcome: Array, perturbed: Array) -> None:
    """Write `outcome` plus a deterministic jitter that breaks its ties to `perturbed`."""
    jitter = _JITTER * _estimate_spread(outcome)
    for i in range(len(outcome)):
        perturbed[i] = outcome[i] + jitter * _hash_row(i)


@compiled
def remove_perturbation(
    columns: Columns, outcome: Array, basis: Array, edges: Array, coefficients: Array
) -> None:
    """Write the `coefficients` that interpolate the original `outcome` at `basis`."""
    for k in range(len(coefficients)):
        coefficients[k] = 0.0
    for _ in range(2):  # the second pass is iterative refinement
        interpolate_basis(columns, outcome, basis, edges, coefficients)


@compiled
def run_simplex(
    design: Columns,
    outcome: Array,
    weights: Array,
    level: float,
    linear_term: Array,
    warm_rows: Array,
    output: SimplexOutput,
) -> int:
    """Write the `output` for a perturbed `outcome`, and return the status."""
    coefficients, dual, basis, edges, ray, pivot_count = output
    p, n = len(basis), len(outcome)
    scales, score_scales, score = np.empty(p), np.empty(p), np.empty(p)
    _fill_scales(design, weights, linear_term, scales, score_scales)
    edge, row, workspace, squared_norms = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    residuals, signs, rates = np.empty(n), np.empty(n), np.empty(n)
    rows, steps = np.empty(n + p, np.int64), np.empty(n)
    # Heuristic limits: on cycling, and on the rounding error that updates of `edges` accumulate.
    max_pivots, refactorization_interval = 1000 * p + 10 * n, 5 * p + 100
    status, pivots, search_count, relative_step = STALLED, 0, 0, 1.0
    while status == STALLED and pivots < max_pivots:
        for j in range(p if pivots else 0):
            rows[j] = basis[j]
        candidates = rows[:p] if pivots else warm_rows
        if not factorize_basis(design, weights, scales, candidates, basis, edges):
            return INTERRUPTED
        for i in range(n):
            residuals[i] = outcome[i]
        interpolate_basis(design, outcome, basis, edges, coefficients)
        _fill_score(
            design, weights, level, linear_term, basis, coefficients, residuals, signs, dual, score
        )
        for iteration in range(refactorization_interval):
            if iteration < p and basis[iteration] >= 0:
                continue
            k = iteration  # the first p iterations complete the basis
            if iteration >= p:
                k = find_steepest_edge(
                    edges, score, basis, weights, level, scales, score_scales,
                    workspace, squared_norms,
                )  # fmt: skip
            if k < 0:
                status = OPTIMAL
                break
            if is_interrupted(search_count, estimate_pass_cost(n + 3 * p, p)):
                return INTERRUPTED
            search_count += 1
            for j in range(p):
                edge[j] = edges[j, k]
            leaving, edge_score = basis[k], dot(edge, score)
            weight = weights[leaving] if leaving >= 0 else 0.0
            direction = 1.0 if edge_score > weight * (0.5 - level) else -1.0
            descent = direction * edge_score - weight * (1 - level if direction > 0 else level)
            min_rate = PIVOT_TOLERANCE * dot_absolute(edge, scales)
            min_slope = SLOPE_TOLERANCE * dot_absolute(edge, score_scales)
            max_increase = fill_rates(design, edge, direction, min_rate, weights, signs, rates)
            if descent > max_increase + min_slope:
                for j in range(p):
                    ray[j] = direction * edge[j]
                status = UNBOUNDED
                break
            if max_increase == 0:
                direction, descent = -direction, 0.0
                max_increase = fill_rates(design, edge, direction, min_rate, weights, signs, rates)
                if max_increase == 0:
                    continue  # column k is dependent, so basis[k] stays -1
            relative_step, count = bracket_minimum(
                residuals, rates, weights, signs, descent, max_increase, relative_step, rows
            )
            index = select_breakpoint(residuals, rates, weights, descent, rows[:count], steps)
            entering, step = rows[index], steps[index]
            for i in range(n):
                residuals[i] -= step * rates[i]
            for j in range(p):
                coefficients[j] += step * direction * edge[j]
            # Update the signs of the leaving row, the rows that cross the fit and the entering row.
            for position in range(-1 if leaving >= 0 else 0, index + 1):
                i = rows[position] if position >= 0 else leaving
                sign = -direction if position < 0 else -signs[i] if position < index else 0.0
                row_dual = weights[i] * (level if sign > 0 else level - 1 if sign < 0 else 0.0)
                fill_row(design, i, row)
                change, signs[i], dual[i] = row_dual - dual[i], sign, row_dual
                for j in range(p):
                    score[j] += change * row[j]
            basis[k], residuals[entering] = entering, 0.0
            update_edges(row, k, edges, workspace)
            pivots += 1
    for k in range(p):
        for j in range(p if basis[k] >= 0 else 0):
            dual[basis[k]] -= edges[j, k] * score[j]
    pivot_count[0] = pivots
    return status


@compiled
def _hash_row(i: int) -> float:
    """Return a pseudorandom number in [0, 1), by multiplicative hashing and xorshifts of `i`."""
    bits = np.uint32(np.uint32(i + 1) * np.uint64(0x9E3779B1))
    bits = np.uint32((bits ^ (bits >> np.uint32(15))) * np.uint64(0x85EBCA6B))
    return np.uint32(bits ^ (bits >> np.uint32(13))) / 2.0**32


@compiled
def _estimate_spread(outcome: Array) -> float:
    """Return the median of the first few nonzero absolute differences of `outcome`."""
    gaps, count = np.empty(_SPREAD_SAMPLE_SIZE), 0
    gaps[0] = abs(outcome[0]) if len(outcome) and outcome[0] else 1.0  # if all are equal
    for i in range(1, len(outcome)):
        gap = abs(outcome[i] - outcome[i - 1])
        if gap > _SPREAD_TOLERANCE * abs(outcome[i]):
            gaps[count] = gap
            k = count
            while k and gaps[k - 1] > gap:
                gaps[k - 1], gaps[k], k = gap, gaps[k - 1], k - 1
            count += 1
            if count == len(gaps):
                break
    return gaps[max(count - 1, 0) // 2]


@compiled
def _fill_scales(
    design: Columns, weights: Array, linear_term: Array, scales: Array, score_scales: Array
) -> None:
    """Write each column's mean absolute value, and a bound on the absolute value of its score."""
    values, (start, stop, _) = design
    total_weight = 1e-300
    for i in range(len(weights)):
        total_weight += weights[i]
    fill_column_products(design, weights, 0, scales)  # the indicators
    for k in range(len(values)):
        scales[k + (stop - start) * (k >= start)] = dot_absolute(values[k], weights)
    for j in range(len(scales)):
        scales[j], score_scales[j] = scales[j] / total_weight, scales[j] + abs(linear_term[j])


@compiled
def _fill_score(
    design: Columns,
    weights: Array,
    level: float,
    linear_term: Array,
    basis: Array,
    coefficients: Array,
    residuals: Array,
    signs: Array,
    dual: Array,
    score: Array,
) -> None:
    """Subtract the fitted values from `residuals`; write `signs`, `dual` and ``X'dual - c``."""
    add_product(design, coefficients, -1.0, residuals)
    for i in range(len(residuals)):
        signs[i] = 1.0 if residuals[i] >= 0 else -1.0
        dual[i] = weights[i] * (level if residuals[i] >= 0 else level - 1)
    for i in basis:
        if i >= 0:
            residuals[i] = signs[i] = dual[i] = 0.0
    fill_column_products(design, dual, len(design.values), score)
    for j in range(len(score)):
        score[j] -= linear_term[j]
