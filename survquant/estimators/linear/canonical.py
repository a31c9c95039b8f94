"""Sets of linear combinations of the coefficients, which do not depend on the parametrization."""

from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array


class CanonicalBasis(NamedTuple):
    """Whitened directions in which two Gram matrices are both diagonal.

    For a factor, each direction changes the quantile of one category, under any coding.
    """

    directions: Array  # columns v_k, which are orthonormal under the second matrix
    eigenvalues: Array  # v_k' A v_k for the first matrix A

    @classmethod
    def from_grams(cls, first: Array, second: Array) -> CanonicalBasis:
        """Solve the generalized eigenvalue problem. `second` is positive definite."""
        inverse_root = np.linalg.inv(np.linalg.cholesky(second))
        eigenvalues, vectors = np.linalg.eigh(inverse_root @ first @ inverse_root.T)
        return cls(inverse_root.T @ vectors, eigenvalues)


def is_affected(discriminant: Array, whitened_contrasts: Array) -> Array:
    """Return whether each contrast has a positive quadratic form under `discriminant`.

    A discriminant is the covariance from some directions minus a multiple of that from the
    others, so the sign says whether those directions account for a fraction of the variance.
    """
    return np.einsum("ij,ij->i", whitened_contrasts @ discriminant, whitened_contrasts) > 0
