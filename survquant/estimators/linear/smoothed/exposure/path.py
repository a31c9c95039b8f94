"""The process with offsets under the sample's own weights, and again under bootstrap weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.process.driver import (
    MIN_EVENT_WEIGHT,
    Equation,
    RiskSet,
    StepSolution,
    solve_process,
)
from survquant.estimators.linear.process.exposure import Exposure
from survquant.estimators.linear.process.fit import Path
from survquant.estimators.linear.process.grid import Step
from survquant.estimators.linear.process.local_hazard import LocalHazard
from survquant.estimators.linear.smoothed.exposure.first_node import (
    FirstNodeSearch,
    validate_early_entry,
)
from survquant.estimators.linear.smoothed.exposure.solver import ExposureSolver
from survquant.estimators.linear.smoothed.path import (
    NODE_TOLERANCE_MULTIPLIER,
    Node,
    PathSolver,
    SmoothRefit,
    get_start,
)
from survquant.estimators.linear.smoothed.solver import SmoothSolver
from survquant.solvers.smooth import SmoothState

_MAX_BANDWIDTH_RATIO = 4  # a level is solved again if its bandwidth changes by this factor
_MAX_BANDWIDTH_UPDATES = 4


class ExposurePathSolver(PathSolver):
    """Selects the first of `nodes`, and solves the steps from it.

    Nodes are solved loosely. A requested level is refined in a copy, so it affects no other level.
    """

    def __init__(self, solver: SmoothSolver, hazard: LocalHazard, nodes: Array, levels: Array):
        super().__init__(solver, hazard.rule)
        self.hazard = hazard
        self.levels = set(levels.tolist())
        self.equations = ExposureSolver(solver, [hazard.exposure], solver.sample.weights[None])
        search = FirstNodeSearch(self.equations, hazard, self.origin_residuals)
        self.first_node = search.select_node(nodes, self.origin_spread)
        self._spread = self.first_node.spread  # at the last node
        self._offsets = self.first_node.offsets  # at the last solution of `_solve_level`

    def solve_path(self, steps: Sequence[Step]) -> Path:
        """Return the solution at each of `steps`. With entry it is NaN below the first node."""
        solver = self.solver
        has_entry = self.first_node.exposure.durations is not None
        start = sum(step.level < self.first_node.level for step in steps) if has_entry else 0
        bandwidths = np.full(len(steps), self.hazard.compute_bandwidth(self._spread))

        def solve_step(equation: Equation, node: SmoothState | None) -> StepSolution[SmoothState]:
            step = equation.step
            state = get_start(node or self.first_node.state, step)
            bandwidth = self._solve_level(equation, state)
            bandwidths[start + equation.step_index] = bandwidth
            refined = state
            if step.level in self.levels:
                refined = state.copy() if step.is_node else state
                self.equations.solve_equation(
                    equation,
                    refined,
                    first_step=self.zero_step,
                    offsets=self._offsets,
                    bandwidth=bandwidth,
                    tolerance_multiplier=1,
                )
            if step.is_node:
                if node is None:
                    self._validate_entry(state, bandwidth)
                self.equations.record_node(step, state, self._offsets, bandwidth)
                self.nodes.append(Node(step.level, state.coefficients[0].copy()))
            is_terminal = step.is_node and state.count_events_at_risk(0) < MIN_EVENT_WEIGHT
            return StepSolution(
                refined.coefficients, state.row_sums, refined.converged, state, is_terminal
            )

        whitened = np.full((len(steps), len(self.zero_step)), np.nan)
        converged = np.ones(len(steps), bool)
        (whitened[start:],), (converged[start:],) = solve_process(
            steps[start:], self.equations.risk_set, solve_step
        )
        return self._build_path(steps, whitened, bandwidths * solver.outcome_scale, converged)

    def _solve_level(self, equation: Equation, state: SmoothState) -> float:
        """Solve with the previous node's bandwidth, and return that in outcome scales."""
        hazard = self.hazard
        level = equation.step.level
        spread = self._spread
        first_step = self.zero_step
        offsets = self.first_node.offsets
        if self.nodes:
            first_step = self._predict_step(level)
            offsets = self.equations.risk_set.predict_offsets(level)
        for _ in range(_MAX_BANDWIDTH_UPDATES):
            bandwidth = hazard.compute_bandwidth(spread)
            offsets = self._offsets = self.equations.solve_equation(
                equation,
                state,
                first_step=first_step,
                offsets=offsets,
                bandwidth=bandwidth,
                tolerance_multiplier=NODE_TOLERANCE_MULTIPLIER,
            )
            spread = hazard.estimate_spread(state.residuals[0], level, spread)
            ratio = hazard.compute_bandwidth(spread) / bandwidth
            if 1 / _MAX_BANDWIDTH_RATIO < ratio < _MAX_BANDWIDTH_RATIO:
                break
            first_step = self.zero_step
        if equation.step.is_node:
            self._spread = spread
        return bandwidth

    def _validate_entry(self, state: SmoothState, bandwidth: float) -> None:
        solver = self.solver
        exposure = self.first_node.exposure
        if exposure.durations is not None:
            fit = LevelFit(
                solver.sample,
                solver.whitening_matrix,
                self.first_node.level,
                solver.unwhiten_coefficients(state.coefficients[0]),
                bandwidth * solver.outcome_scale * solver.kernel.standard_deviation,
            )
            validate_early_entry(fit, exposure, state.residuals[0])


@dataclass(kw_only=True)
class ExposureRefit(SmoothRefit):
    """The process under other row weights, with the fit's steps and bandwidths.

    The Cox models and the tail scale are fitted again.
    """

    exposure: Exposure

    def _start_process(self, weights: Array) -> tuple[RiskSet, SmoothState, Callable[..., None]]:
        solver = self.solver
        exposures = list(map(self.exposure.refit_weighted, weights))
        equations = ExposureSolver(solver, exposures, weights)

        def solve_equation(
            equation: Equation,
            state: SmoothState,
            first_step: Array,
            bandwidth: float,
            tolerance_multiplier: float,
        ) -> None:
            step = equation.step
            if state.is_started:
                offsets = equations.risk_set.predict_offsets(step.level)
            else:
                residuals = np.tile(solver.compute_residuals(first_step), (len(weights), 1))
                if self.exposure.has_tail(step):
                    equations.refit_tails(residuals)
                offsets = equations.sum_offsets(residuals, bandwidth, step)
            offsets = equations.solve_equation(
                equation,
                state,
                first_step=first_step,
                offsets=offsets,
                bandwidth=bandwidth,
                tolerance_multiplier=tolerance_multiplier,
            )
            if step.is_node:
                equations.record_node(step, state, offsets, bandwidth)

        return equations.risk_set, equations.origin, solve_equation
