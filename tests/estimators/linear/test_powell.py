"""Powell's estimator, against vertex enumeration, asymptotic variances and true coefficients."""

import pickle
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_helpers import get_diagnostic_levels, get_diagnostic_terms
from scipy import stats

import survquant as sq
from survquant.core.diagnostics import Code

TEN_EXAMPLES = settings(max_examples=10, deadline=None, derandomize=True)
SEEDS = st.integers(0, 10_000)
MROZ_FORMULA = "hours ~ nwifeinc + educ + exper + expersq + age + kidslt6 + kidsge6"
TRUE_PARAMS = np.array([0.5, 1, -0.5])


def simulate_tobit(seed, row_count=300):
    """Return endog, which is left-censored at zero, and exog."""
    rng = np.random.default_rng(seed)
    exog = np.c_[np.ones(row_count), rng.standard_normal((row_count, 2))]
    return np.maximum(exog @ TRUE_PARAMS + rng.standard_normal(row_count), 0), exog


def fit_powell(endog, exog, q=0.5, side="left", limit=0, **options):
    model = sq.CensoredQuantReg(endog, exog, side=side, limit=limit, **options)
    return model.fit(q, method="powell")


def build_mroz_model():
    data = sq.datasets.load("mroz")
    return sq.CensoredQuantReg.from_formula(MROZ_FORMULA, data, side="left", limit=0)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@pytest.mark.parametrize("seed", range(12))
def test_fit_attains_minimum_loss_over_all_vertices(seed):
    rng = np.random.default_rng(seed)
    row_count = 45
    q = (0.3, 0.5)[seed % 2]
    exog = np.c_[np.ones(row_count), rng.standard_normal((row_count, 2))]
    weights = rng.uniform(0.5, 2, row_count)
    limit = rng.normal(1.5, 0.5 * (seed % 3), row_count)
    endog = np.minimum(exog @ TRUE_PARAMS + rng.standard_normal(row_count), limit)

    def compute_loss(params):
        residuals = endog - np.minimum(params @ exog.T, limit)
        return (residuals * (q - (residuals < 0))) @ weights

    rows = np.array(list(combinations(range(row_count), 3)))
    vertices = np.linalg.solve(exog[rows], endog[rows][..., None])[..., 0]
    results = fit_powell(endog, exog, q, "right", limit, weights=weights)
    assert compute_loss(results.params) == pytest.approx(compute_loss(vertices).min(), rel=1e-10)


def test_standard_errors_match_asymptotic_formula():
    endog, exog = simulate_tobit(0, 40_000)
    q = 0.6
    true_params = TRUE_PARAMS + np.r_[stats.norm.ppf(q), 0, 0]
    informative_rows = exog[exog @ true_params > 0]
    variance = q * (1 - q) / stats.norm.pdf(stats.norm.ppf(q)) ** 2
    expected = np.sqrt(variance * np.diag(np.linalg.inv(informative_rows.T @ informative_rows)))
    results = fit_powell(endog, exog, q)
    np.testing.assert_allclose(results.bse, expected, rtol=0.12)
    assert np.abs((results.params - true_params) / expected).max() < 3


def test_fit_requires_linearity_only_at_requested_level():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 20_000)
    noise = rng.standard_normal(20_000)
    endog = np.maximum(0.5 + x + noise * np.where(noise > 0, 0.2 + x**2, 1), 0)
    results = fit_powell(endog, np.c_[np.ones(20_000), x])
    assert np.abs((results.params - [0.5, 1]) / results.bse).max() < 3


@TEN_EXAMPLES
@given(SEEDS, st.sampled_from([1e-6, 365.25, 1e8]))
def test_fit_is_equivariant_to_scale_row_order_and_side(seed, endog_scale):
    endog, exog = simulate_tobit(seed)
    expected = fit_powell(endog, exog, 0.6)
    order = np.random.default_rng(seed).permutation(len(endog))
    exog_scales = np.array([1, 1e4, 1e-3])
    actual = fit_powell(
        endog_scale * (3 - endog[order]), (exog * exog_scales)[order], 0.4, "right", 3 * endog_scale
    )
    inverse_scales = exog_scales / endog_scale
    params = [3, 0, 0] - actual.params * inverse_scales
    np.testing.assert_allclose(params, expected.params, atol=1e-8)
    np.testing.assert_allclose(actual.bse * inverse_scales, expected.bse, rtol=1e-2)


@TEN_EXAMPLES
@given(SEEDS)
def test_integer_weights_match_repeated_rows(seed):
    data = simulate_tobit(seed)
    counts = np.random.default_rng(seed).integers(1, 4, 300)
    repeated = fit_powell(*(array.repeat(counts, axis=0) for array in data), 0.7)
    weighted = fit_powell(*data, 0.7, weights=7 * counts)
    np.testing.assert_allclose(weighted.params, repeated.params, atol=1e-8)


def test_duplicate_rows_within_clusters_preserve_standard_errors():
    data = simulate_tobit(0, 600)
    duplicated = fit_powell(
        *(array.repeat(3, axis=0) for array in data), groups=np.arange(600).repeat(3)
    )
    np.testing.assert_allclose(duplicated.bse, fit_powell(*data).bse, rtol=0.25)


def test_multi_level_fit_matches_single_level_fit_and_has_joint_inference():
    data = simulate_tobit(0, 1000)
    joint = fit_powell(*data, [0.4, 0.6, 0.8])
    single = fit_powell(*data, 0.6)
    np.testing.assert_allclose(joint.at(0.6).params, single.params)
    np.testing.assert_allclose(joint.at(0.6).bse, single.bse, rtol=1e-4)
    assert joint.test_constant("const").pvalue < 0.001 < joint.test_constant("x1").pvalue


def test_bootstrap_matches_analytic_standard_errors_and_round_trips(tmp_path):
    results = fit_powell(*simulate_tobit(0, 1000), [0.5, 0.75])
    bootstrapped = results.bootstrap(200)
    assert 0.75 < np.median(bootstrapped.bse / results.bse) < 1.25
    np.testing.assert_array_equal(bootstrapped.draws, results.bootstrap(200, n_jobs=1).draws)
    bootstrapped.save(tmp_path / "fit")
    assert str(sq.load(tmp_path / "fit").summary()) == str(bootstrapped.summary())
    assert b"linear.powell" not in (tmp_path / "fit").read_bytes()


def test_draw_is_nan_for_group_whose_events_have_zero_weight():
    endog, exog = simulate_tobit(0)
    in_group = np.arange(300) < 30
    weights = np.array([np.ones(300), ~(in_group & (endog > 0))])
    results = fit_powell(endog, np.c_[exog, in_group], 0.6)
    refit = pickle.loads(pickle.dumps(results._fit.prepare_refit([0])))
    draws = refit.refit_weighted(weights)[:, 0]
    np.testing.assert_allclose(draws[0], results.params)
    assert np.isnan(draws[1]).tolist() == [False, False, False, True]


@pytest.mark.parametrize("q", [0.05, 0.1])
def test_mroz_is_not_identified_at_low_levels(q):
    with pytest.raises(sq.IdentificationError, match=r"Identified levels: about 0\.2"):
        build_mroz_model().fit(q, method="powell")


def test_unidentified_level_is_nan_in_multi_level_fit():
    with pytest.warns(sq.IdentificationWarning):
        results = build_mroz_model().fit([0.1, 0.25, 0.75], method="powell")
    assert get_diagnostic_levels(results, Code.LEVEL_NOT_IDENTIFIED) == [0.1]
    assert results.params[0.1].isna().all()
    assert results.params.index[results.params[0.25].isna()].tolist() == ["kidslt6"]
    assert results.bse[0.75].notna().all()


def test_spurious_minimum_at_unidentified_level_raises():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        exog = np.c_[np.ones(400), rng.standard_normal((400, 3))]
        with pytest.raises(sq.IdentificationError):
            fit_powell(np.maximum(rng.normal(-0.5, 1, 400), 0), exog)


@pytest.mark.parametrize("has_interaction", [False, True])
def test_fully_censored_group_does_not_affect_other_coefficients(has_interaction):
    endog, exog = simulate_tobit(0, 600)
    in_group = np.arange(600) < 20
    group_columns = np.c_[in_group, in_group * exog[:, 1]][:, : 1 + has_interaction]
    with pytest.warns(sq.IdentificationWarning):
        results = fit_powell(endog * ~in_group, np.c_[exog, group_columns], 0.7)
    assert "x3" in get_diagnostic_terms(results, Code.TERMS_NOT_IDENTIFIED)
    assert np.isnan(results.params[3:]).all()
    np.testing.assert_allclose(results.params[:3], fit_powell(endog[20:], exog[20:], 0.7).params)


def test_missing_limit_error_names_alternative_methods():
    endog, exog = simulate_tobit(0)
    with pytest.raises(ValueError, match=r'limit=.*"smooth" or "peng-huang"'):
        sq.CensoredQuantReg(endog, exog, endog > 0, side="left").fit(method="powell")


@pytest.mark.parametrize("option", [{"bandwidth": 0.1}, {"grid": [0.1, 0.5]}, {"rule": "left"}])
def test_process_options_are_rejected(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} does not apply"):
        build_mroz_model().fit(method="powell", **option)


def test_plot_fit_raises_without_martingale_residuals():
    with pytest.raises(ValueError, match="peng-huang"):
        fit_powell(*simulate_tobit(0)).plot_fit()
