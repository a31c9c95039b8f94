"""The penalized process at a fixed alpha: optimality, invariances and identification."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_helpers import build_model, compute_max_z, get_diagnostic_levels, get_diagnostic_terms
from scipy import stats
from statsmodels.tools.sm_exceptions import ConvergenceWarning

import survquant as sq
from survquant.core.diagnostics import Code

GRID = np.arange(2, 13) / 20
PENALTIES = st.sampled_from(["lasso", "scad", "mcp"])
SAMPLE = sq.datasets.simulate_linear(150, 40, seed=1, nonzero=3)


def fit_penalized(endog, exog, status, q=(0.3, 0.5), weights=None, side="right", **options):
    model = sq.CensoredQuantReg(endog, exog, status, weights=weights, side=side)
    return model.fit_regularized(q, **{"alpha": 0.06, "tol": 1e-5} | options)


def estimate_params(*arguments, **options):
    return np.asarray(fit_penalized(*arguments, **options).params)


def iter_gradients(sample, exog, coefficients, bandwidth, rule, weights):
    """Yield each level's gradient for the standardized columns, from the estimating equations."""
    weights = weights / weights.sum()
    is_constant = np.ptp(exog, axis=0) == 0
    centered = exog - (weights @ exog) * ~is_constant * is_constant.any()
    standardized = centered / np.sqrt(weights @ centered**2)
    hazard = 0.0
    at_risk = 1.0
    previous_level = 0.0
    for level, params in zip(GRID, coefficients.T, strict=True):
        indicators = stats.norm.cdf((exog @ params - sample.endog) / bandwidth)
        if rule == "left":
            increment = np.log((1 - previous_level) / (1 - level)) if previous_level else level
            hazard = hazard + at_risk * increment
        else:
            increment = (level - previous_level) / (2 - level - previous_level)
            hazard = hazard + (at_risk + 1 - indicators) * increment
        at_risk = 1 - indicators
        previous_level = level
        yield (weights * (sample.status * indicators - hazard)) @ standardized


@pytest.mark.parametrize("rule", ["left", "trapezoid"])
@pytest.mark.parametrize(("first_column", "unpenalized"), [(0, [0]), (0, [0, 7, 9]), (1, [])])
def test_lasso_satisfies_optimality_conditions(sparse_sample, rng, rule, first_column, unpenalized):
    column_count = 301 - first_column
    exog = sparse_sample.exog[:, first_column:] * rng.lognormal(0, 2, column_count)
    exog += rng.normal(size=column_count)
    weights = rng.uniform(0.3, 2, 200)
    options = {"grid": GRID, "rule": rule, "bandwidth": 0.3, "unpenalized": unpenalized}
    path = estimate_params(
        sparse_sample.endog, exog, sparse_sample.status, GRID, weights, **options
    )
    assert 4 <= np.count_nonzero(path[:, -1]) < 60
    assert path[unpenalized].all()
    gradients = iter_gradients(sparse_sample, exog, path, 0.3, rule, weights)
    for level, params, gradient in zip(GRID, path.T, gradients, strict=True):
        lambdas = np.full(column_count, 0.06 * (1 + np.log(0.9 / (1 - level))))
        lambdas[unpenalized] = 0
        is_active = params != 0
        expected = -lambdas * np.sign(params)
        np.testing.assert_allclose(gradient[is_active], expected[is_active], atol=1e-5)
        assert (np.abs(gradient) <= lambdas + 1e-5).all()


@pytest.mark.parametrize("penalty", ["scad", "mcp"])
def test_concave_penalty_matches_oracle_estimator(sparse_sample, penalty):
    endog, exog, status = sparse_sample.endog, sparse_sample.exog, sparse_sample.status
    options = {"grid": GRID, "bandwidth": 0.3}
    oracle = sq.CensoredQuantReg(endog, exog[:, :5], status).fit([0.3, 0.5], **options)
    params = estimate_params(endog, exog, status, penalty=penalty, alpha=0.1, **options)
    assert not params[5:].any()
    assert compute_max_z(params[:5], oracle.params, oracle.bse) < 0.5


def test_negligible_alpha_matches_unpenalized_fit():
    sample = sq.datasets.simulate_linear(500, 4)
    options = {"q": GRID, "grid": GRID, "bandwidth": 0.3}
    expected = build_model(sample).fit(**options)
    params = estimate_params(sample.endog, sample.exog, sample.status, alpha=1e-7, **options)
    assert compute_max_z(params, expected.params, expected.bse) < 0.02


@given(PENALTIES, st.floats(-6, 6), st.integers(0, 99))
def test_fit_is_equivariant_to_scale_offset_and_row_order(penalty, exponent, seed):
    rng = np.random.default_rng(seed)
    endog_scale = 10.0**exponent
    rows = rng.permutation(150)
    exog_scales = rng.lognormal(0, 3, 41) * rng.choice([-1, 1], 41)
    exog = (SAMPLE.exog + np.r_[0, rng.normal(0, 100, 40)]) * exog_scales
    endog = endog_scale * (SAMPLE.endog + 1000)
    transformed = estimate_params(endog[rows], exog[rows], SAMPLE.status[rows], penalty=penalty)
    actual = transformed * exog_scales[:, None] / endog_scale
    expected = estimate_params(SAMPLE.endog, SAMPLE.exog, SAMPLE.status, penalty=penalty)
    np.testing.assert_allclose(actual[1:], expected[1:], atol=2e-3)


@given(PENALTIES, st.sampled_from([0.05, 0.3, 0.42, 0.6]))
def test_left_censoring_is_reflection_of_right_censoring(penalty, q):
    left = estimate_params(
        -SAMPLE.endog, SAMPLE.exog, SAMPLE.status, 1 - q, side="left", penalty=penalty
    )
    right = estimate_params(SAMPLE.endog, SAMPLE.exog, SAMPLE.status, q, penalty=penalty)
    np.testing.assert_allclose(left, -right, atol=1e-9)


@given(st.integers(0, 99))
def test_integer_weights_match_repeated_rows(seed):
    data = SAMPLE.endog, SAMPLE.exog, SAMPLE.status
    counts = np.random.default_rng(seed).integers(1, 4, 150)
    options = {"grid": GRID, "bandwidth": 0.3}
    weighted = estimate_params(*data, weights=counts * 1e-3, **options)
    repeated = estimate_params(*(array.repeat(counts, axis=0) for array in data), **options)
    np.testing.assert_allclose(weighted, repeated, atol=1e-3)


@given(PENALTIES, st.sampled_from([0.07, 0.1, 0.22, 0.5]))
def test_estimate_is_independent_of_other_requested_levels(penalty, q):
    levels = sorted([q, 0.06, 0.33, 0.6])
    joint = estimate_params(SAMPLE.endog, SAMPLE.exog, SAMPLE.status, levels, penalty=penalty)
    single = estimate_params(SAMPLE.endog, SAMPLE.exog, SAMPLE.status, q, penalty=penalty)
    np.testing.assert_allclose(joint[:, levels.index(q)], single, atol=1e-9)


@pytest.mark.parametrize("penalty", ["lasso", "mcp"])
def test_constant_and_duplicate_columns_are_zero_and_listed_in_summary(sparse_sample, penalty):
    exog = sparse_sample.exog
    redundant = np.c_[np.zeros(200), np.full(200, 0.1), exog[:, 1], 5 - 3 * exog[:, 2]]
    options = {"alpha": 0.07, "penalty": penalty}
    model = sq.CensoredQuantReg(sparse_sample.endog, np.c_[exog, redundant], sparse_sample.status)
    results = model.fit_regularized(**options)
    assert not results.params[301:].any()
    expected = build_model(sparse_sample).fit_regularized(**options).params
    np.testing.assert_allclose(results.params[:301], expected, atol=5e-3)
    notes = " ".join(results.summary().notes)
    assert "x301, x302." in notes
    assert "x303 (of x1), x304 (of x2)" in notes


@pytest.mark.filterwarnings("ignore:(At .*)?Based on fewer")
def test_fit_recovers_coefficients_at_extreme_levels_and_under_heavy_censoring(rng):
    exog = np.c_[np.ones(600), rng.normal(size=(600, 200))]
    latent = exog[:, 1:4].sum(axis=1) + rng.normal(size=600)
    params = estimate_params(latent, exog, None, [0.02, 0.97], penalty="scad", alpha=0.07)
    np.testing.assert_allclose(params[1:4], 1, atol=0.35)
    model = sq.CensoredQuantReg(np.minimum(latent, -1.7), exog, limit=-1.7)
    with pytest.warns(sq.IdentificationWarning):
        results = model.fit_regularized(0.1, penalty="scad", alpha=0.05)
    assert get_diagnostic_levels(results, Code.EXTRAPOLATION) == [0.1]
    np.testing.assert_allclose(results.params[1:4], 1, atol=0.35)


def test_concave_penalty_recovers_coefficients_at_first_node():
    sample = sq.datasets.simulate_linear(800, 1000, heteroscedastic=True, nonzero=10)
    data = sample.endog[:400], sample.exog[:400], sample.status[:400]
    params = estimate_params(*data, 0.1, penalty="mcp", alpha=0.077)
    np.testing.assert_allclose(params[1:], sample.truth(0.1)[1:], atol=0.4)


@pytest.mark.parametrize("is_reference", [False, True])
def test_group_without_events_is_nan_and_other_coefficients_are_reported(rng, is_reference):
    exog = np.c_[np.ones(400), rng.normal(size=(400, 50))]
    in_group = rng.random(400) < 0.15
    latent = exog[:, 1] + rng.normal(size=400) + 100 * in_group
    exog[:, 2] = in_group != is_reference
    censoring = rng.normal(2, 1, 400)
    endog = np.minimum(latent, censoring)
    with pytest.warns(sq.IdentificationWarning):
        results = fit_penalized(endog, exog, latent < censoring, 0.5, penalty="mcp")
    assert "x2" in get_diagnostic_terms(results, Code.TERMS_NOT_IDENTIFIED)
    assert np.flatnonzero(np.isnan(results.params)).tolist() == ([0, 2] if is_reference else [2])
    assert results.params[1] == pytest.approx(1, abs=0.2)


def test_unidentified_level_raises_for_scalar_q_and_is_nan_for_sequence(rng):
    exog = np.c_[np.ones(300), rng.normal(size=(300, 400))]
    model = sq.CensoredQuantReg(np.minimum(rng.normal(size=300), 0), exog, limit=0)
    with pytest.raises(sq.IdentificationError, match=r"Identified levels: about 0.01 to 0.[45]"):
        model.fit_regularized(0.7)
    with pytest.warns(sq.IdentificationWarning):
        results = model.fit_regularized([0.25, 0.7, 0.9])
    assert get_diagnostic_levels(results, Code.LEVEL_NOT_IDENTIFIED) == [0.7, 0.9]
    assert results.params.isna().mean().tolist() == [0, 1, 1]
    assert results.converged
    assert results.params.iloc[0, 0] == pytest.approx(-0.67, abs=0.2)
    assert results.at(0.7).selected == []
    assert results.predict().shape == (300, 3)


def test_point_mass_warns(rng):
    endog = np.where(rng.random(150) < 0.6, 0, rng.lognormal(size=150))
    with pytest.warns(
        sq.IdentificationWarning, match=r"q=0\.3, 0\.5, the quantile lies at a point"
    ):
        results = fit_penalized(endog, SAMPLE.exog, None, alpha=0.2)
    assert get_diagnostic_levels(results, Code.PENALIZED_POINT_MASS) == [0.3, 0.5]


def test_fit_recovers_coefficients_of_noiseless_outcome():
    params = estimate_params(SAMPLE.exog @ SAMPLE.location, SAMPLE.exog, None, 0.5)
    np.testing.assert_allclose(params, SAMPLE.location, atol=1e-3)


def test_nonconvergence_warns_and_appears_in_summary(sparse_sample):
    with pytest.warns(ConvergenceWarning):
        results = build_model(sparse_sample).fit_regularized(alpha=0.06, maxiter=2)
    assert not results.converged
    assert results.summary().left["Converged"] == "False"


def test_wide_frame_has_bounded_peak_memory_and_wide_formula_matches_arrays():
    sample = sq.datasets.simulate_linear(150, 20_000, nonzero=2)
    frame = pd.DataFrame(sample.exog).add_prefix("g")
    model = sq.CensoredQuantReg(sample.endog, frame, sample.status)
    with pytest.raises(ValueError, match="fit_regularized"):
        model.fit()
    tracemalloc.start()
    selected = model.fit_regularized(alpha=0.1).selected
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {"g1", "g2"} <= set(selected)
    assert peak_bytes < 3 * sample.exog.nbytes
    formula = "Surv(y, d) ~ " + " + ".join(frame.columns[1:2001])
    data = frame.iloc[:, :2001].copy().assign(y=sample.endog, d=sample.status)
    results = sq.CensoredQuantReg.from_formula(formula, data).fit_regularized(alpha=0.1)
    expected = estimate_params(sample.endog, sample.exog[:, :2001], sample.status, 0.5, alpha=0.1)
    np.testing.assert_allclose(results.params, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"alpha": 0}, "For no penalty, use fit"),
        ({"alpha": "aic"}, "alpha must be"),
        ({"alpha": [0.1, np.nan]}, "alpha must be"),
        ({"alpha": True}, "alpha must be"),
        ({"alpha": 1e-4}, "too small"),
        ({"alpha": [1e-4, 1e-5]}, "Use larger values"),
        ({"penalty": "ridge"}, "penalty must be one of"),
        ({"criterion": "aic"}, "criterion must be one of"),
        ({"unpenalized": "age"}, "no term 'age'"),
        ({"unpenalized": 301}, "index 301"),
        ({"unpenalized": np.ones(301, bool)}, "not a mask"),
        ({"unpenalized": range(250)}, "List fewer terms"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 201}, "exceeds the 200 rows"),
        ({"q": 1.5}, "between 0 and 1"),
    ],
)
def test_invalid_option_error_names_cause(sparse_sample, options, pattern):
    with pytest.raises(ValueError, match=pattern):
        build_model(sparse_sample).fit_regularized(**options)


def test_invalid_data_error_names_cause():
    with pytest.raises(ValueError, match="no events"):
        fit_penalized(SAMPLE.endog, SAMPLE.exog, np.zeros(150))
    exog = np.c_[SAMPLE.exog, SAMPLE.exog[:, 1]]
    with pytest.raises(ValueError, match="x41 is collinear with x1"):
        fit_penalized(SAMPLE.endog, exog, None, unpenalized=["x1", "x41"])
