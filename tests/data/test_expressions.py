"""A formula has the meaning that it has in patsy and pandas, on the sample and on new data."""

import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from survquant.data.formula import build_sample_from_formula

FACTORS = [
    "age", "visits", "is_urban", "arm", "grade", "Q('smoker')",
    "np.log(age)", "I(visits**2)", "I(visits // 7)", "I(visits % 3 == 0)", "I(1 / visits)",
    "center(visits * age)", "standardize(np.sqrt(center(age) + 40))", "bs(visits, df=4)",
    "cr(age, df=3)", "C(smoker)", "C(visits // 10)", "C(2 * smoker + diabetic)", "C(arm, Sum)",
    "C(grade, Poly)", "C(arm, Treatment('b'))", "C(arm, levels=['c', 'a', 'b'])", "C(is_urban)",
    "I(smoker & diabetic)", "I(smoker | diabetic)", "I(smoker ^ diabetic)", "I(~is_urban)",
    "I((visits & 4) * income)", "I(is_urban & (age > 40))", "I(grade >= 'mid')", "I(arm < 'c')",
    "grade.cat.codes", "arm.map({'a': 1, 'b': 2, 'c': 4})", "arm.replace({'c': 'other'})",
    "arm.str.upper()", "I(arm + '!')", "arm.isin(['a', 'c'])",
    "smoker.map({0: 'no', 1: 'yes'})", "smoker.astype(str)", "I(visits.astype(str) == '7')",
    "visits.astype(str).str.len()", "np.where(smoker, 'yes', arm)", "age.clip(30, 60)",
    "pd.cut(age, [0, 35, 50, 99])", "start.dt.month", "I((end - start).dt.days)",
    "I((end - start) / pd.Timedelta('7D'))", "I(end - start > pd.Timedelta('7D'))",
    "scores[smoker]", "np.c_[age, visits]",
]  # fmt: skip
VARIABLES = {"pd": pd, "np": np, "scores": np.array([2.0, 5.0])}


def build_sample(terms, data, response="Surv(time, event)", subset=None, **variables):
    namespace = VARIABLES | variables
    return build_sample_from_formula(f"{response} ~ {terms}", data, namespace, "right", subset)


def assert_equals_patsy(terms, data):
    expected = patsy.dmatrix(terms, data, eval_env=patsy.EvalEnvironment([VARIABLES]))
    sample = build_sample(terms, data)
    assert list(sample.design.names) == expected.design_info.column_names
    assert_allclose(sample.exog, expected, rtol=1e-15)  # standardize() has extended precision
    for design in (sample.design, sample.design.remove_rows()):
        is_selected = (data.arm == "c") & (data.grade == "high")
        assert_allclose(design.build_rows(data[is_selected]).exog, expected[is_selected])
        assert_allclose(design.build_rows(data.iloc[7]).exog, expected[7:8])
        assert_allclose(design.build_rows(data.iloc[7].to_dict()).exog, expected[7:8])


@pytest.mark.parametrize("factor", FACTORS)
def test_factor_equals_patsy(data, factor):
    assert_equals_patsy(factor, data)


@pytest.mark.parametrize("seed", range(30))
def test_random_formula_equals_patsy(data, seed):
    rng = np.random.default_rng(seed)
    a, b, c, d = rng.choice(FACTORS, 4, replace=False)
    first, second = rng.choice([" + ", ":", " * ", " / "], 2)
    terms = rng.choice([f"{a}{first}{b}{second}{c}", f"({a} + {b} + {c})**2 - {a}:{b}"])
    frame = data.sample(frac=1, random_state=seed)
    frame.index = [frame.index, frame.index % 5, frame.index.astype(str)][seed % 3]
    assert_equals_patsy(f"{rng.integers(2)} + {terms} + {d}", frame)


@pytest.mark.parametrize(
    "outcome",
    [
        "np.log(frame['time'])",
        "np.log(frame.time.to_numpy())",
        "np.log(unsorted.time)",
        "np.log(renumbered.time.values)",
        "np.log(tables['all'].loc[:, 'time'])",
        "np.log(times)",
        "take_log(time)",
        "np.log(time).sort_values(ascending=False)",
    ],
)
@pytest.mark.parametrize("has_dropped_rows", [False, True])
def test_callers_values_match_their_rows(data, outcome, has_dropped_rows):
    is_selected = (data.visits > 3) | (not has_dropped_rows)
    if has_dropped_rows:
        data.loc[:9, "age"] = np.nan
        data["event"] = data.event.mask(data.visits == 9)
    sample = build_sample(
        "age + center(frame.visits) + I(age * unsorted.smoker)",
        data,
        f"Surv({outcome}, frame.event == 1)",
        subset=is_selected,
        frame=data,
        unsorted=data.sort_index(),
        renumbered=data.reset_index(),
        tables={"all": data},
        times=data.time.sort_index(),
        take_log=lambda values: np.log(values.to_numpy()),
    )
    expected = data[is_selected].dropna()
    assert_allclose(sample.endog, np.log(expected.time))
    assert_array_equal(sample.status, expected.event)
    assert_allclose(sample.exog[:, 2], expected.visits - expected.visits.mean())
    assert_allclose(sample.exog[:, 3], expected.age * expected.smoker)


def test_series_of_larger_frame_is_aligned_by_label(data):
    part = data[data.smoker == 1]
    sample = build_sample(
        "np.log(full.age) + visits_of_all", part, full=data, visits_of_all=data.visits
    )
    assert_allclose(sample.exog[:, 1:], np.c_[np.log(part.age), part.visits])


def test_lambda_and_comprehension_variables_are_not_columns(data):
    sample = build_sample("age.map(lambda x: 2 * x) + np.array([x**2 for x in age])", data)
    assert_allclose(sample.exog[:, 1:], np.c_[2 * data.age, data.age**2])


def test_function_sees_row_labels(data):
    sample = build_sample("shift(age)", data, shift=lambda age: age - data.visits)
    assert_allclose(sample.exog[:, 1], data.age - data.visits)


def test_result_with_ambiguous_labels_is_rejected(data):
    with pytest.raises(ValueError, match="by label or by position"):
        build_sample("pd.Series(age.values)", data)


def test_series_matches_unlabeled_data_by_position(data):
    columns = {"time": data.time.to_numpy()}
    assert_array_equal(build_sample("1", columns, "Surv(time, d)", d=data.event).status, data.event)


def test_lookup_table_with_one_entry_per_row_is_not_a_column(data):
    data["patient"] = np.arange(len(data))
    data.loc[:9, "age"] = np.nan
    risk = pd.Series(np.arange(len(data)) ** 2.0)
    sample = build_sample("age + patient.map(risk)", data, risk=risk)
    assert_array_equal(sample.exog[:, 2], data.dropna().patient ** 2)


@pytest.mark.parametrize(
    "template",
    [
        "I({x}**3)", "I(Q('income')**3)", "{x}.pow(3)", "I({x} * {x} * {x})", "np.power({x}, 3)",
        "np.log({x}**3)", "center({x}**3)", "I({x}**3 > 1e20)", "I({x}**-1)", "cube({x})",
        "np.log((smoker | diabetic | 1) * {x}**3)", "I(frame.income**3)",
    ],
)  # fmt: skip
def test_integers_do_not_overflow(data, template):
    floats = data.astype({"income": float})
    term = template.format(x="income")
    variables = {"cube": lambda x: x * x * x / 10}
    expected = patsy.dmatrix(
        term, floats, patsy.EvalEnvironment([{"frame": floats}, variables, VARIABLES])
    )
    assert_allclose(build_sample(term, data, frame=data, **variables).exog, expected)


def test_integers_do_not_overflow_in_new_data(data):
    sample = build_sample("I(visits**3)", data)
    assert_allclose(sample.build_rows({"visits": [10**7]}).exog, [[1, 1e21]])


@pytest.mark.parametrize(
    "template",
    ["I({})", "np.log({})", "center({})", "I(({})**2)", "I({} > 9)", "np.sqrt(np.abs({}))"],
)
@pytest.mark.parametrize("duration", ["end - start", "stay", "frame.end - frame.start"])
def test_timedeltas_are_days(data, template, duration):
    data["stay"] = data.end - data.start
    expected = build_sample(template.format("visits"), data).exog
    assert_allclose(build_sample(template.format(duration), data, frame=data).exog, expected)


@pytest.mark.parametrize(
    ("terms", "dtypes"),
    [
        ("smoker + C(diabetic) + smoker.map({0: 3, 1: 5})", {"smoker": bool, "diabetic": bool}),
        ("is_urban + I(~is_urban):age", {"is_urban": int}),
        ("I(smoker & diabetic) + C(visits // 10)", {"smoker": float, "visits": float}),
        ("grade.cat.codes + I(grade > 'low')", {"grade": str}),
        ("grade.cat.codes", {"grade": pd.CategoricalDtype(["high", "low", "mid"])}),
        ("arm.map({'a': 1, 'b': 2, 'c': 4})", {"arm": "category"}),
        ("visits + C(smoker)", {"visits": "category", "smoker": "Int8"}),
        ("start.dt.month", {"start": str}),
    ],
)
def test_new_data_is_read_in_fitted_dtypes(data, terms, dtypes):
    sample = build_sample(terms, data)
    for design in (sample.design, sample.design.remove_rows()):
        assert_array_equal(design.build_rows(data.astype(dtypes)).exog, sample.exog)


@pytest.mark.parametrize(
    ("terms", "new_data", "cause"),
    [
        ("is_urban", {"is_urban": 2}, "True or False"),
        ("grade.cat.codes", {"grade": "top"}, "grade has the category top"),
        ("age", {"age": "old"}, "age in the new data must be numbers"),
        ("age", {"age": [[1, 2]]}, "2 columns in the new data"),
    ],
)
def test_new_data_of_other_meaning_is_rejected(data, terms, new_data, cause):
    with pytest.raises(ValueError, match=cause):
        build_sample(terms, data).build_rows(new_data)


def test_categories_keep_their_labels(data):
    data["stage"] = pd.Categorical((data.smoker + 1).astype(str))
    data["site"] = (data.diabetic + 1).astype("Int32").astype("category")
    data["band"] = pd.cut(data.age, [0, 50, 99])
    sample = build_sample("stage + C(site) + band", data)
    assert sample.design.names[1:3] == ("stage[T.2]", "C(site)[T.2]")
    new_data = {"stage": ["1", "2"], "site": [2, 1], "band": pd.Interval(50, 99)}
    assert sample.build_rows(new_data).exog.tolist() == [[1, 0, 1, 1], [1, 1, 0, 1]]


def test_arrow_table_is_read_by_column_name(data):
    sample = build_sample("age + arm", data)
    table = pa.table({name: data[name].to_numpy() for name in ("arm", "event", "age", "time")})
    assert_array_equal(build_sample("age + arm", table).exog, sample.exog)
    assert_array_equal(sample.build_rows(table).exog, sample.exog)


@pytest.mark.parametrize(
    "term",
    ["I(tiny - tiny.mean())", "I(age - age.iloc[0])", "I(age - frame.visits)", "shift(age)"],
)
def test_row_dependence_is_detected_at_any_scale(data, term):
    data = data.assign(tiny=data.age * 1e-12).sort_index()
    sample = build_sample(term, data, frame=data, shift=lambda age: age - data.visits)
    with pytest.raises(ValueError, match="depends on the other rows"):
        sample.build_rows(data.iloc[:1])


@pytest.mark.parametrize(
    ("terms", "hint", "corrected_terms"),
    [
        ("age + age**2", r"I\(age\*\*2\)", "age + I(age**2)"),
        ("visits + visits^2", r"I\(visits\*\*2\)", "visits + I(visits**2)"),
        ("I(visits^2)", r"I\(visits\*\*2\)", "I(visits**2)"),
        ("arm * (age + age*age)", r"I\(age\*\*2\)", "arm * (age + I(age**2))"),
        ("np.log(age)**3", r"I\(np.log\(age\)\*\*3\)", "I(np.log(age)**3)"),
        ("(age - visits)**2", r"I\(\(age - visits\)\*\*2\)", "I((age - visits)**2)"),
        ("(age + arm)^2", r"\(age \+ arm\)\*\*2", "(age + arm)**2"),
        ("age / 10", r"I\(x / 10\)", "I(age / 10)"),
        ("poly(age, 2)", r"x \+ I\(x\*\*2\), or a spline as bs", "bs(age, df=4)"),
        ("ns(age, 4)", "constraints='center'", "cr(age, df=4, constraints='center')"),
        ("factor(visits)", r"C\(x\)", "C(visits)"),
        ("ifelse(smoker, age, 0)", "np.where", "np.where(smoker, age, 0)"),
        ("age + (1 | visits)", r"C\(column\)", "age + C(visits)"),
        ("age | arm", r'absorb="column".*\[w ~ z\]', "age + C(arm)"),
        ("start", r"C\(start\)", "C(start)"),
        ("age + %fat", r'Q\("%fat"\)', 'age + Q("%fat")'),
        ("dose_\u00b5g", 'Q\\("dose_\u00b5g"\\)', 'Q("dose_\u00b5g")'),
        ("C(C)", r'Q\("C"\)', 'C(Q("C"))'),
    ],
)
def test_hint_leads_to_full_rank_design(data, terms, hint, corrected_terms):
    data = data.assign(**{"%fat": data.visits, "dose_\u00b5g": data.visits, "C": data.arm})
    with pytest.raises(ValueError, match=hint):
        build_sample(terms, data)
    exog = build_sample(corrected_terms, data).exog
    assert np.linalg.matrix_rank(exog) == exog.shape[1] > 1
