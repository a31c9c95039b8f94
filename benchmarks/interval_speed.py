"""Time and peak memory of the default fit under interval censoring and two limits.

python benchmarks/interval_speed.py

Each job fits the median, with the test of linearity and standard errors.
"""

from common import (
    format_duration,
    format_ratio,
    measure_min_times,
    measure_peak_megabytes,
    print_table,
    time_call,
)
from interval_designs import DESIGNS

ROW_COUNTS = [1000, 20_000, 200_000]
CASES = [("four visits", 3), ("current status", 3), ("two limits", 3), ("four visits", 10)]


def measure_case(name, column_count):
    cells = []
    times = []
    for row_count in ROW_COUNTS:
        model = DESIGNS[name].build_model(row_count, column_count, seed=0)

        def fit_median(model=model):
            return model.fit(0.5).bse

        # Tracing the memory does not slow a large fit measurably, so one run serves both.
        megabytes, seconds = time_call(measure_peak_megabytes, fit_median)
        times.append(measure_min_times(fit_median, rounds=9)[0] if seconds < 0.3 else seconds)
        cells.append(f"{format_duration(times[-1])}, {megabytes:.0f} MB")
    return name, column_count, *cells, format_ratio(times[-1], times[-2])


if __name__ == "__main__":
    DESIGNS["all four kinds"].build_model(1000, 3, seed=0).fit(0.5).summary()  # loads compiled code
    headers = ["Design", "Coefficients", *(f"{count:,} rows" for count in ROW_COUNTS), "Last ratio"]
    print_table(headers, (measure_case(*case) for case in CASES))
