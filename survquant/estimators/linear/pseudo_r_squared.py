"""Koenker and Machado's (1999) pseudo R-squared: the relative reduction of the check loss."""

import numpy as np

from survquant.core.typing import Array
from survquant.data.censoring import Bounds, CensoringFeature, IntervalCensoring
from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.linear.automatic.fit import SwitchedFit
from survquant.estimators.linear.interval.fit import TwoSidedFit
from survquant.estimators.linear.powell.estimator import PowellFit
from survquant.estimators.linear.process.fit import ProcessFit
from survquant.estimators.linear.single_level.estimator import SingleLevelFit
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.solvers.interior_point import compute_check_loss, compute_min_check_loss

# The fits whose quantile is `exog @ solution`, without absorbed effects or control functions.
_SUPPORTED_FITS = (ProcessFit, SingleLevelFit, SwitchedFit, PowellFit, TwoSidedFit)
_SUPPORTED_FEATURES = frozenset({CensoringFeature.ONE_SIDED, CensoringFeature.TWO_LIMITS})


def get_pseudo_r_squared(fit: UnpenalizedFit, level_index: int) -> float:
    """Return one level's pseudo R-squared, computed on first use; NaN where it is not defined."""
    is_computable = (
        isinstance(fit, _SUPPORTED_FITS)
        and not isinstance(fit.sample, RemovedSample)
        and fit.identification.levels[level_index].is_reported
    )
    if is_computable and level_index not in fit.pseudo_r_squared and (limits := _get_limits(fit)):
        fit.pseudo_r_squared[level_index] = _compute_loss_reduction(fit, level_index, limits)
    return fit.pseudo_r_squared.get(level_index, np.nan)


def _get_limits(fit: UnpenalizedFit) -> Bounds | None:
    """Return each row's limits, infinite without censoring; None if any are unknown."""
    censoring = fit.sample.remove_jitter().censoring
    if not censoring.features <= _SUPPORTED_FEATURES:
        return None
    if isinstance(censoring, IntervalCensoring):
        return censoring.limits
    if censoring.limit is None and not censoring.is_observed.all():
        return None
    infinite = np.full(fit.sample.nobs, np.inf)
    return Bounds(-infinite, infinite if censoring.limit is None else censoring.limit)


def _compute_loss_reduction(fit: UnpenalizedFit, level_index: int, limits: Bounds) -> float:
    """Use the exact minimum without censoring, and otherwise Powell's loss at the estimate."""
    sample = fit.sample.remove_jitter()
    level = float(fit.working_levels[level_index])

    def compute_loss(fitted: Array | float) -> float:
        return compute_check_loss(sample.weights * (sample.endog - np.clip(fitted, *limits)), level)

    fitted = sample.exog @ fit.solution[level_index]
    if sample.status.all():
        whitened = sample.exog @ fit.whitening_matrix
        loss = compute_min_check_loss(whitened, sample.endog - fitted, sample.weights, level)
    else:
        loss = compute_loss(fitted)
    return 1 - loss / (compute_loss(_find_best_constant(sample, level, limits)) or np.nan)


def _find_best_constant(sample: Sample, level: float, limits: Bounds) -> float:
    """Return the constant of least loss. That is piecewise linear, but not convex under limits."""
    outcome = sample.endog
    knots = np.r_[limits.lower, outcome, limits.upper].clip(outcome.min(), outcome.max())
    slope_changes = np.outer([-level, 1, level - 1], sample.weights).ravel()
    order = np.argsort(knots)
    knots = knots[order]
    increments = np.cumsum(slope_changes[order])[:-1] * np.diff(knots)
    return float(knots[np.argmin(np.r_[0, np.cumsum(increments)])])
