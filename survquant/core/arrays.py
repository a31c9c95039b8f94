"""Array operations that several layers share."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from survquant.core.threads import run_blocks
from survquant.core.typing import Array

# Rows per block in passes over the design. Heuristic: large enough to amortize NumPy's call
# overhead, and small enough that a block's temporaries stay in the processor's cache.
ROW_BLOCK_SIZE = 8192
# Heuristic: such a block takes long enough to hand to a thread, and BLAS runs at its full speed.
_SHARED_BLOCK_VALUES = 2**18
_MIN_SHARED_BLOCK_ROWS = 1024
_MIN_CHOLESKY_SIZE = 128  # heuristic: from this size, an eigendecomposition takes visible time
_ROUNDING_TOLERANCE = 1.5e-8  # the square root of the machine epsilon, as in R's survival::aeqSurv


def iter_row_blocks(row_count: int, block_size: int = ROW_BLOCK_SIZE) -> Iterator[slice]:
    """Yield consecutive slices of at most `block_size` rows."""
    return (slice(start, start + block_size) for start in range(0, row_count, block_size))


def split_rows(matrix: Array) -> list[slice]:
    """Return the blocks of rows in which threads share a pass over `matrix`."""
    block_size = max(_SHARED_BLOCK_VALUES // matrix.shape[1], _MIN_SHARED_BLOCK_ROWS)
    return list(iter_row_blocks(len(matrix), block_size))


def compute_cross_product(columns: Array, out: Array | None = None) -> Array:
    """Return ``columns @ columns.T``. That operator holds the GIL if the result is small."""
    return np.dot(columns, columns.T, out=out)


def multiply_blocks(matrix: Array, vector: Array) -> Array:
    """Return ``matrix @ vector``, on the threads of `use_threads`."""
    product = np.empty(len(matrix))
    run_blocks(lambda rows: np.matmul(matrix[rows], vector, out=product[rows]), split_rows(matrix))
    return product


def find_runs(mask: Array) -> Array:
    """Return the (start, stop) indices of each run of True in `mask`."""
    return np.flatnonzero(np.diff(np.r_[0, mask, 0])).reshape(-1, 2)


def is_continuous(values: Array) -> bool:
    """Return whether there are more than two distinct values."""
    return bool(((values.min() < values) & (values < values.max())).any())


def get_rounding_tolerance(ordered: Array) -> float:
    """Return the difference below which two of the sorted values are equal up to rounding error."""
    quartile = len(ordered) // 4
    spread = ordered[-1 - quartile] - ordered[quartile] or ordered[-1] - ordered[0]
    return float(max(_ROUNDING_TOLERANCE * spread, 4 * np.spacing(abs(ordered[len(ordered) // 2]))))


def merge_near_ties(values: Array) -> Array:
    """Replace values that differ only by rounding error with the smallest of them."""
    ordered = np.sort(values)
    gaps = np.diff(ordered)
    is_distinct = gaps > get_rounding_tolerance(ordered)
    if not gaps[~is_distinct].any():
        return values
    distinct = ordered[np.r_[True, is_distinct]]
    return distinct[np.searchsorted(distinct, values, side="right") - 1]


def split_by_quantiles(values: Array, count: int) -> Array:
    """Return codes from 0 to ``count - 1``, by the midrank of each of the `values`."""
    _, inverse, sizes = np.unique(merge_near_ties(values), return_inverse=True, return_counts=True)
    return ((2 * sizes.cumsum() - sizes) * count // (2 * len(values)))[inverse]


def apply_contrasts(values: Array, contrasts: Array) -> Array:
    """Return ``values @ contrasts.T``, where a NaN propagates only through nonzero contrasts."""
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values @ contrasts.T
    uses_missing = is_missing.astype(np.float32) @ (contrasts != 0).T.astype(np.float32) > 0
    return np.where(uses_missing, np.nan, np.where(is_missing, 0, values) @ contrasts.T)


def factor_covariance(covariance: Array) -> Array:
    """Return a square R with R'R = `covariance`, which may be singular or have NaN variances."""
    scale = np.sqrt(np.diag(covariance))
    known = np.flatnonzero(scale > 0)
    correlation = covariance[np.ix_(known, known)] / np.outer(scale[known], scale[known])
    factor = np.zeros_like(covariance, dtype=float)
    factor[np.ix_(known, known)] = _factor_correlation(correlation)
    return factor * scale


def _factor_correlation(correlation: Array) -> Array:
    if len(correlation) >= _MIN_CHOLESKY_SIZE:
        with suppress(np.linalg.LinAlgError):  # the matrix is singular
            return np.linalg.cholesky(correlation).T
    # The symmetric square root does not depend on the order of the estimates, nor on the order or
    # the signs of the eigenvectors.
    eigenvalues, vectors = np.linalg.eigh(correlation)
    return (vectors * np.sqrt(eigenvalues.clip(0))) @ vectors.T


def rearrange_quantiles(quantiles: Array) -> Array:
    """Sort each row of (rows, levels) `quantiles`, leaving each NaN at its index."""
    ordered = np.sort(quantiles, axis=1)
    result = np.full_like(quantiles, np.nan)
    result[~np.isnan(quantiles)] = ordered[~np.isnan(ordered)]
    return result
