"""Redistribution of mass as an estimator and a fit.

Each level solves ``sum_i g_i x_i (w_i F_i - q) = 0``, where F_i is the smoothed indicator that row
i is below the quantile. `first_stage.py` defines the weights g_i and w_i.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.degeneracy import assess_inference
from survquant.estimators.linear.design_weights import Whitening, whiten_sample
from survquant.estimators.linear.diagnostics import diagnose_reference_categories
from survquant.estimators.linear.identification import (
    IdentificationStatus,
    LevelStatus,
    assess_identification,
)
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.single_level.expansion import clip_outliers, expand_sample
from survquant.estimators.linear.single_level.first_stage import FirstStage, PilotFits
from survquant.estimators.linear.single_level.influence import RedistributionInfluence
from survquant.estimators.linear.single_level.second_stage import (
    refit_stages,
    solve_exactly,
    solve_sample,
)
from survquant.estimators.linear.smoothed.estimator import (
    SmoothedEstimator,
    SmoothingEstimator,
)
from survquant.estimators.linear.smoothed.point_masses import unsmooth_point_masses
from survquant.estimators.linear.smoothed.solver import SmoothSolver
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.clusters import RowInfluence


@dataclass(eq=False, kw_only=True)
class SingleLevelFit(UnpenalizedFit):
    """Estimates that share a first stage, and are otherwise fitted separately at each level."""

    method_name = "single-level"

    estimator: SingleLevelEstimator

    @cached_property
    def pilots(self) -> PilotFits:
        """The first stage. It is not saved, so loaded results fit it again for new inference."""
        solver = self.estimator.build_solver(self.sample, self.whitening, self.outcome_scale)
        return self.estimator.fit_pilots(solver, self.whitening, self.working_levels)

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        return super().get_summary_fields(level_index) | {"Kernel": self.estimator.kernel}

    def compute_density_width(self, level_index: int) -> float:
        return self.pilots.process.compute_density_width(level_index)

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        is_solved = np.isfinite(self.solution[list(level_indices), 0])
        solved = np.compress(is_solved, level_indices).tolist()
        influence = RedistributionInfluence(
            first_stage=FirstStage(self.pilots, solved),
            sample=self.sample,
            whitening_matrix=self.whitening_matrix,
            outcome_scale=self.outcome_scale,
            coefficients=self.solution[solved],
        )

        def compute_influence(rows: Array | slice, whitened: Array) -> Array:
            values = np.zeros((len(is_solved), *whitened.shape))
            if solved:
                values[is_solved] = influence.compute_influence(rows, whitened)
            return values

        return compute_influence

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        first_stage = FirstStage(self.pilots, level_indices)
        refit = self.pilots.process.build_step_refit(first_stage.step_indices)
        return partial(
            refit_stages,
            first_stage,
            # A spline diverges where no event is left, which the second stage does not notice.
            replace(refit, may_diverge=np.ones_like(refit.may_diverge)),
            self.estimator.build_solver(self.sample, self.whitening, self.outcome_scale),
            self.solution[list(level_indices)],
            self.identification.is_identified[list(level_indices)],
        )


@dataclass(frozen=True, kw_only=True)
class SingleLevelEstimator(SmoothingEstimator[SingleLevelFit]):
    """Wang and Wang's estimator. The options `grid` and `rule` apply to its first stage."""

    name = "single-level"
    fit_class = SingleLevelFit

    def fit_pilots(self, solver: SmoothSolver, whitening: Whitening, levels: Array) -> PilotFits:
        """Return the smoothed process on the expanded design, and the linear pilot estimates."""
        expanded = expand_sample(clip_outliers(solver.sample), whitening)
        process = SmoothedEstimator(**vars(self)).fit_smoothed(
            OutcomeDistribution(expanded), whiten_sample(expanded), levels
        )
        return PilotFits(process, solve_sample(PilotFits(process, None), solver).coefficients)

    def fit_prepared(self, sample: Sample, levels: Array) -> SingleLevelFit:
        whitening = whiten_sample(sample)
        outcome = OutcomeDistribution(sample)
        solver = self.build_solver(sample, whitening, outcome.scale)
        pilots = self.fit_pilots(solver, whitening, levels)
        process = pilots.process
        solution, diverged, converged = solve_sample(pilots, solver)
        statuses = [
            _assess_level(
                LevelFit(sample, whitening.matrix, level, solution[k], process.kernel_widths[k]),
                outcome,
                diverged[k],
            )
            for k, level in enumerate(levels.tolist())
        ]
        fit = SingleLevelFit(
            estimator=self,
            sample=sample,
            working_levels=levels,
            solution=solution,
            bandwidths=process.bandwidths,
            converged=converged,
            identification=IdentificationStatus(statuses),
            whitening=whitening,
            outcome_scale=outcome.scale,
            kernel_widths=process.kernel_widths,
        )
        fit.diagnostics += diagnose_reference_categories(fit)
        if self.bandwidth is None:
            fit = unsmooth_point_masses(fit, outcome, partial(solve_exactly, pilots))
        fit.pilots = pilots
        return fit


def _assess_level(fit: LevelFit, outcome: OutcomeDistribution, diverged: Array) -> LevelStatus:
    """Assess one level alone, because these fits need not rise with the level."""
    (status,) = assess_identification([fit], diverged[None])
    return assess_inference(status, fit, outcome, is_exact=False)
