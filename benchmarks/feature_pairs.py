"""Try every pair of features on simulated data, and print the table of docs/limits.md.

python benchmarks/feature_pairs.py [substring of a feature or an operation]

A pair works if its estimates match the known truth. It is rejected if it raises a ValueError that
names one of the two; those messages go to stderr. Any other outcome is a failure, which makes the
exit status nonzero.
"""

import re
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table
from numpy.testing import assert_allclose
from scipy import stats

import survquant as sq

UNIT_COUNT = 120
ROWS_PER_UNIT = 12
LEVEL = 0.5
EFFECT = 0.5  # of x and of treated, on the log of the time
NOISE_SCALE = 0.4
CAUSE_PROBABILITY = 0.75
TOLERANCE = 0.15  # about four standard errors of a linear fit's prediction
POINTS = pd.DataFrame({"x": [-0.5, 0.5, -0.5], "treated": [0, 0, 1], "unit": 0})
TRUE_MEDIANS = (EFFECT * (POINTS.x + POINTS.treated)).to_numpy()
WORKS, REJECTED, NOT_APPLICABLE, FAILED = "✓", "no", "·", "FAILED"


@dataclass(frozen=True)
class Feature:
    """A table column. Features with the same `argument` are alternatives, and form no pair."""

    name: str
    argument: str
    message_pattern: str


FEATURES = [
    Feature("Random censoring", "censoring", "censoring point"),
    Feature("Left limit", "censoring", "left"),
    Feature("Two limits", "censoring", "two limits|two-sided"),
    Feature("Intervals", "censoring", "interval"),
    Feature("Delayed entry", "entry", "entry"),
    Feature("Competing risks", "cause", "competing|cause"),
    Feature("Instruments", "formula", "instrument"),
    Feature("Fixed effects", "absorb", "absorb"),
    Feature("Sampling weights", "weights", "weights"),
    Feature("Frequency weights", "freq_weights", "freq"),
    Feature("Clusters", "groups", "cluster"),
    Feature("Two-way clusters", "groups", "two-way"),
    Feature("Single-level", "estimator", "single-level"),
    Feature("Peng-Huang", "estimator", "peng-huang"),
    Feature("Powell", "estimator", "powell"),
    Feature("Lasso", "estimator", "regularized|penalized"),
    Feature("Local model", "estimator", "local"),
    Feature("Kaplan-Meier", "estimator", "kaplan"),
]


def simulate_latent(names, rng):
    """Return covariates and a log time `y` whose median is EFFECT * (x + treated).

    Ignoring the instruments, fixed effects, causes or sampling weights in `names` biases a fit.
    """
    row_count = UNIT_COUNT * ROWS_PER_UNIT
    unit, year = np.divmod(np.arange(row_count), ROWS_PER_UNIT)
    shock, noise = rng.standard_normal((2, row_count))
    data = pd.DataFrame({"unit": unit, "year": year, "z": rng.uniform(-1, 1, row_count)})
    data["treated"] = rng.integers(0, 2, row_count)
    data["x"] = data.z + 0.5 * shock
    if "Instruments" in names:
        noise = 0.8 * shock + 0.6 * noise
    data["cause"] = 1
    if "Competing risks" in names:
        data["cause"] += rng.random(row_count) > CAUSE_PROBABILITY
        noise -= stats.norm.ppf(LEVEL / CAUSE_PROBABILITY)
    data["y"] = EFFECT * (data.x + data.treated) + NOISE_SCALE * noise
    if "Fixed effects" in names:
        unit_effect = rng.normal(scale=0.5, size=UNIT_COUNT)[unit]
        data["x"] += unit_effect
        data["y"] += (1 + EFFECT) * unit_effect
    data["count"] = rng.integers(1, 3, row_count)
    data["weight"] = rng.uniform(0.5, 1.5, row_count)
    if "Sampling weights" in names:
        is_outlier = rng.random(row_count) < 0.3
        data["y"] += is_outlier * 0.8
        data["weight"] *= np.where(is_outlier, 0.01, 1)
    return data


def simulate_problem(names, seed=0):
    """Return the formula, the data and the options of `from_formula` for the features `names`."""
    rng = np.random.default_rng(seed)
    data = simulate_latent(names, rng)
    options = {}
    lower = np.full(len(data), -np.inf)
    upper = rng.uniform(-0.3, 2.5, len(data))
    if "Left limit" in names:
        lower[:], upper[:] = -0.5, np.inf
        options = {"side": "left", "limit": -0.5}
    elif "Two limits" in names:
        lower[:], upper[:] = -0.5, 1.0
        options = {"limit": (-0.5, 1.0)}
    elif "Powell" in names and not names & {"Random censoring", "Intervals"}:
        upper[:] = 1.0
        options = {"limit": 1.0}
    recorded = data.y.clip(lower, upper)
    data["time"] = np.exp(recorded)
    data["status"] = data.cause * (recorded == data.y)
    arguments = ["np.log(time)"] if options else ["np.log(time)", "status"]
    if "Intervals" in names:
        offset = rng.uniform(0, 0.5, len(data))
        data["time"] = np.exp(offset + 0.5 * np.floor((data.y - offset) / 0.5))
        data["next_visit"] = data.time * np.exp(0.5)
        arguments = ["np.log(time)", "np.log(next_visit)", "type='interval'"]
    if "Delayed entry" in names:
        data["log_entry"] = rng.uniform(-2.5, 0.7, len(data))
        data = data[data.y > data.log_entry]
        options["entry"] = "log_entry"
    if "Competing risks" in names:
        options["cause"] = 1
        if "status" not in arguments:
            options["status"] = "status"
    for name, option in [
        ("Fixed effects", {"absorb": "unit"}),
        ("Sampling weights", {"weights": "weight"}),
        ("Frequency weights", {"freq_weights": "count"}),
        ("Clusters", {"groups": "unit"}),
        ("Two-way clusters", {"groups": ["unit", "year"]}),
    ]:
        if name in names:
            options |= option
    outcome = f"Surv({', '.join(arguments)})" if len(arguments) > 1 else arguments[0]
    regressor = "[x ~ z]" if "Instruments" in names else "x"
    return f"{outcome} ~ treated + {regressor}", data, options


def fit_problem(names, formula, data, options):
    """Return the results of the estimator in `names`, or of the default."""
    if "Kaplan-Meier" in names:
        return sq.ConditionalKaplanMeier.from_formula(formula, data, **options).fit()
    if "Local model" in names:
        return sq.LocalCensoredQuantReg.from_formula(formula, data, **options).fit(LEVEL)
    model = sq.CensoredQuantReg.from_formula(formula, data, **options)
    if "Lasso" in names:
        return model.fit_regularized(LEVEL, folds=3)
    methods = names & {"Single-level", "Peng-Huang", "Powell"}
    return model.fit(LEVEL, method=methods.pop().lower() if methods else "auto")


def get_standard_errors(results):
    """Return standard errors that any estimator has: of a survival, predictions or coefficients."""
    if isinstance(results, sq.KaplanMeierResults):
        return results.get_survival(POINTS, [0.0]).summary_frame().se
    if isinstance(results, sq.LocalQuantileResults):
        return results.get_prediction(POINTS).summary_frame().se
    if isinstance(results, sq.RegularizedResults):
        return results.refit().bse
    return results.bse


def check_pair(names):
    """Fit the features `names`, and assert that the results are right and ignore neither."""
    formula, data, options = simulate_problem(names)
    results = fit_problem(names, formula, data, options)
    str(results.summary())
    errors = np.asarray(results.predict(POINTS)) - TRUE_MEDIANS
    if "Fixed effects" in names:
        errors -= errors[0]  # one unit's effect is imprecise
    assert_allclose(errors, 0, atol=TOLERANCE)
    standard_errors = get_standard_errors(results)
    assert (standard_errors > 0).all()
    if "Frequency weights" in names:
        repeated = data.loc[data.index.repeat(data["count"])].reset_index(drop=True)
        expected = fit_problem(names, formula, repeated, options | {"freq_weights": None})
        assert_allclose(standard_errors, get_standard_errors(expected), rtol=1e-6)
    elif "groups" in options:
        by_year = fit_problem(names, formula, data, options | {"groups": "year"})
        assert not np.allclose(standard_errors, get_standard_errors(by_year))


def check_bootstrap(results, data):
    ratio = get_standard_errors(results.bootstrap(60)) / get_standard_errors(results)
    assert ratio.between(0.5, 2).all(), ratio


def check_prediction_intervals(results, data):
    frame = results.get_prediction(POINTS).summary_frame()
    assert (np.abs(results.predict(POINTS) - TRUE_MEDIANS) < 5 * frame.se).all()


def check_survival(results, data):
    points = POINTS
    if isinstance(results, sq.InstrumentedResults):
        points = POINTS.assign(**dict.fromkeys(results.first_stage.compute_controls(data), 0.0))
    survival = results.predict_survival(points, TRUE_MEDIANS)
    assert_allclose(np.diag(survival), 1 - LEVEL, atol=TOLERANCE)


def check_average_derivative(results, data):
    assert_allclose(results.average_derivative().params, EFFECT, atol=TOLERANCE)


def check_additive(results, data):
    frame = results.additive(at={"x": [-0.5, 0.5]}).summary_frame("x")
    assert_allclose(np.diff(frame.component), EFFECT, atol=TOLERANCE)


def check_treatment_effect(results, data):
    effect = results.model.estimate_treatment_effect("treated", LEVEL)
    assert_allclose(effect.params, EFFECT, atol=TOLERANCE)


def check_validation(results, data):
    assert_allclose(results.evaluate_predictions(data).fraction_below, LEVEL, atol=0.05)


def check_original_scale(results, data):
    assert_allclose(results.predict(POINTS, scale="original"), np.exp(results.predict(POINTS)))


def check_pooling(results, data):
    assert_allclose(sq.pool_results([results, results]).bse, results.bse)


def check_table(results, data):
    latex = sq.make_table([results]).as_latex()
    assert f"{results.params['x']:.3f}" in latex


def check_saving(results, data, *, remove_data=False):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "fit.pkl"
        results.save(path, remove_data=remove_data)
        loaded = sq.load(path)
    str(loaded.summary())
    assert_allclose(loaded.predict(POINTS), results.predict(POINTS))


def check_data_removal(results, data):
    check_saving(results, data, remove_data=True)


# Each operation's check, and the method of the results or the model that it needs.
OPERATIONS = {
    "`bootstrap`": (check_bootstrap, "bootstrap"),
    "`get_prediction`": (check_prediction_intervals, "get_prediction"),
    "`predict_survival`": (check_survival, "predict_survival"),
    "`average_derivative`": (check_average_derivative, "average_derivative"),
    "`additive`": (check_additive, "additive"),
    "`estimate_treatment_effect`": (check_treatment_effect, None),
    "`evaluate_predictions`": (check_validation, "evaluate_predictions"),
    '`scale="original"`': (check_original_scale, "evaluate_predictions"),
    "`pool_results`": (check_pooling, "summary"),
    "`make_table`": (check_table, "summary"),
    "`save`": (check_saving, "save"),
    "`remove_data`": (check_data_removal, "remove_data"),
}


def classify_outcome(label, features, check, *arguments):
    """Return the table's cell for `check(*arguments)`, and print any exception to stderr."""
    try:
        check(*arguments)
    except Exception as error:
        pattern = "|".join(feature.message_pattern for feature in features)
        is_rejected = type(error) is ValueError and re.search(pattern, str(error), re.IGNORECASE)
        cell = REJECTED if is_rejected else FAILED
        print(f"{cell} {label}: {type(error).__name__}: {error}", file=sys.stderr)
        return cell
    return WORKS


def classify_pair(first, second):
    """Return the table's cell for two features."""
    if first.argument == second.argument:
        return NOT_APPLICABLE
    label = f"{first.name} + {second.name}"
    return classify_outcome(label, [first, second], check_pair, {first.name, second.name})


def classify_operation(operation, feature):
    """Return the table's cell for an operation on the results of one feature."""
    check, method_name = OPERATIONS[operation]
    if method_name is None and feature.argument == "estimator":
        return NOT_APPLICABLE  # the operation fits the model itself
    formula, data, options = simulate_problem({feature.name})
    results = fit_problem({feature.name}, formula, data, options)
    if method_name and not hasattr(results, method_name):
        return NOT_APPLICABLE
    return classify_outcome(f"{operation} + {feature.name}", [feature], check, results, data)


def list_rows(substring):
    """Return the table's rows whose label contains `substring`."""
    rows = []
    for index, feature in enumerate(FEATURES):
        if substring in feature.name:
            cells = [classify_pair(feature, other) for other in FEATURES[:index]]
            rows.append([f"{index + 1}. {feature.name}", *cells, *[""] * (len(FEATURES) - index)])
    for operation in OPERATIONS:
        if substring in operation:
            rows.append([operation, *(classify_operation(operation, item) for item in FEATURES)])
    return rows


if __name__ == "__main__":
    warnings.simplefilter("ignore", sq.IdentificationWarning)
    table_rows = list_rows("".join(sys.argv[1:]))
    print_table(["Feature", *map(str, range(1, len(FEATURES) + 1))], table_rows)
    sys.exit(any(FAILED in row for row in table_rows))
