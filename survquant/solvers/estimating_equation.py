"""The exact solution of a monotone estimating equation, with row screening for large samples."""

import math

import numpy as np

from survquant.core.typing import Array
from survquant.solvers.exact import OPTIMAL, Vertex, minimize_check_loss

TIE_TOLERANCE = 1e-7  # heuristic: a smaller residual of a standardized outcome counts as zero

# Heuristics that trade the cost of screening against its savings; the solution is exact for any.
_MIN_SCREENING_ROWS = 6000
_MIN_SCREENING_RATIO = 6  # of all rows to active rows
_ACTIVE_STANDARD_ERRORS = 3  # a step of one standard error changes about sqrt(n p) residual signs
_THRESHOLD_STRIDE = 7  # of the subsample that estimates the largest active residual

_NO_ROWS = np.empty(0, np.int64)


def solve_estimating_equation(
    columns: Array, outcome: Array, slope: Array, target: Array, start: Vertex | Array
) -> Vertex:
    """Solve ``sum_i x_i slope_i F_i = target``, where F_i is the indicator of ``y_i < x_i'b``.

    That minimizes ``sum_i slope_i (x_i'b - y_i)^+ - target'b``, the check loss at level zero plus
    a linear term. The dual solution is ``-slope * F``, with F_i in [0, 1] for a zero residual.

    A large problem is reduced to the active rows, which have the smallest absolute residuals, and
    a weighted subsample of the others. The solution is exact if no inactive residual changes sign.
    """
    basis = start.basis if isinstance(start, Vertex) else _NO_ROWS
    coefficients = start.coefficients if isinstance(start, Vertex) else start
    active_count = int(_ACTIVE_STANDARD_ERRORS * math.sqrt(columns.size))
    while len(outcome) > max(_MIN_SCREENING_RATIO * active_count, _MIN_SCREENING_ROWS):
        residuals = outcome - coefficients @ columns
        is_negative = residuals < 0
        is_active, rows, multiplicities = _screen_rows(np.abs(residuals), active_count)
        subsample = columns.take(rows, axis=1)
        weights = slope[rows] * multiplicities
        dual = -slope * is_negative
        # The linear term makes the gradient at the start equal to that of the full problem.
        linear_term = -target - columns @ dual - subsample @ (weights * is_negative[rows])
        warm_rows = np.searchsorted(rows, basis[basis >= 0])
        vertex = minimize_check_loss(
            subsample, outcome[rows], weights, 0.0, linear_term, warm_rows, coefficients
        )
        if vertex.status == OPTIMAL and vertex.basis.min() >= 0:
            basis = rows[vertex.basis]
            coefficients = vertex.coefficients
            if (
                is_active[basis].all()
                and (is_active | ((outcome < coefficients @ columns) == is_negative)).all()
            ):
                dual[is_active] = vertex.dual[is_active[rows]]
                return vertex._replace(dual=dual, basis=basis)
        active_count += active_count // 2
    return minimize_check_loss(columns, outcome, slope, 0.0, -target, basis, coefficients)


def _screen_rows(distances: Array, active_count: int) -> tuple[Array, Array, Array]:
    """Return the mask of active rows, the reduced problem's rows, and their multiplicities."""
    rank = active_count // _THRESHOLD_STRIDE
    threshold = np.partition(distances[::_THRESHOLD_STRIDE], rank)[rank]
    is_active = distances <= threshold + TIE_TOLERANCE
    stride = 2 * len(distances) // active_count
    is_selected = is_active.copy()
    is_selected[::stride] = True
    rows = np.flatnonzero(is_selected)
    return is_active, rows, np.where(is_active[rows], 1, stride)
