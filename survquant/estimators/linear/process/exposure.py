"""The rows at risk under delayed entry and competing risks.

A row's at-risk fraction is ``m_i R_i + O_i``. The mask m_i is zero for a row with a competing
event, and the offset O_i is such a row's weight, minus the fraction of any row that has not yet
entered. The solvers handle the first term, whose loss is convex, and a fixed-point iteration the
second. Residuals are float32, in outcome scales.
"""

import math
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature
from survquant.data.sample import Sample
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.process.competing import CompetingRows
from survquant.estimators.linear.process.driver import Equation, SummedRiskSet
from survquant.estimators.linear.process.grid import Step
from survquant.solvers.kernels import Kernel, fill_at_risk

EXPOSURE_FEATURES = frozenset(
    {CensoringFeature.ONE_SIDED, CensoringFeature.DELAYED_ENTRY, CensoringFeature.COMPETING_RISKS}
)
_MIN_REGULAR_EVENTS = 16  # heuristic: with fewer, the point masses are used for scales too
_MIN_EXPONENT = -30  # prevents subnormal numbers, which are slow
_MAX_ORIGIN_EXPONENT = -1e-3  # prevents a division by zero where a fit is at or below the origin
# The two-point Gauss-Laguerre rule, as (node, weight).
_TAIL_QUADRATURE = tuple((2 + sign * 2**0.5, (2 - sign * 2**0.5) / 4) for sign in (-1, 1))
_MAX_ITERATIONS = 200  # of the fixed point; one to four are usual, and 40 occur at a first node
_MAX_EXTRAPOLATION = 3  # heuristic, in steps of the fixed point; exact for a contraction by 3/4


def has_exposure(sample: Sample) -> bool:
    """Return whether the sample has delayed entry or competing risks."""
    return sample.censoring.entry is not None or sample.censoring.cause is not None


def find_competing(sample: Sample) -> Array:
    """Return which rows have a competing event."""
    return ~(sample.censoring.is_censored | sample.status)


def compute_entry_times(outcome: OutcomeDistribution) -> Array | None:
    """Return the time from which each row is at risk, or None if that is the origin for all."""
    sample = outcome.sample
    entry = sample.censoring.entry
    if entry is None or not outcome.has_ties:
        return entry
    # A tied outcome stands for the interval that rounds to it. A row that enters at that value
    # cannot fail in the interval, so it is at risk from the interval's end.
    tolerance = 1e-9 * outcome.scale
    codes = np.searchsorted(outcome.values, entry - tolerance).clip(max=len(outcome.values) - 1)
    is_tied = np.abs(outcome.values[codes] - entry) <= tolerance
    shifts = is_tied * outcome.resolutions[codes] * (outcome.scale / 2)
    return np.minimum(entry + shifts, sample.endog)


def find_origin(sample: Sample) -> float | None:
    """Return the time before which no row can fail: a landmark, or zero for unlogged durations."""
    if sample.outcome_info.landmark is not None:
        return sample.outcome_info.landmark
    entry = sample.censoring.entry
    assert entry is not None
    is_positive = min(sample.endog.min(), entry.min(where=np.isfinite(entry), initial=0)) >= 0
    return 0.0 if is_positive and not is_logged(sample.endog_name) else None


def is_logged(endog_name: str) -> bool:
    """Return whether the outcome is a call of a log function, whatever its column's name."""
    return re.search(r"\blog\w*\(", endog_name) is not None


@dataclass(frozen=True, eq=False)
class Exposure:
    """When each of some rows is at risk."""

    kernel: Kernel
    status: Array
    is_regular_event: Array  # outside isolated point masses, which say nothing about densities
    mask: Array  # m_i
    durations: Array | None  # from entry to exit; None if every row enters at the origin
    lifetimes: Array | None  # from the origin to the exit, under delayed entry with a finite origin
    competing: CompetingRows | None
    # From the origin to the first node, the density is proportional to exp(time / tail_scale).
    tail_scale: float = math.nan

    @classmethod
    def from_outcome(cls, outcome: OutcomeDistribution, kernel: Kernel, covariates: Array) -> Self:
        """Build the sample's exposure, given the Cox models' standardized float32 `covariates`."""
        sample = outcome.sample
        entry = compute_entry_times(outcome)
        is_competing = find_competing(sample)
        competing = None
        if is_competing.any():
            competing = CompetingRows.from_outcome(outcome, entry, is_competing, covariates)
        durations = lifetimes = None
        if entry is not None:
            durations = ((sample.endog - entry) / outcome.scale).astype(np.float32)
            if (origin := find_origin(sample)) is not None:
                lifetimes = ((sample.endog - origin) / outcome.scale).astype(np.float32)
        is_regular = sample.status.copy()
        for rows in outcome.isolated_point_masses:
            is_regular[rows] = False
        if np.count_nonzero(is_regular) < _MIN_REGULAR_EVENTS:
            is_regular = sample.status
        mask = (~is_competing).astype(np.float32)
        return cls(kernel, sample.status, is_regular, mask, durations, lifetimes, competing)

    def refit_weighted(self, weights: Array) -> Self:
        """Return the whole sample's exposure, with its Cox models fitted under `weights`."""
        if self.competing is None:
            return self
        return replace(self, competing=self.competing.refit_weighted(weights))

    def select_rows(self, rows: Array | slice) -> Exposure:
        """Return the exposure of `rows` of the whole sample."""
        return Exposure(
            self.kernel,
            self.status[rows],
            self.is_regular_event[rows],
            self.mask[rows],
            None if self.durations is None else self.durations[rows],
            None if self.lifetimes is None else self.lifetimes[rows],
            self.competing and self.competing.select_rows(rows),
            self.tail_scale,
        )

    def has_tail(self, step: Step) -> bool:
        """Return whether `step` starts from level zero, and so integrates the exponential tail."""
        return self.durations is not None and not step.hazard

    def compute_above(self, residuals: Array, bandwidth: float) -> Array:
        """Return the smoothed indicators of positive `residuals`."""
        fractions = np.empty_like(residuals)
        fill_at_risk(self.kernel.parameters, residuals, bandwidth, fractions)
        return fractions

    def compute_offsets(
        self, residuals: Array, bandwidth: float, step: Step | None = None
    ) -> Array:
        """Return O_i, or with `step` the offsets in its equation, which differ if it has a tail."""
        if step is not None and self.has_tail(step):
            above = self.compute_above(residuals, bandwidth)
            return self.compute_tail_at_risk(residuals, above, step.level) - self.mask * above
        if self.durations is None:
            offsets = np.zeros(len(residuals), np.float32)
        else:
            offsets = self.compute_above(residuals - self.durations, bandwidth)
            np.negative(offsets, out=offsets)
        if (competing := self.competing) is not None:
            weights = competing.compute_weights(competing.compute_fitted(residuals))
            if self.durations is not None:
                weights += offsets.take(competing.indices)
            offsets[competing.indices] = weights
        return offsets

    def compute_entry_fractions(self, residuals: Array) -> Array:
        """Return the fraction of the first node's level that precedes each row's entry."""
        origin_terms = self._compute_origin_terms(residuals)
        return self._compute_tail_fractions(residuals - self.durations, origin_terms)

    def compute_tail_shifts(self, residuals: Array, ratio: float) -> Array:
        """Return the change in each quantile if the first node's level is multiplied by `ratio`."""
        if (origin_terms := self._compute_origin_terms(residuals)) is None:
            return np.full_like(residuals, self.tail_scale * math.log(ratio))
        return self.tail_scale * np.log1p((ratio - 1) * (1 - origin_terms))

    def compute_tail_at_risk(self, residuals: Array, above: Array, level: float) -> Array:
        """Return the cumulative hazards at the first node, in units of ``level / (1 - level)``.

        A row that is observed from the level u to the level v has the hazard (v - u) / (1 - v) if
        it has not failed by then, whose expectation is its probability of failing.
        """
        origin_terms = self._compute_origin_terms(residuals)
        exit_fractions = self._compute_tail_fractions(residuals * self.mask, origin_terms)
        entry_fractions = self._compute_tail_fractions(residuals - self.durations, origin_terms)
        at_risk = exit_fractions - entry_fractions
        at_risk *= (1 - level) / (1 - level * exit_fractions)
        at_risk *= np.maximum(above, ~self.status)
        if (competing := self.competing) is not None:
            totals = at_risk.take(competing.indices) - 1  # plus the weights' mean over the tail
            for node, weight in _TAIL_QUADRATURE:
                shifted = residuals - self.compute_tail_shifts(residuals, math.exp(-node))
                totals += weight * competing.compute_weights(competing.compute_fitted(shifted))
            at_risk[competing.indices] = np.maximum(totals, 0)
        return at_risk

    def iter_hazards(
        self,
        steps: Sequence[Step],
        residuals: Array,
        bandwidths: Sequence[float],
        outputs: Container[int] | None = None,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the unweighted a_i and d_i F_i, given the (steps, rows) `residuals`.

        `outputs` are the indices of the steps to yield; by default all.
        """
        node_hazards = node_at_risk = np.zeros_like(self.mask)
        for k, (step, bandwidth) in enumerate(zip(steps, bandwidths, strict=True)):
            above = self.compute_above(residuals[k], bandwidth)
            at_risk = self.compute_offsets(residuals[k], bandwidth)
            at_risk += above if self.competing is None else self.mask * above
            hazards = node_hazards + step.hazard * node_at_risk
            if self.has_tail(step):
                tail_at_risk = self.compute_tail_at_risk(residuals[k], above, step.level)
                hazards += step.implicit_hazard * (tail_at_risk - at_risk)
            if outputs is None or k in outputs:
                yield hazards + step.implicit_hazard * at_risk, self.status * (1 - above)
            if step.is_node:
                node_hazards, node_at_risk = hazards, at_risk

    def _compute_origin_terms(self, residuals: Array) -> Array | None:
        """Return ``exp((origin - fitted) / s)``, or None if the origin is at minus infinity."""
        if self.lifetimes is None:
            return None
        return _exponentiate((residuals - self.lifetimes) / self.tail_scale, _MAX_ORIGIN_EXPONENT)

    def _compute_tail_fractions(self, residuals: Array, origin_terms: Array | None) -> Array:
        """Return the distribution function at `residuals`, relative to its value at zero."""
        terms = _exponentiate(residuals / self.tail_scale, 0)
        if origin_terms is None:
            return terms
        return np.maximum(terms - origin_terms, 0) / (1 - origin_terms)


def _exponentiate(exponents: Array, maximum: float) -> Array:
    """Overwrite `exponents` with their exponentials, after clipping them."""
    np.maximum(exponents, _MIN_EXPONENT, out=exponents)
    return np.exp(np.minimum(exponents, maximum, out=exponents), out=exponents)


class _NodeOffsets(NamedTuple):
    level: float
    offsets: Array


class ExposureRiskSet(SummedRiskSet):
    """The recursion with offsets. Arrays are weighted, and are rows or their sums over the design.

    `build_equation` omits the offsets of its own step, which `solve_offsets` adds.
    """

    def __init__(self, event_sums: Array, row_sums: Array) -> None:
        super().__init__(event_sums, row_sums)
        self._nodes: list[_NodeOffsets] = []
        self._tail_hazard: Array | None = None

    def record_offsets(self, step: Step, offsets: Array, step_offsets: Array) -> None:
        """Store a solved node's O_i, and the offsets in its equation, before `advance_node`."""
        self._nodes = [*self._nodes[-1:], _NodeOffsets(step.level, offsets)]
        if not step.hazard:
            self._tail_hazard = step.implicit_hazard * (step_offsets - offsets)

    def advance_node(self, equation: Equation, at_risk: Array) -> None:
        super().advance_node(equation, at_risk + self._nodes[-1].offsets)
        if self._tail_hazard is not None:
            self._node_hazard = self._node_hazard + self._tail_hazard
            self._tail_hazard = None

    def predict_offsets(self, level: float) -> Array:
        """Extrapolate the last two nodes' offsets, in the log of the cumulative hazard."""
        earlier, last = self._nodes[0], self._nodes[-1]
        if earlier is last:
            return last.offsets
        low, middle, high = (math.log(-math.log1p(-q)) for q in (earlier.level, last.level, level))
        return last.offsets + (high - middle) / (middle - low) * (last.offsets - earlier.offsets)


class FixedPoint(NamedTuple):
    """The offsets at a solution."""

    offsets: Array
    converged: Array  # for each draw: whether they are those with which it was solved


def solve_offsets(
    equation: Equation,
    offsets: Array,
    solve_equation: Callable[[Equation], Array],
    tolerance: float,
) -> FixedPoint:
    """Iterate from `offsets` until the target's norm changes by less than `tolerance`.

    `solve_equation` returns the offsets at its solution. Each draw is accelerated by Anderson's
    method of depth one, which also damps an oscillation.
    """
    implicit_hazard = equation.step.implicit_hazard
    max_squares = (tolerance / implicit_hazard) ** 2
    previous: tuple[Array, Array] | None = None
    for _ in range(_MAX_ITERATIONS):
        target = equation.target + implicit_hazard * offsets
        updated = solve_equation(equation._replace(target=target))
        errors = updated - offsets
        converged = np.vecdot(errors, errors) <= max_squares
        if converged.all():
            break
        offsets = updated
        if previous is not None:
            changes = errors - previous[1]
            mixing = np.vecdot(errors, changes) / (np.vecdot(changes, changes) + 1e-30)
            mixing = np.maximum(mixing, -_MAX_EXTRAPOLATION) * ((mixing < 1) & ~converged)
            offsets = updated - mixing[..., None] * (updated - previous[0])
        previous = updated, errors
    return FixedPoint(updated, converged)
