"""Rounded outcomes that are censored at the next value of their lattice."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq


def fit_scores(limit, formula="y ~ x", q=0.5, **options):
    """The unrounded median is x, and the step is the errors' standard deviation."""
    x, noise, z = np.random.default_rng(0).standard_normal((3, 3000))
    data = pd.DataFrame({"y": np.round(x + noise).clip(*limit), "x": x, "z": x + z, "g": z > 0})
    return sq.CensoredQuantReg.from_formula(formula, data, limit=limit).fit(q, **options)


@pytest.mark.parametrize("limit", [(None, 1), (-1, None), (-2, 2)])
def test_slope_is_that_of_the_unrounded_outcome(limit):
    results = fit_scores(limit)
    assert_allclose(results.params, [0, 1], atol=0.08)
    assert "rounding step" in " ".join(str(results.summary()).split())


@pytest.mark.filterwarnings("ignore:.*linear extrapolations")
def test_one_value_between_two_limits_needs_intervals():
    with pytest.raises(ValueError, match=r"only the value 0 between its limits.*interval"):
        fit_scores((-1, 1))
    x, noise = np.random.default_rng(0).standard_normal((2, 3000))
    codes = np.digitize(x + noise, [-0.5, 0.5])
    edges = np.array([-np.inf, -0.5, 0.5, np.inf])
    model = sq.CensoredQuantReg(edges[codes], np.c_[np.ones(3000), x], upper=edges[codes + 1])
    assert_allclose(model.fit().params, [0, 1], atol=0.08)


def test_instruments_and_the_lasso_have_the_same_slope():
    assert fit_scores((None, 1), "y ~ [x ~ z]").params["x"] == pytest.approx(1, abs=0.08)
    penalized = fit_scores((None, 1)).model.fit_regularized(alpha=1e-3)
    assert penalized.params["x"] == pytest.approx(1, abs=0.08)


def test_observed_scale_has_the_recorded_limit():
    results = fit_scores((None, 1))
    latent = results.predict()
    assert_allclose(results.predict(scale="observed"), latent.clip(upper=1))
    expected = results.params["x"] * np.mean(latent < 1)
    assert_allclose(results.average_derivative(scale="observed").params, expected)


def test_loaded_results_have_the_same_jitter():
    results = fit_scores((-1, None))
    loaded = pickle.loads(pickle.dumps(results))
    assert_allclose(loaded.bootstrap(5).draws, results.bootstrap(5).draws)
    loaded.remove_data()
    assert str(loaded.summary()) == str(results.summary())


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@pytest.mark.parametrize("method", ["auto", "peng-huang"])
def test_groups_keep_their_tied_quantile_and_their_survival(method):
    results = fit_scores((None, 2), "y ~ g", method=method)
    assert_allclose(results.params, 0, atol=1e-9)
    times = np.array([-1, 0, 1, 1.9])
    expected = np.mean(results.model.endog[:, None] > times, axis=0)
    assert_allclose(results.predict_survival(None, times).mean(), expected, atol=0.015)
