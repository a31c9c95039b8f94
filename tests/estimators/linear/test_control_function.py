"""The control function estimator, its first stage and its standard errors."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from instrument_helpers import build_model, simulate_endogenous
from scipy import stats

import survquant as sq
from survquant.estimators.linear.automatic.fit import SwitchedFit


@pytest.mark.parametrize("method", ["auto", "powell", "single-level"])
def test_effect_is_recovered_under_heteroscedastic_first_stage(method):
    """Without instruments the bias is 0.5, and with the residual alone it is -0.14."""
    results = build_model(simulate_endogenous(15_000, spread=0.45)).fit(method=method)
    assert results.params["w"] == pytest.approx(1, abs=0.05)


def test_effect_is_recovered_under_random_right_censoring(rng):
    data = simulate_endogenous(8000, spread=0.3)
    censoring = rng.uniform(0, 8, len(data))
    data = data.assign(time=np.minimum(data.latent, censoring), event=data.latent <= censoring)
    model = sq.CensoredQuantReg.from_formula("Surv(time, event) ~ x + [w ~ z]", data)
    np.testing.assert_allclose(model.fit([0.25, 0.6]).params.loc["w"], 1, atol=0.07)


def test_skewness_does_not_identify_effect():
    """With the rank as the only control, the bias is over 0.3."""
    data = simulate_endogenous(15_000)
    skewed = np.exp(0.7 * data.shock)
    w = 0.4 * data.z + skewed
    data = data.assign(y=np.maximum(w + skewed + data.z2 / 2 - 1.5, 0), w=w)
    assert build_model(data).fit().params["w"] == pytest.approx(1, abs=0.1)


def test_effect_is_recovered_if_regressor_is_nonlinear_in_its_index(tmp_path):
    """With ranks from linear quantiles of w itself, the bias is -0.08."""
    data = simulate_endogenous(5000)
    w = np.exp(0.5 * data.w)
    data = data.assign(y=np.maximum(data.latent - data.w + w - 1, 0), w=w)
    results = build_model(data).fit()
    assert results.params["w"] == pytest.approx(1, abs=0.07)
    controls = results.first_stage.compute_controls(data)
    expected = smf.ols("shock ~ x + z + w", data).fit().resid
    assert np.corrcoef(controls["rank(w)"], expected)[0, 1] > 0.98
    results.save(tmp_path / "results.pkl")
    loaded = sq.load(tmp_path / "results.pkl")
    np.testing.assert_allclose(loaded.first_stage.compute_controls(data), controls)
    assert loaded.bootstrap(20, n_jobs=1).bse["w"] == pytest.approx(results.bse["w"], rel=0.4)


def test_controls_span_residual_and_true_rank():
    data = simulate_endogenous(5000)
    data["w"] = data.z + (2 + data.z) * np.exp(0.5 * data.shock)
    controls = build_model(data).fit().first_stage.compute_controls()
    np.testing.assert_allclose(controls["residual(w)"], smf.ols("w ~ x + z", data).fit().resid)
    expected = smf.ols("shock ~ x + z + w", data).fit().resid
    assert np.corrcoef(controls["rank(w)"], expected)[0, 1] > 0.95


def test_least_squares_stage_matches_statsmodels():
    data = simulate_endogenous(spread=0.4)
    first_stage = build_model(data, weights="weight").fit().first_stage
    expected = smf.wls("w ~ x + z", data, weights=data.weight).fit(cov_type="HC2")
    np.testing.assert_allclose(first_stage.params["w"], expected.params)
    np.testing.assert_allclose(first_stage.bse["w"], expected.bse, rtol=1e-4)
    assert first_stage.fvalue == pytest.approx(expected.tvalues["z"] ** 2, rel=1e-4)
    restricted = smf.wls("w ~ x", data, weights=data.weight).fit()
    partial_rsquared = first_stage.diagnostics.partial_rsquared["w"]
    assert partial_rsquared == pytest.approx(1 - expected.ssr / restricted.ssr)


def test_clusters_of_copies_leave_f_and_standard_errors_unchanged():
    data = simulate_endogenous(400).rename_axis("person").reset_index()
    expected = build_model(data, "y ~ x + [w ~ z + z2]").fit()
    copies = data.loc[data.index.repeat(4)]
    actual = build_model(copies, "y ~ x + [w ~ z + z2]", groups="person").fit()
    assert actual.first_stage.fvalue == pytest.approx(expected.first_stage.fvalue, rel=0.03)
    assert actual.bse["w"] == pytest.approx(expected.bse["w"], rel=0.2)


def test_conditional_f_matches_sanderson_windmeijer():
    data = simulate_endogenous(4000)
    data["w2"] = data.w2 - 0.8 * data.z2 + data.z
    results = build_model(data, "y ~ x + [w + w2 ~ z + z2]").fit()
    data["fitted"] = smf.ols("w2 ~ x + z + z2", data).fit().fittedvalues
    data["net"] = data.w - smf.ols("w ~ x + fitted", data).fit().params["fitted"] * data.w2
    expected = 2 * smf.ols("net ~ x + z + z2", data).fit().f_test("z = 0, z2 = 0").fvalue
    assert results.first_stage.diagnostics.f_statistic["w"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("formula", ["y ~ x + [w ~ z]", "y ~ x + [w + w2 ~ z + z2]"])
def test_influence_predicts_refits_of_both_stages(formula, rng):
    model = build_model(simulate_endogenous(5000, spread=0.45), formula, weights="weight")
    fit = model.fit([0.4, 0.7], method="smooth")._fit
    changes = rng.choice([-0.7, 0.7], (25, fit.sample.nobs))
    draws = fit.prepare_refit([0, 1]).refit_weighted(fit.sample.weights * (1 + changes))
    expected = (draws - fit.coefficients).transpose(1, 2, 0)

    def compute_errors(statistic):
        influence = np.concatenate(list(statistic.iter_influence_blocks([0, 1])), axis=2)
        errors = fit.influence_transform @ influence @ changes.T - expected
        return errors.std(axis=2) / expected.std(axis=2)

    columns = [fit.sample.design.names.index(name) for name in ("x", "w", "rank(w)")]
    assert compute_errors(fit)[:, columns].max() < 0.55
    assert compute_errors(fit.second_stage)[:, columns].min() > 0.6


def test_bootstrap_refits_switched_levels():
    data = simulate_endogenous(800)
    data["y"] = np.maximum(data.latent + 1.5 * data.x**2 * data.z2, 0)
    results = build_model(data).fit([0.5, 0.95])
    assert isinstance(results._fit.second_stage, SwitchedFit)
    ratios = results.bootstrap(16, n_jobs=1).bse.loc["w"] / results.bse.loc["w"]
    assert ratios.between(0.4, 2).all()


@settings(max_examples=6)
@given(st.sampled_from([1e-6, 1.0, 1e7]), st.floats(-50, 50), st.sampled_from([-1, 1]))
def test_estimates_are_equivariant(scale, shift, sign):
    data = simulate_endogenous(300, spread=0.3)
    expected = build_model(data).fit(0.6, method="smooth")
    changed = data.assign(w=sign * scale * (data.w + shift), z=(data.z + data.x) / scale, y=-data.y)
    model = sq.CensoredQuantReg.from_formula("y ~ x + [w ~ z]", changed[::-1], limit=0)
    actual = model.fit(0.4, method="smooth")
    tolerance = 0.03 * expected.bse["w"]
    assert -sign * scale * actual.params["w"] == pytest.approx(expected.params["w"], abs=tolerance)
    assert scale * actual.bse["w"] == pytest.approx(expected.bse["w"], abs=tolerance)


def set_first_stage_f(data, f_statistic):
    """Return `data` with about this first-stage F."""
    fit = smf.ols("w ~ x + z", data).fit(cov_type="HC2")
    change = (np.sqrt(f_statistic) * fit.bse["z"] - fit.params["z"]) * data.z
    return data.assign(w=data.w + change, y=np.maximum(data.latent + change, 0))


def test_irrelevant_instrument_is_an_error():
    model = build_model(set_first_stage_f(simulate_endogenous(), 3.5))
    with pytest.raises(sq.IdentificationError, match=r"first-stage F is 3\.50"):
        model.fit([0.4, 0.6])


def test_weak_instrument_widens_only_intervals_that_depend_on_it():
    model = build_model(set_first_stage_f(simulate_endogenous(), 8), "y ~ x + z2 + [w ~ z]")
    with pytest.warns(sq.IdentificationWarning, match="are weak"):
        results = model.fit()
    critical_values = (results.conf_int()[1] - results.params) / results.bse
    df = results.first_stage.fvalue / 4
    assert critical_values["w"] == pytest.approx(stats.t.ppf(0.975, df), rel=0.05)
    assert critical_values["z2"] < 2.3
    effect = results.average_derivative().conf_int().loc["w"]
    np.testing.assert_allclose(effect, results.conf_int().loc["w"], atol=0.05)
    observed = results.average_derivative(scale="observed")
    half_width = observed.conf_int().loc["w", 1] - observed.params["w"]
    assert half_width / observed.bse["w"] == pytest.approx(critical_values["w"], rel=0.05)
