"""Results of every kind for the storage fixtures, built through the public interface only.

``python tests/saved/cases.py FILE [CASE ...]`` writes a fixture in the installed format version:
a mapping from each case's name to its saved bytes and the values that it reported.
"""

import lzma
import pickle
import sys
import warnings

import numpy as np
import pandas as pd

import survquant as sq

LEVELS = [0.2, 0.3]
REPORTED_ATTRIBUTES = ("params", "bse", "pvalues", "draws", "constant", "cv_path")


def load_cases_data():
    """Return a quarter of gbsg2 with added columns, indexed by time-zone-aware timestamps."""
    data = sq.datasets.load("gbsg2").iloc[::4].reset_index(drop=True)
    data = data.assign(
        site=data.index % 7,
        weight=1 + data.index % 3,
        age_band=pd.cut(data.age, [0, 45, 60, 99]),
        year=np.ceil(data.time / 800),
        shortfall=np.maximum(1500 - data.time, 0),
        has_no_events=((data.cens == 0) & (data.index % 6 == 0)).astype(int),
        age_copy=data.age,
        ones=1.0,
    )
    return data.set_axis(pd.date_range("2020-03-20", periods=len(data), tz="Europe/Berlin"))


def make_user_function():
    """Return a function that cannot be imported, so that it is saved as bytecode."""

    def square(values):
        return values * values

    return square


def build_switching_model():
    """Return a model whose quantiles are linear only at the median."""
    x, noise = np.random.default_rng(0).standard_normal((2, len(load_cases_data())))
    data = {"y": np.minimum(x + (0.2 + x**2) * noise, 0.5), "age": x}
    return sq.CensoredQuantReg.from_formula("y ~ age", data, limit=0.5)


def make_cases():
    """Return a mapping from each case's name to a function that fits it."""
    data = load_cases_data()
    response = "Surv(time, cens)"
    names = {"square": make_user_function(), "origin": [50]}

    def build_linear(formula, **options):
        return sq.CensoredQuantReg.from_formula(formula, data, eval_env=names, **options)

    def build_local(formula, **options):
        return sq.LocalCensoredQuantReg.from_formula(formula, data, eval_env=names, **options)

    def build_kaplan_meier(formula, **options):
        return sq.ConditionalKaplanMeier.from_formula(formula, data, **options)

    left = {"side": "left", "limit": 0}
    left_linear = build_linear("shortfall ~ age + horTh", **left)
    left_local = build_local("shortfall ~ age + tsize + horTh", **left)
    tied = build_linear("Surv(year, cens) ~ age + horTh")
    banded = build_linear(f"{response} ~ age_band + tsize", weights="weight", groups="site")
    absorbed = build_linear(f"{response} ~ age + horTh", absorb="site")
    partial = build_linear(f"{response} ~ age + I(age > 50) + has_no_events")
    redundant = build_linear(f"{response} ~ age + age_copy + ones + np.log(pnodes)")
    instrumented = build_linear(f"{response} ~ tsize + [age ~ menostat]")
    local = build_local(f"{response} ~ age + np.log(pnodes) + age_band")
    user_formula = f"{response} ~ square(age - origin[0]) + bs(tsize, df=3)"
    return {
        "left-smooth": lambda: left_linear.fit([0.05, 0.6, 0.8]),
        "left-bootstrap": lambda: left_linear.fit(0.7).bootstrap(20),
        "left-peng-huang": lambda: left_linear.fit(0.7, method="peng-huang", grid=[0.9, 0.8, 0.7]),
        "left-powell": lambda: left_linear.fit([0.7, 0.8], method="powell"),
        "left-single-level": lambda: left_linear.fit([0.7, 0.8], method="single-level"),
        "left-lasso": lambda: left_linear.fit_regularized([0.7, 0.8], alpha=0.01),
        "left-derivative": lambda: left_linear.fit(0.7).average_derivative(scale="observed"),
        "left-additive": lambda: left_linear.fit(0.7).additive(),
        "left-treatment-effect": lambda: left_linear.estimate_treatment_effect("horTh", [0.7, 0.8]),
        "left-decomposition": lambda: left_linear.decompose_gap("horTh", 0.8).bootstrap(10),
        "left-local": lambda: left_local.fit([0.7, 0.8]),
        "left-local-additive": lambda: left_local.fit([0.7, 0.8]).additive(),
        "left-single-index": lambda: left_local.fit(0.7).bootstrap(10).single_index(),
        "left-kaplan-meier": lambda: build_kaplan_meier("shortfall ~ age", **left).fit(),
        "tied-smooth": lambda: tied.fit([0.001, 0.1, 0.3]),
        "tied-peng-huang": lambda: tied.fit(0.1, method="peng-huang", grid=[0.05, 0.1]),
        "tied-lasso": lambda: tied.fit_regularized(0.1, alpha=0.05),
        "tied-derivative": lambda: tied.fit(0.1).average_derivative(),
        "switched": lambda: build_switching_model().fit([0.01, 0.5]),
        "instruments": lambda: instrumented.fit(0.2),
        "instruments-curves": lambda: instrumented.fit(LEVELS),
        "entry-and-competing": lambda: build_linear(
            "Surv(np.minimum(100 * (site // 4), time / 2), time, cens * (1 + (site == 0))) ~ age",
            cause=1,
        ).fit([0.01, 0.2, 0.9]),
        "intervals": lambda: build_linear(
            "Surv(year - 1, np.where(cens, year, np.inf), type='interval') ~ age"
        ).fit(LEVELS),
        "two-limits": lambda: build_linear("time.clip(300, 1800) ~ age", limit=(300, 1800)).fit(
            0.4, method="powell"
        ),
        "absorbed": lambda: absorbed.fit([0.2, 0.3]),
        "absorbed-bootstrap": lambda: absorbed.fit(0.2, method="smooth").bootstrap(5),
        "exact-fit": lambda: build_linear("I(2 * age) ~ age").fit(0.5),
        "cut-factor": lambda: banded.fit(LEVELS),
        "cut-in-formula": lambda: sq.CensoredQuantReg.from_formula(
            f"{response} ~ pd.cut(age, [0, 50, 99])", data, eval_env={"pd": pd}
        ).fit(0.2),
        "cut-additive": lambda: banded.fit(0.2).additive(),
        "cut-local": lambda: local.fit(0.2, span="cv"),
        "cut-kaplan-meier": lambda: build_kaplan_meier(f"{response} ~ age_band").fit(),
        "partial-terms": lambda: partial.fit([0.2, 0.5, 0.95]),
        "partial-derivative": lambda: partial.fit([0.2, 0.95]).average_derivative(),
        "redundant-lasso": lambda: redundant.fit_regularized(0.2, alpha=0.01, unpenalized="age"),
        "redundant-refit": lambda: redundant.fit_regularized(LEVELS, alpha=0.01).refit(),
        "local-region": lambda: local.fit([0.2, 0.5, 0.95]).average_derivative(
            region={"age": (40, None)}, leave_one_out=True
        ),
        "local-fixed-bandwidth": lambda: build_local(f"{response} ~ age").fit(
            0.2, degree=1, bandwidth=15, censoring_bandwidth=20, kernel="uniform"
        ),
        "level-difference": lambda: banded.fit(LEVELS).compare_levels(0.3, 0.2),
        "pooled": lambda: sq.pool_results([banded.fit(0.2), banded.fit(0.2, bandwidth=200)]),
        "pooled-curves": lambda: sq.pool_results(
            [banded.fit(LEVELS), banded.fit(LEVELS, bandwidth=200)]
        ),
        "user-function": lambda: build_linear(user_formula).fit(0.2),
        "user-function-additive": lambda: build_linear(user_formula).fit(0.2).additive(),
    }


def collect_values(results):
    """Return the numbers that a user can read from `results`."""
    new_data = load_cases_data().iloc[1:4]
    values = {name: getattr(results, name, None) for name in REPORTED_ATTRIBUTES}
    if isinstance(results, sq.KaplanMeierResults):
        values["survival"] = results.predict_survival(new_data, [500, 1000])
    elif hasattr(results, "predict"):
        values["predict"] = results.predict(new_data)
    return {
        name: np.asarray(value, dtype=float).tolist()
        for name, value in values.items()
        if value is not None
    }


def write_fixture(path, case_names):
    """Write the cases `case_names`, or all cases if it is empty. An existing file is an error."""
    cases = make_cases()
    fixture = {}
    for name in case_names or cases:
        results = cases[name]()
        fixture[name] = {
            "content": pickle.dumps(results, protocol=5),
            "values": collect_values(results),
            "notes": list(results.summary().notes),
        }
    with lzma.open(path, "xb") as file:
        pickle.dump(fixture, file, protocol=5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    write_fixture(sys.argv[1], sys.argv[2:])
