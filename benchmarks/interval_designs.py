"""Simulated outcomes with interval censoring or two limits, and their true coefficients.

The covariates are a binary x1, a uniform x2, and alternating binary and normal columns. Each
outcome is its linear quantile at a uniform level.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

import survquant as sq

_EXTRA_COEFFICIENT = 0.05  # of each added column, except in outcomes that are positive
_BIMODAL_GRID = np.linspace(-3, 3, 6001)
_BIMODAL_CDF = special.ndtr((_BIMODAL_GRID - [[-0.7], [0.7]]) / 0.3).mean(axis=0)


def get_normal_coefficients(levels):
    error = special.ndtri(levels)
    return np.array([0.5 * error, 0.5 + 0.2 * error, -0.3 + 0.1 * error])


def get_weibull_coefficients(levels):
    error = np.log(-np.log1p(-levels))
    return np.array([0.5 * error, 0.2 + 0.8 * levels**2, -0.3 + 0 * error])


def get_bimodal_coefficients(levels):
    error = np.interp(levels, _BIMODAL_CDF, _BIMODAL_GRID)
    return np.array([error, 0.5 + 0 * error, -0.3 + 0 * error])


def get_week_coefficients(levels):
    return np.outer([4, 3, 1], (-np.log1p(-levels)) ** 0.75)


def get_income_coefficients(levels):
    return np.outer([30, 10, 8], np.exp(0.7 * special.ndtri(levels)))


def find_bounds(outcome, visits):
    """Return the arguments of a model whose rows are inspected at `visits`."""
    is_before = visits < outcome[:, None]
    lower = np.where(is_before, visits, -np.inf).max(axis=1)
    return {"endog": lower, "upper": np.where(is_before, np.inf, visits).min(axis=1)}


def censor_at_visits(rng, outcome, x1):
    gaps = rng.uniform(0.1, 0.7, (len(outcome), 4)) * (1 + x1[:, None])
    return find_bounds(outcome, np.log(gaps.cumsum(axis=1)))


def censor_mixture(rng, outcome, x1):
    bounds = find_bounds(outcome, np.log(rng.uniform(0.1, 1.3, (len(outcome), 3)).cumsum(axis=1)))
    is_exact = (rng.random(len(outcome)) < 0.2 + 0.3 * x1) & np.isfinite(bounds["upper"])
    return {name: np.where(is_exact, outcome, values) for name, values in bounds.items()}


def censor_current_status(rng, outcome, x1):
    return find_bounds(outcome, rng.normal(-0.5 + 0.3 * x1, 0.8)[:, None])


def censor_uniformly(rng, outcome, x1):
    return find_bounds(outcome, rng.uniform(-2.2, 2, (len(outcome), 5)))


def round_to_weeks(rng, outcome, x1):
    last_week = rng.integers(3, 21, len(outcome))
    lower = np.minimum(np.floor(outcome), last_week)
    return {"endog": lower, "upper": np.where(outcome <= last_week, lower + 1, np.inf)}


def assign_brackets(rng, outcome, x1):
    return find_bounds(outcome, np.array([0, 15, 25, 35, 50, 75, 100, 150.0]))


def clip_to_limits(rng, outcome, x1):
    return {"endog": outcome.clip(-0.8, 0.9), "limit": (-0.8, 0.9)}


class Design(NamedTuple):
    get_coefficients: Callable
    censor: Callable
    extra_coefficient: float = _EXTRA_COEFFICIENT

    def build_model(self, row_count, column_count, seed):
        rng = np.random.default_rng(seed)
        exog = rng.standard_normal((row_count, column_count))
        exog[:, 1::2] = exog[:, 1::2] > 0
        exog[:, 0] = 1
        exog[:, 2] = rng.uniform(0, 2, row_count)
        outcome = np.vecdot(exog, self.compute_truth(rng.random(row_count), column_count))
        return sq.CensoredQuantReg(exog=exog, **self.censor(rng, outcome, exog[:, 1]))

    def compute_truth(self, levels, column_count):
        """Return the (levels, terms) coefficients."""
        extra = np.full((len(levels), column_count - 3), self.extra_coefficient)
        return np.hstack([self.get_coefficients(np.asarray(levels)).T, extra])


DESIGNS = {
    "four visits": Design(get_weibull_coefficients, censor_at_visits),
    "all four kinds": Design(get_normal_coefficients, censor_mixture),
    "current status": Design(get_weibull_coefficients, censor_current_status),
    "whole weeks": Design(get_week_coefficients, round_to_weeks, 0),
    "income brackets": Design(get_income_coefficients, assign_brackets, 0),
    "bimodal errors": Design(get_bimodal_coefficients, censor_uniformly),
    "two limits": Design(get_normal_coefficients, clip_to_limits),
}
