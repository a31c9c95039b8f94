"""Outcomes that are stated as a lower and an upper bound."""

import numpy as np

from survquant.core.arrays import get_rounding_tolerance
from survquant.core.typing import Array
from survquant.data.censoring import (
    Bounds,
    Censoring,
    IntervalCensoring,
    LeftCensoring,
    RightCensoring,
)
from survquant.data.columns import convert_incomplete_to_floats
from survquant.data.outcome_columns import OutcomeColumns

BOUND_ROLES = ("endog", "upper")


def read_bounds(columns: OutcomeColumns) -> Bounds:
    """Return the validated bounds, which are infinite where they are missing."""
    lower = _read_bound(columns, "endog", -np.inf)
    upper = _read_bound(columns, "upper", np.inf)
    lower_name, upper_name = map(columns.get_name, BOUND_ROLES)
    if (is_empty := np.isposinf(lower) | np.isneginf(upper)).any():
        raise ValueError(
            f"The lower bound ({lower_name}) is inf or the upper bound ({upper_name}) is -inf in "
            f"{columns.format_rows(is_empty, endog=lower, upper=upper)}. The usual cause is the "
            "log of an upper bound of zero. Record an open bound as a missing value."
        )
    if len(finite := np.sort(np.r_[lower[np.isfinite(lower)], upper[np.isfinite(upper)]])):
        upper = np.where(np.abs(upper - lower) <= get_rounding_tolerance(finite), lower, upper)
    if (is_reversed := lower > upper).any():
        raise ValueError(
            f"The lower bound ({lower_name}) is above the upper bound ({upper_name}) in "
            f"{columns.format_rows(is_reversed, endog=lower, upper=upper)}. Both need the same "
            "scale. Record an open bound as a missing or infinite value."
        )
    return Bounds(lower, upper)


def find_unbounded_rows(columns: OutcomeColumns) -> Array:
    """Return a mask of the rows with two open bounds, which contain no information."""
    lower, upper = read_bounds(columns)
    if (is_unbounded := np.isinf(lower) & np.isinf(upper)).all():
        lower_name, upper_name = map(columns.get_name, BOUND_ROLES)
        raise ValueError(
            f"Both bounds, {lower_name} and {upper_name}, are missing or infinite in every row."
        )
    return is_unbounded


def build_interval_censoring(columns: OutcomeColumns) -> Censoring:
    """Return the simplest kind of censoring that represents the bounds."""
    lower, upper = read_bounds(columns)
    is_exact = lower == upper
    if (is_exact | np.isinf(upper)).all():
        return RightCensoring(lower, is_exact)
    if (is_exact | np.isinf(lower)).all():
        return LeftCensoring(upper, is_exact)
    return IntervalCensoring.from_bounds(lower, upper)


def _read_bound(columns: OutcomeColumns, role: str, open_value: float) -> Array:
    return convert_incomplete_to_floats(
        columns.values[role],
        columns.get_name(role),
        open_value,
        allow_infinite=True,
        labels=columns.labels,
    )
