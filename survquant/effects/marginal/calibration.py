"""A check of the fitted distribution against the outcomes, at the estimated quantiles."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.data.clusters import list_dimensions
from survquant.data.sample import Sample
from survquant.estimators.linear.distribution.conditional import Estimates, Stratum
from survquant.estimators.linear.outcome import OutcomeDistribution

_MIN_PROBABILITY = 1e-7  # of a row's bounds; the distribution's outer knots do not resolve less
# Heuristic: the mean residual is about the bias of the level, and this is its limit in standard
# errors. Those ignore that the fit absorbs most of the noise, so a correct model rarely exceeds it.
_MAX_STATISTIC = 2.5
_NEGLIGIBLE_BIAS = 0.005  # heuristic, in levels


class Calibration(NamedTuple):
    """Whether each row's outcome is at most each value, (rows, values)."""

    observed: Array  # in a censored row, the expectation between its bounds
    predicted: Array

    def is_rejected(self, weights: Array, groups: Array | None) -> Array:
        """Return whether the two means differ at each value. The `weights` sum to one."""
        residuals = weights[:, None] * (self.observed - self.predicted)
        variances = [(residuals**2).sum(axis=0)]
        for codes in list_dimensions(groups):
            variances.append(
                np.array([(np.bincount(codes, item) ** 2).sum() for item in residuals.T])
            )
        # Residuals understate the variance if few outcomes are below a value by chance.
        variances.append(weights**2 @ (self.predicted * (1 - self.predicted)).clip(0))
        threshold = np.maximum(_MAX_STATISTIC * np.max(variances, axis=0) ** 0.5, _NEGLIGIBLE_BIAS)
        return np.abs(residuals.sum(axis=0)) > threshold


def compute_calibration(
    sample: Sample, estimates: Estimates, strata: Mapping[Stratum, Array], values: Array
) -> Calibration:
    """Compare the sample's outcomes with their fitted distributions, given the entry."""
    calibration = Calibration(*np.empty((2, sample.nobs, len(values))))
    lower, upper = sample.censoring.bounds
    entry = sample.censoring.entry
    if sample.status.any() and (outcome := OutcomeDistribution(sample)).has_ties:
        half_steps = outcome.tie_spacing * outcome.scale / 2  # a rounded outcome is an interval
        lower, upper = lower - half_steps, upper + half_steps
    for _, rows, curves in estimates.iter_curves(sample.exog, strata):
        predicted = curves.compute_probabilities(values)
        low, high = (curves.compute_row_probabilities(bound[rows]) for bound in (lower, upper))
        fractions = (predicted - low) / np.maximum(high - low, _MIN_PROBABILITY)
        observed = np.where(values >= upper[rows, None], 1, fractions.clip(0, 1))
        if entry is not None:
            start = curves.compute_row_probabilities(entry[rows])
            predicted = (predicted - start).clip(0) / np.maximum(1 - start, _MIN_PROBABILITY)
        calibration.observed[rows] = observed
        calibration.predicted[rows] = predicted
    return calibration
