"""Results of the conditional Kaplan-Meier estimator."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.diagnostics import Code
from survquant.core.typing import Array, LabeledMatrix, LabeledVector, Levels
from survquant.data.columns import convert_to_floats
from survquant.data.design import Design, label_rows
from survquant.data.levels import is_scalar_level, parse_levels
from survquant.data.transform import read_scale_transform
from survquant.inference.probabilities import compute_log_log_interval
from survquant.reporting.axes import MAX_LEGEND_ENTRIES
from survquant.reporting.local_summaries import summarize_kaplan_meier
from survquant.reporting.messages import emit_diagnostics
from survquant.reporting.plots import SurvivalBand, plot_survival
from survquant.reporting.summary import Summary
from survquant.results.alternatives import KAPLAN_MEIER_ALTERNATIVES
from survquant.results.base import Model, Results
from survquant.results.prediction import index_by_row_and_level
from survquant.results.survival import SurvivalPrediction
from survquant.smoothing.covariates import NewPoints
from survquant.smoothing.grids import build_typical_points, label_points
from survquant.survival.diagnostics import diagnose_curves
from survquant.survival.kaplan_meier import CurveTable, predict_quantiles, predict_survival
from survquant.survival.strata import Stratification

_MAX_PLOTTED_TIMES = 2000  # more steps than a figure has pixels
# A band's time grows with rows by times, so a large sample's has fewer times. Heuristic: this
# product takes about a second, and a band with the minimum number of times still looks smooth.
_MAX_BAND_SIZE = 20_000_000
_MIN_BAND_TIMES = 50


class KaplanMeierResults(Results):
    """Conditional survival curves, from `ConditionalKaplanMeier.fit`.

    Attributes
    ----------
    model : ConditionalKaplanMeier
        The model that was fitted.
    """

    _alternatives = KAPLAN_MEIER_ALTERNATIVES

    def __init__(self, model: Model, stratification: Stratification) -> None:
        self.model = model
        self._stratification = stratification

    @property
    def _designs(self) -> list[Design]:
        return [self.model.sample.design]

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.model.sample.nobs

    def predict_survival(self, exog: Any, times: Any, *, scale: str = "latent") -> LabeledMatrix:
        """Predict the probability that the outcome exceeds each time.

        With `cause`, this is one minus `predict_incidence`: it includes those who had a competing
        event, and so never have the event of interest.

        Parameters
        ----------
        exog : DataFrame, dict, array or None
            New covariates, or None for the rows used.
        times : array-like
            On the scale that `scale` selects.
        scale : {"latent", "original"}
            That of the formula's left side, or the original scale of a logged outcome.

        Returns
        -------
        DataFrame or ndarray
            Rows by times. It is NaN, with a warning, past the end of follow-up in a row's window.
        """
        times = convert_to_floats(np.atleast_1d(times), "times")
        new_points = self._stratification.covariates.read_points(exog)
        table = self._evaluate_curves(new_points.points, times, scale)
        values = new_points.expand(table.values)
        return label_rows(values, new_points.labels, pd.Index(times, name="time"))

    def predict_incidence(self, exog: Any, times: Any, *, scale: str = "latent") -> LabeledMatrix:
        """Predict the cumulative incidence: the probability of the event by each time.

        With `cause`, this is the Aalen-Johansen estimate for that cause.

        Parameters
        ----------
        exog, times, scale
            As for `predict_survival`.

        Returns
        -------
        DataFrame or ndarray
            Rows by times.
        """
        return 1 - self.predict_survival(exog, times, scale=scale)

    def get_survival(self, exog: Any, times: Any, *, scale: str = "latent") -> SurvivalPrediction:
        """Estimate `predict_survival`, with standard errors and pointwise intervals.

        The variance is Greenwood's for independent rows with equal weights. With sampling or kernel
        weights, clusters or competing events it is the infinitesimal jackknife's.

        Parameters
        ----------
        exog : DataFrame, dict, array or None
            New covariates, or None for the curves of `summary` and `plot`: one curve for a model
            without covariates.
        times : array-like
            On the scale that `scale` selects.
        scale : {"latent", "original"}
            That of the formula's left side, or the original scale of a logged outcome.

        Returns
        -------
        SurvivalPrediction
            Indexed by row and time. A curve whose rows are all in one cluster has a NaN `se`.
        """
        return self._estimate_probabilities(exog, times, scale, is_incidence=False)

    def get_incidence(self, exog: Any, times: Any, *, scale: str = "latent") -> SurvivalPrediction:
        """Estimate `predict_incidence`, with standard errors and pointwise intervals.

        Parameters
        ----------
        exog, times, scale
            As for `get_survival`.

        Returns
        -------
        SurvivalPrediction
        """
        return self._estimate_probabilities(exog, times, scale, is_incidence=True)

    def predict(
        self, exog: Any = None, q: Levels = 0.5, *, scale: str = "latent"
    ) -> LabeledVector | LabeledMatrix:
        """Predict quantiles: the first time at which the cumulative incidence reaches q.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used.
        q : float or sequence of float
            The quantile levels.
        scale : {"latent", "original"}
            That of the formula's left side, or the original scale of a logged outcome.

        Returns
        -------
        Series, DataFrame or ndarray
            Rows by levels if `q` is a sequence. NaN, with a warning, where a curve ends first,
            or where the incidence of a cause stays below q.
        """
        transform = read_scale_transform(self.model.sample.info, scale)
        levels = parse_levels(q)
        new_points = self._stratification.covariates.read_points(exog)
        table = predict_quantiles(self._stratification, new_points.points, levels)
        self._emit_diagnostics(table, is_quantile=True)
        values = transform.invert(new_points.expand(table.values))
        values = values[:, 0] if is_scalar_level(q) else values
        return label_rows(values, new_points.labels, pd.Index(levels, name="q"))

    def summary(self) -> Summary:
        """Describe the windows, and give three quantiles at typical covariates.

        Returns
        -------
        Summary
        """
        stratification = self._stratification
        info = self.model.sample.info
        levels = np.array([0.25, 0.5, 0.75] if info.outcome.cause is None else [0.1, 0.25, 0.5])
        points, labels = build_typical_points(stratification.covariates)
        table = predict_quantiles(stratification, points, levels)
        return summarize_kaplan_meier(stratification, info, labels, levels, table)

    def plot(
        self,
        exog: Any = None,
        *,
        scale: str = "latent",
        alpha: float | None = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot survival curves, or with `cause` cumulative incidences, to the end of follow-up.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            A curve for each row, labeled by the index or, if that has only integers, by the
            covariates. By default the first covariate takes low, middle and high values, and the
            first factor each of its categories.
        scale : {"latent", "original"}
            That of the formula's left side, or the original scale of a logged outcome.
        alpha : float or None
            0.05 shades 95% pointwise intervals, for up to 10 curves. None omits them.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib Figure
        """
        transform = read_scale_transform(self.model.sample.info, scale)
        points, is_complete, index = self._read_curve_points(exog)
        if index is None or (pd.api.types.is_integer_dtype(index) and index.name is None):
            labels = label_points(self._stratification.covariates, points)
        else:
            labels = list(index[is_complete])
        times = self._list_step_times(_MAX_PLOTTED_TIMES)
        table = predict_survival(self._stratification, points, times)
        self._emit_diagnostics(table, is_quantile=False, ignored=Code.CURVE_NOT_IDENTIFIED)
        cause = self.model.sample.info.outcome.cause
        band = None
        if alpha is not None and len(points) <= MAX_LEGEND_ENTRIES:
            band = self._compute_band(points, alpha)
            band = band._replace(times=transform.invert(band.times))
        times = transform.invert(times)
        return plot_survival(times, table.values, labels, transform.name, ax, cause, band=band)

    def _read_curve_points(self, exog: Any) -> NewPoints:
        """Return the points of `exog`, or the labeled typical points if it is None."""
        covariates = self._stratification.covariates
        if exog is not None:
            return covariates.read_points(exog)
        points, labels = build_typical_points(covariates)
        return NewPoints(points, np.ones(len(points), bool), pd.Index(labels))

    def _evaluate_curves(
        self, points: Array, times: Array, scale: str, *, has_se: bool = False
    ) -> CurveTable:
        values = read_scale_transform(self.model.sample.info, scale).apply(times)
        table = predict_survival(self._stratification, points, values, has_se=has_se)
        self._emit_diagnostics(table, is_quantile=False)
        return table

    def _estimate_probabilities(
        self, exog: Any, times: Any, scale: str, *, is_incidence: bool
    ) -> SurvivalPrediction:
        times = convert_to_floats(np.atleast_1d(times), "times")
        new_points = self._read_curve_points(exog)
        table = self._evaluate_curves(new_points.points, times, scale, has_se=True)
        arrays = np.broadcast_arrays(table.values, table.se, table.df)
        survival, se, df = (new_points.expand(values).ravel() for values in arrays)
        index = index_by_row_and_level(new_points.labels, len(new_points.is_complete), times)
        return SurvivalPrediction(survival, se, df, index.set_names("time", level=1), is_incidence)

    def _list_step_times(self, max_step_count: int) -> Array:
        """Return both ends of each step of the curves, at evenly spaced ranks of the outcome."""
        times = np.unique(self.model.endog)
        ranks = np.linspace(0, len(times) - 1, min(len(times), max_step_count)).round()
        times = times[ranks.astype(int)]
        offset = 1e-6 * np.ptp(times)  # invisible, but larger than rounding error
        return np.c_[times - offset, times].ravel()

    def _compute_band(self, points: Array, alpha: float) -> SurvivalBand:
        time_count = np.clip(_MAX_BAND_SIZE // self.nobs, _MIN_BAND_TIMES, _MAX_PLOTTED_TIMES)
        times = self._list_step_times(int(time_count))
        table = predict_survival(self._stratification, points, times, has_se=True)
        intervals = compute_log_log_interval(table.values, table.se, table.df, alpha)
        return SurvivalBand(times, intervals, alpha)

    def _emit_diagnostics(
        self, table: CurveTable, *, is_quantile: bool, ignored: Code | None = None
    ) -> None:
        diagnostics = diagnose_curves(self._stratification, table, is_quantile=is_quantile)
        diagnostics = [item for item in diagnostics if item.code is not ignored]
        emit_diagnostics(diagnostics, np.empty(0), self.model.sample.info.side)

    def remove_data(self) -> NoReturn:
        """Raise a ValueError, because every curve is computed from the rows."""
        raise ValueError(
            "Kaplan-Meier results cannot remove their data, because every curve is computed from "
            "the rows. Share the table from predict_survival() or predict() instead."
        )

    def __repr__(self) -> str:
        return f"<KaplanMeierResults of {self.nobs:,} rows; see summary()>"
