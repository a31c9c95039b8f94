"""The simulation designs of the two papers, and one with additive quantiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from survquant.core.typing import Array, LabeledVector, Levels
from survquant.core.validation import validate_integer

# The simulation design of He, Pan, Tan and Zhou.
_NOISE_DEGREES_OF_FREEDOM = 2
_BLOCK_FRACTION = 0.45  # of the covariates are normal, and as many are uniform
_CENSORING_MIXTURE = ((0, 4), (5, 1), (10, 0.5))  # each component's mean and standard deviation

_MIN_MIXED_COVARIATE_COUNT = 20  # heuristic, so that each kind of covariate has several columns
_WAVE_CENSORING_RATE = 0.17  # censors about 30% of the rows


@dataclass(frozen=True, eq=False)
class LinearSample:
    """A sample from `simulate_linear`.

    Attributes
    ----------
    endog, exog, status : ndarray
        The arguments of `CensoredQuantReg`. The first column of `exog` is the constant.
    location, scale : ndarray
        The latent outcome is ``exog @ location + (exog @ scale) * noise``.
    """

    endog: Array
    exog: Array
    status: Array
    location: Array
    scale: Array

    def truth(self, q: Levels) -> Array:
        """Return the true coefficients: a vector for one level, or terms by levels."""
        noise_quantiles = special.stdtrit(_NOISE_DEGREES_OF_FREEDOM, q)
        return (self.location + np.multiply.outer(noise_quantiles, self.scale)).T

    def frame(self) -> pd.DataFrame:
        """Return the sample as a frame with the columns y, d, x1, x2..."""
        covariates = {f"x{j}": self.exog[:, j] for j in range(1, self.exog.shape[1])}
        return pd.DataFrame({"y": self.endog, "d": self.status, **covariates})


def simulate_linear(
    n: int, p: int, seed: int = 0, *, heteroscedastic: bool = False, nonzero: int | None = None
) -> LinearSample:
    """Simulate He, Pan, Tan and Zhou's design: t(2) noise, and normal mixture censoring times.

    Covariates are normal, with correlation ``0.5 ** abs(j - k)``. In a dense design of 20 or more,
    45% are uniform on [-2, 2] instead and a tenth are binary.

    Parameters
    ----------
    n, p : int
        The numbers of rows, and of covariates besides the constant.
    seed : int
    heteroscedastic : bool
        Whether the first covariate is positive and is the scale of the noise.
    nonzero : int, optional
        A sparse design: only this many of the first slopes are not zero, between 1 and 1.5.
        Otherwise every slope is between -2 and 2.

    Returns
    -------
    LinearSample
    """
    validate_integer("n", n)
    validate_integer("p", p)
    rng = np.random.default_rng(seed)
    exog = np.ones((n, p + 1))
    location = np.zeros(p + 1)
    scale = np.zeros(p + 1)
    is_mixed = nonzero is None and p >= _MIN_MIXED_COVARIATE_COUNT
    block_size = int(_BLOCK_FRACTION * p) if is_mixed else p
    exog[:, 1 : block_size + 1] = _draw_autoregressive(rng, n, block_size)
    if is_mixed:
        uniform = special.ndtr(_draw_autoregressive(rng, n, block_size))
        exog[:, block_size + 1 : 2 * block_size + 1] = 4 * uniform - 2
        exog[:, 2 * block_size + 1 :] = rng.random((n, p - 2 * block_size)) < 0.5
    slopes = rng.uniform(-2, 2, p) if nonzero is None else rng.uniform(1, 1.5, min(nonzero, p))
    location[1 : len(slopes) + 1] = slopes
    scale[int(heteroscedastic)] = 1
    if heteroscedastic:
        exog[:, 1] = np.abs(exog[:, 1])
        location[1] = 0
    latent = exog @ location + (exog @ scale) * rng.standard_t(_NOISE_DEGREES_OF_FREEDOM, n)
    mean, deviation = np.array(_CENSORING_MIXTURE)[rng.integers(3, size=n)].T
    endog, status = _apply_censoring(latent, rng.normal(mean, deviation)).values()
    return LinearSample(endog, exog, status, location, scale)


def simulate_single_index(n: int, c0: float = 1.0, seed: int = 0) -> pd.DataFrame:
    """Simulate Kong, Linton and Xia's model (28): ``exp(x3 - x1)`` plus normal noise.

    The true direction of the average derivative is (-1, 0, 1) / sqrt(2) at every level.

    Parameters
    ----------
    n : int
        The number of rows.
    c0 : float
        The log of the median censoring time. Smaller values censor more.
    seed : int

    Returns
    -------
    DataFrame
        Columns y, d (1 if observed), x1, x2 and x3.
    """
    validate_integer("n", n)
    rng = np.random.default_rng(seed)
    covariates = {name: rng.standard_normal(n) for name in ("x1", "x2", "x3")}
    latent = rng.normal(np.exp(covariates["x3"] - covariates["x1"]))
    return pd.DataFrame(_apply_censoring(latent, rng.lognormal(c0 + covariates["x2"])) | covariates)


def wave_quantile(x1: Any, x2: Any, q: Any) -> float | LabeledVector:
    """Return the true quantile of `simulate_wave` at `x1`, `x2` and the level `q`."""
    scale = 0.5 + 0.15 * x1
    return 2 + np.sin(np.pi * x1) / 2 + x2 * (0.5 + 0.3 * x2) + scale * special.ndtri(q)


def simulate_wave(
    n: int, seed: int = 0, *, covariates: int = 2, follow_up: float = np.inf
) -> pd.DataFrame:
    """Simulate the additive `wave_quantile`, with about 30% censoring that depends on x1.

    At the median the average derivative is (0, 0.5).

    Parameters
    ----------
    n : int
        The number of rows.
    seed : int
    covariates : {1, 2}
        The number of covariates that are uniform on [-1, 1]. With one, x2 is zero.
    follow_up : float
        The time at which every row still at risk is censored.

    Returns
    -------
    DataFrame
        Columns y, d (1 if observed), x1 and x2.
    """
    validate_integer("n", n)
    if covariates not in (1, 2):
        raise ValueError(f"covariates must be 1 or 2; got {covariates!r}.")
    rng = np.random.default_rng(seed)
    x1 = rng.uniform(-1, 1, n)
    x2 = rng.uniform(-1, 1, n) if covariates == 2 else np.zeros(n)
    dropout = rng.exponential(np.exp(-0.7 * x1) / _WAVE_CENSORING_RATE)
    outcome = _apply_censoring(wave_quantile(x1, x2, rng.random(n)), dropout.clip(max=follow_up))
    return pd.DataFrame(outcome | {"x1": x1, "x2": x2})


def _draw_autoregressive(rng: np.random.Generator, row_count: int, column_count: int) -> Array:
    """Return standard normal columns with correlation ``0.5 ** abs(j - k)``."""
    columns = rng.standard_normal((column_count, row_count))
    for j in range(1, column_count):
        columns[j] = (columns[j - 1] + np.sqrt(3) * columns[j]) / 2
    return columns.T


def _apply_censoring(latent: Any, limit: Any) -> dict[str, Array]:
    return {"y": np.minimum(latent, limit), "d": (latent <= limit).astype(int)}
