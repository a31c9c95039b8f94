"""The passes over rows of the test in `linearity.py`.

`rows` holds the design; its (combinations, rows) products with the coefficients at each node and
then with the indices; the outcome; the status; and the weights.
"""

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.solvers.kernels import fill_at_risk

TRANSFORM_COUNT = 2
MIN_VARIANCE_FRACTION = 1e-5  # of that of a standardized variable; less is rounding error
# Heuristics, in standard deviations. The square is linear beyond the first, so that outliers do not
# dominate the sums. The S-shaped transform is constant beyond the second.
_MAX_QUADRATIC_DISTANCE = 2
_MAX_RAMP_DISTANCE = 0.5


@compiled
def _get_variable(exog: Array, combinations: Array, variable_count: int, j: int) -> Array:
    """Return column j, or for a larger j one of the indices, which are the last combinations."""
    return exog[:, j] if j < exog.shape[1] else combinations[j - variable_count]


@compiled
def transform_variable(values: Array, scaling: Array, linear: Array, transforms: Array) -> None:
    """Write the standardized `values` to `linear`, and their convex and S-shaped `transforms`."""
    center, inverse_scale = scaling[0], scaling[1]
    outer, inner = np.float32(_MAX_QUADRATIC_DISTANCE), np.float32(_MAX_RAMP_DISTANCE)
    for i in range(len(values)):
        linear[i] = (values[i] - center) * inverse_scale
    for i in range(len(values)):
        clipped = min(max(linear[i], -outer), outer)
        transforms[0, i] = clipped * (linear[i] + linear[i] - clipped)
        transforms[1, i] = min(max(linear[i], -inner), inner)


@compiled
def prepare_variables(
    rows: tuple,
    tested_nodes: Array,
    density_widths: Array,
    is_tested: Array,
    scaling: Array,
    projections: Array,
) -> None:
    """Write each variable's `scaling` and `projections`, and clear `is_tested` if it is binary.

    The projection of a transform g on 1 and z, with density weights d, uses the sums of the
    products d, dz, dzz, dg and dzg.
    """
    exog, combinations, endog, status, weights = rows
    n, variable_count = len(endog), len(scaling)
    densities = np.empty((len(tested_nodes), n), np.float32)
    for t, k in enumerate(tested_nodes):
        for i in range(n):  # Epanechnikov's kernel
            distance = (endog[i] - combinations[k, i]) / density_widths[k]
            densities[t, i] = weights[i] * status[i] * max(5 - distance**2, 0.0)
    linear, transforms = np.empty(n, np.float32), np.empty((TRANSFORM_COUNT, n), np.float32)
    for j in range(variable_count):
        values = _get_variable(exog, combinations, variable_count, j)
        m1 = m2 = m3 = m4 = 0.0  # sums of the powers
        for i in range(n):
            offset = values[i] - values[0]
            m1, m2, m3, m4 = m1 + offset, m2 + offset**2, m3 + offset**3, m4 + offset**4
        is_continuous = m3**2 < (1 - MIN_VARIANCE_FRACTION) * m2 * m4  # by Cauchy and Schwarz
        scaling[j, 0], scaling[j, 1] = values[0] + m1 / n, n / np.sqrt(n * m2 - m1**2)
        transform_variable(values, scaling[j], linear, transforms)
        for t in range(len(tested_nodes)):
            for s in range(TRANSFORM_COUNT if is_tested[t, j] else 0):
                d = dz = dzz = dg = dzg = np.float32(0)
                for i in range(n):
                    weight, z, g = densities[t, i], linear[i], transforms[s, i]
                    d, dz, dzz = d + weight, dz + weight * z, dzz + weight * z * z
                    dg, dzg = dg + weight * g, dzg + weight * z * g
                determinant = d * dzz - dz * dz
                slope = (d * dzg - dz * dg) / determinant
                projections[t, j, s, 0], projections[t, j, s, 1] = (dg - slope * dz) / d, slope
                is_tested[t, j] &= is_continuous and determinant > MIN_VARIANCE_FRACTION * d * dzz


@compiled
def fill_event_counts(
    rows: tuple, tested_nodes: Array, steps: Array, kernel_parameters: Array, counts: Array
) -> None:
    """Write a_i and d_i F_i to the (tested nodes, 2, rows) `counts`, for right-censored rows.

    Each row of `steps` has a node's hazard, implicit hazard and bandwidth.
    """
    _, combinations, endog, status, _ = rows
    n = len(endog)
    residuals, at_risk, hazard = np.empty(n, np.float32), np.empty(n, np.float32), np.zeros(n)
    t = 0
    for k in range(len(steps)):
        increment, implicit_hazard, bandwidth = steps[k, 0], steps[k, 1], steps[k, 2]
        for i in range(n):
            hazard[i] += increment * (at_risk[i] if k else 1.0)
            residuals[i] = (endog[i] - combinations[k, i]) / bandwidth
        fill_at_risk(kernel_parameters, residuals, 1.0, at_risk)
        if k == tested_nodes[t]:
            for i in range(n):
                counts[t, 0, i] = hazard[i] + implicit_hazard * at_risk[i]
                counts[t, 1, i] = status[i] * (1 - at_risk[i])
            t += 1


@compiled
def accumulate_scores(
    rows: tuple,
    groups: Array,
    counts: Array,
    is_tested: Array,
    scaling: Array,
    projections: Array,
    sums: Array,
    cluster_scores: Array,
) -> None:
    """Add the rows' scores, variances and event counts to `sums`, and scores to their clusters.

    `counts` are as in `fill_event_counts`.
    """
    exog, combinations, endog, _, weights = rows
    n, variable_count = len(endog), len(scaling)
    martingales = np.empty((len(counts), n), np.float32)
    variances = np.empty((len(counts), n), np.float32)
    event_counts = np.zeros(len(counts))
    for t in range(len(counts)):
        event_count = 0.0
        for i in range(n):
            expected, observed = counts[t, 0, i], counts[t, 1, i]
            martingales[t, i] = weights[i] * (observed - expected)
            variances[t, i] = weights[i] ** 2 * (2 * expected + observed) / 3
            event_count += variances[t, i]
        event_counts[t] = event_count
    linear, transforms = np.empty(n, np.float32), np.empty((TRANSFORM_COUNT, n), np.float32)
    for j in range(variable_count):
        is_transformed = False
        for t in range(len(counts)):
            for s in range(TRANSFORM_COUNT if is_tested[t, j] else 0):
                if not is_transformed:
                    values = _get_variable(exog, combinations, variable_count, j)
                    transform_variable(values, scaling[j], linear, transforms)
                    is_transformed = True
                intercept, coefficient = projections[t, j, s, 0], projections[t, j, s, 1]
                score = variance = np.float32(0)
                for i in range(n):
                    residual = transforms[s, i] - intercept - coefficient * linear[i]
                    score += residual * martingales[t, i]
                    variance += residual * residual * variances[t, i]
                sums[0, t, j, s] += score
                sums[1, t, j, s] += variance
                sums[2, t, j, s] += event_counts[t]
                for i in range(len(groups)):
                    residual = transforms[s, i] - intercept - coefficient * linear[i]
                    cluster_scores[t, j, s, groups[i]] += residual * martingales[t, i]
