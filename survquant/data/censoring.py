"""What was observed of each row's outcome."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import ClassVar, NamedTuple

import numpy as np

from survquant.core.typing import Array


class CensoringFeature(StrEnum):
    """A property of the data that an estimator must support, with its name in messages."""

    ONE_SIDED = "one-sided censoring"
    DELAYED_ENTRY = "delayed entry"
    COMPETING_RISKS = "competing risks"
    INTERVALS = "interval censoring"
    TWO_LIMITS = "two limits"
    FIXED_EFFECTS = "absorb="


class Cause(IntEnum):
    """The values of `Censoring.cause`."""

    CENSORED = 0
    OF_INTEREST = 1
    COMPETING = 2


class Bounds(NamedTuple):
    """The interval that contains each row's outcome. The ends are equal in an uncensored row."""

    lower: Array
    upper: Array


@dataclass(frozen=True, eq=False)
class Censoring(ABC):
    """The recorded outcomes, and how they relate to the true ones."""

    side: ClassVar[str]  # the name in summaries and saved files

    recorded: Array  # the outcome, or the censoring point in a censored row
    is_observed: Array  # with competing risks, True for the cause of interest only
    limit: Array | None = None  # every row's censoring point, if known and on one side
    entry: Array | None = None  # -inf for the origin; None if every row is at risk from the origin
    cause: Array | None = None  # each row's `Cause`; None if no row has a competing cause

    @property
    def features(self) -> set[CensoringFeature]:
        """What an estimator must support to use these data."""
        is_present = {
            CensoringFeature.ONE_SIDED: True,
            CensoringFeature.DELAYED_ENTRY: self.entry is not None,
            CensoringFeature.COMPETING_RISKS: self.cause is not None,
        }
        return {feature for feature, present in is_present.items() if present}

    @property
    def is_censored(self) -> Array:
        """True where no event of any cause was observed."""
        return ~self.is_observed if self.cause is None else self.cause == Cause.CENSORED

    @property
    @abstractmethod
    def bounds(self) -> Bounds:
        """The interval that contains each row's outcome."""

    @abstractmethod
    def reflect(self) -> Censoring:
        """Return the censoring of minus the outcome."""

    @property
    @abstractmethod
    def limit_bounds(self) -> Bounds | None:
        """Every row's known censoring points, which are infinite on a side without any."""


class OneSidedCensoring(Censoring):
    """Censoring on the right or on the left."""

    @staticmethod
    @abstractmethod
    def convert_limit(limit: Array) -> Bounds:
        """Return the range of the values that can be recorded under the points `limit`."""

    @property
    def limit_bounds(self) -> Bounds | None:
        return None if self.limit is None else self.convert_limit(self.limit)

    def _negate[C: Censoring](self, kind: type[C]) -> C:
        limit, entry = (None if values is None else -values for values in (self.limit, self.entry))
        return kind(-self.recorded, self.is_observed, limit, entry, self.cause)


class RightCensoring(OneSidedCensoring):
    """A censored row's outcome is at least its recorded value."""

    side = "right"

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.recorded, np.where(self.is_observed, self.recorded, np.inf))

    def reflect(self) -> LeftCensoring:
        return self._negate(LeftCensoring)

    @staticmethod
    def convert_limit(limit: Array) -> Bounds:
        return Bounds(np.full_like(limit, -np.inf), limit)


class LeftCensoring(OneSidedCensoring):
    """A censored row's outcome is at most its recorded value."""

    side = "left"

    @property
    def bounds(self) -> Bounds:
        return Bounds(np.where(self.is_observed, self.recorded, -np.inf), self.recorded)

    def reflect(self) -> RightCensoring:
        return self._negate(RightCensoring)

    @staticmethod
    def convert_limit(limit: Array) -> Bounds:
        return Bounds(limit, np.full_like(limit, np.inf))


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalCensoring(Censoring):
    """Each outcome lies between two bounds, of which one can be infinite.

    `recorded` is the exact value, the midpoint or the finite bound.
    """

    side = "interval"

    lower: Array
    upper: Array
    limits: Bounds | None = None  # every row's two censoring points, if known

    @classmethod
    def from_bounds(
        cls, lower: Array, upper: Array, limits: Bounds | None = None
    ) -> IntervalCensoring:
        """Return the censoring of rows that have at least one finite bound."""
        finite_lower = np.where(np.isinf(lower), upper, lower)
        finite_upper = np.where(np.isinf(upper), lower, upper)
        midpoints = finite_lower + (finite_upper - finite_lower) / 2
        return cls(midpoints, lower == upper, lower=lower, upper=upper, limits=limits)

    @classmethod
    def from_limits(
        cls, recorded: Array, is_left_censored: Array, is_right_censored: Array, limits: Bounds
    ) -> IntervalCensoring:
        """Return the censoring of rows that are exact unless they are at one of two `limits`."""
        lower = np.where(is_left_censored, -np.inf, recorded)
        return cls.from_bounds(lower, np.where(is_right_censored, np.inf, recorded), limits)

    @property
    def features(self) -> set[CensoringFeature]:
        return {CensoringFeature.INTERVALS if self.limits is None else CensoringFeature.TWO_LIMITS}

    @property
    def bounds(self) -> Bounds:
        return Bounds(self.lower, self.upper)

    def reflect(self) -> IntervalCensoring:
        limits = self.limits and Bounds(-self.limits.upper, -self.limits.lower)
        return self.from_bounds(-self.upper, -self.lower, limits)

    @property
    def limit_bounds(self) -> Bounds | None:
        return self.limits


# The one-sided types, by the value of `side` that selects them.
CENSORING_TYPES = frozendict({kind.side: kind for kind in (RightCensoring, LeftCensoring)})
