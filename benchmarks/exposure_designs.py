"""Simulated cohorts with delayed entry, competing risks or both, and their true coefficients.

The outcome is log time. x1 is binary, x2 is uniform, and any further covariates are standard normal
with a coefficient of 0.1. Entry and censoring depend on x1 and x2.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

import survquant as sq


class Cohort(NamedTuple):
    """The options of one design."""

    entry: str | None = None  # "mixed" has 30% of the population at the origin, and "late" none
    has_competing: bool = False
    errors: str = "normal"  # or "exponential" durations, whose hazard is positive at the origin
    censoring: str = "proportional"  # or "crossing" hazards, for which a Cox model is wrong
    column_count: int = 3
    row_count: int = 1000
    cluster_size: int = 1
    is_weighted: bool = False
    draw_count: int = 0  # of the bootstrap; zero for analytic standard errors

    @property
    def levels(self):
        """The levels at which the design is fitted."""
        return [0.1, 0.25, 0.4] if self.has_competing else [0.25, 0.5, 0.75]

    def compute_coefficients(self, level):
        """Return the true coefficients. A cause's incidence reaches 0.7 - 0.1 x1."""
        limits = np.array([0.7, 0.6] if self.has_competing else [1, 1])
        errors = self._compute_errors(level / limits, np.arange(2))
        return np.r_[errors[0], 0.3 + errors[1] - errors[0], -0.3, [0.1] * (self.column_count - 3)]

    def simulate_model(self, seed):
        """Return the model of one sample."""
        rng = np.random.default_rng(seed)
        size = self.row_count * (8 if self.entry else 1)
        groups = np.arange(size) // self.cluster_size
        x1, x2 = rng.integers(0, 2, size)[groups], rng.uniform(0, 2, size)
        others = rng.standard_normal((size, self.column_count - 3))
        ranks = special.ndtr((rng.normal(size=size) + rng.normal(size=size)[groups]) / 2**0.5)
        outcome = 0.3 * x1 - 0.3 * x2 + 0.1 * others.sum(axis=1) + self._compute_errors(ranks, x1)
        is_competing = self.has_competing & (rng.random(size) > 0.7 - 0.1 * x1)
        outcome = np.where(is_competing, -0.3 + 0.2 * x2 + 0.7 * rng.normal(size=size), outcome)
        entry = rng.random(size) * (0.6 + 0.8 * x1 + 0.3 * x2) * (self.entry is not None)
        entry *= rng.random(size) > 0.3 * (self.entry == "mixed")
        follow_up = rng.exponential(np.exp(1.8 - 0.8 * x1 - 0.4 * x2))
        if self.censoring == "crossing":
            follow_up = np.where(x1, rng.uniform(1, 3.5, size), 3 * rng.weibull(0.6, size))
        censoring = np.log(entry + follow_up)
        entry = np.log(entry, out=np.full(size, -np.inf), where=entry > 0)
        rows = np.flatnonzero(outcome > entry)[: self.row_count]
        return sq.CensoredQuantReg(
            np.minimum(outcome, censoring)[rows],
            np.c_[np.ones(size), x1, x2, others][rows],
            ((outcome <= censoring) * (1 + is_competing))[rows],
            entry=entry[rows] if self.entry else None,
            cause=1 if self.has_competing else None,
            groups=groups[rows] if self.cluster_size > 1 else None,
            weights=rng.uniform(0.3, 3, len(rows)) if self.is_weighted else None,
        )

    def _compute_errors(self, ranks, x1):
        if self.errors == "exponential":
            return np.log(-np.log1p(-ranks))
        return (0.5 + 0.2 * x1) * special.ndtri(ranks)
