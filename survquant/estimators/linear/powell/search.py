"""The search for the minimum of Powell's loss, which is not convex.

As a function of its fitted value, a row's loss falls at the rate q up to its outcome, rises at
1 - q up to its limit, and is constant beyond. Fixing the set of events that are fitted beyond their
limit gives a convex upper bound, which the exact solver minimizes.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.exact_coordinates import ExactCoordinates
from survquant.solvers.estimating_equation import TIE_TOLERANCE, solve_estimating_equation
from survquant.solvers.exact import Vertex

_PERTURBATION_SIZES = (1, 2, 4, 8)  # heuristic, in approximate standard errors


class Minimum(NamedTuple):
    """The minimum of one convex bound."""

    loss: float  # Powell's, not the bound's
    vertex: Vertex
    fitted: Array


class PowellSearch:
    """Minimizes ``sum_i w_i rho_q(y_i - min(limit_i, x_i'b))``, in the solver's coordinates."""

    def __init__(
        self, coordinates: ExactCoordinates, limit: Array, level: float, weights: Array
    ) -> None:
        self.coordinates = coordinates
        self.limit = limit
        self.level = level
        self.weights = weights
        self._events = slice(coordinates.event_count)
        self._target = level * (coordinates.columns @ weights)
        self._visited_bounds: set[bytes] = set()

    def minimize_loss(self, starts: Iterable[Array], restart_count: int) -> Minimum:
        """Descend from each start, and then from perturbations of the best minimum."""
        columns = self.coordinates.columns
        best = None
        for start in starts:
            best = self._minimize_bounds(
                start @ columns, start if best is None else best.vertex, best
            )
        assert best is not None
        residuals = np.abs(self.coordinates.outcome - best.fitted)[self._events]
        standard_error = 1.5 * np.median(residuals) / math.sqrt(columns.shape[1])
        rng = np.random.default_rng(0)  # a fixed seed makes the fit reproducible
        for k, direction in enumerate(rng.standard_normal((restart_count, len(columns)))):
            size = _PERTURBATION_SIZES[k % len(_PERTURBATION_SIZES)] * standard_error
            start = best.vertex.coefficients + size * direction
            best = self._minimize_bounds(start @ columns, best.vertex, best)
        return best

    def fit_ignoring_censoring(self, is_included: Array | bool) -> Array:
        """Return ordinary quantile regression's coefficients on the included rows."""
        columns = self.coordinates.columns
        weights = self.weights * is_included
        target = self.level * (columns @ weights)
        start = np.zeros(len(columns))
        outcome = self.coordinates.outcome
        return solve_estimating_equation(columns, outcome, weights, target, start).coefficients

    def select_informative_rows(self) -> Array:
        """Return the rows whose quantile is probably not censored.

        This is Chernozhukov and Hong's (2002) first step. `fit_ignoring_censoring` on these rows
        is their second, and the descent includes their third.
        """
        columns = self.coordinates.columns
        propensity = columns @ (self.weights * self.coordinates.status) @ columns / columns.shape[1]
        is_likely = propensity > min(self.level, np.quantile(propensity, 0.75))
        if not is_likely.any():
            return ~is_likely
        return propensity >= np.quantile(propensity[is_likely], 0.1)

    def find_diverged(self, minimum: Minimum) -> Array:
        """Return the coefficients that the rows fitted below their limit do not determine."""
        coordinates = self.coordinates
        is_informative = (minimum.fitted < self.limit - TIE_TOLERANCE) & (self.weights > 0)
        informative = coordinates.columns.compress(is_informative, axis=1)
        eigenvalues, vectors = np.linalg.eigh(informative @ informative.T)
        null_space = vectors[:, eigenvalues < 1e-10 * len(self.weights)]
        changes = np.linalg.norm(coordinates.whitening_matrix @ null_space, axis=1)
        return changes > 1e-5 * coordinates.sensitivities

    def _minimize_bounds(
        self, fitted: Array, start: Vertex | Array, best: Minimum | None
    ) -> Minimum:
        """Minimize the bound that is tight at `fitted`, and repeat until a bound recurs."""
        columns = self.coordinates.columns
        outcome = self.coordinates.outcome
        events = self._events
        while True:
            is_below_limit = fitted[events] < self.limit[events] - TIE_TOLERANCE
            key = np.packbits(is_below_limit).tobytes()
            if key in self._visited_bounds and best is not None:
                return best
            self._visited_bounds.add(key)
            slope = self.level * self.weights
            slope[events] += (1 - self.level) * self.weights[events] * is_below_limit
            start = solve_estimating_equation(columns, outcome, slope, self._target, start)
            fitted = start.coefficients @ columns
            residuals = outcome - np.minimum(fitted, self.limit)
            loss = float(self.weights @ (self.level * residuals - np.minimum(residuals, 0)))
            if best is None or loss < best.loss * (1 - 1e-13):
                best = Minimum(loss, start, fitted)
