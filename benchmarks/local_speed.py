"""Speed and memory of local fits, on one thread.

python benchmarks/local_speed.py
"""

import numpy as np
import pandas as pd
from common import (
    format_duration,
    format_ratio,
    measure_min_times,
    measure_r_time,
    measure_scaling,
    print_table,
)

import survquant as sq
from survquant.estimators.local.smoother import ContrastTerms, Smoother

SCALING_ROW_COUNTS = (1000, 10_000, 100_000)
SCALING_HEADERS = ["1,000 rows", "10,000 rows", "100,000 rows", "100,000 / 10,000"]
MAX_R_WINDOW_COUNT = 2500  # R fits a subset of the windows, and its time is extrapolated
R_SETUP = """
    library(quantreg); p <- ncol(data) - 3; x <- t(data[, 1:p])
    centers <- seq(1, nrow(data), {step})
    powers <- as.matrix(expand.grid(rep(list(0:{degree}), p)))
    powers <- powers[rowSums(powers) <= {degree}, , drop = FALSE]
    build_window <- function(j) {{
        u <- (x - x[, j]) / data$radius[j]; w <- data$w * (1 - colSums(u^2)); rows <- which(w > 0)
        design <- matrix(1, length(rows), nrow(powers))
        for (k in 1:p) design <- design * outer(u[k, rows], 0:{degree}, "^")[, powers[, k] + 1]
        list(x = design, y = data$y[rows], w = w[rows]) }}
    problems <- lapply(centers, build_window)"""
R_SOLVE = "rq.wfit(problem$x, problem$y, 0.5, problem$w)"
R_LOOP = f"for (j in centers) {{ problem <- build_window(j); {R_SOLVE} }}"
R_SOLVER_ONLY = f"for (problem in problems) {R_SOLVE}"


def fit_median(data, terms, **options):
    model = sq.LocalCensoredQuantReg.from_formula(f"Surv(y, d) ~ {terms}", data)
    return model.fit(n_jobs=1, **options)


def compare_with_r(data, terms, degree):
    """Time a fit at every row, given its radius; survquant's time includes building the designs.

    This uses internal classes, since `predict` also computes radii and shares windows between rows.
    """
    level = fit_median(data, terms, degree=degree, method="ipcw")._fit.local_levels[0]
    smoother = Smoother.from_level(level, degree)
    points = level.covariates.rows.variables.T
    windows, window_indices = smoother.window_rule.cover_points(points, np.inf)
    loadings = smoother.polynomial.evaluate_monomials(points, windows.centers[window_indices])
    contrasts = ContrastTerms.from_loadings(window_indices, loadings)
    (seconds,) = measure_min_times(lambda: smoother.solve(windows, contrasts))
    frame = pd.DataFrame(points).assign(
        y=level.covariates.rows.outcome,
        w=level.censoring_weights.inverse_probabilities,
        radius=windows.half_widths[window_indices, 0],
    )
    step = 1 + len(data) // MAX_R_WINDOW_COUNT
    r_setup = R_SETUP.format(step=step, degree=degree)
    sizes = *points.shape, degree, round(smoother.window_rule.row_count)
    cells = [*(f"{size:,}" for size in sizes), format_duration(seconds)]
    for r_call in (R_LOOP, R_SOLVER_ONLY):
        r_seconds = step * measure_r_time(r_setup, r_call, frame, rounds=3)
        cells.append(f"{format_duration(r_seconds)} ({format_ratio(r_seconds, seconds)})")
    return cells


def measure_band_scaling(covariate_count):
    points = pd.DataFrame({"x1": np.linspace(-0.95, 0.95, 100), "x2": 0.0})
    terms = " + ".join(points.columns[:covariate_count])
    samples = [
        sq.datasets.simulate_wave(row_count, covariates=covariate_count)
        for row_count in SCALING_ROW_COUNTS
    ]
    jobs = [
        lambda data=data: fit_median(data, terms).get_prediction(points).conf_band()
        for data in samples
    ]
    return [covariate_count, *measure_scaling(jobs, rounds=3)]


if __name__ == "__main__":
    single_index_data = sq.datasets.simulate_single_index(2000)
    cases = [
        (sq.datasets.simulate_wave(500, covariates=1), "x1", 2),
        (sq.datasets.simulate_wave(2000), "x1 + x2", 2),
        *((single_index_data, "x1 + x2 + x3", degree) for degree in (1, 2, 3)),
        (sq.datasets.simulate_wave(10_000), "x1 + x2", 2),
    ]
    headers = ["Rows", "Covariates", "Degree", "Window", "survquant", "R loop", "rq.wfit only"]
    print_table(headers, (compare_with_r(*case) for case in cases))
    print_table(["Covariates", *SCALING_HEADERS], map(measure_band_scaling, (1, 2)))
