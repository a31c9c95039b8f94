"""The accuracy of predicted quantiles of a right-censored outcome.

Outcomes and predictions are truncated at a horizon, beyond which few rows are followed. A row whose
truncated outcome is known gets the inverse probability of that as its weight. The probabilities
come from Kaplan-Meier curves within strata of the prediction, so censoring may depend on it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from survquant.core.arrays import merge_near_ties, split_by_quantiles
from survquant.core.compiled import compiled
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.censoring import Cause, CensoringFeature
from survquant.data.sample import Sample
from survquant.survival.marginal import estimate_censoring_hazard

# Heuristics. Beyond the horizon the weights would exceed ten, and dominate the variance.
_MIN_FOLLOWED_FRACTION = 0.1
_CENSORED_ROWS_PER_STRATUM = 30
_MAX_STRATUM_COUNT = 20
_UNSUPPORTED = frozenset({CensoringFeature.DELAYED_ENTRY, CensoringFeature.INTERVALS})


class Calibration(NamedTuple):
    """The fraction of the outcomes that are at most their prediction."""

    fraction: float
    effective_row_count: float


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """Right-censored outcomes with which to compare predictions."""

    sign: int  # -1 if the times are minus the user's left-censored outcomes
    times: Array  # the end of each row's follow-up
    is_censored: Array
    is_competing: Array  # the outcome is then infinite
    weights: Array
    lower_limit: float  # outcomes at this value may be lower

    @classmethod
    def from_sample(cls, sample: Sample, is_included: Array) -> HeldOutRows:
        """Return some rows of `sample`, whose censoring must be supported."""
        sample = sample.to_right_censored()
        censoring = sample.censoring
        if unsupported := censoring.features & _UNSUPPORTED:
            raise ValueError(f"Predictions cannot be evaluated with {format_list(unsupported)}.")
        limits = censoring.limit_bounds
        lower_limit = -math.inf if limits is None else float(limits.lower[0])
        if limits is not None and (limits.lower != lower_limit).any():
            raise ValueError("Predictions cannot be evaluated with two limits that vary by row.")
        is_competing = np.broadcast_to(censoring.cause == Cause.COMPETING, sample.nobs)
        return cls(
            sign=-1 if sample.is_reflected else 1,
            times=merge_near_ties(sample.endog[is_included]),
            is_censored=(np.isinf(censoring.bounds.upper) & ~is_competing)[is_included],
            is_competing=is_competing[is_included],
            weights=sample.weights[is_included],
            lower_limit=lower_limit,
        )

    @cached_property
    def horizon(self) -> float:
        """The time to which a tenth of the rows are followed; infinite if there is none."""
        times, _, hazard = estimate_censoring_hazard(self.times, ~self.is_censored, self.weights)
        is_late = np.cumprod(1 - hazard) < _MIN_FOLLOWED_FRACTION
        if is_late.any() or self.is_competing.any():
            return float(times[is_late.argmax() if is_late.any() else -1])
        return math.inf

    def compute_null_loss(self, level: float) -> float:
        """Return the pinball loss of the best constant prediction."""
        weights = Comparison(self, np.zeros(len(self.times)), level).outcome_weights
        outcomes = self.sign * self.truncated
        quantile = np.quantile(outcomes, level, weights=weights, method="inverted_cdf")
        return Comparison(self, np.full(len(weights), quantile), level).compute_pinball_loss()

    @cached_property
    def truncated(self) -> Array:
        """The outcome up to the horizon; a lower bound in a row that is censored before it."""
        return np.where(self.is_competing, self.horizon, np.minimum(self.times, self.horizon))


class _Stratum(NamedTuple):
    """Rows with similar predictions, and the Kaplan-Meier curve of their censoring."""

    rows: Array
    times: Array
    survival: Array  # before each time, and after the last

    def get_survival(self, times: Array, side: Literal["left", "right"]) -> Array:
        """Return the probability of being followed up to `times`, or on the "right" beyond them."""
        return self.survival[np.searchsorted(self.times, times, side)]


class Comparison:
    """The `predictions` of the user's outcome at one of its levels, and the outcomes of `rows`."""

    def __init__(self, rows: HeldOutRows, predictions: Array, level: float) -> None:
        self.rows = rows
        self.predictions = predictions
        self.level = level
        self._truncated = (rows.sign * predictions).clip(rows.lower_limit, rows.horizon)
        self._weights = rows.weights / rows.weights.sum()
        self._strata = []
        # Inverse probability weights, which sum to one. They are zero for an unknown outcome.
        self.outcome_weights = np.empty(len(predictions))
        times = np.minimum(rows.times, rows.horizon)
        is_known = ~rows.is_censored | (times == rows.horizon)
        count = int(np.sum(~is_known)) // _CENSORED_ROWS_PER_STRATUM
        codes = split_by_quantiles(predictions, min(max(count, 1), _MAX_STRATUM_COUNT))
        for indices in (np.flatnonzero(codes == code) for code in np.unique(codes)):
            # The last rows keep the remaining mass, as in Efron's redistribution to the right.
            is_kept = is_known[indices] | (times[indices] == times[indices].max())
            weights = self._weights[indices]
            curve = estimate_censoring_hazard(times[indices], is_kept, weights)
            survival = np.cumprod(np.r_[1, 1 - curve.hazard])
            self._strata.append(_Stratum(indices, curve.times, survival))
            self.outcome_weights[indices] = weights * is_kept / survival[curve.time_indices]

    @property
    def is_untruncated(self) -> Array:
        """Whether each prediction is strictly between the lower limit and the horizon."""
        return (self.rows.lower_limit < self._truncated) & (self._truncated < self.rows.horizon)

    def compute_pinball_loss(self) -> float:
        """Return the mean check loss. Its term that is linear in the predictions uses every row."""
        rows = self.rows
        level = self.level if rows.sign > 0 else 1 - self.level
        mean_residual = self.outcome_weights @ rows.truncated - self._weights @ self._truncated
        excess = self.outcome_weights @ (self._truncated - rows.truncated).clip(0)
        return max(float(level * mean_residual + excess), 0.0)

    def compute_calibration(self, is_included: Array | bool = True) -> Calibration:
        """Return the calibration of the predictions that are not truncated."""
        rows = self.rows
        weights = self.outcome_weights.copy()
        for stratum in self._strata:  # a row that is followed beyond its prediction is known too
            later = stratum.rows[rows.times[stratum.rows] > self._truncated[stratum.rows]]
            weights[later] = self._weights[later] / stratum.get_survival(
                self._truncated[later], "right"
            )
        weights *= is_included & self.is_untruncated
        if not (total := weights.sum()):
            return Calibration(math.nan, 0.0)
        fraction = weights @ (rows.sign * rows.truncated <= self.predictions) / total
        return Calibration(float(fraction), float(total**2 / (weights @ weights)))

    def compute_concordance(self) -> float:
        """Return Uno's concordance up to the horizon, in which equal predictions count as half."""
        rows = self.rows
        ranks = np.unique(merge_near_ties(rows.sign * self.predictions), return_inverse=True)[1]
        is_event = ~rows.is_censored & (rows.truncated < rows.horizon)
        event_weights = self.outcome_weights * is_event
        # At a tie, events precede the other rows.
        keys = 2 * np.unique(rows.times, return_inverse=True)[1] + ~is_event
        order = np.argsort(keys)
        sums = np.zeros(2)
        for stratum in self._strata:
            later_weights = np.zeros(len(keys))
            later_weights[stratum.rows] = self._weights[stratum.rows]
            earlier_weights = event_weights / stratum.get_survival(rows.times, "left")
            _add_pairs(order, keys, ranks, earlier_weights, later_weights, sums)
        # An event also precedes, in outcome, every row that had a competing event before it.
        _add_pairs(
            order[::-1].copy(),
            keys,
            ranks,
            event_weights,
            self.outcome_weights * rows.is_competing,
            sums,
        )
        return float(sums[0] / sums[1]) if sums[1] else math.nan


@compiled
def _add_pairs(
    order: Array,
    keys: Array,
    ranks: Array,
    earlier_weights: Array,
    later_weights: Array,
    sums: Array,
) -> None:
    """Add the weights of concordant pairs, and of all pairs with different `keys`, to `sums`."""
    tree = np.zeros(len(ranks) + 1)  # Fenwick's, of the earlier weights by rank
    added_weight, added_count = 0.0, 0
    for row in order:
        while keys[order[added_count]] != keys[row]:
            earlier = order[added_count]
            node = ranks[earlier] + 1
            while node < len(tree) and earlier_weights[earlier]:
                tree[node] += earlier_weights[earlier]
                node += node & -node
            added_weight, added_count = added_weight + earlier_weights[earlier], added_count + 1
        sums[1] += later_weights[row] * added_weight
        for stop in range(ranks[row], ranks[row] + 2):  # the ranks below the row's, and up to it
            node = stop
            while node and later_weights[row]:
                sums[0] += later_weights[row] * tree[node] / 2
                node -= node & -node
