"""The distribution above the highest identified quantile, from a life table of the residuals.

The process ends at a level at which many rows' quantiles have passed the end of follow-up. Other
rows are still observed there, and their residuals are taken to have one distribution.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from survquant.core.typing import Array
from survquant.data.censoring import Cause, IntervalCensoring
from survquant.data.sample import Sample
from survquant.survival.marginal import estimate_censoring_hazard

# Heuristics: the hazard is constant in intervals with equal numbers of events.
_MIN_INTERVAL_EVENTS = 5
_MAX_INTERVAL_COUNT = 8


class Tail(NamedTuple):
    """A life table of the residuals above a fitted quantile."""

    ends: Array  # of the intervals, of which the first starts at zero
    hazards: Array  # integrated over each interval
    follow_up_end: float  # the largest outcome up to which one of its rows was at risk


EMPTY_TAIL = Tail(np.empty(0), np.empty(0), -np.inf)


class TailCounts(NamedTuple):
    """The (rows, intervals) events and times at risk, the latter in interval widths."""

    events: Array
    exposures: Array

    def estimate_hazards(self, weights: Array) -> Array:
        """Return the integrated hazard of each interval."""
        return weights @ self.events / self._sum_exposures(weights)

    def compute_influence(self, weights: Array) -> Array:
        """Return the (rows, intervals) influence on the integrated hazards."""
        residuals = self.events - self.estimate_hazards(weights) * self.exposures
        return weights[:, None] * residuals / self._sum_exposures(weights)

    def _sum_exposures(self, weights: Array) -> Array:
        return np.maximum(weights @ self.exposures, 1e-300)


@dataclass(frozen=True, eq=False)
class FollowUp:
    """When each row of a right-censored sample was at risk.

    A row with a competing event stays at risk with its probability of being uncensored, so the
    hazard is that of the subdistribution (Fine and Gray, 1999).
    """

    entry: Array
    exit: Array
    is_event: Array
    competing_weights: Array  # one over that probability at the exit; zero in the other rows
    times: Array
    censoring_integral: Array  # of the probability, at `times`

    @classmethod
    def from_sample(cls, sample: Sample) -> Self:
        """Read a sample. Interval-censored rows have no known time at risk, and are given none."""
        censoring = sample.censoring
        entry = np.full(sample.nobs, -np.inf) if censoring.entry is None else censoring.entry
        if isinstance(censoring, IntervalCensoring):
            entry = sample.endog if censoring.limits is None else censoring.limits.lower
        competing_weights = np.zeros(sample.nobs)
        times = integral = np.empty(0)
        if censoring.cause is not None:
            has_failed = censoring.cause != Cause.CENSORED
            times, indices, hazard = estimate_censoring_hazard(
                sample.endog, has_failed, sample.weights
            )
            survival = np.cumprod(np.r_[1, 1 - hazard[:-1]])  # just before each time
            integral = np.cumsum(np.diff(times, prepend=times[0]) * survival)
            competing_weights = (censoring.cause == Cause.COMPETING) / survival[indices]
        return cls(entry, sample.endog, sample.status, competing_weights, times, integral)

    def estimate_tail(self, rows: Array, quantiles: Array, weights: Array) -> Tail:
        """Return the life table of the residuals of `rows` from their `quantiles`."""
        residuals = self.exit[rows] - quantiles
        is_at_risk = self.exit[rows] > np.maximum(quantiles, self.entry[rows])
        events = np.sort(residuals[is_at_risk & self.is_event[rows]])
        count = min(-(-len(events) // _MIN_INTERVAL_EVENTS), _MAX_INTERVAL_COUNT)
        ends = events[np.arange(1, count + 1) * len(events) // max(count, 1) - 1]
        # A final interval without events reaches the end of follow-up.
        ends = np.unique(np.r_[ends, np.sort(residuals[is_at_risk])[-1:]])
        hazards = self.count_intervals(rows, quantiles, ends).estimate_hazards(weights)
        exits = self.exit[rows]
        return Tail(ends, hazards, float(exits[exits > self.entry[rows]].max(initial=-np.inf)))

    def count_intervals(self, rows: Array, quantiles: Array, ends: Array) -> TailCounts:
        """Return the contributions of `rows` to the life table."""
        edges = np.r_[0, ends]
        entry = (self.entry[rows] - quantiles)[:, None]
        residuals = (self.exit[rows] - quantiles)[:, None]
        is_event = self.is_event[rows, None] & (residuals > entry)
        events = is_event & (edges[:-1] < residuals) & (residuals <= ends)
        exposures = np.diff(np.minimum(np.maximum(edges, entry), residuals))
        if len(self.times):
            later = np.maximum(edges, residuals) + quantiles[:, None]
            integrals = np.interp(later, self.times, self.censoring_integral)
            exposures += np.diff(integrals) * self.competing_weights[rows, None]
        return TailCounts(events, exposures / np.diff(edges))
