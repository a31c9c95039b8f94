"""Ratios, predictions, effects and survival plots on the original scale of a logged outcome."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from instrument_helpers import simulate_endogenous
from numpy.testing import assert_allclose
from scipy import special

import survquant as sq

LEVELS = [0.25, 0.5]
NEW_DATA = pd.DataFrame({"x": [0.2, 0.7], "arm": [0, 1]})


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, noise = rng.random(600), rng.standard_normal(600)
    arm = rng.integers(2, size=600)
    latent = 100 * np.exp(0.5 * x + 0.3 * arm + 0.7 * noise)
    censoring = rng.uniform(0, 900, 600)
    time = np.minimum(latent, censoring)
    columns = {"time": time, "log_time": np.log(time), "d": latent <= censoring}
    return pd.DataFrame(columns | {"x": x, "arm": arm, "w": rng.uniform(1, 2, 600)})


def build_model(data, outcome="np.log(time)", terms="x + arm", **options):
    return sq.CensoredQuantReg.from_formula(f"Surv({outcome}, d) ~ {terms}", data, **options)


@pytest.fixture(scope="module")
def process(data):
    return build_model(data).fit(LEVELS)


def test_ratios_transform_intervals_and_keep_pvalues(data, process):
    other = build_model(data[10:]).fit(LEVELS)
    for results in (
        process,
        process.at(0.5).bootstrap(50, n_jobs=1),
        process.average_derivative(),
        process.compare_levels(0.5, 0.25),
        process.model.estimate_treatment_effect("arm", LEVELS),
        sq.pool_results([process, other]),
        sq.pool_results([process.at(0.5), other.at(0.5)]),
    ):
        logs, ratios = results.summary_frame(), results.summary_frame(exponentiate=True)
        columns = ["estimate", "ci_lower", "ci_upper"]
        assert_allclose(ratios[columns], np.exp(logs[columns]))
        assert_allclose(ratios.se, np.exp(logs.estimate) * logs.se)
        assert_allclose(ratios[["statistic", "pvalue"]], logs[["statistic", "pvalue"]])
        summary = results.summary(exponentiate=True)
        assert f"{ratios.estimate.iloc[-1]:.4f}" in str(summary)
        assert any("time ratio" in note for note in summary.notes)
        table = str(sq.make_table(results, exponentiate=True))
        assert f"{ratios.estimate.iloc[-1]:.3f}" in table
        assert f"({ratios.se.iloc[-1]:.3f})" in table


def test_penalized_and_additive_ratios(process):
    results = process.model.fit_regularized(LEVELS, alpha=0.01)
    expected = np.exp(results.summary_frame().estimate)
    assert_allclose(results.summary_frame(exponentiate=True).estimate, expected)
    assert f"{expected.iloc[-1]:.4f}" in str(results.summary(exponentiate=True))
    assert f"{expected.iloc[-1]:.3f}" in str(sq.make_table(results, exponentiate=True))
    assert_allclose(results.predict(scale="original"), np.exp(results.predict()))
    additive = process.additive()
    ratios = additive.summary_frame(exponentiate=True)
    assert_allclose(ratios.band_upper, np.exp(additive.summary_frame().band_upper))
    assert "geometric mean" in str(additive.summary(exponentiate=True))


def test_base_and_unit_of_the_log_do_not_change_the_results(data, process):
    def compute_values(results):
        frames = [
            results.summary_frame(exponentiate=True).query("term != 'Intercept'"),
            results.average_derivative(scale="original").summary_frame(),
            results.model.decompose_gap("arm", 0.25, scale="original").summary_frame(),
            results.get_prediction(NEW_DATA, scale="original").summary_frame(),
        ]
        return np.vstack([frame[["se", "ci_lower", "ci_upper"]] for frame in frames])

    actual = compute_values(build_model(data, "np.log10(time / 365)").fit(LEVELS))
    assert_allclose(actual, compute_values(process), rtol=1e-3)


def test_outcome_without_a_log_in_the_formula(data, process):
    results = build_model(data, "log_time").fit(LEVELS)
    for method in (
        results.predict,
        results.average_derivative,
        results.model.estimate_marginal_quantiles,
        partial(results.predict_survival, NEW_DATA, 100),
    ):
        with pytest.raises(ValueError, match="the outcome log_time has none"):
            method(scale="original")
    assert_allclose(
        results.summary_frame(exponentiate=True).estimate, np.exp(process.summary_frame().estimate)
    )
    notes = " ".join(results.summary(exponentiate=True).notes)
    assert "time ratio" not in notes
    assert "only if log_time is a natural log" in notes


def test_predictions_survive_saving(process):
    results = pickle.loads(pickle.dumps(process))
    results.remove_data()
    prediction = pickle.loads(pickle.dumps(results.get_prediction(NEW_DATA, scale="original")))
    expected = process.get_prediction(NEW_DATA)
    assert_allclose(prediction.conf_int(), np.exp(expected.conf_int()), rtol=1e-5)
    assert_allclose(prediction.conf_band(), np.exp(expected.conf_band()), rtol=1e-2)
    assert_allclose(prediction.se, np.exp(expected.predicted) * expected.se, rtol=1e-5)
    survival = results.predict_survival(NEW_DATA, [-1, 0, 100], scale="original")
    assert list(survival.columns) == [-1, 0, 100]
    assert_allclose(survival[[-1, 0]], 1)
    assert_allclose(survival[[100]], process.predict_survival(NEW_DATA, np.log(100)))
    assert not results.plot_survival(NEW_DATA).axes[0].collections


@pytest.mark.parametrize("side", ["right", "left"])
def test_average_derivative_matches_finite_differences(data, side):
    data = data.assign(d=data.d | (data.time > 50)) if side == "left" else data
    results = build_model(data, "np.log1p(time)", "x * arm", weights="w", side=side).fit(0.5)

    def compute_row_effects(coefficients):
        def predict(x, arm):
            return np.expm1(np.c_[np.ones(600), x, arm, x * arm] @ coefficients)

        slopes = (predict(data.x + 1e-4, data.arm) - predict(data.x - 1e-4, data.arm)) / 2e-4
        return np.c_[slopes, predict(data.x, np.ones(600)) - predict(data.x, np.zeros(600))]

    weights = (data.w / data.w.sum()).to_numpy()
    coefficients = results.params.to_numpy()
    row_effects = compute_row_effects(coefficients)
    expected = weights @ row_effects
    effect = results.average_derivative(scale="original")
    assert_allclose(effect.params, expected, rtol=1e-6)
    steps = 1e-5 * np.eye(4)
    gradient = [(weights @ compute_row_effects(coefficients + s) - expected) / 1e-5 for s in steps]
    influence = results._inference.estimate_by_unit(0).covariance_factor @ np.array(gradient)
    influence += weights[:, None] * (row_effects - expected)
    assert_allclose(effect.bse, np.linalg.norm(influence, axis=0), rtol=1e-3)

    bootstrap = results.bootstrap(40, n_jobs=1)
    multipliers = bootstrap._inference.bootstrap_config.draw_weights(range(40), np.ones(600), None)
    draws = np.array([weights @ compute_row_effects(draw) for draw in bootstrap.draws])
    draws += multipliers @ (weights[:, None] * (row_effects - expected))
    assert_allclose(bootstrap.average_derivative(scale="original").draws, draws, rtol=1e-5)


def test_additive_component_is_the_centered_mean_quantile(data, process):
    results = process.at(0.5)
    additive = results.additive({"x": [0.1, 0.8]}, scale="original")
    intercept, slope, contrast = results.params
    factor = np.exp(intercept + contrast * data.arm).mean()
    expected = factor * (np.exp(slope * np.array([0.1, 0.8])) - np.exp(slope * data.x).mean())
    assert_allclose(additive.summary_frame("x").component, expected, rtol=1e-5)
    assert additive.constant == pytest.approx(np.exp(results.fittedvalues).mean())
    assert additive.plot().axes[0].get_ylabel() == "Effect on time"


def test_treatment_effect_is_a_difference_of_back_transformed_quantiles(process):
    logs, effect = (
        process.model.estimate_treatment_effect("arm", 0.5, scale=scale)
        for scale in ("latent", "original")
    )
    gradient = np.exp(logs.quantiles.params) * [-1, 1]
    assert_allclose(effect.params, gradient.sum())
    assert_allclose(effect.bse**2, gradient @ logs.quantiles.cov_params() @ gradient, rtol=1e-5)
    assert abs(effect.params.iloc[0] - 100 * np.exp(0.25) * np.expm1(0.3)) < 3 * effect.bse.iloc[0]
    log_draws, draws = (item.bootstrap(10, n_jobs=1) for item in (logs.quantiles, effect))
    assert_allclose(draws.draws, np.diff(np.exp(log_draws.draws)))


def test_end_of_follow_up_is_reported_on_the_original_scale():
    rossi = sq.datasets.load("rossi")
    model = sq.CensoredQuantReg.from_formula("Surv(np.log(week), arrest) ~ fin + age", rossi)
    with pytest.raises(sq.IdentificationError, match="beyond 52,"):
        model.estimate_marginal_quantiles(0.4, scale="original")


def test_effects_on_the_original_scale_cannot_be_exponentiated_or_mixed(process):
    effect = pickle.loads(pickle.dumps(process.average_derivative(scale="original")))
    assert effect.summary().left["Dep. Variable"] == "time"
    for results in (
        effect,
        effect.compare_levels(0.5, 0.25),
        sq.pool_results([effect, effect]),
        process.additive(scale="original"),
        process.model.estimate_marginal_quantiles(0.5, scale="original"),
    ):
        with pytest.raises(ValueError, match="in the units of time"):
            results.summary(exponentiate=True)
    with pytest.raises(ValueError, match=r"same Dep\. Variable"):
        sq.pool_results([effect, process.average_derivative()])


def test_effects_that_depend_on_extrapolated_or_unidentified_rows_are_errors(data, gbsg2):
    formula = "Surv(np.log(time), cens) ~ horTh + age + tgrade + pnodes + progrec"
    results = sq.CensoredQuantReg.from_formula(formula, gbsg2).fit(0.25)
    with pytest.raises(sq.IdentificationError, match="beyond the follow-up"):
        results.average_derivative(scale="original")
    is_censored = np.arange(600) < 30
    model = build_model(data.assign(z=1 * is_censored, d=data.d & ~is_censored), terms="x + z")
    with pytest.warns(sq.IdentificationWarning):
        results = model.fit(0.25)
    with pytest.raises(sq.IdentificationError, match="do not identify z"):
        results.average_derivative(scale="original")


def test_absorbed_and_instrumented_fits_predict_but_have_no_effects():
    data = simulate_endogenous(300)
    data["amount"] = np.exp(data.latent)
    for terms, options in [("x + [w ~ z]", {}), ("x", {"absorb": "g"})]:
        model = sq.CensoredQuantReg.from_formula(f"np.log(amount) ~ {terms}", data, **options)
        results = model.fit(0.5)
        assert_allclose(results.predict(data, scale="original"), np.exp(results.predict(data)))
        assert "exp(coef)" in str(results.summary(exponentiate=True))
        with pytest.raises(ValueError, match=r"do not support (instruments|absorb=)"):
            results.average_derivative(scale="original")


@pytest.mark.parametrize("side", ["right", "left"])
def test_survival_intervals_have_the_binomial_width(side):
    time = np.exp(np.random.default_rng(1).standard_normal(3000))
    data = pd.DataFrame({"time": time.clip(min=0.1) if side == "left" else time, "d": time > 0.1})
    results = build_model(data.assign(d=data.d | (side == "right")), terms="1", side=side).fit(0.5)
    (panel,) = results.plot_survival(data[:1], scale="original", alpha=0.1).axes
    assert panel.get_xlabel() == "time"
    times, survival = panel.lines[0].get_data()
    assert_allclose(survival, special.ndtr(-np.log(times)), atol=0.03)
    x, y = panel.collections[0].get_paths()[0].vertices.T
    is_central = np.abs(survival - 0.5) < 0.4
    widths = np.array([np.ptp(y[x == value]) for value in times[is_central]])
    expected = 2 * special.ndtri(0.95) * np.sqrt(survival * (1 - survival) / 3000)[is_central]
    assert np.mean(widths / expected) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("new_data", "expected"),
    [
        ({"x": 0.5, "arm": [0, 1]}, ["arm = 0", "arm = 1"]),
        (NEW_DATA.assign(other=[1, 2]), ["x = 0.2, arm = 0", "x = 0.7, arm = 1"]),
        (NEW_DATA[:1], ["x = 0.2, arm = 0"]),
        (NEW_DATA.set_axis(["control", "treated"]), ["control", "treated"]),
    ],
)
def test_legend_has_the_covariates_that_differ(process, new_data, expected):
    legend = process.plot_survival(new_data, alpha=None).axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == expected


def test_plots_of_ratios_have_a_line_at_one(gbsg2):
    formula = "Surv(np.log10(time), cens) ~ horTh"
    results = sq.CensoredQuantReg.from_formula(formula, gbsg2).fit([0.1, 0.25])
    expected = 10 ** results.params.loc["horTh[T.yes]"].to_numpy()
    curve, null_line = results.plot(exponentiate=True).axes[0].lines
    np.testing.assert_allclose(curve.get_ydata(), expected)
    assert null_line.get_ydata()[0] == 1

    panel = results.at(0.25).plot(exponentiate=True).axes[0]
    null_line, point = panel.lines
    np.testing.assert_allclose([null_line.get_xdata()[0], point.get_xdata()[0]], [1, expected[1]])
    interval = 10 ** results.at(0.25).conf_int().loc["horTh[T.yes]"]
    np.testing.assert_allclose(panel.collections[0].get_segments()[0][:, 0], interval)


def test_kaplan_meier_on_the_original_scale_equals_that_of_raw_times(gbsg2):
    logged, raw = (
        sq.ConditionalKaplanMeier.from_formula(f"Surv({outcome}, cens) ~ horTh", gbsg2).fit()
        for outcome in ("np.log(time)", "time")
    )
    arms = {"horTh": ["no", "yes"]}
    times = [0, *gbsg2.time[gbsg2.cens == 1][:20]]
    pd.testing.assert_frame_equal(
        logged.get_survival(arms, times, scale="original").summary_frame(),
        raw.get_survival(arms, times).summary_frame(),
    )
    pd.testing.assert_frame_equal(
        logged.predict_incidence(arms, times, scale="original"), raw.predict_incidence(arms, times)
    )
    np.testing.assert_allclose(logged.predict(arms, scale="original"), raw.predict(arms))
    panel = logged.plot(scale="original").axes[0]
    assert panel.get_xlabel() == "time"
    assert panel.dataLim.x1 == pytest.approx(gbsg2.time.max())
    assert "Kernel" not in str(raw.summary())


def test_survival_far_beyond_the_identified_quantiles_is_nan():
    formula = "Surv(np.log(week), arrest) ~ fin * (age + prio) + race + wexp"
    results = sq.CensoredQuantReg.from_formula(formula, sq.datasets.load("rossi")).fit(0.1)
    row = {"fin": 0, "age": 19, "prio": 25, "race": 1, "wexp": 0}
    with pytest.warns(sq.IdentificationWarning, match="highest identified quantile") as records:
        assert results.predict_survival(row, [52], scale="original").isna().all(axis=None)
    assert "log the times" not in str(records[0].message)
