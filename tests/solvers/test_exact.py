"""The exact solver, against HiGHS and the optimality conditions."""

import numpy as np
import pytest
from exact_reference import solve_exact
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

from survquant.solvers.exact import OPTIMAL, UNBOUNDED

KINDS = ["continuous", "tied", "rank_deficient", "noiseless", "badly_scaled", "zero_weights"]


def make_problem(kind, row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    exog = np.c_[np.ones(row_count), rng.standard_normal((row_count, column_count - 1))]
    endog, weights = (
        exog.sum(axis=1) + rng.standard_t(2, row_count),
        rng.exponential(size=row_count),
    )
    if kind == "tied":
        exog, endog, weights = exog.round(), (endog / 3).round(), np.ones(row_count)
    elif kind == "rank_deficient":
        exog = np.c_[
            exog[:, :1], 2 * exog[:, :1], exog[:, 1:], exog.sum(axis=1), np.zeros(row_count)
        ]
    elif kind == "noiseless":
        endog = exog.sum(axis=1)
    elif kind == "badly_scaled":
        exog, endog = exog * 10.0 ** rng.integers(-4, 5, column_count), 1e3 * endog + 1e6
    elif kind == "zero_weights":
        weights *= rng.random(row_count) < 0.5
    return exog, endog, weights


def compute_loss(exog, endog, weights, level, linear_term, coefficients):
    residual = endog - exog @ coefficients
    return weights @ (residual * (level - (residual < 0))) + linear_term @ coefficients


def solve_with_highs(exog, endog, weights, level, linear_term):
    row_count, column_count = exog.shape
    return optimize.linprog(
        np.r_[linear_term, level * weights, (1 - level) * weights],
        A_eq=sparse.hstack([exog, sparse.eye(row_count), -sparse.eye(row_count)]),
        b_eq=endog,
        bounds=[(None, None)] * column_count + [(0, None)] * (2 * row_count),
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("row_count", "column_count"), [(1, 1), (3, 5), (12, 1), (50, 3), (300, 12)]
)
def test_minimum_matches_highs(kind, row_count, column_count):
    for seed, level in enumerate([0.5, 0.1, 0.75]):
        exog, endog, weights = make_problem(kind, row_count, column_count, seed)
        linear_term = (
            exog.T
            @ (weights * np.random.default_rng(seed).uniform(level - 1, level, row_count))
            * (seed > 0)
        )
        vertex = solve_exact(exog, endog, level, weights=weights, linear_term=linear_term)
        assert vertex.status == OPTIMAL
        minimum = compute_loss(exog, endog, weights, level, linear_term, vertex.coefficients)
        assert minimum == pytest.approx(
            solve_with_highs(exog, endog, weights, level, linear_term).fun, rel=1e-8, abs=1e-6
        )


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(KINDS),
    st.integers(1, 400),
    st.integers(1, 15),
    st.integers(0, 999),
    st.sampled_from([0, 0.05, 0.5, 0.8, 1]),
)
def test_duality_gap_is_zero_from_any_start(kind, row_count, column_count, seed, level):
    exog, endog, weights = make_problem(kind, row_count, column_count, seed)
    rng = np.random.default_rng(seed)
    linear_term = exog.T @ (weights * rng.uniform(level - 1, level, row_count))
    warm_rows = rng.integers(-1, row_count, rng.integers(0, 2 * column_count))
    vertex = solve_exact(
        exog, endog, level, weights=weights, linear_term=linear_term, basis=warm_rows
    )
    assert vertex.status == OPTIMAL
    assert (vertex.dual >= weights * (level - 1) - 1e-8).all()
    assert (vertex.dual <= weights * level + 1e-8).all()
    assert (np.abs(exog.T @ vertex.dual - linear_term) <= 1e-9 * np.abs(exog).sum(axis=0)).all()
    gap = (
        compute_loss(exog, endog, weights, level, linear_term, vertex.coefficients)
        - vertex.dual @ endog
    )
    assert abs(gap) <= 1e-9 * (1 + np.abs(endog).sum())


@pytest.mark.parametrize("kind", ["continuous", "tied", "rank_deficient"])
def test_unbounded_loss_decreases_along_ray(kind):
    exog, endog, weights = make_problem(kind, 80, 4, 0)
    linear_term = exog.T @ weights * 0.6
    vertex = solve_exact(exog, endog, weights=weights, linear_term=linear_term)
    assert (
        vertex.status == UNBOUNDED
        and solve_with_highs(exog, endog, weights, 0.5, linear_term).status == 3
    )
    assert compute_loss(exog, 0 * endog, weights, 0.5, linear_term, vertex.ray) < -1e-6


def test_linear_term_on_zero_column_is_unbounded():
    exog, endog, _ = make_problem("continuous", 30, 2, 0)
    vertex = solve_exact(np.c_[exog, np.zeros(30)], endog, linear_term=np.array([0, 0, 1.0]))
    assert vertex.status == UNBOUNDED
    np.testing.assert_array_equal(vertex.ray, [0, 0, -1])


def test_later_dependent_columns_are_dropped():
    exog, endog, _ = make_problem("rank_deficient", 60, 3, 0)
    vertex = solve_exact(exog, endog, start=np.ones(6), basis=np.arange(6))
    np.testing.assert_array_equal(vertex.basis < 0, [False, True, False, False, True, True])
    np.testing.assert_allclose(
        vertex.coefficients[[0, 2, 3]], solve_exact(exog[:, [0, 2, 3]], endog).coefficients
    )
    assert (vertex.coefficients[[1, 4, 5]] == 0).all()


def test_warm_start_reduces_pivot_count():
    exog, endog, _ = make_problem("continuous", 2000, 20, 0)
    cold = solve_exact(exog, endog, 0.5)
    assert solve_exact(exog, endog, 0.5, basis=cold.basis).pivot_count == 0
    assert solve_exact(exog, endog, 0.501, basis=cold.basis).pivot_count < cold.pivot_count / 3
