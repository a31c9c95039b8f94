"""Powell's estimator for two known limits, which needs a linear quantile at its own level only.

As a function of the fitted value f, a row's loss ``rho(y - clip(f, lower, upper))`` is, up to a
constant, ``(f - y)+ - level (f - lower)+ - (1 - level) (f - upper)+``. Smoothing the three kinks
with the kernel removes the smallest local minima, and allows Newton's method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature
from survquant.data.sample import Sample
from survquant.estimators.linear.bandwidth import DENSITY_WIDTH_MULTIPLIER
from survquant.estimators.linear.interval.distribution import Nodes
from survquant.estimators.linear.interval.equation_fit import EquationFit
from survquant.estimators.linear.interval.estimator import TwoSidedEstimator
from survquant.estimators.linear.interval.levels import (
    Quantile,
    compute_direct_influence,
    invert_jacobian,
    stack_solutions,
)
from survquant.estimators.linear.interval.newton import (
    NewtonSolver,
    Solution,
    compute_quantile_densities,
)
from survquant.estimators.linear.interval.node_solution import NodeSolution
from survquant.estimators.linear.interval.rows import Coordinates, Rows
from survquant.estimators.linear.interval.scores import smooth_indicators
from survquant.inference.clusters import RowInfluence

_MIN_KERNEL_MASS = 0.3  # heuristic: bounds the correction of a density next to a limit
# Heuristic: bounds the Hessian below, relative to its value under a linear quantile.
_MIN_CURVATURE_RATIO = 0.25
_MAX_LIMIT = 1e6  # in outcome scales; it replaces an infinite limit, so that the loss is finite
# Heuristics for Levenberg and Marquardt's damping, relative to an uncensored sample's curvature.
_INITIAL_DAMPING = 0.1
_MIN_DAMPING = 1e-3


class _Loss(NamedTuple):
    """Each row's smoothed loss, and its first two derivatives in the fitted value."""

    values: Array
    scores: Array
    curvatures: Array


@dataclass(eq=False, kw_only=True)
class TwoLimitPowellFit(EquationFit):
    """Powell's estimates, which use the nodes only for their starts and bandwidths."""

    method_name = "Powell"

    @staticmethod
    def solve_quantiles(
        rows: Rows, nodes: Nodes, solver: NewtonSolver, starts: Sequence[Quantile]
    ) -> tuple[Array, Array]:
        return stack_solutions(_minimize_loss(rows, solver, start) for start in starts)

    def compute_scores(self, quantile: Quantile) -> Array:
        return _compute_loss(self.coordinates.rows, quantile).scores

    def weigh_rows(self, quantile: Quantile) -> Array:
        rows = self.coordinates.rows
        return _compute_kernel_masses(rows, rows.design @ quantile.coefficients, quantile.width)

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        all_rows = self.coordinates.rows
        quantiles = self.list_quantiles(level_indices)
        inverses = [_invert_hessian(all_rows, quantile) for quantile in quantiles]

        def compute_influence(selection: Array | slice, _: Array) -> Array:
            rows = all_rows.select(selection)
            influences = []
            for quantile, inverse in zip(quantiles, inverses, strict=True):
                scores = _compute_loss(rows, quantile).scores
                densities = _estimate_densities(rows, quantile)
                direct, inflation = compute_direct_influence(rows, inverse, scores, densities)
                influences.append(direct * inflation)
            return np.array(influences)

        return compute_influence

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        solver = self.estimator.build_solver(self.sample.nobs)
        quantiles = self.list_quantiles(level_indices)
        return partial(_refit_weighted, self.coordinates, solver, quantiles)


@dataclass(frozen=True, kw_only=True)
class TwoLimitPowellEstimator(TwoSidedEstimator[TwoLimitPowellFit]):
    """The local minimum that is reached from the nodes' interpolated coefficients."""

    name = "powell"
    fit_class = TwoLimitPowellFit
    supported_censoring = frozenset({CensoringFeature.TWO_LIMITS})

    def fit_prepared(self, sample: Sample, levels: Array) -> TwoLimitPowellFit:
        return self.fit_levels(NodeSolution(sample, self.build_solver(sample.nobs)), levels)

    def fit_levels(self, solution: NodeSolution, levels: Array) -> TwoLimitPowellFit:
        """Fit `levels`, given the nodes."""
        starts = solution.nodes.interpolate_coefficients(levels)
        return TwoLimitPowellFit.from_starts(self, solution, levels, starts, can_converge=True)


def _minimize_loss(rows: Rows, solver: NewtonSolver, start: Quantile) -> Solution:
    """Descend from `start`. Negative eigenvalues of the Hessian count as zero."""
    level = start.level
    tolerance = solver.tol * np.sqrt(solver.row_count * level * (1 - level))
    curvature = solver.row_count * compute_quantile_densities(level, start.scale)
    quantile = start
    loss = _compute_loss(rows, quantile)
    damping = _INITIAL_DAMPING
    for iteration in range(solver.maxiter + 1):
        gradient = rows.weights * loss.scores @ rows.design
        if (converged := np.linalg.norm(gradient) < tolerance) or iteration == solver.maxiter:
            break
        eigenvalues, vectors = np.linalg.eigh(rows.compute_gram(loss.curvatures))
        step = vectors @ (gradient @ vectors / (eigenvalues.clip(0) + damping * curvature))
        candidate = quantile._replace(coefficients=quantile.coefficients - step)
        candidate_loss = _compute_loss(rows, candidate)
        if rows.weights @ (candidate_loss.values - loss.values) < 0:
            quantile = candidate
            loss = candidate_loss
            damping = max(damping / 2, _MIN_DAMPING)
        else:
            damping *= 4
    return Solution(quantile.coefficients[None], bool(converged))


def _compute_loss(rows: Rows, quantile: Quantile) -> _Loss:
    outcomes = np.where(np.isinf(rows.lower), rows.upper, rows.lower)
    kinks = np.array([outcomes, *rows.limits.T.clip(-_MAX_LIMIT, _MAX_LIMIT)])
    distances = rows.design @ quantile.coefficients - kinks
    indicators, densities = smooth_indicators(distances, quantile.width)
    ramps = distances * indicators + quantile.width**2 * densities
    slopes = np.array([1, -quantile.level, quantile.level - 1])
    return _Loss(slopes @ ramps, slopes @ indicators, slopes @ densities)


def _compute_kernel_masses(rows: Rows, fitted: Array, width: float) -> Array:
    """Return the mass between the limits of a kernel at each fitted value."""
    lower, upper = special.ndtr((rows.limits.T - fitted) / width)
    return upper - lower


def _estimate_densities(rows: Rows, quantile: Quantile) -> Array:
    """Return the kernel densities of the uncensored rows that are fitted between their limits."""
    fitted = rows.design @ quantile.coefficients
    width = DENSITY_WIDTH_MULTIPLIER * quantile.width
    densities = smooth_indicators(fitted - rows.lower, width)[1] * (rows.lower == rows.upper)
    densities /= np.maximum(_compute_kernel_masses(rows, fitted, width), _MIN_KERNEL_MASS)
    return densities * _compute_kernel_masses(rows, fitted, quantile.width)


def _invert_hessian(rows: Rows, quantile: Quantile) -> Array:
    """Return the inverse of the smaller of two Hessians, in each of their common directions.

    The one from densities assumes a linear quantile. The loss's own Hessian also has terms for the
    rows fitted at a limit, which have mean zero only under that assumption, and are noisy.
    """
    root = np.linalg.cholesky(invert_jacobian(rows, _estimate_densities(rows, quantile)))
    widened = quantile._replace(width=DENSITY_WIDTH_MULTIPLIER * quantile.width)
    hessian = rows.compute_gram(_compute_loss(rows, widened).curvatures)
    ratios, vectors = np.linalg.eigh(root.T @ hessian @ root)
    directions = root @ vectors
    return directions / ratios.clip(_MIN_CURVATURE_RATIO, 1) @ directions.T


def _refit_weighted(
    coordinates: Coordinates, solver: NewtonSolver, quantiles: list[Quantile], weights: Array
) -> Array:
    """Descend from the fit's minima under each row of `weights`; NaN where that failed."""
    draws = []
    for draw_weights in weights:
        rows = coordinates.rows._replace(weights=draw_weights)
        whitened, is_solved = stack_solutions(_minimize_loss(rows, solver, q) for q in quantiles)
        coefficients = coordinates.unwhiten_coefficients(whitened)
        draws.append(np.where(is_solved[:, None], coefficients, np.nan))
    return np.array(draws)
