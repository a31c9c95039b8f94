"""Ties and point masses in the outcome."""

import numpy as np
import pandas as pd
import pytest
from linear_helpers import build_censored_frame, fit_formula
from scipy import special
from statsmodels.duration.survfunc import SurvfuncRight

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")


@pytest.mark.parametrize(("level", "min_coverage"), [(0.05, 0.75), (0.1, 0.85)])
def test_gap_after_point_mass_does_not_bias_estimate(level, min_coverage, rng):
    expected = 6 + 0.5 * special.ndtri((level - 0.04) / 0.96)
    is_covered = []
    for _ in range(60):
        arm = rng.integers(2, size=2000)
        log_time = np.where(rng.random(2000) < 0.04, 0, rng.normal(6, 0.5, 2000))
        data = build_censored_frame(log_time, rng.uniform(5, 9, 2000), arm=arm)
        results = fit_formula("Surv(y, d) ~ arm", data, level)
        lower, upper = results.conf_int().loc["Intercept"]
        is_covered += [lower < expected < upper] if np.isfinite(lower) else []
    assert len(is_covered) > 30
    assert np.mean(is_covered) > min_coverage


def test_groups_at_same_point_mass_have_no_difference(rng):
    group = rng.choice(["a", "b", "c"], 3000)
    zero_probability = pd.Series(group).map({"a": 0.6, "b": 0.9, "c": 0.0})
    y = rng.lognormal(size=3000) * (rng.random(3000) > zero_probability)
    results = fit_formula("y ~ group", {"y": y, "group": group}, 0.5)
    assert results.params["group[T.b]"] == pytest.approx(0, abs=1e-9)
    assert np.isnan(results.pvalues["group[T.b]"])


@pytest.mark.parametrize("method", ["smooth", "peng-huang"])
def test_point_mass_in_subgroup_keeps_other_standard_errors(method, rng):
    is_member = rng.random(3000) < 0.05
    arm = rng.integers(2, size=3000) * ~is_member
    y = np.where(is_member & (rng.random(3000) < 0.8), 0, 3 + arm + rng.standard_normal(3000))
    data = pd.DataFrame({"y": y, "arm": arm, "member": 1 * is_member})
    results = sq.CensoredQuantReg.from_formula("y ~ arm + member", data).fit(0.5, method=method)
    expected = sq.CensoredQuantReg.from_formula("y ~ arm", data[~is_member]).fit(0.5, method=method)
    assert np.isnan(results.bse["member"])
    assert results.bse["arm"] == pytest.approx(expected.bse["arm"], rel=0.15)


def test_binned_residuals_of_panel_have_no_spurious_gap():
    # Fully censored units have residuals in the first bins of the histogram.
    unit = np.repeat(np.arange(50), 10)
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x, noise = rng.standard_normal((2, 500))
        data = {"y": (x + 2 * rng.standard_normal(50)[unit] + noise).clip(0), "x": x, "unit": unit}
        results = fit_formula("y ~ x + C(unit)", data, 0.5, side="left", limit=0)
        assert results.bandwidth > 1e-3


def test_kaplan_meier_ties_outcomes_that_differ_by_rounding_error(rng):
    data = build_censored_frame(rng.integers(1, 9, 400) / 10, rng.integers(1, 12, 400) / 10)
    entry_age = rng.uniform(40, 80, 400).round(1)
    perturbed = data.assign(y=entry_age + data["y"] - entry_age)
    assert perturbed["y"].nunique() > data["y"].nunique()
    times = [0.35, 0.55, 0.75]
    results = sq.ConditionalKaplanMeier.from_formula("Surv(y, d) ~ 1", perturbed).fit()
    curve = SurvfuncRight(data["y"], data["d"])
    expected = curve.surv_prob[np.searchsorted(curve.surv_times, times) - 1]
    np.testing.assert_allclose(results.predict_survival(None, times).iloc[0], expected)


@pytest.mark.parametrize("method", ["smooth", "peng-huang"])
def test_quantile_that_crosses_point_mass_has_standard_errors(method):
    formula = "hours ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"
    model = sq.CensoredQuantReg.from_formula(formula, sq.datasets.load("mroz"))
    results = model.fit(0.5, method=method)
    np.testing.assert_allclose(results.bse, results.bootstrap(200, seed=0).bse, rtol=0.35)


@pytest.mark.parametrize("method", ["smooth", "peng-huang"])
def test_point_mass_in_one_group_does_not_shrink_other_standard_errors(method):
    standard_errors = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        group = np.repeat(["a", "b", "c"], 700)
        y = np.where((group == "a") & (rng.random(2100) < 0.5), 3, rng.normal(3, 1, 2100))
        model = sq.CensoredQuantReg.from_formula("y ~ 0 + group", {"y": y, "group": group})
        standard_errors.append(model.fit(0.5, method=method).bse["group[b]"])
    assert np.median(standard_errors) == pytest.approx(np.sqrt(np.pi / 2 / 700), rel=0.15)


def test_sloped_quantile_on_coarse_lattice_has_standard_errors(rng):
    exog = np.c_[np.ones(600), rng.standard_normal((600, 3))]
    latent = exog @ [-4, 3, 2, 2] + 8 * rng.standard_normal(600)
    values = np.array([0, 1, 2, 3, 7, 12])
    y = values[np.searchsorted((values[1:] + values[:-1]) / 2, latent)]
    results = sq.CensoredQuantReg(y, exog, side="left", limit=0).fit(0.9)
    assert np.isfinite(results.bse).all()
