"""Construction and validation of the `Censoring` object, from the columns of the outcome."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.core.validation import validate_choice
from survquant.data.causes import find_censored_codes
from survquant.data.censoring import CENSORING_TYPES, Cause, Censoring
from survquant.data.columns import MISSING_VALUE_LABELS, Column, format_missing, normalize_label
from survquant.data.entry import read_entry, validate_common_scale
from survquant.data.expressions import Columns, Expression
from survquant.data.intervals import build_interval_censoring
from survquant.data.limits import LIMIT_ROLES, build_limit_censoring
from survquant.data.outcome_columns import OutcomeColumns
from survquant.data.syntax import NameUsage, get_name

# Heuristics that separate a wrong `side` from early dropouts, when every censored value precedes
# every event. Dropouts are few, and a point mass is stronger evidence than scattered values.
_MAX_DROPOUT_COUNT = 10
_MAX_TIED_DROPOUT_FRACTION = 0.03
_MAX_DROPOUT_FRACTION = 0.2
# Heuristics that separate chance from a coding convention, when no censored row is complete.
_MIN_PATTERN_ROW_COUNT = 4
_MAX_CHANCE_PROBABILITY = 1e-3
_MAX_MISSING_STATUS_FRACTION = 0.05

# Pairs of arguments that cannot be combined, by role or option.
_CONFLICTS = (
    ("upper", ("status", "limit", "lower_limit", "entry", "landmark", "cause", "left")),
    ("lower_limit", ("entry", "landmark", "cause")),
    ("left", ("entry", "landmark", "cause")),
    ("limit", ("cause",)),
)
_DESCRIPTIONS = frozendict(
    upper="interval censoring",
    status="a status",
    limit="limit=",
    lower_limit="two limits",
    entry="delayed entry",
    landmark="landmark=",
    cause="competing risks (cause=)",
    left='left censoring (side="left")',
)


def validate_combination(columns: OutcomeColumns) -> None:
    """Reject arguments that contradict each other, or whose combination has no estimator."""
    validate_choice("side", columns.side, CENSORING_TYPES)
    options = {"landmark": columns.landmark, "cause": columns.cause}
    present = {*columns.values, columns.side}
    present.update(name for name, value in options.items() if value is not None)
    # With cause=, the status is required, so _CONFLICTS reports the limit instead.
    if "status" in present and "cause" not in present and not present.isdisjoint(LIMIT_ROLES):
        raise ValueError(
            "Censoring is stated twice, by a status and by limit. Keep limit if every row's "
            "censoring point is known, and the status otherwise."
        )
    for first, others in _CONFLICTS:
        if first in present and (conflicts := [other for other in others if other in present]):
            raise ValueError(
                f"The combination of {_DESCRIPTIONS[first]} and {_DESCRIPTIONS[conflicts[0]]} is "
                f"not supported (the outcome is {columns.get_name('endog')})."
            )
    if "cause" in present and "status" not in present:
        raise ValueError("cause= needs a status with each row's cause, as in Surv(time, status).")
    if columns.censored is not None and "cause" not in present:
        raise ValueError(
            "censored= applies only with cause=. For the time to an event of any kind, write "
            f"the status as {columns.get_name('status')} != {columns.censored!r}."
        )
    for role in present & {"entry", "upper"}:
        validate_common_scale(columns, role)


def build_censoring(
    columns: OutcomeColumns, causes: Array | None, missing_masks: Mapping[str, Array]
) -> Censoring:
    """Validate the outcome. `causes` has each row's `Cause`; `missing_masks` is for messages."""
    if "upper" in columns:
        return build_interval_censoring(columns)
    if "limit" in columns or "lower_limit" in columns:
        censoring = build_limit_censoring(columns, missing_masks)
    else:
        censoring = _build_status_censoring(columns, causes)
    entry = read_entry(columns)
    return censoring if entry is None else replace(censoring, entry=entry)


def _build_status_censoring(columns: OutcomeColumns, causes: Array | None) -> Censoring:
    censoring_type = CENSORING_TYPES[columns.side]
    endog = columns.read_floats("endog")
    if "status" not in columns:
        return censoring_type(endog, np.ones(len(endog), bool))
    is_event = _parse_status(columns) if causes is None else causes != Cause.CENSORED
    _validate_side(endog, is_event, columns.side, columns.get_name("endog"))
    if causes is None or not (causes == Cause.COMPETING).any():
        return censoring_type(endog, is_event)
    return censoring_type(endog, causes == Cause.OF_INTEREST, cause=causes)


def validate_single_outcome(outcome: Expression, columns: Columns) -> None:
    """Reject a left side such as ``time + event``, which lists an outcome and its status."""
    if not isinstance(tree := outcome.tree, ast.BinOp):
        return
    operands = (tree.left, tree.right)
    usages = [NameUsage.from_expressions([ast.unparse(operand)]) for operand in operands]
    if not all(columns.keys() & usage.value_names for usage in usages):
        return
    names = columns.keys() & map(get_name, operands)
    if isinstance(tree.op, ast.Add) or any(_is_binary(columns[name]).all() for name in names):
        raise ValueError(
            f"The left side, {outcome.name}, has two variables. Write an outcome and its status "
            f"as Surv(time, event), or arithmetic as I({outcome.name})."
        )


def validate_status_labels(status: Expression, values: Column, columns: Columns) -> None:
    """Reject text that the `status` expression classifies by its spelling, or that is blank."""
    if not _is_binary(values).all():
        return  # `build_censoring` lists the codes
    is_observed = np.asarray(values, dtype=bool)
    nodes = list(ast.walk(status.tree))
    literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
    # In status != "alive", a spelling that matches no row makes every row an event.
    is_unmatched = is_observed.all() and any(
        isinstance(node, ast.NotEq | ast.Invert) for node in nodes
    )
    unmatched_keys = {*map(normalize_label, literals)} if is_unmatched else set()
    for name in status.usage.value_names:
        column = columns.get(name)
        if not isinstance(column, pd.Series) or not (column.dtype.kind == "O" or is_unmatched):
            continue
        codes, labels = pd.factorize(column)
        has_events = dict(zip(labels.tolist(), np.bincount(codes, is_observed) > 0, strict=True))
        ambiguous = _find_ambiguous_labels(has_events, unmatched_keys)
        if ambiguous := [label for label in ambiguous if label not in literals]:
            raise ValueError(
                f"The status ({status.name}) would misread the values "
                f"{format_list(map(repr, ambiguous))} of {name}, whose values are "
                f"{format_list(map(repr, has_events))}. Use one spelling for each code, in the "
                "data and in the formula, and NaN where the status is unknown."
            )


def _find_ambiguous_labels(has_events: Mapping[Any, bool], unmatched_keys: set[str]) -> list[Any]:
    """Return labels whose variants differ in status, or that are blank and join another's."""
    keys = {label: normalize_label(label) for label in has_events}
    statuses = {(keys[label], status) for label, status in has_events.items()}
    explicit_statuses = {status for key, status in statuses if key not in MISSING_VALUE_LABELS}
    return [
        label
        for label, key in keys.items()
        if (key, not has_events[label]) in statuses
        or (key in MISSING_VALUE_LABELS and has_events[label] in explicit_statuses)
        or (key in unmatched_keys and len(statuses) > 1)
    ]


def validate_dropped_rows(
    status: Column, censored: Any, missing_masks: Mapping[str, Array]
) -> None:
    """Reject missing values that explain why no complete row is censored.

    `status` covers all rows, and is NaN where it is unknown. `censored` is the user's option.
    """
    masks = np.array(list(missing_masks.values()))
    is_unknown = np.asarray(pd.isna(status))
    is_censored = ~is_unknown
    is_censored[~is_unknown] = find_censored_codes(status[~is_unknown], censored)
    is_incomplete = masks.any(axis=0)
    if (is_censored & ~is_incomplete).any():
        return
    count = is_censored.sum()
    if count >= _MIN_PATTERN_ROW_COUNT and is_incomplete.mean() ** count < _MAX_CHANCE_PROBABILITY:
        details = format_missing({name: mask[is_censored] for name, mask in missing_masks.items()})
        raise ValueError(
            f"All {count} censored rows have missing values, and dropping them would bias the "
            f"estimates.{details} Record a censored row's outcome as its censoring point, and "
            "omit covariates that are known only after the event."
        )
    count = (is_unknown & (masks.sum(axis=0) == 1)).sum()
    if count >= max(_MIN_PATTERN_ROW_COUNT, _MAX_MISSING_STATUS_FRACTION * len(status)):
        raise ValueError(
            f"The status is missing in {count} rows, and every other row is an event."
            f"{format_missing(missing_masks)} If missing means censored, record it as such; "
            "if nothing is censored, omit the status."
        )


def _is_binary(column: Any) -> Array:
    values = np.asarray(column)
    if values.dtype == object:  # pd.NA has no truth value
        values = np.where(pd.isna(values), np.nan, values)
    return (values == 0) | (values == 1)


def _parse_status(columns: OutcomeColumns) -> Array:
    column = columns.values["status"]
    name = columns.get_name("status")
    if (is_binary := _is_binary(column)).all():
        return np.asarray(column).astype(bool)
    if missing_count := np.count_nonzero(pd.isna(column)):
        raise ValueError(
            f"The status ({name}) is undefined in {missing_count} rows whose columns are not "
            "missing. Extend its mapping to every code."
        )
    codes = sorted(pd.unique(np.asarray(column)).tolist(), key=str)
    if codes == [1, 2]:
        remedy = f"If 2 is the event and 1 is censored, as in R, use {name} == 2."
        remedy += " If they are competing causes, pass cause=."
    else:
        remedy = f"Compare it with the code of the event, as in {name} == code."
    if len(codes) > 2:
        remedy = (
            "For competing risks, pass cause= with the code of the cause of interest (and "
            "censored= with the code of censoring, unless it is 0): counting a competing event as "
            "censoring does not give the quantiles of a cumulative incidence. For the time to the "
            f"first event of any kind, use {name} != code, with the code of censoring. If only one "
            f"code is an event, use {name} == code."
        )
    raise ValueError(
        f"The status ({name}) must be 0/1 or boolean, with 1 for an observed outcome, but its "
        f"codes are {format_list(map(repr, codes))}. {remedy} The status is neither 0 nor 1 in "
        f"{columns.format_rows(~is_binary)}."
    )


def _validate_side(endog: Array, is_observed: Array, side: str, name: str) -> None:
    """Reject many censored values that all precede the events, and so contain no information."""
    values = endog if side == "right" else -endog
    censored = values[~is_observed]
    if not _MIN_PATTERN_ROW_COUNT < len(censored) < len(values):
        return
    fraction = _MAX_DROPOUT_FRACTION if np.ptp(censored) else _MAX_TIED_DROPOUT_FRACTION
    small_sample_count = min(_MAX_DROPOUT_COUNT, _MAX_DROPOUT_FRACTION * len(values))
    is_many = len(censored) > max(small_sample_count, fraction * len(values))
    if is_many and censored.max() < values[is_observed].min():
        direction, other_side = ("below", "left") if side == "right" else ("above", "right")
        raise ValueError(
            f"All {len(censored)} censored values of {name} are {direction} every observed value, "
            f'which contradicts side="{side}". If the outcome is censored on the {other_side}, '
            f'pass side="{other_side}". Otherwise check that the status is 1 for an observed '
            "outcome; if it is, those rows contain no information and can be excluded."
        )
