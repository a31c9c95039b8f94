"""A linear fit with absorbed fixed effects. It implements `inference.base.Statistic`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from scipy import special

from survquant.core.arrays import apply_contrasts
from survquant.core.typing import Array
from survquant.data.clusters import count_clusters, list_dimensions
from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.linear.absorbed.levels import (
    UnitEffects,
    compute_resolving_fraction,
    find_identified_units,
)
from survquant.estimators.linear.absorbed.panel import UnitCounts, jitter_panel_outcome
from survquant.estimators.linear.absorbed.process import AbsorbedProcess
from survquant.estimators.linear.unpenalized import UnpenalizedFit, choose_block_size
from survquant.inference.base import Refit
from survquant.inference.clusters import RowInfluence, compute_design_df, iter_unit_influence
from survquant.inference.estimate import Estimate

_ROWS_PER_BATCH = 100_000  # heuristic: a batch of draws then takes about half a second
_MAX_DRAWS_PER_BATCH = 50
# Degrees of freedom for each effective event near the quantile. A heuristic, whose coverage
# benchmarks/fixed_effects.py measures.
_DF_PER_EVENT = 0.6
_MIN_DF = 2


@dataclass(eq=False, kw_only=True)
class AbsorbedFit(UnpenalizedFit):
    """The slopes, and each unit's effect at each level. `predict` omits the effects."""

    method_name = "smoothed process"

    estimator: Any  # an `AbsorbedEstimator`, whose module imports this one
    unit_labels: pd.Index
    unit_counts: UnitCounts
    effects: UnitEffects  # (levels, units)
    is_corrected: bool

    @cached_property
    def process(self) -> AbsorbedProcess:
        """The solution at every step. A loaded fit solves it again on first use."""
        self.sample.exog  # noqa: B018 (it raises an error if the rows were removed)
        return self._solve_process(self.estimator)

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        return super().get_summary_fields(level_index) | {
            "Kernel": self.estimator.kernel,
            "Bias correction": "jackknife" if self.is_corrected else "none",
            "Absorbed": str(self.unit_labels.name),
            "Units": f"{len(self.unit_labels):,}",
            "Singleton units": f"{self.unit_counts.singleton_count:,}",
            "Units with no event": f"{self.unit_counts.eventless_count:,}",
        }

    def _compute_extrapolated_fraction(self, level_index: int) -> float:
        """Return that fraction among the rows whose unit's effect is identified."""
        sample = self.sample
        fitted = sample.exog @ self.solution[level_index]
        assert sample.absorbed is not None
        is_used = self.effects.is_identified[level_index, sample.absorbed.codes]
        fitted += self.effects.values[level_index, sample.absorbed.codes]
        fraction = sample.compute_extrapolated_fraction(np.where(is_used, fitted, -np.inf))
        used_fraction = float(sample.weights @ is_used) / sample.nobs
        return fraction / (used_fraction or 1)

    def is_estimable(self, level_index: int, contrasts: Array) -> Array:
        is_reported = self.identification.is_reported[level_index]
        return is_reported & ~np.isnan(apply_contrasts(self.coefficients[level_index], contrasts))

    def get_tested_fit(self) -> NoReturn:
        raise ValueError("plot_fit and resid_martingale do not support absorb=.")

    def detach(self, sample: RemovedSample) -> Self:
        fit = super(UnpenalizedFit, self).detach(sample)  # `is_estimable` needs no rows
        # The bound of an unidentified effect is the residual of one censored row.
        values = np.where(self.effects.is_identified, self.effects.values, np.nan)
        return replace(fit, effects=self.effects._replace(values=values))

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        influence = self._row_influence
        return lambda rows, _: influence[:, :, rows][list(level_indices)]

    def iter_influence_blocks(self, level_indices: Sequence[int]) -> Iterator[Array]:
        block_size = choose_block_size(len(self.working_levels) * len(self.whitening_matrix))
        influence = self.build_row_influence(level_indices)
        blocks = iter_unit_influence(influence, *self._build_within_sample(), block_size)
        clustered = np.concatenate(list(blocks), axis=2)
        # The terms sum to zero, so a common shift adds its own outer product to the covariance.
        count = count_clusters(self.sample.groups)[0]
        clustered[..., :count] += self._allowances[list(level_indices), :, None] / np.sqrt(count)
        yield clustered

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        sign = self.sample.reflect_values(1.0)
        return partial(_refit_draws, self.process, self.sample.weights, list(level_indices), sign)

    def prepare_refit(self, level_indices: Sequence[int]) -> Refit:
        batch_size = min(1 + _ROWS_PER_BATCH // self.sample.nobs, _MAX_DRAWS_PER_BATCH)
        allowances = self._allowances[list(level_indices)] @ self.influence_transform.T
        allowances /= len(count_clusters(self.sample.groups))  # two-way draws are doubled later
        return Refit(self.build_refit(level_indices), batch_size, partial(_add_noise, allowances))

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        df = self._design_df
        if self.identification.is_reported[level_index] and estimate.draws is None:
            density_df = _DF_PER_EVENT * self._count_events_near(level_index)
            df = np.minimum(df, np.maximum(density_df, _MIN_DF))
        return replace(estimate, df=np.maximum(df, 1)).mask_inference(df > 0)

    def _solve_process(self, estimator: Any) -> AbsorbedProcess:
        return estimator.solve_process(jitter_panel_outcome(self.sample), self.working_levels)

    @cached_property
    def _density_process(self) -> AbsorbedProcess:
        """The process at the default bandwidth, if the user's is too narrow for a density."""
        if self.estimator.bandwidth is None:
            return self.process
        default = replace(self.estimator, bandwidth=None)
        processes = (self.process, self._solve_process(default))
        return max(processes, key=lambda process: process.solvers[0].bandwidth)

    @cached_property
    def _design_df(self) -> Array:
        return compute_design_df(*self._build_within_sample())

    @cached_property
    def _allowances(self) -> Array:
        """The (levels, terms) whitened standard deviations that are allowed for the bias.

        They grow with the fraction of units that are too short or too censored for the level. The
        others then tend to be those whose rows are low by chance, and represent a lower level.
        """
        allowances = np.zeros_like(self.solution)
        for k in np.flatnonzero(self.identification.is_reported & self.is_corrected).tolist():
            panel = self.process.coordinates.panel
            fraction = compute_resolving_fraction(panel, self.working_levels[k])
            # `effects` also masks every unit that depends on an unidentified slope.
            fraction *= find_identified_units(panel, self.process.linearize_level(k).at_risk).mean()
            allowances[k] = self.process.compute_allowance(k) / fraction
        return allowances

    @cached_property
    def _row_influence(self) -> Array:
        sample = self.sample
        influence = self._density_process.compute_influence(
            range(len(self.working_levels)), sample.nobs
        )
        assert sample.absorbed is not None
        codes = sample.absorbed.codes
        if not any(_is_nested(codes, groups) for groups in list_dimensions(sample.groups)):
            # Clusters that divide a unit miss the dependence that its estimated effect creates.
            sizes = np.bincount(codes)[codes]
            influence *= np.sqrt(sizes / np.maximum(sizes - 1, 1))
        return influence

    def _build_within_sample(self) -> tuple[Sample, Array]:
        """Return the sample with the design within its usable units, and its whitening matrix."""
        panel = self.process.coordinates.panel
        exog = np.zeros_like(self.sample.exog)
        exog[panel.rows] = panel.exog @ np.linalg.inv(self.whitening_matrix)
        weights = np.ones(len(exog))
        weights[panel.rows] = self.process.coordinates.design_weights
        scale = np.sqrt(len(exog) / len(panel.rows))
        return replace(self.sample, exog=exog, weights=weights), scale * self.whitening_matrix

    def _count_events_near(self, level_index: int) -> Array:
        """Return Kish's count of the events that contribute to each coefficient's density."""
        panel = self.process.coordinates.panel
        state = self._density_process.linearize_level(level_index)
        centered = panel.exog - panel.repeat_by_row(state.means.T).T
        loadings = centered @ np.linalg.solve(state.jacobian, self.whitening_matrix.T)
        loadings /= np.abs(loadings).max(axis=0)
        parts = loadings**2 * (panel.weights * panel.status * state.density)[:, None]
        return parts.sum(axis=0) ** 2 / np.maximum((parts**2).sum(axis=0), 1e-300)


def _is_nested(codes: Array, groups: Array) -> bool:
    """Return whether each unit lies in one cluster."""
    unit_groups = np.empty(codes.max() + 1, groups.dtype)
    unit_groups[codes] = groups
    return bool((unit_groups[codes] == groups).all())


def _refit_draws(
    process: AbsorbedProcess, weights: Array, level_indices: list[int], sign: float, draws: Array
) -> Array:
    """Return the user's coefficients under each row of weights in `draws`."""
    return sign * np.array(
        [process.refit_weighted(draw / weights)[level_indices] for draw in draws]
    )


def _add_noise(allowances: Array, draws: Array) -> None:
    """Add to `draws` a normal term whose standard deviations are `allowances`."""
    quantiles = special.ndtri((np.arange(len(draws)) + 0.5) / len(draws))
    draws += quantiles[:, None, None] * allowances  # the draws are in random order
