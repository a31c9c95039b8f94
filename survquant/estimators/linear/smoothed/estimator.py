"""The smoothed process as an estimator and a fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from survquant.core.typing import Array
from survquant.core.validation import validate_choice, validate_integer, validate_positive
from survquant.core.whitening import whiten
from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.base import Fit
from survquant.estimators.linear.bandwidth import DENSITY_WIDTH_MULTIPLIER, BandwidthRule
from survquant.estimators.linear.design_weights import Whitening, whiten_sample
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.process.exposure import EXPOSURE_FEATURES, Exposure, has_exposure
from survquant.estimators.linear.process.exposure_influence import ExposureInfluence
from survquant.estimators.linear.process.exposure_status import diagnose_first_node
from survquant.estimators.linear.process.fit import ProcessFit
from survquant.estimators.linear.process.grid import (
    IMPLICIT_START_RULE,
    LEFT_RULE,
    TRAPEZOID_RULE,
    ProcessEstimator,
    build_steps,
    choose_default_nodes,
)
from survquant.estimators.linear.process.influence import ProcessInfluence
from survquant.estimators.linear.process.local_hazard import LocalHazard
from survquant.estimators.linear.rounding import jitter_unless_saturated
from survquant.estimators.linear.smoothed.exposure.path import ExposurePathSolver, ExposureRefit
from survquant.estimators.linear.smoothed.path import (
    AdaptiveBandwidthSolver,
    FixedBandwidthSolver,
    PathSolver,
    SmoothRefit,
)
from survquant.estimators.linear.smoothed.point_masses import (
    solve_exact_levels,
    solve_exact_process,
    unsmooth_point_masses,
)
from survquant.estimators.linear.smoothed.solver import SmoothSolver
from survquant.inference.estimate import Estimate
from survquant.solvers.kernels import KERNELS, fill_at_risk


@dataclass(eq=False, kw_only=True)
class SmoothedFit(ProcessFit):
    """The smoothed process."""

    method_name = "smoothed process"
    min_batch_size = 10  # heuristic: the draws share each pass over the design

    estimator: SmoothedEstimator
    tail_scale: float = math.nan  # as in `Exposure`
    cached_exposure: Exposure | None = None

    @property
    def exposure(self) -> Exposure:
        """When the rows are at risk, under delayed entry or competing risks."""
        if self.cached_exposure is None:
            outcome = OutcomeDistribution(self.sample)
            covariates = whiten(self.sample.exog, self.whitening_matrix).T
            exposure = Exposure.from_outcome(outcome, KERNELS[self.estimator.kernel], covariates)
            self.cached_exposure = replace(exposure, tail_scale=self.tail_scale)
        return self.cached_exposure

    def detach(self, sample: RemovedSample) -> Self:
        return replace(super().detach(sample), cached_exposure=None)

    def bind_influence(self, step_indices: list[int]) -> Callable[..., ProcessInfluence]:
        if not has_exposure(self.sample):
            return ProcessInfluence
        bandwidths = self.path.bandwidths[step_indices] / self.outcome_scale
        return partial(ExposureInfluence, exposure=self.exposure, bandwidths=bandwidths)

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        estimate = super().adjust_estimate(level_index, estimate)
        if self.sample.censoring.entry is None or estimate.draws is not None:
            return estimate
        max_df = cast(ExposureInfluence, self._influence).compute_max_df(level_index)
        return replace(estimate, df=np.minimum(estimate.df, max_df))

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        return super().get_summary_fields(level_index) | {"Kernel": self.estimator.kernel}

    def compute_at_risk(self, step_index: int, residuals: Array) -> Array:
        at_risk = np.empty_like(residuals)
        bandwidth = self.path.bandwidths[step_index] / self.outcome_scale
        fill_at_risk(KERNELS[self.estimator.kernel].parameters, residuals, bandwidth, at_risk)
        return at_risk

    def compute_density_widths(self, step_indices: list[int]) -> Array:
        widths = super().compute_density_widths(step_indices)
        if self.estimator.bandwidth is None:
            return widths
        # The user's bandwidth may be much too narrow or too wide for a density estimate.
        path = self.path
        rule = BandwidthRule.from_outcome(OutcomeDistribution(self.sample))
        spreads = [
            rule.estimate_fit_spread(path.levels[k], path.coefficients[k]) for k in step_indices
        ]
        minimum = self.outcome_scale * np.array(
            [rule.compute_bandwidth(spread) for spread in spreads]
        )
        scales = self.outcome_scale * np.array([spread.scale for spread in spreads])
        maximum = np.maximum(scales, DENSITY_WIDTH_MULTIPLIER * minimum)
        return np.clip(widths, minimum, np.maximum(maximum, path.kernel_widths[step_indices]))

    def build_step_refit(self, step_indices: list[int]) -> SmoothRefit:
        may_diverge = np.zeros(self.path.diverged.shape, bool)
        may_diverge[self.level_steps] = ~self.identification.is_identified
        solver = self.estimator.build_solver(self.sample, self.whitening, self.outcome_scale)
        create_refit: Callable[..., SmoothRefit] = SmoothRefit
        if has_exposure(self.sample):
            create_refit = partial(ExposureRefit, exposure=self.exposure)
        else:
            solver.sort_rows(self.path.coefficients[step_indices])
        return create_refit(
            solver=solver,
            steps=[self.steps[k] for k in step_indices],
            is_requested=np.isin(step_indices, self.level_steps),
            coefficients=self.path.coefficients[step_indices],
            bandwidths=self.path.bandwidths[step_indices],
            may_diverge=may_diverge[step_indices],
        )


@dataclass(frozen=True, kw_only=True)
class SmoothingEstimator[FitType: Fit](ProcessEstimator[FitType]):
    """A process estimator with a smoothing kernel and an iterative solver."""

    bandwidth: float | None = None
    kernel: str = "gaussian"
    tol: float = 0.003
    maxiter: int = 5000

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice("kernel", self.kernel, KERNELS)
        validate_positive("tol", self.tol)
        validate_integer("maxiter", self.maxiter)
        if self.bandwidth is not None:
            validate_positive("bandwidth", self.bandwidth)

    def convert_outcome(self, sample: Sample) -> Sample:
        return jitter_unless_saturated(sample) if self.bandwidth is None else sample

    def build_solver(self, sample: Sample, whitening: Whitening, scale: float) -> SmoothSolver:
        """Return the solver with these options."""
        return SmoothSolver(
            sample, whitening, scale, kernel=self.kernel, tol=self.tol, maxiter=self.maxiter
        )


@dataclass(frozen=True, kw_only=True)
class SmoothedEstimator(SmoothingEstimator[SmoothedFit]):
    """He, Pan, Tan and Zhou's estimator. `CensoredQuantReg.fit` documents the options."""

    name = "smooth"
    fit_class = SmoothedFit
    supported_censoring = EXPOSURE_FEATURES

    def fit_prepared(self, sample: Sample, levels: Array) -> SmoothedFit:
        outcome = OutcomeDistribution(sample)
        if has_exposure(sample):
            fit = self._fit_exposure(outcome, whiten_sample(sample), levels)
            solve_exactly = partial(solve_exact_levels, fit, fit.exposure)
        else:
            fit = self.fit_smoothed(outcome, whiten_sample(sample), levels)
            solve_exactly = partial(solve_exact_process, fit)
        if self.bandwidth is not None:
            return fit
        return unsmooth_point_masses(fit, outcome, solve_exactly)

    def fit_smoothed(
        self, outcome: OutcomeDistribution, whitening: Whitening, levels: Array
    ) -> SmoothedFit:
        """Return the fit that is smoothed everywhere, also at point masses."""
        sample = outcome.sample
        rule = self.rule or TRAPEZOID_RULE
        nodes = self.get_user_nodes(sample)
        if nodes is None and rule == TRAPEZOID_RULE and sample.status.all():
            nodes = np.empty(0)  # without censoring, one step from level zero is exact
        elif nodes is None:
            nodes = choose_default_nodes(sample.effective_nobs, len(whitening.matrix))
            rule = IMPLICIT_START_RULE if rule == TRAPEZOID_RULE else rule
        solver = self.build_solver(sample, whitening, outcome.scale)
        bandwidth_rule = BandwidthRule.from_outcome(outcome)
        path_solver: PathSolver
        if self.bandwidth is None:
            path_solver = AdaptiveBandwidthSolver(solver, bandwidth_rule)
        else:
            path_solver = FixedBandwidthSolver(solver, bandwidth_rule, self.bandwidth)
        path = path_solver.solve_path(build_steps(levels, nodes, rule))
        return SmoothedFit.from_path(
            path, outcome, whitening, levels, estimator=self, nodes=nodes, rule=rule
        )

    def _fit_exposure(
        self, outcome: OutcomeDistribution, whitening: Whitening, levels: Array
    ) -> SmoothedFit:
        """Return the fit under delayed entry or competing risks."""
        sample = outcome.sample
        if self.rule == LEFT_RULE:
            raise ValueError(
                f"rule={LEFT_RULE!r} does not support delayed entry or competing risks. Omit it."
            )
        column_count = len(whitening.matrix)
        nodes = self.get_user_nodes(sample)
        if nodes is None:
            nodes = choose_default_nodes(sample.effective_nobs, column_count)
        solver = self.build_solver(sample, whitening, outcome.scale)
        exposure = Exposure.from_outcome(
            outcome, solver.kernel, solver.rows.design[:, :column_count]
        )
        bandwidth = self.bandwidth and self.bandwidth / outcome.scale
        hazard = LocalHazard(BandwidthRule.from_outcome(outcome), exposure, bandwidth)
        path_solver = ExposurePathSolver(solver, hazard, nodes, levels)
        first_node = path_solver.first_node
        if exposure.durations is not None:
            nodes = nodes[nodes >= first_node.level]
        steps = build_steps(np.append(levels, nodes[0]), nodes, IMPLICIT_START_RULE)
        fit = SmoothedFit.from_path(
            path_solver.solve_path(steps),
            outcome,
            whitening,
            levels,
            estimator=self,
            nodes=nodes,
            rule=IMPLICIT_START_RULE,
            tail_scale=first_node.exposure.tail_scale,
            cached_exposure=first_node.exposure,
        )
        fit.diagnostics += diagnose_first_node(sample, nodes)
        return fit
