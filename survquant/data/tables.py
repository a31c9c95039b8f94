"""Access to the columns and rows of a pandas, polars or pyarrow table, or a dict."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.columns import Column, align_column
from survquant.data.frames import convert_column, is_foreign_column, read_frame


class Table(NamedTuple):
    """Named columns, which may be matrices, and their row labels."""

    columns: Mapping[str, Any]
    labels: pd.Index
    is_labeled: bool = True  # False if the labels are positions that the data did not have

    @classmethod
    def from_data(cls, data: Any) -> Table:
        """Read a table or a dict, without copying it."""
        if isinstance(data, pd.DataFrame):
            return cls(data, data.index)
        if (columns := read_frame(data)) is not None:
            return cls(columns, columns.labels, is_labeled=False)
        if (frame := convert_named_table(data)) is not None:
            return cls(frame, frame.index, is_labeled=False)
        if not isinstance(data, Mapping):
            raise ValueError(f"data must be a DataFrame or a dict; got a {type(data).__name__}.")
        data = {name: convert_column(item) for name, item in data.items()}
        matrices = {name: np.asarray(item) for name, item in data.items() if np.ndim(item) == 2}
        others = {name: item for name, item in data.items() if name not in matrices}
        lengths = {name: len(item) for name, item in others.items() if np.ndim(item)}
        if len(set(lengths.values())) > 1:
            sizes = format_list(f"{name} {length}" for name, length in lengths.items())
            raise ValueError(f"The columns differ in length: {sizes}.")
        index = None if lengths else pd.RangeIndex(max(map(len, matrices.values()), default=1))
        frame = pd.DataFrame(others, index=index, copy=False)
        is_labeled = any(isinstance(item, pd.Series) for item in others.values())
        return cls(dict(frame.items()) | matrices, frame.index, is_labeled)

    @classmethod
    def from_new_data(cls, new_data: Any, names: Sequence[str]) -> Table:
        """Read the columns `names` of a DataFrame, a dict, or a Series with one row or column."""
        if (columns := read_frame(new_data)) is not None:
            _validate_names(columns, names)
            return cls({name: columns[name] for name in names}, columns.labels)
        if (frame := convert_named_table(new_data)) is not None:
            new_data = frame
        if isinstance(new_data, pd.Series):
            if list(names) == [new_data.name]:
                new_data = new_data.to_frame()
            else:
                new_data = pd.DataFrame([new_data.to_dict()], index=[new_data.name])
        if not isinstance(new_data, pd.DataFrame | Mapping):
            raise ValueError(
                "The model has a formula, so new data must be a DataFrame or a dict with "
                f"the columns {format_list(names)}."
            )
        _validate_names(new_data, names)
        table = cls.from_data(new_data)
        return cls({name: table.columns[name] for name in names}, table.labels)

    def get_column(self, name: str, hint: str = "") -> Any:
        """Return the column `name`. If it is absent, the error gives `hint` or a similar name."""
        if name not in self.columns:
            spellings = {str(column).strip().lower(): str(column) for column in self.columns}
            matches = difflib.get_close_matches(name.lower(), spellings, n=1)
            suggestion = f" Did you mean {spellings[matches[0]]!r}?" if matches else ""
            advice = hint or suggestion or f" The columns are {format_list(self.columns, 15)}."
            raise ValueError(f"{name} is not a column of the data.{advice}")
        if isinstance(column := self.columns[name], pd.DataFrame):
            raise ValueError(f"The data has {column.shape[1]} columns named {name}. Rename them.")
        return column

    def is_column(self, value: Any) -> bool:
        """Return whether a caller's variable has one value for each row."""
        if isinstance(value, pd.Series) and self.is_labeled and len(value) > len(self.labels):
            return value.index.is_unique and bool(self.labels.isin(value.index).all())
        if isinstance(value, np.ndarray):
            return value.shape[:1] == self.labels.shape and value.dtype.names is None
        sequence_types = (list, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
        is_sequence = isinstance(value, sequence_types) or is_foreign_column(value)
        return is_sequence and len(value) == len(self.labels)

    def align_column(self, values: Any, name: str, rows: Array | None = None) -> Column:
        """Return the `rows` of `values`, matched by label if both have labels."""
        if isinstance(values, pd.Series) and not self.is_labeled:
            values = values.array
        return align_column(values, name, self.labels, rows)

    def find_subset_rows(self, subset: Any) -> Array:
        """Return the indices of the rows that a boolean mask or a list of labels selects."""
        rows = np.arange(len(self.labels))
        if subset is None:
            return rows
        subset = self.get_column(subset) if isinstance(subset, str) else convert_column(subset)
        if not pd.api.types.is_list_like(subset):
            raise ValueError(
                f"subset must be a boolean mask or index labels; got a {type(subset).__name__}."
            )
        if pd.api.types.infer_dtype(subset) == "boolean":
            # As in pandas, a row whose condition is missing is not selected.
            mask = pd.array(self.align_column(subset, "subset"), "boolean")
            is_selected = mask.to_numpy(bool, na_value=False)
        else:
            labels = pd.Index(subset)
            if labels.has_duplicates or not labels.isin(self.labels).all():
                raise ValueError(
                    "subset must be a boolean mask, such as data.age > 40, or distinct labels from "
                    f"the data's index; got {format_list(labels)}."
                )
            is_selected = self.labels.isin(labels)
        if not is_selected.any():
            raise ValueError(f"subset selects none of the {len(rows)} rows.")
        return rows[is_selected]


def convert_named_table(data: Any) -> pd.DataFrame | None:
    """Return a DataFrame if `data` is another kind of table with column names, and else None."""
    if isinstance(data, pd.DataFrame | pd.Series | Mapping):
        return None
    if (columns := read_frame(data)) is not None:
        return pd.DataFrame(dict(columns), columns.labels, copy=False)
    if info := getattr(data, "design_info", None):  # patsy
        return pd.DataFrame(np.asarray(data), columns=info.column_names)
    return pd.DataFrame(data) if isinstance(data, np.ndarray) and data.dtype.names else None


def get_named_columns(data: Any) -> Mapping[str, Any]:
    """Return the columns of new data by name. An array has none."""
    for read_columns in (read_frame, convert_named_table):
        if (columns := read_columns(data)) is not None:
            return columns
    return data if hasattr(data, "keys") else {}


def _validate_names(columns: Mapping[str, Any], names: Sequence[str]) -> None:
    if absent_names := [name for name in names if name not in columns]:
        raise ValueError(f"The new data lacks the columns {format_list(absent_names)}.")


def find_missing_values(columns: Mapping[str, Any]) -> dict[str, Array]:
    """Return, for each column, a mask of the rows in which it has a missing value."""
    masks: dict[str, Any] = {name: np.asarray(pd.isna(values)) for name, values in columns.items()}
    return {name: mask.any(axis=1) if mask.ndim == 2 else mask for name, mask in masks.items()}
