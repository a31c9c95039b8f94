"""Conditional Kaplan-Meier curves and quantiles of the user's outcome.

With competing risks the outcome is the time to the cause of interest, which is infinite after a
competing event. Its survival function is one minus the Aalen-Johansen cumulative incidence.
"""

from typing import NamedTuple

import numpy as np

from survquant.core.arrays import get_rounding_tolerance, iter_row_blocks
from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.data.censoring import Cause
from survquant.smoothing.covariates import LocalCovariates
from survquant.smoothing.windows import WINDOWS_PER_BLOCK
from survquant.survival.product_limit import (
    LEVEL_TOLERANCE,
    CurveDetails,
    EventHistory,
    fill_survival_curves,
)
from survquant.survival.strata import Stratification
from survquant.survival.variance import CurveRows, compute_curve_variances

_TABLE_COPIES = 4  # arrays of the result's size that exist at once
_WEIGHTS_PER_BLOCK = 2**22  # heuristic: 32 MB of the windows' weights, for standard errors


class CurveTable(NamedTuple):
    """Estimates at some points, which are NaN where they are not identified."""

    values: Array  # (points, times or levels)
    details: CurveDetails  # for each point
    se: Array  # like `values`, but without columns unless standard errors were requested
    df: Array  # (points, 1)


def predict_survival(
    stratification: Stratification, points: Array, times: Array, *, has_se: bool = False
) -> CurveTable:
    """Return the probabilities of exceeding `times`; NaN after follow-up ends."""
    times = stratification.sample.reflect_values(times)
    times = _round_to_outcomes(times, stratification.covariates.rows.outcome)
    if not stratification.sample.is_reflected:
        return _evaluate_curves(stratification, points, times, has_se=has_se)
    times = np.nextafter(times, -np.inf)  # P(T > t) = 1 - P(-T >= -t)
    table = _evaluate_curves(stratification, points, times, has_se=has_se)
    return table._replace(values=1 - table.values)


def predict_quantiles(stratification: Stratification, points: Array, levels: Array) -> CurveTable:
    """Return the quantiles at `levels`; NaN where follow-up ends first."""
    sample = stratification.sample
    if sample.is_reflected:  # where a quantile is not unique, the lowest of T is the highest of -T
        levels = sample.reflect_levels(levels) + 10 * LEVEL_TOLERANCE
    table = _evaluate_curves(stratification, points, levels, is_quantile=True)
    return table._replace(values=sample.reflect_values(table.values))


def _round_to_outcomes(times: Array, outcomes: Array) -> Array:
    """Replace each time that equals one of the sorted `outcomes` up to rounding error with it."""
    tolerance = get_rounding_tolerance(outcomes)
    nearest = outcomes[np.searchsorted(outcomes, times - tolerance).clip(max=len(outcomes) - 1)]
    return np.where(np.abs(nearest - times) <= tolerance, nearest, times)


def _build_event_history(covariates: LocalCovariates) -> EventHistory:
    """Return the entries and causes of the sorted rows."""
    censoring = covariates.sample.censoring
    outcomes = covariates.rows.outcome
    entry = np.full(len(outcomes), -np.inf)
    if censoring.entry is not None:
        entry = _round_to_outcomes(censoring.entry[covariates.order], outcomes)
        entry = np.minimum(entry, np.nextafter(outcomes, -np.inf))
    is_competing = np.zeros(len(outcomes), bool)
    if censoring.cause is not None:
        is_competing = censoring.cause[covariates.order] == Cause.COMPETING
    return EventHistory.from_rows(entry, is_competing)


def _select_curve_rows(
    covariates: LocalCovariates, history: EventHistory, indices: Array, weights: Array
) -> CurveRows:
    """Return those of the sorted rows `indices` whose `weights` are positive."""
    indices = indices[weights > 0]
    groups = covariates.sample.groups
    return CurveRows(
        entry=history.entry[indices],
        exit=covariates.rows.outcome[indices],
        is_event=~covariates.rows.is_censored[indices],
        is_competing=history.is_competing[indices],
        weights=weights[weights > 0],
        groups=None if groups is None else groups[covariates.order[indices]],
    )


def _evaluate_curves(
    stratification: Stratification,
    points: Array,
    arguments: Array,
    *,
    is_quantile: bool = False,
    has_se: bool = False,
) -> CurveTable:
    """Evaluate the right-censored survival function, or the quantile function, at `arguments`."""
    validate_memory(
        _TABLE_COPIES * (1 + has_se) * len(points) * len(arguments),
        f"A table of {len(points):,} rows by {len(arguments):,} times or levels",
        "Use fewer of them in each call.",
    )
    covariates, settings = stratification.covariates, stratification.settings
    distinct, columns = np.unique(arguments, return_inverse=True)
    times, levels = (distinct[:0], distinct) if is_quantile else (distinct, distinct[:0])
    table = np.full((len(points), len(arguments)), np.nan)
    point_se = np.full((len(points), len(arguments) * has_se), np.nan)
    point_df = np.full((len(points), 1), np.nan)
    point_details = np.full((len(CurveDetails._fields), len(points)), np.nan)
    in_range = np.flatnonzero(~covariates.find_out_of_range(points, settings.range_margin))
    row_budget = settings.compute_row_budget(covariates.sample.nobs)
    row_budget *= settings.survival_budget_factor
    history = _build_event_history(covariates)
    for cover in stratification.cover_points(points[in_range], row_budget):
        curves = np.full((len(cover.windows.centers), len(times)), np.nan)
        quantiles = np.full((len(curves), len(levels)), np.nan)
        details = np.full((len(point_details), len(curves)), np.nan)
        problem = cover.build_problem(covariates.sorted_weights)
        variances = np.full((len(curves), len(times) * has_se), np.nan)
        df = np.full((len(curves), 1), np.nan)
        block_size = WINDOWS_PER_BLOCK
        if has_se:
            block_size = min(block_size, 1 + _WEIGHTS_PER_BLOCK // len(problem.row_weights))
        for block in iter_row_blocks(len(curves), block_size):
            nearby, nearby_indices = problem.select_windows(block)
            row_indices = cover.stratum.row_indices[nearby_indices]
            window_weights = np.zeros((len(curves[block]), len(row_indices) * has_se))
            fill_survival_curves(
                problem=nearby,
                history=history.take(row_indices),
                min_at_risk_count=settings.min_at_risk_count,
                times=times,
                levels=levels,
                curves=curves[block],
                quantiles=quantiles[block],
                details=CurveDetails(*details[:, block]),
                window_weights=window_weights,
            )
            for j in np.flatnonzero(window_weights.any(axis=1)):
                rows = _select_curve_rows(covariates, history, row_indices, window_weights[j])
                variances[block][j], df[block][j] = compute_curve_variances(rows, times)
        values = (quantiles if is_quantile else curves)[:, columns]
        point_indices = in_range[cover.point_indices]
        table[point_indices] = values[cover.window_indices]
        point_details[:, point_indices] = details[:, cover.window_indices]
        if has_se:
            point_se[point_indices] = np.sqrt(variances[:, columns])[cover.window_indices]
            point_df[point_indices] = df[cover.window_indices]
    result = CurveTable(table, CurveDetails(*point_details), point_se, point_df)
    if covariates.sample.censoring.entry is not None:
        table[(table if is_quantile else arguments) >= result.details.end_time[:, None]] = np.nan
    if has_se:
        point_se[np.isnan(table)] = np.nan
    return result
