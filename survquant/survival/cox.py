"""A Cox model on binned times, with its influence function. No step sorts the rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.arrays import iter_row_blocks
from survquant.core.compiled import compiled
from survquant.core.typing import Array

# A standard normal prior on each standardized coefficient. It keeps the estimate finite if a
# category has no events, and is negligible beside the information of a few dozen events.
_RIDGE = 1.0
_TOLERANCE = 0.01  # of the squared Newton step, in standard errors
_MAX_ITERATIONS = 50
_MAX_LOG_RISK = 15  # bounds the risk score of a row with outlying covariates
# Haldane's correction, in rows. It keeps the hazard finite in a bin where every row has an event.
_CONTINUITY_CORRECTION = 0.5
# Heuristics of the search for a change point. The p-value is pointwise, and gives the maximum over
# the bins a size of about 0.2%. Each side needs a fraction of the events, and a number per column.
_CHANGE_POINT_P_VALUE = 1e-4
_MIN_PERIOD_FRACTION = 0.1
_MIN_PERIOD_EVENTS_PER_COLUMN = 5
_MAX_SPLIT_DEPTH = 3


class RiskIntervals(NamedTuple):
    """The bins in which each row is at risk, from `starts` up to but not including `stops`."""

    starts: Array
    stops: Array
    event_bins: Array  # `bin_count` for a row without an event
    bin_count: int
    # Where a row leaves for another reason, and counts as half at risk (the actuarial convention).
    # It is `stops` or `bin_count`, and the partial likelihood ignores it.
    withdrawal_bins: Array | None = None

    def sum_at_risk(self, factors: Array) -> Array:
        """Return each bin's sum of `factors` over the rows at risk."""
        size = self.bin_count + 1
        changes = np.bincount(self.starts, factors, size) - np.bincount(self.stops, factors, size)
        return changes.cumsum()[:-1]

    def sum_events(self, factors: Array) -> Array:
        """Return each bin's sum of `factors` over its events."""
        return np.bincount(self.event_bins, factors, self.bin_count + 1)[:-1]

    def sum_withdrawals(self, factors: Array) -> Array | float:
        """Return each bin's sum of `factors` over its withdrawals."""
        if self.withdrawal_bins is None:
            return 0.0
        return np.bincount(self.withdrawal_bins, factors, self.bin_count + 1)[:-1]

    def restrict_bins(self, start: int, stop: int) -> RiskIntervals:
        """Return the intervals' intersections with the bins from `start` up to `stop`."""

        def mask_bins(bins: Array) -> Array:
            return np.where((start <= bins) & (bins < stop), bins, self.bin_count)

        return RiskIntervals(
            self.starts.clip(start, stop),
            self.stops.clip(start, stop),
            mask_bins(self.event_bins),
            self.bin_count,
            None if self.withdrawal_bins is None else mask_bins(self.withdrawal_bins),
        )


class _Evaluation(NamedTuple):
    """The partial likelihood at some coefficients."""

    loss: float
    risks: Array
    totals: Array  # each bin's weighted sum of the risk scores at risk
    means: Array  # (bins, columns): the covariates' means under those weights
    gradient: Array


class CoxModel:
    """Breslow's partial likelihood for standardized float32 (rows, columns) covariates.

    `weights` have a mean of about one. `start` holds initial coefficients.
    """

    def __init__(
        self,
        covariates: Array,
        intervals: RiskIntervals,
        weights: Array,
        start: Array | None = None,
    ) -> None:
        self.covariates = covariates
        self.intervals = intervals
        self.weights = weights
        self._event_totals = intervals.sum_events(weights)
        # A bin in which every row at risk has an event, as at the end of follow-up, says nothing
        # about the coefficients, but Breslow's approximation would shrink them.
        survivors = intervals.sum_at_risk(weights) - self._event_totals
        self._is_informative = survivors > 1e-6
        self._counts = self._event_totals * self._is_informative
        is_counted = np.append(self._is_informative, False)[intervals.event_bins]
        self._event_sums = (weights * is_counted).astype(np.float32) @ covariates
        self.coefficients = np.zeros(covariates.shape[1]) if start is None else start
        self._maximize_likelihood()
        self.risks = self._evaluation.risks
        # The baseline hazard is the log of the product-limit estimate. Ties would bias Breslow's.
        weighted_risks = weights * self.risks
        failing = intervals.sum_events(weighted_risks)
        self._survivors = np.maximum(self._evaluation.totals - failing, 0) + _CONTINUITY_CORRECTION
        self._survivors += intervals.sum_withdrawals(weighted_risks) / 2
        inverse_risks = self._event_totals / np.maximum(failing, 1e-300)
        self.hazard = np.log1p(failing / self._survivors) * inverse_risks

    def build_influence(self, hazard_derivatives: Array, derivatives: Array) -> CoxInfluence:
        """Return the influence on k functions of the model, given their partial derivatives.

        Those are (bins, k) for `hazard`, and (columns, k) for the coefficients.
        """
        totals = self._evaluation.totals
        means = self._evaluation.means
        loadings = np.linalg.solve(
            self._information, derivatives - (means.T * self.hazard) @ hazard_derivatives
        )
        jumps = self._event_totals / totals
        integrands = hazard_derivatives / self._survivors[:, None]
        integrands -= self._is_informative[:, None] * (means @ loadings)
        return CoxInfluence(
            self,
            loadings.astype(np.float32),
            np.vstack([integrands, np.zeros(loadings.shape[1])], dtype=np.float32),
            accumulate_bins(integrands * jumps[:, None]).astype(np.float32),
        )

    @cached_property
    def martingale_residuals(self) -> Array:
        """Each row's residual over the bins that the partial likelihood uses."""
        is_counted = np.append(self._is_informative, False)[self.intervals.event_bins]
        return is_counted - self._compute_expected_events(self._evaluation)

    def find_change_point(self) -> int | None:
        """Return the bin at which the coefficients change, or None for proportional hazards.

        It maximizes the score statistic of the cumulative Schoenfeld residuals, with Grambsch and
        Therneau's approximation of their variance.
        """
        column_count = len(self.coefficients)
        counts = accumulate_bins(self._counts)
        min_count = max(
            _MIN_PERIOD_FRACTION * counts[-1], _MIN_PERIOD_EVENTS_PER_COLUMN * column_count
        )
        (candidates,) = (np.minimum(counts, counts[-1] - counts) >= min_count).nonzero()
        if not len(candidates):
            return None
        bin_count = self.intervals.bin_count
        (rows,) = (self.intervals.event_bins < bin_count).nonzero()
        bins = self.intervals.event_bins.take(rows)
        sums = sum_over_intervals(
            self.covariates.take(rows, axis=0), self.weights.take(rows), bins, bins + 1, bin_count
        )
        residuals = sums[:, :-1] - sums[:, -1:] * self._evaluation.means
        scores = accumulate_bins(residuals * self._is_informative[:, None])
        fractions = counts[candidates] / counts[-1]
        centered = scores[candidates] - fractions[:, None] * scores[-1]
        statistics = np.vecdot(centered @ np.linalg.inv(self._information), centered)
        statistics /= fractions * (1 - fractions)
        if statistics.max() < special.chdtri(column_count, _CHANGE_POINT_P_VALUE):
            return None
        return int(candidates[statistics.argmax()])

    def _maximize_likelihood(self) -> None:
        """Take Newton steps, and halve any that increases the loss."""
        current = self._evaluate_likelihood(self.coefficients)
        self._information = self._compute_information(current)
        step = np.linalg.solve(self._information, current.gradient)
        for _ in range(_MAX_ITERATIONS):
            if step @ current.gradient < _TOLERANCE:
                break
            trial = self._evaluate_likelihood(self.coefficients + step)
            if trial.loss > current.loss:
                step = step / 2
                continue
            self.coefficients = self.coefficients + step
            current = trial
            step = np.linalg.solve(self._information, current.gradient)
            if step @ current.gradient > 1:  # otherwise the information has hardly changed
                self._information = self._compute_information(current)
                step = np.linalg.solve(self._information, current.gradient)
        self._evaluation = current

    def _evaluate_likelihood(self, coefficients: Array) -> _Evaluation:
        log_risks = self.covariates @ coefficients.astype(np.float32)
        risks = np.exp(np.minimum(log_risks, _MAX_LOG_RISK, out=log_risks))
        starts, stops, _, bin_count = self.intervals[:4]
        sums = sum_over_intervals(self.covariates, self.weights * risks, starts, stops, bin_count)
        totals = np.maximum(sums[:, -1], 1e-9)
        means = sums[:, :-1] / totals[:, None]
        penalty_gradient = _RIDGE * coefficients
        loss = self._counts @ np.log(totals)
        loss += (penalty_gradient / 2 - self._event_sums) @ coefficients
        gradient = self._event_sums - self._counts @ means - penalty_gradient
        return _Evaluation(loss, risks, totals, means, gradient)

    def _compute_expected_events(self, evaluation: _Evaluation) -> Array:
        cumulative = accumulate_bins(self._counts / evaluation.totals)
        increments = cumulative.take(self.intervals.stops) - cumulative.take(self.intervals.starts)
        return evaluation.risks * increments

    def _compute_information(self, evaluation: _Evaluation) -> Array:
        factors = (self.weights * self._compute_expected_events(evaluation)).astype(np.float32)
        information = _RIDGE * np.eye(len(self.coefficients))
        information -= (evaluation.means.T * self._counts) @ evaluation.means
        for rows in iter_row_blocks(len(factors)):
            information += (self.covariates[rows].T * factors[rows]) @ self.covariates[rows]
        return information


class CoxInfluence(NamedTuple):
    """The influence on k functions of a Cox model, as integrals over each row's martingale."""

    model: CoxModel
    loadings: Array  # (columns, k): multiplies the covariates
    integrands: Array  # (bins + 1, k), with zeros for the rows without an event
    compensators: Array  # (bins + 1, k): the integrals over the baseline hazard

    def compute_rows(self, rows: Array | slice) -> Array:
        """Return the weighted (rows, k) influence of `rows`."""
        model = self.model
        starts, stops, event_bins = (bins[rows] for bins in model.intervals[:3])
        influence = self.compensators.take(starts, axis=0) - self.compensators.take(stops, axis=0)
        influence *= model.risks[rows, None]
        influence += self.integrands.take(event_bins, axis=0)
        residuals = model.martingale_residuals[rows, None].astype(np.float32)
        influence += model.covariates[rows] @ self.loadings * residuals
        return influence * model.weights[rows, None].astype(np.float32)


def fit_piecewise_cox(
    covariates: Array, intervals: RiskIntervals, weights: Array, max_depth: int = _MAX_SPLIT_DEPTH
) -> list[CoxModel]:
    """Return one model for each period of proportional hazards, found by binary segmentation.

    A model's hazard is zero outside its period, so a row's hazard is the sum over the models.
    """
    model = CoxModel(covariates, intervals, weights)
    if not max_depth or (change_point := model.find_change_point()) is None:
        return [model]
    periods = (0, change_point), (change_point, intervals.bin_count)
    early, late = (
        fit_piecewise_cox(covariates, intervals.restrict_bins(*period), weights, max_depth - 1)
        for period in periods
    )
    return early + late


def accumulate_bins(values: Array) -> Array:
    """Return the sum of `values` over the bins before each index, up to the number of bins."""
    return np.cumulative_sum(values, axis=0, include_initial=True)


def sum_over_intervals(
    values: Array, factors: Array, starts: Array, stops: Array, bin_count: int
) -> Array:
    """Return each bin's sum of ``factors * [values, 1]`` over the rows whose interval has it."""
    changes = np.zeros((bin_count + 1, values.shape[1] + 1))
    _add_interval_ends(values, factors, starts.view(np.uintp), stops.view(np.uintp), changes)
    return changes.cumsum(axis=0)[:-1]


@compiled
def _add_interval_ends(
    values: Array, factors: Array, starts: Array, stops: Array, changes: Array
) -> None:
    last = np.uint64(values.shape[1])
    for i in range(len(factors)):
        start, stop, factor = starts[i], stops[i], factors[i]
        for j in range(last):
            product = factor * values[i, j]
            changes[start, j] += product
            changes[stop, j] -= product
        changes[start, last] += factor
        changes[stop, last] -= factor
