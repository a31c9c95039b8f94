"""Samples from arrays, Series and DataFrames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.arrays import split_rows
from survquant.core.memory import validate_memory
from survquant.core.text import format_list
from survquant.core.threads import run_blocks, use_threads
from survquant.core.typing import Array
from survquant.data.assembly import assemble_sample, find_usable_rows, select_informative_rows
from survquant.data.columns import align_column, convert_to_floats, validate_finite
from survquant.data.design import DESIGN_COPY_COUNT, Design, DesignRows, Term, find_constant_column
from survquant.data.frames import convert_column, get_column_name
from survquant.data.frequencies import list_repeated_rows, take_rows
from survquant.data.intervals import BOUND_ROLES
from survquant.data.limits import LIMIT_ROLES
from survquant.data.options import SampleOptions
from survquant.data.outcome_columns import OutcomeColumns
from survquant.data.outcomes import validate_dropped_rows
from survquant.data.sample import Sample
from survquant.data.source import RowSource
from survquant.data.tables import Table, convert_named_table


class _Matrix(NamedTuple):
    """A float copy of the user's matrix, with NaN for each missing value."""

    values: Array
    names: tuple[str, ...] | None
    labels: pd.Index | None


@dataclass(eq=False)
class ArrayDesign(Design):
    """Columns that the user built. Each is one term and one covariate."""

    names: tuple[str, ...]
    constant_index: int | None
    constant_value: float

    @classmethod
    def from_matrix(cls, exog: Array, names: Sequence[str] | None) -> ArrayDesign:
        """Return the design of the complete rows `exog`, with default names if `names` is None."""
        constant_index = find_constant_column(exog)
        return cls(
            names=tuple(names or make_default_names(exog.shape[1], constant_index)),
            constant_index=constant_index,
            constant_value=1.0 if constant_index is None else float(exog[0, constant_index]),
        )

    def select_columns(self, indices: Sequence[int]) -> ArrayDesign:
        """Return the design of some columns, whose new data has only those columns."""
        names = tuple(self.names[j] for j in indices)
        constant = self.constant_index
        constant_index = indices.index(constant) if constant in indices else None
        return ArrayDesign(names, constant_index, self.constant_value)

    @cached_property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        return tuple(
            Term(name, j, j + 1, False, () if j == self.constant_index else (name,))
            for j, name in enumerate(self.names)
        )

    def get_covariates(self, exog: Array) -> dict[str, Any]:
        return {name: exog[:, j] for j, name in enumerate(self.names) if j != self.constant_index}

    def remove_rows(self) -> ArrayDesign:
        return self

    def build_rows(self, new_data: Any) -> DesignRows:
        covariate_count = len(self.names) - (self.constant_index is not None)
        frame, index = convert_to_named_frame(new_data, self.names)
        if frame is not None:
            new_data = self._select_covariates(frame)
        elif np.ndim(new_data) < 2 and covariate_count > 1:
            new_data = np.reshape(new_data, (1, -1))
        exog = convert_to_matrix(new_data).values
        if self.constant_index is not None and exog.shape[1] == covariate_count:
            exog = np.insert(exog, self.constant_index, self.constant_value, axis=1)
        if exog.shape[1] != len(self.names):
            raise ValueError(
                f"The new data has {exog.shape[1]} columns, and the model has {len(self.names)}: "
                f"{format_list(self.names)}."
            )
        exog[_find_incomplete_rows(exog, self.names)] = np.nan
        return DesignRows(exog, index)

    def _select_covariates(self, frame: pd.DataFrame) -> pd.DataFrame:
        has_names = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
        frame = frame.rename(columns=str)
        expected_names = [name for j, name in enumerate(self.names) if j != self.constant_index]
        if not expected_names:
            return frame[[]].assign(constant=self.constant_value)
        if not (absent_names := [name for name in expected_names if name not in frame]):
            return frame[expected_names]
        if not has_names:
            return frame
        raise ValueError(
            f"The new data lacks the columns {format_list(absent_names)}; it has "
            f"{format_list(frame.columns)}. Use the model's column names, or pass an array with "
            "the columns in the model's order."
        )


def convert_to_named_frame(
    new_data: Any, names: Sequence[str]
) -> tuple[pd.DataFrame | None, pd.Index | None]:
    """Return `new_data` as a DataFrame (None if it is an array), and its row labels if any."""
    if (frame := convert_named_table(new_data)) is not None:
        return frame, None
    if isinstance(new_data, pd.Series):
        is_row = new_data.name not in names and set(map(str, new_data.index)) & set(names)
        new_data = pd.DataFrame([new_data]) if is_row else new_data.to_frame()
    if isinstance(new_data, Mapping):
        is_one_row = all(map(np.isscalar, new_data.values()))
        new_data = pd.DataFrame(new_data, index=[0] if is_one_row else None)
    return (new_data, new_data.index) if isinstance(new_data, pd.DataFrame) else (None, None)


def build_sample_from_arrays(
    endog: Any,
    exog: Any,
    side: str,
    **keywords: Any,
) -> Sample:
    """Align the arguments, drop incomplete rows and validate the others.

    `keywords` are the fields of `SampleOptions`.
    """
    arguments = SampleOptions(**keywords)
    endog_name = get_column_name(endog) or "y"
    matrix, names, index = convert_to_matrix(exog)
    if index is None and isinstance(endog, pd.Series | pd.DataFrame) and len(endog) == len(matrix):
        index = endog.index
    options, absorb_names = arguments.split_roles(len(matrix))
    row_labels = pd.RangeIndex(len(matrix)) if index is None else index
    columns = {}
    for name, values in {"endog": endog, **options}.items():
        if isinstance(values, str):
            raise ValueError(f"{name}={values!r} is a column name, which needs from_formula.")
        if name in LIMIT_ROLES and np.ndim(values) == 0:
            values = np.full(len(matrix), values)
        if index is None and isinstance(values, pd.Series):
            values = values.array  # there is no index to align it with
        columns[name] = align_column(values, name, row_labels)
    table = Table({}, row_labels, index is not None)
    rows = np.arange(len(matrix))
    if "freq_weights" in columns:
        column_count = matrix.shape[1] + len(columns)
        rows = list_repeated_rows(columns["freq_weights"], row_labels, column_count)
        columns = take_rows(columns, rows)
        matrix = matrix[rows]
        row_labels = row_labels[rows]

    missing_masks = {
        name: np.asarray(pd.isna(values))
        for name, values in columns.items()
        if "upper" not in options or name not in BOUND_ROLES
    }
    missing_masks["exog"] = _find_incomplete_rows(matrix, names)
    is_usable = find_usable_rows(missing_masks, columns, arguments.missing)
    column_names = {"endog": endog_name} | absorb_names
    for role in ("entry", "upper"):
        if column_name := get_column_name(options.get(role)):
            column_names[role] = column_name
    outcome = OutcomeColumns(columns, column_names, row_labels, side, **arguments.outcome_settings)
    if not is_usable.all():
        if "status" in columns and np.asarray(columns["status"][is_usable]).all():
            validate_dropped_rows(columns["status"], arguments.censored, missing_masks)
        outcome = outcome.select_rows(is_usable)
    informative = select_informative_rows(outcome)
    if informative.is_kept is not None:
        is_usable[is_usable] = informative.is_kept
    if not is_usable.all():
        matrix = matrix[is_usable]

    design = ArrayDesign.from_matrix(matrix, names)
    sample = assemble_sample(
        informative,
        matrix,
        design,
        index=None if index is None else informative.columns.labels,
        source=RowSource(table, rows[is_usable]),
        dropped_row_count=len(is_usable) - len(matrix),
        missing_masks=missing_masks,
    )
    vars(sample)["constant_index"] = design.constant_index  # fills the cached property
    return sample


def make_default_names(column_count: int, constant_index: int | None) -> tuple[str, ...]:
    names = [f"x{j + 1}" for j in range(column_count - (constant_index is not None))]
    if constant_index is not None:
        names.insert(constant_index, "const")
    return tuple(names)


def convert_to_matrix(exog: Any) -> _Matrix:
    if isinstance(exog, pd.Series):
        exog = exog.to_frame("x1" if exog.name is None else exog.name)
    names = None
    index = exog.index if isinstance(exog, pd.DataFrame) else None
    if (frame := convert_named_table(exog)) is not None:
        exog = frame
    if isinstance(exog, pd.DataFrame):
        names = tuple(map(str, exog.columns))
        if len(set(names)) < len(names):
            duplicates = format_list(pd.Index(names)[pd.Index(names).duplicated()])
            raise ValueError(f"exog repeats the column names {duplicates}. Rename them.")
        dtypes = set(exog.dtypes)
        is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)
    else:
        exog = exog if np.ma.isMaskedArray(exog) else np.asarray(convert_column(exog))
        exog = exog.reshape(-1, 1) if exog.ndim < 2 and exog.dtype != object else exog
        is_numeric = exog.dtype.kind in "fiub"
    if exog.ndim != 2 or not exog.shape[1]:
        raise ValueError(f"exog must be a dense table of rows by columns; got shape {exog.shape}.")
    validate_memory(
        DESIGN_COPY_COUNT * exog.size, f"exog of shape {exog.shape}", "Use fewer rows or columns."
    )
    if np.ma.isMaskedArray(exog) and np.ma.is_masked(exog):
        exog = np.ma.filled(exog.astype(float), np.nan)
    if is_numeric:
        return _Matrix(_copy_matrix(exog), names, index)
    matrix = np.full(exog.shape, np.nan)
    for j, (name, column) in enumerate(pd.DataFrame(exog).items()):
        if column.dtype == "category":
            raise ValueError(
                f"Column {name} is a factor. Use from_formula, or pd.get_dummies(drop_first=True)."
            )
        is_present = column.notna().to_numpy()
        matrix[is_present, j] = convert_to_floats(column[is_present], f"Column {name}")
    return _Matrix(matrix, names, index)


def _copy_matrix(exog: Any) -> Array:
    source = np.asarray(exog, dtype=float if isinstance(exog, pd.DataFrame) else None)
    matrix = np.empty(source.shape)
    with use_threads(matrix.size):
        run_blocks(lambda rows: np.copyto(matrix[rows], source[rows]), split_rows(matrix))
    return matrix


def _find_incomplete_rows(exog: Array, names: tuple[str, ...] | None) -> Array:
    """Return a mask of the rows that have a missing value. An infinite value is an error."""
    with np.errstate(invalid="ignore"):
        is_incomplete = ~np.isfinite(np.einsum("ij->i", exog))
    if is_incomplete.any():
        for j in np.flatnonzero(np.isinf(exog[is_incomplete]).any(axis=0)):
            name = names[j] if names else f"{j} of exog"
            validate_finite(exog[~np.isnan(exog[:, j]), j], f"Column {name}")
    return is_incomplete
