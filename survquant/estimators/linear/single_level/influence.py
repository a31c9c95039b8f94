"""The influence function of redistribution of mass, with its first stage's term.

With z_i the whitened covariates, k_i their density weight, v_j the first stage's covariates, and
k_jk and phi_ik its density weights and influence at step k:

    psi_i = M^-1 (g_i z_i (q - w_i F_i) - sum_k D_k phi_ik),    M = sum_i g_i w_i k_i z_i z_i',
    D_k = c_k sum_j g_j k_jk F_j (1 - w_j)^2 / (1 - q) z_j v_j', over the censored rows j.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.distributions import compute_normal_density
from survquant.core.typing import Array
from survquant.core.whitening import whiten
from survquant.data.sample import Sample
from survquant.estimators.linear.process.influence import RIDGE, ProcessInfluence
from survquant.estimators.linear.single_level.first_stage import FirstStage
from survquant.estimators.linear.unpenalized import choose_block_size

# Heuristic, relative to the mean eigenvalue. In a spline's tail few rows are near the quantile, and
# the linear approximation would give a single row an unbounded influence.
_FIRST_STAGE_RIDGE = 0.01
_MIN_RELATIVE_DENSITY = 1e-4  # rows with less, relative to the largest, are skipped
_FIRST_STAGE_BLOCK_ROWS = 4096  # heuristic: trades NumPy's overhead against the processor's cache


class _RowTerms(NamedTuple):
    """Arrays of (levels, rows)."""

    weights: Array  # the sampling weights times g_i
    retained_mass: Array
    fractions_below: Array
    densities: Array


@dataclass(eq=False, kw_only=True)
class RedistributionInfluence:
    """The influence at the levels of `first_stage`."""

    first_stage: FirstStage
    sample: Sample
    whitening_matrix: Array
    outcome_scale: float
    coefficients: Array  # (levels, terms)

    def compute_influence(self, rows: Array | slice, whitened: Array) -> Array:
        """Return the (levels, terms, rows) influence of `rows`, whose design is `whitened`."""
        terms = self._compute_row_terms(rows)
        scores = self.first_stage.levels[:, None] - terms.retained_mass * terms.fractions_below
        net_scores = (terms.weights * scores)[:, None] * whitened
        indices = np.arange(*rows.indices(self.sample.nobs)) if isinstance(rows, slice) else rows
        for block in iter_row_blocks(len(indices), _FIRST_STAGE_BLOCK_ROWS):
            term = self._process_influence.combine_influence(self._sensitivities, indices[block])
            net_scores[..., block] -= term.reshape(*self.coefficients.shape, -1)
        inverse = self._inverse_jacobians
        leverage = np.einsum("ji,lji->li", whitened, inverse @ whitened)
        leverage *= terms.weights * terms.retained_mass * terms.densities
        leverage = leverage.clip(max=self._process_influence.max_leverage)
        return inverse @ net_scores / (1 - leverage[:, None])

    def _compute_row_terms(self, rows: Array | slice) -> _RowTerms:
        first_stage = self.first_stage
        residuals = self.sample.endog[rows] - self.coefficients @ self.sample.exog[rows].T
        return _RowTerms(
            weights=self.sample.weights[rows] * first_stage.follow_up_weights[:, rows],
            retained_mass=self._retained_mass[:, rows],
            fractions_below=first_stage.compute_fractions_below(residuals, first_stage.outputs),
            densities=self._compute_densities(residuals, first_stage.outputs),
        )

    def _compute_densities(self, residuals: Array, steps: Array | slice) -> Array:
        """Return the normal kernel at (steps, rows) `residuals`, per outcome scale."""
        widths = self._process_influence.density_widths[steps, None]
        kernel = compute_normal_density(residuals / widths)
        return kernel * self.outcome_scale / widths

    @cached_property
    def _retained_mass(self) -> Array:
        return self.first_stage.compute_retained_mass(self.first_stage.coefficients)

    @cached_property
    def _process_influence(self) -> ProcessInfluence:
        process = self.first_stage.process
        steps = np.array(self.first_stage.step_indices)
        influence = process.build_influence(process.sample.exog, process.whitening_matrix, steps)
        return replace(influence, ridge=_FIRST_STAGE_RIDGE)

    @cached_property
    def _inverse_jacobians(self) -> Array:
        level_count, column_count = self.coefficients.shape
        jacobians = np.zeros((level_count, column_count, column_count))
        for rows in iter_row_blocks(self.sample.nobs, choose_block_size(self.coefficients.size)):
            whitened = whiten(self.sample.exog[rows], self.whitening_matrix)
            terms = self._compute_row_terms(rows)
            weights = terms.weights * terms.retained_mass * terms.densities
            jacobians += weights[:, None] * whitened @ whitened.T
        ridges = RIDGE * np.trace(jacobians, axis1=1, axis2=2) / column_count + 1e-9
        return np.linalg.inv(jacobians + ridges[:, None, None] * np.eye(column_count))

    @cached_property
    def _sensitivities(self) -> Array:
        """D_k, as (steps, levels times terms, the first stage's terms)."""
        first_stage = self.first_stage
        process = first_stage.process
        step_count, expanded_count = first_stage.coefficients.shape
        totals = np.zeros((step_count, *self.coefficients.shape, expanded_count))
        censored_rows = first_stage.censored_rows
        for block in iter_row_blocks(len(censored_rows), choose_block_size(self.coefficients.size)):
            rows = censored_rows[block]
            exog = process.sample.exog[rows]
            whitened = whiten(self.sample.exog[rows], self.whitening_matrix)
            expanded = whiten(exog, process.whitening_matrix)
            terms = self._compute_row_terms(rows)
            slopes = (1 - terms.retained_mass) ** 2 / (1 - first_stage.levels[:, None])
            slopes *= terms.weights * terms.fractions_below
            residuals = self.sample.endog[rows] - first_stage.coefficients @ exog.T
            for k, density in enumerate(self._compute_densities(residuals, slice(None))):
                near = np.flatnonzero(density > _MIN_RELATIVE_DENSITY * density.max())
                weights = first_stage.quadrature[:, k, None] * slopes[:, near] * density[near]
                totals[k] += weights[:, None] * whitened[:, near] @ expanded[:, near].T
        return totals.reshape(step_count, -1, expanded_count)
