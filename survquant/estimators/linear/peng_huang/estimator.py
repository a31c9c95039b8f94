"""Peng and Huang's process as an estimator and a fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from survquant.core.parallel import create_progress_bar, limit_blas_threads
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.bandwidth import BandwidthRule
from survquant.estimators.linear.design_weights import whiten_sample
from survquant.estimators.linear.exact_coordinates import (
    ExactCoordinates,
    compute_exact_at_risk,
)
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.peng_huang.solver import ExactProcess
from survquant.estimators.linear.process.fit import Path, ProcessFit
from survquant.estimators.linear.process.grid import (
    IMPLICIT_START_RULE,
    LEFT_RULE,
    TRAPEZOID_RULE,
    ProcessEstimator,
    Step,
    build_steps,
    choose_default_nodes,
    find_coarse_nodes,
)

# The left rule needs steps that shrink with the sample size. Beyond this many rows the trapezoid
# rule, which needs a twentieth of the steps, is used. The threshold is a heuristic.
_MAX_ROWS_FOR_LEFT_RULE = 10_000


@dataclass(eq=False, kw_only=True)
class PengHuangFit(ProcessFit):
    """The unsmoothed process."""

    method_name = "Peng-Huang"

    @cached_property
    def steps(self) -> list[Step]:
        return _build_exact_steps(self.path.levels, self.nodes, self.rule)

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        fields = super().get_summary_fields(level_index)
        if len(self.nodes):
            rule = LEFT_RULE if self.rule == LEFT_RULE else TRAPEZOID_RULE
            fields["Grid"] = f"{len(self.nodes):,} levels, {rule} rule"
        return fields

    def compute_at_risk(self, step_index: int, residuals: Array) -> Array:
        return compute_exact_at_risk(residuals)

    def build_step_refit(self, step_indices: list[int]) -> Callable[[Array], Array]:
        coordinates = ExactCoordinates(self.sample, self.whitening_matrix, self.outcome_scale)
        is_identified = np.ones_like(self.path.diverged)
        is_identified[self.level_steps] = self.identification.is_identified
        process = ExactProcess(coordinates, [self.steps[k] for k in step_indices])
        return partial(process.refit_weighted, is_identified[step_indices])


@dataclass(frozen=True, kw_only=True)
class PengHuangEstimator(ProcessEstimator[PengHuangFit]):
    """Peng and Huang's estimator. `CensoredQuantReg.fit` documents the options."""

    name = "peng-huang"
    fit_class = PengHuangFit

    def fit_prepared(self, sample: Sample, levels: Array) -> PengHuangFit:
        whitening = whiten_sample(sample)
        outcome = OutcomeDistribution(sample)
        nodes, rule = self._choose_grid(sample, has_outliers=whitening.weights is not None)
        with limit_blas_threads():  # the products are too small for several threads
            coordinates = ExactCoordinates(sample, whitening.matrix, outcome.scale)
            process = ExactProcess(coordinates, _build_exact_steps(levels, nodes, rule))
            path = _solve_path(process, outcome, levels)
        return PengHuangFit.from_path(
            path, outcome, whitening, levels, estimator=self, nodes=nodes, rule=rule
        )

    def _choose_grid(self, sample: Sample, *, has_outliers: bool) -> tuple[Array, str]:
        """Return the nodes and the quadrature rule."""
        if (nodes := self.get_user_nodes(sample)) is not None:
            return nodes, self.rule or LEFT_RULE
        is_censored = not sample.status.all()
        nodes = choose_default_nodes(sample.effective_nobs, sample.exog.shape[1])
        # The left rule's first step gives hazard to every row, which outliers turn into a bias.
        prefers_left = is_censored and not has_outliers and sample.nobs <= _MAX_ROWS_FOR_LEFT_RULE
        if self.rule == LEFT_RULE or (self.rule is None and prefers_left):
            # The left rule overshoots level t by t / 2 steps. With this many, that is at most a
            # tenth of a standard error at the median.
            step_count = 500 * math.ceil(math.sqrt(sample.effective_nobs) / 100)
            fine_nodes = (np.arange(1, step_count) / step_count).round(10)
            return np.r_[fine_nodes, nodes[nodes > fine_nodes[-1]]], LEFT_RULE
        # Without censoring, one trapezoid step from level zero is ordinary quantile regression.
        return (nodes, IMPLICIT_START_RULE) if is_censored else (np.empty(0), TRAPEZOID_RULE)


def _build_exact_steps(levels: Array, nodes: Array, rule: str) -> list[Step]:
    """Return the steps. Peng and Huang's left rule integrates the hazard from level zero."""
    first_level = nodes.min(initial=1.0) if rule == LEFT_RULE else 0.0
    return [
        step._replace(hazard=-math.log1p(-step.level)) if step.level <= first_level else step
        for step in build_steps(levels, nodes, rule)
    ]


def _solve_path(process: ExactProcess, outcome: OutcomeDistribution, requested: Array) -> Path:
    """Solve the process under the sample's own weights."""
    with create_progress_bar(len(process.steps), "Levels") as progress_bar:
        solution = process.solve_steps(outcome.sample.weights[None], progress_bar.update)
    coefficients = solution.coefficients[0]
    levels = np.array([step.level for step in process.steps])
    rule = BandwidthRule.from_outcome(outcome)
    widths = np.full(len(levels), np.nan)
    # The residuals' spread changes slowly, so the other steps reuse the previous step's width.
    measured = {0, *find_coarse_nodes(process.steps), *np.searchsorted(levels, requested)}
    for k in np.flatnonzero(~np.isnan(coefficients[:, 0])):
        is_measured = k in measured
        widths[k] = (
            rule.compute_fit_width(levels[k], coefficients[k]) if is_measured else widths[k - 1]
        )
    return Path(
        levels=levels,
        coefficients=coefficients,
        diverged=solution.diverged[0],
        bandwidths=np.full(len(levels), np.nan),
        kernel_widths=widths,
        converged=solution.converged[0],
    )
