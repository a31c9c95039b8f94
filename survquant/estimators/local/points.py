"""The fitted quantile and its derivatives at given points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.estimators.local.smoother import ContrastTerms, Smoother, WindowFits
from survquant.estimators.local.statistic import WindowStatistic
from survquant.inference.estimate import Estimate, concatenate_estimates
from survquant.inference.multipliers import BootstrapConfig

# Heuristics from timings. A block's influence should stay in the cache, and each block also takes
# passes over all the rows.
_SCORES_PER_BLOCK = 200_000
_MIN_BLOCK_SIZE = 40
_MAX_ROWS_PER_BLOCK_POINT = 500


@dataclass(frozen=True, eq=False)
class PointFits:
    """Local fits at points. Quantity 0 is the quantile, and the others are its derivatives."""

    smoother: Smoother
    fits: WindowFits
    terms: list[ContrastTerms]  # for each quantity, one term for each point
    fitted: Array  # the right-censored quantile, even where it is not reported
    is_reported: Array  # (quantities, points)
    is_unidentified: Array  # because of censoring; other unreported points have too few rows

    @classmethod
    def from_points(
        cls,
        smoother: Smoother,
        points: Array,
        row_budget: float,
        variables: Sequence[int] = (),
        order: int = 1,
    ) -> PointFits:
        """Fit at (points, variables), with the derivatives of `order` along `variables`."""
        level = smoother.level
        polynomial = smoother.polynomial.require_order(order)
        smoother = replace(smoother, polynomial=polynomial)
        covariates = level.covariates
        is_outside = covariates.find_out_of_range(points, level.settings.range_margin)
        points = np.where(is_outside[:, None], 0.0, points)  # prevents overflow
        coordinates = points[:, : covariates.continuous_count]
        windows, window_indices = smoother.window_rule.cover_points(coordinates, row_budget)
        monomials = polynomial.evaluate_monomials(points, windows.centers[window_indices])
        loadings = [monomials]
        loadings += [monomials @ polynomial.build_derivative_matrix(j, order) for j in variables]
        all_indices = np.tile(window_indices, len(loadings))
        all_terms = ContrastTerms.from_loadings(all_indices, np.concatenate(loadings))
        fits = smoother.solve(windows, all_terms)
        for loading, j in zip(loadings[1:], variables, strict=True):
            loading /= covariates.scale[j] ** order
        terms = [ContrastTerms.from_loadings(window_indices, loading) for loading in loadings]

        fitted = terms[0].evaluate(fits.solutions)
        follow_up = level.censoring.compute_follow_up(points, row_budget)
        censored_fraction = fits.quality.censored_fraction[: len(points)]
        variances = fits.quality.relative_variance.reshape(len(terms), len(points))
        is_sparse = is_outside | (variances[0] > level.settings.max_relative_variance)
        supported = np.where(is_sparse, np.nan, fitted)  # an extrapolation can be at any height
        is_unidentified = level.find_unidentified(points, supported, follow_up, censored_fraction)
        is_unidentified &= ~is_outside
        is_reported = np.isfinite(variances) & ~is_sparse & ~is_unidentified
        return cls(smoother, fits, terms, fitted, is_reported, is_unidentified)

    def compute_values(self, quantity: int = 0) -> Array:
        """Return one quantity for the user's outcome, with NaN where it is not reported."""
        values = self.terms[quantity].evaluate(self.fits.solutions) if quantity else self.fitted
        values = self.smoother.level.covariates.sample.reflect_values(values)
        return np.where(self.is_reported[quantity], values, np.nan)

    def compute_estimate(
        self, point_indices: Array, config: BootstrapConfig | None, quantity: int = 0
    ) -> Estimate:
        """Return one quantity's estimate at `point_indices`, in which -1 gives NaN."""
        terms = self._select_terms(point_indices, quantity)
        statistic = WindowStatistic(self.smoother, self.fits, terms, len(point_indices))
        estimate = statistic.compute_estimate(config)
        return estimate.mask_inference(estimate.se > 0)

    def compute_marginal_estimate(self, point_indices: Array, quantity: int = 0) -> Estimate:
        """Return the analytic `compute_estimate` without covariances, in blocks of close points."""
        is_reported = np.append(self.is_reported[quantity], False)[point_indices]
        window_indices = np.append(self.terms[quantity].window_indices, -1)[point_indices]
        window_indices[~is_reported] = -1
        order = np.argsort(window_indices, kind="stable")
        block_size = max(
            _MIN_BLOCK_SIZE,
            int(_SCORES_PER_BLOCK / self.smoother.window_rule.row_count),
            self.smoother.level.covariates.sample.nobs // _MAX_ROWS_PER_BLOCK_POINT,
        )
        # A block starts with the first point of a window, unless that window fills a block.
        starts = np.arange(block_size, len(order), block_size)
        firsts = np.searchsorted(window_indices[order], window_indices[order[starts]])
        starts = np.where(starts - firsts < block_size, firsts, starts)
        blocks = [
            self._estimate_block(indices, quantity)
            for indices in np.split(point_indices[order], starts)
        ]
        estimate = concatenate_estimates(blocks)[np.argsort(order)].mask(is_reported)
        return estimate.mask_inference(estimate.se > 0)

    def _estimate_block(self, point_indices: Array, quantity: int) -> Estimate:
        """Use the influence of the windows' coefficients, if they are fewer than the points."""
        terms = self._select_terms(point_indices, quantity)
        used_indices, window_indices = np.unique(terms.window_indices, return_inverse=True)
        size = self.smoother.polynomial.size
        count = size * len(used_indices)
        if not 0 < count < len(terms.columns):
            statistic = WindowStatistic(self.smoother, self.fits, terms, len(point_indices))
            return statistic.compute_marginal_estimate()
        identities = np.tile(np.eye(size), (len(used_indices), 1))
        coefficients = ContrastTerms.from_loadings(used_indices.repeat(size), identities)
        combinations = np.zeros((len(point_indices), len(used_indices), size))
        combinations[terms.columns, window_indices] = terms.loadings
        statistic = WindowStatistic(self.smoother, self.fits, coefficients, count)
        return statistic.compute_marginal_estimate(combinations.reshape(-1, count))

    def _select_terms(self, point_indices: Array, quantity: int) -> ContrastTerms:
        columns = np.flatnonzero(np.append(self.is_reported[quantity], False)[point_indices])
        return self.terms[quantity].take(point_indices[columns])._replace(columns=columns)


def stack_values(point_fits: Sequence[PointFits], quantity: int = 0) -> Array:
    """Return one quantity as (points, levels)."""
    return np.array([fits.compute_values(quantity) for fits in point_fits]).T


def diagnose_points(point_fits: Sequence[PointFits], levels: Array, unit: str) -> list[Diagnostic]:
    """Count the points that lack an estimate at any level, by cause. `unit` is their noun."""
    is_unidentified = np.array([fits.is_unidentified for fits in point_fits])
    is_missing = np.array([~fits.is_reported.all(axis=0) for fits in point_fits])

    def count_points(mask: Array) -> dict[str, int]:
        return {"count": int(mask.any(axis=0).sum())}

    if not is_missing.any():
        return []
    values = {**count_points(is_missing), "total_count": is_missing.shape[1], "unit": unit}
    diagnostics = [Diagnostic(Code.MISSING_PREDICTIONS, values=values)]
    diagnostics += [
        Diagnostic(Code.POINTS_NOT_IDENTIFIED, level, values=count_points(is_unidentified))
        for level in levels[is_unidentified.any(axis=1)].tolist()
    ]
    if (is_sparse := is_missing & ~is_unidentified).any():
        diagnostics.append(Diagnostic(Code.POINTS_TOO_SPARSE, values=count_points(is_sparse)))
    return diagnostics
