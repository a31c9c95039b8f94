"""The base of fits to outcomes that are censored on both sides."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature, RightCensoring
from survquant.data.sample import Sample
from survquant.estimators.linear.interval.identification import BoundSamples
from survquant.estimators.linear.interval.rows import open_extreme_bounds
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.unpenalized import UnpenalizedFit


@dataclass(eq=False, kw_only=True)
class TwoSidedFit(UnpenalizedFit):
    """Replaces the counts of events, which assume right censoring, with counts of bounds."""

    extrapolation_label = "Fitted outside bounds"

    def get_level_fit(self, level_index: int) -> LevelFit:
        """Return the fitted quantile, with each row at its value that is nearest to it.

        A half-open interval is at its bound, because only rows inspected near the quantile locate
        it. If the sample is mostly exact, its exact rows alone count.
        """
        fit = super().get_level_fit(level_index)
        sample = self.sample
        if is_mostly_exact(sample):
            return fit
        lower, upper = open_extreme_bounds(sample)
        nearest = (sample.exog @ fit.coefficients).clip(lower, upper)
        outcomes = np.where(np.isinf(lower), upper, np.where(np.isinf(upper), lower, nearest))
        censoring = RightCensoring(outcomes, np.isfinite(outcomes))
        return fit._replace(sample=replace(sample, censoring=censoring))

    def _compute_extrapolated_fraction(self, level_index: int) -> float:
        """Return the fraction of the fitted quantiles that lie beyond every finite bound."""
        lower, upper = open_extreme_bounds(self.sample)
        fitted = self.sample.exog @ self.solution[level_index]
        is_beyond = fitted < lower[np.isfinite(lower)].min()
        is_beyond |= fitted > upper[np.isfinite(upper)].max()
        return float(self.sample.weights @ is_beyond) / len(fitted)

    def count_supporting_rows(self, level_index: int, coefficients: Array) -> Array:
        fit = super().get_level_fit(level_index)._replace(coefficients=coefficients)
        return np.min([part.count_events_above() for part in self._sides.split_fit(fit)], axis=0)

    @cached_property
    def _sides(self) -> BoundSamples:
        return BoundSamples(self.sample, self.whitening)


def is_mostly_exact(sample: Sample) -> bool:
    """Return whether the exact rows, rather than intervals, determine the quantiles."""
    has_intervals = CensoringFeature.INTERVALS in sample.censoring.features
    return bool(sample.status.mean() > (0.5 if has_intervals else 0))
