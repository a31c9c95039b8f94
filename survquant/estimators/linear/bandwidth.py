"""The bandwidth at each level, from the spread of the residuals near the fitted quantile."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.estimators.linear.outcome import OutcomeDistribution, compute_robust_scale
from survquant.solvers.estimating_equation import TIE_TOLERANCE

# In outcome scales. Residuals with less spread than this are rounding error: the fit is exact.
MIN_RESIDUAL_SCALE = 1e-8
# Densities are estimated at this multiple of the bandwidth; at one, they are too noisy for bands
# to cover. Both constants are heuristics, whose coverage benchmarks/linear_coverage.py measures.
DENSITY_WIDTH_MULTIPLIER = 3.5
_BANDWIDTH_CONSTANT = 0.25
# With this many events in a window, one gap spans half of it by chance with probability 0.0005.
_MIN_EVENTS_FOR_GAP = 16
# Heuristic: a point mass with this fraction on each side of the fit has no isolated residuals.
_MAX_CROSSING_FRACTION = 0.02
_MIN_CONCENTRATION = 4  # heuristic: of tied rows at the fit, to those at the next distance
_MIN_WINDOW_ROWS = 8  # heuristic: on each side of the level
KERNEL_RADIUS = 4  # in kernel widths; the weight beyond is below 0.04% of the maximum
_BIN_COUNT = 1024  # of the histogram that replaces a sort of the residuals
_BLOCK_SIZE = 1024  # heuristic: rows whose bin indices stay in the CPU cache


class Spread(NamedTuple):
    """The dispersion of the residuals near one level, in outcome scales."""

    scale: float  # the standard deviation of a normal distribution with the same density there
    tie_spacing: float = 0.0  # the mean distance between tied outcomes
    spans_gap: bool = False  # whether `scale` includes an empty interval, and needs another fit

    @property
    def size(self) -> float:
        """The larger of the scale and the tie spacing."""
        return max(self.scale, self.tie_spacing)


class BandwidthRule(NamedTuple):
    """The bandwidth is ``rate * scale``, and at least half the spacing of tied outcomes."""

    outcome: OutcomeDistribution
    rate: float
    column_count: int
    min_scale: float

    @classmethod
    def from_outcome(cls, outcome: OutcomeDistribution) -> BandwidthRule:
        """Use He, Pan, Tan and Zhou's rate, ``((p + log n) / n) ** (2 / 5)``."""
        n = outcome.sample.effective_nobs
        p = outcome.sample.exog.shape[1]
        rate = _BANDWIDTH_CONSTANT * ((p + math.log(n)) / n) ** 0.4
        return cls(outcome, rate, p, max(MIN_RESIDUAL_SCALE, outcome.rounding_error))

    def compute_bandwidth(self, spread: Spread) -> float:
        """Return the bandwidth of a kernel with unit variance, in outcome scales."""
        return max(self.rate * spread.scale, spread.tie_spacing / 2)

    def estimate_global_spread(self, residuals: Array) -> Spread:
        """Return the spread of all the residuals, as an initial value."""
        return Spread(max(compute_robust_scale(np.sort(residuals)), self.min_scale))

    def estimate_fit_spread(self, level: float, coefficients: Array) -> Spread:
        """Return the spread near `level` of the residuals from `coefficients`."""
        sample = self.outcome.sample
        residuals = (sample.endog - sample.exog @ coefficients) / self.outcome.scale
        # An exact fit interpolates one row for each coefficient, which can be most of the rows.
        interpolated = np.flatnonzero(np.abs(residuals) < TIE_TOLERANCE)[: self.column_count]
        initial = self.estimate_global_spread(np.delete(residuals, interpolated[: sample.nobs - 1]))
        return self.estimate_local_spread(residuals.astype(np.float32), level, initial)

    def compute_fit_width(self, level: float, coefficients: Array) -> float:
        """Return the bandwidth for the residuals from `coefficients`, in the outcome's units."""
        spread = self.estimate_fit_spread(level, coefficients)
        return self.outcome.scale * self.compute_bandwidth(spread)

    def estimate_local_spread(
        self, residuals: Array, level: float, initial: Spread, fitted_level: float | None = None
    ) -> Spread:
        """Return the spread of the Kaplan-Meier quantiles of float32 `residuals` near `level`.

        Residuals from a lower `fitted_level` are measured around that level: rows with little
        noise are close to every fitted quantile, and the bandwidth must be narrow enough for them.
        """
        sample = self.outcome.sample
        n = sample.effective_nobs
        fitted_level = fitted_level or level
        # Isolated point masses are omitted from the distribution that is measured.
        weights = self._exclude_fitted_ties(residuals, self.compute_bandwidth(initial))
        offset, remainder = self._exclude_point_masses(residuals, weights, fitted_level, level)
        center = (fitted_level - offset) / remainder
        target = (level - offset) / remainder
        # The window of levels shrinks at Hall and Sheather's (1988) rate, but keeps enough rows.
        half_width = min(target, 1 - target) / 2 * min((50 / n) ** (1 / 3), 1)
        half_width = min(max(half_width, max(_MIN_WINDOW_ROWS, self.column_count) / n), 0.4)
        margin = half_width + (remainder < 1) / (n * remainder)
        center = min(max(center, margin), 1 - margin)
        window = np.empty(6)
        _measure_quantile_window(
            residuals,
            sample.status,
            weights,
            self.outcome.tie_spacing,
            initial.size,
            offset + remainder * (center - half_width),
            offset + remainder * max(center + half_width, target),
            window,
        )
        low, high, width, tie_spacing, max_gap, event_weight = window.tolist()
        if not offset <= low < high <= offset + remainder:  # the curve ends before the window
            return initial
        # An empty interval, as next to a point mass, is no measure of the density on either side.
        spans_gap = (
            max_gap > max(width / 2, 3 * tie_spacing) and event_weight >= _MIN_EVENTS_FOR_GAP
        )
        if spans_gap and fitted_level == level:
            width -= max_gap
            spans_gap = False
        scale = width / float(
            special.ndtri((high - offset) / remainder) - special.ndtri((low - offset) / remainder)
        )
        return Spread(max(scale, self.min_scale), tie_spacing, spans_gap)

    def _exclude_fitted_ties(self, residuals: Array, bandwidth: float) -> Array:
        """Return weights with mean one that omit the point masses at one group's fitted quantile.

        Their zero residuals would shrink the bandwidth of the other groups' density estimates.
        """
        weights = self.outcome.sample.weights
        for rows in self.outcome.isolated_point_masses:
            distances = np.abs(residuals[rows]) / (KERNEL_RADIUS * bandwidth)
            tied_rows = rows[distances < 1]
            # A fit that only crosses the value has as many rows in the next interval as in this.
            if len(tied_rows) <= _MIN_CONCENTRATION * (1 + np.sum((distances // 1) == 1)):
                continue
            remaining = weights.copy()
            remaining[tied_rows] = 0
            side_counts = np.bincount(residuals[remaining > 0] < 0, minlength=2)
            if side_counts.min() >= _MIN_WINDOW_ROWS:  # otherwise all groups are at the value
                weights = remaining / remaining.mean()
        return weights

    def _exclude_point_masses(
        self, residuals: Array, weights: Array, low: float, high: float
    ) -> tuple[float, float]:
        """Return the mass of the isolated point masses below the fit, and that of the other rows.

        They are zero and one unless the levels from `low` to `high` lie between the point masses.
        """
        sample = self.outcome.sample
        below = 0.0
        remainder = 1.0
        for rows in self.outcome.isolated_point_masses:
            mass = float(weights[rows].sum()) / sample.nobs
            mass_below = float(weights[rows] @ (residuals[rows] < 0)) / sample.nobs
            if min(mass_below, mass - mass_below) < _MAX_CROSSING_FRACTION * mass:
                below += mass_below
                remainder -= mass
        is_between = below < low and high < below + remainder
        is_measurable = remainder * sample.effective_nobs >= _MIN_EVENTS_FOR_GAP
        return (below, remainder) if is_between and is_measurable else (0.0, 1.0)


@compiled
def _measure_quantile_window(
    residuals: Array,
    status: Array,
    weights: Array,
    tie_spacing: Array,
    scale: float,
    low: float,
    high: float,
    window: Array,
) -> None:
    """Write `low` and `high` as attained, their quantiles' distance, and three window statistics.

    Those are the mean tie spacing, the largest gap between events, and the events' weight.
    The histogram's bins are finest at zero. Quantiles are interpolated between the midpoints of
    the Kaplan-Meier steps, so that they are continuous in the level.
    """
    bins = np.zeros((3, _BIN_COUNT))  # censored weight, event weight and summed spacing
    indices = np.empty(_BLOCK_SIZE, np.uint32)
    half, last, at_risk = np.float32(_BIN_COUNT / 2), np.float32(_BIN_COUNT - 1), 0.0
    for start in range(0, len(residuals), _BLOCK_SIZE):
        first, size = np.uint64(start), np.uint64(min(_BLOCK_SIZE, len(residuals) - start))
        for i in range(size):  # a loop of its own, so that it vectorizes
            bounded = residuals[first + i] / (abs(residuals[first + i]) + np.float32(scale))
            position = bounded * half + (half + np.float32(0.5))
            indices[i] = np.int32(position if position < last else last)
            at_risk += weights[first + i]
        for i in range(size):
            bins[np.uint8(status[first + i]), indices[i]] += weights[first + i]
        for i in range(size if len(tie_spacing) else np.uint64(0)):
            bins[2, indices[i]] += weights[first + i] * tie_spacing[first + i]
    survival, level, value = 1.0, -1.0, 0.0
    low_quantile = high_quantile = event_weight = spacing_sum = max_gap = 0.0
    for k in range(_BIN_COUNT):
        if bins[1, k] > 0:
            jump, count = survival * min(bins[1, k] / at_risk, 1.0), max(bins[1, k], 1.0)
            if 1 - survival + jump > low:
                event_weight, spacing_sum = event_weight + bins[1, k], spacing_sum + bins[2, k]
            for edge in (-0.5, 0.5):  # the bin's first event and its last
                offset = edge * (1 - 1 / count)
                bounded = (max(k, 1) + offset) / (_BIN_COUNT / 2) - 1
                next_level = 1 - survival + jump * (0.5 + offset)
                next_value = scale * bounded / (1 - abs(bounded))
                if level < 0:
                    level = next_level
                    low_quantile = high_quantile = value = next_value
                    low, high = max(low, level), max(high, level)
                slope = (next_value - value) / max(next_level - level, 1e-300)
                if level < low:
                    low_quantile = value + slope * (min(low, next_level) - level)
                if level < high:
                    high_quantile = value + slope * (min(high, next_level) - level)
                if edge < 0 < slope:
                    max_gap = max(max_gap, slope * (min(high, next_level) - max(low, level)))
                level, value = next_level, next_value
            survival -= jump
            if level >= high:
                break
        at_risk -= bins[0, k] + bins[1, k]
    window[0], window[1] = low, min(high, level)
    window[2], window[3] = high_quantile - low_quantile, spacing_sum / max(event_weight, 1e-300)
    window[4], window[5] = max_gap, event_weight
