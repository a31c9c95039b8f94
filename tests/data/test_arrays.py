import numpy as np
import pandas as pd
import patsy
import pyarrow as pa
import pytest

from survquant import datasets
from survquant.data.arrays import build_sample_from_arrays

SAMPLE = datasets.simulate_linear(100, 2)


def build_sample(endog, exog, status=None, **options):
    return build_sample_from_arrays(endog, exog, "right", status=status, **options)


def test_sample_copies_exog():
    exog = SAMPLE.exog.copy()
    sample = build_sample(SAMPLE.endog, exog, SAMPLE.status)
    exog[:] = 0
    np.testing.assert_array_equal(sample.exog, SAMPLE.exog)


def test_incomplete_and_zero_weight_rows_are_dropped_and_counted():
    exog, endog = SAMPLE.exog.copy(), np.ma.masked_array(SAMPLE.endog, np.arange(100) == 1)
    exog[0, 1] = np.nan
    sample = build_sample(endog, exog, SAMPLE.status, weights=np.arange(100) != 2)
    np.testing.assert_array_equal(sample.endog, SAMPLE.endog[3:])
    assert sample.dropped_row_count == 3


def test_series_are_aligned_by_index():
    frame = SAMPLE.frame()
    reversed_frame = frame.iloc[::-1]
    sample = build_sample(reversed_frame.y, frame[["x1", "x2"]], reversed_frame.d)
    np.testing.assert_array_equal(sample.endog, frame.y)
    np.testing.assert_array_equal(sample.status, frame.d)
    with pytest.raises(ValueError, match="index of endog"):
        build_sample(frame.y.set_axis(range(1, 101)), frame[["x1"]])


def test_new_rows_match_by_name_and_may_omit_constant():
    frame = SAMPLE.frame().assign(const=1.0)
    sample = build_sample(frame.y, frame[["x2", "const", "x1"]], frame.d)
    exog, labels = sample.build_rows(frame[["x1", "x2"]])
    np.testing.assert_array_equal(exog, sample.exog)
    pd.testing.assert_index_equal(labels, frame.index)
    np.testing.assert_array_equal(sample.build_rows(frame[["x2", "x1"]].to_numpy()).exog, exog)
    with pytest.raises(ValueError, match="5 columns"):
        sample.build_rows(np.ones((2, 5)))


def test_constant_only_design_builds_rows_for_frame():
    frame = SAMPLE.frame().assign(const=1.0)
    sample = build_sample(frame.y, frame[["const"]], frame.d)
    assert sample.build_rows(frame.head(2)).exog.tolist() == [[1.0]] * 2


@pytest.mark.parametrize(
    ("exog", "options", "cause"),
    [
        (SAMPLE.exog[:50], {}, "one value for each of the 50"),
        (SAMPLE.exog * [1, np.inf, 1], {}, "Column 1 of exog is infinite"),
        (pd.DataFrame({"arm": ["a", "b"] * 50}), {}, "arm must be numbers"),
        (pd.DataFrame(SAMPLE.exog, columns=["a", "b", "b"]), {}, "repeats the column names b"),
        (SAMPLE.exog, {"weights": "w"}, "needs from_formula"),
    ],
)
def test_invalid_input_error_names_cause(exog, options, cause):
    with pytest.raises(ValueError, match=cause):
        build_sample(SAMPLE.endog, exog, **options)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.iloc[0],
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_records(index=False),
        lambda frame: pa.table(frame.to_dict("list")),
        lambda frame: patsy.dmatrix("0 + " + " + ".join(frame), frame),
    ],
)
def test_named_columns_are_never_matched_by_position(convert):
    frame = SAMPLE.frame()
    sample = build_sample(SAMPLE.endog, SAMPLE.exog)
    exog = sample.build_rows(convert(frame[["x2", "y", "x1"]])).exog
    np.testing.assert_array_equal(exog, SAMPLE.exog[: len(exog)])
    with pytest.raises(ValueError, match="lacks the columns x1"):
        sample.build_rows(convert(frame[["y", "x2"]]))


def test_unnamed_columns_are_matched_by_position():
    sample = build_sample(SAMPLE.endog, SAMPLE.exog)
    np.testing.assert_array_equal(sample.build_rows(pd.DataFrame(SAMPLE.exog)).exog, SAMPLE.exog)


def test_design_matrix_of_patsy_keeps_its_names():
    endog, exog = patsy.dmatrices("y ~ x2 + x1", SAMPLE.frame())
    assert build_sample(endog, exog).design.names == ("Intercept", "x2", "x1")


def test_structured_outcome_error_names_parameters():
    with pytest.raises(ValueError, match=r"as endog.*as status"):
        build_sample(SAMPLE.frame()[["d", "y"]].to_records(index=False), SAMPLE.exog)
