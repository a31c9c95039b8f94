"""A fit whose levels are solved one at a time from the nodes, and their status."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.estimators.linear.degeneracy import assess_inference
from survquant.estimators.linear.diagnostics import diagnose_reference_categories
from survquant.estimators.linear.exact_coordinates import ExactCoordinates
from survquant.estimators.linear.identification import IdentificationStatus, LevelStatus
from survquant.estimators.linear.interval.distribution import Nodes
from survquant.estimators.linear.interval.estimator import TwoSidedEstimator
from survquant.estimators.linear.interval.fit import TwoSidedFit, is_mostly_exact
from survquant.estimators.linear.interval.identification import BoundSamples
from survquant.estimators.linear.interval.levels import Quantile
from survquant.estimators.linear.interval.newton import NewtonSolver
from survquant.estimators.linear.interval.node_solution import NodeSolution
from survquant.estimators.linear.interval.rows import (
    Coordinates,
    Rows,
)
from survquant.estimators.linear.interval.scores import MAX_EXACT_LENGTH
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.smoothed.point_masses import unsmooth_point_masses
from survquant.solvers.estimating_equation import solve_estimating_equation
from survquant.solvers.exact import OPTIMAL

# Heuristic, for a level beyond the outer nodes. With current status data, 95% intervals cover 0.80
# to 0.89 if no row is known to be beyond the quantile, because the tail is then extrapolated.
_MIN_TAIL_ROW_COUNT = 5


@dataclass(eq=False, kw_only=True)
class EquationFit(TwoSidedFit):
    """A fit whose levels each solve an estimating equation of `levels.py`."""

    estimator: TwoSidedEstimator[Any]
    nodes: Nodes

    @classmethod
    def from_starts(
        cls,
        estimator: TwoSidedEstimator[Any],
        solution: NodeSolution,
        levels: Array,
        starts: Array,
        can_converge: bool,
    ) -> Self:
        """Solve and assess `levels`, from the whitened coefficients `starts`."""
        sample = solution.sample
        coordinates = solution.coordinates
        nodes = solution.nodes
        solver = estimator.build_solver(sample.nobs)
        quantiles = _list_quantiles(nodes, levels, starts)
        whitened, converged = cls.solve_quantiles(coordinates.rows, nodes, solver, quantiles)
        widths = solution.outcome_scale * nodes.interpolate(nodes.widths, levels)
        lower, upper = sample.censoring.bounds
        is_smoothed = (upper - lower).min() <= MAX_EXACT_LENGTH * widths
        fit = cls(
            estimator=estimator,
            sample=sample,
            working_levels=levels,
            solution=coordinates.unwhiten_coefficients(whitened),
            bandwidths=np.where(is_smoothed, widths, np.nan),
            converged=converged & can_converge,
            identification=IdentificationStatus([]),
            whitening=solution.whitening,
            outcome_scale=solution.outcome_scale,
            kernel_widths=widths,
            nodes=nodes,
        )
        fit.coordinates = coordinates
        outcome = solution.exact_outcomes if is_mostly_exact(sample) else None
        sides = BoundSamples(sample, solution.whitening)
        statuses = [
            fit._assess_level(k, quantile, sides, outcome)
            for k, quantile in enumerate(_list_quantiles(nodes, levels, whitened))
        ]
        fit.identification = IdentificationStatus(statuses)
        if outcome is not None:
            fit = unsmooth_point_masses(fit, outcome, fit._solve_exactly)
        fit.diagnostics += diagnose_reference_categories(fit)
        return fit

    @staticmethod
    @abstractmethod
    def solve_quantiles(
        rows: Rows, nodes: Nodes, solver: NewtonSolver, starts: Sequence[Quantile]
    ) -> tuple[Array, Array]:
        """Return the (levels, terms) solution from each of `starts`, and whether it converged."""

    @abstractmethod
    def compute_scores(self, quantile: Quantile) -> Array:
        """Return each row's score in the equation of one level."""

    def weigh_rows(self, quantile: Quantile) -> Array | None:
        """Return each row's weight in the equation of `quantile`; None if all are one."""
        return None

    @cached_property
    def coordinates(self) -> Coordinates:
        """The sample in the solver's coordinates."""
        return Coordinates(self.sample, self.whitening, self.outcome_scale)

    def list_quantiles(self, level_indices: Sequence[int]) -> list[Quantile]:
        """Return the solution at some levels, in the solver's coordinates."""
        indices = list(level_indices)
        coefficients = self.coordinates.whiten_coefficients(self.solution[indices])
        return _list_quantiles(self.nodes, self.working_levels[indices], coefficients)

    def _assess_level(
        self,
        level_index: int,
        quantile: Quantile,
        sides: BoundSamples,
        outcome: OutcomeDistribution | None,
    ) -> LevelStatus:
        sample = self.sample
        level = quantile.level
        coefficients = self.solution[level_index]
        width = self.kernel_widths[level_index]
        fit = LevelFit(sample, self.whitening_matrix, level, coefficients, width)
        weights = self.weigh_rows(quantile)
        status = sides.assess_level(fit, None if weights is None else weights > 1 / 2)
        if status.is_reported and not self.converged[level_index]:
            return status.exclude()._replace(failure=Diagnostic(Code.EQUATIONS_NOT_SOLVED))
        if status.is_reported and (failure := self._diagnose_tail(quantile)):
            return status.exclude()._replace(failure=failure)
        if outcome is not None:
            return assess_inference(status, fit, outcome, is_exact=False)
        return status.exclude() if min(level, 1 - level) * sample.nobs < 1 else status

    def _diagnose_tail(self, quantile: Quantile) -> Diagnostic | None:
        """Return a failure if too few rows are known to be on one side of `quantile`."""
        rows = self.coordinates.rows
        fitted = rows.design @ quantile.coefficients
        tolerances = quantile.width * self.sample.status
        below_count = np.count_nonzero(rows.upper - tolerances <= fitted)
        above_count = np.count_nonzero(rows.lower + tolerances >= fitted)
        is_between_nodes = self.nodes.levels[0] <= quantile.level <= self.nodes.levels[-1]
        min_count = 1 if is_between_nodes else _MIN_TAIL_ROW_COUNT
        if min(below_count, above_count) >= min_count:
            return None
        return Diagnostic(Code.TOO_FEW_TAIL_ROWS)

    def _solve_exactly(self, exact: ExactCoordinates, level_indices: list[int]) -> Array:
        """Solve some levels without smoothing the exact rows, with the others' scores fixed."""
        sample = self.sample
        estimates = []
        for k, quantile in zip(level_indices, self.list_quantiles(level_indices), strict=True):
            weights = self.weigh_rows(quantile)
            slopes = sample.status * (1.0 if weights is None else weights)
            targets = np.where(
                sample.status, quantile.level * slopes, -self.compute_scores(quantile)
            )
            vertex = solve_estimating_equation(
                exact.columns,
                exact.outcome,
                (sample.weights * slopes)[exact.order],
                exact.columns @ (sample.weights * targets)[exact.order],
                exact.whiten_coefficients(self.solution[k]),
            )
            estimate = exact.unwhiten_coefficients(vertex.coefficients)
            estimates.append(estimate if vertex.status == OPTIMAL else np.nan * estimate)
        return np.array(estimates)


def _list_quantiles(nodes: Nodes, levels: Array, coefficients: Array) -> list[Quantile]:
    widths = nodes.interpolate(nodes.widths, levels)
    scales = nodes.interpolate(nodes.scales, levels)
    return list(map(Quantile, levels.tolist(), coefficients, widths, scales, strict=True))
