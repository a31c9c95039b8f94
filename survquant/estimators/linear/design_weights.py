"""The weights under which the design is whitened or standardized."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.memory import validate_memory
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.core.whitening import compute_whitening_matrix
from survquant.data.sample import Sample

# Heuristic: outlying censored rows are looked for if a column's standard deviation among the events
# is less than this fraction of that among all rows.
_MIN_EVENT_SPREAD = 0.5
_SUBSAMPLE_SIZE = 200


class Whitening(NamedTuple):
    """A whitening matrix, and the row weights under which it is one."""

    matrix: Array
    weights: Array | None  # None for the sample's own

    def reweight(self, sample: Sample) -> Sample:
        """Return `sample` with these weights."""
        return sample if self.weights is None else replace(sample, weights=self.weights)


def whiten_sample(sample: Sample) -> Whitening:
    """Whiten a sample, which must have an event for each coefficient."""
    names = sample.design.names
    event_count = np.count_nonzero(sample.status)
    if event_count < len(names):
        raise ValueError(
            f"There are {len(names)} coefficients ({format_list(names)}) and only {event_count} "
            f"events in {sample.nobs} rows. Use fewer terms, or fit_regularized, which selects "
            "among them."
        )
    task = f"A fit with {len(names):,} coefficients"
    validate_memory(12 * len(names) ** 2, task, "Use fit_regularized.")
    matrix = compute_whitening_matrix(sample.exog, sample.weights, sample.constant_index, names)
    weights = compute_design_weights(sample, np.einsum("jk,jk->j", matrix, matrix))
    if weights is not None:
        matrix = compute_whitening_matrix(sample.exog, weights, sample.constant_index, names)
    return Whitening(matrix, weights)


def compute_design_weights(sample: Sample, inverse_variances: Array) -> Array | None:
    """Return weights that are less for censored rows far outside the events' range, if any are.

    Such rows carry no information about the quantile, but would set the scale of every tolerance,
    ridge, radius and penalty. `inverse_variances` are those of the columns.
    """
    if sample.status.all() or not _has_concentrated_events(sample, inverse_variances):
        return None
    factors = _downweight_outliers(sample)
    weights = sample.weights * factors
    return weights / weights.mean() if factors.min() < 1 else None


def _has_concentrated_events(sample: Sample, inverse_variances: Array) -> bool:
    rows = np.flatnonzero(sample.status)
    events = sample.exog[rows[:: 1 + len(rows) // _SUBSAMPLE_SIZE]]
    differences = events - events[::-1]  # their mean square is twice the variance
    variances = np.einsum("ij,ij->j", differences, differences) / (2 * len(events))
    ratios = variances * inverse_variances
    return any(0 < ratio < _MIN_EVENT_SPREAD**2 for ratio in ratios.tolist())


def _downweight_outliers(sample: Sample) -> Array:
    """Return weights that give no row more leverage than one at twice the events' half-range."""
    is_event = sample.status[:, None]
    low = sample.exog.min(axis=0, where=is_event, initial=np.inf)
    high = sample.exog.max(axis=0, where=is_event, initial=-np.inf)
    width = np.where(high > low, high - low, np.inf)
    distances = [
        (np.abs(sample.exog[rows] - (low + high) / 2) / width).max(axis=1)
        for rows in iter_row_blocks(sample.nobs)
    ]
    return np.concatenate(distances).clip(min=1) ** -2
