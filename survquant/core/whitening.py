"""Orthonormal coordinates for a design matrix, which remove its units and correlations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import compute_cross_product, split_rows
from survquant.core.text import format_list
from survquant.core.threads import map_blocks
from survquant.core.typing import Array

# A column is collinear if the earlier ones leave less than this fraction of its norm, as in R's lm.
COLLINEARITY_TOLERANCE = 1e-7
_MIN_CHOLESKY_PIVOT = 1e-3  # a Gram matrix with a smaller pivot has lost six digits, so QR is used
_CHOLESKY_RIDGE = 1e-11  # above rounding error, so that collinear columns factorize too
_MIN_EIGENVALUE = 1e-10  # of a correlation matrix; smaller ones are rounding error


class CollinearityError(ValueError):
    """A column of the design is a linear combination of others."""


class _ScaledGram(NamedTuple):
    """The weighted Gram matrix of ``(exog - center) / scale``, which is ``exog @ transform``."""

    matrix: Array
    transform: Array
    center: Array
    scale: Array


def _compute_scaled_gram(exog: Array, weights: Array, constant_index: int | None) -> _ScaledGram:
    row_count, column_count = exog.shape
    center = np.zeros(column_count)
    centering = np.eye(column_count)
    if constant_index is not None:
        # Any center in a column's range keeps a large mean out of the products; zero costs nothing.
        subsample = exog[:: 1 + row_count // 50]
        center = np.maximum(subsample.min(axis=0), np.minimum(subsample.max(axis=0), 0))
        center[constant_index] = 0
        centering[constant_index] -= center / exog[0, constant_index]
    is_weighted = weights.min() < weights.max()
    is_centered = center.any()

    def compute_block_gram(rows: slice) -> Array:
        block = exog[rows] - center if is_centered else exog[rows]
        block = block * np.sqrt(weights[rows, None]) if is_weighted else block
        return compute_cross_product(block.T)

    gram = np.asarray(sum(map_blocks(compute_block_gram, split_rows(exog)))) / row_count
    scale = np.sqrt(np.diagonal(gram))
    scale[scale == 0] = 1
    return _ScaledGram(gram / scale / scale[:, None], centering / scale, center, scale)


def compute_whitening_matrix(
    exog: Array, weights: Array, constant_index: int | None, names: Sequence[str]
) -> Array:
    """Return T such that ``exog @ T`` has an identity Gram matrix under mean-one `weights`.

    Raises a `CollinearityError` that names the columns if `exog` is rank deficient.
    """
    gram = _compute_scaled_gram(exog, weights, constant_index)
    gram.matrix.flat[:: exog.shape[1] + 1] += _CHOLESKY_RIDGE
    triangle = np.linalg.cholesky(gram.matrix).T
    if triangle.diagonal().min() < _MIN_CHOLESKY_PIVOT:
        scaled = (exog - gram.center) * np.sqrt(weights)[:, None] / gram.scale
        triangle = np.linalg.qr(scaled, mode="r") / np.sqrt(len(exog))
        _validate_full_rank(exog, triangle, names)
    return gram.transform @ np.linalg.inv(triangle)


def compute_pseudo_whitening_matrix(
    exog: Array, weights: Array, constant_index: int | None
) -> Array:
    """Return a whitening matrix, with a zero column for each dependent direction."""
    gram = _compute_scaled_gram(exog, weights, constant_index)
    eigenvalues, vectors = np.linalg.eigh(gram.matrix)
    is_independent = eigenvalues > _MIN_EIGENVALUE
    return gram.transform @ vectors * is_independent / np.sqrt(eigenvalues.clip(_MIN_EIGENVALUE))


def find_independent_columns(exog: Array) -> Array:
    """Return the indices of the columns that are not linear combinations of earlier ones."""
    triangle = np.linalg.qr(exog, mode="r")  # it has the same inner products, in fewer rows
    basis = np.zeros((0, len(triangle)))
    indices = []
    for j, column in enumerate(triangle.T):
        residual = column - basis.T @ (basis @ column)
        residual -= basis.T @ (basis @ residual)  # the second pass removes rounding error
        if (norm := np.linalg.norm(residual)) > COLLINEARITY_TOLERANCE * np.linalg.norm(column):
            basis = np.vstack([basis, residual / norm])
            indices.append(j)
    return np.array(indices, int)


def whiten(exog: Array, whitening_matrix: Array) -> Array:
    """Return ``(exog @ whitening_matrix).T`` in single precision."""
    whitened = np.empty((whitening_matrix.shape[1], len(exog)), np.float32)
    fill_whitened(exog, whitening_matrix, whitened.T)
    return whitened


def fill_whitened(exog: Array, whitening_matrix: Array, whitened: Array) -> None:
    """Write ``exog @ whitening_matrix`` to the float32 array `whitened`."""
    magnitudes = np.abs(whitening_matrix)
    largest = magnitudes.max(axis=1).tolist()
    is_representable = min(largest) > 1e-12 and max(largest) < 1e12
    # The product is twice as fast in single precision, which suffices unless its terms cancel.
    if is_representable and (np.abs(exog[:4]) @ magnitudes).max(initial=0) < 50:
        np.matmul(exog.astype(np.float32), whitening_matrix.astype(np.float32), out=whitened)
    else:
        whitened[:] = exog @ whitening_matrix


def _validate_full_rank(exog: Array, triangle: Array, names: Sequence[str]) -> None:
    for j in np.flatnonzero(np.abs(triangle.diagonal()) < COLLINEARITY_TOLERANCE).tolist():
        if np.ptp(exog[:, j]) <= 1e-14 * abs(exog[0, j]):
            raise CollinearityError(
                f"{names[j]} is constant ({exog[0, j]:g}) in the rows used. Remove that term; "
                "for an interaction of factors, merge the categories whose combination is empty."
            )
        is_involved = np.abs(np.linalg.solve(triangle[:j, :j], triangle[:j, j])) > 1e-5
        involved = [names[k] for k in np.flatnonzero(is_involved).tolist() if np.ptp(exog[:, k])]
        raise CollinearityError(
            f"{names[j]} is collinear with {format_list(involved or names[:j])}, so their effects "
            "are not identified. Remove one of them, or center a variable before taking its powers."
        )
