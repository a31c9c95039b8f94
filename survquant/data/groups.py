"""Two groups of a sample's rows, and the design with every row assigned to one of them."""

from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.arrays import ArrayDesign
from survquant.data.censoring import Bounds, Cause, Censoring
from survquant.data.columns import convert_to_categorical, normalize_column
from survquant.data.covariates import RawCovariate
from survquant.data.frames import convert_column, get_column_name
from survquant.data.sample import Sample
from survquant.data.source import RowSource
from survquant.data.tables import Table

_SPAN_TOLERANCE = 1e-6  # of a column's root mean square; a smaller residual is rounding error


class Groups(NamedTuple):
    """A two-valued variable."""

    name: str
    labels: list[str]  # such as "sex = female", with the reference first
    is_second: Array
    covariate: RawCovariate | None  # if the design reads the variable

    def build_design(self, sample: Sample, code: int) -> Array:
        """Return the design with every row in the group `code`."""
        if (covariate := self.covariate) is None:
            return sample.exog
        exog = sample.exog.copy()
        own_columns = covariate.column_indices
        example_row = np.argmax(self.is_second == code)
        exog[:, own_columns] = covariate.build_columns_at(covariate.values[example_row])
        for column, factor, product_code in _find_products(sample, own_columns, self.is_second):
            exog[:, column] = sample.exog[:, factor] * (code == product_code)
        return exog


class Subsample(NamedTuple):
    """Some rows of a sample, with the columns that are linearly independent in them."""

    sample: Sample  # without clusters
    rows: Array
    columns: Array
    null_space: Array  # (all columns, omitted columns): the rows' product with it is zero

    def is_spanned(self, exog: Array) -> Array:
        """Return whether each full design row is a combination of the subsample's rows."""
        return np.asarray((np.abs(exog @ self.null_space) < _SPAN_TOLERANCE).all(axis=1))


def read_treatment(sample: Sample, treatment: str) -> Groups:
    """Return the groups of a two-valued covariate of the design."""
    covariates = {item.name: item for item in RawCovariate.list_from_sample(sample)}
    if not isinstance(treatment, str) or treatment not in covariates:
        given = repr(treatment) if np.ndim(treatment) == 0 else "an array"
        raise ValueError(
            f"treatment must name one of the model's covariates ({format_list(covariates, 15)}); "
            f"got {given}."
        )
    covariate = covariates[treatment]
    if covariate.labels is None or len(covariate.labels) != 2:
        raise ValueError(
            f"treatment={treatment!r} must have two values, and it has "
            f"{len(np.unique(covariate.values)):,}. Select two with subset=, or compare "
            "estimate_marginal_quantiles(q, data=...) at several values."
        )
    labels = _format_labels(treatment, covariate.labels)
    return Groups(treatment, labels, covariate.values == 1, covariate)


def read_groups(sample: Sample, group: Any) -> Groups:
    """Return the groups of a two-valued column or array, in sorted or categorical order."""
    covariates = sample.design.get_covariates(sample.exog)
    name = group if isinstance(group, str) else get_column_name(group) or "group"
    group = convert_column(group)
    used_rows = list_used_rows(sample)
    if isinstance(group, str) and group in covariates:
        column = covariates[group]
    elif np.shape(group) == (used_rows[-1] + 1,) and not isinstance(group, pd.Series):
        column = pd.Series(group).array[used_rows]
    else:
        column = get_source(sample).read_column(group, "group")
    if missing_count := np.count_nonzero(pd.isna(column)):
        raise ValueError(
            f"{name} is missing in {missing_count:,} of the {sample.nobs:,} rows used. Build the "
            "model without those rows."
        )
    categorical = convert_to_categorical(normalize_column(column))
    categories = categorical.categories.tolist()
    if len(categories) != 2:
        raise ValueError(
            f"group must have two values in the rows used, and {name} has {len(categories):,}: "
            f"{format_list(categories)}."
        )
    is_second = categorical.codes == 1
    groups = Groups(name, _format_labels(name, categories), is_second, None)
    for other, values in covariates.items():  # the design may read it under another name
        if np.ndim(values) == 1 and _is_same_partition(np.asarray(values), is_second):
            return groups._replace(covariate=RawCovariate(sample, other))
    return groups


def get_source(sample: Sample) -> RowSource:
    """Return the sample's source. A loaded sample has only its own rows."""
    if sample.source is not None:
        return sample.source
    rows = list_used_rows(sample)
    labels = sample.collapse_rows(sample.index)
    table = Table({}, pd.RangeIndex(rows[-1] + 1) if labels is None else labels, labels is not None)
    return RowSource(table, rows)


def list_used_rows(sample: Sample) -> Array:
    """Return each row's index among the user's rows that are used, which `freq_weights` repeat."""
    return sample.repeat_rows(np.arange(sample.info.collapsed_row_count or sample.nobs))


def select_subsample(sample: Sample, rows: Array) -> Subsample:
    """Return `rows` without the columns that are constant or collinear among them."""
    exog = sample.exog[rows]
    columns, null_space = _find_independent_columns(exog, sample.constant_index)
    exog = np.ascontiguousarray(exog[:, columns])
    subsample = replace(
        sample,
        censoring=_select_censoring(sample.censoring, rows),
        exog=exog,
        weights=sample.weights[rows] / sample.weights[rows].mean(),
        groups=None,
        design=ArrayDesign.from_matrix(exog, [sample.design.names[j] for j in columns]),
        index=None,
        source=None,
        freq_weights=None,
    )
    return Subsample(subsample, rows, columns, null_space)


def _format_labels(name: str, values: list[Any]) -> list[str]:
    return [f"{name} = {format_list([value])}" for value in values]


def _is_same_partition(values: Array, is_second: Array) -> bool:
    return bool(((values == values[0]) == (is_second == is_second[0])).all()) and (
        len(set(values[is_second != is_second[0]].tolist())) == 1
    )


def _find_products(
    sample: Sample, own_columns: Array, is_second: Array
) -> list[tuple[int, int, int]]:
    """Return the interactions that the user computed: each column, its factor and its group."""
    exog = sample.exog
    others = np.setdiff1d(np.arange(exog.shape[1]), own_columns)
    products = []
    for code, is_member in enumerate([~is_second, is_second]):
        is_used_outside = exog[~is_member].any(axis=0)
        for column in others[~is_used_outside[others]].tolist():
            is_equal = np.isclose(exog[is_member], exog[is_member, column, None], 1e-9, 0).all(0)
            factors = others[(is_equal & is_used_outside)[others]]
            products += [(column, factor, code) for factor in factors[:1].tolist()]
    return products


def _find_independent_columns(exog: Array, constant_index: int | None) -> tuple[Array, Array]:
    """Return the first independent columns, and a basis of the rows' null space."""
    column_count = exog.shape[1]
    scales = np.sqrt(np.einsum("ij,ij->j", exog, exog) / len(exog))
    scales[scales == 0] = 1
    triangle = np.linalg.qr(exog / scales, mode="r") / np.sqrt(len(exog))
    columns: list[int] = []
    null_vectors = []
    for j in sorted(range(column_count), key=lambda j: j != constant_index):
        vector = np.eye(column_count)[j]
        vector[columns] = -np.linalg.lstsq(triangle[:, columns], triangle[:, j])[0]
        if np.linalg.norm(triangle @ vector) > _SPAN_TOLERANCE / 10:
            columns.append(j)
        else:
            null_vectors.append(vector / scales)
    return np.sort(columns), np.reshape(null_vectors, (-1, column_count)).T


def _select_censoring(censoring: Censoring, rows: Array) -> Censoring:
    selected: dict[str, Any] = {}
    for field in fields(censoring):
        values = getattr(censoring, field.name)
        if isinstance(values, Bounds):
            selected[field.name] = Bounds(values.lower[rows], values.upper[rows])
        elif values is not None:
            selected[field.name] = values[rows]
    if "entry" in selected and np.isinf(selected["entry"]).all():
        selected["entry"] = None
    if "cause" in selected and Cause.COMPETING not in selected["cause"]:
        selected["cause"] = None
    return replace(censoring, **selected)
