"""The interface that every estimator implements."""

from abc import ABC, abstractmethod
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature
from survquant.data.instruments import has_instruments
from survquant.data.sample import Sample


@dataclass(eq=False, kw_only=True)
class Fit(ABC):
    """Conditional quantiles at some levels.

    `sample` and `working_levels` are right-censored, so estimators never handle left censoring.
    Everything that a fit returns is converted back, and refers to the user's outcome.
    """

    estimator: Estimator[Any]
    sample: Sample
    working_levels: Array

    @cached_property
    def levels(self) -> Array:
        """The user's levels, in ascending order."""
        return self.sample.reflect_levels(self.working_levels)

    @abstractmethod
    def predict(self, level_index: int, exog: Array) -> Array:
        """Return the quantile at each complete design row; NaN where it is not identified."""

    @abstractmethod
    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        """Return the method's name and settings at one level, for summaries."""


@dataclass(frozen=True, kw_only=True)
class Estimator[FitType: Fit](ABC):
    """An estimation method. Its fields are its options, which ``__post_init__`` validates."""

    name: ClassVar[str]  # the value of `method` that selects it, and its name in saved files
    fit_class: ClassVar[type[Fit]]  # what it returns, for loading saved files
    supported_censoring: ClassVar[frozenset[CensoringFeature]] = frozenset(
        {CensoringFeature.ONE_SIDED}
    )

    @property
    def description(self) -> str:
        """The estimator as users select it, for error messages."""
        return f"method={self.name!r}"

    def fit(self, sample: Sample, levels: Array) -> FitType:
        """Fit the ascending `levels` of the sample's outcome. This never emits a warning."""
        working_sample = prepare_sample(sample, self.supported_censoring, self.description)
        working_sample = self.convert_outcome(working_sample)
        return self.fit_prepared(working_sample, working_sample.reflect_levels(levels))

    def convert_outcome(self, sample: Sample) -> Sample:
        """Return a sample from `prepare_sample`, with the outcome that this method fits."""
        return sample

    @abstractmethod
    def fit_prepared(self, sample: Sample, levels: Array) -> FitType:
        """Fit a sample from `prepare_sample`. `levels` descend if the sample is reflected."""


def prepare_sample(sample: Sample, supported: Set[CensoringFeature], method: str) -> Sample:
    """Return the right-censored sample, which must have events and only `supported` features."""
    if unsupported := sample.features - supported:
        raise ValueError(f"{method} does not support {format_list(sorted(unsupported))}.")
    if has_instruments(sample):
        raise ValueError(f"{method} does not support instruments; only CensoredQuantReg.fit does.")
    sample.validate_events()
    return sample.to_right_censored()
