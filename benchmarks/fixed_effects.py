"""Coverage, bias and time of absorbed fixed effects.

python benchmarks/fixed_effects.py coverage [replications]
python benchmarks/fixed_effects.py bias
python benchmarks/fixed_effects.py time
"""

import sys
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import (
    compute_coverage,
    format_duration,
    measure_min_times,
    measure_peak_megabytes,
    print_table,
    time_call,
)
from scipy import special

import survquant as sq

LEVELS = np.array([0.25, 0.5, 0.75])
FORMULA = "Surv(y, event) ~ x + other"
BIAS_ROW_COUNT = 200_000  # the standard deviation of a slope is then about 0.005
AUTOCORRELATION = 0.5


class Errors(NamedTuple):
    """The distribution of the errors, whose scale is ``1 + spread * x``."""

    name: str
    spread: float = 0.5
    is_skewed: bool = False
    is_serial: bool = False

    def transform_normal(self, values):
        """Return the errors that have the ranks of standard normal `values`."""
        return -special.log_ndtr(-values) - 1 if self.is_skewed else values

    @property
    def slopes(self):
        """The true slope of x at each level."""
        return 1 + self.spread * self.transform_normal(special.ndtri(LEVELS))


CONSTANT = Errors("constant scale", spread=0.0)
HETEROSCEDASTIC = Errors("heteroscedastic")
SKEWED = Errors("also skewed", is_skewed=True)
SERIAL = Errors("also autocorrelated", is_serial=True)


def simulate_panel(seed, unit_count, period_count, errors=CONSTANT):
    """Return a panel with about 30% random censoring, whose x is correlated with the effects."""
    rng = np.random.default_rng(seed)
    effects = rng.normal(size=(unit_count, 1))
    shock, other, noise, censoring_noise = rng.normal(size=(4, unit_count, period_count))
    for t in range(1, period_count) if errors.is_serial else ():
        innovation = np.sqrt(1 - AUTOCORRELATION**2) * noise[:, t]
        noise[:, t] = AUTOCORRELATION * noise[:, t - 1] + innovation
    x = 3 * special.ndtr(0.5 * effects + shock) - 1.5
    latent = effects + x + (1 + errors.spread * x) * errors.transform_normal(noise)
    censoring = 1.2 + censoring_noise
    columns = {"y": np.minimum(latent, censoring), "event": latent < censoring}
    columns |= {"x": x, "other": other, "unit": np.arange(unit_count).repeat(period_count)}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def fit_slope(data, method="auto"):
    """Return the estimate of x and the ends of its interval, as (3, levels)."""
    model = sq.CensoredQuantReg.from_formula(FORMULA, data, absorb="unit")
    frame = model.fit(LEVELS, method=method).summary_frame().query("term == 'x'")
    return frame[["estimate", "ci_lower", "ci_upper"]].to_numpy().T


def format_levels(values, digits):
    return ", ".join(f"{value:z.{digits}f}" for value in values)


def iter_coverage_rows(replication_count):
    designs = [(25, 4, CONSTANT), (100, 10, CONSTANT), (1000, 4, CONSTANT)]
    designs += [(1000, 4, HETEROSCEDASTIC), (1000, 4, SKEWED)]
    designs += [(1000, 10, HETEROSCEDASTIC), (1000, 10, SERIAL)]
    for unit_count, period_count, errors in designs:
        panels = (
            simulate_panel(seed, unit_count, period_count, errors)
            for seed in range(replication_count)
        )
        fits = np.array([[fit_slope(data), fit_slope(data, "smooth")] for data in panels])
        estimates, lower, upper = fits.transpose(2, 1, 0, 3)
        coverage = np.nanmean(compute_coverage(lower, upper, errors.slopes), axis=1)
        normal_width = 2 * 1.96 * np.nanstd(estimates[0], axis=0)
        width = np.nanmedian(upper[0] - lower[0], axis=0) / normal_width
        cells = (format_levels(coverage[0], 2), format_levels(width, 1))
        yield [
            f"{unit_count:,} x {period_count}",
            errors.name,
            *cells,
            format_levels(coverage[1], 2),
        ]


def iter_bias_rows():
    for errors in (HETEROSCEDASTIC, SKEWED, SERIAL):
        for period_count in (4, 8, 20):
            data = simulate_panel(0, BIAS_ROW_COUNT // period_count, period_count, errors)
            estimate, lower, upper = fit_slope(data)
            uncorrected = fit_slope(data, "smooth")[0]
            cells = (uncorrected - errors.slopes, estimate - errors.slopes, (upper - lower) / 2)
            yield [errors.name, period_count, *(format_levels(cell, 2) for cell in cells)]


def fit_formula(data):
    return sq.CensoredQuantReg.from_formula(FORMULA, data, absorb="unit").fit().bse


def fit_arrays(endog, exog, status, units):
    return sq.CensoredQuantReg(endog, exog, status, absorb=units).fit().bse


def iter_time_rows():
    for unit_count, period_count in [(100, 10), (1000, 20), (10_000, 20), (100_000, 10)]:
        data = simulate_panel(0, unit_count, period_count)
        arrays = (data[name].to_numpy() for name in ("y", ["x", "other"], "event", "unit"))
        jobs = (partial(fit_formula, data), partial(fit_arrays, *arrays))
        if len(data) < 1_000_000:
            times = measure_min_times(*jobs, rounds=3 if len(data) < 100_000 else 1)
        else:  # the earlier rows were its warm-up
            times = [time_call(job)[1] for job in jobs]
        memory = f"{measure_peak_megabytes(jobs[0]):.0f} MB"
        yield [f"{len(data):,}", f"{unit_count:,}", *map(format_duration, times), memory]


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    match sys.argv[1:]:
        case ["coverage", *count]:
            headers = ["Units x rows", "Errors", "Coverage", "Relative width", 'With "smooth"']
            print_table(headers, iter_coverage_rows(int(count[0]) if count else 200))
        case ["bias"]:
            headers = ["Errors", "Rows per unit", 'Error of "smooth"', "Error of the default"]
            print_table([*headers, "Half-width of its interval"], iter_bias_rows())
        case ["time"]:
            print_table(["Rows", "Units", "Formula", "Arrays", "Peak memory"], iter_time_rows())
        case _:
            sys.exit(__doc__)
