"""A signal handler's exception stops each solver before it completes."""

import signal
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from survquant.solvers import exact, proximal, smooth
from survquant.solvers.columns import Columns, Indicators
from survquant.solvers.kernels import KERNELS
from survquant.solvers.row_products import allocate_matrix

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signal.setitimer")

KERNEL_PARAMETERS = KERNELS["gaussian"].parameters


@contextmanager
def expect_interrupt():
    """Raise a signal after 20 ms of CPU time, and expect the exception that its handler raises."""

    def raise_interrupt(*_):
        raise KeyboardInterrupt("from the handler")

    previous_handler = signal.signal(signal.SIGVTALRM, raise_interrupt)
    try:
        with pytest.raises(KeyboardInterrupt, match="from the handler"):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous_handler)


@pytest.mark.parametrize(("column_count", "warm_count"), [(300, 0), (900, 3000)])
def test_exact_solver_is_interruptible(rng, column_count, warm_count):
    columns = rng.standard_normal((column_count, 3000))
    outcome = rng.standard_normal(3000)
    pivot_count = np.array([-1])

    def run_solver(columns):
        linear_term, coefficients, ray = np.zeros((3, len(columns)))
        design = Columns(columns, Indicators.create_empty())
        basis, edges = np.empty(len(columns), np.int64), np.empty((len(columns), len(columns)))
        output = exact.SimplexOutput(coefficients, np.empty(3000), basis, edges, ray, pivot_count)
        warm_rows = np.arange(warm_count)
        exact.run_simplex(design, outcome, np.ones(3000), 0.5, linear_term, warm_rows, output)

    run_solver(columns[:2])
    pivot_count[0] = -1
    reference_count = sys.getrefcount(columns)
    with expect_interrupt():
        run_solver(columns)
    assert pivot_count[0] == -1
    assert sys.getrefcount(columns) == reference_count


def test_smooth_solver_is_interruptible(rng):
    design = allocate_matrix(512, 40)
    design[:] = rng.standard_normal(design.shape)
    ones = np.ones(512, np.float32)
    rows = smooth.SmoothRows(design, ones, ones, np.zeros(40))
    state = smooth.SmoothState(rows, KERNELS["gaussian"], np.ones((2000, 512)))
    problem = smooth.SmoothProblem(0.0, 0.7 * state.row_sums, 0.2, 100.0, 0.0)
    state.start(np.zeros(40), rng.standard_normal((2000, 512)), 0.2)
    state.copy().minimize(problem, np.zeros(40), 1)
    with expect_interrupt():
        state.minimize(problem, np.zeros(40), 500)
    assert state.coefficients[0].any() and not state.coefficients[-1].any()


def test_proximal_solver_is_interruptible(rng):
    design = rng.standard_normal((200, 2000), np.float32)
    slope = np.ones(2000, np.float32)
    outcome = rng.standard_normal(2000)
    loss = proximal.Loss(
        design, 1.2, outcome, slope, 0.3 * slope, KERNEL_PARAMETERS, 0.3, 1e3, 0 * slope
    )
    penalty = proximal.Penalty(1, 1e-3, np.inf, np.inf)
    state = proximal.create_state(np.zeros(200), 2000)
    proximal.minimize(loss, penalty, state, 0.0, 1, 200)
    with expect_interrupt():  # a negative tolerance is never met, so only the signal ends the call
        proximal.minimize(loss, penalty, state, -1.0, 10**9, 200)
    assert proximal.minimize(loss, penalty, state, 1e-5, 50_000, 200) == proximal.CONVERGED
