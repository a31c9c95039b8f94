"""Results of `estimate_marginal_quantiles`, `estimate_treatment_effect` and `decompose_gap`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.diagnostics import Code
from survquant.core.typing import Array, TermNames
from survquant.data.sample import SampleInfo
from survquant.data.transform import Transform
from survquant.effects.base import EffectContext
from survquant.effects.marginal.effect import MarginalEffect
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.reporting.summary import Summary
from survquant.reporting.tables import (
    STARS_NOTE,
    build_coefficient_table,
    build_levels_table,
    list_ratio_notes,
)
from survquant.results.base import Results
from survquant.results.coefficients import Coefficients
from survquant.results.curves import CoefficientCurves
from survquant.results.effects import emit_effect_diagnostics, get_levels, summarize_effect

_SECOND_TABLE_NOTE = "The second table has the quantiles that are compared."
_QUANTILE_TITLE = "Marginal quantile"


@dataclass(eq=False, repr=False)
class _MarginalResults(Results):
    """The differences, or the quantiles, of an effect at some of its levels."""

    _effect: MarginalEffect
    _level_indices: list[int]
    _is_difference: bool

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._info.row_count

    @property
    def quantiles(self) -> Self:
        """The marginal quantiles that are compared, as results of the same kind."""
        return replace(self, _is_difference=False)

    def bootstrap(
        self,
        n_boot: int = 1000,
        *,
        multiplier: str = "exponential",
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> Self:
        """Refit the distribution and reweight the covariates, and base all inference on the draws.

        Parameters
        ----------
        n_boot, multiplier, seed, n_jobs
            As for `QuantileResults.bootstrap`.

        Returns
        -------
        results
            New results of the same kind, with the same estimates.
        """
        config = BootstrapConfig(n_boot, multiplier, seed)
        results = replace(self, _effect=self._effect.run_bootstrap(config, n_jobs))
        codes = {item.code for context in results._contexts for item in context.diagnostics}
        if Code.TOO_MANY_FAILED_DRAWS in codes:
            emit_effect_diagnostics(results._contexts, is_error=False)
        return results

    def remove_data(self) -> None:
        self._effect = self._effect.remove_rows()

    @property
    def _contexts(self) -> list[EffectContext]:
        return [self._effect.contexts[k] for k in self._level_indices]

    @property
    def _info(self) -> SampleInfo:
        return self._contexts[0].info

    @property
    def _name_indices(self) -> range:
        count = self._effect.difference_count
        return range(count) if self._is_difference else range(count, len(self._effect.names))

    @property
    def _names(self) -> Sequence[str]:
        return [self._effect.names[j] for j in self._name_indices]

    @property
    def _quantity(self) -> str:
        return self._effect.quantity if self._is_difference else _QUANTILE_TITLE

    def _summarize_tables(self, tables: list[pd.DataFrame], notes: list[str]) -> Summary:
        if self._is_difference:
            notes = [_SECOND_TABLE_NOTE, *notes]
        return summarize_effect(self._quantity.title(), self._contexts, tables, notes)


class MarginalResults(_MarginalResults, Coefficients):
    """Marginal quantiles, a treatment effect or a decomposition, at one level.

    It has `params`, `bse`, `conf_int`, `cov_params`, `summary`, `summary_frame`, `plot` and the
    tests of a linear fit.
    """

    @property
    def q(self) -> float:
        """The level."""
        return self._contexts[0].level

    @property
    def _estimate(self) -> Estimate:
        return self._effect.select_estimates(self._name_indices, self._level_indices)

    @property
    def _term_columns(self) -> Mapping[str, slice]:
        return {name.partition("[")[0]: slice(j, j + 1) for j, name in enumerate(self._names)}

    @property
    def _outcome_scale(self) -> str:
        return self._contexts[0].scale

    @property
    def _table_notes(self) -> list[str]:
        return [_SECOND_TABLE_NOTE, *super()._table_notes]

    def _summarize_estimates(self, alpha: float, transform: Transform) -> Summary:
        parts = [self, self.quantiles] if self._is_difference else [self]
        tables = [
            build_coefficient_table(part._names, part._estimate, alpha, transform) for part in parts
        ]
        return self._summarize_tables(tables, list_ratio_notes(transform))


class MarginalCurves(_MarginalResults, CoefficientCurves[MarginalResults]):
    """The same at several levels, with bands, tests and a plot against the level."""

    @property
    def q(self) -> Array:
        """The levels, in ascending order."""
        return get_levels(self._contexts)

    def _get_level(self, level_index: int) -> MarginalResults:
        return MarginalResults(self._effect, [level_index], self._is_difference)

    def _estimate_curves(self, indices: Sequence[int]) -> Estimate:
        name_indices = [self._name_indices[j] for j in indices]
        return self._effect.select_estimates(name_indices, self._level_indices)

    def _plot_curves(
        self,
        terms: TermNames | None,
        alpha: float,
        exponentiate: bool,
        ax: Axes | None,
        naive: Array | None = None,
    ) -> Figure:
        figure = super()._plot_curves(terms, alpha, exponentiate, ax, naive)
        if ax is None:  # the panels have the same units
            lower, upper = np.transpose([panel.get_ylim() for panel in figure.axes])
            for panel in figure.axes:
                panel.set_ylim(lower.min(), upper.max())
        return figure

    def _summarize_levels(self, transform: Transform) -> Summary:
        parts = [self, self.quantiles] if self._is_difference else [self]
        tables = [
            build_levels_table(part._names, self.q, part._estimates, transform=transform)
            for part in parts
        ]
        return self._summarize_tables(tables, [*list_ratio_notes(transform), STARS_NOTE])
