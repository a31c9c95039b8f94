"""The smoothed process with unit effects, by Newton's method on the Schur complement.

Given the slopes, each unit's equation has one unknown and is solved exactly. The Jacobian of the
remaining equations is the Gram matrix of the covariates, centered in each unit under the kernel
weights. So an iteration costs O(rows * terms ** 2), for any number of units.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import compute_cross_product
from survquant.core.typing import Array
from survquant.estimators.linear.absorbed.panel import Panel
from survquant.estimators.linear.process.driver import (
    MIN_EVENT_WEIGHT,
    Equation,
    RiskSet,
    StepSolution,
    solve_process,
)
from survquant.estimators.linear.process.grid import Step
from survquant.solvers.kernels import Kernel
from survquant.solvers.unit_effects import center_rows, solve_unit_effects

# For each row, in whitened outcome scales. Where the loss has no minimum, this penalty stops the
# slopes far outside the outcome's range; elsewhere it changes them by under a millionth.
_RIDGE = 1e-7
_MIN_GRAM_WEIGHT = 1e-7  # of a row at the quantile; less is negligible in the Jacobian
# Heuristic: a step is shortened if the loss rises at its end at this fraction of the initial rate.
_MAX_OVERSHOOT = 0.5


class UnitRiskSet(RiskSet):
    """A risk set in which a unit's hazard stops when it equals the weight of the unit's events.

    The unit's quantile is then beyond its last event. It is exhausted: its effect is not
    identified, and its scores are the same at all higher levels.
    """

    def __init__(self, panel: Panel, weights: Array) -> None:
        super().__init__(panel.status, weights)
        self._panel = panel
        self._event_totals = panel.sum_by_unit(weights * panel.status)
        self._hazard = np.zeros_like(weights)
        self._exposure = weights
        # For the last equation: each unit's fraction of the step's hazard; below one if exhausted.
        self.fractions = np.ones(len(panel.sizes))

    def build_equation(self, step_index: int, step: Step) -> Equation:
        panel = self._panel
        remaining = self._event_totals - panel.sum_by_unit(self._hazard)
        required = step.hazard * panel.sum_by_unit(self._exposure)
        is_exhausted = remaining <= required + 1e-9 * self._event_totals
        self.fractions = np.where(is_exhausted, 0.0, 1.0)
        np.divide(remaining, required, self.fractions, where=is_exhausted & (required > 0))
        self.fractions[is_exhausted] = self.fractions[is_exhausted].clip(0, 1 - 1e-12)
        hazard = self._hazard + panel.repeat_by_row(step.hazard * self.fractions) * self._exposure
        implicit = step.implicit_hazard * self.weights
        slope = self.weights * panel.status + implicit
        return Equation(step_index, step, slope, hazard + implicit, hazard)

    def advance_node(self, equation: Equation, at_risk: Array) -> None:
        self._hazard = equation.explicit_hazard
        self._exposure = self.weights * at_risk


class Linearization(NamedTuple):
    """The state of the equations at some slopes, with each unit's own equation solved."""

    slopes: Array
    effects: Array
    at_risk: Array
    density: Array
    means: Array  # (units, terms): minus the derivative of the effects with respect to the slopes
    jacobian: Array


class PanelPath(NamedTuple):
    """The solution at every step, in the solver's coordinates."""

    slopes: Array  # (steps, terms); NaN above a node at which every unit is exhausted
    converged: Array
    effects: list[Array]  # for each solved step
    fractions: list[Array]  # as in `UnitRiskSet`


@dataclass(frozen=True, kw_only=True)
class PanelSolver:
    """Solves the process on one panel. `bandwidth` is in the units of its outcome."""

    panel: Panel
    kernel: Kernel
    bandwidth: float
    tol: float
    maxiter: int

    @property
    def kernel_width(self) -> float:
        """The standard deviation of the smoothing kernel."""
        return self.bandwidth * self.kernel.standard_deviation

    def solve_path(self, steps: Sequence[Step], weights: Array, start: Array) -> PanelPath:
        """Solve `steps` under row `weights`, from the slopes `start`."""
        panel = self.panel
        risk_set = UnitRiskSet(panel, weights)
        effects = []
        fractions = []

        def solve_step(equation: Equation, node: Linearization | None) -> StepSolution:
            targets = np.where(risk_set.fractions < 1, np.inf, panel.sum_by_unit(equation.target))
            initial = (start, np.zeros(len(targets))) if node is None else node[:2]
            state, converged = self._solve_equation(equation, targets, *initial)
            effects.append(state.effects)
            fractions.append(risk_set.fractions)
            event_count = float(state.at_risk @ panel.status)
            is_terminal = equation.step.is_node and event_count < MIN_EVENT_WEIGHT
            return StepSolution(state.slopes, state.at_risk, converged, state, is_terminal)

        return PanelPath(*solve_process(steps, risk_set, solve_step), effects, fractions)

    def linearize(
        self, slopes: Array, effects: Array, row_slopes: Array, targets: Array
    ) -> Linearization:
        """Solve each unit's equation, as `solve_unit_effects` does, from the initial `effects`."""
        panel = self.panel
        effects = effects.copy()
        at_risk = np.empty(len(panel.rows))
        density = np.empty(len(panel.rows))
        residuals = panel.endog - panel.exog @ slopes
        solve_unit_effects(
            panel.starts,
            residuals,
            row_slopes,
            targets,
            self.kernel.parameters,
            self.bandwidth,
            effects,
            at_risk,
            density,
        )
        means = np.empty((len(effects), len(slopes)))
        scaled = np.empty_like(panel.exog)
        min_weight = _MIN_GRAM_WEIGHT / self.bandwidth
        weights = np.multiply(row_slopes, density, out=residuals)
        row_count = center_rows(panel.starts, panel.exog, weights, min_weight, means, scaled)
        jacobian = compute_cross_product(scaled[:row_count].T)
        jacobian.flat[:: len(slopes) + 1] += _RIDGE * len(residuals)
        return Linearization(slopes, effects, at_risk, density, means, jacobian)

    def linearize_step(self, path: PanelPath, step_index: int, step: Step) -> Linearization:
        """Return the state at a solved step under the panel's own weights."""
        row_slopes = self.panel.weights * (self.panel.status + step.implicit_hazard)
        targets = np.where(path.fractions[step_index] < 1, np.inf, np.nan)
        return self.linearize(
            path.slopes[step_index], path.effects[step_index], row_slopes, targets
        )

    def _solve_equation(
        self, equation: Equation, targets: Array, slopes: Array, effects: Array
    ) -> tuple[Linearization, bool]:
        """Minimize the convex loss whose gradient is `equation`, within a growing trust region."""
        exog = self.panel.exog
        level = equation.step.level
        # A gradient of this norm changes each slope by less than `tol` standard errors.
        tolerance = self.tol * math.sqrt(level * (1 - level) * len(exog))
        constant = (equation.slope - equation.target) @ exog

        def evaluate(slopes: Array, effects: Array) -> tuple[Linearization, Array]:
            state = self.linearize(slopes, effects, equation.slope, targets)
            gradient = constant - (equation.slope * state.at_risk) @ exog
            return state, gradient + _RIDGE * len(exog) * slopes

        state, gradient = evaluate(slopes, effects)
        radius = 1.0
        for _ in range(self.maxiter):
            if gradient @ gradient < tolerance**2:
                return state, True
            step = _limit_step(state.jacobian, gradient, radius)
            trial = evaluate(state.slopes + step, state.effects - state.means @ step)
            length = math.sqrt(step @ step)
            initial_rate = -gradient @ step
            final_rate = trial[1] @ step
            if final_rate <= _MAX_OVERSHOOT * initial_rate:
                state, gradient = trial
                radius = max(radius, 2 * length) if final_rate < 0 else length
            else:
                radius = length * max(initial_rate / (initial_rate + final_rate), 0.1)
            if radius < 1e-9 * self.bandwidth:  # the units' tolerance limits the gradient
                return state, True
        return state, False


def _limit_step(jacobian: Array, gradient: Array, radius: float) -> Array:
    """Return Newton's step, or Levenberg's if that is longer than `radius`."""
    step = -np.linalg.solve(jacobian, gradient)
    if step @ step <= radius**2:
        return step
    damping = math.sqrt(gradient @ gradient) / radius
    return -np.linalg.solve(jacobian + damping * np.eye(len(step)), gradient)
