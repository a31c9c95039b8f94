"""Rubin's rules for estimates from multiply imputed data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from survquant.core.arrays import apply_contrasts, factor_covariance
from survquant.core.typing import Array
from survquant.inference.estimate import Estimate
from survquant.inference.wald import MAX_DF, WaldTest, run_wald_test


@dataclass(frozen=True, eq=False)
class PooledEstimate:
    """k estimates from each of m imputations."""

    values: Array  # (m, k)
    within: Estimate  # the means of the values, the covariances and the degrees of freedom

    @classmethod
    def from_estimates(cls, estimates: Sequence[Estimate]) -> PooledEstimate:
        """Pool the imputations' `estimates`. A NaN in any of them propagates."""
        values = np.array([estimate.value for estimate in estimates])
        covariance = np.asarray(sum(estimate.covariance for estimate in estimates)) / len(values)
        within = Estimate(
            value=values.mean(axis=0),
            covariance_factor=factor_covariance(covariance),
            df=np.mean([estimate.df for estimate in estimates], axis=0),
            multiplicity=np.max([estimate.multiplicity for estimate in estimates], axis=0),
        )
        return cls(values, within)

    def __getitem__(self, indices: Any) -> PooledEstimate:
        return PooledEstimate(self.values[:, indices], self.within[indices])

    def combine(self, contrasts: Array) -> PooledEstimate:
        """Return the linear combinations in the rows of `contrasts`."""
        values = apply_contrasts(self.values, contrasts)
        return PooledEstimate(values, self.within.combine(contrasts))

    @cached_property
    def total(self) -> Estimate:
        """The estimate with the total covariance and Barnard and Rubin's degrees of freedom."""
        factor = np.vstack([self.within.covariance_factor, self._between_factor])
        large_sample_df = (len(self.values) - 1) / self._between_fraction**2
        df = _limit_df(large_sample_df, self.within.df, self._between_fraction)
        return replace(self.within, covariance_factor=factor, df=df)

    @property
    def missing_information(self) -> Array:
        """Rubin's fraction of missing information; NaN without a standard error."""
        fraction = self._between_fraction
        fraction = fraction + (1 - fraction) * 2 / (self.total.df + 3)
        return np.where(self.total.se > 0, fraction, np.nan)

    def run_wald_test(self, null_values: Array, rank: int, cluster_count: int | None) -> WaldTest:
        """Run Li, Raghunathan and Rubin's (1991) D1 test, with the arguments of the Wald test."""
        test = run_wald_test(self.within, null_values, rank, cluster_count)
        if np.isnan(test.chi_squared):
            return test
        # The average relative increase in variance is trace(inverse(within) @ between) / rank.
        trace = sum(
            run_wald_test(replace(self.within, value=row), np.zeros(1), rank, None).chi_squared
            for row in self._between_factor
        )
        increase = max(trace / rank, 1 / MAX_DF)
        between_df = rank * (len(self.values) - 1)
        if rank == 1 or between_df <= 4:  # for one constraint, this agrees with `total`
            df = between_df * (1 + 1 / rank) * (1 + 1 / increase) ** 2 / 2
        else:
            df = 4 + (between_df - 4) * (1 + (1 - 2 / between_df) / increase) ** 2
        df = float(_limit_df(df, test.df, increase / (1 + increase)))
        return test._replace(chi_squared=test.chi_squared / (1 + increase), df=df)

    @property
    def _between_factor(self) -> Array:
        """The matrix R whose R'R is (1 + 1 / m) times the covariance between imputations."""
        count = len(self.values)
        return (self.values - self.within.value) * np.sqrt((1 + 1 / count) / (count - 1))

    @cached_property
    def _between_fraction(self) -> Array:
        """The fraction of each variance that is due to missing data, strictly inside (0, 1)."""
        between = (self._between_factor**2).sum(axis=0)
        total = between + self.within.se**2
        fraction = np.divide(between, total, out=np.zeros_like(total), where=total > 0)
        return fraction.clip(1 / MAX_DF, 1 - 1 / MAX_DF)


def _limit_df(large_sample_df: Any, complete_df: Any, between_fraction: Any) -> Array:
    """Apply Barnard and Rubin's (1999) adjustment for finite `complete_df`."""
    observed_df = (1 - 2 / (complete_df + 3)) * complete_df * (1 - between_fraction)
    return 1 / (1 / large_sample_df + 1 / observed_df)
