"""The estimators of a model with absorbed fixed effects."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature, RightCensoring
from survquant.data.sample import Sample
from survquant.estimators.base import Estimator
from survquant.estimators.linear.absorbed.bandwidth import choose_kernel_width
from survquant.estimators.linear.absorbed.fit import AbsorbedFit
from survquant.estimators.linear.absorbed.jackknife import (
    MIN_SPLIT_FRACTION,
    MIN_SPLIT_SIZE,
    compute_split_fraction,
)
from survquant.estimators.linear.absorbed.levels import (
    UnitEffects,
    assess_slopes,
    compute_unit_effects,
    diagnose_point_mass,
    diagnose_resolution,
    mask_effects,
)
from survquant.estimators.linear.absorbed.panel import (
    Panel,
    build_coordinates,
    find_usable_units,
    jitter_panel_outcome,
)
from survquant.estimators.linear.absorbed.process import AbsorbedProcess
from survquant.estimators.linear.absorbed.solver import PanelSolver
from survquant.estimators.linear.design_weights import Whitening
from survquant.estimators.linear.identification import IdentificationStatus, LevelStatus
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.process.grid import (
    IMPLICIT_START_RULE,
    TRAPEZOID_RULE,
    Step,
    build_steps,
    choose_default_nodes,
)
from survquant.estimators.linear.registry import create_estimator
from survquant.estimators.linear.smoothed.estimator import SmoothingEstimator
from survquant.solvers.kernels import KERNELS

# In outcome scales. The pilot fits resolve no less, so the fit is then taken to be exact.
_MIN_KERNEL_WIDTH = 1e-6


@dataclass(frozen=True, kw_only=True)
class AbsorbedEstimator(SmoothingEstimator[AbsorbedFit]):
    """The smoothed process, as with an indicator column for each unit."""

    name = "smooth"
    fit_class = AbsorbedFit
    supported_censoring = frozenset({CensoringFeature.ONE_SIDED, CensoringFeature.FIXED_EFFECTS})
    is_corrected: ClassVar[bool] = False

    @property
    def description(self) -> str:
        return "absorb="

    def convert_outcome(self, sample: Sample) -> Sample:
        return sample  # `jitter_panel_outcome` needs the order of the panel

    def solve_process(self, sample: Sample, levels: Array) -> AbsorbedProcess:
        """Solve the process of a right-censored sample from `jitter_panel_outcome`."""
        assert sample.absorbed is not None
        coordinates = build_coordinates(sample, sample.absorbed)
        panel = coordinates.panel
        kernel = KERNELS[self.kernel]
        bandwidth = (self.bandwidth or np.nan) / coordinates.outcome_scale
        solver = PanelSolver(
            panel=panel, kernel=kernel, bandwidth=bandwidth, tol=self.tol, maxiter=self.maxiter
        )
        if self.bandwidth is None:
            width = choose_kernel_width(solver, coordinates, _describe_outcome(sample, panel))
            solver = replace(solver, bandwidth=width / kernel.standard_deviation)
        return AbsorbedProcess.from_solver(
            coordinates,
            solver,
            self._build_steps(sample, panel, levels),
            levels,
            is_corrected=self.is_corrected and compute_split_fraction(panel) >= MIN_SPLIT_FRACTION,
        )

    def _build_steps(self, sample: Sample, panel: Panel, levels: Array) -> list[Step]:
        rule = self.rule or TRAPEZOID_RULE
        nodes = self.get_user_nodes(sample)
        if nodes is None:
            nodes = choose_default_nodes(len(panel.rows), len(panel.sizes) + panel.exog.shape[1])
            # A unit's quantile jumps at multiples of 1 / T, which are often the usual nodes. The
            # trapezoid rule is biased for a jump at a node, and exact for one between two.
            nodes = (nodes + np.r_[nodes[0] / 2, nodes[:-1]]) / 2
            rule = IMPLICIT_START_RULE if rule == TRAPEZOID_RULE else rule
        return build_steps(levels, nodes, rule)

    def fit_prepared(self, sample: Sample, levels: Array) -> AbsorbedFit:
        assert sample.absorbed is not None
        jittered = jitter_panel_outcome(sample)
        process = self.solve_process(jittered, levels)
        panel = process.coordinates.panel
        whitening_matrix = process.coordinates.whitening_matrix
        scale = process.coordinates.outcome_scale
        solver = process.solvers[0]
        outcome = _describe_outcome(jittered, panel)
        shape = (len(levels), len(sample.absorbed.labels))
        effects = UnitEffects(np.full(shape, np.nan), np.zeros(shape, bool))
        statuses = [LevelStatus.from_mask(np.zeros(len(whitening_matrix), bool))] * len(levels)
        for k, level in enumerate(levels.tolist()):
            if self.is_corrected and (failure := diagnose_resolution(panel, level)):
                statuses[k] = statuses[k]._replace(failure=failure)
            elif process.is_solved[k]:
                level_effects = compute_unit_effects(process, jittered, k)
                status = assess_slopes(process, jittered, k, level_effects)
                if status.is_reported:
                    statuses[k] = status._replace(
                        failure=self._diagnose_inference(process, outcome, k)
                    )
                    masked = mask_effects(level_effects, sample, status.is_identified)
                    effects.values[k], effects.is_identified[k] = masked
        fit = AbsorbedFit(
            estimator=self,
            sample=sample,
            working_levels=levels,
            solution=process.slopes @ process.transform.T,
            bandwidths=np.full(len(levels), self.bandwidth or scale * solver.bandwidth),
            converged=process.find_converged(process.paths),
            identification=IdentificationStatus(statuses),
            whitening=Whitening(whitening_matrix, None),
            outcome_scale=scale,
            kernel_widths=np.full(len(levels), scale * solver.kernel_width),
            unit_labels=sample.absorbed.labels,
            unit_counts=find_usable_units(sample.absorbed.codes, sample.status)[1],
            effects=effects,
            is_corrected=len(process.solvers) > 1,
        )
        vars(fit)["process"] = process  # fills the cached property
        if fit.is_corrected or not self.is_corrected:
            code = Code.JACKKNIFE_APPLIED if fit.is_corrected else Code.JACKKNIFE_OMITTED
            fit.diagnostics.append(Diagnostic(code, is_warning=False))
        return fit

    def _diagnose_inference(
        self, process: AbsorbedProcess, outcome: OutcomeDistribution, level_index: int
    ) -> Diagnostic | None:
        """Return why a reported level has no standard errors, if it has none."""
        if self.is_corrected and len(process.solvers) == 1:
            return Diagnostic(Code.JACKKNIFE_IMPOSSIBLE, values={"row_count": MIN_SPLIT_SIZE})
        if process.solvers[0].kernel_width < _MIN_KERNEL_WIDTH:
            return Diagnostic(Code.DEGENERATE_RESIDUALS)
        return diagnose_point_mass(process, outcome, level_index)


@dataclass(frozen=True, kw_only=True)
class JackknifeEstimator(AbsorbedEstimator):
    """The same with a correction of the incidental-parameter bias. It is the default."""

    name = "jackknife"
    is_corrected = True


ABSORBED_ESTIMATORS = frozendict(
    auto=JackknifeEstimator, jackknife=JackknifeEstimator, smooth=AbsorbedEstimator
)


def create_absorbed_estimator(method: str, side: str, **options: Any) -> Estimator[Any]:
    """Return the estimator `method`. One that does not support absorption says so in `fit`."""
    if isinstance(method, str) and method in ABSORBED_ESTIMATORS:
        return ABSORBED_ESTIMATORS[method](**options)
    return create_estimator(method, side, **options)


def _describe_outcome(sample: Sample, panel: Panel) -> OutcomeDistribution:
    """Return the distribution of the outcome in the rows of `panel`, in their order."""
    censoring = RightCensoring(sample.endog[panel.rows], panel.status)
    return OutcomeDistribution(
        replace(sample, censoring=censoring, exog=panel.exog, weights=panel.weights)
    )
