"""The means of `LinearSurface` at one level, with their gradients in the coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import apply_contrasts
from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.distributions import compute_normal_density
from survquant.core.typing import Array
from survquant.data.censoring import Bounds
from survquant.data.covariates import DesignBasis, RawCovariate
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.estimators.surface import (
    Average,
    Functional,
    Means,
    Profile,
    combine_by_unit,
    compute_deviations,
)
from survquant.inference.base import Inference
from survquant.inference.estimate import Estimate
from survquant.inference.selection import diagnose_selection
from survquant.smoothing.interpolation import Interpolation, choose_knots
from survquant.solvers.estimating_equation import TIE_TOLERANCE

_KNOT_COUNT = 40  # heuristic, for the profile of a covariate that interacts with others


class LinearizedMean(NamedTuple):
    """A mean over the rows, for the right-censored outcome."""

    gradient: Array  # with respect to the coefficients
    row_values: Array
    # The remaining fields are for the original scale.
    draws: Array | None = None  # the mean under each bootstrap draw of the coefficients
    is_identified: bool = True  # whether the quantile is identified in every row
    has_inference: bool = True
    extrapolated_share: float = 0.0  # of the mean quantile, from rows beyond the follow-up

    def subtract(self, other: LinearizedMean) -> LinearizedMean:
        """Return this mean minus `other`."""
        return LinearizedMean(
            gradient=self.gradient - other.gradient,
            row_values=self.row_values - other.row_values,
            draws=None if self.draws is None or other.draws is None else self.draws - other.draws,
            is_identified=self.is_identified and other.is_identified,
            has_inference=self.has_inference and other.has_inference,
            extrapolated_share=max(self.extrapolated_share, other.extrapolated_share),
        )


class LevelSurface:
    """The means of a fit at one level, on the "latent" or the "observed" `scale`."""

    def __init__(
        self,
        fit: UnpenalizedFit,
        inference: Inference,
        level_index: int,
        covariates: Sequence[RawCovariate],
        scale: str,
    ) -> None:
        self.fit = fit
        self.sample = fit.sample
        self.covariates = covariates
        self.scale = scale
        self.level_index = level_index
        # Unmasked, because a mean can be identified even if a coefficient in it is not.
        estimate = inference.estimate_by_unit(level_index)
        self.estimate: Estimate = replace(estimate, df=estimate.df.clip(max=self.fit.max_effect_df))
        self.coefficients = self.sample.reflect_values(self.estimate.value)

    def linearize(self, functional: Functional) -> LinearizedMean:
        """Return the gradient and the row values of one functional."""
        if functional.covariate_index is None:
            return self._linearize_columns(np.arange(len(self.coefficients)), self.sample.exog)
        covariate = self.covariates[functional.covariate_index]
        columns = covariate.column_indices
        is_latent = self.scale == "latent"
        if functional.category_index is None:
            linearize = self._linearize_columns if is_latent else self._linearize_observed_slope
            return linearize(columns, covariate.compute_gradient())
        category = covariate.build_columns_at(functional.category_index)
        reference = covariate.build_columns_at(0)
        if is_latent:
            return self._linearize_columns(columns, category - reference)
        first = self._linearize_observed_mean(columns, category)
        return first.subtract(self._linearize_observed_mean(columns, reference))

    def average(self, means: Sequence[LinearizedMean], offset: Array | None = None) -> Average:
        """Return `means`, with NaN for those that are not estimable.

        If only their differences are needed, `offset` is added to all of them if that makes more
        of them estimable. Means that are estimable against different baselines are not comparable.
        """
        weights = self.sample.weights
        gradients = np.array([mean.gradient for mean in means])
        row_values = self.sample.reflect_values(np.array([mean.row_values for mean in means]))
        is_estimable = self.fit.is_estimable(self.level_index, gradients)
        if offset is not None:
            with_offset = self.fit.is_estimable(self.level_index, gradients + offset)
            is_estimable = max(is_estimable, with_offset, key=np.count_nonzero)
        linear = combine_by_unit(self.estimate, gradients)
        value = row_values @ weights / len(weights)
        draws = None if linear.draws is None else linear.draws + (value - linear.value)
        estimate = replace(linear, value=value, draws=draws).mask(is_estimable)
        estimate = estimate.mask_inference(self.fit.has_inference(self.level_index, gradients))
        return Average(estimate, compute_deviations(row_values.T, weights[:, None]))

    def build_profile(self, covariate: RawCovariate, mean: LinearizedMean) -> Profile:
        """Return a covariate's own columns if it is separable, and otherwise means at knots."""
        sample = self.sample
        columns = covariate.column_indices
        is_identified = self.fit.identification.is_identified[self.level_index, columns].all()
        if covariate.is_separable and covariate.labels is None and is_identified:
            estimate = self.fit.mask_estimate(self.level_index, self.estimate)
            average = Average(estimate[columns], np.zeros((sample.nobs, len(columns))))
            return Profile(DesignBasis(sample.design, covariate.name), average)
        knots = choose_profile_knots(covariate)
        means = [self._linearize_columns(columns, covariate.build_columns_at(x)) for x in knots]
        other_columns = mean.gradient - self._average_columns(columns, sample.exog[:, columns])
        return interpolate_means(knots, self.average(means, offset=other_columns))

    def describe(self, average: Average) -> Means:
        """Return `average` with this level's summary fields and diagnostics."""
        level = float(self.fit.levels[self.level_index])
        fit_fields = self.fit.get_summary_fields(self.level_index)
        fields = {"Method": f"linear, {fit_fields['Method']}"}
        fields |= {label: fit_fields[label] or "-" for label in self.fit.level_field_labels}
        is_identified = self.fit.identification.is_identified[self.level_index]
        is_missing = np.isnan(average.conditional.value)
        diagnostics = diagnose_selection(self.sample.design)
        if not self.fit.identification.is_reported[self.level_index]:
            status = self.fit.identification.levels[self.level_index]
            diagnostics.append(status.explain_exclusion(level))
        elif is_missing.any() and (self.scale != "original" or not is_identified.all()):
            terms = tuple(np.compress(~is_identified, self.sample.design.names).tolist())
            diagnostics.append(Diagnostic(Code.EFFECT_NOT_IDENTIFIED, level, terms))
        if (np.isnan(average.conditional.se) & ~is_missing).any():
            diagnostics.append(Diagnostic(Code.EFFECT_WITHOUT_INFERENCE, level, is_warning=False))
        return Means(level, average, fields, diagnostics)

    def _average_columns(self, columns: Array, values: Array) -> Array:
        """Return the weighted mean of `values` at the indices `columns`, and zero elsewhere."""
        mean = np.zeros(len(self.coefficients))
        mean[columns] = self.sample.weights @ values / len(values)
        return mean

    def _linearize_columns(self, columns: Array, values: Array) -> LinearizedMean:
        row_values = apply_contrasts(self.coefficients[columns], values)
        return LinearizedMean(self._average_columns(columns, values), row_values)

    @cached_property
    def _limits(self) -> Bounds:
        limits = self.sample.remove_jitter().censoring.limit_bounds
        assert limits is not None
        return limits

    def _compute_distances_to_limits(self, exog: Array) -> Array:
        """Return the (2, rows) distances inward from the lower and from the upper limit.

        They are minus infinity for a quantile that is only known to be beyond that limit.
        """
        fitted = apply_contrasts(self.coefficients, exog)
        distances = np.array([fitted - self._limits.lower, self._limits.upper - fitted])
        is_beyond = distances < TIE_TOLERANCE * self.fit.outcome_scale
        return np.where(
            is_beyond & ~self.fit.is_estimable(self.level_index, exog), -np.inf, distances
        )

    def _estimate_density_at_limit(self, distance: Array) -> Array:
        """Return each row's kernel weight at `distance` zero, by Silverman's rule of thumb."""
        has_limit = np.isfinite(distance)
        spread = distance[has_limit].std() if has_limit.any() else 0
        width = 1.06 * (spread or np.inf) * self.sample.effective_nobs**-0.2
        return has_limit * compute_normal_density(np.where(has_limit, distance, 0), width)

    def _linearize_observed_slope(self, columns: Array, derivatives: Array) -> LinearizedMean:
        sample = self.sample
        slopes = apply_contrasts(self.coefficients[columns], derivatives)
        distances = self._compute_distances_to_limits(sample.exog)
        # A change in the coefficients also moves rows across the limits.
        lower_density, upper_density = map(self._estimate_density_at_limit, distances)
        outflow = sample.weights * (upper_density - lower_density) * slopes
        is_inside = np.heaviside(distances.min(axis=0), 0)
        gradient = self._average_columns(columns, derivatives * is_inside[:, None])
        return LinearizedMean(gradient - outflow @ sample.exog / sample.nobs, slopes * is_inside)

    def _linearize_observed_mean(self, columns: Array, values: Array) -> LinearizedMean:
        """Return the mean of the quantile censored at its limits, with `values` in `columns`."""
        exog = self.sample.exog.copy()
        exog[:, columns] = values
        is_inside = self._compute_distances_to_limits(exog).min(axis=0) > 0
        gradient = (self.sample.weights * is_inside) @ exog / len(exog)
        fitted = apply_contrasts(self.coefficients, exog)
        return LinearizedMean(gradient, np.clip(fitted, *self._limits))


def choose_profile_knots(covariate: RawCovariate) -> Array:
    """Return the values of `covariate` at which its profile is computed."""
    knot_count = _KNOT_COUNT if covariate.labels is None else len(covariate.labels)
    return choose_knots(covariate.values, knot_count)


def interpolate_means(knots: Array, average: Average) -> Profile:
    """Return the profile through the means `average` at `knots`."""
    is_known = ~np.isnan(average.conditional.value)
    is_known &= is_known.sum() > 1  # a single point would be centered to exactly zero
    return Profile(
        Interpolation(knots, is_known),
        replace(average, conditional=average.conditional.mask(is_known)),
    )
