"""The base of linear fits that have standard errors. It implements `inference.base.Statistic`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from survquant.core.arrays import ROW_BLOCK_SIZE, iter_row_blocks
from survquant.core.threads import map_blocks, use_threads
from survquant.core.typing import Array
from survquant.core.whitening import whiten
from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.linear.bandwidth import DENSITY_WIDTH_MULTIPLIER
from survquant.estimators.linear.canonical import is_affected
from survquant.estimators.linear.design_weights import Whitening
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.level_fit import MIN_EFFECTIVE_EVENTS, LevelFit
from survquant.inference.base import Refit, factor_influence
from survquant.inference.clusters import (
    RowInfluence,
    compute_design_df,
    get_cluster_df,
    iter_unit_influence,
)
from survquant.inference.estimate import Estimate
from survquant.inference.selection import compute_multiplicities

# Degrees of freedom for each effective event near the quantile. The bootstrap needs no density
# estimate, so it gets more. Heuristics, whose coverage benchmarks/linear_coverage.py measures.
_ANALYTIC_DF_PER_EVENT = 1.25
_BOOTSTRAP_DF_PER_EVENT = 3
# Heuristic: a draw's identification is checked if it is this many upper quartiles of the absolute
# deviations from the estimate, which is 4.6 standard deviations of a normal distribution.
_OUTLIER_MULTIPLE = 4
# Heuristic sizes that keep a batch of draws, and a block of influence, in the processor's cache.
_WEIGHTS_PER_BATCH = 100_000
_MAX_WEIGHTS_PER_BATCH = 4_000_000  # bounds the memory of one worker
_MAX_DRAWS_PER_BATCH = 125
_INFLUENCE_VALUES_PER_BLOCK = 2_000_000


@dataclass(eq=False, kw_only=True)
class UnpenalizedFit(LinearFit):
    """A linear fit with an influence function and a weighted refit."""

    min_batch_size: ClassVar[int] = 1  # of bootstrap draws

    whitening: Whitening
    outcome_scale: float
    kernel_widths: Array  # as in `LevelFit`; positive also without smoothing
    pseudo_r_squared: dict[int, float] = field(default_factory=dict)  # cached by level index
    inverse_event_grams: dict[int, Array] = field(default_factory=dict)  # cached by level index
    linearity_pvalues: Array | None = None  # for each level, if the method was chosen by a test

    @property
    def whitening_matrix(self) -> Array:
        """The matrix from whitened coordinates to coefficients."""
        return self.whitening.matrix

    @property
    def max_effect_df(self) -> float:
        """A bound on the degrees of freedom of effects, which combine many coefficients."""
        return np.inf

    @abstractmethod
    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        """Return the weighted influence on `solution`, whitened and in outcome scales."""

    @abstractmethod
    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        """Return a picklable function from (draws, rows) weights to draws of `solution`."""

    def get_tested_fit(self) -> UnpenalizedFit:
        """Return the fit whose residuals the checks of linearity use."""
        return self

    def get_method_fit(self, level_index: int) -> UnpenalizedFit:
        """Return the fit whose method estimates one level."""
        return self

    def get_level_fit(self, level_index: int) -> LevelFit:
        """Return the fitted quantile at one level."""
        return LevelFit(
            self.sample,
            self.whitening_matrix,
            level=float(self.working_levels[level_index]),
            coefficients=self.solution[level_index],
            kernel_width=self.kernel_widths[level_index],
        )

    def compute_density_width(self, level_index: int) -> float:
        """Return the standard deviation of the kernel that estimates densities at one level."""
        return DENSITY_WIDTH_MULTIPLIER * self.kernel_widths[level_index]

    def is_estimable(self, level_index: int, contrasts: Array) -> Array:
        """Return whether each combination of one level's coefficients is identified.

        If a factor's reference category has no late events, the intercept and its contrasts are
        not identified, but the predictions for the other categories are.
        """
        status = self.identification.levels[level_index]
        is_estimable = np.full(len(contrasts), status.is_reported)
        if not status.is_reported or (status.unidentified is None and status.is_identified.all()):
            return is_estimable
        whitened = contrasts @ self.whitening_matrix
        is_diverged = ~status.is_identified
        if status.unidentified is not None:
            is_estimable &= ~is_affected(status.unidentified, whitened)
            is_diverged &= ~is_affected(status.unidentified, self.whitening_matrix)
        # A coefficient can diverge despite events above the quantile, as in a spline's first
        # interval. A combination that uses it must be at least as precise as one event.
        if (is_doubtful := (contrasts[:, is_diverged] != 0).any(axis=1)).any():
            inverse = self._get_inverse_event_gram(level_index)
            leverage = np.einsum("ij,ij->i", whitened @ inverse, whitened)
            is_estimable &= ~is_doubtful | (leverage * MIN_EFFECTIVE_EVENTS < 1)
        return is_estimable

    def has_inference(self, level_index: int, contrasts: Array | None = None) -> Array:
        """Return whether each combination, or coefficient, is free of degenerate directions."""
        status = self.identification.levels[level_index]
        whitened = self.whitening_matrix if contrasts is None else contrasts @ self.whitening_matrix
        if status.degenerate is None:
            return np.full(len(whitened), status.failure is None)
        return ~is_affected(status.degenerate, whitened)

    def mask_estimate(
        self, level_index: int, estimate: Estimate, contrasts: Array | None = None
    ) -> Estimate:
        """Mask what is not reported of the combinations, or coefficients, in `estimate`."""
        is_identified = self.identification.levels[level_index].is_identified
        if contrasts is not None:
            is_identified = self.is_estimable(level_index, contrasts)
        return estimate.mask(is_identified).mask_inference(
            self.has_inference(level_index, contrasts)
        )

    def predict(self, level_index: int, exog: Array) -> Array:
        predictions = exog @ self.unmasked_values[level_index]
        return np.where(self.is_estimable(level_index, exog), predictions, np.nan)

    def detach(self, sample: RemovedSample) -> Self:
        for level_index, status in enumerate(self.identification.levels):
            if status.is_reported and not status.is_identified.all():
                self._get_inverse_event_gram(level_index)
        return replace(super().detach(sample), whitening=self.whitening._replace(weights=None))

    @cached_property
    def influence_transform(self) -> Array:
        return self.sample.reflect_values(self.outcome_scale * self.whitening_matrix)

    def iter_influence_blocks(self, level_indices: Sequence[int]) -> Iterator[Array]:
        block_size = choose_block_size(len(level_indices) * len(self.whitening_matrix))
        influence = self.build_row_influence(level_indices)
        sample = self.whitening.reweight(self.sample)
        return iter_unit_influence(influence, sample, self.whitening_matrix, block_size)

    def factor_covariances(self) -> list[Array]:
        return factor_influence(self)

    def prepare_refit(self, level_indices: Sequence[int]) -> Refit:
        sample = self.sample
        with use_threads(sample.exog.size):
            refit = partial(
                _refit_weighted, self.build_refit(level_indices), sample, self.whitening_matrix
            )
        batch_size = _WEIGHTS_PER_BATCH // max(sample.nobs, self.whitening_matrix.size)
        batch_size = min(max(batch_size, self.min_batch_size), _MAX_DRAWS_PER_BATCH)
        batch_size = max(1, min(batch_size, _MAX_WEIGHTS_PER_BATCH // sample.nobs))
        return Refit(refit, batch_size, partial(self._exclude_divergent_draws, level_indices))

    def _exclude_divergent_draws(self, level_indices: Sequence[int], draws: Array) -> None:
        """Set to NaN the outlying draws that have no events above them, where the loss is flat."""
        if self.sample.status.all():
            return
        estimates = self.unmasked_values[list(level_indices)]
        distances = np.nan_to_num(np.abs(draws - estimates))
        is_outlier = distances > _OUTLIER_MULTIPLE * np.quantile(distances, 0.75, axis=0)
        is_outlier &= self.identification.is_identified[list(level_indices)]
        for i, k in np.argwhere(is_outlier.any(axis=2)).tolist():
            draw = draws[i, k]
            coefficients = self.sample.reflect_values(np.where(np.isnan(draw), estimates[k], draw))
            counts = self.count_supporting_rows(level_indices[k], coefficients)
            draw[counts < MIN_EFFECTIVE_EVENTS] = np.nan

    def count_supporting_rows(self, level_index: int, coefficients: Array) -> Array:
        """Return the effective events that bound each of other `coefficients` at one level."""
        fit = self.get_level_fit(level_index)._replace(coefficients=coefficients)
        return fit.count_events_above()

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        status = self.identification.levels[level_index]
        event_counts = self._event_counts[level_index]
        is_usable = (self._design_df > 0) & (event_counts is not None)
        df = np.full(len(is_usable), np.inf)
        if event_counts is not None and is_usable.any():
            is_analytic = estimate.draws is None
            df_per_event = _ANALYTIC_DF_PER_EVENT if is_analytic else _BOOTSTRAP_DF_PER_EVENT
            df = np.minimum(np.maximum(df_per_event * (event_counts - 1) + 1, 2), self._design_df)
            df = np.where(is_usable & status.is_identified, df, get_cluster_df(self.sample.groups))
        multiplicity = compute_multiplicities(self.sample.design)
        return replace(estimate, df=df, multiplicity=multiplicity).mask_inference(is_usable)

    @cached_property
    def _design_df(self) -> Array:
        with use_threads(self.sample.exog.size):
            return compute_design_df(self.whitening.reweight(self.sample), self.whitening_matrix)

    @cached_property
    def _event_counts(self) -> list[Array | None]:
        """Each level's effective events near the quantile; None if it has no standard errors."""

        def count_events(level_index: int) -> Array | None:
            status = self.identification.levels[level_index]
            if not status.is_reported or (status.failure is not None and status.degenerate is None):
                return None
            width = self.compute_density_width(level_index)
            return self.get_level_fit(level_index).count_events_near(width)

        with use_threads(self.sample.exog.size):
            return list(map_blocks(count_events, range(len(self.working_levels))))

    def _get_inverse_event_gram(self, level_index: int) -> Array:
        if level_index not in self.inverse_event_grams:
            gram = self.get_level_fit(level_index).compute_gram_above(self.sample.status)
            self.inverse_event_grams[level_index] = np.linalg.inv(gram)
        return self.inverse_event_grams[level_index]


def choose_block_size(values_per_row: int) -> int:
    """Return the number of rows in a block of influence."""
    return min(max(_INFLUENCE_VALUES_PER_BLOCK // values_per_row, 256), ROW_BLOCK_SIZE)


def _refit_weighted(
    refit: Callable[[Array], Array], sample: Sample, whitening_matrix: Array, weights: Array
) -> Array:
    """Return the user's draws, with NaN for coefficients whose rows all have zero weight."""
    draws = sample.reflect_values(refit(weights))
    if weights.all():
        return draws
    row_count, column_count = sample.exog.shape
    ridge = 1e-5 * row_count / column_count
    grams = np.tile(ridge * np.eye(column_count), (len(weights), 1, 1))
    for rows in iter_row_blocks(row_count):
        whitened = whiten(sample.exog[rows], whitening_matrix)
        for gram, is_retained in zip(grams, weights[:, rows] > 0, strict=True):
            retained = whitened.compress(is_retained, axis=1)
            gram += retained @ retained.T
    # For a small ridge, ridge * inverse(gram) projects on the null space of the retained rows.
    directions = whitening_matrix.T / np.linalg.norm(whitening_matrix, axis=1)
    null_components = ridge * np.linalg.solve(grams, directions)
    return np.where(((null_components**2).sum(axis=1) > 1e-3)[:, None], np.nan, draws)
