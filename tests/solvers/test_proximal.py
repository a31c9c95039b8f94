"""The proximal solver, against the optimality conditions and a general optimizer."""

import numpy as np
import pytest
from reference_estimators import DISTRIBUTIONS
from scipy import optimize, stats

from survquant.solvers import proximal
from survquant.solvers.kernels import KERNELS

BANDWIDTH = 0.3
LASSO = proximal.Penalty(unpenalized_count=1, strength=0.04, taper_start=np.inf, taper_end=np.inf)


def make_loss(
    column_count=300, kernel="gaussian", factor_loading=0.0, level=0.3, radius=1e3, row_count=120
):
    rng = np.random.default_rng(row_count + column_count)
    design = rng.standard_normal((column_count, row_count))
    design += factor_loading * rng.standard_normal(row_count)
    design /= design.std(axis=1, keepdims=True)
    design[0] = 1
    design = design.astype(np.float32)
    return proximal.Loss(
        design=design,
        max_column_norm=float(np.sqrt((design**2).mean(axis=1).max())),
        outcome=design[1:4].sum(axis=0) + rng.standard_normal(row_count),
        slope=(rng.random(row_count) < 0.8).astype(np.float32),
        target=np.full(row_count, level, np.float32),
        kernel_parameters=KERNELS[kernel].parameters,
        bandwidth=BANDWIDTH,
        radius=radius,
        taper_offsets=np.zeros(row_count, np.float32),
    )


def run_solver(
    loss, penalty=LASSO, max_steps=50_000, max_nonzero=10_000, start=None, derivatives=None
):
    start = np.zeros(len(loss.design)) if start is None else start
    state = proximal.create_state(start, len(loss.outcome), derivatives)
    return proximal.minimize(loss, penalty, state, 1e-6, max_steps, max_nonzero), state


def compute_gradient(loss, coefficients, kernel="gaussian"):
    indicators = DISTRIBUTIONS[kernel].cdf((coefficients @ loss.design - loss.outcome) / BANDWIDTH)
    return loss.design @ (loss.slope * indicators - loss.target) / len(indicators)


def assert_optimal(gradient, coefficients, thresholds):
    is_nonzero = coefficients != 0
    expected = -thresholds * np.sign(coefficients)
    np.testing.assert_allclose(gradient[is_nonzero], expected[is_nonzero], atol=5e-6)
    assert (np.abs(gradient) <= thresholds + 5e-6)[~is_nonzero].all()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("factor_loading", [0, 5])
def test_lasso_satisfies_optimality_conditions(kernel, factor_loading):
    loss = make_loss(kernel=kernel, factor_loading=factor_loading)
    status, (coefficients, _, residuals, at_risk, _) = run_solver(loss)
    assert status == proximal.CONVERGED and 2 < np.count_nonzero(coefficients) < 100
    gradient = compute_gradient(loss, coefficients, kernel)
    assert_optimal(gradient, coefficients, np.r_[0, np.full(299, 0.04)])
    np.testing.assert_allclose(residuals, loss.outcome - coefficients @ loss.design, atol=1e-12)
    np.testing.assert_allclose(at_risk, DISTRIBUTIONS[kernel].cdf(residuals / BANDWIDTH), atol=1e-5)


@pytest.mark.parametrize("taper", [(0.3, 1.1), (0.0, 0.9)])
def test_concave_penalty_converges_to_stationary_point(taper):
    loss = make_loss()
    _, lasso = run_solver(loss)
    status, state = run_solver(loss, proximal.Penalty(2, 0.09, *taper), start=lasso.coefficients)
    thresholds = np.interp(np.abs(state.coefficients), taper, [0.09, 0]) * (np.arange(300) >= 2)
    assert status == proximal.CONVERGED and (thresholds[2:] < 0.045).any()
    assert_optimal(compute_gradient(loss, state.coefficients), state.coefficients, thresholds)


@pytest.mark.parametrize("kernel", KERNELS)
def test_solution_is_optimal_for_rows_outside_the_band(kernel):
    loss = make_loss(column_count=6, kernel=kernel, row_count=3000)
    is_rare = np.arange(3000) < 10
    loss.design[5] = is_rare / is_rare.std()
    # Few rows are within the kernel's support, and none of the rare group at the start.
    loss = loss._replace(outcome=20 * loss.outcome + 300 * is_rare)
    status, state = run_solver(loss, LASSO._replace(strength=1e-3))
    assert status == proximal.CONVERGED and state.coefficients[5] > 10
    gradient = compute_gradient(loss, state.coefficients, kernel)
    assert_optimal(gradient, state.coefficients, np.r_[0, np.full(5, 1e-3)])


def test_solution_matches_bounded_quasi_newton():
    loss = make_loss(column_count=30)
    weights = np.r_[0, np.full(29, 0.04)]

    def compute_objective(parts):
        coefficients = parts[:30] - parts[30:]
        scaled = (coefficients @ loss.design - loss.outcome) / BANDWIDTH
        hinge = scaled * stats.norm.cdf(scaled) + stats.norm.pdf(scaled)
        row_losses = BANDWIDTH * (loss.slope * hinge - loss.target * scaled)
        gradient = compute_gradient(loss, coefficients)
        value = row_losses.mean() + weights @ (parts[:30] + parts[30:])
        return value, np.r_[weights + gradient, weights - gradient]

    options = {"ftol": 0, "gtol": 1e-9}
    expected = optimize.minimize(
        compute_objective, np.zeros(60), jac=True, bounds=[(0, None)] * 60, options=options
    )
    _, state = run_solver(loss)
    np.testing.assert_allclose(state.coefficients, expected.x[:30] - expected.x[30:], atol=1e-4)


def test_solver_returns_termination_status():
    assert run_solver(make_loss(), max_steps=3)[0] == proximal.STEP_LIMIT
    weak_penalty = LASSO._replace(strength=1e-4)
    assert run_solver(make_loss(), weak_penalty, max_nonzero=60)[0] == proximal.SATURATED


def test_solution_does_not_depend_on_suggested_derivatives(rng):
    _, expected = run_solver(make_loss())
    _, actual = run_solver(make_loss(), derivatives=rng.normal(size=300))
    np.testing.assert_allclose(actual.coefficients, expected.coefficients, atol=1e-4)


def test_dense_start_is_not_reported_as_saturated():
    assert (
        run_solver(make_loss(), max_nonzero=100, start=np.full(300, 1e-3))[0] == proximal.CONVERGED
    )


def test_unattainable_tolerance_leaves_solution_finite():
    loss = make_loss(column_count=10)
    _, expected = run_solver(loss)
    state = proximal.create_state(np.zeros(10), 120)
    assert proximal.minimize(loss, LASSO, state, 1e-13, 20_000, 100) == proximal.STEP_LIMIT
    np.testing.assert_allclose(state.coefficients, expected.coefficients, atol=1e-4)


def test_radius_bounds_loss_without_minimum():
    loss = make_loss(level=0.95, radius=50.0)  # the level exceeds the event fraction of 0.8
    status, state = run_solver(loss, LASSO._replace(strength=1.0))
    assert status == proximal.CONVERGED and -100 < state.residuals.mean() < -50
