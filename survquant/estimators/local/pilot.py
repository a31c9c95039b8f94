"""A rough fit at a higher level, which decides where the quantile is identified."""

from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.typing import Array

_DISTANCES_PER_BLOCK = 2**16  # heuristic: the search for the nearest center stays in the cache


class Pilot(NamedTuple):
    """Local linear fits, each of which serves the points that are nearest to its center."""

    centers: Array  # (windows, continuous covariates)
    coefficients: Array  # (windows, 1 + variables); NaN if a window has too few rows

    def predict(self, points: Array) -> Array:
        """Return the right-censored quantile at the (points, variables) `points`."""
        return self.predict_categories(points, np.zeros(0, int))[0]

    def predict_categories(self, points: Array, dummy_indices: Array) -> Array:
        """Return (categories, points) quantiles, under each category of a factor's dummies."""
        axis_count = self.centers.shape[1]
        half_squares = (self.centers**2).sum(axis=1) / 2
        other_indices = np.delete(np.arange(points.shape[1]), dummy_indices)
        shared = self.coefficients[:, np.r_[0, 1 + other_indices]]
        contrasts = self.coefficients.T[1 + dummy_indices]
        values = np.empty((1 + len(dummy_indices), len(points)))
        for block in iter_row_blocks(len(points), 1 + _DISTANCES_PER_BLOCK // len(self.centers)):
            coordinates = points[block, :axis_count]
            nearest = (half_squares - coordinates @ self.centers.T).argmin(axis=1)
            coefficients = shared.take(nearest, axis=0)
            offsets = points[block].take(other_indices, axis=1)
            offsets[:, :axis_count] -= self.centers[nearest]
            values[:, block] = coefficients[:, 0] + np.vecdot(offsets, coefficients[:, 1:])
            values[1:, block] += contrasts.take(nearest, axis=1)
        return values
