"""Aggregation of row influence over clusters."""

import numpy as np
import pytest
import statsmodels.api as sm

import survquant as sq
from survquant.estimators.linear.design_weights import whiten_sample
from survquant.inference.clusters import get_cluster_df, iter_unit_influence, sum_by_cluster
from survquant.inference.estimate import Estimate

CLUSTER_SIZES = [1, 40, 3, 1, 16, 27, 2]
ROW_COUNT = sum(CLUSTER_SIZES)


def test_clustered_mean_matches_statsmodels(rng):
    y = rng.standard_normal(90)
    groups = np.arange(90) % 7
    expected = sm.OLS(y, np.ones(90)).fit(
        cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    factor = sum_by_cluster((y - y.mean())[:, None] / 90, groups)
    mean = Estimate(np.array([y.mean()]), factor, np.array([get_cluster_df(groups)]))
    np.testing.assert_allclose(mean.compute_interval(), expected.conf_int())
    np.testing.assert_allclose(mean.pvalues, expected.pvalues)


def collect_unit_influence(row_influence, sample, block_size):
    blocks = iter_unit_influence(
        lambda rows, whitened: row_influence[..., rows],
        sample,
        whiten_sample(sample).matrix,
        block_size,
    )
    return np.concatenate(list(blocks), axis=2)


@pytest.mark.parametrize("block_size", [1, 2, 7, 41, ROW_COUNT - 1, ROW_COUNT + 1])
@pytest.mark.parametrize("is_clustered", [False, True])
def test_unit_influence_is_independent_of_block_size(is_clustered, block_size, rng):
    # The cluster of 40 rows spans several blocks. A block of 41 ends at a cluster boundary.
    groups = rng.permutation(np.repeat(range(7), CLUSTER_SIZES)) if is_clustered else None
    exog = np.c_[np.ones(ROW_COUNT), rng.standard_normal((ROW_COUNT, 2))]
    weights = rng.uniform(0.5, 2, ROW_COUNT)
    sample = sq.CensoredQuantReg(rng.random(ROW_COUNT), exog, weights=weights, groups=groups).sample
    row_influence = rng.standard_normal((2, 3, ROW_COUNT))
    expected = collect_unit_influence(row_influence, sample, ROW_COUNT)
    assert expected.shape == (2, 3, 7 if is_clustered else ROW_COUNT)
    actual = collect_unit_influence(row_influence, sample, block_size)
    np.testing.assert_allclose(actual, expected, atol=1e-5)  # `whiten` uses single precision


@pytest.mark.parametrize("block_size", [1, 4, 15, 90])
def test_unit_influence_of_balanced_clusters_matches_inflated_sums(block_size, rng):
    # Without covariates each leverage is 1 / 6, so the correction equals sqrt(6 / 5).
    groups = np.arange(90) % 6
    sample = sq.CensoredQuantReg(rng.random(90), np.ones((90, 1)), groups=groups).sample
    row_influence = rng.standard_normal((1, 1, 90))
    expected = np.sqrt(6 / 5) * np.bincount(groups, row_influence.ravel())
    actual = collect_unit_influence(row_influence, sample, block_size)
    np.testing.assert_allclose(actual.ravel(), expected, rtol=1e-6)
