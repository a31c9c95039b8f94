"""Newton's method for quantile estimating equations, by pseudo-transient continuation.

The Jacobian gets a multiple of the one that uncensored data would have. A large multiple gives a
short step of the EM algorithm, and the multiple shrinks as the equations approach zero.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.distributions import compute_normal_density
from survquant.core.typing import Array

# Heuristics, from the convergence on the designs of benchmarks/interval_coverage.py.
_INITIAL_DAMPING = 0.1
_MIN_DAMPING = 1e-6
_MAX_DAMPING = 10  # after an accepted step
_MAX_STEP = 0.5  # the root mean square change of the fitted values, in scales
_MAX_NORM_GROWTH = 1.5  # a step that increases the equations' norm by more is rejected

# From (levels, terms) coefficients to the equations' sums, and their square Jacobian.
type Equations = Callable[[Array], tuple[Array, Array]]


def compute_quantile_densities(levels: Array | float, scales: Array | float) -> Array:
    """Return the densities at the quantiles `levels` of normal distributions with `scales`."""
    return compute_normal_density(special.ndtri(levels)) / scales


class Solution(NamedTuple):
    """The last iterate."""

    coefficients: Array
    converged: bool


class NewtonSolver(NamedTuple):
    """The settings for equations that are sums over `row_count` whitened rows."""

    row_count: int
    tol: float  # on the equations, in standard deviations of an uncensored sample's
    maxiter: int

    def solve(self, equations: Equations, start: Array, levels: Array, scales: Array) -> Solution:
        """Solve for (levels, terms) coefficients. `scales` are as in `Nodes`."""
        densities = compute_quantile_densities(levels, scales)
        uncensored = np.diag(np.repeat(self.row_count * densities, start.shape[1]))
        precisions = 1 / (self.row_count * levels * (1 - levels) * len(levels))

        def compute_norm(sums: Array) -> float:
            return float(np.sqrt(np.vecdot(sums, sums) @ precisions))

        max_lengths = _MAX_STEP * np.maximum(scales, np.sort(scales)[len(scales) // 2])
        coefficients = start
        sums, jacobian = equations(start)
        norm = compute_norm(sums)
        damping = _INITIAL_DAMPING
        for _ in range(self.maxiter):
            if norm < self.tol:
                break
            step = np.linalg.solve(jacobian + damping * uncensored, sums.ravel())
            step = step.reshape(start.shape)
            excess = (np.sqrt(np.vecdot(step, step)) / max_lengths).max()
            candidate = coefficients - step / max(1, excess)
            new_sums, new_jacobian = equations(candidate)
            new_norm = compute_norm(new_sums)
            if new_norm < norm:
                damping = max(damping * min(new_norm / norm, 0.5), _MIN_DAMPING)
            elif new_norm < _MAX_NORM_GROWTH * norm:
                damping = min(4 * damping + _INITIAL_DAMPING / 10, _MAX_DAMPING)
            else:
                damping = 4 * damping + _INITIAL_DAMPING / 10
                continue
            coefficients, sums, jacobian, norm = candidate, new_sums, new_jacobian, new_norm
        return Solution(coefficients, norm < self.tol)
