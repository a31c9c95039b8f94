"""Results of `CensoredQuantReg.fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from statsmodels.stats.contrast import WaldTestResults

from survquant.core.typing import Array, LabeledMatrix, TermNames
from survquant.data.censoring import CENSORING_TYPES, RightCensoring
from survquant.data.design import label_rows
from survquant.data.transform import Transform, read_scale_transform
from survquant.estimators.base import Estimator
from survquant.estimators.linear.goodness import compute_residuals
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.estimate import Estimate
from survquant.reporting.summary import Summary
from survquant.reporting.tables import (
    STARS_NOTE,
    build_coefficient_table,
    build_levels_table,
    list_ratio_notes,
)
from survquant.results.additive import AdditiveCurves, AdditiveResults
from survquant.results.alternatives import ONE_LEVEL_ALTERNATIVES, SEVERAL_LEVEL_ALTERNATIVES
from survquant.results.coefficients import Coefficients
from survquant.results.curves import CoefficientCurves
from survquant.results.derivative import AverageDerivative, AverageDerivativeCurves
from survquant.results.labels import index_levels
from survquant.results.linear_base import MultiLevelResults, ScalarLevelResults
from survquant.results.linear_inference import InferenceResults
from survquant.results.prediction import Prediction, index_by_row_and_level

_POINTS_PER_BLOCK = 1000  # bounds the memory of pointwise predictions


class QuantileResults(
    InferenceResults[AverageDerivative, AdditiveResults],
    ScalarLevelResults[UnpenalizedFit],
    Coefficients,
):
    """A linear quantile at one level, from `CensoredQuantReg.fit`.

    Standard errors are computed on first use. Estimates are labeled for pandas input.
    """

    _alternatives = ONE_LEVEL_ALTERNATIVES

    @property
    def method(self) -> str:
        """The method that ran, as a value of `method` other than "auto"."""
        return self._methods[0]

    @property
    def linearity_pvalue(self) -> float:
        """The p-value by which ``method="auto"`` chose; NaN if it ran no test."""
        return float(self._linearity_pvalues[0])

    @property
    def _estimate(self) -> Estimate:
        k = self._level_index
        return self._fit.mask_estimate(k, self._inference.estimates[k])

    @property
    def _term_columns(self) -> Mapping[str, slice]:
        return self._fit.sample.design.term_columns

    @property
    def _default_indices(self) -> list[int]:
        return [j for j in range(len(self._names)) if j != self._info.constant_index] or [0]

    def _combine_estimates(self, contrasts: Array) -> Estimate:
        estimate = self._inference.estimates[self._level_index].combine(contrasts)
        return self._fit.mask_estimate(self._level_index, estimate, contrasts)

    def wald_test_terms(self) -> WaldTestResults:
        """Test each term of the formula, such as a factor or a spline, as a whole.

        Returns
        -------
        statsmodels.stats.contrast.WaldTestResults
        """
        identity = np.eye(len(self._names))
        rows = {}
        for name, columns in self._term_columns.items():
            test = self._run_wald_test(identity[columns], np.zeros(1))
            rows[name] = (test.f_statistic, test.pvalue, test.constraint_count, test.df)
        headers = ["statistic", "pvalue", "df_constraint", "df_denom"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=headers)
        return WaldTestResults(None, "F", None, table=table)

    def get_prediction(self, exog: Any = None, *, scale: str = "latent") -> Prediction:
        """Predict the latent quantile, with standard errors, intervals and a band.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used.
        scale : {"latent", "original"}
            "original" inverts the log on the formula's left side.

        Returns
        -------
        Prediction
        """
        transform = read_scale_transform(self._info, scale)
        matrix, labels = self._model.sample.build_rows(exog)
        return Prediction(
            lambda points: self._combine_estimates(matrix[points]),
            index_by_row_and_level(labels, len(matrix), self.q),
            block_size=2 * _POINTS_PER_BLOCK,
            values_per_point=len(self._estimate.covariance_factor),
            transform=transform,
        )

    def _summarize_estimates(self, alpha: float, transform: Transform) -> Summary:
        table = build_coefficient_table(self._names, self._estimate, alpha, transform)
        return self._summarize_table(table, list_ratio_notes(transform) + self._table_notes)


class QuantileProcessResults(
    InferenceResults[AverageDerivativeCurves, AdditiveCurves],
    MultiLevelResults[UnpenalizedFit],
    CoefficientCurves[QuantileResults],
):
    """Linear quantiles at several levels, from `CensoredQuantReg.fit`."""

    _alternatives = SEVERAL_LEVEL_ALTERNATIVES

    @property
    def method(self) -> pd.Series:
        """The method that ran at each level, as a value of `method` other than "auto"."""
        return pd.Series(self._methods, index_levels(self.q))

    @property
    def linearity_pvalue(self) -> pd.Series:
        """Each level's p-value, by which ``method="auto"`` chose; NaN if it ran no test."""
        return pd.Series(self._linearity_pvalues, index_levels(self.q))

    def _get_level(self, level_index: int) -> QuantileResults:
        return QuantileResults(self._model, self._fit, [level_index], self._inference)

    def _estimate_curves(self, indices: Sequence[int]) -> Estimate:
        is_identified = self._fit.identification.is_identified.T[list(indices)]
        has_inference = np.transpose(list(map(self._fit.has_inference, self._level_indices)))
        estimate = self._inference.estimate_curves(indices).mask(is_identified.ravel())
        return estimate.mask_inference(has_inference[list(indices)].ravel())

    @property
    def _naive_estimator(self) -> Estimator[Any]:
        return SmoothedEstimator()

    @property
    def resid_martingale(self) -> LabeledMatrix:
        """The event indicator minus the cumulative hazard, rows by levels.

        They are the quantile process's, also where the default switched to another method. Those
        of a self-consistent fit are the probability of an outcome below the quantile, given the
        row's bounds, minus the level.
        """
        sample = self._fit.sample
        residuals = sample.collapse_rows(compute_residuals(self._fit))
        return label_rows(residuals, sample.collapse_rows(sample.index), index_levels(self.q))

    def get_prediction(self, exog: Any = None, *, scale: str = "latent") -> Prediction:
        """Predict the latent quantiles, with standard errors, intervals and a band.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used.
        scale : {"latent", "original"}
            "original" inverts the log on the formula's left side.

        Returns
        -------
        Prediction
            Indexed by row and level.
        """
        transform = read_scale_transform(self._info, scale)
        matrix, labels = self._model.sample.build_rows(exog)
        joint = self._inference.estimate_curves(range(matrix.shape[1]))
        quantiles = self._predict_rows(matrix).ravel()
        has_inference = np.transpose(
            [self._fit.has_inference(k, matrix) for k in self._level_indices]
        ).ravel()
        level_count = len(self.q)

        def estimate_points(points: slice) -> Estimate:
            rows, levels = np.divmod(range(len(quantiles))[points], level_count)
            contrasts = np.zeros((len(rows), matrix.shape[1], level_count))
            contrasts[np.arange(len(rows)), :, levels] = matrix[rows]
            estimate = joint.combine(contrasts.reshape(len(rows), -1))
            estimate = estimate.mask_inference(has_inference[points])
            return replace(estimate, value=quantiles[points]).mask(~np.isnan(quantiles[points]))

        return Prediction(
            estimate_points,
            index_by_row_and_level(labels, len(matrix), self.q),
            block_size=_POINTS_PER_BLOCK,
            values_per_point=max(joint.covariance_factor.shape),
            transform=transform,
        )

    def plot(
        self,
        terms: TermNames | None = None,
        *,
        alpha: float = 0.05,
        naive: bool = False,
        exponentiate: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each coefficient against the level, with its intervals and uniform band.

        Parameters
        ----------
        terms : str or list of str, optional
            One panel each; by default all but the intercept.
        alpha : float
            0.05 gives 95% intervals and bands.
        naive : bool
            Add the fit that ignores censoring, treating every recorded outcome as observed.
        exponentiate : bool
            Plot ratios for a logged outcome, as in `summary_frame`.
        ax : matplotlib Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib Figure
        """
        coefficients = None
        if naive:
            sample = self._model.sample
            censoring_type = CENSORING_TYPES.get(sample.censoring.side, RightCensoring)
            censoring = censoring_type(sample.endog, np.ones(self.nobs, bool))
            fit = self._naive_estimator.fit(replace(sample, censoring=censoring), self.q)
            coefficients = fit.coefficients
        return self._plot_curves(terms, alpha, exponentiate, ax, coefficients)

    def _summarize_levels(self, transform: Transform) -> Summary:
        footer = self._list_level_fields() | self._list_test_fields()
        table = build_levels_table(self._names, self.q, self._estimates, footer, transform)
        return self._summarize_table(table, [*list_ratio_notes(transform), STARS_NOTE])
