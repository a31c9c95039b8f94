"""Two-way clustered covariances: V1 + V2 - V12 (Cameron, Gelbach and Miller, 2011).

The units of two-way influence are the clusters of the first dimension, those of the second, and
then the cells. The cross product of the first two is V1 + V2, which counts the cells' V12 twice.
The difference can be indefinite, so each direction keeps at least half of V1 + V2. That bound is
the variance of independent rows, and it does not depend on the parametrization.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from survquant.core.typing import Array
from survquant.data.clusters import count_clusters, is_two_way, list_clusterings
from survquant.inference.estimate import Estimate

_MIN_RETAINED_FRACTION = 0.5
_MIN_RELATIVE_EIGENVALUE = 1e-11  # smaller ones are rounding error of single-precision influence
# A row's multiplier is the mean of its two clusters', so the draws have a quarter of V1 + V2.
_DRAW_SCALE = 2


def sum_two_way_terms(blocks: Iterable[Array], groups: Array) -> Array:
    """Return V1 + V2 and V12, as (2, ..., k, k), from (..., k, units) `blocks` of influence."""
    *counts, cell_count = (int(codes.max()) + 1 for codes in list_clusterings(groups))
    terms: Array | float = 0.0
    start = 0
    for block in blocks:
        parts = np.split(block.astype(float, copy=False), [max(sum(counts) - start, 0)], axis=-1)
        terms = terms + np.array([part @ part.mT for part in parts])
        start += block.shape[-1]
    if start != sum(counts) + cell_count:
        raise ValueError("These estimates do not support two-way clusters.")
    return np.asarray(terms)


def sum_covariance(blocks: Iterable[Array], groups: Array | None) -> Array:
    """Return the (..., k, k) covariances of (..., k, units) `blocks`, for any kind of units."""
    if groups is None or not is_two_way(groups):
        return np.asarray(sum(block @ block.mT for block in blocks))
    total, overlap = sum_two_way_terms(blocks, groups)
    for index in np.ndindex(total.shape[:-2]):
        total[index] = subtract_overlap(total[index], overlap[index])
    return total


def subtract_overlap(total: Array, overlap: Array) -> Array:
    """Return the covariance for `total` = V1 + V2 and `overlap` = V12. NaN variances stay NaN."""
    shrinkage = _compute_shrinkage(total, overlap)
    covariance = shrinkage.T @ np.nan_to_num(total) @ shrinkage
    return np.where(np.isnan(total), np.nan, covariance)


def combine_dimensions(estimate: Estimate, groups: Array | None) -> Estimate:
    """Return an estimate by unit with its covariance, and no row for the cells of two-way clusters.

    The factor's rows are still the same clusters in all such estimates from one sample.
    """
    if groups is None or not is_two_way(groups):
        return estimate
    factor = estimate.covariance_factor
    shrinkage = _compute_shrinkage(*sum_two_way_terms([factor.T], groups))
    return replace(
        estimate,
        covariance_factor=_transform_known(factor[: sum(count_clusters(groups))], shrinkage),
    )


def calibrate_draws(errors: Array, overlap: Array) -> Array:
    """Transform the (draws, k) `errors` of two-way draws to the covariance V1 + V2 - `overlap`."""
    errors = _DRAW_SCALE * errors
    is_known = ~np.isnan(errors)
    means = np.nansum(errors, axis=0) / is_known.sum(axis=0).clip(1)
    centered = np.where(is_known, errors - means, 0)
    shrinkage = _compute_shrinkage(centered.T @ centered / (len(errors) - 1), overlap)
    return errors + centered @ shrinkage - centered


def _transform_known(factor: Array, matrix: Array) -> Array:
    return np.where(np.isnan(factor), np.nan, np.nan_to_num(factor) @ matrix)


def _compute_shrinkage(total: Array, overlap: Array) -> Array:
    """Return the T for which T' `total` T is `total` - `overlap`, subject to the lower bound."""
    shrinkage = np.eye(len(total))
    known = np.flatnonzero((np.diag(total) > 0) & (np.diag(overlap) > 0))
    if not len(known):
        return shrinkage
    scale = np.sqrt(np.diag(overlap)[known])
    values, vectors = _decompose(overlap[np.ix_(known, known)] / np.outer(scale, scale))
    whitening = vectors / np.sqrt(values) / scale[:, None]
    # Along these uncorrelated directions, `overlap` is one and `total` is `ratios`.
    ratios, rotation = _decompose(whitening.T @ total[np.ix_(known, known)] @ whitening)
    directions = whitening @ rotation
    reduction = 1 - np.sqrt(np.maximum(1 - 1 / ratios, _MIN_RETAINED_FRACTION))
    loadings = directions.T @ np.nan_to_num(total[known]) / ratios[:, None]
    shrinkage[known] -= (directions * reduction) @ loadings
    return shrinkage


def _decompose(matrix: Array) -> tuple[Array, Array]:
    """Return the positive eigenvalues of a symmetric `matrix`, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    is_positive = values > _MIN_RELATIVE_EIGENVALUE * values[-1]
    return values[is_positive], vectors[:, is_positive]
