"""The penalized process as an estimator and a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from survquant.core.diagnostics import Code
from survquant.core.parallel import create_progress_bar, limit_blas_threads
from survquant.core.typing import Array
from survquant.core.validation import validate_choice, validate_integer
from survquant.core.whitening import compute_pseudo_whitening_matrix
from survquant.data.sample import Sample
from survquant.estimators.linear.degeneracy import assess_inference
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.identification import (
    IdentificationStatus,
    LevelStatus,
    assess_identification,
)
from survquant.estimators.linear.level_fit import LevelFit
from survquant.estimators.linear.outcome import OutcomeDistribution
from survquant.estimators.linear.penalized.criteria import CRITERIA
from survquant.estimators.linear.penalized.cross_validation import (
    CrossValidation,
    assign_folds,
    build_alpha_path,
    cross_validate,
)
from survquant.estimators.linear.penalized.options import PenaltyOptions
from survquant.estimators.linear.penalized.process import (
    AUXILIARY_TOLERANCE_MULTIPLIER,
    PenalizedProcess,
)
from survquant.estimators.linear.penalized.schedule import choose_penalized_nodes
from survquant.estimators.linear.process.exposure import EXPOSURE_FEATURES
from survquant.estimators.linear.process.exposure_status import assess_exposure, diagnose_first_node
from survquant.solvers.kernels import KERNELS

_PLOTTED_PATH_LENGTH = 25  # for a fit without cross-validation


@dataclass(eq=False, kw_only=True)
class PenalizedFit(LinearFit):
    """The penalized process at one alpha."""

    method_name = "penalized process"

    estimator: PenalizedEstimator
    nodes: Array
    alpha: float
    cross_validation: CrossValidation | None
    saturated_level: float | None = (
        None  # at which more columns were selected than there are events
    )

    def find_selected(self, level_indices: Sequence[int]) -> Array:
        """Return the columns, except the constant, that are nonzero at any of some levels."""
        indices = [k for k in level_indices if self.identification.is_reported[k]]
        columns = np.flatnonzero((self.solution[indices] != 0).any(axis=0))
        return columns[columns != self.sample.info.constant_index]

    def refit_levels(self, levels: Array) -> LinearFit:
        estimator = replace(self.estimator, alpha=self.alpha)
        return estimator.fit_prepared(self.sample, self.sample.reflect_levels(levels))

    def compute_regularization_path(self, level_index: int) -> tuple[Array, Array]:
        """Return descending alphas, and one level's (alphas, terms) coefficients at them."""
        process = PenalizedProcess(self.sample, self.working_levels, self.nodes, self.estimator)
        if self.cross_validation is None:
            max_alpha = max(build_alpha_path(process)[0], 1.5 * self.alpha)
            alphas = np.geomspace(max_alpha, self.alpha, _PLOTTED_PATH_LENGTH)
        else:
            alphas = self.cross_validation.alphas
        step = process.level_steps[level_index]
        path = np.empty((len(alphas), self.solution.shape[1]))
        with limit_blas_threads(), create_progress_bar(len(alphas), "Path") as progress_bar:
            for row, alpha in zip(path, alphas, strict=True):
                solution = process.solve_path(
                    alpha, tolerance_multiplier=AUXILIARY_TOLERANCE_MULTIPLIER
                )
                row[:] = self.sample.reflect_values(process.compute_coefficients(solution)[step])
                row[process.find_diverged(alpha, solution)[step]] = np.nan
                progress_bar.update()
        if process.levels[step] != self.working_levels[level_index]:  # below the first node
            path[:] = np.nan
        path[alphas == self.alpha] = self.coefficients[level_index]
        return alphas, path


@dataclass(frozen=True, kw_only=True)
class PenalizedEstimator(PenaltyOptions[PenalizedFit]):
    """The lasso, SCAD or MCP. `CensoredQuantReg.fit_regularized` documents the options."""

    name = "penalized"
    fit_class = PenalizedFit
    supported_censoring = EXPOSURE_FEATURES

    alpha: Any = "cv"  # or a float, or a descending tuple of floats to cross-validate
    folds: int | None = None
    criterion: str = "check"
    seed: int = 0
    n_jobs: int | None = None

    @property
    def description(self) -> str:
        return "A penalized fit (fit_regularized)"

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", _parse_alpha(self.alpha))
        super().__post_init__()
        validate_choice("criterion", self.criterion, CRITERIA)
        validate_integer("seed", self.seed, minimum=0)
        if self.folds is not None:
            validate_integer("folds", self.folds, minimum=2)

    def fit(self, sample: Sample, levels: Array) -> PenalizedFit:
        fit = super().fit(sample, levels)
        if fit.saturated_level is not None:
            raise ValueError(
                f"alpha={fit.alpha:g} is too small: at q={fit.saturated_level:g} it selects more "
                f'columns than the {sample.status.sum()} events can fit. Increase it, or use "cv".'
            )
        return fit

    def fit_prepared(self, sample: Sample, levels: Array) -> PenalizedFit:
        nodes = self.get_user_nodes(sample)
        nodes = choose_penalized_nodes(sample) if nodes is None else nodes
        process = PenalizedProcess(sample, levels, nodes, self)
        alpha = self.alpha
        validation = None
        if not isinstance(alpha, float):
            validation = cross_validate(
                sample,
                process.coarsen_grid(),
                None if alpha == "cv" else np.array(alpha),
                folds=assign_folds(sample, process, self.folds, self.seed),
                criterion=self.criterion,
                n_jobs=self.n_jobs,
            )
            alpha = float(validation.alphas[validation.best_index])

        solution = process.solve_path(alpha)
        if validation is not None:  # its count is from a fit at a looser tolerance
            validation.selected_counts[validation.best_index] = process.count_selected(solution)
        coefficients = process.compute_coefficients(solution)
        saturated_level = None
        if solution.is_saturated:
            saturated_level = float(sample.reflect_levels(process.levels[len(solution.states) - 1]))
            coefficients[len(solution.states) - 1] = np.nan
        steps = process.level_steps
        diverged = process.find_diverged(alpha, solution)
        with limit_blas_threads():  # the matrices are too small for several threads
            statuses = _assess_levels(sample, process, coefficients[steps], diverged[steps])
        # There are no standard errors to remove, but a point mass also distorts the selection.
        point_masses = [
            replace(status.failure, code=Code.PENALIZED_POINT_MASS, level=level)
            for status, level in zip(statuses, sample.reflect_levels(levels).tolist(), strict=True)
            if status.failure is not None and status.failure.code is Code.SMOOTHED_POINT_MASS
        ]
        return PenalizedFit(
            estimator=self,
            sample=sample,
            working_levels=levels,
            solution=coefficients[steps],
            bandwidths=process.outcome_scale * process.bandwidths[steps],
            converged=solution.converged[steps],
            identification=IdentificationStatus(
                [
                    assess_exposure(status._replace(failure=None), sample, level, process.nodes)
                    for status, level in zip(statuses, levels.tolist(), strict=True)
                ]
            ),
            diagnostics=[
                *process.columns.diagnostics,
                *point_masses,
                *diagnose_first_node(sample, process.nodes),
            ],
            nodes=nodes,
            alpha=alpha,
            cross_validation=validation,
            saturated_level=saturated_level,
        )


def _parse_alpha(alpha: Any) -> str | float | tuple[float, ...]:
    if isinstance(alpha, str) and alpha == "cv":
        return alpha
    values = np.atleast_1d(alpha)
    is_numeric = values.dtype.kind in "fiu" and values.ndim == 1 and values.size
    if not (is_numeric and (np.isfinite(values) & (values > 0)).all()):
        raise ValueError(
            f'alpha must be "cv", a positive number, or a list of them to cross-validate; got '
            f"{alpha!r}. For no penalty, use fit."
        )
    return tuple(np.unique(values.astype(float))[::-1].tolist()) if np.ndim(alpha) else float(alpha)


def _assess_levels(
    sample: Sample, process: PenalizedProcess, coefficients: Array, diverged: Array
) -> list[LevelStatus]:
    """Assess each level as an unpenalized fit of its nonzero columns."""
    statuses = [LevelStatus.from_mask(~np.isnan(row)) for row in coefficients]
    kernel = KERNELS[process.options.kernel]
    is_higher_level_regular = False  # lower levels have more events above them
    for k in np.argsort(-process.level_steps).tolist():
        if not statuses[k].is_reported:
            continue
        columns = np.flatnonzero(coefficients[k])
        if not len(columns) or (is_higher_level_regular and not diverged[k].any()):
            continue
        step = process.level_steps[k]
        subsample = replace(sample, exog=sample.exog[:, columns])
        outcome = OutcomeDistribution(subsample)
        level_fit = LevelFit(
            subsample,
            compute_pseudo_whitening_matrix(
                subsample.exog, process.weights, subsample.constant_index
            ),
            level=process.levels[step],
            coefficients=coefficients[k, columns],
            kernel_width=process.outcome_scale
            * process.bandwidths[step]
            * kernel.standard_deviation,
        )
        (status,) = assess_identification([level_fit], diverged[k, columns][None])
        status = assess_inference(status, level_fit, outcome, is_exact=False)
        statuses[k] = LevelStatus.from_mask(
            np.full(coefficients.shape[1], status.is_identified.any())
        )
        statuses[k].is_identified[columns] = status.is_identified
        statuses[k].has_few_events[columns] = status.has_few_events
        statuses[k] = statuses[k]._replace(failure=status.failure)
        is_supported = status.is_identified.all() and not status.has_few_events.any()
        is_higher_level_regular = bool(is_supported and not outcome.has_ties)
    return statuses
