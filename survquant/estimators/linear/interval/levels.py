"""The estimating equation ``sum_i w_i x_i score_i(x_i'b) = 0`` of one requested level."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.interval.newton import NewtonSolver, Solution
from survquant.estimators.linear.interval.rows import Rows
from survquant.estimators.linear.interval.scores import BoundedRows
from survquant.estimators.linear.process.influence import RIDGE

_MAX_LEVERAGE = 0.9  # heuristic; it bounds the leave-one-out inflation at 10


class Quantile(NamedTuple):
    """A linear quantile, in the coordinates of `Rows`."""

    level: float
    coefficients: Array
    width: float  # the standard deviation of the kernel that smooths an exact row
    scale: float  # as in `Nodes`


class LevelScores:
    """The self-consistent scores of one quantile: the gradient of the expected check loss."""

    def __init__(self, block: BoundedRows, quantile: Quantile, is_widened: bool = False) -> None:
        coefficients = quantile.coefficients
        self._block = block
        self._fitted = block.distributions.evaluate(block.rows.design @ coefficients)
        self._probabilities = block.compute_probabilities(
            self._fitted.levels[:, None], coefficients[None], np.array([quantile.width]), is_widened
        )
        values, level_derivatives, kernel_densities = (array[:, 0] for array in self._probabilities)
        self.scores = values - quantile.level
        self.slopes = level_derivatives * self._fitted.densities + kernel_densities

    def differentiate_in_nodes(self) -> Array:
        """Return the (terms, nodes times terms) derivative of the level's equation."""
        block = self._block
        design = block.rows.design
        slopes = self._probabilities.level_derivatives
        derivative = block.differentiate_bounds(self._probabilities, design)
        derivative += block.sum_derivatives(self._fitted, slopes, design)
        return derivative.reshape(design.shape[1], -1)


def solve_level(block: BoundedRows, solver: NewtonSolver, start: Quantile) -> Solution:
    """Return the root of `LevelScores`, whose coefficients have the shape (1, terms)."""
    rows = block.rows

    def evaluate_equation(coefficients: Array) -> tuple[Array, Array]:
        terms = LevelScores(block, start._replace(coefficients=coefficients[0]))
        return (rows.weights * terms.scores @ rows.design)[None], rows.compute_gram(terms.slopes)

    levels = np.array([start.level])
    return solver.solve(
        evaluate_equation, start.coefficients[None], levels, np.array([start.scale])
    )


def stack_solutions(solutions: Iterable[Solution]) -> tuple[Array, Array]:
    """Return the (levels, terms) coefficients, and whether each level converged."""
    coefficients, converged = zip(*solutions, strict=True)
    return np.concatenate(coefficients), np.array(converged)


def invert_jacobian(rows: Rows, slopes: Array) -> Array:
    """Return the inverse Jacobian. It is large in a direction without rows near the quantile."""
    jacobian = rows.compute_gram(slopes)
    ridge = RIDGE * (np.trace(jacobian) / len(jacobian) or 1)
    return np.linalg.inv(jacobian + ridge * np.eye(len(jacobian)))


def compute_direct_influence(
    rows: Rows, inverse: Array, scores: Array, slopes: Array
) -> tuple[Array, Array]:
    """Return the (terms, rows) influence through `scores`, and each row's 1 / (1 - leverage)."""
    solved = inverse @ rows.design.T
    leverage = np.einsum("ji,ij->i", solved, rows.design) * slopes * rows.weights
    return -solved * (scores * rows.weights), 1 / (1 - leverage.clip(0, _MAX_LEVERAGE))
