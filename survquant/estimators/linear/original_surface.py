"""The means of `LinearSurface` at one level, on the original scale of a logged outcome."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.covariates import RawCovariate
from survquant.data.transform import Transform
from survquant.estimators.linear.distribution.conditional import find_observed_range
from survquant.estimators.linear.level_surface import (
    LevelSurface,
    LinearizedMean,
    choose_profile_knots,
    interpolate_means,
)
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.estimators.surface import (
    Average,
    Functional,
    Means,
    Profile,
)
from survquant.inference.base import Inference

# Heuristics: the share of a mean on the original scale that may come from quantiles beyond the
# follow-up before it is reported in a note, and before the mean is NaN.
_NOTED_EXTRAPOLATED_SHARE = 0.05
_MAX_EXTRAPOLATED_SHARE = 0.25
_DRAWN_VALUES_PER_BLOCK = 1_000_000  # bounds the memory of the rows' quantiles in all the draws


class OriginalLevelSurface(LevelSurface):
    """Means of the back-transformed quantile, which depend on every row's own quantile."""

    def __init__(
        self,
        fit: UnpenalizedFit,
        inference: Inference,
        level_index: int,
        covariates: Sequence[RawCovariate],
        transform: Transform,
    ) -> None:
        super().__init__(fit, inference, level_index, covariates, "original")
        self.transform = transform
        self._follow_up = find_observed_range(self.sample.censoring.bounds)
        self._extrapolated_shares: list[float] = []  # of the identified means so far

    def linearize(self, functional: Functional) -> LinearizedMean:
        if functional.covariate_index is None:
            return self._linearize_rows(self.sample.exog)
        covariate = self.covariates[functional.covariate_index]
        if functional.category_index is not None:
            category = self._linearize_at(covariate, functional.category_index)
            return category.subtract(self._linearize_at(covariate, 0))
        derivatives = np.zeros(self.sample.exog.shape)
        derivatives[:, covariate.column_indices] = covariate.compute_gradient()
        return self._linearize_rows(self.sample.exog, derivatives)

    def average(self, means: Sequence[LinearizedMean], offset: Array | None = None) -> Average:
        average = super().average(means)
        estimate = average.conditional
        if estimate.draws is not None:
            estimate = replace(estimate, draws=np.array([mean.draws for mean in means]).T)
        shares = np.array([mean.extrapolated_share for mean in means])
        is_identified = np.array([mean.is_identified for mean in means]) & ~np.isnan(estimate.value)
        self._extrapolated_shares += shares[is_identified].tolist()
        estimate = estimate.mask(is_identified & (shares <= _MAX_EXTRAPOLATED_SHARE))
        has_inference = np.array([mean.has_inference for mean in means])
        return replace(average, conditional=estimate.mask_inference(has_inference))

    def build_profile(self, covariate: RawCovariate, mean: LinearizedMean) -> Profile:
        knots = choose_profile_knots(covariate)
        means = [self._linearize_at(covariate, value) for value in knots]
        return interpolate_means(knots, self.average(means))

    def describe(self, average: Average) -> Means:
        means = super().describe(average)
        means.summary_fields["Scale"] = "original"
        shares = np.array(self._extrapolated_shares)
        if (is_excluded := shares > _MAX_EXTRAPOLATED_SHARE).any():
            values = {"fraction": _MAX_EXTRAPOLATED_SHARE}
            means.diagnostics.append(
                Diagnostic(Code.EFFECT_TOO_EXTRAPOLATED, means.level, values=values)
            )
        if (share := float(shares[~is_excluded].max(initial=0))) > _NOTED_EXTRAPOLATED_SHARE:
            values = {"fraction": share}
            means.diagnostics.append(
                Diagnostic(Code.EFFECT_EXTRAPOLATED, means.level, values=values, is_warning=False)
            )
        return means

    def _linearize_at(self, covariate: RawCovariate, value: float) -> LinearizedMean:
        exog = self.sample.exog.copy()
        exog[:, covariate.column_indices] = covariate.build_columns_at(value)
        return self._linearize_rows(exog)

    def _linearize_rows(self, exog: Array, derivatives: Array | None = None) -> LinearizedMean:
        """Return the mean quantile at `exog`, or its derivative given those of the columns."""
        sample = self.sample
        transform = self.transform
        weights = sample.weights / sample.nobs

        def evaluate_rows(coefficients: Array, rows: slice = slice(None)) -> Array:
            fitted = exog[rows] @ coefficients
            if derivatives is None:
                return transform.invert(fitted)
            return transform.differentiate_inverse(fitted) * (derivatives[rows] @ coefficients)

        fitted = exog @ self.estimate.value
        row_values = evaluate_rows(self.estimate.value)
        slopes = weights * transform.differentiate_inverse(fitted)
        if derivatives is None:
            gradient = slopes @ exog
        else:
            gradient = slopes @ derivatives + transform.rate * (weights * row_values) @ exog
        draws = self.estimate.draws
        if draws is not None:
            blocks = iter_row_blocks(sample.nobs, 1 + _DRAWN_VALUES_PER_BLOCK // len(draws))
            draws = np.sum([weights[rows] @ evaluate_rows(draws.T, rows) for rows in blocks], 0)
        working = sample.reflect_values(fitted)
        is_extrapolated = working.clip(*self._follow_up) != working
        return LinearizedMean(
            gradient=gradient,
            row_values=sample.reflect_values(row_values),
            draws=draws,
            is_identified=bool(self.fit.is_estimable(self.level_index, exog).all()),
            has_inference=bool(self.fit.has_inference(self.level_index, exog).all()),
            extrapolated_share=float(slopes[is_extrapolated].sum() / slopes.sum()),
        )
