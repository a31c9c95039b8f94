"""The estimating equations of the nodes: ``sum_i w_i x_i (P_ik - level_k) + penalties = 0``.

Both penalties vanish relative to the sum as the sample grows. They determine the coefficients in
directions about which the bounds say little, such as between two common cut points.
"""

from functools import cached_property

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.estimators.linear.interval.distribution import Nodes
from survquant.estimators.linear.interval.newton import NewtonSolver
from survquant.estimators.linear.interval.rows import Rows
from survquant.estimators.linear.interval.scores import BoundedRows

# Heuristics, whose coverage benchmarks/interval_coverage.py measures. The first is in rows, for
# each radian of the nodes' spacing: 13 rows with 5 nodes, and 4 with 20. Without the second, about
# 10% of the fits to skewed outcomes do not converge; values from 1 to 20 need as many iterations.
_ROUGHNESS_WEIGHT = 50
_CROSSING_WEIGHT = 5
_MAX_LEVERAGE_RATIO = 10  # heuristic: to the mean leverage, beyond which a row is outlying
_RIDGE = 1e-6  # far below the information of one row, which is about one


class NodeScores(BoundedRows):
    """The terms of a block of rows in the nodes' equations."""

    def __init__(self, rows: Rows, nodes: Nodes, is_widened: bool = False) -> None:
        super().__init__(rows, nodes)
        self.probabilities = self.compute_probabilities(
            nodes.levels, nodes.coefficients, nodes.widths, is_widened
        )
        self._differences = np.diff(np.eye(len(nodes.levels)), axis=0)
        gaps = rows.design @ (self._differences @ nodes.coefficients).T
        # The penalty's score is bounded, and less in an outlying row, which would dominate it.
        leverage = np.einsum("ij,ij->i", rows.design, rows.design) / rows.design.shape[1]
        factors = 1 / np.maximum(leverage / _MAX_LEVERAGE_RATIO, 1)
        self._violations = ((nodes.min_gaps - gaps) / nodes.mean_gaps).clip(0, 1)
        self._crossing_weights = np.outer(factors, _CROSSING_WEIGHT * np.diff(nodes.levels))

    def compute_scores(self) -> Array:
        """Return the (rows, nodes) scores, which include the penalty on crossing quantiles."""
        penalties = self._violations * self._crossing_weights @ self._differences
        return self.probabilities.values - self.nodes.levels - penalties

    def differentiate_probabilities(self, factors: Array) -> Array:
        """Return the derivative of ``sum_i w_i P_ik factors_i``."""
        derivative = self.differentiate_bounds(self.probabilities, factors)
        indices = np.arange(len(derivative))
        densities = self.probabilities.kernel_densities
        derivative[indices, :, indices] += self.sum_products(densities, factors)
        return derivative

    def differentiate_scores(self) -> Array:
        """Return the derivative of ``sum_i w_i scores_ik x_i``, as a square matrix."""
        design = self.rows.design
        derivative = self.differentiate_probabilities(design)
        if (is_active := (self._violations > 0) & (self._violations < 1)).any():
            slopes = is_active * (self._crossing_weights / self.nodes.mean_gaps)
            for k, gram in enumerate(self.sum_products(slopes, design)):
                derivative[k, :, k : k + 2] += gram[:, None] * [[1], [-1]]
                derivative[k + 1, :, k : k + 2] -= gram[:, None] * [[1], [-1]]
        return derivative.reshape(self.nodes.coefficients.size, -1)


class NodeEquations:
    """The equations of some rows, under the constants of `nodes`."""

    def __init__(self, rows: Rows, nodes: Nodes) -> None:
        self.rows = rows
        self.nodes = nodes
        # The penalty is on changes in the slope of the coefficients against the level's logit.
        steps = np.diff(special.logit(nodes.levels))
        changes = np.diff(np.diff(np.eye(len(nodes.levels)), axis=0) / steps[:, None], axis=0)
        weight = _ROUGHNESS_WEIGHT * np.diff(np.arcsin(np.sqrt(nodes.levels[:2])))
        self._roughness = weight * changes.T / nodes.scales[1:-1] @ changes
        self._roughness_jacobian = np.kron(self._roughness, np.eye(rows.design.shape[1]))

    def solve(self, solver: NewtonSolver) -> tuple[Nodes, bool]:
        """Return the solution from the start `nodes`, and whether it converged."""
        nodes = self.nodes
        solution = solver.solve(self._evaluate, nodes.coefficients, nodes.levels, nodes.scales)
        return nodes._replace(coefficients=solution.coefficients), solution.converged

    @cached_property
    def inverse_jacobian(self) -> Array:
        """The inverse of the Jacobian at `nodes`, with the kernel that estimates densities."""
        _, jacobian = self._evaluate(self.nodes.coefficients, is_widened=True)
        return np.linalg.inv(jacobian + _RIDGE * np.eye(len(jacobian)))

    def _evaluate(self, coefficients: Array, is_widened: bool = False) -> tuple[Array, Array]:
        nodes = self.nodes._replace(coefficients=coefficients)
        sums = self._roughness @ coefficients
        jacobian = self._roughness_jacobian.copy()
        for rows in self.rows.split():
            block = NodeScores(rows, nodes, is_widened)
            sums += block.compute_scores().T * rows.weights @ rows.design
            jacobian += block.differentiate_scores()
        return sums, jacobian


def multiply_scores(scores: Array, rows: Rows) -> Array:
    """Return the weighted terms of the equations, (nodes times terms, rows)."""
    weighted = np.ascontiguousarray(scores.T * rows.weights)
    return (weighted[:, None] * np.ascontiguousarray(rows.design.T)).reshape(-1, len(scores))
