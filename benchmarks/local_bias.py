"""The default local fit beside method="ipcw": heavy censoring, and curves of unequal curvature.

python benchmarks/local_bias.py [replications]
"""

import warnings
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from common import compute_coverage, parse_replication_count, print_table
from effects_coverage import compute_row_effects
from local_designs import DESIGNS, Design, draw_normal_covariates, draw_uniform_covariates

METHODS = ("martingale", "ipcw")
FIXED_FOLLOW_UP = Design(
    lambda rng, row_count: {"x1": rng.gamma(2, 0.7, row_count)},
    lambda x, z: 3.3 - x.x1 + 0.7 * z,
    lambda rng, x: np.log(rng.uniform(1, 15, len(x)).clip(max=10)),
    row_count=1000,
)
STAGGERED_ENTRY = Design(
    partial(draw_normal_covariates, count=3, correlation=0.2),
    lambda x, z: 8.3 - 0.75 * x.x1 - 0.35 * x.x2 + 0.3 * x.x3 + 0.9 * z,
    lambda rng, x: np.log(rng.uniform(500, 4800, len(x))),
    q=0.25,
)
# The slope of x1 is constant in the first three, and that of x2 in the last.
SLOPE_DESIGNS = {
    "Fixed follow-up": (FIXED_FOLLOW_UP, "x1"),
    "Staggered entry": (STAGGERED_ENTRY, "x1"),
    "Short follow-up": (
        replace(
            STAGGERED_ENTRY,
            draw_limits=lambda rng, x: np.log(rng.uniform(200, 1800, len(x))),
            row_count=1500,
            q=0.15,
        ),
        "x1",
    ),
    "gbsg2's covariates": (DESIGNS["gbsg2's covariates"], "x2"),
}


def measure_slope(design, term, method, replication_count):
    """Return the censored and identified fractions, and the estimate's bias, SD and coverage."""
    (expected,) = compute_row_effects(design, design.draw_points(1), term)
    rows = []
    for seed in range(replication_count):
        results = design.fit_sample(seed, method=method)
        effect = results.average_derivative()
        is_covered = compute_coverage(*effect.conf_int().loc[term], expected)
        fractions = 1 - results.model.status.mean(), results.identified_rows.mean()
        rows.append([*fractions, effect.params[term] - expected, is_covered])
    censored, identified, bias, coverage = np.nanmean(rows, axis=0)
    values = expected, bias, np.nanstd(rows, axis=0)[2], coverage
    return [f"{censored:.0%}", f"{identified:.0%}", *(f"{value:.2f}" for value in values)]


def measure_curve(frequency, method, replication_count):
    """Return the median span, the root mean squared error and the coverage for a sine curve."""
    design = Design(
        partial(draw_uniform_covariates, count=1),
        lambda x, z: np.sin(frequency * x.x1) + 0.4 * z,
        lambda rng, x: rng.normal(1.5, 1.5, len(x)),
        row_count=1000,
    )
    points = pd.DataFrame({"x1": np.linspace(-0.8, 0.8, 33)})
    expected = design.compute_truth(points)
    spans, errors, coverage = [], [], []
    for seed in range(replication_count):
        results = design.fit_sample(seed, method=method)
        table = results.get_prediction(points).summary_frame()
        spans.append(results.span)
        errors.append(table.predicted - expected)
        coverage.append(compute_coverage(table.ci_lower, table.ci_upper, expected))
    error = np.sqrt(np.nanmean(np.square(errors)))
    return [f"{np.median(spans):.2f}", f"{error:.3f}", f"{np.nanmean(coverage):.2f}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    count = parse_replication_count(200)
    print_table(
        ["Design", "n", "q", "Method", "Censored", "Rows", "Slope", "Bias", "SD", "Intervals"],
        (
            [name, design.row_count, design.q, method, *measure_slope(design, term, method, count)]
            for (name, (design, term)), method in product(SLOPE_DESIGNS.items(), METHODS)
        ),
    )
    print_table(
        ["Curve", "Method", "Median span", "RMSE", "Intervals"],
        (
            [f"sin({frequency:g} x)", method, *measure_curve(frequency, method, count)]
            for frequency, method in product((0.5, 4, 8, 12, 24), METHODS)
        ),
    )
