"""Missing estimates, input validation, summaries and plots of the local model."""

import numpy as np
import pandas as pd
import pytest

import survquant as sq
from survquant.datasets import simulate_wave


def fit_local(data, terms="x1", q=0.5, **options):
    return sq.LocalCensoredQuantReg.from_formula(f"Surv(y, d) ~ {terms}", data).fit(q, **options)


@pytest.fixture(scope="module")
def data():
    return simulate_wave(500, 0).assign(
        arm=np.resize(["a", "b", "c"], 500), sex=np.resize([1, 2], 500)
    )


def test_unidentified_out_of_range_and_missing_points_are_nan_with_one_warning():
    results = fit_local(simulate_wave(1500, 0, follow_up=2.4), q=[0.25, 0.8])
    new_data = pd.DataFrame({"x1": [-0.5, 0.5, 1.5, 1e300, np.nan]}, index=list("abcde"))
    for method in (results.predict, results.derivative):
        with pytest.warns(
            sq.IdentificationWarning, match="3 of 4.*At 1, .*censoring.*At 2, .*too few rows"
        ) as caught:
            actual = method(new_data)
        assert len(caught) == 1 and list(actual.index) == list("abcde")
        assert (
            actual.notna().to_numpy().tolist() == [[True, True], [True, False]] + [[False] * 2] * 3
        )
    with pytest.warns(sq.IdentificationWarning):
        prediction = results.at(0.8).get_prediction(new_data)
    assert prediction.conf_band().notna().all(axis=1).tolist() == [True] + [False] * 4


def test_input_without_complete_rows_gives_nan(data):
    results = fit_local(data)
    assert results.predict({"x1": [np.nan]}).isna().all() and results.predict(data.head(0)).empty
    assert results.get_prediction({"x1": [np.nan]}).summary_frame().isna().all(axis=None)
    assert results.bootstrap(5).get_prediction({"x1": [np.nan]}).conf_band().isna().all(axis=None)


def test_point_outside_the_joint_support_is_nan(data):
    results = fit_local(data.assign(x2=data.x1 + data.x2 / 5), "x1 + x2")
    with pytest.warns(sq.IdentificationWarning, match="too few rows"):
        assert results.predict({"x1": 0.7, "x2": [0.7, -0.7]}).isna().tolist() == [False, True]


def test_empty_fixed_window_gives_nan(data):
    with pytest.warns(sq.IdentificationWarning, match="too few rows"):
        actual = fit_local(data[abs(data.x1) > 0.3], bandwidth=0.2).predict({"x1": [0, 0.6]})
    assert actual.isna().tolist() == [True, False]


@pytest.mark.parametrize("recorded", [0.1, 3.0])
def test_only_the_category_without_events_is_nan(data, recorded):
    is_rare = data.index < 25
    changed = data.assign(
        arm=np.where(is_rare, "a", "b"), d=data.d * ~is_rare, y=data.y.mask(is_rare, recorded)
    )
    with pytest.warns(sq.IdentificationWarning):
        actual = fit_local(changed, "x1 + arm").predict({"x1": 0, "arm": ["a", "b"]})
    assert np.isnan(actual[0]) and actual[1] == pytest.approx(2, abs=0.25)
    with pytest.warns(sq.IdentificationWarning, match=r"arm\[T.b\]"):
        effects = fit_local(changed, "x1 + arm").average_derivative()
    assert effects.params.isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x1 + I(x1**2)", {}, "list each covariate once"),
        ("bs(x1, df=5)", {}, "leave out bs"),
        ("x1 * arm", {}, "leave out x1:arm"),
        ("x1 * x2", {}, "leave out x1:x2"),
        ("x1 + I(0 * x2)", {}, r"I\(0 \* x2\) is constant"),
        ("x1 + twice", {}, "twice is collinear with x1"),
        ("x1", {"span": 1.5}, "span is the fraction"),
        ("x1", {"span": "CV"}, "or 'cv'"),
        ("x1", {"span": 0.3, "bandwidth": 1}, "not both"),
        ("x1", {"censoring_span": "cv"}, "censoring_span is"),
        ("x1 + x2", {"bandwidth": [1, 2, 3]}, r"one for each continuous covariate \(x1, x2\)"),
        ("x1", {"bandwidth": 0}, "positive"),
        ("x1", {"degree": -1}, "degree must"),
        ("x1", {"degree": 400}, "Use a lower degree"),
        ("x1 + x2", {"censoring_degree": 90}, "Use a lower degree"),
        ("x1", {"kernel": "gaussian"}, "kernel must"),
        ("x1", {"method": "smooth"}, "method must"),
        ("x1", {"q": 1}, "strictly between"),
    ],
)
def test_invalid_terms_and_options_raise_value_error(data, terms, options, message):
    with pytest.raises(ValueError, match=message):
        fit_local(data.assign(twice=2 * data.x1), terms, **options).predict()


def test_invalid_data_raises_value_error(data):
    with pytest.raises(ValueError, match="no events"):
        fit_local(data.assign(d=0))
    with pytest.raises(ValueError, match="y is 3 in every row"):
        fit_local(data.assign(y=3))
    with pytest.raises(ValueError, match="at most 10 continuous"):
        sq.LocalCensoredQuantReg(data.y, np.random.default_rng(0).random((500, 11))).fit()
    with pytest.raises(ValueError, match=r"sex is discrete.*1, 2; got 1.5"):
        fit_local(data, "x1 + sex").predict({"x1": 0, "sex": 1.5})
    with pytest.raises(ValueError, match=r"needs fit\(degree=3\)"):
        fit_local(data).derivative(data, order=3)


@pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
@pytest.mark.parametrize(("row_count", "covariate_count"), [(8, 1), (25, 3), (400, 10)])
def test_fit_with_few_rows_or_many_covariates(row_count, covariate_count):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, covariate_count))
    results = sq.LocalCensoredQuantReg(x.sum(axis=1) + rng.standard_normal(row_count) / 10, x).fit()
    assert results.predict(np.zeros((1, covariate_count)))[0] == pytest.approx(0, abs=0.2)
    np.testing.assert_allclose(results.average_derivative().params, 1, atol=0.2)


@pytest.mark.parametrize("method", ["martingale", "ipcw"])
def test_summary_reports_windows_and_unidentified_fraction(method):
    results = fit_local(simulate_wave(600, 0, follow_up=2.0), q=0.75, span=0.25, method=method)
    with pytest.warns(sq.IdentificationWarning, match="Levels up to"):
        summary = results.summary()
    assert summary.left["Bandwidth"] == "150 rows"
    assert float(summary.right["Not identified"][:-1]) > 60
    assert summary.left["Method"] == f"local {method}"
    assert "Events per window" in summary.tables[0].index
    assert ("Censoring weight" in summary.tables[0].index) == (method == "ipcw")


def test_plots_show_predictions_and_rows(data):
    import matplotlib.pyplot as plt

    curve = fit_local(data, "x1 + arm").plot(at={"arm": "b"}).axes[0]
    x, y = curve.lines[0].get_data()
    np.testing.assert_allclose(
        y, fit_local(data, "x1 + arm").predict({"x1": x, "arm": "b"}), rtol=1e-6
    )
    marker_counts = {c.get_label(): len(c.get_offsets()) for c in curve.collections}
    assert marker_counts["Censored"] == (data.d == 0).sum() and "95% uniform band" in marker_counts
    assert len(fit_local(data, "x1 + x2", q=[0.3, 0.5]).plot().axes) == 3  # with the color bar
    _, ax = plt.subplots()
    assert len(fit_local(data, "x1 + x2", q=[0.3, 0.5]).plot("x2", ax=ax).axes[0].lines) == 2
    with pytest.raises(ValueError, match="arm has the categories"):
        fit_local(data, "x1 + arm").plot(at={"arm": "z"})


def test_oversized_inference_raises_value_error(data):
    results = fit_local(data).bootstrap(10**12)
    with pytest.raises(ValueError, match="GB of memory"):
        results.get_prediction(data.head()).summary_frame()
    prediction = fit_local(data).bootstrap(10**9).get_prediction({"x1": np.zeros(1000)})
    with pytest.raises(ValueError, match="GB of memory"):
        prediction.conf_band()
