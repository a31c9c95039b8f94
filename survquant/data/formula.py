"""Samples from a formula and a table."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from survquant.core.typing import Array
from survquant.data.assembly import assemble_sample, find_usable_rows, select_informative_rows
from survquant.data.coding import validate_design_memory
from survquant.data.columns import (
    Column,
    align_column,
    convert_to_categorical,
    is_text,
    normalize_column,
    normalize_incomplete_column,
    validate_text_factor,
)
from survquant.data.expressions import FORMULA_BUILTINS, Columns, Expression, is_builtin
from survquant.data.folding import ConstantFolding
from survquant.data.formula_design import fit_formula_design
from survquant.data.frequencies import list_repeated_rows, take_rows
from survquant.data.intervals import BOUND_ROLES
from survquant.data.limits import LIMIT_ROLES
from survquant.data.namespace import Namespace
from survquant.data.options import SampleOptions
from survquant.data.outcome_columns import OutcomeColumns, format_rows
from survquant.data.outcomes import (
    validate_dropped_rows,
    validate_single_outcome,
    validate_status_labels,
)
from survquant.data.pickling import resolve_lazy_import
from survquant.data.sample import Sample
from survquant.data.source import RowSource
from survquant.data.syntax import (
    NameUsage,
    format_function_hint,
    format_quoting_hint,
    get_factors,
    parse_formula,
    parse_terms,
)
from survquant.data.tables import Table, find_missing_values


def capture_namespace(eval_env: Any, depth: int) -> Mapping[str, Any]:
    """Return the variables that a formula may use, from `depth` frames above the caller."""
    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    return patsy.EvalEnvironment.capture(eval_env, reference=depth + 1).namespace


def build_sample_from_formula(
    formula: str,
    data: Any,
    namespace: Mapping[str, Any],
    side: str,
    subset: Any = None,
    **keywords: Any,
) -> Sample:
    """Find the columns that `formula` uses, drop incomplete rows, and then evaluate it.

    `keywords` are the fields of `SampleOptions`.
    """
    arguments = SampleOptions(**keywords)
    table = Table.from_data(data)
    hint = format_quoting_hint(str(formula), table.columns)
    with _translate_errors(hint):
        response, left_side, right_side, has_surv = parse_formula(formula)
        terms = parse_terms(right_side)
        factor_names = list(get_factors(terms))
        usage = NameUsage.from_expressions([*response.values(), *factor_names])
    options, absorb_names = arguments.split_roles(len(table.labels))
    if repeated := sorted(options.keys() & response.keys()):
        raise ValueError(
            f"Censoring is stated twice, by Surv(...) and by {repeated[0]}=. Keep one."
        )
    named_options = {name: item for name, item in options.items() if isinstance(item, str)}
    column_names = named_options | response | absorb_names
    bound_roles = BOUND_ROLES if "upper" in options | response else ()

    sources, variables = _resolve_names(usage, table, namespace, hint)
    folding = ConstantFolding(variables, sources, table)
    codes = {name: folding.fold(name) for name in (*response.values(), *factor_names)}
    if folding.columns:
        usage = NameUsage.from_expressions(codes.values())
    sources |= folding.columns
    _validate_source_memory(sources, len(table.labels))
    rows = table.find_subset_rows(subset)
    sources = {name: _read_source(name, values, table, rows) for name, values in sources.items()}
    options = {name: _read_option(name, values, table, rows) for name, values in options.items()}
    labels = table.labels if len(rows) == len(table.labels) else table.labels[rows]
    subset_row_count = len(rows)
    if "freq_weights" in options:
        column_count = sum(item.size for item in (sources | options).values()) // max(len(rows), 1)
        copies = list_repeated_rows(options["freq_weights"], labels, column_count)
        sources = take_rows(sources, copies)
        options = take_rows(options, copies)
        rows = rows[copies]
        labels = labels[copies]

    required = sources
    if bound_roles:  # a missing bound is open, so its row is complete
        others = [name for role, name in response.items() if role not in bound_roles]
        names = NameUsage.from_expressions(
            codes[name] for name in others + factor_names
        ).value_names
        required = {name: values for name, values in sources.items() if name in names}
    option_columns = {f"{name}=": item for name, item in options.items() if name not in bound_roles}
    missing_masks = find_missing_values(required | option_columns)
    missing_masks = missing_masks or {"": np.zeros(len(rows), bool)}
    is_usable = find_usable_rows(missing_masks, options, arguments.missing)
    index = labels if is_usable.all() else labels[is_usable]
    # `build_censoring` has the better message for an outcome or a status that is text.
    usage.operands -= set(response.values())
    columns = _prepare_columns(required, usage, is_usable)

    outcome = {
        key: Expression(name, codes[name], folding.variables) for key, name in response.items()
    }
    if not has_surv:
        validate_single_outcome(outcome["endog"], columns)
    row_values = {name: values[is_usable] for name, values in options.items()}
    for role, expression in outcome.items():
        if role in bound_roles:
            row_values[role] = _evaluate_bound(expression, sources, is_usable, index)
        else:
            row_values[role] = _evaluate_column(expression, columns, index)
    if "status" in outcome:
        validate_status_labels(outcome["status"], row_values["status"], columns)
    if "status" in row_values and not is_usable.all() and np.asarray(row_values["status"]).all():
        if "status" in outcome:
            options["status"] = _evaluate_where_known(outcome["status"], sources, labels)
        validate_dropped_rows(options["status"], arguments.censored, missing_masks)
    informative = select_informative_rows(
        OutcomeColumns(row_values, column_names, index, side, **arguments.outcome_settings)
    )
    if informative.is_kept is not None:  # the design must not learn from the dropped rows
        is_usable[is_usable] = informative.is_kept
        index = informative.columns.labels
        columns = _prepare_columns(required, usage, is_usable)

    if not (options.keys() - named_options) & {"status", "entry", "upper"}:
        settings = named_options | arguments.outcome_settings
        outcome_formula = _describe_outcome(left_side, settings, variables)
        informative = informative._replace(info=replace(informative.info, formula=outcome_formula))

    factor_codes = {name: codes[name] for name in factor_names}
    row_counts = (len(index), subset_row_count, len(table.labels))
    stored = Namespace.from_variables(factor_codes, folding.variables, row_counts)
    with _translate_errors(hint):
        design, exog = fit_formula_design(right_side, terms, columns, stored, index)
    return assemble_sample(
        informative,
        exog,
        design,
        index=index,
        source=RowSource.from_table(table, rows[is_usable]),
        dropped_row_count=len(rows) - len(index),
        missing_masks=missing_masks,
    )


def _describe_outcome(
    left_side: str, options: dict[str, Any], variables: Mapping[str, Any]
) -> dict[str, Any]:
    """Return what `read_held_out` needs. Of the caller's variables, it has only the scalars."""
    constants = {
        name: value
        for name, value in variables.items()
        if np.isscalar(value) and re.search(rf"\b{name}\b", left_side)
    }
    return {"left_side": left_side, "options": options, "constants": constants}


@contextmanager
def _translate_errors(hint: str) -> Iterator[None]:
    """Convert the errors that patsy and Python raise for an invalid formula to ValueError."""
    try:
        yield
    except SyntaxError as error:
        text = (error.text or "").strip()
        raise ValueError(f"Cannot parse {text!r} in the formula.{hint}") from None
    except (patsy.PatsyError, TypeError, AssertionError) as error:  # its tokenizer asserts
        hint = hint or " Outside I(...), operators combine terms: write arithmetic as I(x / 10)."
        raise ValueError(f"The formula is invalid.{hint}\n{error}") from None


def _resolve_names(
    usage: NameUsage, table: Table, namespace: Mapping[str, Any], hint: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the formula's columns and other variables, from `table` or else from `namespace`."""
    columns = {}
    variables = {}
    for name in usage.value_names:
        if name in table.columns:
            columns[name] = table.get_column(name)
            continue
        value: Any = resolve_lazy_import(namespace.get(name))
        is_defined = name in namespace or is_builtin(name)
        # A name such as `time` that resolves to a module was intended as a column.
        is_bare_module = isinstance(value, ModuleType) and name not in dict(usage.attributes)
        if table.is_column(value) and name not in usage.lookups:
            columns[name] = value
        elif name in usage.quoted or not is_defined or is_bare_module:
            columns[name] = table.get_column(name, hint)  # raises
        elif name in namespace:
            variables[name] = value
    for name in usage.functions:
        if callable(function := resolve_lazy_import(namespace.get(name))):
            variables[name] = function
        elif not is_builtin(name):
            advice = hint or format_function_hint(name)
            raise ValueError(f"The formula calls {name}(), which is not defined.{advice}")
    for name, builtin in FORMULA_BUILTINS.items():
        if variables.get(name) is builtin:  # patsy's transforms would be saved as bytecode
            del variables[name]
    return columns, variables


def _validate_source_memory(sources: Mapping[str, Any], row_count: int) -> None:
    """Require enough memory to copy the columns, which may be broadcast or memory-mapped."""
    widths = {name: math.prod(getattr(item, "shape", ())[1:]) for name, item in sources.items()}
    widest_name = max(widths, key=widths.__getitem__, default="Intercept")
    validate_design_memory(row_count, widths.get(widest_name, 1), widest_name)


def _read_source(name: str, values: Any, table: Table, rows: Array) -> Column:
    if np.ndim(values) == 2:
        return np.asarray(values)[rows]
    return table.align_column(values, name, None if len(rows) == len(table.labels) else rows)


def _read_option(name: str, values: Any, table: Table, rows: Array) -> Column:
    if isinstance(values, str):
        values = table.get_column(values)
    elif name in LIMIT_ROLES and np.ndim(values) == 0:
        values = np.full(len(table.labels), values)
    return table.align_column(values, name, rows)


def _prepare_columns(sources: Columns, usage: NameUsage, is_selected: Array) -> dict[str, Any]:
    """Return normalized copies of the rows `is_selected` of each column."""
    columns: dict[str, Any] = {}
    is_complete = is_selected.all()
    for name, values in sources.items():
        if values.ndim == 2:
            columns[name] = np.asarray(values[is_selected], dtype=float)
            continue
        columns[name] = column = normalize_column(values if is_complete else values[is_selected])
        if column.dtype.kind == "O" and name not in usage.transformed:
            # No expression can observe this conversion, which makes later evaluations faster.
            columns[name] = pd.Series(convert_to_categorical(column))
        if is_text(column) and name in usage.operands:
            validate_text_factor(convert_to_categorical(columns[name]), name)
    return columns


def _evaluate_column(expression: Expression, columns: Columns, labels: pd.Index) -> Column:
    values = expression.evaluate(columns, labels, is_fitting=True)
    values = values.array if isinstance(values, pd.Series) else values
    return align_column(values, expression.name, labels)


def _evaluate_bound(
    bound: Expression, sources: Columns, is_usable: Array, labels: pd.Index
) -> Column:
    """Return a bound of the interval, which is NaN only if the data or the formula say so."""
    names = sources.keys() & bound.usage.value_names
    columns = {name: sources[name][is_usable] for name in names}
    is_incomplete = np.any([np.zeros(len(labels)), *find_missing_values(columns).values()], axis=0)
    for name, column in columns.items():
        columns[name] = normalize_incomplete_column(column) if column.ndim == 1 else column
    values = _evaluate_column(bound, columns, labels)
    is_undefined = np.asarray(pd.isna(values)) & ~is_incomplete
    if is_undefined.any() and not re.search(r"\b(nan|where|mask)\b", bound.name):
        raise ValueError(
            f"{bound.name} is undefined in {format_rows(labels, is_undefined)}, whose columns are "
            "not missing. The usual cause is the log of a negative code. Record an open bound as a "
            "missing value."
        )
    return values


def _evaluate_where_known(status: Expression, sources: Columns, labels: pd.Index) -> Array:
    """Return the status of all rows, including dropped ones; NaN if its own columns are missing."""
    sources = {name: sources[name] for name in status.usage.value_names if name in sources}
    is_known = ~np.any([np.zeros(len(labels)), *find_missing_values(sources).values()], axis=0)
    columns = _prepare_columns(sources, NameUsage(transformed=set(sources)), is_known)
    values = np.full(len(labels), np.nan, dtype=object)
    values[is_known] = np.asarray(_evaluate_column(status, columns, labels[is_known]))
    return values
