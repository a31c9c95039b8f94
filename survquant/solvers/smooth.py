"""Minimization of the smoothed loss, for many draws of the row weights.

Each draw's problem is to find b with ``sum_i z_i w_i (d_i + implicit_hazard) R_i(b) = target``,
where R_i is the smoothed indicator of a positive residual. Each round solves it on a band of rows,
and then tests convergence on all of them.
"""

from copy import copy
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from survquant.core.task_queue import set_queue_closed
from survquant.core.threads import join_helpers, run_blocks, start_helpers
from survquant.core.typing import Array
from survquant.solvers.kernels import Kernel
from survquant.solvers.smooth_bfgs import count_pending_draws, solve_bands
from survquant.solvers.smooth_rows import (
    allocate_band,
    allocate_buffers,
    apply_steps,
    run_band_tasks,
)

_PARTITION_SIZE = 2**18  # heuristic: design values that one thread sums, in about 0.1 milliseconds
_INITIAL_INVERSE_HESSIAN = 20  # heuristic, in bandwidths; BFGS rescales it after the first step
_SOLUTION_ARRAYS = (
    "coefficients", "residuals", "converged", "_partition_sums", "_event_counts",
    "_inverse_hessians", "_drift", "_deferred_steps", "_clearances",
)  # fmt: skip


class SmoothRows(NamedTuple):
    """A whitened sample, in single precision."""

    design: Array  # from `allocate_matrix`
    status: Array
    leverage: Array  # each row's mean square, which is about one
    unit_shift: Array  # the step that raises every fitted value by one, in double precision
    # From `compute_block_norms`, if the design has a constant and similar rows are adjacent. The
    # residuals that are far from zero are then not kept up to date.
    block_norms: Array = np.empty(0, np.float32)


class SmoothProblem(NamedTuple):
    """The smoothed estimating equations at one level."""

    implicit_hazard: float
    targets: Array  # (draws, columns)
    bandwidth: float
    radius: float  # beyond this norm, a quadratic penalty bounds a solution that is not identified
    tolerance: float  # on the norm of the gradient, which is a mean over the rows


class SmoothState:
    """The solutions under (draws, rows) `weights`. Before `start`, every row is at risk."""

    def __init__(self, rows: SmoothRows, kernel: Kernel, weights: Array) -> None:
        draw_count = len(weights)
        column_count = len(rows.unit_shift)
        width = rows.design.shape[1]
        partition_count = max(1, rows.design.size // _PARTITION_SIZE)
        self.is_started = False
        self.coefficients = np.zeros((draw_count, column_count))
        self.residuals = np.full(weights.shape, -np.inf, np.float32)
        self.converged = np.zeros(draw_count, bool)
        self._rows = rows
        self._kernel = kernel
        self._weights = weights.astype(np.float32, order="C")
        self._bandwidth = 1.0  # at which the sums hold
        # Of z w R, over the censored rows and over all rows.
        self._partition_sums = np.zeros((partition_count, draw_count, 2, width))
        self._event_counts = np.zeros((partition_count, draw_count))
        self._inverse_hessians = np.empty((draw_count, column_count, column_count))
        self._drift = np.zeros(draw_count)  # the path length since the residuals were computed
        self._deferred_steps = np.zeros((draw_count, len(rows.block_norms), width), np.float32)
        self._clearances = np.zeros((draw_count, len(rows.block_norms)), np.float32)
        # Copies of the state share this workspace.
        self._all_draws = np.arange(draw_count)
        self._steps = np.zeros((draw_count, width), np.float32)
        self._band = allocate_band(rows.design)
        self._buffers = allocate_buffers()
        self.reset_residuals(np.array(np.inf), self._bandwidth)

    @property
    def event_sums(self) -> Array:
        """Each draw's ``sum_i z_i w_i d_i R_i``."""
        return self.row_sums - self._sums[:, 0, : self.coefficients.shape[1]]

    @property
    def row_sums(self) -> Array:
        """Each draw's ``sum_i z_i w_i R_i``."""
        return self._sums[:, 1, : self.coefficients.shape[1]]

    def count_events_at_risk(self, draw: int) -> float:
        """Return a draw's ``sum_i d_i R_i``."""
        return sum(self._event_counts[:, draw].tolist())

    def copy(self) -> SmoothState:
        """Return a state that can be solved without changing this one."""
        state = copy(self)
        for name in _SOLUTION_ARRAYS:
            setattr(state, name, getattr(self, name).copy())
        return state

    def start(self, coefficients: Array, residuals: Array, bandwidth: float) -> None:
        """Move every draw to `coefficients`, which have these `residuals`."""
        self.is_started = True
        self.coefficients[:] = coefficients
        self._inverse_hessians[:] = _INITIAL_INVERSE_HESSIAN * bandwidth * np.eye(len(coefficients))
        self.reset_residuals(residuals, bandwidth)

    def reset_residuals(self, residuals: Array, bandwidth: float) -> None:
        """Replace the residuals with freshly computed ones."""
        for array in (self._steps, self._drift, self._deferred_steps, self._clearances):
            array.fill(0)
        source = np.empty_like(self.residuals)
        source[:] = residuals
        self._apply_steps(self._all_draws, source, bandwidth)

    def minimize(self, problem: SmoothProblem, first_step: Array, max_passes: int) -> int:
        """Solve each draw from its coefficients plus `first_step`, and return the pass count.

        It also stops, unconverged, after `max_passes` or when the residuals need a reset.
        """
        draws = self._all_draws
        pass_count = 0
        for round_index in count():
            remaining = max_passes - pass_count
            pass_count += self._solve_bands(problem, draws, first_step, round_index, remaining)
            self._apply_steps(draws, self.residuals, problem.bandwidth)
            pending_count = count_pending_draws(
                problem[:], len(self._rows.design), self.coefficients, self._sums, self._drift,
                self.converged,
            )  # fmt: skip
            if not pending_count or pass_count >= max_passes:
                break
            draws = np.flatnonzero(~self.converged)
        return pass_count

    def _solve_bands(
        self,
        problem: SmoothProblem,
        draws: Array,
        first_step: Array,
        round_index: int,
        max_passes: int,
    ) -> int:
        state = (
            self._weights, self.coefficients, self.residuals, self._sums, self._inverse_hessians,
            self._drift, self._steps, self._bandwidth,
        )  # fmt: skip
        set_queue_closed(self._band.queue, False)
        helpers = start_helpers(self._run_band_tasks, problem.bandwidth)
        try:
            # numba dispatches on plain tuples about 1 microsecond faster than on named tuples.
            return solve_bands(
                self._rows[:], self._kernel[:], problem[:], state, self._band[:], self._buffers,
                draws, first_step, round_index, max_passes,
            )  # fmt: skip
        finally:
            set_queue_closed(self._band.queue, True)
            join_helpers(helpers)

    def _run_band_tasks(self, bandwidth: float) -> None:
        parameters = self._kernel.parameters
        run_band_tasks(
            self._rows.design, parameters, bandwidth, self._band[:], allocate_buffers(), False
        )

    def _apply_steps(self, draws: Array, source: Array, bandwidth: float) -> None:
        update_partition = partial(
            apply_steps, self._rows[:], self._weights,
            self._kernel.parameters, self._bandwidth, bandwidth, draws, self._steps, source,
            self.residuals, self._partition_sums, self._event_counts, self._deferred_steps,
            self._clearances,
        )  # fmt: skip
        run_blocks(update_partition, range(len(self._partition_sums)))
        self._sums = np.add.reduce(self._partition_sums)
        self._bandwidth = bandwidth
