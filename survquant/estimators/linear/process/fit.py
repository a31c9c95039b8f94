"""A fitted quantile process, smoothed or not."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from survquant.core.threads import use_threads
from survquant.core.typing import Array
from survquant.estimators.linear.bandwidth import DENSITY_WIDTH_MULTIPLIER
from survquant.estimators.linear.degeneracy import assess_inference
from survquant.estimators.linear.design_weights import Whitening
from survquant.estimators.linear.diagnostics import diagnose_reference_categories
from survquant.estimators.linear.identification import (
    IdentificationStatus,
    LevelStatus,
    assess_identification,
)
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.process.exposure_status import assess_exposure
from survquant.estimators.linear.process.grid import (
    IMPLICIT_START_RULE,
    Step,
    build_steps,
    find_coarse_nodes,
)
from survquant.estimators.linear.process.influence import ProcessInfluence
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.clusters import RowInfluence


class Path(NamedTuple):
    """The solution at every step. It is NaN beyond the last event."""

    levels: Array
    coefficients: Array  # (steps, terms)
    diverged: Array  # (steps, terms): True where the loss has no minimum
    bandwidths: Array  # as reported; NaN without smoothing
    kernel_widths: Array  # as in `LevelFit`
    converged: Array


@dataclass(eq=False, kw_only=True)
class ProcessFit(UnpenalizedFit):
    """A fit whose levels are some of the steps of a process."""

    nodes: Array
    rule: str
    path: Path

    @classmethod
    def from_path(
        cls,
        path: Path,
        outcome: OutcomeDistribution,
        whitening: Whitening,
        levels: Array,
        **fields: Any,
    ) -> Self:
        """Build the fit of the requested `levels`. `fields` are `estimator`, `nodes` and `rule`."""
        indices = np.searchsorted(path.levels, levels)
        fit = cls(
            sample=outcome.sample,
            working_levels=levels,
            solution=path.coefficients[indices],
            bandwidths=path.bandwidths[indices],
            converged=path.converged[indices],
            identification=_assess_steps(path, indices, fields["nodes"], outcome, whitening.matrix),
            whitening=whitening,
            outcome_scale=outcome.scale,
            kernel_widths=path.kernel_widths[indices],
            path=path,
            **fields,
        )
        fit.diagnostics += diagnose_reference_categories(fit)
        return fit

    @abstractmethod
    def compute_at_risk(self, step_index: int, residuals: Array) -> Array:
        """Return the at-risk fractions for a step's float32 `residuals`, in outcome scales."""

    @abstractmethod
    def build_step_refit(self, step_indices: list[int]) -> Callable[[Array], Array]:
        """Return a function from (draws, rows) weights to (draws, steps, terms) coefficients."""

    def bind_influence(self, step_indices: list[int]) -> Callable[..., ProcessInfluence]:
        """Return the constructor of the influence of some steps, with any fields of its own."""
        return ProcessInfluence

    def compute_density_widths(self, step_indices: list[int]) -> Array:
        """Return the standard deviations of the kernels that estimate densities at some steps."""
        return DENSITY_WIDTH_MULTIPLIER * self.path.kernel_widths[step_indices]

    @cached_property
    def steps(self) -> list[Step]:
        """The step of each level of `path`."""
        return build_steps(self.path.levels, self.nodes, self.rule)

    @cached_property
    def level_steps(self) -> Array:
        """The index of each requested level's step."""
        return np.searchsorted(self.path.levels, self.working_levels)

    def compute_density_width(self, level_index: int) -> float:
        return float(self.compute_density_widths([self.level_steps[level_index]])[0])

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        return partial(self._influence.compute_influence, level_indices)

    def factor_covariances(self) -> list[Array]:
        if self.sample.groups is not None:
            return super().factor_covariances()
        with use_threads(self.sample.exog.size):
            return self._influence.factor_covariances()

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        outputs = self.level_steps[list(level_indices)]
        required = self.find_required_steps(outputs)
        indices = [required.index(k) for k in outputs]
        return partial(_select_steps, self.build_step_refit(required), indices)

    def build_coarse_influence(
        self, exog: Array, whitening_matrix: Array, outputs: Array
    ) -> ProcessInfluence:
        """Return `build_influence`, on a coarser grid if this one is fine.

        A fine grid and the trapezoid rule on a coarse one have the same limit, and so the same
        influence. Each step costs a product of the rows with a terms by terms matrix.
        """
        coarse = find_coarse_nodes(self.steps)
        if 1.5 * len(coarse) >= sum(step.is_node for step in self.steps):
            return self.build_influence(exog, whitening_matrix, outputs)
        if self.sample.censoring.entry is not None:  # the first node has the only tail
            coarse = np.union1d(coarse, np.searchsorted(self.path.levels, self.nodes[0]))
        retained = np.union1d(coarse, outputs).astype(int)
        path = Path(*(values[retained] for values in self.path))
        fit = replace(self, nodes=self.path.levels[coarse], rule=IMPLICIT_START_RULE, path=path)
        return fit.build_influence(exog, whitening_matrix, np.searchsorted(retained, outputs))

    def build_influence(
        self, exog: Array, whitening_matrix: Array, outputs: Array
    ) -> ProcessInfluence:
        """Return the influence at the steps `outputs`, for a design that may have added columns."""
        required = self.find_required_steps(outputs)
        return self.bind_influence(required)(
            sample=self.sample,
            exog=exog,
            whitening_matrix=whitening_matrix,
            outcome_scale=self.outcome_scale,
            steps=[self.steps[k] for k in required],
            coefficients=self.path.coefficients[required],
            is_diverged=self.path.diverged[required].any(axis=1),
            density_widths=self.compute_density_widths(required),
            compute_at_risk=lambda k, residuals: self.compute_at_risk(required[k], residuals),
            output_steps=[required.index(k) if k in required else None for k in outputs],
        )

    @cached_property
    def _influence(self) -> ProcessInfluence:
        exog = self.sample.exog
        return self.build_coarse_influence(exog, self.whitening_matrix, self.level_steps)

    def find_required_steps(self, outputs: Array) -> list[int]:
        """Return those of the steps `outputs` that are solved, and the nodes below them."""
        solved = {k for k in outputs.tolist() if not np.isnan(self.path.coefficients[k, 0])}
        return [
            k for k in range(max(solved, default=-1) + 1) if k in solved or self.steps[k].is_node
        ]


def _assess_steps(
    path: Path, indices: Array, nodes: Array, outcome: OutcomeDistribution, whitening_matrix: Array
) -> IdentificationStatus:
    """Assess some steps. A weakly identified step above an unidentified node is excluded too."""

    def get_fit(k: int) -> LevelFit:
        level = float(path.levels[k])
        return LevelFit(
            outcome.sample, whitening_matrix, level, path.coefficients[k], path.kernel_widths[k]
        )

    @cache
    def assess_node(k: int) -> LevelStatus:
        return assess_identification([get_fit(k)], path.diverged[[k]])[0]

    fits = list(map(get_fit, indices.tolist()))
    is_exact = math.isnan(path.bandwidths[0])
    statuses = assess_identification(fits, path.diverged[indices])
    for k, status in enumerate(statuses):
        if status.is_reported and status.is_weak:
            lower_nodes = np.flatnonzero(np.isin(path.levels[: indices[k]], nodes))[::-1]
            decisive = (
                node
                for node in map(assess_node, lower_nodes)
                if not (node.is_reported and node.is_weak)
            )
            if not next((node.is_reported for node in decisive), True):
                status = status.exclude()
        status = assess_exposure(status, outcome.sample, fits[k].level, nodes)
        statuses[k] = assess_inference(status, fits[k], outcome, is_exact=is_exact)
    return IdentificationStatus(statuses)


def _select_steps(refit: Callable[[Array], Array], indices: list[int], weights: Array) -> Array:
    return refit(weights)[:, indices]
