"""Pointwise intervals of survival curves, from those of the fitted quantiles and of the tail.

A level is in the interval of the distribution function at a time if that time is in the interval
of the level's quantile. This inversion needs no estimate of a single row's density.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.estimators.linear.distribution.conditional import ConditionalDistribution, Stratum
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.analytic import AnalyticInference
from survquant.inference.base import Inference
from survquant.inference.bootstrap import BootstrapInference
from survquant.inference.clusters import sum_by_cluster
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.inference.two_way import combine_dimensions

type _Distribution = ConditionalDistribution[UnpenalizedFit]

_MAX_LOGIT = 30.0  # keeps the logit of a probability of 0 or 1 finite


def compute_survival_intervals(
    distribution: _Distribution,
    exog: Array,
    times: Array,
    alpha: float,
    config: BootstrapConfig | None,
) -> Array:
    """Return the (rows, times, 2) intervals of `predict_survival`; NaN without standard errors."""
    sample = distribution.fit.sample
    (complete,) = np.nonzero(~np.isnan(exog).any(axis=1))
    intervals = np.full((len(exog), len(times), 2), np.nan)
    if len(complete):
        offsets = _compute_quantile_offsets(distribution, exog[complete], alpha, config)
        for stratum, rows in distribution.split_rows(exog[complete]).items():
            tail_widths = special.ndtri(1 - alpha / 2) * _estimate_tail_se(distribution, stratum)
            for row, index in zip(rows, complete[rows], strict=True):
                intervals[index] = _invert_quantile_intervals(
                    distribution, stratum, exog[index], offsets[row], tail_widths, times
                )
    intervals[np.isnan(distribution.predict_survival(exog, times))] = np.nan
    return intervals if sample.is_reflected else 1 - intervals[..., ::-1]


def _compute_quantile_offsets(
    distribution: _Distribution, exog: Array, alpha: float, config: BootstrapConfig | None
) -> Array:
    """Return the (rows, levels, 2) limits minus the quantile, for the right-censored outcome."""
    fit = distribution.fit

    def iter_offsets(inference: Inference) -> Iterator[Array]:
        for k in distribution.level_indices.tolist():
            estimate = fit.mask_estimate(k, inference.estimates[k].combine(exog), exog)
            yield estimate.compute_interval(alpha) - estimate.value[:, None]

    offsets = np.stack(list(iter_offsets(AnalyticInference(fit))), axis=1)
    if config is not None:
        bootstrap = BootstrapInference.from_refits(fit, config, range(len(fit.levels)), None)
        drawn = np.stack(list(iter_offsets(bootstrap)), axis=1)
        offsets = np.where(np.isnan(drawn), offsets, drawn)  # draws often fail at the last levels
    return -offsets[..., ::-1] if fit.sample.is_reflected else offsets


def _estimate_tail_se(distribution: _Distribution, stratum: Stratum) -> Array:
    """Return the standard error of the tail's cumulative hazard at the end of each interval."""
    if stratum not in distribution.tails:
        return np.empty(0)
    sample = distribution.fit.sample
    tail_sample = distribution.build_tail_sample()
    rows = tail_sample.strata[stratum]
    terms = tail_sample.count_intervals(distribution.estimates, stratum)
    influence = np.zeros((sample.nobs, terms.events.shape[1]))
    influence[rows] = terms.compute_influence(sample.weights[rows]).cumsum(axis=1)
    hazards = np.cumsum(distribution.tails[stratum].hazards)
    factor = sum_by_cluster(influence, sample.groups)
    estimate = Estimate(hazards, factor, np.full(len(hazards), np.inf))
    return combine_dimensions(estimate, sample.groups).se


def _invert_quantile_intervals(
    distribution: _Distribution,
    stratum: Stratum,
    covariates: Array,
    offsets: Array,
    tail_widths: Array,
    times: Array,
) -> Array:
    """Return the (times, 2) limits of one row's distribution function."""
    estimates = distribution.estimates
    ((_, _, curve),) = estimates.iter_curves(covariates[None], {stratum: np.zeros(1, int)})
    knots = curve.knots[0]
    offsets = offsets[slice(*stratum)] if stratum.stop else np.zeros((1, 2))
    is_missing = np.isnan(offsets).any(axis=1)
    quantiles = knots[1 : 1 + len(offsets)]
    lower, upper = quantiles + np.nan_to_num(offsets.T)
    # The interval ends at the first level that is excluded, whatever the precision beyond it.
    lower = np.maximum.accumulate(lower)
    upper = np.minimum.accumulate(upper[::-1])[::-1]
    curves = curve.knot_map.build_curves(np.array([quantiles, upper, lower]))
    probabilities = distribution.evaluate_curves(curves, times)
    center, *limits = special.logit(probabilities).clip(-_MAX_LOGIT, _MAX_LOGIT)

    # The life table uses only rows above the last quantile, so the two errors are uncorrelated.
    values = distribution.convert_times(times)
    tail = slice(len(offsets), -1)
    logit_widths = np.r_[0, tail_widths] / special.expit(curve.knot_map.logits[tail])
    widths = np.hypot(np.subtract(limits, center), np.interp(values, knots[tail], logit_widths))
    has_inference = np.interp(values, quantiles, is_missing) == 0
    return np.where(has_inference, special.expit(center + [[-1], [1]] * widths), np.nan).T
