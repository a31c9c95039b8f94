"""A rounded outcome that is censored at the next value of its lattice, such as a score at zero.

An outcome of at least c, in steps of s, is an unrounded one of at least c - s / 2. A process that
keeps such rows at risk until c, or smooths events beyond c - s / 2, inflates the slopes. So this
moves the censoring point, and jitters the events within their steps (Machado and Santos Silva,
2005), which makes the outcome continuous.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from survquant.core.typing import Array
from survquant.data.censoring import (
    Bounds,
    Censoring,
    CensoringFeature,
    IntervalCensoring,
    RightCensoring,
)
from survquant.data.sample import Sample
from survquant.estimators.linear.outcome import OutcomeDistribution

# Heuristics for the events at the last value before a censoring point. With fewer, the step is
# under about 0.03 standard deviations, and changes the slopes by about 1%.
_MIN_TIED_FRACTION = 0.01
_MIN_TIED_EVENTS = 5
_MAX_STEPS_TO_LIMIT = 1.99  # heuristic: the steps of a logged outcome grow, but by less than this
_RELATIVE_TOLERANCE = 1e-9  # of the outcome's scale; a value this close to a limit equals it
_SUPPORTED_FEATURES = ({CensoringFeature.ONE_SIDED}, {CensoringFeature.TWO_LIMITS})
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples are the most evenly spread modulo one


def order_rows(sample: Sample) -> Array:
    """Return the row indices in an order that depends on the rows' values, but not their units."""
    exog = sample.exog / np.abs(sample.exog).max(axis=0).clip(1e-300)
    slopes = np.linalg.lstsq(exog, sample.endog)[0]
    fitted = (exog * slopes).sum(axis=1)  # unlike BLAS, it rounds equal rows alike
    return np.lexsort((sample.weights, fitted, sample.endog))


def jitter_rounded_outcome(
    sample: Sample, get_row_order: Callable[[Sample], Array] = order_rows
) -> Sample:
    """Return a prepared sample with a continuous outcome, or `sample` if none is needed.

    The jitter is a fixed sequence along `get_row_order(sample)`, which may omit unused rows.
    """
    censoring = sample.censoring
    if censoring.features not in _SUPPORTED_FEATURES or sample.status.all():
        return sample
    if not sample.status.any() or not (outcome := OutcomeDistribution(sample)).has_ties:
        return sample
    if isinstance(censoring, IntervalCensoring) and len(outcome.values) == 1:
        raise ValueError(
            f"{sample.endog_name} has only the value {outcome.values[0]:zg} between its limits, so "
            "its quantiles depend on how it was rounded. Pass the range that each value stands "
            'for, as in Surv(lower, upper, type="interval").'
        )
    is_left_censored, is_right_censored = np.isinf(censoring.bounds)
    endog = sample.endog.copy()
    endog[is_left_censored] = _shift_points(outcome, endog[is_left_censored], side=-1)
    endog[is_right_censored] = _shift_points(outcome, endog[is_right_censored], side=1)
    if (endog == sample.endog).all():
        return sample
    steps = np.zeros(sample.nobs)
    steps[sample.status] = outcome.scale * outcome.resolutions[outcome.codes]
    rows = get_row_order(sample)
    endog[rows] += steps[rows] * (np.arange(1, len(rows) + 1) * _GOLDEN_RATIO % 1 - 0.5)
    limits = censoring.limit_bounds
    limits = limits and Bounds(
        _shift_points(outcome, limits.lower, side=-1), _shift_points(outcome, limits.upper, side=1)
    )
    jittered: Censoring
    if isinstance(censoring, IntervalCensoring):
        assert limits is not None
        jittered = IntervalCensoring.from_limits(endog, is_left_censored, is_right_censored, limits)
    else:
        jittered = RightCensoring(endog, sample.status, limits and limits.upper)
    return replace(sample, censoring=jittered, rounded=censoring)


def jitter_unless_saturated(sample: Sample) -> Sample:
    """Apply `jitter_rounded_outcome`, unless each distinct design row has its own quantile.

    Such groups have no slope to inflate, and their quantiles are reported at the tied values.
    """
    jittered = jitter_rounded_outcome(sample)
    if jittered is sample or len(np.unique(sample.exog, axis=0)) <= sample.exog.shape[1]:
        return sample
    return jittered


def _shift_points(outcome: OutcomeDistribution, points: Array, side: int) -> Array:
    """Move each censoring point that is next to a frequent value to the end of that value's step.

    `side` is 1 for the points above the values, and -1 for those below.
    """
    tolerance = _RELATIVE_TOLERANCE * outcome.scale
    indices = np.searchsorted(side * outcome.values[::side], side * points - tolerance) - 1
    codes = np.arange(len(outcome.values))[::side][indices.clip(0)]
    values = outcome.values[codes]
    steps = outcome.scale * outcome.resolutions[codes]
    distances = side * (points - values)
    min_count = max(_MIN_TIED_FRACTION * outcome.sample.nobs, _MIN_TIED_EVENTS)
    is_shifted = (outcome.counts[codes] >= min_count) & (distances > tolerance)
    is_shifted &= distances < _MAX_STEPS_TO_LIMIT * steps
    if outcome.sample.censoring.limit_bounds is None:  # an event can equal its censoring point
        is_shifted &= points > outcome.values[-1] + tolerance
    return np.where(is_shifted, values + side * steps / 2, points)
