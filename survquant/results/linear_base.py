"""The point estimates and predictions that all linear results share, penalized or not."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.arrays import rearrange_quantiles
from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.memory import validate_memory
from survquant.core.threads import use_threads
from survquant.core.typing import Array, LabeledMatrix, LabeledVector
from survquant.core.validation import validate_alpha
from survquant.data.columns import convert_to_floats
from survquant.data.design import Design, label_rows
from survquant.data.frames import collect_lazy_frame
from survquant.data.sample import SampleInfo
from survquant.data.transform import read_scale_transform
from survquant.estimators.linear.diagnostics import diagnose_fit
from survquant.estimators.linear.distribution.conditional import ConditionalDistribution
from survquant.estimators.linear.distribution.fitting import extend_fit
from survquant.estimators.linear.fit import LinearFit
from survquant.reporting.axes import MAX_LEGEND_ENTRIES
from survquant.reporting.messages import emit_diagnostics, render_diagnostics
from survquant.reporting.plots import SurvivalBand, plot_survival
from survquant.reporting.summary import Summary
from survquant.reporting.tables import build_summary
from survquant.results.alternatives import LINEAR_ALTERNATIVES
from survquant.results.base import Model, Results
from survquant.results.labels import index_levels, label_terms
from survquant.results.observed_scale import (
    censor_quantiles,
    read_prediction_scale,
)
from survquant.results.row_labels import describe_rows
from survquant.results.validation import Validation

_PLOTTED_TIME_COUNT = 300  # heuristic: a curve then looks smooth
_NEGLIGIBLE_PROBABILITY = 1e-6  # above that of the distribution's outer knots


@dataclass(eq=False, repr=False)
class LinearResults[FitType: LinearFit](Results, Validation):
    """Some levels of a linear fit."""

    _alternatives = LINEAR_ALTERNATIVES

    # Whether `remove_data` first fits what `predict_survival` needs. At one level, that would take
    # many times as long as the fit itself.
    _retains_distribution: ClassVar[bool] = False

    _model: Model
    _fit: FitType
    _level_indices: list[int]
    _distribution: ConditionalDistribution[LinearFit] | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def q(self) -> float | Array:
        """The level, or the levels."""

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._model

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._info.row_count

    @property
    def converged(self) -> bool:
        """Whether the solver converged at every reported level, and at the levels below it."""
        statuses = self._fit.identification.levels
        return all(
            self._fit.converged[k] or not (statuses[k].is_reported or statuses[k].is_unsolved)
            for k in self._level_indices
        )

    @property
    def _info(self) -> SampleInfo:
        return self._model.sample.info

    @property
    def _names(self) -> Sequence[str]:
        return self._fit.sample.design.names

    @property
    def _designs(self) -> list[Design]:
        return [self._fit.sample.design]

    def predict_survival(self, exog: Any, times: Any, *, scale: str = "latent") -> LabeledMatrix:
        """Predict the probability that the outcome exceeds each time.

        The first call repeats the fit at every identified level, so the result does not depend on
        the range of `q`. With competing risks, it is one minus the cumulative incidence.

        Parameters
        ----------
        exog : DataFrame, dict or array
            New covariates; None for the rows used.
        times : array-like
            On the scale that `scale` selects.
        scale : {"latent", "original"}
            That of the formula's left side, or the original scale of a logged outcome.

        Returns
        -------
        DataFrame or ndarray
            Rows by times. It is NaN, with a warning, beyond follow-up, or too far beyond the row's
            highest identified quantile: with competing risks, at any time beyond that quantile.
        """
        transform = read_scale_transform(self._info, scale)
        times = convert_to_floats(np.atleast_1d(times), "times")
        matrix, labels = self._model.sample.build_rows(exog)
        values = transform.apply(times)
        survival = self._compute_survival(matrix, values)
        is_complete = ~np.isnan(matrix).any(axis=1)
        survival[np.ix_(is_complete, np.isneginf(values))] = 1
        diagnostics = _diagnose_survival(survival[is_complete], times, scale)
        emit_diagnostics(diagnostics, self._fit.levels, self._info.side)
        return label_rows(survival, labels, pd.Index(times, name="time"))

    def plot_survival(
        self,
        exog: Any,
        *,
        scale: str = "latent",
        alpha: float | None = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each row's `predict_survival` over the range of the outcome, with its intervals.

        Parameters
        ----------
        exog : DataFrame, dict or array
            New covariates. The legend has those that differ between the rows, or the index if it
            is named or has labels other than integers.
        scale : {"latent", "original"}
            That of the formula's left side, or the original scale of a logged outcome.
        alpha : float or None
            0.05 shades 95% pointwise intervals, for up to 10 curves. None omits them, as do
            penalized fits, instruments and removed data. After `bootstrap`, its draws are repeated
            at every level.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib Figure
        """
        info = self._info
        transform = read_scale_transform(info, scale)
        if alpha is not None:
            validate_alpha(alpha)
        exog = collect_lazy_frame(exog)
        rows = self._model.sample.build_rows(exog)
        values = np.linspace(*self._get_distribution().recorded_range, _PLOTTED_TIME_COUNT)
        values = self._fit.sample.reflect_values(values)
        times = transform.invert(values)
        survival = self._compute_survival(rows.exog, values)
        labels: Sequence[object] = range(len(survival))
        band = None
        if len(survival) <= MAX_LEGEND_ENTRIES:
            labels = describe_rows(self._model.sample.design, exog, rows)
            if alpha is not None:
                intervals = self._compute_survival_intervals(rows.exog, values, alpha)
                band = None if intervals is None else SurvivalBand(times, intervals, alpha)
        cause = info.outcome.cause
        return plot_survival(times, survival, labels, transform.name, ax, cause, band=band)

    def _compute_survival_intervals(
        self, matrix: Array, times: Array, alpha: float
    ) -> Array | None:
        """Return the (rows, times, 2) pointwise intervals; None for results that have none."""
        return None

    @property
    def _outcome_fit(self) -> LinearFit:
        """The fit that `predict_survival` repeats at other levels."""
        return self._fit

    def _get_distribution(self) -> ConditionalDistribution[LinearFit]:
        if self._distribution is None:
            with use_threads(self._fit.sample.exog.size):
                self._distribution = extend_fit(self._outcome_fit)
        return self._distribution

    def _compute_survival(self, matrix: Array, times: Array) -> Array:
        validate_memory(
            3 * len(matrix) * len(times),
            f"Survival for {len(matrix):,} rows at {len(times):,} times",
            "Use fewer rows or times.",
        )
        return self._get_distribution().predict_survival(matrix, times)

    def remove_data(self) -> None:
        sample = self._model.sample.remove_rows()
        distribution = self._get_distribution() if self._retains_distribution else None
        self._distribution = distribution and distribution.detach(sample)
        self._fit = self._fit.detach(sample)
        self._model = self._model._from_sample(sample)

    def _list_level_fields(self) -> dict[str, list[str]]:
        fields = [self._fit.get_summary_fields(k) for k in self._level_indices]
        labels = self._fit.level_field_labels
        return {label: [level_fields[label] for level_fields in fields] for label in labels}

    def _build_summary(
        self,
        title: str,
        table: pd.DataFrame,
        left: dict[str, str],
        right: dict[str, str],
        notes: list[str],
        diagnostics: Iterable[Diagnostic] = (),
    ) -> Summary:
        """Add the fit's own header fields and diagnostics to those of a subclass."""
        levels = self._fit.levels[self._level_indices]
        fields = {"Method": self._fit.method_name}
        if len(levels) == 1:
            (bandwidth,), (extrapolation,) = self._list_level_fields().values()
            fields |= {"Quantile": f"{levels[0]:g}", "Bandwidth": bandwidth}
            right = {self._fit.extrapolation_label: extrapolation} | right
        fields |= left | {"Converged": str(self.converged)}
        diagnostics = [*diagnose_fit(self._fit, self._level_indices), *diagnostics]
        notes = notes + render_diagnostics(diagnostics, levels, self._info.side)
        return build_summary(
            title, self._info, left=fields, right=right, tables=[table], notes=notes
        )

    def _predict_rows(self, matrix: Array) -> Array:
        """Return non-crossing quantiles, rows by levels."""
        quantiles = [self._fit.predict(k, matrix) for k in self._level_indices]
        return rearrange_quantiles(np.transpose(quantiles))

    def _predict_quantiles(
        self, exog: Any, scale: str = "latent", limit: Any = None
    ) -> tuple[Array, pd.Index | None]:
        transform = read_prediction_scale(self._info, scale, limit)
        sample = self._model.sample
        exog = collect_lazy_frame(exog)
        rows = sample.build_rows(exog)
        quantiles = self._predict_rows(rows.exog)
        if scale != "observed":
            return transform.invert(quantiles), rows.labels
        unmasked = rows.exog @ self._fit.unmasked_values[self._level_indices].T
        return censor_quantiles(
            quantiles, unmasked, sample, exog, limit, rows.row_index
        ), rows.labels


class ScalarLevelResults[FitType: LinearFit](LinearResults[FitType]):
    """A linear fit at one level."""

    @property
    def _level_index(self) -> int:
        return self._level_indices[0]

    @property
    def q(self) -> float:
        """The level."""
        return float(self._fit.levels[self._level_index])

    @property
    def params(self) -> LabeledVector:
        """The estimates; NaN where not identified."""
        values = self._fit.coefficients[self._level_index]
        return label_terms(values, self._names) if self._info.is_labeled else values.copy()

    @property
    def bandwidth(self) -> float:
        """The smoothing bandwidth, in the outcome's units; NaN for an unsmoothed fit."""
        return float(self._fit.bandwidths[self._level_index])

    @property
    def fittedvalues(self) -> LabeledVector:
        """The fitted quantile of the latent outcome in each row used."""
        return self.predict()

    @property
    def resid(self) -> LabeledVector:
        """The recorded outcome minus `fittedvalues`. In a censored row it is only a bound."""
        return self._model.endog - self.fittedvalues

    def predict(
        self, exog: Any = None, *, scale: str = "latent", limit: Any = None
    ) -> LabeledVector:
        """Predict the quantile.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used. A row with a missing value gives NaN.
        scale : {"latent", "observed", "original"}
            The quantile of the uncensored outcome, or of the outcome censored at its limit.
            "original" is the first, with the log on the formula's left side inverted.
        limit : float, str, array or a pair of them, optional
            The new rows' limits, for the observed scale of a model with one limit per row.

        Returns
        -------
        Series or ndarray
        """
        quantiles, labels = self._predict_quantiles(exog, scale, limit)
        return label_rows(quantiles[:, 0], labels)


class MultiLevelResults[FitType: LinearFit](LinearResults[FitType]):
    """A linear fit at all its levels."""

    _retains_distribution = True

    @property
    def q(self) -> Array:
        """The levels, in ascending order."""
        return self._fit.levels.copy()

    @property
    def params(self) -> pd.DataFrame:
        """The estimates, terms by levels; NaN where not identified."""
        return label_terms(self._fit.coefficients.T, self._names, index_levels(self._fit.levels))

    @property
    def bandwidth(self) -> pd.Series:
        """Each level's smoothing bandwidth, in the outcome's units."""
        return pd.Series(self._fit.bandwidths, index_levels(self.q), copy=True)

    def predict(
        self, exog: Any = None, *, scale: str = "latent", limit: Any = None
    ) -> LabeledMatrix:
        """Predict the quantiles, sorted within each row so that they never cross.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New covariates; by default the rows used. A row with a missing value gives NaN.
        scale : {"latent", "observed", "original"}
            Quantiles of the uncensored outcome, or of the outcome censored at its limit.
            "original" is the first, with the log on the formula's left side inverted.
        limit : float, str, array or a pair of them, optional
            The new rows' limits, for the observed scale of a model with one limit per row.

        Returns
        -------
        DataFrame or ndarray
            Rows by levels.
        """
        return label_rows(*self._predict_quantiles(exog, scale, limit), index_levels(self.q))


def _diagnose_survival(survival: Array, times: Array, scale: str) -> Iterator[Diagnostic]:
    """Yield the times at which complete rows are NaN, and a hint if all times are too large."""
    if (is_missing := np.isnan(survival)).any():
        terms = tuple(f"{time:.6g}" for time in times[is_missing.any(axis=0)])
        counts = {"count": int(is_missing.any(axis=1).sum()), "total_count": len(survival)}
        yield Diagnostic(Code.SURVIVAL_NOT_IDENTIFIED, terms=terms, values=counts)
    if scale != "original" and survival.size and not (survival > _NEGLIGIBLE_PROBABILITY).any():
        yield Diagnostic(Code.TIMES_OUT_OF_RANGE)
