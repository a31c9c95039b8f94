"""Results of `CensoredQuantReg.fit_regularized`."""

from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.text import format_list
from survquant.core.typing import Array, Levels
from survquant.data.levels import find_level_index
from survquant.data.transform import read_ratio_transform
from survquant.estimators.linear.penalized.criteria import CRITERIA
from survquant.estimators.linear.penalized.estimator import PenalizedFit
from survquant.estimators.linear.penalized.options import PENALTIES
from survquant.estimators.linear.penalized.refit import select_columns
from survquant.reporting import penalized as plots
from survquant.reporting.summary import Summary
from survquant.reporting.tables import format_number, format_power, list_ratio_notes
from survquant.results.alternatives import PENALIZED_ALTERNATIVES
from survquant.results.linear import QuantileProcessResults, QuantileResults
from survquant.results.linear_base import LinearResults, MultiLevelResults, ScalarLevelResults


class _Regularized(LinearResults[PenalizedFit]):
    """What the results at one level and at several have in common."""

    _alternatives = PENALIZED_ALTERNATIVES

    @property
    def alpha(self) -> float:
        """The size of the penalty, as given or as chosen by cross-validation."""
        return self._fit.alpha

    @property
    def penalty(self) -> str:
        """The kind of penalty."""
        return self._fit.estimator.penalty

    @property
    def selected(self) -> list[str]:
        """The names of the columns, except the intercept, that are nonzero at some level."""
        return [self._names[j] for j in self._selected_indices]

    @property
    def cv_path(self) -> pd.DataFrame | None:
        """One row for each alpha that was evaluated; None if alpha was fixed.

        The columns are alpha, its held-out score, the standard error se of the difference between
        that score and the best, and n_selected in the whole sample.
        """
        if (validation := self._fit.cross_validation) is None:
            return None
        columns = {"alpha": validation.alphas, "score": validation.scores}
        columns |= {"se": validation.standard_errors, "n_selected": validation.selected_counts}
        return pd.DataFrame(columns)

    @property
    def _selected_indices(self) -> Array:
        return self._fit.find_selected(self._level_indices)

    def summary(self, *, exponentiate: bool = False) -> Summary:
        """Return the selected coefficients, in a table that prints as text, HTML, LaTeX or CSV.

        Parameters
        ----------
        exponentiate : bool
            Report ratios for a logged outcome, as in `QuantileResults.summary_frame`.
        """
        transform = read_ratio_transform(self._info, exponentiate)
        fit = self._fit
        indices = self._level_indices
        constant = self._info.constant_index
        selected = self._selected_indices
        rows = selected if constant is None else np.union1d(selected, constant)
        cells = [
            [
                format_number(float(transform.invert(b))) if b else "."
                for b in fit.coefficients[k, rows]
            ]
            for k in indices
        ]
        headers = (
            [f"q={fit.levels[k]:g}" for k in indices] if indices[1:] else [format_power(transform)]
        )
        table = pd.DataFrame(np.array(cells, object).T, [self._names[j] for j in rows], headers)
        if indices[1:]:
            is_reported = fit.identification.is_reported
            counts = [f"{len(fit.find_selected([k])):,}" if is_reported[k] else "" for k in indices]
            footer = pd.DataFrame({"Selected": counts} | self._list_level_fields(), headers)
            table = pd.concat([table, footer.T])

        left = {"Penalty": PENALTIES[self.penalty].display_name, "Alpha": f"{fit.alpha:.4g}"}
        notes = [
            *list_ratio_notes(transform, has_inference=False),
            f"Columns that are not listed are {'one' if exponentiate else 'zero'}"
            + (", as is a dot." if indices[1:] else "."),
            "Penalized coefficients have no standard errors or p-values. See refit().",
        ]
        if unpenalized := fit.estimator.find_unpenalized_indices(fit.sample.design):
            notes.append(
                f"Not penalized: {format_list((self._names[j] for j in unpenalized), 10)}."
            )
        if constant is None:
            notes.append("There is no intercept, so the columns were scaled but not centered.")
        if (validation := fit.cross_validation) is not None:
            criterion = CRITERIA[fit.estimator.criterion].display_name
            left["Chosen by"] = f"{validation.fold_count}-fold CV, {criterion}"
            if 0 < validation.best_index == len(validation.alphas) - 1:
                notes.append("The smallest alpha evaluated had the best score.")
            if validation.is_saturated:
                smallest = validation.alphas[-1]
                notes.append(f"An alpha below {smallest:.4g} selected more columns than events.")
        candidate_count = len(self._names) - (constant is not None)
        right = {
            "Selected": f"{len(selected):,} of {candidate_count:,}",
            "Kernel": fit.estimator.kernel,
        }
        title = "Regularized Censored Quantile Regression Results"
        return self._build_summary(title, table, left | {"Std. errors": "none"}, right, notes)

    def summary_frame(self, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return a tidy frame of the nonzero coefficients, or their ratios: q, term, estimate."""
        indices = self._level_indices
        estimates = self._fit.coefficients[indices]
        k, j = np.nonzero((estimates != 0) & self._fit.identification.is_reported[indices, None])
        terms = np.array(self._names, object)[j]
        values = read_ratio_transform(self._info, exponentiate).invert(estimates[k, j])
        return pd.DataFrame({"q": self._fit.levels[indices][k], "term": terms, "estimate": values})

    def refit(
        self, q: Levels | None = None, *, adjust: bool = True, **options: Any
    ) -> QuantileResults | QuantileProcessResults:
        """Fit the intercept and the selected columns without a penalty, with valid inference.

        The columns that predict an `unpenalized` one are included too (double selection), so that
        its usual interval is valid. All other intervals and p-values are adjusted for the
        selection: with s of p penalized columns, alpha is divided and p-values are multiplied by
        p / s. On average, at most a fraction alpha of the intervals then miss the truth.

        Parameters
        ----------
        q : float or sequence of float, optional
            By default the levels of these results.
        adjust : bool
            False fits the selected columns alone, as if they had been chosen in advance. Intervals
            and p-values then overstate the evidence.
        **options
            Passed to `CensoredQuantReg.fit`. Those of the penalized fit do not apply.

        Returns
        -------
        QuantileResults or QuantileProcessResults
        """
        unpenalized = self._fit.estimator.find_unpenalized_indices(self._fit.sample.design)
        sample, notes = select_columns(
            self._model.sample, unpenalized, self._selected_indices.tolist(), adjust=adjust
        )
        model: Any = self._model._from_sample(sample)
        results = model.fit(self.q if q is None else q, **options)
        results._fit.diagnostics += notes
        return results

    def plot_cv(self, *, ax: Axes | None = None) -> Figure:
        """Plot the cross-validated score against alpha.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib Figure
        """
        if (validation := self._fit.cross_validation) is None:
            raise ValueError('alpha was fixed, so nothing was cross-validated. Use alpha="cv".')
        criterion = CRITERIA[self._fit.estimator.criterion].display_name
        return plots.plot_cross_validation(validation, criterion, ax)

    def plot_path(self, q: float | None = None, *, ax: Axes | None = None) -> Figure:
        """Plot the coefficients of the standardized columns against alpha, at one level.

        Parameters
        ----------
        q : float, optional
            One of the fitted levels; by default the reported one that is nearest to the median.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib Figure
        """
        levels = self._fit.levels
        is_reported = self._fit.identification.is_reported
        if q is None:
            k = min(self._level_indices, key=lambda k: (not is_reported[k], abs(levels[k] - 0.5)))
        else:
            k = self._level_indices[find_level_index(levels[self._level_indices], q)]
        alphas, path = self._fit.compute_regularization_path(k)
        columns = np.flatnonzero(np.nan_to_num(path).any(axis=0))
        columns = columns[columns != self._info.constant_index]
        effects = self._standardize_coefficients(path, columns)
        names = [self._names[j] for j in columns]
        return plots.plot_regularization_path(
            alphas, effects, names, alpha=self.alpha, q=levels[k], ax=ax
        )

    def plot(self, *, ax: Axes | None = None) -> Figure:
        """Plot the selected coefficients per standard deviation; for several levels, as curves.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib Figure
        """
        fit = self._fit
        effects = self._standardize_coefficients(
            fit.coefficients[self._level_indices], self._selected_indices
        )
        if np.ndim(self.q):
            is_reported = fit.identification.is_reported
            return plots.plot_selected_curves(fit.levels, effects, self.selected, is_reported, ax)
        if not effects.size:
            raise ValueError(f"Nothing was selected at q={self.q:g}, so there is no plot.")
        return plots.plot_selected_coefficients(effects[0], self.selected, ax)

    def _standardize_coefficients(self, coefficients: Array, columns: Array) -> Array:
        """Return some columns of `coefficients`, times their covariates' standard deviations."""
        exog = self._fit.sample.exog[:, columns]
        weights = self._fit.sample.weights / self.nobs
        return coefficients[:, columns] * np.sqrt(weights @ (exog - weights @ exog) ** 2)


class RegularizedResults(ScalarLevelResults[PenalizedFit], _Regularized):
    """A penalized linear quantile at one level, from `CensoredQuantReg.fit_regularized`."""


class RegularizedProcessResults(MultiLevelResults[PenalizedFit], _Regularized):
    """Penalized linear quantiles at several levels, from `CensoredQuantReg.fit_regularized`."""

    def at(self, q: float) -> RegularizedResults:
        """Return the results at one of the fitted levels."""
        return RegularizedResults(self._model, self._fit, [find_level_index(self.q, q)])
