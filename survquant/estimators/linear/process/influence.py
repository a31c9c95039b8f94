"""The Bahadur representation of the process (He, Pan, Tan and Zhou, B.17 to B.25).

A row's influence follows the same recursion as the estimate. With z_i its whitened covariates,
s_ik its score, k_i its density weight, w_k the step's implicit hazard, H_k = sum k_i z_i z_i' and
M_k = sum k_i (d_i + w_k) z_i z_i', its net score u_ik = M_k psi_ik follows from that at the
previous node j:

    u_ik = A_k u_ij + z_i (s_ik - s_ij),    A_k = I - hazard_k H_j M_j^-1

It is computed for blocks of rows, so that no array of rows by terms by levels exists.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import compute_cross_product, factor_covariance, iter_row_blocks
from survquant.core.compiled import compiled
from survquant.core.distributions import compute_normal_density
from survquant.core.threads import map_blocks
from survquant.core.typing import Array
from survquant.core.whitening import whiten
from survquant.data.sample import Sample
from survquant.estimators.linear.process.driver import RiskSet, iter_scores
from survquant.estimators.linear.process.grid import Step

# Relative to the mean eigenvalue of M. A group with no rows near the quantile then gets a very
# large standard error, without affecting the other coefficients.
RIDGE = 1e-5
# The bound on a row's leverage, by the number of sparse columns per row. The leave-one-out
# correction suits a few small groups. With unit dummies in a short panel nearly every row has high
# leverage, and it doubles the slopes' standard errors. Heuristics, from simulations of such panels.
_SPARSE_COLUMNS_PER_ROW = (0.03, 0.1)
_MAX_SPARSE_FRACTION = 0.1  # of a sparse column's rows, which are nonzero
_MAX_LEVERAGE = (0.95, 0.5)
_KERNEL_RADIUS = 4.5  # standard deviations, at which the normal density is 4e-5 of its maximum
# Heuristic: a block of rows stays in the processor's cache, and amortizes NumPy's overhead.
_BLOCK_VALUES = 2**18
_MIN_BLOCK_ROWS = 1024
# Heuristic costs, in multiplications. Few rows are near one quantile, so density sums need larger
# blocks; otherwise NumPy's calls are so short that threads mostly wait for the GIL.
_DENSITY_BLOCK_COST = 2**25
_ROW_STEP_COST = 25


class Rows(NamedTuple):
    """A block of rows at some consecutive steps, in single precision."""

    indices: Array | slice
    steps: range
    whitened: Array  # (terms, rows)
    residuals: Array  # (steps, rows)
    status: Array
    weights: Array


class StepMatrices(NamedTuple):
    """The matrices of the recursion."""

    inverse: Array  # M^-1 for each step
    transitions: Array  # A for each step
    # For each row, the number of leading steps whose quantile is far below it, and the index from
    # which every step's quantile is far above it.
    active_ranges: Array


@dataclass(eq=False, kw_only=True)
class ProcessInfluence:
    """The scores and the influence of solved steps."""

    sample: Sample
    exog: Array  # the sample's design, possibly with added columns
    whitening_matrix: Array  # of `exog`
    outcome_scale: float
    steps: Sequence[Step]
    coefficients: Array  # (steps, the sample's terms)
    is_diverged: Array  # for each step
    density_widths: Array
    compute_at_risk: Callable[[int, Array], Array]  # from a step's index and its residuals
    output_steps: Sequence[int | None]  # each output's index in `steps`; None if it is not solved
    ridge: float = RIDGE
    gram: Array | None = None  # the whitened mean of the rows that have weight, if not the identity

    def compute_residuals(self, rows: Array | slice) -> Array:
        """Return (steps, rows) residuals in outcome scales."""
        return self._compute_residuals(rows, self.sample.exog[rows], range(len(self.steps)))

    def iter_scores(self, rows: Array | slice, residuals: Array) -> Iterator[Array]:
        """Yield each step's scores."""
        block = self._build_rows(rows, range(len(self.steps)), np.empty(0), residuals)
        return self._iter_scores(block)

    def compute_influence(
        self, output_indices: Sequence[int], rows: Array | slice, whitened: Array
    ) -> Array:
        """Return the (outputs, terms, rows) influence of `rows`, whose design is `whitened`."""
        outputs = [self.output_steps[index] for index in output_indices]
        steps = range(max((k + 1 for k in outputs if k is not None), default=0))
        residuals = self._compute_residuals(rows, self.sample.exog[rows], steps)
        block = self._build_rows(rows, steps, whitened, residuals)
        # In double precision, because a group without late events has a far larger influence.
        influence = np.zeros((len(outputs), *whitened.shape))
        for k, net_scores in self._iter_net_scores(block, np.zeros_like(whitened, order="C")):
            if k in outputs:
                corrected = self._correct_net_scores(k, block, net_scores)
                np.matmul(self._matrices.inverse[k], corrected, out=influence[outputs.index(k)])
        return influence

    def combine_influence(self, loadings: Array, rows: Array | slice) -> Array:
        """Return the sum over the steps of (steps, k, terms) `loadings` times the influence.

        It stays in single precision, so `ridge` must keep M well conditioned.
        """
        block = self._read_rows(rows, range(len(self.steps)))
        net_loadings = (loadings @ self._matrices.inverse).astype(np.float32)
        total = np.zeros((loadings.shape[1], len(block.weights)))
        for k, net_scores in self._iter_net_scores(block, np.zeros_like(block.whitened)):
            total += net_loadings[k] @ net_scores * self._compute_inflation(k, block)
        return total

    def factor_covariances(self) -> list[Array]:
        """Return a factor of the cross product of each output's influence over independent rows.

        Until the quantile comes near a row, its net score is C_k z_i w_i for a common matrix C_k.
        After the quantile has passed, its score is constant. So each row enters the recursion for
        only a few steps, and otherwise sums of outer products take its place.
        """
        inverse, transitions, active_ranges = self._matrices
        step_count, column_count = inverse.shape[:2]
        order = np.argsort(active_ranges[0] + active_ranges[1], stable=True)
        blocks = [order[rows] for rows in self._split_rows()]
        active, entering, leaving = np.zeros((3, step_count + 1, column_count, column_count))
        common_factors = self._common_factors
        for steps, sums in map_blocks(self._sum_outer_products, blocks):
            entering[steps.start] += sums[0]
            leaving[steps.stop] += sums[1]
            active[steps.start : steps.stop] += sums[2:]
        waiting = np.cumsum(entering[::-1], axis=0)[::-1]
        passed = np.zeros((column_count, column_count))
        for k, step in enumerate(self.steps):
            passed += leaving[k]
            propagated = transitions[k] @ passed @ transitions[k].T
            active[k] += propagated + common_factors[k] @ waiting[k + 1] @ common_factors[k].T
            passed = propagated if step.is_node else passed

        def factor_output(k: int | None) -> Array:
            return np.zeros_like(passed) if k is None else factor_covariance(active[k]) @ inverse[k]

        return list(map_blocks(factor_output, self.output_steps))

    def _sum_outer_products(self, rows: Array) -> tuple[range, Array]:
        """Return the active steps of `rows`, and sums before, after and at each of those steps."""
        first_steps, stop_steps = self._matrices.active_ranges[:, rows]
        start = int(first_steps.min())
        nodes = (
            k for k in range(max(stop_steps.max(), start), len(self.steps)) if self.steps[k].is_node
        )
        block = self._read_rows(rows, range(start, next(nodes, len(self.steps) - 1) + 1))
        weighted = block.whitened * block.weights
        sums = np.zeros((2 + len(block.steps), len(weighted), len(weighted)), np.float32)
        compute_cross_product(weighted, out=sums[0])
        node = self._find_previous_node(start)
        if node is None or not block.steps:
            net_scores = np.zeros_like(weighted)
        else:
            net_scores = self._common_factors[node] @ weighted
        for k, net_scores in self._iter_net_scores(block, net_scores):  # noqa: B020
            if k in self.output_steps:
                corrected = np.multiply(net_scores, self._compute_inflation(k, block), out=weighted)
                compute_cross_product(corrected, out=sums[2 + k - start])
        if block.steps.stop < len(self.steps):
            compute_cross_product(net_scores, out=sums[1])
        return block.steps, sums

    def _iter_net_scores(self, rows: Rows, node_net_scores: Array) -> Iterator[tuple[int, Array]]:
        """Yield each step and its u, given u at the previous node. The arrays are reused."""
        node = self._find_previous_node(rows.steps.start)
        node_scores = rows.weights * (0.0 if node is None else self.steps[node].implicit_hazard)
        net_scores = np.empty_like(node_net_scores)
        for k, scores in zip(rows.steps, self._iter_scores(rows), strict=True):
            np.matmul(self._matrices.transitions[k], node_net_scores, out=net_scores)
            _add_scaled_columns(rows.whitened, scores - node_scores, net_scores)
            yield k, net_scores
            if self.steps[k].is_node:
                node_scores = scores
                node_net_scores, net_scores = net_scores, node_net_scores

    @cached_property
    def _common_factors(self) -> list[Array]:
        """C for each step: the net scores of unit rows that are always at risk."""
        identity = np.eye(len(self.whitening_matrix), dtype=np.float32)
        residuals = np.full((len(self.steps), len(identity)), np.inf, np.float32)
        ones = np.ones_like(identity[0])
        rows = Rows(slice(0), range(len(self.steps)), identity, residuals, ones, ones)
        return [net.copy() for _, net in self._iter_net_scores(rows, np.zeros_like(identity))]

    def _correct_net_scores(self, k: int, rows: Rows, net_scores: Array) -> Array:
        """Return the net scores of an output, in double precision."""
        return net_scores * self._compute_inflation(k, rows).astype(float)

    def _compute_inflation(self, k: int, rows: Rows) -> Array:
        """Return 1 / (1 - leverage). A row attracts the quantile, which shrinks its own score."""
        near, density = self._compute_density(k, rows)
        near_rows = rows.whitened.take(near, axis=1)
        solved = self._matrices.inverse[k].astype(np.float32) @ near_rows
        leverage = np.einsum("ij,ij->j", near_rows, solved) * density
        leverage *= rows.status[near] + self.steps[k].implicit_hazard
        inflation = np.ones_like(rows.weights)
        inflation[near] = 1 / (1 - np.minimum(np.maximum(leverage, 0), self.max_leverage))
        return inflation

    def _iter_scores(self, rows: Rows) -> Iterator[Array]:
        """Yield the scores at the rows' steps, without the hazard before their previous node."""
        steps = rows.steps
        return iter_scores(
            self.steps[steps.start : steps.stop],
            RiskSet(rows.status, rows.weights),
            lambda k: self.compute_at_risk(steps[k], rows.residuals[k]),
        )

    def _find_previous_node(self, step_index: int) -> int | None:
        return next((k for k in reversed(range(step_index)) if self.steps[k].is_node), None)

    def _split_rows(self, min_block_size: int = _MIN_BLOCK_ROWS) -> list[slice]:
        row_count, column_count = self.exog.shape
        block_size = max(_BLOCK_VALUES // max(column_count, len(self.steps)), min_block_size)
        return list(iter_row_blocks(row_count, block_size))

    def _split_density_rows(self) -> list[slice]:
        row_cost = self.exog.shape[1] ** 2 + _ROW_STEP_COST * (len(self.steps) + 1)
        return self._split_rows(max(_DENSITY_BLOCK_COST // row_cost, _MIN_BLOCK_ROWS))

    def _read_rows(self, rows: Array | slice, steps: range) -> Rows:
        exog = self.exog[rows] if isinstance(rows, slice) else self.exog.take(rows, axis=0)
        residuals = self._compute_residuals(rows, exog[:, : self.coefficients.shape[1]], steps)
        whitened = whiten(exog, self.whitening_matrix)
        return self._build_rows(rows, steps, whitened, residuals)

    def _compute_residuals(self, rows: Array | slice, exog: Array, steps: range) -> Array:
        fitted = self.coefficients[steps.start : steps.stop] / self.outcome_scale @ exog.T
        residuals = np.empty(fitted.shape, np.float32)
        return np.subtract(self.sample.endog[rows] / self.outcome_scale, fitted, out=residuals)

    def _build_rows(
        self, rows: Array | slice, steps: range, whitened: Array, residuals: Array
    ) -> Rows:
        status = self.sample.status[rows].astype(np.float32)
        weights = self.sample.weights[rows].astype(np.float32)
        return Rows(rows, steps, whitened, residuals, status, weights)

    def _compute_density(self, k: int, rows: Rows) -> tuple[Array, Array]:
        """Return the indices of the rows near step k's quantile, and their kernel weights."""
        return self._compute_kernel(k, rows.residuals[k - rows.steps.start], rows)

    def _compute_kernel(self, k: int, residuals: Array, rows: Rows) -> tuple[Array, Array]:
        """Return the indices of the `residuals` near zero, and their kernel weights at step k."""
        width = float(self.density_widths[k] / self.outcome_scale)
        (near,) = (np.abs(residuals) < _KERNEL_RADIUS * width).nonzero()
        return near, compute_normal_density(residuals[near], width) * rows.weights[near]

    def _sum_densities(self, rows: slice) -> tuple[Array, Array]:
        """Return each step's H for the events and for the other `rows`, and the active ranges."""
        step_count = len(self.steps)
        block = self._read_rows(rows, range(step_count))
        sums = np.empty((2, step_count, len(block.whitened), len(block.whitened)), np.float32)
        for k in block.steps:
            near, density = self._compute_density(k, block)
            is_event = block.status[near] > 0
            for total, selected in zip(sums[:, k], (is_event, ~is_event), strict=True):
                scaled = _take_scaled(block.whitened, near[selected], np.sqrt(density[selected]))
                compute_cross_product(scaled, out=total)
        radii = (_KERNEL_RADIUS * self.density_widths / self.outcome_scale).astype(np.float32)[
            :, None
        ]
        counts = np.arange(1, step_count + 1, dtype=np.min_scalar_type(2 * step_count))[:, None]
        starts = step_count - ((block.residuals < radii) * counts[::-1]).max(axis=0, initial=0)
        stops = ((block.residuals > -radii) * counts).max(axis=0, initial=0)
        return sums, np.array([starts, stops])

    @cached_property
    def max_leverage(self) -> float:
        """The bound on a row's leverage in the leave-one-out correction."""
        row_count, column_count = self.exog.shape
        if column_count <= _SPARSE_COLUMNS_PER_ROW[0] * row_count:
            return _MAX_LEVERAGE[0]
        is_sparse = np.count_nonzero(self.exog, axis=0) <= _MAX_SPARSE_FRACTION * row_count
        return float(np.interp(is_sparse.sum() / row_count, _SPARSE_COLUMNS_PER_ROW, _MAX_LEVERAGE))

    @cached_property
    def _matrices(self) -> StepMatrices:
        column_count = self.exog.shape[1]
        events, censored = sums = np.zeros((2, len(self.steps), column_count, column_count))
        active_ranges = []
        for block_sums, block_ranges in map_blocks(self._sum_densities, self._split_density_rows()):
            sums += block_sums
            active_ranges.append(block_ranges)
        all_rows = events + censored
        implicit_hazards = np.reshape([step.implicit_hazard for step in self.steps], (-1, 1, 1))
        inverse = self._invert_jacobians(events + implicit_hazards * all_rows)
        transitions = self._compute_transitions(inverse, all_rows)
        return StepMatrices(inverse, transitions, np.hstack(active_ranges))

    def _invert_jacobians(self, jacobians: Array) -> Array:
        """Return each step's regularized M^-1. It overwrites `jacobians`."""
        column_count = self.exog.shape[1]
        identity = np.eye(column_count)
        mean_eigenvalues = np.trace(jacobians, axis1=1, axis2=2) / column_count
        # A solver holds a diverged fit at a bound, so the data do not move it in that direction.
        for k in np.flatnonzero(self.is_diverged & ~self.is_diverged[:1].any()).tolist():
            change = np.zeros(column_count)
            change[: self.coefficients.shape[1]] = self.coefficients[k] - self.coefficients[0]
            direction = np.linalg.solve(self.whitening_matrix, change)
            jacobians[k] += (
                mean_eigenvalues[k] * np.outer(direction, direction) / (direction @ direction)
            )
        ridges = self.ridge * mean_eigenvalues + 1e-9
        gram = identity if self.gram is None else self.gram + 1e-7 * identity
        return np.linalg.inv(jacobians + ridges[:, None, None] * gram)

    def _compute_transitions(self, inverse: Array, all_rows: Array) -> Array:
        """Return each step's A, from its M^-1 and H."""
        identity = np.eye(self.exog.shape[1])
        transitions = np.empty(inverse.shape, np.float32)
        propagation = np.zeros_like(identity)
        for k, step in enumerate(self.steps):
            transitions[k] = identity - step.hazard * propagation
            propagation = all_rows[k] @ inverse[k] if step.is_node else propagation
        return transitions


def _take_scaled(matrix: Array, columns: Array, factors: Array) -> Array:
    """Return ``matrix[:, columns] * factors``, several times faster than NumPy."""
    selected = np.empty((len(matrix), len(columns)), np.float32)
    _fill_scaled(matrix, columns.view(np.uintp), factors, selected)
    return selected


@compiled
def _fill_scaled(matrix: Array, columns: Array, factors: Array, selected: Array) -> None:
    for j in range(len(matrix)):
        for k in range(len(columns)):
            selected[j, k] = matrix[j, columns[k]] * factors[k]


@compiled
def _add_scaled_columns(matrix: Array, factors: Array, total: Array) -> None:
    """Add ``matrix * factors`` to `total`, without a temporary array."""
    for j in range(len(matrix)):
        for i in range(len(factors)):
            total[j, i] += matrix[j, i] * factors[i]
