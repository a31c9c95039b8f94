"""The control variables of endogenous regressors w, given the first stage's regressors r.

Each w has two. One is its least squares residual. The other is Chernozhukov, Fernandez-Val and
Kowalski's (2015) normal score of the rank F(w | r), net of its projection on r and the residuals.

The rank alone would not do. It is nonlinear in w and r, so skewness, or noise in the fitted
quantiles, would identify the coefficient of w without any instrument. Given the residual, w varies
only through the instruments.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.distributions import compute_normal_density
from survquant.core.typing import Array
from survquant.estimators.linear.instrumented.transform import ScoreTransform

# Five levels suffice because the interpolated scores are calibrated to a normal distribution. That
# is exact in a location-scale model with any distribution of errors.
FIRST_STAGE_LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_LEVEL_SCORES = special.ndtri(FIRST_STAGE_LEVELS)
_KNOT_COUNT = 25  # heuristic: about four knots of the calibration in each standard deviation
# Heuristic: where fitted quantiles cross, their distance is this fraction of its mean.
_MIN_RELATIVE_SPACING = 0.1


class RankFunction(NamedTuple):
    """The normal score of one variable's conditional rank."""

    coefficients: Array  # (levels, terms) of its quantile regressions
    min_spacings: Array  # between consecutive fitted quantiles
    knots: Array  # (2, knots): quantiles of the interpolated scores, and their normal scores

    @classmethod
    def from_quantiles(
        cls, coefficients: Array, exog: Array, values: Array, weights: Array
    ) -> RankFunction:
        """Calibrate the scores of `values`, so that they are standard normal under `weights`."""
        spacings = np.abs(np.diff(coefficients @ (weights @ exog) / weights.sum()))
        function = cls(coefficients, _MIN_RELATIVE_SPACING * spacings.clip(1e-300), np.empty(0))
        scores = function._interpolate_scores(exog, values)
        order = np.argsort(scores)
        order = order[weights[order] > 0]
        ranks = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
        targets = special.ndtri(0.5 / len(values)) * np.linspace(1, -1, _KNOT_COUNT)
        quantiles = np.interp(special.ndtr(targets), ranks, scores[order])
        return function._replace(knots=np.array([quantiles, targets]))

    def compute_scores(self, exog: Array, values: Array) -> Array:
        """Return the normal score of each row."""
        return np.interp(self._interpolate_scores(exog, values), *self.knots)

    def compute_gradients(self, exog: Array, values: Array) -> tuple[Array, Array]:
        """Return the scores' derivatives with respect to the fitted quantiles and to the knots.

        They are (levels, rows) and (knots, rows). A knot moves on the scale of the normal scores.
        """
        scores = self.compute_scores(exog, values)
        segments = np.searchsorted(_LEVEL_SCORES[1:-1], scores)
        rows = np.arange(len(scores))
        spacings = np.diff(self._fit_quantiles(exog), axis=0)[segments, rows]
        gradients = np.zeros((len(_LEVEL_SCORES), len(rows)))
        gradients[segments, rows] = (scores - _LEVEL_SCORES[segments + 1]) / spacings
        gradients[segments + 1, rows] = (_LEVEL_SCORES[segments] - scores) / spacings
        targets = self.knots[1]
        distances = np.abs(scores - targets[:, None]) / (targets[1] - targets[0])
        return gradients, np.minimum(distances - 1, 0)

    def compute_knot_influence(self, exog: Array, values: Array) -> Array:
        """Return the (knots, rows) influence of sample quantiles, with fixed `coefficients`."""
        quantiles, targets = self.knots[:, :, None]
        is_below = self._interpolate_scores(exog, values) <= quantiles
        return (special.ndtr(targets) - is_below) / compute_normal_density(targets)

    def _fit_quantiles(self, exog: Array) -> Array:
        """Return (levels, rows) quantiles, which increase strictly in both directions."""
        quantiles = self.coefficients @ exog.T
        median_index = len(quantiles) // 2
        for k in range(median_index, len(quantiles) - 1):
            quantiles[k + 1] = np.maximum(quantiles[k + 1], quantiles[k] + self.min_spacings[k])
        for k in reversed(range(median_index)):
            quantiles[k] = np.minimum(quantiles[k], quantiles[k + 1] - self.min_spacings[k])
        return quantiles

    def _interpolate_scores(self, exog: Array, values: Array) -> Array:
        """Interpolate the levels' scores between the fitted quantiles, and extrapolate beyond."""
        quantiles = self._fit_quantiles(exog)
        segments = (quantiles[1:-1] < values).sum(axis=0)
        lower, upper = np.take_along_axis(quantiles, np.array([segments, segments + 1]), axis=0)
        fractions = (values - lower) / (upper - lower)
        return _LEVEL_SCORES[segments] + fractions * np.diff(_LEVEL_SCORES)[segments]


class ControlFunction(NamedTuple):
    """The map from the first stage's regressors and the endogenous variables to the controls."""

    mean_coefficients: Array  # (terms, variables)
    transforms: list[ScoreTransform]
    rank_functions: list[RankFunction]  # of the transformed variables
    projection: Array  # (terms + variables, variables): of the scores on r and the residuals

    @classmethod
    def from_quantiles(
        cls,
        quantile_coefficients: Array,
        transforms: list[ScoreTransform],
        exog: Array,
        endogenous: Array,
        weights: Array,
        whitening_matrix: Array,
    ) -> ControlFunction:
        """Fit what remains, given the (variables, levels, terms) fit to the transformed values."""
        transformed = _transform_variables(transforms, endogenous)
        rank_functions = [
            RankFunction.from_quantiles(coefficients, exog, values, weights)
            for coefficients, values in zip(quantile_coefficients, transformed, strict=True)
        ]
        responses = np.c_[endogenous, _compute_scores(rank_functions, exog, transformed)]
        whitened = exog @ whitening_matrix
        coefficients = whitening_matrix @ _solve_least_squares(whitened, responses, weights)
        residuals, score_residuals = np.hsplit(responses - exog @ coefficients, 2)
        scales = residuals.std(axis=0).clip(1e-300)
        slopes = _solve_least_squares(residuals / scales, score_residuals, weights)
        mean_coefficients, score_coefficients = np.hsplit(coefficients, 2)
        projection = np.r_[score_coefficients, slopes / scales[:, None]]
        return cls(mean_coefficients, transforms, rank_functions, projection)

    def compute_controls(self, exog: Array, endogenous: Array) -> Array:
        """Return the residual of each variable, followed by the net score of each."""
        residuals = endogenous - exog @ self.mean_coefficients
        term_count = exog.shape[1]
        projected = exog @ self.projection[:term_count] + residuals @ self.projection[term_count:]
        transformed = _transform_variables(self.transforms, endogenous)
        return np.c_[residuals, _compute_scores(self.rank_functions, exog, transformed) - projected]


def _transform_variables(transforms: list[ScoreTransform], endogenous: Array) -> list[Array]:
    return list(map(ScoreTransform.convert_values, transforms, endogenous.T, strict=True))


def _compute_scores(functions: list[RankFunction], exog: Array, variables: list[Array]) -> Array:
    pairs = zip(functions, variables, strict=True)
    return np.column_stack([function.compute_scores(exog, values) for function, values in pairs])


def _solve_least_squares(exog: Array, responses: Array, weights: Array) -> Array:
    """Solve the normal equations. A bootstrap draw without some category makes them singular."""
    weighted = exog.T * weights
    return np.linalg.lstsq(weighted @ exog, weighted @ responses, rcond=1e-12)[0]
