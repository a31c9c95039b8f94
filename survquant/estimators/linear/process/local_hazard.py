"""The bandwidth under delayed entry and competing risks, from the hazard near the fitted quantile.

Unlike a Kaplan-Meier curve, it does not depend on the small risk sets of the earliest entries.
"""

import numpy as np
from scipy import special

from survquant.core.compiled import compiled
from survquant.core.distributions import compute_normal_density
from survquant.core.typing import Array
from survquant.estimators.linear.bandwidth import BandwidthRule, Spread
from survquant.estimators.linear.process.exposure import Exposure

_MIN_WINDOW_EVENTS = 16  # as in `BandwidthRule`, and at least two for each column
_MIN_FRACTION_ABOVE = 0.25  # heuristic: of the events in a usable window
# Heuristics of the search for a window: the accepted ratios of its events to their intended number,
# the largest change of its radius in one pass, and the number of passes.
_COUNT_RATIOS = (0.8, 1.6)
_MAX_RADIUS_FACTOR = 8
_MAX_PASSES = 12


class LocalHazard:
    """Estimates the spread from the float32 residuals of a whole sample, in outcome scales."""

    def __init__(self, rule: BandwidthRule, exposure: Exposure, bandwidth: float | None = None):
        self.rule = rule
        self.exposure = exposure
        self.bandwidth = bandwidth  # the user's
        self._weights = weights = rule.outcome.sample.weights.astype(np.float32)
        event_count = int(np.count_nonzero(exposure.is_regular_event))
        self._min_count = min(max(_MIN_WINDOW_EVENTS, 2 * rule.column_count), event_count / 2)
        durations = exposure.durations
        self._rows = (
            weights,
            exposure.is_regular_event.astype(np.float32),
            exposure.mask,
            np.full(len(weights), np.inf, np.float32) if durations is None else durations,
            rule.outcome.tie_spacing,
        )

    def compute_bandwidth(self, spread: Spread) -> float:
        """Return the bandwidth of the exposure's kernel."""
        deviation = self.exposure.kernel.standard_deviation
        return self.bandwidth or self.rule.compute_bandwidth(spread) / deviation

    def estimate_spread(
        self, residuals: Array, level: float, initial: Spread, fitted_level: float | None = None
    ) -> Spread:
        """Return the spread near zero of the `residuals`, or `initial` if it cannot be measured.

        They are those at `fitted_level`, by default `level`.
        """
        level = fitted_level or level
        sample = self.rule.outcome.sample
        # The window of levels is that of `BandwidthRule.estimate_local_spread`.
        width = min(level, 1 - level) * min((50 / sample.effective_nobs) ** (1 / 3), 1)
        min_count = self._min_count
        normal_density = float(compute_normal_density(special.ndtri(level)))
        excess_weight = 0.0  # of the competing rows at the fitted quantile, over a weight of one
        if (competing := self.exposure.competing) is not None:
            weights = competing.compute_weights(competing.compute_fitted(residuals))
            excess_weight = float((weights - 1) @ self._weights.take(competing.indices))
        radius = initial.size * max(width, min_count / sample.nobs) / (2 * normal_density)
        window = np.empty(5)
        for _ in range(_MAX_PASSES):
            _measure_window(residuals, *self._rows, radius, window)
            count, count_above, event_weight, spacing_sum, time_at_risk = window.tolist()
            time_at_risk += 2 * radius * excess_weight
            tie_spacing = spacing_sum / max(count, 1)
            ratio = count / max(width * time_at_risk / (2 * radius * (1 - level)), min_count)
            min_radius = max(tie_spacing, self.rule.min_scale)
            is_narrow = ratio < _COUNT_RATIOS[0] or radius < min_radius
            if not is_narrow and (ratio < _COUNT_RATIOS[1] or radius <= 2 * min_radius):
                break
            radius /= min(max(ratio, 1 / _MAX_RADIUS_FACTOR), _MAX_RADIUS_FACTOR)
            radius = max(radius, 1.5 * min_radius)
        # Events on one side only mark the end of follow-up, or the gap next to a point mass.
        if count < min_count / 2 or not _MIN_FRACTION_ABOVE * count <= count_above < count:
            return initial._replace(tie_spacing=tie_spacing)
        scale = normal_density * time_at_risk / (event_weight * (1 - level))
        return Spread(max(scale, self.rule.min_scale), tie_spacing)


@compiled
def _measure_window(
    residuals: Array,
    weights: Array,
    events: Array,
    mask: Array,
    durations: Array,
    tie_spacing: Array,
    radius: float,
    window: Array,
) -> None:
    """Write sums over the residuals within `radius` of zero.

    They are the number of events, the number above zero, their weight, their tie spacings, and the
    weighted time at risk of all the rows. A row stays at risk after a competing event.
    """
    bound, zero = np.float32(radius), np.float32(0)
    count = count_above = event_weight = spacing_sum = time_at_risk = zero
    for i in range(len(residuals)):
        residual = residuals[i]
        event = events[i] if abs(residual) < bound else zero
        count += event
        count_above += event if residual > zero else zero
        event_weight += event * weights[i]
        stop = min(max(residual, -bound), bound) if mask[i] > zero else bound
        time_at_risk += weights[i] * (stop - min(max(residual - durations[i], -bound), bound))
    for i in range(len(tie_spacing)):
        spacing_sum += events[i] * tie_spacing[i] if abs(residuals[i]) < bound else zero
    window[0], window[1], window[2] = count, count_above, event_weight
    window[3], window[4] = spacing_sum, time_at_risk
