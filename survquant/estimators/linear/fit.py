"""The point estimates of any linear estimator."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from survquant.core.arrays import apply_contrasts, multiply_blocks
from survquant.core.diagnostics import EXTRAPOLATION_FIELD, Diagnostic
from survquant.core.threads import use_threads
from survquant.core.typing import Array
from survquant.data.sample import RemovedSample
from survquant.estimators.base import Fit
from survquant.estimators.linear.identification import IdentificationStatus


@dataclass(eq=False, kw_only=True)
class LinearFit(Fit):
    """Coefficients at some levels, and their identification."""

    method_name: ClassVar[str]  # in summaries
    extrapolation_label: ClassVar[str] = EXTRAPOLATION_FIELD

    solution: Array  # (levels, terms) for the right-censored sample, whether identified or not
    bandwidths: Array  # NaN without smoothing
    converged: Array
    identification: IdentificationStatus
    diagnostics: list[Diagnostic] = field(default_factory=list)  # other than identification's
    extrapolated_fractions: dict[int, float] = field(default_factory=dict)  # cached by level index
    is_jittered: bool = False  # see `rounding.py`; it remains when the sample's rows are removed

    def __post_init__(self) -> None:
        self.is_jittered |= self.sample.rounded is not None

    @cached_property
    def unmasked_values(self) -> Array:
        """The user's coefficients at the reported levels, (levels, terms)."""
        values = self.sample.reflect_values(self.solution) + 0.0  # without negative zeros
        return np.where(self.identification.is_reported[:, None], values, np.nan)

    @cached_property
    def coefficients(self) -> Array:
        """The user's coefficients, (levels, terms); NaN where they are not identified."""
        return np.where(self.identification.is_identified, self.unmasked_values, np.nan)

    def predict(self, level_index: int, exog: Array) -> Array:
        return apply_contrasts(self.coefficients[level_index], exog)

    @property
    def level_field_labels(self) -> tuple[str, str]:
        """The labels of the summary fields that differ between levels."""
        return "Bandwidth", self.extrapolation_label

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        fields = {"Method": self.method_name, "Bandwidth": "", self.extrapolation_label: ""}
        if self.identification.is_reported[level_index]:
            bandwidth = self.bandwidths[level_index]
            fields["Bandwidth"] = "none" if np.isnan(bandwidth) else f"{bandwidth:.4g}"
            fields[self.extrapolation_label] = f"{self.get_extrapolated_fraction(level_index):.1%}"
        return fields

    def get_extrapolated_fraction(self, level_index: int) -> float:
        """Return the fraction of the fitted quantiles that lie beyond the last event."""
        if level_index not in self.extrapolated_fractions:
            fraction = self._compute_extrapolated_fraction(level_index)
            self.extrapolated_fractions[level_index] = fraction
        return self.extrapolated_fractions[level_index]

    def _compute_extrapolated_fraction(self, level_index: int) -> float:
        with use_threads(self.sample.exog.size):
            fitted = multiply_blocks(self.sample.exog, self.solution[level_index])
            return self.sample.compute_extrapolated_fraction(fitted)

    def refit_levels(self, levels: Array) -> LinearFit:
        """Return the same fit at other `levels` of the user's outcome."""
        return self.estimator.fit_prepared(self.sample, self.sample.reflect_levels(levels))

    def detach(self, sample: RemovedSample) -> Self:
        """Return a copy for the user's `sample`, after caching what needs the rows."""
        for level_index in np.flatnonzero(self.identification.is_reported).tolist():
            self.get_extrapolated_fraction(level_index)
        return replace(self, sample=sample.to_right_censored())
