"""A local fit as a `Surface`, from which effects are computed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from survquant.core.diagnostics import EXTRAPOLATION_FIELD, Code, Diagnostic
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.core.validation import validate_integer
from survquant.data.reader import CovariateReader
from survquant.data.sample import Sample
from survquant.estimators.local.averages import QUANTILE, LocalAverages, compute_averages
from survquant.estimators.local.fit import LocalFit
from survquant.estimators.local.integration import compute_profile
from survquant.estimators.local.smoother import Smoother
from survquant.estimators.surface import Functional, Means, Profile
from survquant.inference.multipliers import BootstrapConfig
from survquant.smoothing.interpolation import Interpolation

type Region = Mapping[str, tuple[float | None, float | None]]

_WARNING_FRACTION = 0.05  # heuristic: a note about this fraction of the rows is also a warning
_MIN_REPORTED_FRACTION = 5e-4  # a smaller one would print as 0.0%


class LocalCovariate(NamedTuple):
    """A continuous column or a factor; see `Covariate`."""

    reader: CovariateReader
    values: Array
    effect_names: list[str]


@dataclass(eq=False)
class LocalSurface:
    """A local fit with the options of an effect, which `LocalQuantileResults` documents."""

    fit: LocalFit
    bootstrap_config: BootstrapConfig | None
    default_degree: int
    degree: int | None = None
    leave_one_out: bool = False
    region: Region | None = None

    def __post_init__(self) -> None:
        if self.degree is not None:
            validate_integer("degree", self.degree)
        covariates = self.fit.covariates
        self._bounds = {} if self.region is None else _parse_region(self.region, covariates.names)
        is_inside = np.ones(self.sample.nobs, bool)
        for name, (low, high) in self._bounds.items():
            values = self.covariates[covariates.names.index(name)].values
            is_inside &= (low <= values) & (values <= high)
        if not is_inside.any():
            raise ValueError(f"No row lies in region={self._bounds}. Widen it.")
        self._weights = covariates.sorted_weights * is_inside[covariates.order]

    @property
    def sample(self) -> Sample:
        """The fit's sample."""
        return self.fit.sample

    @cached_property
    def covariates(self) -> list[LocalCovariate]:
        """The continuous covariates, and then the factors."""
        local = self.fit.covariates
        covariates = [
            LocalCovariate(CovariateReader.from_column(name, j), self.sample.exog[:, j], [name])
            for name, j in zip(local.names, local.continuous_columns, strict=True)
        ]
        codes = local.compute_category_codes(local.points).T.astype(float)
        return covariates + [
            LocalCovariate(CovariateReader.from_factor(factor), values, factor.contrast_names)
            for factor, values in zip(local.factors, codes, strict=True)
        ]

    def iter_means(self, functionals: Sequence[Functional]) -> Iterator[Means]:
        """Yield the `functionals` at each level."""
        variables = [self._find_variable(functional) for functional in functionals]
        has_slope = any(0 <= j < self.fit.covariates.continuous_count for j in variables)
        for level in self.fit.local_levels:
            smoother = Smoother.from_level(level, self.default_degree, self.degree)
            if has_slope and not smoother.polynomial.degree:
                raise ValueError("A fit of degree 0 has no slopes. Pass degree=1 or more.")
            yield self._compute_means(smoother, variables)

    def iter_profiles(self) -> Iterator[tuple[Means, list[Profile]]]:
        """Yield the mean prediction and each covariate's profile, at each level."""
        covariates = self.fit.covariates
        dummies = range(covariates.continuous_count, len(covariates.variable_names))
        identity = np.eye(1 + len(dummies))
        # A factor's component is its average contrast, so it uses the degree of that estimate.
        mean_degree = self.fit.settings.slope_degree if dummies else self.default_degree
        for level in self.fit.local_levels:
            smoother = Smoother.from_level(level, self.default_degree)
            mean_smoother = Smoother.from_level(level, mean_degree) if dummies else smoother
            means = self._compute_means(mean_smoother, [QUANTILE, *dummies])
            means.summary_fields.update(smoother.get_summary_fields())
            profiles = [
                compute_profile(smoother, axis, self.bootstrap_config)
                for axis in range(covariates.continuous_count)
            ]
            for j in range(len(covariates.factors)):
                contrasts = identity[1:][covariates.dummy_factors == j]
                coefficients = means.average.combine(np.vstack([0 * identity[0], contrasts]))
                is_known = ~np.isnan(coefficients.conditional.value)
                is_known[0] = is_known[1:].any()
                basis = Interpolation(np.arange(len(is_known), dtype=float), is_known)
                profiles.append(Profile(basis, coefficients))
            yield means._replace(average=means.average.combine(identity[:1])), profiles

    def _find_variable(self, functional: Functional) -> int:
        if functional.covariate_index is None:
            return QUANTILE
        if functional.category_index is None:
            return functional.covariate_index
        factor_index = functional.covariate_index - self.fit.covariates.continuous_count
        dummy_indices = self.fit.covariates.get_dummy_indices(factor_index)
        return int(dummy_indices[functional.category_index - 1])

    def _compute_means(self, smoother: Smoother, variables: list[int]) -> Means:
        level = smoother.level
        degree_is_fixed = self.degree is not None or level.options.degree is not None
        averages = compute_averages(
            smoother,
            variables,
            self._weights,
            self.bootstrap_config,
            leave_one_out=self.leave_one_out,
            clipped_variables=() if degree_is_fixed else smoother.window_rule.point_mass_covariates,
        )
        fraction = np.average(averages.is_row_unidentified, weights=self._weights)
        fitted = level.covariates.restore_order(averages.fitted)
        fields = smoother.get_summary_fields()
        fields["Not identified"] = f"{fraction:.1%}"
        fields[EXTRAPOLATION_FIELD] = f"{self.sample.compute_extrapolated_fraction(fitted):.1%}"
        if self.leave_one_out:
            fields["Left out"] = "own row" if self.sample.groups is None else "own cluster"
        user_level = float(self.sample.reflect_levels(level.working_level))
        diagnostics = self._iter_diagnostics(smoother, user_level, variables, averages, fraction)
        return Means(user_level, averages.average, fields, list(diagnostics))

    def _iter_diagnostics(
        self,
        smoother: Smoother,
        level: float,
        variables: list[int],
        averages: LocalAverages,
        unidentified_fraction: float,
    ) -> Iterator[Diagnostic]:
        is_inside = self._weights > 0
        values: dict[str, Any]
        if self._bounds:
            values = {"row_count": int(is_inside.sum()), "details": tuple(self._bounds.values())}
            yield Diagnostic(Code.REGION, level, tuple(self._bounds), values, is_warning=False)
        if averages.is_row_unidentified[is_inside].all():
            yield Diagnostic(Code.NO_ROW_IDENTIFIED, level)
            yield smoother.level.describe_identified_levels(level)
            return
        if unidentified_fraction > 0:
            is_warning = bool(unidentified_fraction >= _WARNING_FRACTION)
            values = {"fraction": float(unidentified_fraction)}
            is_excluded = smoother.level.excludes_rows
            code = Code.ROWS_EXCLUDED if is_excluded else Code.ROWS_NOT_IDENTIFIED
            yield Diagnostic(code, level, (), values, is_warning)
            if is_warning and not is_excluded:
                yield Diagnostic(Code.ROWS_BIAS_EFFECT, level)
                yield smoother.level.describe_identified_levels(level)
        names = np.array([*self.fit.covariates.variable_names, "the constant"])[variables]
        if terms := tuple(names[averages.is_contrast_unidentified].tolist()):
            yield Diagnostic(Code.CONTRAST_NOT_IDENTIFIED, level, terms)
        is_reported = averages.omitted_fraction >= _MIN_REPORTED_FRACTION
        if fractions := averages.omitted_fraction[is_reported].tolist():
            terms = tuple(names[is_reported].tolist())
            values = {"details": tuple((fraction,) for fraction in fractions)}
            is_warning = max(fractions) >= _WARNING_FRACTION
            yield Diagnostic(Code.SPARSE_ROWS_OMITTED, level, terms, values, is_warning)


def _parse_region(region: Region, names: Sequence[str]) -> dict[str, tuple[float, float]]:
    try:
        bounds = {
            name: (-np.inf if low is None else float(low), np.inf if high is None else float(high))
            for name, (low, high) in region.items()
        }
    except AttributeError, TypeError, ValueError:
        bounds = None
    if bounds is None or not set(bounds) <= set(names):
        raise ValueError(
            f"region must map continuous terms ({format_list(names, 10)}) to (low, high); "
            f"got {region!r}."
        )
    return bounds
