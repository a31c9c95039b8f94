"""The split-panel jackknife (Dhaene and Jochmans, 2015) of the estimating equations.

Each effect is estimated from its unit's T rows. Its noise mixes neighboring levels, so a slope that
varies with the level has a bias of order 1 / T. Half-units have twice that bias, which measures it.
"""

from dataclasses import replace

import numpy as np

from survquant.core.typing import Array
from survquant.estimators.linear.absorbed.panel import Panel

MIN_SPLIT_SIZE = 4  # a smaller unit has no two halves that identify a slope
# Heuristic: with fewer units that can be split, the extrapolation mostly amplifies noise.
MIN_SPLIT_FRACTION = 0.25
# With more rows one split is used instead of three, which halves the time. Standard errors are then
# up to a tenth larger.
_MAX_ROWS_FOR_THREE_SPLITS = 50_000
# The standard deviation that is allowed for the remaining bias: this fraction of the correction,
# plus the slopes' change over this shift of the level divided by T. Heuristics that cover the
# remaining bias under the skewed or autocorrelated errors of benchmarks/fixed_effects.py.
_CORRECTION_ALLOWANCE = 0.55
_LEVEL_SHIFT_ALLOWANCE = 0.25


def compute_split_fraction(panel: Panel) -> float:
    """Return the fraction of the units, each of which adds about the same bias, that are split."""
    return float(np.average(panel.sizes >= MIN_SPLIT_SIZE, weights=panel.unit_weights))


def split_units(panel: Panel) -> Panel:
    """Return a panel with the same total weight, whose units are random halves of these.

    The three splits are orthogonal, and for four rows they are all the possible ones.
    """
    units = panel.row_units
    positions = np.arange(len(units)) - panel.repeat_by_row(panel.starts[:-1])
    positions *= panel.repeat_by_row(panel.sizes >= MIN_SPLIT_SIZE)
    sides = [positions % 2]
    if len(units) <= _MAX_ROWS_FOR_THREE_SPLITS:
        sides += [positions // 2 % 2, (positions + positions // 2) % 2]
    half_codes = [2 * units + side for side in sides]
    indices = np.concatenate([np.argsort(codes, stable=True) for codes in half_codes])
    sizes = np.concatenate([np.bincount(codes) for codes in half_codes])
    halves = panel.select_rows(panel.shuffled_rows[indices], sizes[sizes > 0])
    return replace(halves, weights=halves.weights / len(sides))


def compute_extrapolation_factor(jacobian: Array, half_jacobian: Array, panel: Panel) -> float:
    """Return the c for which ``b + c * (b - b_halves)`` solves the jackknifed equations.

    The halves' equations are flatter in the tails, where the usual c = 1 overshoots. The Jacobians
    are taken to be proportional, which keeps c stable in small samples.
    """
    ratio = min(float(np.trace(half_jacobian) / np.trace(jacobian)), 1.0)
    return ratio / (compute_split_fraction(panel) + 1 - ratio)


def compute_bias_allowance(correction: Array, level_derivative: Array, panel: Panel) -> Array:
    """Return the whitened standard deviation of the bias that remains after `correction`.

    The correction alone is no measure of it: under skewed errors it can vanish near the median.
    """
    shift = _LEVEL_SHIFT_ALLOWANCE / panel.sizes.mean() * level_derivative
    return _CORRECTION_ALLOWANCE * correction + np.copysign(1, correction @ shift) * shift
