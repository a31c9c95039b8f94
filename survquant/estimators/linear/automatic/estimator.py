"""The choice between the smoothed process and the single-level estimator."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.automatic.fit import SwitchedFit
from survquant.estimators.linear.automatic.linearity import LinearityTest, run_linearity_tests
from survquant.estimators.linear.process.exposure import EXPOSURE_FEATURES, has_exposure
from survquant.estimators.linear.single_level.estimator import SingleLevelEstimator
from survquant.estimators.linear.smoothed.estimator import (
    SmoothedEstimator,
    SmoothedFit,
    SmoothingEstimator,
)
from survquant.estimators.linear.unpenalized import UnpenalizedFit

# Heuristics, whose effect on coverage and accuracy benchmarks/linear_defaults.py measures. The
# process's bias, in standard errors, is about the test statistic times the fraction of the mass
# below the quantile that is in censored rows.
TEST_SIZE = 0.01
MIN_BIAS = 0.15
_REJECTIONS = (Code.LINEARITY_REJECTED, Code.NONLINEARITY_UNCORRECTED)


@dataclass(frozen=True, kw_only=True)
class AutomaticEstimator(SmoothingEstimator[UnpenalizedFit]):
    """Tests linearity below each level. Without a switch, its fit is the process's own."""

    name = "auto"
    fit_class = UnpenalizedFit
    supported_censoring = EXPOSURE_FEATURES

    def fit_prepared(self, sample: Sample, levels: Array) -> UnpenalizedFit:
        process = SmoothedEstimator(**vars(self)).fit_prepared(sample, levels)
        is_complete = sample.status.all() and not has_exposure(sample)
        if self.grid is not None or self.rule is not None or is_complete:
            return process
        tests = run_linearity_tests(process)
        codes = [_decide_method(process, k, test) for k, test in enumerate(tests)]
        fit: UnpenalizedFit = process
        if any(is_switched := [code is Code.LINEARITY_REJECTED for code in codes]):
            single_level = SingleLevelEstimator(**vars(self)).fit_prepared(
                sample, levels[is_switched]
            )
            fit = SwitchedFit.from_fits(self, process, single_level)
            is_lost = process.identification.is_identified & ~fit.identification.is_identified
            lost_levels = fit.levels[is_lost.any(axis=1)].tolist()
            fit.diagnostics += [Diagnostic(Code.IDENTIFIED_BY_LINEARITY, q) for q in lost_levels]
        pvalues = [test.pvalue for test in tests]
        fit.linearity_pvalues = np.where(process.identification.is_reported, pvalues, np.nan)
        values = {"size": TEST_SIZE}
        fit.diagnostics += [
            Diagnostic(code, level, (tests[k].term,) * (code in _REJECTIONS), values, False)
            for k, (code, level) in enumerate(zip(codes, fit.levels.tolist(), strict=True))
            if code is not None
        ]
        return fit


def _decide_method(process: SmoothedFit, level_index: int, test: LinearityTest) -> Code | None:
    """Return the reason for one level's method; None if the level is not identified."""
    if not process.identification.levels[level_index].is_reported:
        return None
    if not test.pvalue < TEST_SIZE:
        return Code.LINEARITY_NOT_TESTED if np.isnan(test.pvalue) else Code.LINEARITY_NOT_REJECTED
    fit = process.get_level_fit(level_index)
    sample = fit.sample
    event_mass = (sample.weights * sample.status) @ special.ndtr(-fit.compute_residuals())
    censored_fraction = 1 - event_mass / (fit.level * sample.nobs)
    if test.statistic * censored_fraction < MIN_BIAS:
        return Code.NONLINEARITY_NEGLIGIBLE
    # The single-level method does not apply to delayed entry or competing risks.
    return Code.NONLINEARITY_UNCORRECTED if has_exposure(sample) else Code.LINEARITY_REJECTED
