"""Named estimates at one level, with statsmodels' attributes and tests."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from statsmodels.stats.contrast import ContrastResults

from survquant.core.typing import Array, LabeledMatrix, LabeledVector, TermNames
from survquant.data.sample import SampleInfo
from survquant.data.terms import find_term_indices, parse_hypotheses
from survquant.data.transform import Transform, read_ratio_transform
from survquant.inference.estimate import Estimate
from survquant.inference.wald import MAX_DF, WaldTest, run_wald_test
from survquant.reporting.plots import plot_coefficients
from survquant.reporting.summary import Summary
from survquant.reporting.tables import format_level, format_power, list_interval_notes
from survquant.results.labels import label_terms
lazy from survquant.results.contrasts import AdjustedContrastResults

DIRECTION_QUANTITY = "Index direction"


class ModelNames(NamedTuple):
    """The attributes of a model that statsmodels' `summary_col` reads."""

    endog_names: str
    exog_names: list[str]


class Coefficients(ABC):
    """Named estimates at one level. They are labeled for pandas input, and arrays otherwise."""

    @property
    @abstractmethod
    def q(self) -> float | str:
        """The level."""

    @property
    def model(self) -> Any:
        """The names of the outcome and of the estimates, for statsmodels' `summary_col`."""
        return ModelNames(self._info.endog_name, list(self._names))

    @property
    def scale(self) -> float:
        """One, as in statsmodels' QuantReg: `cov_params` has no separate scale factor."""
        return 1.0

    @property
    def _results(self) -> Coefficients:
        """statsmodels' `MICE` reads the estimates through this attribute."""
        return self

    @property
    @abstractmethod
    def _info(self) -> SampleInfo: ...

    @property
    @abstractmethod
    def _names(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def _term_columns(self) -> Mapping[str, slice]:
        """Names that stand for several estimates, such as a factor's."""

    @property
    @abstractmethod
    def _estimate(self) -> Estimate: ...

    @property
    def _quantity(self) -> str:
        """What is estimated, for titles and axis labels."""
        return "Coefficient"

    @property
    def _default_indices(self) -> list[int]:
        """The estimates that plots and tests use by default."""
        return list(range(len(self._names)))

    @property
    def _table_notes(self) -> list[str]:
        """The notes that describe a summary's tables, which derived results do not repeat."""
        return list_interval_notes(self._estimate)

    @property
    def _outcome_scale(self) -> str:
        """The value of `scale` with which these estimates were computed."""
        return "latent"

    def _read_ratio_transform(self, exponentiate: bool) -> Transform:
        if exponentiate and self._quantity.startswith(DIRECTION_QUANTITY):
            raise ValueError(
                "exponentiate=True does not apply to single_index, which has no units."
            )
        return read_ratio_transform(self._info, exponentiate, self._outcome_scale)

    def _combine_estimates(self, contrasts: Array) -> Estimate:
        return self._estimate.combine(contrasts)

    def _label_values(self, values: Array, columns: Sequence[str] | None = None) -> Any:
        return label_terms(values, self._names, columns) if self._info.is_labeled else values.copy()

    def _find_indices(self, terms: TermNames | None) -> list[int]:
        if terms is None:
            return self._default_indices
        return find_term_indices(terms, self._names, self._term_columns)

    @property
    def params(self) -> LabeledVector:
        """The estimates; NaN where not identified."""
        return self._label_values(self._estimate.value)

    @property
    def bse(self) -> LabeledVector:
        """The standard errors."""
        return self._label_values(self._estimate.se)

    @property
    def tvalues(self) -> LabeledVector:
        """The estimates divided by their standard errors."""
        return self._label_values(self._estimate.tvalues)

    @property
    def pvalues(self) -> LabeledVector:
        """Two-sided p-values for zero."""
        return self._label_values(self._estimate.pvalues)

    @property
    def draws(self) -> Array | None:
        """Bootstrap estimates, (draws, terms), NaN where one failed; None without a bootstrap."""
        draws = self._estimate.draws
        return None if draws is None else draws.copy()

    def cov_params(self) -> LabeledMatrix:
        """Return the covariance matrix of the estimates."""
        return self._label_values(self._estimate.covariance, list(self._names))

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> LabeledMatrix:
        """Return confidence intervals.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"percentile", "pivotal", "normal"}, optional
            After a bootstrap the default is "percentile". Without one there is only "normal".

        Returns
        -------
        DataFrame or ndarray
            Lower and upper limits in columns 0 and 1.
        """
        return self._label_values(self._estimate.compute_interval(alpha, method))

    def summary(self, alpha: float = 0.05, *, exponentiate: bool = False) -> Summary:
        """Return the table of results, which prints as text, HTML, LaTeX or CSV.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        exponentiate : bool
            Report ratios for a logged outcome, as in `summary_frame`.
        """
        transform = self._read_ratio_transform(exponentiate)
        return self._summarize_estimates(alpha, transform)

    @abstractmethod
    def _summarize_estimates(self, alpha: float, transform: Transform) -> Summary:
        """Return the summary, with `transform` inverted in its estimates."""

    def summary_frame(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return a tidy frame: q, term, estimate, se, statistic, pvalue, ci_lower, ci_upper.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        exponentiate : bool
            Report ratios of quantiles, such as time ratios: the base of the formula's log, or e if
            it has none, to the power of each estimate and interval limit. Standard errors are from
            the delta method. Statistics and p-values are unchanged.
        """
        transform = self._read_ratio_transform(exponentiate)
        estimate = self._estimate
        value, se = transform.invert_estimates(estimate.value, estimate.se)
        lower, upper = transform.invert(estimate.compute_interval(alpha)).T
        return pd.DataFrame(
            {
                "q": self.q,
                "term": list(self._names),
                "estimate": value,
                "se": se,
                "statistic": estimate.tvalues,
                "pvalue": estimate.pvalues,
                "ci_lower": lower,
                "ci_upper": upper,
            }
        )

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear hypotheses one at a time.

        Parameters
        ----------
        r_matrix : str, array-like or tuple
            Such as ``"age = 0, x1 = 2 * x2"``; or a matrix R; or (R, r) for ``R @ params = r``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        contrasts, null_values = parse_hypotheses(r_matrix, self._names)
        estimate = self._combine_estimates(contrasts)
        return AdjustedContrastResults(
            estimate.multiplicity,
            effect=estimate.value,
            t=(estimate.value - null_values) / estimate.se,
            sd=estimate.se,
            df_denom=np.minimum(estimate.df, MAX_DF),
        )

    def wald_test(
        self, r_matrix: Any, use_f: bool | None = True, *, scalar: bool | None = True
    ) -> ContrastResults:
        """Test linear hypotheses jointly.

        Parameters
        ----------
        r_matrix : str, array-like or tuple
            As for `t_test`.
        use_f : bool or None
            True or None uses the F distribution, which agrees with `pvalues`; False, chi-squared.
        scalar : bool, optional
            Accepted as in statsmodels. The statistic and the p-value are always scalars.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        hypothesis = parse_hypotheses(r_matrix, self._names)
        hypothesis.validate_consistency()
        test = self._run_wald_test(*hypothesis)
        count = test.constraint_count
        if use_f or use_f is None:
            return AdjustedContrastResults(
                test.multiplicity, F=test.f_statistic, df_denom=test.df, df_num=count
            )
        return AdjustedContrastResults(
            test.multiplicity,
            chi2=test.chi_squared,
            df_denom=count,
            statistic=test.chi_squared,
            distribution="chi2",
            distargs=(count,),
        )

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear hypotheses jointly: `wald_test` with the F distribution."""
        return self.wald_test(r_matrix, use_f=True)

    def _run_wald_test(self, contrasts: Array, null_values: Array) -> WaldTest:
        rank = int(np.linalg.matrix_rank(contrasts))
        return run_wald_test(
            self._combine_estimates(contrasts), null_values, rank, self._info.cluster_count
        )

    def plot(
        self,
        terms: TermNames | None = None,
        *,
        alpha: float = 0.05,
        exponentiate: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot the estimates with their intervals.

        Parameters
        ----------
        terms : str or list of str, optional
            The terms to plot; by default all but an intercept.
        alpha : float
            0.05 gives 95% intervals.
        exponentiate : bool
            Plot ratios for a logged outcome, as in `summary_frame`.
        ax : matplotlib Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib Figure
        """
        indices = self._find_indices(terms)
        estimate = self._estimate[indices]
        names = [self._names[j] for j in indices]
        level = format_level(self.q)
        transform = self._read_ratio_transform(exponentiate)
        quantity = format_power(transform, self._quantity)
        label = f"{quantity} at q = {level}, with {100 * (1 - alpha):g}% interval"
        interval = estimate.compute_interval(alpha)
        return plot_coefficients(names, estimate.value, interval, label, ax, transform)
