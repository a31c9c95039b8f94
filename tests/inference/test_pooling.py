"""Rubin's rules and the D1 test, against the output of R's mice 3.19 and mitml."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from survquant.inference.estimate import Estimate
from survquant.inference.pooling import PooledEstimate

VALUES = np.array([[1, 0.2], [1.4, -0.1], [0.7, 0.5], [1.2, 0.1], [0.9, 0.45]])
FACTOR = np.linalg.cholesky([[0.2, 0.05], [0.05, 0.1]]).T


def pool_values(values, df=np.inf):
    return PooledEstimate.from_estimates(
        [
            Estimate(row, FACTOR * np.sqrt(1 + i / 10), np.full(2, df))
            for i, row in enumerate(values)
        ]
    )


@pytest.mark.parametrize(
    ("complete_df", "df", "fmi"),
    [
        (20, [10.79615231, 7.978796869], [0.3736028981, 0.4951662492]),
        (np.inf, [55.94220304, 27.30905307], [0.2922575419, 0.4234486945]),
    ],
)
def test_scalar_rules_equal_pool_scalar(complete_df, df, fmi):
    pooled = pool_values(VALUES, complete_df)
    assert_allclose(pooled.total.se**2, [0.3276, 0.1944])
    assert_allclose(pooled.total.df, df)
    assert_allclose(pooled.missing_information, fmi)


@pytest.mark.parametrize(
    ("imputation_count", "complete_df", "expected", "rtol"),
    [
        (3, np.inf, [1.012552295, 8.743010203, 0.4022276658], 1e-7),
        (5, np.inf, [1.290594795, 20.01525623, 0.2970354983], 1e-7),
        (5, 50, [1.290594795, 11.24949831, 0.3128961574], 0.04),  # mitml uses Reiter's formula
    ],
)
def test_d1_equals_that_of_mitml(imputation_count, complete_df, expected, rtol):
    test = pool_values(VALUES[:imputation_count], complete_df).run_wald_test(np.zeros(2), 2, None)
    assert_allclose([test.f_statistic, test.df, test.pvalue], expected, rtol=rtol)


def test_redundant_constraint_leaves_d1_unchanged():
    pooled = pool_values(VALUES)
    redundant = pooled.combine(np.array([[1, 0], [0, 1], [1, -1.0]]))
    expected = pooled.run_wald_test(np.zeros(2), 2, None)
    assert_allclose(redundant.run_wald_test(np.zeros(3), 2, None), expected)


def test_identical_imputations_have_no_missing_information():
    pooled = pool_values(VALUES[[0, 0]])
    assert_allclose(pooled.total.se, pooled.within.se)
    assert_allclose(pooled.missing_information, 0, atol=1e-8)
    assert np.isfinite(pooled.run_wald_test(np.zeros(2), 2, None).pvalue)
