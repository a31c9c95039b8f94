"""Coverage and test sizes with two-way clusters.

python benchmarks/two_way_coverage.py [replications]

The outcome is top-coded. It and the covariate have equal firm, year and row components, or a
subset of them. A quarter as many replications are bootstrapped.
"""

import warnings

import numpy as np
from common import compute_coverage, is_band_covering, parse_replication_count, print_table

import survquant as sq

LEVELS = [0.2, 0.35, 0.5]
DRAW_COUNT = 200
# firms, years, and the standard deviations of their components
DESIGNS = {
    "30 x 30": (30, 30, 1, 1),
    "50 x 10": (50, 10, 1, 1),
    "30 x 30, firm effects only": (30, 30, 1, 0),
    "30 x 30, independent": (30, 30, 0, 0),
    "50 x 10, independent": (50, 10, 0, 0),
}


def simulate_panel(seed, firm_count, year_count, firm_sd, year_sd):
    """Return two rows for each firm and year, whose median is 0 + 1 x."""
    rng = np.random.default_rng(seed)
    firm, year = np.tile(np.indices((firm_count, year_count)).reshape(2, -1), 2)
    x, noise = (
        firm_sd * rng.normal(size=(2, firm_count))[:, firm]
        + year_sd * rng.normal(size=(2, year_count))[:, year]
        + rng.normal(size=(2, len(firm)))
    ) / np.sqrt(1 + firm_sd**2 + year_sd**2)
    return {"y": np.minimum(x + noise, 1), "x": x, "firm": firm, "year": year}


def fit_panel(data, groups, q):
    return sq.CensoredQuantReg.from_formula("y ~ x", data, limit=1, groups=groups).fit(q)


def measure_coverage(results):
    return compute_coverage(*np.asarray(results.conf_int()).T, np.array([0, 1]))


def measure_design(design, replication_count):
    """Return the table's cells for one design."""
    one_way, analytic, bootstrap, bands, rejections = [], [], [], [], []
    for seed in range(replication_count):
        data = simulate_panel(seed, *design)
        process = fit_panel(data, ["firm", "year"], LEVELS)
        one_way.append(measure_coverage(fit_panel(data, "firm", 0.5)))
        analytic.append(measure_coverage(process.at(0.5)))
        band = process.conf_band("x")
        bands.append(is_band_covering(band.lower, band.upper, 1))
        rejections.append(process.test_constant("x").pvalue < 0.05)
        if seed % 4 == 0:
            draws = process.at(0.5).bootstrap(DRAW_COUNT, seed=seed, n_jobs=1)
            bootstrap.append(measure_coverage(draws))
    columns = (one_way, analytic, bootstrap, bands, rejections)
    return [
        ", ".join(f"{mean:.2f}" for mean in np.atleast_1d(np.nanmean(column, axis=0)))
        for column in columns
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    count = parse_replication_count(400)
    print_table(
        ["Firms x years", "By firm", "Two-way", "Bootstrap", "Band", "Size of `test_constant`"],
        ([name, *measure_design(design, count)] for name, design in DESIGNS.items()),
    )
