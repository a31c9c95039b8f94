"""Seeded samples with interval censoring or two limits."""

import numpy as np
from scipy import stats

import survquant as sq

LEVELS = [0.25, 0.5, 0.75]


def simulate_outcomes(row_count=600, seed=0, curvature=0.0):
    """Return a design and its outcomes, whose median is linear for any `curvature`."""
    rng = np.random.default_rng(seed)
    exog = np.c_[np.ones(row_count), rng.uniform(-2, 2, row_count), rng.integers(0, 2, row_count)]
    scales = exog @ [0.8, 0.1, 0.2] + curvature * exog[:, 1] ** 2
    return exog, exog @ [0, 1, 0.5] + scales * rng.standard_normal(row_count)


def compute_true_coefficients(levels):
    """Return the (terms, levels) coefficients of `simulate_outcomes` without curvature."""
    return np.c_[[0, 1, 0.5]] + np.outer([0.8, 0.1, 0.2], stats.norm.ppf(levels))


def find_bounds(outcomes, visits):
    is_before = visits < outcomes[:, None]
    lower = np.where(is_before, visits, -np.inf).max(axis=1)
    return lower, np.where(is_before, np.inf, visits).min(axis=1)


def censor_outcomes(kind, outcomes, seed=1):
    """Return the lower and upper bounds of one kind of interval censoring."""
    if kind == "grid":
        return np.floor(outcomes), np.floor(outcomes) + 1
    rng = np.random.default_rng(seed)
    visit_count = 1 if kind == "current status" else 3
    bounds = find_bounds(outcomes, rng.uniform(-4, 4, (len(outcomes), visit_count)))
    return np.where((kind == "mixed") & (rng.random(len(outcomes)) < 0.3), outcomes, bounds)


def build_model(kind, exog, outcomes, scale=1.0, **options):
    """Return the model of `scale` times the censored outcomes."""
    if kind == "limits":
        limit = tuple(sorted((-1.5 * scale, 2 * scale)))
        return sq.CensoredQuantReg(scale * outcomes.clip(-1.5, 2), exog, limit=limit, **options)
    lower, upper = np.sort(scale * np.array(censor_outcomes(kind, outcomes)), axis=0)
    return sq.CensoredQuantReg(lower, exog, upper=upper, **options)
