"""The exact solver's line search along an edge.

The loss is piecewise linear in the step. It decreases at the rate `descent` at first, and at the
breakpoint ``residuals[i] / rates[i]`` its slope increases by ``weights[i] * abs(rates[i])``.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from survquant.core.compiled import IS_JIT_ENABLED, compiled
from survquant.core.typing import Array
from survquant.solvers.columns import Columns, add_product

# Heuristics for bracketing the minimum. They trade passes over all rows against the number of
# candidates for the quickselect, and do not change the minimum.
_MAX_TRIALS = 8
_MAX_OVERSHOOT = 4  # accepted ratio of the slope increase to its target
_STEP_MARGIN = 1.3  # on the linear extrapolation of the step
_MAX_STEP_GROWTH = 30.0
_STEP_SHRINKAGE = 0.03  # after a step that passes every breakpoint

if not IS_JIT_ENABLED:

    def _count_trailing_zeros(bits: np.uint64) -> int:
        return int(bits ^ (bits - np.uint64(1))).bit_length() - 1
else:

    @intrinsic
    def _count_trailing_zeros(typing_context: Any, bits: Any) -> tuple[Any, Any]:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> object:
            return builder.cttz(arguments[0], context.get_constant(numba.boolean, False))

        return numba.uint64(numba.uint64), generate


@compiled
def _append_set_bits(bits: np.uint64, start: int, rows: Array, count: int) -> int:
    """Append `start` plus the index of each set bit to ``rows[:count]``; return the new count."""
    while bits:
        rows[np.uint64(count)] = np.uint64(start) + _count_trailing_zeros(bits)
        bits &= bits - np.uint64(1)
        count += 1
    return count


@compiled
def list_indices_within(values: Array, bound: float, indices: Array) -> int:
    """Write the indices of `values` up to `bound`; return their count. Bit masks vectorize."""
    count = 0
    for start in range(0, len(values), 64):
        bits, base = np.uint64(0), np.uint64(start)
        for k in range(np.uint64(min(64, len(values) - start))):
            bits |= np.uint64(values[base + np.uint64(k)] <= bound) << np.uint64(k)
        count = _append_set_bits(bits, start, indices, count)
    return count


@compiled
def fill_rates(
    columns: Columns,
    edge: Array,
    direction: float,
    min_rate: float,
    weights: Array,
    signs: Array,
    rates: Array,
) -> float:
    """Write the fitted values' derivatives to `rates`; return all breakpoints' slope increase."""
    row_count = len(rates)
    for i in range(row_count):
        rates[i] = 0.0
    add_product(columns, edge, direction, rates)
    max_increase = 0.0
    for i in range(row_count):
        rate = rates[i] if abs(rates[i]) > min_rate else 0.0
        rates[i] = rate
        max_increase += weights[i] * rate * signs[i] if rate * signs[i] > 0 else 0.0
    return max_increase


@compiled
def bracket_minimum(
    residuals: Array,
    rates: Array,
    weights: Array,
    signs: Array,
    descent: float,
    max_increase: float,
    relative_step: float,
    rows: Array,
) -> tuple[float, int]:
    """Write to `rows` those whose breakpoints precede a trial step that is past the minimum.

    Trial steps vectorize and selection does not. Returns the `relative_step` with which to start
    at the next pivot, and the number of rows.
    """
    row_count = len(residuals)
    target = descent + 2 * max_increase / row_count
    step_scale = target / max_increase**2 * row_count
    step, max_step = relative_step * step_scale, np.inf
    for _ in range(_MAX_TRIALS):
        increase = 0.0
        for i in range(row_count):
            rate = rates[i] * signs[i]
            changes_sign = (rate > 0) & (residuals[i] * signs[i] <= step * rate)
            increase += weights[i] * rate if changes_sign else 0.0
        if increase > descent:
            max_step = step
            if increase < _MAX_OVERSHOOT * target:
                break
        elif max_step < np.inf:
            break
        if increase < max_increase:
            step *= min(_STEP_MARGIN * target / increase, _MAX_STEP_GROWTH)
        else:
            step *= _STEP_SHRINKAGE
    count = 0
    for start in range(0, row_count, 64):  # as in `list_indices_within`
        bits, base = np.uint64(0), np.uint64(start)
        for k in range(np.uint64(min(64, row_count - start))):
            row = base + np.uint64(k)
            rate = rates[row] * signs[row]
            is_listed = (rate * weights[row] > 0) & (residuals[row] * signs[row] <= max_step * rate)
            bits |= np.uint64(is_listed) << np.uint64(k)
        count = _append_set_bits(bits, start, rows, count)
    return (max_step if max_step < np.inf else step) / step_scale, count


@compiled
def select_breakpoint(
    residuals: Array, rates: Array, weights: Array, descent: float, rows: Array, steps: Array
) -> int:
    """Partition `rows` and their `steps` about the minimum by quickselect; return its index."""
    for k in range(len(rows)):
        steps[k] = max(residuals[rows[k]] / rates[rows[k]], 0.0)
    low, high = 0, len(rows) - 1
    while low < high:
        middle = (low + high) // 2
        row, step = rows[middle], steps[middle]
        rows[middle], steps[middle] = rows[high], steps[high]
        split, increase = low, 0.0
        for k in range(low, high):
            i, value = rows[k], steps[k]
            rows[k], steps[k] = rows[split], steps[split]
            rows[split], steps[split] = i, value
            increase += weights[i] * abs(rates[i]) * (value < step)
            split += value < step
        rows[high], steps[high] = rows[split], steps[split]
        rows[split], steps[split] = row, step
        row_increase = weights[row] * abs(rates[row])
        if split > low and increase >= descent:
            high = split - 1
        elif increase + row_increase >= descent or split == high:
            return split
        else:
            low, descent = split + 1, descent - increase - row_increase
    return low
