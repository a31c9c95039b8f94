"""Peng and Huang's estimator, against linear programs, Kaplan-Meier and true coefficients."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from exact_reference import solve_exact
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_helpers import get_diagnostic_levels, get_diagnostic_terms
from scipy import optimize, stats

import survquant as sq
from survquant.core.diagnostics import Code
from survquant.estimators.linear.process.fit import ProcessFit
from survquant.inference.analytic import AnalyticInference
from survquant.solvers.estimating_equation import solve_estimating_equation
from survquant.solvers.exact import UNBOUNDED

TEN_EXAMPLES = settings(max_examples=10, deadline=None, derandomize=True)
SEEDS = st.integers(0, 10_000)
GRID = np.arange(1, 11) / 20


def simulate_data(seed, row_count=200):
    """Return endog, exog and status."""
    rng = np.random.default_rng(seed)
    exog = np.c_[np.ones(row_count), rng.standard_normal((row_count, 2))]
    latent = exog @ [0, 1, -1] + rng.standard_normal(row_count)
    censoring = rng.normal(1.5, 2, row_count)
    return np.minimum(latent, censoring), exog, latent <= censoring


def fit_peng_huang(*data, q=0.4, grid=None, rule=None, **options):
    return sq.CensoredQuantReg(*data, **options).fit(q, method="peng-huang", grid=grid, rule=rule)


def solve_linear_program(endog, exog, slope, target):
    """Return the root of ``sum x (slope F - target)``, and the indicators F, from the dual."""
    solution = optimize.linprog(
        slope * endog, A_eq=exog.T * slope, b_eq=exog.T @ target, bounds=(0, 1)
    )
    return solution.eqlin.marginals, solution.x


@pytest.mark.parametrize("rule", ["left", "trapezoid"])
def test_each_level_solves_its_linear_program(rule):
    endog, exog, status = simulate_data(0)
    weights = np.random.default_rng(1).uniform(0.5, 2, 200)
    hazard = 0.0
    at_risk = 1.0
    expected = []
    for previous, level in zip(np.r_[0, GRID], GRID, strict=False):
        implicit_hazard = (level - previous) / (2 - level - previous) if rule == "trapezoid" else 0
        hazard = hazard + at_risk * (implicit_hazard or np.log((1 - previous) / (1 - level)))
        params, indicators = solve_linear_program(
            endog, exog, weights * (status + implicit_hazard), weights * (hazard + implicit_hazard)
        )
        at_risk = np.where(status + implicit_hazard > 0, 1 - indicators, endog >= exog @ params)
        hazard = hazard + implicit_hazard * at_risk
        expected.append(params)
    results = fit_peng_huang(endog, exog, status, q=GRID, grid=GRID, rule=rule, weights=weights)
    np.testing.assert_allclose(np.asarray(results.params).T, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
def test_intercept_only_fit_matches_kaplan_meier_with_ties():
    rng = np.random.default_rng(0)
    latent, censoring = np.ceil(rng.exponential([[8], [10]], (2, 500)))
    endog = np.minimum(latent, censoring)
    status = latent <= censoring
    cdf = stats.ecdf(stats.CensoredData.right_censored(endog, ~status)).cdf
    midpoints = (cdf.probabilities[:8] + cdf.probabilities[1:9]) / 2
    results = fit_peng_huang(endog, np.ones((500, 1)), status, q=midpoints)
    np.testing.assert_allclose(np.asarray(results.params)[0], cdf.quantiles[1:9])


@pytest.mark.parametrize("data_kind", ["continuous", "tied", "rare group"])
def test_row_screening_matches_full_solution(data_kind):
    endog, exog, status = simulate_data(0, 20_000)
    if data_kind == "tied":
        endog = endog.round()
        exog = exog.round()
    elif data_kind == "rare group":
        exog[:, 2] = np.arange(len(endog)) % 1000 == 1
    columns = np.ascontiguousarray(exog.T)
    slope = 1.0 * status
    vertex = np.zeros(3)
    for level in (0.101, 0.111, 0.412):
        target = level * exog.sum(axis=0)
        vertex = solve_estimating_equation(columns, endog, slope, target, vertex)
        expected = solve_exact(exog, endog, 0, weights=slope, linear_term=-target)
        np.testing.assert_allclose(vertex.coefficients, expected.coefficients, atol=1e-9)
        np.testing.assert_allclose(columns @ vertex.dual, -target, atol=1e-6)
    vertex = solve_estimating_equation(columns, endog, slope, exog.sum(axis=0), vertex)
    assert vertex.status == UNBOUNDED


def test_large_sample_uses_trapezoid_rule_and_recovers_true_coefficients():
    results = fit_peng_huang(*simulate_data(0, 30_000), q=0.7)
    assert "trapezoid" in str(results.summary())
    assert np.abs((results.params - [stats.norm.ppf(0.7), 1, -1]) / results.bse).max() < 3


@TEN_EXAMPLES
@given(SEEDS, st.sampled_from([1e-6, 365.25, 1e8]))
def test_fit_is_equivariant_to_scale_row_order_and_side(seed, endog_scale):
    endog, exog, status = simulate_data(seed)
    expected = fit_peng_huang(endog, exog, status)
    order = np.random.default_rng(seed).permutation(len(endog))
    exog_scales = np.array([1, 1e4, 1e-3])
    actual = fit_peng_huang(
        -endog_scale * endog[order], (exog * exog_scales)[order], status[order], q=0.6, side="left"
    )
    inverse_scales = exog_scales / endog_scale
    np.testing.assert_allclose(-actual.params * inverse_scales, expected.params, atol=1e-8)
    np.testing.assert_allclose(actual.bse * inverse_scales, expected.bse, rtol=1e-2)


@TEN_EXAMPLES
@given(SEEDS)
def test_integer_weights_match_repeated_rows(seed):
    data = simulate_data(seed)
    counts = np.random.default_rng(seed).integers(1, 4, 200)
    repeated = fit_peng_huang(*(array.repeat(counts, axis=0) for array in data))
    weighted = fit_peng_huang(*data, weights=7 * counts)
    np.testing.assert_allclose(weighted.params, repeated.params, atol=1e-8)


def test_estimate_is_independent_of_other_requested_levels():
    single = fit_peng_huang(*simulate_data(0), q=0.4)
    joint = fit_peng_huang(*simulate_data(0), q=[0.1234, 0.4, 0.6]).at(0.4)
    np.testing.assert_allclose(single.params, joint.params)
    np.testing.assert_allclose(single.bse, joint.bse, rtol=1e-5)


def test_coarse_grid_standard_errors_match_fine_grid(monkeypatch):
    results = fit_peng_huang(*simulate_data(0, 2000), q=[0.25, 0.6])
    coarse_se = np.asarray(results.bse).T
    assert len(results._fit._influence.steps) < 20
    monkeypatch.setattr(ProcessFit, "build_coarse_influence", ProcessFit.build_influence)
    fine_fit = replace(results._fit)  # a copy without the cached influence
    assert len(fine_fit._influence.steps) >= 300
    fine_se = [estimate.se for estimate in AnalyticInference(fine_fit).estimates]
    np.testing.assert_allclose(coarse_se, fine_se, rtol=0.03)


def test_bootstrap_draw_matches_weighted_fit():
    data = simulate_data(0)
    weights = np.random.default_rng(0).integers(0, 3, (2, 200)).astype(float)
    refit = pickle.loads(pickle.dumps(fit_peng_huang(*data)._fit.prepare_refit([0])))
    expected = [fit_peng_huang(*data, weights=row_weights).params for row_weights in weights]
    np.testing.assert_allclose(refit.refit_weighted(weights)[:, 0], expected)


def test_bootstrap_matches_analytic_standard_errors_and_round_trips(tmp_path):
    results = fit_peng_huang(*simulate_data(0, 600), q=[0.3, 0.5], grid=np.arange(1, 51) / 100)
    bootstrapped = results.bootstrap(100)
    assert 0.8 < np.median(bootstrapped.bse / results.bse) < 1.25
    bootstrapped.save(tmp_path / "fit")
    assert str(sq.load(tmp_path / "fit").summary()) == str(bootstrapped.summary())
    assert b"peng_huang" not in (tmp_path / "fit").read_bytes()


def test_duplicate_rows_within_clusters_preserve_standard_errors():
    data = simulate_data(0, 500)
    duplicated = fit_peng_huang(
        *(array.repeat(3, axis=0) for array in data), groups=np.arange(500).repeat(3)
    )
    np.testing.assert_allclose(duplicated.bse, fit_peng_huang(*data).bse, rtol=0.25)


def test_plot_fit_detects_omitted_quadratic_term():
    endog, exog, status = simulate_data(0, 1000)
    figure = fit_peng_huang(endog + exog[:, 1] ** 2, exog, status, q=[0.2, 0.4]).plot_fit("x1")
    assert max(np.abs(line.get_ydata()).max() for line in figure.axes[0].lines) > 6


def test_estimate_at_point_mass_is_exact_and_has_no_inference():
    rng = np.random.default_rng(0)
    arm = rng.integers(0, 2, 3000)
    weeks = np.ceil(rng.exponential(2.5 + 1.5 * arm))
    censoring = np.ceil(rng.exponential(20, 3000))
    data = np.minimum(weeks, censoring), np.c_[np.ones(3000), arm], weeks <= censoring
    with pytest.warns(sq.IdentificationWarning, match="point mass"):
        results = fit_peng_huang(*data, q=[0.1, 0.3])
    assert get_diagnostic_levels(results, Code.POINT_MASS) == [0.1, 0.3]
    assert not get_diagnostic_levels(results, Code.SMOOTHED_POINT_MASS)
    assert results.at(0.1).params[1] == 0  # the quantile is one week in both arms
    np.testing.assert_allclose(results.at(0.3).params, [1, 1])  # a different point mass in each arm
    assert np.isnan(np.asarray(results.pvalues)).all()


@pytest.mark.parametrize("rule", ["left", "trapezoid"])
@pytest.mark.parametrize("event_count", [0, 2])
def test_unidentified_group_does_not_affect_other_coefficients(event_count, rule):
    endog, exog, status = simulate_data(0, 600)
    in_group = np.arange(600) < 20
    status[:20] = np.arange(20) < event_count
    endog[:20] = np.where(status[:20], -6, 0)
    data = pd.DataFrame(
        {"y": endog, "d": status, "x1": exog[:, 1], "x2": exog[:, 2], "group": 1 * in_group}
    )
    model = sq.CensoredQuantReg.from_formula("Surv(y, d) ~ x1 + x2 + group", data)
    with pytest.warns(sq.IdentificationWarning):
        results = model.fit(0.5, method="peng-huang", rule=rule)
    assert get_diagnostic_terms(results, Code.TERMS_NOT_IDENTIFIED) == ["group"]
    expected = fit_peng_huang(endog[20:], exog[20:], status[20:], q=0.5, rule=rule)
    assert np.isnan(results.params["group"])
    assert np.abs((results.params.iloc[:3] - expected.params) / expected.bse).max() < 0.7


def test_unidentified_group_does_not_bias_slope_of_heavy_tailed_covariate():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.5, 1000)
    in_group = np.arange(1000) < 20
    endog = np.where(in_group, 4, np.minimum(x + rng.standard_normal(1000), 4))
    with pytest.warns(sq.IdentificationWarning):
        results = fit_peng_huang(endog, np.c_[np.ones(1000), x, in_group], q=0.5, limit=4)
    assert get_diagnostic_terms(results, Code.TERMS_NOT_IDENTIFIED) == ["x2"]
    assert results.params[1] == pytest.approx(1, abs=0.15)


def test_level_beyond_follow_up_raises():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        exog = np.c_[np.ones(1000), rng.standard_normal((1000, 3))]
        with pytest.raises(sq.IdentificationError, match="Identified levels: about"):
            fit_peng_huang(np.minimum(rng.standard_normal(1000), 0), exog, q=0.6, limit=0)


@pytest.mark.parametrize(
    "option", [{"bandwidth": 0.1}, {"kernel": "logistic"}, {"tol": 1e-6}, {"maxiter": 5}]
)
def test_smoothing_options_are_rejected(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} does not apply.*'smooth'"):
        sq.CensoredQuantReg(*simulate_data(0)).fit(method="peng-huang", **option)
