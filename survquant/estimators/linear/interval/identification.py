"""Which combinations of the coefficients the bounds identify.

A finite upper bound above the fitted quantile has the role of an event under right censoring: it
bounds the quantile from above. A finite lower bound below it does so from below. A combination
needs both, and also intervals that exclude the quantile: if all of a group's intervals overlap,
nothing measures its spread. Each requirement is assessed as the events of a right-censored sample.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from survquant.core.errors import IdentificationError
from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature, RightCensoring
from survquant.data.sample import Sample
from survquant.estimators.linear.canonical import is_affected
from survquant.estimators.linear.design_weights import Whitening
from survquant.estimators.linear.identification import LevelStatus, assess_identification
from survquant.estimators.linear.interval.rows import Rows, open_extreme_bounds
from survquant.estimators.linear.level_fit import LevelFit

_MIN_INLIER_WEIGHT = 0.25  # heuristic: in whitening, relative to a row that is not downweighted
_MIN_BOUND_SPREAD = 1e-7  # in outcome scales; less is rounding error


def validate_bounds(rows: Rows, endog_name: str) -> None:
    """Require bounds on both sides, and bounds that vary given the covariates."""
    has_lower = np.isfinite(rows.lower)
    has_upper = np.isfinite(rows.upper)
    if has_lower.any() and has_upper.any():
        if (has_lower & has_upper).any():
            return
        bounds = np.where(has_lower, rows.lower, rows.upper)
        if np.ptp(bounds - rows.design @ rows.project(bounds)) > _MIN_BOUND_SPREAD:
            return
    elif has_lower.any() or has_upper.any():
        raise IdentificationError(
            f"No quantile is identified: all {len(has_lower):,} rows of {endog_name} are "
            f"{'right' if has_lower.any() else 'left'}-censored."
        )
    raise IdentificationError(
        f"No quantile is identified: rows of {endog_name} with equal covariates all have the same "
        "cut point, so the data are a binary outcome without a scale. If the inspection time is a "
        "covariate, remove it."
    )


class BoundSamples:
    """The right-censored samples whose events a fitted quantile needs."""

    def __init__(self, sample: Sample, whitening: Whitening) -> None:
        self._sample = sample
        # An outlying censored row does not locate the quantile, but would dominate the counts.
        factors = whitening.reweight(sample).weights / sample.weights
        self._is_inlier = factors > _MIN_INLIER_WEIGHT * factors.max()
        self._bounds = lower, upper = open_extreme_bounds(sample)
        self._has_intervals = CensoringFeature.INTERVALS in sample.censoring.features
        self._sides = {
            1: _censor_open_bounds(upper, lower),
            -1: _censor_open_bounds(-lower, -upper),
        }

    def split_fit(self, fit: LevelFit, is_used: Array | None = None) -> Iterator[LevelFit]:
        """Yield `fit` for each requirement. A row outside the mask `is_used` counts as censored."""
        is_used = self._is_inlier if is_used is None else self._is_inlier & is_used
        for sign, censoring in self._sides.items():
            status = censoring.is_observed & is_used
            yield fit._replace(
                sample=replace(self._sample, censoring=RightCensoring(censoring.recorded, status)),
                level=fit.level if sign > 0 else 1 - fit.level,
                coefficients=sign * fit.coefficients,
            )
        if self._has_intervals:
            fitted = self._sample.exog @ fit.coefficients
            distances = np.abs(fitted.clip(*self._bounds) - fitted)
            is_outside = ((distances > 0) | self._sample.status) & is_used
            yield fit._replace(
                sample=replace(self._sample, censoring=RightCensoring(distances, is_outside)),
                level=0.5,
                coefficients=0 * fit.coefficients,
            )

    def assess_level(self, fit: LevelFit, is_used: Array | None = None) -> LevelStatus:
        """Return the combinations that meet every requirement."""
        none = np.zeros(len(fit.coefficients), bool)
        statuses: list[LevelStatus] = []
        for part in self.split_fit(fit, is_used):
            if not part.sample.status.any():
                return LevelStatus.from_mask(none)
            statuses += assess_identification([part], none[None])
            if not statuses[-1].is_reported:
                return statuses[-1].exclude()
        discriminants = [item.unidentified for item in statuses if item.unidentified is not None]
        unidentified = np.sum(discriminants, axis=0) if discriminants else None
        is_identified = ~none
        if unidentified is not None:
            is_identified = ~is_affected(unidentified, fit.whitening_matrix)
            if np.linalg.eigvalsh(unidentified)[0] > 0:
                return LevelStatus.from_mask(none)
        return LevelStatus(
            is_reported=True,
            is_identified=is_identified,
            has_few_events=np.any([item.has_few_events for item in statuses], 0) & is_identified,
            is_weak=any(item.is_weak for item in statuses),
            unidentified=unidentified,
        )


def _censor_open_bounds(upper: Array, lower: Array) -> RightCensoring:
    is_finite = np.isfinite(upper)
    return RightCensoring(np.where(is_finite, upper, lower), is_finite)
