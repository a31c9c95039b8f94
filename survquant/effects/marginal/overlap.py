"""The rows whose covariates hardly occur in the other group."""

import numpy as np
from scipy import special

from survquant.core.typing import Array

# Heuristic: a row lacks overlap if its covariates are this many times as frequent in its own
# group. With equal groups, that is a propensity score below 0.02 or above 0.98.
_MAX_DENSITY_RATIO = 50
_MAX_GROUP_ROWS = 5000  # heuristic: enough to estimate a fraction to a percentage point
_RIDGE = 1.0  # on standardized columns; it keeps the estimate finite for separated groups
_MAX_ITERATIONS = 25
_TOLERANCE = 0.01  # of the change in a logit


def estimate_nonoverlap(exog: Array, is_second: Array, weights: Array) -> tuple[float, float]:
    """Return the fraction of each group's rows that have no counterpart in the other group.

    The density ratio is from a logistic regression on the columns and their squares.
    """
    members = [np.flatnonzero(is_second == code) for code in (0, 1)]
    rows = np.concatenate([group[:: 1 + len(group) // _MAX_GROUP_ROWS] for group in members])
    codes = is_second[rows].astype(int)
    weights = weights[rows] / np.bincount(codes, weights[rows])[codes]
    features = _standardize(exog[rows])
    is_continuous = ((features > features.min(0)) & (features < features.max(0))).any(axis=0)
    features = np.c_[np.ones(len(rows)), features, _standardize(features[:, is_continuous] ** 2)]
    # The groups have equal weight, so a logit is the log density ratio.
    ridge = _RIDGE * (weights @ weights) * np.eye(features.shape[1])
    coefficients = np.zeros(features.shape[1])
    logits = np.zeros(len(rows))
    for _ in range(_MAX_ITERATIONS):
        scores = special.expit(logits)
        hessian = features.T * (weights * scores * (1 - scores)) @ features + ridge
        gradient = (weights * (codes - scores)) @ features - ridge @ coefficients
        coefficients += np.linalg.solve(hessian, gradient)
        previous, logits = logits, features @ coefficients
        if weights @ np.abs(logits - previous) < _TOLERANCE:
            break
    is_isolated = logits * (2 * codes - 1) > np.log(_MAX_DENSITY_RATIO)
    first, second = np.bincount(codes, weights * is_isolated).tolist()
    return first, second


def _standardize(columns: Array) -> Array:
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)
