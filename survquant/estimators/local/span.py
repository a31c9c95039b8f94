"""The adaptation of the default window size to the curvature of the quantile.

A fit is compared with the fit in windows of half its size, at a few rows. The sum of their squared
differences, over the sum of those differences' variances, estimates one plus the wider fit's ratio
of squared bias to variance. That ratio is a known power of the window size, which gives the size
at which intervals can ignore the bias.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import ceil, log2

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.local.level import LocalLevel
from survquant.estimators.local.points import PointFits
from survquant.estimators.local.smoother import Smoother
from survquant.inference.estimate import Estimate
from survquant.smoothing.cells import assign_cells, average_by_cell

_TOLERANCE = 1e-9  # heuristic: rounding error, if the default windows already have the minimum size


def choose_adaptive_multiplier(level: LocalLevel) -> float:
    """Return a `window_multiplier` of at most 1: below 1 if the default curve is biased."""
    settings = level.settings
    smoother = Smoother.from_level(level, settings.curve_degree)
    usable_count = smoother.window_rule.neighbor_count * level.is_usable.mean()
    min_factor = 2 * settings.target_rows_per_coefficient * smoother.polynomial.size / usable_count
    halving_count = min(ceil(-log2(min_factor) - _TOLERANCE), settings.max_span_halvings)
    factors = [0.5**k for k in range(halving_count + 1)]
    multiplier = 1.0
    for factor, ratio in zip(factors[:-1], _iter_bias_ratios(smoother, factors), strict=False):
        if not ratio > settings.detectable_bias_ratio:
            break
        multiplier = _extrapolate_factor(smoother, factor, ratio)
    return float(min(max(multiplier, min_factor), 1))


def widen_curve_windows(smoother: Smoother) -> Smoother:
    """Widen the windows if still wider ones have little bias.

    This is for curves only: averaging removes variance but not bias.
    """
    level = smoother.level
    settings = smoother.level.settings
    if not level.has_adaptive_span or level.window_multiplier < 1:
        return smoother
    max_factor = level.covariates.sample.nobs / smoother.window_rule.row_count
    max_factor = min(2 * settings.max_widening, max_factor)
    if max_factor <= 2:
        return smoother
    factors = [max_factor / 4, max_factor / 2, max_factor]
    widening = 1.0
    for factor, ratio in zip(factors[1:], _iter_bias_ratios(smoother, factors), strict=True):
        if np.isnan(ratio):
            break
        widening = _extrapolate_factor(smoother, factor, max(ratio, settings.detectable_bias_ratio))
        if ratio > settings.detectable_bias_ratio:
            break
    return smoother.scale_windows(float(np.clip(widening, 1, settings.max_widening)))


def _extrapolate_factor(smoother: Smoother, factor: float, ratio: float) -> float:
    """Return the factor that gives the target bias ratio, if `factor` gives `ratio`."""
    level = smoother.level
    exponent = 1 + 2 * (smoother.polynomial.degree + 1) / level.covariates.continuous_count
    return float(factor * (level.settings.target_bias_ratio / ratio) ** (1 / exponent))


def _iter_bias_ratios(smoother: Smoother, factors: list[float]) -> Iterator[float]:
    """Yield the squared bias over the variance of the wider of each two `factors`, or NaN."""
    points = _select_points(smoother.level)
    smoother = smoother.coarsen_levels()
    estimates = (_estimate_points(smoother.scale_windows(factor), points) for factor in factors)
    for first, second in pairwise(estimates):
        variances = ((first.covariance_factor - second.covariance_factor) ** 2).sum(axis=0)
        is_known = variances > 0
        squares = (first.value - second.value)[is_known] ** 2
        yield float(squares.sum() / variances[is_known].sum()) - 1 if is_known.any() else np.nan


def _select_points(level: LocalLevel) -> Array:
    """Return the point of the most central row in each cell of the identified rows."""
    points = level.covariates.rows.variables.T[level.is_identified]
    coordinates = points[:, : level.covariates.continuous_count]
    cells = assign_cells(coordinates, len(points) / level.settings.span_point_count)
    distances = ((coordinates - average_by_cell(coordinates, cells)[cells]) ** 2).sum(axis=1)
    order = np.lexsort((distances, cells))
    return points[order[np.unique(cells[order], return_index=True)[1]]]


def _estimate_points(smoother: Smoother, points: Array) -> Estimate:
    return PointFits.from_points(smoother, points, np.inf).compute_estimate(
        np.arange(len(points)), None
    )
