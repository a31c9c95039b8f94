"""The conditional Kaplan-Meier estimator and the censoring weights."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import SurvfuncRight

import survquant as sq

build_model = sq.ConditionalKaplanMeier.from_formula


@pytest.fixture(scope="module")
def tied_data():
    data = sq.datasets.simulate_wave(400, 1)
    return data.assign(y=(data.y * 5).round(), arm=np.arange(400) % 2, w=1 + np.arange(400) % 3)


def compute_product_limit(y, event, weights, times):
    """Return the textbook product-limit estimate at `times`."""
    event_times = np.unique(y[event & (weights > 0)])
    hazard = np.array(
        [weights[event & (y == t)].sum() / weights[y >= t].sum() for t in event_times]
    )
    return np.array([np.prod(1 - hazard[event_times <= t]) for t in times])


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov", "triangular"])
def test_curve_matches_equations_5_and_6_with_ties(tied_data, degree, kernel):
    point, widths, times = np.array([0.8, -0.2]), np.array([0.5, 0.7]), [9, 3, 7.5, 11]
    a, b = ((tied_data[["x1", "x2"]].to_numpy() - point) / widths).T
    kernel_weights = {
        "uniform": np.maximum(abs(a), abs(b)) <= 1,
        "epanechnikov": (1 - a * a - b * b).clip(0),
        "triangular": (1 - np.hypot(a, b)).clip(0),
    }[kernel] * tied_data.w.to_numpy()
    design = np.c_[a**0, a, b, a * a, a * b, b * b][:, : [1, 3, 6][degree]]
    weights = (
        np.linalg.inv((design.T * kernel_weights) @ design)[0] @ design.T * kernel_weights
    ).clip(0)
    model = build_model("Surv(y, d) ~ x1 + x2", tied_data, weights="w")
    results = model.fit(degree=degree, bandwidth=widths, kernel=kernel)
    expected = compute_product_limit(
        tied_data.y.to_numpy(), tied_data.d.to_numpy() == 1, weights, times
    )
    actual = results.predict_survival({"x1": 0.8, "x2": -0.2}, times).iloc[0]
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_strata_match_statsmodels(tied_data):
    results = build_model("Surv(y, d) ~ C(arm)", tied_data).fit()
    for arm, rows in tied_data.groupby("arm"):
        reference = SurvfuncRight(rows.y, rows.d)
        actual = results.predict_survival({"arm": arm}, reference.surv_times)
        np.testing.assert_allclose(actual.iloc[0], reference.surv_prob, atol=1e-12)
        quartiles = results.predict({"arm": arm}, [0.25, 0.5]).iloc[0]
        assert list(quartiles) == [reference.quantile(0.25), reference.quantile(0.5)]


@pytest.mark.parametrize("side", ["right", "left"])
def test_uncensored_curve_is_the_empirical_distribution(tied_data, side):
    results, times = (
        build_model("y ~ 1", tied_data, side=side).fit(),
        np.array([-1, 4, 4.5, 10, 99]),
    )
    survival = results.predict_survival(tied_data.head(1), times).iloc[0]
    np.testing.assert_allclose(survival, [(tied_data.y > t).mean() for t in times], atol=1e-12)
    levels = np.arange(1, 40) / 40
    expected = np.sort(tied_data.y)[np.arange(1, 40) * 10 - 1]
    np.testing.assert_array_equal(results.predict(tied_data.head(1), levels).iloc[0], expected)


def test_estimate_is_nan_after_follow_up_or_out_of_range():
    data = sq.datasets.simulate_wave(500, 0, covariates=1, follow_up=2.2)
    results = build_model("Surv(y, d) ~ x1", data).fit()
    with pytest.warns(sq.IdentificationWarning, match="2 of 2") as caught:
        table = results.predict_survival(pd.DataFrame({"x1": [0.5, 3, np.nan]}), [2.2, 2.3])
    assert len(caught) == 1
    np.testing.assert_array_equal(table.notna(), [[True, False], [False, False], [False, False]])
    with pytest.warns(sq.IdentificationWarning):
        assert results.predict({"x1": [-0.5, 0.5]}, 0.6).isna().tolist() == [False, True]


def test_empty_stratum_gives_nan(tied_data):
    data = tied_data.assign(
        site=np.where(tied_data.arm == 1, "a", np.where(tied_data.x1 > 0, "a", "b"))
    )
    results = build_model("Surv(y, d) ~ arm + site", data).fit()
    with pytest.warns(sq.IdentificationWarning):
        median = results.predict({"arm": [0, 1], "site": "b"})
    assert median.isna().tolist() == [False, True]


def test_intercept_only_local_fit_is_the_kaplan_meier_quantile(tied_data):
    reference, levels = SurvfuncRight(tied_data.y, tied_data.d), np.arange(1, 16) / 20
    results = sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ 1", tied_data).fit(q=levels)
    np.testing.assert_allclose(
        results.predict(tied_data.head(1)).iloc[0], [*map(reference.quantile, levels)]
    )


@pytest.mark.parametrize("row_count", [60, 3000])  # at 3,000 rows, neighbors share a window
def test_censoring_influence_matches_finite_differences(row_count):
    data = sq.datasets.simulate_wave(row_count, 2).assign(
        y=lambda d: d.y.round(1), arm=np.arange(row_count) % 2
    )
    model = sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ x1 + arm", data)
    censoring = model.fit(censoring_degree=0)._fit.local_levels[0].censoring
    rng = np.random.default_rng(0)
    base, truncated_times, _ = censoring.compute_weights(0.437, np.ones(row_count))
    scores = rng.standard_normal((row_count, 2)) * base[:, None]
    influence = scores.copy()
    censoring.correct_scores(influence, np.arange(len(influence)), truncated_times)
    for k in rng.choice(row_count, 12):
        weights = 1 + 1e-6 * (np.arange(row_count) == k)
        perturbed = weights * censoring.compute_weights(0.437, weights).inverse_probabilities
        change = np.divide(perturbed, base, out=np.ones(row_count), where=base > 0) - 1
        np.testing.assert_allclose(influence[k], change @ scores / 1e-6, atol=1e-4)


def test_pooling_preserves_the_factor_that_predicts_censoring():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(400, 6)), columns=list("abcdef"))
    latent, limit = rng.exponential(size=400), rng.exponential(np.where(data.e, 0.5, 20))
    data = data.assign(y=np.minimum(latent, limit), observed=latent < limit)
    results = sq.LocalCensoredQuantReg.from_formula("Surv(y, observed) ~ a+b+c+d+e+f", data).fit()
    strata = results._fit.local_levels[0].censoring.stratification.strata
    assert 2 <= len(strata) < 16 and min(len(stratum.row_indices) for stratum in strata) >= 30
    dummy = results._fit.covariates.rows.variables[4]
    assert all(np.ptp(dummy[stratum.row_indices]) == 0 for stratum in strata)


def test_summary_plot_and_saving(tied_data, tmp_path):
    results = build_model("Surv(y, d) ~ x1 + arm", tied_data).fit(span=0.5)
    results.save(tmp_path / "curves")
    loaded = sq.load(tmp_path / "curves")
    pd.testing.assert_series_equal(
        loaded.predict(tied_data.head()), results.predict(tied_data.head())
    )
    assert "arm = 1" in str(results.summary()) and "100 rows" in str(results.summary())
    assert (
        len(results.plot().axes[0].lines) == 6
        and len(results.plot(tied_data.head(2)).axes[0].lines) == 2
    )


def test_oversized_survival_table_raises_value_error(tied_data):
    results = build_model("Surv(y, d) ~ x1", tied_data).fit()
    with pytest.raises(ValueError, match="GB of memory"):
        results.predict_survival({"x1": np.zeros(10**6)}, np.arange(10**6))
