"""The normal density, and order statistics."""

import math

import numpy as np

from survquant.core.typing import Array


def compute_normal_density(values: Array | float, scale: Array | float = 1.0) -> Array:
    """Return the density of a centered normal distribution. It preserves single precision."""
    return np.exp(-0.5 * (values / scale) ** 2) / (scale * math.sqrt(2 * math.pi))


def find_order_statistic(values: Array, level: float) -> float:
    """Return the element of `values` that has the fraction `level` of them below it."""
    rank = int(level * len(values))
    return float(np.partition(values, rank)[rank])
