"""Conversion of pandas objects to tagged plain data, since their pickles depend on the version.

An encoded object is a dict whose `_TAG` entry is a key of `_DECODERS`, and whose other entries are
that decoder's arguments. Tags and parameter names are part of the file format.
"""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
lazy import dateutil.tz
lazy import pyarrow

from survquant.core.typing import Array

_TAG = "__encoded__"
_ATOMIC_TYPES = frozenset({type(None), bool, int, float, str, bytes, datetime.date})


def encode_pandas(tree: Any) -> Any:
    """Return `tree` with every pandas object replaced by tagged plain data."""
    return _map_tree(tree, before=_encode_node, after=lambda node: node)


def decode_pandas(tree: Any) -> Any:
    """Return the tree that `encode_pandas` was given."""
    return _map_tree(tree, before=lambda node: node, after=_decode_node)


def _map_tree(tree: Any, before: Callable[[Any], Any], after: Callable[[Any], Any]) -> Any:
    """Apply functions to each node before and after its children. Shared nodes stay shared."""
    results: dict[int, Any] = {}
    visited = []  # prevents the reuse of a temporary node's id

    def map_node(node: Any) -> Any:
        if type(node) in _ATOMIC_TYPES:
            return node
        if id(node) not in results:
            visited.append(node)
            results[id(node)] = after(_map_children(before(node), map_node))
        return results[id(node)]

    return map_node(tree)


def _map_children(node: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(node, dict):
        return {key: function(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return (list if isinstance(node, list) else tuple)(map(function, node))
    is_object_array = isinstance(node, np.ndarray) and node.dtype == object
    if is_object_array and not _ATOMIC_TYPES.issuperset(map(type, node.flat)):
        return np.fromiter(map(function, node.flat), object, node.size).reshape(node.shape)
    return node


def _build_record(kind: str, **fields: Any) -> dict[str, Any]:
    return {_TAG: kind, **fields}


def _encode_node(node: Any) -> Any:
    """Return the record of one object. Its fields may still contain pandas objects."""
    match node:
        case dict() if _TAG in node or not _ATOMIC_TYPES.issuperset(map(type, node)):
            return _build_record("dict", items=list(node.items()))
        case pd.DataFrame():
            arrays = [_get_values(column) for _, column in node.items()]
            return _build_record("frame", arrays=arrays, index=node.index, columns=node.columns)
        case pd.Series():
            return _build_record(
                "series", values=_get_values(node), index=node.index, name=node.name
            )
        case pd.RangeIndex():
            return _build_record(
                "range-index", bounds=(node.start, node.stop, node.step), name=node.name
            )
        case pd.MultiIndex():
            levels, codes, names = map(list, (node.levels, node.codes, node.names))
            return _build_record("multi-index", levels=levels, codes=codes, names=names)
        case pd.Index():
            has_frequency = isinstance(node, pd.DatetimeIndex | pd.TimedeltaIndex)
            frequency = node.freqstr if has_frequency else None
            return _build_record(
                "index", values=_get_values(node), name=node.name, frequency=frequency
            )
        case ExtensionArray():
            return _encode_array(node)
        case datetime.tzinfo():
            return _encode_time_zone(node)
    return _encode_scalar(node)


def _get_values(values: pd.Series | pd.Index) -> Array | ExtensionArray:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _encode_array(array: Any) -> dict[str, Any]:
    match dtype := array.dtype:
        case pd.CategoricalDtype(categories=categories, ordered=ordered):
            return _build_record(
                "categorical", codes=array.codes, categories=categories, ordered=ordered
            )
        case pd.IntervalDtype():
            return _build_record(
                "intervals", left=array.left, right=array.right, closed=array.closed
            )
        case pd.PeriodDtype():
            return _build_record("periods", ordinals=array.astype("int64"), dtype=dtype.name)
        case pd.DatetimeTZDtype():
            return _build_record(
                "datetimes", utc=array.tz_convert(None).to_numpy(), time_zone=dtype.tz
            )
        case pd.StringDtype():
            values = array.to_numpy(object, na_value=None)
            is_arrow = dtype.storage != "python"
            return _build_record(
                "strings", values=values, is_arrow=is_arrow, na_value=dtype.na_value
            )
    if isinstance(dtype, np.dtype) or type(array) is pd.arrays.NumpyExtensionArray:
        return _build_record("numpy-array", values=array.to_numpy())
    numpy_dtype = getattr(dtype, "numpy_dtype", np.dtype(object))
    if numpy_dtype.kind in "biuf":
        values = array.to_numpy(numpy_dtype, na_value=numpy_dtype.type(0))
    elif issubclass(dtype.type, datetime.datetime | datetime.timedelta):
        values = array.to_numpy(numpy_dtype)
    else:
        values = array.to_numpy(object, na_value=None)
    is_arrow = isinstance(dtype, pd.ArrowDtype)
    name = str(dtype.pyarrow_dtype if is_arrow else dtype)
    is_missing = np.asarray(array.isna())
    return _build_record(
        "nullable", values=values, is_missing=is_missing, dtype=name, is_arrow=is_arrow
    )


def _encode_scalar(node: Any) -> Any:
    match node:
        case pd.api.typing.NAType():
            return _build_record("na")
        case pd.api.typing.NaTType():
            return _build_record("nat")
        case pd.Interval():
            return _build_record("interval", left=node.left, right=node.right, closed=node.closed)
        case pd.Period():
            return _build_record("period", ordinal=node.ordinal, freq=node.freqstr)
        case pd.Timedelta():
            return _build_record("timedelta", value=node.to_timedelta64())
        case pd.Timestamp():
            return _build_record("timestamp", utc=node.to_datetime64(), time_zone=node.tz)
        case datetime.datetime(tzinfo=datetime.tzinfo()):
            return _build_record("datetime", timestamp=pd.Timestamp(node))
    return node


def _encode_time_zone(zone: datetime.tzinfo) -> dict[str, Any]:
    if isinstance(zone, datetime.timezone):
        return _build_record("utc-offset", seconds=zone.utcoffset(None).total_seconds())
    if match := re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.+)'\)", repr(zone)):
        return _build_record("tzfile", key=match[1])
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return _build_record("time-zone", key=key)
    # A zone with neither a name nor a fixed offset becomes UTC, which preserves each instant.
    return _build_record(
        "utc-offset", seconds=(zone.utcoffset(None) or datetime.timedelta()).total_seconds()
    )


def _decode_node(node: Any) -> Any:
    if isinstance(node, dict) and _TAG in node:
        return _DECODERS[node.pop(_TAG)](**node)  # `node` is a copy
    return node


def _decode_series(values: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    return pd.Series(values, index, dtype=values.dtype, name=name, copy=True)


def _decode_frame(arrays: list[Any], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_decode_series, arrays))), pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(columns, axis=1)


def _decode_index(values: Any, name: Any, frequency: str | None) -> pd.Index:
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    if frequency is not None:
        with suppress(ValueError):  # the name does not define a custom calendar or offset
            index.freq = frequency
    return index


def _decode_strings(values: Array, is_arrow: bool, na_value: Any) -> ExtensionArray:
    storage = "pyarrow" if is_arrow and find_spec("pyarrow") else "python"
    return pd.array(values, pd.StringDtype(storage, na_value))


def _decode_nullable(values: Array, is_missing: Array, dtype: str, is_arrow: bool) -> Any:
    try:
        if is_arrow and dtype == "string":  # to pandas, "string[pyarrow]" is a StringDtype
            array = pd.array(values, pd.ArrowDtype(pyarrow.string()))
        elif is_arrow and values.dtype.kind == "M":  # in UTC, which only a cast assumes
            array = pd.array(values, f"timestamp[{np.datetime_data(values.dtype)[0]}][pyarrow]")
            array = array.astype(f"{dtype}[pyarrow]")
        else:
            array = pd.array(values, f"{dtype}[pyarrow]" if is_arrow else dtype)
    except ImportError, NotImplementedError, TypeError:  # no pyarrow, or a parametrized type
        array = pd.array(values)
    if is_missing.any() and not array.isna().any():
        array[is_missing] = None
    return array


def _convert_time_zone(utc: Any, time_zone: datetime.tzinfo | None) -> Any:
    return utc if time_zone is None else utc.tz_localize("UTC").tz_convert(time_zone)


_DECODERS: frozendict[str, Callable[..., Any]] = frozendict(
    {
        "dict": lambda items: dict(items),
        "frame": _decode_frame,
        "series": _decode_series,
        "range-index": lambda bounds, name: pd.RangeIndex(*bounds, name=name),
        "multi-index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
        "index": _decode_index,
        "categorical": pd.Categorical.from_codes,
        "intervals": pd.arrays.IntervalArray.from_arrays,
        "periods": lambda ordinals, dtype: pd.arrays.PeriodArray(ordinals, dtype),
        "datetimes": lambda utc, time_zone: _convert_time_zone(pd.array(utc), time_zone),
        "strings": _decode_strings,
        "numpy-array": lambda values: pd.array(values, values.dtype),
        "nullable": _decode_nullable,
        "na": lambda: pd.NA,
        "nat": lambda: pd.NaT,
        "interval": pd.Interval,
        "period": pd.Period,
        "timedelta": pd.Timedelta,
        "timestamp": lambda utc, time_zone: _convert_time_zone(pd.Timestamp(utc), time_zone),
        "datetime": lambda timestamp: timestamp.to_pydatetime(),
        "utc-offset": lambda seconds: datetime.timezone(datetime.timedelta(seconds=seconds)),
        "time-zone": lambda key: ZoneInfo(key),
        "tzfile": lambda key: dateutil.tz.gettz(key),
    }
)
