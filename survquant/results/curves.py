"""Named estimates over several levels: tables, uniform bands, tests and plots."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from scipy import linalg

from survquant.core.text import format_list
from survquant.core.typing import Array, TermNames
from survquant.data.levels import find_level_index
from survquant.data.transform import Transform
from survquant.inference.bands import SupremumTest, compute_band, run_supremum_test
from survquant.inference.estimate import Estimate, stack_levels
from survquant.reporting.plots import plot_coefficient_curves
from survquant.reporting.summary import Summary
from survquant.results.coefficients import Coefficients
from survquant.results.derived import DerivedCoefficients, Description
from survquant.results.labels import index_levels, label_terms
from survquant.results.level_difference import LevelDifference, describe_difference


class CoefficientCurves[LevelResults: Coefficients](ABC):
    """Named estimates over the sorted levels `q`."""

    @property
    @abstractmethod
    def q(self) -> Array:
        """The levels, in ascending order."""

    @abstractmethod
    def _get_level(self, level_index: int) -> LevelResults: ...

    @abstractmethod
    def _estimate_curves(self, indices: Sequence[int]) -> Estimate:
        """Return the joint estimate of some terms, ordered by term and then level."""

    @property
    def _estimates(self) -> list[Estimate]:
        return [self._get_level(k)._estimate for k in range(len(self.q))]

    @property
    def _names(self) -> Sequence[str]:
        return self._get_level(0)._names

    def _tabulate_attribute(self, attribute: str) -> pd.DataFrame:
        values = np.array([getattr(estimate, attribute) for estimate in self._estimates])
        return label_terms(values.T, self._names, index_levels(self.q))

    def at(self, q: float) -> LevelResults:
        """Return the results at one of the fitted levels."""
        return self._get_level(find_level_index(self.q, q))

    @property
    def params(self) -> pd.DataFrame:
        """The estimates, terms by levels; NaN where not identified."""
        return self._tabulate_attribute("value")

    @property
    def bse(self) -> pd.DataFrame:
        """The standard errors, terms by levels."""
        return self._tabulate_attribute("se")

    @property
    def tvalues(self) -> pd.DataFrame:
        """The estimates divided by their standard errors, terms by levels."""
        return self._tabulate_attribute("tvalues")

    @property
    def pvalues(self) -> pd.DataFrame:
        """Two-sided pointwise p-values for zero, terms by levels."""
        return self._tabulate_attribute("pvalues")

    @property
    def draws(self) -> Array | None:
        """Bootstrap estimates, (draws, terms, levels); None without a bootstrap."""
        draws = [estimate.draws for estimate in self._estimates if estimate.draws is not None]
        return np.stack(draws, axis=-1) if draws else None

    def cov_params(self) -> pd.DataFrame:
        """Return the joint covariance of all the estimates, indexed by (term, q) on both axes."""
        index = pd.MultiIndex.from_product([self._names, self.q], names=["term", "q"])
        return pd.DataFrame(self._estimate_curves(range(len(self._names))).covariance, index, index)

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return pointwise intervals indexed by (q, term), with the one-level arguments."""
        limits = [estimate.compute_interval(alpha, method) for estimate in self._estimates]
        index = pd.MultiIndex.from_product([self.q, self._names], names=["q", "term"])
        return pd.DataFrame(np.concatenate(limits), index=index)

    def summary(self, *, exponentiate: bool = False) -> Summary:
        """Return the levels side by side, in a table that prints as text, HTML, LaTeX or CSV.

        Parameters
        ----------
        exponentiate : bool
            Report ratios for a logged outcome, as in `summary_frame`.
        """
        transform = self._get_level(0)._read_ratio_transform(exponentiate)
        return self._summarize_levels(transform)

    @abstractmethod
    def _summarize_levels(self, transform: Transform) -> Summary:
        """Return the summary, with `transform` inverted in its estimates."""

    def summary_frame(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return the tidy frames of all the levels, stacked, with the one-level arguments."""
        levels = map(self._get_level, range(len(self.q)))
        frames = [level.summary_frame(alpha, exponentiate=exponentiate) for level in levels]
        return pd.concat(frames, ignore_index=True)

    def compare_levels(self, first: float, second: float) -> DerivedCoefficients:
        """Estimate the differences between two levels, with their joint inference.

        Parameters
        ----------
        first, second : float
            Two of the fitted levels. (0.75, 0.25) gives the effects on the interquartile range.

        Returns
        -------
        LevelDifference or PooledResults
            The estimates at `first` minus those at `second`. Pooled results stay pooled.
        """
        indices = [find_level_index(self.q, q) for q in (first, second)]
        if indices[0] == indices[1]:
            raise ValueError(f"first and second must be different levels; both are {first:g}.")
        descriptions = (Description.from_results(self._get_level(k)) for k in indices)
        level_weights = np.zeros(len(self.q))
        level_weights[indices] = 1, -1
        contrasts = np.kron(np.eye(len(self._names)), level_weights)
        return self._create_difference(describe_difference(*descriptions), contrasts)

    def _create_difference(self, description: Description, contrasts: Array) -> DerivedCoefficients:
        estimate = self._estimate_curves(range(len(self._names))).combine(contrasts)
        # An analytic factor can have a row for each row of the data, which must not be kept.
        return LevelDifference(description, estimate.compress(always=estimate.draws is None))

    def conf_band(self, term: str, alpha: float = 0.05, *, seed: int = 0) -> pd.DataFrame:
        """Return a band that contains a coefficient's whole curve over the fitted levels.

        Parameters
        ----------
        term : str
            The coefficient's name.
        alpha : float
            0.05 gives a 95% band.
        seed : int
            For simulating the critical value.

        Returns
        -------
        DataFrame
            Columns estimate, lower and upper, indexed by level.
        """
        indices = self._get_level(0)._find_indices(term)
        if len(indices) > 1:
            choices = format_list(self._names[j] for j in indices)
            raise ValueError(f"A band is for one coefficient. Choose one of {choices}.")
        estimate = self._estimate_curves(indices)
        table = np.c_[estimate.value, compute_band(estimate, alpha, seed)]
        return pd.DataFrame(table, index_levels(self.q), ["estimate", "lower", "upper"])

    def test_zero(self, terms: TermNames | None = None, *, seed: int = 0) -> SupremumTest:
        """Test that coefficients are zero at every identified level.

        Parameters
        ----------
        terms : str or list of str, optional
            Coefficients or terms of the formula, tested jointly; by default all but an intercept.
        seed : int
            For simulating the p-value.

        Returns
        -------
        SupremumTest
        """
        indices = self._get_level(0)._find_indices(terms)
        marginal = stack_levels(self._estimates, indices)
        hypothesis = self._state_hypothesis(indices, "zero", marginal)
        return run_supremum_test(marginal, hypothesis, seed, lambda: self._estimate_curves(indices))

    def test_constant(self, terms: TermNames | None = None, *, seed: int = 0) -> SupremumTest:
        """Test that coefficients are the same at every identified level.

        Each level is compared with the coefficient's precision-weighted mean over the levels.

        Parameters
        ----------
        terms : str or list of str, optional
            Coefficients or terms of the formula, tested jointly; by default all but an intercept.
        seed : int
            For simulating the p-value.

        Returns
        -------
        SupremumTest
        """
        if len(self.q) < 2:
            raise ValueError("Testing for a constant effect needs at least two levels in q.")
        indices = self._get_level(0)._find_indices(terms)
        estimate = self._estimate_curves(indices)
        blocks = []
        for se in estimate.se.reshape(-1, len(self.q)):
            precision = np.divide(1, se**2, out=np.zeros_like(se), where=se > 0)
            blocks.append(np.eye(len(se)) - precision / (precision.sum() or 1))
        hypothesis = self._state_hypothesis(indices, "the same", estimate)
        return run_supremum_test(estimate.combine(linalg.block_diag(*blocks)), hypothesis, seed)

    def _state_hypothesis(self, indices: Sequence[int], predicate: str, estimate: Estimate) -> str:
        levels = self.q[(estimate.se > 0).reshape(-1, len(self.q)).any(axis=0)]
        if len(levels) > 1:
            scope = f"all {len(levels)} levels from {levels[0]:g} to {levels[-1]:g}"
        else:
            scope = f"the level {levels[0]:g}" if len(levels) else "these levels"
        names = format_list(self._names[j] for j in indices)
        return f"{names} {'is' if len(indices) == 1 else 'are'} {predicate} at {scope}"

    def plot(
        self,
        terms: TermNames | None = None,
        *,
        alpha: float = 0.05,
        exponentiate: bool = False,
        ax: Axes | None = None,
    ) -> Figure:
        """Plot each estimate against the level, with its intervals and uniform band.

        Parameters
        ----------
        terms : str or list of str, optional
            One panel each; by default all but an intercept.
        alpha : float
            0.05 gives 95% intervals and bands.
        exponentiate : bool
            Plot ratios for a logged outcome, as in `summary_frame`.
        ax : matplotlib Axes, optional
            The axes to draw on, if there is one panel.

        Returns
        -------
        matplotlib Figure
        """
        return self._plot_curves(terms, alpha, exponentiate, ax)

    def _plot_curves(
        self,
        terms: TermNames | None,
        alpha: float,
        exponentiate: bool,
        ax: Axes | None,
        naive: Array | None = None,
    ) -> Figure:
        first = self._get_level(0)
        indices = first._find_indices(terms)
        curves = {self._names[j]: self._estimate_curves([j]) for j in indices}
        naive_curves = None if naive is None else naive.T[indices]
        return plot_coefficient_curves(
            self.q,
            curves,
            first._quantity,
            naive_curves=naive_curves,
            alpha=alpha,
            transform=first._read_ratio_transform(exponentiate),
            ax=ax,
        )
