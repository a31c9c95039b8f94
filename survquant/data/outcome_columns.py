"""The columns and options that state the outcome, before they become a `Censoring`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.columns import Column, convert_to_floats


@dataclass(frozen=True, eq=False)
class OutcomeColumns:
    """Aligned columns by role, with the names and row labels that error messages use.

    The roles are "endog", which is required, "status", "entry", "upper", "limit", "lower_limit",
    "upper_limit", "weights", "freq_weights", "groups", "second_groups" and "absorb". Only the
    bounds of an interval can have missing values.
    """

    values: Mapping[str, Column]
    names: Mapping[str, str]  # the user's name of a role, if it has one
    labels: pd.Index
    side: str
    landmark: Any = None
    cause: Any = None
    censored: Any = None

    def __contains__(self, role: str) -> bool:
        return role in self.values

    def get_name(self, role: str) -> str:
        """Return the name of a column in messages."""
        return self.names.get(role, role)

    def read_floats(self, role: str, *, allow_infinite: bool = False) -> Array:
        """Return a copy of a complete column as floats."""
        name = self.get_name(role)
        return convert_to_floats(
            self.values[role], name, allow_infinite=allow_infinite, labels=self.labels
        )

    def select_rows(self, is_selected: Array) -> OutcomeColumns:
        """Return the rows `is_selected` of every column."""
        values = {role: column[is_selected] for role, column in self.values.items()}
        return replace(self, values=values, labels=self.labels[is_selected])

    def format_row(self, row: int) -> str:
        """Return the label of the row at the index `row`."""
        return _format_row(self.labels, row)

    def format_rows(self, mask: Array, **values: Array) -> str:
        """Return the number of rows in `mask`, and the first one's label and `values` by role."""
        row = int(mask.argmax())
        text = format_rows(self.labels, mask)
        details = ", ".join(
            f"{self.get_name(role)} = {column[row]:.10g}" for role, column in values.items()
        )
        return f"{text} ({details})" if details else text


def format_rows(labels: pd.Index, mask: Array) -> str:
    """Return the number of rows in `mask`, and the first one's label."""
    text = _format_row(labels, int(mask.argmax()))
    count = np.count_nonzero(mask)
    return f"{count:,} rows, such as {text}" if count > 1 else text


def _format_row(labels: pd.Index, row: int) -> str:
    return f"row {labels[row : row + 1].tolist()[0]!r}"
