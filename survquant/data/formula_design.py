"""The design of a formula's right side."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.coding import (
    Coding,
    FactorEvaluator,
    Subterm,
    build_design_info,
    build_matrix,
    format_unknown_categories,
    get_subterms,
    validate_design_memory,
)
from survquant.data.columns import conform_column, convert_to_days, normalize_column
from survquant.data.design import Design, DesignRows, Term
from survquant.data.expressions import Columns, Expression
from survquant.data.namespace import Namespace
from survquant.data.pickling import load_values
from survquant.data.syntax import NameUsage, get_factors, parse_terms
from survquant.data.tables import Table, find_missing_values

# Probe rows are evaluated again apart from the sample: the first rows together, and then singly
# the extremes of each function's first columns. Heuristic: each evaluation delays prediction.
_LEADING_PROBE_COUNT = 3
_MAX_EXTREME_PROBE_COUNT = 12
_PROBED_COLUMNS_PER_TERM = 2
_CALL_OR_SUBSCRIPT = re.compile(r"(?<!\bC)(?<!\bQ)(?<!\bI)\(|\[|\.[A-Za-z]")
_PROBE_TOLERANCE = 1e-8  # relative to a column's largest value; allows for rounding error


class FittedRows(NamedTuple):
    """The sample's raw covariates, from which the coding is fitted again after loading."""

    columns: dict[str, Any]
    probe_indices: Array
    probe_exog: Array  # those rows of the design matrix


class RemovedRows(NamedTuple):
    """What replaces `FittedRows` in a design whose rows were removed."""

    columns: dict[str, Any]  # empty, with the fitted dtypes
    categories: dict[str, list[Any]]  # of each categorical factor
    transforms: dict[str, list[dict[str, Any]]]  # the attributes of each factor's transforms
    subterms: dict[str, list[Subterm]]
    row_dependent_terms: tuple[str, ...]


@dataclass(eq=False)
class FormulaDesign(Design):
    """A formula's right side, with private copies of the columns and variables that it uses."""

    right_side: str
    names: tuple[str, ...]
    terms: tuple[Term, ...]
    namespace: Namespace
    rows: FittedRows | RemovedRows

    def __getstate__(self) -> dict[str, Any]:
        # The cached properties contain patsy's objects, which cannot be pickled.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def get_covariates(self, exog: Array) -> dict[str, Any]:
        if isinstance(self.rows, RemovedRows):
            raise ValueError("This operation needs the fitted rows, which remove_data() deleted.")
        names = _list_variables(self.terms)
        return {name: convert_to_days(self.rows.columns[name]) for name in names}

    def build_rows(self, new_data: Any) -> DesignRows:
        return self._build_terms(new_data, self.terms)

    def build_columns(self, new_data: Any, column_indices: Array) -> DesignRows:
        is_requested = np.isin(np.arange(len(self.names)), column_indices)
        terms = [term for term in self.terms if is_requested[term.columns].any()]
        built_indices = np.r_[*(term.columns for term in terms)]
        exog, labels = self._build_terms(new_data, terms)
        return DesignRows(exog[:, np.searchsorted(built_indices, column_indices)], labels)

    def remove_rows(self) -> FormulaDesign:
        if isinstance(self.rows, RemovedRows):
            return self
        dependent_terms = self.row_dependent_terms
        # A row-dependent term is never evaluated again, so its values and transforms are omitted.
        terms = [term for term in self.terms if term.name not in dependent_terms]
        factor_names = self._list_factors(terms)
        namespace = self.namespace.select_factors(factor_names)
        namespace.export_values(allow_columns=False)
        categories = {}
        transforms = {}
        for name in factor_names:
            evaluator = self._coding.evaluators[name]
            if evaluator.categories is not None:
                categories[name] = list(evaluator.categories)
            transforms[name] = [
                namespace.export_transform(transform, name)
                for transform in evaluator.expression.transforms
            ]
        columns = {name: self.rows.columns[name][:0].copy() for name in _list_variables(terms)}
        for name, column in columns.items():
            if column.dtype == "category" and not self._has_fixed_categories(name):
                columns[name] = column.cat.remove_unused_categories()  # they may identify rows
        rows = RemovedRows(columns, categories, transforms, self._coding.subterms, dependent_terms)
        return replace(self, namespace=namespace, rows=rows)

    def replace_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        if unknown_names := [name for name in functions if name not in self.namespace.values]:
            raise ValueError(
                f"functions has the names {format_list(unknown_names)}, which prediction does not "
                f"use. It uses: {format_list(self.namespace.values) or 'no user function'}."
            )
        if not functions:
            return
        namespace = replace(self.namespace, values={**self.namespace.values, **functions})
        design = replace(self, namespace=namespace)
        failed_terms = design.row_dependent_terms if isinstance(self.rows, FittedRows) else ()
        for term in (term for term in self.terms if term.name in failed_terms):
            if namespace.select_factors(design._list_factors([term])).values.keys() & functions:
                raise ValueError(
                    f"With these functions, {term.name} does not reproduce its fitted values "
                    "row by row. Pass the functions with which the model was fitted."
                )
        self.__dict__ = vars(design)

    @cached_property
    def row_dependent_terms(self) -> tuple[str, ...]:
        """The terms whose probe rows, evaluated apart from the sample, differ from the fit's."""
        if isinstance(self.rows, RemovedRows):
            return self.rows.row_dependent_terms
        if self._matches_probe(self.rows, self.terms):
            return ()
        return tuple(term.name for term in self.terms if not self._matches_probe(self.rows, [term]))

    @cached_property
    def _usage(self) -> NameUsage:
        return NameUsage.from_expressions(self.namespace.expressions)

    @cached_property
    def _coding(self) -> Coding:
        terms = parse_terms(self.right_side)
        evaluators = _create_evaluators(terms, self.namespace)
        if isinstance(self.rows, FittedRows):
            labels = pd.RangeIndex(max(map(len, self.rows.columns.values()), default=0))
            values = {
                name: item.fit(self.rows.columns, labels) for name, item in evaluators.items()
            }
            info = build_design_info(terms, evaluators, values, row_count=0)
            return Coding(evaluators, get_subterms(info))
        for name, states in self.rows.transforms.items():
            evaluators[name].categories = self.rows.categories.get(name)
            evaluators[name].expression.transforms = [*map(load_values, states)]
        return Coding(evaluators, self.rows.subterms)

    def _list_subterms(self, terms: Iterable[Term]) -> list[Subterm]:
        return [subterm for term in terms for subterm in self._coding.subterms[term.name]]

    def _list_factors(self, terms: Iterable[Term]) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self._list_subterms(terms))))

    def _evaluate_terms(self, terms: Sequence[Term], columns: Columns, row_count: int) -> Array:
        values = {
            name: self._coding.evaluators[name].evaluate(columns, pd.RangeIndex(row_count))
            for name in self._list_factors(terms)
        }
        names = [name for term in terms for name in self.names[term.columns]]
        return build_matrix(self._list_subterms(terms), values, names, row_count)

    def _matches_probe(self, rows: FittedRows, terms: Sequence[Term]) -> bool:
        self._list_subterms(terms)  # an error in loading the coding is not a mismatch
        expected = np.hstack([rows.probe_exog[:, term.columns] for term in terms])
        tolerance = _PROBE_TOLERANCE * np.abs(expected).max(axis=0)
        probe_count = len(expected)
        for batch in np.split(np.arange(probe_count), range(_LEADING_PROBE_COUNT, probe_count)):
            indices = rows.probe_indices[batch]
            columns = {name: rows.columns[name][indices] for name in _list_variables(terms)}
            try:
                if (
                    np.abs(self._evaluate_terms(terms, columns, len(batch)) - expected[batch])
                    > tolerance
                ).any():
                    return False
            except ValueError:  # such as pd.qcut on one row
                return False
        return True

    def _build_terms(self, new_data: Any, terms: Sequence[Term]) -> DesignRows:
        table = Table.from_new_data(new_data, _list_variables(terms))
        missing_masks = [np.zeros(len(table.labels)), *find_missing_values(table.columns).values()]
        is_complete = ~np.any(missing_masks, axis=0)
        column_count = _validate_term_memory(terms, len(table.labels))
        exog = np.full((len(table.labels), column_count), np.nan)
        if not is_complete.any():
            return DesignRows(exog, table.labels)
        if dependent_terms := [
            item.name for item in terms if item.name in self.row_dependent_terms
        ]:
            raise ValueError(
                f"{dependent_terms[0]} depends on the other rows, so it would change its meaning "
                "on new data. Refit with center() or standardize(), or with the term as a column."
            )
        columns = {
            name: self._conform_column(name, values if is_complete.all() else values[is_complete])
            for name, values in table.columns.items()
        }
        exog[is_complete] = self._evaluate_terms(terms, columns, int(is_complete.sum()))
        return DesignRows(exog, table.labels)

    def _conform_column(self, name: str, values: Any) -> Any:
        """Return a column of new data with the shape, dtype and categories of the fitted one."""
        fitted = self.rows.columns[name]
        if values.shape[1:] != fitted.shape[1:]:
            raise ValueError(
                f"{name} has {math.prod(values.shape[1:])} columns in the new data, and "
                f"{math.prod(fitted.shape[1:])} in the fitted data."
            )
        if fitted.ndim == 2:
            return np.asarray(values, dtype=float)
        column = conform_column(normalize_column(values), fitted.dtype, name)
        if fitted.dtype == "category" and self._has_fixed_categories(name):
            categories = fitted.cat.categories
            if len(unknown := column.cat.categories[len(categories) :]):
                raise ValueError(format_unknown_categories(name, unknown, categories))
        return column

    def _has_fixed_categories(self, name: str) -> bool:
        """Return whether a term can depend on the order of a categorical column's categories."""
        return self.rows.columns[name].cat.ordered or (name, "cat") in self._usage.attributes


def fit_formula_design(
    right_side: str,
    patsy_terms: Sequence[patsy.Term],
    columns: Mapping[str, Any],
    namespace: Namespace,
    labels: pd.Index,
) -> tuple[FormulaDesign, Array]:
    """Return the design and its matrix, for normalized `columns` of the rows `labels`."""
    if not patsy_terms:
        raise ValueError("The formula has no terms. Write ~ 1 for the intercept alone.")
    row_count = len(labels)
    evaluators = _create_evaluators(patsy_terms, namespace)
    values = {name: evaluator.fit(columns, labels) for name, evaluator in evaluators.items()}
    info = build_design_info(patsy_terms, evaluators, values, row_count)
    terms = tuple(_describe_term(term, info, columns) for term in info.terms)
    _validate_term_memory(terms, row_count)
    subterms = get_subterms(info)
    exog = build_matrix(chain(*subterms.values()), values, info.column_names, row_count)
    probe_indices = _select_probe_rows(terms, exog)
    used_names = (
        name for item in evaluators.values() for name in item.expression.usage.value_names
    )
    used_columns = {name: columns[name] for name in used_names if name in columns}
    rows = FittedRows(
        namespace.clear_unused_columns(used_columns), probe_indices, exog[probe_indices]
    )
    design = FormulaDesign(right_side, tuple(info.column_names), terms, namespace, rows)
    vars(design)["_coding"] = Coding(evaluators, subterms)  # fills the cached property
    return design, exog


def _create_evaluators(
    terms: Sequence[patsy.Term], namespace: Namespace
) -> dict[str, FactorEvaluator]:
    variables = load_values(namespace.values)
    return {
        name: FactorEvaluator(Expression(name, namespace.expressions[name], variables))
        for name in get_factors(terms)
    }


def _list_variables(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.variables))


def _describe_term(term: patsy.Term, info: patsy.DesignInfo, columns: Mapping[str, Any]) -> Term:
    column_slice = info.term_slices[term]
    if column_slice.start == column_slice.stop:
        raise ValueError(f"{term.name()} is constant in the rows used. Remove that term.")
    usage = NameUsage.from_expressions(factor.name() for factor in term.factors)
    factor_types = {info.factor_infos[factor].type for factor in term.factors}
    return Term(
        name=term.name(),
        start=column_slice.start,
        stop=column_slice.stop,
        is_categorical=factor_types == {"categorical"},
        variables=tuple(name for name in usage.value_names if name in columns),
    )


def _validate_term_memory(terms: Sequence[Term], row_count: int) -> int:
    """Require enough memory for `row_count` rows of `terms`, and return their column count."""
    widths = {term.name: term.stop - term.start for term in terms}
    column_count = sum(widths.values())
    validate_design_memory(row_count, column_count, max(widths, key=widths.__getitem__))
    return column_count


def _select_probe_rows(terms: Sequence[Term], exog: Array) -> Array:
    extreme_rows: list[int] = []
    for term in terms:
        if _CALL_OR_SUBSCRIPT.search(term.name):
            for column in exog.T[term.columns][:_PROBED_COLUMNS_PER_TERM]:
                extreme_rows += [int(column.argmin()), int(column.argmax())]
    leading_rows = np.arange(_LEADING_PROBE_COUNT) % len(exog)
    extreme_rows = list(dict.fromkeys(extreme_rows))[:_MAX_EXTREME_PROBE_COUNT]
    return np.r_[leading_rows, extreme_rows].astype(int)
