"""Section 6 of Kong, Linton and Xia: the error of the index's direction, and their Figure 1.

Both use the paper's estimator, `method="ipcw"`.
c-ADE uses every row with censoring weights; n-ADE treats the uncensored rows as the whole sample.

python benchmarks/effects_paper.py [replications] [figure.png]
"""

import sys
import warnings
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
from common import parse_replication_count, print_table

import survquant as sq
from survquant.reporting.axes import ACCENT_COLOR, PRIMARY_COLOR

ROW_COUNTS = (200, 400, 1000)
LEVELS = [0.25, 0.5, 0.75]
# By the paper's censoring parameter c0.
CENSORED_PERCENTAGES = {np.inf: 0, 3: 7, 2: 17, 1.5: 24, 1: 33, 0: 50, -0.5: 57, -1: 64}


def compute_direction_errors(data):
    """Return the paper's (1 - |cosine|)^(1/2) at each level."""
    model = sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ x1 + x2 + x3", data)
    directions = model.fit(q=LEVELS, method="ipcw").single_index().params
    return np.sqrt((1 - np.abs([-1, 0, 1] @ directions / np.sqrt(2))).clip(0))


def measure_mean_errors(row_count, c0, replication_count):
    """Return the (2, levels) mean errors of c-ADE and n-ADE."""
    errors = []
    for seed in range(replication_count):
        data = sq.datasets.simulate_single_index(row_count, c0, seed)
        errors.append([compute_direction_errors(data), compute_direction_errors(data[data.d == 1])])
    return np.nanmean(errors, axis=0)


def save_figure(mean_errors, path):
    figure, axes = plt.subplots(
        3, 3, figsize=(9, 7), sharex=True, sharey="row", layout="constrained"
    )
    percentages = CENSORED_PERCENTAGES.values()
    for (i, row_count), (j, q) in product(enumerate(ROW_COUNTS), enumerate(LEVELS)):
        ax = axes[i, j]
        curves = np.array([mean_errors[row_count, c0][:, j] for c0 in CENSORED_PERCENTAGES])
        ax.plot(percentages, curves[:, 0], "o-", color=PRIMARY_COLOR, markersize=3, label="c-ADE")
        ax.plot(percentages, curves[:, 1], "--", color=ACCENT_COLOR, label="n-ADE")
        ax.set_title(f"n = {row_count}, q = {q}", fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    axes[0, 0].legend(frameon=False)
    figure.supxlabel("Censored (%)")
    figure.supylabel("Mean error of the direction")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    replication_count = parse_replication_count(200)
    mean_errors = {
        (row_count, c0): measure_mean_errors(row_count, c0, replication_count)
        for row_count, c0 in product(ROW_COUNTS, CENSORED_PERCENTAGES)
    }
    rows = (
        [
            row_count,
            f"{CENSORED_PERCENTAGES[c0]}%",
            *(f"{weighted:.3f} / {naive:.3f}" for weighted, naive in errors.T),
        ]
        for (row_count, c0), errors in mean_errors.items()
    )
    print_table(["n", "Censored", *(f"q = {q}" for q in LEVELS)], rows)
    save_figure(mean_errors, sys.argv[2] if len(sys.argv) > 2 else "single_index.png")
