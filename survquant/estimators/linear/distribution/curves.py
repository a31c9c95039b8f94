"""Conditional distribution functions, whose logits are linear between each row's knots."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.estimators.linear.distribution.tail import Tail

_OUTER_LOGIT_DISTANCE = 25.0  # of the two outer knots, beyond which the probability is below 1e-8
_SLOPE_LOGIT_RANGE = 1.5  # heuristic: a slope from closer quantiles is too noisy to extrapolate
_MAX_TAIL_LOGIT = 20.0  # keeps the logit finite after a life table's last event
# Heuristics: the largest probabilities that are extrapolated below the knots and beyond follow-up.
# The first is the highest level at which a process with delayed entry starts from such a tail.
_MAX_LOWER_EXTRAPOLATION = 0.2501
_MAX_UPPER_EXTRAPOLATION = 0.0501


class KnotMap(NamedTuple):
    """The affine map from a row's sorted quantiles to its knots.

    The knots are an extrapolated one, the fitted quantiles, the tail's, and an extrapolated one.
    """

    matrix: Array  # (knots, levels)
    offsets: Array
    logits: Array  # of the distribution function at the knots
    follow_up_end: float

    @classmethod
    def from_levels(cls, levels: Array, tail: Tail) -> Self:
        """Build the map for ascending `levels`."""
        logits = special.logit(levels)
        identity = np.eye(len(levels))
        survival = (1 - levels[-1]) * np.exp(-np.cumsum(tail.hazards))
        inner = np.r_[logits, np.minimum(-special.logit(survival), _MAX_TAIL_LOGIT)]
        # Above its end a tail keeps its mean slope, which is zero if it has no events.
        last_row = identity[-1]
        last_offset = tail.ends.max(initial=0)
        last_logit = inner[-1]
        if tail.hazards.any():
            last_offset *= 1 + _OUTER_LOGIT_DISTANCE / (inner[-1] - logits[-1])
            last_logit += _OUTER_LOGIT_DISTANCE
        elif not len(tail.ends) and len(levels) > 1:
            last_row = _extrapolate_quantile(logits, -1)
            last_logit += _OUTER_LOGIT_DISTANCE
        tail_rows = identity[[-1] * len(survival)]
        return cls(
            matrix=np.vstack([_extrapolate_quantile(logits, 0), identity, tail_rows, last_row]),
            offsets=np.r_[np.zeros(1 + len(levels)), tail.ends, last_offset],
            logits=np.r_[inner[0] - _OUTER_LOGIT_DISTANCE, inner, last_logit],
            follow_up_end=tail.follow_up_end,
        )

    def build_curves(self, quantiles: Array) -> Curves:
        """Return the curves of the sorted (rows, levels) `quantiles`."""
        return Curves(self, quantiles @ self.matrix.T + self.offsets)


class Derivatives(NamedTuple):
    """The derivatives of a weighted sum of distribution functions, at each of some values."""

    density: Array  # (values,)
    coefficients: Array  # (values, levels, terms)
    hazards: Array  # (values, the tail's intervals)


class Curves(NamedTuple):
    """The distribution functions of some rows that share their levels and their tail."""

    knot_map: KnotMap
    knots: Array  # (rows, knots)

    def compute_probabilities(self, values: Array) -> Array:
        """Return the (rows, values) probabilities of at most each value."""
        return 1 / (1 + np.exp(-self._interpolate(self.knot_map.logits, values)))

    def compute_row_probabilities(self, values: Array) -> Array:
        """Return the (rows, 1) probabilities of at most each row's own value, finite or not."""
        is_finite = np.isfinite(values)[:, None]
        shifted = self._replace(knots=self.knots - np.where(is_finite, values[:, None], 0))
        return np.where(is_finite, shifted.compute_probabilities(np.zeros(1)), values[:, None] > 0)

    def compute_unidentified_mass(self, values: Array) -> Array:
        """Return the (rows, values) probability that may lie on either side of each value.

        A tail is continued for at most its own length, and not beyond its rows' follow-up.
        """
        knot_map = self.knot_map
        last = self.knots[:, -2]
        ends = np.maximum(last, np.minimum(last + knot_map.offsets[-2], knot_map.follow_up_end))
        above = 1 - self.compute_row_probabilities(ends)
        mass = above * (above > _MAX_UPPER_EXTRAPOLATION) * (values > ends[:, None])
        if (below := special.expit(knot_map.logits[1])) > _MAX_LOWER_EXTRAPOLATION:
            mass += below * (values < self.knots[:, 1, None])
        return np.asarray(mass)

    def compute_derivatives(self, values: Array, weights: Array, exog: Array) -> Derivatives:
        """Differentiate ``weights @ compute_probabilities(values)``."""
        matrix, _, logits, _ = self.knot_map
        row_count, knot_count = self.knots.shape
        indices = np.arange(knot_count, dtype=float)
        positions = self._interpolate(indices, values)
        probabilities = self.compute_probabilities(values)
        logit_derivatives = weights[:, None] * probabilities * (1 - probabilities)
        # The slope is measured over three segments, because adjacent quantiles can nearly cross.
        segments = np.minimum(positions.astype(int), knot_count - 2)
        low = np.maximum(segments - 1, np.minimum(segments, 1))
        high = np.minimum(segments + 2, np.maximum(segments + 1, knot_count - 2))
        rows = np.arange(row_count)[:, None]
        widths = self.knots[rows, high] - self.knots[rows, low]
        min_width = 1e-6 * np.mean(self.knots[:, -2] - self.knots[:, 1]) or np.inf
        densities = logit_derivatives * (logits[high] - logits[low]) / np.maximum(widths, min_width)

        def sum_by_knot(row_values: Array) -> Array:
            """Share (rows, values) terms between each segment's two knots, and sum the rows."""
            cells = (segments + knot_count * np.arange(len(values))).ravel()
            upper = row_values * (positions - segments)
            size = knot_count * len(values)
            sums = np.bincount(cells, (row_values - upper).ravel(), size)
            return (sums + np.bincount(cells + 1, upper.ravel(), size)).reshape(len(values), -1)

        by_knot = np.stack([sum_by_knot(densities * column[:, None]) for column in exog.T], axis=2)
        # An interval's hazard raises the logit at each later knot by one over the knot's level.
        by_hazard = sum_by_knot(logit_derivatives) / special.expit(logits)
        by_hazard = np.cumsum(by_hazard[:, ::-1], axis=1)[:, ::-1]
        return Derivatives(
            densities.sum(axis=0), -matrix.T @ by_knot, by_hazard[:, 1 + matrix.shape[1] : -1]
        )

    def _interpolate(self, ordinates: Array, values: Array) -> Array:
        result = np.empty((len(self.knots), len(values)))
        _fill_interpolated(self.knots, ordinates, np.array(values, float), result)
        return result


def _extrapolate_quantile(logits: Array, end: int) -> Array:
    """Return the weights of the quantiles in an outer knot, beyond the level at the index `end`."""
    distances = np.abs(logits - logits[end])
    other = np.argmin(np.where(distances > 0, np.abs(distances - _SLOPE_LOGIT_RANGE), np.inf))
    identity = np.eye(len(logits))
    factor = _OUTER_LOGIT_DISTANCE / (distances[other] or np.inf)
    return np.asarray(identity[end] + factor * (identity[end] - identity[other]))


@compiled
def _fill_interpolated(knots: Array, ordinates: Array, values: Array, result: Array) -> None:
    """Write ``np.interp(values, knots[i], ordinates)`` to each row i; fastest for sorted values."""
    last = len(ordinates) - 2
    for i in range(len(knots)):
        k = 0
        for j in range(len(values)):
            while k < last and knots[i, k + 1] <= values[j]:
                k += 1
            while k > 0 and knots[i, k] > values[j]:
                k -= 1
            low, high = knots[i, k], knots[i, k + 1]
            if values[j] >= high:
                result[i, j] = ordinates[k + 1]
            elif values[j] <= low:
                result[i, j] = ordinates[k]
            else:
                fraction = (values[j] - low) / (high - low)
                result[i, j] = ordinates[k] + fraction * (ordinates[k + 1] - ordinates[k])
