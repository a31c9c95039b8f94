"""Known censoring points: one limit, or a lower and an upper limit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.censoring import (
    CENSORING_TYPES,
    Bounds,
    Censoring,
    IntervalCensoring,
)
from survquant.data.columns import format_missing
from survquant.data.frames import split_frame
from survquant.data.outcome_columns import OutcomeColumns

LIMIT_ROLES = ("limit", "lower_limit", "upper_limit")

# An outcome equals its limit if they differ by rounding error only.
LIMIT_RELATIVE_TOLERANCE = 5e-6  # of the limit: the error of six printed digits, or of float32
_LIMIT_MAX_TOLERANCE = 1e-4  # of the outcome's standard deviation; heuristic, for large limits
_LIMIT_MIN_TOLERANCE = 1e-12  # of the same; heuristic, for a limit of zero


def split_limit(limit: Any) -> dict[str, Any]:
    """Return the argument `limit` by role. In a pair, None is an infinite limit."""
    if (columns := split_frame(limit)) is not limit and len(columns) == 2:
        limit = columns
    elif isinstance(limit, pd.DataFrame) and limit.shape[1] == 2:
        limit = (limit.iloc[:, 0], limit.iloc[:, 1])
    elif isinstance(limit, np.ndarray) and limit.ndim <= 2 and limit.shape[-1:] == (2,):
        limit = tuple(limit.T)
    if not (isinstance(limit, tuple | list) and len(limit) == 2):
        return {"limit": limit}
    lower, upper = limit
    return {
        "lower_limit": -np.inf if lower is None else lower,
        "upper_limit": np.inf if upper is None else upper,
    }


def build_limit_censoring(columns: OutcomeColumns, missing_masks: Mapping[str, Array]) -> Censoring:
    """Return the censoring of an outcome that is recorded as its limit where it reaches it."""
    endog = columns.read_floats("endog")
    if "limit" in columns:
        roles = {columns.side: "limit"}
    else:
        roles = {"left": "lower_limit", "right": "upper_limit"}
    limits = {side: columns.read_floats(role, allow_infinite=True) for side, role in roles.items()}
    if len(limits) == 2:
        _validate_order(columns, limits["left"], limits["right"])
        if np.isinf(limits["left"]).all():
            del limits["left"]
        elif np.isinf(limits["right"]).all():
            del limits["right"]
    is_censored = {
        side: _find_censored_rows(columns, endog, limit, side, roles[side])
        for side, limit in limits.items()
    }
    if not any(map(np.any, is_censored.values())):
        _validate_unreached_limits(columns, endog, np.array([*limits.values()]), missing_masks)
    recorded = endog
    for side, limit in limits.items():
        recorded = np.where(is_censored[side], limit, recorded)
    if len(limits) == 1:
        return CENSORING_TYPES[side](recorded, ~is_censored[side], limit)
    return IntervalCensoring.from_limits(
        recorded,
        is_left_censored=is_censored["left"] & ~is_censored["right"],
        is_right_censored=is_censored["right"],
        limits=Bounds(limits["left"], limits["right"]),
    )


def _validate_order(columns: OutcomeColumns, lower: Array, upper: Array) -> None:
    if (is_reversed := lower >= upper).any():
        raise ValueError(
            "The lower limit is not below the upper limit in "
            f"{columns.format_rows(is_reversed, lower_limit=lower, upper_limit=upper)}. "
            "The order is limit=(lower, upper)."
        )


def _find_censored_rows(
    columns: OutcomeColumns, endog: Array, limit: Array, side: str, role: str
) -> Array:
    scale = endog.std() or 1.0
    tolerance = np.minimum(LIMIT_RELATIVE_TOLERANCE * np.abs(limit), _LIMIT_MAX_TOLERANCE * scale)
    tolerance += _LIMIT_MIN_TOLERANCE * scale
    distance_to_limit = limit - endog if side == "right" else endog - limit
    if (is_beyond := distance_to_limit < -tolerance).any():
        direction, other_side = ("above", "left") if side == "right" else ("below", "right")
        advice = f'; if the outcome is censored on the {other_side}, pass side="{other_side}"'
        raise ValueError(
            f"{columns.get_name('endog')} is {direction} its {role.replace('_', ' ')} in "
            f"{columns.format_rows(is_beyond, endog=endog, **{role: limit})}. The limit must be "
            f"on the outcome's scale{advice if role == 'limit' else ''}."
        )
    return distance_to_limit <= tolerance


def _validate_unreached_limits(
    columns: OutcomeColumns, endog: Array, limits: Array, missing_masks: Mapping[str, Array]
) -> None:
    """Reject (limits, rows) `limits` that censor no row, unless they are infinite."""
    if np.isinf(limits).all():
        return
    limit_index, row = np.unravel_index(np.abs(limits - endog).argmin(), limits.shape)
    if details := format_missing(missing_masks):
        details += " If those rows are the censored ones, record their outcome as the limit."
    raise ValueError(
        f"No row of {columns.get_name('endog')} reaches its limit (the closest is {endog[row]:g} "
        f"with limit {limits[limit_index, row]:g}). The limit must be on the outcome's scale: if "
        f"the outcome is logged, log the limit too.{details} If nothing is censored, omit limit."
    )
