"""Conversion of polars and pyarrow objects to pandas, through narwhals and without pyarrow.

These objects have no row labels, so their rows are matched by position.
"""

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals.stable.v2 as nw

# These skip narwhals, whose import and type detection would be a visible part of a small fit.
_NATIVE_TYPES = (
    np.ndarray, np.generic, pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray,
    Mapping, list, tuple, range, str, Number, type(None),
)  # fmt: skip


class FrameColumns(Mapping[str, Any]):
    """The columns of a polars or pyarrow table, each converted when it is read."""

    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self._frame = frame.clone()  # shares the buffers; later changes to `frame` do not affect it
        self.labels = pd.RangeIndex(len(frame))

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return _convert_series(self._frame.get_column(name))

    def __contains__(self, name: object) -> bool:
        return name in self._frame.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._frame.columns)

    def __len__(self) -> int:
        return len(self._frame.columns)


def read_frame(data: Any) -> FrameColumns | None:
    """Return the columns of a polars or pyarrow table or of a named Series, and else None."""
    wrapped = _wrap_native(data)
    if wrapped is None:
        return None
    if isinstance(wrapped, nw.Series):
        return FrameColumns(wrapped.to_frame()) if wrapped.name else None
    return FrameColumns(wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped)


def collect_lazy_frame(data: Any) -> Any:
    """Return `data`, collected if it is lazy. A query's row order can differ between executions."""
    wrapped = _wrap_native(data)
    is_lazy = wrapped is not None and isinstance(wrapped, nw.LazyFrame)
    return wrapped.collect().to_native() if is_lazy else data


def is_foreign_column(values: Any) -> bool:
    """Return whether `values` is a polars Series or a pyarrow array."""
    wrapped = _wrap_native(values)
    return wrapped is not None and isinstance(wrapped, nw.Series)


def convert_column(values: Any) -> Any:
    """Return a polars or pyarrow column as an array without labels, and other values unchanged."""
    if not is_foreign_column(values):
        return values
    column = _convert_series(_wrap_native(values))
    return column.array if isinstance(column, pd.Series) else column


def split_frame(values: Any) -> Any:
    """Return a polars or pyarrow table as a list of its columns, and other values unchanged."""
    wrapped = _wrap_native(collect_lazy_frame(values))
    if wrapped is None or isinstance(wrapped, nw.Series):
        return values
    return [column.to_native() for column in wrapped.iter_columns()]


def get_column_name(values: Any) -> str | None:
    """Return the name of a pandas or polars Series, if it has one."""
    name = getattr(values, "name", None)
    return str(name) if name else None


def _wrap_native(data: Any) -> Any:
    """Return a narwhals DataFrame, LazyFrame or Series, or None for any other kind of object."""
    if isinstance(data, _NATIVE_TYPES):
        return None
    if pyarrow := nw.dependencies.get_pyarrow():  # narwhals reads only the chunked types
        if isinstance(data, pyarrow.Array):
            data = pyarrow.chunked_array([data])
        elif isinstance(data, pyarrow.RecordBatch):
            data = pyarrow.table(data)
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def _convert_series(series: nw.Series[Any]) -> Any:
    """Return a pandas Series with the same values and nulls, or a matrix for an array column."""
    # With nulls, `to_numpy` rounds large integers and fills in a pyarrow dictionary's values.
    is_null = series.is_null().to_numpy()
    values = (series.drop_nulls() if is_null.any() else series).to_numpy()
    indices = np.where(is_null, -1, np.cumsum(~is_null) - 1) if is_null.any() else None
    if values.ndim == 2:
        if indices is None:
            return values
        return pd.api.extensions.take(values, indices, allow_fill=True)
    column = pd.Series(values, name=series.name, copy=False)
    dtype = series.dtype
    if isinstance(dtype, nw.Categorical | nw.Enum):
        column = column.astype(_get_categorical_dtype(series))
    elif isinstance(dtype, nw.Datetime) and dtype.time_zone:
        column = column.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    if indices is None:
        return column
    nullable = pd.array(values) if column.dtype.kind in "iub" else column.array
    return pd.Series(nullable.take(indices, allow_fill=True), name=series.name)


def _get_categorical_dtype(series: nw.Series[Any]) -> pd.CategoricalDtype:
    if isinstance(dtype := series.dtype, nw.Enum):
        return pd.CategoricalDtype(list(dtype.categories), ordered=True)
    if series.implementation.is_polars():  # it sorts a Categorical lexically
        return pd.CategoricalDtype()
    categories = series.cat.get_categories().drop_nulls().to_list()
    return pd.CategoricalDtype(categories, nw.is_ordered_categorical(series))
