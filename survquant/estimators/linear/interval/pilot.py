"""The starting values: maximum likelihood for a linear model with logistic errors.

With l and r the standardized bounds and F the logistic distribution function, a row's likelihood
factors as ``F(r) (1 - F(l)) (1 - exp(l - r))``. Its logarithm is concave in the inverse scale and
the coefficients divided by the scale, so Newton's method finds the maximum from any start.
"""

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.estimators.linear.interval.rows import Rows

# Heuristics. A start needs little precision, and must be finite and insensitive to outliers.
_MAX_BOUND = 20  # in outcome scales
_RIDGE = 1e-3  # in rows
_MIN_GAIN = 0.05  # in log likelihood
_MAX_ITERATIONS = 40
_MIN_LENGTH = 1e-9  # of an interval; at this length, its likelihood is proportional to the density


def fit_logistic_model(rows: Rows) -> tuple[Array, float]:
    """Return the coefficients of the median, and the scale of the logistic distribution."""
    has_lower = np.isfinite(rows.lower)
    has_upper = np.isfinite(rows.upper)
    lower = rows.lower.clip(-_MAX_BOUND, _MAX_BOUND)
    upper = rows.upper.clip(-_MAX_BOUND, _MAX_BOUND)
    # A logistic regression with one success for each finite bound.
    predictors = np.concatenate([
        np.column_stack([rows.design, -lower])[has_lower],
        np.column_stack([-rows.design, upper])[has_upper],
    ])  # fmt: skip
    weights = np.concatenate([rows.weights[has_lower], rows.weights[has_upper]])
    lengths = np.maximum(upper - lower, _MIN_LENGTH)[has_lower & has_upper]
    closed_weights = rows.weights[has_lower & has_upper]

    def compute_log_likelihood(parameters: Array) -> float:
        if parameters[-1] <= 0:
            return -np.inf
        total = weights @ special.log_expit(predictors @ parameters)
        total += closed_weights @ np.log(-np.expm1(-parameters[-1] * lengths))
        return total + np.log(parameters[-1]) - _RIDGE / 2 * parameters @ parameters

    identity = np.eye(predictors.shape[1])
    parameters = identity[-1]
    log_likelihood = compute_log_likelihood(parameters)
    for _ in range(_MAX_ITERATIONS):
        failures = special.expit(-predictors @ parameters)
        gradient = weights * failures @ predictors - _RIDGE * parameters
        hessian = predictors.T * (weights * failures * (1 - failures)) @ predictors
        ratios = lengths / -np.expm1(-parameters[-1] * lengths)
        gradient[-1] += closed_weights @ (ratios - lengths) + 1 / parameters[-1]
        hessian[-1, -1] += closed_weights @ (ratios * (ratios - lengths)) + parameters[-1] ** -2
        step = np.linalg.solve(hessian + _RIDGE * identity, gradient)
        if step @ gradient < _MIN_GAIN:
            break
        while (candidate := compute_log_likelihood(parameters + step)) < log_likelihood:
            step /= 2
        parameters = parameters + step
        log_likelihood = candidate
    return parameters[:-1] / parameters[-1], 1 / parameters[-1]
