"""Coverage and time of fits with instruments.

python benchmarks/instruments.py {strength,designs,time} [replications]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import (
    compute_coverage,
    format_duration,
    is_band_covering,
    measure_min_times,
    print_table,
)

import survquant as sq

LEVELS = [0.25, 0.5, 0.75]
EXPECTED_F_STATISTICS = [1, 2, 5, 10, 20, 50]  # an irrelevant instrument has mean one
SCHOOLING = np.sort(sq.datasets.load("mroz").educ.to_numpy())  # 13 values; half of them are 12


def convert_to_schooling(w):
    """Return the quantiles of `SCHOOLING` at the ranks of `w`, with the mean and SD of `w`."""
    years = SCHOOLING[w.argsort().argsort() * len(SCHOOLING) // len(w)]
    return w.mean() + w.std() * (years - years.mean()) / years.std()


DESIGNS = {
    "Normal": {},
    "Exogenous `w`": {"correlation": 0},
    "Scale of `w` depends on `z`": {"spread": 0.45},
    "Skewed `w`, F = 90": {"strength": 0.3, "is_skewed": True},
    "`w` rounded to half its SD": {"transform": lambda w: np.round(w / 0.65) * 0.65},
    "`w` distributed as Mroz's `educ`": {"transform": convert_to_schooling},
    "The same, mirrored": {"transform": lambda w: -convert_to_schooling(-w)},
    "`w` is exponential in its index": {"transform": lambda w: np.exp(0.5 * w)},
    "10 covariates, F = 40": {"strength": 0.2, "covariate_count": 10},
    "The same, scale depends on `z`": {"strength": 0.2, "covariate_count": 10, "spread": 0.3},
    "10 instruments, F = 10": {"strength": 0.3, "instrument_count": 10},
    "50 clusters": {"cluster_count": 50},
    "Random right censoring": {"is_random": True},
}


def simulate_data(
    seed,
    row_count=1000,
    *,
    strength=0.6,
    correlation=0.9,
    spread=0.0,
    covariate_count=1,
    instrument_count=1,
    cluster_count=None,
    is_skewed=False,
    is_random=False,
    transform=None,
):
    """Return data in which w has effect 1, the formula, and the options of the model."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((row_count, covariate_count))
    z = rng.uniform(-(3**0.5), 3**0.5, (row_count, instrument_count))
    errors = rng.standard_normal((2, row_count))
    options = {"side": "left", "limit": 0}
    if cluster_count:
        options["groups"] = groups = np.arange(row_count) % cluster_count
        errors = 0.8**0.5 * errors + 0.2**0.5 * rng.standard_normal((2, cluster_count))[:, groups]
        z = z[groups]
    shock, noise = errors
    if is_skewed:  # a standardized lognormal variable
        shock = (np.exp(0.6 * shock - 0.18) - 1) / np.expm1(0.36) ** 0.5
    index = z.sum(axis=1) / instrument_count**0.5
    w = 1 + strength * index + 0.5 * x[:, 0] + shock * (1 + spread * z[:, 0])
    if transform:
        w = transform(w)
    latent = 0.3 + w + 0.5 * x[:, 0] + correlation * shock + (1 - correlation**2) ** 0.5 * noise
    y = np.maximum(latent, 0)
    if is_random:
        y = np.minimum(latent, rng.uniform(-1, 7, row_count))
        options = {"status": y == latent}
    covariates, instruments = pd.DataFrame(x).add_prefix("x"), pd.DataFrame(z).add_prefix("z")
    formula = f"y ~ {' + '.join(covariates)} + [w ~ {' + '.join(instruments)}]"
    return covariates.join(instruments).assign(y=y, w=w), formula, options


def build_array_model(data, options):
    exog = np.c_[np.ones(len(data)), data.filter(like="x")]
    instruments = data.filter(like="z").to_numpy()
    y, w = data.y.to_numpy(), data.w.to_numpy()
    return sq.CensoredQuantReg(y, exog, endogenous=w, instruments=instruments, **options)


def measure_strength(expected_f, replication_count):
    """Return a row for the median's interval, at the strength with this mean of F."""
    outcomes = []
    for seed in range(replication_count):
        data, _, options = simulate_data(seed, strength=((expected_f - 1) / 1000) ** 0.5)
        try:
            results = build_array_model(data, options).fit()
        except sq.IdentificationError:
            continue
        lower, upper = results.conf_int()[2]
        is_normal_covering = abs(results.params[2] - 1) < 1.96 * results.bse[2]
        outcomes.append([compute_coverage(lower, upper, 1), is_normal_covering, upper - lower])
    coverage, normal_coverage, _ = np.nanmean(outcomes, axis=0)
    reported = len(outcomes) / replication_count
    return [
        expected_f,
        f"{reported:.2f}",
        f"{reported * (1 - coverage):.3f}",
        f"{coverage:.2f}",
        f"{normal_coverage:.2f}",
        f"{np.nanmedian(outcomes, axis=0)[2]:.1f}",
    ]


def fit_single_controls(results, data, options):
    """Return the median effects with the residual as the only control, and with the rank."""
    stage = results._stage
    (function,), (fit,) = stage.control_function.rank_functions, stage.rank_fits
    scores = function.compute_scores(stage.exog, fit.sample.endog)
    regressors = results.model.exog[:, :-2]
    return [
        sq.CensoredQuantReg(data.y.to_numpy(), np.c_[regressors, control], **options)
        .fit(method="smooth")
        .params[-2]
        for control in (stage.controls[:, 0], scores)
    ]


def measure_design(name, replication_count):
    errors = []
    rates = []
    for seed in range(replication_count):
        data, _, options = simulate_data(seed, **DESIGNS[name])
        results = build_array_model(data, options).fit(LEVELS)
        median = results.at(0.5)
        errors.append([median.params[-3], *fit_single_controls(results, data, options)])
        band = results.conf_band("w1")
        is_covering = is_band_covering(band.lower, band.upper, 1)
        is_rejected = median.test_exogeneity().pvalue < 0.05
        rates.append([compute_coverage(*median.conf_int()[-3], 1), is_covering, is_rejected])
    pairs = zip(np.median(errors, axis=0) - 1, np.std(errors, axis=0), strict=True)
    estimate, *alternatives = (f"{bias:.3f} ({sd:.3f})" for bias, sd in pairs)
    return [name, estimate, *(f"{rate:.2f}" for rate in np.nanmean(rates, axis=0)), *alternatives]


def measure_time(row_count, covariate_count):
    data, formula, options = simulate_data(0, row_count, covariate_count=covariate_count)
    build_model = partial(sq.CensoredQuantReg.from_formula, data=data, **options)
    exogenous_formula = formula.partition("[")[0] + "w"
    seconds = measure_min_times(
        lambda: build_array_model(data, options).fit().params,
        lambda: build_array_model(data, options).fit().bse,
        lambda: build_model(formula).fit().bse,
        lambda: build_model(exogenous_formula).fit(method="smooth").bse,
        rounds=5 if row_count <= 20_000 else 2,
    )
    return [f"{row_count:,}", covariate_count, *map(format_duration, seconds)]


def main(table, replications=None):
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    if table == "strength":
        headers = ["Mean F", "Reported", "Reported and missed", "Coverage if reported"]
        headers += ["The same for 1.96 standard errors", "Median width"]
        count = int(replications or 1000)
        print_table(headers, (measure_strength(f, count) for f in EXPECTED_F_STATISTICS))
    elif table == "designs":
        headers = ["Design", "Bias (SD)", "Interval", "Band", "Exogeneity rejected"]
        headers += ["Residual only", "Rank only"]
        print_table(headers, (measure_design(name, int(replications or 300)) for name in DESIGNS))
    else:
        headers = ["Rows", "Covariates", "Arrays, estimates", "Arrays, with standard errors"]
        headers += ["Formula, with standard errors", "Smoothed process without instruments"]
        sizes = [(1000, 1), (1000, 10), (20_000, 10), (200_000, 10)]
        print_table(headers, (measure_time(*size) for size in sizes))


if __name__ == "__main__":
    main(*sys.argv[1:])
