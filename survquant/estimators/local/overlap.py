"""The rows at which a contrast is identified: those where both of its categories are.

A contrast is reported if the pilot's rule identifies both categories at enough rows. Averaging over
those rows alone would select on the contrast's own noise, and bias it toward zero. So the
martingale method's average also has the rows that fail by a few times the pilot's distance above
the fit, unless their fit diverged.
"""

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.local.level import LocalLevel
from survquant.survival.product_limit import FollowUp


def find_overlap(level: LocalLevel, window_indices: Array, fitted: Array) -> Array:
    """Return a (dummies, sorted rows) mask, given each row's window and `fitted` quantile.

    The rows of a window share the follow-up of the first of them.
    """
    covariates = level.covariates
    points = covariates.rows.variables.T
    is_overlapping = np.ones((len(covariates.dummy_factors), len(points)), bool)
    is_fitted = level.is_identified & np.isfinite(fitted)
    if level.pilot is None or not is_fitted.any():
        return is_overlapping
    distance = max(np.median((level.pilot_quantiles - fitted)[is_fitted]), 0)
    margin = level.settings.overlap_margin_multiple * distance * level.is_sequential
    min_row_count = level.settings.min_overlap_fraction * is_fitted.sum()
    window_points = points[np.unique(window_indices, return_index=True)[1]]
    row_budget = level.settings.compute_row_budget(len(points) // 2)
    for factor_index in range(len(covariates.factors)):
        dummies = covariates.get_dummy_indices(factor_index)
        category_points = np.tile(window_points, (1 + len(dummies), 1, 1))
        category_points[..., dummies] = np.eye(1 + len(dummies))[:, None, 1:]
        stacked = category_points.reshape(-1, points.shape[1])
        by_window = np.array(level.censoring.compute_follow_up(stacked, row_budget))
        by_window = by_window.reshape(len(by_window), 1 + len(dummies), -1)
        is_identified, is_near = np.empty((2, 1 + len(dummies), len(points)), bool)
        for k, quantiles in enumerate(level.pilot.predict_categories(points, dummies)):
            follow_up = FollowUp(*by_window[:, k].take(window_indices, axis=1))
            is_identified[k] = ~level.find_beyond_follow_up(quantiles, follow_up)
            is_near[k] = quantiles - margin < follow_up.max_pilot_time
        row_counts = (is_identified[0] & is_identified[1:] & is_fitted).sum(axis=1, keepdims=True)
        is_included = is_near[0] & is_near[1:] & (row_counts >= min_row_count)
        is_overlapping[dummies - covariates.continuous_count] = is_included
    return is_overlapping


def find_diverged(level: LocalLevel, dummies: Array, contrasts: Array, fitted: Array) -> Array:
    """Return where the fit under either category of the (dummies, rows) `contrasts` diverged."""
    covariates = level.covariates
    own_terms = contrasts * covariates.rows.variables[covariates.continuous_count + dummies]
    factors, factor_indices = np.unique(covariates.dummy_factors[dummies], return_inverse=True)
    references = fitted - (np.arange(len(factors))[:, None] == factor_indices) @ own_terms
    return contrasts.clip(0) > (level.max_fitted - references)[factor_indices]
