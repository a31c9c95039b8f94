"""The conditional distribution of the right-censored outcome, from a fit on a grid of levels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from survquant.core.arrays import iter_row_blocks
from survquant.core.typing import Array
from survquant.data.censoring import Bounds, RightCensoring
from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.linear.distribution.curves import Curves, KnotMap
from survquant.estimators.linear.distribution.tail import EMPTY_TAIL, FollowUp, Tail, TailCounts
from survquant.estimators.linear.distribution.ties import Ties
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.process.exposure import is_logged

_ROUNDING_ERROR = 1e-12  # relative
_MAX_MASS_BEYOND_FOLLOW_UP = 0.02  # heuristic: with less, censoring does not limit the support


class Stratum(NamedTuple):
    """The rows whose quantiles are identified at the same consecutive levels, if at any."""

    start: int
    stop: int


class Estimates(NamedTuple):
    """What a bootstrap draw replaces."""

    levels: Array  # ascending
    coefficients: Array  # (levels, terms)
    tails: Mapping[Stratum, Tail]
    origin: float  # below every outcome; the tail of rows without an identified level starts here

    def compute_quantiles(self, stratum: Stratum, exog: Array) -> Array:
        """Return the sorted (rows, levels) quantiles."""
        if stratum.start == stratum.stop:
            return np.full((len(exog), 1), self.origin)
        return np.sort(exog @ self.coefficients[slice(*stratum)].T, axis=1)

    def iter_curves(
        self, exog: Array, strata: Mapping[Stratum, Array]
    ) -> Iterator[tuple[Stratum, Array, Curves]]:
        """Yield the stratum, the row indices and the curves of each block of rows."""
        for stratum, rows in strata.items():
            levels = self.levels[slice(*stratum)] if stratum.stop else self.levels[:1] / 10
            knot_map = KnotMap.from_levels(levels, self.tails.get(stratum, EMPTY_TAIL))
            for block in iter_row_blocks(len(rows)):
                quantiles = self.compute_quantiles(stratum, exog[rows[block]])
                yield stratum, rows[block], knot_map.build_curves(quantiles)


class TailSample(NamedTuple):
    """The rows from which the tails are estimated."""

    exog: Array
    strata: Mapping[Stratum, Array]
    follow_up: FollowUp

    def count_intervals(self, estimates: Estimates, stratum: Stratum) -> TailCounts:
        """Return the contributions of a stratum's rows to its life table."""
        rows = self.strata[stratum]
        quantiles = estimates.compute_quantiles(stratum, self.exog[rows])[:, -1]
        return self.follow_up.count_intervals(rows, quantiles, estimates.tails[stratum].ends)

    def estimate_tails(self, estimates: Estimates, weights: Array) -> Estimates:
        """Return `estimates` with the tails that belong to its coefficients."""
        tails = {}
        for stratum, rows in self.strata.items():
            rows = rows[weights[rows] > 0]
            quantiles = estimates.compute_quantiles(stratum, self.exog[rows])[:, -1]
            tails[stratum] = self.follow_up.estimate_tail(rows, quantiles, weights[rows])
        return estimates._replace(tails=tails)


@dataclass(frozen=True, eq=False)
class ConditionalDistribution[FitType: LinearFit]:
    """Each row's identified quantiles, continued by a `Tail`. Values are those of `fit.sample`."""

    fit: FitType
    tails: Mapping[Stratum, Tail]
    recorded_range: tuple[float, float]
    support: tuple[float, float]  # outside it, censoring leaves the distribution unidentified
    ties: Ties

    @classmethod
    def from_fit(cls, fit: FitType) -> Self:
        """Build the distribution from a fit on a grid of levels."""
        sample = fit.sample
        recorded_range = (float(sample.endog.min()), float(sample.endog.max()))
        distribution = cls(fit, {}, recorded_range, _find_support(sample), Ties.from_sample(sample))
        tail_sample = distribution.build_tail_sample()
        estimates = tail_sample.estimate_tails(distribution.estimates, sample.weights)
        return replace(distribution, tails=estimates.tails)

    @property
    def level_indices(self) -> Array:
        """The indices of the fit's levels, in the order of `estimates`."""
        return np.argsort(self.fit.working_levels)

    @property
    def max_level(self) -> float:
        """The highest probability that is reported.

        A tail is shared by its rows, so under competing risks it would give them all one limit of
        the cumulative incidence, although that limit depends on the covariates.
        """
        fit = self.fit
        if fit.sample.info.outcome.cause is None or fit.solution.shape[1] == 1:
            return 1.0
        return float(fit.levels[fit.identification.is_reported].max(initial=0))

    @property
    def estimates(self) -> Estimates:
        """The arrays that define the distribution."""
        indices = self.level_indices
        levels = self.fit.working_levels[indices]
        lowest, highest = self.recorded_range
        origin = lowest - 1e-9 * (highest - lowest)
        return Estimates(levels, self.fit.solution[indices], self.tails, origin)

    def build_tail_sample(self) -> TailSample:
        """Return the sample's rows, for estimating the tails."""
        sample = self.fit.sample
        return TailSample(sample.exog, self.split_rows(sample.exog), FollowUp.from_sample(sample))

    def split_rows(self, exog: Array) -> dict[Stratum, Array]:
        """Group complete rows by their longest run of identified levels."""
        run_lengths, lengths, stops = np.zeros((3, len(exog)), np.int32)
        for position, k in enumerate(self.level_indices.tolist()):
            status = self.fit.identification.levels[k]
            is_identified: Array | bool = status.is_reported
            if is_identified and (status.unidentified is not None or not all(status.is_identified)):
                is_identified = ~np.isnan(self.fit.predict(k, exog))
            run_lengths = (run_lengths + 1) * is_identified
            stops[run_lengths > np.maximum(lengths, 1)] = position + 1
            lengths = np.maximum(lengths, run_lengths)
        base = len(self.fit.working_levels) + 1
        codes = np.maximum(stops - lengths, 0) * base + stops
        return {
            Stratum(*divmod(code, base)): np.flatnonzero(codes == code)
            for code in np.flatnonzero(np.bincount(codes)).tolist()
        }

    def predict_survival(self, exog: Array, times: Array) -> Array:
        """Return the (rows, times) probabilities that the user's outcome exceeds each time."""
        sample = self.fit.sample
        probabilities = self._compute_probabilities(exog, times)
        return probabilities if sample.is_reflected else 1 - probabilities

    def convert_times(self, times: Array) -> Array:
        """Return the values of the fitted outcome that correspond to the user's `times`."""
        values = self.fit.sample.reflect_values(self.ties.shift_times(times))
        # Heuristic: censoring at the end of follow-up compresses the step of a tie there by half.
        return np.asarray((values + values.clip(*self.support)) / 2)

    def evaluate_curves(self, curves: Curves, times: Array) -> Array:
        """Return the (rows, times) values of `curves` at the user's `times`."""
        probabilities = curves.compute_probabilities(self.convert_times(times))
        if (start := self._start_time) is None:
            return probabilities
        return _truncate_lower_tail(probabilities, curves, start) * (times > start)

    @property
    def _start_time(self) -> float | None:
        """The time up to which survival is one: a landmark, or zero for unlogged durations."""
        info = self.fit.sample.info
        if info.outcome.landmark is not None:
            return info.outcome.landmark
        is_positive = info.side == RightCensoring.side and self.recorded_range[0] > 0
        return 0.0 if is_positive and not is_logged(info.endog_name) else None

    def _compute_probabilities(self, exog: Array, times: Array) -> Array:
        """Return `evaluate_curves` for each row of `exog`; NaN where it is not identified."""
        values = self.fit.sample.reflect_values(times)
        if self.fit.is_jittered:  # a time next to a limit is identified if the end of its step is
            values = self.convert_times(times)
            nearest = values.clip(*self.support)
            is_at_end = np.isclose(values, nearest, rtol=_ROUNDING_ERROR, atol=0)
            values = np.where(is_at_end, nearest, values)
        probabilities = np.full((len(exog), len(values)), np.nan)
        complete = np.flatnonzero(~np.isnan(exog).any(axis=1))
        exog = exog[complete]
        for _, rows, curves in self.estimates.iter_curves(exog, self.split_rows(exog)):
            is_known = curves.compute_unidentified_mass(values) == 0
            block = self.evaluate_curves(curves, times)
            probabilities[complete[rows]] = np.where(is_known, block, np.nan)
        probabilities[probabilities > self.max_level] = np.nan
        probabilities[:, (values < self.support[0]) | (values > self.support[1])] = np.nan
        return probabilities

    def detach(self, sample: RemovedSample) -> Self:
        """Return a copy for the user's `sample`, whose rows are removed."""
        return replace(self, fit=self.fit.detach(sample))


def find_observed_range(bounds: Bounds) -> tuple[float, float]:
    """Return the extreme finite bounds; infinite on a side on which no row is censored."""
    lower, upper = bounds
    return (
        float(np.where(np.isinf(lower), upper, lower).min()) if np.isinf(lower).any() else -np.inf,
        float(np.where(np.isinf(upper), lower, upper).max()) if np.isinf(upper).any() else np.inf,
    )


def _truncate_lower_tail(probabilities: Array, curves: Curves, start_time: float) -> Array:
    """Rescale the probabilities below the lowest level, so that they are zero at `start_time`."""
    level = special.expit(curves.knot_map.logits[1])
    start = curves.compute_probabilities(np.array([start_time]))
    rescaled = level * (probabilities - start).clip(0) / np.maximum(level - start, 1e-300)
    return np.where(probabilities < level, rescaled, probabilities)


def _find_support(sample: Sample) -> tuple[float, float]:
    """Return the observed range, without an end beyond which hardly any probability lies."""
    lower, upper = bounds = sample.censoring.bounds
    start, end = find_observed_range(bounds)
    if np.isfinite(start) and _is_tail_negligible(-upper, -lower, sample.weights):
        start = -np.inf
    if sample.censoring.cause is None and _is_tail_negligible(lower, upper, sample.weights):
        end = np.inf
    return start, end


def _is_tail_negligible(lower: Array, upper: Array, weights: Array) -> bool:
    """Return whether the Kaplan-Meier curve is near zero just before its last row."""
    is_bounded = np.isfinite(upper)
    order = np.lexsort([~is_bounded, np.where(is_bounded, upper, lower)])
    hazard = (weights * is_bounded)[order] / np.cumsum(weights[order][::-1])[::-1]
    return bool(np.prod(1 - hazard[:-1]) < _MAX_MASS_BEYOND_FOLLOW_UP)
