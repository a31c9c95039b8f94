"""Coverage of the 95% intervals of the Peng-Huang and Powell estimators.

python benchmarks/classical_coverage.py [analytic | bootstrap] [replications]
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from common import compute_coverage, print_table
from scipy import stats

import survquant as sq

ROW_COUNT = 600


class Design(NamedTuple):
    name: str
    simulate: Callable  # (rng, q) -> (model, true coefficients)
    q: float = 0.5
    has_bootstrap_run: bool = False


def simulate_tobit(
    rng,
    q,
    *,
    row_count=ROW_COUNT,
    intercept=0.5,
    slopes=(1, -0.5),
    scale_slope=0.0,
    cluster_size=1,
    is_weighted=False,
):
    """Left-censor at zero. The noise has the scale 1 + `scale_slope` * x1, with x1 above -1."""
    cluster_count = row_count // cluster_size
    covariates = rng.standard_normal((cluster_count, len(slopes))).repeat(cluster_size, axis=0)
    if scale_slope:
        covariates[:, 0] = rng.uniform(-1, 2, row_count)
    cluster_noise = rng.standard_normal(cluster_count).repeat(cluster_size)
    noise = (cluster_noise + rng.standard_normal(row_count)) / 2**0.5
    latent = intercept + covariates @ slopes + (1 + scale_slope * covariates[:, 0]) * noise
    model = sq.CensoredQuantReg(
        np.maximum(latent, 0),
        np.c_[np.ones(row_count), covariates],
        side="left",
        limit=0,
        groups=np.arange(row_count) // cluster_size if cluster_size > 1 else None,
        weights=rng.lognormal(0, 0.7, row_count) if is_weighted else None,
    )
    truth = np.r_[intercept, slopes]
    truth[:2] += stats.norm.ppf(q) * np.array([1, scale_slope])
    return model, truth


def draw_exog(rng):
    """Return an intercept, a normal covariate and a binary covariate."""
    return np.c_[np.ones(ROW_COUNT), rng.standard_normal(ROW_COUNT), rng.integers(0, 2, ROW_COUNT)]


def simulate_row_limits(rng, q):
    """Right-censor at a known limit for each row."""
    exog = draw_exog(rng)
    limit = rng.normal(1, 1.5, ROW_COUNT)
    endog = np.minimum(exog @ [0, 1, 0.5] + rng.standard_normal(ROW_COUNT), limit)
    return sq.CensoredQuantReg(endog, exog, limit=limit), np.array([stats.norm.ppf(q), 1, 0.5])


def simulate_rounded(rng, q):
    """Round the outcome to a fifth of the noise's scale."""
    exog = draw_exog(rng)
    latent = exog @ [0, 1, 0.5] + rng.standard_normal(ROW_COUNT)
    endog = np.minimum(np.round(5 * latent) / 5, 1)
    return sq.CensoredQuantReg(endog, exog, limit=1), np.array([stats.norm.ppf(q), 1, 0.5])


DESIGNS = [
    Design("Tobit, 37% censored", simulate_tobit, has_bootstrap_run=True),
    Design("Tobit, level 0.25", simulate_tobit, q=0.25),
    Design("Tobit, level 0.9", simulate_tobit, q=0.9),
    Design("Tobit, 63% censored", partial(simulate_tobit, intercept=-0.5), has_bootstrap_run=True),
    Design("Tobit, 100 rows", partial(simulate_tobit, row_count=100)),
    Design("Tobit, 10 covariates", partial(simulate_tobit, slopes=np.linspace(-0.6, 0.6, 10))),
    Design("Tobit, 40 covariates", partial(simulate_tobit, slopes=np.linspace(-0.3, 0.3, 40))),
    Design("Heteroscedastic, level 0.75", partial(simulate_tobit, scale_slope=0.5), q=0.75),
    Design("Sampling weights", partial(simulate_tobit, is_weighted=True)),
    Design("60 clusters of 10", partial(simulate_tobit, cluster_size=10), has_bootstrap_run=True),
    Design("A limit per row", simulate_row_limits),
    Design("Rounded outcome", simulate_rounded),
]


def measure_coverage(design, method, replication_count, draw_count):
    """Return the coefficients' mean and minimum coverage, and the fraction of NaN intervals."""
    coverage = []
    for seed in range(replication_count):
        model, truth = design.simulate(np.random.default_rng(seed), design.q)
        try:
            results = model.fit(design.q, method=method)
        except sq.IdentificationError:
            coverage.append(np.full(len(truth), np.nan))
            continue
        if draw_count:
            results = results.bootstrap(draw_count, n_jobs=1)
        coverage.append(compute_coverage(*results.conf_int().T, truth))
    rates = np.nanmean(coverage, axis=0)
    return f"{rates.mean():.2f} / {rates.min():.2f}", f"{np.isnan(coverage).mean():.0%}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    draw_count = 200 if "bootstrap" in sys.argv else 0
    default_count = 100 if draw_count else 500
    replication_count = int(sys.argv[2]) if len(sys.argv) > 2 else default_count
    rows = (
        [
            design.name,
            *measure_coverage(design, "peng-huang", replication_count, draw_count),
            *measure_coverage(design, "powell", replication_count, draw_count),
        ]
        for design in DESIGNS
        if design.has_bootstrap_run or not draw_count
    )
    headers = ["Design", "Peng-Huang: mean / min", "Missing", "Powell: mean / min", "Missing"]
    print_table(headers, rows)
