"""Local adaptive majorize-minimize steps for the smoothed loss plus a sparse penalty.

The loss has the gradient ``mean_i z_i (slope_i F_i(b) - target_i)``, where F_i is the smoothed
indicator of a negative residual. Steps read only a working set of columns, and the band of rows
near the fit in which F_i can change. A pass over all rows and columns then checks the optimality
conditions. No array has the shape (columns, columns).
"""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled, estimate_pass_cost, is_interrupted
from survquant.core.typing import Array
from survquant.solvers.kernels import fill_at_risk

CONVERGED, STEP_LIMIT, SATURATED, INTERRUPTED = range(4)
MIN_TOLERANCE = 3e-7  # the rounding error of a gradient in single precision

# Heuristics that trade steps on the working set against passes over all columns.
_MAX_INNER_STEPS = 1000  # between two passes
_VIOLATION_REDUCTION = 100  # required of the steps between two passes
_ENTRY_FRACTION = 0.85  # of the threshold; a column with a larger derivative may soon be nonzero
_MIN_ENTERING_COUNT = 20  # columns that may enter the working set, plus the nonzero count
_CUTOFF_TRIALS = 20  # increases of the derivative that is required to enter
_CUTOFF_INCREASE = 1 / 8  # of its distance to the largest derivative
# Heuristics that trade the size of the band against passes over all rows.
_BAND_SUPPORT_FRACTION = 0.4  # of the kernel's support radius, which is in the band with the margin
_INITIAL_MARGIN = 2.0  # in bandwidths
_MARGIN_GROWTH = 3  # after steps that reach the margin, or do not halve the violation
_BAND_ALIGNMENT = 32  # rows in an iteration of a vectorized loop, which then has no remainder
_CURVATURE_DECAY = 1.15  # per step; a heuristic that trades the step length against backtracking


class Loss(NamedTuple):
    """The smoothed loss at one level.

    It has no minimum if the quantile is not identified, so a row's target decreases linearly to
    zero as its residual goes from ``-radius`` to ``-2 * radius``. The loss stays convex.
    """

    design: Array  # (columns, rows), in single precision
    max_column_norm: float  # at least the root mean square of any penalized column
    outcome: Array
    slope: Array  # single precision, like `target`
    target: Array
    kernel_parameters: Array
    bandwidth: float
    radius: float
    taper_offsets: Array  # single precision; added to the residuals for that purpose


class Penalty(NamedTuple):
    """A penalty whose derivative is `strength` up to `taper_start`, and zero from `taper_end`."""

    unpenalized_count: int  # of leading columns
    strength: float
    taper_start: float
    taper_end: float


class ProximalState(NamedTuple):
    """Two arrays by column that hold the start and then the solution, and three outputs by row."""

    coefficients: Array
    derivatives: Array  # approximate; at the start they only suggest which columns will enter
    residuals: Array
    at_risk: Array  # single precision, like `scores`
    scores: Array  # each row's factor in the gradient


class _Limits(NamedTuple):
    """The settings of the steps between two passes."""

    first_step: int
    stop_step: int
    tolerance: float
    margin: float  # the distance that the coefficients may move
    initial_curvature: float


def create_state(
    coefficients: Array, row_count: int, derivatives: Array | None = None
) -> ProximalState:
    """Return a state that starts from copies of the arguments, with its outputs uninitialized."""
    return ProximalState(
        coefficients.copy(),
        np.zeros(len(coefficients)) if derivatives is None else derivatives.copy(),
        np.empty(row_count),
        np.empty(row_count, np.float32),
        np.empty(row_count, np.float32),
    )


@compiled
def _compute_threshold(penalty: Penalty, column: int, coefficient: float) -> float:
    """Return the weight of the L1 penalty that majorizes `penalty` at `coefficient`."""
    if column < penalty.unpenalized_count:
        return 0.0
    if abs(coefficient) <= penalty.taper_start:
        return penalty.strength
    taper_width = penalty.taper_end - penalty.taper_start
    return penalty.strength * max(penalty.taper_end - abs(coefficient), 0.0) / taper_width


@compiled
def _fill_scores(loss: Loss, residuals: Array, at_risk: Array, scores: Array) -> None:
    """Write `at_risk` and `scores` for the single-precision `residuals`."""
    slope, target, offsets = loss.slope, loss.target, loss.taper_offsets
    one, inverse_radius = np.float32(1), np.float32(1 / loss.radius)
    fill_at_risk(loss.kernel_parameters, residuals, loss.bandwidth, at_risk)
    for i in range(len(scores)):
        taper = min(one, one + one + inverse_radius * (residuals[i] + offsets[i]))
        scores[i] = slope[i] * (one - at_risk[i]) - target[i] * taper


@compiled
def _compute_product(design: Array, column: int, scores: Array) -> float:
    total = np.float32(0)
    for i in range(len(scores)):
        total += design[column, i] * scores[i]
    return float(total)


@compiled
def _extract_band(
    loss: Loss, residuals: Array, working_set: Array, width: float, margin: float
) -> tuple[Loss, Array]:
    """Return the loss and residuals of the rows within `width` of the fit or `margin` of the taper.

    The loss has only the `working_set`'s columns, and its `outcome` is not subset.
    """
    design, slope, target, offsets = loss.design, loss.slope, loss.target, loss.taper_offsets
    n, rounded_width, taper_start = len(slope), np.float32(width), np.float32(margin - loss.radius)
    is_included, rows = np.empty(n, np.uint32), np.empty(n + 1, np.uint32)
    for i in range(n):
        is_near = (abs(residuals[i]) < rounded_width) & (slope[i] != 0)
        is_included[i] = is_near | ((residuals[i] + offsets[i] < taper_start) & (target[i] != 0))
    index = np.uint64(0)  # unsigned indices need no check for negative values
    for i in range(n):
        rows[index] = i
        index += is_included[i]
    count = np.int64(index)
    padded_count = count + -count % _BAND_ALIGNMENT
    columns = np.empty((len(working_set), padded_count), np.float32)
    vectors = np.zeros((4, padded_count), np.float32)
    for k in range(len(working_set)):
        j = working_set[k]
        for i in range(count):
            columns[k, i] = design[j, rows[i]]
        for i in range(count, padded_count):
            columns[k, i] = 0
    for i in range(count):
        row = rows[i]
        vectors[0, i], vectors[1, i] = slope[row], target[row]
        vectors[2, i], vectors[3, i] = offsets[row], residuals[row]
    band = Loss(
        columns, loss.max_column_norm, loss.outcome, vectors[0], vectors[1],
        loss.kernel_parameters, loss.bandwidth, loss.radius, vectors[2],
    )  # fmt: skip
    return band, vectors[3]


@compiled
def _minimize_band(
    loss: Loss,
    penalty: Penalty,
    limits: _Limits,
    row_count: int,
    working_set: Array,
    derivatives: Array,
    coefficients: Array,
    residuals: Array,
) -> tuple[int, bool]:
    """Update `coefficients`; return the next step (-1 if interrupted) and whether it is inside.

    `loss` has only the band and the working set, and `derivatives` are those of all `row_count`
    rows at the start. The other rows' part of them is constant while the steps stay inside the
    margin.

    Each step minimizes an isotropic quadratic plus the reweighted L1 penalty, from a point
    extrapolated by Nesterov's momentum. The curvature doubles until it is at least the loss's along
    the step. That test uses gradients only, so it has no cancellation near the minimum.
    """
    design, (size, n), curvature = loss.design, loss.design.shape, limits.initial_curvature
    start, extrapolated, offsets = np.empty(size), np.empty(size), np.empty(size)
    gradient, trial = np.empty(size), np.empty(size)
    extrapolated_residuals, trial_residuals = np.empty(n, np.float32), np.empty(n, np.float32)
    at_risk, fitted_change = np.empty(n, np.float32), np.empty(n, np.float32)
    scores, trial_scores = np.empty(n, np.float32), np.empty(n, np.float32)
    for k in range(size):
        start[k] = extrapolated[k] = coefficients[working_set[k]]
    for i in range(n):
        extrapolated_residuals[i] = residuals[i]
    momentum_steps = 0
    for step in range(limits.first_step, limits.stop_step):
        if is_interrupted(step, 2 * estimate_pass_cost(n, size)):
            return -1, False
        _fill_scores(loss, extrapolated_residuals, at_risk, scores)
        for k in range(size):
            derivative = _compute_product(design, k, scores) / row_count
            if step == limits.first_step:
                offsets[k] = derivatives[working_set[k]] - derivative
            gradient[k] = derivative + offsets[k]
        curvature /= _CURVATURE_DECAY
        while True:
            squared_norm = max_change = overshoot = 0.0
            for i in range(n):
                fitted_change[i] = 0
            for k in range(size):
                j, unpenalized = working_set[k], extrapolated[k] - gradient[k] / curvature
                threshold = _compute_threshold(penalty, j, coefficients[j]) / curvature
                trial[k] = unpenalized - min(max(unpenalized, -threshold), threshold)
                change = trial[k] - extrapolated[k]
                if change != 0:
                    squared_norm += change * change
                    max_change = max(max_change, abs(change))
                    overshoot -= change * (trial[k] - coefficients[j])
                    rounded_change = np.float32(change)
                    for i in range(n):
                        fitted_change[i] += rounded_change * design[k, i]
            for i in range(n):
                trial_residuals[i] = extrapolated_residuals[i] - fitted_change[i]
            _fill_scores(loss, trial_residuals, at_risk, trial_scores)
            loss_curvature = np.float32(0)
            for i in range(n):
                loss_curvature += (trial_scores[i] - scores[i]) * fitted_change[i]
            if not loss_curvature > row_count * curvature * squared_norm:
                break
            curvature *= 2
        momentum_steps = 0 if overshoot > 0 else momentum_steps + 1  # adaptive restart
        momentum, squared_distance = momentum_steps / (momentum_steps + 3), 0.0
        for k in range(size):
            extrapolated[k] = trial[k] + momentum * (trial[k] - coefficients[working_set[k]])
            coefficients[working_set[k]] = trial[k]
            squared_distance += (trial[k] - start[k]) ** 2
        rounded_momentum = np.float32(momentum)
        for i in range(n):
            residual = trial_residuals[i]
            extrapolated_residuals[i] = residual + rounded_momentum * (residual - residuals[i])
            residuals[i] = residual
        is_inside = squared_distance <= limits.margin**2
        if not is_inside or curvature * max_change <= limits.tolerance:
            return step + 1, is_inside
    return limits.stop_step, True


@compiled
def _select_working_set(
    penalty: Penalty, coefficients: Array, derivatives: Array, cutoff: float, columns: Array
) -> int:
    """List the working set in `columns`, and return its size.

    It has the unpenalized and nonzero columns, and those of the largest derivatives above `cutoff`.
    """
    for _ in range(_CUTOFF_TRIALS):
        entering_count, nonzero_count, max_derivative = 0, 0, 0.0
        for j in range(len(derivatives)):
            if coefficients[j] != 0:
                nonzero_count += 1
            elif abs(derivatives[j]) > cutoff:
                entering_count += 1
                max_derivative = max(max_derivative, abs(derivatives[j]))
        if entering_count <= _MIN_ENTERING_COUNT + nonzero_count:
            break
        cutoff += (max_derivative - cutoff) * _CUTOFF_INCREASE
    size = 0
    for j in range(len(derivatives)):
        if j < penalty.unpenalized_count or coefficients[j] != 0 or abs(derivatives[j]) > cutoff:
            columns[size] = j
            size += 1
    return size


@compiled
def _check_working_set(
    loss: Loss, penalty: Penalty, state: ProximalState, working_set: Array
) -> float:
    """Write the working set's derivatives; return its largest violation of optimality."""
    derivatives, max_violation = state.derivatives, 0.0
    for j in working_set:
        derivatives[j] = _compute_product(loss.design, j, state.scores) / len(state.scores)
        coefficient = state.coefficients[j]
        threshold = _compute_threshold(penalty, j, coefficient)
        if coefficient == 0:
            violation = abs(derivatives[j]) - threshold
        else:
            violation = abs(derivatives[j] + (threshold if coefficient > 0 else -threshold))
        max_violation = max(max_violation, violation)
    return max_violation


@compiled
def _check_other_columns(
    loss: Loss,
    cutoff: float,
    scores: Array,
    working_set: Array,
    previous_scores: Array,
    bounds: Array,
    derivatives: Array,
) -> float:
    """Return the largest absolute derivative outside the ascending `working_set`.

    `bounds` limit the absolute derivatives at `previous_scores`. A column is skipped if its bound
    is at most `cutoff`; otherwise its derivative and bound are updated to their exact values.
    """
    n, squared_change = len(scores), np.float32(0)
    for i in range(n):
        squared_change += (scores[i] - previous_scores[i]) * (scores[i] - previous_scores[i])
        previous_scores[i] = scores[i]
    max_change = np.sqrt(squared_change / n) * loss.max_column_norm  # by Cauchy-Schwarz
    max_derivative, k = 0.0, 0
    for j in range(len(bounds)):
        bounds[j] += max_change
        if k < len(working_set) and working_set[k] == j:
            bounds[j] = abs(derivatives[j])
            k += 1
        elif bounds[j] > cutoff:
            derivatives[j] = _compute_product(loss.design, j, scores) / n
            bounds[j] = abs(derivatives[j])
            max_derivative = max(max_derivative, bounds[j])
    return max_derivative


@compiled
def _fill_residuals(loss: Loss, coefficients: Array, residuals: Array, rounded: Array) -> int:
    """Recompute `residuals` in double precision; return the number of nonzero coefficients."""
    design, outcome, n = loss.design, loss.outcome, len(residuals)
    columns, values = np.zeros(len(design) + 3, np.int64), np.zeros(len(design) + 3)
    count = 0
    for j in range(len(design)):
        if coefficients[j] != 0:
            columns[count], values[count] = j, coefficients[j]
            count += 1
    for i in range(n):
        residuals[i] = outcome[i]
    for k in range(0, count, 4):  # four columns at a time, to pass over `residuals` less often
        j0, j1, j2, j3 = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        b0, b1, b2, b3 = values[k], values[k + 1], values[k + 2], values[k + 3]
        for i in range(n):
            residuals[i] -= (
                b0 * design[j0, i] + b1 * design[j1, i] + b2 * design[j2, i] + b3 * design[j3, i]
            )
    for i in range(n):
        rounded[i] = residuals[i]
    return count


@compiled
def minimize(
    loss: Loss,
    penalty: Penalty,
    state: ProximalState,
    tolerance: float,
    max_steps: int,
    max_nonzero: int,
) -> int:
    """Update `state` in place, and return the termination status.

    It is CONVERGED once no optimality condition is violated by more than `tolerance`, STEP_LIMIT
    after `max_steps`, and SATURATED when more than `max_nonzero` coefficients are nonzero.
    """
    coefficients, derivatives, residuals, at_risk, scores = state
    (p, n), cutoff = loss.design.shape, _ENTRY_FRACTION * penalty.strength
    rounded, previous_scores = np.empty(n, np.float32), np.zeros(n, np.float32)
    columns, bounds = np.empty(p, np.int64), np.full(p, np.inf)
    size = _select_working_set(penalty, coefficients, derivatives, cutoff, columns)
    margin, is_inside, previous_violation = _INITIAL_MARGIN * loss.bandwidth, True, np.inf
    step_count = pass_count = 0
    while True:
        nonzero_count = _fill_residuals(loss, coefficients, residuals, rounded)
        _fill_scores(loss, rounded, at_risk, scores)
        violation = _check_working_set(loss, penalty, state, columns[:size])
        if not is_inside or violation > previous_violation / 2:
            margin *= _MARGIN_GROWTH
        if is_inside and (pass_count > 0 or violation <= tolerance):  # the working set is solved
            if nonzero_count > max_nonzero:
                return SATURATED
            max_derivative = _check_other_columns(
                loss, cutoff, scores, columns[:size], previous_scores, bounds, derivatives
            )
            violation = max(violation, max_derivative - penalty.strength)
            if violation <= tolerance:
                return CONVERGED
            size = _select_working_set(penalty, coefficients, derivatives, cutoff, columns)
        if step_count >= max_steps:
            return STEP_LIMIT
        previous_violation = violation

        width = margin + _BAND_SUPPORT_FRACTION * loss.kernel_parameters[0] * loss.bandwidth
        band, band_residuals = _extract_band(loss, rounded, columns[:size], width, margin)
        # The band's mean density estimates the curvature, and the first step is within the margin.
        density = len(band_residuals) / (2 * n * min(width, loss.radius))
        curvature = max(density, violation / min(margin, loss.radius))
        limits = _Limits(
            step_count,
            min(max_steps, step_count + _MAX_INNER_STEPS),
            max(tolerance / 2, violation / _VIOLATION_REDUCTION),
            margin,
            curvature,
        )
        step_count, is_inside = _minimize_band(
            band, penalty, limits, n, columns[:size], derivatives, coefficients, band_residuals
        )
        if step_count < 0 or is_interrupted(pass_count, estimate_pass_cost(n, p)):
            return INTERRUPTED
        pass_count += 1
