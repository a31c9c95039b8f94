"""Local quantiles against the paper's formula and known quantile functions; invariances."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import survquant as sq
from survquant.datasets import simulate_wave, wave_quantile
from survquant.estimators.local import points, solver

POINTS = pd.DataFrame({"x1": [-0.6, 0.0, 0.5], "x2": [0.3, -0.5, 0.1]})
few_examples = settings(max_examples=8, deadline=None, derandomize=True)


def build_model(data, terms="x1 + x2", **model_options):
    return sq.LocalCensoredQuantReg.from_formula(f"Surv(y, d) ~ {terms}", data, **model_options)


def tabulate_prediction(results, points=POINTS):
    return results.get_prediction(points).summary_frame()[["predicted", "se"]].to_numpy()


def test_uniform_kernel_fit_matches_equation_7():
    data, q = simulate_wave(250, 0), 0.4
    x, y, event = data[["x1", "x2"]].to_numpy(), data.y.to_numpy(), data.d.to_numpy() == 1
    weights, order = np.zeros(len(y)), np.argsort(y)
    for i in range(len(y)):
        neighbors = order[(np.abs(x[order] - x[i]) <= 0.8).all(axis=1)]
        factors = 1 - 1 / np.arange(len(neighbors), 0, -1)
        censoring_survival = np.cumprod(np.where(event[neighbors], 1, factors))
        survival = np.cumprod(np.where(event[neighbors], factors, 1))
        limit = y[neighbors][
            ((censoring_survival < 0.02) | (survival <= 1 - q - 0.2 + 1e-12)).argmax()
        ]
        left_limit = np.r_[1, censoring_survival][np.searchsorted(y[neighbors], min(y[i], limit))]
        weights[i] = (event[i] or y[i] >= limit) / left_limit
    options = {"kernel": "uniform", "censoring_degree": 0, "censoring_bandwidth": 0.8}
    results = build_model(data).fit(q, method="ipcw", degree=2, bandwidth=[0.6, 0.7], **options)
    actual = np.c_[
        results.predict(POINTS), results.derivative(POINTS), results.derivative(POINTS, order=2)
    ]
    for point, row in zip(POINTS.to_numpy(), actual, strict=True):
        a, b = (x - point).T
        window_weights, identity = weights * (abs(a) <= 0.6) * (abs(b) <= 0.7), np.identity(len(y))
        solution = optimize.linprog(
            np.r_[np.zeros(6), q * window_weights, (1 - q) * window_weights],
            A_eq=np.c_[a**0, a, b, a * a / 2, b * b / 2, a * b, identity, -identity],
            b_eq=y,
            bounds=[(None, None)] * 6 + [(0, None)] * (2 * len(y)),
        )
        np.testing.assert_allclose(row, solution.x[:5], atol=1e-6)


def test_exact_polynomial_is_recovered_with_positive_standard_errors():
    data = simulate_wave(600, 0).eval("y = x1**4 - 2 * x1 * x2 + x2**3").assign(d=1)
    results, (a, b) = build_model(data).fit(degree=4), POINTS.to_numpy().T
    np.testing.assert_allclose(results.predict(POINTS), a**4 - 2 * a * b + b**3, atol=1e-9)
    np.testing.assert_allclose(results.derivative(POINTS).x1, 4 * a**3 - 2 * b, atol=1e-8)
    np.testing.assert_allclose(results.derivative(POINTS, 3), np.c_[24 * a, 6 + 0 * b], atol=1e-6)
    assert (tabulate_prediction(results)[:, 1] > 1e-6).all()


@pytest.mark.parametrize("method", ["martingale", "ipcw"])
def test_standard_errors_match_simulation_and_bootstrap(method):
    fits = [
        build_model(simulate_wave(400, seed)).fit(method=method, span=0.3) for seed in range(100)
    ]
    values, se = np.array([tabulate_prediction(results) for results in fits]).T
    assert np.abs(values.mean(axis=1) - wave_quantile(POINTS.x1, POINTS.x2, 0.5)).max() < 0.05
    np.testing.assert_allclose(se.mean(axis=1), values.std(axis=1), rtol=0.2)
    bootstrap_se = np.mean(
        [tabulate_prediction(results.bootstrap(40))[:, 1] for results in fits[:6]], axis=0
    )
    np.testing.assert_allclose(bootstrap_se, se.mean(axis=1), rtol=0.25)


@pytest.mark.parametrize("groups", [None, "cluster"])
@pytest.mark.parametrize("method", ["martingale", "ipcw"])
def test_pointwise_errors_from_nearby_rows_match_the_joint_estimate(method, groups, monkeypatch):
    data = simulate_wave(1200, 0, covariates=1)
    data = data.assign(arm=np.resize(["a", "b"], 1200), cluster=np.arange(1200) // 3)
    model = sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ x1 + arm", data, groups=groups)
    smoother = model.fit(method=method, span=0.1)._fit.smoothers[0]
    monkeypatch.setattr(points, "_SCORES_PER_BLOCK", 0)
    indices = np.r_[-1, np.arange(0, 1200, 2)]
    for visits_per_row in (4, 40):  # more points than coefficients share a window, and fewer
        row_budget = visits_per_row * len(data)
        fits = points.PointFits.from_points(smoother, smoother.level.covariates.points, row_budget)
        actual = fits.compute_marginal_estimate(indices)
        expected = fits.compute_estimate(indices, None)
        for name in ("value", "se", "df"):
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-8)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
def test_frequency_weights_equal_repeated_rows():
    data = simulate_wave(200, 0).assign(count=np.arange(200) % 3)
    actual = build_model(data, freq_weights="count").fit()
    expected = build_model(data.loc[data.index.repeat(data["count"])]).fit()
    np.testing.assert_array_equal(tabulate_prediction(actual), tabulate_prediction(expected))
    np.testing.assert_array_equal(
        actual.average_derivative().bse, expected.average_derivative().bse
    )
    pd.testing.assert_series_equal(actual.predict(), expected.predict().groupby(level=0).first())


def test_bootstrap_reuses_the_compiled_signature_of_the_fit():
    build_model(simulate_wave(200, 0)).fit().bootstrap(4).average_derivative()
    assert len(solver.fit_windows.signatures) == 1


def test_derivative_intervals_cover_the_true_slope():
    prediction = build_model(simulate_wave(3000, 0)).fit().get_prediction(POINTS, derivative="x2")
    assert (np.abs(prediction.predicted - (0.5 + 0.6 * POINTS.x2)) < 3 * prediction.se).all()
    assert (prediction.se < 0.4).all()


def test_each_category_has_separate_slopes():
    data = simulate_wave(3000, 0, covariates=1).assign(arm=np.resize(["a", "b"], 3000), d=1)
    data["y"] = (
        np.where(data.arm == "a", 1, -1) * data.x1
        + data.sample(frac=1, random_state=0).y.values / 9
    )
    for terms in ("x1 + arm", "0 + x1 + arm", "x1 + C(arm, Sum)"):
        slopes = build_model(data, terms).fit().derivative({"x1": 0.2, "arm": ["a", "b"]})
        np.testing.assert_allclose(slopes.x1, [1, -1], atol=0.15)


@few_examples
@given(st.integers(0, 999), st.floats(-6, 6))
def test_fit_is_equivariant_to_units_row_order_and_weight_scale(seed, power):
    data, scale = simulate_wave(300, seed).assign(w=np.resize([1, 2.5], 300)), 10**power
    data["y"] = data.y.round(1)

    def convert_units(rows):
        return rows.assign(x1=rows.x1 * scale + 3 * scale, x2=rows.x2 / scale)

    converted = (
        convert_units(data).assign(y=data.y * scale, w=data.w * 7).sample(frac=1, random_state=seed)
    )
    expected = tabulate_prediction(build_model(data, weights="w").fit(0.4))
    actual = (
        tabulate_prediction(build_model(converted, weights="w").fit(0.4), convert_units(POINTS))
        / scale
    )
    np.testing.assert_allclose(actual[:, 0], expected[:, 0], rtol=1e-6)
    np.testing.assert_allclose(actual[:, 1], expected[:, 1], rtol=0.02)


@few_examples
@given(st.integers(0, 999))
def test_left_censoring_is_reflected_right_censoring(seed):
    data = simulate_wave(300, seed)
    right, left = (
        build_model(data).fit(0.3),
        build_model(data.assign(y=-data.y), side="left").fit(0.7),
    )
    np.testing.assert_allclose(tabulate_prediction(left), tabulate_prediction(right) * [-1, 1])
    np.testing.assert_allclose(left.derivative(POINTS), -right.derivative(POINTS))


@pytest.mark.parametrize("seed", range(8))
def test_weights_equal_repeated_rows_in_clusters(seed):
    data = simulate_wave(400, seed).assign(w=np.resize([1, 3], 400), row=np.arange(400))
    options = {"degree": 1, "bandwidth": 0.6, "censoring_bandwidth": 0.9}
    weighted = tabulate_prediction(build_model(data, weights="w").fit(**options))
    repeated = tabulate_prediction(
        build_model(data.loc[data.index.repeat(data.w)], groups="row").fit(**options)
    )
    np.testing.assert_allclose(repeated[:, 0], weighted[:, 0], rtol=1e-7)
    np.testing.assert_allclose(repeated[:, 1], weighted[:, 1], rtol=0.35)


def test_array_input_matches_formula_input():
    data = simulate_wave(300, 0)
    x = np.c_[np.ones(300), data.x1, data.x2]
    for exog in (x, x[:, 1:]):
        results = sq.LocalCensoredQuantReg(data.y.to_numpy(), exog, data.d.to_numpy()).fit()
        predicted = results.predict(POINTS.to_numpy())
        assert isinstance(predicted, np.ndarray)
        np.testing.assert_allclose(predicted, build_model(data).fit().predict(POINTS))


def test_shared_window_error_is_below_the_standard_error():
    data = simulate_wave(20_000, 0)
    results, points = build_model(data).fit(), data.head(60)
    exact = tabulate_prediction(results, points)
    differences = (results.predict(data).head(60) - exact[:, 0]) / exact[:, 1]
    assert 0 < np.sqrt(np.mean(differences**2)) < 0.3


def test_several_levels_equal_rearranged_single_fits():
    data, levels = simulate_wave(300, 0), [0.5, 0.3, 0.49, 0.51]
    results = build_model(data).fit(q=levels)
    by_level = np.array([tabulate_prediction(build_model(data).fit(q)) for q in sorted(levels)])
    np.testing.assert_allclose(results.predict(POINTS), np.sort(by_level[..., 0].T))
    np.testing.assert_allclose(tabulate_prediction(results)[:, 1], by_level[..., 1].T.ravel())
    np.testing.assert_allclose(tabulate_prediction(results.at(0.49)), by_level[1])
    assert results.derivative(POINTS)[0.3].equals(results.at(0.3).derivative(POINTS))
    assert results.get_prediction(POINTS).conf_band().index[1] == (0, 0.49)


@pytest.mark.parametrize("row_count", [400, 3000])  # leave-one-out, and ten folds
def test_cross_validated_span_decreases_with_curvature(row_count):
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, row_count), rng.standard_normal(row_count)
    linear, oscillating = (
        sq.LocalCensoredQuantReg(y, x) for y in (x + noise, np.sin(25 * x) + noise / 9)
    )
    fixed_span = linear.fit(method="ipcw").span
    assert oscillating.fit(span="cv").span < fixed_span < linear.fit(span="cv").span


def test_cross_validation_omits_whole_clusters():
    copies = pd.concat([simulate_wave(100, 0).assign(row=range(100), d=1)] * 6)
    by_row = build_model(copies, "x1").fit(span="cv").span
    assert by_row < build_model(copies, "x1", groups="row").fit(span="cv").span


def test_bootstrap_is_reproducible_across_worker_counts_and_saving(tmp_path):
    results = (
        build_model(simulate_wave(300, 0)).fit().bootstrap(30, multiplier="pairs", seed=3, n_jobs=1)
    )
    results.save(tmp_path / "fit")
    np.testing.assert_array_equal(
        tabulate_prediction(sq.load(tmp_path / "fit")), tabulate_prediction(results)
    )
    np.testing.assert_array_equal(
        tabulate_prediction(results.bootstrap(30, multiplier="pairs", seed=3)),
        tabulate_prediction(results),
    )
    assert (
        tabulate_prediction(results.bootstrap(30, multiplier="pairs"))[:, 1]
        != tabulate_prediction(results)[:, 1]
    ).all()
    assert pickle.dumps(results).count(b"survquant") == 1  # survquant.storage.restore


def test_tied_outcomes_have_positive_standard_errors():
    data = simulate_wave(800, 0).assign(y=lambda d: d.y.round())
    values, se = tabulate_prediction(build_model(data).fit(0.25)).T
    assert np.isfinite(values).all() and (se > 0.02).all()


def test_extreme_level_has_wider_windows():
    rng = np.random.default_rng(0)
    results = sq.LocalCensoredQuantReg(rng.standard_normal(3000), rng.random(3000)).fit(
        q=[0.5, 0.99], method="ipcw"
    )
    assert results.span[0.99] > 1.5 * results.span[0.5]
    assert results.predict([0.5])[0, 1] == pytest.approx(special.ndtri(0.99), abs=0.4)


def test_original_scale_inverts_predictions_and_rejects_effects(gbsg2):
    model = sq.LocalCensoredQuantReg.from_formula("Surv(np.log(time), cens) ~ age", gbsg2)
    results = model.fit([0.1, 0.2])
    new_data = {"age": [45, 60]}
    expected = np.exp(results.predict(new_data))
    np.testing.assert_allclose(results.predict(new_data, scale="original"), expected)
    intervals = results.get_prediction(new_data, scale="original").conf_int()
    np.testing.assert_allclose(intervals, np.exp(results.get_prediction(new_data).conf_int()))
    for method in (results.average_derivative, results.additive):
        with pytest.raises(ValueError, match="does not support the local model"):
            method(scale="original")
