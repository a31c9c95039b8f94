"""Coverage of the linear model's 95% intervals and uniform bands.

python benchmarks/linear_coverage.py [replications] [substring of a case's name]
"""

import sys
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import compute_coverage, parse_replication_count, print_table
from joblib import Parallel, delayed
from scipy import special, stats

import survquant as sq

LEVELS = [0.25, 0.5, 0.7]


class Simulation(NamedTuple):
    data: pd.DataFrame  # y, d and the covariates, in that order
    truth: np.ndarray  # (terms, levels) coefficients
    levels: list[float] = LEVELS
    model_options: frozendict = frozendict()


class Coverage(NamedTuple):
    """Indicators from `compute_coverage`."""

    intervals: np.ndarray  # (terms, levels)
    bands: np.ndarray  # (terms,)


def apply_censoring(latent, limit, **covariates):
    return pd.DataFrame({"y": np.minimum(latent, limit), "d": latent <= limit} | covariates)


def stack_coefficients(intercepts, slopes):
    """Return the (terms, levels) coefficients of a model whose `slopes` are constant in q."""
    return np.vstack([intercepts, np.outer(slopes, np.ones(len(intercepts)))])


def simulate_paper_design(rng, row_count, heteroscedastic=False):
    seed = int(rng.integers(2**32))
    sample = sq.datasets.simulate_linear(row_count, 5, seed, heteroscedastic=heteroscedastic)
    return Simulation(sample.frame(), sample.truth(LEVELS))


def simulate_location_shift(
    rng, row_count, levels=LEVELS, noise=stats.norm, censoring=None, treated_count=None
):
    """Draw y = arm + x + noise, with arm = 1 in `treated_count` rows, or else in about half."""
    x = rng.random(row_count)
    if treated_count is None:
        arm = 1.0 * (rng.random(row_count) < 0.5)
    else:
        arm = 1.0 * (np.arange(row_count) < treated_count)
    limit = np.inf if censoring is None else censoring.rvs(size=row_count, random_state=rng)
    latent = arm + x + noise.rvs(size=row_count, random_state=rng)
    data = apply_censoring(latent, limit, arm=arm, x=x)
    return Simulation(data, stack_coefficients(noise.ppf(levels), [1, 1]), levels)


def simulate_skewed_covariate(rng):
    x = rng.lognormal(size=200)
    data = apply_censoring(x + (1 + x) / 2 * rng.standard_normal(200), np.inf, x=x)
    return Simulation(data, special.ndtri(LEVELS) / 2 + [[0], [1]])


def simulate_rounded_durations(rng):
    """Round durations to whole weeks. The true coefficients are those before rounding."""
    x = rng.random(2000)
    arm = rng.integers(2, size=2000)
    latent = (4 + 6 * x + 3 * arm + rng.exponential(10, 2000)).round()
    data = apply_censoring(latent, rng.uniform(5, 80, 2000).round(), arm=arm, x=x)
    return Simulation(data, stack_coefficients(4 + stats.expon(scale=10).ppf(LEVELS), [3, 6]))


def simulate_tobit(rng, intercept):
    x1, x2, noise = rng.standard_normal((3, 600))
    latent = intercept + x1 - x2 / 2 + noise
    data = pd.DataFrame({"y": latent.clip(0), "d": latent > 0, "x1": x1, "x2": x2})
    truth = stack_coefficients(intercept + special.ndtri(LEVELS), [1, -0.5])
    return Simulation(data, truth, model_options=frozendict(side="left"))


def simulate_many_covariates(rng, fixed_limit=None):
    """Draw 20 covariates in 400 rows, too few for a grid that starts at a low level."""
    x = rng.standard_normal((400, 20))
    slopes = np.r_[1, 1, 1, 0.5, 0.5, np.zeros(15)]
    latent = rng.normal(x @ slopes)
    limit = rng.normal(-0.7, 2, 400) if fixed_limit is None else fixed_limit
    data = apply_censoring(latent, limit, **{f"x{j}": column for j, column in enumerate(x.T)})
    levels = [0.1, 0.25]
    return Simulation(data, stack_coefficients(special.ndtri(levels), slopes), levels)


def simulate_clusters(rng, cluster_count, is_balanced=True):
    """Assign the arm by cluster. The intracluster correlation of the noise is 1/3."""
    sizes = np.ones(cluster_count) if is_balanced else rng.lognormal(size=cluster_count)
    groups = np.repeat(range(cluster_count), np.ceil(1000 * sizes / sizes.sum()).astype(int))
    arm = groups % 2
    x, row_noise = rng.standard_normal((2, len(groups)))
    noise = (rng.standard_normal(cluster_count)[groups] + 2**0.5 * row_noise) / 3**0.5
    data = apply_censoring(arm + x + noise, rng.normal(2, 2, len(x)), arm=arm, x=x)
    truth = stack_coefficients(special.ndtri(LEVELS), [1, 1])
    return Simulation(data, truth, model_options=frozendict(groups=groups))


def simulate_weighted_sample(rng):
    """Sample the rows with positive noise at five times the rate of the others."""
    x, noise = rng.standard_normal((2, 2000))
    data = apply_censoring(x + noise, rng.normal(2, 2, 2000), x=x)
    probability = np.where(noise > 0, 0.5, 0.1)
    is_sampled = rng.random(2000) < probability
    truth = stack_coefficients(special.ndtri(LEVELS), [1])
    options = frozendict(weights=1 / probability[is_sampled])
    return Simulation(data[is_sampled], truth, model_options=options)


CASES = {
    "Paper's design, n = 100": partial(simulate_paper_design, row_count=100),
    "Paper's design, n = 400": partial(simulate_paper_design, row_count=400),
    "Paper's design, n = 5000": partial(simulate_paper_design, row_count=5000),
    "Heteroscedastic, n = 400": partial(simulate_paper_design, row_count=400, heteroscedastic=True),
    "Heteroscedastic, n = 5000": partial(
        simulate_paper_design, row_count=5000, heteroscedastic=True
    ),
    "10% censored, n = 400": partial(
        simulate_location_shift, row_count=400, censoring=stats.norm(4, 2)
    ),
    "60% censored, n = 400": partial(
        simulate_location_shift, row_count=400, censoring=stats.norm(0.4, 2)
    ),
    "90% censored, n = 1000": partial(
        simulate_location_shift,
        row_count=1000,
        levels=[0.05, 0.1, 0.2],
        censoring=stats.norm(-1, 1),
    ),
    "37% left-censored at zero, n = 600": partial(simulate_tobit, intercept=0.5),
    "63% left-censored at zero, n = 600": partial(simulate_tobit, intercept=-0.5),
    "20 covariates, 60% censored, n = 400": simulate_many_covariates,
    "20 covariates, 70% censored at a limit, n = 400": partial(
        simulate_many_covariates, fixed_limit=-1.1
    ),
    "Whole weeks, n = 2000": simulate_rounded_durations,
    "Lognormal durations, low levels": partial(
        simulate_location_shift, row_count=500, levels=[0.05, 0.1], noise=stats.lognorm(1.5)
    ),
    "Weibull durations, low levels": partial(
        simulate_location_shift, row_count=500, levels=[0.05, 0.1], noise=stats.weibull_min(0.5)
    ),
    "n = 60, levels 0.1 and 0.9": partial(simulate_location_shift, row_count=60, levels=[0.1, 0.9]),
    "n = 500, levels 0.98 and 0.99": partial(
        simulate_location_shift, row_count=500, levels=[0.98, 0.99]
    ),
    "Category with 3 rows": partial(
        simulate_location_shift, row_count=200, levels=[0.4, 0.5], treated_count=3
    ),
    "Category with 10 rows": partial(
        simulate_location_shift, row_count=200, levels=[0.1, 0.5], treated_count=10
    ),
    "Lognormal covariate, n = 200": simulate_skewed_covariate,
    "Sampling weights, n = 600": simulate_weighted_sample,
    "6 clusters": partial(simulate_clusters, cluster_count=6),
    "10 clusters": partial(simulate_clusters, cluster_count=10),
    "20 unbalanced clusters": partial(simulate_clusters, cluster_count=20, is_balanced=False),
    "50 clusters": partial(simulate_clusters, cluster_count=50),
}


def evaluate_coverage(results, truth):
    term_count, level_count = truth.shape
    limits = results.conf_int().to_numpy().reshape(level_count, term_count, 2).T
    bands = np.array([results.conf_band(term).iloc[:, 1:].T for term in results.params.index])
    band_coverage = np.fmin.reduce(compute_coverage(bands[:, 0], bands[:, 1], truth), axis=1)
    return Coverage(compute_coverage(*limits, truth), band_coverage)


def run_replication(name, seed):
    """Return the `Coverage` of analytic inference and that of the bootstrap."""
    data, truth, levels, model_options = CASES[name](np.random.default_rng(seed))
    formula = "Surv(y, d) ~ " + " + ".join(data.columns[2:])
    with warnings.catch_warnings(action="ignore", category=sq.IdentificationWarning):
        analytic = sq.CensoredQuantReg.from_formula(formula, data, **model_options).fit(levels)
        bootstrap = analytic.bootstrap(200, seed=seed, n_jobs=1)
        return evaluate_coverage(analytic, truth), evaluate_coverage(bootstrap, truth)


def measure_case(name, replication_count):
    tasks = (delayed(run_replication)(name, seed) for seed in range(replication_count))
    cells = [name]
    for coverages in zip(*Parallel(n_jobs=-1)(tasks), strict=True):
        intervals = [coverage.intervals for coverage in coverages]
        rates = np.nanmean(intervals, axis=0)
        cells += [
            f"{rates.mean():.3f} ({rates.min():.2f})",
            f"{np.nanmean([coverage.bands for coverage in coverages]):.3f}",
            f"{np.isnan(intervals).mean():.1%}",
        ]
    return cells


if __name__ == "__main__":
    replication_count = parse_replication_count(1000)
    names = [name for name in CASES if "".join(sys.argv[2:]) in name]
    headers = ["Bahadur interval", "Band", "Missing", "Bootstrap interval", "Band", "Missing"]
    print_table(["Case", *headers], (measure_case(name, replication_count) for name in names))
