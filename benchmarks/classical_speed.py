"""Speed of Peng-Huang and Powell with default settings, against R's crq with its own.

python benchmarks/classical_speed.py
"""

import subprocess
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import (
    format_duration,
    format_ratio,
    measure_min_times,
    measure_r_time,
    print_table,
)

import survquant as sq

R_TIMEOUT_SECONDS = 20
R_SETUP = "library(quantreg); library(survival); x <- as.matrix(data[-(1:2)])"
SMALL_ROW_COUNT = 1000  # smaller samples are timed repeatedly


class Dataset(NamedTuple):
    endog: np.ndarray
    exog: np.ndarray
    censoring: dict  # keyword arguments of CensoredQuantReg


def simulate_random_censoring(row_count, covariate_count):
    sample = sq.datasets.simulate_linear(row_count, covariate_count, seed=1)
    return Dataset(sample.endog, sample.exog, {"status": sample.status})


def simulate_fixed_limit(row_count, covariate_count):
    """Left-censor the lowest 30% of a latent outcome from the same linear model."""
    sample = sq.datasets.simulate_linear(row_count, covariate_count, seed=1)
    latent = sample.exog @ sample.location + np.random.default_rng(1).standard_t(2, row_count)
    endog = np.maximum(latent - np.quantile(latent, 0.3), 0)
    return Dataset(endog, sample.exog, {"side": "left", "limit": 0})


def fit_median(data, **options):
    return sq.CensoredQuantReg(data.endog, data.exog, **data.censoring).fit(0.5, **options)


def compare_with_r(name, data, r_call, **options):
    (seconds,) = measure_min_times(partial(fit_median, data, **options))
    covariates = data.exog[:, 1:]
    row_count, covariate_count = covariates.shape
    status_or_limit = data.censoring.get("status", np.zeros(row_count))
    frame = pd.DataFrame(np.c_[data.endog, status_or_limit, covariates])
    frame.columns = ["y", "d", *frame.columns[2:]]
    rounds = 3 if row_count < SMALL_ROW_COUNT else 1
    try:
        r_seconds = measure_r_time(R_SETUP, r_call, frame, rounds=rounds, timeout=R_TIMEOUT_SECONDS)
        prefix = ""
    except subprocess.TimeoutExpired:
        r_seconds = R_TIMEOUT_SECONDS
        prefix = "over "
    r_cells = prefix + format_duration(r_seconds), prefix + format_ratio(r_seconds, seconds)
    return f"{row_count:,} x {covariate_count}", name, format_duration(seconds), *r_cells


def iter_comparisons():
    for size in [(600, 10), (5000, 20), (5000, 100)]:
        r_call = 'crq(Surv(data$y, data$d) ~ x, method = "PengHuang")'
        data = simulate_random_censoring(*size)
        yield compare_with_r("Peng-Huang", data, r_call, method="peng-huang")
        r_call = 'crq(Curv(data$y, data$d, ctype = "left") ~ x, tau = 0.5, method = "Powell")'
        yield compare_with_r("Powell", simulate_fixed_limit(*size), r_call, method="powell")


if __name__ == "__main__":
    print_table(["Median", "Method", "survquant", "crq", "Speedup"], iter_comparisons())
