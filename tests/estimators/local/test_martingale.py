"""The default local estimator: heavy censoring, the identified rows and the adaptive span."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest

import survquant as sq
from survquant.estimators.local import estimator, points
from survquant.estimators.local.settings import LocalSettings

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")


def simulate_fixed_follow_up(row_count, seed):
    """Return a median of 3.3 - x, of which follow-up reaches the part with x above 1."""
    rng = np.random.default_rng(seed)
    x = rng.gamma(2, 0.7, row_count)
    latent = 3.3 - x + 0.7 * rng.standard_normal(row_count)
    limit = np.log(rng.uniform(1, 15, row_count).clip(max=10))
    return pd.DataFrame({"y": np.minimum(latent, limit), "d": latent <= limit, "x": x})


def build_model(data, **model_options):
    return sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ x", data, **model_options)


def test_average_derivative_is_unbiased_under_heavy_censoring():
    fits = (build_model(simulate_fixed_follow_up(500, seed)).fit() for seed in range(50))
    table = pd.concat(results.average_derivative().summary_frame() for results in fits)
    assert table.estimate.mean() == pytest.approx(-1, abs=0.06)
    assert table.se.mean() == pytest.approx(table.estimate.std(), rel=0.3)


def test_bootstrap_leave_one_out_and_cross_validation_under_heavy_censoring():
    model = build_model(simulate_fixed_follow_up(600, 0))
    results = model.fit()
    effect = results.average_derivative()
    assert results.bootstrap(40).average_derivative().bse.x == pytest.approx(effect.bse.x, rel=0.4)
    for other in (
        results.average_derivative(leave_one_out=True),
        model.fit(span="cv").average_derivative(),
    ):
        assert other.params.x != effect.params.x
        assert other.params.x == pytest.approx(-1, abs=3 * other.bse.x)


@pytest.mark.parametrize("method", ["martingale", "ipcw"])
def test_identified_rows_are_the_rows_of_the_average(method):
    data = simulate_fixed_follow_up(1500, 0).set_axis(range(3000, 0, -2))
    data.loc[2, "x"] = np.nan
    results = build_model(data).fit([0.2, 0.5], method=method, degree=1, span=0.3)
    assert results.identified_rows.index.equals(data.index[:-1])
    assert results.identified_rows[0.2].mean() > results.identified_rows[0.5].mean()
    results = results.at(0.5)
    mask, x = results.identified_rows, data.x.dropna()
    assert not mask[x < 1].any() and mask[x > 1.6].all()
    assert results.predict()[~mask].isna().all()
    effect = results.average_derivative()
    assert effect.summary().left["Not identified"] == f"{1 - mask.mean():.1%}"
    assert effect.params.x == pytest.approx(results.derivative().x[mask].mean(), abs=0.02)


def test_bootstrap_draws_follow_the_influence():
    results = build_model(
        simulate_fixed_follow_up(2000, 0).assign(g=np.arange(2000) // 2), groups="g"
    )
    results = results.fit(0.4, span=0.5)
    bootstrap = results.bootstrap(60)
    (point_fits,) = results._fit.fit_points(results._fit.covariates.read_points({"x": [2]}).points)
    config, groups = bootstrap._bootstrap_config, results.model.sample.groups
    influence = point_fits.compute_estimate(np.arange(1), None).covariance_factor[:, 0]
    draws = point_fits.compute_estimate(np.arange(1), config).draws[:, 0]
    predicted = config.draw_weights(range(60), np.ones(2000), groups)[:, ::2] @ influence
    assert np.corrcoef(predicted, draws)[0, 1] > 0.85


def test_uncensored_fit_is_the_local_quantile_regression():
    model = build_model(simulate_fixed_follow_up(300, 0).assign(d=1))
    expected = model.fit(method="ipcw", span=0.4).predict()
    np.testing.assert_array_equal(model.fit(span=0.4).predict(), expected)


def test_default_span_decreases_with_curvature():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, 1500), 0.3 * rng.standard_normal(1500)
    limit = rng.normal(1.5, 1.5, 1500)
    linear, oscillating = (
        sq.LocalCensoredQuantReg(np.minimum(y, limit), x, y <= limit)
        for y in (x + noise, np.sin(16 * x) + noise)
    )
    fixed = oscillating.fit(method="ipcw")
    assert 1.5 * oscillating.fit().span < fixed.span < linear.fit().span / 1.5
    grid = np.linspace(-0.8, 0.8, 41)
    errors = [(fit.predict(grid) - np.sin(16 * grid)).std() for fit in (oscillating.fit(), fixed)]
    assert errors[0] < 0.1 < errors[1]


def test_clusters_do_not_narrow_the_default_span():
    data = simulate_fixed_follow_up(300, 0).assign(row=range(300))
    model = build_model(pd.concat([data] * 8, ignore_index=True), groups="row")
    assert model.fit(0.3).span >= model.fit(0.3, method="ipcw").span


@pytest.mark.parametrize("method", ["martingale", "ipcw"])
def test_absorbed_factor_gives_the_dense_fit(method, monkeypatch):
    data = simulate_fixed_follow_up(1500, 0).assign(
        site=np.arange(1500) % 12, arm=np.arange(1500) % 5 < 2
    )
    data.loc[(data.site == 0) & (data.x > 1.5), "site"] = 1  # some windows lack the reference
    model = sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ x + arm + C(site)", data)

    def tabulate(**settings):
        monkeypatch.setattr(estimator, "LocalSettings", partial(LocalSettings, **settings))
        results = model.fit(0.3, method=method, span=0.3)
        return results.get_prediction(data.head(30)).summary_frame().dropna()

    absorbed = tabulate(max_cell_factor=1)
    assert len(absorbed) > 10
    pd.testing.assert_frame_equal(absorbed, tabulate(min_absorbed_dummies=99))


@pytest.mark.parametrize("groups", [None, "g"])
def test_pointwise_inference_equals_that_of_the_joint_estimate(groups, monkeypatch):
    monkeypatch.setattr(points, "_SCORES_PER_BLOCK", 1)
    data = simulate_fixed_follow_up(600, 0).assign(g=np.arange(600) % 40)
    new_data = data.head(250).assign(x=lambda rows: rows.x.mask(rows.index == 7))
    prediction = build_model(data, groups=groups).fit([0.2, 0.4]).get_prediction(new_data)
    joint = pickle.loads(pickle.dumps(prediction))
    pd.testing.assert_frame_equal(prediction.summary_frame(), joint.summary_frame())
