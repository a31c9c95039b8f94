"""Passes over rows that are sorted by unit. Unit i has the rows ``starts[i]:starts[i + 1]``."""

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array

_ROOT_TOLERANCE = 1e-4  # in rows below the quantile; heuristic, far below the sampling error
_MAX_ROOT_ITERATIONS = 200  # bisection alone reaches double precision in fewer


@compiled
def solve_unit_effects(
    starts: Array,
    residuals: Array,
    slopes: Array,
    targets: Array,
    kernel: Array,
    bandwidth: float,
    effects: Array,
    at_risk: Array,
    density: Array,
) -> None:
    """Solve ``sum_t slopes_t F_t = targets_i`` for each unit's effect, starting from `effects`.

    F_t is the distribution function of `kernel` (`Kernel.parameters`) at the effect minus the
    residual. This writes 1 - F_t to `at_risk` and its derivative to `density`. A unit whose target
    is NaN keeps its effect. One whose target is infinite has no row at risk, and its effect is set
    to its largest residual, which is a lower bound.
    """
    radius, offset, factor = float(kernel[0]), float(kernel[1]), float(kernel[2])
    c0, c1, c2, c3 = float(kernel[3]), float(kernel[4]), float(kernel[5]), float(kernel[6])
    c4, c5, c6 = float(kernel[7]), float(kernel[8]), float(kernel[9])
    inverse_bandwidth = 1 / bandwidth
    for i in range(len(effects)):
        start, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
        low, high, total_slope = residuals[start], residuals[start], 0.0
        for t in range(start, stop):
            low, high = min(low, residuals[t]), max(high, residuals[t])
            total_slope += slopes[t]
            at_risk[t] = density[t] = 0.0
        if targets[i] == np.inf:
            effects[i] = high
            continue
        low, high = low - radius * bandwidth, high + radius * bandwidth
        effect, max_step = min(max(effects[i], low), high), 2 * bandwidth
        tolerance = _ROOT_TOLERANCE * total_slope / (stop - start)
        for _ in range(_MAX_ROOT_ITERATIONS):
            excess, derivative = total_slope - targets[i], 1e-300
            for t in range(start, stop):
                distance = (residuals[t] - effect) * inverse_bandwidth
                a = min(abs(distance), radius)
                tail = c0 + a * (c1 + a * (c2 + a * (c3 + a * (c4 + a * (c5 + a * c6)))))
                rate = c1 + a * (2 * c2 + a * (3 * c3 + a * (4 * c4 + a * (5 * c5 + a * 6 * c6))))
                if radius > 1:
                    square = tail * tail
                    fourth = square * square
                    power = factor * fourth * fourth * fourth * square * tail
                    tail = 1 / (offset + power * tail)
                    rate *= -16 * power * tail * tail
                at_risk[t] = 1 - tail if distance > 0 else tail
                density[t] = -rate * inverse_bandwidth if a < radius else 0.0
                excess -= slopes[t] * at_risk[t]
                derivative += slopes[t] * density[t]
            if not abs(excess) > tolerance:
                break
            low, high = (low, effect) if excess > 0 else (effect, high)
            effect -= min(max(excess / derivative, -max_step), max_step)
            effect, max_step = effect if low < effect < high else (low + high) / 2, 2 * max_step
        effects[i] = effect


@compiled
def center_rows(
    starts: Array, exog: Array, weights: Array, min_weight: float, means: Array, scaled: Array
) -> int:
    """Write each unit's weighted mean of `exog` to `means`; zero if it has no weight.

    The first rows of `scaled`, whose count is returned, have the within-unit Gram matrix as their
    cross product. They omit the rows whose weight is at most `min_weight`.
    """
    row_count = 0
    for i in range(len(means)):
        start, stop = np.uint64(starts[i]), np.uint64(starts[i + 1])
        total = 1e-300
        for j in range(exog.shape[1]):
            means[i, j] = 0.0
        for t in range(start, stop):
            total += weights[t]
            for j in range(exog.shape[1]):
                means[i, j] += weights[t] * exog[t, j]
        for j in range(exog.shape[1]):
            means[i, j] /= total
        for t in range(start, stop):
            if weights[t] > min_weight:
                root = np.sqrt(weights[t])
                for j in range(exog.shape[1]):
                    scaled[row_count, j] = root * (exog[t, j] - means[i, j])
                row_count += 1
    return row_count
