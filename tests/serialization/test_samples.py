import datetime
import functools
import io
import lzma
import pickle
import pickletools
import threading
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import joblib
import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import pytest

from survquant import CensoredQuantReg, datasets
from survquant.data import pickling
from survquant.data.arrays import build_sample_from_arrays
from survquant.data.covariates import RawCovariate
from survquant.data.formula import build_sample_from_formula
from survquant.data.selection import SelectedDesign
from survquant.serialization import designs, samples
from survquant.storage.pandas_codec import decode_pandas, encode_pandas
from survquant.storage.version1_samples import migrate_sample

DATA = datasets.load("gbsg2").iloc[:200]
DATA = DATA.assign(
    patient=[f"PRIVATE{row}" for row in DATA.index],
    band=pd.cut(DATA.age, [0, 45, 60, 99]),
    marker=np.random.default_rng(0).random(len(DATA)),
)


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] in ("numpy", "builtins", "datetime"), (module, name)
        return super().find_class(module, name)


def dump_tree(tree):
    return pickle.dumps(encode_pandas(tree), protocol=5)


def load_tree(content):
    return decode_pandas(PlainUnpickler(io.BytesIO(content)).load())


def dump_sample(sample):
    return dump_tree(samples.encode_sample(sample))


def load_sample(content):
    return samples.decode_sample(load_tree(content))


def build_sample(formula, **variables):
    return build_sample_from_formula(formula, DATA, {"pd": pd, **variables}, "right")


def assert_builds_rows(design, expected, data=DATA):
    np.testing.assert_array_equal(design.build_rows(data.iloc[5:9]).exog, expected[5:9])


def make_square():
    return lambda values: values * values


TIMES = pd.date_range("2020-10-24", periods=4, freq="12h", tz="Europe/Berlin", name="time")
INDEXES = [
    pd.RangeIndex(3, 11, 2, name=("a", 1)),
    pd.Index([1, 2, 3], dtype="uint8"),
    pd.Index(["a", "b"], dtype=object),
    pd.Index([(1, 2), pd.NA, pd.NaT, TIMES[0], pd.Interval(0, 1)], dtype=object),
    pd.MultiIndex.from_arrays([TIMES, ["a", None, "a", "b"]]),
    pd.CategoricalIndex(pd.cut([1, 5, 99], [0, 2, 4, 6])),
    pd.CategoricalIndex(TIMES),
    pd.IntervalIndex.from_breaks(TIMES, closed="left"),
    pd.IntervalIndex.from_tuples([(0, 1), None]),
    pd.PeriodIndex(["2020Q1", None], freq="Q-NOV"),
    pd.timedelta_range("1D", periods=3, unit="s"),
    TIMES,
    TIMES[:0],
    TIMES.tz_localize(None),
    TIMES.insert(0, pd.NaT).as_unit("ms"),
    *(TIMES.tz_convert(zone) for zone in ("UTC", "+05:30", "dateutil/Asia/Tokyo")),
    *(pd.Index(["a", None], dtype=dtype) for dtype in ("str", "string", "string[python]")),
    *(pd.Index([1, None], dtype=dtype) for dtype in ("UInt8", "Float32", "boolean")),
    pd.Index([2**62 + 1, None], dtype="int64[pyarrow]"),
    pd.Index([datetime.timedelta(1), None], dtype="duration[s][pyarrow]"),
    pd.Index([datetime.date(2020, 1, 1), None], dtype="date32[pyarrow]"),
    pd.Index(["a", None], dtype=pd.ArrowDtype(pa.string())),
    pd.Index([TIMES[0], None], dtype=pd.ArrowDtype(pa.timestamp("us", "Europe/Berlin"))),
]


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype))
def test_codec_restores_index_and_series(index):
    series = pd.Series(index.to_flat_index(), index, name="values")
    content = dump_tree([index, series, series.to_frame()])
    assert b"pandas" not in content
    loaded_index, loaded_series, loaded_frame = load_tree(content)
    pd.testing.assert_index_equal(loaded_index, index, exact=True)
    pd.testing.assert_series_equal(loaded_series, series, check_index_type=True)
    pd.testing.assert_frame_equal(loaded_frame, series.to_frame())


def test_codec_restores_scalars_and_keys():
    tree = {
        pd.Interval(0.5, 2, "both"): (pd.NA, pd.NaT, pd.Period("2020-03"), pd.Timedelta(1)),
        "times": [*TIMES, datetime.datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))],
        "user dict": {"__encoded__": "na"},
    }
    assert repr(load_tree(dump_tree(tree))) == repr(tree)


def test_codec_preserves_numeric_arrays_and_shared_nodes():
    shared = {"values": np.arange(3.0), "index": TIMES}
    first, second = decode_pandas(encode_pandas([shared, shared]))
    assert first is second
    assert first["values"] is shared["values"]


def test_sample_round_trip_preserves_rows():
    options = {"limit": 500, "weights": DATA.age, "groups": DATA.tgrade}
    sample = build_sample_from_arrays(DATA.time.clip(500), DATA[["age"]], "left", **options)
    loaded = load_sample(dump_sample(sample))
    np.testing.assert_equal(vars(loaded.censoring), vars(sample.censoring))
    for name in ("exog", "weights", "groups", "index"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(sample, name))
    assert loaded.info == load_sample(dump_sample(sample.remove_rows())).info == sample.info


def test_selected_design_and_readers_round_trip():
    sample = build_sample("time ~ band + np.log(age) + tsize")
    design = SelectedDesign(sample.design, [0, 2])
    loaded = designs.decode_design(load_tree(dump_tree(designs.encode_design(design))))
    assert_builds_rows(loaded, sample.exog[:, [0, 2]])
    for covariate in RawCovariate.list_from_sample(sample):
        reader = designs.decode_reader(
            load_tree(dump_tree(designs.encode_reader(covariate.reader)))
        )
        np.testing.assert_array_equal(reader.read(sample.exog, DATA), covariate.values)


@pytest.mark.parametrize(
    "right_side",
    [
        "1",
        "center(marker) + standardize(marker * age) + center(np.log(center(tsize) + 99))",
        "bs(age, df=5):horTh + cr(tsize, df=3, constraints='center') + np.log(marker)",
        "te(cr(age, df=3), cc(tsize, df=3), constraints='center')",
        "C(tgrade, Poly) * C(horTh, Sum) + C(band, Helmert) + C(menostat, Diff)",
        "0 + tgrade:horTh + I(age > 50) + C(cens, levels=[1, 0])",
        "C(tgrade, Treatment(df.tgrade.mode()[0])) + C(band, [[1], [2], [4]])",
        "pd.cut(age, [0, 50, 99]) + square(marker) + scaled(tsize)",
        "I(marker - df.marker.mean()) + bs(age, knots=df['age'].quantile([0.3, 0.6]))",
        "I(age - tables['all'][0].age.mean()) + tgrade.map(df.groupby('tgrade').age.mean())",
    ],
)
def test_design_builds_exact_rows_without_callers_data(right_side):
    class Scale:
        def memorize_chunk(self, values):
            self.maximum = values.max()

        def memorize_finish(self):
            pass

        def transform(self, values):
            return values / self.maximum

    variables = {"square": make_square(), "scaled": patsy.stateful_transform(Scale)}
    formula = f"Surv(df.time, df.cens) ~ {right_side}"
    sample = build_sample(formula, df=DATA, tables={"all": [DATA]}, **variables)
    content = dump_sample(sample)
    removed_content = dump_sample(load_sample(content).remove_rows())
    assert b"PRIVATE" not in content + removed_content
    assert not any(value.tobytes() in removed_content for value in DATA.marker.to_numpy())
    for candidate in (sample, sample.remove_rows(), *map(load_sample, (content, removed_content))):
        assert_builds_rows(candidate.design, sample.exog)
        assert_builds_rows(pickle.loads(pickle.dumps(candidate.design)), sample.exog)


def make_closure(data):
    return lambda age: age - np.mean(data["age"])


@pytest.mark.parametrize(
    "function",
    [
        make_closure(DATA),
        make_closure(DATA.to_dict("list")),
        make_closure(DATA[["age", "patient"]].head(9).to_records()),
        lambda age: age - DATA.age.mean(),
        lambda age, data=DATA: age - data.age.mean(),
        functools.partial(
            lambda age, box: age - box.data.age.mean(), box=SimpleNamespace(data=DATA)
        ),
    ],
    ids=["closure", "dict", "records", "global", "default", "attribute"],
)
def test_function_that_refers_to_data_predicts_but_is_not_stored(function):
    sample = build_sample("time ~ shift(age)", shift=function)
    assert_builds_rows(sample.design, sample.exog)
    for candidate in (sample, pickle.loads(pickle.dumps(sample))):
        for operation in (samples.encode_sample, type(sample).remove_rows):
            with pytest.raises(ValueError, match=r"shift\(age\) refers to data.*as a column"):
                operation(candidate)


def test_unpicklable_object_error_names_term():
    lock = threading.Lock()
    sample = build_sample("time ~ double(age)", double=lambda age: 2 * age + lock.locked())
    with pytest.raises(ValueError, match=r"double\(age\).*cannot be pickled"):
        samples.encode_sample(sample)


@pytest.mark.parametrize("convert", [pd.Series.copy, np.array, list, tuple])
@pytest.mark.parametrize("term", ["shift(age)", "subtract_mean(age, markers)"])
def test_filtered_column_is_not_stored(term, convert):
    markers = convert(DATA.marker[DATA.age > 50])
    functions = {
        "shift": lambda age: age - np.mean(markers),
        "subtract_mean": lambda age, values: age - np.mean(values),
    }
    sample = build_sample(f"time ~ {term}", markers=markers, **functions)
    for operation in (samples.encode_sample, type(sample).remove_rows):
        with pytest.raises(ValueError, match="refers to data"):
            operation(sample)


@pytest.mark.parametrize(
    "term", ["pd.cut(age, edges)", "age.map(scores)", "C(age, levels=ages)", "bs(marker, df=30)"]
)
def test_long_parameter_is_stored(term):
    ages = DATA.age.unique().tolist()
    scores = {age: age % 7 for age in ages}
    sample = build_sample(f"time ~ {term}", edges=np.arange(0, 99, 2), scores=scores, ages=ages)
    assert_builds_rows(load_sample(dump_sample(sample.remove_rows())).design, sample.exog)


@pytest.mark.parametrize("term", ["M[:, 0]", "np.log(M[..., :1])", "M.T[j]"])
def test_unused_matrix_columns_are_not_stored(term):
    matrix = DATA[["age", "marker"]].to_numpy()
    sample = build_sample(f"M[:, 1] ~ {term}", M=matrix, j=0)
    content = dump_tree(designs.encode_design(sample.design))
    assert not any(value.tobytes() in content for value in matrix[:, 1])
    design = designs.decode_design(load_tree(content))
    np.testing.assert_array_equal(design.build_rows({"M": matrix}).exog, sample.exog)


@pytest.mark.parametrize("bins", [[0, 50, 99], pd.IntervalIndex.from_breaks([0, 50, 99])])
def test_cut_stores_only_the_name_of_pandas(bins):
    sample = build_sample("time ~ pd.cut(age, bins)", bins=bins)
    for candidate in (sample, sample.remove_rows()):
        assert dump_sample(candidate).count(b"pandas") == 1
        module = samples.encode_sample(candidate)["design"]["namespace"]["values"]["pd"]["content"]
        strings = [item for _, item, _ in pickletools.genops(module) if isinstance(item, str)]
        assert strings[1:] == ["subimport", "pandas"]


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_bootstrap_in_processes_needs_no_pickle_of_functions(backend):
    lock = threading.Lock()
    functions = {"square": make_square(), "double": lambda size: 2 * size + lock.locked()}
    formula = "Surv(time, cens) ~ square(age) + double(tsize)"
    results = CensoredQuantReg.from_formula(formula, DATA, eval_env=functions).fit(0.2)
    with joblib.parallel_config(backend, n_jobs=2):
        draws = results.bootstrap(70).draws
    np.testing.assert_allclose(draws, results.bootstrap(70).draws)


def test_categories_of_identifier_are_removed_with_the_rows():
    data = DATA.astype({"patient": "category", "tgrade": "category"})
    formula = "time ~ patient.str[-1] + tgrade.map({'I': 0, 'II': 0, 'III': 1})"
    sample = build_sample_from_formula(formula, data, {}, "right")
    content = dump_sample(sample.remove_rows())
    assert b"PRIVATE" not in content
    for row in range(3):
        exog = load_sample(content).build_rows(data.iloc[row]).exog
        np.testing.assert_array_equal(exog[0], sample.exog[row])


def test_view_is_stored_without_its_base():
    table = np.ascontiguousarray(DATA[["age", "marker"]])
    content = dump_sample(build_sample("time ~ bs(age, knots=knots)", knots=table[:2, 0]))
    content += dump_tree([table[:, 0], pd.Series(table[:, 0], copy=False)])
    assert not any(value.tobytes() in content for value in table[:, 1])


@pytest.mark.parametrize("term", ["I(age - age.mean())", "df.marker", "pd.qcut(age, 3)"])
def test_row_dependent_term_still_raises_after_row_removal(term):
    content = dump_sample(build_sample(f"time ~ tsize + {term}", df=DATA).remove_rows())
    assert not any(value.tobytes() in content for value in DATA.marker.to_numpy())
    with pytest.raises(ValueError, match="depends on the other rows"):
        load_sample(content).build_rows(DATA)


@pytest.mark.parametrize("has_rows", [True, False])
def test_bytecode_of_other_python_version_requires_replacement(monkeypatch, has_rows):
    sample = build_sample("time ~ square(age - origin)", square=make_square(), origin=50)
    portable = build_sample(
        "time ~ pd.cut(age, bins) + cbrt(center(age))",
        bins=[0, 50, 99],
        cbrt=np.cbrt,
        center=patsy.center,
    )
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "BYTECODE_VERSION", "cpython 3.11")
        content = dump_sample(sample if has_rows else sample.remove_rows())
        portable_content = dump_sample(portable)
    assert_builds_rows(load_sample(portable_content).design, portable.exog)
    design = load_sample(dump_sample(load_sample(content))).design
    with pytest.raises(ValueError, match=r'3\.11.*sq.load\(path, functions={"square"'):
        design.build_rows(DATA)
    with pytest.raises(ValueError, match=r"names cube.*square"):
        design.replace_functions({"cube": np.square})
    if has_rows:
        with pytest.raises(ValueError, match="does not reproduce"):
            design.replace_functions({"square": np.abs})
    design.replace_functions({"square": np.square})
    assert_builds_rows(design, sample.exog)


def test_function_with_unresolved_lazy_global_is_stored():
    module = {}
    exec("lazy import fractions\nshift = lambda x: x + 1 if len(x) else fractions", module)
    sample = build_sample("time ~ shift(age)", shift=module["shift"])
    assert_builds_rows(load_sample(dump_sample(sample)).design, sample.exog)


@functools.cache
def read_fixture(python_version):
    path = Path(__file__).parents[1] / f"saved/version-1-python{python_version}.pkl.xz"
    return pickle.loads(lzma.decompress(path.read_bytes()))


def read_version1_sample(python_version, case):
    """Return the last sample record in a fixture, without running the results' migration."""
    builders = {"index": pd.Index, "series": pd.Series, "categorical": pd.Categorical.from_codes}
    records = {}

    def restore(version, kind, state):
        records[kind] = builders[kind](**state) if kind in builders else {"kind": kind, **state}
        return records[kind]

    class RecordUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            return restore if module == "survquant.storage" else super().find_class(module, name)

    RecordUnpickler(io.BytesIO(read_fixture(python_version)[case]["content"])).load()
    return records["sample"]


def assert_reproduces_exog(sample):
    covariates = sample.design.get_covariates(sample.exog)
    np.testing.assert_allclose(sample.build_rows(covariates).exog, sample.exog, atol=1e-14)


@pytest.mark.parametrize("case", ["left-smooth", "cut-factor", "cut-in-formula", "redundant-refit"])
def test_version1_sample_migrates(case):
    record = read_version1_sample("3.11", case)
    sample = load_sample(dump_sample(samples.decode_sample(migrate_sample(record))))
    assert sample.censoring.side == record["side"]
    pd.testing.assert_index_equal(sample.index, record["index"])
    assert_reproduces_exog(sample)


def test_version1_bytecode_of_this_python_version_predicts():
    record = migrate_sample(read_version1_sample("3.15", "user-function"))
    assert_reproduces_exog(load_sample(dump_sample(samples.decode_sample(record))))


def test_version1_bytecode_of_other_python_version_requires_replacement():
    sample = samples.decode_sample(migrate_sample(read_version1_sample("3.11", "user-function")))
    for candidate in (load_sample(dump_sample(sample)), sample):
        with pytest.raises(ValueError, match=r'functions={"square"'):
            assert_reproduces_exog(candidate)
        candidate.design.replace_functions({"square": make_square()})
        assert_reproduces_exog(candidate)


def test_version1_frame_is_not_stored_again():
    record = read_version1_sample("3.11", "user-function")
    record["design"]["right"] = record["design"]["right"].replace("[0]", ".value[0]")
    term = record["design"]["terms"][1]
    term["name"] = term["name"].replace("[0]", ".value[0]")
    record["design"]["namespace"] = pickle.dumps(
        {"square": np.square, "origin": DATA.assign(value=50)}
    )
    content = dump_sample(samples.decode_sample(migrate_sample(record)))
    assert b"PRIVATE" not in content
    assert_reproduces_exog(load_sample(content))
