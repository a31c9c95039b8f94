"""A score test that the quantiles are linear at the nodes.

Under linearity the scores ``level - P`` are uncorrelated with any function of the covariates. Each
row's term is corrected for the estimation of the nodes, and the variance is the terms' own. The
functions, and the adjustment for their number, are those of `automatic/linearity.py`.
"""

from dataclasses import replace

import numpy as np

from survquant.core.arrays import factor_covariance, is_continuous, iter_row_blocks
from survquant.core.typing import Array
from survquant.core.whitening import CollinearityError
from survquant.estimators.linear.automatic.linearity import (
    INDEX_NAMES,
    MAX_SQUARED_COLUMNS_PER_ROW,
    MIN_ROWS_BELOW,
    LinearityTest,
    select_largest,
)
from survquant.estimators.linear.automatic.linearity_sums import (
    MIN_VARIANCE_FRACTION,
    TRANSFORM_COUNT,
    transform_variable,
)
from survquant.estimators.linear.interval.node_equations import NodeScores, multiply_scores
from survquant.estimators.linear.interval.self_consistent import SelfConsistentFit
from survquant.estimators.linear.unpenalized import choose_block_size
from survquant.inference.clusters import get_cluster_df, iter_unit_influence, sum_scores
from survquant.inference.estimate import Estimate

_MAX_TESTED_NODES = 5  # heuristic: statistics at closer levels are nearly the same
_MIN_TESTED_LEVEL = 0.1  # heuristic: the statistics of the tails are skewed


def run_linearity_test(fit: SelfConsistentFit) -> LinearityTest:
    """Return the largest statistic over some nodes, the variables and their transforms."""
    sample = fit.sample
    nodes = fit.nodes
    tails = np.minimum(nodes.levels, 1 - nodes.levels)
    min_level = max(_MIN_TESTED_LEVEL, MIN_ROWS_BELOW / sample.effective_nobs)
    (tested,) = (tails >= min(min_level, tails.max())).nonzero()
    if len(tested) > _MAX_TESTED_NODES:  # symmetrically, so that the outcome's sign has no effect
        positions = np.linspace(0, len(tested) - 1, _MAX_TESTED_NODES).astype(int)
        lower_half = positions[: _MAX_TESTED_NODES // 2 + 1]
        tested = np.union1d(tested[lower_half], tested[::-1][lower_half])
    rows_beyond = sample.effective_nobs * tails[tested].min()
    variables = dict(zip(sample.design.names, sample.exog.T, strict=True))
    column_count = len(variables)
    if column_count > 2:  # otherwise they are multiples of the only covariate
        quantiles = nodes.coefficients[tested] @ fit.coordinates.rows.design.T
        variables[INDEX_NAMES[0]] = quantiles.mean(axis=0)
        if len(tested) > 1 and column_count**2 <= MAX_SQUARED_COLUMNS_PER_ROW * rows_beyond:
            variables[INDEX_NAMES[1]] = quantiles[-1] - quantiles[0]
    variables = {name: values for name, values in variables.items() if is_continuous(values)}
    if not variables or rows_beyond < MIN_ROWS_BELOW:
        return LinearityTest()
    functions = np.concatenate(list(map(_transform_values, variables.values())))
    sums, covariances = compute_score_sums(fit, functions.T, tested)
    # The difference between the outer nodes detects a spread that is not linear.
    identity = np.eye(len(tested))
    contrasts = np.vstack([identity, identity[-1] - identity[0]])
    variances = np.einsum("ck,fkl,cl->fc", contrasts, covariances, contrasts)
    statistics = np.abs(sums @ contrasts.T) / np.sqrt(np.where(variances > 0, variances, np.inf))
    return select_largest(statistics.T, tuple(variables))


def estimate_curvature(fit: SelfConsistentFit, column: Array) -> Estimate:
    """Return the score of the square of `column` at each node."""
    square = ((column - column.mean()) / (column.std() or 1)) ** 2
    node_indices = np.arange(len(fit.nodes.levels))
    (sums,), (covariance,) = compute_score_sums(fit, square[:, None], node_indices)
    if not covariance.any():
        raise CollinearityError("The design spans the square of the column.")
    df = np.full(len(sums), get_cluster_df(fit.sample.groups))
    return Estimate(fit.sample.reflect_values(sums), factor_covariance(covariance), df)


def compute_score_sums(
    fit: SelfConsistentFit, functions: Array, node_indices: Array
) -> tuple[Array, Array]:
    """Return the sum for each column of `functions` and node, and its covariance over the nodes.

    Both are zero for a standardized function that the design spans.
    """
    all_rows = fit.coordinates.rows
    nodes = fit.nodes
    row_count, function_count = functions.shape
    residuals = np.ascontiguousarray(functions - all_rows.design @ all_rows.project(functions))
    residuals *= all_rows.weights @ residuals**2 > MIN_VARIANCE_FRACTION * row_count
    derivative = sum(
        NodeScores(all_rows.select(rows), nodes, is_widened=True)
        .differentiate_probabilities(residuals[rows])[node_indices]
        for rows in iter_row_blocks(row_count)
    )  # fmt: skip
    loadings = np.reshape(derivative, (-1, nodes.coefficients.size))
    loadings = loadings @ fit.node_equations.inverse_jacobian

    def compute_terms(selection: Array | slice, _: Array) -> Array:
        rows = all_rows.select(selection)
        block = NodeScores(rows, nodes)
        scores = (block.probabilities.values - nodes.levels)[:, node_indices]
        direct = multiply_scores(scores, rows._replace(design=residuals[selection]))
        return (loadings @ multiply_scores(block.compute_scores(), rows) - direct)[:, None]

    sample = replace(fit.sample, exog=np.ones((row_count, 1)))
    block_size = choose_block_size(sum(loadings.shape))
    blocks = iter_unit_influence(compute_terms, sample, np.eye(1), block_size)
    shape = (len(node_indices), function_count, -1)
    return sum_scores((block.reshape(shape).swapaxes(0, 1) for block in blocks), sample.groups)


def _transform_values(values: Array) -> Array:
    """Return the (transforms, rows) functions of one variable."""
    transforms = np.empty((TRANSFORM_COUNT, len(values)), np.float32)
    scaling = np.array([values.mean(), 1 / values.std()])
    transform_variable(np.ascontiguousarray(values), scaling, transforms[0].copy(), transforms)
    return transforms
