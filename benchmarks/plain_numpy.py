"""He, Pan, Tan and Zhou's Algorithm 1 in plain NumPy: the fixed baseline for timings."""

import numpy as np
from scipy.special import ndtr

GRID = np.arange(1, 17) / 20


def compute_paper_bandwidth(row_count, covariate_count):
    """Return the authors' default bandwidth."""
    return max(((covariate_count + np.log(row_count)) / row_count) ** 0.4, 0.05)


def run_algorithm_1(exog, endog, status, grid, bandwidth, tolerance=1e-4):
    """Return standardized coefficients at each level, by Barzilai-Borwein gradient descent."""
    covariates = exog[:, 1:]
    design = np.c_[exog[:, 0], (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)]
    beta = np.linalg.solve(design.T @ design, design.T @ endog)
    beta[0] += np.quantile(endog - design @ beta, grid[0])
    hazard_increments = np.r_[-np.diff(np.log1p(-grid)), 0]
    cumulative_hazard = np.full(len(design), grid[0])
    path = []
    for hazard_increment in hazard_increments:
        previous_beta = previous_gradient = None
        while True:
            kernel_cdf = ndtr((design @ beta - endog) / bandwidth)
            gradient = (status * kernel_cdf - cumulative_hazard) @ design / len(design)
            if abs(gradient).max() <= tolerance:
                break
            step_size = 1.0
            if previous_beta is not None:
                step = beta - previous_beta
                gradient_change = gradient - previous_gradient
                if step @ gradient_change > 0:
                    squared_norm = gradient_change @ gradient_change
                    step_size = min(step @ gradient_change / squared_norm, 100)
            previous_beta = beta
            previous_gradient = gradient
            beta = beta - step_size * gradient
        cumulative_hazard += hazard_increment * (1 - kernel_cdf)
        path.append(beta)
    return np.transpose(path)
