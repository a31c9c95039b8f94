"""Unidentified levels and coefficients, and levels without inference."""

import numpy as np
import pandas as pd
import pytest
from linear_helpers import (
    build_censored_frame,
    compute_max_z,
    find_diagnostics,
    fit_formula,
    get_diagnostic_levels,
    get_diagnostic_terms,
)

import survquant as sq
from survquant.core.diagnostics import Code

IGNORE_IDENTIFICATION = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")


@pytest.fixture
def trial_data(rng):
    """Two arms, censored at the median of arm 1."""
    arm = rng.integers(2, size=3000)
    return build_censored_frame(arm + rng.standard_normal(3000), 1.0, arm=arm)


def test_unidentified_level_raises_with_identified_range(trial_data):
    pattern = r"q=0\.95.*Identified levels: about 0\.01 to 0\.8\.$"
    with pytest.raises(sq.IdentificationError, match=pattern):
        fit_formula("Surv(y, d) ~ arm", trial_data, 0.95)
    pattern = r"Identified levels: about 0\.2 to 0\.99\.$"
    with pytest.raises(sq.IdentificationError, match=pattern):
        fit_formula("Surv(-y, d) ~ arm", trial_data, 0.05, side="left")


def test_unidentified_levels_are_nan_with_one_warning(trial_data):
    with pytest.warns(sq.IdentificationWarning, match=r"0\.9, 0\.95") as caught:
        analytic = fit_formula("Surv(y, d) ~ arm", trial_data, [0.3, 0.9, 0.95])
    assert len(caught) == 1
    assert caught[0].filename.endswith("linear_helpers.py")  # the caller of `fit`
    expected = [True, False, False]
    for results in (analytic, analytic.bootstrap(20)):
        assert results.bse.notna().all().tolist() == expected
        assert results.conf_band("arm").notna().all(axis=1).tolist() == expected
        assert results.predict(trial_data.head(2)).notna().all().tolist() == expected
        assert get_diagnostic_levels(results, Code.LEVEL_NOT_IDENTIFIED) == [0.9, 0.95]
        assert "is not identified" in str(results.summary())


@IGNORE_IDENTIFICATION
def test_summary_renders_without_any_identified_level(trial_data):
    results = fit_formula("Surv(y, d) ~ arm", trial_data, [0.97, 0.99])
    assert results.params.isna().all().all()
    assert results.bootstrap(5).bse.isna().all().all()
    assert "nan" in str(results.summary())


@pytest.mark.parametrize("formula", ["Surv(y, d) ~ group + x", "Surv(y, d) ~ x + group"])
def test_group_without_events_does_not_affect_other_coefficients(formula, rng):
    x, noise = rng.standard_normal((2, 2000))
    group = 1.0 * (np.arange(2000) < 200)
    data = build_censored_frame(x + noise, np.where(group, x - 6, 3), x=x, group=group)
    with pytest.warns(sq.IdentificationWarning):
        results = fit_formula(formula, data, 0.5)
    assert get_diagnostic_terms(results, Code.TERMS_NOT_IDENTIFIED) == ["group"]
    expected = fit_formula("Surv(y, d) ~ x", data[group == 0], 0.5)
    assert np.isnan(results.params["group"])
    assert compute_max_z(results.params.drop("group"), expected.params, expected.bse) < 0.15
    np.testing.assert_allclose(results.bse.drop("group"), expected.bse, rtol=0.1)


@IGNORE_IDENTIFICATION
def test_predictions_are_invariant_to_reference_category(gbsg2):
    new_data = pd.DataFrame({"pnodes": 3, "tgrade": ["I", "II", "III"]})
    default, recoded = (
        fit_formula(f"Surv(np.log(time), cens) ~ pnodes + {grade}", gbsg2, 0.55)
        for grade in ("tgrade", "C(tgrade, Treatment('II'))")
    )
    assert default.params.isna().sum() == 3  # grade I has no events above the fitted quantile
    assert default.predict(new_data).isna().tolist() == [True, False, False]
    # In a draw that does not identify a grade, its quantile is arbitrary beyond its last event.
    bootstrapped = default.bootstrap(100), recoded.bootstrap(100)
    for pair, tolerance in (((default, recoded), 0.02), (bootstrapped, 0.05)):
        tables = [results.get_prediction(new_data).summary_frame() for results in pair]
        np.testing.assert_allclose(*tables, rtol=tolerance)
    contrast = default.t_test("tgrade[T.III] = tgrade[T.II]")
    assert contrast.sd[0] == pytest.approx(recoded.bse.iloc[2], rel=0.02)


def test_point_mass_has_no_inference_and_warning_lists_other_levels(rng):
    arm = rng.integers(2, size=3000)
    data = {"y": np.exp(rng.normal(arm)) * (rng.random(3000) < 0.7), "arm": arm}
    with pytest.warns(sq.IdentificationWarning, match=r"point mass.*outcome 0,.*about 0\.35? to"):
        results = fit_formula("y ~ arm", data, [0.15, 0.7])
    assert get_diagnostic_levels(results, Code.POINT_MASS) == [0.15]
    assert results.params[0.15].abs().max() < 1e-9
    assert results.pvalues.isna().all().tolist() == [True, False]
    assert results.bootstrap(20).pvalues.isna().all().tolist() == [True, False]


@pytest.mark.parametrize("bandwidth", [None, 0.01])
@pytest.mark.parametrize("censoring", [np.inf, 2.5])
def test_exact_fit_has_estimates_and_no_standard_errors(bandwidth, censoring, rng):
    x = rng.random(200)
    data = build_censored_frame(1 + 2 * x, censoring, x=x)
    with pytest.warns(sq.IdentificationWarning):
        results = sq.CensoredQuantReg.from_formula("Surv(y, d) ~ x", data).fit(bandwidth=bandwidth)
    assert get_diagnostic_levels(results, Code.DEGENERATE_RESIDUALS) == [0.5]
    np.testing.assert_allclose(results.params, [1, 2], atol=0.01)
    assert results.bse.isna().all()


def test_level_beyond_sample_has_no_inference(rng):
    with pytest.warns(sq.IdentificationWarning):
        results = fit_formula("y ~ 1", {"y": rng.random(100)}, 0.001)
    (diagnostic,) = find_diagnostics(results, Code.LEVEL_BEYOND_SAMPLE)
    assert diagnostic.values["row_count"] == 100
    assert results.bse.isna().all()


@IGNORE_IDENTIFICATION
def test_levels_above_unidentified_level_are_unidentified():
    # A few events with a large tserved remain above the fitted quantile at every level.
    data = sq.datasets.load("recid")
    formula = "Surv(durat, cens == 0) ~ priors + tserved"
    is_reported = fit_formula(formula, data, np.arange(6, 16) / 20).params.notna().any()
    assert is_reported.tolist() == [True] * 2 + [False] * 8
    with pytest.raises(sq.IdentificationError):
        fit_formula(formula, data, 0.65)


@IGNORE_IDENTIFICATION
def test_level_slightly_beyond_limit_is_rarely_reported(rng):
    is_reported = []
    for _ in range(100):
        exog = np.c_[np.ones(300), rng.standard_normal((300, 3))]
        latent = rng.standard_normal(300)
        results = sq.CensoredQuantReg(latent.clip(max=0), exog, limit=0).fit([0.4, 0.55])
        is_reported.append(results.params.notna().any())
    rate_below_limit, rate_above_limit = np.mean(is_reported, axis=0)
    assert rate_below_limit > 0.95
    assert rate_above_limit < 0.2


def test_covariate_outlier_beyond_limit_does_not_affect_standard_errors(rng):
    x, noise = rng.standard_normal((2, 600))
    moderate, extreme = (
        sq.CensoredQuantReg.from_formula(
            "y ~ x", {"y": np.r_[1, (x + noise).clip(max=1)], "x": np.r_[outlier, x]}, limit=1
        ).fit(method="powell")
        for outlier in (10, 9999)
    )
    np.testing.assert_allclose(extreme.bse, moderate.bse, rtol=0.02)


def test_large_extrapolated_fraction_warns(rng):
    x, noise = rng.standard_normal((2, 2000))
    with pytest.warns(sq.IdentificationWarning):
        results = fit_formula("Surv(y, d) ~ x", build_censored_frame(2 * x + noise, 0, x=x), 0.7)
    assert get_diagnostic_levels(results, Code.EXTRAPOLATION) == [0.7]
    fraction = np.mean(results.fittedvalues > results.model.endog[results.model.status].max())
    assert results.summary().right["Fitted beyond last event"] == f"{fraction:.1%}"


@pytest.mark.parametrize(
    ("formula", "pattern"),
    [
        ("Surv(time, cens == 7) ~ age", "no events"),
        (
            "Surv(time, cens) ~ age + tsize + I(2 * age - 1)",
            r"I\(2 \* age - 1\) is collinear with age,",
        ),
        ("Surv(time, cens) ~ age + I(0 * age + 3)", r"I\(0 \* age \+ 3\) is constant"),
        ("Surv(time, cens) ~ age + I(0 * age)", r"I\(0 \* age\) is constant"),
        ("Surv(time, cens) ~ C(time)", "fit_regularized"),
    ],
)
def test_invalid_design_error_names_cause(gbsg2, formula, pattern):
    model = sq.CensoredQuantReg.from_formula(formula, gbsg2)
    with pytest.raises(ValueError, match=pattern):
        model.fit()
