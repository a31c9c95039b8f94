"""The variance of one Kaplan-Meier or Aalen-Johansen curve, given the weights of its rows.

It is the infinitesimal jackknife: the sum of the squared derivatives of the curve with respect to
the log weight of each row or cluster. For independent rows with equal weights and one cause it is
Greenwood's formula, which differs from the jackknife only under delayed entry.
"""

from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.typing import Array
from survquant.inference.clusters import get_cluster_df, sum_by_cluster
from survquant.inference.two_way import sum_covariance

_INFLUENCE_VALUES_PER_BLOCK = 2**20  # heuristic: it bounds memory at a few arrays of 8 MB


class CurveRows(NamedTuple):
    """The rows that have a positive weight in one curve."""

    entry: Array  # minus infinity for the origin
    exit: Array
    is_event: Array  # of any cause
    is_competing: Array
    weights: Array
    groups: Array | None  # the rows of `Sample.groups`


class _ProductLimit:
    """A curve's terms at each distinct event time. Step k is the curve after k of those times."""

    def __init__(self, rows: CurveRows) -> None:
        self.rows = rows
        self.event_times = np.unique(rows.exit[rows.is_event])
        self.entry_steps = self.find_steps(rows.entry)
        self.exit_steps = self.find_steps(rows.exit)
        events = self._sum_by_step(self.exit_steps, rows.weights * rows.is_event)
        is_of_interest = rows.is_event & ~rows.is_competing
        events_of_interest = self._sum_by_step(self.exit_steps, rows.weights * is_of_interest)
        has_survivors = self._sum_survivors(np.ones(len(rows.weights))) > 0
        survivors = self._sum_survivors(rows.weights).clip(0) * has_survivors
        self.at_risk = survivors + events
        self.hazard = events / self.at_risk
        self.cause_hazard = events_of_interest / self.at_risk
        # An event that empties the risk set ends the curve, so it does not affect later steps.
        self.inverse_survivors = np.divide(1, survivors, np.zeros(len(events)), where=survivors > 0)
        self.survival = np.r_[1, np.cumprod(survivors / self.at_risk)]
        self.incidence = _accumulate(self.survival[:-1] * self.cause_hazard)

    def find_steps(self, times: Array) -> Array:
        """Return the number of event times up to and including each of `times`."""
        return np.searchsorted(self.event_times, times, side="right")

    def compute_greenwood_variances(self) -> Array:
        """Return the variance at every step, for equal weights."""
        terms = self.rows.weights[0] * self.hazard * self.inverse_survivors
        return self.survival**2 * _accumulate(terms)

    def compute_influence(self, steps: Array) -> Array:
        """Return the (rows, steps) derivatives of the incidence F by each row's log weight.

        At each event time s, a row changes F(t) by S(s-) times its change in the cause's hazard,
        minus F(t) - F(s) times its change in the hazard h of any event, divided by 1 - h.
        """
        rows = self.rows
        incidence = self.incidence[steps]
        # The effects of one unit of weight at s on F(t) are offset - slope * F(t).
        cause_offset = np.r_[0, self.survival[:-1] / self.at_risk]
        slope = np.r_[0, self.inverse_survivors]
        offset = slope * self.incidence
        hazard = np.r_[0, self.hazard]
        expected_offset = np.cumsum(cause_offset * np.r_[0, self.cause_hazard] + offset * hazard)
        expected_slope = np.cumsum(slope * hazard)

        exits = self.exit_steps[:, None]
        observed = offset[exits] + cause_offset[exits] * ~rows.is_competing[:, None]
        influence = (observed - slope[exits] * incidence) * (exits <= steps)
        influence *= rows.is_event[:, None]
        starts = np.minimum(self.entry_steps[:, None], steps)
        stops = np.minimum(exits, steps)
        influence -= expected_offset[stops] - expected_offset[starts]
        influence += (expected_slope[stops] - expected_slope[starts]) * incidence
        return influence * rows.weights[:, None]

    def _sum_by_step(self, steps: Array, weights: Array) -> Array:
        return np.bincount(steps, weights, len(self.event_times) + 1)[1:]

    def _sum_survivors(self, weights: Array) -> Array:
        """Return the total of `weights` that is at risk at each event time, without its events."""
        exits = self._sum_by_step(self.exit_steps - self.rows.is_event, weights)
        return np.cumsum((exits - self._sum_by_step(self.entry_steps, weights))[::-1])[::-1]


def compute_curve_variances(rows: CurveRows, times: Array) -> tuple[Array, float]:
    """Return the variances at `times`, and their degrees of freedom; NaN within one cluster."""
    curve = _ProductLimit(rows)
    steps = curve.find_steps(times)
    groups = rows.groups
    if groups is None and np.ptp(rows.weights) == 0 and not rows.is_competing.any():
        return curve.compute_greenwood_variances()[steps], np.inf
    if groups is not None:  # only the curve's own clusters count
        groups = np.apply_along_axis(_renumber_clusters, 0, groups)
    if not (df := get_cluster_df(groups)):
        return np.full(len(times), np.nan), np.nan
    steps, inverse = np.unique(steps, return_inverse=True)
    variances = np.empty(len(steps))
    for block in iter_row_blocks(len(steps), 1 + _INFLUENCE_VALUES_PER_BLOCK // len(rows.weights)):
        sums = sum_by_cluster(curve.compute_influence(steps[block]), groups)
        variances[block] = sum_covariance([sums.T[:, None]], groups).ravel()
    return variances[inverse], df


def _accumulate(terms: Array) -> Array:
    return np.r_[0, np.cumsum(terms)]


def _renumber_clusters(codes: Array) -> Array:
    return np.unique(codes, return_inverse=True)[1]
