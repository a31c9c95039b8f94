"""The first stage of a model with instruments."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.typing import TermNames
from survquant.data.design import Design
from survquant.estimators.linear.instrumented.first_stage import FirstStage
from survquant.reporting.instruments import build_first_stage_table, summarize_first_stage
from survquant.reporting.summary import Summary
from survquant.results.base import Model, Results
from survquant.results.labels import label_terms
from survquant.results.linear import QuantileProcessResults


@dataclass(eq=False, repr=False)
class FirstStageResults(Results):
    """The regressions of each endogenous variable on the instruments and exogenous regressors."""

    _model: Model
    _stage: FirstStage

    @property
    def individual(self) -> dict[str, QuantileProcessResults]:
        """The quantile regressions of each endogenous variable, with tests and the bootstrap."""
        stage = self._stage
        return {
            fit.sample.info.endog_name: QuantileProcessResults(
                self._model._from_sample(fit.sample), fit, list(range(len(fit.levels))), inference
            )
            for fit, inference in zip(stage.quantile_fits, stage.quantile_inferences, strict=True)
        }

    @property
    def params(self) -> pd.DataFrame:
        """The least squares coefficients, terms by endogenous variables."""
        return self._tabulate_attribute("value")

    @property
    def bse(self) -> pd.DataFrame:
        """Their robust standard errors."""
        return self._tabulate_attribute("se")

    @property
    def fvalue(self) -> float:
        """The robust F statistic of the instruments; the smallest, for several variables."""
        return float(self._stage.strength.f_statistics.min())

    @property
    def diagnostics(self) -> pd.DataFrame:
        """The f_statistic and the partial_rsquared of each endogenous variable."""
        strength = self._stage.strength
        return pd.DataFrame(
            {"f_statistic": strength.f_statistics, "partial_rsquared": strength.partial_rsquared},
            self._stage.design.endogenous_names,
        )

    def compute_controls(self, exog: Any = None) -> pd.DataFrame:
        """Compute the controls. Joined to new data, they make predictions conditional on them.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            Regressors and instruments; by default the rows used. An array has the columns of
            `exog`, `endogenous` and `instruments`, in that order.

        Returns
        -------
        DataFrame
            A column for each control. A row with a missing value gives NaN.
        """
        design = self._stage.design
        if exog is None:
            sample = self._model.sample
            controls = sample.collapse_rows(self._stage.controls)
            labels = sample.collapse_rows(sample.index)
            return pd.DataFrame(controls, labels, design.control_names, copy=True)
        matrix, labels = design.full_design.build_rows(exog)
        controls = self._stage.control_function.compute_controls(
            matrix[:, design.roles.first_stage], matrix[:, design.roles.endogenous]
        )
        return pd.DataFrame(controls, labels, design.control_names)

    def summary(self) -> Summary:
        """Return the tables of the mean and the quantiles, as text, HTML, LaTeX or CSV."""
        means = self._stage.strength.estimates
        tables = [
            build_first_stage_table(results._names, results.q, mean, results._estimates)
            for results, mean in zip(self.individual.values(), means, strict=True)
        ]
        instrument_names = self._stage.design.instrument_names
        info = self._model.sample.info
        return summarize_first_stage(info, instrument_names, self.diagnostics, tables)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the quantile regressions' tidy frames, with the further column endogenous."""
        frames = [
            results.summary_frame(alpha).assign(endogenous=name)
            for name, results in self.individual.items()
        ]
        return pd.concat(frames, ignore_index=True)

    def plot(
        self, terms: TermNames | None = None, *, alpha: float = 0.05, ax: Axes | None = None
    ) -> Figure:
        """Plot coefficients against the level of the endogenous variable.

        Parameters
        ----------
        terms : str or list of str, optional
            One panel each; by default the instruments.
        alpha : float
            0.05 gives 95% intervals and bands.
        ax : matplotlib Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib Figure
        """
        results, *others = self.individual.values()
        if others:
            raise ValueError(
                "There are several endogenous variables. Plot one of them, as in "
                f"first_stage.individual[{results.model.endog_names!r}].plot()."
            )
        terms = self._stage.design.instrument_names if terms is None else terms
        return results.plot(terms, alpha=alpha, ax=ax)

    def remove_data(self) -> None:
        self._stage = self._stage.detach()
        self._model = self._model._from_sample(self._model.sample.remove_rows())

    @property
    def _designs(self) -> list[Design]:
        return [self._stage.design]

    def _tabulate_attribute(self, attribute: str) -> pd.DataFrame:
        values = np.array([getattr(item, attribute) for item in self._stage.strength.estimates])
        names = self._stage.quantile_fits[0].sample.design.names
        return label_terms(values.T, names, self._stage.design.endogenous_names)
