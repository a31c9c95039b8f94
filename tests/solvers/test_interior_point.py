"""The minimum of the check loss."""

import numpy as np
import pytest
from scipy.optimize import linprog

from survquant.solvers.interior_point import compute_min_check_loss


@pytest.mark.parametrize("level", [0.02, 0.5, 0.8])
@pytest.mark.parametrize("row_count", [8, 60, 1500])
@pytest.mark.parametrize("errors", ["normal", "cauchy", "tied", "shifted"])
def test_minimum_equals_that_of_linear_programming(rng, level, row_count, errors):
    is_rare = np.arange(row_count) < 2
    exog = np.c_[
        np.ones(row_count), rng.integers(3, size=row_count), rng.random(row_count), is_rare
    ]
    exog = np.linalg.qr(exog)[0]
    residuals = {
        "normal": rng.standard_normal(row_count),
        "cauchy": rng.standard_cauchy(row_count),
        "tied": rng.integers(-1, 2, row_count).astype(float),
        "shifted": rng.standard_normal(row_count) + 300 * exog[:, 2],
    }[errors]
    weights = rng.lognormal(size=row_count)
    bounds = np.outer(weights, [level - 1, level])
    expected = -linprog(-residuals, A_eq=exog.T, b_eq=np.zeros(4), bounds=bounds).fun
    assert compute_min_check_loss(exog, residuals, weights, level) == pytest.approx(expected, 1e-7)


def test_zero_residuals_have_no_loss():
    assert compute_min_check_loss(np.ones((50, 1)), np.zeros(50), np.ones(50), 0.3) == 0
