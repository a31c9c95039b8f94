"""Linear combinations of window fits, as a `Statistic` for analytic or bootstrap inference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from survquant.core.arrays import apply_contrasts
from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.estimators.local.smoother import TASK_WORK, ContrastTerms, Smoother, WindowFits
from survquant.inference.analytic import AnalyticInference
from survquant.inference.base import Refit
from survquant.inference.bootstrap import BootstrapInference
from survquant.inference.clusters import compute_cluster_inflation, get_cluster_df, sum_by_cluster
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.smoothing.cells import sum_by_cell

_SCORE_COPIES = 4  # a count of the arrays of rows by sums that exist at once
_CENSORING_VISITS_PER_ROW = 50  # heuristic: the cost of a draw's censoring weights
_MAX_FAILED_TERM_FRACTION = 0.1  # heuristic: up to this, a draw's failed terms keep their values
# Heuristic: a distribution is degenerate if this fraction of draws differs only by rounding error.
_DEGENERATE_FRACTION = 0.95
_DRAW_TOLERANCE = 1e-10


class WindowStatistic:
    """`sum_count` sums of `terms` for the user's outcome. A sum without terms is NaN.

    The influence uses the rows' `densities` if they are given, and otherwise each window's own.
    """

    influence_transform = None

    def __init__(
        self,
        smoother: Smoother,
        fits: WindowFits,
        terms: ContrastTerms,
        sum_count: int,
        densities: Array | None = None,
    ) -> None:
        self.sample = smoother.level.covariates.sample
        self._smoother = smoother
        self._sum_count = sum_count
        self._densities = densities
        used_indices, window_indices = np.unique(terms.window_indices, return_inverse=True)
        self._windows = fits.windows.take(used_indices)
        self._solutions = fits.solutions.take(used_indices)
        loadings = self.sample.reflect_values(terms.loadings)
        self._terms = ContrastTerms(window_indices, loadings, terms.columns)
        self._term_values = self._terms.evaluate(self._solutions)
        self.unmasked_values = self._sum_terms(self._term_values)[None]

    def compute_estimate(self, config: BootstrapConfig | None) -> Estimate:
        """Return the estimate by unit, from the bootstrap `config` or else from the influence."""
        if config is None:
            return AnalyticInference(self).estimate_by_unit(0)
        n_jobs = self._smoother.level.n_jobs
        return BootstrapInference.from_refits(self, config, [0], n_jobs).estimate_by_unit(0)

    def iter_influence_blocks(self, level_indices: Sequence[int]) -> Iterator[Array]:
        """Yield the rows' influence, with the term for any censoring weights, as one block."""
        covariates = self._smoother.level.covariates
        influence = covariates.restore_order(self._compute_influence(np.arange(self.sample.nobs)))
        yield sum_by_cluster(influence, self.sample.groups).T[None]

    def compute_marginal_estimate(self, combinations: Array | None = None) -> Estimate:
        """Return the analytic estimate of the sums, or of their (k, sums) `combinations`.

        It has no covariances, and uses only the rows near the windows, whose influence is nonzero.
        """
        level = self._smoother.level
        rows = level.covariates.rows
        groups = self.sample.groups
        row_indices = self._windows.find_nearby_rows(rows.variables)
        if not len(row_indices):  # no sum has a term
            row_indices = np.zeros(1, np.int64)
        if level.has_censoring_weights:
            row_indices = level.censoring.extend_rows(row_indices)
        (value,) = self.unmasked_values
        influence = self._compute_influence(row_indices)
        if groups is not None:
            cluster_indices = np.unique(rows.unit_ids[row_indices], return_inverse=True)[1]
            influence = sum_by_cell(influence, cluster_indices)
        if combinations is not None:
            value = apply_contrasts(value, combinations)
            influence = apply_contrasts(influence, combinations)
        estimate = Estimate(value, influence, np.full(len(value), get_cluster_df(groups)))
        factor = estimate.se[None] * compute_cluster_inflation(groups)
        return replace(self.adjust_estimate(0, estimate), covariance_factor=factor)

    def _compute_influence(self, row_indices: Array) -> Array:
        """Return the (rows, sums) influence of the sorted `row_indices`, which have all of it."""
        level = self._smoother.level
        count = self._sum_count
        validate_memory(
            _SCORE_COPIES * len(row_indices) * count,
            f"Inference at {count:,} points",
            "Use fewer points.",
        )
        problem = self._smoother.build_problem(needs_sparsity=self._densities is None)
        if self._densities is not None:
            problem = problem._replace(densities=self._densities)
        score_rows = np.zeros(self.sample.nobs, np.int64)
        score_rows[row_indices] = np.arange(len(row_indices))
        problem = problem._replace(score_rows=score_rows)
        arguments = problem, self._windows, self._terms, self._solutions
        fits = self._smoother.run_batches(*arguments, n_jobs=level.n_jobs, score_count=count)
        scores = fits.scores
        if level.has_censoring_weights:
            truncated_times = level.censoring_weights.truncated_times
            level.censoring.correct_scores(scores, row_indices, truncated_times)
        return scores

    def prepare_refit(self, level_indices: Sequence[int]) -> Refit:
        """Return the function that refits the same windows, with new censoring weights if any."""
        visit_count = len(self._windows.centers) * self._smoother.window_rule.row_count
        visit_count *= self._smoother.level_count
        visit_count += _CENSORING_VISITS_PER_ROW * self.sample.nobs
        batch_size = max(1, int(TASK_WORK / visit_count / self._smoother.polynomial.size))
        return Refit(self._refit_weighted, batch_size)

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        """Apply Satterthwaite's degrees of freedom, or zero the variance of degenerate draws."""
        if estimate.draws is None:
            return replace(estimate, df=np.minimum(estimate.df, estimate.count_effective_units()))
        # At a point mass or in an exact fit, the draws differ only by rounding error.
        scale = self._sum_terms(np.abs(self._terms.loadings).sum(axis=1)) * self.sample.endog.std()
        is_unchanged = np.abs(estimate.draws - estimate.value) <= _DRAW_TOLERANCE * scale
        is_degenerate = is_unchanged.mean(axis=0) > _DEGENERATE_FRACTION
        return replace(estimate, covariance_factor=estimate.covariance_factor * ~is_degenerate)

    def _refit_weighted(self, weights: Array) -> Array:
        level = self._smoother.level
        problem = self._smoother.build_problem()
        draws = np.empty((len(weights), 1, self._sum_count))
        for draw, draw_weights in zip(draws, weights, strict=True):
            row_weights = draw_weights[level.covariates.order]
            problem = problem._replace(row_weights=level.compute_row_weights(row_weights))
            fits = self._smoother.run_batches(  # the draws are already parallel
                problem, self._windows, self._terms, self._solutions, n_jobs=1
            )
            is_failed = np.isinf(fits.quality.relative_variance)
            values = np.where(is_failed, self._term_values, self._terms.evaluate(fits.solutions))
            is_invalid = self._sum_terms(is_failed - _MAX_FAILED_TERM_FRACTION) > 0
            draw[:] = np.where(is_invalid, np.nan, self._sum_terms(values))
        return draws

    def _sum_terms(self, values: Array) -> Array:
        has_terms = np.bincount(self._terms.columns, minlength=self._sum_count) > 0
        return np.where(
            has_terms, np.bincount(self._terms.columns, values, self._sum_count), np.nan
        )
