"""The minimum of a weighted check loss, by Portnoy and Koenker's (1997) interior point method.

It gives the loss and no vertex. Unlike the simplex method it needs no compilation, which would
delay the first summary of a fit.
"""

import math

import numpy as np

from survquant.core.typing import Array

_RELATIVE_GAP = 1e-10  # heuristic: of the loss at the start; far below the digits that are printed
_MAX_ITERATIONS = 100  # heuristic: about 10 to 30 are needed
_BOUNDARY_FRACTION = 0.9995  # of the longest feasible step, as is usual in Mehrotra's method
_RIDGE = 1e-13  # heuristic: relative to the diagonal of the normal equations, which can be singular
_ACTIVE_STANDARD_ERRORS = 3  # a step of one standard error changes about sqrt(n p) residual signs


def compute_check_loss(residuals: Array, level: float) -> float:
    """Return the sum of the check losses. Positive weights can be factors of `residuals`."""
    return float(residuals @ (level - (residuals < 0)))


def compute_min_check_loss(exog: Array, residuals: Array, weights: Array, level: float) -> float:
    """Return the minimum over b of the loss of ``residuals - exog @ b``, for a whitened `exog`.

    The rows with large residuals are summed by sign, which gives a lower bound on the loss. That is
    attained if none of them changes sign; otherwise the number of active rows is doubled.
    """
    distances = np.abs(residuals) / np.sqrt(np.einsum("ij,ij->i", exog, exog)).clip(1e-300)
    tolerance = _RELATIVE_GAP * compute_check_loss(weights * residuals, level)
    active_count = int(_ACTIVE_STANDARD_ERRORS * math.sqrt(exog.size))
    while True:
        rank = min(active_count, len(exog) - 1)
        is_active = distances <= np.partition(distances, rank)[rank]
        sum_weights = weights * ~is_active * np.array([residuals < 0, residuals > 0])
        reduced_exog = np.r_[exog[is_active] * weights[is_active, None], sum_weights @ exog]
        reduced_outcome = np.r_[(weights * residuals)[is_active], sum_weights @ residuals]
        coefficients = _solve_program(reduced_exog, reduced_outcome, level, tolerance)
        bound = compute_check_loss(reduced_outcome - reduced_exog @ coefficients, level)
        loss = compute_check_loss(weights * (residuals - exog @ coefficients), level)
        if loss - bound <= tolerance or is_active.all():
            return loss
        active_count *= 2


def _solve_program(exog: Array, outcome: Array, level: float, tolerance: float) -> Array:
    """Return coefficients whose unweighted loss is within `tolerance` of the minimum.

    `parts` has the positive and negative parts of the residuals, and `slacks` the distances of the
    dual variables from their bounds, `level` and `level` - 1. Their products sum to the gap.
    """
    signs = np.array([[1.0], [-1.0]])
    coefficients = np.zeros(exog.shape[1])
    parts = (signs * outcome).clip(0) + np.median(np.abs(outcome)) + tolerance
    slacks = np.outer([level, 1 - level], np.ones(len(outcome)))
    for _ in range(_MAX_ITERATIONS):
        products = parts * slacks
        if (gap := products.sum()) <= tolerance or not tolerance:
            break
        row_weights = 1 / (parts / slacks).sum(axis=0)
        gram = (exog.T * row_weights) @ exog
        gram += np.diag(_RIDGE * gram.diagonal() + 1e-300)
        changes = -products
        for is_predictor in (True, False):  # Mehrotra's two Newton steps
            response = -(signs * changes / slacks).sum(axis=0)
            step = np.linalg.solve(gram, (row_weights * response) @ exog)
            slack_steps = signs * row_weights * (exog @ step - response)
            part_steps = (changes - parts * slack_steps) / slacks
            primal_size = _find_step_size(parts, part_steps)
            next_parts = parts + primal_size * part_steps
            next_slacks = slacks + _find_step_size(slacks, slack_steps) * slack_steps
            if is_predictor:
                barrier = (np.vdot(next_parts, next_slacks) / gap) ** 3 * gap / parts.size
                changes = barrier - products - part_steps * slack_steps
        coefficients += primal_size * step
        parts = next_parts
        slacks = next_slacks
    return coefficients


def _find_step_size(values: Array, steps: Array) -> float:
    """Return the fraction of `steps`, at most one, that keeps `values` positive."""
    return _BOUNDARY_FRACTION / max(-(steps / values).min(), _BOUNDARY_FRACTION)
