"""The default method's test of linearity, and its fits."""

import pickle

import numpy as np
import pytest
from linear_helpers import build_model, compute_max_z, get_diagnostic_levels, get_diagnostic_terms
from scipy import stats

import survquant as sq
from survquant.core.diagnostics import Code

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
SCALES = {
    "convex": lambda x, other: np.sqrt(0.5 + 0.5 * x**2),
    "step": lambda x, other: 1 + 1.0 * (x > 0),
    "interaction": lambda x, other: np.exp(0.5 * x * other),
}
LEVELS = [0.002, 0.3, 0.5]


def build_nonlinear_model(scale="convex", row_count=5000, limit=0.0, **options):
    """Return a model whose median is -x, with an upper limit."""
    x, other, noise = np.random.default_rng(0).standard_normal((3, row_count))
    endog = np.minimum(SCALES[scale](x, other) * noise - x, limit)
    return sq.CensoredQuantReg(endog, np.c_[np.ones(row_count), x, other], limit=limit, **options)


@pytest.mark.parametrize("scale", SCALES)
def test_switches_when_only_the_median_is_linear(scale):
    results = build_nonlinear_model(scale).fit()
    assert results.method == "single-level"
    assert results.linearity_pvalue < 0.005
    assert compute_max_z(results.params, [0, -1, 0], results.bse) < 3


def test_switches_with_few_clusters():
    assert build_nonlinear_model(groups=np.arange(5000) % 5).fit().method == "single-level"


def test_error_says_when_only_the_rejected_method_identifies_a_level():
    terms = "priors + tserved + felon + alcohol + drugs + black + married + educ + age"
    data = sq.datasets.load("recid")
    model = sq.CensoredQuantReg.from_formula(f"Surv(durat, cens == 0) ~ {terms}", data)
    with pytest.raises(sq.IdentificationError, match=r'method="smooth" reports more'):
        model.fit(0.7)


def test_summary_names_the_method_and_the_reason():
    results = build_nonlinear_model().fit()
    summary = results.summary()
    assert summary.left["Method"] == "single-level"
    assert summary.right["Linearity p-value"] == "<0.001"
    assert get_diagnostic_terms(results, Code.LINEARITY_REJECTED) in (
        ["x1"],
        ["the fitted quantile"],
    )


def test_equals_the_process_under_linearity():
    model = build_model(sq.datasets.simulate_linear(1000, 5, 0))
    results = model.fit()
    assert results.method == "smooth"
    assert get_diagnostic_levels(results, Code.LINEARITY_NOT_REJECTED) == [0.5]
    np.testing.assert_array_equal(results.params, model.fit(method="smooth").params)


@pytest.mark.parametrize("is_clustered", [False, True])
def test_size_is_controlled(is_clustered):
    pvalues = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        groups = np.arange(1000) // (10 if is_clustered else 1)
        x, noise = rng.standard_normal((2, 1000))[:, groups]
        latent = (1 + np.exp(x / 2)) * (noise + rng.standard_normal(1000))
        exog = np.c_[np.ones(1000), np.exp(x / 2)]
        options = {"groups": groups} if is_clustered else {}
        model = sq.CensoredQuantReg(np.minimum(latent, 1), exog, limit=1, **options)
        pvalues.append(model.fit().linearity_pvalue)
    assert 0.02 <= np.mean(np.array(pvalues) < 0.2) <= 0.25


def test_pvalue_matches_a_plain_computation(rng):
    x, noise = rng.standard_normal((2, 1500))
    latent = x + np.sqrt(0.7 + 0.3 * x**2) * noise
    censoring = rng.normal(0, 1, 1500)
    endog, exog = np.minimum(latent, censoring), np.c_[np.ones(1500), x]
    status = latent <= censoring
    model = sq.CensoredQuantReg(endog, exog, status)
    process = model.fit([0.0125, 0.05], method="smooth")
    z = stats.zscore(x)
    residuals = (endog - exog @ process.params[0.05].to_numpy()) / process.bandwidth[0.05]
    martingales = process.resid_martingale[:, 1]
    variances = status * stats.norm.cdf(-residuals) - 2 * martingales / 3
    density = status * np.maximum(5 - (residuals / 3.5) ** 2, 0)
    statistics = []
    for transform in (np.where(abs(z) < 2, z**2, 4 * abs(z) - 4), z.clip(-0.5, 0.5)):
        projection = np.polynomial.Polynomial.fit(z, transform, 1, w=np.sqrt(density))
        added = transform - projection(z)
        statistics.append(abs(added @ martingales) / np.sqrt(added**2 @ variances))
    # Only the node 0.05 is tested, since fewer than 20 rows are expected below 0.0125.
    expected = 2 * 2 * stats.norm.sf(max(statistics))
    assert expected < 0.05
    assert model.fit(0.1).linearity_pvalue == pytest.approx(expected, rel=0.05)


def test_does_not_switch_with_few_censored_rows_below_the_fit():
    results = build_nonlinear_model(limit=3.0).fit()
    assert results.linearity_pvalue < 0.005
    assert results.method == "smooth"
    assert get_diagnostic_levels(results, Code.NONLINEARITY_NEGLIGIBLE) == [0.5]


def test_switches_for_a_missing_intercept(rng):
    x = rng.uniform(0, 2, 5000)
    latent, censoring = x + rng.standard_normal(5000), rng.normal(1, 1, 5000)
    results = sq.CensoredQuantReg(np.minimum(latent, censoring), x, latent <= censoring).fit()
    assert results.method == "single-level"
    assert compute_max_z(results.params, 1, results.bse) < 3


def test_saturated_model_of_whole_weeks_is_not_rejected(rng):
    site = rng.integers(0, 4, 50_000)
    weeks, censoring = np.ceil(rng.exponential([5 + 3 * site, np.full(50_000, 20)]))
    data = {"y": np.minimum(weeks, censoring), "d": weeks <= censoring, "site": site}
    results = sq.CensoredQuantReg.from_formula("Surv(y, d) ~ C(site)", data).fit([0.3, 0.7])
    assert not (results.linearity_pvalue < 0.5).any()


@pytest.mark.parametrize("options", [{"rule": "trapezoid"}, {"grid": np.arange(1, 11) / 20}])
def test_grid_or_rule_selects_the_process(options):
    results = build_nonlinear_model().fit(**options)
    assert results.method == "smooth"
    assert np.isnan(results.linearity_pvalue)


@pytest.mark.parametrize("side", ["right", "left"])
def test_each_level_equals_its_own_fit(side):
    sample = build_nonlinear_model(row_count=3000).sample
    sign = 1 if side == "right" else -1
    levels = LEVELS if side == "right" else [0.998, 0.7, 0.5]
    model = sq.CensoredQuantReg(sign * sample.endog, sample.exog, side=side, limit=0)
    results = model.fit(levels)
    bootstrap = results.bootstrap(20)
    assert results.method[levels].tolist() == ["smooth", "single-level", "single-level"]
    assert "Linearity p-value" in str(results.summary())
    for q in levels:
        alone = model.fit(q)
        actual = results.at(q)
        assert actual.linearity_pvalue == pytest.approx(alone.linearity_pvalue, 0.05, nan_ok=True)
        assert compute_max_z(actual.params, alone.params, alone.bse) < 0.03
        np.testing.assert_allclose(actual.bse, alone.bse, rtol=0.03)
        assert compute_max_z(bootstrap.at(q).draws, alone.bootstrap(20).draws, alone.bse) < 0.3


def test_switched_results_keep_every_operation_after_loading():
    model = build_nonlinear_model(row_count=2000)
    results = model.fit(LEVELS)
    loaded = pickle.loads(pickle.dumps(results))
    np.testing.assert_allclose(loaded.bootstrap(10).bse, results.bootstrap(10).bse)
    assert loaded.test_constant("x1").pvalue == pytest.approx(results.test_constant("x1").pvalue)
    process = model.fit(LEVELS, method="smooth")
    np.testing.assert_array_equal(loaded.resid_martingale, process.resid_martingale)
    assert loaded.plot_fit().axes
    results.remove_data()
    content = pickle.dumps(results)
    assert model.sample.exog[7, 1].tobytes() not in content
    assert str(pickle.loads(content).summary()) == str(loaded.summary())
