"""Speed of the default linear fit against plain NumPy, statsmodels and, if Rscript is on PATH, R.

python benchmarks/linear_speed.py [process | median | bootstrap | large | startup]...
"""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    format_duration,
    format_ratio,
    measure_min_times,
    measure_peak_megabytes,
    measure_r_time,
    print_table,
    time_call,
)
from plain_numpy import GRID, compute_paper_bandwidth, run_algorithm_1
from statsmodels.regression.quantile_regression import QuantReg

import survquant as sq

SIZES = [(400, 5), (5000, 100), (20_000, 200), (200_000, 20)]  # rows and covariates
R_SETUP = """library(quantreg); library(conquer); library(survival); grid <- (1:16) / 20
    x <- as.matrix(data[, -(1:2)]); y <- data$y; d <- data$d"""
R_CRQ = 'crq(Surv(y, d) ~ x, method = "PengHuang", grid = grid)'
R_CONQUER = 'conquer(x, y, ci = "asymptotic")'
MAX_CRQ_SIZE = 500_000  # rows times covariates; above this, crq takes minutes


def build_model(sample):
    return sq.CensoredQuantReg(sample.endog, sample.exog, sample.status)


def fit_levels(sample, **options):
    return build_model(sample).fit(GRID, **options)


def fit_with_numpy(sample):
    bandwidth = compute_paper_bandwidth(len(sample.exog), sample.exog.shape[1] - 1)
    return run_algorithm_1(sample.exog, sample.endog, sample.status, GRID, bandwidth)


def compute_default_bse(sample):
    return build_model(sample).fit().bse


def measure_process(row_count, covariate_count):
    sample = sq.datasets.simulate_linear(row_count, covariate_count)
    job = partial(fit_levels, sample)
    rounds = 8 if row_count > 1000 else 200
    seconds, smooth_seconds = measure_min_times(job, partial(job, method="smooth"), rounds=rounds)
    (errors_seconds,) = measure_min_times(lambda: job().bse, rounds=rounds // 4)
    # Not interleaved: BLAS's threads keep spinning after it, and would slow the next job.
    (numpy_seconds,) = measure_min_times(partial(fit_with_numpy, sample), rounds=rounds // 4)
    crq_seconds = np.nan
    if row_count * covariate_count <= MAX_CRQ_SIZE:
        crq_seconds = measure_r_time(R_SETUP, R_CRQ, sample.frame(), rounds=2)
    return [
        f"{row_count:,} x {covariate_count}",
        format_duration(seconds),
        format_ratio(numpy_seconds, seconds),
        format_ratio(crq_seconds, seconds),
        f"{seconds / smooth_seconds - 1:.0%}",
        format_duration(errors_seconds),
        f"{measure_peak_megabytes(job):.1f}",
    ]


def print_process_table():
    headers = ["16 levels", "Time", "Against NumPy", "Against crq", "Cost of the linearity test"]
    headers += ["With standard errors", "Peak MB"]
    print_table(headers, (measure_process(*size) for size in SIZES))


def measure_median(row_count, covariate_count):
    sample = sq.datasets.simulate_linear(row_count, covariate_count)
    censored_seconds, uncensored_seconds = measure_min_times(
        partial(compute_default_bse, sample),
        lambda: sq.CensoredQuantReg(sample.endog, sample.exog).fit().bse,
        rounds=3 if row_count > 1000 else 100,
    )
    _, statsmodels_seconds = time_call(QuantReg(sample.endog, sample.exog).fit)
    conquer_seconds = measure_r_time(R_SETUP, R_CONQUER, sample.frame(), rounds=3)
    return [
        f"{row_count:,} x {covariate_count}",
        format_duration(censored_seconds),
        format_duration(uncensored_seconds),
        format_ratio(statsmodels_seconds, uncensored_seconds),
        format_ratio(conquer_seconds, uncensored_seconds),
    ]


def print_median_table():
    headers = ["Median with standard errors", "Censored", "Uncensored"]
    headers += ["Against QuantReg", "Against conquer"]
    print_table(headers, (measure_median(*size) for size in SIZES))


def measure_bootstrap(row_count, covariate_count, draw_count, includes_r):
    sample = sq.datasets.simulate_linear(row_count, covariate_count)
    job = partial(fit_levels(sample).bootstrap, draw_count)
    seconds, numpy_seconds = measure_min_times(job, lambda: fit_with_numpy(sample), rounds=2)
    r_call = f"summary({R_CRQ}, taus = grid[2:14], R = {draw_count})"
    crq_seconds = measure_r_time(R_SETUP, r_call, sample.frame()) if includes_r else np.nan
    return [
        f"{row_count:,} x {covariate_count}, {draw_count} draws",
        format_duration(seconds),
        format_ratio(numpy_seconds * draw_count, seconds),
        format_ratio(crq_seconds, seconds),
        f"{measure_peak_megabytes(job):.0f}",
    ]


def print_bootstrap_table():
    headers = ["Bootstrap of 16 levels", "Time", "Against NumPy", "Against summary(crq)", "Peak MB"]
    cases = [(400, 5, 1000, True), (5000, 100, 1000, False), (200_000, 20, 100, False)]
    print_table(headers, (measure_bootstrap(*case) for case in cases))


def print_large_table(row_counts=(100_000, 1_000_000, 10_000_000)):
    samples = [sq.datasets.simulate_linear(row_count, 20) for row_count in row_counts]
    jobs = [partial(compute_default_bse, sample) for sample in samples]
    rows = []
    for sample, job, seconds in zip(samples, jobs, measure_min_times(*jobs, rounds=1), strict=True):
        memory_ratio = measure_peak_megabytes(job) * 1e6 / sample.exog.nbytes
        rows.append([f"{len(sample.exog):,} x 20", format_duration(seconds), f"{memory_ratio:.1f}"])
    print_table(["Median with standard errors", "Time", "Peak memory / design matrix"], rows)


def print_startup_table():
    """Time processes that import a package, fit a model and print its summary."""
    path = str(Path(sq.datasets.__file__).parent / "data" / "gbsg2.csv")
    arguments = f"('Surv(time, cens) ~ age + horTh', pd.read_csv({path!r}))"
    calls = {
        "`fit`": f"sq.CensoredQuantReg.from_formula{arguments}.fit(0.25)",
        "`fit_regularized`": f"sq.CensoredQuantReg.from_formula{arguments}.fit_regularized(0.25)",
        "Local `fit`": f"sq.LocalCensoredQuantReg.from_formula{arguments}.fit(0.25)",
    }
    peer_call = f"smf.quantreg('time ~ age + horTh', pd.read_csv({path!r})).fit(0.25)"
    compileall.compile_dir(Path(sq.__file__).parent, quiet=1)  # as pip does when it installs
    rows = []
    for name, call in calls.items():
        scripts = [
            f"import pandas as pd, survquant as sq; print({call}.summary())",
            f"import pandas as pd, statsmodels.formula.api as smf; print({peer_call}.summary())",
        ]
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            run_process = partial(subprocess.run, env=environment, check=True, capture_output=True)
            jobs = [partial(run_process, [sys.executable, "-c", script]) for script in scripts]
            _, first_seconds = time_call(jobs[0])
            seconds, peer_seconds = measure_min_times(*jobs, rounds=2)
        durations = map(format_duration, (first_seconds, seconds))
        rows.append([name, *durations, f"{seconds / peer_seconds:.2f}"])
    print_table(["Whole script", "First run", "Later runs", "Later runs / statsmodels'"], rows)


SECTIONS = {
    "process": print_process_table,
    "median": print_median_table,
    "bootstrap": print_bootstrap_table,
    "large": print_large_table,
    "startup": print_startup_table,
}

if __name__ == "__main__":
    for name, print_section in SECTIONS.items():
        if name in sys.argv or len(sys.argv) == 1:
            print_section()
