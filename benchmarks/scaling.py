"""Time of every estimator, with default settings, at ten times the rows.

python benchmarks/scaling.py
"""

import warnings

import numpy as np
import pandas as pd
from common import format_duration, format_ratio, print_table, time_call

import survquant as sq

ROW_COUNTS = (5000, 50_000)
LINEAR_TERMS = " + ".join(f"x{j}" for j in range(10))


def simulate_frame(row_count):
    """Return the outcomes y, whose quantiles are all linear, and `curved`, whose median is."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_normal((row_count, 10))).add_prefix("x")
    noise = rng.standard_normal(row_count)
    location = data.x0 - data.x1 / 2
    limit = rng.normal(1, 1.5, row_count)
    curved = location + np.sqrt(0.5 + 0.5 * data.x0**2) * noise
    return data.assign(
        y=np.minimum(location + noise, limit), curved=np.minimum(curved, limit), limit=limit
    )


def build_linear(data, outcome="y"):
    return sq.CensoredQuantReg.from_formula(f"{outcome} ~ {LINEAR_TERMS}", data, limit="limit")


def fit_local(data):
    return sq.LocalCensoredQuantReg.from_formula("y ~ x0 + x1", data, limit="limit").fit()


def fit_kaplan_meier(data):
    return sq.ConditionalKaplanMeier.from_formula("y ~ x0 + x1", data, limit="limit").fit()


JOBS = {
    "Default": lambda data: build_linear(data).fit().bse,
    "Default, switching to single-level": lambda data: build_linear(data, "curved").fit().bse,
    "Peng-Huang": lambda data: build_linear(data).fit(method="peng-huang").bse,
    "Powell": lambda data: build_linear(data).fit(method="powell").bse,
    "Bootstrap, 100 draws": lambda data: build_linear(data).fit().bootstrap(100).bse,
    "Cross-validated lasso": lambda data: build_linear(data).fit_regularized().params,
    "Local `get_prediction()`": lambda data: fit_local(data).get_prediction().se,
    "Local `average_derivative()`": lambda data: fit_local(data).average_derivative().bse,
    "Local `additive()`": lambda data: fit_local(data).additive().summary(),
    "Kaplan-Meier `predict()`": lambda data: fit_kaplan_meier(data).predict(),
}


def iter_rows():
    frames = list(map(simulate_frame, ROW_COUNTS))
    for name, job in JOBS.items():
        job(frames[0])  # compiles
        small, large = (time_call(job, data)[1] for data in frames)
        yield name, format_duration(small), format_duration(large), format_ratio(large, small)


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    headers = ["Median", *(f"{row_count:,} rows" for row_count in ROW_COUNTS), "Ratio"]
    print_table(headers, iter_rows())
