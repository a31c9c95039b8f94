"""Columns that are read after the model is built."""

import pickle

import numpy as np
import pandas as pd
import pytest

import survquant as sq


@pytest.fixture
def data():
    columns = {"y": np.arange(6.0), "x": [1, np.nan, 3, 2, 5, 4], "site": list("uvwxyz")}
    return pd.DataFrame(columns, index=[7, 7, 8, 8, 9, 9])


def test_column_follows_subset_and_dropped_rows_and_ignores_later_changes(data):
    source = sq.CensoredQuantReg.from_formula("y ~ x", data, subset=data.y < 5).sample.source
    data.iloc[0, 2] = "changed"
    assert list(source.read_column("site", "group")) == list("uwxy")
    assert list(source.read_column(np.arange(6), "group")) == [0, 2, 3, 4]


def test_array_model_reads_values_only(data):
    source = sq.CensoredQuantReg(data.y.to_numpy(), data.x.to_numpy()).sample.source
    assert list(source.read_column(data.site, "group")) == list("uwxyz")
    with pytest.raises(ValueError, match="Pass the values"):
        source.read_column("site", "group")


def test_pickled_model_omits_unused_columns(data):
    model = sq.CensoredQuantReg.from_formula("y ~ x", data.assign(site="confidential"))
    assert b"confidential" not in pickle.dumps(model)
