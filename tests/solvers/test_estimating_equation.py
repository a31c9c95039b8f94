"""Row screening, against the exact solver on all rows."""

import numpy as np
from exact_reference import solve_exact

from survquant.solvers.estimating_equation import solve_estimating_equation


def test_screened_solution_matches_full_solution(rng):
    exog = np.c_[np.ones(20_000), rng.standard_normal((20_000, 2))]
    outcome = exog.sum(axis=1) + rng.standard_normal(20_000)
    slope = rng.exponential(size=20_000)
    vertex = np.zeros(3)
    for level in (0.3, 0.31):  # from coefficients, then from a vertex
        target = level * slope @ exog
        vertex = solve_estimating_equation(exog.T.copy(), outcome, slope, target, vertex)
        expected = solve_exact(exog, outcome, level, weights=slope)
        np.testing.assert_allclose(vertex.coefficients, expected.coefficients, rtol=1e-10)
        np.testing.assert_allclose(-vertex.dual @ exog, target, rtol=1e-9)
