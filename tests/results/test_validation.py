"""Held-out metrics, against their values on the uncensored outcomes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import survquant as sq

LEVELS = np.array([0.25, 0.5])
build_model = sq.CensoredQuantReg.from_formula


def simulate_rows(row_count, seed):
    """Censoring depends strongly on x."""
    rng = np.random.default_rng(seed)
    x, noise, censoring_noise, competing = rng.standard_normal((4, row_count))
    latent = x + noise
    censoring = 1 + x + 2 * censoring_noise
    columns = {"y": np.minimum(latent, censoring), "d": latent <= censoring, "x": x}
    return pd.DataFrame(columns | {"latent": latent, "competing": competing + 1})


def compute_pinball(outcome, predictions, levels=LEVELS):
    residuals = np.asarray(outcome)[:, None] - np.asarray(predictions)
    return np.mean(residuals * (levels - (residuals < 0)), axis=0)


@pytest.fixture(scope="module")
def results():
    return build_model("Surv(y, d) ~ x", simulate_rows(2000, 0)).fit(LEVELS)


def test_metrics_are_corrected_for_censoring_that_depends_on_covariates(results):
    data = simulate_rows(30_000, 1)
    frame = results.evaluate_predictions(data)
    horizon = frame.horizon.iloc[0]
    predictions = results.predict(data).to_numpy()
    expected = compute_pinball(data.latent.clip(upper=horizon), predictions.clip(max=horizon))
    assert_allclose(frame.pinball_loss, expected, rtol=0.02)
    below = (data.latent.to_numpy()[:, None] <= predictions).mean(axis=0)
    assert_allclose(frame.fraction_below, below, atol=0.008)
    assert_allclose(frame.concordance, 0.75, atol=0.008)


def test_uncensored_concordance_is_somers_d_with_ties(results):
    data = simulate_rows(200, 2).round(1).assign(y=lambda frame: frame.latent, d=1)
    expected = (1 + stats.somersd(data.y, data.x).statistic) / 2
    assert_allclose(results.evaluate_predictions(data).concordance, expected)


@pytest.mark.parametrize("limit", [(-0.5, None), (None, 1.0), (-0.5, 1.0)])
def test_limits_give_the_loss_on_the_observed_scale(limit):
    train, test = (simulate_rows(600, seed) for seed in (0, 1))
    for data in (train, test):
        data["y"] = data.latent.clip(*limit)
    results = build_model("y ~ x", train, limit=limit).fit([0.4, 0.6])
    expected = compute_pinball(test.y, results.predict(test).clip(*limit), results.q)
    frame = results.evaluate_predictions(test)
    assert_allclose(frame.pinball_loss, expected)
    assert_allclose(frame.fraction_below, results.q, atol=0.08)
    assert (frame.concordance > 0.7).all()


def test_competing_event_is_an_infinite_outcome(results):
    data = simulate_rows(400, 3)
    data = data.assign(y=data[["latent", "competing"]].min(axis=1))
    data["d"] = np.where(data.latent < data.competing, 1, 2)
    frame = results.evaluate_predictions(data, cause=1)
    outcome = np.where(data.d == 1, data.y, data.y.max())
    predictions = results.predict(data).clip(upper=data.y.max())
    assert_allclose(frame.pinball_loss, compute_pinball(outcome, predictions))
    outcome_signs, x_signs = (
        np.sign(np.subtract.outer(v, v)) for v in (outcome, data.x.to_numpy())
    )
    somers_d = (outcome_signs * x_signs).sum() / np.count_nonzero(outcome_signs)
    assert_allclose(frame.concordance, (1 + somers_d) / 2)


def test_formula_arrays_and_saved_results_agree(results):
    train, test = simulate_rows(2000, 0), simulate_rows(500, 1).sample(frac=1, random_state=0)
    expected = results.evaluate_predictions(test)
    arrays = sq.CensoredQuantReg(train.y, train[["x"]].assign(c=1)[["c", "x"]], train.d).fit(LEVELS)
    assert_allclose(arrays.evaluate_predictions(test, endog=test.y, status="d"), expected)
    loaded = pickle.loads(pickle.dumps(results))
    loaded.remove_data()
    assert_allclose(loaded.evaluate_predictions(test.set_axis([0] * 500)), expected)
    assert_allclose(results.evaluate_predictions(), results.evaluate_predictions(train))
    with pytest.raises(ValueError, match="endog="):
        arrays.evaluate_predictions(test)
    with pytest.raises(ValueError, match="event does not describe an outcome"):
        arrays.evaluate_predictions(test, endog=test.y, event=test.d)


def test_integer_weights_equal_repeated_rows(results):
    data = simulate_rows(40, 4).assign(w=np.resize([1, 2], 40))
    expected = results.evaluate_predictions(data.loc[data.index.repeat(data.w)])
    actual = results.evaluate_predictions(data, weights="w")
    assert_allclose(actual.drop(columns="nobs"), expected.drop(columns="nobs"))


def test_incomplete_rows_are_counted_in_a_warning(results):
    data = simulate_rows(100, 5)
    expected = results.evaluate_predictions(data[2:])
    data.loc[0, "x"] = data.loc[1, "y"] = np.nan
    with pytest.warns(sq.IdentificationWarning, match="2 of the 100 rows"):
        assert_allclose(results.evaluate_predictions(data), expected)


def test_outcome_keeps_its_meaning_on_new_data():
    train, test = simulate_rows(300, 0), simulate_rows(300, 1)
    results = build_model("Surv(y / unit, d) ~ x", train, eval_env={"unit": 2}).fit()
    expected = results.evaluate_predictions(test, endog=test.y / 2, status=test.d)
    assert_allclose(results.evaluate_predictions(test), expected)
    with pytest.raises(ValueError, match="depends on the other rows"):
        build_model("Surv(y / y.std(), d) ~ x", train).fit().evaluate_predictions(test)


def test_calibration_plots_show_the_fractions(results):
    data = simulate_rows(3000, 1)
    expected = results.evaluate_predictions(data).fraction_below
    assert_allclose(results.plot_calibration(data).axes[0].lines[0].get_ydata(), expected)
    fractions = results.at(0.5).plot_calibration(data).axes[0].lines[0].get_ydata()
    assert_allclose(fractions, [0.5] * 5, atol=0.1)


def test_calibration_groups_exclude_predictions_beyond_the_limit(rng):
    x, noise = rng.standard_normal((2, 2000))
    data = pd.DataFrame({"x": x, "y": np.maximum(0.5 + x + noise, 0)})
    results = sq.CensoredQuantReg.from_formula("y ~ x", data, side="left", limit=0).fit()
    medians, fractions = results.plot_calibration().axes[0].lines[0].get_data()
    predictions = results.predict()
    expected = np.quantile(predictions[predictions > 0], [0.1, 0.3, 0.5, 0.7, 0.9])
    assert_allclose(medians, expected, atol=0.02)
    assert_allclose(fractions, 0.5, atol=0.1)
    with pytest.raises(sq.IdentificationError, match="every prediction"):
        results.plot_calibration(data[data.x < -1])


def test_spline_evaluates_a_held_out_outlier():
    data = sq.datasets.load("engel").sort_values("income")
    results = sq.CensoredQuantReg.from_formula("foodexp ~ bs(income, df=4)", data[:-1]).fit()
    assert results.evaluate_predictions(data[-10:]).nobs.item() == 10
