"""One quantile level of a local fit: its row weights, and where it is identified."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.estimators.local.pilot import Pilot
from survquant.estimators.local.settings import LocalSettings
from survquant.smoothing.covariates import LocalCovariates
from survquant.smoothing.polynomial import Monomial
from survquant.smoothing.settings import WindowOptions
from survquant.survival.censoring import CensoringModel, CensoringWeights
from survquant.survival.product_limit import FollowUp

MARTINGALE = "martingale"
IPCW = "ipcw"

_END_TOLERANCE = (
    1e-9  # heuristic: a fitted value's rounding error, relative to the outcome's spread
)


class SmoothingParameters(NamedTuple):
    """The polynomial's terms and the window size that the defaults resolve to."""

    monomials: list[Monomial]
    neighbor_count: float  # before the level's `window_multiplier`


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalLevel:
    """A level of the right-censored outcome, with its censoring weights."""

    method: str  # MARTINGALE or IPCW
    censoring: CensoringModel
    options: WindowOptions
    settings: LocalSettings
    working_level: float
    n_jobs: int | None
    window_multiplier: float = 1.0  # of the default window size, from `span.py` or cross-validation
    pilot: Pilot | None = None  # see `excludes_rows`
    # A cache, by default degree.
    smoothing_by_degree: dict[int, SmoothingParameters] = field(default_factory=dict)

    @property
    def covariates(self) -> LocalCovariates:
        """The sample's covariates."""
        return self.censoring.stratification.covariates

    @property
    def censoring_weights(self) -> CensoringWeights:
        """The censoring weights of the sorted rows."""
        return self.censoring.get_sample_weights(self.working_level)

    @cached_property
    def is_sequential(self) -> bool:
        """Whether windows solve a grid of levels, instead of one weighted quantile regression.

        Without censoring, or for the cells of one factor, that regression is the Kaplan-Meier
        quantile, which solves the martingale equation without the grid's discretization error.
        """
        return self.method == MARTINGALE and not self.has_exact_weights

    @property
    def has_exact_weights(self) -> bool:
        """Whether G needs no smoothing: without censoring, or with no covariate but one factor."""
        covariates = self.covariates
        is_saturated = not covariates.continuous_count and len(covariates.factors) <= 1
        return is_saturated or not covariates.rows.is_censored.any()

    @property
    def excludes_rows(self) -> bool:
        """Whether a pilot selects the rows of averages before the fit.

        Otherwise averages have every row, and those that are not identified are found from the
        fit and reported. That is so with `has_exact_weights`, and in fits from version 1 files.
        """
        return self.pilot is not None

    @property
    def has_censoring_weights(self) -> bool:
        """Whether the equation's weights depend on the estimate of G."""
        return not self.is_sequential and bool(self.covariates.rows.is_censored.any())

    @property
    def has_adaptive_span(self) -> bool:
        """Whether the window size depends on the curvature of the quantile."""
        is_default = self.options.span is None and self.options.half_widths is None
        has_curve = self.covariates.continuous_count > 0 and bool(self.is_identified.any())
        return is_default and self.method == MARTINGALE and has_curve

    @property
    def absorbed_dummies(self) -> Array:
        """The indices among the variables of the largest factor's dummies, if it has many."""
        counts = np.bincount(self.covariates.dummy_factors, minlength=1)
        indices = self.covariates.get_dummy_indices(int(counts.argmax()))
        return indices if len(indices) >= self.settings.min_absorbed_dummies else indices[:0]

    def compute_row_weights(self, sorted_weights: Array | None = None) -> Array:
        """Return the equation's weights, given a draw's `sorted_weights` or else the sample's."""
        weights = self.covariates.sorted_weights if sorted_weights is None else sorted_weights
        if self.is_sequential:
            return weights
        if sorted_weights is None:
            return weights * self.censoring_weights.inverse_probabilities
        censoring_weights = self.censoring.compute_weights(self.working_level, weights)
        return weights * censoring_weights.inverse_probabilities

    @property
    def is_usable(self) -> Array:
        """True in the sorted rows that are events, or are known to exceed the quantile."""
        return self.censoring_weights.inverse_probabilities > 0

    @property
    def max_censored_fraction(self) -> float:
        """The largest fraction of a fit's weight that may be on censored rows below it."""
        tail_probability = min(self.working_level, 1 - self.working_level)
        return tail_probability / self.settings.censored_weight_divisor

    @cached_property
    def pilot_quantiles(self) -> Array:
        """The pilot's quantile in each sorted row."""
        return self.predict_pilot(self.covariates.rows.variables.T)

    def predict_pilot(self, points: Array) -> Array:
        """Return the pilot's quantiles; without a pilot -inf, which excludes no point."""
        return np.full(len(points), -np.inf) if self.pilot is None else self.pilot.predict(points)

    @cached_property
    def is_identified(self) -> Array:
        """True in the sorted rows that averages include."""
        if not self.excludes_rows:
            return np.ones(self.covariates.sample.nobs, bool)
        return ~self.find_beyond_follow_up(self.pilot_quantiles, self.censoring_weights.follow_up)

    @cached_property
    def max_fitted(self) -> float:
        """Halfway to the pseudo-events. A higher fit has diverged, for lack of late events."""
        outcome = self.covariates.rows.outcome
        distance = self.settings.pseudo_event_distance / 2 * outcome.std()
        return float(outcome[-1] + distance) if self.is_sequential else np.inf

    @property
    def _tolerance(self) -> float:
        outcome = self.covariates.rows.outcome
        return float(_END_TOLERANCE * (outcome[len(outcome) // 2] - outcome[0]))

    def find_beyond_follow_up(self, pilot_quantiles: Array, follow_up: FollowUp) -> Array:
        """Return a mask of the points that follow-up excludes, whatever their fitted quantile."""
        is_beyond = follow_up.max_identified_level < self.working_level
        return is_beyond | (pilot_quantiles >= follow_up.max_pilot_time - self._tolerance)

    def find_unidentified(
        self, points: Array, fitted: Array, follow_up: FollowUp, censored_fraction: Array
    ) -> Array:
        """Return a mask of the `fitted` quantiles that are not identified because of censoring."""
        return (
            self.find_beyond_follow_up(self.predict_pilot(points), follow_up)
            | (fitted >= follow_up.end_time - self._tolerance)
            | (fitted > self.max_fitted)
            | (censored_fraction > self.max_censored_fraction)
        )

    def describe_identified_levels(self, user_level: float | None = None) -> Diagnostic:
        """Return the diagnostic that states which levels are identified at most of the rows."""
        follow_up = self.censoring_weights.follow_up
        pilot_levels = follow_up.max_pilot_level
        limits = follow_up.max_identified_level
        if self.excludes_rows:  # the inverse of the pilot's level, with Kaplan-Meier as its fit
            margins = np.minimum(self.settings.pilot_level_margin, 1 - pilot_levels)
            limits = np.minimum(limits, (pilot_levels - margins).clip(0))
        limits = np.quantile(limits, [0.05, 0.5])
        limits = self.covariates.sample.reflect_levels(np.floor(100 * limits) / 100).tolist()
        values = {"level_at_95_percent": limits[0], "level_at_half": limits[1]}
        return Diagnostic(Code.LOCALLY_IDENTIFIED_LEVELS, user_level, values=values)
