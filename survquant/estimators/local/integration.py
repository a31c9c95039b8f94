"""Marginal integration of the local fit along one covariate, restricted to the data's support.

The fit is tabulated by the covariate's knots and by groups of rows with similar other covariates.
With correlated covariates some entries lie outside the support, so the table is fitted as knot
effect plus group effect, with those entries downweighted. Equal weights give the plain average,
and for an additive quantile any weights give the same component.
"""

from dataclasses import replace

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.local.settings import LocalSettings
from survquant.estimators.local.smoother import ContrastTerms, Smoother
from survquant.estimators.local.statistic import WindowStatistic
from survquant.estimators.surface import Average, Profile
from survquant.inference.multipliers import BootstrapConfig
from survquant.smoothing.cells import assign_cells, average_by_cell, sum_by_cell
from survquant.smoothing.interpolation import Interpolation, choose_knots


def compute_profile(smoother: Smoother, axis: int, config: BootstrapConfig | None) -> Profile:
    """Return the profile along the continuous covariate `axis`."""
    level = smoother.level
    rule = smoother.window_rule
    settings = smoother.level.settings
    covariates = level.covariates
    sample = level.covariates.sample
    p = covariates.continuous_count
    is_adjustable = level.options.degree is None and axis not in rule.point_mass_covariates
    if is_adjustable and p >= settings.component_min_covariates:
        polynomial = smoother.polynomial.add_powers(axis, settings.component_degree)
        smoother = replace(smoother, polynomial=polynomial)
    windows_per_axis = (sample.nobs / rule.row_count) ** (1 / p)
    max_count = settings.base_knots + settings.knots_per_window * windows_per_axis
    max_count = int(np.clip(max_count, settings.min_knots, settings.max_knots))
    knots = choose_knots(sample.exog[:, covariates.continuous_columns[axis]], max_count)
    knot_count = len(knots)

    def cross_with_knots(points: Array) -> Array:
        crossed = np.repeat(points, knot_count, axis=0)
        positions = (knots - covariates.median[axis]) / covariates.scale[axis]
        crossed[:, axis] = np.tile(positions, len(points))
        return crossed

    # Rows share a cell if their other continuous covariates are close, and a group if their
    # factors are equal too. Each cell has a window at each knot.
    points = covariates.rows.variables.T.copy()
    points[:, axis] = 0
    cell_size = 2 * len(points) * knot_count * rule.row_count / smoother.row_budget
    cells = assign_cells(points[:, :p], cell_size)
    centers = average_by_cell(points[:, :p], cells)
    groups = assign_cells(np.c_[cells, points[:, p:]], 1)
    weights = covariates.sorted_weights / sample.nobs
    group_weights = np.bincount(groups, weights)
    monomials = smoother.polynomial.evaluate_monomials(points, centers[cells])
    group_loadings = sum_by_cell(monomials * weights[:, None], groups) / group_weights[:, None]
    group_cells = np.empty(len(group_weights), np.int64)
    group_cells[groups] = cells

    window_indices = (group_cells[:, None] * knot_count + np.arange(knot_count)).ravel()
    entries = ContrastTerms.from_loadings(window_indices, group_loadings.repeat(knot_count, axis=0))
    fits = smoother.solve(rule.build_windows(cross_with_knots(centers)), entries)
    entry_points = cross_with_knots(average_by_cell(points, groups))
    is_unidentified = level.find_unidentified(
        entry_points,
        entries.evaluate(fits.solutions),
        level.censoring.compute_follow_up(entry_points, smoother.row_budget / 2),
        fits.quality.censored_fraction,
    ).reshape(-1, knot_count)
    variances = fits.quality.relative_variance.reshape(-1, knot_count)
    support = _compute_support(variances, group_weights, settings)
    support = _restrict_support(support, ~is_unidentified, group_weights, settings)
    is_known = support.sum(axis=0) > 0

    # Weighted least squares for the knot effects, with the group effects partialled out.
    knot_fractions = support / np.maximum(support.sum(axis=1, keepdims=True), 1e-300)
    entry_weights = support * group_weights[:, None]
    known = np.flatnonzero(is_known)
    normal_matrix = np.diag(entry_weights.sum(axis=0)) - entry_weights.T @ knot_fractions
    inverse = np.zeros((knot_count, knot_count))
    block = np.ix_(known, known)
    inverse[block] = np.linalg.inv(normal_matrix[block] + 1 / max(len(known), 1))
    group_terms = knot_fractions @ inverse
    knot_terms = [entries.take(slice(0))]
    for k in known:
        contributions = entry_weights[:, k, None] * (inverse[k] - group_terms)[:, is_known]
        loadings = contributions[:, :, None] * group_loadings[:, None]
        loadings = sum_by_cell(loadings.reshape(len(loadings), -1), group_cells)
        used_cells = np.flatnonzero(np.bincount(group_cells, entry_weights[:, k]))
        terms = ContrastTerms(
            window_indices=np.repeat(used_cells * knot_count + k, len(known)),
            loadings=loadings[used_cells].reshape(-1, smoother.polynomial.size),
            columns=np.tile(known, len(used_cells)),
        )
        knot_terms.append(terms)
    terms = ContrastTerms(*map(np.concatenate, zip(*knot_terms, strict=True)))
    estimate = WindowStatistic(smoother, fits, terms, knot_count).compute_estimate(config)

    coefficients = np.nan_to_num(fits.solutions.coefficients).reshape(len(centers), knot_count, -1)
    residuals = np.stack(
        [np.einsum("ij,ij->i", monomials, coefficients[cells, k]) for k in range(knot_count)], 1
    )
    residuals = sample.reflect_values(residuals) - np.nan_to_num(estimate.value)
    residuals -= np.einsum("ij,ij->i", residuals, knot_fractions[groups])[:, None]
    deviations = (residuals * support[groups] * weights[:, None]) @ inverse
    average = Average(estimate, covariates.restore_order(deviations))
    return Profile(Interpolation(knots, is_known), average)


def _compute_support(variances: Array, group_weights: Array, settings: LocalSettings) -> Array:
    """Return (groups, knots) weights that decrease from one as the relative `variances` grow."""
    minima = variances.min(axis=1)
    order = np.argsort(minima)
    median = minima[order][np.searchsorted(group_weights[order].cumsum(), group_weights.sum() / 2)]
    threshold = settings.full_support_variance_ratio * min(median, settings.max_relative_variance)
    weights = np.minimum(1, threshold / variances) ** 2
    return np.where(variances <= settings.max_relative_variance, weights, 0)


def _restrict_support(
    support: Array, is_identified: Array, group_weights: Array, settings: LocalSettings
) -> Array:
    """Keep identified entries, at the knots that groups connect to the best supported knot."""
    identified_support = support * is_identified
    min_support = settings.min_identified_support * (group_weights @ support)
    identified_support *= group_weights @ identified_support > min_support
    is_adjacent = identified_support.T @ identified_support > 0
    is_connected = is_adjacent[(group_weights @ identified_support).argmax()]
    for _ in range(len(is_adjacent)):
        is_connected = is_adjacent[is_connected].any(axis=0)
    return identified_support * is_connected
