"""`pool_results`, and its results."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.text import format_list
from survquant.core.typing import Array, LabeledVector
from survquant.data.transform import Transform
from survquant.inference.estimate import Estimate
from survquant.inference.pooling import PooledEstimate
from survquant.inference.wald import WaldTest
from survquant.reporting.messages import emit_diagnostics, render_diagnostics
from survquant.reporting.summary import Summary
from survquant.reporting.tables import (
    STARS_NOTE,
    build_coefficient_table,
    build_levels_table,
    format_level,
    list_ratio_notes,
)
from survquant.results.alternatives import POOLED_ALTERNATIVES
from survquant.results.base import Results
from survquant.results.coefficients import Coefficients
from survquant.results.curves import CoefficientCurves
from survquant.results.derived import (
    DerivedCoefficients,
    Description,
    merge_imputations,
    merge_levels,
)
from survquant.results.labels import index_levels, label_terms

_POOLING_NOTE = (
    "Pooled by Rubin's rules, with Barnard and Rubin's degrees of freedom. FMI is the fraction of "
    "missing information."
)
# The summary fields that define what is estimated, and so must agree between imputations.
_ESTIMAND_FIELDS = ("Dep. Variable", "Scale", "Cause of interest", "Landmark", "Averaged over")


@dataclass(eq=False, repr=False)
class PooledResults(DerivedCoefficients):
    """Estimates at one level that are pooled over imputations, from `pool_results`.

    It has `params`, `bse`, `conf_int`, `cov_params`, `summary`, `summary_frame`, `plot` and the
    tests of a linear fit. `wald_test` and `f_test` are Li, Raghunathan and Rubin's D1 test.
    """

    _alternatives = POOLED_ALTERNATIVES

    _pooled: PooledEstimate

    @property
    def fmi(self) -> LabeledVector:
        """The fraction of missing information."""
        return self._label_values(self._pooled.missing_information)

    @property
    def df(self) -> LabeledVector:
        """Barnard and Rubin's degrees of freedom."""
        return self._label_values(np.where(self._estimate.se > 0, self._estimate.df, np.nan))

    @property
    def _estimate(self) -> Estimate:
        return self._pooled.total

    def _combine_estimates(self, contrasts: Array) -> Estimate:
        return self._pooled.combine(contrasts).total

    def _run_wald_test(self, contrasts: Array, null_values: Array) -> WaldTest:
        rank = int(np.linalg.matrix_rank(contrasts))
        pooled = self._pooled.combine(contrasts)
        return pooled.run_wald_test(null_values, rank, self._info.cluster_count)

    def _iter_diagnostics(self, level: float | None = None) -> Iterator[Diagnostic]:
        """Yield why an estimate or a standard error is NaN."""
        values = self._pooled.values
        counts = np.isnan(values).sum(axis=0)
        if counts.any():
            details = tuple((count, len(values)) for count in counts[counts > 0].tolist())
            terms = tuple(compress(self._names, counts))
            yield Diagnostic(Code.IMPUTATION_NOT_IDENTIFIED, level, terms, {"details": details})
        if terms := tuple(compress(self._names, np.isnan(self._estimate.se) & (counts == 0))):
            yield Diagnostic(Code.IMPUTATION_WITHOUT_INFERENCE, level, terms)

    def _summarize_estimates(self, alpha: float, transform: Transform) -> Summary:
        table = build_coefficient_table(self._names, self._estimate, alpha, transform)
        table["FMI"] = [f"{fraction:.2f}" for fraction in self._pooled.missing_information]
        notes = render_diagnostics(self._iter_diagnostics(), np.empty(0), self._info.side)
        notes = [*list_ratio_notes(transform), _POOLING_NOTE, *notes]
        return self._description.build_summary([table], notes)


@dataclass(eq=False, repr=False)
class PooledCurves(CoefficientCurves[PooledResults], Results):
    """Estimates at several levels that are pooled over imputations, from `pool_results`."""

    _alternatives = POOLED_ALTERNATIVES

    _levels: list[PooledResults]
    _joint: PooledEstimate  # ordered by term and then level

    @property
    def q(self) -> Array:
        """The levels, in ascending order."""
        return np.array([level.q for level in self._levels])

    @property
    def fmi(self) -> pd.DataFrame:
        """The fraction of missing information, terms by levels."""
        fractions = np.transpose([level.fmi for level in self._levels])
        return label_terms(fractions, self._names, index_levels(self.q))

    @property
    def df(self) -> pd.DataFrame:
        """Barnard and Rubin's degrees of freedom, terms by levels."""
        df = np.transpose([level.df for level in self._levels])
        return label_terms(df, self._names, index_levels(self.q))

    def _get_level(self, level_index: int) -> PooledResults:
        level = self._levels[level_index]
        return PooledResults(level._description, level._pooled)

    def _estimate_curves(self, indices: Sequence[int]) -> Estimate:
        joint_indices = np.arange(len(self._joint.within.value)).reshape(-1, len(self.q))
        return self._joint[joint_indices[list(indices)].ravel()].total

    def _create_difference(self, description: Description, contrasts: Array) -> PooledResults:
        return PooledResults(description, self._joint.combine(contrasts))

    def _iter_diagnostics(self) -> Iterator[Diagnostic]:
        for level, q in zip(self._levels, self.q.tolist(), strict=True):
            yield from level._iter_diagnostics(q)

    def _summarize_levels(self, transform: Transform) -> Summary:
        descriptions = [level._description for level in self._levels]
        description = merge_levels(descriptions, ", ".join(map(format_level, self.q)))
        fractions = self.fmi.map("{:.2f}".format).rename(columns="q={:g}".format)
        tables = [
            build_levels_table(self._names, self.q, self._estimates, transform=transform),
            fractions.rename_axis(index="FMI"),
        ]
        notes = render_diagnostics(self._iter_diagnostics(), self.q, description.info.side)
        notes = [*list_ratio_notes(transform), STARS_NOTE, _POOLING_NOTE, *notes]
        return description.build_summary(tables, notes)

    def remove_data(self) -> None:
        """Do nothing, because these results hold no rows."""


def pool_results(fits: Iterable[Any]) -> PooledResults | PooledCurves:
    """Pool the results of one analysis of each imputed data set, by Rubin's rules.

    Parameters
    ----------
    fits : list of results
        Two or more fits, effects or differences between levels, with the same terms and levels.
        Their standard errors may be analytic or from the bootstrap.

    Returns
    -------
    PooledResults or PooledCurves
        The second for several levels. An estimate that is not identified in some imputation is
        NaN, with a warning.

    Examples
    --------
    >>> fits = [sq.CensoredQuantReg.from_formula(formula, data).fit(0.25) for data in imputed]
    >>> print(sq.pool_results(fits).summary())
    """
    fits = _read_fits(fits)
    pooled: PooledResults | PooledCurves
    if isinstance(fits[0], Coefficients):
        pooled = _pool_level(fits)
        side = pooled._info.side
    else:
        levels = [_pool_level([fit.at(q) for fit in fits]) for q in fits[0].q]
        indices = range(len(fits[0]._names))
        joint = PooledEstimate.from_estimates([fit._estimate_curves(indices) for fit in fits])
        pooled = PooledCurves(levels, joint)
        side = levels[0]._info.side
    emit_diagnostics(pooled._iter_diagnostics(), np.atleast_1d(pooled.q), side)
    return pooled


def _read_fits(fits: Iterable[Any]) -> list[Any]:
    """Return `fits` as a list of at least two results that have the same levels."""
    items = list(fits) if isinstance(fits, Iterable) else [fits]
    if len(items) < 2:
        raise ValueError(
            f"fits must be a list of at least two results, one for each imputation; got "
            f"{len(items)}."
        )
    for index, fit in enumerate(items):
        if isinstance(fit, PooledResults | PooledCurves):
            raise ValueError(f"fits[{index}] is already pooled. Pool all the imputations at once.")
        if not isinstance(fit, Coefficients | CoefficientCurves):
            raise ValueError(
                f"pool_results does not support {type(fit).__name__} (fits[{index}]): it needs "
                "named estimates with standard errors, such as those of fit(), refit() or "
                "average_derivative()."
            )
    _validate_equal("q", [np.asarray(fit.q).tolist() for fit in items])
    return items


def _pool_level(fits: Sequence[Coefficients]) -> PooledResults:
    descriptions = list(map(Description.from_results, fits))
    _validate_equal("kind of estimate", [item.quantity for item in descriptions])
    for label in _ESTIMAND_FIELDS:
        _validate_equal(label, [(item.left | item.right).get(label) for item in descriptions])
    names = descriptions[0].names
    for index, description in enumerate(descriptions):
        if description.names != names:
            unshared = sorted(set(names) ^ set(description.names))
            raise ValueError(
                f"fits[0] and fits[{index}] must have the same terms in the same order; they "
                f"differ in {format_list(unshared) or 'the order'}."
            )
    pooled = PooledEstimate.from_estimates([fit._estimate for fit in fits])
    return PooledResults(merge_imputations(descriptions), pooled)


def _validate_equal(name: str, values: Sequence[object]) -> None:
    for index, value in enumerate(values):
        if value != values[0]:
            raise ValueError(
                f"All fits must have the same {name}; got {values[0]!r} in fits[0] and "
                f"{value!r} in fits[{index}]."
            )
