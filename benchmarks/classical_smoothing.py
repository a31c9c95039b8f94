"""Error and time of the smoothed and the unsmoothed quantile process.

This is section F.1 of He, Pan, Tan and Zhou's supplement: their design, with five covariates and
then with n and p increasing together, on their grid of 0.05 to 0.8.

python benchmarks/classical_smoothing.py [figure.png]
"""

import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from common import format_duration, print_table
from plain_numpy import GRID, compute_paper_bandwidth
lazy import matplotlib.pyplot as plt

import survquant as sq

LEVELS = [0.3, 0.5, 0.7]
# Rows, covariates and replications.
SIZES = [(200, 5, 200), (400, 5, 200), (1000, 20, 50), (2500, 50, 12), (5000, 100, 5)]
ESTIMATOR_NAMES = ["Peng-Huang", "Smoothed, as in the paper", "Smoothed, by default"]


class Measurement(NamedTuple):
    row_count: int
    covariate_count: int
    errors: np.ndarray  # (estimators, levels) mean l2 errors, where no estimator returns NaN
    seconds: np.ndarray  # the median time of each estimator


def measure_estimators(row_count, covariate_count, replication_count, *, heteroscedastic):
    paper_options = {"grid": GRID, "rule": "left"}
    estimator_options = [
        {"method": "peng-huang", **paper_options},
        {"bandwidth": compute_paper_bandwidth(row_count, covariate_count), **paper_options},
        {},
    ]
    errors = np.empty((replication_count, len(ESTIMATOR_NAMES), len(LEVELS)))
    seconds = np.empty((replication_count, len(ESTIMATOR_NAMES)))
    for seed in range(replication_count):
        sample = sq.datasets.simulate_linear(
            row_count, covariate_count, seed, heteroscedastic=heteroscedastic
        )
        model = sq.CensoredQuantReg(sample.endog, sample.exog, sample.status)
        for j, options in enumerate(estimator_options):
            start = time.perf_counter()
            params = np.asarray(model.fit(LEVELS, **options).params)
            seconds[seed, j] = time.perf_counter() - start
            errors[seed, j] = np.linalg.norm(params - sample.truth(LEVELS), axis=0)
    errors = np.where(np.isnan(errors).any(axis=1, keepdims=True), np.nan, errors)
    return Measurement(
        row_count, covariate_count, np.nanmean(errors, axis=0), np.median(seconds, axis=0)
    )


def format_row(measurement):
    return [
        f"{measurement.row_count:,} x {measurement.covariate_count}",
        *(" / ".join(f"{error:.2f}" for error in errors) for errors in measurement.errors.T),
        " / ".join(map(format_duration, measurement.seconds)),
    ]


def save_figure(measurements_by_design, path):
    figure, axes = plt.subplots(2, 4, figsize=(12, 5.5), layout="constrained")
    for row, (design, measurements) in zip(axes, measurements_by_design.items(), strict=True):
        labels = [f"{item.row_count}\n{item.covariate_count}" for item in measurements]
        errors = np.array([item.errors for item in measurements])
        for k, q in enumerate(LEVELS):
            row[k].plot(labels, errors[:, :, k], "o-")
            row[k].set(title=f"{design}, q = {q}", xlabel="n and p", ylabel="Mean l2 error")
        row[-1].semilogy(
            labels, [item.seconds for item in measurements], "o-", label=ESTIMATOR_NAMES
        )
        row[-1].set(title=design, xlabel="n and p", ylabel="Seconds")
    figure.legend(*axes[0, -1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    measurements_by_design = {}
    for design in ("Homoscedastic", "Heteroscedastic"):
        measurements_by_design[design] = [
            measure_estimators(*size, heteroscedastic=design == "Heteroscedastic") for size in SIZES
        ]
        headers = [design, *(f"Error at {q}" for q in LEVELS), "Time"]
        print_table(headers, map(format_row, measurements_by_design[design]))
    if len(sys.argv) > 1:
        save_figure(measurements_by_design, sys.argv[1])
