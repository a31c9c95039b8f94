"""Coding of evaluated factors as columns of the design matrix."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from survquant.core.memory import validate_memory
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.columns import (
    convert_to_categorical,
    get_dtype_kind,
    normalize_column,
    validate_finite,
)
from survquant.data.design import DESIGN_COPY_COUNT
from survquant.data.expressions import BITWISE_OR_HINT, Columns, DeclaredFactor, Expression

_CONTRAST_COPY_COUNT = 3  # patsy's reduced and full contrast matrices, and one temporary
_VALUES_PER_COLUMN_NAME = 30  # about 240 bytes: a string and its entries in patsy's dicts

# The contrast matrix of each factor in one of patsy's subterms; None for a numeric factor.
type Subterm = dict[str, Array | None]


class FactorEvaluator:
    """One of patsy's factors. As in patsy, its values decide whether it is categorical."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression
        self.categories: Any = None  # None if it is numeric
        self.contrast: Any = None

    def fit(self, columns: Columns, labels: pd.Index) -> Array:
        """Fit the stateful transforms and the categories, and return what `evaluate` does."""
        values = self.expression.evaluate(columns, labels, is_fitting=True)
        is_declared = isinstance(values, DeclaredFactor)
        if is_declared:
            self.contrast = values.contrast
            self.categories = values.levels
        values = _normalize_values(values)
        if values.dtype.kind == "M" and not is_declared:
            raise ValueError(
                f"{self.expression.name} contains dates, such as {values.iloc[0]}. Subtract a "
                f"start date, or write C({self.expression.name}) for a factor."
            )
        if values.dtype.kind == "b" and values.ndim == 1 and not is_declared:
            self.categories = [False, True]
        elif self.categories is None and (is_declared or values.dtype.kind in "OU"):
            values = pd.Series(convert_to_categorical(values))
            self.categories = values.cat.categories
        if self.expression.is_bitwise_or and self.categories is None and values.max() > 1:
            raise ValueError(
                f"In {self.expression.name}, | is a bitwise operator. {BITWISE_OR_HINT}"
            )
        return self._encode_values(values)

    def evaluate(self, columns: Columns, labels: pd.Index) -> Array:
        """Return the factor's category codes, or its numbers as a matrix."""
        return self._encode_values(_normalize_values(self.expression.evaluate(columns, labels)))

    def _encode_values(self, values: Any) -> Array:
        name = self.expression.name
        if self.categories is None:
            values = np.asarray(values)  # a one-to-one map() of categories is categorical
            if values.dtype.kind not in "fiub":
                raise ValueError(f"{name} must be numeric, as it was in the fitted data.")
            return np.asarray(values, dtype=float).reshape(len(values), -1)
        column = convert_to_categorical(values)
        if missing_count := column.isna().sum():
            raise ValueError(
                f"{name} is undefined in {missing_count} rows whose columns are not missing. "
                "Extend its bins or its mapping to those rows."
            )
        codes = pd.Index(self.categories).get_indexer(column.categories)
        if len(unknown := column.categories[codes < 0]):
            raise ValueError(format_unknown_categories(name, unknown, self.categories))
        return codes[column.codes]


def format_unknown_categories(name: str, unknown: Iterable[Any], known: Iterable[Any]) -> str:
    """Return the message for values of the factor `name` that the model does not have."""
    return (
        f"{name} has the category {format_list(unknown)}, which is not in the model. "
        f"Its categories are {format_list(known, 12)}."
    )


def _normalize_values(values: Any) -> Any:
    """Return an expression's values as a normalized column, or as a matrix of floats."""
    values = values.data if isinstance(values, DeclaredFactor) else values
    if np.ndim(values) > 1:
        return np.asarray(values, dtype=float)
    is_normalized = isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype)
    return values if is_normalized and get_dtype_kind(values) != "O" else normalize_column(values)


class Coding(NamedTuple):
    """The fitted factors, and the map from their values to columns."""

    evaluators: dict[str, FactorEvaluator]
    subterms: dict[str, list[Subterm]]  # by term name, in the order of the columns


def build_design_info(
    terms: Sequence[patsy.Term],
    evaluators: Mapping[str, FactorEvaluator],
    values: Mapping[str, Array],
    row_count: int,
) -> patsy.DesignInfo:
    """Return patsy's contrasts and column names, for the `values` of the fitted `evaluators`."""
    _validate_coding_memory(terms, evaluators, values, row_count)
    examples = {
        name: values[name][:1]
        if evaluator.categories is None
        else patsy.builtins.C([], evaluator.contrast, list(evaluator.categories))
        for name, evaluator in evaluators.items()
    }
    terms = [
        patsy.Term([patsy.LookupFactor(item.name()) for item in term.factors]) for term in terms
    ]
    return patsy.design_matrix_builders([terms], lambda: [examples], patsy.EvalEnvironment([]))[0]


def get_subterms(info: patsy.DesignInfo) -> dict[str, list[Subterm]]:
    """Return the subterms of each term, as plain data."""

    def get_contrasts(subterm: patsy.SubtermInfo) -> Subterm:
        matrices = {factor: item.matrix for factor, item in subterm.contrast_matrices.items()}
        return {factor.name(): matrices.get(factor) for factor in subterm.factors}

    return {term.name(): [*map(get_contrasts, items)] for term, items in info.term_codings.items()}


def build_matrix(
    subterms: Iterable[Subterm], values: Mapping[str, Array], names: Sequence[str], row_count: int
) -> Array:
    """Return the finite columns `names`: in each subterm, the products of its factors' columns."""
    exog = np.empty((row_count, len(names)))
    start = 0
    for subterm in subterms:
        blocks = [
            values[name] if contrast is None else contrast.take(values[name], axis=0)
            for name, contrast in subterm.items()
        ]
        block = reduce(_multiply_columns, blocks) if blocks else np.ones((row_count, 1))
        stop = start + block.shape[1]
        if stop <= len(names):
            exog[:, start:stop] = block
        start = stop
    if start != len(names):
        raise ValueError(f"The terms have {start} columns; expected {len(names)}.")
    for j in np.flatnonzero(~np.isfinite(np.einsum("ij->j", exog))).tolist():
        validate_finite(exog[:, j], names[j])
    return exog


def _multiply_columns(first: Array, second: Array) -> Array:
    """Return all products of two columns. As in patsy, the index in `first` varies fastest."""
    with np.errstate(all="ignore"):
        return (first[:, None, :] * second[:, :, None]).reshape(len(first), -1)


def validate_design_memory(
    row_count: int, column_count: int, widest_term: str, contrast_size: int = 0
) -> None:
    """Require enough memory for a design matrix, its names and `contrast_size` contrast values."""
    values_per_column = DESIGN_COPY_COUNT * row_count + _VALUES_PER_COLUMN_NAME
    validate_memory(
        values_per_column * column_count + _CONTRAST_COPY_COUNT * contrast_size,
        f"A design of {row_count:,} rows and at least {column_count:,} columns",
        f"Use fewer rows, terms or categories; the widest term is {widest_term}.",
    )


def _validate_coding_memory(
    terms: Sequence[patsy.Term],
    evaluators: Mapping[str, FactorEvaluator],
    values: Mapping[str, Array],
    row_count: int,
) -> None:
    """Check a lower bound on the design's size, before patsy builds contrasts and column names."""
    full_widths = {}
    reduced_widths = {}
    contrast_size = 0
    for name, evaluator in evaluators.items():
        contrast = getattr(evaluator.contrast, "matrix", evaluator.contrast)
        if evaluator.categories is None:
            full_widths[name] = reduced_widths[name] = values[name].shape[1]
        elif np.ndim(contrast) == 2:
            full_widths[name] = reduced_widths[name] = np.shape(contrast)[1]
        else:
            full_widths[name] = len(evaluator.categories)
            reduced_widths[name] = full_widths[name] - 1
            contrast_size += full_widths[name] ** 2

    def count_columns(term: patsy.Term, widths: Mapping[str, int]) -> int:
        return math.prod(widths[factor.name()] for factor in term.factors)

    # The design spans each term's full coding, and has at least each term's reduced coding.
    widest_term = max(terms, key=lambda term: count_columns(term, full_widths))
    reduced_count = sum(count_columns(term, reduced_widths) for term in terms)
    column_count = max(count_columns(widest_term, full_widths), reduced_count)
    validate_design_memory(row_count, column_count, widest_term.name(), contrast_size)
