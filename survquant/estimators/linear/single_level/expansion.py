"""The first stage's sample: the user's columns, and splines of the continuous ones."""

import math
from dataclasses import replace

import numpy as np

from survquant.core.arrays import is_continuous
from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.data.arrays import ArrayDesign
from survquant.data.censoring import RightCensoring
from survquant.data.design import DESIGN_COPY_COUNT
from survquant.data.sample import Sample
from survquant.estimators.linear.design_weights import Whitening
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator

# Heuristics that bound the first stage's variance and its cost.
_MIN_EVENTS_PER_COLUMN = 10
_MAX_EXCESS_COLUMNS = 30  # added columns beyond one for each of the user's
_FULL_SPLINE_COUNT = 5  # of the variables with the most evidence of nonlinearity
_TAIL_PROBABILITY = 0.005  # a spline is linear beyond, so that outliers do not determine it
_CENTRAL_LEVELS = (0.05, 0.95)
_OUTLIER_MULTIPLE = 20  # heuristic: of the range between those quantiles
_MIN_EIGENVALUE = 1e-6  # of standardized columns; a smaller one is collinearity


def clip_outliers(sample: Sample) -> Sample:
    """Return `sample` with extreme residuals shortened, which changes no quantile.

    A spline diverges to a multiple of the outcome's range, which must stay within single precision.
    """
    low, high = np.quantile(sample.endog, _CENTRAL_LEVELS)
    margin = _OUTLIER_MULTIPLE * (high - low)
    if sample.status.all() or not 0 < 2 * margin < np.ptp(sample.endog):
        return sample
    uncensored = replace(sample, censoring=RightCensoring(sample.endog, np.ones(sample.nobs, bool)))
    median = sample.exog @ SmoothedEstimator().fit_prepared(uncensored, np.array([0.5])).solution[0]
    clipped = sample.endog.clip(median - margin, median + margin)
    return replace(sample, censoring=replace(sample.censoring, recorded=clipped))


def expand_sample(sample: Sample, whitening: Whitening) -> Sample:
    """Return `sample` with added columns, which are orthogonal to its own."""
    if sample.status.all():
        return sample
    row_count, column_count = sample.exog.shape
    event_count = sample.effective_nobs * float(sample.weights @ sample.status) / row_count
    budget = int(min(event_count / _MIN_EVENTS_PER_COLUMN, column_count + _MAX_EXCESS_COLUMNS))
    budget = min(budget, np.count_nonzero(sample.status) - column_count - 1)
    if budget < 0:
        return sample
    validate_memory(
        DESIGN_COPY_COUNT * row_count * (column_count + budget),
        'The first stage of method="single-level"',
        'Use fewer rows, or method="smooth".',
    )
    weights = whitening.reweight(sample).weights / row_count

    def project(values: Array) -> Array:
        """Return the least squares fit of each row of `values` on the sample's columns."""
        whitened = values * weights @ sample.exog @ whitening.matrix
        return whitened @ whitening.matrix.T @ sample.exog.T

    outcome = sample.endog - weights @ sample.endog
    location = project(outcome)
    deviations = np.abs(outcome - location)
    spread = project(deviations)
    variables = [column for column in sample.exog.T if is_continuous(column)]
    if column_count > 2:  # otherwise these indices are multiples of the only covariate
        indices = [_standardize(location, weights), _standardize(spread, weights)]
        variables += [*indices, indices[0] + indices[1]]  # the last one's square has their product
    # The error of a quadratic spline falls as the cube of its pieces, so faster than n ** -0.5.
    max_piece_count = math.ceil(event_count**0.2 / 2)
    if len(variables) * max_piece_count > budget:
        excess = deviations - spread
        variables.sort(key=lambda values: -_measure_nonlinearity(values, excess, weights))
    piece_counts = _allocate_pieces(len(variables), max_piece_count, budget)
    added = np.ones((1 + sum(piece_counts), row_count))  # the last is an intercept
    for values, basis in zip(
        variables, np.split(added, np.cumsum(piece_counts, dtype=int)), strict=False
    ):
        _fill_spline(values, basis)
    added /= np.sqrt(added**2 @ weights).clip(1e-300)[:, None]
    added -= project(added)
    eigenvalues, vectors = np.linalg.eigh(added * weights @ added.T)
    exog = np.c_[sample.exog, added.T @ vectors[:, eigenvalues > _MIN_EIGENVALUE]]
    names = tuple(f"x{j}" for j in range(exog.shape[1]))
    return replace(sample, exog=exog, design=ArrayDesign(names, sample.constant_index, 1.0))


def _standardize(values: Array, weights: Array) -> Array:
    centered = values - weights @ values
    return centered / (math.sqrt(weights @ centered**2) or 1.0)


def _measure_nonlinearity(values: Array, residuals: Array, weights: Array) -> float:
    """Return the larger covariance of `residuals` with a convex and an S-shaped transform."""
    standardized = _standardize(values, weights)
    covariances = []
    for transform in (np.abs(standardized), np.sign(standardized)):
        nonlinear = transform - weights @ (transform * standardized) * standardized
        covariances.append(abs(weights @ (residuals * _standardize(nonlinear, weights))))
    return max(covariances)


def _allocate_pieces(variable_count: int, max_piece_count: int, budget: int) -> list[int]:
    """Share `budget` among the variables, with `max_piece_count` for each of the first few."""
    counts = []
    for j in range(variable_count):
        share = max_piece_count if j < _FULL_SPLINE_COUNT else budget // (variable_count - j) or 1
        counts.append(min(share, max_piece_count, budget))
        budget -= counts[-1]
    return counts


def _fill_spline(values: Array, basis: Array) -> None:
    """Write a quadratic spline's `basis`, with knots at quantiles and with linear tails."""
    probabilities = np.linspace(_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY, len(basis) + 1)
    *knots, last = np.quantile(values, probabilities)
    for row, knot in zip(basis, knots, strict=True):
        distance = values - knot
        clipped = distance.clip(0, last - knot)
        row[:] = clipped * (2 * distance - clipped)
