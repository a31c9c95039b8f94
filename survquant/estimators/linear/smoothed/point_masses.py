"""The exact estimate where a smoothed quantile lies at a point mass.

Two groups whose quantile is the same tied value have no difference. Smoothing would report one,
because it also measures how far inside the point mass each quantile lies.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from survquant.core.diagnostics import Code
from survquant.core.parallel import limit_blas_threads
from survquant.core.typing import Array
from survquant.estimators.linear.degeneracy import find_point_masses
from survquant.estimators.linear.exact_coordinates import ExactCoordinates
from survquant.estimators.linear.identification import IdentificationStatus
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.peng_huang.solver import ExactProcess
from survquant.estimators.linear.process.exposure import Exposure
from survquant.estimators.linear.process.fit import ProcessFit
from survquant.estimators.linear.process.grid import build_steps
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.solvers.estimating_equation import solve_estimating_equation
from survquant.solvers.exact import OPTIMAL

_ROUNDING_ERROR = 1e-6  # of the projection, in whitened outcome scales


def unsmooth_point_masses[FitType: UnpenalizedFit](
    fit: FitType,
    outcome: OutcomeDistribution,
    solve_exactly: Callable[[ExactCoordinates, list[int]], Array],
) -> FitType:
    """Return `fit` with the unsmoothed estimates in the directions of point masses.

    `solve_exactly` returns the (levels, terms) estimates at some level indices.
    """
    statuses = list(fit.identification.levels)
    indices = [k for k, status in enumerate(statuses) if status.degenerate is not None]
    if not indices:
        return fit
    coordinates = ExactCoordinates(fit.sample, fit.whitening_matrix, outcome.scale)
    with limit_blas_threads():
        estimates = solve_exactly(coordinates, indices)
    solution = fit.solution.copy()
    for k, exact in zip(indices, estimates, strict=True):
        point_masses = find_point_masses(fit.get_level_fit(k), outcome, is_exact=False)
        if point_masses is None or np.isnan(exact).any():
            continue
        change = np.linalg.solve(fit.whitening_matrix, exact - solution[k])
        solution[k] += fit.whitening_matrix @ point_masses.project(change)
        tolerance = _ROUNDING_ERROR * outcome.scale * coordinates.sensitivities
        solution[k] = np.where(np.abs(solution[k] - exact) < tolerance, exact, solution[k])
        statuses[k] = statuses[k]._replace(
            failure=replace(point_masses.diagnostic, code=Code.POINT_MASS)
        )
    return replace(fit, solution=solution, identification=IdentificationStatus(statuses))


def solve_exact_process(
    fit: ProcessFit, coordinates: ExactCoordinates, level_indices: list[int]
) -> Array:
    """Return the unsmoothed process's estimates at some levels, on the grid of `fit`."""
    levels = fit.working_levels[level_indices]
    steps = build_steps(levels, fit.nodes, fit.rule)
    (path,) = ExactProcess(coordinates, steps).solve_steps(fit.sample.weights[None]).coefficients
    return path[np.searchsorted([step.level for step in steps], levels)]


def solve_exact_levels(
    fit: ProcessFit, exposure: Exposure, coordinates: ExactCoordinates, level_indices: list[int]
) -> Array:
    """Return the unsmoothed estimates at some levels, given the smoothed fit's hazards."""
    sample = fit.sample
    outputs = fit.level_steps[level_indices]
    required = fit.find_required_steps(outputs)
    coefficients = fit.path.coefficients[required]
    residuals = ((sample.endog - coefficients @ sample.exog.T) / fit.outcome_scale).astype(
        np.float32
    )
    hazards = exposure.iter_hazards(
        [fit.steps[k] for k in required],
        residuals,
        (fit.path.bandwidths[required] / fit.outcome_scale).tolist(),
        [required.index(k) for k in outputs],
    )
    events = slice(coordinates.event_count)
    columns = np.ascontiguousarray(coordinates.columns[:, events])
    weights = sample.weights[coordinates.order]
    estimates = np.full((len(outputs), len(columns)), np.nan)
    for estimate, k, (expected, _) in zip(estimates, outputs, hazards, strict=True):
        target = coordinates.columns @ (weights * expected[coordinates.order])
        start = coordinates.whiten_coefficients(fit.path.coefficients[k])
        vertex = solve_estimating_equation(
            columns, coordinates.outcome[events], weights[events], target, start
        )
        if vertex.status == OPTIMAL:
            estimate[:] = coordinates.unwhiten_coefficients(vertex.coefficients)
    return estimates
