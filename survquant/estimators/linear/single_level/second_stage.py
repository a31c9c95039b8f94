"""The weighted quantile regressions that follow the first stage."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.exact_coordinates import ExactCoordinates
from survquant.estimators.linear.single_level.first_stage import FirstStage, PilotFits
from survquant.estimators.linear.smoothed.solver import SmoothSolver
from survquant.solvers.estimating_equation import solve_estimating_equation


class SecondStage(NamedTuple):
    """The solutions for each draw of the weights."""

    coefficients: Array  # (draws, levels, terms), like `diverged`
    diverged: Array
    converged: Array  # (draws, levels)


def solve_smoothed(
    first_stage: FirstStage, solver: SmoothSolver, starts: Array, weights: Array, paths: Array
) -> SecondStage:
    """Solve each level under (draws, rows) `weights`, given each draw's first stage in `paths`."""
    retained_mass = np.array([first_stage.compute_retained_mass(path) for path in paths])
    whitened = np.empty((len(weights), *starts.shape))
    converged = np.empty(whitened.shape[:2], bool)
    for k, level in enumerate(first_stage.levels.tolist()):
        level_weights = (weights * first_stage.follow_up_weights[k]).astype(np.float32)
        slopes = level_weights * retained_mass[:, k]
        bandwidth = first_stage.bandwidths[first_stage.outputs[k]] / solver.outcome_scale
        start = solver.whiten_coefficients(starts[k])
        state = solver.solve_weighted(level, slopes, level * level_weights, start, bandwidth)
        whitened[:, k] = state.coefficients
        converged[:, k] = state.converged
    coefficients = solver.unwhiten_coefficients(whitened)
    return SecondStage(coefficients, solver.find_diverged(whitened), converged)


def solve_sample(pilots: PilotFits, solver: SmoothSolver) -> SecondStage:
    """Solve every level under the sample's own weights, without a dimension for draws."""
    process = pilots.process
    # The added columns are orthogonal to the sample's, so these starts are the projections.
    starts = process.solution[:, : len(solver.origin)] if pilots.linear is None else pilots.linear
    result = SecondStage(starts.copy(), np.zeros(starts.shape, bool), process.converged.copy())
    if solved := np.flatnonzero(np.isfinite(starts[:, 0])).tolist():
        first_stage = FirstStage(pilots, solved)
        weights = process.sample.weights[None]
        paths = first_stage.coefficients[None]
        draw = solve_smoothed(first_stage, solver, starts[solved], weights, paths)
        result.coefficients[solved] = draw.coefficients[0]
        result.diverged[solved] = draw.diverged[0]
        result.converged[solved] &= draw.converged[0]
    return result


def refit_stages(
    first_stage: FirstStage,
    refit_process: Callable[[Array], Array],
    solver: SmoothSolver,
    solution: Array,
    is_identified: Array,
    weights: Array,
) -> Array:
    """Return (draws, levels, terms) coefficients under `weights`, with NaN where a draw failed."""
    paths = refit_process(weights)
    is_missing = np.isnan(paths)
    paths = np.where(is_missing, first_stage.coefficients, paths)
    result = solve_smoothed(first_stage, solver, solution, weights, paths)
    has_failed = ~result.converged | is_missing[:, first_stage.outputs, 0]
    is_failed = result.diverged & is_identified | has_failed[..., None]
    return np.where(is_failed, np.nan, result.coefficients)


def solve_exactly(
    pilots: PilotFits, coordinates: ExactCoordinates, level_indices: list[int]
) -> Array:
    """Return the unsmoothed (levels, terms) coefficients."""
    process = pilots.process
    first_stage = FirstStage(pilots, level_indices)
    weights = (process.sample.weights * first_stage.follow_up_weights)[:, coordinates.order]
    masses = first_stage.compute_retained_mass(first_stage.coefficients)[:, coordinates.order]
    starts = process.solution[level_indices, : len(coordinates.columns)]
    vertices = [
        solve_estimating_equation(
            coordinates.columns,
            coordinates.outcome,
            weights[k] * masses[k],
            level * coordinates.columns @ weights[k],
            coordinates.whiten_coefficients(starts[k]),
        )
        for k, level in enumerate(first_stage.levels)
    ]
    return coordinates.unwhiten_coefficients(np.array([vertex.coefficients for vertex in vertices]))
