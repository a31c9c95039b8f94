"""The conditional distribution, its mixtures, and survival probabilities."""

import copy
import pickle

import numpy as np
import pytest
from linear_helpers import build_censored_frame, fit_formula
from numpy.testing import assert_allclose
from scipy import stats

import survquant as sq
from survquant.estimators.linear.distribution.conditional import Estimates, Stratum
from survquant.estimators.linear.distribution.mixture import Mixture
from survquant.estimators.linear.distribution.tail import FollowUp, Tail

FORMULA = "Surv(np.log(time), cens) ~ horTh + age + np.log(pnodes) + tgrade"
TIMES = np.log([200, 365, 1095, 1825])


def test_mixture_derivatives_match_finite_differences(rng):
    levels = np.arange(1, 6) / 10
    logits = stats.logistic.ppf(levels)
    stratum = Stratum(0, 5)
    tail = Tail(np.array([0.4, 0.8, 1.2]), -np.diff(stats.logistic.logsf([0, 0.4, 0.8, 1.2])), 9)
    estimates = Estimates(levels, np.c_[logits, 1 + 0.1 * logits], {stratum: tail}, 0)
    exog = np.c_[np.ones(200), rng.uniform(-1, 1, 200)]
    targets = np.array([0.1, 0.3, 0.55])

    def build_mixture(**changes):
        rows = {stratum: np.arange(200)}
        return Mixture(estimates._replace(**changes), exog, rows, np.full(200, 1 / 200))

    quantiles = build_mixture().find_quantiles(targets)
    assert_allclose(build_mixture().compute_probabilities(quantiles), targets, rtol=1e-6)
    linearization = build_mixture().linearize(quantiles)
    step = 1e-3 * rng.uniform(size=(5, 2))
    moved = build_mixture(coefficients=estimates.coefficients + step).find_quantiles(targets)
    assert_allclose(moved - quantiles, (linearization.coefficients * step).sum((1, 2)), rtol=0.02)
    tails = {stratum: tail._replace(hazards=tail.hazards + 1e-3)}
    expected = build_mixture(tails=tails).find_quantiles(targets) - quantiles
    assert_allclose(1e-3 * linearization.hazards[stratum].sum(axis=1), expected, 0.02, 1e-7)


@pytest.mark.parametrize("outcome", ["censored", "entry", "cause"])
def test_tail_recovers_the_cumulative_hazard(rng, outcome):
    latent, other, censoring, entry = rng.exponential([[1], [1], [2], [0.3]], (4, 20_000))
    data = build_censored_frame(latent, censoring)
    options = {"entry": entry} if outcome == "entry" else {}
    if outcome == "cause":
        data = build_censored_frame(np.minimum(latent, other), censoring)
        data["d"] *= 1 + (other < latent)
        options = {"cause": 1}
    sample = sq.CensoredQuantReg(data.y, np.ones(len(data)), data.d, **options).sample
    rows = np.arange(sample.nobs)
    tail = FollowUp.from_sample(sample).estimate_tail(rows, rows * 0 + 0.2, sample.weights)
    times = 0.2 + np.r_[0, tail.ends[:6]]
    log_survival = np.log((1 + np.exp(-2 * times)) / 2) if outcome == "cause" else -times
    assert_allclose(np.cumsum(tail.hazards[:6]), log_survival[0] - log_survival[1:], rtol=0.06)


def test_incidence_is_not_extrapolated_when_its_limit_depends_on_covariates(rng):
    x = rng.integers(0, 2, 4000)
    hazards = np.array([[0.05], [0.025]])  # the incidences approach 0.6 and 0.43
    other_hazard = 1 / 30
    latent = rng.exponential(1 / hazards[x, 0])
    times = np.array([rng.uniform(0, 150, 4000), latent, rng.exponential(1 / other_hazard, 4000)])
    data = {"y": times.min(axis=0), "d": times.argmin(axis=0), "x": x}
    results = fit_formula("Surv(np.log(y), d) ~ x", data, 0.3, cause=1)
    with pytest.warns(sq.IdentificationWarning, match=r"times 120\..*highest identified quantile"):
        survival = results.predict_survival({"x": [0, 1]}, [8, 120], scale="original")
    expected = hazards / (hazards + other_hazard) * -np.expm1(-8 * (hazards + other_hazard))
    assert_allclose(1 - survival[[8]], expected, atol=0.03)
    assert survival[120].isna().all()
    with pytest.warns(sq.IdentificationWarning):
        effect = results.model.estimate_treatment_effect("x", [0.3, 0.5])
    assert effect.params.loc["x"].isna().tolist() == [False, True]


@pytest.mark.parametrize("side", ["right", "left"])
def test_survival_matches_true_curve_outside_the_fitted_levels(rng, side):
    x, noise = rng.standard_normal((2, 8000))
    sign = 1 if side == "right" else -1
    data = build_censored_frame(x + noise, rng.normal(2, 2, 8000), x=sign * x)
    results = fit_formula("Surv(y, d) ~ x", data.assign(y=sign * data.y), 0.5, side=side)
    times = np.array([-3, -1.5, 0.5, 2, 5])
    survival = results.predict_survival({"x": [0, 1, np.nan]}, times)
    assert_allclose(survival[:2], stats.norm.sf(times, [[0], [1]]), atol=0.02)
    assert survival.iloc[2].isna().all()
    with pytest.warns(sq.IdentificationWarning, match="log the times"):
        results.predict_survival({"x": 0}, [365])


@pytest.mark.parametrize("method", ["auto", "peng-huang", "single-level", "lasso"])
def test_mean_survival_agrees_with_kaplan_meier_also_without_rows(gbsg2, method):
    model = sq.CensoredQuantReg.from_formula(FORMULA, gbsg2)
    if method == "lasso":
        results = model.fit_regularized([0.12, 0.2], alpha=0.01)
    else:
        results = model.fit([0.12, 0.2], method=method)
    detached = copy.copy(results)
    detached.remove_data()
    survival = pickle.loads(pickle.dumps(detached)).predict_survival(gbsg2, TIMES)
    curve = sq.ConditionalKaplanMeier.from_formula("Surv(np.log(time), cens) ~ 1", gbsg2).fit()
    assert_allclose(
        survival.to_numpy().mean(0), curve.predict_survival(None, TIMES).iloc[0], 0, 0.025
    )
    assert_allclose(survival, results.predict_survival(None, TIMES))
    row = gbsg2.head(1)
    assert_allclose(
        results.predict_survival(row, results.predict(row).iloc[0]), [[0.88, 0.8]], 1e-3
    )


def test_survival_is_nan_beyond_the_follow_up_of_a_group(rng):
    group = np.arange(1000) % 2
    data = build_censored_frame(rng.normal(size=1000), np.where(group, -0.5, 0.5), group=group)
    results = fit_formula("Surv(y, d) ~ group", data, 0.1)
    with pytest.warns(sq.IdentificationWarning, match="NaN in 2 of 2 rows.*0.5, 0.6"):
        survival = results.predict_survival({"group": [0, 1]}, [-0.5, 0.5, 0.6])
    assert_allclose(survival, [[0.69, 0.31, np.nan], [0.69, np.nan, np.nan]], atol=0.05)


def test_group_without_events_survives_its_follow_up(rng):
    group = np.arange(600) % 3 == 0
    data = build_censored_frame(rng.normal(size=600) + 20 * group, 1, group=group)
    with pytest.warns(sq.IdentificationWarning):
        results = fit_formula("Surv(y, d) ~ group", data, [0.2, 0.3])
    assert_allclose(results.predict_survival({"group": [False, True]}, 0), [[0.5], [1]], atol=0.06)


def test_survival_of_an_unlogged_duration_is_one_at_zero(rng):
    data = build_censored_frame(rng.exponential(size=1500))
    times = np.array([-1, 0, 0.02])
    survival = (
        fit_formula("Surv(y, d) ~ 1", data, 0.5).predict_survival(data.head(1), times).iloc[0]
    )
    assert (survival.iloc[:2] == 1).all()
    assert_allclose(survival, np.exp(-times).clip(max=1), atol=0.007)


def test_survival_starts_from_one_at_the_landmark(rng):
    data = build_censored_frame(rng.exponential(size=1500), entry=rng.uniform(0, 1, 1500))
    results = fit_formula("Surv(entry, y, d) ~ 1", data, 0.5, landmark=0.2)
    times = np.array([0, 0.2, 0.25, 1])
    survival = results.predict_survival(data.head(1), times).iloc[0]
    assert (survival.iloc[:2] == 1).all()
    assert_allclose(survival, np.exp(0.2 - times).clip(max=1), atol=0.05)


@pytest.mark.parametrize(
    ("outcome", "side"), [("y", "right"), ("np.log(y)", "right"), ("y", "left")]
)
def test_survival_of_a_rounded_outcome_excludes_the_tied_value(rng, outcome, side):
    x = rng.standard_normal(3000)
    years = np.ceil(4 * np.exp(0.3 * x) * rng.weibull(1.5, 3000))
    censoring = rng.integers(1, 13, 3000).clip(max=5)
    data = {"y": np.minimum(years, censoring), "d": years <= censoring, "x": x}
    if side == "left":
        data |= {"y": np.maximum(years, 2), "d": years > 2}
    results = fit_formula(f"Surv({outcome}, d) ~ x", data, [0.5, 0.6], side=side)
    results.remove_data()
    times = np.array([2, 2.9, 3, 3.9, 4, 5])
    scale = "latent" if outcome == "y" else "original"
    survival = pickle.loads(pickle.dumps(results)).predict_survival({"x": x}, times, scale=scale)
    assert_allclose(survival.mean(), (years[:, None] > times).mean(axis=0), atol=0.03)


def test_survival_of_a_top_coded_count_ends_below_the_limit(rng):
    x = rng.standard_normal(3000)
    years = np.ceil(4 * np.exp(0.3 * x) * rng.weibull(1.5, 3000))
    results = fit_formula("y ~ x", {"y": years.clip(max=5), "x": x}, 0.5, limit=5)
    with pytest.warns(sq.IdentificationWarning):
        survival = results.predict_survival({"x": x}, [4, 4.9, 5]).mean()
    assert_allclose(survival, [np.mean(years > 4)] * 2 + [np.nan], atol=0.015)
