"""The choice of the window size by cross-validation."""

from dataclasses import replace

import numpy as np

from survquant.estimators.local.level import LocalLevel
from survquant.estimators.local.smoother import ContrastTerms, Smoother
from survquant.smoothing.cells import assign_cells, average_by_cell

# Heuristics that trade time against precision. A fit saves the multiplier that they lead to.
_WINDOW_MULTIPLIERS = 2 ** (np.arange(-2, 4) / 2)
_FOLD_COUNT = 10
_BUDGET_FACTOR = 2


def choose_window_multiplier(level: LocalLevel) -> float:
    """Return the multiple of the default window size with the least out-of-sample check loss.

    The loss has censoring weights, and is summed over the identified rows. Each row or cluster is
    predicted without itself. If that exceeds the row budget, folds of them are omitted instead, and
    close points of one fold share a window.
    """
    covariates = level.covariates
    degree = level.settings.curve_degree
    rows = covariates.rows
    is_usable = level.is_usable & level.is_identified
    if not is_usable.any():
        return 1.0
    weights = (covariates.sorted_weights * level.censoring_weights.inverse_probabilities)[is_usable]
    points = rows.variables.T[is_usable]
    coordinates = points[:, : covariates.continuous_count]
    row_budget = _BUDGET_FACTOR * level.settings.compute_row_budget(len(is_usable))
    uses_folds = len(points) * Smoother.from_level(level, degree).window_rule.row_count > row_budget
    if uses_folds:
        permutation = np.random.default_rng(0).permutation(rows.unit_ids.max() + 1)
        rows = rows._replace(unit_ids=permutation[rows.unit_ids] % _FOLD_COUNT)
    losses = []
    for multiplier in _WINDOW_MULTIPLIERS:
        candidate = replace(level, window_multiplier=multiplier, smoothing_by_degree={})
        smoother = Smoother.from_level(candidate, degree)
        cell_size = _FOLD_COUNT * len(points) * smoother.window_rule.row_count / row_budget
        cells = assign_cells(coordinates, cell_size if uses_folds else 1)
        keys = cells * len(is_usable) + rows.unit_ids[is_usable]  # a window for each cell and unit
        keys, window_indices = np.unique(keys, return_inverse=True)
        windows = smoother.window_rule.build_windows(average_by_cell(coordinates, window_indices))
        windows = windows._replace(excluded_units=keys % len(is_usable))
        monomials = smoother.polynomial.evaluate_monomials(points, windows.centers[window_indices])
        terms = ContrastTerms.from_loadings(window_indices, monomials)
        fits = smoother.solve(windows, terms, smoother.build_problem()._replace(rows=rows))
        residuals = rows.outcome[is_usable] - terms.evaluate(fits.solutions)
        residuals[np.isinf(fits.quality.relative_variance)] = np.nan
        losses.append(weights * residuals * (level.working_level - (residuals < 0)))
    is_comparable = ~np.isnan(losses).any(axis=0)
    if not is_comparable.any():
        return 1.0
    return float(_WINDOW_MULTIPLIERS[np.array(losses)[:, is_comparable].sum(axis=1).argmin()])
