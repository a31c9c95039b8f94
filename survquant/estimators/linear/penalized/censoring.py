"""The distribution of the censoring points given the covariates, for scoring held-out rows."""

import math
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import merge_near_ties, split_by_quantiles
from survquant.core.parallel import limit_blas_threads
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.penalized.least_squares import fit_sparse_regression
from survquant.estimators.linear.penalized.process import PenalizedProcess
from survquant.survival.marginal import estimate_censoring_hazard

# Heuristics; in simulations the chosen alpha was insensitive to them.
_CENSORED_ROWS_PER_STRATUM = 15
_MAX_STRATUM_COUNT = 36


class CensoringCurves(NamedTuple):
    """Kaplan-Meier curves of the censoring points, for one stratum after another."""

    times: Array  # the stratum's distinct outcomes, ascending
    survival: Array  # from each time to the next
    integrals: Array  # of the survival, from the stratum's first time
    time_indices: Array  # for each row, that of its outcome
    stop_indices: Array  # for each row, the end of its stratum
    inverse_probabilities: Array  # for each event, of being observed; zero for a censored row


def estimate_censoring_curves(
    sample: Sample, process: PenalizedProcess, strata: Array
) -> CensoringCurves:
    """Return a curve for each distinct value of `strata`, on the scale of `process.outcome`."""
    outcome = merge_near_ties(process.outcome)
    time_indices, stop_indices = np.empty((2, sample.nobs), int)
    inverse_probabilities = np.empty(sample.nobs)
    curves = []
    start = 0
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        times, indices, hazard = estimate_censoring_hazard(
            outcome[rows], sample.status[rows], sample.weights[rows]
        )
        survival = np.cumprod(1 - hazard)
        curves.append([times, survival, np.r_[0, np.cumsum(survival[:-1] * np.diff(times))]])
        time_indices[rows] = start + indices
        stop_indices[rows] = start = start + len(times)
        inverse_probabilities[rows] = sample.status[rows] / np.r_[1, survival][indices].clip(1e-300)
    times, survival, integrals = np.hstack(curves)
    return CensoringCurves(
        times, survival, integrals, time_indices, stop_indices, inverse_probabilities
    )


def build_limit_curves(sample: Sample, process: PenalizedProcess) -> CensoringCurves:
    """Return a curve for each row, which falls from one to zero at its known limit."""
    distances = (sample.censoring.limit - sample.endog) / process.outcome_scale
    return CensoringCurves(
        times=np.c_[process.outcome, process.outcome + distances].ravel(),
        survival=np.tile([1.0, 0.0], sample.nobs),
        integrals=np.c_[np.zeros(sample.nobs), distances].ravel(),
        time_indices=2 * np.arange(sample.nobs),
        stop_indices=2 * np.arange(sample.nobs) + 2,
        inverse_probabilities=sample.status.astype(float),
    )


def assign_strata(sample: Sample, process: PenalizedProcess) -> Array:
    """Return strata of about equal size, within which censoring is taken to be independent.

    They divide the rows by a pilot fit's quantiles, and then by a sparse index of the censoring
    hazard if any column predicts it. They are the same at every alpha, so scores are comparable.
    """
    censored_count = sample.effective_nobs * np.mean(~sample.status)
    count = min(int(censored_count / _CENSORED_ROWS_PER_STRATUM), _MAX_STRATUM_COUNT)
    if count < 2:
        return np.zeros(sample.nobs, int)
    outcome = merge_near_ties(process.outcome)
    _, indices, hazard = estimate_censoring_hazard(outcome, sample.status, sample.weights)
    martingale_residuals = ~sample.status - (
        hazard.cumsum()[indices] - sample.status * hazard[indices]
    )
    with limit_blas_threads():  # the strata must not depend on the thread count
        regression = fit_sparse_regression(
            process.columns.design,
            martingale_residuals,
            unpenalized_count=int(sample.constant_index is not None),
            weights=process.weights,
            groups=sample.groups,
        )
    hazard_count = math.isqrt(count - 1) + 1 if len(regression.selected) else 1
    hazard_strata = split_by_quantiles(regression.fitted, hazard_count)
    pilot_quantiles = process.predict_pilot_quantiles()
    strata = count * hazard_strata
    for rows in (hazard_strata == stratum for stratum in range(hazard_count)):
        if rows.any():
            strata[rows] += split_by_quantiles(pilot_quantiles[rows], count // hazard_count)
    return strata
