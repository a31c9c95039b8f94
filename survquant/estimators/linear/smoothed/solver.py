"""A sample in the coordinates of the smooth solver."""

import math

import numpy as np

from survquant.core.arrays import split_rows
from survquant.core.threads import map_blocks, run_blocks
from survquant.core.typing import Array
from survquant.core.whitening import fill_whitened
from survquant.data.sample import Sample
from survquant.estimators.linear.design_weights import Whitening
from survquant.estimators.linear.process.driver import Equation, SummedRiskSet
from survquant.estimators.linear.process.grid import Step
from survquant.solvers.kernels import KERNELS
from survquant.solvers.row_products import allocate_matrix
from survquant.solvers.smooth import SmoothProblem, SmoothRows, SmoothState
from survquant.solvers.smooth_rows import compute_block_norms

_MIN_DEFERRED_ROWS = 10_000  # heuristic: with fewer, every block has rows near the quantile
_MIN_TOLERANCE = 2e-5  # the smallest that single precision can attain
# Where the loss has no minimum, a penalty stops the solution at this multiple of the outcome's
# range. Coefficients that account for more than a small fraction of that distance have diverged.
_RADIUS_MULTIPLIER = 10
_DIVERGENCE_DIVISOR = 30


class SmoothSolver:
    """The design whitened, and the outcome scaled and centered on a least squares fit."""

    def __init__(
        self,
        sample: Sample,
        whitening: Whitening,
        outcome_scale: float,
        *,
        kernel: str,
        tol: float,
        maxiter: int,
    ) -> None:
        self.sample = sample
        self.whitening_matrix = whitening_matrix = whitening.matrix
        self.outcome_scale = outcome_scale
        self.kernel = KERNELS[kernel]
        self.tol = tol
        self.maxiter = maxiter
        self._order: Array | slice = slice(None)
        row_count, column_count = sample.exog.shape
        design = allocate_matrix(row_count, column_count)
        padded_matrix = np.zeros((column_count, design.shape[1]))
        padded_matrix[:, :column_count] = whitening_matrix
        leverage = np.empty(row_count, np.float32)
        constant = sample.constant_index
        center = 0.0 if constant is None else float(sample.endog.sum()) / row_count
        weights = whitening.reweight(sample).weights

        def whiten_block(rows: slice) -> Array:
            exog = sample.exog[rows]
            fill_whitened(exog, padded_matrix, design[rows])
            leverage[rows] = np.einsum("ij,ij->i", design[rows], design[rows]) / column_count
            weighted = np.array([weights[rows], weights[rows] * (sample.endog[rows] - center)])
            return weighted.dot(exog)  # unlike @, it releases the GIL for a small result

        moments = np.asarray(sum(map_blocks(whiten_block, split_rows(sample.exog))))
        unit_shift, least_squares = moments @ whitening_matrix / row_count
        self.rows = SmoothRows(design, sample.status.astype(np.float32), leverage, unit_shift)
        self.origin = whitening_matrix @ least_squares
        if constant is not None:
            self.origin[constant] += center / sample.exog[0, constant]
        outcome_range = float(sample.endog.max() - sample.endog.min()) / outcome_scale
        self.radius = _RADIUS_MULTIPLIER * max(outcome_range, 1)

    def sort_rows(self, coefficients: Array) -> None:
        """Order the rows by the number of (steps, terms) `coefficients` whose fit is below them.

        The rows near any of those fits are then close in memory, which makes the solver faster.
        """
        sample = self.sample

        def count_fits(rows: slice) -> Array:
            is_below = coefficients @ sample.exog[rows].T < sample.endog[rows]
            return is_below.sum(axis=0, dtype=np.uint16)

        counts = np.concatenate(list(map_blocks(count_fits, split_rows(sample.exog))))
        self._order = order = np.argsort(counts, stable=True)
        rows = self.rows
        design = allocate_matrix(*rows.design.shape)
        rows.design.take(order, axis=0, out=design, mode="clip")
        self.rows = SmoothRows(design, rows.status[order], rows.leverage[order], rows.unit_shift)
        if sample.constant_index is not None and len(design) >= _MIN_DEFERRED_ROWS:
            norms = compute_block_norms(design, self.rows.leverage, len(self.origin))
            self.rows = self.rows._replace(block_norms=norms)

    def compute_residuals(self, whitened: Array) -> Array:
        """Return the float32 (..., rows) residuals of the solver's coefficients, in its order."""
        sample = self.sample
        coefficients = self.unwhiten_coefficients(whitened)
        residuals = np.empty((*whitened.shape[:-1], sample.nobs), np.float32)

        def fill_block(rows: slice) -> None:
            fitted = coefficients @ sample.exog[rows].T
            residuals[..., rows] = (sample.endog[rows] - fitted) / self.outcome_scale

        run_blocks(fill_block, split_rows(sample.exog))
        return residuals[..., self._order]

    def unwhiten_coefficients(self, whitened: Array) -> Array:
        """Convert the solver's coefficients to the sample's."""
        return self.origin + self.outcome_scale * whitened @ self.whitening_matrix.T

    def whiten_coefficients(self, coefficients: Array) -> Array:
        """Convert the sample's coefficients to the solver's."""
        offsets = (coefficients - self.origin).T
        return np.linalg.solve(self.whitening_matrix, offsets).T / self.outcome_scale

    def find_diverged(self, whitened: Array) -> Array:
        """Return which coefficients are bounded by the solver's radius, and not by the data."""
        is_outside = np.einsum("...j,...j", whitened, whitened) > self.radius**2
        if not is_outside.any():
            return np.zeros(whitened.shape, bool)
        sensitivities = np.sqrt((self.whitening_matrix**2).sum(axis=1))
        distances = np.abs(whitened @ self.whitening_matrix.T) / sensitivities
        return is_outside[..., None] & (distances > self.radius / _DIVERGENCE_DIVISOR)

    def start_process(self, weights: Array) -> tuple[SummedRiskSet, SmoothState]:
        """Return the risk set under (draws, rows) `weights`, and a state without a solution."""
        state = SmoothState(self.rows, self.kernel, weights[:, self._order])
        return SummedRiskSet(state.event_sums, state.row_sums), state

    def solve_weighted(
        self, level: float, slopes: Array, targets: Array, start: Array, bandwidth: float
    ) -> SmoothState:
        """Solve ``sum_i x_i (slope_i F_i - target_i) = 0`` for (draws, rows) slopes and targets."""
        rows = self.rows._replace(status=np.ones_like(self.rows.status))
        state = SmoothState(rows, self.kernel, slopes[:, self._order])
        target_sums = SmoothState(rows, self.kernel, targets[:, self._order]).row_sums
        step = Step(level, hazard=level, implicit_hazard=0.0, is_node=False)
        equation = Equation(0, step, state.row_sums, target_sums, target_sums)
        self.solve_equation(equation, state, start, bandwidth)
        return state

    def compute_tolerance(self, level: float, multiplier: float) -> float:
        """Return the norm of a gradient that changes no coefficient by `tol` standard errors."""
        tolerance = max(multiplier * self.tol, _MIN_TOLERANCE) * len(self.origin) ** 0.25
        return tolerance * math.sqrt(level * (1 - level) / self.sample.effective_nobs)

    def solve_equation(
        self,
        equation: Equation,
        state: SmoothState,
        first_step: Array,
        bandwidth: float,
        tolerance_multiplier: float = 1.0,
    ) -> None:
        """Solve a `SummedRiskSet`'s `equation` from `state` plus `first_step`, in place."""
        if not state.is_started:
            state.start(first_step, self.compute_residuals(first_step), bandwidth)
            first_step = np.zeros_like(first_step)
        problem = SmoothProblem(
            equation.step.implicit_hazard,
            equation.slope - equation.target,
            bandwidth,
            self.radius,
            self.compute_tolerance(equation.step.level, tolerance_multiplier),
        )
        remaining_passes = self.maxiter
        while True:
            remaining_passes -= state.minimize(problem, first_step, remaining_passes)
            if remaining_passes <= 0 or all(state.converged.tolist()):
                return
            # The solver stopped because its single-precision residuals may have drifted.
            state.reset_residuals(self.compute_residuals(state.coefficients), bandwidth)
            first_step = np.zeros_like(first_step)
