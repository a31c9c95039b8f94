"""The `Prediction` of local fits, whose inference is computed in blocks of points."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import pandas as pd

from survquant.core.arrays import rearrange_quantiles
from survquant.data.transform import Transform
from survquant.estimators.local.points import PointFits, stack_values
from survquant.inference.estimate import Estimate, concatenate_estimates
from survquant.inference.multipliers import BootstrapConfig
from survquant.results.prediction import Prediction
from survquant.smoothing.covariates import NewPoints

# Heuristics for the blocks of a prediction, which trade memory against passes over the rows.
_VALUES_PER_BLOCK = 4_000_000
_MIN_BLOCK_SIZE = 100


def build_local_prediction(
    new_points: NewPoints,
    point_fits: Sequence[PointFits],
    index: pd.Index,
    *,
    quantity: int,
    config: BootstrapConfig | None,
    row_count: int,
    transform: Transform,
) -> Prediction:
    """Return one `quantity` of each level's `point_fits`, for a sample of `row_count` rows."""
    values = new_points.expand(stack_values(point_fits, quantity))
    values = (values if quantity else rearrange_quantiles(values)).ravel()
    point_indices = np.where(new_points.is_complete, new_points.is_complete.cumsum() - 1, -1)
    level_count = len(point_fits)

    def interleave_levels(estimates: list[Estimate], block: slice) -> Estimate:
        joint = estimates[0]
        if level_count > 1:
            order = np.arange(len(values[block])).reshape(level_count, -1).T.ravel()
            joint = concatenate_estimates(estimates)[order]
        return replace(joint, value=values[block])

    @lru_cache(maxsize=1)
    def estimate_range(start: int, stop: int) -> Estimate:
        indices = point_indices[start // level_count : stop // level_count]
        estimates = [fits.compute_estimate(indices, config, quantity) for fits in point_fits]
        return interleave_levels(estimates, slice(start, stop))

    @cache
    def estimate_marginals() -> Estimate:
        estimates = [fit.compute_marginal_estimate(point_indices, quantity) for fit in point_fits]
        return interleave_levels(estimates, slice(None))

    unit_count = row_count if config is None else config.n_boot
    rows_per_block = max(
        _MIN_BLOCK_SIZE // level_count + 1, _VALUES_PER_BLOCK // (unit_count * level_count)
    )
    return Prediction(
        lambda block: estimate_range(block.start, min(block.stop, len(values))),
        index,
        block_size=level_count * rows_per_block,
        values_per_point=unit_count,
        estimate_marginals=estimate_marginals if config is None else None,
        transform=transform,
    )
