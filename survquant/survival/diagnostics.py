"""The reasons why Kaplan-Meier estimates are missing or unreliable."""

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.survival.kaplan_meier import CurveTable
from survquant.survival.strata import Stratification

# Heuristic: a curve starts late if the pooled cumulative hazard exceeds this at its earliest entry.
# Conditioning on that entry then moves its levels by about a tenth.
_MAX_HAZARD_BEFORE_ENTRY = 0.1


def diagnose_curves(
    stratification: Stratification, table: CurveTable, *, is_quantile: bool
) -> list[Diagnostic]:
    """Return a diagnostic for each reason that applies to some point of `table`."""
    details = table.details
    censoring = stratification.sample.censoring
    diagnostics = []

    def report_points(code: Code, mask: Array, **fields: float) -> None:
        if mask.any():
            counts = {"count": int(mask.sum()), "total_count": len(mask)}
            diagnostics.append(Diagnostic(code, values=counts | fields))

    def get_latest(times: Array, mask: Array) -> float:
        return float(times[mask].max(initial=-np.inf))

    is_missing = np.isnan(table.values).any(axis=1)
    if censoring.entry is not None:
        is_empty = is_missing & ~np.isnan(details.end_time)
        time = get_latest(np.fmax(details.small_risk_set_time, details.end_time), is_empty)
        report_points(Code.CURVE_RISK_SET_EMPTY, is_empty, time=time)
        is_missing &= ~is_empty
        is_small = ~is_empty & ~np.isnan(details.small_risk_set_time)
        report_points(
            Code.CURVE_RISK_SET_SMALL,
            is_small,
            time=get_latest(details.small_risk_set_time, is_small),
            threshold=stratification.settings.min_at_risk_count,
        )
        is_late = ~is_empty & (details.start_time >= _find_latest_start(stratification))
        report_points(Code.CURVE_STARTS_LATE, is_late, time=get_latest(details.start_time, is_late))
    if is_quantile and censoring.cause is not None:
        is_below = is_missing & ~np.isnan(details.max_incidence)
        incidence = float(details.max_incidence[is_below].min(initial=1))
        report_points(Code.CURVE_BELOW_LEVEL, is_below, incidence=incidence)
        is_missing &= ~is_below
    report_points(Code.CURVE_NOT_IDENTIFIED, is_missing)
    return diagnostics


def _find_latest_start(stratification: Stratification) -> float:
    """Return the time at which the pooled hazard of any event reaches its limit before entry."""
    entry = stratification.sample.censoring.entry
    assert entry is not None
    rows = stratification.covariates.rows
    entered_counts = np.searchsorted(np.sort(entry), rows.outcome)
    at_risk_counts = entered_counts - np.searchsorted(rows.outcome, rows.outcome)
    is_counted = ~rows.is_censored & (at_risk_counts >= stratification.settings.min_at_risk_count)
    hazard = np.cumsum(is_counted / at_risk_counts.clip(1))
    return float(rows.outcome[hazard > _MAX_HAZARD_BEFORE_ENTRY].min(initial=np.inf))
