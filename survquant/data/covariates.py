"""A design's raw covariates, and its columns as functions of each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.design import Design, Term
from survquant.data.factors import Factor
from survquant.data.reader import CovariateReader
from survquant.data.sample import Sample

# The step of central differences, relative to the covariate's scale: about the cube root of the
# machine epsilon, which balances truncation and rounding error.
_RELATIVE_STEP = 1e-5
# Heuristic: one-sided slopes that differ by this fraction of their sum indicate a discontinuity.
_DISCONTINUITY_THRESHOLD = 0.9


@dataclass(frozen=True, eq=False)
class DesignBasis:
    """The map from a separable continuous covariate to its design columns. It needs no row."""

    design: Design
    name: str

    def __call__(self, values: Array) -> Array:
        return _build_columns(self.design, self.name, {self.name: values})


@dataclass(frozen=True, eq=False)
class RawCovariate:
    """A column of the data that the design's terms read."""

    sample: Sample
    name: str

    @classmethod
    def list_from_sample(cls, sample: Sample) -> list[RawCovariate]:
        """Return the sample's covariates, in the order in which the terms name them."""
        names = dict.fromkeys(name for term in sample.design.terms for name in term.variables)
        return [cls(sample, name) for name in names]

    @cached_property
    def column_indices(self) -> Array:
        """The design's columns that read it."""
        return _list_columns(self._terms)

    @property
    def is_separable(self) -> bool:
        """Whether those columns read no other covariate."""
        return all(len(term.variables) == 1 for term in self._terms)

    @property
    def has_steps(self) -> bool:
        """Whether it is continuous and also enters through a step function."""
        return self._categories is None and any(term.is_categorical for term in self._terms)

    @property
    def labels(self) -> list[Any] | None:
        """The labels of its categories, with the reference first; None if it is continuous."""
        if self._factor is not None:
            return self._factor.labels
        return None if self._categories is None else self._categories.tolist()

    @property
    def effect_names(self) -> list[str]:
        """The name of its slope, or of each contrast with the reference category."""
        if self._factor is not None:
            return self._factor.contrast_names
        if self.labels is None or (self._raw_values.dtype.kind in "fiu" and len(self.labels) == 2):
            return [self.name]
        return [f"{self.name}[T.{label}]" for label in self.labels[1:]]

    @cached_property
    def reader(self) -> CovariateReader:
        """The reader of its values in new data."""
        if self._factor is not None:
            return replace(CovariateReader.from_factor(self._factor), name=self.name)
        is_column = _is_identity(self._terms, self.name)
        return CovariateReader(self.name, self.labels, self.column_indices if is_column else None)

    @cached_property
    def values(self) -> Array:
        """Its numbers or category codes in the sample."""
        return self.reader.read(self.sample.exog, {self.name: self._raw_values})

    def build_columns_at(self, value: float) -> Array:
        """Return its columns in every row, with the covariate set to a number or category code."""
        row_count = 1 if self.is_separable else self.sample.nobs
        values = np.full(row_count, value)
        if self._categories is not None:
            values = self._categories.array[values.astype(int)]
        columns = self._build_columns_for(values)
        return np.broadcast_to(columns, (self.sample.nobs, len(self.column_indices)))

    def compute_gradient(self) -> Array:
        """Return the derivative of its columns in each row, which is zero for ``I(age > 50)``."""
        values = self._raw_values.to_numpy(float)
        columns = self.sample.exog[:, self.column_indices]
        if _is_identity(self._terms, self.name):
            return np.ones_like(columns)
        # A log or a root has its largest curvature near zero, and a spline is undefined outside
        # the range of the data.
        excludes_zero = values.min() * values.max() > 0
        scale = np.minimum(values.std(), np.abs(values)) if excludes_zero else values.std()
        upper = np.minimum(values + _RELATIVE_STEP * scale, values.max())
        lower = np.maximum(values - _RELATIVE_STEP * scale, values.min())
        with np.errstate(invalid="ignore"):
            right = (self._build_columns_for(upper) - columns) / (upper - values)[:, None]
            left = (self._build_columns_for(lower) - columns) / (lower - values)[:, None]
        right = np.where(np.isnan(right), left, right)
        left = np.where(np.isnan(left), right, left)
        is_jump = np.abs(right - left) > _DISCONTINUITY_THRESHOLD * (np.abs(right) + np.abs(left))
        smaller_slope = np.where(np.abs(right) < np.abs(left), right, left)
        return np.where(is_jump, smaller_slope, (right + left) / 2)

    @cached_property
    def _terms(self) -> list[Term]:
        return _find_terms(self.sample.design, self.name)

    @cached_property
    def _raw_values(self) -> pd.Series:
        values = self.sample.design.get_covariates(self.sample.exog)[self.name]
        if np.ndim(values) > 1 or values.dtype.kind == "M":
            raise ValueError(
                f"Effects need one column of numbers or labels per covariate, and {self.name} is "
                f"{'a matrix' if np.ndim(values) > 1 else 'dates'}. Put such columns in the data."
            )
        return pd.Series(values)

    @cached_property
    def _is_discrete(self) -> bool:
        """Whether its values are labels, are passed to C(), or are binary."""
        name = re.escape(self.name)
        pattern = rf"""(?<!\w)C\(({name}|Q\(["']{name}["']\))\s*[,)]"""
        is_declared = any(re.search(pattern, term.name) for term in self._terms)
        if is_declared or self._raw_values.dtype.kind not in "fiu":
            return True
        values = self._raw_values.to_numpy()
        return bool(((values == values.min()) | (values == values.max())).all())

    @cached_property
    def _factor(self) -> Factor | None:
        """Its categorical main effects, unless another term reads it as a continuous value."""
        terms = [term for term in self._terms if term.is_categorical and len(term.variables) == 1]
        is_continuous = not (self._is_discrete or all(term.is_categorical for term in self._terms))
        if not terms or is_continuous:
            return None
        name = " + ".join(term.name for term in terms)
        return Factor.from_sample(self.sample, name, _list_columns(terms), self._raw_values)

    @cached_property
    def _categories(self) -> pd.Series | None:
        """A raw value in each category, with the reference first; None if it is continuous."""
        if self._factor is not None:
            return self._raw_values.iloc[self._factor.example_rows]
        if self._is_discrete or all(term.is_categorical for term in self._terms):
            return self._raw_values.drop_duplicates().sort_values()
        return None

    def _build_columns_for(self, values: Any) -> Array:
        """Return its columns for `values`: one per row of the sample, unless it is separable."""
        design = self.sample.design
        others = {} if self.is_separable else design.get_covariates(self.sample.exog)
        return _build_columns(design, self.name, others | {self.name: values})


def _find_terms(design: Design, name: str) -> list[Term]:
    return [term for term in design.terms if name in term.variables]


def _list_columns(terms: Iterable[Term]) -> Array:
    return np.r_[*(term.columns for term in terms)]


def _is_identity(terms: Iterable[Term], name: str) -> bool:
    """Return whether the covariate `name` is itself the only column of its `terms`."""
    return [(term.name, term.is_categorical) for term in terms] == [(name, False)]


def _build_columns(design: Design, name: str, covariates: dict[str, Any]) -> Array:
    """Return the columns that read the covariate `name`, for the values `covariates`."""
    terms = _find_terms(design, name)
    if _is_identity(terms, name):
        return np.asarray(covariates[name], dtype=float)[:, None]
    return design.build_columns(covariates, _list_columns(terms)).exog
