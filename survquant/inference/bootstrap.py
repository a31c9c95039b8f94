"""Inference from the multiplier bootstrap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from survquant.core.memory import validate_memory
from survquant.core.parallel import run_tasks
from survquant.core.typing import Array
from survquant.data.clusters import is_two_way
from survquant.inference.base import Inference, Refit, Statistic
from survquant.inference.clusters import get_cluster_df
from survquant.inference.estimate import Estimate, stack_levels
from survquant.inference.multipliers import BootstrapConfig
from survquant.inference.two_way import calibrate_draws, sum_two_way_terms


@dataclass(eq=False)
class BootstrapInference(Inference):
    """Inference from refits under random row weights."""

    statistic: Statistic
    bootstrap_config: BootstrapConfig
    draws: Array  # (draws, levels, k), NaN where one failed and at levels that were not drawn
    cached_estimates: list[Estimate] | None = None

    @classmethod
    def from_refits(
        cls,
        statistic: Statistic,
        config: BootstrapConfig,
        level_indices: Sequence[int],
        n_jobs: int | None,
    ) -> Self:
        """Draw those of the levels `level_indices` that have an estimate."""
        values = statistic.unmasked_values
        validate_memory(
            4.0 * config.n_boot * values.size,
            f"A bootstrap of {values.size:,} estimates with n_boot={config.n_boot:,}",
            "Use fewer draws, levels or points.",
        )
        draws = np.full((config.n_boot, *values.shape), np.nan)
        if drawn_indices := [k for k in level_indices if not np.isnan(values[k]).all()]:
            refit = statistic.prepare_refit(drawn_indices)
            sample = statistic.sample
            tasks = [
                partial(
                    _draw_batch,
                    refit._replace(screen_draws=None),
                    config,
                    start,
                    sample.weights,
                    sample.groups,
                )
                for start in range(0, config.n_boot, refit.batch_size)
            ]
            drawn = np.concatenate(list(run_tasks(tasks, n_jobs, "Bootstrap")))
            if refit.screen_draws is not None:
                refit.screen_draws(drawn)
            if is_two_way(sample.groups):
                _calibrate_two_way(statistic, drawn_indices, drawn)
            draws[:, drawn_indices] = drawn
        return cls(statistic, config, draws)

    @property
    def estimates(self) -> list[Estimate]:
        if self.cached_estimates is None:
            statistic = self.statistic
            df = get_cluster_df(statistic.sample.groups)
            self.cached_estimates = [
                statistic.adjust_estimate(k, Estimate.from_draws(value, self.draws[:, k], df))
                for k, value in enumerate(statistic.unmasked_values)
            ]
        return self.cached_estimates

    def estimate_by_unit(self, level_index: int) -> Estimate:
        return self.estimates[level_index]

    def estimate_curves(self, indices: Sequence[int]) -> Estimate:
        return stack_levels(self.estimates, indices)

    def detach(self, statistic: Statistic) -> Self:
        return replace(self, statistic=statistic, cached_estimates=self.estimates)


def _calibrate_two_way(statistic: Statistic, level_indices: list[int], draws: Array) -> None:
    """Give the (draws, levels, k) `draws` the two-way covariance, in place."""
    groups, transform = statistic.sample.groups, statistic.influence_transform
    assert groups is not None
    _, overlaps = sum_two_way_terms(statistic.iter_influence_blocks(level_indices), groups)
    if transform is not None:
        overlaps = transform @ overlaps @ transform.T
    for k, value in enumerate(statistic.unmasked_values[level_indices]):
        draws[:, k] = value + calibrate_draws(draws[:, k] - value, overlaps[k])


def _draw_batch(
    refit: Refit, config: BootstrapConfig, start: int, weights: Array, groups: Array | None
) -> Array:
    draw_indices = range(start, min(start + refit.batch_size, config.n_boot))
    return refit.refit_weighted(config.draw_weights(draw_indices, weights, groups))
