"""Results of `average_derivative` and `single_index`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import SampleInfo
from survquant.data.transform import Transform
from survquant.effects.derivative import DerivativeEffect, iter_derivatives, remove_unit_influence
from survquant.estimators.surface import Surface
from survquant.inference.estimate import Estimate, stack_levels
from survquant.reporting.summary import Summary
from survquant.reporting.tables import (
    STARS_NOTE,
    build_coefficient_table,
    build_levels_table,
    list_ratio_notes,
)
from survquant.results.base import Results
from survquant.results.coefficients import DIRECTION_QUANTITY, Coefficients
from survquant.results.curves import CoefficientCurves
from survquant.results.effects import emit_effect_diagnostics, get_levels, summarize_effect


@dataclass(eq=False, repr=False)
class AverageDerivative(Coefficients, Results):
    """Average effects on a quantile: slopes, and for factors contrasts with the first category.

    It has `params`, `bse`, `conf_int`, `cov_params`, `summary`, `summary_frame`, `plot` and the
    tests of a linear fit. `single_index` returns one too, scaled to unit length.
    """

    _effect: DerivativeEffect

    @property
    def q(self) -> float:
        """The level."""
        return self._effect.context.level

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._info.row_count

    @property
    def names(self) -> list[str]:
        """The names of the derivatives and contrasts."""
        return list(self._effect.names)

    @property
    def _info(self) -> SampleInfo:
        return self._effect.context.info

    @property
    def _names(self) -> Sequence[str]:
        return self._effect.names

    @property
    def _estimate(self) -> Estimate:
        return self._effect.estimate

    @property
    def _quantity(self) -> str:
        return DIRECTION_QUANTITY if self._effect.is_direction else "Average derivative"

    @property
    def _outcome_scale(self) -> str:
        return self._effect.context.scale

    @property
    def _term_columns(self) -> Mapping[str, slice]:
        columns: dict[str, slice] = {}
        for j, name in enumerate(self._names):
            factor = name.partition("[T.")[0]
            columns[factor] = slice(columns.get(factor, slice(j, j)).start, j + 1)
        return columns

    def _summarize_estimates(self, alpha: float, transform: Transform) -> Summary:
        table = build_coefficient_table(self._names, self._estimate, alpha, transform)
        notes = list_ratio_notes(transform)
        return summarize_effect(self._quantity.title(), [self._effect.context], [table], notes)

    def remove_data(self) -> None:
        (self._effect,) = remove_unit_influence([self._effect])


@dataclass(eq=False, repr=False)
class AverageDerivativeCurves(CoefficientCurves[AverageDerivative], Results):
    """Average effects at several levels, with bands, tests and a plot against the level."""

    _effects: list[DerivativeEffect]

    @property
    def q(self) -> Array:
        """The levels, in ascending order."""
        return get_levels([effect.context for effect in self._effects])

    def _get_level(self, level_index: int) -> AverageDerivative:
        return AverageDerivative(self._effects[level_index])

    def _estimate_curves(self, indices: Sequence[int]) -> Estimate:
        return stack_levels(self._estimates, indices)

    def _summarize_levels(self, transform: Transform) -> Summary:
        table = build_levels_table(self._names, self.q, self._estimates, transform=transform)
        contexts = [effect.context for effect in self._effects]
        title = self._get_level(0)._quantity.title()
        return summarize_effect(
            title, contexts, [table], [*list_ratio_notes(transform), STARS_NOTE]
        )

    def remove_data(self) -> None:
        self._effects = remove_unit_influence(self._effects)


def create_derivative_results(
    surface: Surface, info: SampleInfo, *, is_scalar_level: bool, as_direction: bool = False
) -> AverageDerivative | AverageDerivativeCurves:
    """Estimate the average derivatives at each level, and emit their diagnostics."""
    effects = list(iter_derivatives(surface, info, as_direction=as_direction))
    is_error = is_scalar_level and bool(np.isnan(effects[0].estimate.value).all())
    emit_effect_diagnostics([effect.context for effect in effects], is_error=is_error)
    return AverageDerivative(effects[0]) if is_scalar_level else AverageDerivativeCurves(effects)
