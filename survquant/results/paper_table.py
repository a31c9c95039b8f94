"""`make_table`, which puts several results side by side."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import TermNames
from survquant.core.validation import validate_alpha, validate_integer
from survquant.reporting.paper_table import Rows, Table
from survquant.reporting.tables import (
    PSEUDO_R_SQUARED_FIELD,
    STAR_THRESHOLDS,
    describe_stars,
    format_decimals,
    format_stars,
    list_ratio_notes,
)
from survquant.results.table_columns import Column, iter_columns

_NO_STANDARD_ERROR = "(n/a)"
_NOT_SELECTED = "."
# The label of each footer row, and the summary fields from which it takes its value.
_FOOTER_FIELDS = frozendict({
    "Quantile": ("Quantile",),
    "Outcome": ("Dep. Variable",),
    "Estimate": ("Estimate",),
    "Scale": ("Scale",),
    "Averaged over": ("Averaged over",),
    "Cause": ("Cause of interest",),
    "Landmark": ("Landmark",),
    "Observations": ("No. observations",),
    "Events": ("Events (uncensored)", "Events of that cause", "Uncensored"),
    "Clusters": ("Clusters",),
    "Imputations": ("Imputations",),
    PSEUDO_R_SQUARED_FIELD: (PSEUDO_R_SQUARED_FIELD,),
    "Method": ("Method",),
    "Absorbed": ("Absorbed",),
    "Instruments": ("Instruments",),
    "First-stage F": ("First-stage F",),
    "Penalty": ("Penalty",),
    "Std. errors": ("Std. errors",),
})  # fmt: skip


def make_table(
    results: Any,
    digits: int = 3,
    keep: TermNames | None = None,
    drop: TermNames | None = None,
    stars: Sequence[float] | bool | None = STAR_THRESHOLDS,
    names: Sequence[str] | Mapping[str, str] | None = None,
    *,
    exponentiate: bool = False,
    intervals: bool = False,
    alpha: float = 0.05,
) -> Table:
    """Put results side by side in a table for a paper, with one column for each level.

    Parameters
    ----------
    results : results, or a list or dict of them
        Fits, penalized fits, effects, differences between levels, pooled results, or DataFrames
        with the columns of their `summary_frame`. The keys of a dict are the column headings.
    digits : int
        The number of decimals. A number that would round to zero gets more.
    keep, drop : str or list of str, optional
        The rows to include, in that order, or to omit. A factor or a spline stands for all of its
        coefficients.
    stars : sequence of float or bool
        A p-value gets one star for each of these thresholds that it is below. The default is that
        of every summary. False or None gives no stars.
    names : list of str or dict, optional
        A list has the column headings: one for each result, or one for each column. A dict maps
        terms to their row labels.
    exponentiate : bool
        Report ratios for logged outcomes, as in `QuantileResults.summary_frame`.
    intervals : bool
        Report confidence intervals instead of standard errors.
    alpha : float
        0.05 gives 95% intervals. A DataFrame's ci_lower and ci_upper must be at this level.

    Returns
    -------
    Table
        It prints as text, and has `as_html`, `as_latex` and `as_csv`.

    Examples
    --------
    >>> table = sq.make_table([model.fit([0.1, 0.25]), model.fit(0.25).average_derivative()])
    >>> print(table.as_latex())
    """
    validate_integer("digits", digits, minimum=0)
    validate_alpha(alpha)
    thresholds = _parse_stars(stars)
    headings = None if isinstance(names, Mapping) else names
    if isinstance(results, Mapping):
        headings = list(results) if headings is None else headings
        results = results.values()
    is_collection = isinstance(results, Iterable) and not isinstance(results, pd.DataFrame)
    items = results if is_collection else [results]
    groups = [list(iter_columns(item, exponentiate, alpha)) for item in items]
    columns = [column for group in groups for column in group]
    if not columns:
        raise ValueError("results is empty. Pass at least one result.")

    labels = names if isinstance(names, Mapping) else {}
    _expand_terms("names", list(labels), columns, groups_allowed=False)
    body = []
    for term in _select_terms(columns, keep, drop):
        cells = [_format_cell(column, term, digits, thresholds, intervals) for column in columns]
        estimates, uncertainties = zip(*cells, strict=True)
        body.append([str(labels.get(term, term)), *estimates])
        if any(uncertainties):
            body.append(["", *uncertainties])
    header = [["", *_list_headings(headings, groups)]]
    notes = _list_notes(columns, body, thresholds, alpha if intervals else None)
    return Table(header, body, _build_footer(columns), notes)


def _parse_stars(stars: Any) -> Sequence[float]:
    if stars is None or isinstance(stars, bool | np.bool_):
        return STAR_THRESHOLDS if stars else ()
    thresholds = list(stars) if np.ndim(stars) == 1 else [stars]
    if not all(isinstance(item, Real) and 0 < float(item) < 1 for item in thresholds):
        raise ValueError(
            f"stars must be False, or p-values between 0 and 1 such as (0.1, 0.05, 0.01); "
            f"got {stars!r}."
        )
    return sorted(set(thresholds), reverse=True)


def _list_headings(headings: Iterable[str] | None, groups: Sequence[list[Column]]) -> list[str]:
    column_count = sum(map(len, groups))
    if headings is None:
        return [f"({number})" for number in range(1, column_count + 1)]
    texts = [headings] if isinstance(headings, str) else list(map(str, headings))
    if len(texts) == column_count:
        return texts
    if len(texts) != len(groups):
        raise ValueError(
            f"names must have one heading for each result ({len(groups)}) or for each column "
            f"({column_count}); got {len(texts)}."
        )
    return [text for text, group in zip(texts, groups, strict=True) for _ in group]


def _select_terms(
    columns: Sequence[Column], keep: TermNames | None, drop: TermNames | None
) -> list[str]:
    """Return the terms that get a row, in order of first appearance or in that of `keep`."""
    if keep is None:
        terms = [term for column in columns for term in column.listed_terms]
    else:
        terms = _expand_terms("keep", keep, columns)
    dropped = set() if drop is None else set(_expand_terms("drop", drop, columns))
    if not (terms := [term for term in dict.fromkeys(terms) if term not in dropped]):
        raise ValueError(f"keep={keep!r} and drop={drop!r} leave no rows in the table.")
    return terms


def _expand_terms(
    parameter: str, names: TermNames, columns: Sequence[Column], *, groups_allowed: bool = True
) -> list[str]:
    """Return the terms that `names` stand for in any column."""
    terms = []
    for name in [names] if isinstance(names, str) else names:
        matches = [name for column in columns if name in column.cells]
        if groups_allowed:
            matches += [term for column in columns for term in column.term_groups.get(name, ())]
        if not matches and name != "Intercept":  # the same arguments then serve tables of effects
            known = dict.fromkeys(term for column in columns for term in column.cells)
            raise ValueError(
                f"{parameter} has the unknown term {name!r}. The terms are "
                f"{format_list(known, 20)}."
            )
        terms += matches
    return terms


def _format_cell(
    column: Column, term: str, digits: int, thresholds: Sequence[float], intervals: bool
) -> tuple[str, str]:
    """Return the text of a term's estimate, and that of its standard error or interval."""
    if (cell := column.cells.get(term)) is None:
        return "", ""
    if math.isnan(cell.estimate):
        return "not identified", ""
    if column.is_penalized and not cell.estimate:
        return _NOT_SELECTED, ""
    estimate = format_decimals(cell.estimate, digits) + format_stars(cell.pvalue, thresholds)
    if intervals and not math.isnan(cell.ci_lower) and not math.isnan(cell.ci_upper):
        lower, upper = (format_decimals(limit, digits) for limit in (cell.ci_lower, cell.ci_upper))
        return estimate, f"[{lower}, {upper}]"
    if cell.se is None:
        return estimate, ""
    if intervals or math.isnan(cell.se):
        return estimate, _NO_STANDARD_ERROR
    return estimate, f"({format_decimals(cell.se, digits)})"


def _build_footer(columns: Sequence[Column]) -> Rows:
    rows = []
    for label, keys in _FOOTER_FIELDS.items():
        cells = [next(filter(None, map(column.fields.get, keys)), "") for column in columns]
        if any(cells) and (label, set(cells)) != ("Estimate", {"Coefficient"}):
            rows.append([label, *cells])
    return rows


def _list_notes(
    columns: Sequence[Column], body: Rows, thresholds: Sequence[float], alpha: float | None
) -> list[str]:
    """Return the notes. `alpha` is None if the table has standard errors instead of intervals."""
    texts = {text for _, *cells in body for text in cells}
    has_inference = any(text.startswith(("(", "[")) for text in texts)
    notes = [describe_stars(thresholds, alpha)] if has_inference else []
    for transform in dict.fromkeys(column.transform for column in columns):
        notes += list_ratio_notes(transform, has_inference=has_inference and alpha is None)
    if _NO_STANDARD_ERROR in texts:
        quantity = "standard error" if alpha is None else "interval"
        notes.append(f"{_NO_STANDARD_ERROR}: no valid {quantity}.")
    if any(column.is_penalized for column in columns):
        dot = "an exact zero" if columns[0].transform.is_identity else "exactly one"
        notes.append(f"Penalized estimates have no standard errors, and a dot is {dot}.")
    if adjusted := [index for index, column in enumerate(columns, 1) if column.is_adjusted]:
        others = "standard errors are not" if alpha is None else "so are intervals"
        notes.append(
            f"In column{'s' * (len(adjusted) > 1)} {format_list(adjusted, len(adjusted))}, "
            f"p-values are adjusted for selection, and {others}."
        )
    return notes
