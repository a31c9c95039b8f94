"""Wald tests of linear hypotheses."""

import math
import sys
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.inference.estimate import Estimate

MAX_DF = 1e10  # statsmodels' results need finite degrees of freedom
_MIN_EIGENVALUE = 1e-12  # of the constraints' correlation matrix; smaller ones are rounding error


class WaldTest(NamedTuple):
    """The result of a joint test."""

    chi_squared: float  # NaN if the covariance cannot test every constraint
    constraint_count: int
    df: float
    multiplicity: float = 1.0  # multiplies the p-value, as in `Estimate`

    @property
    def f_statistic(self) -> float:
        """The statistic to compare with the F distribution."""
        return self.chi_squared / self.constraint_count

    @property
    def pvalue(self) -> float:
        """The p-value from the F distribution."""
        unadjusted = special.fdtrc(self.constraint_count, self.df, self.f_statistic)
        return float(np.minimum(unadjusted * self.multiplicity, 1))


def run_wald_test(
    estimate: Estimate, null_values: Array, rank: int, cluster_count: int | None
) -> WaldTest:
    """Test that `estimate`, whose contrasts have this `rank`, equals `null_values`."""
    df = float(min(estimate.df.min(), MAX_DF))
    if not (estimate.se > 0).all() or (cluster_count is not None and rank >= cluster_count):
        return WaldTest(np.nan, rank, df)
    eigenvalues, vectors = np.linalg.eigh(estimate.covariance / np.outer(estimate.se, estimate.se))
    if eigenvalues[-rank] < _MIN_EIGENVALUE:
        return WaldTest(np.nan, rank, df)
    scores = (vectors.T @ ((estimate.value - null_values) / estimate.se))[-rank:]
    # There are about (p / s) ** r subsets of r candidates for each subset of r selected columns.
    multiplicity = math.prod(np.sort(estimate.multiplicity)[-rank:].tolist())
    chi_squared = float(np.sum(scores**2 / eigenvalues[-rank:]))
    return WaldTest(chi_squared, rank, df, min(multiplicity, sys.float_info.max))
