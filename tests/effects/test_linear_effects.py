"""Average marginal effects and additive components of linear fits."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from linear_helpers import fit_formula

import survquant as sq

FORMULA = "Surv(y, d) ~ bs(x1, df=4) + np.log(size) * arm + x2 + I(x2**2) + x2:sex + sex"

fit_median = partial(fit_formula, q=0.5)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return sq.datasets.simulate_wave(900, 0).assign(
        size=rng.lognormal(size=900),
        arm=rng.choice(list("abc"), 900),
        sex=rng.integers(1, 3, 900),
        weight=rng.integers(1, 4, 900),
    )


def simulate_tobit(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(row_count)
    arm = rng.integers(2, size=row_count)
    latent = 2 * x + arm + rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "arm": arm, "y": np.maximum(0, latent)})


def test_effects_match_mean_differences_of_predictions(data):
    results = fit_median(FORMULA, data, weights="weight")

    def compute_difference(name, value, reference):
        baseline = results.predict(data.assign(**{name: reference}))
        return results.predict(data.assign(**{name: value})) - baseline

    row_effects = {
        "arm[T.b]": compute_difference("arm", "b", "a"),
        "arm[T.c]": compute_difference("arm", "c", "a"),
        "sex": compute_difference("sex", 2, 1),
    }
    for name in ("x1", "x2", "size"):
        upper = (data[name] + 1e-7).clip(upper=data[name].max())
        lower = (data[name] - 1e-7).clip(lower=data[name].min())
        row_effects[name] = compute_difference(name, upper, lower) / (upper - lower)
    expected = pd.DataFrame(row_effects).mul(data.weight, axis=0).sum() / data.weight.sum()
    effects = results.average_derivative().params
    assert sorted(effects.index) == sorted(row_effects)
    np.testing.assert_allclose(effects[expected.index], expected, atol=1e-5)


@pytest.mark.parametrize("method", ["smooth", "peng-huang"])
def test_effects_of_untransformed_terms_match_coefficients(data, method):
    model = sq.CensoredQuantReg.from_formula("Surv(y, d) ~ arm + x1", data, groups=data.index // 3)
    for results in (model.fit(method=method), model.fit(method=method).bootstrap(20)):
        expected = results.summary_frame().iloc[1:].reset_index(drop=True)
        actual = results.average_derivative().summary_frame()
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-3)


@pytest.mark.parametrize("q", [0.5, [0.3, 0.5]])
@pytest.mark.parametrize("method", ["smooth", "peng-huang", "powell"])
def test_clustered_covariance_of_untransformed_terms_matches_fit(method, q, rng):
    # Few clusters of unequal size, so that the leverage correction is not negligible.
    groups = rng.choice(10, 900, p=np.arange(1, 11) / 55)
    x = rng.standard_normal(900) + rng.standard_normal(10)[groups]
    latent = 2 + x + rng.standard_normal(900) + 0.5 * rng.standard_normal(10)[groups]
    frame = pd.DataFrame({"y": latent.clip(0), "x": x, "arm": groups % 2})
    model = sq.CensoredQuantReg.from_formula(
        "y ~ x + arm", frame, side="left", limit=0, groups=groups, weights=rng.uniform(0.5, 2, 900)
    )
    results = model.fit(q, method=method)
    effects = results.average_derivative()
    np.testing.assert_allclose(effects.bse, results.bse.loc[["x", "arm"]], 1e-5, equal_nan=False)
    covariance = effects.cov_params()
    expected = results.cov_params().loc[covariance.index, covariance.columns]
    se = np.sqrt(np.diag(expected))
    np.testing.assert_allclose((covariance - expected) / np.outer(se, se), 0, atol=1e-5)


def test_array_input_returns_arrays(data):
    exog = np.c_[np.ones(900), data.x1, data.sex]
    results = sq.CensoredQuantReg(data.y.to_numpy(), exog, data.d.to_numpy()).fit()
    np.testing.assert_allclose(results.average_derivative().params, results.params[1:])
    np.testing.assert_allclose(results.additive().predict(exog[:5]), results.predict(exog[:5]))


def test_standard_error_includes_variance_of_row_derivatives(data):
    quadratic = data.assign(y=data.x1**2 + np.random.default_rng(0).normal(0, 0.01, 900))
    analytic = fit_median("y ~ x1 + I(x1**2)", quadratic)
    for results, tolerance in ((analytic, 0.02), (analytic.bootstrap(300), 0.12)):
        se = results.average_derivative().bse.x1
        assert se == pytest.approx((2 * data.x1).sem(), rel=tolerance)


def test_derivative_omits_discontinuities(data):
    rounded = data.assign(x1=data.x1.round(1))
    results = fit_median("Surv(y, d) ~ x1 + I(x1 > 0) + I(x2 > 0)", rounded)
    effects = results.average_derivative()
    for name in ("x1", "I(x2 > 0)[T.True]"):
        assert effects.params[name] == pytest.approx(results.params[name])
    assert "omits the discontinuities in x1" in str(effects.summary())


def test_observed_scale_effects_match_predictions_and_sampling_variance():
    fits = [
        fit_median("y ~ x + arm", simulate_tobit(500, seed), side="left", limit=0)
        for seed in range(150)
    ]
    effects = [results.average_derivative(scale="observed") for results in fits]
    results = fits[0]
    frame = simulate_tobit(500, 0)
    treated, control = (results.predict(frame.assign(arm=arm), scale="observed") for arm in (1, 0))
    expected = results.params.x * (results.fittedvalues > 0).mean(), (treated - control).mean()
    np.testing.assert_allclose(effects[0].params, expected)
    mean_se = np.mean([effect.bse for effect in effects], axis=0)
    empirical_se = np.std([effect.params for effect in effects], axis=0)
    np.testing.assert_allclose(mean_se, empirical_se, rtol=0.15)
    right_censored = fit_median("y ~ x + arm", frame.assign(y=-frame.y), limit=0)
    reflected = right_censored.average_derivative(scale="observed")
    np.testing.assert_allclose([-reflected.params, reflected.bse], [expected, effects[0].bse], 1e-4)


def test_components_reproduce_additive_formula(data):
    results = fit_formula(
        "Surv(y, d) ~ bs(x1, df=5) + np.log(size) + arm + C(sex)", data, [0.3, 0.5]
    )
    additive = results.additive()
    new_data = data.head(30).assign(size=lambda frame: frame["size"].mask(frame.x1 > 0.5))
    pd.testing.assert_frame_equal(additive.predict(new_data), results.predict(new_data))
    assert additive.constant[0.5] == pytest.approx(results.at(0.5).fittedvalues.mean())
    assert additive.at(0.3).summary_frame("arm").x.tolist() == ["a", "b", "c"]
    in_sample = results.at(0.5).additive({"x1": data.x1}).summary_frame("x1")
    assert in_sample.component.mean() == pytest.approx(0, abs=1e-9)


def test_components_integrate_over_interactions(data, tmp_path):
    results = fit_median(FORMULA, data)
    grid = [-0.7, 0.1, 0.9]
    additive = results.additive({"x2": grid})
    for name, values in (("x2", grid), ("sex", [1, 2]), ("arm", list("abc"))):
        profile = [results.predict(data.assign(**{name: value})).mean() for value in values]
        component = additive.summary_frame(name).component
        np.testing.assert_allclose(np.diff(component), np.diff(profile))
    assert additive.predict(data).mean() == pytest.approx(additive.constant)
    additive.save(tmp_path / "additive")
    assert sq.load(tmp_path / "additive").predict(data).equals(additive.predict(data))


def test_category_without_events_is_nan_only_in_its_contrast(data):
    with pytest.warns(sq.IdentificationWarning):
        results = fit_median("Surv(y, d) ~ x1 + arm", data.assign(d=data.d * (data.arm != "c")))
    with pytest.warns(sq.IdentificationWarning, match=r"arm\[T.c\]"):
        assert results.average_derivative().bse.isna().tolist() == [False, True, False]
    with pytest.warns(sq.IdentificationWarning):
        assert results.additive().summary_frame("arm").se.isna().tolist() == [False, False, True]


def test_invalid_effect_request_raises(data):
    with pytest.raises(ValueError, match="known limit"):
        fit_median("Surv(y, d) ~ x1", data).average_derivative(scale="observed")
    with pytest.raises(ValueError, match="no covariates"):
        fit_median("Surv(y, d) ~ 1", data).additive()
    with pytest.raises(ValueError, match=r"bs\(x1.*far outside"):
        fit_median("Surv(y, d) ~ bs(x1, df=4)", data).additive({"x1": [2]})
