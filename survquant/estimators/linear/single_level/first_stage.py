"""The weights of the rows, from a process that is flexible in the covariates.

With F_ik the fraction of row i below that process's quantile at step k, the probability between a
censored row's value and its quantile at level q is m_i = sum_k c_k F_ik, for the trapezoid weights
c_k of the levels up to q. The row retains the mass w_i = m_i / (1 - q + m_i), and the rest moves
to infinity. An event has w_i = 1.

A row whose quantile is beyond the end of follow-up says nothing about that quantile, and would add
only the first stage's error. So every row also has a weight g_i that falls with the probability of
follow-up to its quantile. Any function of the covariates leaves the equation unbiased, but a fitted
quantile also depends on the row's own outcome. That flattens the slopes if the fit is the process,
and steepens them if it is a linear pilot estimate, so g_i is the mean of the two weights.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks, merge_near_ties
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.smoothed.estimator import SmoothedFit
from survquant.solvers.kernels import KERNELS, fill_at_risk
from survquant.survival.marginal import estimate_censoring_hazard

# Heuristics, whose effect benchmarks/linear_defaults.py measures. A row has full weight from this
# probability of follow-up. The minimum weight keeps a group's coefficient determined by its rows.
_FULL_WEIGHT_PROBABILITY = 0.1
_MIN_FOLLOW_UP_WEIGHT = 0.02


class PilotFits(NamedTuple):
    """The fits that determine the weights at every level."""

    process: SmoothedFit
    linear: Array | None  # (levels, terms): the second stage under the process's weights alone


class FirstStage:
    """The steps of a flexible process on which some of its solved levels depend."""

    def __init__(self, pilots: PilotFits, level_indices: Sequence[int]) -> None:
        self.process = process = pilots.process
        self.pilot = None if pilots.linear is None else pilots.linear[list(level_indices)]
        self.levels = process.working_levels[list(level_indices)]
        level_steps = process.level_steps[list(level_indices)]
        self.step_indices = process.find_required_steps(level_steps)
        self.outputs = np.searchsorted(self.step_indices, level_steps)  # each level's step in those
        self.coefficients = process.path.coefficients[self.step_indices]
        self.bandwidths = process.path.bandwidths[self.step_indices]
        self.censored_rows = np.flatnonzero(~process.sample.status)

    @cached_property
    def quadrature(self) -> Array:
        """c_k, (levels, steps). As in the process, a row below the first node was never at risk."""
        steps = [self.process.steps[k] for k in self.step_indices]
        quadrature = np.zeros((len(self.levels), len(steps)))
        for weights, output in zip(quadrature, self.outputs.tolist(), strict=True):
            indices = [k for k in range(output) if steps[k].is_node] + [output]
            levels = np.array([steps[k].level for k in indices])
            weights[indices] = np.diff(np.r_[0, (levels[1:] + levels[:-1]) / 2, levels[-1]])
        return quadrature

    @cached_property
    def follow_up_weights(self) -> Array:
        """g_i, (levels, rows)."""
        sample = self.process.sample
        fitted = [self.coefficients[self.outputs] @ sample.exog.T]
        if self.pilot is not None:
            fitted.append(self.pilot @ sample.exog[:, : self.pilot.shape[1]].T)
        weights = _estimate_follow_up(sample, np.array(fitted)) / _FULL_WEIGHT_PROBABILITY
        return weights.clip(_MIN_FOLLOW_UP_WEIGHT, 1).mean(axis=0)

    def compute_retained_mass(self, coefficients: Array) -> Array:
        """Return w_i, (levels, rows), under the process's (steps, terms) `coefficients`."""
        sample = self.process.sample
        masses = np.ones((len(self.levels), sample.nobs), np.float32)
        for block in iter_row_blocks(len(self.censored_rows)):
            rows = self.censored_rows[block]
            residuals = sample.endog[rows] - coefficients @ sample.exog[rows].T
            probabilities = self.quadrature @ self.compute_fractions_below(residuals, slice(None))
            masses[:, rows] = probabilities / (1 - self.levels[:, None] + probabilities)
        return masses

    def compute_fractions_below(self, residuals: Array, steps: Array | slice) -> Array:
        """Return the smoothed indicators that (steps, rows) `residuals` are negative."""
        excess = (-residuals / self.bandwidths[steps, None]).astype(np.float32, order="C")
        fractions = np.empty_like(excess)
        parameters = KERNELS[self.process.estimator.kernel].parameters
        fill_at_risk(parameters, excess.ravel(), 1.0, fractions.ravel())
        return fractions


def _estimate_follow_up(sample: Sample, values: Array) -> Array:
    """Return the probability that each row's censoring point is above its `values`."""
    if sample.censoring.limit is not None:
        return 1.0 * (values < sample.censoring.limit)
    outcome = merge_near_ties(sample.endog)
    times, _, hazard = estimate_censoring_hazard(outcome, sample.status, sample.weights)
    return np.cumprod(np.r_[1, 1 - hazard])[np.searchsorted(times, values)]
