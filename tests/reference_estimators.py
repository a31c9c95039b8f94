"""An unoptimized implementation of the smoothed process, written from its estimating equations."""

import numpy as np
from scipy import optimize, stats

DISTRIBUTIONS = {
    "gaussian": stats.norm(),
    "logistic": stats.logistic(),
    "uniform": stats.uniform(-1, 2),
    "epanechnikov": stats.beta(2, 2, -1, 2),
    "triangular": stats.triang(0.5, -1, 2),
}


def solve_smoothed_process(sample, grid, *, bandwidth, rule, kernel="gaussian", weights=1.0):
    """Return (terms, levels) coefficients from a root finder in double precision."""
    exog, endog, status = sample.exog, sample.endog, sample.status
    cdf = DISTRIBUTIONS[kernel].cdf
    params = np.linalg.lstsq(exog, endog, rcond=None)[0]
    hazard = np.zeros(len(endog))
    at_risk = np.ones(len(endog))
    previous_level = 0.0
    path = []

    def evaluate_equations(params, explicit_hazard, implicit_step):
        indicators = cdf((exog @ params - endog) / bandwidth)
        martingale = status * indicators - explicit_hazard - implicit_step * (1 - indicators)
        return exog.T @ (weights * martingale)

    for level in grid:
        if rule == "left":
            explicit_step = np.log((1 - previous_level) / (1 - level)) if previous_level else level
            implicit_step = 0
        else:
            explicit_step = implicit_step = (level - previous_level) / (2 - level - previous_level)
        explicit_hazard = hazard + explicit_step * at_risk
        arguments = explicit_hazard, implicit_step
        for _ in range(30):  # preconditioned gradient steps give the root finder's starting value
            params = params - np.linalg.solve(exog.T @ exog, evaluate_equations(params, *arguments))
        params = optimize.root(evaluate_equations, params, args=arguments, tol=1e-12).x
        assert np.abs(evaluate_equations(params, *arguments)).max() < 1e-6
        at_risk = 1 - cdf((exog @ params - endog) / bandwidth)
        hazard = explicit_hazard + implicit_step * at_risk
        previous_level = level
        path.append(params)
    return np.array(path).T
