"""The passes over the rows that the smooth solver makes.

A row far from the fitted quantile has an at-risk fraction of zero or one, which a small step does
not change. So the iterations read only a band of rows near the quantile, and sum the changes of
their fractions. One pass over all the rows then applies the step, and makes the sums exact.

Row indices are unsigned, because numba's check for negative ones prevents vectorization.
"""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled, compiled_in_order
from survquant.core.task_queue import claim_task, create_queue
from survquant.core.typing import Array
from survquant.solvers.kernels import fill_at_risk
from survquant.solvers.row_products import LANES, add_rows, find_nonzero, multiply_rows

# Heuristic sizes of a block, in rows and in design values. A band's block stays in a first-level
# cache of 32 kB between two products, and a full pass's in the second level between draws.
_BLOCK_ROWS = (32, 1024)
_BAND_BLOCK_VALUES = 4096
_FULL_BLOCK_VALUES = 32768
_BLOCKS_PER_TASK = 8  # a few microseconds, which is long enough to share among threads
_LOOKAHEAD = 2  # heuristic, in steps: the next band needs current residuals this far ahead
_MAGNITUDE_BITS = np.uint32(2**31 - 1)  # of a float32


class Band(NamedTuple):
    """The workspace for one draw's band, which helper threads share."""

    rows: Array
    values: Array  # each row's residual, at-risk fraction and slope, before the step
    step: Array
    task_gradients: Array
    layout: Array  # the number of rows, and whether the tasks run backward
    queue: Array


def allocate_band(design: Array) -> Band:
    """Return a workspace that can hold all the rows."""
    row_count, width = design.shape
    max_task_count = row_count // (_BLOCKS_PER_TASK * _BLOCK_ROWS[0]) + 2
    return Band(
        rows=np.empty(row_count + LANES, np.uint32),
        values=np.empty((3, row_count + LANES), np.float32),
        step=np.zeros(width, np.float32),
        task_gradients=np.empty((max_task_count, width), np.float32),
        layout=np.zeros(2, np.int64),
        queue=create_queue(),
    )


def allocate_buffers() -> Array:
    """Return one thread's workspace for `run_band_tasks`."""
    return np.empty((2, _BLOCK_ROWS[1]), np.float32)


@compiled
def _choose_block_size(value_count: int, width: int) -> int:
    smallest, largest = _BLOCK_ROWS
    return min(max(value_count // width // smallest, 1) * smallest, largest)


@compiled
def count_band_tasks(row_count: int, width: int) -> int:
    """Return the number of tasks in a pass over a band."""
    return -(-row_count // (_BLOCKS_PER_TASK * _choose_block_size(_BAND_BLOCK_VALUES, width)))


@compiled
def select_band(
    residuals: Array,
    leverage: Array,
    shift: float,
    kernel_margin: float,
    step_margin: float,
    rows: Array,
) -> int:
    """Write the rows whose residual is near the interval from 0 to `shift`, and count them.

    The two margins add like standard deviations, and the second grows with the row's `leverage`.
    """
    center, radius = np.float32(shift / 2), np.float32(abs(shift) / 2)
    kernel_term, step_term = np.float32(kernel_margin**2), np.float32(step_margin**2)
    count = 0
    for start in range(0, len(residuals), _BLOCK_ROWS[1]):
        size = min(_BLOCK_ROWS[1], len(residuals) - start)
        first, flags = np.uint64(start), rows[count:]
        for i in range(np.uint64(size)):
            distance = max(abs(residuals[first + i] - center) - radius, np.float32(0))
            flags[i] = distance * distance <= kernel_term + step_term * leverage[first + i]
        count += find_nonzero(flags, size, start)
    return count


@compiled_in_order
def run_band_tasks(
    design: Array,
    kernel_parameters: Array,
    bandwidth: float,
    band: tuple,
    buffers: Array,
    is_owner: bool,
) -> None:
    """Write each claimed task's change of the gradient under the band's step."""
    rows, band_values, step, task_gradients, layout, queue = band
    values, fractions = buffers[0], buffers[1]
    block_size, task = _choose_block_size(_BAND_BLOCK_VALUES, len(step)), -1
    task_size = _BLOCKS_PER_TASK * block_size
    while True:
        task = claim_task(queue, task >= 0, is_owner)
        if task < 0:
            return
        row_count, is_reversed = layout[0], layout[1]
        index = (row_count - 1) // task_size - task if is_reversed else task
        gradient = task_gradients[index]
        for j in range(len(step)):
            gradient[j] = 0
        for start in range(index * task_size, min((index + 1) * task_size, row_count), block_size):
            size, first = min(block_size, row_count - start), np.uint64(start)
            multiply_rows(design, rows[start:], size, step, values)
            for i in range(np.uint64(size)):
                values[i] = band_values[0, first + i] - values[i]
            fill_at_risk(kernel_parameters, values[:size], bandwidth, fractions)
            for i in range(np.uint64(size)):
                values[i] = band_values[2, first + i] * (band_values[1, first + i] - fractions[i])
            add_rows(design, rows[start:], size, values, gradient)


def compute_block_norms(design: Array, leverage: Array, column_count: int) -> Array:
    """Return the largest norm of a row in each block of `apply_steps`."""
    starts = np.arange(0, len(design), _choose_block_size(_FULL_BLOCK_VALUES, design.shape[1]))
    return np.sqrt(column_count * np.maximum.reduceat(leverage, starts))


@compiled
def _bound_change(step: Array, unit_shift: Array, row_norm: float) -> float:
    """Return a bound on the change of the fitted value of a row with at most this norm."""
    shift = squares = 0.0
    for j in range(len(unit_shift)):
        shift += step[j] * unit_shift[j]
    for j in range(len(unit_shift)):
        squares += (step[j] - shift * unit_shift[j]) ** 2
    return abs(shift) + row_norm * np.sqrt(squares)


@compiled
def apply_steps(
    sample: tuple,
    weights: Array,
    kernel_parameters: Array,
    previous_bandwidth: float,
    bandwidth: float,
    draws: Array,
    steps: Array,
    source: Array,
    residuals: Array,
    sums: Array,
    event_counts: Array,
    deferred_steps: Array,
    clearances: Array,
    partition: int,
) -> None:
    """Set a partition's `residuals` to `source` minus the steps' products, and update its sums.

    Each block of the design is read from memory once for all the `draws`. If the rows have
    `block_norms`, the steps are deferred in a block whose `clearances`, the smallest absolute
    residuals, show that no fraction can change.
    """
    design, status, _, unit_shift, block_norms = sample
    row_count, width = design.shape
    block_size = _choose_block_size(_FULL_BLOCK_VALUES, width)
    indices, buffers = np.empty((3, block_size), np.uint32), np.empty((4, block_size), np.float32)
    rows, changed, censored = indices[0], indices[1], indices[2]
    previous, current = buffers[0], buffers[1]
    previous_fractions, fractions = buffers[2], buffers[3]
    # In double precision, so that an outlying row that is added and subtracted leaves no error.
    factors = np.empty((2, block_size))
    changes, censored_changes = factors[0], factors[1]
    support = np.float32(kernel_parameters[0] * max(previous_bandwidth, bandwidth))
    block_count, magnitudes = -(-row_count // block_size), current.view(np.uint32)
    for block in range(
        partition * block_count // len(sums), (partition + 1) * block_count // len(sums)
    ):
        start = block * block_size
        size, first = min(block_size, row_count - start), np.uint64(start)
        for i in range(np.uint64(size)):
            rows[i] = first + i
        for draw in draws:
            step = steps[draw]
            if len(block_norms):
                reach = support + _LOOKAHEAD * _bound_change(step, unit_shift, block_norms[block])
                step = deferred_steps[draw, block]
                for j in range(width):
                    step[j] += steps[draw, j]
                if (
                    reach + _bound_change(step, unit_shift, block_norms[block])
                    < clearances[draw, block]
                ):
                    continue
            multiply_rows(design, rows, size, step, current)
            for i in range(np.uint64(size)):
                old, new = residuals[draw, first + i], source[draw, first + i] - current[i]
                previous[i], current[i] = old, new
                changed[i] = (min(old, new) < support) & (max(old, new) > -support)
            for i in range(np.uint64(size)):
                residuals[draw, first + i] = current[i]
            if len(block_norms):
                for j in range(width):
                    step[j] = 0
                smallest = (
                    _MAGNITUDE_BITS  # a minimum of integers vectorizes, unlike that of floats
                )
                for i in range(np.uint64(size)):
                    smallest = min(smallest, np.uint32(magnitudes[i] & _MAGNITUDE_BITS))
                clearances[draw, block] = np.uint32(smallest).view(np.float32)
            count = find_nonzero(changed, size, start)
            for k in range(count):
                previous[k], current[k] = previous[changed[k] - first], current[changed[k] - first]
            fill_at_risk(
                kernel_parameters, previous[:count], previous_bandwidth, previous_fractions
            )
            fill_at_risk(kernel_parameters, current[:count], bandwidth, fractions)
            event_count, censored_count = 0.0, np.uint64(0)
            for k in range(count):
                change, row = np.float64(fractions[k]) - previous_fractions[k], changed[k]
                event_count += change * status[row]
                changes[k] = censored_changes[censored_count] = change * weights[draw, row]
                censored[censored_count] = row  # overwritten if it is an event, without a branch
                censored_count += np.uint64(status[row] == 0)
            event_counts[partition, draw] += event_count
            censored_sums = sums[partition, draw, 0]
            add_rows(design, censored, int(censored_count), censored_changes, censored_sums)
            add_rows(design, changed, count, changes, sums[partition, draw, 1])
