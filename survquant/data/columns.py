"""Alignment, type conversion and validation of single columns."""

import datetime
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.frames import convert_column, split_frame
from survquant.data.syntax import format_name

type Column = Array | pd.api.extensions.ExtensionArray

MISSING_VALUE_LABELS = frozenset({"", "?", ".", "na", "n/a", "#n/a", "nan", "null"})

_NUMBER = r"[-+<>$€£\s]*\d[\d\s.,']*(?:[eE][-+]?\d+)?\s*[%$€£]?|[-+]?[.,]\d+"
_DATE = r"(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[- ]?[A-Za-z]{3}[- ]?\d{2,4})(?:[ T].*)?"
_INFERRED_NUMERIC_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
# Heuristic: with more distinct texts than this, they are also counted without their frequencies,
# so that a frequent placeholder such as "none" does not make a numeric column a factor.
_MAX_TYPICAL_CATEGORY_COUNT = 10


def align_column(values: Any, name: str, index: pd.Index, rows: Array | None = None) -> Column:
    """Return one value for each of `rows` of `index`: a Series by label, others by position."""
    if (columns := split_frame(values)) is not values:
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
    values = convert_column(values)
    if isinstance(values, pd.DataFrame):
        values = values.iloc[:, 0] if values.shape[1] == 1 else values.to_numpy()
    if not isinstance(values, pd.Series):
        values = np.ma.filled(values.astype(object), np.nan) if np.ma.is_masked(values) else values
        values = values if isinstance(values, np.ndarray) else pd.Series(values).array
        if fields := getattr(values.dtype, "names", None):
            raise ValueError(
                f"{name} is a structured array with the fields {format_list(fields)}. Pass the "
                "outcome's field as endog, and the event indicator's field as status."
            )
        values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.shape != (len(index),):
            raise ValueError(
                f"{name} has shape {values.shape}; it needs one value for each of the "
                f"{len(index)} rows."
            )
    elif not values.index.equals(index):
        expected_index = index if rows is None else index[rows]
        if values.index.equals(expected_index):
            return values.array
        if not values.index.is_unique or not expected_index.isin(values.index).all():
            raise ValueError(
                f"The index of {name} does not match the data's: it repeats or lacks labels. "
                "Give it the same index, or pass an array to match rows by position."
            )
        return values.reindex(expected_index).array
    else:
        values = values.array
    return values if rows is None else values[rows]


def normalize_column(values: Any) -> pd.Series:
    """Return a copy of a complete column with the same meaning, in NumPy's widest dtype if any."""
    if get_dtype_kind(values) == "f":  # the most common case needs no type inference
        return pd.Series(np.array(values, dtype=float), copy=False)
    column = pd.Series(values, copy=True).reset_index(drop=True)
    if column.dtype == "category":
        dtype = column.cat.categories.dtype
        if isinstance(dtype, np.dtype) or dtype.kind not in "fiub":
            return column
        return column.cat.rename_categories(pd.Index(column.cat.categories.tolist()))
    inferred_type = types.infer_dtype(column)
    if inferred_type == "boolean":
        return column.astype(bool)
    if inferred_type == "integer" and (column.dtype.kind == "i" or column.abs().max() < 2**63):
        return column.astype(np.int64)
    if inferred_type in _INFERRED_NUMERIC_TYPES:
        return column.astype(float)
    if inferred_type in ("timedelta", "timedelta64"):
        return pd.to_timedelta(column.astype(object) if column.dtype.kind != "m" else column)
    if inferred_type in ("date", "datetime", "datetime64"):
        return pd.to_datetime(column)
    if column.dtype.kind == "c":
        raise ValueError("Complex numbers are not supported.")
    return column.astype(str) if inferred_type == "string" else column


def normalize_incomplete_column(values: Column) -> pd.Series:
    """Return `normalize_column` of the values that are not missing, and NaN or NaT elsewhere."""
    rows = np.flatnonzero(~np.asarray(pd.isna(values)))
    return normalize_column(values[rows]).set_axis(rows).reindex(pd.RangeIndex(len(values)))


def is_text(column: pd.Series | pd.Index) -> bool:
    """Return whether a normalized column holds strings or other objects, and is not categorical."""
    return column.dtype.kind in "OU" and column.dtype != "category"


def convert_to_categorical(values: Any) -> pd.Categorical:
    """Return a normalized column as the categories that occur in it, with objects as strings."""
    if values.dtype != "category":
        return pd.Categorical(values.astype(str) if is_text(values) else values)
    column = values.array
    is_used = np.bincount(column.codes + 1, minlength=len(column.categories) + 1)[1:] > 0
    return column if is_used.all() else column.remove_unused_categories()


def conform_column(column: pd.Series, dtype: Any, name: str) -> pd.Series:
    """Return a normalized column of new data in the `dtype` that it had in the fitted data.

    Categories that the fitted data did not have are appended to the others.
    """
    if isinstance(dtype, pd.CategoricalDtype):
        new = pd.Categorical(column).remove_unused_categories()
        categories = dtype.categories
        is_string = categories.inferred_type == "string"
        label_dtype = pd.StringDtype() if is_string else categories.dtype
        labels = pd.Index(conform_column(normalize_column(new.categories), label_dtype, name))
        if (is_unknown := categories.get_indexer(labels) < 0).any():
            categories = categories.append(labels[is_unknown].unique())
        codes = categories.get_indexer(labels)[new.codes]
        return pd.Series(pd.Categorical.from_codes(codes, categories, dtype.ordered))
    if column.dtype == "category":
        column = normalize_column(np.asarray(column))
    if column.dtype == dtype or pd.api.types.is_object_dtype(dtype):
        return column
    if isinstance(dtype, pd.StringDtype):
        is_integer = column.dtype.kind == "f" and (column % 1 == 0).all()
        return (column.astype(np.int64) if is_integer else column).astype(str)
    if dtype.kind == "M" and is_text(column):
        return pd.to_datetime(column, format="ISO8601")
    if dtype.kind == "m" and column.dtype.kind in "fi":
        return pd.to_timedelta(column, unit="D")
    if dtype.kind not in "fiub":
        return column
    numbers = convert_to_floats(column, f"{name} in the new data", allow_infinite=True)
    with np.errstate(invalid="ignore"):
        converted = numbers.astype(dtype)
    if (converted == numbers).all():
        return pd.Series(converted)
    if dtype.kind == "b":
        raise ValueError(
            f"{name} is True or False in the fitted data, but the new data has the value "
            f"{numbers[converted != numbers][0]:g}."
        )
    return pd.Series(numbers)


def get_dtype_kind(values: Any) -> str:
    """Return NumPy's character code for the dtype of `values`, or "" if they have no dtype."""
    return getattr(getattr(values, "dtype", None), "kind", "")


def convert_to_days(values: Any) -> Any:
    """Return timedeltas as numbers of days, and other values unchanged."""
    if get_dtype_kind(values) == "m" and np.ndim(values):
        return pd.Series(values) / datetime.timedelta(days=1)
    return values


def convert_to_floats(
    values: Any, name: str, *, allow_infinite: bool = False, labels: pd.Index | None = None
) -> Array:
    """Return a copy of a complete column as floats. An error names a row by its `labels`."""
    if not (isinstance(values, np.ndarray) and values.dtype.kind in "fiub"):
        values = convert_to_days(normalize_column(values))
        if values.dtype == "category":
            values = convert_to_days(normalize_column(np.asarray(values)))
        if is_text(values):
            texts = pd.Series(np.asarray(values.astype(str)))
            description = _describe_text(texts.drop_duplicates())
            if labels is not None and (is_invalid := _find_non_numbers(texts)).any():
                description += f" The first such row is {labels[is_invalid].tolist()[0]!r}."
            raise ValueError(f"{name} must be numbers, but contains text {description}")
        if values.dtype.kind == "M":
            raise ValueError(
                f"{name} contains dates, such as {values.iloc[0]}. Subtract a start date."
            )
    numbers = np.array(values, dtype=float)
    validate_finite(
        np.where(np.isinf(numbers), 0, numbers) if allow_infinite else numbers, name, labels
    )
    return numbers


def convert_incomplete_to_floats(
    values: Column,
    name: str,
    fill_value: float = np.nan,
    *,
    allow_infinite: bool = False,
    labels: pd.Index | None = None,
) -> Array:
    """Return `convert_to_floats` of the values that are not missing, and `fill_value` elsewhere."""
    is_known = ~np.asarray(pd.isna(values))
    numbers = np.full(len(values), fill_value)
    if is_known.any():
        numbers[is_known] = convert_to_floats(
            values[is_known],
            name,
            allow_infinite=allow_infinite,
            labels=None if labels is None else labels[is_known],
        )
    return numbers


def validate_finite(values: Array, name: str, labels: pd.Index | None = None) -> None:
    """Reject infinite values, and NaNs that a transform produced."""
    is_finite = np.isfinite(values)
    if not is_finite.all():
        example = "" if labels is None else f", such as row {labels[~is_finite].tolist()[0]!r}"
        raise ValueError(
            f"{name} is infinite or undefined ({values[~is_finite][0]}) in {(~is_finite).sum()} of "
            f"{len(values)} rows{example}. The usual causes are a log of zero, a division by zero, "
            "and a value that map() does not list. Correct those values or the transform: "
            "excluding rows because of their outcome biases the estimates."
        )


def format_missing(missing_masks: Mapping[str, Array]) -> str:
    """Return a sentence with the number of missing values in each column, if there are any."""
    counts = [f"{name} {mask.sum()}" for name, mask in missing_masks.items() if mask.any()]
    return f" Missing values: {format_list(counts, 10)}." if counts else ""


def normalize_label(label: object) -> str:
    """Return a label as text, without differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def validate_text_factor(column: pd.Categorical, name: str) -> None:
    """Reject text that consists mostly of numbers or dates, which would become a factor."""
    texts = column.categories.tolist()
    counts = np.bincount(column.codes, minlength=len(texts))
    has_many_categories = len(texts) > _MAX_TYPICAL_CATEGORY_COUNT
    for pattern, description in ((_DATE, "dates"), (_NUMBER, "numbers")):
        is_match = np.array([bool(re.fullmatch(pattern, text.strip())) for text in texts])
        matches_most_rows = counts[is_match].sum() > len(column) / 2
        if matches_most_rows or (has_many_categories and is_match.mean() > 0.5):
            raise ValueError(
                f"Column {name} is text that looks like {description}, with values "
                f"{_describe_text(pd.Series(texts))} If it is a factor, write "
                f"C({format_name(name)})."
            )


def _find_non_numbers(texts: pd.Series) -> Array:
    return pd.to_numeric(texts, errors="coerce").isna().to_numpy()


def _describe_text(texts: pd.Series) -> str:
    """Return examples of distinct `texts`, and a conversion to numbers that discards no value."""
    invalid = texts[_find_non_numbers(texts)]
    numeric = invalid[invalid.str.contains(r"\d")]
    examples = next(items for items in (numeric, invalid, texts) if len(items))
    if numeric.str.strip().str.fullmatch(_DATE).any():
        remedy = "Convert it with pd.to_datetime(column, format=...), and subtract a start date"
    elif numeric.str.contains("[<>]").any():
        remedy = "A value with < or > is censored: record its bound, and mark it in a status column"
    elif numeric.str.contains(r"\d[,.'\s]\d{3}[,.]|\d[,'\s]\d").any():
        remedy = (
            'State its separators when reading it, as in pd.read_csv(path, thousands=",") for '
            '1,015.6, or pd.read_csv(path, decimal=",", thousands=".") for 1.015,6'
        )
    elif len(numeric):
        remedy = "Remove the units and symbols, and then convert it with pd.to_numeric"
    elif len(invalid) == len(texts):
        remedy = "A covariate with categories needs a formula, or pd.get_dummies(drop_first=True)"
    elif len(invalid):
        remedy = (
            "Replace each with the number that it stands for, or with NaN if it means a missing "
            "value, and then convert the column with pd.to_numeric"
        )
    else:
        remedy = "Convert it with pd.to_numeric"
    return f"such as {format_list(map(repr, examples[:3]))}. {remedy}."
