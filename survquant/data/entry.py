"""Delayed entry and landmarks."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.censoring import Censoring
from survquant.data.columns import convert_to_floats
from survquant.data.outcome_columns import OutcomeColumns

# Heuristic: beyond this fraction of the rows, a pattern is the data's layout and not chance.
_MAX_CHANCE_FRACTION = 0.5
_LOG_TOLERANCE = 1e-6  # above the error of a logarithm in float32, or with six printed decimals
_MAX_LOG_TIME = 12  # beyond it, most numbers are within that tolerance of an integer's logarithm
# A word that starts with "log", or "ln". The function log1p is zero at the origin.
_LOG_NAME = re.compile(r"(?<![a-z])(log(?!1p)|ln(?![a-z]))", re.IGNORECASE)
_LOG_CALL = re.compile(r"\blog(2|10|1p)?\(")


class RowsNeverAtRisk(NamedTuple):
    """Disjoint masks of the rows that are in no risk set."""

    is_before_entry: Array
    is_before_landmark: Array


def parse_landmark(landmark: Any) -> float | None:
    """Return the landmark as a number; a timedelta is in days."""
    if landmark is None:
        return None
    if np.ndim(landmark) or isinstance(landmark, str | bool) or pd.isna(landmark):
        raise ValueError(f"landmark must be one number on the outcome's scale; got {landmark!r}.")
    return float(convert_to_floats(pd.Series([landmark]), "landmark", allow_infinite=True)[0])


def find_rows_never_at_risk(columns: OutcomeColumns) -> RowsNeverAtRisk:
    """Return the rows whose exit is at or before their entry, or the landmark."""
    name = columns.get_name("endog")
    exit_times = columns.read_floats("endog", allow_infinite=True)
    is_before_entry = np.zeros(len(exit_times), bool)
    if "entry" in columns:
        entry = columns.read_floats("entry", allow_infinite=True)
        is_before_entry = exit_times <= entry
        if is_before_entry.all() or (exit_times < entry).mean() > _MAX_CHANCE_FRACTION:
            raise ValueError(
                f"The exit ({name}) is at or before the entry ({columns.get_name('entry')}) in "
                f"{columns.format_rows(is_before_entry, entry=entry, endog=exit_times)}. The order "
                "is Surv(entry, exit, event), and both times need the same origin and scale."
            )
    if (landmark := parse_landmark(columns.landmark)) is None:
        return RowsNeverAtRisk(is_before_entry, np.zeros_like(is_before_entry))
    row = int(np.where(is_before_entry, -np.inf, exit_times).argmax())
    if exit_times[row] <= landmark:
        raise ValueError(
            f"landmark={landmark:g} is at or after every exit: the maximum of {name} is "
            f"{exit_times[row]:g}, in {columns.format_row(row)}. The landmark must be on the "
            "outcome's scale: if the outcome is logged, log the landmark too."
        )
    return RowsNeverAtRisk(is_before_entry, ~is_before_entry & (exit_times <= landmark))


def validate_common_scale(columns: OutcomeColumns, role: str) -> None:
    """Reject a formula that takes the log of only one of the outcome and the time in `role`."""
    if role not in columns.names:  # an array
        return
    names = [columns.get_name("endog"), columns.get_name(role)]
    for logged, other in (names, names[::-1]):
        if _LOG_CALL.search(logged) and not (_LOG_CALL.search(other) or _LOG_NAME.search(other)):
            raise ValueError(
                f"{logged} is a log and {other} is not. Both times need the same scale: take the "
                "log of both in the formula, or of both columns beforehand."
            )


def read_entry(columns: OutcomeColumns) -> Array | None:
    """Return the entries, with minus infinity for the origin; None if no entry is later."""
    if "entry" not in columns:
        return None
    entry = columns.read_floats("entry", allow_infinite=True)
    # Durations start at zero, but a logarithm of zero is the time 1.
    if entry.min() == 0 and not _is_logged(entry, columns.get_name("entry")):
        entry[entry == 0] = -np.inf
    if (landmark := parse_landmark(columns.landmark)) is not None:
        entry[entry <= landmark] = -np.inf
    return entry if np.isfinite(entry).any() else None


def _is_logged(entry: Array, name: str) -> bool:
    """Return whether a non-negative `entry` is a logarithm, by its `name` or by its values.

    A logarithm of exactly zero comes from whole units of time, such as day 1.
    """
    if _LOG_NAME.search(name):
        return True
    if "log1p" in name or not 0 < entry.max() < _MAX_LOG_TIME:
        return False
    return bool(np.abs(np.log(np.exp(entry).round()) - entry).max() < _LOG_TOLERANCE)


def validate_fixed_covariates(
    censoring: Censoring, exog: Array, columns: OutcomeColumns, role: str
) -> None:
    """Reject clusters in `role` that are a subject's periods, with changing covariates."""
    assert censoring.entry is not None
    groups = pd.factorize(pd.Series(columns.values[role]))[0]
    order = np.lexsort((censoring.recorded, censoring.entry, groups))
    previous, following = order[:-1], order[1:]
    is_duplicate = censoring.entry[previous] == censoring.entry[following]
    is_duplicate &= censoring.recorded[previous] == censoring.recorded[following]
    is_pair = (groups[previous] == groups[following]) & ~is_duplicate
    is_continued = is_pair & (censoring.recorded[previous] == censoring.entry[following])
    if is_continued.sum() <= _MAX_CHANCE_FRACTION * is_pair.sum():
        return
    previous, following = previous[is_continued], following[is_continued]
    if (has_changed := (exog[previous] != exog[following]).any(axis=1)).any():
        pair = has_changed.argmax()
        raise ValueError(
            f"The clusters of {columns.get_name(role)} are subjects with several (start, stop] "
            f"rows and time-varying covariates: {columns.format_row(following[pair])} starts where "
            f"{columns.format_row(previous[pair])} stops, with other covariate values. That is not "
            "delayed entry, and a quantile given time-varying covariates is not defined. Use one "
            "row for each subject, with the covariates at entry or at a landmark."
        )
