"""Estimates that exist but have no standard error: point masses, exact fits and extreme levels."""

import math
from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.estimators.linear.bandwidth import KERNEL_RADIUS, MIN_RESIDUAL_SCALE
from survquant.estimators.linear.canonical import CanonicalBasis
from survquant.estimators.linear.identification import LevelStatus
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.solvers.estimating_equation import TIE_TOLERANCE

# Heuristic: a smoothed quantile is at a point mass if one value has this much of its kernel weight.
_POINT_MASS_FRACTION = 0.6
# Heuristic: a combination has no standard error if this much of its variance is from point masses.
_MAX_DEGENERATE_VARIANCE = 0.02
_MIN_TIE_COUNT = 3
# Heuristic, in kernel widths. On a lattice the kernel is so wide that it also covers sloped fits.
_LATTICE_RADIUS = 0.25
# An exact fit interpolates as many rows as it has coefficients. Heuristic: the other rows cannot
# estimate the density if they are fewer than this, or fewer than half of the interpolated rows.
_MIN_RESIDUAL_COUNT = 3


class PointMasses(NamedTuple):
    """The directions in which ties determine a fitted quantile."""

    directions: Array  # whitened, (terms, directions)
    gram: Array  # of the events, with kernel weights; the directions are orthonormal under it
    diagnostic: Diagnostic

    def build_discriminant(self) -> Array:
        """Return the discriminant of the combinations that depend on these directions."""
        covariance = np.linalg.inv(self.gram)
        return self.directions @ self.directions.T - _MAX_DEGENERATE_VARIANCE * covariance

    def project(self, whitened: Array) -> Array:
        """Return the component in these directions of a change in the whitened coefficients."""
        weighted = self.directions.T @ self.gram
        return self.directions @ np.linalg.lstsq(weighted @ self.directions, weighted @ whitened)[0]


class _Candidate(NamedTuple):
    """A tie that may be a point mass at the fitted quantile."""

    is_tied: Array  # for each event near the quantile
    all_rows: Array  # the indices of its rows, also those far from the quantile
    min_fraction: float  # of a direction's kernel weight
    radius: float  # in kernel widths; residuals this close to their mean count as equal


def _compute_tie_threshold(level: float, row_count: float) -> float:
    """Return two standard deviations of the number of rows below a quantile, and at least three.

    A tie of fewer rows cannot keep the estimate at one value from sample to sample.
    """
    return max(2 * math.sqrt(level * (1 - level) * row_count), _MIN_TIE_COUNT)


def assess_inference(
    status: LevelStatus, fit: LevelFit, outcome: OutcomeDistribution, *, is_exact: bool
) -> LevelStatus:
    """Return `status` with the reason for missing standard errors, if there is one."""
    sample = fit.sample
    if not status.is_reported:
        return status
    if min(fit.level, 1 - fit.level) * sample.nobs < 1 - 1e-9:
        failure = Diagnostic(Code.LEVEL_BEYOND_SAMPLE, values={"row_count": sample.nobs})
        return status._replace(failure=failure)
    if point_masses := find_point_masses(fit, outcome, is_exact=is_exact):
        discriminant = point_masses.build_discriminant()
        return status._replace(failure=point_masses.diagnostic, degenerate=discriminant)
    column_count = len(fit.coefficients)
    if (
        fit.kernel_width < MIN_RESIDUAL_SCALE * outcome.scale
        or (is_exact and sample.nobs - column_count < max(_MIN_RESIDUAL_COUNT, column_count / 2))
        or _has_constant_residuals(
            sample.exog, sample.endog, sample.status, fit.coefficients, fit.kernel_width
        )
    ):
        return status._replace(failure=Diagnostic(Code.DEGENERATE_RESIDUALS))
    return status


def find_point_masses(
    fit: LevelFit, outcome: OutcomeDistribution, *, is_exact: bool
) -> PointMasses | None:
    """Return the directions in which the quantile lies at a point mass, if there are any."""
    if not outcome.has_ties or outcome.counts.max() <= _MIN_TIE_COUNT:
        return None
    sample = fit.sample
    residuals = fit.compute_residuals()
    is_near = np.abs(residuals[sample.status]) < KERNEL_RADIUS
    rows = np.flatnonzero(sample.status)[is_near]
    codes = outcome.codes[is_near]
    weights = np.exp(-0.5 * residuals[rows] ** 2) * sample.weights[rows]
    gram = fit.compute_gram(rows, weights)
    # A value's summed leverage is an upper bound on its fraction in any direction.
    whitened = sample.exog[rows] @ fit.whitening_matrix
    leverage = np.einsum("ij,ij->i", whitened @ np.linalg.inv(gram), whitened) * weights
    is_candidate = np.bincount(codes, leverage, len(outcome.counts)) > _POINT_MASS_FRACTION
    candidate_codes = np.flatnonzero(is_candidate & (outcome.counts > _MIN_TIE_COUNT))
    candidates = [
        _Candidate(
            codes == code,
            outcome.find_rows(code),
            _POINT_MASS_FRACTION,
            _LATTICE_RADIUS if outcome.resolutions[code] > 0 else math.inf,
        )
        for code in candidate_codes.tolist()
    ]
    if is_exact:  # it moves in jumps at any tie in the residuals, whatever the outcomes are
        distances = np.abs(residuals[rows]) * fit.kernel_width
        is_tied = distances < TIE_TOLERANCE * outcome.scale
        if is_tied.sum() > len(gram) + _MIN_TIE_COUNT:
            candidates.append(_Candidate(is_tied, rows[is_tied], 1e-6, math.inf))

    directions = []
    tied_codes = []
    for candidate in candidates:
        tied_rows = rows[candidate.is_tied]
        tied_gram = fit.compute_gram(tied_rows, weights[candidate.is_tied], ridge=0)
        basis = CanonicalBasis.from_grams(tied_gram, gram)
        dominated = basis.directions[:, basis.eigenvalues > candidate.min_fraction]
        if degenerate := [
            direction
            for direction in dominated.T
            if _is_degenerate(fit, direction, candidate, tied_rows, residuals, is_exact=is_exact)
        ]:
            directions += degenerate
            tied_codes.append(np.bincount(codes[candidate.is_tied]).argmax())
    if not directions:
        return None
    code = max(tied_codes, key=outcome.counts.__getitem__)
    value = float(sample.reflect_values(outcome.values[code]))
    values = {"row_count": int(outcome.counts[code]), "outcome": value}
    return PointMasses(
        np.transpose(directions),
        gram,
        Diagnostic(Code.POINT_MASS if is_exact else Code.SMOOTHED_POINT_MASS, values=values),
    )


def _is_degenerate(
    fit: LevelFit,
    direction: Array,
    candidate: _Candidate,
    tied_rows: Array,
    residuals: Array,
    *,
    is_exact: bool,
) -> bool:
    """Return whether a tie is large and mostly at the quantile, in the rows of `direction`.

    A fit that crosses the tied value gives its rows different residuals, and is regular.
    """
    squares = fit.compute_changes(direction) ** 2
    row_count = squares.sum() ** 2 / (squares @ squares)  # for a category, its number of rows
    weights = squares[tied_rows]
    tied_count = row_count * weights.sum() / squares.sum() - is_exact
    if tied_count <= _compute_tie_threshold(fit.level, row_count):
        return False
    deviations = residuals[tied_rows] - np.average(residuals[tied_rows], weights=weights)
    is_equal = np.abs(deviations) < candidate.radius
    return bool(weights @ is_equal > squares[candidate.all_rows].sum() / 2)


@compiled
def _has_constant_residuals(
    exog: Array, endog: Array, status: Array, coefficients: Array, kernel_width: float
) -> bool:
    """Return whether many events are within four widths, with a deviation below 0.1 widths.

    It reads a subsample of a few hundred rows.
    """
    n, p = exog.shape
    event_count = count = total = squares = 0.0
    subsample_size = 200 + 10 * p
    for i in range(0, n, 1 + n // subsample_size):
        fitted = 0.0
        for j in range(p):
            fitted += exog[i, j] * coefficients[j]
        residual = (endog[i] - fitted) / kernel_width
        event_count += status[i]
        if status[i] and abs(residual) < 4:
            count, total, squares = count + 1, total + residual, squares + residual**2
            if squares - total**2 / count > 0.1**2 * subsample_size:  # this sum never decreases
                return False
    has_many = count > min(2 * p + 4, 0.9 * event_count)
    return has_many and count * squares - total**2 < (0.1 * count) ** 2
