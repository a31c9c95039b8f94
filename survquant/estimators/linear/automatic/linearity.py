"""A fast score test that the quantiles are linear at the levels below a fitted one.

Under linearity the martingale residuals M_i = d_i F_i - a_i are uncorrelated with any function of
the covariates. For each variable z and each of a few nodes, the statistic is

    sum_i r_i M_i / sqrt(sum_i r_i^2 (2 a_i + d_i F_i) / 3),

where r is a convex or an S-shaped transform of z, minus its density-weighted projection on 1 and z,
which accounts for the estimated coefficients. That mixture of expected and observed events removes
the skewness of a sum with few events. The cost is proportional to the size of the design.
"""

import math
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import ROW_BLOCK_SIZE, iter_row_blocks
from survquant.core.threads import map_blocks
from survquant.core.typing import Array
from survquant.data.clusters import list_clusterings
from survquant.estimators.linear.automatic.linearity_sums import (
    MIN_VARIANCE_FRACTION,
    TRANSFORM_COUNT,
    accumulate_scores,
    fill_event_counts,
    prepare_variables,
)
from survquant.estimators.linear.bandwidth import DENSITY_WIDTH_MULTIPLIER
from survquant.estimators.linear.process.exposure import has_exposure
from survquant.estimators.linear.smoothed.estimator import SmoothedFit
from survquant.inference.clusters import compute_cluster_variances
from survquant.solvers.kernels import KERNELS

# Nodes of the default grid. Heuristic: statistics at closer levels are nearly the same.
_TESTED_LEVELS = frozenset({0.003, 0.0125, 0.05, 0.15, 0.3, 0.5, 0.7})
_MAX_LEVEL_RATIO = 20  # heuristic: lower nodes contribute too little hazard to bias a level
MIN_ROWS_BELOW = 20  # heuristic: expected below a node, for the normal approximation
# A fitted spread is often only estimation error, which is correlated with the residuals. Heuristic:
# up to this ratio to the rows below the node, that shifts its statistic by less than one.
MAX_SQUARED_COLUMNS_PER_ROW = 4
_SUBSAMPLE_SIZE = 2000  # heuristic: of the rows that estimate the projections
_BLOCK_SIZE = 1024  # heuristic: rows whose variables stay in the CPU cache
_TASK_COLUMNS = 200  # heuristic: blocks times variables in one thread's task
INDEX_NAMES = ("the fitted quantile", "the fitted spread")  # which detect interactions


class LinearityTest(NamedTuple):
    """The largest of a level's statistics. Its numbers are NaN if nothing could be tested."""

    statistic: float = math.nan  # in absolute value
    pvalue: float = math.nan  # with Bonferroni's adjustment
    term: str = ""


def run_linearity_tests(fit: SmoothedFit) -> list[LinearityTest]:
    """Test each of the fit's levels, from nodes that do not depend on the other levels."""
    min_level = MIN_ROWS_BELOW / fit.sample.effective_nobs
    is_solved = np.isfinite(fit.path.coefficients[:, 0]).tolist()
    nodes = [k for k, step in enumerate(fit.steps) if step.is_node and is_solved[k]]
    candidates = [
        (k, level)
        for k in nodes
        if (level := fit.steps[k].level) in _TESTED_LEVELS and level >= min_level
    ]
    node_sets = [
        tuple(k for k, level in candidates if q / _MAX_LEVEL_RATIO <= level < q)
        for q in fit.working_levels.tolist()
    ]
    distinct_sets = [node_set for node_set in dict.fromkeys(node_sets) if node_set]
    tests = _test_node_sets(fit, nodes, distinct_sets) if distinct_sets else {}
    return [tests.get(node_set, LinearityTest()) for node_set in node_sets]


def _test_node_sets(
    fit: SmoothedFit, nodes: list[int], node_sets: list[tuple[int, ...]]
) -> dict[tuple[int, ...], LinearityTest]:
    """Test the columns, and two indices of its own, at each set of consecutive tested nodes."""
    tested = sorted(set().union(*node_sets))
    coefficients = fit.path.coefficients
    column_count = coefficients.shape[1]
    is_tested = np.zeros((len(tested), column_count + 2 * len(node_sets)), bool)
    is_tested[:, :column_count] = True
    indices: list[Array] = []
    selections = []
    for node_set in node_sets:
        rows = slice(tested.index(node_set[0]), tested.index(node_set[-1]) + 1)
        location = column_count + len(indices)
        spread = location + 1
        selections.append((rows, [*range(column_count), location, spread]))
        lowest = node_set[0] if len(node_set) > 1 else nodes[0]
        indices += [coefficients[node_set[-1]], coefficients[node_set[-1]] - coefficients[lowest]]
        if column_count > 2:  # otherwise they are multiples of the only covariate
            rows_below = fit.sample.effective_nobs * fit.steps[lowest].level
            is_tested[rows, location] = True
            is_tested[rows, spread] = column_count**2 <= MAX_SQUARED_COLUMNS_PER_ROW * rows_below
    required_nodes = nodes[: nodes.index(tested[-1]) + 1]
    statistics = _compute_statistics(fit, required_nodes, tested, np.array(indices), is_tested)
    names = (*fit.sample.design.names, *INDEX_NAMES)
    return {
        node_set: select_largest(statistics[selection], names)
        for node_set, selection in zip(node_sets, selections, strict=True)
    }


def select_largest(statistics: Array, names: tuple[str, ...]) -> LinearityTest:
    """Return the test of absolute (nodes, variables, transforms) `statistics`, zero if omitted."""
    count = np.count_nonzero(statistics)
    if not count:
        return LinearityTest()
    index = int(statistics.argmax())
    statistic = float(statistics.flat[index])
    pvalue = min(count * math.erfc(statistic / math.sqrt(2)), 1.0)
    return LinearityTest(statistic, pvalue, names[index // TRANSFORM_COUNT % len(names)])


def _compute_statistics(
    fit: SmoothedFit, nodes: list[int], tested: list[int], indices: Array, is_tested: Array
) -> Array:
    """Return absolute (tested nodes, variables, transforms) statistics; zero where undefined.

    The variables are the columns, and then their combinations `indices`.
    """
    sample = fit.sample
    loadings = np.concatenate([fit.path.coefficients[nodes], indices])
    steps = np.array(
        [(fit.steps[k].hazard, fit.steps[k].implicit_hazard, fit.path.bandwidths[k]) for k in nodes]
    )
    kernel_parameters = KERNELS[fit.estimator.kernel].parameters
    tested_nodes = np.array([nodes.index(k) for k in tested])

    def read_rows(rows: slice) -> tuple[Array, ...]:
        arrays = sample.exog, sample.endog, sample.status, sample.weights
        exog, *vectors = (np.ascontiguousarray(array[rows]) for array in arrays)
        return exog, loadings @ exog.T, *vectors

    stride = 1 + sample.nobs // _SUBSAMPLE_SIZE
    density_widths = DENSITY_WIDTH_MULTIPLIER * stride**0.4 * fit.path.kernel_widths[nodes]
    shape = (*is_tested.shape, TRANSFORM_COUNT)
    scaling = np.empty((is_tested.shape[1], 2))
    projections = np.zeros((*shape, 2), np.float32)
    subsample = read_rows(slice(None, None, stride))
    prepare_variables(subsample, tested_nodes, density_widths, is_tested, scaling, projections)
    if sample.constant_index is None:
        projections[..., 0, 0] = 0  # so that a missing intercept is detected

    groups = np.empty(0, int) if sample.groups is None else list_clusterings(sample.groups)[-1]
    cluster_count = groups.max(initial=-1) + 1
    cluster_scores = np.zeros((*shape, cluster_count), np.float32)

    is_right_censored = not has_exposure(sample)

    def sum_blocks(blocks: Sequence[slice]) -> Array:
        sums = np.zeros((3, *shape))
        for rows in blocks:
            block = read_rows(rows)
            counts = np.empty((len(tested), 2, len(block[0])), np.float32)
            if is_right_censored:
                fill_event_counts(block, tested_nodes, steps, kernel_parameters, counts)
            else:
                _fill_exposure_counts(
                    fit, rows, block[1][: len(nodes)], nodes, tested_nodes, counts
                )
            accumulate_scores(
                block, groups[rows], counts, is_tested, scaling, projections, sums, cluster_scores
            )
        return sums

    block_size = _BLOCK_SIZE if is_right_censored else ROW_BLOCK_SIZE  # for NumPy's overhead
    blocks = list(iter_row_blocks(sample.nobs, block_size))
    # Threads must not share `cluster_scores`.
    task_size = len(blocks) if cluster_count else 1 + _TASK_COLUMNS // len(scaling)
    tasks = list(batched(blocks, task_size, strict=False))
    scores, variances, event_counts = np.asarray(sum(map_blocks(sum_blocks, tasks)))
    is_defined = variances > MIN_VARIANCE_FRACTION * event_counts
    if sample.groups is not None:
        # Without centering, no statistic could exceed the square root of the number of clusters.
        cluster_scores -= scores[..., None] * np.bincount(groups, sample.weights) / sample.nobs
        variances = np.maximum(variances, compute_cluster_variances(cluster_scores, sample.groups))
    return np.abs(scores) / np.sqrt(np.where(is_defined, variances, np.inf))


def _fill_exposure_counts(
    fit: SmoothedFit, rows: slice, fitted: Array, nodes: list[int], tested: Array, counts: Array
) -> None:
    """Write the `counts` of `fill_event_counts`, under delayed entry or competing risks."""
    residuals = np.empty(fitted.shape, np.float32)
    np.multiply(fit.sample.endog[rows] - fitted, 1 / fit.outcome_scale, out=residuals)
    bandwidths = (fit.path.bandwidths[nodes] / fit.outcome_scale).tolist()
    steps = [fit.steps[k] for k in nodes]
    hazards = fit.exposure.select_rows(rows).iter_hazards(
        steps, residuals, bandwidths, tested.tolist()
    )
    for node_counts, (expected, observed) in zip(counts, hazards, strict=True):
        node_counts[0], node_counts[1] = expected, observed
