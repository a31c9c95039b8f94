"""The self-consistent estimator, for any mixture of exact and censored rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature
from survquant.data.sample import Sample
from survquant.estimators.linear.interval.distribution import Nodes
from survquant.estimators.linear.interval.equation_fit import EquationFit
from survquant.estimators.linear.interval.estimator import TwoSidedEstimator
from survquant.estimators.linear.interval.grid import diagnose_grid
from survquant.estimators.linear.interval.levels import (
    LevelScores,
    Quantile,
    compute_direct_influence,
    invert_jacobian,
    solve_level,
    stack_solutions,
)
from survquant.estimators.linear.interval.newton import NewtonSolver
from survquant.estimators.linear.interval.node_equations import (
    NodeEquations,
    NodeScores,
    multiply_scores,
)
from survquant.estimators.linear.interval.node_solution import NodeSolution
from survquant.estimators.linear.interval.rows import Coordinates, Rows
from survquant.estimators.linear.interval.scores import BoundedRows
from survquant.inference.clusters import RowInfluence


@dataclass(eq=False, kw_only=True)
class SelfConsistentFit(EquationFit):
    """Minimizers of the check loss that is expected under the nodes' distributions."""

    method_name = "self-consistent"

    @staticmethod
    def solve_quantiles(
        rows: Rows, nodes: Nodes, solver: NewtonSolver, starts: Sequence[Quantile]
    ) -> tuple[Array, Array]:
        block = BoundedRows(rows, nodes)
        return stack_solutions(solve_level(block, solver, start) for start in starts)

    def compute_scores(self, quantile: Quantile) -> Array:
        return LevelScores(BoundedRows(self.coordinates.rows, self.nodes), quantile).scores

    @cached_property
    def node_equations(self) -> NodeEquations:
        """The equations that `nodes` solve."""
        return NodeEquations(self.coordinates.rows, self.nodes)

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        return super().get_summary_fields(level_index) | {"Nodes": str(len(self.nodes.levels))}

    def compute_residuals(self) -> Array:
        """Return the probability of an outcome below the quantile minus its level, by level."""
        quantiles = self.list_quantiles(range(len(self.levels)))
        residuals = np.transpose([self.compute_scores(quantile) for quantile in quantiles])
        return np.where(self.identification.is_reported, residuals, np.nan)

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        quantiles = self.list_quantiles(level_indices)
        inverses, loadings = (matrices[list(level_indices)] for matrices in self._linearization)

        def compute_influence(selection: Array | slice, _: Array) -> Array:
            rows = self.coordinates.rows.select(selection)
            block = NodeScores(rows, self.nodes)
            influence = loadings @ multiply_scores(block.compute_scores(), rows)
            for total, quantile, inverse in zip(influence, quantiles, inverses, strict=True):
                scores = LevelScores(block, quantile).scores
                slopes = LevelScores(block, quantile, is_widened=True).slopes
                direct, inflation = compute_direct_influence(rows, inverse, scores, slopes)
                total += direct
                total *= inflation
            return influence

        return compute_influence

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        solver = self.estimator.build_solver(self.sample.nobs)
        quantiles = self.list_quantiles(level_indices)
        return partial(_refit_weighted, self.coordinates, self.nodes, solver, quantiles)

    @cached_property
    def _linearization(self) -> tuple[Array, Array]:
        """Each level's inverse Jacobian, and the matrix from the nodes' scores to its influence."""
        rows = self.coordinates.rows
        block = BoundedRows(rows, self.nodes)
        inverses = []
        loadings = []
        for quantile in self.list_quantiles(range(len(self.levels))):
            widened = LevelScores(block, quantile, is_widened=True)
            inverses.append(invert_jacobian(rows, widened.slopes))
            loadings.append(inverses[-1] @ widened.differentiate_in_nodes())
        return np.array(inverses), loadings @ self.node_equations.inverse_jacobian


@dataclass(frozen=True, kw_only=True)
class SelfConsistentEstimator(TwoSidedEstimator[SelfConsistentFit]):
    """Assumes linear quantiles at all levels."""

    name = "self-consistent"
    fit_class = SelfConsistentFit
    supported_censoring = frozenset(
        {CensoringFeature.ONE_SIDED, CensoringFeature.INTERVALS, CensoringFeature.TWO_LIMITS}
    )

    def fit_prepared(self, sample: Sample, levels: Array) -> SelfConsistentFit:
        return self.fit_levels(NodeSolution(sample, self.build_solver(sample.nobs)), levels)

    def fit_levels(self, solution: NodeSolution, levels: Array) -> SelfConsistentFit:
        """Fit `levels`, given the nodes."""
        starts = solution.nodes.interpolate_coefficients(levels)
        fit = SelfConsistentFit.from_starts(self, solution, levels, starts, solution.converged)
        fit.diagnostics += diagnose_grid(solution.sample)
        return fit


def _refit_weighted(
    coordinates: Coordinates,
    start: Nodes,
    solver: NewtonSolver,
    quantiles: list[Quantile],
    weights: Array,
) -> Array:
    """Solve the nodes and then the levels under each row of `weights`; NaN where that failed."""
    levels = np.array([quantile.level for quantile in quantiles])
    draws = np.full((len(weights), len(quantiles), start.coefficients.shape[1]), np.nan)
    for draw, draw_weights in zip(draws, weights, strict=True):
        rows = coordinates.rows._replace(weights=draw_weights)
        nodes, converged = NodeEquations(rows, start).solve(solver)
        if not converged:
            continue
        shifts = nodes.interpolate_coefficients(levels) - start.interpolate_coefficients(levels)
        starts = [
            quantile._replace(coefficients=quantile.coefficients + shift)
            for quantile, shift in zip(quantiles, shifts, strict=True)
        ]
        whitened, is_solved = SelfConsistentFit.solve_quantiles(rows, nodes, solver, starts)
        draw[is_solved] = coordinates.unwhiten_coefficients(whitened[is_solved])
    return draws
