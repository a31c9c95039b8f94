"""The rows that identify the slopes, sorted by unit and in the solver's coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.core.whitening import CollinearityError, compute_whitening_matrix
from survquant.data.absorbed import AbsorbedFactor
from survquant.data.censoring import RightCensoring
from survquant.data.sample import Sample
from survquant.estimators.linear.design_weights import compute_design_weights
from survquant.estimators.linear.outcome import compute_robust_scale
from survquant.estimators.linear.rounding import jitter_rounded_outcome

# Within-unit variation below this fraction of a column's magnitude is rounding error.
_MIN_WITHIN_VARIATION = 1e-12


@dataclass(frozen=True, eq=False)
class Panel:
    """Rows of a right-censored sample, in which each unit is contiguous."""

    rows: Array  # indices in the sample
    sizes: Array  # the number of rows of each unit
    exog: Array
    endog: Array
    status: Array
    weights: Array

    @cached_property
    def starts(self) -> Array:
        """The index of each unit's first row, followed by the number of rows."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @property
    def row_units(self) -> Array:
        """The index of each row's unit."""
        return self.repeat_by_row(np.arange(len(self.sizes)))

    @property
    def unit_weights(self) -> Array:
        """The mean weight of each unit's rows."""
        return self.sum_by_unit(self.weights) / self.sizes

    @cached_property
    def shuffled_rows(self) -> Array:
        """The row indices, in a fixed pseudo-random order within each unit."""
        units = self.row_units
        return np.argsort(units + np.random.default_rng(0).random(len(units)), stable=True)

    def sum_by_unit(self, values: Array) -> Array:
        """Return the sums of (..., rows) `values` in each unit."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1, dtype=float)

    def repeat_by_row(self, values: Array) -> Array:
        """Return (..., units) `values` for each row."""
        return np.repeat(values, self.sizes, axis=-1)

    def subtract_means(self, values: Array, weights: Array) -> Array:
        """Return (..., rows) `values` minus their mean in each unit under the row `weights`."""
        totals = np.maximum(self.sum_by_unit(weights), 1e-300)
        return values - self.repeat_by_row(self.sum_by_unit(weights * values) / totals)

    def select_rows(self, indices: Array, sizes: Array) -> Panel:
        """Return the rows `indices`, as units with these `sizes`."""
        columns = (self.exog, self.endog, self.status, self.weights)
        return Panel(self.rows[indices], sizes, *(values.take(indices, 0) for values in columns))


class UnitCounts(NamedTuple):
    """The numbers of units that cannot affect the slopes."""

    singleton_count: int
    eventless_count: int  # with several rows, all censored


class Coordinates(NamedTuple):
    """A panel whose columns are demeaned by unit and whitened, with a demeaned, scaled outcome.

    The units' effects absorb the means, so this is only a change of parametrization.
    """

    panel: Panel
    unit_codes: Array  # the sample's code of each of the panel's units
    whitening_matrix: Array
    design_weights: Array  # of the whitening and the means; see `compute_design_weights`
    outcome_scale: float
    least_squares: Array  # the within estimate, which ignores censoring


def find_usable_units(codes: Array, status: Array) -> tuple[Array, UnitCounts]:
    """Return a mask of the units that have several rows and an event, and counts of the others."""
    is_singleton = np.bincount(codes) == 1
    is_eventless = (np.bincount(codes, status) == 0) & ~is_singleton
    counts = UnitCounts(int(is_singleton.sum()), int(is_eventless.sum()))
    return ~is_singleton & ~is_eventless, counts


def build_coordinates(sample: Sample, factor: AbsorbedFactor) -> Coordinates:
    """Return the usable units of the right-censored `sample`."""
    codes = factor.codes
    factor_name = str(factor.labels.name)
    is_usable, _ = find_usable_units(codes, sample.status)
    rows = np.flatnonzero(is_usable[codes])
    rows = rows[np.argsort(codes[rows], stable=True)]
    sizes = np.bincount(codes)[is_usable]
    names = sample.design.names
    if len(rows) - len(sizes) <= len(names):
        raise ValueError(
            f"With absorb={factor_name!r}, {len(rows):,} rows in {len(sizes):,} units have an "
            f"event and another row in their unit. That is too few for {len(names):,} slopes."
        )
    weights = sample.weights[rows] / sample.weights[rows].mean()
    panel = Panel(rows, sizes, sample.exog[rows], sample.endog[rows], sample.status[rows], weights)
    censoring = RightCensoring(panel.endog, panel.status)
    design_weights = compute_design_weights(
        replace(sample, censoring=censoring, exog=panel.exog, weights=weights),
        1 / np.maximum(panel.exog.var(axis=0), 1e-300),
    )
    design_weights = weights if design_weights is None else design_weights
    exog = panel.subtract_means(panel.exog.T, design_weights).T
    endog = panel.subtract_means(panel.endog, design_weights)
    _validate_variation(panel.exog, exog, names, factor_name)
    try:
        whitening_matrix = compute_whitening_matrix(exog, design_weights, None, names)
    except CollinearityError as error:
        raise CollinearityError(f"With absorb={factor_name!r}, {error}") from None
    exog = exog @ whitening_matrix
    scale = compute_robust_scale(np.sort(endog[panel.status])) or float(np.abs(endog).max())
    if not scale > _MIN_WITHIN_VARIATION * np.abs(panel.endog).max():
        raise ValueError(f"With absorb={factor_name!r}, the outcome is constant within every unit.")
    least_squares = (design_weights * endog / scale) @ exog / len(rows)
    indices, unit_order = _order_by_content(panel, whitening_matrix @ least_squares)
    panel = replace(panel, exog=exog, endog=endog / scale).select_rows(indices, sizes[unit_order])
    unit_codes = np.flatnonzero(is_usable)[unit_order]
    return Coordinates(
        panel, unit_codes, whitening_matrix, design_weights[indices], scale, least_squares
    )


def jitter_panel_outcome(sample: Sample) -> Sample:
    """Apply `jitter_rounded_outcome` to the usable units, in the order of their panel."""
    factor = sample.absorbed
    assert factor is not None
    return jitter_rounded_outcome(sample, lambda _: build_coordinates(sample, factor).panel.rows)


def _validate_variation(
    exog: Array, demeaned: Array, names: Sequence[str], factor_name: str
) -> None:
    is_constant = np.abs(demeaned).max(axis=0) <= _MIN_WITHIN_VARIATION * np.abs(exog).max(axis=0)
    if is_constant.any():
        raise CollinearityError(
            f"With absorb={factor_name!r}, a term that is constant within every unit that has an "
            f"event is not identified: {format_list(np.compress(is_constant, names).tolist())}. "
            "Remove it; its interaction with a covariate that varies is identified."
        )


def _order_by_content(panel: Panel, slopes: Array) -> tuple[Array, Array]:
    """Return the indices of the rows and of the units in an order that their values determine.

    It does not depend on the order of the sample's rows or on the parametrization, and depends on
    the units' labels only where their outcomes are identical.
    """
    ranks = np.unique(panel.endog, return_inverse=True)[1]
    rank_sums = panel.sum_by_unit(ranks)
    unit_order = np.lexsort((panel.sum_by_unit(ranks * ranks % len(ranks)), rank_sums))
    unit_ranks = panel.repeat_by_row(np.argsort(unit_order))
    keys = 2 * (unit_ranks * len(ranks) + ranks) + panel.status
    fitted = (panel.exog * slopes).sum(axis=1)  # unlike BLAS, it rounds equal rows alike
    return np.lexsort((panel.weights, fitted, keys)), unit_order
