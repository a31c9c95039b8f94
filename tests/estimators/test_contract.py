"""What every estimator must do. A new entry in the registry is included automatically."""

import pickle
import warnings
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from scipy import stats

import survquant as sq
from survquant.estimators.linear.penalized.estimator import PenalizedEstimator
from survquant.estimators.linear.registry import LINEAR_ESTIMATORS
from survquant.estimators.linear.surface import LinearSurface
from survquant.estimators.local.estimator import LOCAL_ESTIMATORS, LocalEstimator
from survquant.estimators.local.surface import LocalSurface
from survquant.estimators.surface import Functional
from survquant.inference.analytic import AnalyticInference
from survquant.inference.bootstrap import BootstrapInference
from survquant.inference.multipliers import BootstrapConfig

LEVELS = np.array([0.3, 0.5])
POINTS = np.array([[1, -0.5], [1, 0], [1, 0.5]])
WITH_INFERENCE = [estimator_class() for estimator_class in LINEAR_ESTIMATORS.values()]
LOCAL = [estimator_class() for estimator_class in LOCAL_ESTIMATORS.values()]
for_all = pytest.mark.parametrize(
    "estimator", [*WITH_INFERENCE, PenalizedEstimator(), *LOCAL], ids=lambda e: e.name
)
for_linear = pytest.mark.parametrize("estimator", WITH_INFERENCE, ids=lambda e: e.name)


def make_sample(side="right", row_count=4000):
    """Return x + noise with an upper limit of 1.5; for side="left", minus that outcome."""
    rng = np.random.default_rng(0)
    exog = np.c_[np.ones(row_count), rng.uniform(-1, 1, row_count)]
    endog = np.minimum(exog[:, 1] + rng.standard_normal(row_count), 1.5)
    sign = 1 if side == "right" else -1
    return sq.CensoredQuantReg(sign * endog, exog, side=side, limit=sign * 1.5).sample


def predict_levels(fit):
    return np.array([fit.predict(k, POINTS) for k in range(len(fit.levels))])


@for_all
def test_predictions_match_the_truth(estimator):
    fit = estimator.fit(make_sample(), LEVELS)
    assert isinstance(fit, estimator.fit_class)
    np.testing.assert_array_equal(fit.levels, LEVELS)
    expected = POINTS[:, 1] + stats.norm.ppf(LEVELS)[:, None]
    np.testing.assert_allclose(predict_levels(fit), expected, atol=0.2)
    assert fit.get_summary_fields(0)["Method"]


@for_all
def test_left_censoring_is_the_reflection_of_right_censoring(estimator):
    right = estimator.fit(make_sample(), LEVELS)
    left = estimator.fit(make_sample("left"), np.array([0.5, 0.7]))
    np.testing.assert_array_equal(left.levels, [0.5, 0.7])
    np.testing.assert_allclose(predict_levels(left), -predict_levels(right)[::-1], rtol=1e-9)


@for_all
def test_fit_is_deterministic_and_does_not_modify_its_inputs(estimator):
    sample = make_sample(row_count=200)
    arrays = sample.endog, sample.exog, sample.status, sample.weights, sample.censoring.limit
    copies = [array.copy() for array in arrays]
    first = predict_levels(estimator.fit(sample, LEVELS))
    np.testing.assert_array_equal(predict_levels(estimator.fit(sample, LEVELS)), first)
    np.testing.assert_equal(list(arrays), copies)
    assert pickle.loads(pickle.dumps(estimator)) == estimator
    with pytest.raises(FrozenInstanceError):
        estimator.name = None


@for_all
def test_unidentified_level_is_nan_without_a_warning(estimator):
    with warnings.catch_warnings(action="error"):
        fit = estimator.fit(make_sample(), np.array([0.5, 0.999]))
        assert np.isnan(fit.predict(1, POINTS)).all()
        assert np.isfinite(fit.predict(0, POINTS)).all()


@for_all
@pytest.mark.parametrize(
    ("field", "name"), [("entry", "delayed entry"), ("cause", "competing risks")]
)
def test_unsupported_censoring_is_rejected(estimator, field, name):
    sample = make_sample(row_count=100)
    censoring = replace(sample.censoring, **{field: np.zeros(100)})
    if name in estimator.supported_censoring:
        pytest.skip(f"{estimator.name} supports {name}")
    with pytest.raises(ValueError, match=f"{estimator.name}.* does not support {name}"):
        estimator.fit(replace(sample, censoring=censoring), LEVELS)


@for_linear
@pytest.mark.parametrize("side", ["right", "left"])
def test_influence_predicts_the_bootstrap_draws(estimator, side):
    fit = estimator.fit(make_sample(side), np.array([0.5]))
    config = BootstrapConfig(60, "exponential", seed=0)
    influence = AnalyticInference(fit).estimate_by_unit(0).covariance_factor
    draws = BootstrapInference.from_refits(fit, config, [0], n_jobs=1).draws[:, 0]
    predicted = (config.draw_weights(range(60), fit.sample.weights, None) - 1) @ influence
    actual = draws - fit.coefficients[0]
    for j in range(2):
        assert np.corrcoef(predicted[:, j], actual[:, j])[0, 1] > 0.85
        assert predicted[:, j].std() == pytest.approx(actual[:, j].std(), rel=0.3)


@for_linear
def test_refit_is_picklable_and_reproduces_the_fit_under_unit_weights(estimator):
    fit = estimator.fit(make_sample("left"), np.array([0.5, 0.7]))
    refit = pickle.loads(pickle.dumps(fit.prepare_refit([0, 1])))
    draws = refit.refit_weighted(np.ones((2, fit.sample.nobs)))
    np.testing.assert_allclose(draws, [fit.coefficients] * 2, atol=0.003)


@pytest.mark.parametrize("estimator", [*WITH_INFERENCE, *LOCAL], ids=lambda e: e.name)
@pytest.mark.parametrize(("side", "sign"), [("right", 1), ("left", -1)])
def test_surface_returns_means_whose_units_align_over_levels(estimator, side, sign):
    fit = estimator.fit(make_sample(side), np.array([0.45, 0.55]))
    if isinstance(estimator, LocalEstimator):
        surface = LocalSurface(fit, None, default_degree=1)
    else:
        surface = LinearSurface(fit, AnalyticInference(fit), [0, 1])
    means = list(surface.iter_means([Functional(), Functional(0)]))
    for level, item in zip(fit.levels, means, strict=True):
        expected = [stats.norm.ppf(level), sign]
        estimate = item.average.conditional
        assert (np.abs(estimate.value - expected) < 4 * estimate.se).all()
        assert (estimate.se < 0.1).all()
    slopes = [item.average.conditional.covariance_factor[:, 1] for item in means]
    assert np.corrcoef(slopes)[0, 1] > 0.6
