"""A local fit at one or more levels. Its windows are solved when a method needs them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from survquant.core.typing import Array
from survquant.estimators.base import Fit
from survquant.estimators.local.level import LocalLevel
from survquant.estimators.local.points import PointFits
from survquant.estimators.local.settings import LocalSettings
from survquant.estimators.local.smoother import Smoother
from survquant.estimators.local.span import widen_curve_windows
from survquant.smoothing.covariates import LocalCovariates


@dataclass(eq=False, kw_only=True)
class LocalFit(Fit):
    """Local polynomial quantiles. `local_levels` hold every option in its resolved form."""

    local_levels: list[LocalLevel]

    @property
    def covariates(self) -> LocalCovariates:
        """The sample's covariates."""
        return self.local_levels[0].covariates

    @property
    def settings(self) -> LocalSettings:
        """The tuning constants at the time of the fit."""
        return self.local_levels[0].settings

    @cached_property
    def smoothers(self) -> list[Smoother]:
        """The smoother of each level's curve."""
        degree = self.settings.curve_degree
        return [
            widen_curve_windows(Smoother.from_level(level, degree)) for level in self.local_levels
        ]

    @property
    def _row_budget(self) -> float:
        row_budget = self.settings.compute_row_budget(self.sample.nobs)
        return self.settings.prediction_budget_factor * row_budget

    def select_level(self, level_index: int) -> LocalFit:
        """Return the fit at one level."""
        level = slice(level_index, level_index + 1)
        return replace(
            self, working_levels=self.working_levels[level], local_levels=self.local_levels[level]
        )

    def replace_n_jobs(self, n_jobs: int | None) -> LocalFit:
        """Return the same fit with another number of workers."""
        local_levels = [replace(level, n_jobs=n_jobs) for level in self.local_levels]
        return replace(self, local_levels=local_levels)

    def fit_points(
        self, points: Array, variables: Sequence[int] = (), order: int = 1
    ) -> list[PointFits]:
        """Return each level's fits at `points`, with derivatives of `order` along `variables`."""
        return [
            PointFits.from_points(smoother, points, self._row_budget, variables, order)
            for smoother in self.smoothers
        ]

    def predict(self, level_index: int, exog: Array) -> Array:
        points = self.covariates.convert_to_points(exog)
        smoother = self.smoothers[level_index]
        return PointFits.from_points(smoother, points, self._row_budget).compute_values()

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        return self.smoothers[level_index].get_summary_fields()
