"""The statsmodels-style interface, predictions and plots of linear results."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from linear_helpers import build_censored_frame, build_model, fit_formula
from statsmodels.iolib.summary2 import summary_col

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore:(At .*)?Based on fewer")
FORMULA = "Surv(np.log(time), cens) ~ horTh + age + tgrade"
LEVELS = [0.1, 0.15, 0.2, 0.25]


def test_hypothesis_tests_match_coefficient_table(gbsg2):
    results = fit_formula(FORMULA, gbsg2)
    t_test = results.t_test("age = 0")
    assert t_test.pvalue == pytest.approx(results.pvalues["age"])
    assert results.f_test("age = 0").pvalue == pytest.approx(results.pvalues["age"])
    np.testing.assert_allclose(t_test.conf_int(), results.conf_int().loc[["age"]])
    grades = ["tgrade[T.II]", "tgrade[T.III]"]
    params = results.params[grades]
    expected = params @ np.linalg.solve(results.cov_params().loc[grades, grades], params)
    assert results.wald_test(", ".join(grades), use_f=False).statistic == pytest.approx(expected)
    assert results.wald_test_terms().table.loc["tgrade", "statistic"] == pytest.approx(expected / 2)
    with pytest.raises(ValueError, match="The coefficients are Intercept"):
        results.t_test("height = 0")


def test_multi_level_effects_support_factor_tests_and_joint_covariance(gbsg2):
    results = fit_formula(FORMULA, gbsg2, LEVELS)
    effects = results.average_derivative()
    expected = results.test_zero("tgrade").statistic
    assert effects.test_zero("tgrade").statistic == pytest.approx(expected)
    for curves in (results, effects):
        variances = np.diag(curves.cov_params().loc["age", "age"])
        np.testing.assert_allclose(variances, curves.bse.loc["age"] ** 2, rtol=1e-5)


def test_summary_col_contains_estimates(gbsg2):
    results = fit_formula(FORMULA, gbsg2)
    assert f"{results.params['age']:.4f}" in str(summary_col([results, results.bootstrap(20)]))


def test_output_is_labeled_only_for_pandas_input():
    sample = sq.datasets.simulate_linear(200, 2)
    unlabeled = build_model(sample).fit()
    outputs = unlabeled.params, unlabeled.conf_int(), unlabeled.resid
    assert all(type(output) is np.ndarray for output in outputs)
    assert unlabeled.model.exog_names == ["const", "x1", "x2"]
    frame = pd.DataFrame(sample.exog, range(200, 400), ["one", "a", "b"])
    labeled = sq.CensoredQuantReg(sample.endog, frame, sample.status).fit()
    assert labeled.params.to_dict() == dict(zip(frame, unlabeled.params, strict=True))
    pd.testing.assert_series_equal(labeled.resid, sample.endog - frame @ labeled.params)


def test_mutating_data_or_params_does_not_change_results(gbsg2):
    results = fit_formula(FORMULA, gbsg2)
    expected = str(results.summary())
    params = results.params
    params[:] = 0
    gbsg2["age"] = 0
    assert str(results.summary()) == expected


def test_levels_are_sorted_rounded_and_indexable(gbsg2):
    results = fit_formula(FORMULA, gbsg2, [0.1 + 0.2, 0.1, 0.1])
    assert results.params.columns.tolist() == [0.1, 0.3]
    pd.testing.assert_series_equal(results.at(0.3).bse, results.bse[0.3], check_names=False)
    frame = results.summary_frame().set_index(["q", "term"])
    expected = results.conf_int().loc[frame.index]
    np.testing.assert_array_equal(frame[["ci_lower", "ci_upper"]], expected)
    with pytest.raises(ValueError, match=r"The levels are 0\.1, 0\.3"):
        results.at(0.2)


def test_summary_contains_censoring_fields(gbsg2):
    gbsg2.loc[:4, "age"] = np.nan
    for q in (0.25, LEVELS):
        text = str(fit_formula(FORMULA, gbsg2, q).summary())
        assert max(map(len, text.splitlines())) <= 80
        normalized = " ".join(text.split())
        for field in ("observations: 681", "dropped: 5", "(uncensored): 294", "56.8% (right)"):
            assert field in normalized
        assert all(label in text for label in ("Bandwidth", "Bahadur", "beyond last event"))


def test_prediction_standard_errors_match_covariance(gbsg2):
    results = fit_formula(FORMULA, gbsg2, LEVELS)
    single = results.at(0.2)
    rows = results.model.exog[:3]
    table = single.get_prediction(gbsg2.head(3)).summary_frame()
    np.testing.assert_allclose(table.predicted, rows @ single.params)
    np.testing.assert_allclose(table.se**2, np.diag(rows @ single.cov_params().to_numpy() @ rows.T))
    joint_table = results.get_prediction(gbsg2.head(3)).summary_frame()
    np.testing.assert_allclose(joint_table.xs(0.2, level="q"), table, rtol=1e-6)


def test_predicted_quantiles_do_not_cross():
    results = build_model(sq.datasets.simulate_linear(200, 3)).fit(np.arange(20, 61) / 100)
    outlying_rows = np.c_[np.ones(2), [[9, -9, 9], [-9, 9, 9]]]
    unsorted = outlying_rows @ results.params
    assert (np.diff(unsorted) < 0).any()
    np.testing.assert_allclose(results.predict(outlying_rows), np.sort(unsorted))


def test_martingale_residuals_are_orthogonal_to_design(gbsg2):
    results = fit_formula(FORMULA, gbsg2, LEVELS)
    exog = results.model.exog / results.model.exog.max(axis=0)
    assert np.abs(exog.T @ results.resid_martingale.to_numpy()).max() < 0.1
    assert (results.resid_martingale[gbsg2.cens == 0] <= 0).all().all()


def test_coefficient_plot_draws_estimates(gbsg2):
    with pytest.warns(sq.IdentificationWarning):
        results = fit_formula(FORMULA, gbsg2, [*LEVELS, 0.9])
    figure = results.plot(["age", "tgrade"], naive=True)
    assert [ax.get_title() for ax in figure.axes] == ["age", "tgrade[T.II]", "tgrade[T.III]"]
    estimate_line, naive_line = figure.axes[0].lines[:2]
    np.testing.assert_array_equal(estimate_line.get_ydata(), results.params.loc["age"])
    uncensored = fit_formula("np.log(time) ~ horTh + age + tgrade", gbsg2, results.q)
    np.testing.assert_allclose(naive_line.get_ydata(), uncensored.params.loc["age"])
    assert "Not identified" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_plots_accept_axes(gbsg2):
    results = fit_formula(FORMULA, gbsg2, LEVELS)
    figure, axes = plt.subplots(3)
    assert results.at(0.2).plot(ax=axes[0]) is results.plot("age", ax=axes[1]) is figure
    results.plot_survival(gbsg2.head(2), ax=axes[2])
    times, survival = axes[2].lines[1].get_data()
    np.testing.assert_allclose(survival, results.predict_survival(gbsg2[1:2], times).iloc[0])
    with pytest.raises(ValueError, match="one panel"):
        results.plot(ax=axes[1])


def test_plot_fit_detects_curvature_below_linear_median(rng):
    x, z, noise = rng.uniform(-1, 1, (3, 4000))
    data = build_censored_frame(x + z + (1 + 2 * x**2) * noise, rng.normal(3, 2, 4000), x=x, z=z)
    figure = fit_formula("Surv(y, d) ~ x + z", data, 0.5).plot_fit()
    significant_levels = {ax.get_title(): ax.lines[-1].get_xdata() for ax in figure.axes}
    assert 0.1 in significant_levels["x"]
    assert 0.5 not in significant_levels["x"]
    assert not len(significant_levels["z"])
