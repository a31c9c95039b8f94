"""The scikit-learn regressor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import survquant as sq
from survquant.sklearn import CensoredQuantileRegressor


def make_target(status, times):
    return np.rec.fromarrays([np.asarray(status, bool), times], names=["event", "time"])


def simulate_features(row_count, feature_count):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((row_count, feature_count))
    return features, features[:, 0] + rng.standard_normal(row_count), rng.normal(1, 2, row_count)


@pytest.mark.filterwarnings("ignore")
def test_estimator_checks_pass():
    reason = "sampling weights are not repeated rows"
    expected_failures = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    outcomes = check_estimator(
        CensoredQuantileRegressor(), expected_failed_checks=expected_failures, on_skip=None
    )
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 50


def test_pipeline_with_every_dummy_matches_the_formula():
    data = sq.datasets.load("gbsg2")
    encoder = make_column_transformer((OneHotEncoder(), ["tgrade"]), ("passthrough", ["age"]))
    pipeline = make_pipeline(encoder, CensoredQuantileRegressor(0.2, log_outcome=True))
    pipeline.fit(data, make_target(data.cens, data.time))
    model = sq.CensoredQuantReg.from_formula("Surv(np.log(time), cens) ~ tgrade + age", data)
    assert_allclose(pipeline.predict(data), np.exp(model.fit(0.2).predict()), rtol=0.01)
    assert pipeline[-1].coef_[1] == 0  # grade II is the most frequent


def test_sparse_dummies_predict_an_unknown_category_as_the_most_frequent():
    rng = np.random.default_rng(0)
    codes = np.r_[np.zeros(200, int), np.arange(200) % 10, 10]
    times = codes + rng.normal(0, 0.1, len(codes))
    target = pd.DataFrame({"time": times, "event": codes < 10})  # the last category has no event
    pipeline = make_pipeline(OneHotEncoder(handle_unknown="ignore"), CensoredQuantileRegressor())
    with pytest.warns(sq.IdentificationWarning):
        pipeline.fit(codes[:, None], target)
    assert_allclose(pipeline.predict([[0], [4], [10], [99]]), [0, 4, np.nan, 0], atol=0.1)
    assert_allclose(pipeline[-1].coef_, [*range(10), np.nan], atol=0.1)


def test_uncensored_score_is_scikit_learns():
    features, latent, weights = simulate_features(300, 2)
    regressor = CensoredQuantileRegressor(0.3).fit(features, latent)
    predictions = regressor.predict(features)
    expected = d2_pinball_score(latent, predictions, sample_weight=weights**2, alpha=0.3)
    assert regressor.score(features, latent, weights**2) == pytest.approx(expected)


def test_censored_score_estimates_the_uncensored_one():
    features, latent, censoring = simulate_features(20_000, 2)
    target = make_target(latent <= censoring, np.minimum(latent, censoring))
    regressor = CensoredQuantileRegressor().fit(features, target)
    expected = d2_pinball_score(latent, regressor.predict(features))
    assert regressor.score(features, target) == pytest.approx(expected, abs=0.01)
    assert regressor.score(features, target[["time", "event"]]) == regressor.score(features, target)


def test_left_limit_is_scored_on_the_observed_scale():
    features, latent, _ = simulate_features(1000, 2)
    observed = np.maximum(latent, -0.5)
    regressor = CensoredQuantileRegressor(0.6, side="left", limit=-0.5).fit(features, observed)
    expected = d2_pinball_score(observed, regressor.predict(features).clip(-0.5), alpha=0.6)
    assert regressor.score(features, observed) == pytest.approx(expected)
    assert_allclose(regressor.coef_, [1, 0], atol=0.15)


def test_grid_search_chooses_an_intermediate_penalty():
    features, latent, censoring = simulate_features(150, 60)
    target = make_target(latent <= censoring, np.minimum(latent, censoring))
    regressor = CensoredQuantileRegressor(0.4)
    search = GridSearchCV(regressor, {"alpha": [0.005, 0.06, 2]}, cv=3, error_score="raise")
    assert search.fit(pd.DataFrame(features), target).best_params_ == {"alpha": 0.06}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantile": [0.2, 0.5]}, "one level"),
        ({"log_outcome": True}, "positive"),
        ({"penalty": "lasso", "method": "powell"}, "does not support"),
        ({"limit": 0}, "above its limit"),
    ],
)
def test_invalid_options_are_errors(options, message):
    features, latent, _ = simulate_features(50, 2)
    with pytest.raises(ValueError, match=message):
        CensoredQuantileRegressor(**options).fit(features, latent)
