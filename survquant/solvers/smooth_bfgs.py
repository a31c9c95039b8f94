"""The smooth solver's BFGS iterations on a band of rows, and its test of convergence."""

from typing import Any

import numpy as np

from survquant.core.compiled import compiled, estimate_pass_cost, is_interrupted
from survquant.core.task_queue import publish_tasks
from survquant.core.typing import Array
from survquant.solvers.edges import dot
from survquant.solvers.kernels import fill_at_risk
from survquant.solvers.row_products import LANES
from survquant.solvers.smooth_rows import count_band_tasks, run_band_tasks, select_band

# Heuristic: the path length, in bandwidths, after which the rounding error of single-precision
# residual updates could matter, so that the caller must recompute the residuals.
_MAX_DRIFT = 2e4

# Heuristics of the line search, which trade its passes against the number of BFGS iterations.
_WOLFE_UNDERSHOOT = 0.9  # bounds on the final directional derivative, relative to the initial one
_WOLFE_OVERSHOOT = 0.7
_MIN_SECANT_FRACTION = 0.1  # of the bracket
_MAX_SECANT_FRACTION = 0.9
_STEP_GROWTH = 4  # until the minimum is bracketed
_STEP_TOLERANCE = 1e-9  # a smaller relative change of the step length ends the search
_MIN_STEP = 0.01  # of the proposed step, for a BFGS update across two bands
_HESSIAN_WEIGHT = 0.25  # of the previous level's inverse, against a multiple of the identity

# Heuristics of the band, tuned on the designs of benchmarks/linear_speed.py. They affect the time
# but not the tolerance. The radius is in standard deviations of the kernel and of the rows'
# predicted changes. It grows from round to round, until the band has all the rows.
_BAND_RADII = (3.0, 3.5, 6.0, 15.0, 1e9)
_MAX_NARROWING_ROUND = 2  # later rounds do not end early for a narrower band
_BAND_HEADROOM = 1.25  # the factor by which a step may exceed the band's prediction
_BAND_TOLERANCE = 0.9  # of the tolerance; the remainder is for the other rows
_NARROW_BAND_SIZE = 2  # as a multiple of the rows within the kernel's radius
_MIN_NARROWING = 6  # of the band's margin to the next step, for a new band to be worth a full pass
_ROUND_COST = 50_000  # Python's overhead for a full pass, in design values


@compiled
def _compute_gradient(problem: tuple, sums: Array, draw: int, gradient: Array) -> None:
    """Write the gradient at the state's residuals, times the number of rows."""
    implicit_hazard, targets = problem[0], problem[1]
    for j in range(targets.shape[1]):
        gradient[j] = targets[draw, j] + sums[draw, 0, j] - (1 + implicit_hazard) * sums[draw, 1, j]


@compiled
def _finish_gradient(coefficients: Array, radius: float, row_count: int, gradient: Array) -> float:
    """Divide `gradient` by `row_count`, add the penalty's, and return its norm."""
    penalty = max(1 / radius - 1 / np.sqrt(dot(coefficients, coefficients)), 0.0)
    squares = 0.0
    for j in range(len(coefficients)):
        gradient[j] = gradient[j] / row_count + penalty * coefficients[j]
        squares += gradient[j] ** 2
    return np.sqrt(squares)


@compiled
def count_pending_draws(
    problem: tuple, row_count: int, coefficients: Array, sums: Array, drift: Array, converged: Array
) -> int:
    """Set `converged`, and return the number of other draws; zero if a drift is excessive."""
    _, _, bandwidth, radius, tolerance = problem
    gradient = np.empty(coefficients.shape[1])
    pending_count, has_stale = 0, False
    for draw in range(len(coefficients)):
        _compute_gradient(problem, sums, draw, gradient)
        norm = _finish_gradient(coefficients[draw], radius, row_count, gradient)
        is_stale = drift[draw] > _MAX_DRIFT * bandwidth
        converged[draw] = norm <= tolerance and not is_stale
        pending_count += not converged[draw]
        has_stale |= is_stale
    return 0 if has_stale else pending_count


@compiled
def _shrink_inverse_hessian(inverse: Array) -> None:
    """Average the previous level's noisy `inverse` with a multiple of the identity."""
    column_count, precision = len(inverse), 0.0
    for j in range(column_count):
        precision += 1 / inverse[j, j]
    for j in range(column_count):
        for k in range(column_count):
            inverse[j, k] *= _HESSIAN_WEIGHT
        inverse[j, j] += (1 - _HESSIAN_WEIGHT) * column_count / precision


@compiled
def _update_direction(
    inverse: Array,
    gradient: Array,
    previous_gradient: Array,
    length: float,
    rescale: bool,
    direction: Array,
    product: Array,
) -> None:
    """Apply the BFGS update for a step of `length` along `direction`, and write the next one.

    A zero `length` leaves `inverse` unchanged, and `rescale` first scales it to a new level.
    `previous_gradient` becomes `gradient`, and `product` is workspace.
    """
    p = len(direction)
    curvature = predicted = 0.0
    for j in range(p):
        product[j] = dot(inverse[j], gradient)
        change = gradient[j] - previous_gradient[j]
        curvature += length * direction[j] * change
        predicted += (product[j] + direction[j]) * change  # the sum is the inverse times `change`
    scale, step_weight, update_weight = 1.0, 0.0, 0.0
    update = previous_gradient
    if curvature > 0 and predicted > 0:
        scale = curvature / predicted if rescale else 1.0
        step_factor = (1 + scale * predicted / curvature) * length / 2
        for j in range(p):
            predicted_step = scale * (product[j] + direction[j])
            update[j] = (step_factor * direction[j] - predicted_step) / curvature
            direction[j] *= length
            step_weight += update[j] * gradient[j]
            update_weight += direction[j] * gradient[j]
        for j in range(p):
            row, row_step, row_update = inverse[j], direction[j], update[j]
            for k in range(p):
                row[k] = scale * row[k] + row_step * update[k] + row_update * direction[k]
    for j in range(p):
        direction[j] = -scale * product[j] - step_weight * direction[j] - update_weight * update[j]
        previous_gradient[j] = gradient[j]


@compiled
def solve_bands(
    rows: tuple,
    kernel: tuple,
    problem: tuple,
    state: tuple,
    band: tuple,
    buffers: Array,
    draws: Array,
    first_step: Array,
    round_index: int,
    max_passes: int,
) -> int:
    """Move each of `draws` to the solution on its band, and return the largest pass count.

    It writes the steps, but leaves the residuals and the sums to the caller.
    """
    design, status, leverage, unit_shift, _ = rows
    kernel_deviation, kernel_parameters = kernel
    implicit_hazard, _, bandwidth, radius, tolerance = problem
    weights, all_coefficients, residuals, sums, inverse_hessians, drift = state[:6]
    steps, previous_bandwidth = state[6:]
    band_rows, band_values, step, task_gradients, layout, queue = band
    (n, width), p = design.shape, len(unit_shift)
    kernel_width = kernel_deviation * max(bandwidth, previous_bandwidth)
    kernel_radius = np.float32(_BAND_RADII[0] * kernel_deviation * bandwidth)
    vectors = np.zeros((7, p))
    gradient, previous_gradient, base_gradient = vectors[0], vectors[1], vectors[2]
    base, iterate, direction, product = vectors[3], vectors[4], vectors[5], vectors[6]
    is_owner: Any = np.bool_(True)  # a literal would compile `run_band_tasks` a second time
    is_new_equation = round_index == 0
    band_radius = _BAND_RADII[min(round_index, len(_BAND_RADII) - 1)]
    pass_cost = estimate_pass_cost(n + 3 * p, p)
    largest_pass_count = total_pass_count = 0
    for draw in draws:
        coefficients, inverse = all_coefficients[draw], inverse_hessians[draw]
        _compute_gradient(problem, sums, draw, base_gradient)
        # A step across m rows has a relative sampling variance of the order of p / m.
        relative_variance = min(1.0, p / np.sqrt(dot(base_gradient, base_gradient))) / 2
        if is_new_equation:
            _shrink_inverse_hessian(inverse)
        for j in range(p):
            base[j], iterate[j] = coefficients[j], 0.0
            direction[j] = first_step[j] if is_new_equation else 0.0
        # The band suits the steps within `margin` of the one that adds `shift` to every fit.
        shift, margin, band_size, narrow_size, excess_rows = 0.0, -1.0, 0, 0, 0.0
        band_iteration = 0
        # The line search brackets a zero of the derivative between the lengths `low` and `high`.
        length, first_length, iteration, step_norm = 1.0, 1.0, 0, 0.0
        initial_derivative = low = low_derivative = high = high_derivative = 0.0
        for pass_count in range(1, max_passes + 1):
            if is_interrupted(total_pass_count, pass_cost):
                return largest_pass_count
            total_pass_count += 1
            largest_pass_count = max(largest_pass_count, pass_count)
            squares = mean_change = deviation = 0.0
            for j in range(p):
                steps[draw, j] = step[j] = iterate[j] + length * direction[j]
                change = np.float64(step[j])
                coefficients[j], gradient[j] = base[j] + change, base_gradient[j]
                squares += change**2
                mean_change += change * unit_shift[j]
                deviation += (change - shift * unit_shift[j]) ** 2
            step_norm = np.sqrt(squares)

            if (iteration or is_new_equation) and np.sqrt(deviation) > _BAND_HEADROOM * margin:
                shift, band_iteration = mean_change, iteration
                predicted = np.sqrt(max(squares - shift**2, 0.0) + relative_variance * squares)
                # It always grows, so that the iterations cannot alternate between two bands.
                margin = max(predicted, _BAND_HEADROOM * margin, kernel_width / 4)
                count = select_band(
                    residuals[draw], leverage, shift, band_radius * kernel_width,
                    band_radius * margin, band_rows,
                )  # fmt: skip
                narrow_size, band_size = 0, -(-count // LANES) * LANES
                for k in range(count):
                    i = band_rows[k]
                    band_values[0, k] = residual = residuals[draw, i]
                    band_values[2, k] = weights[draw, i] * (status[i] + np.float32(implicit_hazard))
                    narrow_size += abs(residual - np.float32(shift)) < kernel_radius
                for k in range(count, band_size):  # whole vectors are faster
                    band_rows[k], band_values[0, k], band_values[2, k] = 0, 0.0, 0.0
                band_residuals = band_values[0][:band_size]
                fill_at_risk(kernel_parameters, band_residuals, previous_bandwidth, band_values[1])
            # Alternating the order starts each pass with the rows that are still in the CPU cache.
            layout[0], layout[1] = band_size, pass_count % 2
            task_count = count_band_tasks(band_size, width)
            publish_tasks(queue, task_count)
            run_band_tasks(design, kernel_parameters, bandwidth, band, buffers, is_owner)
            for task in range(task_count):
                for j in range(p):
                    gradient[j] += task_gradients[task, j]
            excess_rows += band_size - _NARROW_BAND_SIZE * narrow_size
            if _finish_gradient(coefficients, radius, n, gradient) <= _BAND_TOLERANCE * tolerance:
                break

            derivative = dot(direction, gradient)
            min_derivative = _WOLFE_UNDERSHOOT * initial_derivative
            max_derivative = -_WOLFE_OVERSHOOT * initial_derivative
            applied_length, is_stalled = length, False
            if iteration and not min_derivative <= derivative <= max_derivative:
                if derivative < 0:
                    low, low_derivative = length, derivative
                else:
                    high, high_derivative = length, derivative
                fraction = low_derivative / (low_derivative - high_derivative)
                fraction = min(max(fraction, _MIN_SECANT_FRACTION), _MAX_SECANT_FRACTION)
                length = low + fraction * (high - low) if high else _STEP_GROWTH * length
                if abs(length - applied_length) > _STEP_TOLERANCE * max(
                    applied_length, first_length
                ):
                    continue
                is_stalled = True  # from rounding error, or because the band changed meanwhile
            for j in range(p):
                iterate[j] += applied_length * direction[j]
            # If the band changed, that may be all that the gradient shows of a very short step.
            is_reliable = iteration > band_iteration or applied_length > _MIN_STEP * first_length
            update_length = applied_length if iteration and is_reliable else 0.0
            _update_direction(
                inverse, gradient, previous_gradient, update_length,
                is_new_equation and iteration == 1, direction, product,
            )  # fmt: skip
            distance = np.sqrt(dot(direction, direction))
            # A full pass allows a narrower band. It is due once the excess rows have cost as much.
            is_too_wide = (
                excess_rows > n + _ROUND_COST / width and margin > _MIN_NARROWING * distance
            )
            is_too_wide &= round_index < _MAX_NARROWING_ROUND
            if is_stalled or is_too_wide or drift[draw] + step_norm > _MAX_DRIFT * bandwidth:
                break
            length = first_length = min(1.0, radius / distance)
            initial_derivative = low_derivative = dot(direction, gradient)
            low = high = high_derivative = 0.0
            iteration += 1
        drift[draw] += step_norm
    return largest_pass_count
