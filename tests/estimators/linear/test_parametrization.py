"""Identification and standard errors under other codings, outliers and unidentified terms."""

import numpy as np
import pandas as pd
import pytest
from linear_helpers import build_censored_frame, compute_max_z, fit_formula
from statsmodels.duration.survfunc import SurvfuncRight

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
GRADES = pd.DataFrame({"tgrade": ["I", "II", "III"]})


@pytest.mark.parametrize("method", ["smooth", "peng-huang"])
@pytest.mark.parametrize(
    "term", ["tgrade", "C(tgrade, Treatment('III'))", "C(tgrade, Sum)", "0 + tgrade"]
)
def test_group_medians_match_kaplan_meier_under_any_coding(gbsg2, term, method):
    model = sq.CensoredQuantReg.from_formula(f"Surv(time, cens) ~ {term}", gbsg2)
    expected = [
        SurvfuncRight(group["time"], group["cens"]).quantile(0.5)
        for _, group in gbsg2.groupby("tgrade")
    ]
    assert np.isnan(expected).tolist() == [True, False, False]
    np.testing.assert_allclose(model.fit(0.5, method=method).predict(GRADES), expected, rtol=0.05)


def test_warning_names_unidentified_reference_category(gbsg2):
    with pytest.warns(sq.IdentificationWarning, match=r"I'?, the reference category of tgrade"):
        fit_formula("Surv(time, cens) ~ tgrade", gbsg2, 0.5)


def test_intercept_is_reported_if_only_reference_group_is_identified(rng):
    arm = rng.integers(2, size=3000)
    data = build_censored_frame(2 * arm + rng.standard_normal(3000), 1.0, arm=arm)
    results = fit_formula("Surv(y, d) ~ arm", data, 0.5)
    assert results.params["Intercept"] == pytest.approx(data["y"][arm == 0].median(), abs=0.02)
    assert np.isnan(results.params["arm"])


@pytest.mark.parametrize("method", ["smooth", "peng-huang"])
@pytest.mark.parametrize("distribution", ["lognormal", "pareto"])
def test_heavy_tailed_covariate_is_identified(distribution, method, rng):
    x = rng.lognormal(0, 3, 2000) if distribution == "lognormal" else rng.pareto(0.5, 2000)
    data = build_censored_frame(0.2 * x + rng.standard_normal(2000), rng.uniform(-1, 4, 2000), x=x)
    results = sq.CensoredQuantReg.from_formula("Surv(y, d) ~ x", data).fit(0.5, method=method)
    assert compute_max_z(results.params, [0, 0.2], results.bse) < 3
    assert results.bse["x"] < 0.05


@pytest.fixture
def outlier_samples(rng):
    """A sample, and the same with one more censored row at x = 9999."""
    x, z, noise = rng.standard_normal((3, 1000))
    data = build_censored_frame(x + noise, rng.uniform(-1, 4, 1000), x=x, z=z)
    outlier = pd.DataFrame({"y": [1.0], "d": [False], "x": [9999.0], "z": [0.0]})
    return data, pd.concat([data, outlier], ignore_index=True)


@pytest.mark.parametrize("method", ["smooth", "peng-huang"])
def test_censored_outlier_changes_no_estimate(outlier_samples, method):
    expected, results = (
        sq.CensoredQuantReg.from_formula("Surv(y, d) ~ x + z", data).fit(0.5, method=method)
        for data in outlier_samples
    )
    assert compute_max_z(results.params, expected.params, expected.bse) < 0.5
    np.testing.assert_allclose(results.bse, expected.bse, rtol=0.2)


def test_lasso_selects_covariate_with_censored_outlier(outlier_samples):
    model = sq.CensoredQuantReg.from_formula("Surv(y, d) ~ x + z", outlier_samples[1])
    assert model.fit_regularized(0.5).params["x"] == pytest.approx(1, abs=0.25)


def test_group_slightly_beyond_limit_is_rarely_reported(rng):
    reported_count = 0
    for _ in range(200):
        is_member = rng.random(1000) < 0.1
        latent = 1.6 * is_member + rng.standard_normal(1000)
        exog = np.c_[np.ones(1000), is_member]
        results = sq.CensoredQuantReg(latent.clip(max=1.5), exog, limit=1.5).fit(0.5)
        reported_count += np.isfinite(np.asarray(results.params)[1])
    assert reported_count < 10


def test_unit_dummies_do_not_inflate_standard_error(rng):
    unit = np.repeat(np.arange(40), 10)
    slopes = []
    standard_errors = []
    for _ in range(40):
        x, noise = rng.standard_normal((2, 400))
        data = {"y": (1 + x + rng.standard_normal(40)[unit] + noise).clip(0), "x": x, "unit": unit}
        results = fit_formula("y ~ x + C(unit)", data, 0.5, side="left", limit=0)
        slopes.append(results.params["x"])
        standard_errors.append(results.bse["x"])
    assert 0.75 < np.median(standard_errors) / np.std(slopes) < 1.4


def test_intervals_cover_with_dominant_weight(rng):
    miss_count = 0
    for _ in range(60):
        x, noise = rng.standard_normal((2, 300))
        weights = np.r_[1000, np.ones(299)]
        results = sq.CensoredQuantReg(x + noise, np.c_[np.ones(300), x], weights=weights).fit(0.5)
        lower, upper = np.asarray(results.conf_int())[0]
        miss_count += lower > 0 or upper < 0
    assert miss_count <= 6


@pytest.mark.parametrize(
    ("row_count", "column_count"), [(3, 2), (4, 2), (8, 5), (20, 13), (60, 51)]
)
def test_exact_fit_with_few_residuals_rarely_rejects_true_null(row_count, column_count, rng):
    rejection_count = 0
    for _ in range(40):
        exog = np.c_[np.ones(row_count), rng.standard_normal((row_count, column_count - 1))]
        model = sq.CensoredQuantReg(rng.standard_normal(row_count), exog)
        rejection_count += np.asarray(model.fit(0.5, method="peng-huang").pvalues)[1] < 0.05
    assert rejection_count <= 8


@pytest.fixture
def censored_group_results(rng):
    """A fit in which every row of group c is at the lower limit."""
    group = rng.choice(["a", "b", "c"], 900)
    x, noise = rng.standard_normal((2, 900))
    data = {"y": (2 + x - 20 * (group == "c") + noise).clip(0), "x": x, "group": group}
    return fit_formula("y ~ x + group", data, 0.5, side="left", limit=0)


def test_observed_quantile_of_fully_censored_group_is_limit(censored_group_results):
    new_data = pd.DataFrame({"x": 0.0, "group": ["a", "c"]})
    assert censored_group_results.predict(new_data).isna().tolist() == [False, True]
    observed = censored_group_results.predict(new_data, scale="observed")
    assert observed.tolist() == [pytest.approx(2, abs=0.25), 0]


def test_additive_component_of_unidentified_term_is_nan(rng):
    x, noise = rng.standard_normal((2, 500))
    is_member = np.arange(500) < 20
    data = build_censored_frame(x + noise, np.where(is_member, x - 6, 3), x=x, group=1 * is_member)
    components = fit_formula("Surv(y, d) ~ x + group", data, 0.5).additive()
    assert components.summary_frame("group")["se"].isna().all()
    assert components.summary_frame("x")["se"].notna().all()


def test_unidentified_spline_does_not_inflate_other_standard_error(rng):
    age = rng.uniform(50, 90, 3000)
    arm = rng.integers(2, size=3000)
    latent = rng.exponential(np.exp((100 - age) / 8) * (1 + arm))
    data = build_censored_frame(latent, rng.uniform(8, 14, 3000), age=age, arm=arm)
    results = fit_formula("Surv(y, d) ~ bs(age, df=4) + arm", data, 0.15)
    assert results.params.isna().any()
    assert 0.5 < results.bse["arm"] / results.bootstrap(100, seed=0).bse["arm"] < 2


def test_divergent_draw_is_excluded(gbsg2):
    fit = fit_formula("Surv(np.log(time), cens) ~ horTh", gbsg2, 0.3)._fit
    draws = fit.solution + np.random.default_rng(0).normal(0, 0.05, (50, 1, 2))
    draws[0, 0, 1] = 100  # beyond every event of the treated group
    fit.prepare_refit([0]).screen_draws(draws)
    assert np.isnan(draws[:, 0, 1]).tolist() == [True] + [False] * 49


@pytest.mark.parametrize("method", ["smooth", "peng-huang", "powell"])
def test_bootstrap_predictions_are_invariant_to_unidentified_reference(method, rng):
    group = rng.choice(["a", "b", "c"], 600)
    data = {"y": (3 + 6 * (group == "a") + rng.standard_normal(600)).clip(max=5), "group": group}
    default, recoded = (
        sq.CensoredQuantReg.from_formula(f"y ~ {term}", data, limit=5)
        .fit(0.5, method=method)
        .bootstrap(50, seed=0)
        .get_prediction(pd.DataFrame({"group": ["b", "c"]}))
        .summary_frame()
        for term in ("group", "C(group, Treatment('b'))")
    )
    assert default.notna().all().all()
    np.testing.assert_allclose(default, recoded, rtol=0.1)


def test_warning_names_unidentified_reference_of_indicator(rng):
    arm = rng.integers(2, size=1000)
    data = build_censored_frame(3 - 3 * arm + rng.standard_normal(1000), 1.5, arm=arm)
    with pytest.warns(sq.IdentificationWarning, match="0, the reference category of arm"):
        fit_formula("Surv(y, d) ~ arm", data, 0.5)


@pytest.mark.parametrize("term", ["tgrade", "C(tgrade, Treatment('II'))", "C(tgrade, Sum)"])
def test_additive_component_omits_unidentified_category_under_any_coding(gbsg2, term):
    results = fit_formula(f"Surv(np.log(time), cens) ~ {term} + pnodes", gbsg2, 0.5)
    frame = results.additive().summary_frame("tgrade")
    components = frame.set_index(frame.columns[0]).iloc[:, 0]
    predictions = results.predict(GRADES.assign(pnodes=5))
    assert np.isnan(components["I"])
    assert components["III"] - components["II"] == pytest.approx(predictions[2] - predictions[1])
    counts = gbsg2["tgrade"].value_counts()[["II", "III"]]
    assert components[["II", "III"]] @ counts == pytest.approx(0, abs=1e-6)
