"""The first stage's term in the influence of the coefficients.

A change e_i in the controls of row i moves its fitted quantile by g'e_i, where g are the controls'
coefficients. The second stage offsets that by its regression on the design, over the events near
the quantile:

    change of the coefficients = -(sum_i k_i z_i z_i')^-1 sum_i k_i z_i g'e_i

with density weights k_i. This is exact for Powell's estimator. A process also uses the rows at
lower levels, which matters only for the small part of e_i that the design does not span.

Each e_i is linear in the errors of three sets of parameters: the least squares coefficients, those
of each `RankFunction`, and the projection of the scores. Their influence is stacked in that order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.typing import Array
from survquant.core.whitening import compute_whitening_matrix, whiten
from survquant.estimators.linear.bandwidth import KERNEL_RADIUS
from survquant.estimators.linear.instrumented.controls import FIRST_STAGE_LEVELS, RankFunction
from survquant.estimators.linear.instrumented.first_stage import FirstStage
from survquant.estimators.linear.process.influence import RIDGE
from survquant.estimators.linear.unpenalized import UnpenalizedFit, choose_block_size
from survquant.inference.clusters import RowInfluence


@dataclass(eq=False)
class FirstStageInfluence:
    """The influence through the controls, in the coordinates of `second_stage`'s own."""

    first_stage: FirstStage
    second_stage: UnpenalizedFit

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        """Return the influence at some levels."""
        sensitivities = np.array([self._compute_sensitivities(k) for k in level_indices])
        stacked = sensitivities.reshape(-1, sensitivities.shape[2])
        block_size = choose_block_size(stacked.shape[1])

        def compute_influence(rows: Array | slice, whitened: Array) -> Array:
            row_count = self.second_stage.sample.nobs
            indices = np.arange(*rows.indices(row_count)) if isinstance(rows, slice) else rows
            blocks = [
                stacked @ self._compute_parameter_influence(indices[block])
                for block in iter_row_blocks(len(indices), block_size)
            ]
            return np.hstack(blocks).reshape(len(sensitivities), *whitened.shape)

        return compute_influence

    def _compute_parameter_influence(self, rows: Array) -> Array:
        """Return the (parameters, rows) influence on the first stage's whitened parameters."""
        sample = self.second_stage.sample
        regressors, basis = self._whiten_rows(rows)
        scores = np.hsplit(self.first_stage.controls[rows], 2)[1]
        terms = [
            self.first_stage.least_squares.compute_influence(rows, regressors),
            *(item.compute_influence(rows, regressors) for item in self._ranks),
            (scores.T * sample.weights[rows] / sample.nobs)[:, None] * basis,
        ]
        return np.vstack([term.reshape(-1, len(rows)) for term in terms])

    def _compute_sensitivities(self, level_index: int) -> Array:
        """Return the derivatives of one level's whitened coefficients, (terms, parameters)."""
        fit = self.second_stage
        sample = fit.sample
        solution = fit.solution[level_index]
        term_count = len(solution)
        variable_count = self.first_stage.endogenous.shape[1]
        basis_size, gradient_size = self._mean_gradients.shape
        moments = np.zeros((term_count, term_count + basis_size + gradient_size))
        if np.isfinite(solution).all():
            width = fit.compute_density_width(level_index)
            distances = (sample.endog - sample.exog @ solution) / width
            near = np.flatnonzero(sample.status & (np.abs(distances) < KERNEL_RADIUS))
            for block in iter_row_blocks(len(near), choose_block_size(moments.shape[1])):
                rows = near[block]
                whitened = whiten(sample.exog[rows], fit.whitening_matrix)
                weighted = whitened * sample.weights[rows] * np.exp(-0.5 * distances[rows] ** 2)
                regressors, basis = self._whiten_rows(rows)
                gradients = self._compute_score_gradients(rows, regressors)
                moments += weighted @ np.vstack([whitened, basis, gradients]).T
        gram = moments[:, :term_count]
        ridge = (RIDGE * np.trace(gram) / term_count + 1e-9) * np.eye(term_count)
        solved = np.linalg.solve(gram + ridge, moments[:, term_count:]) / fit.outcome_scale
        on_basis, on_gradients = np.hsplit(solved, [basis_size])
        on_gradients = on_gradients - on_basis @ self._mean_gradients
        residual_slopes, score_slopes = np.split(np.nan_to_num(solution[-2 * variable_count :]), 2)
        return np.hstack(
            [
                np.kron(residual_slopes, on_basis[:, :-variable_count]),
                -on_gradients * score_slopes.repeat(gradient_size // variable_count),
                np.kron(score_slopes, on_basis),
            ]
        )

    def _whiten_rows(self, rows: Array | slice) -> tuple[Array, Array]:
        """Return the first stage's whitened regressors, without and with its residuals."""
        least_squares = self.first_stage.least_squares
        regressors = whiten(self.first_stage.exog[rows], least_squares.influence_transform)
        residuals = whiten(least_squares.residuals[rows], self._residual_whitening_matrix)
        return regressors, np.vstack([regressors, residuals])

    def _compute_score_gradients(self, rows: Array | slice, regressors: Array) -> Array:
        return np.vstack([item.compute_gradients(rows, regressors) for item in self._ranks])

    @cached_property
    def _mean_gradients(self) -> Array:
        """The projection of the scores' derivatives, which the controls are net of."""
        sample = self.second_stage.sample
        products = []
        for rows in _split_rows(self.first_stage.exog):
            regressors, basis = self._whiten_rows(rows)
            gradients = self._compute_score_gradients(rows, regressors)
            products.append(basis * sample.weights[rows] @ gradients.T)
        return np.sum(products, axis=0) / sample.nobs

    @cached_property
    def _residual_whitening_matrix(self) -> Array:
        residuals = self.first_stage.least_squares.residuals
        names = self.first_stage.design.endogenous_names
        return compute_whitening_matrix(residuals, self.second_stage.sample.weights, None, names)

    @cached_property
    def _ranks(self) -> list[_RankLinearization]:
        functions = self.first_stage.control_function.rank_functions
        return list(map(_RankLinearization, functions, self.first_stage.rank_fits, strict=True))


@dataclass(eq=False)
class _RankLinearization:
    """One variable's scores, as a function of its whitened quantile coefficients and its knots."""

    function: RankFunction
    fit: UnpenalizedFit

    def compute_gradients(self, rows: Array | slice, regressors: Array) -> Array:
        """Return the (parameters, rows) derivatives, given the whitened `regressors`."""
        sample = self.fit.sample
        quantiles, knots = self.function.compute_gradients(sample.exog[rows], sample.endog[rows])
        coefficients = self.fit.outcome_scale * quantiles[:, None] * regressors
        return np.vstack([*coefficients, knots])

    def compute_influence(self, rows: Array, regressors: Array) -> Array:
        """Return the (parameters, rows) influence."""
        sample = self.fit.sample
        coefficients = self._quantile_influence(rows, regressors).reshape(-1, len(rows))
        knots = self.function.compute_knot_influence(sample.exog[rows], sample.endog[rows])
        knots *= sample.weights[rows] / sample.nobs
        return np.vstack([coefficients, knots + self._knot_gradients @ coefficients])

    @cached_property
    def _quantile_influence(self) -> RowInfluence:
        return self.fit.build_row_influence(range(len(FIRST_STAGE_LEVELS)))

    @cached_property
    def _knot_gradients(self) -> Array:
        """The derivatives of the knots: the mean of those of the scores near each."""
        sample = self.fit.sample
        products = []
        for rows in _split_rows(sample.exog):
            regressors = whiten(sample.exog[rows], self.fit.whitening_matrix)
            gradients = self.compute_gradients(rows, regressors)
            coefficients, knots = np.vsplit(gradients, [self.fit.solution.size])
            weights = -knots * sample.weights[rows]
            products.append(np.c_[weights @ coefficients.T, weights.sum(axis=1)])
        totals = np.sum(products, axis=0)
        return totals[:, :-1] / totals[:, -1:].clip(1e-300)


def _split_rows(exog: Array) -> Iterator[slice]:
    return iter_row_blocks(len(exog), choose_block_size(len(FIRST_STAGE_LEVELS) * exog.shape[1]))
