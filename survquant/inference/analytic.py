"""Inference from influence functions (the Bahadur representation), computed on first use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched
from typing import Self

import numpy as np

from survquant.core.arrays import factor_covariance
from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.data.clusters import is_two_way
from survquant.inference.base import FactoredStatistic, Inference, Statistic, factor_influence
from survquant.inference.clusters import get_cluster_df
from survquant.inference.estimate import Estimate
from survquant.inference.two_way import subtract_overlap, sum_two_way_terms

_BLOCKS_PER_PRODUCT = 8  # heuristic: adding a large product to the total costs as much as a block
# Correlations in single precision have errors of 1e-7, which is 0.1% of an eigenvalue of this size.
_MIN_SINGLE_PRECISION_EIGENVALUE = 1e-4


@dataclass(eq=False)
class AnalyticInference(Inference):
    """Sandwich covariances, accumulated over blocks of rows or clusters."""

    statistic: Statistic
    cached_estimates: list[Estimate] | None = None
    # By element and level; kept when the rows are removed. For two-way clusters, its two terms.
    joint_covariance: Array | None = None

    bootstrap_config = None

    @property
    def estimates(self) -> list[Estimate]:
        if self.cached_estimates is None:
            statistic = self.statistic
            factors = (
                statistic.factor_covariances()
                if isinstance(statistic, FactoredStatistic)
                and not is_two_way(statistic.sample.groups)
                else factor_influence(statistic)
            )
            self.cached_estimates = list(
                map(self._build_estimate, self._level_indices, factors, strict=True)
            )
        return self.cached_estimates

    def estimate_by_unit(self, level_index: int) -> Estimate:
        blocks = [block[0].T for block in self.statistic.iter_influence_blocks([level_index])]
        return self._build_estimate(level_index, np.vstack(blocks) if blocks[1:] else blocks[0])

    def estimate_curves(self, indices: Sequence[int]) -> Estimate:
        def stack(by_level: list[Array]) -> Array:
            return np.array(by_level).T[list(indices)].ravel()

        return Estimate(
            stack([estimate.value for estimate in self.estimates]),
            self._factor_joint_covariance(indices),
            stack([estimate.df for estimate in self.estimates]),
            multiplicity=stack([estimate.multiplicity for estimate in self.estimates]),
        ).mask_inference(~np.isnan(stack([estimate.se for estimate in self.estimates])))

    def detach(self, statistic: Statistic) -> Self:
        covariance = self._compute_joint_covariance(range(statistic.unmasked_values.shape[1]))
        return replace(
            self, statistic=statistic, cached_estimates=self.estimates, joint_covariance=covariance
        )

    @property
    def _level_indices(self) -> range:
        return range(len(self.statistic.unmasked_values))

    def _build_estimate(self, level_index: int, factor: Array) -> Estimate:
        statistic = self.statistic
        value = statistic.unmasked_values[level_index]
        if statistic.influence_transform is not None:
            factor = factor @ statistic.influence_transform.T
        df = np.full(len(value), get_cluster_df(statistic.sample.groups))
        estimate = Estimate(value, factor, df).mask_inference(~np.isnan(value))
        return statistic.adjust_estimate(level_index, estimate)

    def _iter_curve_influence(self, indices: list[int] | slice) -> Iterator[Array]:
        """Yield the influence on some of the estimates, in (elements, levels, units) blocks."""
        transform = self.statistic.influence_transform
        for block in self.statistic.iter_influence_blocks(self._level_indices):
            selected = block[:, indices] if transform is None else transform[indices] @ block
            yield selected.transpose(1, 0, 2)

    @cached_property
    def _curve_covariances(self) -> Array:
        """Each element's covariance over the levels. One pass serves every panel of a plot."""
        blocks = self._iter_curve_influence(slice(None))
        return np.asarray(sum(block @ block.mT for block in blocks))

    def _factor_joint_covariance(self, indices: Sequence[int]) -> Array:
        if self.statistic.sample.info.two_way_counts:
            factor = factor_covariance(subtract_overlap(*self._compute_joint_covariance(indices)))
            # The lower bound depends on the set of estimates, so restore each level's own errors.
            se = np.array([estimate.se for estimate in self.estimates]).T[list(indices)].ravel()
            norms = np.linalg.norm(factor, axis=0)
            return factor * se / np.where(norms > 0, norms, np.inf)
        if self.joint_covariance is None and len(indices) > 1:
            info = self.statistic.sample.info
            if (info.cluster_count or info.row_count) < len(indices) * len(self._level_indices):
                # The covariance is singular, and the influence itself is a smaller factor.
                blocks = self._iter_curve_influence(list(indices))
                return np.hstack([block.reshape(-1, block.shape[2]) for block in blocks]).T
        return factor_covariance(self._compute_joint_covariance(indices))

    def _compute_joint_covariance(self, indices: Sequence[int]) -> Array:
        level_count = len(self._level_indices)
        if self.joint_covariance is not None:
            selected = np.add.outer(np.array(indices) * level_count, range(level_count)).ravel()
            return self.joint_covariance[..., selected[:, None], selected]
        size = len(indices) * level_count
        validate_memory(6 * size**2, "A joint covariance", "Use fewer terms or levels.")
        if (groups := self.statistic.sample.groups) is not None and is_two_way(groups):
            curves = self._iter_curve_influence(list(indices))
            return sum_two_way_terms((block.reshape(size, -1) for block in curves), groups)
        if len(indices) == 1:
            return self._curve_covariances[indices[0]]
        precision = _choose_precision([estimate[list(indices)] for estimate in self.estimates])
        scales = np.array([estimate.se for estimate in self.estimates]).T[list(indices), :, None]
        scales = np.nan_to_num(scales)
        factors = 1 / np.where(scales > 0, scales, np.inf)
        blocks = (
            np.multiply(block, factors, out=np.empty(block.shape, precision)).reshape(size, -1)
            for block in self._iter_curve_influence(list(indices))
        )
        correlation = np.zeros((size, size))
        for batch in batched(blocks, _BLOCKS_PER_PRODUCT, strict=False):
            standardized = np.hstack(batch)
            correlation += standardized @ standardized.T
        return correlation * np.outer(scales, scales)


def _choose_precision(estimates: Sequence[Estimate]) -> type[np.floating]:
    """Return single precision, which is twice as fast, unless the estimates are near collinear."""
    for estimate in estimates:
        usable = estimate[estimate.se > 0]
        correlation = usable.covariance / np.outer(usable.se, usable.se)
        if (np.linalg.eigvalsh(correlation) < _MIN_SINGLE_PRECISION_EIGENVALUE).any():
            return np.float64
    return np.float32
