"""The scale and the ties of a sample's uncensored outcomes."""

from functools import cached_property

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import Sample

_NORMAL_IQR = 1.35  # the interquartile range of the standard normal distribution
_TIE_TOLERANCE = 1e-11  # in scales; differences of dates, for example, are tied up to rounding
_CHANCE_TIE_FRACTION = 1e-4  # heuristic: a large continuous sample has this many ties by chance
_MIN_POINT_MASS_SPACING = 1e-3  # in scales; the solver stalls under a narrower kernel
# Heuristic: successive gaps of a lattice differ by less than this factor, also on the log scale.
_MAX_GAP_RATIO = 2
_MIN_ISOLATION_RATIO = 10  # heuristic: of a point mass's count to those of its neighbors


def compute_robust_scale(ordered: Array) -> float:
    """Return a robust standard deviation of sorted values; zero only if all are equal."""
    count = len(ordered)
    for tail_count in (count // 4, count // 20, 0):
        if width := ordered[count - 1 - tail_count] - ordered[tail_count]:
            return float(width) / _NORMAL_IQR
    return 0.0


class OutcomeDistribution:
    """The empirical distribution of the events' outcomes."""

    def __init__(self, sample: Sample) -> None:
        ordered = np.sort(sample.endog[sample.status])
        self.sample = sample
        self.scale = compute_robust_scale(ordered) or abs(float(ordered[0])) or 1.0
        self.rounding_error = 1e-14 * abs(float(ordered[len(ordered) // 2])) / self.scale
        self._ordered = ordered
        is_new = ordered[1:] - ordered[:-1] > _TIE_TOLERANCE * self.scale
        self._is_first = np.concatenate([[True], is_new])
        repeat_count = len(ordered) - np.count_nonzero(self._is_first)
        self.has_ties = repeat_count > _CHANCE_TIE_FRACTION * len(ordered)

    @cached_property
    def values(self) -> Array:
        """The distinct outcomes."""
        return self._ordered[self._is_first]

    @cached_property
    def codes(self) -> Array:
        """The index in `values` of each event's outcome."""
        return np.searchsorted(self.values, self.sample.endog[self.sample.status], "right") - 1

    @cached_property
    def counts(self) -> Array:
        """The number of events at each of `values`."""
        return np.diff(np.flatnonzero(self._is_first), append=len(self._is_first))

    @cached_property
    def resolutions(self) -> Array:
        """The step to which each of `values` was rounded, in scales; zero outside a lattice.

        That is the gap to a tied neighbor, unless the next gap is much smaller. The gap around an
        isolated point mass says nothing about the rest of the data.
        """
        gaps = np.pad(np.diff(self.values) / self.scale, 2, constant_values=np.nan)
        below = np.minimum(gaps[1:-2], np.fmin(_MAX_GAP_RATIO * gaps[:-3], np.inf))
        above = np.minimum(gaps[2:-1], np.fmin(_MAX_GAP_RATIO * gaps[3:], np.inf))
        is_tied = np.pad(self.counts > 1, 1)
        is_lattice = is_tied[1:-1] & (is_tied[:-2] | is_tied[2:])
        return np.where(is_lattice, np.fmin(below, above), 0)

    @cached_property
    def tie_spacing(self) -> Array:
        """The resolution of each event, in scales, and zero in other rows; empty without ties."""
        if not self.has_ties:
            return np.empty(0, np.float32)
        spacing = np.zeros(self.sample.nobs, np.float32)
        minimum = _MIN_POINT_MASS_SPACING * self._is_point_mass
        spacing[self.sample.status] = np.maximum(self.resolutions, minimum)[self.codes]
        return spacing

    @cached_property
    def isolated_point_masses(self) -> list[Array]:
        """The row indices of each point mass that far outnumbers the neighboring values."""
        if not self.has_ties:
            return []
        counts = np.pad(self.counts, 1)
        is_isolated = self._is_point_mass & (
            self.counts > _MIN_ISOLATION_RATIO * np.maximum(counts[:-2], counts[2:])
        )
        return [self.find_rows(code) for code in np.flatnonzero(is_isolated).tolist()]

    def find_rows(self, code: int) -> Array:
        """Return the indices of the events whose outcome is ``values[code]``."""
        return np.flatnonzero(self.sample.status)[self.codes == code]

    @property
    def _is_point_mass(self) -> Array:
        return (self.counts**2 > self.sample.nobs) & (self.counts > 1)
