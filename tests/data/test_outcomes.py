"""A misstated outcome is an error whose remedy is right, and ordinary data is accepted."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from survquant import CensoredQuantReg, datasets

build_model = CensoredQuantReg.from_formula


@pytest.mark.parametrize(
    "left_side",
    [
        "time + event",
        "np.log(time) + (event == 1)",
        "time * event",
        "time | event",
        "time, event",
        "cbind(time, event)",
    ],
)
def test_two_outcomes_are_rejected(data, left_side):
    with pytest.raises(ValueError, match=r"Surv\(time, event\)"):
        build_model(f"{left_side} ~ age", data)


@pytest.mark.parametrize("outcome", ["I(time + age)", "time + 1", "age - time", "time / visits"])
def test_arithmetic_on_the_left_side_is_accepted(data, outcome):
    assert_allclose(build_model(f"{outcome} ~ 1", data).endog, data.eval(outcome.strip("I")))


@pytest.mark.parametrize("codes", [("Dead", "Alive"), ("yes", "No"), ("1", "0"), (-1, 1)])
def test_status_error_does_not_guess_the_event(data, codes):
    data["event"] = np.where(data.event, *codes)
    with pytest.raises(ValueError, match="event == code") as caught:
        build_model("Surv(time, event) ~ age", data)
    assert not re.search("== [-'0-9]", str(caught.value))


def test_status_error_names_competing_risks(data):
    with pytest.raises(ValueError, match="competing risks, pass cause="):
        build_model("Surv(time, event * (1 + smoker)) ~ age", data)


@pytest.mark.parametrize("spelling", ["dead", "Dead ", "DEAD", "", " ", "n/a"])
@pytest.mark.parametrize("dtype", [str, object, "category"])
@pytest.mark.parametrize(
    "status", ["status == 'Dead'", "status.isin(['Dead'])", "data.status.eq('Dead')"]
)
def test_inconsistent_status_text_is_rejected(data, spelling, dtype, status):
    data["status"] = np.where(data.event, np.where(data.smoker, spelling, "Dead"), "Alive")
    data["status"] = data.status.astype(dtype)
    with pytest.raises(ValueError, match=f"misread the values {spelling!r} of"):
        build_model(f"Surv(time, {status}) ~ age", data)


def test_misspelled_censoring_code_is_rejected(data):
    data["status"] = np.where(data.event, "Dead", "Alive")
    with pytest.raises(ValueError, match="misread the values 'Alive'"):
        build_model("Surv(time, status != 'alive') ~ age", data)
    with pytest.raises(ValueError, match="misread the values 0"):
        build_model("Surv(time, event != '0') ~ age", data)


@pytest.mark.parametrize(
    ("event_labels", "censored_labels", "status"),
    [
        (["Dead"], [""], "status == 'Dead'"),
        (["Dead"], ["Alive", "alive", "Lost"], "status == 'Dead'"),
        (["Dead", "dead "], ["Alive"], "status.str.strip().str.lower() == 'dead'"),
        (["cancer", "stroke"], [""], "status != ''"),
        (["Dead"], ["Alive", ""], "~status.isin(['Alive', ''])"),
    ],
)
def test_unambiguous_status_text_is_accepted(data, event_labels, censored_labels, status):
    labels = (np.resize(items, len(data)) for items in (event_labels, censored_labels))
    data["status"] = np.where(data.event, *labels)
    assert_array_equal(build_model(f"Surv(time, {status}) ~ age", data).status, data.event)


@pytest.mark.parametrize("column", ["time", "age", "event"])
def test_missing_values_in_every_censored_row_are_rejected(data, column):
    data[column] = data[column].where(data.event == 1)
    for build in (
        lambda: build_model("Surv(time, event == 1) ~ age", data),
        lambda: build_model("time ~ age", data, status="event"),
        lambda: CensoredQuantReg(data.time, data[["age"]], data.event),
    ):
        with pytest.raises(ValueError, match=f"Missing values: .*{(data.event != 1).sum()}"):
            build()


def test_limit_error_names_missing_outcomes():
    with pytest.raises(ValueError, match=r"lwage 325.*record their outcome as the limit"):
        build_model("lwage ~ educ", datasets.load("mroz"), side="left", limit=-3)


@pytest.mark.parametrize("censored_count", [0, 1, 2])
def test_nearly_uncensored_sample_with_missing_values_is_accepted(data, censored_count):
    rows = np.arange(len(data))
    data["event"] = np.where(rows == 50, np.nan, rows >= censored_count)
    data["age"] = data.age.mask(rows < 10)
    assert len(build_model("Surv(time, event) ~ age", data).endog) == len(data) - 11


@pytest.mark.parametrize(
    ("sign", "side", "other_side"), [("", "right", "left"), ("-", "left", "right")]
)
def test_wrong_side_is_rejected(sign, side, other_side):
    formula = f"Surv({sign}hours, hours > 0) ~ educ"
    with pytest.raises(ValueError, match=f'pass side="{other_side}"'):
        build_model(formula, datasets.load("mroz"), side=side)
    build_model(formula, datasets.load("mroz"), side=other_side)


@pytest.mark.parametrize(("count", "is_tied"), [(3, True), (10, True), (20, False)])
def test_early_dropouts_are_accepted(data, count, is_tied):
    data["event"] = np.arange(len(data)) >= count
    data["time"] = data.time.where(data.event | (not is_tied), 0)
    build_model("Surv(time, event) ~ age", data)


def test_text_with_separators_is_read_by_following_the_hint(data):
    expected = (200 * data.time).round(1)
    for table, options in (
        ({}, {"thousands": ","}),
        (str.maketrans(",.", ".,"), {"decimal": ",", "thousands": "."}),
    ):
        data["time"] = expected.map("{:,.1f}".format).str.translate(table)
        hint = ", ".join(f'{key}="{value}"' for key, value in options.items())
        for formula in ("time ~ 1", "age ~ time"):
            with pytest.raises(ValueError, match=re.escape(hint)):
                build_model(formula, data)
        corrected = pd.read_csv(io.StringIO(data[["time"]].to_csv()), **options)
        assert_allclose(build_model("time ~ 1", corrected).endog, expected)


@pytest.mark.parametrize(
    ("text", "remedy"), [("<5", "is censored"), ("?", "with NaN if"), ("5 %", "Remove the units")]
)
def test_text_hint_discards_no_value(data, text, remedy):
    data["time"] = data.time.astype(str).mask(data.smoker == 1, text)
    with pytest.raises(ValueError, match=remedy):
        build_model("time ~ 1", data)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@pytest.mark.parametrize("method", ["smooth", "powell"])
def test_infinite_limit_equals_distant_limit(data, method):
    fits = []
    for distant_limit in (np.inf, 1e3):
        limit = np.where(data.smoker, 7, distant_limit)
        frame = data.assign(time=data.time.clip(upper=limit))
        fits.append(
            build_model("time ~ age + is_urban", frame, limit=limit).fit(0.3, method=method)
        )
    assert_allclose(fits[0].params, fits[1].params)
    assert_allclose(*(fit.predict(scale="observed") for fit in fits))
    slopes = [fit.average_derivative(scale="observed") for fit in fits]
    assert_allclose(slopes[0].params, slopes[1].params)
    assert np.isfinite(slopes[0].bse).all()


def test_missing_option_drops_or_raises(data):
    data.loc[0, "age"] = np.nan
    assert len(build_model("time ~ age", data, missing="drop").endog) == len(data) - 1
    with pytest.raises(ValueError, match="Missing values: age 1"):
        build_model("time ~ age", data, missing="raise")
    with pytest.raises(ValueError, match="Missing values: exog 1"):
        CensoredQuantReg(data.time, data.age, missing="raise")
