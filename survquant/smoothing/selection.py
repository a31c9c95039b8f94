"""Weighted quickselect."""

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array


@compiled
def select_weighted(values: Array, weights: Array, count: int, target: float) -> float:
    """Return the least of ``values[:count]`` whose cumulative weight is at least `target`.

    Both arrays are overwritten.
    """
    while True:
        first, middle, last = values[0], values[count // 2], values[count - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))
        weight_below, weight_equal = 0.0, 0.0
        for k in range(count):
            weight_below += weights[k] if values[k] < pivot else 0.0
            weight_equal += weights[k] if values[k] == pivot else 0.0
        if weight_below < target <= weight_below + weight_equal:
            return pivot
        direction = -1.0 if weight_below >= target else 1.0
        target -= weight_below + weight_equal if direction > 0 else 0.0
        kept_count = np.uint64(0)
        for k in range(count):
            value = values[k]
            values[kept_count], weights[kept_count] = value, weights[k]
            kept_count += np.uint64(direction * (value - pivot) > 0)
        if kept_count == 0:
            return pivot
        count = int(np.int64(kept_count))
