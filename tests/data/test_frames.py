"""polars and pyarrow input gives the sample of the equivalent pandas input."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survquant as sq
from survquant.data.groups import read_groups

build_model = sq.CensoredQuantReg.from_formula
TABLE_TYPES = {
    "polars": lambda table: pl.from_arrow(table),
    "lazy": lambda table: pl.from_arrow(table).lazy(),
    "pyarrow": lambda table: pa.concat_tables([table[:50], table[50:]]),
    "batch": lambda table: table.combine_chunks().to_batches()[0],
    "dict": lambda table: pl.from_arrow(table).to_dict(),
}
COLUMN_TYPES = {
    "polars": lambda column: pl.Series(column.name, pa.array(column)),
    "array": pa.array,
    "chunked": lambda column: pa.chunked_array([pa.array(column[:7]), pa.array(column[7:])]),
}


@pytest.fixture(params=TABLE_TYPES)
def convert_table(request):
    def convert(frame):
        table = TABLE_TYPES[request.param](pa.Table.from_pandas(frame, preserve_index=False))
        if "grade" not in frame or isinstance(table, pa.Table | pa.RecordBatch):
            return table
        enum = pl.Enum(frame.grade.cat.categories.tolist())
        if isinstance(table, dict):
            return table | {"grade": table["grade"].cast(enum)}
        return table.cast({"grade": enum})

    return convert


@pytest.fixture(params=COLUMN_TYPES)
def convert_column(request):
    return COLUMN_TYPES[request.param]


def assert_same_sample(actual, expected):
    assert actual.exog_names == expected.exog_names
    for name in ("exog", "endog", "status", "weights", "groups", "dropped_row_count"):
        assert_array_equal(getattr(actual.sample, name), getattr(expected.sample, name))


def test_every_dtype_with_nulls(data, convert_table):
    data = data.assign(
        duration=data.end - data.start,
        day=data.start.dt.date,
        zoned=data.start.dt.tz_localize("Asia/Tokyo"),
        site=pd.Categorical(data.arm[::-1].to_numpy()),
        clinic=2**60 + data.visits,  # not representable as floats
    ).astype({"clinic": "Int64", "smoker": "Int64", "is_urban": "boolean"})
    for row, name in enumerate(data):
        data[name] = data[name].mask(data.index == row)
    formula = (
        "Surv(np.log(time), event) ~ age + arm + grade + site + C(smoker) + is_urban + zoned.dt.day"
        " + np.log(duration) + np.sqrt(end - start) + day.dt.month + I(grade > 'low'):age"
    )
    options = {"weights": "income", "groups": "clinic"}
    expected = build_model(formula, data, **options)
    actual = build_model(formula, convert_table(data), **options)
    assert_same_sample(actual, expected)
    assert "grade[T.high]" in actual.exog_names
    new_rows = actual.sample.build_rows(convert_table(data)).exog
    assert_array_equal(new_rows, expected.sample.build_rows(data).exog)


def test_columns_are_matched_by_position(data, convert_column):
    data["is_adult"] = (data.age > 30).astype("boolean").mask(data.visits == 3)
    options = {"status": "event", "weights": "income", "groups": "arm", "subset": "is_adult"}
    expected = build_model("time ~ age + visits", data, **options)
    columns = {role: convert_column(data[name]) for role, name in options.items()}
    namespace = {"visits": convert_column(data.visits)}
    actual = build_model(
        "time ~ age + visits", data[["time", "age"]], **columns, eval_env=namespace
    )
    assert_same_sample(actual, expected)


@pytest.mark.parametrize("convert_table", ["polars", "lazy", "pyarrow"], indirect=True)
def test_array_input(data, convert_table, convert_column):
    exog = data[["age", "smoker"]].assign(const=1.0)
    groups = data[["arm", "visits"]]
    endog = data.time.mask(data.visits == 3)
    expected = sq.CensoredQuantReg(endog, exog, data.event, groups=groups)
    actual = sq.CensoredQuantReg(
        convert_column(endog),
        convert_table(exog),
        convert_column(data.event),
        groups=convert_table(groups),
    )
    assert_same_sample(actual, expected)
    assert_array_equal(actual.sample.build_rows(convert_table(data)).exog, exog)


def test_new_data_with_outcomes_limits_and_units(data, convert_table):
    data = data.assign(top=8.0 + data.smoker, unit=data.visits % 4)
    data["time"] = data.time.clip(upper=data.top)
    table = convert_table(data)
    results = build_model("time ~ age + arm", data, limit="top").fit(0.3)
    absorbed = build_model("time ~ age", table, limit="top", absorb="unit").fit(0.3)
    for evaluate in (
        lambda rows: results.predict(rows, scale="observed", limit="top"),
        lambda rows: results.evaluate_predictions(rows, limit="top"),
        results.additive().predict,
        absorbed.predict,
    ):
        assert_allclose(evaluate(table), evaluate(data))


def test_group_of_a_decomposition(data, convert_column):
    data["sex"] = np.where(data.smoker, "female", "male")
    model = build_model("time ~ age", pl.from_pandas(data), subset=data.age.to_numpy() > 25)
    expected = np.asarray(data.sex[data.age > 25] == "male")
    for group in ("sex", convert_column(data.sex), convert_column(data.sex[data.age > 25])):
        assert_array_equal(read_groups(model.sample, group).is_second, expected)


def test_lazy_frame_is_executed_once(data):
    frame = pl.from_pandas(data[["time", "event", "age"]])
    results = build_model("Surv(time, event) ~ age", frame).fit(0.3)
    executions = []

    def shuffle_rows(batch):
        executions.append(len(batch))
        return batch.sample(fraction=1, shuffle=True, seed=len(executions))

    actual = results.evaluate_predictions(frame.lazy().map_batches(shuffle_rows))
    assert executions == [len(data)]
    assert_allclose(actual, results.evaluate_predictions(frame))


def test_category_order_of_each_library():
    values = ["placebo", "drug"] * 5
    for convert, column, expected in (
        (pl.DataFrame, pl.Series(values, dtype=pl.Categorical), "arm[T.placebo]"),
        (pl.DataFrame, pl.Series(values, dtype=pl.Enum(values[:2])), "arm[T.drug]"),
        (pa.table, pa.array(values).dictionary_encode(), "arm[T.drug]"),
    ):
        model = build_model("y ~ arm", convert({"y": np.arange(10), "arm": column}))
        assert model.exog_names == ["Intercept", expected]


def test_errors_name_the_cause(data):
    frame = pl.from_pandas(data)
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        build_model("time ~ Age", frame)
    with pytest.raises(ValueError, match=r"subset must be a boolean mask.*Expr"):
        build_model("time ~ age", frame, subset=pl.col("age") > 40)
    with pytest.raises(ValueError, match="lacks the columns age"):
        build_model("time ~ age", frame).sample.build_rows(frame.drop("age"))


def test_polars_does_not_need_pyarrow():
    source = """if True:
        import sys
        sys.modules["pyarrow"] = None
        import polars as pl, survquant as sq
        frame = pl.DataFrame({"y": [1, 2, 3, 4], "arm": ["b", "a", None, "b"], "id": [1, 1, 2, 2]})
        frame = frame.with_columns(grade=pl.col("arm").cast(pl.Enum(["b", "a"])))
        model = sq.CensoredQuantReg.from_formula("y ~ arm + grade", frame, groups=frame["id"])
        assert model.sample.build_rows(frame.lazy()).exog[1].tolist() == [1, 0, 1]
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=120)
