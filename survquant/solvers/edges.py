"""The inverse of the exact solver's basis matrix, whose columns are the edges at a vertex."""

import numpy as np

from survquant.core.compiled import compiled, estimate_pass_cost, is_interrupted
from survquant.core.typing import Array
from survquant.solvers.columns import Columns, add_product, fill_row, take_rows

# Heuristic thresholds below which a sum, relative to its absolute terms, is rounding error.
SLOPE_TOLERANCE = 1e-13  # for the derivative of the loss along an edge
PIVOT_TOLERANCE = 1e-10  # for the derivative of a fitted value along an edge
_WARM_PIVOT_TOLERANCE = 1e3 * PIVOT_TOLERANCE  # stricter, so that a warm start is well conditioned


@compiled
def dot(first: Array, second: Array) -> float:
    """Return the dot product, without the overhead of a BLAS call."""
    total = 0.0
    for j in range(len(first)):
        total += first[j] * second[j]
    return total


@compiled
def dot_absolute(values: Array, scales: Array) -> float:
    """Return ``abs(values) @ scales``."""
    total = 0.0
    for j in range(len(values)):
        total += abs(values[j]) * scales[j]
    return total


@compiled
def factorize_basis(
    columns: Columns, weights: Array, scales: Array, warm_rows: Array, basis: Array, edges: Array
) -> bool:
    """Select `basis` from `warm_rows` and write its inverse to `edges`; False if interrupted.

    Along ``edges[:, k]``, the fitted value has derivative 1 at ``basis[k]`` and 0 at the others.
    """
    column_count, count, rows = len(basis), 0, np.empty(len(warm_rows), np.int64)
    for i in warm_rows:
        if 0 <= i < len(weights) and weights[i] > 0:
            rows[count] = i
            count += 1
    candidates, pivots = take_rows(columns, rows[:count]), np.empty(count)
    vector, workspace = np.empty(column_count), np.empty(column_count)
    for j in range(column_count):
        basis[j] = -1
        for k in range(column_count):
            edges[j, k] = j == k
    for k in range(column_count if count else 0):
        if is_interrupted(k, 3 * estimate_pass_cost(count, column_count)):
            return False
        for j in range(column_count):
            vector[j] = edges[j, k]
        for i in range(count):
            pivots[i] = 0.0
        add_product(candidates, vector, 1.0, pivots)
        max_pivot = _WARM_PIVOT_TOLERANCE * dot_absolute(vector, scales)
        for i in range(count):
            if abs(pivots[i]) > max_pivot:
                basis[k], max_pivot = rows[i], abs(pivots[i])
        if basis[k] >= 0:
            fill_row(columns, basis[k], vector)
            update_edges(vector, k, edges, workspace)
    return True


@compiled
def update_edges(row: Array, index: int, edges: Array, pivot_row: Array) -> None:
    """Update `edges` for a `row` that enters at `index` of the basis; `pivot_row` is workspace."""
    column_count = len(edges)
    for k in range(column_count):
        pivot_row[k] = 0.0
    for j in range(column_count):
        factor = row[j]
        for k in range(column_count if factor else 0):
            pivot_row[k] += factor * edges[j, k]
    for j in range(column_count):
        factor = edges[j, index] / pivot_row[index]
        for k in range(column_count if factor else 0):
            edges[j, k] -= factor * pivot_row[k]
        edges[j, index] = factor


@compiled
def interpolate_basis(
    columns: Columns, outcome: Array, basis: Array, edges: Array, coefficients: Array
) -> None:
    """Update `coefficients` so that the residuals of the basis rows are zero."""
    row, residuals = np.empty(len(basis)), np.empty(len(basis))
    for k in range(len(basis)):
        residuals[k] = 0.0
        if basis[k] >= 0:
            fill_row(columns, basis[k], row)
            residuals[k] = outcome[basis[k]] - dot(row, coefficients)
    for j in range(len(basis)):
        coefficients[j] += dot(edges[j], residuals)


@compiled
def find_steepest_edge(
    edges: Array,
    score: Array,
    basis: Array,
    weights: Array,
    level: float,
    scales: Array,
    score_scales: Array,
    edge_scores: Array,
    squared_norms: Array,
) -> int:
    """Return the index of the steepest descent edge, or -1; the last two arrays are workspace."""
    column_count, best_index, max_ratio = len(basis), -1, 0.0
    for k in range(column_count):
        edge_scores[k] = squared_norms[k] = 0.0
    for j in range(column_count):
        column_score, scale = score[j], scales[j]
        for k in range(column_count):
            edge_scores[k] += edges[j, k] * column_score
            squared_norms[k] += (edges[j, k] * scale) ** 2
    for k in range(column_count):
        weight = weights[basis[k]] if basis[k] >= 0 else 0.0
        descent = max(edge_scores[k] - weight * (1 - level), -edge_scores[k] - weight * level, 0.0)
        if basis[k] >= 0 and descent * descent > max_ratio * squared_norms[k]:
            magnitude = 0.0
            for j in range(column_count):
                magnitude += abs(edges[j, k]) * score_scales[j]
            if descent > SLOPE_TOLERANCE * magnitude:
                best_index, max_ratio = k, descent * descent / squared_norms[k]
    return best_index
