"""Frequency weights give the results of the repeated rows, with one fitted value for each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
build_model = sq.CensoredQuantReg.from_formula
FORMULA = "Surv(np.log(time), event) ~ age + smoker"


@pytest.fixture
def data(data):
    rng = np.random.default_rng(1)
    return data.assign(
        count=rng.integers(0, 4, len(data)),
        entry=data.time * rng.uniform(-1, 0.9, len(data)).clip(0),
        instrument=data.age + rng.normal(0, 5, len(data)),
        capped=data.time.clip(upper=9.0 + data.smoker),
        top=9.0 + data.smoker,
    )


def repeat_rows(data):
    return data.loc[data.index.repeat(data["count"])]


def build_pair(formula, data, model_class=sq.CensoredQuantReg, **options):
    weighted = model_class.from_formula(formula, data, freq_weights="count", **options)
    return weighted, model_class.from_formula(formula, repeat_rows(data), **options)


def assert_one_value_per_row(actual, expected):
    pd.testing.assert_frame_equal(
        pd.DataFrame(actual), pd.DataFrame(expected[~expected.index.duplicated()])
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(standardize(time), event) ~ bs(age, df=4) + center(visits)", {}),
        (FORMULA, {"weights": "income", "groups": "visits"}),
        (FORMULA, {"absorb": "arm"}),
        ("Surv(entry, time, event) ~ age", {"landmark": 3}),
        ("Surv(time, event) ~ [age ~ instrument]", {}),
        ("capped ~ age", {"limit": "top"}),
    ],
)
def test_results_equal_those_of_repeated_rows(data, formula, options):
    actual, expected = (model.fit(0.4) for model in build_pair(formula, data, **options))
    assert actual.nobs == expected.nobs
    pd.testing.assert_frame_equal(actual.summary_frame(), expected.summary_frame())
    assert_one_value_per_row(actual.resid, expected.resid)
    assert_one_value_per_row(pickle.loads(pickle.dumps(actual)).predict(), expected.predict())
    if "limit" in options:
        assert_one_value_per_row(*(fit.predict(scale="observed") for fit in (actual, expected)))
    if "instrument" in formula:
        controls = (fit.first_stage.compute_controls() for fit in (actual, expected))
        assert_one_value_per_row(*controls)
        assert_allclose(actual.evaluate_predictions(), expected.evaluate_predictions())


def test_derived_results(data):
    actual, expected = (model.fit([0.3, 0.5]) for model in build_pair(FORMULA, data))
    assert_one_value_per_row(actual.resid_martingale, expected.resid_martingale)
    assert_one_value_per_row(actual.additive().predict(), expected.additive().predict())
    assert_allclose(actual.bootstrap(4, n_jobs=1).draws, expected.bootstrap(4, n_jobs=1).draws)
    metrics = expected.evaluate_predictions()
    assert_allclose(actual.evaluate_predictions(), metrics)
    assert_allclose(actual.evaluate_predictions(data[data["count"] > 0]), metrics)
    assert_allclose(actual.evaluate_predictions(repeat_rows(data), freq_weights=None), metrics)


def test_marginal_quantiles_when_counts_sum_to_the_row_count(data):
    data["count"] = np.random.default_rng(0).multinomial(len(data), np.full(len(data), 1 / 120))
    actual, expected = build_pair(FORMULA, data)
    gap = expected.decompose_gap("is_urban", 0.4).params
    for rows in (data, data[data["count"] > 0]):
        assert_allclose(actual.decompose_gap(rows.is_urban.to_numpy(), 0.4).params, gap)
    assert_allclose(
        actual.estimate_marginal_quantiles(0.4, data=data[data["count"] > 0]).bse,
        expected.estimate_marginal_quantiles(0.4).bse,
    )


def test_arrays_subset_and_missing_values(data):
    data["count"] = data["count"].mask(data.visits == 3)
    data["age"] = data.age.mask(data.visits == 4)
    rows = data[data.smoker == 1]
    used = rows[rows.age.notna() & (rows["count"] > 0)]
    for model in (
        build_model("time ~ 0 + age", data, subset=data.smoker == 1, freq_weights=data["count"]),
        sq.CensoredQuantReg(rows.time, rows.age, freq_weights=rows["count"][::-1]),
    ):
        assert_array_equal(model.sample.endog, repeat_rows(used).time)
        assert_array_equal(model.exog[:, 0], used.age)
        assert_array_equal(model.sample.build_rows(None).labels, used.index)


def test_summary_counts_both_kinds_of_rows(data):
    fields = build_model(FORMULA, data, freq_weights="count").fit(0.4).summary().right
    assert fields["No. observations"] == str(data["count"].sum())
    assert fields["Frequency-weighted rows"] == str((data["count"] > 0).sum())
    assert fields["Rows dropped"] == str((data["count"] == 0).sum())


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (1.5, "got 1.5 in row 7"),
        (-1, "got -1 in row 7"),
        (np.inf, "infinite.*row 7"),
        (1e30, "maximum is 20,000,000"),
    ],
)
def test_invalid_counts(data, count, message):
    counts = data["count"].astype(float).mask(data.index == 7, count)
    with pytest.raises(ValueError, match=message):
        build_model(FORMULA, data, freq_weights=counts)
