"""The choice of alpha by cross-validation."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from survquant.core.parallel import create_progress_bar, run_tasks
from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.estimators.linear.penalized.criteria import CRITERIA
from survquant.estimators.linear.penalized.process import (
    AUXILIARY_TOLERANCE_MULTIPLIER,
    LassoSolution,
    PenalizedProcess,
)

_DEFAULT_FOLD_COUNT = 5
_PATH_LENGTH = 40
# Heuristics: far above the noise level an alpha only removes signals, so the path is coarser there.
_COARSE_NOISE_MULTIPLE = 2
_COARSE_STRIDE = 3
# Heuristics: the path may stop after each batch of alphas, once they are below this multiple of
# the noise level. At larger alphas the scores can rise while the first true columns enter.
_ALPHAS_PER_BATCH = 3
_STOPPING_NOISE_MULTIPLE = 0.35
_MIN_PARALLEL_SIZE = 10_000  # a smaller design's folds take less time than waiting for workers


class CrossValidation(NamedTuple):
    """The results for each alpha that was evaluated, in descending order of alpha."""

    fold_count: int
    alphas: Array
    scores: Array
    standard_errors: Array  # of the differences from the best score
    selected_counts: Array  # in the whole sample
    is_saturated: bool  # whether the next alpha selected more columns than there are events

    @property
    def best_index(self) -> int:
        """The index of the chosen alpha."""
        return int(self.scores.argmin())


class _FoldFit(NamedTuple):
    is_saturated: bool
    selected_count: int
    residuals: Array  # (held-out rows, steps)


class _FoldPath(NamedTuple):
    fits: list[_FoldFit]  # for each alpha of a batch, up to a saturated one
    history: list[LassoSolution]  # at the last two alphas


def build_alpha_path(process: PenalizedProcess) -> Array:
    """Return alphas from one that selects nothing to one that shrinks by 0.1 standard errors."""
    min_alpha = 0.05 / math.sqrt(process.effective_nobs)
    max_alpha = max(1.01 * process.compute_max_alpha(), 2 * min_alpha)
    path = np.geomspace(max_alpha, min_alpha, _PATH_LENGTH)
    is_fine = path < _COARSE_NOISE_MULTIPLE * process.noise_level
    return path[is_fine | (np.arange(_PATH_LENGTH) % _COARSE_STRIDE == 0)]


def assign_folds(
    sample: Sample, process: PenalizedProcess, fold_count: int | None, seed: int
) -> Array:
    """Return each row's fold, stratified on status, with each cluster in one fold.

    Units are sorted by their data, so the result does not depend on the order of the rows.
    """
    unit_ids = _get_unit_ids(sample)
    unit_name = "rows" if sample.groups is None else "clusters"
    unit_count = int(unit_ids.max()) + 1
    fold_count = fold_count or min(_DEFAULT_FOLD_COUNT, unit_count)
    if fold_count > unit_count:
        raise ValueError(
            f"folds={fold_count} exceeds the {unit_count} {unit_name}. Use fewer folds."
        )
    if sample.groups is None:
        design = process.columns.design
        fingerprints = np.einsum("j,ji->i", np.cos(np.arange(len(design))), design).round(4)
        order = np.lexsort((sample.weights, fingerprints, sample.endog, sample.status))
    else:
        order = np.lexsort((np.bincount(unit_ids), np.bincount(unit_ids, sample.status)))
    strata = np.tile(np.arange(fold_count), (math.ceil(unit_count / fold_count), 1))
    folds = np.empty(unit_count, int)
    folds[order[::-1]] = np.random.default_rng(seed).permuted(strata, axis=1).ravel()[:unit_count]
    event_counts = np.bincount(folds[unit_ids], sample.status)
    training_count = int(event_counts.sum() - event_counts.max())
    if training_count <= process.columns.unpenalized_count:
        raise ValueError(
            f"There are too few events to cross-validate: without one fold of the {unit_name}, "
            f"{training_count} of the {int(event_counts.sum())} remain. Set alpha to a number."
        )
    return folds[unit_ids]


def cross_validate(
    sample: Sample,
    process: PenalizedProcess,
    alphas: Array | None,
    *,
    folds: Array,
    criterion: str,
    n_jobs: int | None,
) -> CrossValidation:
    """Score descending `alphas`, or a default path that stops once the scores have risen."""
    unit_ids = _get_unit_ids(sample)
    # The first has no rows: it is the whole sample's fit, which counts the selected columns.
    test_rows = [np.flatnonzero(folds == fold) for fold in range(-1, folds.max() + 1)]
    row_order = np.argsort(np.concatenate(test_rows))
    histories: list[list[LassoSolution]] = [[] for _ in test_rows]
    path = build_alpha_path(process) if alphas is None else alphas
    compute_losses = CRITERIA[criterion].build_loss(sample, process)
    n_jobs = n_jobs if sample.exog.size > _MIN_PARALLEL_SIZE else 1
    unit_losses: list[Array] = []  # for each alpha
    selected_counts: list[int] = []
    with create_progress_bar(len(path), "Cross-validation") as progress_bar:
        for batch in batched(path, _ALPHAS_PER_BATCH, strict=False):
            tasks = [
                partial(_fit_fold, process, batch, rows, history)
                for rows, history in zip(test_rows, histories, strict=True)
            ]
            paths = list(run_tasks(tasks, n_jobs, "Folds"))
            histories = [fold_path.history for fold_path in paths]
            for fits in zip(*(fold_path.fits for fold_path in paths), strict=False):
                if is_saturated := any(fit.is_saturated for fit in fits):
                    break
                residuals = np.vstack([fit.residuals for fit in fits]).take(row_order, axis=0)
                row_losses = sample.weights * compute_losses(residuals)
                unit_losses.append(np.bincount(unit_ids, row_losses))
                selected_counts.append(fits[0].selected_count)
            progress_bar.update(len(batch))
            if not unit_losses:
                raise ValueError(
                    f"No alpha of {format_list(path.tolist())} can be cross-validated: a fold "
                    "selects more columns than it has events. Use larger values."
                )
            scores, errors = _compare_losses(
                np.array(unit_losses), np.bincount(unit_ids, sample.weights)
            )
            has_risen = (scores > scores.min() + 2 * errors)[-_ALPHAS_PER_BATCH:].all()
            is_below_noise_level = batch[-1] < _STOPPING_NOISE_MULTIPLE * process.noise_level
            if is_saturated or (alphas is None and has_risen and is_below_noise_level):
                break
    return CrossValidation(
        len(test_rows) - 1,
        path[: len(scores)],
        scores,
        errors,
        np.array(selected_counts),
        is_saturated,
    )


def _fit_fold(
    process: PenalizedProcess,
    alphas: Sequence[float],
    test_rows: Array,
    history: list[LassoSolution],
) -> _FoldPath:
    """Fit descending `alphas` with zero weight for `test_rows`, continuing from `history`."""
    weights = process.weights.copy()
    weights[test_rows] = 0
    weights /= weights.mean()
    fits = []
    for alpha in alphas:
        solution = process.solve_path(
            alpha,
            weights,
            lasso_start=_extrapolate_path(history, alpha) if history else None,
            tolerance_multiplier=AUXILIARY_TOLERANCE_MULTIPLIER,
        )
        history = [*history[-1:], solution.lasso]
        # Beyond the last event the quantile stays above every outcome.
        states = solution.states + solution.states[-1:] * (
            len(process.steps) - len(solution.states)
        )
        residuals = np.array([state.residuals.take(test_rows) for state in states]).T.copy()
        fits.append(_FoldFit(solution.is_saturated, process.count_selected(solution), residuals))
        if solution.is_saturated:
            break
    return _FoldPath(fits, history)


def _extrapolate_path(history: list[LassoSolution], alpha: float) -> LassoSolution:
    """Predict the lasso at `alpha`. Its path is nearly linear until a coefficient reaches zero."""
    first, last = history[0], history[-1]
    if len(history) < 2 or len(first.coefficients) != len(last.coefficients):
        return last
    ratio = min((alpha - last.alpha) / (last.alpha - first.alpha), 1)
    predicted = last.coefficients + ratio * (last.coefficients - first.coefficients)
    predicted[predicted * last.coefficients <= 0] = 0
    return LassoSolution(alpha, predicted, last.derivatives)


def _get_unit_ids(sample: Sample) -> Array:
    return np.arange(sample.nobs) if sample.groups is None else sample.groups


def _compare_losses(losses: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean losses, and the standard errors of their differences from the smallest."""
    scores = losses.sum(axis=1) / weights.sum()
    best = scores.argmin()
    deviations = losses - losses[best] - np.outer(scores - scores[best], weights)
    return scores, np.sqrt((deviations**2).sum(axis=1)) / weights.sum()
