"""The time of a fit with delayed entry or competing risks, relative to right censoring.

python benchmarks/exposure_speed.py
"""

import warnings
from functools import partial

from common import format_duration, format_ratio, measure_min_times, print_table
from exposure_designs import Cohort

import survquant as sq

COHORTS = {
    "Delayed entry": Cohort(entry="late"),
    "Competing risks": Cohort(has_competing=True),
    "Both": Cohort(entry="mixed", has_competing=True),
}
SIZES = [(1000, 3), (1000, 10), (20_000, 10), (200_000, 3), (200_000, 10)]
LEVEL = 0.4  # below the eventual incidence of the cause of interest


def fit_model(model, with_errors):
    """Fit `LEVEL`, and optionally compute its standard errors."""
    results = model.fit(LEVEL)
    return results.bse if with_errors else results.params


def measure_row(row_count, column_count, with_errors):
    """Return the cells of one row of the table."""
    models = [
        cohort._replace(row_count=row_count, column_count=column_count).simulate_model(0)
        for cohort in (Cohort(), *COHORTS.values())
    ]
    jobs = [partial(fit_model, model, with_errors) for model in models]
    reference, *times = measure_min_times(*jobs, rounds=2 + 20_000 // row_count)
    cells = (f"{format_duration(time)} ({format_ratio(time, reference)})" for time in times)
    task = "With standard errors" if with_errors else "Fit"
    return [task, f"{row_count:,}", column_count, format_duration(reference), *cells]


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    print_table(
        ["Task", "Rows", "Coefficients", "Right censoring", *COHORTS],
        (measure_row(*size, with_errors) for with_errors in (False, True) for size in SIZES),
    )
