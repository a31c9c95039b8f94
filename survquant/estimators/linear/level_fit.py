"""The fitted quantile at one level, and the effective number of events that support it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.arrays import compute_cross_product, iter_row_blocks
from survquant.core.typing import Array
from survquant.data.sample import Sample

# Effective events above the fitted quantile. A coefficient needs one, less an allowance for
# smoothing, to be identified; below three it gets a warning (docs/methods/identification.md).
MIN_EFFECTIVE_EVENTS = 0.9
WARNING_EFFECTIVE_EVENTS = 3
_SUFFICIENT_DF_EVENTS = 30  # beyond this count, Student's t is close to the normal distribution
_PILOT_SIZE = 4000  # heuristic: rows from which the number near the quantile is predicted
_MIN_CERTAIN_RESIDUAL = 1.3  # in kernel widths: the standard normal's 0.9 quantile
_MIN_FRACTION = 1e-4  # rows with a smaller fraction above the quantile are skipped
_RIDGE = 1e-6  # far below the information of one row, which is about one in whitened coordinates


class LevelFit(NamedTuple):
    """A fitted linear quantile of a right-censored sample."""

    sample: Sample
    whitening_matrix: Array
    level: float
    coefficients: Array
    kernel_width: float  # the standard deviation of the smoothing kernel

    def compute_residuals(self, rows: slice = slice(None)) -> Array:
        """Return the residuals in kernel widths."""
        fitted = self.sample.exog[rows] @ self.coefficients
        return (self.sample.endog[rows] - fitted) / self.kernel_width

    def compute_changes(self, direction: Array) -> Array:
        """Return the change in each row's fitted value along a whitened `direction`."""
        return self.sample.exog @ (self.whitening_matrix @ direction)

    def count_events_above(
        self, contrasts: Array | None = None, sufficient_count: float = WARNING_EFFECTIVE_EVENTS
    ) -> Array:
        """Return the effective events above the quantile for each whitened row of `contrasts`.

        The default contrasts are the coefficients. Counts above `sufficient_count` are approximate.
        """
        contrasts = self.whitening_matrix if contrasts is None else contrasts
        subsample_size = 5 * len(self.whitening_matrix) + 60 * int(sufficient_count)
        stride = 1 + int((1 - self.level) * self.sample.nobs) // subsample_size

        def count_events(compute_fractions: Callable[[Array], Array]) -> Array:
            def weigh_rows(residuals: Array, weights: Array) -> tuple[Array, Array]:
                return compute_fractions(residuals), np.ones(len(residuals))

            return self._count_events(contrasts, weigh_rows, stride, sufficient_count)

        counts = count_events(special.ndtr)
        if counts.min() >= sufficient_count:
            return counts
        # One row of high leverage at the quantile lowers the count, but is not a lack of events.
        certain_counts = count_events(lambda residuals: 1.0 * (residuals > _MIN_CERTAIN_RESIDUAL))
        is_sufficient = certain_counts >= WARNING_EFFECTIVE_EVENTS
        return np.where(is_sufficient, np.maximum(counts, certain_counts), counts)

    def count_events_near(self, density_width: float) -> Array:
        """Return each coefficient's effective events in the density estimate at the quantile."""
        width = density_width / self.kernel_width

        def weigh_rows(residuals: Array, weights: Array) -> tuple[Array, Array]:
            kernel = np.exp(-((residuals / width) ** 2) / 4)
            return 1.0 * (kernel > 0.01), kernel * weights

        pilot_stride = 1 + self.sample.nobs // _PILOT_SIZE
        pilot = self.compute_residuals(slice(None, None, pilot_stride))
        expected_count = pilot_stride * np.count_nonzero(np.abs(pilot) < 2 * width)
        subsample_size = 3 * len(self.whitening_matrix) + 15 * _SUFFICIENT_DF_EVENTS
        stride = 1 + int(expected_count) // subsample_size
        return self._count_events(self.whitening_matrix, weigh_rows, stride, _SUFFICIENT_DF_EVENTS)

    def compute_gram(self, rows: Array, weights: Array, ridge: float = _RIDGE) -> Array:
        """Return the whitened Gram matrix of some rows."""
        return _compute_gram(self.sample.exog, rows, weights, self.whitening_matrix, ridge)

    def compute_gram_above(self, is_included: Array, ridge: float = _RIDGE) -> Array:
        """Return the whitened Gram matrix of the included rows that are above the quantile."""
        fractions = special.ndtr(self.compute_residuals()) * is_included
        rows = np.flatnonzero(fractions > _MIN_FRACTION)
        return self.compute_gram(rows, fractions[rows], ridge)

    def compute_leverage_gram(self) -> Array:
        """Return the Gram matrix under leverage weights, which count a category as one row."""
        gram = _RIDGE * np.eye(len(self.whitening_matrix))
        for rows in iter_row_blocks(self.sample.nobs):
            whitened = self.sample.exog[rows] @ self.whitening_matrix
            leverage = np.einsum("ij,ij->i", whitened, whitened) / self.sample.nobs
            leverage /= np.maximum(leverage, 1) ** 2  # it exceeds one in downweighted outliers
            gram += whitened.T * leverage @ whitened
        return gram

    def _count_events(
        self,
        contrasts: Array,
        weigh_rows: Callable[[Array, Array], tuple[Array, Array]],
        subsample_stride: int,
        sufficient_count: float,
    ) -> Array:
        """Count effective events, with the fractions and weights that `weigh_rows` returns."""
        sample = self.sample
        # If a subsample already has a sufficient count, the other rows need not be read.
        for stride in (subsample_stride, 1):
            rows = slice(None, None, stride)
            fractions, weights = weigh_rows(self.compute_residuals(rows), sample.weights[rows])
            events = np.flatnonzero(fractions * sample.status[rows] > _MIN_FRACTION)
            counts = _count_effective_events(
                sample.exog[rows],
                events,
                fractions[events],
                weights[events],
                self.whitening_matrix,
                contrasts,
            )
            if stride == 1 or counts.min() >= sufficient_count:
                break
        return counts * stride


def _count_effective_events(
    exog: Array,
    rows: Array,
    fractions: Array,
    weights: Array,
    whitening_matrix: Array,
    contrasts: Array,
) -> Array:
    """Return the number of equally informative events that `rows` equal, for each contrast.

    With l_i the weight of row i in a least squares estimate of the contrast from these rows,
    this is Kish's count ``sum(l ** 2) ** 2 / sum(l ** 4)`` times the rows' harmonic mean fraction.
    It is zero for a contrast that the rows do not determine.
    """
    row_weights = fractions * weights
    gram = _compute_gram(exog, rows, row_weights, whitening_matrix)
    solved = np.linalg.solve(gram, contrasts.T / np.abs(contrasts).max(axis=1))
    loadings = whitening_matrix @ solved
    second_moment = 0.0
    fourth_moment = 1e-300
    inflated_moment = _RIDGE * (solved * solved).sum(axis=0)
    for block in iter_row_blocks(len(rows)):
        squares = (exog[rows[block]] @ loadings * row_weights[block, None]) ** 2
        second_moment += squares.sum(axis=0)
        fourth_moment += np.einsum("ij,ij->j", squares, squares)
        inflated_moment += 1 / fractions[block] @ squares
    return second_moment**3 / fourth_moment / inflated_moment


def _compute_gram(
    exog: Array, rows: Array, weights: Array, whitening_matrix: Array, ridge: float = _RIDGE
) -> Array:
    gram = ridge * np.eye(len(whitening_matrix))
    for block in iter_row_blocks(len(rows)):
        scaled = exog[rows[block]] @ whitening_matrix * np.sqrt(weights[block, None])
        gram += compute_cross_product(scaled.T)
    return gram
