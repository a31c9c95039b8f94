"""The outcomes of rows that a model was not fitted to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from survquant.data.arrays import build_sample_from_arrays
from survquant.data.censoring import (
    Bounds,
    Censoring,
    IntervalCensoring,
    LeftCensoring,
    RightCensoring,
)
from survquant.data.formula import build_sample_from_formula
from survquant.data.limits import LIMIT_RELATIVE_TOLERANCE
from survquant.data.sample import Sample, SampleInfo
from survquant.data.tables import Table

STORED_OPTIONS = (
    "status", "entry", "upper", "weights", "freq_weights", "landmark", "cause", "censored",
)  # fmt: skip
_PROBE_ROW_COUNT = 2  # evaluated again without the other rows
_ADVICE = "Pass the outcome as endog=, with status= if it is censored."


def read_held_out(
    info: SampleInfo, data: Any, row_count: int, endog: Any, options: Mapping[str, Any]
) -> Sample:
    """Return the outcome of `data`, without its limits. The sample's index has the row indices.

    It is `endog` if that is given, and otherwise the left side of the fitted model's formula.
    """
    side = "left" if info.side == "left" else "right"
    if endog is not None:
        options = {name: _read_argument(name, value, data) for name, value in options.items()}
        intercept = pd.DataFrame({"const": np.ones(row_count)})
        endog = _read_argument("endog", endog, data)
        return build_sample_from_arrays(endog, intercept, side, **options)
    if (source := info.outcome.formula) is None:
        raise ValueError(f"The model has no formula for its outcome's columns. {_ADVICE}")
    table = Table.from_data(data)
    columns = data
    if table.is_labeled:
        columns = {name: _drop_labels(column) for name, column in table.columns.items()}
    stored = {name: source["options"].get(name) for name in STORED_OPTIONS}
    options = stored | {name: _read_argument(name, value, data) for name, value in options.items()}
    namespace = {"pd": pd, **source["constants"]}
    try:
        formula = f"{source['left_side']} ~ 1"
        sample = build_sample_from_formula(formula, columns, namespace, side, **options)
    except ValueError as error:
        error.add_note(f"If the new data cannot give {source['left_side']}: {_ADVICE}")
        raise
    _validate_row_independence(sample, columns, namespace)
    return sample


def censor_at_limits(sample: Sample, limits: Bounds) -> Sample:
    """Return a sample of `read_held_out`, censored at the `limits` of all the rows of the data."""
    assert sample.index is not None
    lower, upper = (
        values[sample.index] if len(values) > 1 else values.repeat(sample.nobs) for values in limits
    )
    if np.isnan([lower, upper]).any():
        raise ValueError("limit is missing in rows that have an outcome. Drop those rows.")
    if not sample.status.all():
        raise ValueError("Censoring is stated twice, by a status and by a limit. Keep one.")
    recorded = sample.endog.clip(lower, upper)
    is_low, is_high = np.isclose(recorded, [lower, upper], rtol=LIMIT_RELATIVE_TOLERANCE, atol=0)
    censoring: Censoring
    if np.isinf(lower).all():
        censoring = RightCensoring(recorded, ~is_high, upper)
    elif np.isinf(upper).all():
        censoring = LeftCensoring(recorded, ~is_low, lower)
    else:
        censoring = IntervalCensoring.from_limits(recorded, is_low, is_high, Bounds(lower, upper))
    return replace(sample, censoring=censoring)


def _drop_labels(column: Any) -> Any:
    return column.reset_index(drop=True) if isinstance(column, pd.Series) else column


def _read_argument(name: str, value: Any, data: Any) -> Any:
    """Return a column of `data`, or an argument's values in the order of the rows of `data`."""
    if isinstance(value, str) and name not in ("cause", "censored"):
        value = Table.from_data(data).get_column(value)
    elif isinstance(value, pd.Series) and isinstance(data, pd.DataFrame):
        value = Table.from_data(data).align_column(value, name)
    return _drop_labels(value)


def _validate_row_independence(sample: Sample, columns: Any, namespace: Mapping[str, Any]) -> None:
    """Reject an outcome such as ``y / y.mean()``, whose scale would differ from the fit's."""
    assert sample.index is not None
    if sample.censoring.side == "interval":
        return
    rows = sample.collapse_rows(sample.index)[:_PROBE_ROW_COUNT]
    probe = build_sample_from_formula(f"{sample.endog_name} ~ 1", columns, namespace, "right", rows)
    if not np.allclose(
        probe.endog, sample.collapse_rows(sample.endog)[: len(rows)], rtol=1e-9, atol=0
    ):
        raise ValueError(
            f"{sample.endog_name} depends on the other rows, so it would change its meaning on "
            f"new data. {_ADVICE}"
        )
