"""The grid of the penalized process, and how its penalty changes with the level."""

from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.process.grid import choose_default_nodes

_QUADRATURE_POINTS = (np.arange(64) + 0.5) / 64  # of the midpoint rule


class PenaltyFactors(NamedTuple):
    """Multiples of alpha at each level."""

    shrinkage: Array  # the intended effect of the penalty
    strength: Array  # the lambda that has this effect


def choose_penalized_nodes(sample: Sample) -> Array:
    """Return the default grid: from 0.1 for wide data, and from lower under heavy censoring."""
    # The first step gives hazard to rows censored far below it too, which must not outweigh events.
    event_fraction = float(np.mean(sample.weights * sample.status))
    first_level = event_fraction / max(1 - event_fraction, 1e-9) / 20
    column_count = min(sample.exog.shape[1], int(first_level * sample.effective_nobs / 2))
    return choose_default_nodes(sample.effective_nobs, column_count)


def compute_penalty_factors(levels: Array, first_level: float, is_tapered: bool) -> PenaltyFactors:
    """Return the factors. Without a taper the strength is ``1 + log((1 - first) / (1 - level))``.

    Shrinkage at lower levels acts in the opposite direction through the hazard, and the strength
    compensates for it.
    """
    hazard = np.log((1 - first_level) / (1 - levels)).clip(0)
    if not is_tapered:
        return PenaltyFactors(np.ones(len(levels)), 1 + hazard)
    lower_levels = 1 - (1 - first_level) * np.exp(-np.outer(hazard, _QUADRATURE_POINTS))
    taper = _compute_taper(levels)
    return PenaltyFactors(taper, taper + hazard * _compute_taper(lower_levels).mean(axis=1))


def _compute_taper(levels: Array) -> Array:
    """Return one from 0.1 to 0.9, and beyond that the score's relative standard deviation."""
    return np.minimum(np.sqrt(levels * (1 - levels)) / 0.3, 1)
