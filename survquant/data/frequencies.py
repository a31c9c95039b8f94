"""Frequency weights. Each row is repeated before the formula is evaluated.

Every estimator, spline knot, fold and bootstrap draw is then that of the repeated rows.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.data.columns import Column, convert_incomplete_to_floats
from survquant.data.design import DESIGN_COPY_COUNT
from survquant.data.outcome_columns import format_rows

# Heuristic: with ten columns, a fit of this many rows needs about 5 GB.
MAX_TOTAL_COUNT = 20_000_000
_INTEGER_TOLERANCE = 1e-6  # allows for the rounding error of a computed count, such as 0.07 * 100


def list_repeated_rows(freq_weights: Column, labels: pd.Index, column_count: int) -> Array:
    """Return each row's index `freq_weights` times, for data with `column_count` columns.

    A row whose count is zero or missing is listed once, so that it is dropped and counted later.
    """
    counts = convert_incomplete_to_floats(freq_weights, "freq_weights", 0.0, labels=labels)
    is_invalid = (counts < 0) | (np.abs(counts - counts.round()) > _INTEGER_TOLERANCE)
    if is_invalid.any():
        raise ValueError(
            f"freq_weights must be non-negative integers; got {counts[is_invalid][0]:.10g} in "
            f"{format_rows(labels, is_invalid)}. For sampling weights, use weights=."
        )
    counts = counts.round()
    advice = "If they are sampling weights, such as population counts in a survey, use weights=."
    if (total := counts.sum()) > MAX_TOTAL_COUNT:
        raise ValueError(
            f"freq_weights sum to {total:,.0f}. The rows are repeated in memory, so the maximum "
            f"is {MAX_TOTAL_COUNT:,}. {advice}"
        )
    task = f"Repeating the rows to the {total:,.0f} of freq_weights"
    validate_memory(DESIGN_COPY_COUNT * total * column_count, task, advice)
    return np.repeat(np.arange(len(counts)), counts.clip(1).astype(int))


def take_rows(columns: Mapping[str, Column], rows: Array) -> dict[str, Column]:
    """Return the `rows` of each of `columns`."""
    return {name: values[rows] for name, values in columns.items()}
