"""Piecewise cubic interpolation between values at knots."""

from dataclasses import dataclass

import numpy as np

from survquant.core.arrays import find_runs
from survquant.core.typing import Array

_MAX_EXTRAPOLATION = 0.05  # heuristic; as a fraction of the knots' range
_STENCIL_SIZE = 4  # knots that determine a cubic


def choose_knots(values: Array, count: int) -> Array:
    """Return at most `count` knots, equally spaced in 2/3 rank plus 1/3 value of `values`."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= count:
        return distinct
    ranks = counts.cumsum() - counts / 2
    mixture = 2 * (ranks - ranks[0]) / np.ptp(ranks) + (distinct - distinct[0]) / np.ptp(distinct)
    return np.interp(np.linspace(0, 3, count), mixture, distinct)


@dataclass(frozen=True, eq=False)
class Interpolation:
    """The Lagrange basis of the cubic through the four nearest knots."""

    knots: Array
    is_known: Array  # the basis is NaN outside the runs of knots that have a value

    def __call__(self, x: Array) -> Array:
        """Return the (len(x), knots) matrix that multiplies the values at the knots."""
        basis = np.full((len(x), len(self.knots)), np.nan)
        margin = _MAX_EXTRAPOLATION * np.ptp(self.knots)
        for start, stop in find_runs(self.is_known):
            knots = self.knots[start:stop]
            low = knots[0] - (margin if start == 0 else 0)
            high = knots[-1] + (margin if stop == len(self.knots) else 0)
            rows = np.flatnonzero((low <= x) & (x <= high))
            size = min(_STENCIL_SIZE, len(knots))
            first = np.searchsorted(knots, x[rows]) - _STENCIL_SIZE // 2
            first = first.clip(0, len(knots) - size)
            basis[rows] = 0
            for j in range(size):
                weight = np.ones(len(rows))
                for k in set(range(size)) - {j}:
                    weight *= (x[rows] - knots[first + k]) / (knots[first + j] - knots[first + k])
                basis[rows, start + first + j] = weight
        return basis
