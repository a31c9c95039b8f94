"""The recursion over levels of the smoothed, unsmoothed and penalized processes.

Let F_i be the fraction of row i below the fitted quantile, R_i = 1 - F_i its at-risk fraction and
d_i its status. Each level solves ``sum_i x_i (d_i F_i - a_i) = 0``. The cumulative hazard a_i is
the sum of each step's ``hazard * R_i`` at its previous node, plus ``implicit_hazard * R_i`` at the
level itself.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.process.grid import Step

MIN_EVENT_WEIGHT = 1e-3  # a smoothed fit with less event weight above it has passed the last event


class Equation(NamedTuple):
    """One level's equation, ``sum_i x_i (slope_i F_i - target_i) = 0``, for each set of weights."""

    step_index: int
    step: Step
    slope: Array
    target: Array
    explicit_hazard: Array  # the weighted a_i without its implicit term


class RiskSet:
    """The cumulative hazard of rows that are at risk from the origin, under (..., rows) weights."""

    def __init__(self, status: Array, weights: Array) -> None:
        self.weights = weights
        self._event_weights = weights * status
        self._node_hazard = np.zeros_like(weights)
        self._node_exposure = weights

    def build_equation(self, step_index: int, step: Step) -> Equation:
        """Return the equation of a step from the current node."""
        hazard = self._node_hazard + step.hazard * self._node_exposure
        if not step.implicit_hazard:
            return Equation(step_index, step, self._event_weights, hazard, hazard)
        implicit = step.implicit_hazard * self.weights
        return Equation(step_index, step, self._event_weights + implicit, hazard + implicit, hazard)

    def advance_node(self, equation: Equation, at_risk: Array) -> None:
        """Make a solved equation the current node."""
        self._node_hazard = equation.explicit_hazard
        self._node_exposure = self.weights * at_risk


class SummedRiskSet(RiskSet):
    """The same recursion, in which each array of rows is replaced by its product with the design.

    The hazard is linear in the at-risk fractions, so a solver can return ``sum_i x_i w_i R_i``.
    """

    def __init__(self, event_sums: Array, row_sums: Array) -> None:
        super().__init__(np.ones(()), row_sums)
        self._event_weights = event_sums

    def advance_node(self, equation: Equation, at_risk: Array) -> None:
        self._node_hazard = equation.explicit_hazard
        self._node_exposure = at_risk


class StepSolution[State](NamedTuple):
    """A solver's result for one equation. Leading dimensions are those of the weights."""

    coefficients: Array  # (..., terms), in the solver's coordinates
    at_risk: Array  # (..., rows); for a `SummedRiskSet`, their weighted product with the design
    converged: Array | bool
    state: State  # passed back to the solver while this step is the current node
    is_terminal: bool = False  # whether higher levels cannot be solved


class ProcessSolution(NamedTuple):
    """The solutions of all steps."""

    coefficients: Array  # (..., steps, terms); NaN after a terminal step
    converged: Array  # (..., steps): whether the step and all the nodes below it converged


def solve_process[State](
    steps: Sequence[Step],
    risk_set: RiskSet,
    solve_step: Callable[[Equation, State | None], StepSolution[State]],
) -> ProcessSolution:
    """Solve each step. `solve_step` may overwrite the node's state only if the step is a node."""
    node_state: State | None = None
    nodes_converged: Array | bool = True
    coefficients = np.empty(0)
    converged = np.ones((*risk_set.weights.shape[:-1], len(steps)), bool)
    for k, step in enumerate(steps):
        equation = risk_set.build_equation(k, step)
        solution = solve_step(equation, node_state)
        if k == 0:
            coefficients = np.full((*converged.shape, solution.coefficients.shape[-1]), np.nan)
        coefficients[..., k, :] = solution.coefficients
        converged[..., k] = step_converged = nodes_converged & solution.converged
        if solution.is_terminal:
            break
        if step.is_node:
            risk_set.advance_node(equation, solution.at_risk)
            node_state = solution.state
            nodes_converged = step_converged
    return ProcessSolution(coefficients, converged)


def iter_scores(
    steps: Sequence[Step], risk_set: RiskSet, get_at_risk: Callable[[int], Array]
) -> Iterator[Array]:
    """Yield each solved step's weighted a_i - d_i F_i, which is minus the martingale residual."""
    for k, step in enumerate(steps):
        equation = risk_set.build_equation(k, step)
        at_risk = get_at_risk(k)
        yield equation.target - equation.slope * (1 - at_risk)
        if step.is_node:
            risk_set.advance_node(equation, at_risk)
