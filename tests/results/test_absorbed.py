"""The input, predictions, storage and unsupported combinations of absorbed fixed effects."""

import numpy as np
import pandas as pd
import pytest

import survquant as sq

FORMULA = "y ~ x + C(year)"
OPTIONS = {"side": "left", "limit": 0, "absorb": "firm"}
LEVELS = [0.3, 0.5, 0.7]
build_model = sq.CensoredQuantReg.from_formula


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(300), 5)
    x, noise = rng.normal(size=(2, 300))
    y = np.maximum(1 + rng.normal(size=60)[firm] + x + noise, 0) * (firm > 0)
    return pd.DataFrame({"firm": [f"f{code:02}" for code in firm], "year": year, "x": x, "y": y})


@pytest.fixture(scope="module")
def process(data):
    return build_model(FORMULA, data, **OPTIONS).fit(LEVELS)


def test_prediction_adds_the_labeled_effect(data, process):
    results = process.at(0.5)
    assert results.fixed_effects.index.name == "firm"
    assert "Intercept" not in results.params
    rows = data[data.year == 0]
    expected = results.fixed_effects[rows.firm].to_numpy() + results.params["x"] * rows.x
    np.testing.assert_allclose(results.predict(rows), expected)
    np.testing.assert_allclose(results.fittedvalues[rows.index], expected)
    np.testing.assert_array_equal(process.fixed_effects[0.5], results.fixed_effects)


def test_unit_without_events_is_predicted_at_the_limit(data, process):
    assert process.predict(data[:5]).isna().all(axis=None)
    assert (process.predict(data[:5], scale="observed") == 0).all(axis=None)
    assert process.predict(data[:1].assign(x=50.0), scale="observed").isna().all(axis=None)


def test_unseen_and_missing_units_are_nan(process):
    rows = {"x": [0, 0, 0], "year": [1, 1, 1], "firm": ["f02", "new", None]}
    with pytest.warns(sq.IdentificationWarning, match="firm has a value.*'new'"):
        assert process.at(0.7).predict(rows).isna().tolist() == [False, True, True]
    with pytest.raises(ValueError, match="no column firm"):
        process.predict({"x": [0], "year": [1]})


@pytest.mark.parametrize("has_constant", [True, False])
def test_arrays_agree_with_the_formula(data, has_constant):
    expected = build_model("y ~ x + year", data, **OPTIONS).fit()
    exog = data.assign(one=1.0)[["one"] * has_constant + ["x", "year"]].to_numpy()
    units = data.firm.to_numpy()
    actual = sq.CensoredQuantReg(data.y.to_numpy(), exog, **OPTIONS | {"absorb": units}).fit()
    np.testing.assert_allclose(actual.bse, expected.bse)
    np.testing.assert_allclose(actual.predict(exog, absorb=units), expected.predict(data))


def test_rows_with_a_missing_unit_are_dropped_and_counted(data):
    model = build_model(FORMULA, data.assign(firm=data.firm.mask(data.index > 296)), **OPTIONS)
    assert model.fit().summary().right["Rows dropped"] == "3"


def test_effects_bands_and_plots(process):
    derivatives = process.average_derivative()
    np.testing.assert_allclose(derivatives.params.loc["x"], process.params.loc["x"])
    np.testing.assert_allclose(derivatives.bse.loc["x"], process.bse.loc["x"], rtol=1e-5)
    assert process.test_constant("x").pvalue > 0.01 > process.test_zero("x").pvalue
    assert len(process.plot("x", naive=True).axes) == 1


def test_derived_results_and_tables(data, process):
    difference = process.compare_levels(0.7, 0.3)
    np.testing.assert_allclose(difference.params, process.params[0.7] - process.params[0.3])
    pooled = sq.pool_results([process.at(0.5), process.at(0.5)])
    np.testing.assert_allclose(pooled.bse, process.bse[0.5])
    assert f"{process.params.loc['x', 0.5]:.3f}" in str(sq.make_table([process]))
    assert process.prsquared.isna().all()
    with pytest.warns(sq.IdentificationWarning, match="not evaluated"):
        assert process.evaluate_predictions(data).pinball_loss.between(0.1, 0.4).all()


@pytest.mark.parametrize("remove_data", [False, True])
def test_residual_that_bounds_an_effect_is_removed_with_the_data(
    data, process, tmp_path, remove_data
):
    process.save(tmp_path / "results.pkl", remove_data=remove_data)
    stored_values = sq.load(tmp_path / "results.pkl")._fit.effects.values[LEVELS.index(0.5)]
    is_censored_unit = data.firm == "f00"
    predictor = process.model.exog[is_censored_unit] @ process.params[0.5]
    assert np.isclose(stored_values, predictor.max()).any() != remove_data


@pytest.mark.parametrize("remove_data", [False, True])
def test_saved_results_are_equal(data, process, tmp_path, remove_data):
    process.save(tmp_path / "results.pkl", remove_data=remove_data)
    loaded = sq.load(tmp_path / "results.pkl")
    assert str(loaded.summary()) == str(process.summary())
    pd.testing.assert_frame_equal(loaded.fixed_effects, process.fixed_effects)
    pd.testing.assert_frame_equal(loaded.predict(data), process.predict(data))
    np.testing.assert_allclose(loaded.conf_band("x"), process.conf_band("x"), rtol=1e-3)
    if remove_data:
        with pytest.raises(ValueError, match="remove_data"):
            loaded.bootstrap(3)
    else:
        np.testing.assert_array_equal(loaded.bootstrap(3).draws, process.bootstrap(3).draws)


@pytest.mark.parametrize(
    "call",
    [
        lambda results, data: results.get_prediction(),
        lambda results, data: results.predict_survival(data, [1]),
        lambda results, data: results.additive(),
        lambda results, data: results.average_derivative(scale="observed"),
        lambda results, data: results.plot_fit(),
        lambda results, data: results.plot_survival(data[:2]),
        lambda results, data: results.model.estimate_marginal_quantiles(0.5),
        lambda results, data: results.model.decompose_gap(data.x > 0, 0.5),
        lambda results, data: build_model(
            "y ~ x + late", data.assign(late=data.year // 3), **OPTIONS
        ).estimate_treatment_effect("late", 0.5),
        lambda results, data: build_model("y ~ [x ~ year]", data, **OPTIONS),
        lambda results, data: results.resid_martingale,
        lambda results, data: results.model.fit(method="powell"),
        lambda results, data: results.model.fit_regularized(),
        lambda results, data: sq.LocalCensoredQuantReg.from_formula("y ~ x", data, **OPTIONS).fit(),
        lambda results, data: sq.ConditionalKaplanMeier.from_formula(
            "y ~ x", data, **OPTIONS
        ).fit(),
        lambda results, data: build_model(
            "y.clip(0, 3) ~ x", data, absorb="firm", limit=(0, 3)
        ).fit(),
        lambda results, data: build_model("Surv(y / 2, y, x < 1) ~ x", data, absorb="firm").fit(),
        lambda results, data: build_model("y ~ x", data, absorb=["firm", "year"]),
    ],
)
def test_unsupported_combinations_name_absorb(data, process, call):
    with pytest.raises(ValueError, match="absorb"):
        call(process, data)
