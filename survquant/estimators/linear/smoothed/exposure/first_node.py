"""The first node of the process under delayed entry.

Few rows are at risk at the lowest levels, so the process starts at the lowest node that has enough
events below it. An exponential tail stands for the failures that precede each row's entry.
"""

import math
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.distributions import find_order_statistic
from survquant.core.errors import IdentificationError
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.estimators.linear.bandwidth import Spread
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.process.exposure import Exposure
from survquant.estimators.linear.process.grid import IMPLICIT_START_RULE, build_steps
from survquant.estimators.linear.process.local_hazard import LocalHazard
from survquant.estimators.linear.process.tail import TailLikelihood
from survquant.estimators.linear.smoothed.exposure.solver import ExposureSolver
from survquant.solvers.smooth import SmoothState

# Heuristics, whose coverage benchmarks/exposure_coverage.py measures. A first node needs this many
# expected events, if all rows were like those of the least observed direction.
_MIN_EVENTS = 5
_MIN_EVENTS_PER_COLUMN = 2
_MAX_FIRST_LEVEL = 0.25
# A quantile below every entry is a trivial root, so the iteration starts from at least this level.
_START_LEVEL = 0.1
# A row enters early if at most this fraction of the first node's level precedes its entry. Each
# coefficient needs one such effective row.
_MAX_EARLY_FRACTION = 0.15
_MIN_FRACTION = 1e-4  # rows with a smaller at-risk fraction are skipped
_MAX_PILOT_FITS = 6  # at one level
_PILOT_TOLERANCE_MULTIPLIER = 50
_MAX_PILOT_CHANGE = 0.2  # of the fitted quantiles in the last pilot fit, in the log of the level


class FirstNode(NamedTuple):
    """An approximate solution at the first node."""

    level: float
    state: SmoothState
    offsets: Array  # as summed by `ExposureSolver`
    spread: Spread
    exposure: Exposure  # with its tail scale


class FirstNodeSearch:
    """Pilot fits under the sample's own weights. They set the tail scale of `equations`."""

    def __init__(self, equations: ExposureSolver, hazard: LocalHazard, origin_residuals: Array):
        self.equations = equations
        self.hazard = hazard
        self.origin_residuals = origin_residuals
        self.sample = hazard.rule.outcome.sample
        self.min_count = _MIN_EVENTS + _MIN_EVENTS_PER_COLUMN * hazard.rule.column_count

    def select_node(self, nodes: Array, spread: Spread) -> FirstNode:
        """Return the lowest of `nodes` with enough events, given an initial `spread`."""
        levels = nodes[: max(np.count_nonzero(nodes <= _MAX_FIRST_LEVEL), 1)].tolist()
        if (durations := self.hazard.exposure.durations) is None:
            return self._fit_pilots(levels[0], spread, None)
        last = len(levels) - 1
        lowest = min(sum(q * self.sample.effective_nobs < self.min_count for q in levels), last)
        index = min(max(sum(q < _START_LEVEL for q in levels), lowest), last)
        # The rows at risk from the origin give a lower bound on the events, without any fit.
        origin_count = self._count_rows(np.isposinf(durations))
        sufficient = sum(origin_count * q < self.min_count for q in levels)
        index = min(index, max(sufficient, lowest))
        node = self._fit_pilots(levels[index], spread, None)
        while True:
            if index >= sufficient or self._count_events(node, levels[index]) >= self.min_count:
                selected = self._find_lowest(node, levels, lowest, index)
            else:
                lowest = min(index + 1, last)
                selected = self._find_lowest(node, levels, lowest, last)
            if selected == index:
                return node
            node = self._fit_pilots(
                levels[selected], node.spread, node if selected < index else None
            )
            index = selected

    def _find_lowest(self, node: FirstNode, levels: list[float], low: int, high: int) -> int:
        """Return the first index from `low` to `high` that is predicted to have enough events."""
        while low < high:
            middle = (low + high) // 2
            if self._count_events(node, levels[middle]) >= self.min_count:
                high = middle
            else:
                low = middle + 1
        return high

    def _fit_pilots(self, level: float, spread: Spread, higher: FirstNode | None) -> FirstNode:
        """Update the scales and the fit in turn, from a `higher` node or from least squares."""
        equations = self.equations
        exposure = self.hazard.exposure
        (step,) = build_steps(np.array([level]), np.array([level]), IMPLICIT_START_RULE)
        equation = equations.risk_set.build_equation(0, step)
        has_tail = exposure.has_tail(step)
        if higher is None:
            state = equations.origin.copy()
            start_level = max(level, _START_LEVEL * has_tail)
            shift = find_order_statistic(self.origin_residuals, start_level)
            if has_tail:  # rows that are censored early can put that far below the events
                event_residuals = self.origin_residuals[exposure.status]
                shift = max(shift, find_order_statistic(event_residuals, start_level))
            residuals = self.origin_residuals - shift
            spread = self.hazard.estimate_spread(residuals, level, spread)
        else:
            state = higher.state
            shift = higher.exposure.compute_tail_shifts(
                state.residuals[0], level / higher.level
            ).mean()
            residuals = state.residuals[0] - shift
        first_step = shift * equations.solver.rows.unit_shift
        for attempt in range(_MAX_PILOT_FITS):
            bandwidth = self.hazard.compute_bandwidth(spread)
            if has_tail:
                tail = TailLikelihood(exposure, residuals, equations.weights[0], spread.size)
                exposure = replace(exposure, tail_scale=tail.estimate_scale())
                equations.exposures = [exposure]
            previous = state.coefficients[0] + first_step
            offsets = equations.sum_offsets(residuals[None], bandwidth, step)
            target = equation.target + step.implicit_hazard * offsets
            equations.solver.solve_equation(
                equation._replace(target=target),
                state,
                first_step,
                bandwidth,
                _PILOT_TOLERANCE_MULTIPLIER,
            )
            residuals = state.residuals[0]
            first_step = np.zeros(len(first_step))
            if attempt == 0:
                spread = self.hazard.estimate_spread(residuals, level, spread)
            change = math.dist(state.coefficients[0], previous)
            if not has_tail or (attempt and change < _compute_max_change(exposure, residuals)):
                break
        return FirstNode(level, state, offsets, spread, exposure)

    def _count_events(self, node: FirstNode, level: float) -> float:
        """Return the expected events below `level`, in the least observed direction."""
        exposure = node.exposure
        (residuals,) = node.state.residuals
        residuals = residuals - exposure.compute_tail_shifts(residuals, level / node.level)
        at_risk = exposure.compute_tail_at_risk(residuals, residuals > 0, level)
        return self._count_rows(at_risk) * level / (1 - level)

    def _count_rows(self, fractions: Array) -> float:
        """Return the effective sample size times the mean of `fractions` in its worst direction."""
        column_count = self.hazard.rule.column_count
        (rows,) = (fractions > _MIN_FRACTION).nonzero()
        if len(rows) < column_count:
            return 0.0
        gram = np.zeros((column_count, column_count))
        for block in iter_row_blocks(len(rows)):
            indices = rows[block]
            design = self.equations.solver.rows.design.take(indices, axis=0)
            factors = fractions.take(indices) * self.equations.weights[0].take(indices)
            gram += (design.T @ (design * factors[:, None]))[:column_count, :column_count]
        return np.linalg.eigvalsh(gram)[0] * self.sample.effective_nobs / self.sample.nobs


def _compute_max_change(exposure: Exposure, residuals: Array) -> float:
    """Return the change of the fitted quantiles below which the pilot fits end."""
    shifts = exposure.compute_tail_shifts(residuals, math.exp(-_MAX_PILOT_CHANGE))
    return -float(shifts.sum()) / len(shifts)


def validate_early_entry(fit: LevelFit, exposure: Exposure, residuals: Array) -> None:
    """Require rows that enter well below the first node's `fit`, for each coefficient."""
    is_early = exposure.compute_entry_fractions(residuals) < _MAX_EARLY_FRACTION
    sample = fit.sample
    # Follow-up may be shorter than the tail, so a row also counts if it is censored below the fit.
    exits = np.where(sample.censoring.is_censored, sample.endog.max(), sample.endog)
    censoring = replace(sample.censoring, recorded=exits, is_observed=is_early)
    early = replace(sample, censoring=censoring)
    counts = fit._replace(sample=early).count_events_above(sufficient_count=1)
    if terms := list(compress(sample.design.names, counts < 1)):
        assert censoring.entry is not None
        earliest_entry = censoring.entry.min()
        hint = f" The earliest entry is {earliest_entry:.6g}." * math.isfinite(earliest_entry)
        raise IdentificationError(
            f"The quantiles are not identified: for {format_list(terms, 10)}, too few rows enter "
            "before the first failures, so the failures that precede entry cannot be estimated. "
            "Set landmark= to a time by which some rows of every group have entered, which gives "
            f"the quantiles conditional on survival to that time.{hint}"
        )
