"""Powell's estimator as an estimator and a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from survquant.core.parallel import create_progress_bar, limit_blas_threads
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.base import Estimator
from survquant.estimators.linear.bandwidth import BandwidthRule
from survquant.estimators.linear.degeneracy import assess_inference
from survquant.estimators.linear.design_weights import whiten_sample
from survquant.estimators.linear.diagnostics import diagnose_reference_categories
from survquant.estimators.linear.exact_coordinates import (
    ExactCoordinates,
    compute_exact_at_risk,
)
from survquant.estimators.linear.identification import (
    IdentificationStatus,
    LevelStatus,
    assess_identification,
)
from survquant.estimators.linear.level_fit import WARNING_EFFECTIVE_EVENTS, LevelFit
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.powell.search import PowellSearch
from survquant.estimators.linear.process.grid import Step
from survquant.estimators.linear.process.influence import ProcessInfluence
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.clusters import RowInfluence
from survquant.solvers.estimating_equation import TIE_TOLERANCE
from survquant.solvers.exact import OPTIMAL

# Heuristic restart counts. A fit uses the budget divided by the design's size, because the local
# minima of a large sample lie within a small fraction of a standard error.
_RESTART_BUDGET = 1e7
_MIN_RESTARTS = 8
_MAX_RESTARTS = 48
_RESTARTS_PER_DRAW = 4


@dataclass(eq=False, kw_only=True)
class PowellFit(UnpenalizedFit):
    """Powell's estimates, fitted separately at each level."""

    method_name = "Powell"

    def find_informative_rows(self, level_index: int) -> Array:
        """Return the rows whose fitted quantile is below their limit."""
        fitted = self.sample.exog @ self.solution[level_index]
        return fitted < _get_limit(self.sample) - TIE_TOLERANCE * self.outcome_scale

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        influences = [self._build_level_influence(k) for k in level_indices]
        return lambda rows, whitened: np.concatenate(
            [influence.compute_influence([0], rows, whitened) for influence in influences]
        )

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        coordinates = ExactCoordinates(self.sample, self.whitening_matrix, self.outcome_scale)
        limit = coordinates.scale_outcome(_get_limit(self.sample))
        starts = coordinates.whiten_coefficients(self.solution[list(level_indices)])
        levels = self.working_levels[list(level_indices)]
        is_identified = self.identification.is_identified[list(level_indices)]
        return partial(_refit_weighted, coordinates, limit, levels, starts, is_identified)

    def _build_level_influence(self, level_index: int) -> ProcessInfluence:
        """Powell's score is that of a process's first step, on the informative rows."""
        sample = self.sample
        level = float(self.working_levels[level_index])
        is_informative = self.find_informative_rows(level_index)
        rows = np.flatnonzero(is_informative)
        weights = sample.weights[rows] / sample.nobs
        return ProcessInfluence(
            sample=replace(sample, weights=sample.weights * is_informative),
            gram=self.get_level_fit(level_index).compute_gram(rows, weights, ridge=0),
            is_diverged=np.zeros(1, bool),
            exog=sample.exog,
            whitening_matrix=self.whitening_matrix,
            outcome_scale=self.outcome_scale,
            steps=[Step(level, hazard=level, implicit_hazard=0.0, is_node=False)],
            coefficients=self.solution[[level_index]],
            density_widths=np.array([self.compute_density_width(level_index)]),
            compute_at_risk=lambda _, residuals: compute_exact_at_risk(residuals),
            output_steps=[0],
        )


@dataclass(frozen=True, kw_only=True)
class PowellEstimator(Estimator[PowellFit]):
    """Powell's estimator. It has no options."""

    name = "powell"
    fit_class = PowellFit

    def fit_prepared(self, sample: Sample, levels: Array) -> PowellFit:
        limit = _get_limit(sample)
        whitening = whiten_sample(sample)
        outcome = OutcomeDistribution(sample)
        rule = BandwidthRule.from_outcome(outcome)
        coordinates = ExactCoordinates(sample, whitening.matrix, outcome.scale)
        limit = coordinates.scale_outcome(limit)
        weights = sample.weights[coordinates.order]
        restart_count = int(
            np.clip(_RESTART_BUDGET / sample.exog.size, _MIN_RESTARTS, _MAX_RESTARTS)
        )
        fits, statuses, converged = [], [], []
        with limit_blas_threads(), create_progress_bar(len(levels), "Levels") as progress_bar:
            smoothed = SmoothedEstimator().fit_smoothed(outcome, whitening, levels).solution
            for level, start in zip(
                levels.tolist(), coordinates.whiten_coefficients(smoothed), strict=True
            ):
                search = PowellSearch(coordinates, limit, level, weights)
                subsets = True, search.select_informative_rows()
                starts = [search.fit_ignoring_censoring(subset) for subset in subsets]
                starts += [start] if np.isfinite(start).all() else []
                minimum = search.minimize_loss(starts, restart_count)
                coefficients = coordinates.unwhiten_coefficients(minimum.vertex.coefficients)
                width = rule.compute_fit_width(level, coefficients)
                fits.append(LevelFit(sample, whitening.matrix, level, coefficients, width))
                fraction = np.mean(minimum.fitted < limit - TIE_TOLERANCE)
                statuses.append(
                    _assess_level(fits[-1], outcome, search.find_diverged(minimum), fraction)
                )
                converged.append(minimum.vertex.status == OPTIMAL)
                progress_bar.update()
        fit = PowellFit(
            estimator=self,
            sample=sample,
            working_levels=levels,
            solution=np.array([level_fit.coefficients for level_fit in fits]),
            bandwidths=np.full(len(levels), np.nan),
            converged=np.array(converged),
            identification=IdentificationStatus(statuses),
            whitening=whitening,
            outcome_scale=outcome.scale,
            kernel_widths=np.array([level_fit.kernel_width for level_fit in fits]),
        )
        fit.diagnostics += diagnose_reference_categories(fit)
        return fit


def _assess_level(
    fit: LevelFit, outcome: OutcomeDistribution, diverged: Array, informative_fraction: float
) -> LevelStatus:
    """Assess one level alone, because these fits need not rise with the level."""
    (status,) = assess_identification([fit], diverged[None])
    if (
        informative_fraction < 0.5
        and fit.count_events_above().mean() < WARNING_EFFECTIVE_EVENTS
        and status.is_weak
    ):
        return status.exclude()  # a few extreme rows support the fit
    return assess_inference(status, fit, outcome, is_exact=True)


def _refit_weighted(
    coordinates: ExactCoordinates,
    limit: Array,
    levels: Array,
    starts: Array,
    is_identified: Array,
    weights: Array,
) -> Array:
    """Search from the fit's minima under each row of `weights`; NaN where a draw failed."""
    draws = np.empty((len(weights), *starts.shape))
    for draw, draw_weights in zip(draws, weights.take(coordinates.order, axis=1), strict=True):
        for k, (level, start) in enumerate(zip(levels, starts, strict=True)):
            search = PowellSearch(coordinates, limit, level, draw_weights)
            minimum = search.minimize_loss([start], _RESTARTS_PER_DRAW)
            # Estimable combinations need the values of the unidentified coefficients.
            is_failed = search.find_diverged(minimum) & is_identified[k]
            is_failed |= minimum.vertex.status != OPTIMAL
            coefficients = coordinates.unwhiten_coefficients(minimum.vertex.coefficients)
            draw[k] = np.where(is_failed, np.nan, coefficients)
    return draws


def _get_limit(sample: Sample) -> Array:
    if sample.censoring.limit is None:
        raise ValueError(
            'method="powell" needs the censoring point of every row, including the uncensored '
            'ones: pass it to the model as limit=. If it is not known, use method="smooth" or '
            '"peng-huang".'
        )
    return sample.censoring.limit
