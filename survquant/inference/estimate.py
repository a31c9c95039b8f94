"""A vector of estimates with its sampling uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from survquant.core.arrays import apply_contrasts, factor_covariance
from survquant.core.typing import Array
from survquant.core.validation import validate_alpha, validate_choice

# Heuristic: if a larger fraction of the draws fails, the remaining ones are a biased selection.
MAX_FAILED_FRACTION = 0.1
# The correction of percentile intervals at low degrees of freedom (docs/methods/inference.md).
_PERCENTILE_INFLATION_DF = 3
_MIN_PERCENTILE_DF = 2
_LOW_DF = 20
_MAX_QUANTILE_DF = 1e15  # Student's quantiles are then the normal ones, to double precision


@dataclass(frozen=True, eq=False)
class Estimate:
    """k estimates. A NaN value is not identified; a NaN factor column has no standard error."""

    value: Array  # (k,)
    covariance_factor: Array  # (any, k) matrix R whose R'R is the covariance
    df: Array  # (k,) degrees of freedom of Student's t; infinite for the normal distribution
    draws: Array | None = None  # (draws, k), NaN where a draw failed
    # (k,) multiplies p-values and divides the alpha of intervals; see `inference/selection.py`.
    multiplicity: Array = field(default_factory=lambda: np.ones(()))

    def __post_init__(self) -> None:
        if not self.multiplicity.ndim:
            object.__setattr__(self, "multiplicity", np.ones(len(self.value)))

    @classmethod
    def from_draws(cls, value: Array, draws: Array, cluster_df: float) -> Estimate:
        """Build from (draws, k) estimates. Many failures remove a column's inference."""
        is_failed = np.isnan(draws)
        is_usable = (is_failed.mean(axis=0) <= MAX_FAILED_FRACTION) & ~np.isnan(value)
        counts = np.maximum((~is_failed).sum(axis=0), 2)
        centered = np.where(is_failed, 0, draws - np.nansum(draws, axis=0) / counts)
        factor = centered * np.sqrt(1 + 1 / cluster_df) / np.sqrt(counts - 1)
        estimate = cls(value, factor, np.full(len(value), cluster_df), draws)
        return estimate.mask_inference(is_usable)

    def __getitem__(self, indices: Any) -> Estimate:
        draws = None if self.draws is None else self.draws[:, indices]
        factor = self.covariance_factor[:, indices]
        multiplicity = self.multiplicity[indices]
        return Estimate(self.value[indices], factor, self.df[indices], draws, multiplicity)

    def mask(self, is_identified: Array) -> Estimate:
        """Return a copy with NaN for the estimates that are not identified."""
        return Estimate(
            np.where(is_identified, self.value, np.nan),
            np.where(is_identified, self.covariance_factor, np.nan),
            self.df,
            None if self.draws is None else np.where(is_identified, self.draws, np.nan),
            self.multiplicity,
        )

    def mask_inference(self, has_inference: Array) -> Estimate:
        """Return a copy with standard errors only where `has_inference` is True."""
        factor = np.where(has_inference, self.covariance_factor, np.nan)
        return Estimate(self.value, factor, self.df, self.draws, self.multiplicity)

    def compress(self, *, always: bool = False) -> Estimate:
        """Replace the covariance factor by a square one, if that is smaller or `always` is set."""
        if len(self.covariance_factor) <= len(self.value) and not always:
            return self
        return replace(self, covariance_factor=factor_covariance(self.covariance))

    def combine(self, contrasts: Array) -> Estimate:
        """Return the linear combinations in the rows of `contrasts`."""
        is_used = contrasts != 0
        return Estimate(
            apply_contrasts(self.value, contrasts),
            apply_contrasts(self.covariance_factor, contrasts),
            np.where(is_used, self.df, np.inf).min(axis=1),
            None if self.draws is None else apply_contrasts(self.draws, contrasts),
            np.where(is_used, self.multiplicity, 1).max(axis=1),
        )

    @cached_property
    def se(self) -> Array:
        """The standard errors."""
        return np.sqrt(np.einsum("ij,ij->j", self.covariance_factor, self.covariance_factor))

    @property
    def covariance(self) -> Array:
        """The covariance matrix."""
        return self.covariance_factor.T @ self.covariance_factor

    @property
    def tvalues(self) -> Array:
        """The estimates divided by their standard errors."""
        return self.value / np.where(self.se > 0, self.se, np.nan)

    @property
    def pvalues(self) -> Array:
        """Two-sided p-values for zero."""
        return np.minimum(2 * special.stdtr(self.df, -np.abs(self.tvalues)) * self.multiplicity, 1)

    def count_effective_units(self) -> Array:
        """Return Satterthwaite's count of the factor's rows that contribute to each variance."""
        fractions = self.covariance_factor * (1 / np.where(self.se > 0, self.se, np.nan))
        fractions *= fractions
        return np.nan_to_num(1 / np.einsum("ij,ij->j", fractions, fractions), nan=np.inf)

    def compute_critical_values(self, tail_probability: float) -> Array:
        """Return the t statistics whose one-sided p-values are `tail_probability`."""
        # Each distinct pair is evaluated once. A complex number makes the pair sortable.
        pairs = np.minimum(self.df, _MAX_QUANTILE_DF) + 1j * self.multiplicity
        distinct, inverse = np.unique(pairs, return_inverse=True)
        return -special.stdtrit(distinct.real, tail_probability / distinct.imag)[inverse]

    def compute_interval(self, alpha: float = 0.05, method: str | None = None) -> Array:
        """Return (k, 2) pointwise intervals: by default percentile with draws, and otherwise t."""
        validate_alpha(alpha)
        method = method or ("normal" if self.draws is None else "percentile")
        validate_choice("method", method, ("percentile", "pivotal", "normal"))
        critical = self.compute_critical_values(alpha / 2)
        symmetric = np.outer(critical * self.se, [-1, 1])
        if method == "normal":
            return self.value[:, None] + symmetric
        if self.draws is None:
            raise ValueError(f'method="{method}" needs draws. Call bootstrap() first.')
        is_usable = ~np.isnan(self.se)
        quantile = np.nanquantile if np.isnan(self.draws[:, is_usable]).any() else np.quantile
        ends = quantile(self.draws[:, is_usable], [alpha / 2, 1 - alpha / 2], axis=0)
        offsets = np.full((len(self.value), 2), np.nan)
        offsets[is_usable] = (ends.reshape(2, -1) - self.value[is_usable]).T
        # Draws from few clusters or events are underdispersed, and lack the tails of Student's t.
        df = self.df[:, None]
        inflation = np.sqrt(1 + _PERCENTILE_INFLATION_DF / df)
        offsets *= inflation * critical[:, None] / special.ndtri(1 - alpha / 2)
        # Draws cannot exceed the largest of a few rows, and with two clusters their shape is noise.
        widened = np.maximum(np.abs(offsets), inflation * np.abs(symmetric)) * [-1, 1]
        # Draws also do not resolve the extreme quantiles that an adjusted interval needs.
        is_symmetric = (df < _MIN_PERCENTILE_DF) | (self.multiplicity[:, None] > 1)
        offsets = np.select([is_symmetric, df < _LOW_DF], [symmetric, widened], offsets)
        return self.value[:, None] + (offsets if method == "percentile" else -offsets[:, ::-1])


def concatenate_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the joint estimate of several whose factors' rows are the same units or draws."""
    draws = [estimate.draws for estimate in estimates if estimate.draws is not None]
    return Estimate(
        np.hstack([estimate.value for estimate in estimates]),
        np.hstack([estimate.covariance_factor for estimate in estimates]),
        np.hstack([estimate.df for estimate in estimates]),
        np.hstack(draws) if draws else None,
        np.hstack([estimate.multiplicity for estimate in estimates]),
    )


def stack_levels(estimates: Sequence[Estimate], indices: Sequence[int]) -> Estimate:
    """Return the elements `indices` of each level's estimate, ordered by element and then level."""
    joint = concatenate_estimates([estimate[list(indices)] for estimate in estimates])
    return joint[np.arange(len(joint.value)).reshape(len(estimates), -1).T.ravel()]
