"""Coverage of the local model's average derivatives and additive components.

python benchmarks/effects_coverage.py [replications]
"""

import warnings

import numpy as np
import pandas as pd
from common import compute_coverage, is_band_covering, parse_replication_count, print_table
from local_designs import DESIGNS

POPULATION_SIZE = 400_000  # rows over which the true effects are averaged
PROFILE_POINT_COUNT = 60  # at which the true component is interpolated, to center it
DIFFERENCE_STEP = 1e-5  # of the finite difference that gives the true derivative
# Each term's factor, reference category and category.
CONTRASTS = {"arm": ("arm", 0, 1), "site[T.b]": ("site", "a", "b"), "site[T.c]": ("site", "a", "c")}
DERIVATIVE_HEADERS = ["Rows", "Intervals", "Min. over terms", "SE / SD", "Max. bias / SD"]
COMPONENT_HEADERS = ["Reported", "Intervals", "Min. over points", "Bands", "SE / SD", "Mean error"]


def compute_row_effects(design, rows, term):
    """Return the true derivative or contrast in each of `rows`."""
    if term in CONTRASTS:
        factor, reference, category = CONTRASTS[term]
        baseline = rows.assign(**{factor: reference})
        shifted = rows.assign(**{factor: category})
        step = 1
    else:
        baseline = rows
        shifted = rows.assign(**{term: rows[term] + DIFFERENCE_STEP})
        step = DIFFERENCE_STEP
    return (design.compute_truth(shifted) - design.compute_truth(baseline)) / step


def compute_selection_shift(values, rows, is_selected):
    """Return the change in the weighted mean of `values` if only some `rows` are selected."""
    weights = np.asarray(rows.get("weight", np.ones(len(rows))))
    return np.average(values, weights=weights * is_selected) - np.average(values, weights=weights)


def compute_true_profile(design, population, grid):
    """Return the centered marginal integral at the values `grid` of x1."""
    permuted = population.assign(x1=population.x1.to_numpy()[::-1])
    curve = [design.compute_truth(population.assign(x1=value)).mean() for value in grid]
    return np.array(curve) - design.compute_truth(permuted).mean()


def measure_derivatives(design, replication_count):
    """Return the cells under `DERIVATIVE_HEADERS`, against the mean over the identified rows."""
    tables, shifts, identified_fractions = [], [], []
    for seed in range(replication_count):
        results, (_, rows) = design.fit_sample(seed), design.simulate_sample(seed)
        tables.append(results.average_derivative().summary_frame())
        effects = [compute_row_effects(design, rows, term) for term in tables[0].term]
        is_identified = results.identified_rows.to_numpy()
        shifts.append([compute_selection_shift(values, rows, is_identified) for values in effects])
        identified_fractions.append(is_identified.mean())
    population = design.draw_points(POPULATION_SIZE)
    means = [compute_row_effects(design, population, term).mean() for term in tables[0].term]
    pairs = list(zip(tables, np.add(means, shifts), strict=True))
    errors = np.array([table.estimate - truth for table, truth in pairs])
    error_sd = np.nanstd(errors, axis=0)
    coverage = [compute_coverage(table.ci_lower, table.ci_upper, truth) for table, truth in pairs]
    rates = np.nanmean(coverage, axis=0)
    se_ratios = np.nanmean([table.se for table in tables], axis=0) / error_sd
    max_bias = np.abs(np.nanmean(errors, axis=0) / error_sd).max()
    values = rates.mean(), rates.min(), se_ratios.mean(), max_bias
    return [f"{np.mean(identified_fractions):.0%}", *(f"{value:.2f}" for value in values)]


def measure_component(design, replication_count):
    """Return the cells under `COMPONENT_HEADERS`, for the component of x1."""
    population = design.draw_points(POPULATION_SIZE)
    grid = pd.unique(np.quantile(population.x1, np.linspace(0.05, 0.95, 9)))
    expected = compute_true_profile(design, population, grid)
    knots = np.unique(np.quantile(population.x1, np.linspace(0, 1, PROFILE_POINT_COUNT)))
    profile = compute_true_profile(design, population, knots)
    tables, truths = [], []
    for seed in range(replication_count):
        additive, (_, rows) = (
            design.fit_sample(seed).additive({"x1": grid}),
            design.simulate_sample(seed),
        )
        tables.append(additive.summary_frame("x1"))
        # A component is centered over the rows at which it is reported.
        is_reported = ~np.isnan(
            additive._effects[0].components[0].evaluate(rows.x1.to_numpy(float))
        )
        values = np.interp(rows.x1, knots, profile)
        truths.append(expected - compute_selection_shift(values, rows, is_reported))
    pairs = list(zip(tables, truths, strict=True))
    coverage = [compute_coverage(table.ci_lower, table.ci_upper, truth) for table, truth in pairs]
    band_coverage = [
        is_band_covering(table.band_lower, table.band_upper, truth) for table, truth in pairs
    ]
    errors = np.array([table.component - truth for table, truth in pairs])
    se_ratios = np.nanmean([table.se for table in tables], axis=0) / np.nanstd(errors, axis=0)
    return [
        f"{1 - np.isnan(coverage).mean():.0%}",
        f"{np.nanmean(coverage):.2f}",
        f"{np.nanmean(coverage, axis=0).min():.2f}",
        f"{np.mean(band_coverage):.2f}",
        f"{np.median(se_ratios):.2f}",
        f"{np.nanmean(np.abs(errors)):.3f}",
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    replication_count = parse_replication_count(200)
    for headers, measure in [
        (["Average derivative", *DERIVATIVE_HEADERS], measure_derivatives),
        (["Component of x1", *COMPONENT_HEADERS], measure_component),
    ]:
        rows = ([name, *measure(design, replication_count)] for name, design in DESIGNS.items())
        print_table(headers, rows)
