"""Pooling of results, and statsmodels' MICE."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.imputation import mice

import survquant as sq

FORMULA = "Surv(np.log(time), cens) ~ horTh + age + tsize"


@pytest.fixture
def imputed(gbsg2, rng):
    return [gbsg2.assign(age=gbsg2.age + rng.normal(0, 5, len(gbsg2))) for _ in range(4)]


def fit_each(imputed, q, formula=FORMULA):
    return [sq.CensoredQuantReg.from_formula(formula, data).fit(q) for data in imputed]


def compute_total_covariance(fits):
    values = [np.ravel(fit.params) for fit in fits]
    within = np.mean([fit.cov_params() for fit in fits], axis=0)
    return within + (1 + 1 / len(fits)) * np.cov(values, rowvar=False)


@pytest.mark.parametrize("q", [0.25, [0.1, 0.25]])
@pytest.mark.parametrize("is_effect", [False, True])
def test_pooled_covariance_follows_rubins_rules(imputed, q, is_effect):
    fits = [fit.average_derivative() if is_effect else fit for fit in fit_each(imputed, q)]
    pooled = sq.pool_results(iter(fits))
    expected = compute_total_covariance(fits)
    assert_allclose(pooled.params, np.mean([fit.params for fit in fits], axis=0))
    assert_allclose(pooled.cov_params(), expected, atol=1e-12)
    assert_allclose(np.ravel(pooled.bse), np.sqrt(np.diag(expected)), rtol=1e-5)
    assert_allclose(pooled.pvalues, 2 * stats.t.sf(abs(pooled.tvalues), pooled.df))
    assert np.all(pooled.fmi.loc["age"] > pooled.fmi.loc["tsize"])
    assert pooled.summary().left["Imputations"] == "4"
    assert pooled.plot().axes


def test_single_constraint_tests_agree_with_pvalues(imputed):
    pooled = sq.pool_results(fit_each(imputed * 2, 0.25))
    assert pooled.f_test("age = 0").pvalue == pytest.approx(pooled.pvalues["age"])
    assert pooled.f_test("age = tsize").pvalue == pytest.approx(pooled.t_test("age = tsize").pvalue)


def test_pooling_commutes_with_level_differences(imputed):
    fits = fit_each(imputed, [0.1, 0.25])
    actual = sq.pool_results(fits).compare_levels(0.25, 0.1)
    expected = sq.pool_results([fit.compare_levels(0.25, 0.1) for fit in fits])
    assert_allclose(actual.params, expected.params)
    assert_allclose(actual.bse, expected.bse, rtol=1e-4)
    assert_allclose(actual.df, expected.df, rtol=0.2)  # the minimum over levels precedes the mean


def test_bootstrap_variances_give_t_intervals(imputed):
    fits = [fit.bootstrap(10, n_jobs=1) for fit in fit_each(imputed[:2], 0.1)]
    pooled = sq.pool_results(fits)
    assert_allclose(pooled.cov_params(), compute_total_covariance(fits))
    assert "percentiles" not in str(pooled.summary())


def test_treatment_effects_are_pooled_and_tabulated(imputed):
    models = (sq.CensoredQuantReg.from_formula(FORMULA, data) for data in imputed[:2])
    effects = [model.estimate_treatment_effect("horTh", 0.2) for model in models]
    pooled = sq.pool_results(effects)
    assert_allclose(pooled.cov_params(), compute_total_covariance(effects))
    assert "second table" not in str(pooled.summary())
    assert ["Averaged over", "all rows", "all rows"] in sq.make_table([effects[0], pooled]).footer


def test_coefficient_unidentified_in_one_imputation_is_nan(gbsg2):
    is_member = gbsg2.index % 5 == 0
    imputed = [gbsg2.assign(group=1 * is_member), gbsg2.assign(group=is_member * (1 - gbsg2.cens))]
    with pytest.warns(sq.IdentificationWarning):
        fits = fit_each(imputed, 0.2, f"{FORMULA} + group")
    with pytest.warns(sq.IdentificationWarning, match=r"NaN: group \(in 1 of 2\)"):
        pooled = sq.pool_results(fits)
    assert list(pooled.params.index[pooled.params.isna()]) == ["group"]
    assert np.isfinite(pooled.f_test("age = 0, tsize = 0").pvalue)
    assert np.isnan(pooled.f_test("age = 0, group = 0").pvalue)
    assert any("group (in 1 of 2)" in note for note in pooled.summary().notes)


def test_incompatible_results_are_rejected(gbsg2):
    (first,) = fit_each([gbsg2], 0.2)
    others = {
        "at least two": [],
        r"same q; got 0.2 in fits\[0\] and 0.1": fit_each([gbsg2], 0.1),
        r"and \[0.2\]": fit_each([gbsg2], [0.2]),
        "differ in pnodes": fit_each([gbsg2], 0.2, f"{FORMULA} + pnodes"),
        "same Dep. Variable": fit_each([gbsg2], 0.2, FORMULA.replace("np.log", "")),
        "same kind of estimate": [first.average_derivative()],
        "does not support AdditiveResults": [first.additive()],
        "already pooled": [sq.pool_results([first, first])],
    }
    for message, fits in others.items():
        with pytest.raises(ValueError, match=message):
            sq.pool_results([first, *fits])


def test_statsmodels_mice_agrees_with_pool_results(gbsg2):
    data = gbsg2[["time", "cens", "tsize"]].assign(age=gbsg2.age.mask(gbsg2.index % 4 == 0))
    imputer = mice.MICEData(data, rng=np.random.default_rng(0))
    formula = "Surv(np.log(time), cens) ~ age + tsize"
    analysis = mice.MICE(formula, sq.CensoredQuantReg, imputer, n_skip=0, fit_kwds={"q": 0.25})
    results = analysis.fit(n_burnin=1, n_imputations=3)
    pooled = sq.pool_results(analysis.results_list)
    assert_allclose(results.params, pooled.params)
    assert_allclose(results.bse, pooled.bse)
    assert "tsize" in str(results.summary())
    analysis.fit_kwds["q"] = [0.1, 0.25]
    with pytest.raises(ValueError, match="pool_results"):
        analysis.fit(n_burnin=0, n_imputations=2)
