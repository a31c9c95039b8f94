"""Each input gives the same sample as clean data, or an error that names the cause."""

import numpy as np
import pandas as pd
import patsy
import pytest

from survquant import datasets
from survquant.data.formula import build_sample_from_formula, capture_namespace

FORMULA = "Surv(np.log(time), cens) ~ age + horTh"


def build_sample(formula, data, side="right", subset=None, **options):
    namespace = capture_namespace(0, depth=1)
    return build_sample_from_formula(formula, data, namespace, side, subset, **options)


def assert_samples_equal(first, second):
    for name in ("endog", "exog", "status"):
        np.testing.assert_allclose(getattr(first, name), getattr(second, name))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"cens": bool, "age": "int8"}),
        lambda d: d.assign(horTh=pd.Categorical(d.horTh, ["maybe", "no", "yes"])),
        lambda d: d.assign(time=pd.to_timedelta(d.time, "D")),
        lambda d: d.set_axis(["same"] * len(d)),
        lambda d: d.assign(unused=np.nan),
        lambda d: d.to_dict("list"),
    ],
)
def test_sample_is_independent_of_container_and_dtype(gbsg2, convert):
    assert_samples_equal(build_sample(FORMULA, convert(gbsg2)), build_sample(FORMULA, gbsg2))


def test_surv_status_and_limit_agree():
    recid = datasets.load("recid")
    surv = build_sample("Surv(np.log(durat), cens == 0) ~ age", recid)
    status = (recid.cens == 0).sample(frac=1, random_state=0)
    assert_samples_equal(build_sample("np.log(durat) ~ age", recid, status=status), surv)
    by_limit = build_sample("ldurat ~ age", recid, limit=np.log(recid.follow))
    np.testing.assert_array_equal(by_limit.status, recid.durat < recid.follow)


@pytest.mark.parametrize("column", ["time", "cens", "age", "horTh", "w", "site"])
def test_missing_value_drops_only_its_row(gbsg2, column):
    data = gbsg2.assign(w=1.0, site=gbsg2.index % 9)
    formula = "Surv(time, cens == 1) ~ bs(age, df=4) + center(age):horTh"
    incomplete = data.assign(**{column: data[column].mask(data.index < 3)})
    original = incomplete.copy()
    sample = build_sample(formula, incomplete, weights="w", groups="site")
    assert_samples_equal(sample, build_sample(formula, data.iloc[3:]))
    assert sample.dropped_row_count == 3
    pd.testing.assert_frame_equal(incomplete, original)


def test_subset_accepts_mask_or_labels(gbsg2):
    older = gbsg2[gbsg2.age > 50]
    assert_samples_equal(
        build_sample(FORMULA, gbsg2, subset=gbsg2.age > 50), build_sample(FORMULA, older)
    )
    assert_samples_equal(
        build_sample(FORMULA, gbsg2, subset=older.index), build_sample(FORMULA, older)
    )


def test_caller_functions_resolve_but_do_not_shadow_surv(gbsg2):
    def Surv(*_):
        raise AssertionError

    def convert_to_decades(years):
        return years / 10

    sample = build_sample("Surv(time, cens) ~ convert_to_decades(age)", gbsg2)
    np.testing.assert_allclose(sample.exog[:, 1], gbsg2.age / 10)


@pytest.mark.parametrize("name", ["ph.ecog", "lambda", "my col"])
def test_non_identifier_column_requires_quoting(gbsg2, name):
    data = gbsg2.rename(columns={"age": name})
    assert_samples_equal(
        build_sample(f'time ~ Q("{name}")', data), build_sample("time ~ age", gbsg2)
    )
    with pytest.raises(ValueError, match=f'Q\\("{name}"\\)'):
        build_sample(f"time ~ {name}", data)


def test_formula_accepts_thousands_of_terms(rng):
    data = pd.DataFrame(rng.random((5, 1200))).add_prefix("g")
    assert build_sample("g0 ~ " + " + ".join(data.columns[1:]), data).exog.shape == (5, 1200)


@pytest.mark.parametrize(
    ("formula", "change", "options", "cause"),
    [
        (FORMULA, {"cens": lambda d: d.cens + 1}, {}, r"codes are 1, 2.*cens == 2"),
        (FORMULA, {"cens": lambda d: d.horTh}, {}, "'no', 'yes'"),
        (FORMULA, {"time": lambda d: d.time * (d.index > 0)}, {}, r"np.log\(time\) is infinite"),
        (FORMULA, {"age": lambda d: d.age / (d.index > 0)}, {}, "age is infinite"),
        (
            FORMULA,
            {"age": lambda d: d.age.astype(str) + ",5"},
            {},
            "age is text that looks like num",
        ),
        (FORMULA, {"age": "2020-01-31"}, {}, "age is text that looks like dates"),
        (FORMULA, {"age": pd.Timestamp("2020")}, {}, "age contains dates"),
        (FORMULA, {"age": np.nan}, {}, "Missing values: age 686"),
        (FORMULA, {"w": -1.0}, {"weights": "w"}, "weights are negative"),
        (FORMULA, {"site": 1}, {"groups": "site"}, "several clusters"),
        (FORMULA, {}, {"weights": np.ones(5)}, "one value for each of the 686"),
        (FORMULA, {}, {"status": "cens"}, "stated twice"),
        (FORMULA, {}, {"limit": 8}, "stated twice"),
        (FORMULA, {}, {"side": "both"}, "side must be"),
        (FORMULA, {}, {"subset": np.zeros(686, bool)}, "selects none"),
        ("time ~ age", {}, {"limit": 2000}, "above its limit"),
        ("np.log(time) ~ age", {}, {"limit": 2659}, "log the limit too"),
        ("time ~ Age", {}, {}, "Did you mean 'age'"),
        ("log(time) ~ age", {}, {}, "Write np.log"),
        ("Surv(age, time, cens, 1) ~ 1", {}, {}, "is not supported"),
        ("Surv(time, cens) ~ strata(horTh)", {}, {}, "strata"),
        ("Surv(time, cens) ~ cluster(horTh)", {}, {}, "groups="),
        ("Surv(time, cens) ~ offset(age)", {}, {}, "offset"),
        ("time ~ I(age^2)", {}, {}, r"x\*\*2"),
        ("time ~ age.fillna(50)", {}, {}, "fillna cannot work"),
        ("time + age", {}, {}, "A formula looks like"),
    ],
)
def test_invalid_input_error_names_cause(gbsg2, formula, change, options, cause):
    with pytest.raises(ValueError, match=cause):
        build_sample(formula, gbsg2.assign(**change), **options)


def test_new_data_builds_rows_or_raises(gbsg2):
    sample = build_sample("Surv(time, cens) ~ bs(age, df=3) + horTh", gbsg2)
    new = pd.DataFrame({"age": [70, np.nan], "horTh": "no"}, index=["a", "b"])
    exog, labels = sample.build_rows(new)
    np.testing.assert_array_equal(exog, [sample.exog[0], np.full(5, np.nan)])
    pd.testing.assert_index_equal(labels, new.index)
    for invalid, cause in (
        (new.assign(horTh="maybe"), "horTh has the category maybe"),
        (new.assign(age=130), "from 21 to 80"),
        (new[["age"]], "lacks the columns horTh"),
    ):
        with pytest.raises(ValueError, match=cause):
            sample.build_rows(invalid)


@pytest.mark.parametrize(
    "term", ["I(age - age.mean())", "I(tsize > tsize.median())", "I(age >= np.quantile(age, 0.1))"]
)
def test_row_dependent_term_rejects_new_data(gbsg2, term):
    sample = build_sample(f"Surv(time, cens) ~ {term}", gbsg2)
    with pytest.raises(ValueError, match=r"center\(\)"):
        sample.build_rows(gbsg2.head())


@pytest.mark.parametrize(
    "right_side",
    [
        "C(tgrade, Poly) * horTh * age",
        "0 + tgrade:menostat + I(age > 50)",
        "te(cr(age, df=3), cc(tsize, df=3), constraints='center') + standardize(pnodes)",
        "C(tgrade, Treatment(gbsg2.tgrade.mode()[0])) + bs(age, knots=gbsg2.age.quantile([0.5]))",
        "I(tsize / np.sqrt(scale))",
    ],
)
def test_design_matrix_equals_patsy(gbsg2, right_side):
    scale = 4  # noqa: F841
    expected = patsy.dmatrix(right_side, gbsg2)
    sample = build_sample(f"time ~ {right_side}", gbsg2)
    assert list(sample.design.names) == expected.design_info.column_names
    np.testing.assert_array_equal(sample.exog, expected)


def test_lazy_imports_resolve_in_formula(gbsg2):
    module = {"build_sample": build_sample, "gbsg2": gbsg2}
    source = """
lazy import numpy as np
lazy from scipy.special import cbrt
lazy from math import pi
sample = build_sample("np.log(time) ~ cbrt(age) + I(pi * tsize)", gbsg2)
"""
    exec(source, module)
    expected = np.c_[np.cbrt(gbsg2.age), np.pi * gbsg2.tsize]
    np.testing.assert_allclose(module["sample"].exog[:, 1:], expected)
