"""The process on a sample's units and on their halves, combined at each requested level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.estimators.linear.absorbed.influence import PanelInfluence
from survquant.estimators.linear.absorbed.jackknife import (
    compute_bias_allowance,
    compute_extrapolation_factor,
    split_units,
)
from survquant.estimators.linear.absorbed.panel import Coordinates
from survquant.estimators.linear.absorbed.solver import Linearization, PanelPath, PanelSolver
from survquant.estimators.linear.process.grid import Step

_DIVERGENCE_MULTIPLIER = 10  # of the outcome's range, as the smoothed process's radius
_MAX_DIFFERENCE_STEP = 0.25  # heuristic: in levels, for the slopes' derivative
_MIN_RETAINED_VARIANCE = 1e-6  # of a whitened direction, in a draw that determines it


@dataclass(eq=False)
class AbsorbedProcess:
    """The solved process. Slopes are in the solver's coordinates unless they are coefficients."""

    coordinates: Coordinates
    steps: Sequence[Step]
    outputs: list[int]  # the step of each requested level
    solvers: list[PanelSolver]  # of the units and, with the jackknife, of their halves
    paths: list[PanelPath]

    @classmethod
    def from_solver(
        cls,
        coordinates: Coordinates,
        solver: PanelSolver,
        steps: Sequence[Step],
        levels: Array,
        *,
        is_corrected: bool,
    ) -> AbsorbedProcess:
        """Solve `steps`, which include `levels`."""
        solvers = [solver]
        if is_corrected:
            solvers.append(replace(solver, panel=split_units(solver.panel)))
        start = coordinates.least_squares
        paths = [item.solve_path(steps, item.panel.weights, start) for item in solvers]
        outputs = np.searchsorted([step.level for step in steps], levels).tolist()
        return cls(coordinates, steps, outputs, solvers, paths)

    @cached_property
    def transform(self) -> Array:
        """The matrix from slopes to coefficients."""
        return self.coordinates.outcome_scale * self.coordinates.whitening_matrix

    @cached_property
    def is_solved(self) -> Array:
        """Whether each level is below the one at which all units are exhausted."""
        return np.array(self.outputs) < min(len(path.effects) for path in self.paths)

    @cached_property
    def panel_factors(self) -> Array:
        """The (panels, levels) multipliers of each panel's slopes in the estimates."""
        factors = np.zeros(len(self.outputs))
        for k in np.flatnonzero(self.is_solved).tolist() if self.solvers[1:] else ():
            whole, halves = (self.linearize_level(k, index).jacobian for index in (0, 1))
            factors[k] = compute_extrapolation_factor(whole, halves, self.coordinates.panel)
        return np.array([1 + factors, -factors])[: len(self.solvers)]

    @cached_property
    def slopes(self) -> Array:
        """The (levels, terms) estimates."""
        return self._combine_paths(self.paths)

    def linearize_level(self, level_index: int, panel_index: int = 0) -> Linearization:
        """Return one panel's state at its own solution."""
        k = self.outputs[level_index]
        return self.solvers[panel_index].linearize_step(self.paths[panel_index], k, self.steps[k])

    def find_converged(self, paths: Sequence[PanelPath]) -> Array:
        """Return whether all `paths` converged at each level."""
        return np.all([path.converged[self.outputs] for path in paths], axis=0)

    def find_diverged(self, paths: Sequence[PanelPath]) -> Array:
        """Return which (levels, terms) coefficients only the solver's ridge bounds in `paths`."""
        sensitivities = np.linalg.norm(self.transform, axis=1)
        radius = _DIVERGENCE_MULTIPLIER * max(np.ptp(self.coordinates.panel.endog), 1)
        distances = np.abs([path.slopes[self.outputs] @ self.transform.T for path in paths])
        return (distances > radius * sensitivities).any(axis=0)

    def compute_allowance(self, level_index: int) -> Array:
        """Return the standard deviation that is allowed for the remaining bias of the slopes."""
        k = self.outputs[level_index]
        path = self.paths[0].slopes
        if not self.solvers[1:]:
            return np.zeros(path.shape[1])
        level = self.steps[k].level
        # Only lower nodes are used, so that it does not depend on the other levels requested.
        target = level - min(_MAX_DIFFERENCE_STEP, level / 2)
        nodes = [
            j for j in range(k) if self.steps[j].is_node and self.steps[j].level < target + 1e-9
        ]
        derivative = np.zeros(path.shape[1])
        if nodes:
            derivative = (path[k] - path[nodes[-1]]) / (level - self.steps[nodes[-1]].level)
        correction = self.slopes[level_index] - path[k]
        return compute_bias_allowance(correction, derivative, self.coordinates.panel)

    def compute_influence(self, level_indices: Sequence[int], row_count: int) -> Array:
        """Return the (levels, terms, rows) influence on the slopes of the sample's rows."""
        shape = (len(level_indices), len(self.transform), row_count)
        validate_memory(
            2 * math.prod(shape),
            f"The influence of {row_count:,} rows at {len(level_indices)} levels",
            "Use fewer levels or terms.",
        )
        influence = np.zeros(shape)
        solved = [(i, k) for i, k in enumerate(level_indices) if self.is_solved[k]]
        outputs = [self.outputs[k] for _, k in solved]
        for solver, path, factors in zip(self.solvers, self.paths, self.panel_factors, strict=True):
            parts = PanelInfluence(solver, self.steps, path).compute_influence(outputs)
            for (i, k), part in zip(solved, parts, strict=True):
                for total, column in zip(influence[i], part, strict=True):
                    total += factors[k] * np.bincount(solver.panel.rows, column, row_count)
        return influence

    def refit_weighted(self, multipliers: Array) -> Array:
        """Return (levels, terms) coefficients under row `multipliers`; NaN where they failed."""
        start = self.paths[0].slopes[0]
        weights = [solver.panel.weights * multipliers[solver.panel.rows] for solver in self.solvers]
        paths = [
            solver.solve_path(self.steps, panel_weights, start)
            for solver, panel_weights in zip(self.solvers, weights, strict=True)
        ]
        is_failed = self.find_diverged(paths) | ~self.find_converged(paths)[:, None]
        if not weights[0].all():
            is_failed |= self._find_undetermined(weights[0])
        return np.where(is_failed, np.nan, self._combine_paths(paths) @ self.transform.T)

    def _combine_paths(self, paths: Sequence[PanelPath]) -> Array:
        slopes = np.array([path.slopes[self.outputs] for path in paths])
        return np.einsum("pl,plj->lj", self.panel_factors, slopes)

    def _find_undetermined(self, weights: Array) -> Array:
        """Return the coefficients that only rows with zero `weights` determine."""
        exog = self.coordinates.panel.exog[weights > 0]
        variances, directions = np.linalg.eigh(exog.T @ exog / len(weights))
        loadings = self.transform / np.linalg.norm(self.transform, axis=1, keepdims=True)
        null_components = loadings @ directions[:, variances < _MIN_RETAINED_VARIANCE]
        return (null_components**2).sum(axis=1) > _MIN_RETAINED_VARIANCE
