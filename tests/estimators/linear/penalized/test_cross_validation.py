"""Cross-validation: fold assignment, scores and the selected columns."""

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_helpers import build_model

import survquant as sq
from survquant.estimators.linear.penalized import criteria
from survquant.estimators.linear.penalized.criteria import CRITERIA
from survquant.estimators.linear.penalized.cross_validation import assign_folds
from survquant.estimators.linear.penalized.estimator import PenalizedEstimator
from survquant.estimators.linear.penalized.process import PenalizedProcess

GRID = np.array([0.1, 0.2, 0.3, 0.4, 0.5])
SAMPLE = sq.datasets.simulate_linear(120, 15, seed=2, nonzero=3)


def build_process(sample):
    """Return the lasso process of a right-censored `sample` on GRID."""
    options = PenalizedEstimator(grid=GRID, rule="left", bandwidth=0.3, tol=1, maxiter=9)
    return PenalizedProcess(sample, sample.reflect_levels(GRID), GRID, options)


def assign_model_folds(model, fold_count=None, seed=0):
    return assign_folds(model.sample, build_process(model.sample), fold_count, seed)


@pytest.mark.parametrize(("penalty", "max_spurious"), [("lasso", 40), ("scad", 2), ("mcp", 2)])
@pytest.mark.parametrize("is_censored", [True, False])
def test_defaults_select_true_columns(sparse_sample, rng, penalty, max_spurious, is_censored):
    if is_censored:
        model = build_model(sparse_sample)
    else:
        endog = sparse_sample.exog @ sparse_sample.location + rng.normal(size=200)
        model = sq.CensoredQuantReg(endog, sparse_sample.exog)
    results = model.fit_regularized(penalty=penalty)
    assert results.selected[:4] == ["x1", "x2", "x3", "x4"]
    assert len(results.selected) <= 4 + max_spurious
    assert np.linalg.norm(results.params - sparse_sample.truth(0.5)) < 0.7


def test_path_starts_with_empty_model_and_best_alpha_reproduces_fit(sparse_sample):
    model = build_model(sparse_sample)
    results = model.fit_regularized([0.3, 0.5])
    path = results.cv_path
    best_index = path.score.idxmin()
    assert path.alpha.is_monotonic_decreasing
    assert 0 < best_index < len(path) - 1
    assert path.alpha[best_index] == results.alpha
    assert path.n_selected[best_index] == len(results.selected)
    assert path.se[best_index] == 0
    assert (path.se.drop(best_index) > 0).all()
    assert not model.fit_regularized(GRID, alpha=path.alpha[0]).selected
    assert model.fit_regularized(np.arange(2, 11) / 20, alpha=0.98 * path.alpha[0]).selected
    fixed_alpha = model.fit_regularized([0.3, 0.5], alpha=results.alpha)
    pd.testing.assert_frame_equal(fixed_alpha.params, results.params)
    assert fixed_alpha.cv_path is None


def test_path_stops_early_after_selecting_noise_columns(sparse_sample, rng):
    model = sq.CensoredQuantReg(rng.normal(size=200), sparse_sample.exog)
    results = model.fit_regularized(penalty="mcp")
    assert results.cv_path.n_selected.iloc[-1] > 3 >= len(results.selected)
    assert len(results.cv_path) < 20


def compute_deviances(predicted):
    """Return the (rows, levels) absolute deviance residuals of SAMPLE under the left rule."""
    endog = SAMPLE.endog[:, None]
    status = SAMPLE.status[:, None]
    increments = (endog > predicted)[:, :-1] * np.log((1 - GRID[:-1]) / (1 - GRID[1:]))
    hazard = 0.1 + np.c_[np.zeros(120), np.cumsum(increments, axis=1)]
    martingale = status * (endog <= predicted) - hazard
    return np.sqrt(-2 * (martingale + status * np.log(status - martingale)))


def compute_check_losses(predicted, weights):
    """Return (rows, levels) losses, averaged over the Kaplan-Meier censoring distribution."""
    points = np.sort(SAMPLE.endog[(SAMPLE.status == 0) & (weights > 0)])
    survival = 1.0
    masses = []
    for point in points:
        hazard = weights[SAMPLE.endog == point].sum() / weights[SAMPLE.endog >= point].sum()
        masses.append(survival * hazard)
        survival -= masses[-1]
    points = np.r_[points, SAMPLE.endog.max()]
    endog = SAMPLE.endog[:, None]
    is_feasible = np.where(SAMPLE.status[:, None], points >= endog, points == endog)
    row_masses = is_feasible * np.r_[masses, survival]
    residuals = endog[..., None] - np.minimum(predicted.clip(endog.min())[..., None], points)
    losses = residuals * (GRID[:, None] - (residuals < 0))
    total_masses = row_masses.sum(axis=1, keepdims=True).clip(1e-300)
    return (losses * row_masses[:, None]).sum(axis=2) / total_masses


@pytest.mark.parametrize("criterion", CRITERIA)
def test_scores_match_fits_on_training_rows(rng, criterion, monkeypatch):
    strata = np.arange(120) % 3
    monkeypatch.setattr(criteria, "assign_strata", lambda sample, process: strata)
    weights = rng.uniform(0.5, 2, 120)
    options = {"q": GRID, "grid": GRID, "rule": "left", "bandwidth": 0.3}
    model = build_model(SAMPLE, weights=weights)
    # alpha=5 retains only the unpenalized columns, whose fit does not depend on standardization.
    results = model.fit_regularized(
        alpha=[5.0], folds=3, criterion=criterion, tol=1e-6, unpenalized=range(4), **options
    )
    exog = SAMPLE.exog[:, :4]
    folds = assign_model_folds(model, 3)
    predicted = np.empty((120, 5))
    for fold in range(3):
        rows = folds != fold
        training_model = sq.CensoredQuantReg(
            SAMPLE.endog[rows], exog[rows], SAMPLE.status[rows], weights=weights[rows]
        )
        predicted[~rows] = exog[~rows] @ training_model.fit(tol=1e-4, **options).params.to_numpy()
    if criterion == "deviance":
        losses = compute_deviances(predicted)
    elif criterion == "marginal-check":
        losses = compute_check_losses(predicted, weights)
    else:
        masks = [strata == stratum for stratum in range(3)]
        losses = sum(
            mask[:, None] * compute_check_losses(predicted, mask * weights) for mask in masks
        )
    expected = np.average(losses.mean(axis=1), weights=weights)
    assert results.cv_path.score[0] == pytest.approx(expected, rel=1e-3)


def test_check_loss_with_known_limit_matches_powell_loss(rng):
    limit = rng.normal(-1, 1, 120)
    endog = np.maximum(SAMPLE.endog, limit)
    model = sq.CensoredQuantReg(endog, SAMPLE.exog, limit=limit, side="left")
    sample = model.sample.to_right_censored()
    process = build_process(sample)
    levels = 1 - process.levels[:, None]
    predicted = rng.normal(0, 1, (9, 120))[: len(levels)]
    residuals = endog - np.maximum(predicted, limit)
    compute_losses = CRITERIA["check"].build_loss(sample, process)
    actual = compute_losses((predicted - endog).T.copy() / process.outcome_scale)
    expected = np.mean(residuals * (levels - (residuals < 0)), axis=0)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("column", [1, 2])  # one predicts the outcome, and the other does not
def test_check_loss_allows_for_censoring_that_depends_on_covariates(rng, column):
    exog = np.c_[np.ones(3000), rng.normal(size=(3000, 5))]
    latent = exog[:, 1] + rng.normal(size=3000)
    censoring = 2 * exog[:, column] + rng.normal(0, 0.3, 3000)
    endog = np.minimum(latent, censoring)

    def compute_mean_loss(criterion, **options):
        sample = sq.CensoredQuantReg(endog, exog, **options).sample
        process = build_process(sample)
        residuals = np.outer(endog - exog[:, 1] - 1, np.ones(len(GRID))) / process.outcome_scale
        return CRITERIA[criterion].build_loss(sample, process)(residuals).mean()

    expected = compute_mean_loss("check", limit=censoring)
    stratified, marginal = (
        compute_mean_loss(criterion, status=latent <= censoring)
        for criterion in ("check", "marginal-check")
    )
    assert abs(stratified - expected) < 0.35 * abs(marginal - expected)


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
def test_scores_along_path_match_those_without_warm_starts(penalty):
    model = build_model(sq.datasets.simulate_linear(3000, 8, seed=1, nonzero=3))
    path = model.fit_regularized(0.3, penalty=penalty).cv_path
    for alpha, score in path[["alpha", "score"]].to_numpy()[2::7]:
        expected = model.fit_regularized(0.3, penalty=penalty, alpha=[alpha]).cv_path.score[0]
        assert score == pytest.approx(expected, rel=5e-4)


@pytest.mark.parametrize("penalty", ["lasso", "mcp"])
def test_coarse_grid_approximates_fit_on_fine_grid(penalty):
    sample = build_model(sq.datasets.simulate_linear(2000, 4, seed=1)).sample
    levels = np.array([0.12, 0.26])
    fine = PenalizedProcess(
        sample, levels, np.arange(1, 40) / 40, PenalizedEstimator(penalty=penalty)
    )
    coarse = fine.coarsen_grid()
    assert coarse.levels.tolist() == [0.025, 0.05, 0.1, 0.12, 0.15, 0.2, 0.25, 0.26]
    np.testing.assert_array_equal(*(item.bandwidths[item.level_steps] for item in (coarse, fine)))
    actual, expected = (
        item.compute_coefficients(item.solve_path(0.01))[item.level_steps]
        for item in (coarse, fine)
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)


@given(st.integers(2, 10), st.integers(0, 99))
def test_folds_are_stratified_and_do_not_split_clusters(fold_count, seed):
    folds = assign_model_folds(build_model(SAMPLE), fold_count, seed)
    assert np.ptp(np.bincount(folds)) <= 1
    assert np.ptp(np.bincount(folds, SAMPLE.status)) <= 1
    groups = np.random.default_rng(seed).integers(25, size=120)
    folds = pd.Series(assign_model_folds(build_model(SAMPLE, groups=groups), fold_count, seed))
    assert folds.nunique() == fold_count
    assert folds.groupby(groups).nunique().max() == 1


def test_cluster_and_event_counts_constrain_folds():
    model = build_model(SAMPLE, groups=np.arange(120) % 3)
    assert len(set(assign_model_folds(model))) == 3
    with pytest.raises(ValueError, match="exceeds the 3 clusters"):
        model.fit_regularized(folds=5)
    with pytest.raises(ValueError, match="too few events to cross-validate"):
        build_model(SAMPLE, groups=SAMPLE.status).fit_regularized()


@pytest.mark.parametrize("is_clustered", [False, True])
def test_selection_is_invariant_to_scale_and_order_of_tied_rows(rng, is_clustered):
    endog = SAMPLE.endog.round()
    rows = rng.permutation(120)
    groups = np.arange(120) // 4 if is_clustered else None
    expected = sq.CensoredQuantReg(
        endog, SAMPLE.exog, SAMPLE.status, groups=groups
    ).fit_regularized()
    actual = sq.CensoredQuantReg(
        7 * endog[rows],
        SAMPLE.exog[rows] * rng.lognormal(size=16),
        SAMPLE.status[rows],
        groups=groups[rows] if is_clustered else None,
    ).fit_regularized()
    np.testing.assert_allclose(actual.cv_path.score / 7, expected.cv_path.score, rtol=1e-3)
    assert actual.selected == expected.selected


def test_scores_depend_on_seed_and_not_on_worker_count():
    def compute_scores(**options):
        results = build_model(SAMPLE).fit_regularized(alpha=[0.03, 0.1], **options)
        return results.cv_path.score.tolist()

    assert compute_scores(n_jobs=1) == compute_scores(n_jobs=2) != compute_scores(seed=1)
    with joblib.parallel_config(backend="loky"):  # a process backend needs picklable tasks
        assert compute_scores(n_jobs=2) == compute_scores(n_jobs=1)
