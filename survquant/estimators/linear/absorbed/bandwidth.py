"""The bandwidth of a panel, from the spread of its residuals within the units."""

import math
from dataclasses import replace

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.absorbed.panel import Coordinates
from survquant.estimators.linear.absorbed.solver import PanelSolver
from survquant.estimators.linear.bandwidth import DENSITY_WIDTH_MULTIPLIER, BandwidthRule, Spread
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.process.grid import TRAPEZOID_RULE, build_steps

_NORMAL_DIFFERENCE_MEDIAN = 0.954  # of the absolute difference of two standard normal values
_MIN_EVENT_PAIRS = 10  # heuristic: with fewer, the censored rows are used as if they were events
_MAX_PILOT_FITS = 10  # each at least halves the scale
_PILOT_TOLERANCE = 0.3  # in standard errors


def choose_kernel_width(
    solver: PanelSolver, coordinates: Coordinates, outcome: OutcomeDistribution
) -> float:
    """Return the kernel's standard deviation, in the units of the solver's outcome.

    It is the usual rule's width for densities, so that the Jacobian also gives standard errors.
    The residuals are from a median regression of the events, and they are differenced within
    units, because each effect interpolates one of its rows.
    """
    panel = solver.panel
    rule = BandwidthRule.from_outcome(outcome)
    rule = rule._replace(rate=DENSITY_WIDTH_MULTIPLIER * rule.rate)
    is_used = panel.status
    if np.count_nonzero(is_used) - len(panel.sizes) < _MIN_EVENT_PAIRS:
        is_used = np.ones_like(is_used)
    rows = panel.shuffled_rows[is_used[panel.shuffled_rows]]
    is_pair = np.diff(panel.row_units[rows]) == 0
    tie_spacing = float(outcome.tie_spacing.sum()) / np.count_nonzero(panel.status)
    conversion = outcome.scale / coordinates.outcome_scale

    def compute_width(slopes: Array) -> float:
        differences = np.abs(np.diff((panel.endog - panel.exog @ slopes)[rows])[is_pair])
        scale = float(np.median(differences) or differences.mean()) / _NORMAL_DIFFERENCE_MEDIAN
        spread = Spread(max(scale / conversion, rule.min_scale), tie_spacing)
        return conversion * rule.compute_bandwidth(spread)

    median = build_steps(np.array([0.5]), np.empty(0), TRAPEZOID_RULE)
    slopes = coordinates.least_squares
    width = compute_width(slopes)
    previous_width = math.inf
    for _ in range(_MAX_PILOT_FITS):
        if width > previous_width / 2:
            break
        bandwidth = width / solver.kernel.standard_deviation
        pilot = replace(solver, bandwidth=bandwidth, tol=_PILOT_TOLERANCE)
        (slopes,) = pilot.solve_path(median, panel.weights * panel.status, slopes).slopes
        previous_width = width
        width = compute_width(slopes)
    return width
