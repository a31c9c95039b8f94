"""The default for intervals and two limits: the self-consistent fit, with a test of linearity."""

from dataclasses import dataclass

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.censoring import CensoringFeature
from survquant.data.sample import Sample
from survquant.estimators.linear.automatic.estimator import MIN_BIAS, TEST_SIZE
from survquant.estimators.linear.automatic.fit import SwitchedFit
from survquant.estimators.linear.automatic.linearity import LinearityTest
from survquant.estimators.linear.interval.estimator import TwoSidedEstimator
from survquant.estimators.linear.interval.fit import TwoSidedFit
from survquant.estimators.linear.interval.linearity import run_linearity_test
from survquant.estimators.linear.interval.node_solution import NodeSolution
from survquant.estimators.linear.interval.powell import TwoLimitPowellEstimator
from survquant.estimators.linear.interval.self_consistent import (
    SelfConsistentEstimator,
    SelfConsistentFit,
)


@dataclass(eq=False, kw_only=True)
class TwoLimitSwitchedFit(SwitchedFit, TwoSidedFit):
    """Self-consistent estimates at some levels, and Powell's at the others."""


@dataclass(frozen=True, kw_only=True)
class TwoSidedAutomaticEstimator(TwoSidedEstimator[TwoSidedFit]):
    """Switches to Powell's estimator if there are two limits and linearity is rejected."""

    name = "auto"
    fit_class = TwoSidedFit
    supported_censoring = frozenset({CensoringFeature.INTERVALS, CensoringFeature.TWO_LIMITS})

    def fit_prepared(self, sample: Sample, levels: Array) -> TwoSidedFit:
        solution = NodeSolution(sample, self.build_solver(sample.nobs))
        consistent = SelfConsistentEstimator(**vars(self)).fit_levels(solution, levels)
        test = run_linearity_test(consistent) if solution.converged else LinearityTest()
        codes = [_decide_method(consistent, k, test) for k in range(len(levels))]
        fit: TwoSidedFit = consistent
        if any(is_switched := [code is Code.SWITCHED_TO_POWELL for code in codes]):
            powell = TwoLimitPowellEstimator(**vars(self)).fit_levels(solution, levels[is_switched])
            fit = TwoLimitSwitchedFit.from_fits(self, consistent, powell)
            is_lost = consistent.identification.is_identified & ~fit.identification.is_identified
            lost_levels = levels[is_lost.any(axis=1)].tolist()
            fit.diagnostics += [Diagnostic(Code.IDENTIFIED_BY_NODES, q) for q in lost_levels]
        fit.linearity_pvalues = np.where(consistent.identification.is_reported, test.pvalue, np.nan)
        fit.diagnostics += [
            Diagnostic(code, level, (test.term,), {"size": TEST_SIZE}, is_warning=False)
            for code, level in zip(codes, levels.tolist(), strict=True)
            if code is not None
        ]
        return fit


def _decide_method(fit: SelfConsistentFit, level_index: int, test: LinearityTest) -> Code | None:
    """Return the reason for one level's method; None if the level is not identified."""
    if not fit.identification.levels[level_index].is_reported:
        return None
    if not test.pvalue < TEST_SIZE:
        return Code.NODES_NOT_TESTED if np.isnan(test.pvalue) else Code.NODES_NOT_REJECTED
    rows = fit.coordinates.rows
    if not rows.limits.size:
        return Code.NODES_REJECTED
    # The other levels affect the estimate only through the rows that are fitted beyond a limit.
    (quantile,) = fit.list_quantiles([level_index])
    fitted = rows.design @ quantile.coefficients
    is_beyond = (fitted < rows.limits[:, 0]) | (fitted > rows.limits[:, 1])
    is_biased = test.statistic * np.average(is_beyond, weights=rows.weights) >= MIN_BIAS
    return Code.SWITCHED_TO_POWELL if is_biased else Code.NODES_NEGLIGIBLE
