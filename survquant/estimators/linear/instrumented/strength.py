"""The least squares first stage, and the strength of the instruments in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.unpenalized import choose_block_size
from survquant.inference.analytic import AnalyticInference
from survquant.inference.clusters import iter_unit_influence
from survquant.inference.estimate import Estimate

_MAX_LEVERAGE = 0.99  # a row of leverage one has a zero residual, and must not divide by zero


@dataclass(frozen=True, eq=False)
class LeastSquaresFit:
    """A `Statistic` without a bootstrap. Each endogenous variable takes the role of a level."""

    sample: Sample  # of the first stage's regressors
    unmasked_values: Array  # (variables, terms)
    influence_transform: Array  # the whitening matrix
    residuals: Array  # (rows, variables)

    def compute_influence(self, rows: Array | slice, whitened: Array) -> Array:
        """Return the (variables, terms, rows) influence, with the HC2 correction for leverage."""
        weights = self.sample.weights[rows] / self.sample.nobs
        leverage = np.einsum("ji,ji->i", whitened, whitened) * weights
        scores = self.residuals[rows].T * weights / np.sqrt(1 - leverage.clip(max=_MAX_LEVERAGE))
        return scores[:, None] * whitened

    def iter_influence_blocks(self, level_indices: Sequence[int]) -> Iterator[Array]:
        blocks = iter_unit_influence(
            self.compute_influence,
            self.sample,
            self.influence_transform,
            choose_block_size(self.unmasked_values.size),
        )
        return (block[list(level_indices)] for block in blocks)

    def prepare_refit(self, level_indices: Sequence[int]) -> NoReturn:
        raise NotImplementedError

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        return estimate


@dataclass(frozen=True, eq=False)
class InstrumentStrength:
    """The least squares estimates and statistics of each endogenous variable."""

    estimates: list[Estimate]
    f_statistics: Array
    partial_rsquared: Array

    @classmethod
    def from_fit(cls, fit: LeastSquaresFit, instrument_indices: list[int]) -> InstrumentStrength:
        """Compute Montiel Olea and Pflueger's (2013) effective F, from the sandwich covariance.

        With one instrument it is the square of the robust t statistic. With several endogenous
        variables, it is that of each one's part that the others' fitted values do not explain, as
        in Sanderson and Windmeijer (2016).
        """
        inference = AnalyticInference(fit)
        variable_count = len(fit.unmasked_values)
        instrument_count = len(instrument_indices)
        # In these coordinates, the instruments are orthonormal and net of the other regressors.
        loadings = fit.influence_transform[instrument_indices]
        transform = np.linalg.inv(np.linalg.cholesky(loadings @ loadings.T))
        slopes = transform @ fit.unmasked_values[:, instrument_indices].T
        if variable_count == 1:
            joint = inference.estimates[0][instrument_indices]
        else:
            joint = inference.estimate_curves(instrument_indices)
        excess_fraction = (instrument_count - variable_count + 1) / instrument_count
        f_statistics = np.empty(variable_count)
        for k in range(variable_count):
            others = np.delete(slopes, k, axis=1)
            scales = np.linalg.norm(others, axis=0).clip(1e-300)
            contrast = np.insert(-np.linalg.lstsq(others / scales, slopes[:, k])[0] / scales, k, 1)
            net = joint.combine(np.kron(transform, contrast))
            f_statistics[k] = (net.value @ net.value) / (net.se @ net.se) / excess_fraction
        explained = (slopes**2).sum(axis=0)
        unexplained = fit.sample.weights @ fit.residuals**2 / fit.sample.nobs
        return cls(inference.estimates, f_statistics, explained / (explained + unexplained))
