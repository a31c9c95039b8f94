"""Additive components by marginal integration (Kong, Linton and Xia, section 5.2)."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.arrays import apply_contrasts
from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.memory import validate_memory
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.columns import convert_to_floats
from survquant.data.covariates import DesignBasis
from survquant.data.design import Design
from survquant.data.frames import collect_lazy_frame
from survquant.data.reader import CovariateReader
from survquant.data.sample import RemovedSample, Sample, SampleInfo
from survquant.effects.base import EffectContext, estimate_unconditionally, validate_covariates
from survquant.estimators.surface import Covariate, Profile, Surface
from survquant.inference.estimate import Estimate
from survquant.smoothing.interpolation import choose_knots

_GRID_SIZE = 50
_CURVE_COPIES = 4  # arrays of rows by points that exist while a component is centered


@dataclass(frozen=True, eq=False)
class Component:
    """One covariate's centered component: ``basis(x) @ coefficients - center``."""

    reader: CovariateReader
    values: Array  # the covariate in the sample; empty after `remove_data`
    grid: Array  # for a factor, the codes of its categories
    estimate: Estimate  # on the grid
    basis: Callable[[Array], Array]
    coefficients: Array
    center: float

    def evaluate(self, x: Array) -> Array:
        """Return the component at each of `x`, which may be NaN."""
        result = np.full(len(x), np.nan)
        if (is_present := ~np.isnan(x)).any():
            basis = self.basis(x[is_present])
            result[is_present] = apply_contrasts(self.coefficients, basis) - self.center
        return result

    def remove_rows(self, design: Design) -> Component:
        """Return a copy that holds no row, given its `design` without rows."""
        basis = self.basis
        if isinstance(basis, DesignBasis):
            basis = replace(basis, design=design)
        estimate = self.estimate.compress(always=True)
        return replace(self, values=np.empty(0), estimate=estimate, basis=basis)


class AdditivePrediction(NamedTuple):
    """The additive fit at some rows."""

    values: Array
    labels: pd.Index | None
    is_unidentified: Array  # NaN although no covariate is missing


@dataclass(frozen=True, eq=False)
class AdditiveEffect:
    """A quantile at one level, as a constant plus one component for each covariate."""

    context: EffectContext
    sample: Sample  # for its design and its row labels
    constant: Estimate
    components: list[Component]

    def predict(self, new_data: Any) -> AdditivePrediction:
        """Return the constant plus the components, for `new_data` or else the sample."""
        new_data = collect_lazy_frame(new_data)
        exog, labels = self.sample.build_rows(new_data)
        covariates = [
            self.sample.collapse_rows(component.values)
            if new_data is None
            else component.reader.read(exog, new_data)
            for component in self.components
        ]
        terms = list(map(Component.evaluate, self.components, covariates, strict=True))
        values = self.constant.value[0] + np.sum(terms, axis=0)
        is_unidentified = np.isnan(values) & ~np.isnan(covariates).any(axis=0)
        return AdditivePrediction(values, labels, is_unidentified)

    def remove_rows(self, design: Design) -> AdditiveEffect:
        """Return a copy that holds no row, given its `design` without rows."""
        components = [component.remove_rows(design) for component in self.components]
        return replace(self, sample=RemovedSample(self.context.info, design), components=components)


def iter_additive_effects(
    surface: Surface, info: SampleInfo, at: Mapping[str, Any] | None
) -> Iterator[AdditiveEffect]:
    """Yield each level's additive components, on the grids `at`."""
    validate_covariates(surface)
    grids = _parse_grids(at, surface)
    for means, profiles in surface.iter_profiles():
        context = EffectContext.from_means(means, surface, info)
        components = [
            _center_profile(profile, covariate, grids.get(covariate.reader.name), surface)
            for profile, covariate in zip(profiles, surface.covariates, strict=True)
        ]
        partial = [item.reader.name for item in components if np.isnan(item.estimate.value).any()]
        if partial:
            context.diagnostics.append(Diagnostic(Code.PARTIAL_COMPONENT, means.level, (*partial,)))
        constant = estimate_unconditionally(means.average, surface).compress()
        yield AdditiveEffect(context, surface.sample, constant, components)


def _parse_grids(at: Mapping[str, Any] | None, surface: Surface) -> dict[str, Array]:
    if not isinstance(at, Mapping | pd.DataFrame | None):
        raise ValueError(f'at must map names to grids, as in at={{"age": [30, 40]}}; got {at!r}.')
    readers = [covariate.reader for covariate in surface.covariates]
    continuous = [reader.name for reader in readers if reader.labels is None]
    grids = {}
    for name, values in () if at is None else at.items():
        if name not in continuous:
            raise ValueError(
                f"at names {name!r}, which is not one of the continuous covariates: "
                f"{format_list(continuous, 20) or 'none'}."
            )
        grids[name] = convert_to_floats(np.ravel(values), f"at[{name!r}]")
        if not len(grids[name]):
            raise ValueError(f"at needs one or more values for {name!r}.")
    return grids


def _center_profile(
    profile: Profile, covariate: Covariate, grid: Array | None, surface: Surface
) -> Component:
    """Subtract a profile's mean over the rows at which it is identified."""
    grid = _choose_grid(covariate) if grid is None else grid
    coefficients = profile.coefficients.conditional.value
    unit_count = max(surface.sample.nobs, len(profile.coefficients.conditional.covariance_factor))
    validate_memory(
        _CURVE_COPIES * unit_count * len(grid),
        f"A component at {len(grid):,} points, for {unit_count:,} rows or draws,",
        "Use fewer points in at.",
    )
    row_basis = profile.basis(covariate.values)
    fitted = apply_contrasts(coefficients, row_basis)
    is_identified = ~np.isnan(fitted)
    weights = surface.sample.weights[is_identified]
    weights = weights / weights.sum()
    center = float(weights @ fitted[is_identified])
    contrasts = profile.basis(grid) - weights @ row_basis[is_identified]
    contrasts[np.isnan(contrasts).any(axis=1)] = np.nan
    curve = profile.coefficients.combine(contrasts)
    curve.deviations[is_identified] -= (weights * (fitted[is_identified] - center))[:, None]
    return Component(
        reader=covariate.reader,
        values=covariate.values,
        grid=grid,
        estimate=estimate_unconditionally(curve, surface).compress(),
        basis=profile.basis,
        coefficients=coefficients,
        center=center,
    )


def _choose_grid(covariate: Covariate) -> Array:
    """Return every category, or points in the central 95% of a continuous covariate."""
    distinct = np.unique(covariate.values)
    if covariate.reader.labels is not None:
        return distinct
    low, high = np.quantile(covariate.values, [0.025, 0.975])
    central = distinct[(low <= distinct) & (distinct <= high)]
    if len(central) < 3 or len(distinct) <= 10:
        return choose_knots(distinct, _GRID_SIZE)
    return central if len(central) <= _GRID_SIZE else np.linspace(low, high, _GRID_SIZE)
