"""The columns that predict an auxiliary response, by a least-squares lasso.

The penalty is Belloni, Chen, Chernozhukov and Hansen's (2012): each column's is a multiple of the
standard error of its score, which allows for heteroscedasticity, weights and clusters.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.inference.clusters import sum_by_cluster
from survquant.solvers import proximal
from survquant.solvers.kernels import KERNELS

# Belloni, Chernozhukov and Hansen's (2014) penalty, 1.1 z(1 - 0.05 / 2p) standard errors, and the
# number of most correlated columns that give the first residuals.
_PENALTY_MULTIPLIER = 1.1
_PENALTY_ALPHA = 0.05
_INITIAL_COLUMN_COUNT = 5
_MAX_ITERATIONS = 6  # heuristic; the selection usually repeats after two or three
# Heuristic lower bounds, relative to the standard deviations of the response and of the residuals.
_MIN_RESIDUAL_SCALE = 1e-3  # a better fit is treated as exact
_MIN_SCORE_SCALE = 0.1  # a rare column's score can have an estimated variance near zero
_TOLERANCE = 1e-3  # heuristic, in standard errors of a score
_MAX_STEPS = 10_000


class SparseRegression(NamedTuple):
    """The least-squares fit on the columns that the lasso selects."""

    selected: Array  # indices of penalized columns
    fitted: Array


def fit_sparse_regression(
    design: Array, response: Array, *, unpenalized_count: int, weights: Array, groups: Array | None
) -> SparseRegression:
    """Regress `response` on a standardized (columns, rows) `design`, whose first columns are kept.

    `weights` have mean one.
    """
    row_count = len(response)
    root_weights = np.sqrt(weights)
    # By the Frisch-Waugh-Lovell theorem, the unpenalized columns can be projected out.
    basis = np.linalg.qr((design[:unpenalized_count] * root_weights).T)[0]
    target = response * root_weights
    target -= basis @ (target @ basis)
    basis = basis.astype(np.float32)
    columns = design[unpenalized_count:] * root_weights.astype(np.float32)
    columns -= (columns @ basis) @ basis.T
    norms = np.sqrt(np.einsum("ji,ji->j", columns, columns) / row_count)
    candidates = np.flatnonzero(norms > _MIN_RESIDUAL_SCALE)
    columns = columns[candidates] / norms[candidates, None]

    def compute_residuals(selected: Array) -> Array:
        matrix = columns[selected].T.astype(float)
        return target - matrix @ np.linalg.lstsq(matrix, target, rcond=1e-6)[0]

    selected = np.empty(0, int)
    if len(candidates) and target.any():
        critical = -_PENALTY_MULTIPLIER * special.ndtri(_PENALTY_ALPHA / (2 * len(candidates)))
        correlations = np.abs(columns @ target.astype(np.float32))
        selected = np.sort(np.argsort(-correlations, kind="stable")[:_INITIAL_COLUMN_COUNT])
        for _ in range(_MAX_ITERATIONS):
            residuals = compute_residuals(selected)
            scale = max(residuals.std(), _MIN_RESIDUAL_SCALE * target.std())
            scores = sum_by_cluster((columns * (residuals / scale).astype(np.float32)).T, groups)
            loadings = np.sqrt(np.einsum("ij,ij->j", scores, scores) / row_count)
            previous = selected
            selected = _solve_lasso(
                columns / loadings.clip(_MIN_SCORE_SCALE).astype(np.float32)[:, None],
                target / scale,
                critical,
            )
            if np.array_equal(selected, previous):
                break
    fitted = response - compute_residuals(selected) / root_weights
    return SparseRegression(unpenalized_count + candidates[selected], fitted)


def _solve_lasso(columns: Array, response: Array, critical: float) -> Array:
    """Return the nonzero columns, at a penalty of `critical` standard errors of a unit score."""
    row_count = len(response)
    # Within its support, the uniform kernel's smoothed median loss is r ** 2 / (4 * bandwidth).
    bandwidth = 2 * float(np.abs(response).max())
    score_error = 1 / (2 * bandwidth * np.sqrt(row_count))
    ones = np.ones(row_count, np.float32)
    loss = proximal.Loss(
        design=np.ascontiguousarray(columns),
        max_column_norm=float(np.sqrt(np.einsum("ji,ji->j", columns, columns).max() / row_count)),
        outcome=response,
        slope=ones,
        target=ones / 2,
        kernel_parameters=KERNELS["uniform"].parameters,
        bandwidth=bandwidth,
        radius=2 * bandwidth,
        taper_offsets=0 * ones,
    )
    penalty = proximal.Penalty(0, critical * score_error, np.inf, np.inf)
    state = proximal.create_state(np.zeros(len(columns)), row_count)
    tolerance = max(_TOLERANCE * score_error, proximal.MIN_TOLERANCE)
    proximal.minimize(loss, penalty, state, tolerance, _MAX_STEPS, row_count)
    return np.flatnonzero(state.coefficients)
