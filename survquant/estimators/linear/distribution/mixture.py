"""The mean of the conditional distributions over some rows, and its quantiles."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.estimators.linear.distribution.conditional import Estimates, Stratum

_BRACKET_COUNT = 12  # heuristic: initial values between which each quantile is searched for
_BRACKET_KNOTS = 2000  # heuristic: from each block, for choosing those values
_LOGIT_TOLERANCE = 1e-7
_MAX_ITERATIONS = 100  # reached only at a point mass, where the bracket is then negligible


class Linearization(NamedTuple):
    """The derivatives of some quantiles of a mixture."""

    coefficients: Array  # (quantiles, levels, terms)
    hazards: dict[Stratum, Array]  # (quantiles, the tail's intervals)
    row_terms: Array  # (rows, quantiles): the influence of sampling the rows


class Mixture:
    """The distribution of the outcome over rows whose `weights` sum to one."""

    def __init__(
        self, estimates: Estimates, exog: Array, strata: Mapping[Stratum, Array], weights: Array
    ) -> None:
        self.estimates = estimates
        self.exog = exog
        self.weights = weights
        self._blocks = list(estimates.iter_curves(exog, strata))

    def compute_probabilities(self, values: Array) -> Array:
        """Return the probability of at most each value."""
        terms = (
            self.weights[rows] @ curves.compute_probabilities(values)
            for _, rows, curves in self._blocks
        )
        return np.asarray(sum(terms))

    def compute_unidentified_mass(self, values: Array) -> Array:
        """Return the probability that may lie on either side of each value."""
        terms = (
            self.weights[rows] @ curves.compute_unidentified_mass(values)
            for _, rows, curves in self._blocks
        )
        return np.asarray(sum(terms))

    def find_quantiles(self, levels: Array) -> Array:
        """Invert the distribution by the Illinois method; infinite for a level it never reaches."""

        def compute_logits(values: Array) -> Array:
            return special.logit(self.compute_probabilities(values).clip(1e-15, 1 - 1e-15))

        grid = self._choose_brackets()
        grid_logits = compute_logits(grid)
        targets = special.logit(levels)
        indices = np.searchsorted(grid_logits, targets)
        quantiles = np.where(indices == 0, grid[0], np.inf)
        active = np.flatnonzero((indices > 0) & (indices < len(grid)))
        old, new = (grid[indices[active] + shift] for shift in (-1, 0))
        old_error, new_error = (
            grid_logits[indices[active] + shift] - targets[active] for shift in (-1, 0)
        )
        for _ in range(_MAX_ITERATIONS):
            if not len(active):
                break
            guess = new - new_error * (new - old) / (new_error - old_error)
            error = compute_logits(guess) - targets[active]
            quantiles[active] = guess
            has_crossed = error * new_error < 0
            old = np.where(has_crossed, new, old)
            old_error = np.where(has_crossed, new_error, old_error / 2)
            is_open = (np.abs(error) > _LOGIT_TOLERANCE) & (guess != old)
            active, old, old_error, new, new_error = (
                values[is_open] for values in (active, old, old_error, guess, error)
            )
        return quantiles

    def linearize(self, quantiles: Array) -> Linearization:
        """Differentiate the `quantiles` of this mixture. An infinite one gets zeros."""
        density = np.zeros(len(quantiles))
        coefficients = np.zeros((len(quantiles), *self.estimates.coefficients.shape))
        hazards: dict[Stratum, Array] = {}
        probabilities = np.zeros((len(self.exog), len(quantiles)))
        for stratum, rows, curves in self._blocks:
            derivatives = curves.compute_derivatives(quantiles, self.weights[rows], self.exog[rows])
            density += derivatives.density
            coefficients[:, slice(*stratum)] += derivatives.coefficients
            hazards[stratum] = hazards.get(stratum, 0) + derivatives.hazards
            probabilities[rows] = curves.compute_probabilities(quantiles)
        factors = -1 / np.where((density > 0) & np.isfinite(quantiles), density, np.inf)
        probabilities -= self.weights @ probabilities
        return Linearization(
            coefficients * factors[:, None, None],
            {stratum: values * factors[:, None] for stratum, values in hazards.items()},
            probabilities * self.weights[:, None] * factors,
        )

    def _choose_brackets(self) -> Array:
        """Return the extreme knots, and some quantiles of the others."""
        knots = [curves.knots for _, _, curves in self._blocks]
        inner = [block[:: 1 + block.size // _BRACKET_KNOTS, 1:-1].ravel() for block in knots]
        ordered = np.sort(np.concatenate(inner))
        indices = np.linspace(0, len(ordered) - 1, _BRACKET_COUNT).astype(int)
        lowest = min(block[:, 0].min() for block in knots)
        highest = max(block[:, -1].max() for block in knots)
        return np.unique(np.r_[lowest, ordered[indices], highest])
