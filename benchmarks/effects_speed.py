"""Speed and memory of the local model's effects, with standard errors, on one thread.

python benchmarks/effects_speed.py
"""

import warnings

import numpy as np
from common import format_duration, format_ratio, measure_min_times, measure_scaling, print_table
from local_speed import SCALING_HEADERS, SCALING_ROW_COUNTS, fit_median
from statsmodels.regression.quantile_regression import QuantReg

import survquant as sq

TIMED_WINDOW_COUNT = 100  # statsmodels' time is extrapolated from these to one window per row
WINDOW_ROW_COUNT = 230


def compare_with_statsmodels():
    data = sq.datasets.simulate_single_index(2000)
    terms = "x1 + x2 + x3"
    covariates = data[["x1", "x2", "x3"]].to_numpy()
    outcome = data.y.to_numpy()

    def fit_statsmodels_windows():
        for center in covariates[:TIMED_WINDOW_COUNT]:
            indices = np.argsort(((covariates - center) ** 2).sum(axis=1))[:WINDOW_ROW_COUNT]
            exog = np.c_[np.ones(WINDOW_ROW_COUNT), covariates[indices] - center]
            QuantReg(outcome[indices], exog).fit(q=0.5)

    baseline_seconds, linear_seconds, default_seconds, additive_seconds = measure_min_times(
        fit_statsmodels_windows,
        lambda: fit_median(data, terms).average_derivative(degree=1),
        lambda: fit_median(data, terms).average_derivative(),
        lambda: fit_median(data, terms).additive(),
    )
    baseline_seconds *= len(data) / TIMED_WINDOW_COUNT
    name = f"{len(data):,} local linear fits by statsmodels' QuantReg ({TIMED_WINDOW_COUNT} timed)"
    yield name, format_duration(baseline_seconds), ""
    for degree, seconds in {"degree 1": linear_seconds, "default": default_seconds}.items():
        speedup = f"{format_ratio(baseline_seconds, seconds)} faster"
        yield f"Average derivative, {degree}", format_duration(seconds), speedup
    ratio = f"{format_ratio(additive_seconds, default_seconds)} the row above"
    yield "Additive components, default", format_duration(additive_seconds), ratio


def measure_effect_scaling(method):
    samples = [sq.datasets.simulate_wave(row_count) for row_count in SCALING_ROW_COUNTS]
    jobs = [lambda data=data: getattr(fit_median(data, "x1 + x2"), method)() for data in samples]
    return [f"`{method}()`", *measure_scaling(jobs, rounds=2)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_table(["2,000 rows, three covariates", "Time", "Ratio"], compare_with_statsmodels())
    rows = map(measure_effect_scaling, ("average_derivative", "additive"))
    print_table(["Two covariates", *SCALING_HEADERS], rows)
