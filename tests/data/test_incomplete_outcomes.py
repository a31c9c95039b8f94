"""Input of delayed entry, intervals, two limits and competing risks."""

import pickle

import numpy as np
import pandas as pd
import pytest

import survquant as sq
from survquant.data.censoring import CensoringFeature
from survquant.reporting.outcome_fields import build_outcome_fields
from survquant.serialization.samples import decode_sample, encode_sample

build_model = sq.CensoredQuantReg.from_formula
INF = np.inf
ENTRY = "Surv(entry, exit, event) ~ x"
INTERVAL = "Surv(lower, upper, type='interval') ~ x"
CAUSE = "Surv(exit, code) ~ x"


@pytest.fixture
def data():
    columns = {
        "entry": [0, 1, 4, 2, 6, 3],
        "exit": [2, 5, 4, 7, 9, 8],
        "event": [1, 0, 1, 1, 1, 0],
        "code": [1, 0, 2, 1, 3, 0],
        "lower": [0, 2, 3, 1, np.nan, np.nan],
        "upper": [2, 2, np.nan, 5, 4, np.nan],
        "share": [0, 0.2, 1, 0.7, 1, 0.5],
        "x": [0.5, 1.5, -1, 2, 0, 1],
        "arm": list("aabcca"),
    }
    frame = pd.DataFrame(columns, index=list("uvwxyz"))
    return frame.assign(label=frame.code.map({0: "alive", 1: "relapse", 2: "death", 3: "other"}))


def assert_same_censoring(actual, expected):
    assert type(actual.sample.censoring) is type(expected.sample.censoring)
    np.testing.assert_equal(vars(actual.sample.censoring), vars(expected.sample.censoring))


def test_rows_never_at_risk_are_dropped_before_the_design_is_fitted(data):
    sample = build_model("Surv(np.log(entry), np.log(exit), event) ~ arm + center(x)", data).sample
    np.testing.assert_allclose(sample.censoring.entry, [-INF, *np.log([1, 2, 6, 3])])
    assert list(sample.index) == list("uvxyz")
    assert sample.design.names == ("Intercept", "arm[T.c]", "center(x)")
    assert sample.exog[:, 2].mean() == pytest.approx(0)


@pytest.mark.parametrize(
    ("formula", "landmark", "expected"),
    [
        (ENTRY, None, [-INF, 1, 2, 6, 3]),
        (ENTRY, 2, [-INF, -INF, 6, 3]),
        (ENTRY, pd.Timedelta(days=2), [-INF, -INF, 6, 3]),
        (ENTRY, 6, None),
        ("Surv(0 * entry, exit, event) ~ x", None, None),
        ("Surv(np.log(1 + 0 * entry), np.log(exit), event) ~ x", None, [0] * 6),
        (
            "Surv(time=entry, time2=exit, event=event, type='counting') ~ x",
            3,
            [-INF, -INF, 6, -INF],
        ),
    ],
)
def test_entry_at_the_origin_or_landmark_is_minus_infinity(data, formula, landmark, expected):
    entry = build_model(formula, data, landmark=landmark).sample.censoring.entry
    np.testing.assert_array_equal(entry, expected)


@pytest.mark.parametrize(
    ("name", "entry", "expected"),
    [
        ("lentry", np.log([1, 2, 30]), 0),
        ("lentry", np.log([1, 2, 30], dtype="float32"), 0),
        ("ln_entry", [0, 0.5, 1.5], 0),
        ("log1p_entry", np.log1p([0, 2, 30]), -INF),
        ("oncology_visit", [0, 1, 3], -INF),
        ("entry", [0, 0.5, 1.5], -INF),
    ],
)
def test_entry_of_zero_is_the_origin_unless_it_is_a_logarithm(name, entry, expected):
    data = pd.DataFrame({name: entry, "exit": [5, 6, 7], "event": 1})
    assert build_model(f"Surv({name}, exit, event) ~ 1", data).sample.censoring.entry[0] == expected


def test_interval_bounds_are_open_where_missing_or_log_of_zero(data):
    formula = "Surv(np.log2(lower), np.log2(upper), type='interval2') ~ x"
    censoring = build_model(formula, data, missing="raise").sample.censoring
    np.testing.assert_allclose(censoring.bounds.lower, [-INF, 1, np.log2(3), 0, -INF])
    np.testing.assert_allclose(censoring.bounds.upper, [1, 1, INF, np.log2(5), 2])
    np.testing.assert_allclose(censoring.recorded, [1, 1, np.log2(3), np.log2(5) / 2, 2])
    assert censoring.is_observed.tolist() == [False, True, False, False, False]
    assert censoring.features == {CensoringFeature.INTERVALS}


@pytest.mark.parametrize(
    ("bounds", "side"),
    [
        ("exit, np.where(event, exit, np.nan)", "right"),
        ("np.where(event, exit, -np.inf), exit", "left"),
        ("exit, np.where(event, exit * 0.1 * 10, np.inf)", "right"),
    ],
)
def test_one_sided_intervals_become_one_sided_censoring(data, bounds, side):
    actual = build_model(f"Surv({bounds}, type='interval') ~ x", data)
    assert_same_censoring(actual, build_model("Surv(exit, event) ~ x", data, side=side))


def test_two_limits_censor_on_both_sides(data):
    censoring = build_model("share ~ x", data, limit=(0, 1)).sample.censoring
    np.testing.assert_array_equal(censoring.bounds.lower, [-INF, 0.2, 1, 0.7, 1, 0.5])
    np.testing.assert_array_equal(censoring.bounds.upper, [0, 0.2, INF, 0.7, INF, 0.5])
    assert censoring.features == {CensoringFeature.TWO_LIMITS}


def test_forms_of_two_limits_are_equivalent(data):
    data = data.assign(low=0, high=1)
    expected = build_model("share ~ x", data, limit=(0, 1))
    frame = data[["low", "high"]]
    for limit in (["low", "high"], (0, data.high[::-1]), frame, frame.to_numpy(), np.r_[0, 1]):
        assert_same_censoring(build_model("share ~ x", data, limit=limit), expected)
    expected = build_model("share ~ x", data, limit=0, side="left")
    assert_same_censoring(build_model("share ~ x", data, limit=(0, None)), expected)


@pytest.mark.parametrize(
    ("status", "options", "expected"),
    [
        ("code", {"cause": 1}, [1, 0, 2, 1, 2, 0]),
        ("code * 1.0", {"cause": [2, 3]}, [2, 0, 1, 2, 1, 0]),
        ("code + 1", {"cause": 2, "censored": 1}, [1, 0, 2, 1, 2, 0]),
        ("label", {"cause": "death", "censored": ["alive", "other"]}, [2, 0, 1, 2, 0, 0]),
        ("event", {"cause": 1}, None),
    ],
)
def test_codes_are_classified(data, status, options, expected):
    censoring = build_model(f"Surv(exit, {status}) ~ x", data, **options).sample.censoring
    np.testing.assert_array_equal(censoring.cause, expected)
    np.testing.assert_array_equal(censoring.is_observed, np.equal(expected or data.event, 1))


def test_arrays_and_options_match_formulas(data):
    data.loc["v", "x"] = np.nan
    exog = data[["x"]].assign(constant=1)
    options = {"landmark": 2, "cause": "relapse", "censored": "alive"}
    expected = build_model("Surv(entry, exit, label) ~ x", data, **options)
    for actual in (
        sq.CensoredQuantReg(data.exit, exog, data.label, entry=data.entry[::-1], **options),
        build_model("exit ~ x", data, status="label", entry="entry", **options),
    ):
        assert_same_censoring(actual, expected)
        assert build_outcome_fields(actual.sample.info) == build_outcome_fields(
            expected.sample.info
        )
        assert list(actual.sample.index) == list("xyz")
    for actual in (
        sq.CensoredQuantReg(data.lower.to_numpy(), exog.to_numpy(), upper=data.upper.tolist()),
        build_model("lower ~ x", data, upper="upper"),
    ):
        assert_same_censoring(actual, build_model(INTERVAL, data))
    actual = sq.CensoredQuantReg(data.share, exog, limit=(0, np.ones(6)))
    assert_same_censoring(actual, build_model("share ~ x", data, limit=(0, 1)))


@pytest.mark.parametrize(
    "convert",
    [
        lambda column: column.astype("Int64"),
        lambda column: column.astype("Float32").astype(object),
        lambda column: pd.to_timedelta(column, unit="D"),
    ],
)
@pytest.mark.parametrize("template", ["{}", "np.log({})"])
def test_dtypes_of_times_do_not_matter(data, convert, template):
    times = {name: template.format(name) for name in ("entry", "exit", "lower", "upper")}
    converted = data.assign(**{name: convert(data[name]) for name in times})
    for outcome in ("{entry}, {exit}, event", "{lower}, {upper}, type='interval'"):
        formula = f"Surv({outcome.format_map(times)}) ~ x"
        assert_same_censoring(build_model(formula, converted), build_model(formula, data))


@pytest.mark.parametrize("dtype", ["category", "string", object])
def test_missing_status_and_zero_weight_drop_the_row(data, dtype):
    changed = data.assign(label=data.label.mask(data.index == "v").astype(dtype))
    options = {"cause": "relapse", "censored": "alive"}
    actual = build_model("Surv(exit, label) ~ x", changed, weights=[1, 1, 0, 1, 1, 1], **options)
    assert_same_censoring(actual, build_model(CAUSE, data.drop(["v", "w"]), cause=1))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(exit, entry, event) ~ x", {}, r"exit \(entry\).*6 rows, such as row 'u'"),
        ("Surv(np.log(x), np.log(exit), event) ~ 1", {}, r"np.log\(x\) is .* undefined .* row 'w'"),
        (ENTRY, {"landmark": 9}, r"landmark=9 .* exit is 9, in row 'y'"),
        (ENTRY, {"landmark": "entry"}, "landmark must be one number"),
        (ENTRY, {"landmark": pd.Timestamp("2020-01-01")}, "landmark contains dates"),
        (ENTRY, {"side": "left"}, "left censoring .* and delayed entry"),
        (ENTRY, {"entry": "entry"}, "stated twice"),
        (INTERVAL, {"entry": "entry"}, "interval censoring and delayed entry"),
        (INTERVAL, {"limit": (0, 9)}, "interval censoring and two limits"),
        ("Surv(exit, upper, type='interval') ~ x", {}, r"lower bound \(exit\).*row 'v'"),
        ("Surv(np.log(lower - 1), upper, type='interval') ~ x", {}, "undefined in row 'u'"),
        ("Surv(np.log(lower), np.log(entry), type='interval') ~ x", {}, "-inf in row 'u'"),
        ("Surv(lower, upper, event, type='interval') ~ x", {}, "is not supported. Write"),
        ("share ~ x", {"limit": (1, 0)}, "lower limit is not below .* row 'u'"),
        ("share ~ x", {"limit": (0.1, 1)}, "share is below its lower limit in row 'u'"),
        ("share ~ x", {"limit": (0, "x")}, r"row 'w' \(lower_limit = 0, x = -1\)"),
        ("share ~ x", {"limit": (-1, 2)}, "No row of share reaches"),
        ("share ~ x", {"limit": (0, 1), "landmark": 0.1}, "two limits and landmark"),
        (CAUSE, {}, "pass cause="),
        (CAUSE, {"cause": 1, "limit": 9}, "limit= and competing risks"),
        (CAUSE, {"cause": 1, "limit": (0, 9)}, "two limits and competing risks"),
        (CAUSE, {"cause": 4}, r"cause=4 is in no row of the status \(code\).*0, 1, 2, 3"),
        (CAUSE, {"cause": 0}, "the code of censoring"),
        ("Surv(exit, code.replace(3, -9)) ~ x", {"cause": 1}, "is -9 in row 'y'"),
        (CAUSE, {}, "neither 0 nor 1 in 2 rows, such as row 'w'"),
        (CAUSE, {"censored": 0}, "only with cause="),
        ("exit ~ x", {"cause": 1}, "needs a status"),
        ("Surv(code, x) ~ 1", {"cause": 1}, r"\(x\) is 0.5 in row 'u'"),
        ("Surv(exit, label) ~ x", {"cause": "death"}, "Pass censored="),
        ("Surv(exit, label) ~ x", {"cause": "death", "censored": "lost"}, "'lost' is in no row"),
        (
            "Surv(exit, label.replace('other', 'Death ')) ~ x",
            {"cause": "death", "censored": "alive"},
            "'Death ' in row 'y'",
        ),
    ],
)
def test_invalid_input_error_names_column_and_row(data, formula, options, message):
    with pytest.raises(ValueError, match=message):
        build_model(formula, data, **options)


@pytest.mark.parametrize(
    ("formula", "options", "name"),
    [
        (ENTRY, {}, "entry"),
        (INTERVAL, {}, "lower"),
        (INTERVAL, {}, "upper"),
        ("share ~ x", {"limit": (0, "exit")}, "exit"),
        (INTERVAL, {"freq_weights": "code"}, "code"),
    ],
)
def test_text_error_names_the_row(data, formula, options, name):
    data[name] = data[name].astype(object).mask(data.index == "x", "?")
    with pytest.raises(ValueError, match=r"must be numbers.* The first such row is 'x'"):
        build_model(formula, data, **options)


def test_time_varying_covariates_are_an_error():
    columns = {"entry": [0, 3, 0, 2, 1], "exit": [3, 7, 2, 6, 5], "event": [0, 1, 0, 0, 1]}
    data = pd.DataFrame(columns | {"subject": list("aabbc"), "x": [0, 1, 1, 1, 0]})
    for rows in (data, pd.concat([data, data])):
        with pytest.raises(ValueError, match=r"subject .* time-varying covariates: row 1 "):
            build_model(ENTRY, rows, groups="subject")
    assert build_model(ENTRY, data.assign(x=[0, 0, 1, 1, 0]), groups="subject").sample.nobs == 5


@pytest.mark.parametrize("family_size", [2, 5, 100])
def test_families_with_tied_ages_are_accepted(family_size):
    rng = np.random.default_rng(0)
    entry = rng.integers(60, 70, 400)
    data = {"entry": entry, "exit": entry + rng.integers(1, 6, 400), "x": rng.normal(size=400)}
    data["event"] = rng.integers(2, size=400)
    assert build_model(ENTRY, data, groups=np.arange(400) // family_size).sample.nobs == 400


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        (
            "Surv(entry, exit, code) ~ x",
            {"landmark": 2, "cause": 1},
            {"Rows dropped": "2", "  exit <= entry": "1", "  exit <= landmark": "1"}
            | {"Events of that cause": "1", "Competing (3)": "1", "Censored": "2"}
            | {"Cause of interest": "1", "Landmark": "2", "Late entries": "2"},
        ),
        ("Surv(entry + 1, exit, event) ~ x", {}, {"Earliest entry": "1", "Late entries": "5"}),
        (
            INTERVAL,
            {},
            {"  both bounds open": "1", "Exact": "1", "Left-censored": "1"}
            | {"Right-censored": "1", "Interval-censored": "2"},
        ),
        (
            "share ~ x",
            {"limit": (0, 1)},
            {"At the lower limit": "1", "At the upper limit": "2", "Limits": "0, 1"},
        ),
    ],
)
def test_counts_survive_saving_and_the_local_model_refuses(data, formula, options, expected):
    model = build_model(formula, data, **options)
    for sample in (model.sample.remove_rows(), model.sample):
        loaded = decode_sample(pickle.loads(pickle.dumps(encode_sample(sample))))
        assert loaded.info == model.sample.info
        assert expected.items() <= build_outcome_fields(loaded.info).items()
    np.testing.assert_equal(vars(loaded.censoring), vars(model.sample.censoring))
    with pytest.raises(ValueError, match=r"The local model .* does not support"):
        sq.LocalCensoredQuantReg.from_formula(formula, data, **options).fit()


@pytest.mark.parametrize(
    "outcome",
    [
        "entry, np.log(exit), event",
        "np.log(entry), exit, event",
        "np.log(lower), upper, type='interval'",
    ],
)
def test_log_of_only_one_time_is_an_error(data, outcome):
    with pytest.raises(ValueError, match=r"np.log\(\w+\) is a log and \w+ is not"):
        build_model(f"Surv({outcome}) ~ x", data)
