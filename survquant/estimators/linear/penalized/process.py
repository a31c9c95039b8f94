"""The process on the proximal solver (He, Pan, Tan and Zhou, A.1)."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from survquant.core.distributions import find_order_statistic
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.bandwidth import BandwidthRule
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.penalized.columns import StandardizedDesign
from survquant.estimators.linear.penalized.options import PENALTIES, PenaltyOptions
from survquant.estimators.linear.penalized.schedule import compute_penalty_factors
from survquant.estimators.linear.penalized.screening import fit_screened_pilot
from survquant.estimators.linear.process.driver import (
    MIN_EVENT_WEIGHT,
    Equation,
    RiskSet,
    StepSolution,
    solve_process,
)
from survquant.estimators.linear.process.exposure import (
    ExposureRiskSet,
    has_exposure,
    solve_offsets,
)
from survquant.estimators.linear.process.grid import (
    IMPLICIT_START_RULE,
    TRAPEZOID_RULE,
    Step,
    build_steps,
    find_coarse_nodes,
)
from survquant.estimators.linear.process.local_hazard import LocalHazard
from survquant.solvers import proximal
from survquant.solvers.kernels import KERNELS
from survquant.solvers.proximal import ProximalState

AUXILIARY_TOLERANCE_MULTIPLIER = 20.0  # heuristic, for fits that only guide or score another
# Heuristic: this level has enough rows below it to select well, and is usually identified.
_ANCHOR_LEVEL = 0.3
_MIN_RESIDUAL_SCALE = 1e-4  # in outcome scales; first-order steps stall with a narrower kernel
_RADIUS_MULTIPLIER = 5  # of the outcome's range; see `proximal.Loss`
_MAX_OUTLIER_DISTANCE = 10  # heuristic, in outcome scales below the outcome's 0.05 quantile
_OFFSET_TOLERANCE_MULTIPLIER = 2  # heuristic, of the solver's tolerance
_MAX_PILOT_FITS = 8  # at one level


class _Solved(NamedTuple):
    state: ProximalState
    status: int


class LassoSolution(NamedTuple):
    """The (steps, columns) arrays from which the lasso at a nearby alpha can start."""

    alpha: float
    coefficients: Array
    derivatives: Array


class PenalizedSolution(NamedTuple):
    """The steps up to a saturated one, or up to the last one with an event above it."""

    states: list[ProximalState]
    converged: Array  # for all the steps
    is_saturated: bool  # whether the last state has more nonzero coefficients than there are events
    lasso: LassoSolution  # its own, or the one that guided a concave penalty


class _Task(NamedTuple):
    """What is the same at every step of one solution."""

    alpha: float
    penalty: str
    weights: Array
    event_weights: Array
    max_nonzero: int
    tolerance_multiplier: float
    radius: float


class PenalizedProcess:
    """A right-censored sample and its steps, to be solved at any alpha and under any row weights.

    `outcome`, `scales`, `bandwidths` and `radius` are in outcome scales.
    """

    def __init__(
        self, sample: Sample, levels: Array, nodes: Array, options: PenaltyOptions[Any]
    ) -> None:
        self.options = options
        self.columns = StandardizedDesign(sample, options.find_unpenalized_indices(sample.design))
        self.status = sample.status.astype(np.float32)
        self.weights = self.columns.weights
        self.effective_nobs = sample.effective_nobs
        # sqrt(log p / n), the order of the largest score of a column that has no effect.
        self.noise_level = math.sqrt(math.log(max(sample.exog.shape[1], 3)) / self.effective_nobs)
        distribution = OutcomeDistribution(sample)
        self.outcome_scale = distribution.scale
        self.offset = (
            0.0 if sample.constant_index is None else float(np.median(distribution.values))
        )
        self.outcome = (sample.endog - self.offset) / self.outcome_scale
        # An outlier far below the other outcomes must not set the distance that a fit may diverge.
        bounded = self.outcome.clip(min=np.quantile(self.outcome, 0.05) - _MAX_OUTLIER_DISTANCE)
        self.taper_offsets = (bounded - self.outcome).astype(np.float32)
        self.radius = _RADIUS_MULTIPLIER * max(float(np.ptp(np.r_[bounded, 0])), 1.0)

        self.pilot_fit = self.exposure = None  # under delayed entry or competing risks
        if has_exposure(sample):
            self.pilot_fit = fit_screened_pilot(sample, self.columns, nodes, options)
            self.exposure = self.pilot_fit.exposure
            nodes = self.pilot_fit.nodes
            if sample.censoring.entry is not None:  # lower levels are not identified
                levels = np.maximum(levels, nodes[0])
        self.nodes = nodes
        self._set_steps(levels, nodes)
        first_level = max(float(nodes.min()), 0.1)
        self._pilot_task = _Task(  # a lasso at about the noise level
            alpha=4 / 3 * self.noise_level * math.sqrt(first_level * (1 - first_level)),
            penalty="lasso",
            weights=self.weights.astype(np.float32),
            event_weights=self.weights.astype(np.float32) * self.status,
            max_nonzero=int(self.status.sum()),
            tolerance_multiplier=AUXILIARY_TOLERANCE_MULTIPLIER,
            radius=self.radius,
        )
        self.scales, self.bandwidths = np.ones((2, len(self._guide_steps)))
        if options.bandwidth is None or options.penalty != "lasso":
            self._estimate_scales(distribution)
        if options.bandwidth is not None:
            self.bandwidths[:] = options.bandwidth / self.outcome_scale

    def coarsen_grid(self) -> Self:
        """Return a copy on nodes about 0.05 apart, which suffice to rank alphas.

        A large sample's default grid is finer. The user's `grid` is kept.
        """
        if self.options.grid is not None:
            return self
        guide_levels = np.array([step.level for step in self._guide_steps])
        node_indices = np.flatnonzero([step.is_node for step in self._guide_steps])
        if len(node_indices) < 2:
            return self
        nodes = guide_levels[np.union1d(node_indices[0], find_coarse_nodes(self._guide_steps))]
        coarse = copy.copy(self)
        coarse._set_steps(self.levels[self.level_steps], nodes)
        indices = np.searchsorted(guide_levels, [step.level for step in coarse._guide_steps])
        coarse.scales = self.scales[indices]
        coarse.bandwidths = self.bandwidths[indices]
        return coarse

    def solve_path(
        self,
        alpha: float,
        weights: Array | None = None,
        *,
        lasso_start: LassoSolution | None = None,
        tolerance_multiplier: float = 1.0,
        radius_multiplier: float = 1.0,
    ) -> PenalizedSolution:
        """Solve every step at `alpha`. `weights` have mean one.

        `lasso_start` predicts the solution's `lasso`, which saves time.
        """
        weights = (self.weights if weights is None else weights).astype(np.float32)
        event_weights = weights * self.status
        event_count = int(np.count_nonzero(event_weights))
        radius = radius_multiplier * self.radius
        task = _Task(
            alpha,
            self.options.penalty,
            weights,
            event_weights,
            event_count,
            tolerance_multiplier,
            radius,
        )
        if task.penalty == "lasso":
            return self._solve_lasso(self.steps, task, lasso_start)
        # A concave penalty has many local minima, and the lasso leads to a good one. The low
        # levels are solved twice, so that the first can start from the solutions of the next.
        auxiliary = task._replace(tolerance_multiplier=AUXILIARY_TOLERANCE_MULTIPLIER)
        guide = self._solve_lasso(
            self._guide_steps, auxiliary._replace(penalty="lasso"), lasso_start
        )
        low_states = self._solve_guided(self._low_steps, auxiliary, guide.states).states
        solution = self._solve_guided(
            self.steps, task, low_states + guide.states[len(low_states) :]
        )
        return solution._replace(lasso=guide.lasso)

    def compute_coefficients(self, solution: PenalizedSolution) -> Array:
        """Return the sample's (steps, terms) coefficients, with NaN at the unsolved steps."""
        scaled = self.outcome_scale * np.array([state.coefficients for state in solution.states])
        coefficients = np.full((len(self.steps), scaled.shape[1]), np.nan)
        coefficients[: len(scaled)] = self.columns.unstandardize_coefficients(scaled, self.offset)
        return coefficients

    def count_selected(self, solution: PenalizedSolution) -> int:
        """Return the number of columns, except the constant, that are nonzero at some level."""
        states = [solution.states[k] for k in self.level_steps if k < len(solution.states)]
        first_column = int(bool(self.columns.constant_value))
        is_nonzero = np.any([state.coefficients[first_column:] for state in states], axis=0)
        return int(is_nonzero.sum())

    def find_diverged(self, alpha: float, solution: PenalizedSolution) -> Array:
        """Return which (steps, terms) coefficients change when the solver's radius is doubled."""
        if (
            min((state.residuals + self.taper_offsets).min() for state in solution.states)
            > -self.radius
        ):
            return np.zeros((len(self.steps), len(self.columns.design)), bool)
        doubled = self.compute_coefficients(self.solve_path(alpha, radius_multiplier=2))
        changes = np.abs(doubled - self.compute_coefficients(solution)) * self.columns.column_sizes
        return changes > self.outcome_scale * self.radius / 100

    def compute_max_alpha(self) -> float:
        """Return the smallest alpha at which no penalized column is selected."""
        scores = np.array([state.scores for state in self.solve_path(1e9).states])
        penalized = self.columns.design[self.columns.unpenalized_count :]
        gradients = penalized @ scores.T / len(self.outcome)
        return float(np.abs(gradients / self.factors.strength[: len(scores)]).max(initial=0))

    def predict_pilot_quantiles(self) -> Array:
        """Return each row's quantile from the pilot lasso, averaged over the steps."""
        states = self._solve_lasso(self.steps, self._pilot_task, None).states
        return self.outcome - sum(state.residuals for state in states) / len(states)

    def _set_steps(self, levels: Array, nodes: Array) -> None:
        options = self.options
        rule = IMPLICIT_START_RULE if self.exposure else options.rule or TRAPEZOID_RULE
        self.steps = self._guide_steps = build_steps(levels, nodes, rule)
        self.levels = np.array([step.level for step in self.steps])
        self.level_steps = np.searchsorted(self.levels, levels)
        # The fits that guide a concave penalty include the low nodes, whatever `levels` are.
        anchor = nodes[nodes <= _ANCHOR_LEVEL].max(initial=nodes.min())
        if options.penalty != "lasso":
            self._guide_steps = build_steps(np.r_[levels, anchor], nodes, rule)
        self._low_steps = [step for step in self._guide_steps if step.level <= anchor]
        guide_levels = np.array([step.level for step in self._guide_steps])
        self.factors = compute_penalty_factors(guide_levels, nodes.min(), options.grid is None)

    def _solve_steps(
        self,
        steps: list[Step],
        task: _Task,
        solve_level: Callable[[Equation, ProximalState | None], _Solved],
        *,
        may_terminate: bool = True,
    ) -> PenalizedSolution:
        solved: list[_Solved] = []
        risk_set = RiskSet(self.status, task.weights)
        if (exposure := self.exposure) is not None:
            risk_set = ExposureRiskSet(task.event_weights, task.weights * exposure.mask)

        def solve_step(
            equation: Equation, node: ProximalState | None
        ) -> StepSolution[ProximalState]:
            solved.append(solve_level(equation, node))
            state, status = solved[-1]
            is_exhausted = equation.step.is_node and not self._has_events_above(state, task)
            is_terminal = may_terminate and (status == proximal.SATURATED or is_exhausted)
            converged = status == proximal.CONVERGED
            at_risk = state.at_risk
            if isinstance(risk_set, ExposureRiskSet) and equation.step.is_node:
                at_risk = risk_set.weights * at_risk
                risk_set.record_offsets(
                    equation.step,
                    self._compute_offsets(equation, state.residuals, task, is_in_equation=False),
                    self._compute_offsets(equation, state.residuals, task),
                )
            return StepSolution(state.coefficients, at_risk, converged, state, is_terminal)

        converged = solve_process(steps, risk_set, solve_step).converged
        states = [item.state for item in solved]
        is_saturated = solved[-1].status == proximal.SATURATED
        coefficients = np.array([state.coefficients for state in states])
        derivatives = np.array([state.derivatives for state in states])
        lasso = LassoSolution(task.alpha, coefficients, derivatives)
        return PenalizedSolution(states, converged, is_saturated, lasso)

    def _solve_lasso(
        self, steps: list[Step], task: _Task, start: LassoSolution | None
    ) -> PenalizedSolution:
        """Start each step from its row of `start`, or else from the previous node."""

        def solve_level(equation: Equation, node: ProximalState | None) -> _Solved:
            k = equation.step_index
            if start is not None and k < len(start.coefficients):
                return self._minimize_loss(
                    equation, start.coefficients[k], task, start.derivatives[k]
                )
            return self._minimize_loss(equation, node and node.coefficients, task)

        return self._solve_steps(steps, task, solve_level)

    def _solve_guided(
        self, steps: list[Step], task: _Task, guides: list[ProximalState]
    ) -> PenalizedSolution:
        """Start each step from its guide, with any coefficient that is larger at a nearby node."""

        def solve_level(equation: Equation, node: ProximalState | None) -> _Solved:
            k = equation.step_index
            if k >= len(guides) or not self._has_events_above(guides[k], task):
                return self._minimize_loss(
                    equation, None if node is None else node.coefficients, task
                )
            # A first step has few rows below it, so it uses all the low nodes.
            low_nodes = (
                guide
                for step, guide in zip(self._low_steps, guides, strict=False)
                if step.is_node and self._has_events_above(guide, task)
            )
            start = guides[k].coefficients
            for other in low_nodes if node is None else [node]:
                is_larger = np.abs(other.coefficients) > np.abs(start)
                is_larger[: self.columns.unpenalized_count] = False
                start = np.where(is_larger, other.coefficients, start)
            return self._minimize_loss(equation, start, task, guides[k].derivatives)

        return self._solve_steps(steps, task, solve_level)

    def _has_events_above(self, state: ProximalState, task: _Task) -> bool:
        return bool(state.at_risk @ task.event_weights > MIN_EVENT_WEIGHT)

    def _minimize_loss(
        self, equation: Equation, start: Array | None, task: _Task, derivatives: Array | None = None
    ) -> _Solved:
        design = self.columns.design
        k = equation.step_index
        level = equation.step.level
        coefficients = np.zeros(len(design)) if start is None else start
        if start is None and self.columns.constant_value:
            coefficients[0] = find_order_statistic(self.outcome, level) / design[0, 0]
        loss = proximal.Loss(
            design=design,
            max_column_norm=self.columns.max_norm,
            outcome=self.outcome,
            slope=equation.slope,
            target=equation.target,
            kernel_parameters=KERNELS[self.options.kernel].parameters,
            bandwidth=self.bandwidths[k],
            radius=task.radius,
            taper_offsets=self.taper_offsets,
        )
        shape = PENALTIES[task.penalty]
        taper_unit = task.alpha * self.factors.shrinkage[k] * self.scales[k]
        penalty = proximal.Penalty(
            unpenalized_count=self.columns.unpenalized_count,
            strength=task.alpha * self.factors.strength[k],
            taper_start=shape.taper_start * taper_unit,
            taper_end=shape.taper_end * taper_unit,
        )
        # A gradient of this size changes the solution by about `tol` standard errors.
        tolerance = task.tolerance_multiplier * self.options.tol
        tolerance *= math.sqrt(level * (1 - level) / self.effective_nobs)
        tolerance = max(float(tolerance), proximal.MIN_TOLERANCE)
        state = proximal.create_state(coefficients, len(self.outcome), derivatives)
        max_steps = int(self.options.maxiter)
        if self.exposure is None:
            status = proximal.minimize(loss, penalty, state, tolerance, max_steps, task.max_nonzero)
            return _Solved(state, status)

        def solve_frozen(frozen: Equation) -> Array:
            nonlocal status
            frozen_loss = loss._replace(target=frozen.target.astype(np.float32))
            status = proximal.minimize(
                frozen_loss, penalty, state, tolerance, max_steps, task.max_nonzero
            )
            return self._compute_offsets(equation, state.residuals, task)

        (columns,) = coefficients.nonzero()
        residuals = self.outcome - coefficients[columns] @ design[columns]
        offsets = self._compute_offsets(equation, residuals, task)
        # The norm of the targets' changes is about that of their sum with a standardized column.
        offset_tolerance = _OFFSET_TOLERANCE_MULTIPLIER * tolerance * len(residuals)
        converged = solve_offsets(equation, offsets, solve_frozen, offset_tolerance).converged
        return _Solved(state, status or (proximal.CONVERGED if converged else proximal.STEP_LIMIT))

    def _compute_offsets(
        self, equation: Equation, residuals: Array, task: _Task, *, is_in_equation: bool = True
    ) -> Array:
        """Return the rows' weighted offsets in `equation`, or else those at its node."""
        assert self.exposure is not None
        residuals = residuals.astype(np.float32)
        bandwidth = self.bandwidths[equation.step_index]
        step = equation.step if is_in_equation else None
        return task.weights * self.exposure.compute_offsets(residuals, bandwidth, step)

    def _estimate_scales(self, distribution: OutcomeDistribution) -> None:
        """Set each step's scale and bandwidth, from the pilot lasso."""
        # He, Pan, Tan and Zhou's rate for sparse fits, 0.5 (log p / n) ** (1 / 4).
        min_scale = max(_MIN_RESIDUAL_SCALE, distribution.rounding_error)
        rule = BandwidthRule(distribution, 0.5 * math.sqrt(self.noise_level), 1, min_scale)
        task = self._pilot_task
        kernel = KERNELS[self.options.kernel]
        node_spread = rule.estimate_global_spread(self.outcome)
        node_level = None
        estimate_spread = rule.estimate_local_spread
        if self.exposure is not None:
            estimate_spread = LocalHazard(rule, self.exposure).estimate_spread

        def solve_level(equation: Equation, state: ProximalState | None) -> _Solved:
            nonlocal node_spread, node_level
            k, step = equation[:2]
            spread = node_spread
            fitted_level = node_level
            for _ in range(_MAX_PILOT_FITS):  # repeated at the first step, and if the spread halves
                previous_scale = math.inf if state is None else spread.scale
                if state is not None and self._has_events_above(state, task):
                    residuals = state.residuals.astype(np.float32)
                    spread = estimate_spread(residuals, step.level, spread, fitted_level)
                self.scales[k] = spread.size
                self.bandwidths[k] = rule.compute_bandwidth(spread) / kernel.standard_deviation
                solved = self._minimize_loss(equation, state and state.coefficients, task)
                state = solved.state
                fitted_level = None
                if spread.scale > previous_scale / 2 and not spread.spans_gap:
                    break
            if step.is_node:
                node_spread = spread
                node_level = step.level
            return solved

        self._solve_steps(self._guide_steps, task, solve_level, may_terminate=False)
