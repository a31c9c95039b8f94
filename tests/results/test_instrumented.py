"""Predictions, tests, summaries and files of fits with instruments."""

import pickle

import numpy as np
import pandas as pd
import pytest
from instrument_helpers import build_model, simulate_endogenous

import survquant as sq

DATA = simulate_endogenous(spread=0.3)
LEVELS = [0.3, 0.5, 0.8]


@pytest.fixture(scope="module")
def results():
    return build_model(DATA, "y ~ x + g + [w ~ z]").fit(LEVELS)


def test_prediction_is_structural_with_or_without_instrument(results):
    median = results.at(0.5)
    expected = median.predict(DATA[["x", "g", "w"]])
    pd.testing.assert_series_equal(median.predict(DATA), expected)
    pd.testing.assert_series_equal(median.fittedvalues, expected)
    np.testing.assert_allclose(median.get_prediction().predicted, expected)
    change = median.predict(DATA.assign(w=DATA.w + 1)) - expected
    np.testing.assert_allclose(change, median.params["w"])
    np.testing.assert_allclose(median.predict(DATA, scale="observed"), expected.clip(0))


def test_prediction_with_controls_is_calibrated_on_new_rows(results):
    new = simulate_endogenous(4000, spread=0.3, seed=1)
    new.loc[0, "z"] = np.nan
    quantiles = results.predict(new.join(results.first_stage.compute_controls(new)))
    assert quantiles.loc[0].isna().all()
    np.testing.assert_allclose(quantiles.gt(new.latent, axis=0).mean(), LEVELS, atol=0.06)


def test_evaluation_conditions_on_controls(results):
    new = simulate_endogenous(1500, spread=0.3, seed=1)
    actual = results.evaluate_predictions(new)
    assert actual.fraction_below[0.8] == pytest.approx(0.8, abs=0.05)
    joined = new.join(results.first_stage.compute_controls(new)).drop(columns="z")
    pd.testing.assert_frame_equal(actual, results.evaluate_predictions(joined))
    pd.testing.assert_frame_equal(
        results.evaluate_predictions(), results.evaluate_predictions(DATA)
    )


def test_survival_needs_controls(results):
    new = DATA[:3]
    for call in (lambda: results.predict_survival(new, [1]), lambda: results.plot_survival(new)):
        with pytest.raises(ValueError, match=r"With instruments.*compute_controls"):
            call()
    row = new.join(results.first_stage.compute_controls(new)).nlargest(1, "w")
    survival = results.predict_survival(row, results.predict(row)[0.5])
    assert survival.iloc[0, 0] == pytest.approx(0.5, abs=0.03)


def test_observed_effect_averages_over_each_rows_controls():
    data = simulate_endogenous(10_000)
    effect = build_model(data).fit().average_derivative(scale="observed")
    assert list(effect.params.index) == ["x", "w"]
    assert effect.params["w"] == pytest.approx((data.latent > 0).mean(), abs=0.04)


def test_exogeneity_is_rejected_only_for_endogenous_regressor(results):
    assert results.test_exogeneity().pvalue < 0.001
    exogenous = build_model(DATA.assign(y=np.maximum(DATA.w + DATA.z2, 0))).fit()
    pvalue = exogenous.test_exogeneity().pvalue
    assert pvalue == pytest.approx(exogenous.pvalues["residual(w)"])
    assert pvalue > 0.05
    assert exogenous.summary().right["Exogeneity p-value"] == f"{pvalue:.3f}"


def test_summaries_report_first_stage(results):
    first_stage = results.first_stage
    assert results.summary().left["First-stage F"] == f"{first_stage.fvalue:.1f}"
    assert "Exogeneity p-value" in str(results.summary())
    assert f"{first_stage.params.loc['z', 'w']:.4f}***" in str(first_stage.summary())
    frame = first_stage.summary_frame()
    expected = sq.CensoredQuantReg.from_formula("w ~ g + x + z", DATA).fit(frame.q.unique())
    pd.testing.assert_frame_equal(frame.drop(columns="endogenous"), expected.summary_frame())


def test_plots_and_tests_omit_controls_by_default(results):
    titles = [ax.get_title() for ax in results.plot(naive=True).axes if ax.get_visible()]
    assert titles == ["g[T.b]", "g[T.c]", "x", "w"]
    assert "residual" not in str(results.test_constant())
    assert [ax.get_title() for ax in results.first_stage.plot().axes] == ["z"]


@pytest.mark.parametrize("remove_data", [False, True])
@pytest.mark.parametrize("formula", ["y ~ g + w:x + [w ~ z]", "y ~ x + [w + w2 ~ z + z2]"])
def test_saved_results_are_equal(formula, remove_data, tmp_path):
    results = build_model(DATA, formula, groups="cluster").fit([0.5, 0.7], method="smooth")
    path = tmp_path / "results.pkl"
    results.save(path, remove_data=remove_data)
    loaded = sq.load(path)
    assert str(loaded.summary()) == str(results.summary())
    assert str(loaded.first_stage.summary()) == str(results.first_stage.summary())
    new = DATA[:5].join(loaded.first_stage.compute_controls(DATA[:5]))
    np.testing.assert_allclose(
        new.iloc[:, DATA.shape[1] :], results.first_stage.compute_controls()[:5]
    )
    pd.testing.assert_frame_equal(loaded.predict(new), results.predict(new))
    pd.testing.assert_frame_equal(loaded.conf_band("w"), results.conf_band("w"), rtol=1e-3)
    assert (DATA.z[7].tobytes() in path.read_bytes()) != remove_data
    assert (DATA.w[7].tobytes() in path.read_bytes()) != remove_data
    if not remove_data:
        draws = [item.bootstrap(3, n_jobs=1).draws for item in (loaded, results)]
        np.testing.assert_allclose(*draws, rtol=1e-6)
    results.first_stage.save(path, remove_data=remove_data)
    assert str(sq.load(path).summary()) == str(results.first_stage.summary())


def test_bootstrap_task_can_be_sent_to_process(results):
    assert results.bse.notna().all(axis=None)
    refit = results._fit.prepare_refit([1]).refit_weighted
    draws = pickle.loads(pickle.dumps(refit))(np.ones((1, len(DATA))))
    np.testing.assert_allclose(draws[0, 0], results.params[0.5], atol=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "feature"),
    [
        ("Surv(y - 1, y, z2 > 0)", {}, "delayed entry"),
        ("Surv(y, weight - 1)", {"cause": 1}, "competing risks"),
        ("Surv(np.floor(y), np.ceil(y), type='interval')", {}, "interval censoring"),
        ("np.minimum(y, 3)", {"limit": (0, 3)}, "two limits"),
    ],
)
def test_unsupported_censoring_is_named(formula, options, feature):
    with pytest.raises(ValueError, match=f"Instruments cannot be combined with {feature}"):
        sq.CensoredQuantReg.from_formula(f"{formula} ~ x + [w ~ z]", DATA, **options).fit()


def test_other_estimators_reject_instruments():
    with pytest.raises(ValueError, match=r"fit_regularized\) does not support instruments"):
        build_model(DATA).fit_regularized()
    with pytest.raises(ValueError, match="do not support instruments"):
        build_model(DATA).estimate_marginal_quantiles(0.5)
    with pytest.raises(ValueError, match="absorb= does not support instruments"):
        build_model(DATA, absorb="cluster")
    for model_class in sq.LocalCensoredQuantReg, sq.ConditionalKaplanMeier:
        with pytest.raises(ValueError, match="does not support instruments"):
            model_class.from_formula("y ~ x + [w ~ z]", DATA).fit()
