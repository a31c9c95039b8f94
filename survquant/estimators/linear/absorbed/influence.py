"""The influence of each row on the slopes, by reverse-mode differentiation of the process.

A change in one row's score moves the slopes and its unit's effect at that step, and through the
hazard at all later steps. The adjoint of a level is the derivative of its slopes with respect to
each row's score at the current step: ``matrix @ x + offsets[unit]``. The part that passes through
the effects has one vector for each unit, so no matrix of units by units is formed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.absorbed.solver import Linearization, PanelPath, PanelSolver
from survquant.estimators.linear.process.grid import Step


class _Node(NamedTuple):
    """What the adjoints of all levels need of one step."""

    exposure: Array  # the weighted at-risk fractions
    own_scores: Array  # the part of the scores that depends on the step's own solution
    state: Linearization | None  # None at level zero
    row_slopes: Array


@dataclass
class _Adjoint:
    matrix: Array  # (terms, terms)
    offsets: Array  # (terms, units)
    step_index: int
    own_scores: Array
    influence: Array  # (terms, rows), accumulated over the steps above `step_index`


@dataclass
class PanelInfluence:
    """The influence on a `path` that `solver` found under the panel's own weights."""

    solver: PanelSolver
    steps: Sequence[Step]
    path: PanelPath

    def compute_influence(self, outputs: Sequence[int]) -> list[Array]:
        """Return the (terms, rows) influence on the slopes at the solved steps `outputs`."""
        panel = self.solver.panel
        adjoints: dict[int, _Adjoint] = {}
        for k in reversed(range(max(outputs, default=-1) + 1)):
            step = self.steps[k]
            if not step.is_node and k not in outputs:
                continue
            state = self.solver.linearize_step(self.path, k, step)
            row_slopes = panel.weights * (panel.status + step.implicit_hazard)
            own_scores = row_slopes * state.at_risk
            if step.is_node and adjoints:
                node = _Node(panel.weights * state.at_risk, own_scores, state, row_slopes)
                self._propagate(adjoints.values(), k, node)
            if k in outputs:
                inverse = np.linalg.inv(state.jacobian)
                influence = np.zeros_like(self._columns)
                adjoints[k] = _Adjoint(inverse, -inverse @ state.means.T, k, own_scores, influence)
        event_weights = panel.weights * panel.status
        origin = _Node(panel.weights, event_weights, None, event_weights)
        self._propagate(adjoints.values(), -1, origin)
        return [adjoints[k].influence for k in outputs]

    @cached_property
    def _columns(self) -> Array:
        return np.ascontiguousarray(self.solver.panel.exog.T)

    def _propagate(self, adjoints: Iterable[_Adjoint], node_index: int, node: _Node) -> None:
        """Add the score increments from `node` to each adjoint's step, and move it to the node."""
        panel = self.solver.panel
        # A unit's increments sum to zero, so any center gives the same total. The mean of its rows
        # at risk is less noisy than the adjoint's offset, which matters if clusters divide units.
        # At level zero those are the events: a censored row with outlying covariates may never be.
        center_weights = node.row_slopes if node.state is None else node.exposure
        deviations = panel.subtract_means(self._columns, center_weights)
        first_rows = panel.starts[:-1]
        exposure_means = self._columns[:, first_rows] - deviations[:, first_rows]
        if (state := node.state) is not None:
            density = panel.weights * state.density
            centered = self._columns - panel.repeat_by_row(state.means.T)
            unit_slopes = np.maximum(panel.sum_by_unit(node.row_slopes * state.density), 1e-300)
        for adjoint in adjoints:
            fractions = self.path.fractions[adjoint.step_index]
            hazards = panel.repeat_by_row(self.steps[adjoint.step_index].hazard * fractions)
            increments = adjoint.own_scores - node.own_scores + hazards * node.exposure
            derivatives = adjoint.matrix @ deviations
            adjoint.influence += derivatives * increments
            if state is None:
                continue
            # If a unit is exhausted after the node, its fraction absorbs any change in its scores.
            mean_derivatives = adjoint.matrix @ exposure_means
            adjoint.offsets = np.where(fractions < 1, -mean_derivatives, adjoint.offsets)
            derivatives += panel.repeat_by_row(adjoint.offsets + mean_derivatives)
            derivatives *= hazards * density
            change = np.linalg.solve(state.jacobian, centered @ derivatives.T).T
            adjoint.matrix = adjoint.matrix - change
            adjoint.offsets += change @ state.means.T - panel.sum_by_unit(derivatives) / unit_slopes
            adjoint.step_index = node_index
            adjoint.own_scores = node.own_scores
