"""Recognition of the log on a formula's left side."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy import log  # noqa: F401 (a formula calls it)
from numpy.testing import assert_allclose

import survquant as sq
from survquant.data.transform import read_ratio_transform, read_scale_transform

TIMES = np.array([2.0, 5, 30, 400, 900])
DATA = pd.DataFrame({"time": TIMES, "my time": TIMES, "end": 2 * TIMES, "d": [1, 1, 0, 1, 1]})


def build_model(left_side):
    return sq.CensoredQuantReg.from_formula(f"{left_side} ~ 1", DATA)


@pytest.mark.parametrize(
    ("left_side", "name", "ratio_name"),
    [
        ("Surv(np.log(time), d)", "time", "time"),
        ("Surv(log(time), d)", "time", "time"),
        ("Surv(np.log10(time), d)", "time", "time"),
        ("Surv(I(np.log2(time/365.25)), d)", "time", "time"),
        ("Surv(np.log1p(time), d)", "time", "time + 1"),
        ("Surv(np.log(0.5 + 12 * (time - 1)), d)", "time", "0.5 + 12 * (time - 1)"),
        ("Surv(np.log(Q('my time')), d)", "my time", "my time"),
        ("Surv(np.log(end - time), d)", "end - time", "end - time"),
        ("Surv(np.log(time / 2), np.log(time), d)", "time", "time"),
    ],
)
def test_inverse_recovers_the_column(left_side, name, ratio_name):
    model = build_model(left_side)
    transform = read_scale_transform(model.sample.info, "original")
    assert transform.name == name
    assert read_ratio_transform(model.sample.info, True).ratio_name == ratio_name
    assert_allclose(transform.invert(model.endog), TIMES)
    assert_allclose(transform.apply(TIMES), model.endog)
    slopes = (transform.invert(model.endog + 1e-6) - transform.invert(model.endog - 1e-6)) / 2e-6
    assert_allclose(transform.differentiate_inverse(model.endog), slopes, rtol=1e-6)


def test_times_are_transformed_without_rounding_error():
    model = build_model("Surv(np.log10(time / 365.25), d)")
    transform = read_scale_transform(model.sample.info, "original")
    times = np.arange(1.0, 500)
    np.testing.assert_array_equal(transform.apply(times), np.log10(times / 365.25))


def test_interval_bounds_need_the_same_log():
    info = build_model("Surv(np.log(time), np.log(end), type='interval2')").sample.info
    assert read_scale_transform(info, "original").name == "[time, end]"
    info = build_model("Surv(np.log10(time), np.log(end), type='interval2')").sample.info
    with pytest.raises(ValueError, match="the same for both bounds"):
        read_scale_transform(info, "original")


@pytest.mark.parametrize("outcome", ["np.sqrt(time)", "-np.log(time)", "I(time / 365)"])
def test_other_transform_is_an_error(outcome):
    info = build_model(f"Surv({outcome}, d)").sample.info
    with pytest.raises(ValueError, match=re.escape(f"cannot invert the outcome {outcome}")):
        read_scale_transform(info, "original")
    with pytest.raises(ValueError, match="exponentiate=True cannot invert"):
        read_ratio_transform(info, True)


@pytest.mark.parametrize("name", [None, "time (days)", "wage-rate", "log time", "log_time"])
def test_name_of_an_array_is_not_an_expression(name):
    info = sq.CensoredQuantReg(pd.Series(TIMES, name=name), np.ones((5, 1))).sample.info
    with pytest.raises(ValueError, match="has none"):
        read_scale_transform(info, "original")
    assert_allclose(read_ratio_transform(info, True).invert(np.log(TIMES)), TIMES)
