"""Averages over the sample's rows of the local fit, its slopes and its contrasts."""

from collections.abc import Collection, Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.estimators.local.level import LocalLevel
from survquant.estimators.local.overlap import find_diverged, find_overlap
from survquant.estimators.local.smoother import ContrastTerms, Smoother
from survquant.estimators.local.statistic import WindowStatistic
from survquant.estimators.surface import Average, compute_deviations
from survquant.inference.multipliers import BootstrapConfig
from survquant.smoothing.cells import assign_cells, average_by_cell, sum_by_cell
from survquant.smoothing.windows import Windows

QUANTILE = -1  # in place of a variable's index, selects the quantile itself


class LocalAverages(NamedTuple):
    """k averages, and the data for their diagnostics."""

    average: Average
    fitted: Array  # the right-censored quantile in each sorted row
    is_row_unidentified: Array
    is_contrast_unidentified: Array  # (k,)
    omitted_fraction: Array  # (k,) of the weight, in windows that do not determine the average


class _Monomials(NamedTuple):
    """The rows' monomials around their windows' centers."""

    by_row: Array
    window_means: Array


def compute_averages(
    smoother: Smoother,
    variables: Sequence[int],
    weights: Array,
    config: BootstrapConfig | None,
    *,
    leave_one_out: bool,
    clipped_variables: Collection[int],
) -> LocalAverages:
    """Average the derivative along each of `variables` under the sorted rows' `weights`.

    Rows that the level's pilot does not select are excluded. The derivative along a dummy is a
    contrast, which also excludes the rows where either of its categories is not identified.
    `clipped_variables` are passed to `_clip_ends`.
    """
    level = smoother.level
    polynomial = smoother.polynomial
    settings = smoother.level.settings
    covariates = level.covariates
    points = covariates.rows.variables.T
    weights = weights * level.is_identified
    indices = np.array(variables, dtype=int)
    is_contrast = indices >= covariates.continuous_count
    is_slope = (indices != QUANTILE) & ~is_contrast
    windows, window_indices = _cover_rows(smoother, leave_one_out)

    def expand_points(points: Array) -> _Monomials:
        by_row = polynomial.evaluate_monomials(points, windows.centers[window_indices])
        return _Monomials(by_row, average_by_cell(by_row, window_indices))

    # Each quantity is its monomials times a matrix times the coefficients. The first is the fit.
    unclipped = expand_points(points)
    quantities = [
        (
            expand_points(_clip_ends(points, j)) if j in clipped_variables else unclipped,
            np.eye(polynomial.size) if j == QUANTILE else polynomial.build_derivative_matrix(j),
        )
        for j in (QUANTILE, *variables)
    ]
    terms = ContrastTerms.from_loadings(
        np.tile(np.arange(len(windows.centers)), len(quantities)),
        np.vstack([monomials.window_means @ matrix for monomials, matrix in quantities]),
    )
    fits = smoother.solve(windows, terms, smoother.build_problem(needs_sparsity=is_slope.any()))

    def evaluate_rows(monomials: _Monomials, matrix: Array) -> Array:
        is_used = matrix.any(axis=1)  # a dummy's contrast needs few of the monomials
        coefficients = fits.solutions.coefficients @ matrix[is_used].T
        return np.einsum("ij,ij->i", monomials.by_row[:, is_used], coefficients[window_indices])

    def sum_loadings(monomials: _Monomials, matrix: Array, is_included: Array) -> Array:
        is_used = matrix.any(axis=1)
        weighted = monomials.by_row[:, is_used] * (weights * is_included)[:, None]
        return sum_by_cell(weighted, window_indices) @ matrix[is_used]

    fitted, *values = starmap(evaluate_rows, quantities)
    variances = fits.quality.relative_variance.reshape(len(quantities), -1)[1:]
    censored_fractions = fits.quality.censored_fraction.reshape(len(quantities), -1)

    is_included = np.ones((len(indices), len(points)), bool)
    if is_contrast.any():
        dummies = indices[is_contrast] - covariates.continuous_count
        is_included[is_contrast] = find_overlap(level, window_indices, fitted)[dummies]
        contrasts = np.compress(is_contrast, values, axis=0)
        is_included[is_contrast] &= ~find_diverged(level, dummies, contrasts, fitted)
    window_weights = np.array([np.bincount(window_indices, weights * mask) for mask in is_included])
    total_weight = weights.sum() or np.nan
    is_row_unidentified = ~level.is_identified
    if not level.excludes_rows:
        is_row_unidentified = level.find_unidentified(
            points, fitted, level.censoring_weights.follow_up, censored_fractions[0, window_indices]
        )
    censored_weights = np.abs(np.vecdot(censored_fractions[1:], window_weights))
    included_weights = window_weights.sum(axis=1)
    is_unidentified = censored_weights > level.max_censored_fraction * included_weights
    is_unidentified |= (included_weights == 0) & (total_weight > 0)
    is_unidentified &= is_contrast
    for k in np.flatnonzero(is_contrast & (not level.excludes_rows)):
        is_unidentified[k] |= _has_unidentified_category(
            level, indices[k], weights, is_row_unidentified
        )
    is_used = variances < np.where(is_slope, np.inf, settings.max_contrast_variance)[:, None]
    is_used &= (window_weights > 0) & ~is_unidentified[:, None]
    is_used &= ~is_row_unidentified[weights > 0].all()

    columns, used_windows = np.nonzero(is_used)
    used_weights = np.vecdot(is_used, window_weights)
    scales = np.append(covariates.variable_scales, 1)[indices]
    totals = np.array(
        [sum_loadings(*quantities[1 + k], mask) for k, mask in enumerate(is_included)]
    )
    loadings = totals[columns, used_windows] / (used_weights * scales)[columns, None]
    densities = None
    if is_slope.any():  # windows' terms nearly cancel, which needs one density for each row
        by_window = pd.Series(1 / fits.solutions.sparsity)
        densities = by_window.fillna(by_window.median()).to_numpy()[window_indices]
        if level.is_identified.any():
            densities[~level.is_identified] = np.median(densities[level.is_identified])
    terms = ContrastTerms(used_windows, loadings, columns)
    statistic = WindowStatistic(smoother, fits, terms, len(indices), densities)
    estimate = statistic.compute_estimate(config)
    is_included &= is_used[:, window_indices]
    row_values = np.where(is_included, np.reshape(values, (-1, len(points))), np.nan)
    row_values = covariates.sample.reflect_values(row_values.T) / scales
    deviations = covariates.restore_order(compute_deviations(row_values, weights[:, None]))
    return LocalAverages(
        Average(estimate, deviations),
        fitted,
        is_row_unidentified,
        is_contrast_unidentified=is_unidentified,
        omitted_fraction=np.where(is_unidentified, 0, 1 - used_weights / total_weight),
    )


def _cover_rows(smoother: Smoother, leave_one_out: bool) -> tuple[Windows, Array]:
    """Return windows for the sorted rows, and each row's window index."""
    rule = smoother.window_rule
    points = rule.covariates.T
    if not leave_one_out:
        return rule.cover_points(points, smoother.average_row_budget)
    order = np.argsort(assign_cells(points, 1), kind="stable")
    unit_ids = smoother.level.covariates.rows.unit_ids[order]
    return rule.build_windows(points[order])._replace(excluded_units=unit_ids), np.argsort(order)


def _has_unidentified_category(
    level: LocalLevel, dummy_index: int, weights: Array, is_unidentified: Array
) -> bool:
    """Return whether most rows of the dummy's category, or of the reference, are unidentified."""
    covariates = level.covariates
    variables = covariates.rows.variables
    factor_index = covariates.dummy_factors[dummy_index - covariates.continuous_count]
    reference = 1 - variables[covariates.get_dummy_indices(factor_index)].sum(axis=0)
    category_weights = np.array([variables[dummy_index], reference]) * weights
    totals = category_weights.sum(axis=1)
    return bool((category_weights @ is_unidentified > totals / 2).any())


def _clip_ends(points: Array, j: int) -> Array:
    """Move the points at either end of covariate j halfway to its next value.

    At a point mass on the boundary, as with counts, the data determine the difference to the next
    value. The tangent there is an extrapolation, and would dominate the average's variance.
    """
    distinct = np.unique(points[:, j])
    clipped = points.copy()
    clipped[:, j] = clipped[:, j].clip(distinct[:2].mean(), distinct[-2:].mean())
    return clipped
