"""What the unpenalized linear results at one level and at several have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.diagnostics import Code
from survquant.core.typing import Array, TermNames
from survquant.data.instruments import has_instruments
from survquant.data.sample import RemovedSample, SampleInfo
from survquant.data.transform import read_scale_transform
from survquant.estimators.linear.diagnostics import diagnose_inference
from survquant.estimators.linear.distribution.intervals import compute_survival_intervals
from survquant.estimators.linear.goodness import check_linearity
from survquant.estimators.linear.pseudo_r_squared import get_pseudo_r_squared
from survquant.estimators.linear.surface import LinearSurface
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.base import Inference
from survquant.inference.bootstrap import BootstrapInference
from survquant.inference.multipliers import BootstrapConfig
from survquant.reporting.messages import emit_diagnostics
from survquant.reporting.plots import plot_curvature_tests
from survquant.reporting.summary import Summary
from survquant.reporting.tables import PSEUDO_R_SQUARED_FIELD, build_inference_fields, format_pvalue
from survquant.results.additive import create_additive_results
from survquant.results.derivative import create_derivative_results
from survquant.results.labels import index_levels
from survquant.results.linear_base import LinearResults


@dataclass(eq=False, repr=False)
class InferenceResults[Derivative, Additive](LinearResults[UnpenalizedFit]):
    """A linear fit with its inference. The type parameters are the classes of its effects."""

    _inference: Inference

    @property
    def prsquared(self) -> float | pd.Series:
        """Koenker and Machado's pseudo R-squared; a Series for several levels.

        It is defined without censoring and with known limits. It is NaN under any other censoring,
        with instruments or absorbed effects, and at a level that is not identified.
        """
        values = self._list_pseudo_r_squared()
        return (
            values[0]
            if self._is_scalar_level
            else pd.Series(values, index_levels(np.array(self.q)))
        )

    def bootstrap(
        self,
        n_boot: int = 1000,
        *,
        multiplier: str = "exponential",
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> Self:
        """Refit under random row weights, and base all inference on those draws.

        Parameters
        ----------
        n_boot : int
            The number of draws.
        multiplier : {"exponential", "rademacher", "pairs"}
            The weights of rows, or of clusters: standard exponential, 0 or 2, or counts of a
            resample with replacement.
        seed : int
            The same seed gives the same draws on any number of workers.
        n_jobs : int, optional
            The number of workers. By default that of ``joblib.parallel_config``, or every core.

        Returns
        -------
        results
            New results of the same kind, with the same estimates.
        """
        config = BootstrapConfig(n_boot, multiplier, seed)
        inference = BootstrapInference.from_refits(self._fit, config, self._level_indices, n_jobs)
        diagnostics = list(diagnose_inference(self._fit, inference, self._level_indices))
        if any(diagnostic.code is Code.TOO_MANY_FAILED_DRAWS for diagnostic in diagnostics):
            emit_diagnostics(diagnostics, self._fit.levels[self._level_indices], self._info.side)
        return replace(self, _inference=inference)

    def average_derivative(self, *, scale: str = "latent") -> Derivative:
        """Estimate the average marginal effect of each raw covariate.

        It accounts for transforms and interactions. A factor, or a column with two values, gets
        average contrasts with its first category.

        Parameters
        ----------
        scale : {"latent", "observed", "original"}
            Effects on the quantile of the uncensored outcome, or of the outcome censored at the
            model's `limit`. "original" is the first, with the log on the left side inverted; it is
            NaN if it depends on unidentified quantiles, or heavily on extrapolated ones.

        Returns
        -------
        AverageDerivative or AverageDerivativeCurves
            The second for several levels.
        """
        surface, info = self._build_surface(scale, allow_observed=True)
        results = create_derivative_results(surface, info, is_scalar_level=self._is_scalar_level)
        return cast(Derivative, results)

    def additive(self, at: Mapping[str, Any] | None = None, *, scale: str = "latent") -> Additive:
        """Estimate the quantile along each raw covariate, with the others averaged out.

        Parameters
        ----------
        at : dict, optional
            Grids for continuous covariates, such as ``{"age": [30, 40, 50]}``. By default 50
            points over the central 95% of each.
        scale : {"latent", "original"}
            As for `average_derivative`.

        Returns
        -------
        AdditiveResults or AdditiveCurves
            The second for several levels.
        """
        surface, info = self._build_surface(scale, allow_observed=False)
        results = create_additive_results(surface, info, at, is_scalar_level=self._is_scalar_level)
        return cast(Additive, results)

    def plot_fit(
        self, terms: TermNames | None = None, *, alpha: float = 0.05, ax: Axes | None = None
    ) -> Figure:
        """Check that the quantiles are linear at every level on which the fit depends.

        Each panel shows, at each level, the z statistic for a relation between the martingale
        residuals and the square of a covariate. A curve outside its band indicates that a
        transform, a spline or an interaction is needed.

        Parameters
        ----------
        terms : str or list of str, optional
            Columns of the design, or "fitted" for the fitted values. By default "fitted" and the
            first eleven columns that have more than two values.
        alpha : float
            0.05 gives 95% bands.
        ax : matplotlib Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib Figure
        """
        tests = check_linearity(self._fit, self._level_indices, terms)
        return plot_curvature_tests(tests.levels, tests.curves, alpha, ax)

    def remove_data(self) -> None:
        self._list_pseudo_r_squared()  # caches the values, which need the rows
        detached = replace(self)  # these results stay unchanged if the inference fails
        LinearResults.remove_data(detached)
        detached._inference = self._inference.detach(detached._fit)
        vars(self).update(vars(detached))

    @property
    def _is_scalar_level(self) -> bool:
        return np.ndim(self.q) == 0

    @property
    def _methods(self) -> list[str]:
        return [self._fit.get_method_fit(k).estimator.name for k in self._level_indices]

    @property
    def _linearity_pvalues(self) -> Array:
        pvalues = self._fit.linearity_pvalues
        if pvalues is None:
            return np.full(len(self._level_indices), np.nan)
        return pvalues[self._level_indices]

    def _build_surface(
        self, scale: str, *, allow_observed: bool
    ) -> tuple[LinearSurface, SampleInfo]:
        """Return the fitted quantiles on `scale`, and the description of that outcome."""
        transform = read_scale_transform(self._info, scale, allow_observed=allow_observed)
        sample = self._model.sample
        if scale == "original" and (has_instruments(sample) or sample.absorbed is not None):
            feature = "instruments" if has_instruments(sample) else "absorb="
            raise ValueError(
                f'Effects with scale="original" do not support {feature}, because they depend on '
                "each row's estimated control or fixed effect. For ratios, use "
                "average_derivative().summary(exponentiate=True)."
            )
        surface = LinearSurface(self._fit, self._inference, self._level_indices, scale, transform)
        return surface, transform.rename_outcome(self._info)

    def _compute_survival_intervals(
        self, matrix: Array, times: Array, alpha: float
    ) -> Array | None:
        sample = self._model.sample
        # With instruments, the distribution's influence omits the error of the first stage.
        if isinstance(sample, RemovedSample) or has_instruments(sample):
            return None
        distribution: Any = self._get_distribution()
        config = self._inference.bootstrap_config
        return compute_survival_intervals(distribution, matrix, times, alpha, config)

    def _list_pseudo_r_squared(self) -> list[float]:
        return [get_pseudo_r_squared(self._fit, k) for k in self._level_indices]

    def _list_test_fields(self) -> dict[str, list[str]]:
        """Return each level's linearity test and pseudo R-squared, and its method if it varies."""
        fields = {}
        if len(set(self._methods)) > 1:
            fields["Method"] = self._methods
        if not np.isnan(self._linearity_pvalues).all():
            fields["Linearity p-value"] = list(map(format_pvalue, self._linearity_pvalues))
        if not np.isnan(values := self._list_pseudo_r_squared()).all():
            fields[PSEUDO_R_SQUARED_FIELD] = ["" if np.isnan(r) else f"{r:z.3f}" for r in values]
        return fields

    def _summarize_table(self, table: pd.DataFrame, notes: list[str]) -> Summary:
        fields = self._fit.get_summary_fields(self._level_indices[0])
        for label in self._fit.level_field_labels:
            del fields[label]
        methods = (self._fit.get_method_fit(k).method_name for k in self._level_indices)
        fields["Method"] = ", ".join(dict.fromkeys(methods))
        fields |= build_inference_fields(self._info, self._inference.bootstrap_config)
        diagnostics = diagnose_inference(self._fit, self._inference, self._level_indices)
        title = "Censored Quantile Regression Results"
        tests = self._list_test_fields() if self._is_scalar_level else {}
        right = {label: text for label, (text,) in tests.items()}
        return self._build_summary(title, table, fields, right, notes, diagnostics)
