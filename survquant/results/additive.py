"""Results of `additive`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.arrays import rearrange_quantiles
from survquant.core.errors import emit_warning
from survquant.core.typing import Array, LabeledMatrix, LabeledVector, TermNames
from survquant.data.design import Design, label_rows
from survquant.data.levels import find_level_index
from survquant.data.sample import SampleInfo
from survquant.data.terms import find_term_indices
from survquant.data.transform import Transform, read_ratio_transform
from survquant.effects.additive import AdditiveEffect, Component, iter_additive_effects
from survquant.estimators.surface import Surface
from survquant.inference.bands import compute_band
from survquant.reporting.effects import (
    COMPONENT_NOTE,
    RATIO_COMPONENT_NOTE,
    ComponentPanel,
    describe_component,
    plot_components,
)
from survquant.reporting.summary import Summary
from survquant.reporting.tables import build_coefficient_table, list_ratio_notes
from survquant.results.base import Results
from survquant.results.effects import emit_effect_diagnostics, get_levels, summarize_effect
from survquant.results.labels import index_levels


@dataclass(eq=False, repr=False)
class _AdditiveBase(Results):
    """What the results at one level and at several have in common."""

    _effects: list[AdditiveEffect]

    @property
    def _designs(self) -> list[Design]:
        return [self._effects[0].sample.design]

    @property
    def _levels(self) -> Array:
        return get_levels([effect.context for effect in self._effects])

    @property
    def names(self) -> list[str]:
        """The covariates."""
        return [component.reader.name for component in self._effects[0].components]

    def _read_ratio_transform(self, exponentiate: bool) -> Transform:
        context = self._effects[0].context
        return read_ratio_transform(context.info, exponentiate, context.scale)

    def _predict_quantiles(self, exog: Any) -> tuple[Array, pd.Index | None]:
        predictions = [effect.predict(exog) for effect in self._effects]
        is_unidentified = np.any([item.is_unidentified for item in predictions], axis=0)
        if is_unidentified.any():
            emit_warning(
                f"The additive fit is NaN at {is_unidentified.sum():,} of {len(is_unidentified):,} "
                "points, where a component is not identified or outside its covariate's range."
            )
        values = np.array([prediction.values for prediction in predictions]).T
        return rearrange_quantiles(values), predictions[0].labels

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return the constant, and each component's range and test.

        Parameters
        ----------
        alpha : float
            0.05 gives a 95% interval for the constant.
        exponentiate : bool
            Report ratios for a logged outcome, as in `summary_frame`.
        """
        transform = self._read_ratio_transform(exponentiate)
        levels = self._levels
        suffixes = [f", q={q:g}" if len(levels) > 1 else "" for q in levels]
        pairs = list(zip(self._effects, suffixes, strict=True))
        constants = [
            build_coefficient_table([f"Constant{suffix}"], effect.constant, alpha, transform)
            for effect, suffix in pairs
        ]
        rows = {
            name + suffix: describe_component(effect.components[j].estimate, transform)
            for j, name in enumerate(self.names)
            for effect, suffix in pairs
        }
        headers = constants[0].columns
        tables = [
            pd.concat(row.set_axis(headers, axis=1) for row in constants),
            pd.DataFrame(rows).T,
        ]
        contexts = [effect.context for effect in self._effects]
        notes = [
            *list_ratio_notes(transform),
            RATIO_COMPONENT_NOTE if exponentiate else COMPONENT_NOTE,
        ]
        return summarize_effect("Additive Components", contexts, tables, notes)

    def plot(
        self, terms: TermNames | None = None, *, alpha: float = 0.05, ax: Axes | None = None
    ) -> Figure:
        """Plot the components with their intervals, and at one level their bands, over a rug.

        Parameters
        ----------
        terms : str or list of str, optional
            One panel each; by default all.
        alpha : float
            0.05 gives 95% intervals and bands.
        ax : matplotlib Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib Figure
        """
        panels = []
        for j in find_term_indices(self.names if terms is None else terms, self.names):
            first = self._effects[0].components[j]
            estimates = [effect.components[j].estimate for effect in self._effects]
            reader = first.reader
            panels.append(
                ComponentPanel(reader.name, reader.labels, first.values, first.grid, estimates)
            )
        endog_name = self._effects[0].context.info.endog_name
        return plot_components(panels, self._levels, endog_name, alpha, ax)

    def remove_data(self) -> None:
        design = self._designs[0].remove_rows()
        self._effects = [effect.remove_rows(design) for effect in self._effects]


class AdditiveResults(_AdditiveBase):
    """A quantile as a constant plus one component for each covariate, from ``additive()``."""

    @property
    def q(self) -> float:
        """The level."""
        return self._effects[0].context.level

    @property
    def constant(self) -> float:
        """The mean of the quantile over the sample."""
        return float(self._effects[0].constant.value[0])

    def summary_frame(
        self,
        name: str | None = None,
        alpha: float = 0.05,
        *,
        seed: int = 0,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Return a component on its grid.

        Parameters
        ----------
        name : str, optional
            The covariate. By default all of them, with a first column `term`.
        alpha : float
            0.05 gives 95% intervals and bands.
        seed : int
            For simulating the band's critical value.
        exponentiate : bool
            For a logged outcome, report ratios to the geometric mean of the quantile.

        Returns
        -------
        DataFrame
            Columns x, component, se, ci_lower, ci_upper, band_lower and band_upper.
        """
        if name is None:
            frames = {
                term: self.summary_frame(term, alpha, seed=seed, exponentiate=exponentiate)
                for term in self.names
            }
            return _stack_frames("term", frames)
        (index,) = find_term_indices([name], self.names)
        transform = self._read_ratio_transform(exponentiate)
        return _tabulate_component(self._effects[0].components[index], alpha, seed, transform)

    def predict(self, exog: Any = None) -> LabeledVector:
        """Return the constant plus the components.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used.

        Returns
        -------
        Series or ndarray
            NaN where a value is missing, or a component is not identified.
        """
        values, labels = self._predict_quantiles(exog)
        return label_rows(values[:, 0], labels)


class AdditiveCurves(_AdditiveBase):
    """Additive components at several levels. Methods take the arguments of `AdditiveResults`'."""

    @property
    def q(self) -> Array:
        """The levels."""
        return self._levels

    @property
    def constant(self) -> pd.Series:
        """The mean of each quantile over the sample."""
        return pd.Series([self.at(q).constant for q in self.q], index_levels(self.q))

    def at(self, q: float) -> AdditiveResults:
        """Return the results at one of the levels."""
        return AdditiveResults([self._effects[find_level_index(self.q, q)]])

    def summary_frame(
        self,
        name: str | None = None,
        alpha: float = 0.05,
        *,
        seed: int = 0,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """Return the levels' frames stacked, with a first column `q`. Bands are for each level."""
        frames = {
            q: self.at(q).summary_frame(name, alpha, seed=seed, exponentiate=exponentiate)
            for q in self.q
        }
        return _stack_frames("q", frames)

    def predict(self, exog: Any = None) -> LabeledMatrix:
        """Return additive quantiles, rows by levels, sorted so that they never cross."""
        return label_rows(*self._predict_quantiles(exog), index_levels(self.q))


def create_additive_results(
    surface: Surface, info: SampleInfo, at: Mapping[str, Any] | None, *, is_scalar_level: bool
) -> AdditiveResults | AdditiveCurves:
    """Estimate the additive components at each level, and emit their diagnostics."""
    effects = list(iter_additive_effects(surface, info, at))
    is_empty = all(np.isnan(component.coefficients).all() for component in effects[0].components)
    contexts = [effect.context for effect in effects]
    emit_effect_diagnostics(contexts, is_error=is_scalar_level and is_empty)
    return AdditiveResults(effects) if is_scalar_level else AdditiveCurves(effects)


def _tabulate_component(
    component: Component, alpha: float, seed: int, transform: Transform
) -> pd.DataFrame:
    estimate = component.estimate
    limits = estimate.compute_interval(alpha), compute_band(estimate, alpha, seed)
    value, se = transform.invert_estimates(estimate.value, estimate.se)
    table = pd.DataFrame(
        np.c_[value, se, *map(transform.invert, limits)],
        columns=["component", "se", "ci_lower", "ci_upper", "band_lower", "band_upper"],
    )
    labels = component.reader.labels
    table.insert(0, "x", component.grid if labels is None else labels)
    return table


def _stack_frames(label: str, frames: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, names=[label]).reset_index(level=0).reset_index(drop=True)
