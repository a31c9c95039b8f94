"""The columns that each kind of result contributes to `make_table`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.data.transform import EXPONENTIAL, IDENTITY, Transform, read_ratio_transform
from survquant.reporting.summary import Summary
from survquant.reporting.tables import format_level, format_power
from survquant.results.coefficients import Coefficients
from survquant.results.first_stage import FirstStageResults
from survquant.results.penalized import RegularizedProcessResults, RegularizedResults


class Cell(NamedTuple):
    """One term of a column."""

    estimate: float  # NaN if it is not identified
    se: float | None = None  # None for a result without inference, and NaN for such a term
    pvalue: float = np.nan
    ci_lower: float = np.nan
    ci_upper: float = np.nan


@dataclass(frozen=True, kw_only=True)
class Column:
    """One result at one level."""

    cells: dict[str, Cell]
    listed_terms: list[str]  # those that get a row even if no other column has them
    term_groups: dict[str, list[str]]  # the terms of each factor or spline
    fields: dict[str, str]  # for the footer
    is_penalized: bool = False
    is_adjusted: bool = False  # whether the p-values are adjusted for selection
    transform: Transform = IDENTITY  # the one that has been inverted in `cells`


def iter_columns(results: Any, exponentiate: bool, alpha: float) -> Iterator[Column]:
    """Yield a column for each level of `results`, or of a frame like their `summary_frame`."""
    is_frame = isinstance(results, pd.DataFrame)
    if not is_frame and hasattr(results, "at") and np.ndim(getattr(results, "q", 0)):
        for q in results.q:
            yield from iter_columns(results.at(q), exponentiate, alpha)
    elif isinstance(results, FirstStageResults) and not exponentiate:
        yield from _iter_first_stage_columns(results, alpha)
    elif isinstance(results, RegularizedResults | RegularizedProcessResults):
        transform = read_ratio_transform(results._info, exponentiate)
        yield _exponentiate_column(_read_penalized(results), transform)
    else:
        options = {"alpha": alpha} if isinstance(results, Coefficients) else {}
        frame = results.summary_frame(**options) if hasattr(results, "summary_frame") else results
        if not isinstance(frame, pd.DataFrame) or not {"term", "estimate"} <= set(frame.columns):
            raise ValueError(
                f"make_table does not support this {type(results).__name__}: it needs a "
                "summary_frame() with the columns term and estimate, as from a linear fit or "
                "average_derivative()."
            )
        transform = _read_transform(results) if exponentiate else IDENTITY
        fields = {} if is_frame else _read_fields(results)
        levels = frame["q"] if "q" in frame else np.full(len(frame), np.nan)
        for q, rows in frame.groupby(levels, sort=False, dropna=False):
            level_field = {} if pd.isna(q) else {"Quantile": format_level(q)}
            yield _exponentiate_column(_read_level(results, rows, fields | level_field), transform)


def _iter_first_stage_columns(results: FirstStageResults, alpha: float) -> Iterator[Column]:
    """Yield the regressions of each endogenous variable: its mean, and then its quantiles."""
    strength = results._stage.strength
    for (name, quantiles), mean, f_statistic in zip(
        results.individual.items(), strength.estimates, strength.f_statistics, strict=True
    ):
        fields = _read_fields(results) | {"Dep. Variable": name}
        numbers = np.c_[mean.value, mean.se, mean.pvalues, mean.compute_interval(alpha)]
        rows = pd.DataFrame(numbers, columns=list(Cell._fields)).assign(term=list(quantiles._names))
        mean_fields = fields | {"Quantile": "mean", "First-stage F": f"{f_statistic:.1f}"}
        yield _read_level(results, rows, mean_fields)
        for column in iter_columns(quantiles, False, alpha):
            yield replace(column, fields=fields | {"Quantile": column.fields["Quantile"]})


def _read_transform(results: Any) -> Transform:
    if isinstance(results, pd.DataFrame):
        return EXPONENTIAL
    if not isinstance(results, Coefficients):
        raise ValueError(f"exponentiate=True does not support {type(results).__name__}.")
    return results._read_ratio_transform(exponentiate=True)


def _exponentiate_column(column: Column, transform: Transform) -> Column:
    if transform.is_identity:
        return column
    cells = dict(column.cells)
    for term, cell in column.cells.items():
        if cell.estimate or not column.is_penalized:  # an unselected term is still shown as a dot
            value, se = transform.invert_estimates(
                np.array(cell.estimate), np.array(cell.se, float)
            )
            interval = transform.invert(np.array([cell.ci_lower, cell.ci_upper])).tolist()
            ratio_se = None if cell.se is None else float(se)
            cells[term] = Cell(float(value), ratio_se, cell.pvalue, *interval)
    label = format_power(transform, column.fields.get("Estimate", "estimate"))
    return replace(
        column, cells=cells, fields=column.fields | {"Estimate": label}, transform=transform
    )


def _read_level(results: Any, rows: pd.DataFrame, fields: dict[str, str]) -> Column:
    terms = list(map(str, rows["term"]))
    if len(set(terms)) < len(terms):
        raise ValueError(f"A term is repeated at one level of this {type(results).__name__}.")
    numbers = rows.reindex(columns=list(Cell._fields)).to_numpy(float, na_value=np.nan).tolist()
    cells = [Cell(value, se if "se" in rows else None, *others) for value, se, *others in numbers]
    term_groups = {}
    is_adjusted = False
    if isinstance(results, Coefficients):
        term_groups = _list_term_groups(terms, results._term_columns)
        is_adjusted = bool(results._estimate.multiplicity.max() > 1)
        fields = fields | {"Estimate": results._quantity}
    return Column(
        cells=dict(zip(terms, cells, strict=True)),
        listed_terms=terms,
        term_groups=term_groups,
        fields=fields,
        is_adjusted=is_adjusted,
    )


def _read_penalized(results: RegularizedResults | RegularizedProcessResults) -> Column:
    terms = list(results._names)
    cells = dict(zip(terms, map(Cell, np.asarray(results.params).tolist()), strict=True))
    return Column(
        cells=cells,
        # An unidentified level has no selected terms, and needs a row to report that.
        listed_terms=list(results.summary_frame()["term"]) or terms[:1],
        term_groups=_list_term_groups(terms, results._designs[0].term_columns),
        fields=_read_fields(results) | {"Estimate": "Coefficient"},
        is_penalized=True,
    )


def _list_term_groups(terms: list[str], term_columns: Mapping[str, slice]) -> dict[str, list[str]]:
    return {name: terms[columns] for name, columns in term_columns.items()}


def _read_fields(results: Any) -> dict[str, str]:
    summary = results.summary() if hasattr(results, "summary") else None
    return summary.left | summary.right if isinstance(summary, Summary) else {}
