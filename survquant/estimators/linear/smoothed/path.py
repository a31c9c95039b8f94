"""The smoothed process under the sample's own weights, and again under bootstrap weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from survquant.core.distributions import find_order_statistic
from survquant.core.typing import Array
from survquant.estimators.linear.bandwidth import BandwidthRule, Spread
from survquant.estimators.linear.process.driver import (
    MIN_EVENT_WEIGHT,
    Equation,
    RiskSet,
    StepSolution,
    solve_process,
)
from survquant.estimators.linear.process.fit import Path
from survquant.estimators.linear.process.grid import Step
from survquant.estimators.linear.smoothed.solver import SmoothSolver
from survquant.solvers.smooth import SmoothState

# Heuristic multiples of the tolerance. An error at a node affects higher levels only through a
# small part of their hazard, and an error in a draw is small relative to the draws' variation.
NODE_TOLERANCE_MULTIPLIER = 8
DRAW_TOLERANCE_MULTIPLIER = 3
_WARM_START_TOLERANCE_MULTIPLIER = 100
_MIN_WARM_START_COLUMNS = 50  # heuristic: with fewer, BFGS is as fast from the origin
_MAX_PILOT_FITS = 20  # at one level; a bound that only an oscillating bandwidth reaches
_MIN_EXTRAPOLATION_ROWS = 30  # per coefficient between two nodes; with fewer their gap is noise


class Node(NamedTuple):
    """A solved node, from which the next levels are extrapolated."""

    level: float
    whitened_coefficients: Array


def get_start(node: SmoothState, step: Step) -> SmoothState:
    """Return the node's own arrays for the next node, and a copy for a level between nodes."""
    return node if step.is_node else node.copy()


class PathSolver(ABC):
    """Solves the steps once, each at full accuracy."""

    def __init__(self, solver: SmoothSolver, rule: BandwidthRule) -> None:
        self.solver = solver
        self.rule = rule
        self.zero_step = np.zeros(len(solver.origin))
        self.origin_residuals = solver.compute_residuals(self.zero_step)
        self.origin_spread = rule.estimate_global_spread(self.origin_residuals)
        self.nodes: list[Node] = []

    @abstractmethod
    def _solve_level(self, equation: Equation, state: SmoothState) -> float:
        """Overwrite `state` with the solution, and return its bandwidth in the outcome's units."""

    def solve_path(self, steps: Sequence[Step]) -> Path:
        """Return the solution at each of `steps`."""
        solver = self.solver
        risk_set, origin = solver.start_process(solver.sample.weights[None])
        bandwidths = np.full(len(steps), np.nan)

        def solve_step(equation: Equation, node: SmoothState | None) -> StepSolution[SmoothState]:
            step = equation.step
            state = get_start(node or origin, step)
            bandwidths[equation.step_index] = self._solve_level(equation, state)
            coefficients = state.coefficients
            if step.is_node:
                self.nodes.append(Node(step.level, coefficients[0].copy()))
            is_terminal = step.is_node and state.count_events_at_risk(0) < MIN_EVENT_WEIGHT
            return StepSolution(coefficients, state.row_sums, state.converged, state, is_terminal)

        (whitened,), (converged,) = solve_process(steps, risk_set, solve_step)
        return self._build_path(steps, whitened, bandwidths, converged)

    def _build_path(
        self, steps: Sequence[Step], whitened: Array, bandwidths: Array, converged: Array
    ) -> Path:
        solver = self.solver
        return Path(
            levels=np.array([step.level for step in steps]),
            coefficients=solver.unwhiten_coefficients(whitened),
            diverged=solver.find_diverged(whitened),
            bandwidths=bandwidths,
            kernel_widths=bandwidths * solver.kernel.standard_deviation,
            converged=converged,
        )

    def _predict_step(self, level: float) -> Array:
        """Return the shift to the residuals' quantile, or an extrapolation in logit(level)."""
        solver = self.solver
        if not self.nodes:
            return solver.rows.unit_shift * find_order_statistic(self.origin_residuals, level)
        earlier = self.nodes[-2:][0]
        last = self.nodes[-1]
        if earlier is last:
            return self.zero_step
        low, middle, high = (math.log(q / (1 - q)) for q in (earlier.level, last.level, level))
        change = last.whitened_coefficients - earlier.whitened_coefficients
        rows_between = solver.sample.effective_nobs * (last.level - earlier.level)
        if rows_between < _MIN_EXTRAPOLATION_ROWS * len(change):  # only the mean change is known
            change = solver.rows.unit_shift * change.dot(solver.rows.unit_shift)
        return change * ((high - middle) / (middle - low))

    def _warm_start(
        self, equation: Equation, state: SmoothState, first_step: Array, bandwidth: float
    ) -> Array:
        """Approach a distant first solution with a wide kernel, and return the remaining step."""
        if state.is_started or len(first_step) < _MIN_WARM_START_COLUMNS:
            return first_step
        wide = max(self.origin_spread.scale / 3, bandwidth)
        self.solver.solve_equation(
            equation, state, first_step, wide, _WARM_START_TOLERANCE_MULTIPLIER
        )
        return self.zero_step

    def _get_pilot_tolerance(self, level: float) -> float:
        """Return a pilot fit's tolerance multiplier, which is largest at the lowest nodes."""
        rows_below = self.solver.sample.effective_nobs * level
        return NODE_TOLERANCE_MULTIPLIER * max(min(0.15 / level, rows_below / 100, 12), 1)


class FixedBandwidthSolver(PathSolver):
    """Uses one `bandwidth`, in the outcome's units, at every level."""

    def __init__(self, solver: SmoothSolver, rule: BandwidthRule, bandwidth: float) -> None:
        super().__init__(solver, rule)
        self.bandwidth = bandwidth

    def _solve_level(self, equation: Equation, state: SmoothState) -> float:
        solver = self.solver
        level = equation.step.level
        first_step = self._predict_step(level)
        bandwidth = self.bandwidth / solver.outcome_scale
        first_step = self._warm_start(equation, state, first_step, bandwidth)
        solver.solve_equation(equation, state, first_step, bandwidth)
        return self.bandwidth


class AdaptiveBandwidthSolver(PathSolver):
    """Chooses each level's bandwidth from the residuals at the previous node.

    Pilot fits update the residuals at the first level, and wherever their spread changes abruptly.
    """

    _node_spread: Spread

    def _solve_level(self, equation: Equation, state: SmoothState) -> float:
        solver = self.solver
        rule = self.rule
        level = equation.step.level
        first_step = self._predict_step(level)
        is_first = not self.nodes
        spread = self.origin_spread if is_first else self._node_spread
        fitted_level = level if is_first else self.nodes[-1].level
        pilot_count = 2 if is_first else 0
        width = rule.compute_bandwidth(spread)
        for attempt in range(_MAX_PILOT_FITS):
            if attempt or not is_first:
                previous_width = width
                spread = rule.estimate_local_spread(state.residuals[0], level, spread, fitted_level)
                width = rule.compute_bandwidth(spread)
                is_abrupt = spread.spans_gap or not 1 / 4 < width / previous_width < 4
                pilot_count = max(pilot_count, int(is_abrupt))
            bandwidth = width / solver.kernel.standard_deviation
            first_step = self._warm_start(equation, state, first_step, bandwidth)
            # Every node has the same tolerance, so that no bandwidth depends on the levels.
            is_final = not pilot_count or attempt == _MAX_PILOT_FITS - 1
            multiplier = 1 if is_final else self._get_pilot_tolerance(level)
            solver.solve_equation(equation, state, first_step, bandwidth, multiplier)
            if is_final:
                break
            pilot_count -= 1
            first_step = self.zero_step
            fitted_level = level
        if equation.step.is_node:
            self._node_spread = spread
        return bandwidth * solver.outcome_scale


@dataclass(kw_only=True)
class SmoothRefit:
    """The process under other row weights, with the fit's steps and bandwidths."""

    solver: SmoothSolver
    steps: Sequence[Step]
    is_requested: Array
    coefficients: Array  # the fit's, whose differences are the draws' first steps
    bandwidths: Array
    may_diverge: Array  # coefficients that are identified only in combinations

    def __call__(self, weights: Array) -> Array:
        """Return (draws, steps, terms) coefficients, with NaN where a draw failed."""
        solver = self.solver
        fitted = solver.whiten_coefficients(self.coefficients)
        multipliers = np.where(
            self.is_requested, DRAW_TOLERANCE_MULTIPLIER, NODE_TOLERANCE_MULTIPLIER
        )
        node_fitted = np.zeros(fitted.shape[1])
        risk_set, origin, solve_equation = self._start_process(weights)

        def solve_step(equation: Equation, node: SmoothState | None) -> StepSolution[SmoothState]:
            k = equation.step_index
            state = get_start(node or origin, equation.step)
            first_step = fitted[k] - node_fitted
            bandwidth = self.bandwidths[k] / solver.outcome_scale
            solve_equation(equation, state, first_step, bandwidth, multipliers[k])
            if equation.step.is_node:
                node_fitted[:] = fitted[k]
            return StepSolution(state.coefficients, state.row_sums, state.converged, state)

        whitened, converged = solve_process(self.steps, risk_set, solve_step)
        is_failed = solver.find_diverged(whitened) & ~self.may_diverge | ~converged[..., None]
        return np.where(is_failed, np.nan, solver.unwhiten_coefficients(whitened))

    def _start_process(self, weights: Array) -> tuple[RiskSet, SmoothState, Callable[..., None]]:
        """Return the results of `SmoothSolver.start_process`, and its `solve_equation`."""
        return *self.solver.start_process(weights), self.solver.solve_equation
