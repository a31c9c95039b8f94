"""The coverage of differences between levels, and of pooled results.

python benchmarks/derived_coverage.py {difference,pooled}
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import compute_coverage, print_table
from scipy import special
from statsmodels.imputation.mice import MICEData

import survquant as sq

ROW_COUNT = 500
IMPUTATION_COUNT = 5


def censor_outcome(latent, rng, **covariates):
    """Return a frame in which about a quarter of `latent` is censored at random."""
    censoring = rng.uniform(-2, 7, ROW_COUNT)
    return pd.DataFrame({"y": np.minimum(latent, censoring), "d": latent <= censoring} | covariates)


def fit_model(data, q):
    return sq.CensoredQuantReg.from_formula("Surv(y, d) ~ x", data).fit(q)


def simulate_difference(rng):
    """Return the frame of each analysis of one sample, and the true coefficient of x."""
    x = rng.uniform(size=ROW_COUNT)
    data = censor_outcome((1 + x) * rng.standard_normal(ROW_COUNT), rng, x=x)
    difference = fit_model(data, [0.25, 0.75]).compare_levels(0.75, 0.25)
    return {"Difference": difference.summary_frame()}, 2 * special.ndtri(0.75)


def impute_exactly(data, rng):
    """Draw each missing x from its true distribution given the outcome and the status."""
    tail_probabilities = rng.random(ROW_COUNT) * special.ndtr(-data.y / np.sqrt(2))
    latent = data.y.where(data.d == 1, -np.sqrt(2) * special.ndtri(tail_probabilities))
    return data.fillna({"x": latent / 2 + rng.standard_normal(ROW_COUNT) / np.sqrt(2)})


def simulate_pooled(rng):
    """Return the frame of each analysis of one sample, and the true coefficient of x."""
    x, noise = rng.standard_normal((2, ROW_COUNT))
    data = censor_outcome(x + noise, rng, x=x).astype(float)
    data.loc[rng.random(ROW_COUNT) < special.expit(data.y - 0.7), "x"] = np.nan
    imputer = MICEData(data, rng=rng)
    imputer.set_imputer("x", "y * d")
    fits = []
    for _ in range(IMPUTATION_COUNT):
        imputer.update_all()
        fits.append(fit_model(imputer.data, 0.5))
    exact_fits = [fit_model(impute_exactly(data, rng), 0.5) for _ in range(IMPUTATION_COUNT)]
    results = {
        "Complete rows": fit_model(data, 0.5),
        "Pooled, `MICEData`": sq.pool_results(fits),
        "Pooled, true distribution of `x`": sq.pool_results(exact_fits),
    }
    return {name: item.summary_frame() for name, item in results.items()}, 1.0


def iter_rows(simulate, replication_count):
    samples = [simulate(np.random.default_rng(seed)) for seed in range(replication_count)]
    first_frames, truth = samples[0]
    for name in first_frames:
        frame = pd.concat(frames[name] for frames, _ in samples).query("term == 'x'")
        coverage = np.nanmean(compute_coverage(frame.ci_lower, frame.ci_upper, truth))
        figures = (frame.estimate.mean() - truth, frame.estimate.std(), frame.se.mean())
        yield name, *(f"{figure:.3f}" for figure in figures), f"{coverage:.1%}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    designs = {"difference": (simulate_difference, 1000), "pooled": (simulate_pooled, 200)}
    headers = ["Estimate for `x`", "Bias", "Std. deviation", "Mean std. error", "Coverage"]
    print_table(headers, iter_rows(*designs[sys.argv[1]]))
