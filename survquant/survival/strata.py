"""Strata of the factors, each with the windows of its own Kaplan-Meier estimator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.smoothing.cells import Grouping
from survquant.smoothing.covariates import LocalCovariates, SortedRows
from survquant.smoothing.polynomial import MAX_COEFFICIENTS, Polynomial, list_monomials
from survquant.smoothing.settings import WindowOptions, compute_default_neighbor_count
from survquant.smoothing.windows import WindowRule, Windows
from survquant.survival.product_limit import CurveProblem
from survquant.survival.settings import SurvivalSettings


class Stratum(NamedTuple):
    """The rows of one stratum."""

    row_indices: Array  # among all the sorted rows
    rows: SortedRows
    polynomial: Polynomial
    window_rule: WindowRule


class StratumCover(NamedTuple):
    """The windows of the points in one stratum."""

    stratum: Stratum
    point_indices: Array
    windows: Windows
    window_indices: Array  # for each of `point_indices`

    def build_problem(self, sorted_weights: Array) -> CurveProblem:
        """Return the input of the compiled estimator, given the weights of all the sorted rows."""
        row_indices, rows, polynomial, _ = self.stratum
        return CurveProblem(rows, sorted_weights[row_indices], polynomial, self.windows)


@dataclass(eq=False)
class Stratification:
    """Kaplan-Meier windows within the cells of the factors, computed on first use."""

    sample: Sample  # right-censored
    options: WindowOptions
    settings: SurvivalSettings
    pools_small_cells: bool  # for censoring weights, since a few rows may have no censored one
    neighbor_counts: list[float] | None = None  # each stratum's, if a saved fit has resolved them

    @classmethod
    def from_covariates(
        cls,
        covariates: LocalCovariates,
        options: WindowOptions,
        settings: SurvivalSettings,
        *,
        pools_small_cells: bool,
    ) -> Stratification:
        """Validate the polynomial's size, and reuse `covariates`."""
        count = covariates.continuous_count
        size = comb(count + (options.degree or 0), count)
        max_size = min(MAX_COEFFICIENTS, max(covariates.sample.nobs, 1 + count))
        if size > max_size:
            raise ValueError(
                f"Kaplan-Meier weights of degree {options.degree} need {size:,} coefficients, and "
                f"the limit is {max_size}. Use a lower degree."
            )
        stratification = cls(covariates.sample, options, settings, pools_small_cells)
        stratification.covariates = covariates
        return stratification

    @cached_property
    def covariates(self) -> LocalCovariates:
        """The sample's covariates."""
        return LocalCovariates(self.sample)

    @property
    def _min_window_size(self) -> int:
        return self.settings.stratum_rows_per_linear_term * (self.covariates.continuous_count + 1)

    @cached_property
    def _transitions(self) -> dict[int, Array]:
        """For each factor in turn, the table from (stratum, category) to the refined stratum."""
        rows = self.covariates.rows
        codes = self.covariates.compute_category_codes(rows.variables.T)
        min_size = self._min_window_size if self.pools_small_cells else 1
        labels = np.zeros(len(codes), int)
        transitions = {}
        for j in _rank_factors(codes, rows):
            counts = np.zeros((labels.max() + 1, codes[:, j].max() + 1), int)
            np.add.at(counts, (labels, codes[:, j]), 1)
            transitions[j] = _label_cells(counts, min_size)
            labels = transitions[j][labels, codes[:, j]]
        return transitions

    def _assign_strata(self, points: Array) -> Array:
        """Return each point's stratum, or -1 in an empty cell that is not pooled."""
        codes = self.covariates.compute_category_codes(points)
        labels = np.zeros(len(points), int)
        for j, table in self._transitions.items():
            labels = np.where(labels < 0, -1, table[labels, codes[:, j]])
        return labels

    @cached_property
    def strata(self) -> list[Stratum]:
        """The strata, in the order of their labels."""
        count = self.covariates.continuous_count
        degrees = range((self.options.degree or 0) + 1)
        monomials = [term for degree in degrees for term in list_monomials(count, degree)]
        polynomial = Polynomial.from_monomials(monomials, count)
        all_rows = self.covariates.rows
        labels = self._assign_strata(all_rows.variables.T)
        strata = []
        for label, indices in enumerate(Grouping.from_labels(labels, labels.max() + 1).split()):
            rows = all_rows._replace(variables=all_rows.variables[:count]).take(indices)
            neighbor_count = self._choose_neighbor_count(label, len(indices), polynomial.size)
            rule = WindowRule(rows.variables, self.options, self.settings, neighbor_count)
            strata.append(Stratum(indices, rows, polynomial, rule))
        return strata

    def _choose_neighbor_count(self, label: int, row_count: int, coefficient_count: int) -> float:
        if self.neighbor_counts is not None:
            return self.neighbor_counts[label]
        if self.options.span is not None:
            return max(float(self.options.span) * row_count, coefficient_count + 1)
        return max(
            compute_default_neighbor_count(row_count, self.covariates.continuous_count),
            self._min_window_size,
            self.settings.stratum_rows_per_coefficient * coefficient_count,
        )

    def cover_points(self, points: Array, row_budget: float) -> Iterator[StratumCover]:
        """Yield the windows of each stratum that has any of the (points, variables) `points`."""
        grouping = Grouping.from_labels(self._assign_strata(points) + 1, len(self.strata) + 1)
        for stratum, indices in zip(self.strata, grouping.split()[1:], strict=True):
            if len(indices):
                coordinates = points[indices, : self.covariates.continuous_count]
                stratum_budget = row_budget * len(indices) / len(points)
                cover = stratum.window_rule.cover_points(coordinates, stratum_budget)
                yield StratumCover(stratum, indices, *cover)

    def format_bandwidth(self) -> str:
        """Return the bandwidth of the largest stratum, for summaries."""
        largest = max(self.strata, key=lambda stratum: len(stratum.row_indices))
        prefix = "up to " if len(self.strata) > 1 and self.options.half_widths is None else ""
        return prefix + largest.window_rule.format_bandwidth(self.covariates.scale)


def _label_cells(counts: Array, min_size: int) -> Array:
    """Label the (strata, categories) cells, pooling those below `min_size` within each stratum."""
    table = np.empty_like(counts)
    label_count = 0
    for labels, sizes in zip(table, counts, strict=True):
        is_large = sizes >= min_size
        labels[is_large] = label_count + np.arange(is_large.sum())
        label_count += is_large.sum()
        if sizes[~is_large].sum() >= min_size or not is_large.any():
            labels[~is_large] = label_count
            label_count += 1
        else:
            labels[~is_large] = labels[is_large][sizes[is_large].argmin()] if min_size > 1 else -1
    return table


def _rank_factors(codes: Array, rows: SortedRows) -> Array:
    """Order factors by descending log-rank statistic for censoring. The last are pooled first."""
    if codes.shape[1] < 2:
        return np.arange(codes.shape[1])
    at_risk_counts = len(codes) - np.searchsorted(rows.outcome, rows.outcome)
    hazard = np.cumsum(rows.is_censored / at_risk_counts)
    hazard = hazard[np.searchsorted(rows.outcome, rows.outcome, side="right") - 1]
    statistics = []
    for factor_codes in codes.T:
        observed = np.bincount(factor_codes, rows.is_censored)
        expected = np.bincount(factor_codes, hazard)
        chi_square = np.sum((observed - expected) ** 2 / np.maximum(expected, 1e-9))
        df = factor_codes.max()
        statistics.append((chi_square - df) / np.sqrt(df))
    return np.argsort(-np.array(statistics), kind="stable")
