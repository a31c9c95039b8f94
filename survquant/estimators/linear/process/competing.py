"""The weights with which rows stay at risk after a competing event (Fine and Gray; Geskus).

A weight is the probability of being under observation at the fitted quantile, divided by that at
the competing event. It falls with the hazard of censoring, and rises with the reverse-time hazard
of delayed entry. Each hazard has a piecewise Cox model. Tied failures and censoring are spread over
the interval that they stand for, and entry follows both.

Times are in outcome scales from the median event, and are binned most finely near zero.
"""

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.survival.cox import (
    CoxModel,
    RiskIntervals,
    accumulate_bins,
    fit_piecewise_cox,
    sum_over_intervals,
)

# Binning biases a weight by less than the hazard in one bin. Heuristics, which keep that far
# below the standard errors at any sample size.
_MIN_BIN_COUNT = 256
_BINS_PER_ROOT_ROW = 6
_SIGNS = np.array([-1, 1], np.float32)  # of the hazards of censoring and entry, in a log weight
_MAX_LOG_WEIGHT = 30  # prevents overflow and subnormal numbers


@dataclass(frozen=True, eq=False)
class CompetingRows:
    """The rows with a competing event, among some of a sample's rows."""

    models: list[CoxModel]  # for each period of censoring and of entry; for the whole sample
    signs: Array  # of each model
    occupied_bins: Array  # those that contain an exit or an entry
    hazards: Array  # (models, bins + 1): the cumulative baseline hazards at the bins' edges
    ranks: Array  # each row's index among the sample's competing rows, or -1
    indices: Array  # of the competing rows, to which the remaining fields refer
    times: Array
    bins: Array
    risks: Array  # (models, rows): the risk scores, with their signs
    initial_hazards: Array  # (models, rows): the cumulative baseline hazards before the event

    @classmethod
    def from_outcome(
        cls,
        outcome: OutcomeDistribution,
        entry: Array | None,
        is_competing: Array,
        covariates: Array,
    ) -> Self:
        """Fit the Cox models on standardized float32 (rows, columns) `covariates`."""
        weights = outcome.sample.weights
        center = outcome.values[len(outcome.values) // 2]
        scale = outcome.scale
        times = (outcome.sample.endog - center) / scale
        bin_count = max(_MIN_BIN_COUNT, int(_BINS_PER_ROOT_ROW * math.sqrt(len(times))))
        exit_bins = _find_bins(times, bin_count)
        entry_bins = np.full(len(times), -1)
        if entry is not None:
            is_delayed = np.isfinite(entry)
            entry_bins[is_delayed] = _find_bins((entry[is_delayed] - center) / scale, bin_count)
        is_censored = outcome.sample.censoring.is_censored
        intervals = _list_risk_intervals(entry_bins, exit_bins, is_censored, bin_count)
        mean = (weights / len(weights)).astype(np.float32) @ covariates
        centered = np.subtract(covariates, mean, order="C")
        is_occupied = np.zeros(bin_count + 1, bool)
        is_occupied[exit_bins] = True
        is_occupied[entry_bins] = True
        indices = np.flatnonzero(is_competing)
        ranks = np.full(len(times), -1)
        ranks[indices] = np.arange(len(indices))
        periods = [fit_piecewise_cox(centered, item, weights) for item in intervals]
        return cls._from_models(
            list(chain.from_iterable(periods)),
            signs=np.repeat(_SIGNS[: len(periods)], list(map(len, periods))),
            occupied_bins=np.flatnonzero(is_occupied[:-1]),
            ranks=ranks,
            indices=indices,
            times=times[indices].astype(np.float32),
            bins=exit_bins[indices],
        )

    @classmethod
    def _from_models(cls, models: list[CoxModel], **fields: Array) -> Self:
        # Each jump is spread to halfway to its neighbors, as the kernel spreads tied outcomes.
        occupied = fields["occupied_bins"]
        knots = np.concatenate(
            [occupied[:1], (occupied[:-1] + 1 + occupied[1:]) / 2, occupied[-1:]]
        )
        knots[-1] += 1
        edges = np.arange(len(models[0].hazard) + 1)
        cumulative = np.array([accumulate_bins(model.hazard) for model in models])
        hazards = [np.interp(edges, knots, np.append(row[occupied], row[-1])) for row in cumulative]
        signs = fields["signs"][:, None]
        # Half of a bin's censoring precedes a failure.
        cumulative[:, :-1] += (signs < 0) * np.array([model.hazard for model in models]) / 2
        return cls(
            models=models,
            hazards=np.array(hazards, np.float32),
            risks=signs * np.array([model.risks[fields["indices"]] for model in models]),
            initial_hazards=cumulative.astype(np.float32).take(fields["bins"], axis=1),
            **fields,
        )

    def refit_weighted(self, weights: Array) -> Self:
        """Return the whole sample's competing rows, with the models fitted under `weights`."""
        return self._from_models(
            [
                CoxModel(model.covariates, model.intervals, weights, model.coefficients)
                for model in self.models
            ],
            signs=self.signs,
            occupied_bins=self.occupied_bins,
            ranks=self.ranks,
            indices=self.indices,
            times=self.times,
            bins=self.bins,
        )

    def select_rows(self, rows: Array | slice) -> Self:
        """Return the competing rows among `rows` of the whole sample."""
        ranks = self.ranks[rows]
        (indices,) = (ranks >= 0).nonzero()
        selected = ranks[indices]
        return replace(
            self,
            ranks=ranks,
            indices=indices,
            times=self.times[selected],
            bins=self.bins[selected],
            risks=self.risks.take(selected, axis=1),
            initial_hazards=self.initial_hazards.take(selected, axis=1),
        )

    def compute_fitted(self, residuals: Array) -> Array:
        """Return the competing rows' fitted quantiles, from the `residuals` of all the rows."""
        return self.times - residuals.take(self.indices)

    def compute_weights(self, fitted: Array) -> Array:
        """Return the competing rows' weights at their `fitted` quantiles; one before the event."""
        logs = np.zeros(len(fitted), np.float32)
        _add_log_weights(self.hazards, self.risks, self.initial_hazards, fitted, logs)
        return np.exp(logs, out=logs)

    def compute_derivatives(
        self, fitted: Array, values: Array, factors: Array, covariates: Array
    ) -> Array:
        """Differentiate the sum of ``values * factors * weights`` over the competing rows.

        `values` is (rows, k), and `covariates` are the rows' in the Cox models. The result is
        (models, bins + columns, k), for each model's baseline hazard and then its coefficients.
        """
        bin_count = self.hazards.shape[1] - 1
        stops = np.maximum(_find_bins(fitted, bin_count) + 1, self.bins)
        all_scaled = factors * self.compute_weights(fitted) * self.risks
        increments = np.maximum(self.hazards.take(stops, axis=1) - self.initial_hazards, 0)
        derivatives = np.empty((len(self.models), bin_count + covariates.shape[1], values.shape[1]))
        for total, scaled, increment in zip(derivatives, all_scaled, increments, strict=True):
            by_bin = sum_over_intervals(values, scaled.astype(float), self.bins, stops, bin_count)
            total[:bin_count] = by_bin[:, :-1]
            total[bin_count:] = (covariates.T * (scaled * increment)) @ values
        return derivatives


def _list_risk_intervals(
    entry_bins: Array, exit_bins: Array, is_censored: Array, bin_count: int
) -> list[RiskIntervals]:
    """Return the intervals for censoring, and for entry if any of `entry_bins` is not -1."""
    is_counted = entry_bins < exit_bins
    starts = entry_bins + 1
    censoring_bins = np.where(is_censored & is_counted, exit_bins, bin_count)
    stops = np.maximum(exit_bins + is_censored, starts)
    failure_bins = np.where(~is_censored & is_counted, exit_bins, bin_count)
    intervals = [RiskIntervals(starts, stops, censoring_bins, bin_count, failure_bins)]
    if (is_delayed := entry_bins >= 0).any():
        event_bins = np.where(is_delayed & is_counted, entry_bins, bin_count)
        intervals.append(RiskIntervals(np.maximum(entry_bins, 0), exit_bins, event_bins, bin_count))
    return intervals


def _find_bins(times: Array, bin_count: int) -> Array:
    positions = (times / (np.abs(times) + 1) + 1) * (bin_count / 2)
    return np.minimum(positions.astype(np.intp), bin_count - 1)


@compiled
def _add_log_weights(
    hazards: Array, risks: Array, initial_hazards: Array, fitted: Array, logs: Array
) -> None:
    """Interpolate the `hazards` at `fitted`, in the bins of `_find_bins`."""
    one, bound = np.float32(1), np.float32(_MAX_LOG_WEIGHT)
    half, last = np.float32((hazards.shape[1] - 1) / 2), np.float32(hazards.shape[1] - 1.001)
    positions = np.empty_like(logs)
    for i in range(len(fitted)):  # a loop of its own, so that it vectorizes
        position = (fitted[i] / (abs(fitted[i]) + one) + one) * half
        positions[i] = position if position < last else last
    for k in range(len(hazards)):
        for i in range(len(fitted)):
            index = np.uint32(positions[i])
            low, high = hazards[k, index], hazards[k, index + np.uint32(1)]
            hazard = low + (positions[i] - np.float32(index)) * (high - low)
            logs[i] += risks[k, i] * max(hazard - initial_hazards[k, i], np.float32(0))
    for i in range(len(fitted)):
        logs[i] = min(max(logs[i], -bound), bound)
