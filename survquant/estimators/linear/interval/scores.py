"""The probability that an outcome is below a quantile, given its bounds, and its derivatives.

With u the row's distribution function, that is ``(level - u(lower)) / (u(upper) - u(lower))``,
clipped to [0, 1]. An exact row has a smoothed indicator instead.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.compiled import compiled
from survquant.core.distributions import compute_normal_density
from survquant.core.typing import Array
from survquant.estimators.linear.bandwidth import DENSITY_WIDTH_MULTIPLIER
from survquant.estimators.linear.interval.distribution import (
    DistributionValues,
    Nodes,
    RowDistributions,
)
from survquant.estimators.linear.interval.rows import Rows

# In kernel widths. A narrower interval is exact at its midpoint, as `BandwidthRule` smooths ties.
MAX_EXACT_LENGTH = 2
# Heuristic: for densities, an interval up to their kernel's width is exact too. With twice that,
# the kernel crosses from narrow brackets to wide ones, and coverage falls from 0.95 to 0.90.
_MAX_WIDENED_LENGTH = DENSITY_WIDTH_MULTIPLIER
_KERNEL_RADIUS = 6  # in kernel widths; the normal tail beyond it is 1e-9
_MIN_MASS = 1e-12  # of an interval; less is rounding error


class Probabilities(NamedTuple):
    """(rows, levels) probabilities of an outcome below the quantile."""

    values: Array
    level_derivatives: Array  # of the intervals that contain the quantile; zero in other rows
    kernel_densities: Array  # the derivatives of exact rows, with respect to the quantile


class BoundedRows:
    """A block of rows, with the distribution function at their bounds."""

    def __init__(self, rows: Rows, nodes: Nodes) -> None:
        self.rows = rows
        self.nodes = nodes
        self.distributions = RowDistributions(rows.design, nodes)
        self._lower = self.distributions.evaluate(rows.lower)
        self._upper = self.distributions.evaluate(rows.upper)
        self._inverse_masses = 1 / np.maximum(self._upper.levels - self._lower.levels, _MIN_MASS)

    def compute_probabilities(
        self, levels: Array, coefficients: Array, widths: Array, is_widened: bool = False
    ) -> Probabilities:
        """Return those of (levels, terms) `coefficients`, whose `levels` may differ by row.

        If `is_widened`, the kernel is the one that estimates densities.
        """
        max_lengths = (_MAX_WIDENED_LENGTH if is_widened else MAX_EXACT_LENGTH) * widths
        widths = widths * (DENSITY_WIDTH_MULTIPLIER if is_widened else 1)
        rows = self.rows
        values = (levels - self._lower.levels[:, None]) * self._inverse_masses[:, None]
        derivatives = ((values > 0) & (values < 1)) * self._inverse_masses[:, None]
        values.clip(0, 1, out=values)
        densities = np.zeros_like(values)
        lengths = rows.upper - rows.lower
        (narrow,) = (lengths <= max_lengths.max()).nonzero()
        if len(narrow):
            is_exact = lengths[narrow, None] <= max_lengths
            midpoints = rows.lower[narrow] + lengths[narrow] / 2
            distances = rows.design[narrow] @ coefficients.T - midpoints[:, None]
            indicators, kernel = smooth_indicators(distances, widths)
            values[narrow] = np.where(is_exact, indicators, values[narrow])
            derivatives[narrow] *= ~is_exact
            densities[narrow] = is_exact * kernel
        return Probabilities(values, derivatives, densities)

    def differentiate_bounds(self, probabilities: Probabilities, factors: Array) -> Array:
        """Return the derivative of ``sum_i w_i P_ik factors_i`` through u(lower) and u(upper).

        Such derivatives in the nodes' coefficients have the shape (levels, factors, nodes, terms).
        """
        upper_slopes = -probabilities.values * probabilities.level_derivatives
        lower_slopes = -upper_slopes - probabilities.level_derivatives
        derivative = self.sum_derivatives(self._lower, lower_slopes, factors)
        return derivative + self.sum_derivatives(self._upper, upper_slopes, factors)

    def sum_derivatives(self, values: DistributionValues, slopes: Array, factors: Array) -> Array:
        """Return the derivative of ``sum_i w_i slopes_ik values_i factors_i`` in the nodes."""
        design = self.rows.design
        shape = (slopes.shape[1], len(self.nodes.levels), factors.shape[1], design.shape[1])
        sums = np.zeros((*shape[:2], shape[2] * shape[3]))
        derivatives = values.derivatives * self.rows.weights[:, None]
        _add_outer_products(values.node_indices, derivatives, slopes, factors, design, sums)
        return sums.reshape(shape).swapaxes(1, 2)

    def sum_products(self, slopes: Array, factors: Array) -> Array:
        """Return ``sum_i w_i slopes_ik factors_i x_i'`` for each k. Zero `slopes` are skipped."""
        design = self.rows.design
        sums = np.zeros((slopes.shape[1], 1, factors.shape[1] * design.shape[1]))
        indices = np.zeros((len(design), 1), np.uint8)
        _add_outer_products(
            indices, self.rows.weights.reshape(-1, 1).copy(), slopes, factors, design, sums
        )
        return sums.reshape(len(sums), -1, design.shape[1])


def smooth_indicators(distances: Array, widths: Array | float) -> tuple[Array, Array]:
    """Return the Gaussian kernel's distribution function and density at `distances`."""
    standardized = distances / widths
    indicators = 1.0 * (standardized > 0)
    densities = np.zeros_like(indicators)
    is_near = np.abs(standardized) < _KERNEL_RADIUS
    near = standardized[is_near]
    indicators[is_near] = special.ndtr(near)
    densities[is_near] = compute_normal_density(near)
    return indicators, densities / widths


@compiled
def _add_outer_products(
    node_indices: Array, derivatives: Array, slopes: Array, left: Array, right: Array, sums: Array
) -> None:
    """Add slopes[i, k] * derivatives[i, s] * outer(left[i], right[i]) to sums[k, node i, s]."""
    left_count, right_count = left.shape[1], right.shape[1]
    product = np.empty(left_count * right_count)
    for i in range(len(slopes)):
        has_product = False
        for k in range(slopes.shape[1] if derivatives[i, 0] != 0 or derivatives[i, -1] != 0 else 0):
            if slopes[i, k] == 0:
                continue
            for a in range(0 if has_product else left_count):
                for b in range(right_count):
                    product[np.uint64(a * right_count + b)] = left[i, a] * right[i, b]
            has_product = True
            for s in range(derivatives.shape[1]):
                factor, node = slopes[i, k] * derivatives[i, s], node_indices[i, s]
                for j in range(len(product)):
                    sums[k, node, j] += factor * product[j]
