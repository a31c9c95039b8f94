"""A sample's bounds and design, in coordinates without units."""

from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.typing import Array
from survquant.data.censoring import Bounds, IntervalCensoring
from survquant.data.sample import Sample
from survquant.estimators.linear.design_weights import Whitening


class Rows(NamedTuple):
    """Whitened covariates, and the standardized interval that contains each outcome."""

    design: Array  # (rows, terms)
    lower: Array  # minus infinity if open
    upper: Array
    weights: Array
    limits: Array  # (rows, 2) with two known limits, and otherwise (rows, 0)

    def select(self, rows: Array | slice) -> Rows:
        """Return some of the rows."""
        return Rows(*(array[rows] for array in self))

    def split(self) -> list[Rows]:
        """Return consecutive blocks of rows."""
        return list(map(self.select, iter_row_blocks(len(self.design))))

    def compute_gram(self, slopes: Array | float) -> Array:
        """Return ``sum_i w_i slopes_i x_i x_i'``."""
        return self.design.T * (self.weights * slopes) @ self.design

    def project(self, values: Array) -> Array:
        """Return the coefficients of the least squares fit to each column of `values`."""
        return np.linalg.solve(self.compute_gram(1), self.design.T * self.weights @ values)


class Coordinates:
    """A sample's `rows`, and the conversion of coefficients to and from their coordinates."""

    def __init__(self, sample: Sample, whitening: Whitening, outcome_scale: float) -> None:
        design = sample.exog @ whitening.matrix
        weights = whitening.reweight(sample).weights
        # The mean row. If the design spans a constant, these coefficients fit one in every row.
        self.unit_shift = weights @ design / sample.nobs
        origin = np.median(list_finite_bounds(sample)) * self.unit_shift
        offsets = design @ origin
        lower, upper = (np.array(open_extreme_bounds(sample)) - offsets) / outcome_scale
        limits = np.empty((sample.nobs, 0))
        if isinstance(sample.censoring, IntervalCensoring) and sample.censoring.limits:
            limits = (np.column_stack(sample.censoring.limits) - offsets[:, None]) / outcome_scale
        self.rows = Rows(design, lower, upper, sample.weights, limits)
        self._origin = whitening.matrix @ origin
        self._transform = outcome_scale * whitening.matrix

    def unwhiten_coefficients(self, whitened: Array) -> Array:
        """Convert (levels, terms) coefficients of `rows` to the sample's."""
        return self._origin + whitened @ self._transform.T

    def whiten_coefficients(self, coefficients: Array) -> Array:
        """Convert the sample's (levels, terms) coefficients to those of `rows`."""
        return np.linalg.solve(self._transform, (coefficients - self._origin).T).T


def list_finite_bounds(sample: Sample) -> Array:
    """Return the informative bounds of all rows; the recorded outcomes if there are none."""
    bounds = np.concatenate(open_extreme_bounds(sample))
    is_finite = np.isfinite(bounds)
    return bounds[is_finite] if is_finite.any() else sample.endog


def open_extreme_bounds(sample: Sample) -> Bounds:
    """Return the bounds, with infinity for an end of the outcome's range, such as time zero.

    If no outcome is known to be at or below the smallest lower bound, that bound says nothing about
    any quantile inside the range. Left finite, it would contradict the extrapolated tail.
    """
    lower, upper = sample.censoring.bounds
    smallest = lower.min()
    largest = upper.max()
    return Bounds(
        np.where((lower == smallest) & (smallest < upper.min()), -np.inf, lower),
        np.where((upper == largest) & (largest > lower.max()), np.inf, upper),
    )
