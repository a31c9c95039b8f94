"""Average derivatives and additive components of local fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import survquant as sq
from survquant.datasets import simulate_single_index, simulate_wave
from survquant.smoothing.interpolation import Interpolation

GRID = np.linspace(-0.8, 0.8, 5)


def fit_local(data, terms="x1 + x2", q=0.5, model_options=None, **options):
    formula = f"Surv(y, d) ~ {terms}"
    return sq.LocalCensoredQuantReg.from_formula(formula, data, **model_options or {}).fit(
        q, **options
    )


@pytest.fixture(scope="module")
def data():
    return simulate_wave(400, 0).assign(arm=np.resize(["a", "b"], 400), w=np.resize([1, 2, 4], 400))


def test_average_derivative_is_the_mean_of_row_derivatives_and_contrasts(data):
    data = data.assign(d=1)  # every row is identified, and has its own window
    results = fit_local(data, "x1 + x2 + arm", model_options={"weights": "w"}, degree=1, span=0.6)
    rows = results.derivative(data)
    rows["arm[T.b]"] = results.predict(data.assign(arm="b")) - results.predict(data.assign(arm="a"))
    effect = results.average_derivative()
    assert list(effect.params.index) == list(rows)
    np.testing.assert_allclose(effect.params, np.average(rows, axis=0, weights=data.w))
    is_inside = data.x1 <= 0.2
    regional = results.average_derivative(region={"x1": (None, 0.2)}).params
    np.testing.assert_allclose(
        regional, np.average(rows[is_inside], axis=0, weights=data.w[is_inside])
    )


def test_leave_one_out_matches_equation_8():
    data, options = simulate_wave(40, 0).assign(d=1), {"degree": 1, "bandwidth": 1.5}
    data = pd.concat([data, data.head(2).assign(x1=[-1, 1])], ignore_index=True)
    slopes = [
        fit_local(data.drop(i), "x1", **options).derivative(data.loc[[i]]).x1[i] for i in range(40)
    ]
    region = {"x1": (-0.999, 0.999)}
    effect = fit_local(data, "x1", **options).average_derivative(leave_one_out=True, region=region)
    assert effect.params.x1 == pytest.approx(np.mean(slopes))


def test_noiseless_standard_error_is_that_of_a_sample_mean():
    data = simulate_wave(500, 0).eval("y = x1**2 + x1 * x2").assign(d=1)
    results, slopes = fit_local(data), 2 * data.x1 + data.x2
    effect = results.average_derivative()
    assert effect.params.x1 == pytest.approx(slopes.mean())
    assert effect.bse.x1 == pytest.approx(slopes.sem(), rel=0.02)
    assert results.bootstrap(150).average_derivative().bse.x1 == pytest.approx(
        slopes.sem(), rel=0.15
    )


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
def test_standard_errors_match_simulation():
    fits = [fit_local(simulate_wave(300, seed)) for seed in range(60)]
    slopes = pd.concat(results.average_derivative(degree=2).summary_frame() for results in fits)
    curves = pd.concat(results.additive({"x1": GRID}).summary_frame("x1") for results in fits)
    for frame, value in ((slopes, "estimate"), (curves, "component")):
        groups = frame.groupby(level=0)
        np.testing.assert_allclose(groups.se.mean(), groups[value].std(), rtol=0.25)
    expected = np.sin(np.pi * GRID) / 2
    np.testing.assert_allclose(curves.groupby(level=0).component.mean(), expected, atol=0.07)


def test_count_covariate_uses_differences_at_its_boundaries():
    rng = np.random.default_rng(0)
    x = rng.choice([0, 1, 2, 3], 600, p=[0.6, 0.2, 0.1, 0.1])
    results = sq.LocalCensoredQuantReg(x**2.0, x).fit()
    assert results.average_derivative().params[0] == pytest.approx(np.mean(2 * x.clip(0.5, 2.5)))
    assert results.average_derivative(degree=2).params[0] == pytest.approx(np.mean(2 * x))


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
def test_single_index_is_the_normalized_average_derivative():
    fits = [fit_local(simulate_single_index(300, 2, seed), "x1 + x2 + x3") for seed in range(60)]
    indices = [results.single_index() for results in fits]
    slopes = fits[0].average_derivative(degree=1).params
    np.testing.assert_allclose(indices[0].params, slopes / np.linalg.norm(slopes))
    directions = np.array([index.params for index in indices])
    np.testing.assert_allclose(directions.mean(axis=0), np.array([-1, 0, 1]) / 2**0.5, atol=0.05)
    se = np.mean([index.bse for index in indices], axis=0)
    np.testing.assert_allclose(se, directions.std(axis=0), rtol=0.3)
    draws = fits[0].bootstrap(10).single_index().draws
    np.testing.assert_allclose(np.linalg.norm(draws, axis=1), 1)


def test_unidentified_rows_are_reported_unless_region_excludes_them():
    data = simulate_wave(1500, 0, covariates=1, follow_up=2.4)
    results = fit_local(data, "x1", q=0.7)
    with pytest.warns(
        sq.IdentificationWarning, match="average excludes.*identified_rows"
    ) as caught:
        summary = results.average_derivative().summary()
    assert len(caught) == 1 and 25 < float(summary.left["Not identified"][:-1]) < 60
    assert "rows with x1 from" in str(
        results.average_derivative(region={"x1": (-1, -0.2)}).summary()
    )
    with pytest.warns(sq.IdentificationWarning, match="component of x1 is NaN"):
        curve = results.additive({"x1": [-0.5, 0.5]}).summary_frame("x1")
    assert curve.component.isna().tolist() == [False, True]


@pytest.mark.parametrize("method", ["average_derivative", "additive", "single_index"])
def test_unidentified_level_raises_alone_and_is_nan_among_several(method):
    data = simulate_wave(800, 0, follow_up=1.6)
    with pytest.raises(sq.IdentificationError, match="Levels up to"):
        getattr(fit_local(data, q=0.95), method)()
    with pytest.warns(sq.IdentificationWarning, match="q=0.95") as caught:
        effect = getattr(fit_local(data, q=[0.1, 0.95]), method)()
    se_counts = effect.summary_frame().groupby("q").se.count()
    assert (
        len(caught) == 1
        and se_counts[0.1] > 0 == se_counts[0.95]
        and "0.95" in str(effect.summary())
    )


def test_components_are_centered_marginal_integrals():
    data = simulate_wave(2000, 0).assign(arm=np.resize([0, 0, 1], 2000), d=1)
    data = data.assign(x2=data.x2 + 1).eval("y = x1**2 + x1 * x2 + 2 * arm")
    additive = fit_local(data, "x1 + x2 + arm").additive({"x1": GRID})
    profile = data.x1**2 + data.x1 * data.x2.mean()
    expected = GRID**2 + GRID * data.x2.mean() - profile.mean()
    np.testing.assert_allclose(additive.summary_frame("x1").component, expected, atol=0.03)
    categories = additive.summary_frame("arm")
    np.testing.assert_allclose(
        categories.component, 2 * (categories.x - data.arm.mean()), atol=1e-8
    )
    assert additive.constant == pytest.approx(data.y.mean())
    assert additive.predict().mean() == pytest.approx(additive.constant)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
def test_components_with_strongly_correlated_covariates():
    rng = np.random.default_rng(0)
    x1, other, noise = rng.standard_normal((3, 3000))
    data = pd.DataFrame({"x1": x1, "x2": 0.9 * x1 + 0.436 * other, "d": 1})
    additive = fit_local(data.assign(y=np.sin(x1) + np.cos(data.x2) + noise / 5)).additive(
        {"x1": 2 * GRID}
    )
    curve = additive.summary_frame("x1")
    np.testing.assert_allclose(curve.component, np.sin(2 * GRID) - np.sin(x1).mean(), atol=0.12)
    assert curve.se.max() < 0.06


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(-4, 4))
def test_effects_are_equivariant_to_units_reflection_and_row_order(seed, power):
    data, scale = simulate_wave(250, seed), 10**power
    other = data.assign(y=-3 * data.y, x1=data.x1 * scale).sample(frac=1, random_state=seed)
    base, transformed = (
        fit_local(data, q=0.4),
        fit_local(other, q=0.6, model_options={"side": "left"}),
    )
    expected, actual = base.average_derivative(), transformed.average_derivative()
    np.testing.assert_allclose(actual.params * [scale, 1], -3 * expected.params, rtol=1e-6)
    np.testing.assert_allclose(actual.bse * [scale, 1], 3 * expected.bse, rtol=1e-3)
    expected = base.additive({"x1": GRID}).summary_frame("x1")
    actual = transformed.additive({"x1": GRID * scale}).summary_frame("x1")
    np.testing.assert_allclose(
        actual[["component", "se"]], expected[["component", "se"]] * [-3, 3], 1e-3
    )


def test_several_levels_bootstrap_plots_and_saving(data, tmp_path):
    results = fit_local(data, "x1 + x2 + arm", q=[0.3, 0.5])
    slopes, additive = results.average_derivative(), results.additive()
    np.testing.assert_allclose(slopes.params[0.3], results.at(0.3).average_derivative().params)
    assert slopes.test_zero("x2").pvalue < 0.1 < slopes.test_constant("x2").pvalue
    assert (np.diff(additive.predict(data.head())) >= 0).all()
    assert len(slopes.plot().axes) == len(additive.plot().axes) == 3
    assert len(additive.at(0.5).plot("x1").axes) == 1
    bootstrap_frame = results.at(0.5).bootstrap(25).additive().summary_frame()
    assert 0.7 < (bootstrap_frame.se / additive.at(0.5).summary_frame().se).median() < 1.4
    for effect in (slopes, additive, additive.at(0.5)):
        effect.save(tmp_path / "effect")
        assert str(sq.load(tmp_path / "effect").summary()) == str(effect.summary())
    assert sq.load(tmp_path / "effect").predict(data).equals(effect.predict(data))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda results: results.average_derivative(region={"arm": (0, 1)}), "region must map"),
        (lambda results: results.average_derivative(region={"x1": 0.5}), "region must map"),
        (lambda results: results.average_derivative(region={"x1": (5, 6)}), "No row"),
        (lambda results: results.average_derivative(degree=0), "degree must"),
        (lambda results: results.single_index(), "two or more"),
        (
            lambda results: results.additive(at={"x9": GRID}),
            "'x9', which is not one of the continuous covariates: x1",
        ),
        (lambda results: results.additive(at=GRID), "at must map"),
        (lambda results: results.additive().summary_frame("x9"), "no term 'x9'"),
    ],
)
def test_invalid_options_raise_value_error(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(fit_local(data, "x1 + arm"))


def test_interpolation_is_exact_for_cubics_and_stops_at_unknown_knots():
    knots, x = np.array([0, 1, 2.5, 3, 4, 6, 7, 9.0]), np.array([-1, -0.2, 1.7, 4, 5, 8])
    curve = Interpolation(knots, knots != 6)(x) @ knots**3
    np.testing.assert_allclose(curve, [np.nan, -0.008, 1.7**3, 64, np.nan, (7**3 + 9**3) / 2])
