"""Predictions with scale="observed": the latent quantile, censored at its limit."""

import numpy as np
import pandas as pd
import pytest

import survquant as sq

NEW_DATA = pd.DataFrame(
    {"x": [-3, 0.5, 3, np.nan], "row_limit": [1, 0, 2, 1.0]}, index=list("abcd")
)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 2000))
    row_limit = rng.uniform(0, 2, 2000)
    return pd.DataFrame(
        {
            "x": x,
            "row_limit": row_limit,
            "left_censored": np.maximum(0.5 + x + noise, 0),
            "y": np.minimum(x + noise, row_limit),
        }
    )


@pytest.fixture(scope="module")
def row_limit_results(data):
    return sq.CensoredQuantReg.from_formula("y ~ x", data, limit="row_limit").fit(method="powell")


@pytest.mark.parametrize("method", ["smooth", "peng-huang", "powell"])
def test_scalar_limit_clips_latent_quantile(data, method):
    model = sq.CensoredQuantReg.from_formula("left_censored ~ x", data, side="left", limit=0)
    results = model.fit([0.5, 0.75], method=method)
    latent = results.predict(NEW_DATA)
    observed = results.predict(NEW_DATA, scale="observed")
    assert observed.index.equals(NEW_DATA.index)
    assert (latent.loc["a"] < -1).all()
    np.testing.assert_allclose(observed[0.5], [0, 1, 3.5, np.nan], atol=0.3)
    np.testing.assert_array_equal(observed, latent.clip(lower=0))
    pd.testing.assert_series_equal(
        results.at(0.75).predict(NEW_DATA, scale="observed"), observed[0.75], check_names=False
    )


def test_in_sample_prediction_uses_row_limits(data, row_limit_results):
    expected = np.minimum(row_limit_results.fittedvalues, data.row_limit)
    np.testing.assert_array_equal(row_limit_results.predict(scale="observed"), expected)


@pytest.mark.parametrize(
    "limit", ["row_limit", NEW_DATA.row_limit[::-1], NEW_DATA.row_limit.to_numpy()]
)
def test_limit_accepts_column_name_series_or_array(row_limit_results, limit):
    observed = row_limit_results.predict(NEW_DATA, scale="observed", limit=limit)
    expected = [row_limit_results.predict(NEW_DATA)["a"], 0, 2, np.nan]
    np.testing.assert_array_equal(observed, expected)


def test_array_input_returns_array(data):
    exog = np.c_[np.ones(2000), data.x]
    results = sq.CensoredQuantReg(data.left_censored.to_numpy(), exog, side="left", limit=0).fit()
    assert results.predict(np.array([[1, -5.0]]), scale="observed").tolist() == [0]


def test_missing_or_inapplicable_limit_raises(data, row_limit_results):
    with pytest.raises(ValueError, match="own limit"):
        row_limit_results.predict(NEW_DATA, scale="observed")
    with pytest.raises(ValueError, match="only with"):
        row_limit_results.predict(NEW_DATA, limit=1)
    results = sq.CensoredQuantReg.from_formula("Surv(y, y < row_limit) ~ x", data).fit()
    with pytest.raises(ValueError, match="known limit"):
        results.predict(scale="observed")


def test_two_limits_clip_predictions_and_effects(data):
    data = data.assign(y=data.left_censored.clip(upper=2), arm=np.arange(2000) % 2, low=0)
    results = sq.CensoredQuantReg.from_formula("y ~ x + arm", data, limit=(0, 2)).fit()
    new_data = NEW_DATA.assign(arm=1, low=0)
    latent = results.predict(new_data)
    np.testing.assert_array_equal(results.predict(new_data, scale="observed"), latent.clip(0, 2))
    actual = results.predict(new_data, scale="observed", limit=("low", "row_limit"))
    np.testing.assert_array_equal(actual, np.clip(latent.to_numpy(), 0, new_data.row_limit))
    with pytest.raises(ValueError, match=r"limit=\(lower, upper\)"):
        results.predict(new_data, scale="observed", limit=1)

    def predict_mean(**columns):
        return results.predict(data.assign(**columns), scale="observed").mean()

    slope = (predict_mean(x=data.x + 1e-7) - predict_mean()) / 1e-7
    effects = results.average_derivative(scale="observed").params
    np.testing.assert_allclose(effects, [slope, predict_mean(arm=1) - predict_mean(arm=0)], 1e-5)
    results.remove_data()
    np.testing.assert_array_equal(results.predict(new_data, scale="observed"), latent.clip(0, 2))


@pytest.mark.parametrize("limit", [(None, 2), (-1.5, 2)])
def test_contrast_uses_the_limit_for_a_category_beyond_it(limit):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 800)
    group = rng.choice(["a", "b"], 800)
    lower = limit[0] or -np.inf
    outcome = (x + 20 * (group == "b") + 0.5 * rng.standard_normal(800)).clip(lower, 2)
    data = pd.DataFrame({"y": outcome, "x": x, "group": group})
    with pytest.warns(sq.IdentificationWarning):
        results = sq.CensoredQuantReg.from_formula("y ~ x + group", data, limit=limit).fit(0.5)
    frame = results.average_derivative(scale="observed").summary_frame()
    contrast = frame[frame.term.str.contains("group")].iloc[0]
    expected = 2 - results.predict(data.assign(group="a"), scale="observed").mean()
    assert contrast.estimate == pytest.approx(expected)
    assert contrast.ci_lower < 2 - x.clip(lower, 2).mean() < contrast.ci_upper
    assert contrast.se < 0.1
