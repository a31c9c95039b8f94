"""The exact solver with default arguments, as a reference for the estimators' tests."""

import numpy as np

from survquant.solvers.exact import minimize_check_loss


def solve_exact(exog, endog, level=0.5, *, weights=None, linear_term=None, basis=None, start=None):
    """Call `minimize_check_loss` for a (rows, columns) design, and return its `Vertex`."""
    row_count, column_count = exog.shape

    def convert_array(values):
        return np.require(values, float, ["C", "W"])

    return minimize_check_loss(
        columns=convert_array(exog.T),
        outcome=convert_array(endog),
        weights=np.ones(row_count) if weights is None else convert_array(weights),
        level=float(level),
        linear_term=np.zeros(column_count) if linear_term is None else convert_array(linear_term),
        warm_rows=np.array([] if basis is None else basis, dtype=np.int64),
        start=np.zeros(column_count) if start is None else convert_array(start),
    )
