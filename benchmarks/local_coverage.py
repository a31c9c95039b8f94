"""Coverage of the local model's default 95% intervals and bands, at 25 random covariate points.

python benchmarks/local_coverage.py [replications]
"""

import warnings

import numpy as np
from common import compute_coverage, is_band_covering, parse_replication_count, print_table
from local_designs import DESIGNS


def measure_coverage(design, replication_count):
    points = design.draw_points(25)
    truth = design.compute_truth(points)
    tables = []
    band_coverage = []
    censored_fractions = []
    for seed in range(replication_count):
        results = design.fit_sample(seed)
        prediction = results.get_prediction(points)
        tables.append(prediction.summary_frame())
        band = prediction.conf_band()
        band_coverage.append(is_band_covering(band["lower"], band["upper"], truth))
        censored_fractions.append(1 - results.model.status.mean())
    coverage = [compute_coverage(table.ci_lower, table.ci_upper, truth) for table in tables]
    errors = [table.predicted - truth for table in tables]
    reported_fractions = 1 - np.isnan(coverage).mean(axis=0)
    se_ratios = np.nanmean([table.se for table in tables], axis=0) / np.nanstd(errors, axis=0)
    return [
        design.row_count,
        design.q,
        f"{np.mean(censored_fractions):.0%}",
        f"{reported_fractions.mean():.0%}",
        f"{np.nanmean(coverage):.2f}",
        f"{np.nanmean(coverage, axis=0)[reported_fractions > 0.5].min():.2f}",
        f"{np.mean(band_coverage):.2f}",
        f"{np.nanmedian(se_ratios):.2f}",
        f"{np.nanmean(np.abs(errors)):.3f}",
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    replication_count = parse_replication_count(200)
    headers = ["Design", "n", "q", "Censored", "Reported", "Intervals", "Min. over points"]
    headers += ["Bands", "SE / SD", "Mean error"]
    rows = (
        [name, *measure_coverage(design, replication_count)] for name, design in DESIGNS.items()
    )
    print_table(headers, rows)
