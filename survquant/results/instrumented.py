"""Results of `CensoredQuantReg.fit` with instruments."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from statsmodels.stats.contrast import ContrastResults

from survquant.core.text import format_list
from survquant.core.typing import Array, LabeledMatrix
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.instrumented.estimator import InstrumentedEstimator
from survquant.estimators.linear.instrumented.first_stage import FirstStage
from survquant.estimators.linear.instrumented.fit import InstrumentedFit
from survquant.inference.bands import SupremumTest
from survquant.reporting.instruments import format_f_statistic
from survquant.reporting.summary import Summary
from survquant.reporting.tables import format_pvalue
from survquant.results.first_stage import FirstStageResults
from survquant.results.linear import QuantileProcessResults, QuantileResults
from survquant.results.linear_inference import InferenceResults


class _InstrumentedResults(InferenceResults[Any, Any]):
    """What results with instruments add, at one level or several."""

    _fit: InstrumentedFit

    @property
    def first_stage(self) -> FirstStageResults:
        """The regressions of the endogenous variables on the instruments."""
        return FirstStageResults(self._model, self._stage)

    def predict_survival(self, exog: Any, times: Any, *, scale: str = "latent") -> LabeledMatrix:
        """As `QuantileResults.predict_survival`. `exog` must include the controls."""
        self._validate_controls(exog, "predict_survival")
        return super().predict_survival(exog, times, scale=scale)

    def plot_survival(
        self,
        exog: Any,
        *,
        scale: str = "latent",
        alpha: float | None = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """As `QuantileResults.plot_survival`, without intervals. `exog` needs the controls."""
        self._validate_controls(exog, "plot_survival")
        return super().plot_survival(exog, scale=scale, alpha=alpha, ax=ax)

    def _validate_controls(self, exog: Any, method: str) -> None:
        design = self._stage.design
        if not design.has_controls(exog):
            raise ValueError(
                f"With instruments, {method} is conditional on the controls, so the new data needs "
                f"the columns {format_list(design.control_names)}. Add them with "
                "data.join(results.first_stage.compute_controls(data)). The mean of those curves "
                "over the rows is the curve of the population."
            )

    @property
    def _outcome_fit(self) -> LinearFit:
        return self._fit.second_stage

    @property
    def _stage(self) -> FirstStage:
        return self._fit.first_stage

    @property
    def _residual_contrasts(self) -> Array:
        return np.eye(len(self._names))[self._stage.design.residual_columns]

    def _get_level(self, level_index: int) -> InstrumentedResults:
        return InstrumentedResults(self._model, self._fit, [level_index], self._inference)

    def _predict_outcomes(self, data: Any) -> Array:
        """Condition on the controls, on which the outcomes as they occur depend."""
        design = self._stage.design
        if data is None:
            return self._predict_rows(self._fit.sample.build_rows(None).exog)
        if design.has_controls(data):
            return self._predict_rows(design.build_rows(data).exog)
        regressors = design.full_design.build_rows(data).exog[:, design.roles.regressors]
        return self._predict_rows(np.c_[regressors, self.first_stage.compute_controls(data)])

    def _list_test_fields(self) -> dict[str, list[str]]:
        levels = map(self._get_level, self._level_indices)
        tests = (level._run_wald_test(self._residual_contrasts, np.zeros(1)) for level in levels)
        pvalues = [format_pvalue(test.pvalue) for test in tests]
        return super()._list_test_fields() | {"Exogeneity p-value": pvalues}

    def _summarize_table(self, table: pd.DataFrame, notes: list[str]) -> Summary:
        summary = super()._summarize_table(table, notes)
        design = self._stage.design
        left = {
            "Endogenous": format_list(design.endogenous_names),
            "Instruments": format_list(design.instrument_names),
            "First-stage F": "; ".join(map(format_f_statistic, self._stage.strength.f_statistics)),
        }
        return replace(summary, left=summary.left | left)


class InstrumentedResults(_InstrumentedResults, QuantileResults):
    """`QuantileResults` of a model with instruments.

    Predictions have the controls at their mean of zero, unless the new data has their columns.
    """

    def test_exogeneity(self) -> ContrastResults:
        """Test that the coefficients of the first-stage residuals are zero.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        return self.wald_test(self._residual_contrasts)

    @property
    def _default_indices(self) -> list[int]:
        regressor_count = self._stage.design.residual_columns.start
        return [j for j in super()._default_indices if j < regressor_count]


class InstrumentedProcessResults(_InstrumentedResults, QuantileProcessResults):
    """`QuantileProcessResults` of a model with instruments.

    Predictions have the controls at their mean of zero, unless the new data has their columns.
    """

    def test_exogeneity(self, *, seed: int = 0) -> SupremumTest:
        """Test that the coefficients of the first-stage residuals are zero at every level.

        Parameters
        ----------
        seed : int
            For simulating the p-value.

        Returns
        -------
        SupremumTest
        """
        return self.test_zero(self._names[self._stage.design.residual_columns], seed=seed)

    @property
    def _naive_estimator(self) -> InstrumentedEstimator:
        return InstrumentedEstimator(second_stage=super()._naive_estimator)
