"""Summaries, predictions, plots, serialization and refits of penalized results."""

import pickletools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from linear_helpers import build_model, fit_formula, get_diagnostic_terms

import survquant as sq
from survquant.core.diagnostics import Code

FORMULA = "Surv(y, d) ~ C(site) + x1 + x2 + np.exp(x3) + x4 + x5 + x6"


@pytest.fixture(scope="module")
def data():
    frame = sq.datasets.simulate_linear(300, 6, seed=1, nonzero=2).frame()
    return frame.assign(site=np.resize(["a", "b", "c"], 300)).set_axis(np.arange(300) + 1000)


@pytest.fixture(scope="module")
def results(data):
    model = sq.CensoredQuantReg.from_formula(FORMULA, data)
    return model.fit_regularized([0.25, 0.5], penalty="mcp", unpenalized="C(site)")


def test_summary_lists_only_selected_terms(results):
    assert results.selected == ["C(site)[T.b]", "C(site)[T.c]", "x1", "x2"]
    for text in (str(results.summary()), str(results.at(0.5).summary())):
        assert "x2" in text
        assert "x4" not in text
        assert "P>" not in text
        assert "4 of 8" in text
        assert f"{results.params.loc['x1', 0.5]:.4f}" in text
        assert "5-fold CV" in text
    frame = results.summary_frame().pivot(index="term", columns="q", values="estimate")
    np.testing.assert_array_equal(frame, results.params.loc[frame.index])
    assert len(frame) == 5


def test_repr_names_class_and_levels(results):
    assert repr(results) == "<RegularizedProcessResults at q=0.25, 0.5; see summary()>"
    assert repr(results.at(0.5)) == "<RegularizedResults at q=0.5; see summary()>"


def test_inference_attributes_raise(results):
    for name in ("pvalues", "bse", "conf_int", "bootstrap", "average_derivative"):
        with pytest.raises(AttributeError, match=rf"no standard errors.*refit\(\).{name}"):
            getattr(results.at(0.5), name)


def test_predictions_match_coefficients(results, data):
    median = results.at(0.5)
    new_data = data.head(4).assign(x1=[0, 1, np.nan, 2])
    params = median.params
    site_effects = sum(params[f"C(site)[T.{site}]"] * (new_data.site == site) for site in "bc")
    expected = params.Intercept + site_effects + params.x1 * new_data.x1 + params.x2 * new_data.x2
    pd.testing.assert_series_equal(median.predict(new_data), expected)
    pd.testing.assert_series_equal(median.fittedvalues + median.resid, data.y, check_names=False)
    assert (results.predict()[0.25] <= results.predict()[0.5]).all()
    midpoint = results.predict(new_data).iloc[0].mean()
    assert results.predict_survival(new_data, [midpoint]).iloc[0, 0] == pytest.approx(
        0.625, abs=0.03
    )
    observed = median.predict(new_data, scale="observed", limit=0.5)
    pd.testing.assert_series_equal(observed, expected.clip(upper=0.5))


def test_unadjusted_refit_matches_unpenalized_fit_of_selected_terms(results, data):
    expected = fit_formula("Surv(y, d) ~ C(site) + x1 + x2", data, 0.5)
    refit = results.at(0.5).refit(adjust=False)
    pd.testing.assert_frame_equal(refit.summary_frame(), expected.summary_frame())
    curves = results.refit(adjust=False)
    for derived in (refit, curves, curves.at(0.25), refit.bootstrap(20)):
        assert "ignore the selection" in " ".join(derived.summary().notes)
    for new_data in (data[["site", "x1", "x2"]], data.assign(x5=np.nan), data.iloc[3]):
        pd.testing.assert_series_equal(refit.predict(new_data), expected.predict(new_data))
    assert refit.predict({"site": "b", "x1": 1, "x2": 0}).size == 1
    pd.testing.assert_frame_equal(refit.wald_test_terms().table, expected.wald_test_terms().table)
    pd.testing.assert_series_equal(
        refit.average_derivative().bse, expected.average_derivative().bse
    )
    assert results.refit(0.4, method="peng-huang").q == 0.4
    with pytest.raises(ValueError, match="lacks the columns x2"):
        refit.predict(data[["site", "x1"]])


def test_array_refit_predicts_from_all_or_selected_columns(sparse_sample):
    results = build_model(sparse_sample).fit_regularized(penalty="mcp", alpha=0.1)
    refit = results.refit()
    assert isinstance(results.params, np.ndarray)
    assert results.selected == ["x1", "x2", "x3", "x4"]
    exog = sparse_sample.exog
    selected_exog = exog[:, :5]
    reversed_frame = pd.DataFrame(selected_exog[:, :0:-1], columns=results.selected[::-1])
    for new_exog in (exog, exog[:, 1:], selected_exog, selected_exog[:, 1:], reversed_frame):
        np.testing.assert_allclose(refit.predict(new_exog), selected_exog @ refit.params)
    np.testing.assert_allclose(refit.average_derivative().params, refit.params[1:])


def test_refit_omits_collinear_selected_columns(rng):
    dummies = np.eye(3)[np.arange(900) % 3]
    noise = rng.normal(size=900)
    # The order of the groups' quantiles differs between q=0.1 and q=0.9.
    endog = (dummies @ [4, 0, 0] - 1) * noise + dummies @ [0, 0, 3.0]
    model = sq.CensoredQuantReg(endog, np.c_[np.ones(900), dummies])
    results = model.fit_regularized([0.1, 0.9], alpha=0.01)
    assert results.selected == ["x1", "x2", "x3"]
    refit = results.refit()
    assert get_diagnostic_terms(refit, Code.COLLINEAR_SELECTION) == ["x3"]
    assert "omitted: x3" in " ".join(refit.summary().notes)


def test_empty_selection_supports_summary_refit_and_plots(sparse_sample):
    results = build_model(sparse_sample).fit_regularized([0.3, 0.5], alpha=1.0)
    assert results.selected == []
    assert "0 of 300" in str(results.summary())
    assert results.refit().params.index.tolist() == ["const"]
    assert results.plot()
    assert results.plot_path()
    with pytest.raises(ValueError, match="Nothing was selected"):
        results.at(0.5).plot()
    with pytest.raises(ValueError, match="alpha was fixed"):
        results.plot_cv()


def test_saved_results_round_trip_and_reference_only_storage_module(results, data, tmp_path):
    path = tmp_path / "fit"
    for original in (results, results.at(0.5), results.refit()):
        original.save(path)
        loaded = sq.load(path)
        assert str(loaded.summary()) == str(original.summary())
        np.testing.assert_array_equal(loaded.predict(data), original.predict(data))
        arguments = {str(argument) for _, argument, _ in pickletools.genops(path.read_bytes())}
        modules = {argument for argument in arguments if argument.startswith("survquant")}
        assert modules == {"survquant.storage"}


def test_plots_draw_scores_and_standardized_coefficients(results):
    _, ax = plt.subplots()
    assert results.plot_cv(ax=ax) is ax.figure
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), results.cv_path.score)
    effects = results.params.loc["x1"] * results.model.exog[:, 3].std()
    lines = {line.get_label(): line for line in results.plot().axes[0].lines}
    np.testing.assert_allclose(lines["x1"].get_ydata(), effects)
    lines = {line.get_label(): line for line in results.plot_path(0.25).axes[0].lines}
    path = dict(zip(*lines["x1"].get_data(), strict=True))
    assert path[results.alpha] == pytest.approx(effects[0.25])
    assert path[max(path)] == 0
    labels = [label.get_text() for label in results.at(0.5).plot().axes[0].get_yticklabels()]
    assert sorted(labels) == results.selected


def test_plot_survival_draws_predicted_quantiles(results, data):
    figure, ax = plt.subplots()
    assert results.plot_survival(data.head(2), ax=ax) is figure
    for line, quantiles in zip(ax.lines, results.predict(data.head(2)).to_numpy(), strict=True):
        np.testing.assert_allclose(np.interp(quantiles, *line.get_data()), [0.75, 0.5], atol=0.01)


def test_column_names_are_escaped(sparse_sample):
    frame = pd.DataFrame(sparse_sample.exog[:, :9], columns=["c", "<b>", r"$\x$", "_u", *"vwxyz"])
    model = sq.CensoredQuantReg(sparse_sample.endog, frame, sparse_sample.status)
    results = model.fit_regularized(alpha=0.05)
    html = results.summary().as_html()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    figure = results.plot_path()
    figure.canvas.draw()
    assert any(text.get_text().endswith("_u") for text in figure.axes[0].get_legend().texts)
