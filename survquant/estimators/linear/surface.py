"""Means of a linear fit's predictions. Each is, to first order, linear in the coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from survquant.core.diagnostics import Code, Diagnostic
from survquant.data.covariates import RawCovariate
from survquant.data.sample import Sample
from survquant.data.transform import IDENTITY, Transform
from survquant.estimators.linear.level_surface import LevelSurface
from survquant.estimators.linear.original_surface import OriginalLevelSurface
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.estimators.surface import (
    Functional,
    Means,
    Profile,
)
from survquant.inference.base import Inference
from survquant.inference.multipliers import BootstrapConfig


@dataclass(frozen=True, eq=False)
class LinearSurface:
    """A `Surface` for some levels of a fit, on the "latent", "observed" or "original" `scale`."""

    fit: UnpenalizedFit
    inference: Inference
    level_indices: Sequence[int]
    scale: str = "latent"
    transform: Transform = IDENTITY  # the one that the original scale inverts

    @property
    def sample(self) -> Sample:
        return self.fit.sample

    @property
    def bootstrap_config(self) -> BootstrapConfig | None:
        return self.inference.bootstrap_config

    @cached_property
    def covariates(self) -> list[RawCovariate]:
        return RawCovariate.list_from_sample(self.sample)

    def iter_means(self, functionals: Sequence[Functional]) -> Iterator[Means]:
        has_limit = self.sample.censoring.limit_bounds is not None
        if self.scale == "observed" and not has_limit:
            raise ValueError('scale="observed" needs a model with a known limit=.')
        stepped = tuple(covariate.name for covariate in self.covariates if covariate.has_steps)
        for k in self.level_indices:
            level = self._build_level(k)
            means = level.describe(level.average([level.linearize(item) for item in functionals]))
            if has_limit:
                means.summary_fields["Scale"] = self.scale
            if stepped:
                note = Diagnostic(Code.STEPS_OMITTED, means.level, stepped, is_warning=False)
                means.diagnostics.append(note)
            yield means

    def iter_profiles(self) -> Iterator[tuple[Means, list[Profile]]]:
        for k in self.level_indices:
            level = self._build_level(k)
            mean = level.linearize(Functional())
            profiles = [level.build_profile(covariate, mean) for covariate in self.covariates]
            yield level.describe(level.average([mean])), profiles

    def _build_level(self, level_index: int) -> LevelSurface:
        arguments = (self.fit, self.inference, level_index, self.covariates)
        if self.scale == "original":
            return OriginalLevelSurface(*arguments, self.transform)
        return LevelSurface(*arguments, self.scale)
