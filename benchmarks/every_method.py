"""Time of every public method, through formulas and arrays, on numerically difficult designs.

python benchmarks/every_method.py [rows]...

Each cell is the median time over the designs and both interfaces, and then the maximum, with its
design. Each call refits the model, so its time includes any standard errors that it needs. In large
samples the designs alternate between the two interfaces.
"""

import io
import pickle
import sys
import warnings
from collections import defaultdict
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import format_duration, print_table, time_call

import survquant as sq

plt.switch_backend("Agg")
LEVEL = 0.15
LEVELS = [0.05, 0.1, 0.15, 0.2]
MAX_ROWS_FOR_BOTH_INTERFACES = 10_000


class Design(NamedTuple):
    data: pd.DataFrame
    linear_terms: str = "a + b + arm"
    local_terms: str = "a + b + arm"


class Timing(NamedTuple):
    seconds: float
    design_name: str


def simulate_designs(row_count):
    rng = np.random.default_rng(row_count)
    a, b, noise = rng.standard_normal((3, row_count))
    site = rng.integers(min(row_count // 40, 50), size=row_count)
    arm = rng.integers(2, size=row_count)
    latent = a / 2 + np.sin(b) + arm / 2 + noise
    limits = rng.normal(2, 1, row_count)
    covariates = pd.DataFrame({"a": a, "b": b, "site": site, "arm": arm})

    def apply_censoring(outcome, limit):
        return covariates.assign(y=np.minimum(outcome, limit), limit=limit)

    data = apply_censoring(latent, limits)
    rescaled = apply_censoring(latent * 1e6, limits * 1e6).assign(a=a * 1e-7, b=b * 1e5 + 1e9)
    return {
        "dummies": Design(data, linear_terms="a + b + C(site)", local_terms="a + b + C(site)"),
        "splines": Design(data, linear_terms="bs(a, df=5) + bs(b, df=5) + arm"),
        "ties": Design(apply_censoring((3 * latent).round(), (3 * limits).round() + 0.5)),
        "80% censored": Design(apply_censoring(latent, limits - 3.2)),
        "scales": Design(rescaled),
    }


def render_figure(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)


# Each function takes a model and 100 rows of its covariates.
LINEAR_METHODS = {
    "fit": lambda model, _: model.fit(LEVEL),
    "fit, summary": lambda model, _: str(model.fit(LEVEL).summary()),
    "4 levels, summary": lambda model, _: str(model.fit(LEVELS).summary()),
    "4 levels, test_constant": lambda model, _: model.fit(LEVELS).test_constant(),
    "4 levels, predict_survival": lambda model, exog: model.fit(LEVELS).predict_survival(
        exog, [0, 1]
    ),
    "4 levels, plot": lambda model, _: render_figure(model.fit(LEVELS).plot(model.exog_names[-2:])),
    "plot_fit": lambda model, _: render_figure(model.fit(LEVEL).plot_fit("fitted")),
    "wald_test_terms": lambda model, _: model.fit(LEVEL).wald_test_terms(),
    "get_prediction, every row": lambda model, _: model.fit(LEVEL).get_prediction().summary_frame(),
    "bootstrap(100)": lambda model, _: model.fit(LEVEL).bootstrap(100).bse,
    "average_derivative": lambda model, _: model.fit(LEVEL).average_derivative().bse,
    "additive": lambda model, _: str(model.fit(LEVEL).additive().summary()),
    "save, load": lambda model, _: pickle.loads(pickle.dumps(model.fit(LEVEL))),
    "peng-huang, summary": lambda model, _: str(model.fit(LEVEL, method="peng-huang").summary()),
    "powell, summary": lambda model, _: str(model.fit(LEVEL, method="powell").summary()),
    "fit_regularized": lambda model, _: model.fit_regularized(LEVEL),
}
LOCAL_METHODS = {
    "local summary": lambda model, _: str(model.fit(LEVEL).summary()),
    "local band, 100 points": lambda model, exog: model.fit(LEVEL).get_prediction(exog).conf_band(),
    "local derivative, 100 points": lambda model, exog: model.fit(LEVEL).derivative(exog),
    "local predict, every row": lambda model, _: model.fit(LEVEL).predict(),
    "local plot": lambda model, _: render_figure(model.fit(LEVEL).plot()),
    "local average_derivative": lambda model, _: model.fit(LEVEL).average_derivative().bse,
    "local single_index": lambda model, _: model.fit(LEVEL).single_index().bse,
    "local additive": lambda model, _: str(model.fit(LEVEL).additive().summary()),
    "local bootstrap(10), 100 points": lambda model, exog: (
        model.fit(LEVEL).bootstrap(10).get_prediction(exog).se
    ),
}
KAPLAN_MEIER_METHODS = {
    "Kaplan-Meier, 100 points": lambda model, exog: model.fit().predict_survival(exog, [0, 1])
}
METHODS_BY_MODEL = {
    sq.CensoredQuantReg: LINEAR_METHODS,
    sq.LocalCensoredQuantReg: LOCAL_METHODS,
    sq.ConditionalKaplanMeier: KAPLAN_MEIER_METHODS,
}


def measure_methods(row_count):
    """Return a list of `Timing` for each method name."""
    timings = defaultdict(list)
    for index, (design_name, design) in enumerate(simulate_designs(row_count).items()):
        data = design.data
        for model_class, methods in METHODS_BY_MODEL.items():
            terms = design.linear_terms if methods is LINEAR_METHODS else design.local_terms
            formula_model, seconds = time_call(
                model_class.from_formula, f"y ~ {terms}", data, limit="limit"
            )
            timings["from_formula"].append(Timing(seconds, design_name))
            array_model, seconds = time_call(
                model_class, formula_model.endog, formula_model.exog, limit=data.limit.to_numpy()
            )
            timings["from arrays"].append(Timing(seconds, design_name))
            interfaces = [(formula_model, data.head(100)), (array_model, formula_model.exog[:100])]
            if row_count > MAX_ROWS_FOR_BOTH_INTERFACES:
                interfaces = [interfaces[index % 2]]
            for name, method in methods.items():
                for model, exog in interfaces:
                    try:
                        timings[name].append(Timing(time_call(method, model, exog)[1], design_name))
                    except sq.IdentificationError:
                        message = f"Not identified: {name}, {design_name}, {row_count} rows"
                        print(message, file=sys.stderr)
    return timings


def format_cell(timings):
    median = np.median([timing.seconds for timing in timings])
    slowest = max(timings)
    return f"{format_duration(median)}; {format_duration(slowest.seconds)}, {slowest.design_name}"


if __name__ == "__main__":
    row_counts = [int(argument) for argument in sys.argv[1:]] or [200, 5000]
    with warnings.catch_warnings(action="ignore", category=sq.IdentificationWarning):
        measure_methods(200)  # a warm-up run, which triggers compilation
        columns = [measure_methods(row_count) for row_count in row_counts]
    rows = ([name, *(format_cell(timings[name]) for timings in columns)] for name in columns[0])
    print_table(["Method", *(f"{row_count:,} rows" for row_count in row_counts)], rows)
