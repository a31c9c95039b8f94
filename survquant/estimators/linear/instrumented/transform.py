"""The scale on which an endogenous variable w has linear conditional quantiles.

The rank F(w | r) is the same for any increasing function of w. If w is a nonlinear function of its
index plus the shock, its own quantiles are not linear in r, but those of its normal scores can be.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.data.clusters import list_dimensions
from survquant.data.sample import Sample
from survquant.inference.clusters import sum_by_cluster

_KNOT_COUNT = 50  # heuristic: about eight knots in each standard deviation
_INDEX_POWERS = (2, 3)  # those of Ramsey's (1969) RESET test
# The 20% critical value of `compute_misfit`, for two powers and two moments. The size is a
# heuristic: a false rejection costs only time, and a missed one biases the estimate.
MAX_MISFIT = float(special.chdtri(2 * len(_INDEX_POWERS), 0.2))


class ScoreTransform(NamedTuple):
    """A piecewise linear map from a variable to the normal scores of its marginal ranks."""

    values: Array  # the knots; empty for the identity
    scores: Array

    @classmethod
    def from_values(cls, values: Array, weights: Array) -> Self:
        """Place the knots at equally spaced scores. Tied values have their mean rank."""
        distinct, codes = np.unique(values, return_inverse=True)
        masses = np.bincount(codes, weights) / weights.sum()
        scores = special.ndtri((np.cumsum(masses) - masses / 2).clip(1e-12, 1 - 1e-12))
        targets = np.linspace(scores[0], scores[-1], _KNOT_COUNT)
        indices = np.unique(np.interp(targets, scores, np.arange(len(scores))).round().astype(int))
        return cls(distinct[indices], scores[indices])

    @property
    def is_identity(self) -> bool:
        """Whether `convert_values` returns its argument."""
        return not len(self.values)

    def convert_values(self, values: Array) -> Array:
        """Return the transformed `values`."""
        return values if self.is_identity else np.interp(values, self.values, self.scores)


IDENTITY = ScoreTransform(np.empty(0), np.empty(0))


def compute_misfit(sample: Sample, whitened: Array, scores: Array) -> float:
    """Return a chi-squared statistic for the dependence of conditional `scores` on the index.

    Correct scores are independent of the `whitened` regressors of the first stage's `sample`. This
    regresses them and their squares on powers of the least squares fit, net of the regressors.
    """
    root_weights = np.sqrt(sample.weights / sample.nobs)[:, None]
    basis = whitened * root_weights

    def project_columns(columns: Array) -> Array:
        return np.linalg.lstsq(basis.T @ basis, basis.T @ (columns * root_weights))[0]

    def standardize_columns(columns: Array) -> Array:
        return np.asarray((columns - columns.mean(axis=0)) / columns.std(axis=0).clip(1e-300))

    index = standardize_columns(whitened @ project_columns(sample.endog[:, None]))
    columns = standardize_columns(np.c_[index**_INDEX_POWERS, scores, scores**2])
    powers, moments = np.hsplit(columns * root_weights - basis @ project_columns(columns), 2)
    # The ridge omits a power that the regressors span, as they do with one binary instrument.
    gram = powers.T @ powers + 1e-9 * np.eye(len(_INDEX_POWERS))
    products = powers.T @ moments
    statistic = sample.effective_nobs * (products * np.linalg.solve(gram, products)).sum()
    terms = (powers[:, :, None] * moments[:, None]).reshape(sample.nobs, -1)
    terms -= terms.mean(axis=0)
    design_effects = [
        (sum_by_cluster(terms, codes) ** 2).sum() / max((terms**2).sum(), 1e-300)
        for codes in list_dimensions(sample.groups)
    ]
    return float(statistic / max([1, *design_effects]))
