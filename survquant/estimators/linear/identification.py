"""Which linear combinations of the coefficients the data identify at each level.

Only the events above a fitted quantile bound it from above. Beyond the end of follow-up there are
none, and a solver's result is arbitrary. Events are counted in canonical directions, so that the
result does not depend on a factor's reference category or on any other parametrization.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.estimators.linear.canonical import CanonicalBasis, is_affected
from survquant.estimators.linear.level_fit import (
    MIN_EFFECTIVE_EVENTS,
    WARNING_EFFECTIVE_EVENTS,
    LevelFit,
)

MAX_EXTRAPOLATED_FRACTION = 0.5  # of the rows, whose fitted quantile is above the last event
# In standard errors: the distance that a group's quantile must keep from the end of follow-up. An
# estimate that is reported only when it falls below the end by chance is biased by that selection.
# Heuristic: it limits such reports to 5% if the quantile is half a standard error beyond the end.
_MIN_FOLLOW_UP_MARGIN = 1.2
_MAX_GROUP_DISPERSION = 1.1  # heuristic; see `_is_group`
_MIN_BEST_COUNT = 10  # heuristic: a fit with this many events in some direction is not arbitrary


class LevelStatus(NamedTuple):
    """What is reported at one level."""

    is_reported: bool  # whether any linear combination is identified
    is_identified: Array  # for each coefficient
    has_few_events: Array  # for each coefficient: identified, but by very few events
    is_weak: bool = False  # whether most directions lack events, or most rows are extrapolated
    unidentified: Array | None = None  # the discriminant of the unidentified combinations
    failure: Diagnostic | None = None  # why standard errors, or the whole level, are missing
    degenerate: Array | None = None  # the discriminant of those; None if it applies to all

    @classmethod
    def from_mask(cls, is_identified: Array) -> LevelStatus:
        """Return the status of a level whose coefficients need no further assessment."""
        return cls(bool(is_identified.any()), is_identified, np.zeros(len(is_identified), bool))

    def exclude(self) -> LevelStatus:
        """Return the status in which nothing is identified."""
        return self.from_mask(np.zeros_like(self.is_identified))

    @property
    def is_unsolved(self) -> bool:
        """Whether the level is excluded because its equations did not converge."""
        return self.failure is not None and self.failure.code is Code.EQUATIONS_NOT_SOLVED

    def explain_exclusion(self, level: float) -> Diagnostic:
        """Return why this status's `level` is not reported."""
        return replace(self.failure or Diagnostic(Code.LEVEL_NOT_IDENTIFIED), level=level)


@dataclass(frozen=True, eq=False)
class IdentificationStatus:
    """The status of each level, and their fields as arrays."""

    levels: Sequence[LevelStatus]

    @cached_property
    def is_reported(self) -> Array:
        """Whether any linear combination is identified, at each level."""
        return np.array([level.is_reported for level in self.levels])

    @cached_property
    def is_identified(self) -> Array:
        """Which coefficients are identified, (levels, terms)."""
        return np.array([level.is_identified for level in self.levels])

    @cached_property
    def has_few_events(self) -> Array:
        """Which coefficients are identified by very few events, (levels, terms)."""
        return np.array([level.has_few_events for level in self.levels])


def assess_identification(fits: Sequence[LevelFit], diverged: Array) -> list[LevelStatus]:
    """Assess `fits`, which rise with the level and have NaN coefficients beyond the last event."""
    statuses = [LevelStatus.from_mask(np.zeros(diverged.shape[1], bool))] * len(fits)
    regular = LevelStatus.from_mask(np.ones(diverged.shape[1], bool))
    is_regular = False  # lower levels have more events above them, so they are then regular too
    for k in sorted(range(len(fits)), key=lambda k: fits[k].level, reverse=True):
        if math.isnan(fits[k].coefficients[0]):
            continue
        if is_regular and not diverged[k].any():
            statuses[k] = regular
            continue
        statuses[k] = _assess_level(fits[k], diverged[k])
        is_regular = bool((statuses[k].is_identified & ~statuses[k].has_few_events).all())
    return statuses


def _assess_level(fit: LevelFit, diverged: Array) -> LevelStatus:
    sample = fit.sample
    last_event = sample.endog.max(where=sample.status, initial=-np.inf)
    is_censored_at_end = ~sample.status & (sample.endog >= last_event - 1e-6 * fit.kernel_width)
    final_count = np.count_nonzero(is_censored_at_end)
    margin_count = _MIN_FOLLOW_UP_MARGIN * math.sqrt(fit.level * final_count)
    sufficient_count = max(WARNING_EFFECTIVE_EVENTS, margin_count)
    coefficient_counts = fit.count_events_above(sufficient_count=sufficient_count)
    has_few_events = coefficient_counts < WARNING_EFFECTIVE_EVENTS
    if sample.status.all() or (coefficient_counts.min() >= sufficient_count and not diverged.any()):
        status = LevelStatus.from_mask(~diverged)
        return status._replace(has_few_events=has_few_events & ~diverged)

    event_gram = fit.compute_gram_above(sample.status)
    leverage_gram = fit.compute_leverage_gram()
    basis = CanonicalBasis.from_grams(event_gram, leverage_gram)
    counts = fit.count_events_above(basis.directions.T @ leverage_gram)
    # If a third of the directions lack events, others can pass the lower threshold by chance.
    is_unstable = 3 * np.mean(counts < MIN_EFFECTIVE_EVENTS) >= 1
    is_supported = counts >= MIN_EFFECTIVE_EVENTS
    if is_unstable:  # a group's count does not depend on the other groups
        for k in np.flatnonzero(is_supported & (counts < WARNING_EFFECTIVE_EVENTS)):
            is_supported[k] = _is_group(fit, basis.directions[:, k])
    # With R rows censored at the end and E events above it, the margin is E / sqrt(level * R).
    final_gram = fit.compute_gram_above(is_censored_at_end, ridge=0)
    final_weights = np.einsum("jk,jk->k", basis.directions, final_gram @ basis.directions)
    required = _MIN_FOLLOW_UP_MARGIN**2 * fit.level * final_weights
    for k in np.flatnonzero(is_supported & (counts * basis.eigenvalues < required)):
        is_supported[k] = not _is_group(fit, basis.directions[:, k])
    # At an unidentified level the slopes grow until a few extreme rows support the fit.
    fraction = sample.compute_extrapolated_fraction(sample.exog @ fit.coefficients)
    is_extrapolated = fraction > MAX_EXTRAPOLATED_FRACTION
    if counts.mean() < WARNING_EFFECTIVE_EVENTS and counts.max() < _MIN_BEST_COUNT:
        is_supported &= not is_extrapolated
    strong_fraction = float(np.mean(is_supported & (counts >= WARNING_EFFECTIVE_EVENTS)))

    is_identified = ~diverged
    unidentified = None
    if not is_supported.all():
        # A combination is not identified if most of its variance is from unsupported directions.
        signs = np.where(is_supported, -1, 1)
        unidentified = basis.directions * signs / np.abs(basis.eigenvalues) @ basis.directions.T
        is_identified &= ~is_affected(unidentified, fit.whitening_matrix)
    return LevelStatus(
        is_reported=bool(is_identified.any() or (is_supported.any() and not is_supported.all())),
        is_identified=is_identified,
        has_few_events=has_few_events & is_identified,
        is_weak=is_extrapolated or strong_fraction <= 1 / 2,
        unidentified=unidentified,
    )


def _is_group(fit: LevelFit, direction: Array) -> bool:
    """Return whether a direction's changes of the fitted values are nearly zero or constant.

    The ratio of moments is one for an indicator, 1.19 for a uniform covariate and 1.67 for a normal
    one. Along a covariate, rows far from the end of follow-up determine the fit near it.
    """
    changes = fit.compute_changes(direction)
    squares = (changes / np.abs(changes).max()) ** 2
    return squares.sum() * (squares**3).sum() < _MAX_GROUP_DISPERSION * (squares @ squares) ** 2
