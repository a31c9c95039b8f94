"""Losses of held-out rows. Each criterion maps (rows, steps) residuals to each row's mean loss."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.penalized.censoring import (
    CensoringCurves,
    assign_strata,
    build_limit_curves,
    estimate_censoring_curves,
)
from survquant.estimators.linear.penalized.exposure_loss import build_exposure_loss
from survquant.estimators.linear.penalized.process import PenalizedProcess
from survquant.estimators.linear.process.driver import RiskSet, iter_scores

type LossFunction = Callable[[Array], Array]


def build_check_loss(
    sample: Sample, process: PenalizedProcess, *, is_stratified: bool = True
) -> LossFunction:
    """Return Powell's loss: the check loss of the quantile censored at the censoring point.

    If an event's censoring point is unknown, the loss is averaged over the Kaplan-Meier
    distribution of the censoring points above the event, in its stratum of the covariates.
    """
    if process.exposure is not None:
        return build_exposure_loss(sample, process, has_covariates=is_stratified)
    if sample.censoring.limit is not None:
        curves = build_limit_curves(sample, process)
    else:
        strata = assign_strata(sample, process) if is_stratified else np.zeros(sample.nobs, int)
        curves = estimate_censoring_curves(sample, process, strata)
    max_residuals = process.outcome - process.outcome.min()  # bounds the loss of a diverged fit
    max_time = curves.times.max()
    # Rows are visited in the order of their times, so that the search stays in the cache.
    order = np.argsort(curves.time_indices, kind="stable")

    def compute_losses(residuals: Array) -> Array:
        losses = np.empty(sample.nobs)
        _fill_check_losses(
            curves, max_time, max_residuals, process.levels, order, residuals, losses
        )
        return process.outcome_scale * losses

    return compute_losses


@compiled
def _fill_check_losses(
    curves: CensoringCurves,
    max_time: float,
    max_residuals: Array,
    levels: Array,
    order: Array,
    residuals: Array,
    losses: Array,
) -> None:
    times, survival, integrals = curves.times, curves.survival, curves.integrals
    for i in order:
        first, stop, total = curves.time_indices[i], curves.stop_indices[i], 0.0
        inverse_probability = curves.inverse_probabilities[i]
        for k in range(len(levels)):
            if residuals[i, k] > 0:
                total += levels[k] * min(residuals[i, k], max_residuals[i])
            elif inverse_probability > 0:
                quantile = min(times[first] - residuals[i, k], max_time)
                last, size = first, stop - first
                while size > 1:  # a binary search for the last time up to the quantile
                    half = size >> 1
                    last += half * (times[last + half] <= quantile)
                    size -= half
                # The expected distance from the outcome up to the censored quantile.
                excess = (
                    integrals[last] - integrals[first] + survival[last] * (quantile - times[last])
                )
                total += (1 - levels[k]) * inverse_probability * excess
        losses[i] = total / len(levels)


def build_deviance(sample: Sample, process: PenalizedProcess) -> LossFunction:
    """Return the absolute deviance residual sqrt(-2 (M + d log(d - M))) of the martingale M."""
    if process.exposure is not None:  # it is not a proper score, and selected no column in tests
        raise ValueError(
            'criterion="deviance" does not support delayed entry or competing risks. Use "check".'
        )

    def compute_losses(residuals: Array) -> Array:
        risk_set = RiskSet(sample.status, np.ones(sample.nobs))
        scores = np.array(list(iter_scores(process.steps, risk_set, lambda k: residuals[:, k] > 0)))
        logs = np.log(np.where(sample.status, 1 + scores, 1))
        return np.sqrt((2 * (scores - logs)).clip(0)).mean(axis=0)

    return compute_losses


class Criterion(NamedTuple):
    """A criterion of cross-validation."""

    display_name: str
    build_loss: Callable[[Sample, PenalizedProcess], LossFunction]


CRITERIA = frozendict({
    "check": Criterion("check loss", build_check_loss),
    "marginal-check": Criterion(
        "marginal check loss", partial(build_check_loss, is_stratified=False)
    ),
    "deviance": Criterion("deviance", build_deviance),
})  # fmt: skip
