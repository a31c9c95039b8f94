"""Marginal quantiles, treatment effects and decompositions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from linear_helpers import build_censored_frame, compute_max_z
from numpy.testing import assert_allclose
from scipy import stats

import survquant as sq

build_model = sq.CensoredQuantReg.from_formula
FORMULA = "Surv(y, d) ~ treated * x"
LEVELS = [0.2, 0.4]


def simulate_data(row_count=800, seed=0):
    """Return confounded data with the potential outcomes y0 and y1, followed up to 2.5."""
    rng = np.random.default_rng(seed)
    x, noise, assignment, censoring = rng.standard_normal((4, row_count))
    treated = (0.6 * x > assignment).astype(int)
    y0 = 1 + 0.5 * x + 0.6 * noise
    y1 = 1.4 + x + 0.8 * noise
    latent = np.where(treated, y1, y0)
    columns = {"x": x, "treated": treated, "y0": y0, "y1": y1, "outcome": latent}
    return build_censored_frame(latent, np.minimum(2.5, 2.5 + censoring), **columns)


@pytest.fixture(scope="module")
def data():
    return simulate_data()


@pytest.fixture(scope="module")
def effect(data):
    return build_model(FORMULA, data).estimate_treatment_effect("treated", LEVELS)


@pytest.fixture(scope="module")
def large_data():
    return simulate_data(12_000)


@pytest.mark.parametrize("target", ["all", "treated"])
def test_treatment_effect_matches_potential_outcomes(large_data, target):
    results = build_model(FORMULA, large_data).estimate_treatment_effect("treated", LEVELS, target)
    rows = large_data if target == "all" else large_data[large_data.treated == 1]
    expected = rows[["y0", "y1"]].quantile(LEVELS).to_numpy().T
    assert_allclose(results.quantiles.params, expected, atol=0.035)
    assert_allclose(results.params.loc["treated"], np.diff(results.quantiles.params, axis=0)[0])
    assert results.test_constant().pvalue < 0.01


def test_decomposition_matches_potential_outcomes(large_data):
    results = build_model("Surv(y, d) ~ x", large_data).decompose_gap("treated", 0.3)
    first, second = (rows for _, rows in large_data.groupby("treated"))
    low, middle, high = (values.quantile(0.3) for values in (first.y0, second.y0, second.y1))
    assert list(results.params.index) == ["total", "composition", "structure"]
    assert_allclose(results.params, [high - low, middle - low, high - middle], atol=0.04)


def test_uncensored_marginal_has_the_sample_quantile_and_its_standard_error(large_data):
    """Most of the variance is from sampling the covariate."""
    outcome = 2 * large_data.x + large_data.y0
    results = build_model("y ~ x", large_data.assign(y=outcome)).estimate_marginal_quantiles(0.3)
    expected_se = np.sqrt(0.21 / len(outcome)) * outcome.std() / stats.norm.pdf(stats.norm.ppf(0.3))
    assert compute_max_z(results.params, outcome.quantile(0.3), expected_se) < 1
    assert 0.85 < results.bse.iloc[0] / expected_se < 1.05


def test_bootstrap_agrees_with_analytic_errors(data):
    model = build_model("Surv(y, d) ~ x", data, weights=1 + data.index % 3)
    analytic = model.decompose_gap("treated", 0.3)
    drawn = analytic.bootstrap(60, multiplier="pairs", n_jobs=1)
    assert_allclose(drawn.params, analytic.params)
    assert_allclose(drawn.bse, analytic.bse, rtol=0.25)
    assert compute_max_z(drawn.draws.mean(axis=0), analytic.params, analytic.bse) < 0.6


def test_weights_match_repeated_rows(data):
    counts = 1 + 2 * (data.x > 0)
    weighted, repeated = (
        model.estimate_treatment_effect("treated", 0.4).quantiles
        for model in (
            build_model(FORMULA, data, weights=counts),
            build_model(FORMULA, data.loc[data.index.repeat(counts)]),
        )
    )
    assert compute_max_z(weighted.params, repeated.params, weighted.bse) < 0.15


@pytest.mark.parametrize("groups", ["unit", ["unit", "block"]])
def test_clusters_of_copies_keep_the_standard_error(data, effect, groups):
    copies = pd.concat([data.assign(unit=data.index)] * 3, ignore_index=True)
    copies["block"] = copies.index % 499
    clustered = build_model(FORMULA, copies, groups=groups)
    assert_allclose(clustered.estimate_treatment_effect("treated", LEVELS).bse, effect.bse, 0.2)


def test_single_treated_cluster_has_no_standard_error(data):
    model = build_model(FORMULA, data, groups=np.where(data.treated, -1, data.index))
    results = model.estimate_treatment_effect("treated", 0.3)
    assert results.params.notna().all()
    assert results.bse.isna().all()
    assert "single row or cluster" in " ".join(results.summary().notes)


def test_treatment_coding_does_not_matter(data, effect):
    coded = data.assign(
        flag=data.treated == 1,
        arm=np.where(data.treated, "drug", "placebo"),
        product=data.treated * data.x,
        constant=1.0,
    )
    arrays = sq.CensoredQuantReg(coded.y, coded[["constant", "treated", "x", "product"]], coded.d)
    for model, name in (
        (build_model("Surv(y, d) ~ flag * x", coded), "flag"),
        (build_model("Surv(y, d) ~ C(arm, Treatment('placebo')) * x", coded), "arm"),
        (build_model("Surv(y, d) ~ x + I(treated * x) + np.exp(treated)", coded), "treated"),
        (arrays, "treated"),
    ):
        assert_allclose(
            model.estimate_treatment_effect(name, LEVELS).params, effect.params, 0, 2e-3
        )


def test_counterfactual_data_matches_a_potential_outcome(data, effect):
    model = build_model(FORMULA, data)
    paired = model.estimate_marginal_quantiles(LEVELS, data.assign(treated=1))
    assert_allclose(paired.params.iloc[0], effect.quantiles.params.iloc[1])
    assert_allclose(paired.bse.iloc[0], effect.quantiles.bse.iloc[1], rtol=1e-5)
    fixed = model.estimate_marginal_quantiles(LEVELS, data.assign(treated=1).iloc[::-1])
    assert_allclose(fixed.params, paired.params, rtol=1e-5)
    assert (fixed.bse < paired.bse).all(axis=None)


def test_one_complete_row_gives_the_conditional_quantile(data):
    model = build_model(FORMULA, data)
    row = {"treated": [1, 1], "x": [0.3, np.nan]}
    with pytest.warns(sq.IdentificationWarning, match="omits 1 of the 2 rows"):
        marginal = model.estimate_marginal_quantiles(0.4, row)
    conditional = model.fit(0.4, method="smooth").get_prediction(row)
    assert_allclose(marginal.params, conditional.predicted[0], rtol=1e-4)
    assert_allclose(marginal.bse, conditional.se[0], rtol=1e-2)


def test_left_censoring_mirrors_right_censoring(data, effect):
    model = build_model("Surv(-y, d) ~ treated * x", data, side="left")
    mirrored = model.estimate_treatment_effect("treated", [0.6, 0.8])
    assert_allclose(mirrored.params.iloc[:, ::-1], -effect.params, rtol=1e-5)
    assert_allclose(mirrored.bse.iloc[:, ::-1], effect.bse, rtol=1e-4)


def test_quantile_beyond_the_limit_is_observed_as_the_limit(data):
    model = build_model("np.maximum(outcome, 1.1) ~ treated * x", data, side="left", limit=1.1)
    with pytest.raises(sq.IdentificationError, match=r"beyond 1\.1.*treated = 0"):
        model.estimate_treatment_effect("treated", 0.47)
    observed = model.estimate_treatment_effect("treated", 0.47, scale="observed")
    control, treated = observed.quantiles.params
    assert control == 1.1
    assert_allclose(treated, data.y1.quantile(0.47), atol=0.1)
    assert_allclose(observed.bse, observed.quantiles.bse.iloc[1], rtol=1e-5)


def test_quantile_beyond_the_follow_up_of_one_arm_is_not_reported(data):
    shortened = build_censored_frame(data.outcome, np.where(data.treated, 1.2, 4))
    model = build_model(FORMULA, shortened.join(data[["x", "treated"]]))
    with pytest.warns(sq.IdentificationWarning, match=r"beyond 1\.2.*treated = 1"):
        results = model.estimate_treatment_effect("treated", [0.2, 0.7])
    assert results.quantiles.params.isna().to_numpy().tolist() == [[False, False], [False, True]]


def test_marginal_matches_sample_quantiles_under_heavy_censoring():
    rossi = sq.datasets.load("rossi")
    model = build_model("Surv(week, arrest) ~ fin + age + prio", rossi)
    with pytest.warns(sq.IdentificationWarning, match="fewer than 2 of the 432.*beyond 52"):
        results = model.estimate_marginal_quantiles([0.001, 0.1, 0.25, 0.3])
    assert_allclose(
        results.params.iloc[0], [np.nan, *rossi.week.quantile([0.1, 0.25]), np.nan], 0.03
    )


def test_misspecified_model_is_reported_but_rounding_is_not(data):
    build_model("np.round(y1) ~ x", data).estimate_marginal_quantiles([0.25, 0.5])
    with pytest.warns(sq.IdentificationWarning, match="does not fit the distribution"):
        build_model("np.exp(2 * y1) ~ x", data).estimate_marginal_quantiles(0.5)


@pytest.mark.parametrize("limit", [None, 3.5])
def test_curvature_that_biases_the_counterfactual_is_reported(data, limit):
    rows = data.assign(curved=(data.y1 + 0.3 * data.x**2).clip(upper=limit))
    model = build_model("curved ~ x", rows, limit=limit)
    with pytest.warns(sq.IdentificationWarning, match="need linear quantiles"):
        model.decompose_gap("treated", 0.5)


def test_rounded_outcome_at_a_limit_has_the_effect_of_the_unrounded_one(large_data):
    """With the censoring point at the limit itself, the effect is over 0.55."""
    rows = large_data.assign(score=(large_data.y1 + 0.45 * large_data.treated).round().clip(1))
    model = build_model("score ~ treated + x", rows, side="left", limit=1)
    effect = model.estimate_treatment_effect("treated", 0.7)
    assert effect.params["treated"] == pytest.approx(0.45, abs=0.04)
    observed = model.estimate_marginal_quantiles(0.3, scale="observed")
    assert observed.params["quantile"] == rows.score.quantile(0.3) == 1


def test_quantile_that_depends_on_mass_above_the_rows_limits_is_not_reported(data):
    """Half of each row's distribution is observed, although the largest limit is far above."""
    model = build_model("np.minimum(y1, 1.4 + x) ~ x", data, limit=1.4 + data.x)
    with pytest.raises(sq.IdentificationError, match="do not determine the distribution"):
        model.estimate_marginal_quantiles(0.5)


def test_lack_of_overlap_is_reported(data):
    separated = data[(data.treated == 1) | (data.x < 0)]
    with pytest.warns(sq.IdentificationWarning, match="Lack of overlap.*treated = 1"):
        build_model(FORMULA, separated).estimate_treatment_effect("treated", 0.3)


def test_category_absent_from_the_first_group_leaves_only_the_total(data):
    site = np.where(
        (data.treated == 1) & (data.index % 3 == 0), "c", np.array(["a", "b"])[data.index % 2]
    )
    model = build_model("Surv(y, d) ~ x + site", data.assign(site=site))
    with pytest.warns(sq.IdentificationWarning, match="do not determine.*counterfactual"):
        results = model.decompose_gap("treated", 0.3)
    assert results.params.notna().tolist() == [True, False, False]


def test_group_may_be_a_column_an_array_or_a_covariate(data):
    data = data.assign(x=data.x.mask(data.index == 5))
    model = build_model("Surv(y, d) ~ x", data)
    expected = model.decompose_gap("treated", 0.3).params
    arrays = sq.CensoredQuantReg(data.y.to_numpy(), np.c_[np.ones(len(data)), data.x], data.d)
    for results in (
        model.decompose_gap(data.treated.sample(frac=1, random_state=0), 0.3),
        arrays.decompose_gap(np.where(data.treated, "b", "a"), 0.3),
        build_model(FORMULA, data).decompose_gap("treated", 0.3),
    ):
        assert_allclose(results.params, expected, atol=1e-6)


@pytest.mark.parametrize("outcome", ["entry", "cause", "limits", "interval"])
def test_incomplete_outcomes_recover_the_potential_outcomes(outcome, rng):
    data = simulate_data(2000)
    is_competing = (rng.uniform(size=len(data)) < 0.25) & (outcome == "cause")
    data["entry"] = np.where(data.index % 2, -np.inf, rng.normal(0.5, 1, len(data)))
    data["status"] = np.where(is_competing, 2, data.d)
    data["time"] = np.where(is_competing, rng.normal(-1, 0.3, len(data)), data.y)
    offsets = rng.uniform(size=len(data))
    data["lower"] = np.floor(data.outcome + offsets) - offsets
    response, options = {
        "entry": ("Surv(entry, y, d)", {}),
        "cause": ("Surv(time, status)", {"cause": 1}),
        "limits": ("np.clip(outcome, 0, 2)", {"limit": (0, 2)}),
        "interval": ("Surv(lower, lower + 1, type='interval')", {}),
    }[outcome]
    model = build_model(f"{response} ~ treated * x", data, **options)
    results = model.estimate_treatment_effect("treated", 0.4).quantiles
    x = model.exog[:, 2]
    incidence = 0.75 if outcome == "cause" else 1
    for value, se, mean, scale in zip(
        results.params, results.bse, [1 + 0.5 * x, 1.4 + x], [0.6, 0.8], strict=True
    ):
        low, high = (stats.norm.cdf(value + z * se, mean, scale).mean() for z in (-3, 3))
        assert low < 0.4 / incidence < high < low + 0.2


def test_saved_results_keep_their_inference(effect):
    loaded = pickle.loads(pickle.dumps(effect))
    assert str(loaded.summary()) == str(effect.summary())
    pd.testing.assert_frame_equal(loaded.conf_band("treated"), effect.conf_band("treated"))
    level = pickle.loads(pickle.dumps(effect.quantiles.at(0.4)))
    level.remove_data()
    assert_allclose(level.bse, effect.quantiles.bse[0.4])
    with pytest.raises(ValueError, match="needs the fitted rows"):
        loaded.bootstrap(5)


def test_plot_draws_the_estimates(effect):
    (panel,) = effect.plot().axes
    assert_allclose(panel.lines[0].get_ydata(), effect.params.iloc[0])


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda model: model.estimate_treatment_effect("x"), "must have two values"),
        (lambda model: model.estimate_treatment_effect("y0"), r"covariates \(treated, x\)"),
        (lambda model: model.estimate_treatment_effect("treated", target="some"), "target"),
        (lambda model: model.estimate_marginal_quantiles(scale="observed"), "limit="),
        (lambda model: model.decompose_gap("y0"), "must have two values"),
        (lambda model: model.decompose_gap("absent"), "not a column"),
        (lambda model: model.decompose_gap([0, 1]), "one value for each"),
        (lambda model: model.decompose_gap([0, 1, None, 1] * 200), "missing in 200"),
        (lambda model: model.decompose_gap("d"), "In the group d = False"),
    ],
)
def test_invalid_arguments_are_named(data, compute, message):
    with pytest.raises(ValueError, match=message):
        compute(build_model(FORMULA, data))


def test_instruments_and_absorbed_effects_are_rejected(data):
    with pytest.raises(ValueError, match="do not support absorb="):
        build_model(FORMULA, data, absorb=data.index // 10).estimate_treatment_effect("treated")
    with pytest.raises(ValueError, match="do not support instruments"):
        build_model("Surv(y, d) ~ treated + [x ~ y0]", data).decompose_gap("treated")
