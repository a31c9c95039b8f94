"""The smooth solver, against its estimating equation in double precision."""

import numpy as np
import pytest
from scipy import stats

from survquant.solvers import smooth
from survquant.solvers.kernels import KERNELS
from survquant.solvers.row_products import allocate_matrix

BANDWIDTH = 0.02  # so narrow that most rows are outside the band
IMPLICIT_HAZARD = 0.1


@pytest.mark.parametrize("leverage", [1.0, 0.02], ids=["true leverage", "band too narrow"])
def test_each_draw_solves_its_equation(rng, leverage):
    draw_count, row_count, column_count = 3, 70_001, 11
    exog = np.c_[np.ones(row_count), rng.standard_normal((row_count, column_count - 1))]
    outcome = exog[:, 1] + rng.standard_normal(row_count)
    status = rng.random(row_count) < 0.9
    weights = rng.exponential(size=(draw_count, row_count))
    design = allocate_matrix(row_count, column_count)
    design[:, :column_count] = exog
    leverages = np.full(row_count, leverage, np.float32)
    rows = smooth.SmoothRows(design, status.astype(np.float32), leverages, np.eye(column_count)[0])
    start = smooth.SmoothState(rows, KERNELS["gaussian"], weights)
    np.testing.assert_allclose(start.event_sums, weights * status @ exog, atol=0.01)
    targets = 0.7 * weights @ exog
    problem = smooth.SmoothProblem(IMPLICIT_HAZARD, targets, BANDWIDTH, 100.0, 1e-5)
    zeros = np.zeros(column_count)
    start.start(zeros, outcome, 5 * BANDWIDTH)

    state = start.copy()
    assert state.minimize(problem, zeros, 2) == 2
    assert not state.converged.any()

    assert state.minimize(problem, zeros, 500) < 500
    assert state.converged.all()
    residuals = outcome - state.coefficients @ exog.T
    np.testing.assert_allclose(state.residuals, residuals, atol=1e-5)
    at_risk = stats.norm.cdf(residuals / BANDWIDTH)
    sums = weights * (status + IMPLICIT_HAZARD) * at_risk @ exog
    np.testing.assert_allclose((sums - targets) / row_count, 0, atol=1e-5)
    assert state.count_events_at_risk(1) == pytest.approx(at_risk[1] @ status, abs=0.1)
    assert not start.coefficients.any()
    np.testing.assert_array_equal(start.residuals[0], outcome.astype(np.float32))
