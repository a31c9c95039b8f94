"""The status codes of competing risks."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.censoring import Cause
from survquant.data.columns import MISSING_VALUE_LABELS, Column, normalize_label
from survquant.data.outcome_columns import OutcomeColumns


class Causes(NamedTuple):
    """Each row's `Cause`, and the user's codes as text."""

    values: Array
    label: str  # of the cause of interest
    competing_counts: dict[str, int]


def find_censored_codes(status: Column, censored: Any) -> Array:
    """Return a mask of the rows of a complete `status` that have a code of censoring."""
    row_codes, codes = _factorize_status(status)
    censored_codes = _list_codes(0 if censored is None else censored)
    return np.array([code in censored_codes for code in codes], bool)[row_codes]


def parse_causes(columns: OutcomeColumns) -> Causes:
    """Classify each row as censored, as the cause of interest or as a competing cause."""
    name = columns.get_name("status")
    if (is_undefined := np.asarray(pd.isna(columns.values["status"]))).any():
        raise ValueError(
            f"The status ({name}) is undefined in {columns.format_rows(is_undefined)}, whose "
            "columns are not missing. Extend its mapping to every code."
        )
    row_codes, codes = _factorize_status(columns.values["status"])
    _validate_codes(columns, row_codes, codes)
    description = f"the status ({name}), whose codes are {format_list(map(repr, codes))}"
    causes = _list_codes(columns.cause)
    if not causes or any(code not in codes for code in causes):
        raise ValueError(f"cause={columns.cause!r} is in no row of {description}.")
    if columns.censored is None and any(isinstance(code, str) for code in codes):
        raise ValueError(
            f"Pass censored= with the code of censoring in {description}. If no row is censored, "
            "pass censored=[]."
        )
    censored = _list_codes(0 if columns.censored is None else columns.censored)
    is_numeric = not any(isinstance(code, str) for code in codes)
    if any(code not in codes and not (is_numeric and code == 0) for code in censored):
        raise ValueError(
            f"censored={columns.censored!r} is in no row of {description}. If no row is censored, "
            "pass censored=[]."
        )
    if shared := [code for code in causes if code in censored]:
        raise ValueError(
            f"cause={columns.cause!r} includes {shared[0]!r}, the code of censoring in "
            f"{description}. If another code means censored, pass it as censored=."
        )
    kinds = np.full(len(codes), int(Cause.COMPETING))
    kinds[[code in censored for code in codes]] = Cause.CENSORED
    kinds[[code in causes for code in codes]] = Cause.OF_INTEREST
    counts = np.bincount(row_codes)
    return Causes(
        values=kinds[row_codes],
        label=", ".join(str(code) for code in codes if code in causes),
        competing_counts={
            str(codes[j]): int(counts[j]) for j in np.flatnonzero(kinds == Cause.COMPETING)
        },
    )


def _list_codes(codes: Any) -> list[Any]:
    return list(codes) if pd.api.types.is_list_like(codes) else [codes]


def _factorize_status(status: Column) -> tuple[Array, list[Any]]:
    """Return each row's index in the sorted codes, in which whole numbers are integers."""
    row_codes, uniques = pd.factorize(pd.Series(status), sort=True)
    codes = uniques.tolist()
    return row_codes, [
        int(code) if isinstance(code, float) and code.is_integer() else code for code in codes
    ]


def _validate_codes(columns: OutcomeColumns, row_codes: Array, codes: list[Any]) -> None:
    """Reject values that would count as a competing cause, although they are not one."""
    explicit_codes = _list_codes(columns.cause) + _list_codes(columns.censored)
    keys = [normalize_label(code) for code in codes]
    is_integer = all(isinstance(code, int) for code in codes)
    for j, (code, key) in enumerate(zip(codes, keys, strict=True)):
        if code in explicit_codes:
            continue
        if isinstance(code, float):
            remedy = "A cause is an integer or text, and the order is Surv(time, status)."
        elif is_integer and code < 0:
            remedy = (
                "A negative code is not read as a competing cause. Pass it in censored= if it "
                "means censored, record NaN if the status is unknown, and otherwise recode it."
            )
        elif key in MISSING_VALUE_LABELS or keys.count(key) > 1:
            remedy = "Use one spelling for each code, and NaN where the status is unknown."
        else:
            continue
        raise ValueError(
            f"The status ({columns.get_name('status')}) is {code!r} in "
            f"{columns.format_rows(row_codes == j)}; its codes are "
            f"{format_list(map(repr, codes))}. {remedy}"
        )
