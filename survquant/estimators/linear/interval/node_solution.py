"""The part of a fit that all levels share: a sample's coordinates and its solved nodes."""

from dataclasses import replace

import numpy as np

from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.data.censoring import RightCensoring
from survquant.data.sample import Sample
from survquant.estimators.linear.bandwidth import BandwidthRule
from survquant.estimators.linear.design_weights import whiten_sample
from survquant.estimators.linear.interval.identification import validate_bounds
from survquant.estimators.linear.interval.newton import NewtonSolver
from survquant.estimators.linear.interval.nodes import choose_node_count, fit_nodes
from survquant.estimators.linear.interval.rows import (
    Coordinates,
    list_finite_bounds,
    open_extreme_bounds,
)
from survquant.estimators.linear.outcome import OutcomeDistribution, compute_robust_scale

_MIN_INFORMATIVE_ROWS_PER_TERM = 10  # heuristic
_TIE_RADIUS = 0.25  # heuristic, in scales: the exact rows whose rounding sets a node's bandwidth


class NodeSolution:
    """A sample's coordinates and solved nodes, from which any levels can be fitted."""

    def __init__(self, sample: Sample, solver: NewtonSolver) -> None:
        row_count, column_count = sample.exog.shape
        node_count = choose_node_count(sample.effective_nobs, column_count)
        validate_memory(
            row_count * (3 * node_count + 6 * column_count + 30),
            f"A fit of {row_count:,} rows at {node_count} nodes",
            "Use fewer rows or terms.",
        )
        censoring = RightCensoring(sample.endog, _find_informative_rows(sample))
        recorded = OutcomeDistribution(replace(sample, censoring=censoring))
        self.sample = sample
        self.whitening = whiten_sample(recorded.sample)
        self.outcome_scale = compute_robust_scale(np.sort(list_finite_bounds(sample))) or 1.0
        self.exact_outcomes = OutcomeDistribution(sample) if sample.status.any() else None
        self.coordinates = Coordinates(sample, self.whitening, self.outcome_scale)
        rows = self.coordinates.rows
        validate_bounds(rows, sample.endog_name)
        rate = BandwidthRule.from_outcome(recorded).rate
        self.nodes, self.converged = fit_nodes(
            self.coordinates, solver, node_count, rate, self._compute_tie_widths
        )

    def _compute_tie_widths(self, coefficients: Array, scales: Array) -> Array:
        """Return half the mean spacing of the tied exact outcomes near each node."""
        outcome = self.exact_outcomes
        if outcome is None or not outcome.has_ties:
            return np.zeros(len(scales))
        rows = self.coordinates.rows.select(self.sample.status)
        spacings = outcome.tie_spacing[self.sample.status] * (outcome.scale / self.outcome_scale)
        distances = np.abs(coefficients @ rows.design.T - rows.lower)
        is_near = distances < spacings + _TIE_RADIUS * scales[:, None]
        return is_near @ (rows.weights * spacings) / (2 * (is_near @ rows.weights) + 1e-300)


def _find_informative_rows(sample: Sample) -> Array:
    """Return the rows that take the role of events, outside whose range a row is outlying.

    They are the rows with two finite bounds. If those are few, as in current status data, they are
    the rows in the range of the covariates that has both kinds of bound.
    """
    exog = sample.exog
    min_count = _MIN_INFORMATIVE_ROWS_PER_TERM * exog.shape[1]
    has_bound = np.isfinite(open_extreme_bounds(sample))
    is_informative = has_bound.all(axis=0)
    if np.count_nonzero(is_informative) < min_count:
        low = np.max([exog[mask].min(axis=0, initial=np.inf) for mask in has_bound], axis=0)
        high = np.min([exog[mask].max(axis=0, initial=-np.inf) for mask in has_bound], axis=0)
        is_informative = ((low <= exog) & (exog <= high)).all(axis=1)
    return is_informative | (np.count_nonzero(is_informative) < min_count)
