"""The default fit of intervals and two limits, through the public interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from interval_helpers import (
    LEVELS,
    build_model,
    censor_outcomes,
    compute_true_coefficients,
    find_bounds,
    simulate_outcomes,
)

import survquant as sq

for_all_kinds = pytest.mark.parametrize(
    "kind", ["visits", "mixed", "current status", "grid", "limits"]
)


def fit_bounds(exog, bounds, levels=LEVELS, **options):
    return sq.CensoredQuantReg(bounds[0], exog, upper=bounds[1]).fit(levels, **options)


@for_all_kinds
def test_estimates_match_the_truth(kind):
    results = build_model(kind, *simulate_outcomes(3000)).fit(LEVELS)
    assert set(results.method) == {"self-consistent"}
    errors = results.params - compute_true_coefficients(LEVELS)
    assert (np.abs(errors) < 3.5 * results.bse).all(axis=None)
    assert (results.bse < 0.15).all(axis=None)


@for_all_kinds
def test_estimates_are_equivariant_and_independent_of_other_levels(kind, rng):
    exog, outcomes = simulate_outcomes(300)
    expected = build_model(kind, exog, outcomes).fit(0.4)
    reflected = build_model(kind, exog, outcomes, scale=-1e4).fit(0.6)
    np.testing.assert_allclose(reflected.params / -1e4, expected.params, atol=1e-7)
    np.testing.assert_allclose(reflected.bse / 1e4, expected.bse, rtol=1e-6)
    assert reflected.linearity_pvalue == pytest.approx(expected.linearity_pvalue, rel=1e-4)
    transform = rng.standard_normal((3, 3))
    transformed = build_model(kind, exog @ transform, outcomes).fit([0.3, 0.4, 0.55]).at(0.4)
    np.testing.assert_allclose(transform @ transformed.params, expected.params, atol=1e-7)


@pytest.mark.parametrize("kind", ["mixed", "current status", "limits"])
def test_influence_predicts_a_weighted_refit(kind, rng):
    results = build_model(kind, *simulate_outcomes()).fit(0.5, tol=1e-5)
    changes = 0.3 * rng.uniform(-1, 1, (12, 600))
    predicted = changes @ results._inference.estimate_by_unit(0).covariance_factor
    refit = pickle.loads(pickle.dumps(results._fit.prepare_refit([0])))
    actual = refit.refit_weighted(1 + changes)[:, 0] - results.params
    assert np.linalg.norm(predicted - actual) < 0.35 * np.linalg.norm(actual)


def test_weights_and_clusters_match_repeated_rows(rng):
    exog, outcomes = simulate_outcomes()
    lower, upper = censor_outcomes("visits", outcomes)
    counts = rng.integers(1, 4, 600)
    rows = np.repeat(range(600), counts)
    weighted = sq.CensoredQuantReg(lower, exog, upper=upper, weights=counts).fit(0.5)
    repeated = sq.CensoredQuantReg(lower[rows], exog[rows], upper=upper[rows], groups=rows).fit(0.5)
    assert (np.abs(weighted.params - repeated.params) < 0.4 * weighted.bse).all()
    np.testing.assert_allclose(weighted.bse, repeated.bse, rtol=0.3)


def test_right_censored_sample_agrees_with_the_smoothed_process(rng):
    exog, outcomes = simulate_outcomes()
    times = rng.uniform(-1, 4, 600)
    model = sq.CensoredQuantReg(np.minimum(outcomes, times), exog, outcomes <= times)
    expected = model.fit(LEVELS, method="smooth")
    actual = model.fit(LEVELS, method="self-consistent")
    assert (np.abs(actual.params - expected.params) < 0.3 * expected.bse).all(axis=None)


def test_whole_weeks_are_interpolated_and_noted(rng):
    group = np.arange(4000) % 2
    weeks = np.floor(rng.exponential(4 + 2 * group))
    results = fit_bounds(np.c_[np.ones(4000), group], (weeks, weeks + 1), 0.5)
    assert (np.abs(results.params - np.log(2) * np.array([4, 2])) < 3 * results.bse).all()
    assert "whole steps of 1." in " ".join(results.summary().notes)


@pytest.mark.parametrize(("kind", "has_note"), [("brackets", True), ("visits", False)])
def test_only_common_cut_points_are_noted(kind, has_note):
    exog, outcomes = simulate_outcomes(300)
    brackets = find_bounds(outcomes, np.array([-2, -1, 0, 0.5, 2]))
    bounds = brackets if kind == "brackets" else censor_outcomes(kind, outcomes)
    notes = " ".join(fit_bounds(exog, bounds, 0.5).summary().notes)
    assert ("share 5 cut points" in notes) == has_note
    assert "whole steps" not in notes


def test_code_for_an_open_bound_has_no_effect():
    exog, outcomes = simulate_outcomes(300)
    bounds = censor_outcomes("current status", outcomes)
    expected = fit_bounds(exog, bounds, 0.5).params
    np.testing.assert_allclose(fit_bounds(exog, bounds.clip(-9999, 9999), 0.5).params, expected)


def test_outlying_censored_row_has_little_effect():
    exog, outcomes = simulate_outcomes()
    expected = build_model("visits", exog, outcomes).fit(0.5)
    exog[0, 1] = outcomes[0] = 1e4
    actual = build_model("visits", exog, outcomes).fit(0.5)
    assert (np.abs(actual.params - expected.params) < expected.bse).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_level_beyond_the_visits_is_not_identified(sign, rng):
    exog, outcomes = simulate_outcomes()
    bounds = find_bounds(sign * (outcomes - exog[:, 1]), sign * rng.uniform(-2, 0, (600, 3)))
    with pytest.warns(sq.IdentificationWarning, match="too few observations bound it"):
        results = fit_bounds(exog, bounds, [0.5 - 0.3 * sign, 0.5 + 0.4 * sign])
    assert results.params.isna().sum().tolist() == [0, 3][::sign]


@pytest.mark.parametrize("group_bounds", [(4, np.inf), (-np.inf, -4), (-1, 1)])
def test_group_with_equal_intervals_is_not_identified(group_bounds):
    exog, outcomes = simulate_outcomes()
    outcomes -= exog[:, 1]
    bounds = np.where(exog[:, 2], np.c_[list(group_bounds)], censor_outcomes("visits", outcomes))
    with pytest.warns(sq.IdentificationWarning, match="Not identified.*x2"):
        results = fit_bounds(exog, bounds, 0.5)
    assert np.isnan(results.params).tolist() == [False, False, True]


def test_cut_point_that_is_a_covariate_is_an_error():
    exog, outcomes = simulate_outcomes(100)
    with pytest.raises(sq.IdentificationError, match="same cut point"):
        fit_bounds(exog, find_bounds(outcomes, exog[:, [1]]))


def test_unconverged_fit_is_nan_with_its_reason():
    model = build_model("visits", *simulate_outcomes(200))
    with pytest.warns(sq.IdentificationWarning, match="did not converge"):
        results = model.fit([0.4, 0.5], maxiter=1, tol=1e-9)
    assert results.params.isna().all(axis=None)
    assert not results.converged


def test_point_mass_between_the_limits_is_exact_without_inference():
    exog, outcomes = simulate_outcomes()
    model = sq.CensoredQuantReg(np.round(outcomes / 2).clip(-2, 2), exog[:, [0, 2]], limit=(-2, 2))
    with pytest.warns(sq.IdentificationWarning, match="point mass"):
        results = model.fit(0.5)
    np.testing.assert_allclose(results.params, 0, atol=1e-9)
    assert np.isnan(results.bse).all()


def test_residuals_of_rows_outside_the_quantile_are_indicators():
    exog, outcomes = simulate_outcomes(300)
    lower, upper = censor_outcomes("grid", outcomes)
    results = fit_bounds(exog, (lower, upper), [0.4])
    residuals = results.resid_martingale[:, 0]
    fitted = results.predict()[:, 0]
    np.testing.assert_allclose(residuals[upper < fitted], 0.6)
    np.testing.assert_allclose(residuals[lower > fitted], -0.4)
    assert len(results.plot(naive=True).axes) == 2


@pytest.mark.parametrize(("kind", "curvature"), [("visits", 0), ("limits", 0.6)])
def test_saved_results_keep_their_values(kind, curvature, tmp_path):
    results = build_model(kind, *simulate_outcomes(800, curvature=curvature)).fit([0.45, 0.5])
    results.save(tmp_path / "results.pkl")
    loaded = sq.load(tmp_path / "results.pkl")
    assert type(loaded._fit) is type(results._fit)
    expected = results.bootstrap(3, n_jobs=1).draws
    np.testing.assert_allclose(loaded.bootstrap(3, n_jobs=1).draws, expected)
    loaded.remove_data()
    detached = pickle.loads(pickle.dumps(loaded))
    assert str(detached.summary()) == str(results.summary())
    pd.testing.assert_frame_equal(detached.conf_band("x1"), results.conf_band("x1"), atol=1e-5)


@pytest.mark.parametrize("method", ["smooth", "single-level", "peng-huang", "powell"])
def test_other_methods_are_errors(method):
    with pytest.raises(ValueError, match=f"{method}.* does not support interval censoring"):
        build_model("visits", *simulate_outcomes(50)).fit(method=method)


def test_options_of_the_process_and_the_lasso_are_errors():
    model = build_model("limits", *simulate_outcomes(50))
    with pytest.raises(ValueError, match="bandwidth does not apply to interval censoring or two"):
        model.fit(bandwidth=0.1)
    with pytest.raises(ValueError, match="does not support two limits"):
        model.fit_regularized()


def test_level_without_rows_known_to_be_beyond_it_is_not_identified():
    model = build_model("current status", *simulate_outcomes())
    with pytest.warns(sq.IdentificationWarning, match="0.01, 0.99 .* too few rows are known"):
        results = model.fit([0.01, 0.25, 0.99])
    assert np.isnan(results.params).all(axis=0).tolist() == [True, False, True]


def test_level_beyond_the_outer_nodes_is_identified_by_exact_rows():
    results = build_model("mixed", *simulate_outcomes(3000)).fit([0.01, 0.99])
    assert results._fit.nodes.levels[0] > 0.01
    errors = results.params - compute_true_coefficients([0.01, 0.99])
    assert (np.abs(errors) < 3 * results.bse).all(axis=None)


@pytest.mark.parametrize("kind", ["visits", "limits"])
def test_summary_labels_extrapolation_by_the_bounds(kind):
    model = build_model(kind, *simulate_outcomes())
    for results in (model.fit(0.5), model.fit([0.4, 0.5]), model.fit(0.5).average_derivative()):
        text = str(results.summary())
        assert "Fitted outside bounds" in text
        assert "last event" not in text
