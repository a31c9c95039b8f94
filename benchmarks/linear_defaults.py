"""Bias and coverage of the default method, from linear quantiles to a linear median alone.

python benchmarks/linear_defaults.py [replications | wages]
"""

import io
import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import compute_coverage, parse_replication_count, print_table
from joblib import Parallel, delayed

import survquant as sq

METHODS = ["smooth", "auto", "single-level"]
SCALES = {
    "convex": lambda x, strength: np.sqrt(1 - strength + strength * x[:, 0] ** 2),
    "quadratic": lambda x, strength: 1 + strength * (2 * (x[:, 0] - 0.5) ** 2 - 0.8),
    "step": lambda x, strength: 1 + strength * (x[:, 0] > 0),
    "wave": lambda x, strength: 1 + strength * np.sin(3 * x[:, 0]),
    "product": lambda x, strength: np.exp(strength * x[:, 0] * x[:, 1]),
}
# The variant, the noise's scale, rows, covariates, and the strengths of the nonlinearity.
DESIGNS = [
    ("limit", "convex", 2000, 1, [0, 0.1, 0.15, 0.2, 0.3, 0.5]),
    ("limit", "convex", 500, 5, [0.2, 0.35, 0.5]),
    ("limit", "convex", 2000, 20, [0, 0.2, 0.5]),
    ("limit", "step", 2000, 3, [0.5, 1]),
    ("limit", "wave", 2000, 3, [0.2, 0.7]),
    ("limit", "product", 2000, 3, [0.2, 0.4]),
    ("Cauchy", "convex", 2000, 1, [0.3, 0.5, 0.8]),
    ("10 clusters", "convex", 2000, 1, [0.2, 0.5]),
    ("random", "quadratic", 2000, 3, [0, 0.04, 0.1, 1]),
]


def build_model(variant, scale, row_count, covariate_count, strength, seed):
    """Return a model whose median is the first covariate, with about half of the rows censored."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, covariate_count))
    draw_noise = rng.standard_cauchy if variant == "Cauchy" else rng.standard_normal
    latent = x[:, 0] + SCALES[scale](x, strength) * draw_noise(row_count)
    exog = np.c_[np.ones(row_count), x]
    if variant == "random":
        limit = rng.normal(0.5, 1, row_count)
        return sq.CensoredQuantReg(np.minimum(latent, limit), exog, latent <= limit)
    groups = np.arange(row_count) % 10 if variant == "10 clusters" else None
    return sq.CensoredQuantReg(np.maximum(latent, 0), exog, side="left", limit=0, groups=groups)


def fit_methods(build, seed):
    """Return each method's error in the slope, its coverage, and whether it is single-level."""
    model = build(seed)
    with warnings.catch_warnings(action="ignore"):
        fits = [model.fit(method=method) for method in METHODS]
    return [
        (fit.params[1] - 1, compute_coverage(*fit.conf_int()[1], 1), fit.method == "single-level")
        for fit in fits
    ]


def iter_simulation_rows(replication_count):
    for *design, strengths in DESIGNS:
        for strength in strengths:
            build = partial(build_model, *design, strength)
            tasks = (delayed(fit_methods)(build, seed) for seed in range(replication_count))
            errors, is_covered, is_switched = np.transpose(Parallel(n_jobs=-1)(tasks))
            rmse = np.sqrt(np.mean(errors**2, axis=1))
            yield [
                f"{design[0]}, {design[1]}, {design[2]:,} x {design[3]}",
                strength,
                f"{is_switched[1].mean():.0%}",
                " / ".join(f"{value:.2f}" for value in errors.mean(axis=1).round(2) + 0.0),
                " / ".join(f"{value:.2f}" for value in np.nanmean(is_covered, axis=1)),
                " / ".join(f"{value:.2f}" for value in rmse[1:] / rmse[0]),
            ]


def iter_wage_rows():
    """Top-code the log wages of CPS1988, from R's AER, at their 70th percentile."""
    script = 'data("CPS1988", package = "AER"); write.csv(CPS1988, row.names = FALSE)'
    output = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout
    data = pd.read_csv(io.BytesIO(output)).eval("y = log(wage)")
    limit = data.y.quantile(0.7)
    short = "y ~ education + experience + I(experience**2) + ethnicity"
    formulas = {
        "Quadratic in experience": short,
        "With region, city and part-time": f"{short} + region + smsa + parttime",
        "The same, with splines": "y ~ bs(education, df=4) + bs(experience, df=6) + ethnicity"
        " + region + smsa + parttime",
    }
    for name, formula in formulas.items():
        complete = sq.CensoredQuantReg.from_formula(formula, data)
        top_coded = data.assign(y=data.y.clip(upper=limit))
        model = sq.CensoredQuantReg.from_formula(formula, top_coded, limit=limit)
        for q in (0.25, 0.5, 0.75):
            expected = complete.fit(q)
            fits = [model.fit(q, method=method) for method in (*METHODS, "powell")]
            gaps = [np.max(np.abs(fit.params - expected.params) / expected.bse) for fit in fits]
            yield [name, q, *(f"{gap:.1f}" for gap in gaps)]


if __name__ == "__main__":
    if "wages" in sys.argv:
        warnings.simplefilter("ignore", sq.IdentificationWarning)  # about extrapolation
        print_table(["Wage equation", "Level", *METHODS, "powell"], iter_wage_rows())
    else:
        headers = ["Design", "Strength", "Switched", "Bias", "Coverage", "RMSE / smooth's"]
        print_table(headers, iter_simulation_rows(parse_replication_count(400)))
