"""The smoothed process under delayed entry and competing risks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from exposure_helpers import KINDS, build_model, compute_true_coefficients, simulate_cohort
from scipy import optimize, special

import survquant as sq
from survquant.estimators.linear.process.exposure_influence import ExposureInfluence

for_each_kind = pytest.mark.parametrize("kind", KINDS)


def solve_entry_process(frame, fit):
    """Solve the equations of docs/methods/delayed-entry.md in double precision."""
    exog = fit.sample.exog
    entry, exit_times, status = frame[["entry", "exit", "status"]].to_numpy().T
    tail_scale = fit.tail_scale * fit.outcome_scale
    hazards = previous_at_risk = previous_level = 0
    for level, bandwidth, start in zip(
        fit.path.levels, fit.path.bandwidths, fit.path.coefficients, strict=True
    ):

        def evaluate_rows(
            coefficients,
            level=level,
            bandwidth=bandwidth,
            node=(hazards, previous_at_risk, previous_level),
        ):
            node_hazards, node_at_risk, node_level = node
            fitted = exog @ coefficients
            below = special.ndtr((fitted - exit_times) / bandwidth)
            at_risk = special.ndtr((fitted - entry) / bandwidth) - below
            if node_level:
                weight = (level - node_level) / (2 - level - node_level)
                return below, at_risk, node_hazards + weight * (node_at_risk + at_risk)
            u, v = level * np.exp(np.minimum([entry, exit_times] - fitted, 0) / tail_scale)
            return below, at_risk, (v - u) / (1 - v) * (1 - status * below)

        def compute_scores(coefficients, evaluate_rows=evaluate_rows):
            below, _, expected = evaluate_rows(coefficients)
            return (status * below - expected) @ exog

        coefficients = optimize.fsolve(compute_scores, start + 0.01)
        _, previous_at_risk, hazards = evaluate_rows(coefficients)
        previous_level = level
    return coefficients


@pytest.mark.parametrize("origin_fraction", [0, 0.3])
def test_entry_matches_a_plain_implementation(origin_fraction):
    frame = simulate_cohort("entry", 800, origin_fraction=origin_fraction)
    results = build_model(frame).fit(0.5)
    expected = solve_entry_process(frame, results._fit)
    assert (np.abs(results.params - expected) < 0.03 * results.bse).all()


def test_competing_risks_without_censoring_is_quantile_regression():
    frame = simulate_cohort("competing").query("status > 0")
    results = build_model(frame).fit(0.3, bandwidth=0.05)
    improper = frame.assign(exit=frame.exit.where(frame.status == 1, 20), status=1)
    expected = build_model(improper).fit(0.3, bandwidth=0.05)
    assert (np.abs(results.params - expected.params) < 0.03 * expected.bse).all()
    np.testing.assert_allclose(results.bse, expected.bse, rtol=0.02)


@for_each_kind
def test_estimates_match_the_truth(kind):
    results = build_model(simulate_cohort(kind, 20_000)).fit([0.1, 0.3, 0.45])
    expected = np.transpose([compute_true_coefficients(kind, level) for level in results.q])
    assert results.converged
    assert (np.abs(results.params - expected) < 3.5 * results.bse).all(axis=None)
    assert (results.bse < 0.05).all(axis=None)


@for_each_kind
def test_intercept_matches_the_product_limit_quantile(kind):
    frame = simulate_cohort(kind, 4000).query("x1 == 0")
    results = build_model(frame, "1").fit(0.4)
    curves = build_model(frame, "1", sq.ConditionalKaplanMeier).fit()
    expected = np.ravel(curves.predict(frame.head(1), q=0.4))[0]
    assert abs(results.params.item() - expected) < 0.5 * results.bse.item()


@for_each_kind
def test_rounded_times_give_the_unrounded_estimates(kind):
    frame = simulate_cohort(kind, 20_000)
    rounded = frame.assign(entry=(frame.entry * 6).round() / 6, exit=(frame.exit * 6).round() / 6)
    expected, actual = (
        build_model(data).fit(0.4).predict(frame).mean() for data in (frame, rounded)
    )
    assert actual == pytest.approx(expected, abs=0.012)


@for_each_kind
def test_influence_predicts_the_refits(kind):
    fit = build_model(simulate_cohort(kind, origin_fraction=0)).fit(0.4, tol=3e-4)._fit
    (influence,) = fit.influence_transform @ np.concatenate(list(fit.iter_influence_blocks([0])), 2)
    changes = np.random.default_rng(0).choice([-0.7, 0.7], (20, fit.sample.nobs))
    refit = fit.build_refit([0])
    expected = (refit(1 + changes) - refit(1 - changes))[:, 0] / 2
    errors = changes @ influence.T - expected
    assert (errors.std(axis=0) < 0.3 * expected.std(axis=0)).all()


def test_cox_term_is_the_effect_of_refitting_the_weights(monkeypatch):
    fit = build_model(simulate_cohort("both")).fit(0.45, tol=1e-4)._fit
    changes = np.random.default_rng(0).choice([-0.5, 0.5], (12, fit.sample.nobs))

    def compute_changes():
        (influence,) = np.concatenate(list(fit.iter_influence_blocks([0])), axis=2)
        refit = fit.build_refit([0])
        refitted = (refit(1 + changes) - refit(1 - changes))[:, 0] / 2
        return np.array([changes @ (fit.influence_transform @ influence).T, refitted])

    with_term = compute_changes()
    monkeypatch.setattr(ExposureInfluence, "_cox_influence", property(lambda _: {}))
    monkeypatch.setattr(type(fit.exposure), "refit_weighted", lambda exposure, _: exposure)
    actual, expected = with_term - compute_changes()
    assert ((actual - expected).std(axis=0) < 0.35 * expected.std(axis=0)).all()


@for_each_kind
def test_weights_are_equivalent_to_repeated_rows(kind):
    frame = simulate_cohort(kind).assign(weight=lambda data: 1 + 2 * (data.exit > 0))
    weighted = build_model(frame, weights="weight").fit(0.3, bandwidth=0.05)
    repeated = build_model(frame.loc[frame.index.repeat(frame.weight)]).fit(0.3, bandwidth=0.05)
    assert (np.abs(weighted.params - repeated.params) < 0.2 * weighted.bse).all()


@for_each_kind
def test_estimate_does_not_depend_on_other_levels_or_on_units(kind):
    frame = simulate_cohort(kind, 600)
    expected = build_model(frame).fit(0.33)
    several = build_model(frame).fit([0.2, 0.27, 0.33, 0.4])
    np.testing.assert_allclose(several.params[0.33], expected.params, rtol=1e-9)
    rescaled = frame.assign(entry=365 * frame.entry + 1e4, exit=365 * frame.exit + 1e4)
    actual = (build_model(rescaled).fit(0.33).params - [1e4, 0, 0]) / 365
    assert (np.abs(actual - expected.params) < 0.03 * expected.bse).all()


def test_late_entry_of_one_group_raises_until_a_landmark_is_set():
    frame = simulate_cohort("entry").query("x1 == 0 or entry > 0")
    with pytest.raises(sq.IdentificationError, match=r"for x1, too few rows enter.*landmark="):
        build_model(frame).fit([0.25, 0.5])
    assert build_model(frame, landmark=0.2).fit(0.5).bse.notna().all()


@pytest.mark.parametrize("landmark", [None, 101])
def test_unlogged_durations_need_no_entry_at_the_origin(landmark, rng):
    """The hazard is constant from zero, or from before the landmark."""
    start = 0 if landmark is None else 100
    x1 = rng.integers(0, 2, 8000)
    entry = start + rng.uniform(0, 12, len(x1))
    frame = pd.DataFrame({"entry": entry, "exit": start + rng.exponential(10 + 4 * x1), "x1": x1})
    results = build_model(
        frame.query("exit > entry").assign(status=1), "x1", landmark=landmark
    ).fit()
    expected = np.log(2) * np.array([10, 4]) + [landmark or 0, 0]
    assert (np.abs(results.params - expected) < 3 * results.bse).all()
    assert (results.bse < 1).all()


def test_estimate_does_not_depend_on_the_outcome_name(rng):
    frame = pd.DataFrame({"entry": rng.uniform(0, 12, 2000), "exit": rng.exponential(10, 2000)})
    frame = frame.query("exit > entry").assign(status=1, virologic_failure=frame.exit)
    expected, actual = (
        sq.CensoredQuantReg.from_formula(f"Surv(entry, {name}, status) ~ 1", frame).fit().params
        for name in ("exit", "virologic_failure")
    )
    pd.testing.assert_series_equal(actual, expected)


def test_short_follow_up_identifies_the_quantiles(rng):
    """No row is observed for more than 2 years, but the entries span the whole distribution."""
    x1 = rng.integers(0, 2, 12_000)
    entry, outcome = rng.uniform(40, 95, len(x1)), rng.normal(80 - 3 * x1, 8)
    frame = pd.DataFrame({"entry": entry, "exit": np.minimum(outcome, entry + 2), "x1": x1})
    frame = frame.assign(status=1 * (outcome == frame.exit)).query("exit > entry")
    results = build_model(frame, "x1").fit(0.5)
    assert (np.abs(results.params - [80, -3]) < 3 * results.bse).all()
    assert (results.bse < 1).all()


def test_early_censoring_does_not_prevent_a_first_node(rng):
    """A quarter of the rows are censored before almost any event."""
    entry, outcome = rng.uniform(20, 90, 20_000), rng.normal(80, 8, 20_000)
    frame = pd.DataFrame({"entry": entry, "exit": np.minimum(outcome, entry + 12)})
    frame = frame.assign(status=1 * (outcome == frame.exit)).query("exit > entry")
    results = build_model(frame, "1").fit([0.025, 0.5])
    expected = 80 + 8 * special.ndtri([0.025, 0.5])
    assert (np.abs(results.params - expected) < 3 * results.bse).all(axis=None)


def test_competing_risks_allow_nonproportional_censoring(rng):
    """One group drops out early or never, and the other late."""
    row_count = 40_000
    x1 = rng.integers(0, 2, row_count)
    is_competing = rng.random(row_count) < 0.5
    outcome = np.where(is_competing, rng.uniform(0, 1, row_count), rng.uniform(0, 10, row_count))
    dropout = np.where(rng.random(row_count) < 0.7, rng.uniform(0, 2, row_count), 15)
    censoring = np.where(x1, rng.uniform(3, 12, row_count), dropout)
    status = (outcome <= censoring) * (1 + is_competing)
    frame = pd.DataFrame({"exit": np.minimum(outcome, censoring), "status": status, "x1": x1})
    results = build_model(frame.assign(entry=-np.inf), "x1").fit(0.3)
    assert (np.abs(results.params - [6, 0]) < 3 * results.bse).all()


def test_level_below_the_first_node_is_not_identified():
    model = build_model(simulate_cohort("entry", 600, origin_fraction=0))
    with pytest.warns(
        sq.IdentificationWarning, match="q=0.01 is not identified: too few rows have"
    ):
        results = model.fit([0.01, 0.5])
    assert results.params.isna().all().tolist() == [True, False]
    with pytest.raises(sq.IdentificationError, match="too few rows have entered"):
        model.fit(0.01)


def test_level_above_one_groups_incidence_is_not_identified():
    frame = simulate_cohort("competing")
    frame.loc[(frame.x1 == 1) & (frame.status == 1) & (frame.index % 3 > 0), "status"] = 2
    with pytest.warns(sq.IdentificationWarning, match=r"cumulative incidence must reach.*x1"):
        results = build_model(frame).fit([0.1, 0.35])
    assert results.params.notna().sum().tolist() == [3, 0]


@for_each_kind
def test_summary_reports_nonlinearity(kind):
    frame = simulate_cohort(kind, 5000)
    assert build_model(frame).fit(0.4).linearity_pvalue > 0.01
    shift = 0.6 * (frame.x2 - 1) ** 2
    results = build_model(frame.assign(entry=frame.entry + shift, exit=frame.exit + shift)).fit(0.4)
    assert results.method == "smooth"
    assert results.linearity_pvalue < 1e-4
    assert any("may be biased" in note for note in results.summary().notes)


@for_each_kind
def test_point_mass_is_not_smoothed(kind):
    frame = simulate_cohort(kind)
    frame.loc[np.isinf(frame.entry) & (frame.index % 5 == 0), ["exit", "status"]] = -5, 1
    with pytest.warns(sq.IdentificationWarning, match="point mass"):
        results = build_model(frame).fit([0.1, 0.5])
    np.testing.assert_allclose(results.params[0.1], [-5, 0, 0], atol=1e-9)
    assert results.bse.notna().sum().tolist() == [0, 3]


def test_few_early_entries_lower_the_degrees_of_freedom():
    frame = simulate_cohort("entry", 600, origin_fraction=0)
    ignored = build_model(frame.assign(entry=-np.inf)).fit(0.25)
    assert (build_model(frame).fit(0.25)._estimate.df < 0.7 * ignored._estimate.df).all()


@for_each_kind
def test_saved_results_give_the_same_inference(kind):
    results = build_model(simulate_cohort(kind, 600)).fit([0.25, 0.4])
    loaded = pickle.loads(pickle.dumps(results))
    np.testing.assert_allclose(loaded.resid_martingale, results.resid_martingale, atol=1e-4)
    np.testing.assert_allclose(results.resid_martingale.mean(), 0, atol=1e-3)
    draws = [item.bootstrap(5, n_jobs=1).draws for item in (loaded, results)]
    np.testing.assert_allclose(*draws, atol=2e-3)
    loaded.remove_data()
    assert loaded._fit.cached_exposure is None
    pd.testing.assert_frame_equal(loaded.conf_band("x1"), results.conf_band("x1"), rtol=1e-3)


def test_left_rule_is_rejected():
    with pytest.raises(ValueError, match="rule='left' does not support delayed entry"):
        build_model(simulate_cohort("entry", 200)).fit(rule="left")
