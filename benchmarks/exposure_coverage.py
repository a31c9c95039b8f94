"""The coverage of 95% intervals and bands under delayed entry and competing risks.

python benchmarks/exposure_coverage.py [replications] [entry | competing]
"""

import sys
import warnings

import numpy as np
from common import compute_coverage, is_band_covering, parse_replication_count, print_table
from exposure_designs import Cohort

import survquant as sq

ENTRY_COHORTS = {
    "30% at the origin": Cohort("mixed"),
    "30% at the origin, 10 coefficients": Cohort("mixed", column_count=10),
    "30% at the origin, 20 coefficients": Cohort("mixed", column_count=20),
    "None at the origin": Cohort("late"),
    "None at the origin, 10 coefficients": Cohort("late", column_count=10),
    "None at the origin, 20 coefficients": Cohort("late", column_count=20),
    "None at the origin, 400 rows": Cohort("late", row_count=400),
    "None at the origin, 10,000 rows": Cohort("late", row_count=10_000),
    "Exponential": Cohort("late", errors="exponential"),
    "Exponential, 10 coefficients": Cohort("late", errors="exponential", column_count=10),
    "Exponential, 20 coefficients": Cohort("late", errors="exponential", column_count=20),
    "Weights and clusters": Cohort("mixed", cluster_size=20, is_weighted=True),
    "None at the origin, bootstrap": Cohort("late", draw_count=100),
    "Exponential, bootstrap": Cohort("late", errors="exponential", draw_count=100),
}
COMPETING_COHORTS = {
    "Proportional censoring": Cohort(None, True),
    "10 coefficients": Cohort(None, True, column_count=10),
    "20 coefficients": Cohort(None, True, column_count=20),
    "400 rows": Cohort(None, True, row_count=400),
    "Crossing censoring hazards": Cohort(None, True, censoring="crossing"),
    "Crossing censoring hazards, 10,000 rows": Cohort(
        None, True, censoring="crossing", row_count=10_000
    ),
    "Weights and clusters": Cohort(None, True, cluster_size=20, is_weighted=True),
    "Entry, 30% at the origin": Cohort("mixed", True),
    "Entry, 30% at the origin, 10 coefficients": Cohort("mixed", True, column_count=10),
    "Entry, 30% at the origin, 20 coefficients": Cohort("mixed", True, column_count=20),
    "Entry, 30% at the origin, 10,000 rows": Cohort("mixed", True, row_count=10_000),
    "Entry, none at the origin": Cohort("late", True),
    "Entry, none at the origin, 10 coefficients": Cohort("late", True, column_count=10),
    "Proportional censoring, bootstrap": Cohort(None, True, draw_count=100),
    "Entry, 30% at the origin, bootstrap": Cohort("mixed", True, draw_count=100),
}


def measure_coverage(cohort, replication_count):
    """Return the cells of one design. Large samples and the bootstrap get half the samples."""
    truth = np.array([cohort.compute_coefficients(level) for level in cohort.levels])
    replication_count //= 2 if cohort.row_count >= 10_000 or cohort.draw_count else 1
    errors, intervals, bands, rejections = [], [], [], []
    for seed in range(replication_count):
        try:
            results = cohort.simulate_model(seed).fit(cohort.levels)
        except sq.IdentificationError:
            continue
        rejections.append(results.linearity_pvalue.to_numpy() < 0.01)
        if cohort.draw_count:
            results = results.bootstrap(cohort.draw_count, n_jobs=1)
        lower, upper = results.conf_int().to_numpy().T.reshape(2, *truth.shape)
        errors.append(results.params.to_numpy().T - truth)
        intervals.append(compute_coverage(lower, upper, truth))
        if not np.isnan(lower[:, 1]).all():
            band = results.conf_band(results.params.index[1])
            bands.append(is_band_covering(band.lower, band.upper, truth[:, 1]))
    reported_counts = np.isfinite(intervals).sum(axis=0)
    is_usual = reported_counts >= replication_count / 4  # otherwise too few to measure
    coverage = np.nanmean(np.array(intervals)[:, is_usual], axis=0)
    usual_errors = np.array(errors)[:, is_usual]
    biases = np.nanmean(usual_errors, axis=0) / np.nanstd(usual_errors, axis=0)
    return [
        f"{np.abs(biases).max():.2f}",
        f"{coverage.mean():.3f} ({coverage.min():.2f})",
        f"{np.mean(bands):.3f}",
        f"{1 - reported_counts.mean() / replication_count:.1%}",
        f"{np.mean(rejections):.1%}",
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    replications = parse_replication_count(400)
    for name, cohorts in {"entry": ENTRY_COHORTS, "competing": COMPETING_COHORTS}.items():
        if sys.argv[2:] in ([], [name]):
            print_table(
                ["Design", "Largest bias", "Interval", "Band", "Missing", "Linearity rejected"],
                (
                    [label, *measure_coverage(cohort, replications)]
                    for label, cohort in cohorts.items()
                ),
            )
