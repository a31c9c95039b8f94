"""Time and memory of the penalized process, on wide data at 13 levels and on tall data.

python benchmarks/penalized_speed.py
"""

from functools import partial

import numpy as np
from common import (
    format_duration,
    format_ratio,
    measure_min_times,
    measure_peak_megabytes,
    print_table,
)
from scipy.special import ndtr

import survquant as sq

GRID = np.arange(2, 15) / 20
ALPHA = 0.05
BANDWIDTH = 0.5 * (np.log(1000) / 400) ** 0.25
PAPER_OPTIONS = {"alpha": ALPHA, "grid": GRID, "rule": "left", "bandwidth": BANDWIDTH}
# From section A.2 of He, Pan, Tan and Zhou's supplement.
MIN_CURVATURE = 0.5
CURVATURE_FACTOR = 1.5
STEP_TOLERANCE = 1e-5


def fit_numpy_lasso(sample):
    """Return the slopes at the last level, by the algorithm of section A.2 in plain NumPy."""
    design = sample.exog.copy()
    design[:, 1:] = (design[:, 1:] - design[:, 1:].mean(axis=0)) / design[:, 1:].std(axis=0)
    row_count, column_count = design.shape
    hazards = np.log((1 - GRID[0]) / (1 - GRID))
    cumulative_hazard = np.full(row_count, GRID[0])
    beta = np.zeros(column_count)
    beta[0] = np.quantile(sample.endog, GRID[0])

    def evaluate_loss(coefficients):
        fitted = design @ coefficients
        scaled = (fitted - sample.endog) / BANDWIDTH
        kernel_cdf = ndtr(scaled)
        density = np.exp(-scaled * scaled / 2) / np.sqrt(2 * np.pi)
        integral = BANDWIDTH * (scaled * kernel_cdf + density)
        return (sample.status @ integral - cumulative_hazard @ fitted) / row_count, kernel_cdf

    for hazard, hazard_increment in zip(hazards, np.diff(hazards, append=0), strict=True):
        penalties = ALPHA * (1 + hazard) * (np.arange(column_count) > 0)
        loss, kernel_cdf = evaluate_loss(beta)
        curvature = MIN_CURVATURE
        step = np.ones(1)
        while np.linalg.norm(step) > STEP_TOLERANCE:
            gradient = design.T @ (sample.status * kernel_cdf - cumulative_hazard) / row_count
            loss_bound = loss + 1e-14  # allows for rounding error
            while True:
                step = -np.clip(
                    beta, (gradient - penalties) / curvature, (gradient + penalties) / curvature
                )
                loss, kernel_cdf = evaluate_loss(beta + step)
                if loss <= loss_bound + step @ (gradient + curvature * step / 2):
                    break
                curvature *= CURVATURE_FACTOR
            beta = beta + step
            curvature = max(curvature / CURVATURE_FACTOR, MIN_CURVATURE)
        cumulative_hazard += hazard_increment * (1 - kernel_cdf)
    return beta[1:] / sample.exog[:, 1:].std(axis=0)


def fit_penalized(sample, **options):
    model = sq.CensoredQuantReg(sample.endog, sample.exog, sample.status)
    return model.fit_regularized(GRID, **options)


def compare_with_numpy():
    sample = sq.datasets.simulate_linear(400, 1000, nonzero=10)
    slopes = fit_penalized(sample, **PAPER_OPTIONS).params.iloc[1:, -1]
    np.testing.assert_allclose(slopes, fit_numpy_lasso(sample), atol=5e-3)
    jobs = {
        "One lasso fit in plain NumPy": partial(fit_numpy_lasso, sample),
        "One lasso fit": partial(fit_penalized, sample, alpha=ALPHA),
    }
    for penalty in ("lasso", "scad", "mcp"):
        jobs[f"Cross-validated {penalty}"] = partial(fit_penalized, sample, penalty=penalty)
    times = measure_min_times(*jobs.values(), rounds=5)
    for name, seconds in zip(jobs, times, strict=True):
        yield name, format_duration(seconds), f"{seconds / times[0]:.2g}"


def measure_column_scaling(column_counts=(1000, 10_000, 20_000)):
    samples = [sq.datasets.simulate_linear(400, count, nonzero=10) for count in column_counts]
    single_jobs = [partial(fit_penalized, sample, alpha=ALPHA) for sample in samples]
    cv_jobs = [partial(fit_penalized, sample) for sample in samples]
    single_times = measure_min_times(*single_jobs, rounds=10)
    cv_times = measure_min_times(*cv_jobs, rounds=2)
    for i, column_count in enumerate(column_counts):
        yield [
            f"{column_count:,}",
            format_duration(single_times[i]),
            format_ratio(single_times[i], single_times[0]),
            format_duration(cv_times[i]),
            format_ratio(cv_times[i], cv_times[0]),
            f"{samples[i].exog.nbytes / 1e6:.0f} MB",
            f"{measure_peak_megabytes(cv_jobs[i]):.0f} MB",
        ]


def measure_row_scaling(row_counts=(5000, 50_000)):
    samples = [sq.datasets.simulate_linear(count, 20, nonzero=10) for count in row_counts]
    models = [sq.CensoredQuantReg(item.endog, item.exog, item.status) for item in samples]
    for penalty in ("lasso", "scad", "mcp"):
        jobs = [partial(model.fit_regularized, penalty=penalty) for model in models]
        times = measure_min_times(*jobs, rounds=1)
        yield penalty, *map(format_duration, times), format_ratio(times[1], times[0])


if __name__ == "__main__":
    print_table(["400 rows, 1,000 columns", "Time", "Time / NumPy's"], compare_with_numpy())
    headers = ["Columns", "One fit", "Ratio", "Cross-validated", "Ratio", "Data", "Peak memory"]
    print_table(headers, measure_column_scaling())
    headers = ["Cross-validated median, 20 columns", "5,000 rows", "50,000 rows", "Ratio"]
    print_table(headers, measure_row_scaling())
