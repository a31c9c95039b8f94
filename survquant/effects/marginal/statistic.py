"""Differences of marginal quantiles as an `inference.base.Statistic`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import apply_contrasts, iter_row_blocks
from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.data.clusters import list_dimensions
from survquant.data.sample import Sample
from survquant.data.transform import IDENTITY, Transform
from survquant.effects.marginal.quantiles import MarginalQuantiles
from survquant.inference.base import Refit
from survquant.inference.clusters import MIN_EFFECTIVE_UNITS, get_cluster_df, sum_by_cluster
from survquant.inference.estimate import Estimate

_MIN_RELATIVE_ERROR = 1e-5  # of a difference to its terms; less is the error of the inversion
_INFLUENCE_COPIES = 6  # arrays of rows by estimates that exist at once


class _Influence(NamedTuple):
    by_row: Array  # (rows, levels, estimates)
    unit_counts: Array  # (levels, estimates)


@dataclass(eq=False)
class MarginalStatistic:
    """Linear combinations of the quantiles in all the populations of `parts`."""

    sample: Sample
    parts: Sequence[MarginalQuantiles]
    contrasts: Array  # (estimates, populations)
    transform: Transform = IDENTITY  # inverted in each quantile before the contrasts

    influence_transform = None

    @cached_property
    def unmasked_values(self) -> Array:
        return apply_contrasts(self.transform.invert(self._quantiles).T, self.contrasts)

    @property
    def _quantiles(self) -> Array:
        return np.vstack([part.values for part in self.parts])

    def iter_influence_blocks(self, level_indices: Sequence[int]) -> Iterator[Array]:
        by_row = self._influence.by_row[:, list(level_indices)]
        by_unit = sum_by_cluster(by_row.reshape(len(by_row), -1), self.sample.groups)
        for units in iter_row_blocks(len(by_unit)):
            yield by_unit[units].T.reshape(*by_row.shape[1:], -1)

    def prepare_refit(self, level_indices: Sequence[int]) -> Refit:
        refits = [part.prepare_refit() for part in self.parts]
        draw = partial(_draw_contrasts, refits, self.contrasts, self.transform, list(level_indices))
        return Refit(draw, min(refit.batch_size for refit in refits))

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        unit_counts = self._influence.unit_counts[level_index]
        is_degenerate = ~np.concatenate([part.has_inference[:, level_index] for part in self.parts])
        has_inference = (unit_counts >= MIN_EFFECTIVE_UNITS) & ~(
            is_degenerate @ (self.contrasts.T != 0)
        )
        df = np.clip(unit_counts - 1, 1, get_cluster_df(self.sample.groups))
        return replace(estimate, df=df).mask_inference(has_inference)

    @cached_property
    def _influence(self) -> _Influence:
        validate_memory(
            _INFLUENCE_COPIES * self.sample.nobs * self.unmasked_values.size,
            f"The influence of {self.sample.nobs:,} rows at {len(self.unmasked_values):,} levels",
            "Use fewer levels in q.",
        )
        fitted = np.hstack([part.compute_fit_influence() for part in self.parts])
        total = fitted + np.hstack([part.compute_covariate_influence() for part in self.parts])
        total *= np.nan_to_num(self.transform.differentiate_inverse(self._quantiles))
        by_row = total.transpose(0, 2, 1) @ self.contrasts.T
        # A quantile at its limit has no variance, nor has the difference of equal distributions.
        scales = np.linalg.norm(total, axis=0).T @ np.abs(self.contrasts.T)
        is_varying = np.linalg.norm(by_row, axis=0) > _MIN_RELATIVE_ERROR * scales
        counts = np.where(is_varying, _count_effective_units(by_row, None), 0)
        # The scores of a fit sum to zero, so few clusters in one group understate its variance.
        for codes in list_dimensions(self.sample.groups):
            by_population = _count_effective_units(fitted, codes).T[:, None]
            counts = np.minimum(counts, np.where(self.contrasts, by_population, np.inf).min(axis=2))
        return _Influence(by_row, counts)


def _count_effective_units(influence: Array, groups: Array | None) -> Array:
    """Return Satterthwaite's count of the units in each variance; infinite if that is zero.

    A cluster's share is taken under independence (Carter, Schnepel and Steigerwald, 2017).
    """
    variances = sum_by_cluster(influence.reshape(len(influence), -1) ** 2, groups)
    shares = variances / np.maximum(variances.sum(axis=0), 1e-300)
    with np.errstate(divide="ignore"):
        return 1 / np.einsum("ij,ij->j", shares, shares).reshape(influence.shape[1:])


def _draw_contrasts(
    refits: Sequence[Refit],
    contrasts: Array,
    transform: Transform,
    level_indices: list[int],
    weights: Array,
) -> Array:
    quantiles = transform.invert(np.hstack([refit.refit_weighted(weights) for refit in refits]))
    return apply_contrasts(quantiles.transpose(0, 2, 1)[:, level_indices], contrasts)
