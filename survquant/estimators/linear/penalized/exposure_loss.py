"""The check loss of held-out rows under delayed entry and competing risks.

Let W(t) be the weight of `CompetingRows`, here for a failure of any cause. As the fitted quantile t
rises, a row's loss at the level q has the slope -q while the row is under observation. After a
failure the slope is (1 - q) W(t) for the cause of interest, and -q W(t) for a competing cause. Its
expectation is F(t | x) - q times the probability of being under observation, so the true quantile
minimizes the expected loss.
"""

from collections.abc import Callable

import numpy as np

from survquant.core.typing import Array
from survquant.core.whitening import whiten
from survquant.data.sample import Sample
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.penalized.process import PenalizedProcess
from survquant.estimators.linear.process.competing import CompetingRows
from survquant.estimators.linear.process.exposure import compute_entry_times

_QUADRATURE_POINTS = ((np.arange(6) + 0.5) / 6).tolist()  # of the midpoint rule, for a weight


def build_exposure_loss(
    sample: Sample, process: PenalizedProcess, *, has_covariates: bool
) -> Callable[[Array], Array]:
    """Return a function from (rows, steps) residuals to each row's mean loss.

    With `has_covariates`, censoring and entry depend on the columns of the screened pilot fit.
    """
    pilot = process.pilot_fit
    assert pilot is not None
    covariates = has_covariates * whiten(pilot.sample.exog, pilot.whitening_matrix).T
    outcome = OutcomeDistribution(sample)
    is_failed = ~sample.censoring.is_censored
    failed = CompetingRows.from_outcome(
        outcome, compute_entry_times(outcome), is_failed, covariates
    )
    is_event = sample.status[is_failed]
    # These bounds also limit the loss of a diverged fit.
    max_distances = (process.outcome.max() - process.outcome[is_failed]).astype(np.float32)
    max_residuals = process.outcome - process.outcome.min()
    if (durations := pilot.exposure.durations) is not None:
        max_residuals = np.minimum(max_residuals, durations)

    def integrate_weights(distances: Array) -> Array:
        weights = (failed.compute_weights(failed.times + x * distances) for x in _QUADRATURE_POINTS)
        return distances * sum(weights) / len(_QUADRATURE_POINTS)

    full_integrals = integrate_weights(max_distances)

    def compute_losses(residuals: Array) -> Array:
        losses = residuals.clip(0, max_residuals[:, None]) @ process.levels
        all_distances = (-residuals[is_failed].T).clip(0, max_distances).astype(np.float32)
        for level, distances in zip(process.levels, all_distances, strict=True):
            integrals = integrate_weights(distances)
            losses[is_failed] += np.where(
                is_event, (1 - level) * integrals, level * (full_integrals - integrals)
            )
        return process.outcome_scale * losses / len(process.levels)

    return compute_losses
