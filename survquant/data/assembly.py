"""The steps that formula and array input share: row selection and assembly of the `Sample`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.core.validation import validate_choice
from survquant.data.absorbed import AbsorbedFactor
from survquant.data.causes import parse_causes
from survquant.data.clusters import CLUSTER_ROLES, encode_clusters
from survquant.data.columns import Column, convert_to_floats, format_missing
from survquant.data.design import Design
from survquant.data.entry import find_rows_never_at_risk, parse_landmark, validate_fixed_covariates
from survquant.data.intervals import find_unbounded_rows
from survquant.data.outcome_columns import OutcomeColumns
from survquant.data.outcomes import build_censoring, validate_combination
from survquant.data.sample import OutcomeInfo, Sample
from survquant.data.source import RowSource


class InformativeRows(NamedTuple):
    """The complete rows whose outcome contains information."""

    columns: OutcomeColumns
    is_kept: Array | None  # a mask of the complete rows; None if all are kept
    info: OutcomeInfo


def find_usable_rows(
    missing_masks: Mapping[str, Array], options: Mapping[str, Column], missing: str
) -> Array:
    """Return a mask of the rows that have no missing value, and no zero weight in `options`."""
    is_usable = ~np.logical_or.reduce(list(missing_masks.values()))
    validate_choice("missing", missing, ("drop", "raise"))
    if missing == "raise" and not is_usable.all():
        raise ValueError(f'missing="raise" forbids incomplete rows.{format_missing(missing_masks)}')
    if "freq_weights" in options:
        counts = convert_to_floats(options["freq_weights"][is_usable], "freq_weights")
        is_usable[is_usable] = counts.round() != 0
    if "weights" in options:
        is_usable[is_usable] = convert_to_floats(options["weights"][is_usable], "weights") != 0
    if not is_usable.any():
        raise ValueError(
            f"None of the {len(is_usable)} rows is complete with a weight above 0."
            f"{format_missing(missing_masks)}"
        )
    return is_usable


def select_informative_rows(columns: OutcomeColumns) -> InformativeRows:
    """Drop and count the rows that are never at risk, or that have two open bounds."""
    validate_combination(columns)
    if "upper" in columns:
        is_dropped = find_unbounded_rows(columns)
        info = OutcomeInfo(unbounded_count=int(is_dropped.sum()))
    elif "entry" in columns or columns.landmark is not None:
        is_before_entry, is_before_landmark = find_rows_never_at_risk(columns)
        is_dropped = is_before_entry | is_before_landmark
        info = OutcomeInfo(
            landmark=parse_landmark(columns.landmark),
            before_entry_count=int(is_before_entry.sum()),
            before_landmark_count=int(is_before_landmark.sum()),
        )
    else:
        return InformativeRows(columns, None, OutcomeInfo())
    if not is_dropped.any():
        return InformativeRows(columns, None, info)
    return InformativeRows(columns.select_rows(~is_dropped), ~is_dropped, info)


def assemble_sample(
    rows: InformativeRows,
    exog: Array,
    design: Design,
    *,
    index: pd.Index | None,
    source: RowSource,
    dropped_row_count: int,
    missing_masks: Mapping[str, Array],
) -> Sample:
    """Validate the outcome, the weights and the clusters of `rows`, whose design is `exog`."""
    columns, _, info = rows
    causes = None
    if columns.cause is not None:
        causes, label, competing_counts = parse_causes(columns)
        info = replace(info, cause=label, competing_counts=competing_counts)
    censoring = build_censoring(columns, causes, missing_masks)
    values = columns.values
    weights = _scale_weights(values["weights"]) if "weights" in values else np.ones(len(exog))
    dimensions = {role: values[role] for role in CLUSTER_ROLES if role in values}
    if censoring.entry is not None:
        for role in dimensions:
            validate_fixed_covariates(censoring, exog, columns, role)
    absorbed = None
    if "absorb" in values:
        absorbed = AbsorbedFactor.from_column(values["absorb"], columns.names.get("absorb"))
        dimensions = dimensions or {"groups": absorbed.codes}
    freq_weights = None
    if "freq_weights" in values:
        _, freq_weights = np.unique(source.rows, return_counts=True)
    endog_name = columns.get_name("endog")
    if "upper" in columns:
        endog_name = f"[{endog_name}, {columns.get_name('upper')}]"
    return Sample(
        censoring=censoring,
        exog=exog,
        weights=weights,
        groups=encode_clusters([*dimensions.values()]) if dimensions else None,
        design=design,
        index=index,
        endog_name=endog_name,
        dropped_row_count=dropped_row_count,
        outcome_info=info,
        source=source,
        freq_weights=freq_weights,
        absorbed=absorbed,
    )


def _scale_weights(column: Column) -> Array:
    weights = convert_to_floats(column, "weights")
    if (is_negative := weights < 0).any():
        raise ValueError(
            f"weights are negative in {is_negative.sum()} rows (the minimum is {weights.min():g}). "
            "Sampling weights must be zero or more."
        )
    weights /= weights.max()
    return weights / weights.mean()
