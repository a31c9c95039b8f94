"""The Kaplan-Meier hazard of the censoring points, without covariates."""

from typing import NamedTuple

import numpy as np

from survquant.core.typing import Array


class CensoringHazard(NamedTuple):
    """The hazard at each distinct outcome."""

    times: Array  # ascending
    time_indices: Array  # for each row, that of its outcome
    hazard: Array


def estimate_censoring_hazard(outcome: Array, status: Array, weights: Array) -> CensoringHazard:
    """Estimate the hazard from right-censored rows. At a tie, events precede censored rows."""
    times, indices = np.unique(outcome, return_inverse=True)
    censored = np.bincount(indices, weights * ~status)
    later = np.r_[np.bincount(indices, weights)[:0:-1].cumsum()[::-1], 0]
    return CensoringHazard(times, indices, censored / (censored + later).clip(1e-300))
