"""The local polynomial Kaplan-Meier estimator: Kong, Linton and Xia's equations (5) and (6).

Rows are sorted by outcome, with events first at ties. Processing them one at a time gives the usual
estimator for both the outcome and the censoring time, because the factors of tied rows telescope.
"""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled, estimate_pass_cost, is_interrupted
from survquant.core.typing import Array
from survquant.smoothing.cells import Grouping
from survquant.smoothing.covariates import SortedRows
from survquant.smoothing.polynomial import (
    Polynomial,
    build_window_design,
    factorize_gram,
    fill_equivalent_kernel,
    solve_forward,
)
from survquant.smoothing.windows import Windows, gather_rows
from survquant.solvers.columns import Indicators

LEVEL_TOLERANCE = 1e-12  # rounding error in a product of survival factors

type _Buffers = tuple[Array, Array, Array, Array]


class CurveProblem(NamedTuple):
    """The data of one Kaplan-Meier curve for each window."""

    rows: SortedRows
    row_weights: Array
    polynomial: Polynomial
    windows: Windows

    def select_windows(self, block: slice) -> tuple[CurveProblem, Array]:
        """Return the problem of some windows with only the rows near them, and their indices."""
        windows = self.windows.take(block)
        indices = windows.find_nearby_rows(self.rows.variables)
        rows = self.rows.take(indices)
        return CurveProblem(rows, self.row_weights[indices], self.polynomial, windows), indices


class EventHistory(NamedTuple):
    """The entry and the kind of event of each sorted row."""

    entry: Array  # minus infinity for the origin
    is_competing: Array
    late_rows: Array  # the indices of the finite entries, from the latest to the earliest

    @classmethod
    def from_rows(cls, entry: Array, is_competing: Array) -> EventHistory:
        """Order the rows that enter after the origin."""
        late_rows = np.flatnonzero(entry > -np.inf)
        return cls(entry, is_competing, late_rows[np.argsort(-entry[late_rows], kind="stable")])

    def take(self, indices: Array) -> EventHistory:
        """Return the rows `indices`."""
        return self.from_rows(self.entry[indices], self.is_competing[indices])


class CurveDetails(NamedTuple):
    """What limits each curve's identification; NaN where a field does not apply."""

    start_time: Array  # the earliest entry; the curve is conditional on survival to it
    # The curve is not identified from this time, at which its risk set becomes empty before later
    # rows enter. It is minus infinity if those are most of the rows.
    end_time: Array
    small_risk_set_time: Array  # the last time with few rows at risk, before most rows enter
    max_incidence: Array


class FollowUpRule(NamedTuple):
    """The level at whose quantile rows are truncated, and four fields of `SurvivalSettings`."""

    truncation_level: float
    min_censoring_survival: float
    min_at_risk_count: int
    reliable_censoring_survival: float
    pilot_censoring_survival: float


class FollowUp(NamedTuple):
    """The limits of identification, for each window, row or point."""

    max_identified_level: Array
    end_time: Array
    max_pilot_time: Array  # at which G falls to `pilot_censoring_survival`
    max_pilot_level: Array  # the level of that time

    @classmethod
    def from_uncensored(cls, count: int) -> FollowUp:
        """Return `count` unlimited follow-ups."""
        return cls(np.ones(count), np.full(count, np.inf), np.full(count, np.inf), np.ones(count))


@compiled
def _estimate_window_cost(problem: CurveProblem) -> int:
    return estimate_pass_cost(len(problem.row_weights), len(problem.polynomial.parents) ** 2)


@compiled
def _allocate_buffers(problem: CurveProblem) -> _Buffers:
    n, size = len(problem.row_weights), len(problem.polynomial.parents)
    return np.empty(n, np.int64), np.empty(n), np.empty(n + 1), np.empty(n * size)


@compiled
def _build_risk_sets(
    problem: CurveProblem, j: int, buffers: _Buffers
) -> tuple[Array, Array, Array]:
    """Return window j's rows of positive weight B, those weights, and their reverse cumsum."""
    rows, row_weights, polynomial, windows = problem
    indices, weights, at_risk, design = buffers
    count = gather_rows(rows, row_weights, windows, j, indices, weights)
    size = len(polynomial.parents)
    if size > 1:
        center, half_widths = windows.centers[j], windows.half_widths[j]
        no_indicators = Indicators(0, 0, indices[:0])
        columns, _ = build_window_design(
            rows.variables, indices[:count], center, half_widths, polynomial, no_indicators, design
        )
        cholesky, intercept, kernel = np.empty((size, size)), np.zeros(size), at_risk
        intercept[0] = 1.0
        factorize_gram(columns, weights, kernel, cholesky)
        solve_forward(cholesky, polynomial.is_required, intercept)
        fill_equivalent_kernel(columns, cholesky, intercept, kernel)
        kept_count = 0
        for k in range(count):
            indices[kept_count], weights[kept_count] = indices[k], weights[k] * kernel[k]
            kept_count += weights[kept_count] > 0
        count = kept_count
    at_risk[count] = 0.0
    for k in range(count - 1, -1, -1):
        at_risk[k] = at_risk[k + 1] + weights[k]
    return indices[:count], weights[:count], at_risk


@compiled
def _list_entries(
    history: EventHistory, indices: Array, weights: Array, entries: Array, pending: Array
) -> int:
    """Write a window's finite `entries` in descending order; return their count.

    `pending[m]` is the total weight of the first m of them.
    """
    pending[0] = 0.0
    if len(history.late_rows) == 0:
        return 0
    row_weights = np.zeros(len(history.entry))
    for k in range(len(indices)):
        row_weights[indices[k]] = weights[k]
    count = 0
    for i in history.late_rows:
        entries[count], pending[count + 1] = history.entry[i], pending[count] + row_weights[i]
        count += row_weights[i] > 0
    return count


@compiled
def fill_survival_curves(
    problem: CurveProblem,
    history: EventHistory,
    min_at_risk_count: int,
    times: Array,
    levels: Array,
    curves: Array,
    quantiles: Array,
    details: CurveDetails,
    window_weights: Array,
) -> None:
    """Write each window's survival at sorted `times` and quantiles at sorted `levels`, if known.

    A curve is the probability of no event yet, plus the incidence of the competing causes. The
    rows' weights go in the (windows, rows) `window_weights`, unless it has no column.
    """
    rows, buffers = problem.rows, _allocate_buffers(problem)
    entries, pending = np.empty(len(history.entry)), np.empty(len(history.entry) + 1)
    min_factor = 1 - 1 / min_at_risk_count - LEVEL_TOLERANCE
    for j in range(len(curves)):
        if is_interrupted(j, _estimate_window_cost(problem) + len(times)):
            return
        indices, weights, remaining = _build_risk_sets(problem, j, buffers)
        count = len(indices)
        if count == 0:
            continue
        for k in range(min(count, window_weights.shape[1])):
            window_weights[j, indices[k]] = weights[k]
        pending_count = _list_entries(history, indices, weights, entries, pending)
        details.start_time[j] = entries[count - 1] if pending_count == count else -np.inf
        survival, competing, time_index, level_index = 1.0, 0.0, 0, 0
        for k in range(count):
            outcome, is_event = rows.outcome[indices[k]], not rows.is_censored[indices[k]]
            while time_index < len(times) and times[time_index] < outcome:
                curves[j, time_index] = survival + competing
                time_index += 1
            while pending_count and entries[pending_count - 1] < outcome:
                pending_count -= 1
            is_last_at_risk = count - k - pending_count == 1
            others = 0.0 if is_last_at_risk else max(remaining[k + 1] - pending[pending_count], 0.0)
            factor = others / (others + weights[k]) if is_event else 1.0
            competing += survival * (1 - factor) * history.is_competing[indices[k]]
            survival *= factor
            if pending_count:
                is_early = 2 * pending_count > count
                is_empty = is_last_at_risk and (is_event or entries[pending_count - 1] > outcome)
                if is_empty and np.isnan(details.end_time[j]):
                    details.end_time[j] = -np.inf if is_early else outcome
                if is_early and (is_empty or factor < min_factor):
                    details.small_risk_set_time[j] = outcome
            while (
                level_index < len(levels)
                and survival + competing <= 1 - levels[level_index] + LEVEL_TOLERANCE
            ):
                quantiles[j, level_index] = outcome
                level_index += 1
        details.max_incidence[j] = 1 - survival - competing
        for k in range(time_index, len(times)):
            if survival == 0 or times[k] == rows.outcome[indices[-1]]:
                curves[j, k] = survival + competing


@compiled
def fill_censoring_weights(
    problem: CurveProblem,
    grouping: Grouping,
    rule: FollowUpRule,
    follow_up: FollowUp,
    inverse_probabilities: Array,
    truncated_times: Array,
) -> None:
    """Write each window's `follow_up`, and the last two arguments for its members in `grouping`.

    A row is followed to L, the earlier of the end of follow-up and the quantile at the truncation
    level. Its time is t = min(Y, L), and its weight 1 / G(t-), or zero if it is censored before L.
    """
    rows, buffers = problem.rows, _allocate_buffers(problem)
    censoring_curve = np.ones(len(rows.outcome) + 1)
    for j in range(len(follow_up.end_time)):
        if is_interrupted(j, _estimate_window_cost(problem)):
            return
        indices, _, at_risk = _build_risk_sets(problem, j, buffers)
        survival, censoring_survival = 1.0, 1.0
        max_level, end_time, limit = 0.0, np.inf, np.inf
        max_pilot_level, max_pilot_time = 0.0, np.inf
        for k in range(len(indices)):
            factor, is_censored = at_risk[k + 1] / at_risk[k], rows.is_censored[indices[k]]
            censoring_survival *= factor if is_censored else 1.0
            survival *= 1.0 if is_censored else factor
            censoring_curve[k + 1] = censoring_survival
            if censoring_survival <= rule.pilot_censoring_survival + LEVEL_TOLERANCE:
                max_pilot_time = min(max_pilot_time, rows.outcome[indices[k]])
            else:
                max_pilot_level = 1 - survival + LEVEL_TOLERANCE
            if censoring_survival < rule.min_censoring_survival:
                end_time = rows.outcome[indices[k]]
                break
            if (
                len(indices) - k >= rule.min_at_risk_count
                or censoring_survival >= rule.reliable_censoring_survival
            ):
                max_level = 1 - survival + LEVEL_TOLERANCE
            if limit == np.inf and survival <= 1 - rule.truncation_level + LEVEL_TOLERANCE:
                limit = rows.outcome[indices[k]]
        follow_up.max_identified_level[j], follow_up.end_time[j] = max_level, end_time
        follow_up.max_pilot_time[j], follow_up.max_pilot_level[j] = max_pilot_time, max_pilot_level
        limit, k = min(limit, end_time), 0
        for i in grouping.members[grouping.offsets[j] : grouping.offsets[j + 1]]:
            truncated_times[i] = min(rows.outcome[i], limit)
            while k < len(indices) and rows.outcome[indices[k]] < truncated_times[i]:
                k += 1
            is_observed = rows.outcome[i] >= limit or not rows.is_censored[i]
            inverse_probabilities[i] = 1 / censoring_curve[k] if is_observed else 0.0


@compiled
def add_censoring_influence(
    problem: CurveProblem, grouping: Grouping, truncated_times: Array, scores: Array, total: Array
) -> None:
    """Add sum_i scores_i g_ik to `total[k]`, where g_ik = d log G_i(t_i-) / d log weight_k."""
    rows, buffers, members = problem.rows, _allocate_buffers(problem), grouping.members
    column_count = scores.shape[1]
    # Sums of the scores of members whose time t_i is later than the current row's, and of the
    # other members' scores times the hazard term at t_i.
    later_scores, earlier_terms = np.empty(column_count), np.empty(column_count)
    for j in range(len(grouping.offsets) - 1):
        if is_interrupted(j, _estimate_window_cost(problem) + scores.size):
            return
        member, stop = grouping.offsets[j], grouping.offsets[j + 1]
        later_scores[:], earlier_terms[:] = 0.0, 0.0
        low, high = column_count, 0  # the range of nonzero columns, which is short for a curve
        for i in members[member:stop]:
            for column in range(column_count):
                if scores[i, column] != 0:
                    later_scores[column] += scores[i, column]
                    low, high = min(low, column), max(high, column + 1)
        if high == 0:
            continue
        indices, weights, at_risk = _build_risk_sets(problem, j, buffers)
        columns, hazard_term = range(np.uint64(low), np.uint64(high)), 0.0
        for k in range(len(indices)):
            i = indices[k]
            while member < stop and truncated_times[members[member]] <= rows.outcome[i]:
                for column in columns:
                    later_scores[column] -= scores[members[member], column]
                    earlier_terms[column] += hazard_term * scores[members[member], column]
                member += 1
            derivative = hazard_term if member < stop else 0.0
            if member < stop and rows.is_censored[i]:
                derivative -= 1 / at_risk[k]
                hazard_term += 1 / at_risk[k + 1] - 1 / at_risk[k]
            for column in columns:
                term = earlier_terms[column] + derivative * later_scores[column]
                total[i, column] += weights[k] * term
