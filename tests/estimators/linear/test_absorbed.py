"""Absorbed fixed effects, against indicator columns, finite differences and known slopes."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import survquant as sq
from survquant.solvers.kernels import KERNELS

FORMULA = "Surv(y, event) ~ x + other"


def make_panel(unit_count=80, period_count=6, *, spread=0.0, censoring_mean=1.5, seed=0):
    """The slope of x at level q is 1 + spread * ndtri(q), and that of `other` is zero."""
    rng = np.random.default_rng(seed)
    unit, period = np.divmod(np.arange(unit_count * period_count), period_count)
    effect = rng.normal(size=unit_count)[unit]
    shock, other, noise, censoring_noise = rng.normal(size=(4, len(unit)))
    x = 3 * special.ndtr(0.5 * effect + shock) - 1.5
    latent = effect + x + (1 + spread * x) * noise
    censoring = censoring_mean + censoring_noise
    columns = {"unit": unit, "period": period, "x": x, "other": other}
    return pd.DataFrame(columns | {"y": np.minimum(latent, censoring), "event": latent < censoring})


def build_model(data, formula=FORMULA, **options):
    return sq.CensoredQuantReg.from_formula(formula, data, absorb="unit", **options)


@pytest.mark.parametrize("kernel", KERNELS)
def test_smooth_method_solves_the_equations_of_indicator_columns(kernel):
    data = make_panel(8, 30, censoring_mean=3.0)
    data["weight"] = 1 + data.period % 3
    options = {"method": "smooth", "bandwidth": 0.5, "grid": [0.1, 0.2, 0.3], "kernel": kernel}
    expected = sq.CensoredQuantReg.from_formula(FORMULA + " + C(unit)", data, weights="weight")
    expected = expected.fit(0.35, tol=1e-5, **options)
    actual = build_model(data, weights="weight").fit(0.35, tol=1e-5, **options)
    np.testing.assert_allclose(actual.params, expected.params[["x", "other"]], atol=1e-3)
    np.testing.assert_allclose(actual.predict(data), expected.predict(data), atol=3e-3)


def test_influence_is_the_derivative_with_respect_to_unit_weights():
    data = make_panel(40, 5, spread=0.3, censoring_mean=0.7)
    fit = build_model(data).fit([0.3, 0.6], bandwidth=0.6, tol=1e-7)._fit
    assert not fit.effects.is_identified[1, fit.process.coordinates.unit_codes].all()
    influence = fit.process.transform @ fit.process.compute_influence([0, 1], len(data))
    step = 0.05
    for unit in range(0, 40, 4):
        is_in_unit = (data.unit == unit).to_numpy()
        upper, lower = (fit.process.refit_weighted(1 + h * is_in_unit) for h in (step, -step))
        actual = influence[:, :, is_in_unit].sum(axis=2)
        np.testing.assert_allclose(actual, (upper - lower) / (2 * step), atol=5e-4, rtol=0.02)


def test_jackknife_removes_the_bias_of_short_units():
    levels = np.array([0.25, 0.75])
    model = build_model(make_panel(6000, 4, spread=0.5, censoring_mean=4.0), "Surv(y, event) ~ x")
    expected = 1 + 0.5 * special.ndtri(levels)
    corrected = model.fit(levels)
    assert np.abs(model.fit(levels, method="smooth").params.loc["x"] - expected).min() > 0.05
    np.testing.assert_allclose(corrected.params.loc["x"], expected, atol=0.04)
    # The allowance exceeds the sampling error, of about 0.015, in both kinds of inference.
    assert (corrected.bse.loc["x"] > 0.025).all()
    assert corrected.at(0.75).bootstrap(4, n_jobs=1).bse["x"] > 0.05


def test_standard_errors_agree_between_inference_methods_and_clusters():
    data = make_panel(150, 6).assign(row=lambda frame: frame.index)
    results = build_model(data).fit()
    pd.testing.assert_series_equal(results.bse, build_model(data, groups="unit").fit().bse)
    np.testing.assert_allclose(results.bootstrap(60, n_jobs=1).bse, results.bse, rtol=0.3)
    np.testing.assert_allclose(build_model(data, groups="row").fit().bse, results.bse, rtol=0.2)
    np.testing.assert_allclose(build_model(data).fit(bandwidth=1e-3).bse, results.bse, rtol=0.1)
    two_way = build_model(data, groups=["unit", "period"]).fit()
    np.testing.assert_allclose(two_way.bse, results.bse, rtol=0.4)


def test_results_do_not_depend_on_row_order_labels_or_parametrization():
    data = make_panel().sample(frac=0.85, random_state=0)
    data = data.assign(event=data.event & (data.y < 1), y=data.y.clip(upper=1))
    expected = build_model(data).fit(0.4)
    changed = data.sample(frac=1, random_state=1).assign(unit="id" + (-data.unit).astype(str))
    actual = build_model(changed, "Surv(10 * y + 3, event) ~ I(x + other) + I(-other)").fit(0.4)
    np.testing.assert_allclose(actual.params.iloc[0], 10 * expected.params["x"], rtol=1e-4)
    np.testing.assert_allclose(actual.bse.iloc[0], 10 * expected.bse["x"], rtol=1e-3)
    np.testing.assert_allclose(
        actual.predict(changed)[data.index], 10 * expected.predict() + 3, 1e-3
    )


def test_left_censoring_is_the_reflection_of_right_censoring():
    data = make_panel()
    right = build_model(data).fit(0.3).bootstrap(5, n_jobs=1)
    left = build_model(data, "Surv(-y, event) ~ x + other", side="left").fit(0.7)
    np.testing.assert_allclose(left.params, -right.params, atol=1e-8)
    np.testing.assert_allclose(left.fixed_effects, -right.fixed_effects, atol=1e-6)
    np.testing.assert_allclose(left.bootstrap(5, n_jobs=1).draws, -right.draws, atol=1e-6)


def test_singletons_and_units_without_events_are_counted_and_do_not_affect_slopes():
    data = make_panel(censoring_mean=4.0)
    added = pd.DataFrame({"unit": [-1, -2, -3, -3], "event": [True, False, False, False]})
    added = added.assign(x=[9.0, 5.0, -7.0, 7.0], other=0.0, y=[-9.0, 0.0, 5.0, 5.0])
    expected = build_model(data).fit()
    actual = build_model(pd.concat([added, data], ignore_index=True)).fit()
    np.testing.assert_allclose(actual.params, expected.params, atol=1e-10)
    np.testing.assert_allclose(actual.bse, expected.bse, rtol=1e-3)
    assert actual.fixed_effects.loc[[-3, -2, -1]].isna().all()
    fields = actual.summary().left
    assert [fields[key] for key in ("Units", "Singleton units", "Units with no event")] == [
        "83",
        "2",
        "1",
    ]


def test_effects_are_the_medians_of_uncensored_residuals():
    data = make_panel(2000, 4, censoring_mean=50.0)
    results = build_model(data).fit(bandwidth=0.01)
    residuals = data.y - data[["x", "other"]] @ results.params
    np.testing.assert_allclose(
        results.fixed_effects, residuals.groupby(data.unit).median(), 0, 0.02
    )


def test_outlying_covariates_of_censored_rows_do_not_affect_slopes():
    data = make_panel()
    is_outlier = ~data.event & (data.index % 10 == 0)
    expected = build_model(data[~is_outlier]).fit(method="smooth")
    actual = build_model(data.assign(x=data.x.mask(is_outlier, 1e6))).fit(method="smooth")
    np.testing.assert_allclose(actual.params, expected.params, atol=0.01)
    np.testing.assert_allclose(actual.bse, expected.bse, rtol=0.1)


def test_level_that_short_units_do_not_resolve_is_not_identified():
    model = build_model(make_panel(period_count=4))
    with pytest.raises(sq.IdentificationError, match=r"needs 10 rows in a unit.*0\.25 to"):
        model.fit(0.1)
    assert model.fit(0.1, method="smooth").params.notna().all()


def test_level_beyond_follow_up_is_not_identified():
    data = make_panel(period_count=20).assign(y=lambda frame: frame.other.clip(upper=0))
    with pytest.raises(sq.IdentificationError, match="too few uncensored"):
        build_model(data, "y ~ x", limit=0).fit(0.8)


def test_two_periods_have_intervals_only_without_correction():
    model = build_model(make_panel(200, 2, seed=1))
    with pytest.warns(sq.IdentificationWarning, match="No inference.*4 rows"):
        results = model.fit()
    assert results.bse.isna().all()
    assert abs(results.params["x"] - 1) < 3 * model.fit(method="smooth").bse["x"] < 0.6


def test_category_without_events_is_not_identified():
    data = make_panel()
    data["rare"] = 1.0 * (~data.event & (data.index % 7 == 0))
    with pytest.warns(sq.IdentificationWarning, match="Not identified.*rare"):
        results = build_model(data, FORMULA + " + rare").fit()
    assert results.params.isna().tolist() == [False, False, True]
    assert abs(results.params["x"] - 1) < 3 * results.bse["x"] < 0.4
    assert results.fixed_effects[data.unit[data.rare > 0]].isna().all()


@pytest.mark.parametrize(
    ("outcome", "message"), [("np.maximum(y, 0)", "point mass"), ("I(x + unit)", "fit is exact")]
)
def test_degenerate_outcomes_have_no_standard_errors(outcome, message):
    with pytest.warns(sq.IdentificationWarning, match=message):
        assert build_model(make_panel(), f"{outcome} ~ x").fit(0.25).bse.isna().all()


@pytest.mark.parametrize(
    ("right_side", "message"),
    [
        ("x + I(0.1 * unit)", r"constant within every unit.*I\(0.1 \* unit\)"),
        ("period + I(unit + period)", r"I\(unit \+ period\) is collinear with period"),
        ("1", "needs a model with a covariate"),
    ],
)
def test_terms_that_the_effects_absorb_are_errors(right_side, message):
    with pytest.raises(ValueError, match=message):
        build_model(make_panel(), f"Surv(y, event) ~ {right_side}").fit()


def test_unidentified_period_effects_do_not_affect_other_standard_errors():
    data = make_panel(150)
    censored_first = data.assign(event=data.event & (data.period > 0))
    censored_first["y"] = data.y.mask(data.period == 0, -9.0)
    formula = "Surv(y, event) ~ x + C(period)"
    with pytest.warns(sq.IdentificationWarning, match="Not identified.*period"):
        actual = build_model(censored_first, formula).fit()
    expected = build_model(data[data.period > 0], formula).fit()
    assert actual.fixed_effects.isna().all()
    np.testing.assert_allclose(actual.bse["x"], expected.bse["x"], rtol=0.25)


def test_rounded_outcome_at_a_limit_has_the_slopes_of_the_unrounded_one(tmp_path):
    """With the censoring point at the limit itself, the slope is over 1.15."""
    data = make_panel(600, censoring_mean=50.0)
    data["y"] = data.y.round().clip(lower=0)
    results = build_model(data, "y ~ x", side="left", limit=0).fit(0.75)
    assert results.params["x"] == pytest.approx(1, abs=0.08)
    shuffled = data.sample(frac=1, random_state=0)
    actual = build_model(shuffled, "I(7 * y + 3) ~ x", side="left", limit=3).fit(0.75)
    np.testing.assert_allclose(actual.params, 7 * results.params, rtol=1e-4)
    results.save(tmp_path / "results.pkl")
    draws = [
        item.bootstrap(3, n_jobs=1).draws for item in (results, sq.load(tmp_path / "results.pkl"))
    ]
    np.testing.assert_allclose(*draws)
