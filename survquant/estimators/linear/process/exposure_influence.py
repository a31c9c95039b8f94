"""The influence of the process under delayed entry and competing risks.

The recursion is that of `influence.py`, with three changes. H_k is the derivative of the at-risk
fractions, offsets included. The first node's hazard has a derivative of its own. And the weights of
the competing rows depend on every row through the Cox models. That part is linear in the weights'
derivatives, so the recursion runs on those, and rows enter only at the outputs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import factor_covariance
from survquant.core.threads import map_blocks
from survquant.core.typing import Array
from survquant.estimators.linear.process.exposure import Exposure
from survquant.estimators.linear.process.influence import ProcessInfluence, Rows, StepMatrices
from survquant.estimators.linear.process.tail import TailLikelihood
from survquant.survival.cox import CoxInfluence

# Heuristic: entries may cancel at most this fraction of M in any direction. With few events near a
# node, noise could otherwise make M singular.
_MAX_CANCELLED_FRACTION = 0.75
# Heuristics, for Kish's count of the rows' squared influence. benchmarks/exposure_coverage.py
# measures their coverage.
_DF_PER_EFFECTIVE_ROW = 0.3
_MIN_DF = 3
_LOG_STEP = 0.1  # of the tail scale, for a central difference in single precision


class _Tail(NamedTuple):
    """Derivatives that involve log(s), the log of the tail scale."""

    influence: Array  # of each row on log(s)
    hazard_derivative: Array  # of the first step's ``sum_i z_i w_i a_i``, in log(s)


class _Derivatives(NamedTuple):
    """Sums over rows at each step. The matrices are (steps, terms, terms)."""

    events: Array  # the events' part of M
    at_risk: Array  # H
    tail: Array  # what replaces H in the equation of a step with a tail
    weights: Array  # (steps, models, bins + columns, terms), from `compute_derivatives`


@dataclass(eq=False, kw_only=True)
class ExposureInfluence(ProcessInfluence):
    """The scores and the influence of solved steps, for rows with an `Exposure`."""

    exposure: Exposure
    bandwidths: Array  # of each step, in outcome scales

    def factor_covariances(self) -> list[Array]:
        return list(map(factor_covariance, self._moments[0]))

    def compute_max_df(self, output_index: int) -> Array:
        """Return the degrees of freedom that each coefficient's most influential rows allow.

        With few early entries, a few events dominate the variance, and it is then underestimated
        in the samples in which they happen to be rare.
        """
        covariance, fourth_moments = (moments[output_index] for moments in self._moments)
        variances = np.vecdot(self._loadings @ covariance, self._loadings)
        return np.maximum(_DF_PER_EFFECTIVE_ROW * variances**2 / (fourth_moments + 1e-300), _MIN_DF)

    @cached_property
    def _loadings(self) -> Array:
        """The coefficients as whitened contrasts of unit length."""
        return self.whitening_matrix / np.linalg.norm(self.whitening_matrix, axis=1, keepdims=True)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        """Each output's cross product of the influence, and each coefficient's fourth moment."""
        outputs = range(len(self.output_steps))
        _ = self._cox_influence, self._tail_loadings  # computed before the threads share them

        def sum_products(rows: slice) -> tuple[Array, Array]:
            whitened = self._read_rows(rows, range(0)).whitened
            influence = self.compute_influence(outputs, rows, whitened)
            squares = np.square(self._loadings @ influence)
            return influence @ influence.mT, np.vecdot(squares, squares)

        covariances, fourth_moments = zip(
            *map_blocks(sum_products, self._split_rows()), strict=True
        )
        return np.asarray(sum(covariances)), np.asarray(sum(fourth_moments))

    def _iter_scores(self, rows: Rows) -> Iterator[Array]:
        exposure = self.exposure.select_rows(rows.indices)
        count = rows.steps.stop
        hazards = exposure.iter_hazards(
            self.steps[:count], rows.residuals, self.bandwidths[:count].tolist()
        )
        return (rows.weights * (expected - observed) for expected, observed in hazards)

    def _correct_net_scores(self, k: int, rows: Rows, net_scores: Array) -> Array:
        corrected = super()._correct_net_scores(k, rows, net_scores)
        for influence in self._cox_influence.get(k, ()):
            corrected += influence.compute_rows(rows.indices).T
        if self._tail is not None:
            corrected += self._tail_loadings[k][:, None] * self._tail.influence[rows.indices]
        return corrected

    @cached_property
    def _tail(self) -> _Tail | None:
        """The tail scale's part in the equation of the first step, if that has a tail."""
        exposure = self.exposure
        if not (self.steps and exposure.has_tail(step := self.steps[0])):
            return None
        sample = self.sample
        weights = sample.weights.astype(np.float32)
        (residuals,) = self._compute_residuals(slice(None), sample.exog, range(1))
        likelihood = TailLikelihood(exposure, residuals, weights, exposure.tail_scale)
        above = exposure.compute_above(residuals, self.bandwidths[0])
        lower, upper = (
            replace(exposure, tail_scale=scale).compute_tail_at_risk(residuals, above, step.level)
            for scale in (exposure.tail_scale * np.exp([-_LOG_STEP, _LOG_STEP])).tolist()
        )
        changes = weights * (upper - lower) * (step.implicit_hazard / (2 * _LOG_STEP))
        return _Tail(likelihood.compute_influence(), changes @ self.exog @ self.whitening_matrix)

    @cached_property
    def _tail_loadings(self) -> list[Array]:
        """The derivative of each step's net scores in the log of the tail scale."""
        if self._tail is None:
            return []
        loadings = [node_loading := self._tail.hazard_derivative]
        for step, transition in zip(self.steps[1:], self._matrices.transitions[1:], strict=True):
            loadings.append(transition @ node_loading)
            node_loading = loadings[-1] if step.is_node else node_loading
        return loadings

    @cached_property
    def _cox_influence(self) -> dict[int, Sequence[CoxInfluence]]:
        """Each model's part of the net scores, by output step."""
        if (competing := self.exposure.competing) is None:
            return {}
        influence: dict[int, Sequence[CoxInfluence]] = {}
        node_net = node_derivatives = 0 * self._derivatives.weights[:1].sum(axis=0)
        node_hazard = 0.0
        for k, step in enumerate(self.steps):
            derivatives = self._derivatives.weights[k]
            net = node_net @ self._matrices.transitions[k].T + step.implicit_hazard * derivatives
            net += (step.hazard - node_hazard) * node_derivatives
            if k in self.output_steps:
                influence[k] = [
                    model.build_influence(*np.split(part, [len(model.hazard)]))
                    for model, part in zip(competing.models, net, strict=True)
                ]
            if step.is_node:
                node_net, node_derivatives, node_hazard = net, derivatives, step.implicit_hazard
        return influence

    @cached_property
    def _derivatives(self) -> _Derivatives:
        blocks = map_blocks(self._sum_derivatives, self._split_density_rows())
        totals = [np.asarray(item, float) for item in next(blocks)]
        for block in blocks:
            for total, item in zip(totals, block, strict=True):
                total += item
        return _Derivatives(*totals)

    def _sum_derivatives(self, rows: slice) -> _Derivatives:
        block = self._read_rows(rows, range(len(self.steps)))
        exposure = self.exposure.select_rows(rows)
        competing = exposure.competing
        whitened = block.whitened
        events, at_risk, tail = np.zeros((3, len(self.steps), len(whitened), len(whitened)))
        weight_derivatives = []
        if competing is not None:
            values = np.ascontiguousarray(whitened.take(competing.indices, axis=1).T)
            factors = block.weights.take(competing.indices)
            covariates = competing.models[0].covariates[rows].take(competing.indices, axis=0)
        for k, step in enumerate(self.steps):
            residuals = block.residuals[k]
            width = float(self.density_widths[k] / self.outcome_scale)
            near, density = self._compute_density(k, block)
            near_rows = whitened.take(near, axis=1)
            events[k] = near_rows * (density * block.status.take(near)) @ near_rows.T
            at_risk[k] = near_rows * (density * exposure.mask.take(near)) @ near_rows.T
            if exposure.durations is not None:
                near, density = self._compute_kernel(k, residuals - exposure.durations, block)
                near_rows = whitened.take(near, axis=1)
                at_risk[k] -= near_rows * density @ near_rows.T
            if competing is not None:
                fitted = competing.compute_fitted(residuals)
                lower, upper = (competing.compute_weights(fitted + x) for x in (-width, width))
                at_risk[k] += values.T * (factors * (lower - upper) / (2 * width)) @ values
                weight_derivatives.append(
                    competing.compute_derivatives(fitted, values, factors, covariates)
                )
            if exposure.has_tail(step):
                lower, upper = (
                    exposure.compute_tail_at_risk(
                        shifted, exposure.compute_above(shifted, self.bandwidths[k]), step.level
                    )
                    for shifted in (residuals + width, residuals - width)
                )
                tail[k] = whitened * (block.weights * (lower - upper) / (2 * width)) @ whitened.T
        return _Derivatives(events, at_risk, tail, np.array(weight_derivatives))

    @cached_property
    def _matrices(self) -> StepMatrices:
        events, at_risk, tail, _ = self._derivatives
        has_tail = np.array([self.exposure.has_tail(step) for step in self.steps], bool)
        implicit_hazards = np.reshape([step.implicit_hazard for step in self.steps], (-1, 1, 1))
        implicit = implicit_hazards * np.where(has_tail[:, None, None], tail, at_risk)
        if self.exposure.durations is not None:
            implicit = _bound_cancellation(events, implicit)
        inverse = self._invert_jacobians(events + implicit)
        transitions = self._compute_transitions(inverse, at_risk)
        for k in range(len(self.steps)):
            if (node := self._find_previous_node(k)) is not None and has_tail[node]:
                excess = implicit[node] - implicit_hazards[node] * at_risk[node]
                transitions[k] -= excess @ inverse[node]
        return StepMatrices(inverse, transitions, np.empty((2, 0)))


def _bound_cancellation(events: Array, implicit: Array) -> Array:
    """Return the matrices `implicit`, with their eigenvalues relative to `events` bounded below."""
    ridges = 1e-4 * np.trace(events, axis1=1, axis2=2) / events.shape[1] + 1e-9
    roots = np.linalg.cholesky(events + ridges[:, None, None] * np.eye(events.shape[1]))
    inverse_roots = np.linalg.inv(roots)
    eigenvalues, vectors = np.linalg.eigh(inverse_roots @ implicit @ inverse_roots.mT)
    directions = roots @ vectors
    return directions * np.maximum(eigenvalues, -_MAX_CANCELLED_FRACTION)[:, None] @ directions.mT
