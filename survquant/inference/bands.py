"""Uniform bands and tests, from the supremum of the standardized process."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from survquant.core.arrays import iter_row_blocks
from survquant.core.errors import IdentificationError
from survquant.core.typing import Array
from survquant.core.validation import validate_alpha
from survquant.inference.estimate import Estimate

_SIMULATION_COUNT = 10_000  # a p-value of 0.05 then has a Monte Carlo error of 0.002
_NEGLIGIBLE_COUNT = 0.01  # heuristic: skipping the simulation then rarely changes the p-value
_VALUES_PER_BATCH = 2_000_000  # bounds the memory of the simulation
# A test stops simulating once this many suprema exceed its statistic (Besag and Clifford, 1991).
# It is the expected count at a p-value of 0.05, so larger ones have at most that relative error.
_MAX_EXCEEDANCE_COUNT = 500
_ESTIMATES_PER_PRODUCT = 400  # heuristic: products of this width skip a triangular factor's zeros


@dataclass(frozen=True, repr=False)
class SupremumTest:
    """A test that a whole curve is zero, by its largest t statistic.

    Attributes
    ----------
    hypothesis : str
        The null hypothesis, in words.
    statistic : float
        The largest absolute t statistic, on the normal scale.
    pvalue : float
        The fraction of simulated or bootstrap suprema that are at least as large.
    simulations : int
        The number of suprema. The p-value is at least its reciprocal.
    """

    hypothesis: str
    statistic: float
    pvalue: float
    simulations: int

    def __repr__(self) -> str:
        resolution = 1 / self.simulations
        pvalue = f"< {resolution:.2g}" if self.pvalue <= resolution else f"= {self.pvalue:.4f}"
        return f"H0: {self.hypothesis}\nsup |z| = {self.statistic:.3f}, p-value {pvalue}"


def compute_band(estimate: Estimate, alpha: float = 0.05, seed: int = 0) -> Array:
    """Return (k, 2) limits that hold simultaneously at all the identified points."""
    validate_alpha(alpha)
    is_usable = estimate.se > 0
    tail_probability = alpha / 2
    if is_usable.any():
        supremum = np.quantile(_simulate_suprema(estimate[is_usable], seed), 1 - alpha)
        tail_probability = min(tail_probability, special.ndtr(-supremum))
    critical = estimate.compute_critical_values(tail_probability)
    limits = estimate.value[:, None] + np.outer(critical * estimate.se, [-1, 1])
    # Percentile intervals are not symmetric, and a band must still contain them.
    pointwise = estimate.compute_interval(alpha)
    return np.c_[np.minimum(limits, pointwise)[:, 0], np.maximum(limits, pointwise)[:, 1]]


def run_supremum_test(
    estimate: Estimate,
    hypothesis: str,
    seed: int = 0,
    get_joint_estimate: Callable[[], Estimate] | None = None,
) -> SupremumTest:
    """Test that every identified element of `estimate` is zero.

    With `get_joint_estimate`, the correlations in `estimate` need not be valid. It is called only
    if the p-value depends on them.
    """
    is_usable = estimate.se > 0
    if not is_usable.any():
        raise IdentificationError(f"No standard error is available to test that {hypothesis}.")
    usable = estimate[is_usable]
    min_pvalue = usable.pvalues.min()
    statistic = abs(special.ndtri(min_pvalue / 2) if min_pvalue > 0 else max(abs(usable.tvalues)))
    # By Bonferroni's inequality, at most this many simulated suprema are expected to be larger.
    expected_count = _SIMULATION_COUNT * len(usable.value) * min_pvalue
    if estimate.draws is None and expected_count < _NEGLIGIBLE_COUNT:
        return SupremumTest(
            hypothesis, float(statistic), 1 / (1 + _SIMULATION_COUNT), _SIMULATION_COUNT
        )
    suprema = _simulate_suprema(
        get_joint_estimate()[is_usable] if get_joint_estimate else usable, seed, statistic
    )
    pvalue = (1 + (suprema >= statistic).sum()) / (1 + len(suprema))
    return SupremumTest(hypothesis, float(statistic), float(pvalue), len(suprema))


def _simulate_suprema(estimate: Estimate, seed: int, statistic: float = np.inf) -> Array:
    if estimate.draws is not None:
        standardized = estimate.covariance_factor / estimate.se
        return np.abs(standardized).max(axis=1) * np.sqrt(len(standardized) - 1)
    factor = (estimate.compress().covariance_factor / estimate.se).astype(np.float32)
    rng = np.random.default_rng(seed)
    batch_size = max(1, _VALUES_PER_BATCH // max(factor.shape))
    blocks = [
        factor[:, block] for block in iter_row_blocks(factor.shape[1], _ESTIMATES_PER_PRODUCT)
    ]
    blocks = [block[: np.flatnonzero(block.any(axis=1))[-1] + 1] for block in blocks]
    suprema = np.empty(0)
    while len(suprema) < _SIMULATION_COUNT and (suprema >= statistic).sum() < _MAX_EXCEEDANCE_COUNT:
        shape = min(batch_size, _SIMULATION_COUNT - len(suprema)), len(factor)
        normals = rng.standard_normal(shape, np.float32).T
        maxima = [np.abs(block.T @ normals[: len(block)]).max(axis=0) for block in blocks]
        suprema = np.append(suprema, np.max(maxima, axis=0))
    return suprema
