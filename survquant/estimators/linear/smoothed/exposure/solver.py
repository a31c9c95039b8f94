"""One level's equation with offsets, on the smooth solver."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.estimators.linear.process.driver import Equation
from survquant.estimators.linear.process.exposure import (
    Exposure,
    ExposureRiskSet,
    solve_offsets,
)
from survquant.estimators.linear.process.grid import Step
from survquant.estimators.linear.process.tail import TailLikelihood
from survquant.estimators.linear.smoothed.solver import SmoothSolver
from survquant.solvers.row_products import add_rows, find_nonzero
from survquant.solvers.smooth import SmoothState

# Heuristic: the tolerance of the offsets, as a multiple of the solver's. Each further iteration
# costs a pass over the rows, and removes an error that is far below the standard errors.
_OFFSET_TOLERANCE_MULTIPLIER = 4
_MIN_OFFSET = 1e-7  # the rounding error of an at-risk fraction; smaller offsets are skipped
_BLOCK_SIZE = 1024  # heuristic: rows whose indices stay in the CPU cache


class ExposureSolver:
    """The equations under (draws, rows) `weights`, with one exposure for each draw.

    The solver's rows must be in the sample's order. Bandwidths are in outcome scales.
    """

    def __init__(self, solver: SmoothSolver, exposures: Sequence[Exposure], weights: Array) -> None:
        self.solver = solver
        self.exposures = list(exposures)
        self.weights = weights.astype(np.float32)
        _, self.origin = solver.start_process(self.weights * exposures[0].mask)
        self.risk_set = ExposureRiskSet(self.origin.event_sums, self.origin.row_sums)

    def refit_tails(self, residuals: Array) -> None:
        """Estimate each draw's tail scale from its row of `residuals`, at the first node."""
        for k, exposure in enumerate(self.exposures):
            tail = TailLikelihood(exposure, residuals[k], self.weights[k], exposure.tail_scale)
            self.exposures[k] = replace(exposure, tail_scale=tail.estimate_scale())

    def sum_offsets(self, residuals: Array, bandwidth: float, step: Step | None = None) -> Array:
        """Return each draw's ``sum_i z_i w_i O_i``, or with `step` the sum in its equation."""
        design = self.solver.rows.design
        sums = np.zeros((len(self.exposures), design.shape[1]))
        for k, exposure in enumerate(self.exposures):
            offsets = exposure.compute_offsets(residuals[k], bandwidth, step)
            _add_weighted_rows(design, offsets, self.weights[k], sums[k])
        return sums[:, : len(self.solver.origin)]

    def solve_equation(
        self,
        equation: Equation,
        state: SmoothState,
        *,
        first_step: Array,
        offsets: Array,
        bandwidth: float,
        tolerance_multiplier: float,
    ) -> Array:
        """Solve `equation` in place, from `state` plus `first_step` and the predicted `offsets`.

        Return the offsets at the solution.
        """
        solver = self.solver
        step = equation.step

        def solve_frozen(frozen: Equation) -> Array:
            nonlocal first_step
            solver.solve_equation(frozen, state, first_step, bandwidth, tolerance_multiplier)
            first_step = np.zeros(len(first_step))
            return self.sum_offsets(state.residuals, bandwidth, step)

        tolerance = solver.compute_tolerance(step.level, tolerance_multiplier)
        tolerance *= _OFFSET_TOLERANCE_MULTIPLIER * solver.sample.nobs
        offsets, converged = solve_offsets(equation, offsets, solve_frozen, tolerance)
        state.converged &= converged
        return offsets

    def record_node(self, step: Step, state: SmoothState, offsets: Array, bandwidth: float) -> None:
        """Pass the `offsets` of a solved node to the risk set."""
        has_tail = self.exposures[0].has_tail(step)
        at_node = self.sum_offsets(state.residuals, bandwidth) if has_tail else offsets
        self.risk_set.record_offsets(step, at_node, offsets)


@compiled
def _add_weighted_rows(design: Array, offsets: Array, weights: Array, total: Array) -> None:
    """Add ``(offsets * weights) @ design`` to `total`, reading only the rows with an offset."""
    rows, factors = np.empty(_BLOCK_SIZE, np.uint32), np.empty(_BLOCK_SIZE)
    for start in range(0, len(offsets), _BLOCK_SIZE):
        first, size = np.uint64(start), min(_BLOCK_SIZE, len(offsets) - start)
        for i in range(np.uint64(size)):
            rows[i] = abs(offsets[first + i]) > np.float32(_MIN_OFFSET)
        count = find_nonzero(rows, size, start)
        for k in range(count):
            factors[k] = offsets[rows[k]] * weights[rows[k]]
        add_rows(design, rows, count, factors, total)
