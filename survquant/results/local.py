"""Results of the local model."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.arrays import rearrange_quantiles
from survquant.core.typing import Array, LabeledMatrix, LabeledVector, TermNames
from survquant.core.validation import validate_integer
from survquant.data.design import Design, label_rows
from survquant.data.levels import find_level_index
from survquant.data.terms import find_term_indices
from survquant.data.transform import read_scale_transform
from survquant.estimators.local.fit import LocalFit
from survquant.estimators.local.points import PointFits, diagnose_points, stack_values
from survquant.estimators.local.surface import LocalSurface, Region
from survquant.inference.multipliers import BootstrapConfig
from survquant.reporting.local_summaries import summarize_local_fit
from survquant.reporting.messages import emit_diagnostics
from survquant.reporting.summary import Summary
from survquant.results.additive import AdditiveCurves, AdditiveResults, create_additive_results
from survquant.results.alternatives import LOCAL_ALTERNATIVES
from survquant.results.base import Model, Results
from survquant.results.derivative import (
    AverageDerivative,
    AverageDerivativeCurves,
    create_derivative_results,
)
from survquant.results.labels import index_levels
from survquant.results.local_plot import plot_local_fit
from survquant.results.local_prediction import build_local_prediction
from survquant.results.prediction import Prediction, index_by_row_and_level
from survquant.results.validation import Validation
from survquant.smoothing.covariates import NewPoints

_WARNING_FRACTION = 0.5  # a summary warns if more of the rows are not identified


class LocalQuantileResults(Results, Validation):
    """Local polynomial quantiles at one level or several, from `LocalCensoredQuantReg.fit`.

    The local fits run when a method needs them.

    Attributes
    ----------
    q : float or ndarray
        The level, or the sorted levels.
    model : LocalCensoredQuantReg
        The model that was fitted.
    """

    _alternatives = LOCAL_ALTERNATIVES

    def __init__(
        self,
        model: Model,
        fit: LocalFit,
        bootstrap_config: BootstrapConfig | None = None,
        *,
        is_scalar_level: bool,
    ) -> None:
        self.model = model
        self.q: float | Array = float(fit.levels[0]) if is_scalar_level else fit.levels.copy()
        self._fit = fit
        self._bootstrap_config = bootstrap_config
        self._is_scalar_level = is_scalar_level

    @property
    def _designs(self) -> list[Design]:
        return [self.model.sample.design]

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.model.sample.nobs

    @property
    def span(self) -> float | pd.Series:
        """The fraction of the rows in a window of the curve; a Series for several levels."""
        spans = [smoother.window_rule.row_count / self.nobs for smoother in self._fit.smoothers]
        return (
            spans[0] if self._is_scalar_level else pd.Series(spans, index_levels(self._fit.levels))
        )

    @property
    def identified_rows(self) -> LabeledVector | LabeledMatrix:
        """True in each row used at which the quantile is identified; by level for several.

        Average effects are means over these rows. `predict` is NaN in the others.
        """
        fit = self._fit
        masks = np.array([level.is_identified for level in fit.local_levels])
        masks = fit.sample.collapse_rows(fit.covariates.restore_order(masks.T))
        _, labels = fit.sample.build_rows(None)
        if self._is_scalar_level:
            return label_rows(masks[:, 0], labels)
        return label_rows(masks, labels, index_levels(fit.levels))

    @property
    def fittedvalues(self) -> LabeledVector | LabeledMatrix:
        """The fitted quantile in each row used."""
        return self.predict()

    def at(self, q: float) -> Self:
        """Return the results at the fitted level `q`."""
        fit = self._fit.select_level(find_level_index(self._fit.levels, q))
        return type(self)(self.model, fit, self._bootstrap_config, is_scalar_level=True)

    def bootstrap(
        self,
        n_boot: int = 500,
        *,
        multiplier: str = "exponential",
        seed: int = 0,
        n_jobs: int | None = None,
    ) -> Self:
        """Base all inference on refits under random row weights, in the same windows and rows.

        The draws are computed when an interval or an effect needs them.

        Parameters
        ----------
        n_boot : int
            The number of draws.
        multiplier : {"exponential", "rademacher", "pairs"}
            The weights of rows or clusters, as in the linear model.
        seed : int
            The same seed gives the same draws with any number of workers.
        n_jobs : int, optional
            The number of workers. By default that of ``joblib.parallel_config``, or every core.

        Returns
        -------
        LocalQuantileResults
            New results, with the same estimates.
        """
        config = BootstrapConfig(n_boot, multiplier, seed)
        fit = self._fit.replace_n_jobs(n_jobs)
        return type(self)(self.model, fit, config, is_scalar_level=self._is_scalar_level)

    def _fit_new_data(
        self, exog: Any, variables: Sequence[int] = (), order: int = 1
    ) -> tuple[NewPoints, list[PointFits]]:
        """Return the points of `exog` and each level's fits there; warn of missing estimates."""
        new_points = self._fit.covariates.read_points(exog)
        point_fits = self._fit.fit_points(new_points.points, variables, order)
        diagnostics = diagnose_points(point_fits, self._fit.levels, "point")
        emit_diagnostics(diagnostics, self._fit.levels, self.model.sample.info.side)
        return new_points, point_fits

    def predict(self, exog: Any = None, *, scale: str = "latent") -> LabeledVector | LabeledMatrix:
        """Predict the quantile of the uncensored outcome.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used.
        scale : {"latent", "original"}
            "original" inverts the log on the formula's left side.

        Returns
        -------
        Series, DataFrame or ndarray
            For several levels, rows by levels, sorted so that they never cross. It is NaN where
            a covariate is missing; and, with a warning, where the quantile is not identified.
        """
        transform = read_scale_transform(self.model.sample.info, scale)
        new_points, point_fits = self._fit_new_data(exog)
        values = transform.invert(new_points.expand(stack_values(point_fits)))
        if self._is_scalar_level:
            return label_rows(values[:, 0], new_points.labels)
        columns = index_levels(self._fit.levels)
        return label_rows(rearrange_quantiles(values), new_points.labels, columns)

    def _validate_latent_scale(self, scale: str, quantity: str) -> None:
        if not read_scale_transform(self.model.sample.info, scale).is_identity:
            raise ValueError(
                f'scale="original" does not support the local model\'s {quantity}. Fit the outcome '
                "without the log, or report effects as ratios with summary(exponentiate=True)."
            )

    def _validate_order(self, order: int) -> None:
        validate_integer("order", order)
        if not self._fit.covariates.names:
            raise ValueError("Derivatives need a continuous covariate, and the model has none.")
        if order > (degree := min(smoother.polynomial.degree for smoother in self._fit.smoothers)):
            raise ValueError(
                f"A derivative of order {order} needs fit(degree={order}) or more; the degree is "
                f"{degree}."
            )

    def derivative(self, exog: Any = None, order: int = 1) -> LabeledMatrix:
        """Estimate the quantile's partial derivative along each continuous term of the formula.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used.
        order : int
            At most the degree.

        Returns
        -------
        DataFrame or ndarray
            Rows by terms; for several levels the columns are (q, term).
        """
        self._validate_order(order)
        names = self._fit.covariates.names
        new_points, point_fits = self._fit_new_data(exog, range(len(names)), order)
        values = [fits.compute_values(1 + j) for fits in point_fits for j in range(len(names))]
        columns = names
        if not self._is_scalar_level:
            columns = pd.MultiIndex.from_product([self.q, names], names=["q", "term"])
        return label_rows(new_points.expand(np.array(values).T), new_points.labels, columns)

    def get_prediction(
        self,
        exog: Any = None,
        *,
        derivative: str | None = None,
        order: int = 1,
        scale: str = "latent",
    ) -> Prediction:
        """Predict the quantile, or a derivative, with standard errors, intervals and a band.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used.
        derivative : str, optional
            A continuous term, for the derivative along it instead of the quantile.
        order : int
            The derivative's order.
        scale : {"latent", "original"}
            "original" inverts the log on the formula's left side. Not for a derivative.

        Returns
        -------
        Prediction
            For several levels it is indexed by row and level, and its band holds over both.
        """
        transform = read_scale_transform(self.model.sample.info, scale)
        variables = []
        if derivative is not None:
            self._validate_latent_scale(scale, "derivatives")
            self._validate_order(order)
            variables = find_term_indices([derivative], self._fit.covariates.names)
        new_points, point_fits = self._fit_new_data(exog, variables, order)
        index = index_by_row_and_level(new_points.labels, len(new_points.is_complete), self.q)
        return build_local_prediction(
            new_points,
            point_fits,
            index,
            quantity=len(variables),
            config=self._bootstrap_config,
            row_count=self.nobs,
            transform=transform,
        )

    def average_derivative(
        self,
        *,
        degree: int | None = None,
        leave_one_out: bool = False,
        region: Region | None = None,
        scale: str = "latent",
    ) -> AverageDerivative | AverageDerivativeCurves:
        """Estimate the average derivatives (equation 15), with contrasts for factors.

        They are means over `identified_rows`, with a warning if that excludes 5% of the rows.

        Parameters
        ----------
        degree : int, optional
            By default the one given to `fit`, or else 3, whose bias is small enough for intervals.
        leave_one_out : bool
            Fit at each row without that row, or its cluster (equation 8). No window is shared.
        region : dict, optional
            Such as ``{"age": (30, 60)}``: average over those rows only. None is an open end.
        scale : {"latent", "original"}
            "original" raises a ValueError for a logged outcome. Use ``summary(exponentiate=True)``.

        Returns
        -------
        AverageDerivative or AverageDerivativeCurves
            The second for several levels.

        Raises
        ------
        IdentificationError
            If a single level is not identified at any row.
        """
        self._validate_latent_scale(scale, "average_derivative")
        fit = self._fit
        config = self._bootstrap_config
        surface = LocalSurface(
            fit, config, fit.settings.slope_degree, degree, leave_one_out, region
        )
        return create_derivative_results(
            surface, self.model.sample.info, is_scalar_level=self._is_scalar_level
        )

    def single_index(
        self,
        *,
        degree: int | None = None,
        leave_one_out: bool = False,
        region: Region | None = None,
    ) -> AverageDerivative | AverageDerivativeCurves:
        """Estimate the unit vector along the average derivative of the continuous terms.

        If the quantile is a function of one linear index, these are the index's coefficients.

        Parameters
        ----------
        degree : int, optional
            By default the one given to `fit`, or else 1: bias changes a gradient's length much
            more than its direction.
        leave_one_out, region
            As for `average_derivative`.

        Returns
        -------
        AverageDerivative or AverageDerivativeCurves
        """
        fit = self._fit
        config = self._bootstrap_config
        if (count := fit.covariates.continuous_count) < 2:
            raise ValueError(f"A direction needs two or more continuous covariates; got {count}.")
        surface = LocalSurface(
            fit, config, fit.settings.index_degree, degree, leave_one_out, region
        )
        return create_derivative_results(
            surface,
            self.model.sample.info,
            is_scalar_level=self._is_scalar_level,
            as_direction=True,
        )

    def additive(
        self, at: Mapping[str, Any] | None = None, *, scale: str = "latent"
    ) -> AdditiveResults | AdditiveCurves:
        """Estimate each term's additive component, by marginal integration (section 5.2).

        Parameters
        ----------
        at : dict, optional
            Grids for continuous terms, such as ``{"age": [30, 40, 50]}``. By default 50 points
            over the middle 95% of each.
        scale : {"latent", "original"}
            "original" raises a ValueError for a logged outcome. Use ``summary(exponentiate=True)``.

        Returns
        -------
        AdditiveResults or AdditiveCurves
            The second for several levels.
        """
        self._validate_latent_scale(scale, "additive")
        surface = LocalSurface(self._fit, self._bootstrap_config, self._fit.settings.curve_degree)
        return create_additive_results(
            surface, self.model.sample.info, at, is_scalar_level=self._is_scalar_level
        )

    def summary(self) -> Summary:
        """Describe the windows, the weights, and the fraction of rows that is not identified.

        Returns
        -------
        Summary
        """
        fit = self._fit
        info = self.model.sample.info
        points = fit.covariates.rows.variables.T
        row_fits = [
            PointFits.from_points(smoother, points, smoother.average_row_budget)
            for smoother in fit.smoothers
        ]
        diagnostics = diagnose_points(row_fits, fit.levels, "row")
        unidentified_fraction = max(fits.is_unidentified.mean() for fits in row_fits)
        if unidentified_fraction > 0:
            diagnostics.append(fit.local_levels[0].describe_identified_levels())
        if unidentified_fraction > _WARNING_FRACTION:
            emit_diagnostics(diagnostics, fit.levels, info.side)
        return summarize_local_fit(fit, info, self._bootstrap_config, row_fits, diagnostics)

    def plot(
        self,
        terms: TermNames | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot the quantile over the data: a curve with its band, or contours for two covariates.

        Parameters
        ----------
        terms : str or list of str, optional
            One continuous term for a curve, or two for contours. By default the model's own one
            or two, and otherwise a curve for each.
        at : dict, optional
            Values of the other terms; by default their medians, or most common categories.
        alpha : float
            0.05 gives 95% intervals and bands.
        ax : matplotlib Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib Figure
        """
        return plot_local_fit(
            self._fit, self.model.sample, self._bootstrap_config, terms, at=at, alpha=alpha, ax=ax
        )

    def remove_data(self) -> NoReturn:
        """Raise a ValueError, because every local prediction is computed from the rows.

        The results of `average_derivative`, `single_index` and `additive` can remove their data.
        """
        raise ValueError(
            "A local fit cannot remove its data, because every prediction is computed from the "
            "rows. Share a table of predictions, or call remove_data() on the results of "
            "average_derivative(), single_index() or additive()."
        )
