"""A design matrix that stores the indicators of one factor as a code in each row."""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array


class Indicators(NamedTuple):
    """The columns from `start` to `stop`, of which at most one is nonzero in a row, and is one."""

    start: int
    stop: int
    codes: Array  # each row's nonzero column, or -1; empty if there are no such columns

    @classmethod
    def create_empty(cls) -> Indicators:
        """Return the indicators of a dense matrix."""
        return cls(0, 0, np.empty(0, np.int64))


class Columns(NamedTuple):
    """A transposed design matrix. Its dense column k is column ``k + gap * (k >= start)``."""

    values: Array  # (p - gap, n), without the gap = stop - start indicators
    indicators: Indicators


@compiled
def add_product(columns: Columns, vector: Array, factor: float, total: Array) -> None:
    """Add `factor` times each row's product with `vector` to `total`."""
    values, (start, stop, codes) = columns
    gap, dense_count, row_count = stop - start, len(values), len(total)
    for k0 in range(0, dense_count, 4):  # unrolled, to load and store `total` less often
        last = dense_count - 1
        k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
        e0 = factor * vector[k0 + gap * (k0 >= start)]
        e1 = factor * vector[k1 + gap * (k1 >= start)] if k1 > k0 else 0.0
        e2 = factor * vector[k2 + gap * (k2 >= start)] if k2 > k1 else 0.0
        e3 = factor * vector[k3 + gap * (k3 >= start)] if k3 > k2 else 0.0
        for i in range(row_count if e0 or e1 or e2 or e3 else 0):
            total[i] += (
                e0 * values[k0, i] + e1 * values[k1, i] + e2 * values[k2, i] + e3 * values[k3, i]
            )
    for i in range(len(codes)):
        if codes[i] >= 0:
            total[i] += factor * vector[np.uint64(codes[i])]


@compiled
def fill_column_products(columns: Columns, weights: Array, count: int, products: Array) -> None:
    """Write the products of `weights` with the first `count` dense columns and the indicators."""
    values, (start, stop, codes) = columns
    for k in range(count):
        total = 0.0
        for i in range(values.shape[1]):
            total += values[k, i] * weights[i]
        products[k + (stop - start) * (k >= start)] = total
    for j in range(start, stop):
        products[j] = 0.0
    for i in range(len(codes)):
        if codes[i] >= 0:
            products[np.uint64(codes[i])] += weights[i]


@compiled
def fill_row(columns: Columns, i: int, row: Array) -> None:
    """Write all p elements of row `i`."""
    values, (start, stop, codes) = columns
    for k in range(len(values)):
        row[k + (stop - start) * (k >= start)] = values[k, i]
    for j in range(start, stop):
        row[np.uint64(j)] = codes[i] == j


@compiled
def take_rows(columns: Columns, rows: Array) -> Columns:
    """Return a copy of the `rows`."""
    values, (start, stop, codes) = columns
    new_values = np.empty((len(values), len(rows)))
    new_codes = np.empty(len(rows) if stop else 0, np.int64)
    for k in range(len(values)):
        for i in range(len(rows)):
            new_values[k, i] = values[k, np.uint64(rows[i])]
    for i in range(len(new_codes)):
        new_codes[i] = codes[np.uint64(rows[i])]
    return Columns(new_values, Indicators(start, stop, new_codes))
