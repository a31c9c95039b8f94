"""The choice of the nodes and of their bandwidths, which does not depend on the requested levels.

Nodes are equally spaced in ``arcsin(sqrt(level))``, on which scale an empirical distribution
function has a constant variance.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.estimators.linear.interval.distribution import Nodes, RowDistributions
from survquant.estimators.linear.interval.newton import NewtonSolver
from survquant.estimators.linear.interval.node_equations import NodeEquations
from survquant.estimators.linear.interval.pilot import fit_logistic_model
from survquant.estimators.linear.interval.rows import Coordinates, Rows

# Heuristics, whose coverage benchmarks/interval_coverage.py measures. The counts are those of nodes
# over all levels; fewer are used if the bounds cover only some levels.
_MIN_NODE_COUNT = 5
_MAX_NODE_COUNT = 31
_NODE_FACTOR = 1.4
_ROWS_BEYOND_PER_TERM = 5  # finite bounds beyond an outer node
# Nodes times columns. One iteration costs its cube, and its square for each row.
_MAX_UNKNOWN_COUNT = 1500
# Heuristics for the preliminary fits, which only determine the nodes' levels and scales.
_PRELIMINARY_TOLERANCE = 0.3
_MAX_PRELIMINARY_FITS = 5
_MAX_SCALE_CHANGE = 2
_MIN_SCALE_RATIO = 0.1  # to the median over the nodes
_MIN_SCALE = 1e-9  # in outcome scales; a smaller spread is rounding error


def choose_node_count(row_count: float, column_count: int) -> int:
    """Return a count that grows with the cube root of the rows per column.

    The interpolation bias falls with the squared spacing, and so faster than the standard errors.
    """
    if _MIN_NODE_COUNT * column_count > _MAX_UNKNOWN_COUNT:
        raise ValueError(
            f"Interval censoring and two limits allow at most "
            f"{_MAX_UNKNOWN_COUNT // _MIN_NODE_COUNT} coefficients, and the model has "
            f"{column_count:,}: {_MIN_NODE_COUNT} or more levels are solved jointly, in a system "
            f"of at most {_MAX_UNKNOWN_COUNT:,} equations. Use fewer terms or merge categories."
        )
    count = _NODE_FACTOR * (row_count / column_count) ** (1 / 3)
    return max(int(min(count, _MAX_NODE_COUNT, _MAX_UNKNOWN_COUNT / column_count)), _MIN_NODE_COUNT)


def fit_nodes(
    coordinates: Coordinates,
    solver: NewtonSolver,
    node_count: int,
    bandwidth_rate: float,
    compute_min_widths: Callable[[Array, Array], Array],
) -> tuple[Nodes, bool]:
    """Return the solved nodes, and whether they converged.

    `compute_min_widths` returns the smallest kernel widths for nodes' coefficients and scales.
    """
    rows = coordinates.rows
    unit_shift = coordinates.unit_shift

    def build_nodes(levels: Array, coefficients: Array) -> Nodes:
        steps = np.diff(special.ndtri(levels))
        slopes = np.diff(np.sort(coefficients @ unit_shift)) / steps
        slopes = np.maximum(slopes, max(_MIN_SCALE_RATIO * np.median(slopes), _MIN_SCALE))
        # The harmonic mean follows the higher density, next to a gap between two modes.
        scales = 2 / (1 / np.append(slopes[0], slopes) + 1 / np.append(slopes, slopes[-1]))
        widths = np.maximum(bandwidth_rate * scales, compute_min_widths(coefficients, scales))
        gaps = slopes * steps
        return Nodes(levels, coefficients, scales, widths, gaps, bandwidth_rate * gaps)

    def refine_nodes(nodes: Nodes, count: int) -> Nodes:
        levels = _choose_levels(rows, nodes, count)
        return build_nodes(levels, nodes.interpolate_coefficients(levels))

    median, scale = fit_logistic_model(rows)
    logits = np.array([-1.0, 1.0])
    nodes = build_nodes(special.expit(logits), median + np.outer(scale * logits, unit_shift))
    for _ in range(_MAX_PRELIMINARY_FITS):
        start = refine_nodes(nodes, _MIN_NODE_COUNT)
        nodes, _ = NodeEquations(rows, start).solve(solver._replace(tol=_PRELIMINARY_TOLERANCE))
        ratios = np.abs(np.diff(nodes.coefficients @ unit_shift)) / start.mean_gaps
        if 1 / _MAX_SCALE_CHANGE < np.median(ratios) < _MAX_SCALE_CHANGE:
            break
    return NodeEquations(rows, refine_nodes(nodes, node_count)).solve(solver)


def _choose_levels(rows: Rows, nodes: Nodes, count: int) -> Array:
    """Return levels with the spacing of `count` nodes, in the range that has finite bounds."""
    distributions = RowDistributions(rows.design, nodes)
    lower = distributions.evaluate(rows.lower).levels[np.isfinite(rows.lower)]
    upper = distributions.evaluate(rows.upper).levels[np.isfinite(rows.upper)]

    def find_margin(levels: Array) -> float:
        """Return the angle of the level below which a few of `levels` lie."""
        rank = min(_ROWS_BEYOND_PER_TERM * rows.design.shape[1], len(levels) // 10)
        return float(np.arcsin(np.sqrt(np.partition(levels, rank)[rank])))

    spacing = np.pi / 2 / (count + 1)
    margins = np.array([find_margin(lower), find_margin(1 - upper)])
    margins = np.maximum(margins, np.minimum(spacing, (np.pi / 2 - margins[::-1]) / 3))
    # The range is at least one spacing wide, and stays inside (0, 1).
    shortfall = max(margins.sum() + spacing - np.pi / 2, 0)
    margins = np.maximum(margins * (1 - shortfall / margins.sum()), spacing / 10)
    count = max(round((np.pi / 2 - margins.sum()) / spacing) + 1, 3)
    return np.sin(np.linspace(margins[0], np.pi / 2 - margins[1], count)) ** 2
