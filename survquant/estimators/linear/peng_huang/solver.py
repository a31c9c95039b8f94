"""The process with an indicator in place of the kernel, on the exact solver."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.exact_coordinates import ExactCoordinates
from survquant.estimators.linear.process.driver import (
    Equation,
    RiskSet,
    StepSolution,
    solve_process,
)
from survquant.estimators.linear.process.grid import Step
from survquant.solvers.estimating_equation import TIE_TOLERANCE, solve_estimating_equation
from survquant.solvers.exact import STALLED, UNBOUNDED, Vertex

# In outcome scales above the largest outcome: beyond the quantile of any outlying row.
_PSEUDO_EVENT_OFFSET = 1e4


class ExactSolution(NamedTuple):
    """The process under each set of row weights."""

    coefficients: Array  # (draws, steps, terms)
    diverged: Array  # (draws, steps, terms)
    converged: Array  # (draws, steps)


class _Rows(NamedTuple):
    columns: Array
    outcome: Array


class ExactProcess:
    """Solves the steps under any row weights.

    When a group has no events left, its equation has no root. A distant pseudo-event for each
    censored row then absorbs the excess hazard, and the other coefficients remain solvable.
    """

    def __init__(self, coordinates: ExactCoordinates, steps: Sequence[Step]) -> None:
        self.coordinates = coordinates
        self.steps = steps
        # A row that is censored at the time of an event is still at risk then.
        self.outcome = coordinates.outcome + TIE_TOLERANCE * ~coordinates.status
        # Under the left rule the censored rows enter the loss only through its linear term.
        is_implicit = any(step.implicit_hazard for step in steps)
        self.loss_row_count = len(self.outcome) if is_implicit else coordinates.event_count
        columns = np.ascontiguousarray(coordinates.columns[:, : self.loss_row_count])
        self.loss_rows = _Rows(columns, self.outcome[: self.loss_row_count])

    def refit_weighted(self, is_identified: Array, weights: Array) -> Array:
        """Return (draws, steps, terms) coefficients, with NaN where a draw failed.

        A coefficient that the fit does not identify may diverge: estimable combinations need it.
        """
        coefficients, diverged, converged = self.solve_steps(weights)
        return np.where((diverged & is_identified) | ~converged[..., None], np.nan, coefficients)

    def solve_steps(
        self, weights: Array, on_step: Callable[[], object] = lambda: None
    ) -> ExactSolution:
        """Solve the process under (draws, rows) `weights`, calling `on_step` after each step."""
        coordinates = self.coordinates
        columns = coordinates.columns
        transposed = columns.T
        count = self.loss_row_count
        other_rows = _Rows(columns[:, count:], self.outcome[count:])
        weights = weights.take(coordinates.order, axis=1)
        diverged = np.zeros((len(weights), len(self.steps), len(columns)), bool)

        def solve_step(equation: Equation, node: list[Vertex] | None) -> StepSolution[list[Vertex]]:
            slopes = equation.slope[:, :count]
            targets = equation.target @ transposed
            starts: Sequence[Vertex | Array] = node or [np.zeros(len(columns))] * len(weights)
            vertices = list(map(self._solve_vertex, slopes, targets, weights, starts, strict=True))
            whitened = np.array([vertex.coefficients for vertex in vertices])
            at_risk = np.empty(weights.shape)
            # The dual solution gives the at-risk fractions of the interpolated rows too.
            duals = np.array([vertex.dual[:count] for vertex in vertices])
            at_risk[:, :count] = 1 + duals / np.maximum(slopes, 1e-300)
            at_risk[:, count:] = whitened @ other_rows.columns <= other_rows.outcome
            converged: Array | bool = True
            for draw, vertex in enumerate(vertices):
                if vertex.status == STALLED:
                    converged &= np.arange(len(vertices)) != draw
                elif vertex.status == UNBOUNDED:
                    diverged[draw, equation.step_index] = True
                elif len(vertex.dual) > count:
                    diverged[draw, equation.step_index] = self._find_diverged(vertex)
            on_step()
            is_terminal = equation.step.is_node and not at_risk[:, : coordinates.event_count].any()
            return StepSolution(whitened, at_risk, converged, vertices, is_terminal)

        risk_set = RiskSet(coordinates.status, weights)
        whitened, converged = solve_process(self.steps, risk_set, solve_step)
        return ExactSolution(coordinates.unwhiten_coefficients(whitened), diverged, converged)

    @cached_property
    def _augmented_rows(self) -> _Rows:
        """The rows of the loss, followed by a pseudo-event for each censored row."""
        censored = self.coordinates.columns[:, self.coordinates.event_count :]
        outcomes = np.full(censored.shape[1], self.outcome.max() + _PSEUDO_EVENT_OFFSET)
        rows = self.loss_rows
        return _Rows(np.hstack([rows.columns, censored]), np.r_[rows.outcome, outcomes])

    def _solve_vertex(
        self, slope: Array, target: Array, weights: Array, start: Vertex | Array
    ) -> Vertex:
        has_pseudo_events = isinstance(start, Vertex) and len(start.dual) > self.loss_row_count
        if not has_pseudo_events:
            vertex = solve_estimating_equation(*self.loss_rows, slope, target, start)
            if vertex.status != UNBOUNDED:
                return vertex
        slope = np.concatenate([slope, weights[self.coordinates.event_count :]])
        return solve_estimating_equation(*self._augmented_rows, slope, target, start)

    def _find_diverged(self, vertex: Vertex) -> Array:
        """Return which coefficients depend on the outcome of a pseudo-event."""
        rows = vertex.basis[vertex.basis >= 0]
        is_pseudo_event = (rows >= self.loss_row_count).astype(float)
        direction = np.linalg.lstsq(self._augmented_rows.columns[:, rows].T, is_pseudo_event)[0]
        changes = np.abs(self.coordinates.whitening_matrix @ direction)
        return changes > 1e-6 * self.coordinates.sensitivities
