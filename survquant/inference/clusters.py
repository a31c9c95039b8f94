"""Aggregation of row influence over clusters, with small-sample corrections.

With two-way clusters, the units are those of `list_clusterings` in turn, and `two_way.py` turns
their influence into a covariance.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
lazy from scipy import sparse

from survquant.core.arrays import iter_row_blocks, split_rows
from survquant.core.threads import map_blocks
from survquant.core.typing import Array
from survquant.core.whitening import whiten
from survquant.data.clusters import count_clusters, is_two_way, list_clusterings, list_dimensions
from survquant.data.sample import Sample
from survquant.inference.two_way import sum_covariance

# Row indices and their whitened design, (terms, rows), to their influence, (levels, terms, rows).
type RowInfluence = Callable[[Array | slice, Array], Array]

# Heuristic: a coefficient with fewer effective rows or clusters is determined by a single one.
MIN_EFFECTIVE_UNITS = 1.5
_MIN_RESIDUAL_LEVERAGE = 1e-7  # a row whose leverage is closer to one is interpolated
_SUBSAMPLE_ROWS_PER_COLUMN = 10  # heuristic: enough for full rank, unless a category is rare
_MAX_CLUSTER_LEVERAGE = 0.9  # heuristic; it bounds the correction's factor at about 3


def get_cluster_df(groups: Array | None) -> float:
    """Return G - 1 for the G clusters of the smaller dimension, and infinity without any."""
    return np.inf if groups is None else min(count_clusters(groups)) - 1.0


def compute_cluster_inflation(groups: Array | None) -> float:
    """Return the small-sample factor sqrt(G / (G - 1)) of standard errors from G clusters."""
    return float(np.sqrt(1 + 1 / get_cluster_df(groups)))


def sum_by_cluster(influence: Array, groups: Array | None) -> Array:
    """Return the (units, k) sums of the (rows, k) `influence`, with the small-sample factor."""
    if groups is None:
        return influence
    if is_two_way(groups):
        return np.vstack([sum_by_cluster(influence, codes) for codes in list_clusterings(groups)])
    row_count = len(groups)
    inflation = np.full(row_count, compute_cluster_inflation(groups))
    return sparse.csr_array((inflation, (groups, np.arange(row_count)))) @ influence


def compute_cluster_variances(sums: Array, groups: Array) -> Array:
    """Return the variance of each total of the (..., clusters or cells) centered `sums`."""
    if not is_two_way(groups):
        return compute_cluster_inflation(groups) ** 2 * np.vecdot(sums, sums)
    cell_groups = groups[np.unique(groups[:, -1], return_index=True)[1]]
    influence = sum_by_cluster(sums.reshape(-1, sums.shape[-1]).T, cell_groups)
    return sum_covariance([influence.T[:, None]], groups).reshape(sums.shape[:-1])


def sum_scores(blocks: Iterable[Array], groups: Array | None) -> tuple[Array, Array]:
    """Return the (..., k) totals of (..., k, units) `blocks`, and their covariances."""
    totals = []

    def record_total(block: Array) -> Array:
        totals.append(block.sum(axis=-1, dtype=float))
        return block

    covariance = sum_covariance(map(record_total, blocks), groups)
    clustering_count = 1 if groups is None else len(list_clusterings(groups))
    return np.sum(totals, axis=0) / clustering_count, covariance.astype(float)


def iter_unit_influence(
    influence: RowInfluence, sample: Sample, whitening_matrix: Array, block_size: int
) -> Iterator[Array]:
    """Yield a regression's influence by row or by cluster, in (levels, terms, units) blocks."""
    groups = sample.groups
    blocks = iter_row_blocks(sample.nobs, block_size)
    if groups is None:
        yield from (influence(rows, whiten(sample.exog[rows], whitening_matrix)) for rows in blocks)
        return
    if is_two_way(groups):
        for codes in list_clusterings(groups):
            one_way = replace(sample, groups=codes)
            yield from iter_unit_influence(influence, one_way, whitening_matrix, block_size)
        return
    order = np.argsort(groups, kind="stable")
    cluster_weights = np.bincount(groups, sample.weights)
    partial_sum: Array | float = 0.0  # of a cluster that continues from the previous block
    for block in blocks:
        rows = order[block]
        whitened = whiten(sample.exog[rows], whitening_matrix)
        weighted = whitened * sample.weights[rows].astype(whitened.dtype)
        starts = np.flatnonzero(np.diff(groups[rows], prepend=-1))
        terms = np.concatenate([influence(rows, whitened), [weighted]])
        sums = np.add.reduceat(terms, starts, axis=2, dtype=float)
        sums[..., 0] += partial_sum
        continues = block.stop < len(order) and groups[order[block.stop]] == groups[rows[-1]]
        partial_sum = sums[..., -1] if continues else 0.0
        complete = slice(len(starts) - continues)
        weights = cluster_weights[groups[rows[starts[complete]]]]
        yield _correct_leverage(sums[:-1, :, complete], sums[-1, :, complete], weights, sample)


def _correct_leverage(influence: Array, row_sums: Array, weights: Array, sample: Sample) -> Array:
    """Apply Bell and McCaffrey's (2002) correction along each cluster's mean whitened row."""
    squared_norms = (row_sums**2).sum(axis=0) + 1e-300
    leverage = np.minimum(squared_norms / (weights * sample.nobs), _MAX_CLUSTER_LEVERAGE)
    inflation = compute_cluster_inflation(sample.groups)
    excess = np.maximum((1 - leverage) ** -0.5 - inflation, 0)
    projections = np.einsum("ljg,jg->lg", influence, row_sums) * excess / squared_norms
    return inflation * influence + projections[:, None] * row_sums


def _has_redundant_rows(sample: Sample, whitening_matrix: Array) -> bool:
    """Return whether two disjoint subsamples have full rank, so that no leverage is one."""
    stride = sample.nobs // (_SUBSAMPLE_ROWS_PER_COLUMN * len(whitening_matrix))
    if stride < 2:
        return False
    subsamples = (sample.exog[start::stride] @ whitening_matrix for start in (0, 1))
    minimum = _MIN_RESIDUAL_LEVERAGE * sample.nobs
    return all(np.linalg.eigvalsh(rows.T @ rows)[0] > minimum for rows in subsamples)


def compute_design_df(sample: Sample, whitening_matrix: Array) -> Array:
    """Return each coefficient's degrees of freedom from the design; zero if one unit determines it.

    With clusters this is one fewer than their effective number, from the coefficient's partial
    leverage (MacKinnon, Nielsen and Webb, 2023). With weights, Kish's count of the rows that
    contribute to the coefficient's variance limits it in the same way.
    """
    row_count, column_count = sample.exog.shape
    if (
        sample.groups is None
        and not sample.is_weighted
        and _has_redundant_rows(sample, whitening_matrix)
    ):
        return np.full(column_count, np.inf)
    loadings = whitening_matrix / np.linalg.norm(whitening_matrix, axis=1, keepdims=True)
    has_single_row = np.zeros(column_count, bool)
    dimensions = list_dimensions(sample.groups)
    partial_leverages = [np.zeros((codes.max() + 1, column_count)) for codes in dimensions]
    second_moments, fourth_moments = np.zeros((2, column_count))
    blocks = split_rows(sample.exog)

    def whiten_block(rows: slice) -> tuple[Array, Array]:
        """Return the whitened `rows`, and those of them whose leverage is one."""
        exog = sample.exog[rows]
        factors = sample.weights[rows] / row_count
        whitened = whiten(exog, whitening_matrix).T
        is_candidate = np.einsum("ij,ij->i", whitened, whitened) * factors > 1 / 2
        precise = exog[is_candidate] @ whitening_matrix
        return whitened, precise[
            np.vecdot(precise, precise) * factors[is_candidate] > 1 - _MIN_RESIDUAL_LEVERAGE
        ]

    for rows, (whitened, interpolated) in zip(
        blocks, map_blocks(whiten_block, blocks), strict=True
    ):
        threshold = 1e-4 * np.linalg.norm(interpolated, axis=1)[:, None]
        has_single_row |= (np.abs(interpolated @ loadings.T) > threshold).any(axis=0)
        if sample.is_weighted:
            variances = (whitened @ loadings.T * sample.weights[rows, None]) ** 2
            second_moments += variances.sum(axis=0)
            fourth_moments += (variances**2).sum(axis=0)
        if sample.groups is not None:
            squares = (whitened @ loadings.T) ** 2 * sample.weights[rows, None] / row_count
            for codes, partial_leverage in zip(dimensions, partial_leverages, strict=True):
                np.add.at(partial_leverage, codes[rows], squares)
    unit_counts = np.full(column_count, np.inf)
    if sample.is_weighted:
        unit_counts = second_moments**2 / fourth_moments
    for partial_leverage in partial_leverages:
        unit_counts = np.minimum(unit_counts, 1 / (partial_leverage**2).sum(axis=0))
    df = np.clip(unit_counts - 1, 1, get_cluster_df(sample.groups))
    return np.where(has_single_row | (unit_counts < MIN_EFFECTIVE_UNITS), 0, df)
