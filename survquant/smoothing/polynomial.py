"""The polynomial that is fitted in a window, and weighted least squares on its columns.

Its variables are the continuous covariates' offsets from the center, and then the dummies.
"""

from collections.abc import Iterable
from itertools import combinations_with_replacement
from math import perm
from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.solvers.columns import Columns, Indicators, add_product, fill_column_products

type Monomial = tuple[int, ...]  # sorted variable indices, each repeated as often as its power

MAX_COEFFICIENTS = 300  # heuristic: a window's cost is cubic in their number
# Heuristic bounds on rounding error: in a column's residual sum of squares, relative to its total,
# and in a solve.
_DEPENDENCE_TOLERANCE = 1e-10
_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-9


def list_monomials(variable_count: int, degree: int) -> list[Monomial]:
    """Return the monomials of exactly `degree`."""
    return list(combinations_with_replacement(range(variable_count), degree))


class Polynomial(NamedTuple):
    """Monomials, each the product of an earlier one and a variable. The first is the constant."""

    parents: Array
    variables: Array
    powers: Array  # (monomials, variables)
    is_required: Array  # False if the coefficient counts as zero where it is not estimable

    @classmethod
    def from_monomials(cls, monomials: Iterable[Monomial], variable_count: int) -> Polynomial:
        """Order cross terms last, so that a rank-deficient window drops them first."""
        terms = sorted(monomials, key=lambda term: (len(set(term)) > 1, len(term), term))
        indices = {term: k for k, term in enumerate(terms)}
        powers = np.zeros((len(terms), variable_count), np.int64)
        for term_powers, term in zip(powers, terms, strict=True):
            for j in term:
                term_powers[j] += 1
        return cls(
            parents=np.array([indices[term[:-1]] for term in terms]),
            variables=np.array([term[-1] if term else 0 for term in terms]),
            powers=powers,
            is_required=np.array([len(term) <= 1 for term in terms]),
        )

    def add_powers(self, variable: int, degree: int) -> Polynomial:
        """Return a copy that has the powers of `variable` up to `degree`."""
        variables = np.arange(self.powers.shape[1])
        monomials = {tuple(np.repeat(variables, powers).tolist()) for powers in self.powers}
        monomials |= {(variable,) * power for power in range(degree + 1)}
        return self.from_monomials(monomials, len(variables))

    def require_order(self, order: int) -> Polynomial:
        """Return a copy that requires each variable's powers up to `order`."""
        is_univariate = (self.powers > 0).sum(axis=1) <= 1
        return self._replace(is_required=is_univariate & (self.powers.sum(axis=1) <= order))

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.parents)

    @property
    def degree(self) -> int:
        """The highest power."""
        return int(self.powers.max(initial=0))

    def evaluate_monomials(self, points: Array, centers: Array) -> Array:
        """Return the (points, size) monomials of each point around its row of `centers`."""
        offsets = points.T.copy()
        offsets[: centers.shape[1]] -= centers.T
        columns = np.ones((self.size, len(points)))
        for k in range(1, self.size):
            np.multiply(columns[self.parents[k]], offsets[self.variables[k]], out=columns[k])
        return columns.T

    def build_derivative_matrix(self, variable: int, order: int = 1) -> Array:
        """Return D such that ``monomials @ D`` are their derivatives; for a dummy, contrasts."""
        matrix = np.zeros((self.size, self.size))
        for k in np.flatnonzero(self.powers[:, variable] >= order):
            powers = self.powers[k].copy()
            powers[variable] -= order
            index = (self.powers == powers).all(axis=1).argmax()
            matrix[index, k] = perm(self.powers[k, variable], order)
        return matrix


@compiled
def build_window_design(
    variables: Array,
    indices: Array,
    center: Array,
    half_widths: Array,
    polynomial: Polynomial,
    indicators: Indicators,
    buffer: Array,
) -> tuple[Columns, Array]:
    """Return the monomials of offsets in half-widths, and each one's divisor.

    The codes of `indicators` are those of all the rows.
    """
    start, stop, all_codes = indicators
    size, count, gap = len(polynomial.parents), len(indices), stop - start
    columns, divisors = buffer[: (size - gap) * count].reshape(size - gap, count), np.empty(size)
    divisors[0] = 1.0
    for i in range(count):
        columns[0, i] = 1.0
    codes = np.empty(count if stop else 0, np.int64)
    for i in range(len(codes)):
        codes[i] = all_codes[np.uint64(indices[i])]
    for term in range(1, size):
        parent, j = polynomial.parents[term], polynomial.variables[term]
        origin, half_width = (center[j], half_widths[j]) if j < len(center) else (0.0, 1.0)
        divisors[term] = divisors[parent] * half_width
        if start <= term < stop:
            continue
        k, parent_k = term - gap * (term >= stop), parent - gap * (parent >= stop)
        if parent and j < len(center):  # column 1 + j is that covariate's linear term
            _multiply_columns(columns[parent_k], columns[1 + j], columns[k])
            continue
        for i in range(count):
            factor = codes[i] == parent if start <= parent < stop else columns[parent_k, i]
            columns[k, i] = factor * (variables[j, np.uint64(indices[i])] - origin) / half_width
    return Columns(columns, Indicators(start, stop, codes)), divisors


@compiled
def _multiply_columns(first: Array, second: Array, product: Array) -> None:
    for i in range(len(product)):
        product[i] = first[i] * second[i]


@compiled
def factorize_gram(columns: Columns, weights: Array, buffer: Array, cholesky: Array) -> None:
    """Write the weighted Gram matrix's lower `cholesky` factor; a dependent column's pivot is 0."""
    values, (start, stop, _) = columns
    count = values.shape[1]
    for j in range(len(cholesky)):
        if start <= j < stop:  # by symmetry; the first column is the constant
            for k in range(j + 1):
                cholesky[j, k] = cholesky[k, j] if k < start else cholesky[0, j] * (k == j)
        else:
            dense_index = j - (stop - start) * (j >= stop)
            _multiply_columns(values[dense_index], weights, buffer[:count])
            fill_column_products(columns, buffer[:count], dense_index + 1, cholesky[j])
        for k in range(j + 1):
            remainder = product = cholesky[j, k]
            for i in range(k):
                remainder -= cholesky[j, i] * cholesky[k, i]
            if k < j:
                cholesky[j, k] = remainder / cholesky[k, k] if cholesky[k, k] > 0 else 0.0
            else:
                is_independent = remainder > _DEPENDENCE_TOLERANCE * product
                cholesky[j, j] = np.sqrt(remainder) if is_independent else 0.0


@compiled
def solve_forward(cholesky: Array, is_required: Array, vector: Array) -> bool:
    """Solve L z = `vector` in place; return whether that linear combination is estimable."""
    is_estimable = True
    for j in range(len(vector)):
        remainder, magnitude = vector[j], abs(vector[j])
        for k in range(j):
            remainder -= cholesky[j, k] * vector[k]
            magnitude += abs(cholesky[j, k] * vector[k])
        if cholesky[j, j] > 0:
            vector[j] = remainder / cholesky[j, j]
        else:
            vector[j] = 0.0
            tolerance = _RELATIVE_TOLERANCE * magnitude + _ABSOLUTE_TOLERANCE
            is_estimable &= not is_required[j] or abs(remainder) <= tolerance
    return is_estimable


@compiled
def solve_backward(cholesky: Array, vector: Array) -> None:
    """Solve L'z = `vector` in place, with zero for a dependent column."""
    for j in range(len(vector) - 1, -1, -1):
        vector[j] = coefficient = vector[j] / cholesky[j, j] if cholesky[j, j] > 0 else 0.0
        for k in range(j):
            vector[k] -= cholesky[j, k] * coefficient


@compiled
def fill_equivalent_kernel(columns: Columns, cholesky: Array, vector: Array, kernel: Array) -> None:
    """Write l' (L L')^-1 x_i for each row i, given `vector` = L^-1 l, which is overwritten."""
    count = columns.values.shape[1]
    solve_backward(cholesky, vector)
    for i in range(count):
        kernel[i] = 0.0
    add_product(columns, vector, 1.0, kernel[:count])
