"""The grid of levels, and the method that is fitted on it."""

from dataclasses import replace

import numpy as np

from survquant.core.typing import Array
from survquant.data.censoring import IntervalCensoring
from survquant.data.levels import LEVEL_DECIMALS
from survquant.data.sample import Sample
from survquant.estimators.base import Estimator, prepare_sample
from survquant.estimators.linear.distribution.conditional import ConditionalDistribution
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.interval.self_consistent import SelfConsistentEstimator
from survquant.estimators.linear.process.grid import ProcessEstimator, choose_default_nodes
from survquant.estimators.linear.rounding import jitter_rounded_outcome
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator
from survquant.estimators.linear.unpenalized import UnpenalizedFit

_ADDED_LEVELS = (0.05, 0.075)  # the default nodes are far apart there on the logit scale
_MIN_HIGHEST_LEVEL = 0.95
_MIN_TAIL_ROWS_PER_COLUMN = 10  # heuristic: with fewer rows above a level, a tail replaces its fit
# These assume a linear quantile at the requested levels alone, and are biased near the highest
# identified level. A fit has the estimator "auto" only if that switched to one of the others.
_SINGLE_LEVEL_METHODS = frozenset({"auto", "single-level", "powell"})


def fit_distribution(sample: Sample) -> ConditionalDistribution[UnpenalizedFit]:
    """Return the distribution of the user's `sample`, under linear quantiles at all levels."""
    estimator = _choose_estimator(sample)
    prepared = prepare_sample(sample, estimator.supported_censoring, estimator.description)
    levels = prepared.reflect_levels(_choose_levels(sample))
    fit = estimator.fit_prepared(jitter_rounded_outcome(prepared), levels)
    return ConditionalDistribution.from_fit(fit)


def extend_fit(fit: LinearFit) -> ConditionalDistribution[LinearFit]:
    """Return a distribution that has the quantiles of `fit` at its levels, up to any jitter."""
    sample = jitter_rounded_outcome(fit.sample)
    fit = replace(fit, sample=sample)
    estimator = fit.estimator
    levels = _choose_levels(sample)
    nodes = estimator.get_user_nodes(sample) if isinstance(estimator, ProcessEstimator) else None
    if nodes is not None:  # a long step from the last node would be inaccurate
        levels = levels[sample.reflect_levels(levels) <= nodes.max()]
    levels = np.union1d(levels, fit.levels)
    if estimator.name not in _SINGLE_LEVEL_METHODS:
        return ConditionalDistribution.from_fit(fit.refit_levels(levels))
    process = _choose_estimator(sample).fit_prepared(sample, sample.reflect_levels(levels))
    (indices,) = np.nonzero((fit.levels[0] <= levels) & (levels <= fit.levels[-1]))
    own = fit.refit_levels(levels[indices])
    is_identified = own.identification.is_identified.all(axis=1)
    solution = process.solution.copy()
    solution[indices[is_identified]] = own.solution[is_identified]
    return ConditionalDistribution.from_fit(replace(process, solution=solution))


def _choose_estimator(sample: Sample) -> Estimator[UnpenalizedFit]:
    if isinstance(sample.censoring, IntervalCensoring):
        return SelfConsistentEstimator()
    return SmoothedEstimator()


def _choose_levels(sample: Sample) -> Array:
    """Return the grid of the user's levels, which reaches further in a larger sample."""
    column_count = sample.exog.shape[1]
    levels = np.union1d(choose_default_nodes(sample.effective_nobs, column_count), _ADDED_LEVELS)
    tail_mass = _MIN_TAIL_ROWS_PER_COLUMN * column_count / sample.effective_nobs
    levels = levels[levels <= max(1 - tail_mass, _MIN_HIGHEST_LEVEL)].round(LEVEL_DECIMALS)
    return np.sort(sample.to_right_censored().reflect_levels(levels))
