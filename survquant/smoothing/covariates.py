"""A sample's standardized continuous covariates and factors, with its rows sorted by outcome.

A point is a vector of variables: the continuous covariates, and then the factors' dummies.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.arrays import merge_near_ties
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.clusters import list_clusterings
from survquant.data.factors import Factor
from survquant.data.sample import Sample

MAX_CONTINUOUS_COVARIATES = 10  # heuristic: with more, no window is local at any usual sample size
_NORMAL_INTERDECILE_RANGE = 2.563  # 2 * ndtri(0.9), in standard deviations


class SortedRows(NamedTuple):
    """Rows in ascending order of the right-censored outcome, with events first at ties."""

    variables: Array  # (variables, rows), so that loops over rows vectorize
    outcome: Array
    is_censored: Array
    spacing: Array  # the distance to the nearest distinct outcome
    unit_ids: Array  # the cluster, or without clusters the row

    def take(self, indices: Array) -> SortedRows:
        """Return the rows `indices`."""
        return SortedRows(*(np.ascontiguousarray(field[..., indices]) for field in self))


class NewPoints(NamedTuple):
    """The points of those rows of new data that have no missing value."""

    points: Array
    is_complete: Array
    labels: pd.Index | None

    def expand(self, values: Array) -> Array:
        """Return (points, k) `values` as (rows, k), with NaN in the incomplete rows."""
        expanded = np.full((len(self.is_complete), values.shape[1]), np.nan)
        expanded[self.is_complete] = values
        return expanded


class LocalCovariates:
    """The classification of a sample's columns as continuous or discrete, and their scales."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.continuous_columns, self.factors = _classify_columns(sample)
        self.names = [sample.design.names[j] for j in self.continuous_columns]
        self.continuous_count = len(self.names)
        if self.continuous_count > MAX_CONTINUOUS_COVARIATES:
            raise ValueError(
                f"The local model takes at most {MAX_CONTINUOUS_COVARIATES} continuous covariates, "
                f"and there are {self.continuous_count}: {format_list(self.names)}. Use fewer, or "
                "CensoredQuantReg with splines."
            )
        values = np.sort(sample.exog[:, self.continuous_columns].T, axis=1)
        self.minimum, self.median, self.maximum = values[:, [0, sample.nobs // 2, -1]].T
        # A long tail inflates the standard deviation, which would put most rows in one window.
        decile = sample.nobs // 10
        robust_scale = (values[:, -1 - decile] - values[:, decile]) / _NORMAL_INTERDECILE_RANGE
        self.scale = np.minimum(
            values.std(axis=1), np.where(robust_scale > 0, robust_scale, np.inf)
        )
        contrast_names = [factor.contrast_names for factor in self.factors]
        self.variable_names = self.names + [name for names in contrast_names for name in names]
        self.dummy_factors = np.repeat(np.arange(len(self.factors)), [*map(len, contrast_names)])
        self.variable_scales = np.r_[self.scale, np.ones(len(self.dummy_factors))]

    def get_dummy_indices(self, factor_index: int) -> Array:
        """Return the indices among the variables of one factor's dummies."""
        return self.continuous_count + np.flatnonzero(self.dummy_factors == factor_index)

    def convert_to_points(self, exog: Array) -> Array:
        """Return complete design rows as (points, variables)."""
        dummies = [
            factor.find_codes(exog)[:, None] == np.arange(1, len(factor.labels))
            for factor in self.factors
        ]
        return np.hstack([(exog[:, self.continuous_columns] - self.median) / self.scale, *dummies])

    def read_points(self, new_data: Any) -> NewPoints:
        """Return the points of `new_data`, or of the sample if it is None."""
        exog, labels = self.sample.build_rows(new_data)
        is_complete = ~np.isnan(exog.sum(axis=1))
        return NewPoints(self.convert_to_points(exog[is_complete]), is_complete, labels)

    def compute_category_codes(self, points: Array) -> Array:
        """Return the (points, factors) category codes."""
        is_member = self.dummy_factors[:, None] == np.arange(len(self.factors))
        dummy_codes = is_member * is_member.cumsum(axis=0)
        return (points[:, self.continuous_count :] @ dummy_codes).astype(int)

    def find_out_of_range(self, points: Array, range_margin: float) -> Array:
        """Return a mask of the points beyond a covariate's range by `range_margin` times it."""
        values = points[:, : self.continuous_count] * self.scale + self.median
        margin = range_margin * (self.maximum - self.minimum)
        return ((values < self.minimum - margin) | (values > self.maximum + margin)).any(axis=1)

    @cached_property
    def points(self) -> Array:
        """The sample's points, in its own row order."""
        return self.convert_to_points(self.sample.exog)

    @cached_property
    def outcome(self) -> Array:
        """The outcome in the sample's row order, with ties up to rounding error made exact."""
        return merge_near_ties(self.sample.endog)

    @cached_property
    def order(self) -> Array:
        """The permutation that sorts the rows. Its result does not depend on their input order."""
        sample = self.sample
        order = np.argsort(self.outcome)
        if (np.diff(self.outcome[order]) == 0).any():
            point_hash = self.points @ np.sqrt(np.arange(self.points.shape[1]) + np.pi)
            is_censored = sample.censoring.is_censored
            order = np.lexsort((sample.weights, point_hash, is_censored, self.outcome))
        return order

    @cached_property
    def rows(self) -> SortedRows:
        """The sorted rows."""
        sample = self.sample
        outcome = self.outcome[self.order]
        is_distinct = np.r_[True, np.diff(outcome) > 0]
        gaps = np.diff(outcome[is_distinct]) if is_distinct.sum() > 1 else np.full(1, np.nan)
        spacing = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
        unit_ids = np.arange(sample.nobs)
        if sample.groups is not None:
            unit_ids = list_clusterings(sample.groups)[-1][self.order]
        return SortedRows(
            variables=np.ascontiguousarray(self.points[self.order].T),
            outcome=outcome,
            is_censored=sample.censoring.is_censored[self.order],
            spacing=spacing[is_distinct.cumsum() - 1],
            unit_ids=unit_ids.astype(np.int64),
        )

    @cached_property
    def sorted_weights(self) -> Array:
        """The sampling weights of the sorted rows."""
        return self.sample.weights[self.order]

    @cached_property
    def _ranks(self) -> Array:
        ranks = np.empty_like(self.order)
        ranks[self.order] = np.arange(len(ranks))
        return ranks

    def restore_order(self, values: Array) -> Array:
        """Return the `values` of the sorted rows in the sample's row order."""
        return values[self._ranks]

    def standardize_bandwidth(self, name: str, bandwidth: Any) -> Array | None:
        """Return the option `name` as a half-width for each standardized continuous covariate."""
        if bandwidth is None:
            return None
        try:
            if isinstance(bandwidth, dict | pd.Series):
                bandwidth = [bandwidth[covariate] for covariate in self.names]
            half_widths = np.broadcast_to(np.asarray(bandwidth, dtype=float), self.continuous_count)
        except KeyError, TypeError, ValueError:
            half_widths = np.full(1, np.nan)
        if not (np.isfinite(half_widths) & (half_widths > 0)).all():
            raise ValueError(
                f"{name} must be a positive number, or one for each continuous covariate "
                f"({format_list(self.names)}); got {bandwidth!r}."
            )
        return half_widths / self.scale


def _classify_columns(sample: Sample) -> tuple[list[int], list[Factor]]:
    """Return the continuous columns, and a factor for each categorical term or binary column."""
    design = sample.design
    raw_covariates = design.get_covariates(sample.exog)
    continuous_columns = []
    factors = []
    for term in design.terms:
        if term.is_categorical:
            raw = raw_covariates[term.variables[0]] if len(term.variables) == 1 else None
            columns = np.arange(term.start, term.stop)
            factors.append(Factor.from_sample(sample, term.name, columns, raw))
            continue
        for j in range(term.start, term.stop):
            column = sample.exog[:, j]
            low = column.min()
            high = column.max()
            if not ((column == low) | (column == high)).all():
                continuous_columns.append(j)
            elif low < high:
                factors.append(Factor.from_sample(sample, design.names[j], np.array([j])))
            elif j != sample.constant_index:
                raise ValueError(f"{design.names[j]} is constant ({low:g}). Remove it.")
    return continuous_columns, factors
