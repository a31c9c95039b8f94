"""Each row's influence on the solution in one window, and the sparsity that scales it."""

import numpy as np

from survquant.core.compiled import compiled
from survquant.core.typing import Array
from survquant.estimators.local.problem import WindowProblem
from survquant.smoothing.polynomial import factorize_gram, solve_backward, solve_forward
from survquant.smoothing.selection import select_weighted
from survquant.solvers.columns import add_product
from survquant.solvers.martingale import MartingaleEquation, MartingaleSolution

# A basis row's R is rounded, since its fraction understates the variance. Ties round up.
_AT_RISK_THRESHOLD = 0.5 - 1e-7
_TIE_TOLERANCE = 1e-6  # heuristic: a residual's rounding error, relative to the outcomes' spacing
_QUOTIENT_BIAS = 0.96  # 1.96^2 / 4: the difference quotient's bias for a normal outcome
# Heuristic bounds on the probability inside the difference quotient, in multiples of the bandwidth.
_MIN_QUOTIENT_MASS = 0.5
_MAX_QUOTIENT_MASS = 2.5
_MIN_LEVEL_RATIO = 0.4  # heuristic: of the level of the interval's lower side to that of the fit


@compiled
def add_influence(
    problem: WindowProblem,
    indices: Array,
    equation: MartingaleEquation,
    at_risk: Array,
    cholesky: Array,
    loadings: Array,
    sparsity: float,
    score_columns: Array,
    scores: Array,
) -> None:
    """Add K_i z_i' sum_k v_k (M_ik - M_i,k-1) to `scores`, where v_k = inverse(B_k) l for each l.

    `cholesky` factorizes B_1 on input. The residuals are M_ik = a_ik - d_i F_ik, so with R_i0 = 1
    and D_k = w_k v_k + 2 sum_{m > k} w_m v_m, the sum is D_1 + sum_k (R_ik - R_i,k-1) (D_k + d_i
    v_k). Few of those terms are nonzero.
    """
    columns, _, is_event, weights, step_weights = equation
    values, (start, stop, codes) = columns
    size, (dense_count, count) = len(cholesky), values.shape
    level_count, contrast_count = len(step_weights), len(loadings)
    directions = np.empty((level_count, 2, size, contrast_count))  # D_k + d v_k, by k and d
    gram_weights, buffer, vector = np.empty(count), np.empty(count), np.empty(size)
    for k in range(level_count):
        if k:
            _fill_gram_weights(problem, indices, weights, at_risk[k - 1], at_risk[k], gram_weights)
            factorize_gram(columns, gram_weights, buffer, cholesky)
        for contrast in range(contrast_count):
            for term in range(size):
                vector[term] = loadings[contrast, term] * sparsity * (1 - problem.level)
            solve_forward(cholesky, problem.polynomial.is_required, vector)
            solve_backward(cholesky, vector)
            for term in range(size):
                directions[k, 1, term, contrast] = vector[term]
    for term in range(size):
        for contrast in range(contrast_count):
            later_sum = 0.0
            for k in range(level_count - 1, -1, -1):
                step = step_weights[k] * directions[k, 1, term, contrast]
                directions[k, 0, term, contrast] = later_sum + step
                directions[k, 1, term, contrast] += later_sum + step
                later_sum += 2 * step

    influence = np.empty((contrast_count, count))
    for contrast in range(contrast_count):  # the term D_1
        for term in range(size):
            vector[term] = directions[0, 0, term, contrast]
        for i in range(count):
            influence[contrast, i] = 0.0
        add_product(columns, vector, 1.0, influence[contrast])
    row_influence = np.empty(contrast_count)
    for i in range(count):
        for contrast in range(contrast_count):
            row_influence[contrast] = influence[contrast, i]
        was_at_risk = True
        for k in range(level_count):
            if was_at_risk == (at_risk[k, i] > _AT_RISK_THRESHOLD):
                continue
            sign, event = -1.0 if was_at_risk else 1.0, np.uint64(is_event[i] > 0)
            for index in range(dense_count + (stop > 0 and codes[i] >= 0)):
                is_dense = index < dense_count
                term = index + (stop - start) * (index >= start) if is_dense else codes[i]
                factor = sign * values[index, i] if is_dense else sign
                for contrast in range(contrast_count):
                    row_influence[contrast] += factor * directions[k, event, term, contrast]
            was_at_risk = not was_at_risk
        row = np.uint64(problem.score_rows[np.uint64(indices[i])])
        for contrast in range(contrast_count):
            scores[row, np.uint64(score_columns[contrast])] += weights[i] * row_influence[contrast]


@compiled
def _fill_gram_weights(
    problem: WindowProblem,
    indices: Array,
    weights: Array,
    previous_at_risk: Array,
    at_risk: Array,
    gram_weights: Array,
) -> None:
    """Write the weights of B_k. Shrinking identified rows' R to their mean keeps it nonsingular."""
    total, count = 0.0, 0
    for k in range(len(indices)):
        gram_weights[k] = (previous_at_risk[k] + at_risk[k]) / 2
        is_counted = problem.is_identified[np.uint64(indices[k])] & (weights[k] > 0)
        total, count = total + is_counted * gram_weights[k], count + is_counted
    mean = total / max(count, 1)
    for k in range(len(indices)):
        i = np.uint64(indices[k])
        shift = problem.at_risk_shrinkage * problem.is_identified[i] * (mean - gram_weights[k])
        gram_weights[k] = weights[k] * problem.densities[i] * (gram_weights[k] + shift)


@compiled
def estimate_sparsity(
    problem: WindowProblem,
    indices: Array,
    row_weights: Array,
    solution: MartingaleSolution,
    residuals: Array,
) -> float:
    """Return a difference quotient of the residuals outside the basis; NaN if none is an event.

    Its interval has a probability of Hall and Sheather's bandwidth on each side of the fit. Without
    censoring weights, that probability is relative to the weight at risk.
    """
    rows, level, at_risk, count = problem.rows, problem.level, solution.at_risk[-1], len(indices)
    weights, event_weights = np.empty(count), np.empty(count)
    total, square_sum, at_risk_sum = 0.0, 0.0, 0.0
    for k in range(count):
        weights[k] = row_weights[k]
        total, square_sum = total + weights[k], square_sum + weights[k] ** 2
    bandwidth = problem.bandwidth_constant * (square_sum / total**2) ** (1 / 3)
    bandwidth = min(level / 2, (1 - level) / 2, bandwidth)
    spacing, total, basis_sum = np.inf, 0.0, 0.0
    for k in solution.bases[-1]:
        if 0 <= k < count:
            basis_sum += weights[k]
            weights[k], spacing = 0.0, min(spacing, rows.spacing[indices[k]])
    for k in range(count):
        event_weights[k] = 0.0 if rows.is_censored[np.uint64(indices[k])] else weights[k]
        total, at_risk_sum = total + weights[k], at_risk_sum + row_weights[k] * at_risk[k]
    if problem.is_sequential:
        total = at_risk_sum / (1 - level)

    candidate_weights = event_weights if problem.is_sequential else weights
    side_residuals, side_weights, lower, upper = np.empty(count), np.empty(count), 0.0, 0.0
    for side in range(2):
        sign, side_count, side_sum = 2.0 * side - 1, 0, 0.0
        for k in range(count):
            weight = candidate_weights[k] if sign * (at_risk[k] - 0.5) > 0 else 0.0
            side_residuals[side_count], side_weights[side_count] = sign * residuals[k], weight
            side_sum, side_count = side_sum + weight, side_count + (weight > 0)
        if side_count:
            target = min(bandwidth * total, side_sum / 2)
            distance = max(select_weighted(side_residuals, side_weights, side_count, target), 0.0)
            lower, upper = (lower, distance) if side else (-distance, upper)

    if problem.is_sequential:
        lower, upper = lower - _TIE_TOLERANCE * spacing, upper + _TIE_TOLERANCE * spacing
    event_sum, upper_sum, exposure = 0.0, 0.0, 0.0
    for k in range(count):
        weight = event_weights[k] if (lower <= residuals[k]) & (residuals[k] <= upper) else 0.0
        event_sum, upper_sum = event_sum + weight, upper_sum + weight * at_risk[k]
        exposure += row_weights[k] * max(min(residuals[k], upper) - lower, 0.0)
    width = max(upper - lower, spacing)  # with tied outcomes the difference can be zero
    max_mass = _MAX_QUOTIENT_MASS * bandwidth
    if not problem.is_sequential:
        mass = min(max(event_sum / total, _MIN_QUOTIENT_MASS * bandwidth), max_mass)
        return width / mass / (1 + _QUOTIENT_BIAS * bandwidth**2 / problem.bandwidth_constant**3)
    if event_sum == 0 or at_risk_sum == 0 or spacing == np.inf:
        return np.nan
    mass = min((1 - level) * width * event_sum / exposure, max_mass)  # events / exposure = hazard
    # The basis rows separate the interval's sides, so each has the hazard at another level. As in
    # the logistic distribution, that is taken to be proportional to the level.
    upper_share, gap = upper_sum / event_sum, basis_sum / total
    lower_level = max(level - (gap + (1 - upper_share) * mass) / 2, _MIN_LEVEL_RATIO * level)
    upper_level = min(level + (gap + upper_share * mass) / 2, 1.0)
    return width / mass / level / ((1 - upper_share) / lower_level + upper_share / upper_level)
