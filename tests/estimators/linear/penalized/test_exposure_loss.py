"""The lasso and its cross-validation under delayed entry and competing risks."""

import numpy as np
import pytest
from exposure_helpers import KINDS, build_model, compute_true_coefficients, simulate_cohort

import survquant as sq
from survquant.estimators.linear.penalized.criteria import build_check_loss
from survquant.estimators.linear.penalized.estimator import PenalizedEstimator
from survquant.estimators.linear.penalized.process import PenalizedProcess

for_each_kind = pytest.mark.parametrize("kind", KINDS)


@for_each_kind
def test_negligible_penalty_gives_the_unpenalized_fit(kind):
    model = build_model(simulate_cohort(kind))
    options = {"bandwidth": 0.05, "grid": np.arange(1, 9) / 20}
    expected = model.fit(0.4, **options)
    actual = model.fit_regularized(0.4, alpha=1e-6, **options)
    assert actual.converged
    assert (np.abs(actual.params - expected.params) < 0.1 * expected.bse).all()


@for_each_kind
def test_true_quantiles_minimize_the_check_loss(kind):
    sample = build_model(simulate_cohort(kind, 10_000)).sample
    levels = np.array([0.3, 0.4])
    process = PenalizedProcess(sample, levels, np.array([0.1, 0.3]), PenalizedEstimator())
    compute_losses = build_check_loss(sample, process)
    truth = np.array([compute_true_coefficients(kind, level) for level in process.levels])
    changes = 0.12 * np.r_[np.zeros((1, 3)), np.eye(3), -np.eye(3)]
    fitted = (truth + changes[:, None]) @ sample.exog.T
    losses = [compute_losses((sample.endog - item).T / process.outcome_scale) for item in fitted]
    assert np.argmin(np.mean(losses, axis=1)) == 0


@pytest.mark.parametrize(("kind", "criterion"), [("both", "check"), ("entry", "marginal-check")])
def test_cross_validation_selects_the_true_columns_and_refits(kind, criterion):
    frame = simulate_cohort(kind, 1200)
    noise = [f"noise{j}" for j in range(15)]
    frame[noise] = np.random.default_rng(1).standard_normal((len(frame), len(noise)))
    model = build_model(frame, " + ".join(["x1", "x2", *noise]))
    results = model.fit_regularized(0.3, criterion=criterion, folds=3, n_jobs=1)
    assert {"x1", "x2"} <= set(results.selected)
    refit = results.refit()
    errors = refit.params[["Intercept", "x1", "x2"]] - compute_true_coefficients(kind, 0.3)
    assert (np.abs(errors) < 3 * refit.bse[errors.index]).all()


def test_deviance_is_rejected():
    with pytest.raises(ValueError, match="does not support delayed entry"):
        build_model(simulate_cohort("entry", 300)).fit_regularized(criterion="deviance")


def test_level_below_the_first_node_is_not_identified():
    model = build_model(simulate_cohort("entry", 600, origin_fraction=0))
    with pytest.warns(sq.IdentificationWarning, match="too few rows have entered"):
        results = model.fit_regularized([0.01, 0.5], alpha=0.01)
    assert results.params.isna().all().tolist() == [True, False]
