"""The scale s of the hazard ``exp(c + residual / s)`` at the first node, under delayed entry.

It is fitted by maximum likelihood to the lowest events. A depth is a distance below the highest of
them, and a rate is 1 / s. Both are in units of a given scale.
"""

import math
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.process.exposure import Exposure

# Heuristics from simulations: the tail is fitted to this multiple of the events below the quantile.
_EVENT_MULTIPLE = 3
_MIN_EVENT_COUNT = 30
_RATE_BOUNDS = (math.exp(-2), math.exp(3))  # heuristic: wide enough for any shape of distribution
_MAX_DEPTH = 20 / _RATE_BOUNDS[0]  # stands for the origin; the hazard there is negligible
_SUBSAMPLE_SIZE = 4000  # heuristic: of the rows whose time at risk is summed
_TOLERANCE = 0.05  # of a Newton step, relative to the rate; the next step is far smaller
_MAX_STEP_FACTOR = 3
_MAX_ITERATIONS = 12


class _Moments(NamedTuple):
    """The distribution of an event's depth under some rate."""

    total: float  # the rate times the weighted integral of the relative hazard over the rows
    mean: float
    variance: float


class TailLikelihood:
    """The likelihood for float32 `residuals` in outcome scales."""

    def __init__(self, exposure: Exposure, residuals: Array, weights: Array, scale: float) -> None:
        self.scale = scale
        self._weights = weights
        (events,) = exposure.is_regular_event.nonzero()
        event_residuals = residuals.take(events)
        count = _EVENT_MULTIPLE * int(np.count_nonzero(event_residuals < 0))
        rank = min(max(count, _MIN_EVENT_COUNT), len(events)) - 1
        top = np.partition(event_residuals, rank)[rank]
        self._events = events[event_residuals <= top]
        self._exposure = exposure
        self._depths = top - residuals  # of the exits, in outcome scales
        self._event_depths = self._depths.take(self._events) / scale
        self._event_weights = weights.take(self._events)
        (self._exposed,) = (self._depths + exposure.durations > 0).nonzero()

    def estimate_scale(self) -> float:
        """Return s, in outcome scales."""
        event_weight = float(self._event_weights.sum())
        if not event_weight:
            return self.scale
        mean_depth = float(self._event_weights @ self._event_depths) / event_weight
        depths, powers = self._tabulate_rows(
            self._exposed[:: 1 + len(self._exposed) // _SUBSAMPLE_SIZE]
        )
        rate = 1.0
        for _ in range(_MAX_ITERATIONS):
            moments = _compute_moments(depths, powers, rate)
            previous = rate
            rate += (moments.mean - mean_depth) / moments.variance
            rate = min(max(rate, previous / _MAX_STEP_FACTOR), previous * _MAX_STEP_FACTOR)
            rate = min(max(rate, _RATE_BOUNDS[0]), _RATE_BOUNDS[1])
            if abs(rate - previous) < _TOLERANCE * rate:
                break
        return self.scale / rate

    def compute_influence(self) -> Array:
        """Return each row's weighted influence on log(s), if `scale` is the estimate."""
        depths, powers = self._tabulate_rows(self._exposed)
        total, mean, variance = _compute_moments(depths, powers, 1.0)
        event_weight = self._event_weights.sum()
        integrals = powers[0] * np.exp(-depths) * (depths - mean + 1)
        scores = np.zeros(len(self._weights))
        scores[self._exposed] = -event_weight / total * integrals.reshape(2, -1).sum(axis=0)
        scores[self._events] += self._event_weights * (self._event_depths - mean)
        return scores / (event_weight * variance)

    def _tabulate_rows(self, rows: Array) -> tuple[Array, Array]:
        """Return the depths of exits and then entries, and their signed weights times 3 powers."""
        exposure = self._exposure
        assert exposure.durations is not None
        exits = self._depths.take(rows)
        durations = exposure.durations.take(rows)
        if exposure.lifetimes is not None:
            durations = np.minimum(durations, exposure.lifetimes.take(rows))
        depths = np.concatenate(
            [np.maximum(exits, 0) * exposure.mask.take(rows), exits + durations],
            dtype=float,
        )
        depths = np.minimum(depths / self.scale, _MAX_DEPTH)
        weights = self._weights.take(rows)
        signed = np.concatenate([weights, -weights])
        return depths, np.array([signed, signed * depths, signed * depths**2])


def _compute_moments(depths: Array, powers: Array, rate: float) -> _Moments:
    total, first, second = (powers @ np.exp(-rate * depths)).tolist()
    total = max(total, 1e-12)
    variance = second / total - (first / total) ** 2 + 1 / rate**2
    return _Moments(total, first / total + 1 / rate, max(variance, 1e-12))
