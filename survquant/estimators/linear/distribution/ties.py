"""The tied values of a rounded outcome, which a smoothed fit spreads over their rounding step."""

from typing import NamedTuple, Self

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.outcome import OutcomeDistribution

# Heuristics. A smaller tie changes a probability by under 0.0025, or is within its sampling error.
_MIN_TIED_FRACTION = 0.005
_MIN_TIED_EVENTS = 5
_RELATIVE_TOLERANCE = 1e-6  # of a step; a time that is this close to a tied value equals it


class Ties(NamedTuple):
    """The frequent values of the user's outcome, in ascending order, and their rounding steps."""

    values: Array
    steps: Array

    @classmethod
    def from_sample(cls, sample: Sample) -> Self:
        """Find the ties among the events of a prepared `sample`, and any limit next to them."""
        rounded = sample.remove_jitter()
        if not sample.status.any() or not (outcome := OutcomeDistribution(rounded)).has_ties:
            return cls(np.empty(0), np.empty(0))
        min_count = max(_MIN_TIED_FRACTION * sample.nobs, _MIN_TIED_EVENTS)
        is_used = (outcome.counts >= min_count) & (outcome.resolutions > 0)
        is_shifted = ~sample.status & (sample.endog != rounded.endog)
        values = np.r_[outcome.values[is_used], rounded.endog[is_shifted]]
        limit_steps = 2 * np.abs(sample.endog - rounded.endog)[is_shifted]
        steps = np.r_[outcome.scale * outcome.resolutions[is_used], limit_steps]
        values, indices = np.unique(sample.reflect_values(values), return_index=True)
        return cls(values, steps[indices])

    def shift_times(self, times: Array) -> Array:
        """Move each time out of the steps around the tied values.

        The outcome exceeds a tied value if the spread outcome exceeds the end of that value's step.
        """
        indices = np.searchsorted(self.values - _RELATIVE_TOLERANCE * self.steps, times)
        lower = np.r_[-np.inf, self.values + self.steps / 2]
        upper = np.r_[self.values - self.steps / 2, np.inf]
        return np.clip(times, lower[indices], upper[indices])
