"""The generated vector code, against NumPy."""

import numba
import numpy as np

from survquant.solvers.row_products import add_rows, allocate_matrix, find_nonzero, multiply_rows


@numba.njit
def run_all(matrix, rows, count, products, total, flags):
    multiply_rows(matrix, rows, count, matrix[0], products)
    add_rows(matrix, rows, count, products.astype(np.float64), total)
    return find_nonzero(flags, count, 100)


def test_every_remainder_of_rows_and_columns(rng):
    for count in range(26):
        matrix = allocate_matrix(40, 1 + count)
        matrix[:] = rng.standard_normal(matrix.shape)
        rows = rng.integers(40, size=count, dtype=np.uint32)
        products = np.full(count + 1, 7, np.float32)
        total = np.ones(matrix.shape[1])
        flags = rng.integers(2, size=32, dtype=np.uint32)
        expected_indices = 100 + np.flatnonzero(flags[:count])
        nonzero_count = run_all(matrix, rows, count, products, total, flags)
        np.testing.assert_allclose(products, np.r_[matrix[rows] @ matrix[0], 7], atol=1e-5)
        np.testing.assert_allclose(total, 1 + products[:-1].astype(float) @ matrix[rows])
        np.testing.assert_array_equal(flags[:nonzero_count], expected_indices)
