"""Coverage under interval censoring and two limits, and the behavior of the test of linearity.

python benchmarks/interval_coverage.py [replications]
"""

import warnings

import numpy as np
from common import compute_coverage, parse_replication_count, print_table
from interval_designs import DESIGNS, find_bounds

import survquant as sq

LEVELS = [0.25, 0.5, 0.75]
SIZES = [(1000, 3), (1000, 10), (1000, 20), (8000, 3)]  # rows and coefficients
TEST_SIZE = 0.01


def measure_coverage(design, size, method, replication_count):
    """Return the (samples, estimates) coverage indicators, and each sample's linearity p-value."""
    truth = design.compute_truth(LEVELS, size[1]).ravel()
    covered = []
    pvalues = []
    for seed in range(replication_count):
        results = design.build_model(*size, seed).fit(LEVELS, method=method)
        covered.append(compute_coverage(*results.conf_int().to_numpy().T, truth))
        pvalues.append(results.linearity_pvalue.max())
    return np.array(covered), np.array(pvalues)


def iter_coverage_rows(replication_count):
    cases = [(name, name, "auto") for name in DESIGNS]
    for label, name, method in [*cases, ("two limits, Powell", "two limits", "powell")]:
        covered, pvalues = zip(
            *(measure_coverage(DESIGNS[name], size, method, replication_count) for size in SIZES),
            strict=True,
        )
        means = [np.nanmean(item, axis=0) for item in covered]
        cells = [f"{item.mean():.3f} / {item.min():.2f}" for item in means]
        missing = np.mean([np.isnan(item).mean() for item in covered])
        rejected = f"{np.mean(np.array(pvalues) < TEST_SIZE):.1%}" if method == "auto" else "-"
        yield label, *cells, f"{missing:.1%}", rejected


def build_curved_model(has_limits, curvature, seed):
    """Return 1,000 rows whose median has the slope one, and whose spread is quadratic."""
    rng = np.random.default_rng(seed)
    exog = np.c_[np.ones(1000), rng.uniform(-2, 2, 1000), rng.integers(0, 2, 1000)]
    outcome = exog @ [0, 1, 0.5] + (0.5 + curvature * exog[:, 1] ** 2) * rng.standard_normal(1000)
    if has_limits:
        return sq.CensoredQuantReg(outcome.clip(-0.8, 1.2), exog, limit=(-0.8, 1.2))
    return sq.CensoredQuantReg(exog=exog, **find_bounds(outcome, rng.uniform(-3, 3, (1000, 3))))


def iter_nonlinear_rows(replication_count):
    for has_limits in (True, False):
        methods = ["auto", "self-consistent", "powell"] if has_limits else ["auto"]
        for curvature in (0.1, 0.3):
            models = [
                build_curved_model(has_limits, curvature, seed) for seed in range(replication_count)
            ]
            fits = [[model.fit(0.5, method=method) for model in models] for method in methods]
            rejected = np.mean([fit.linearity_pvalue < TEST_SIZE for fit in fits[0]])
            cells = [
                f"{np.nanmean([compute_coverage(*fit.conf_int()[1], 1) for fit in items]):.2f}"
                for items in fits
            ]
            name = "two limits" if has_limits else "three visits"
            yield name, curvature, f"{rejected:.0%}", *cells, *["-"] * (3 - len(cells))


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    count = parse_replication_count(100)
    sizes = [f"n={row_count:,}, p={column_count}" for row_count, column_count in SIZES]
    print_table(["Design", *sizes, "Missing", "Rejected"], iter_coverage_rows(count))
    headers = ["Design", "Curvature", "Rejected", "Default", "Self-consistent", "Powell"]
    print_table(headers, iter_nonlinear_rows(count))
