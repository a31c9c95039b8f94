"""Each row's distribution function, interpolated between its fitted quantiles at the nodes."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.compiled import compiled
from survquant.core.typing import Array

_TIE_FRACTION = 1e-8  # of the gap between two quantiles; a smaller distance is rounding error


class Nodes(NamedTuple):
    """Whitened coefficients at a few levels, and the constants under which they are solved."""

    levels: Array
    coefficients: Array  # (nodes, terms)
    scales: Array  # the standard deviation of a normal distribution with each node's density
    widths: Array  # the standard deviation of the kernel that smooths an exact row
    mean_gaps: Array  # between successive quantiles
    min_gaps: Array  # a row whose quantiles are closer counts as crossing

    def interpolate(self, values: Array, levels: Array) -> Array:
        """Interpolate one of `values` for each node at `levels`, linearly in their logits."""
        return np.interp(special.logit(levels), special.logit(self.levels), values)

    def interpolate_coefficients(self, levels: Array) -> Array:
        """Return (levels, terms) coefficients, which are extrapolated beyond the outer nodes."""
        logits = special.logit(self.levels)
        targets = special.logit(levels)
        left = np.clip(np.searchsorted(logits, targets) - 1, 0, len(logits) - 2)
        fractions = (targets - logits[left]) / np.diff(logits)[left]
        changes = np.diff(self.coefficients, axis=0)[left]
        return self.coefficients[left] + fractions[:, None] * changes


class DistributionValues(NamedTuple):
    """One value of each row's distribution function, which depends on two of its quantiles."""

    levels: Array
    node_indices: Array  # (rows, 2)
    derivatives: Array  # (rows, 2), with respect to the quantiles at those nodes

    @property
    def densities(self) -> Array:
        """The derivative with respect to the outcome."""
        return -self.derivatives[:, 0] - self.derivatives[:, 1]


class RowDistributions:
    """Distribution functions whose logits are piecewise linear, also beyond the outer nodes.

    Quantiles that cross are sorted. Subtracting the minimum gaps first and adding them afterwards
    bounds the density, and keeps the function continuous in the coefficients.
    """

    def __init__(self, design: Array, nodes: Nodes) -> None:
        self._logits = special.logit(nodes.levels)
        self._quantiles = design @ nodes.coefficients.T
        self._order = np.empty(self._quantiles.shape, np.uint8)
        _sort_quantiles(self._quantiles, np.append(0, nodes.min_gaps.cumsum()), self._order)

    def evaluate(self, outcomes: Array) -> DistributionValues:
        """Return each row's distribution function at its element of `outcomes`."""
        count = len(outcomes)
        values = DistributionValues(
            np.empty(count), np.zeros((count, 2), np.uint8), np.zeros((count, 2))
        )
        _interpolate_levels(self._quantiles, self._order, self._logits, outcomes, *values)
        return values


@compiled
def _sort_quantiles(quantiles: Array, offsets: Array, order: Array) -> None:
    """Sort each row minus `offsets` by insertion, add them back, and write the permutation."""
    for i in range(len(quantiles)):
        for k in range(len(offsets)):
            value, j = quantiles[i, k] - offsets[k], k
            while j > 0 and quantiles[i, j - 1] > value:
                quantiles[i, j], order[i, j] = quantiles[i, j - 1], order[i, j - 1]
                j -= 1
            quantiles[i, j], order[i, j] = value, k
        for k in range(len(offsets)):
            quantiles[i, k] += offsets[k]


@compiled
def _interpolate_levels(
    quantiles: Array,
    order: Array,
    logits: Array,
    outcomes: Array,
    levels: Array,
    node_indices: Array,
    derivatives: Array,
) -> None:
    for i, outcome in enumerate(outcomes):
        if math.isinf(outcome):
            levels[i] = outcome > 0
            continue
        left = 0
        for k in range(1, len(logits) - 1):
            left += quantiles[i, k] < outcome
        gap, step = quantiles[i, left + 1] - quantiles[i, left], logits[left + 1] - logits[left]
        fraction = (outcome - quantiles[i, left]) / gap
        level = 1 / (1 + np.exp(-logits[left] - fraction * step))
        slope = step / gap
        # At a node the slope is the mean of both sides, so that the outcome's sign has no effect.
        other = left + (fraction > 1 - _TIE_FRACTION) - (fraction < _TIE_FRACTION)
        if min(abs(fraction), abs(fraction - 1)) < _TIE_FRACTION and 0 <= other < len(logits) - 1:
            other_gap = quantiles[i, other + 1] - quantiles[i, other]
            slope = (slope + (logits[other + 1] - logits[other]) / other_gap) / 2
        density = level * (1 - level) * slope
        levels[i] = level
        node_indices[i, 0], node_indices[i, 1] = order[i, left], order[i, left + 1]
        derivatives[i, 0], derivatives[i, 1] = density * (fraction - 1), -density * fraction
