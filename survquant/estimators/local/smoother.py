"""Local fits in a set of windows, run in parallel batches.

Values refer to the right-censored outcome, and rows are in the order of `LocalCovariates.rows`.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
from scipy import special

from survquant.core.parallel import run_tasks
from survquant.core.typing import Array
from survquant.estimators.local.defaults import choose_parameters, resolve_default_parameters
from survquant.estimators.local.level import LocalLevel, SmoothingParameters
from survquant.estimators.local.problem import (
    ContrastQuality,
    WindowContrasts,
    WindowProblem,
    WindowSolutions,
)
from survquant.estimators.local.solver import fit_windows
from survquant.smoothing.cells import Grouping
from survquant.smoothing.polynomial import Polynomial
from survquant.smoothing.windows import WindowRule, Windows
from survquant.solvers.columns import Indicators

# Heuristics from timings. A task takes a fraction of a second, since it is not interrupted.
TASK_WORK = 6e6  # rows in windows times coefficients
_TASK_SCAN_WORK = 3e8  # windows times all rows times covariates
_QUADRATIC_COST_SIZE = 30  # the coefficient count at which the cost per coefficient doubles


class ContrastTerms(NamedTuple):
    """Linear combinations of windows' coefficients, each of which is a term of one sum."""

    window_indices: Array
    loadings: Array  # (terms, coefficients)
    columns: Array  # the index of each term's sum

    @classmethod
    def from_loadings(cls, window_indices: Array, loadings: Array) -> ContrastTerms:
        """Return terms that are each a sum of their own."""
        return cls(window_indices, loadings, np.arange(len(window_indices)))

    def take(self, indices: Array | slice) -> ContrastTerms:
        """Return the terms `indices`."""
        return ContrastTerms(*(field[indices] for field in self))

    def evaluate(self, solutions: WindowSolutions) -> Array:
        """Return the value of each term."""
        return np.einsum("ij,ij->i", self.loadings, solutions.coefficients[self.window_indices])


class WindowFits(NamedTuple):
    """The output of `fit_windows`."""

    windows: Windows
    solutions: WindowSolutions
    quality: ContrastQuality
    scores: Array


@dataclass(frozen=True, eq=False)
class Smoother:
    """A level, a polynomial and a rule for windows."""

    level: LocalLevel
    polynomial: Polynomial
    window_rule: WindowRule

    @classmethod
    def from_level(
        cls, level: LocalLevel, default_degree: int, degree: int | None = None
    ) -> Smoother:
        """Use `degree`, or else the fit's degree option, or else at most `default_degree`."""
        if degree is None:
            parameters = resolve_default_parameters(level, default_degree)
        else:
            parameters = choose_parameters(level, degree, degree_is_fixed=True)
        return cls.from_parameters(level, parameters)

    @classmethod
    def from_parameters(cls, level: LocalLevel, parameters: SmoothingParameters) -> Smoother:
        """Use the polynomial and the window size of `parameters`."""
        variables = level.covariates.rows.variables
        size = len(parameters.monomials)
        cell_factor = min(
            size / (size - len(level.absorbed_dummies)), level.settings.max_cell_factor
        )
        window_rule = WindowRule(
            variables[: level.covariates.continuous_count],
            level.options,
            level.settings,
            parameters.neighbor_count * level.window_multiplier,
            is_usable=level.is_usable,
            min_usable_count=level.settings.min_rows_per_coefficient * size,
            cell_factor=cell_factor if level.is_sequential else 1,
            far_cell_divisor=level.settings.far_cell_divisor if level.is_sequential else np.inf,
        )
        return cls(
            level, Polynomial.from_monomials(parameters.monomials, len(variables)), window_rule
        )

    @property
    def row_budget(self) -> float:
        """The row budget of one pass over the sample."""
        row_count = self.level.covariates.sample.nobs
        operation_count = self.polynomial.size * self.level_count
        return self.level.settings.compute_row_budget(row_count, operation_count)

    @property
    def average_row_budget(self) -> float:
        """The row budget of an average over the sample's rows."""
        if not self.level.is_sequential:
            return self.row_budget
        return self.scale_row_budget(self.level.settings.average_visits_per_row)

    def scale_row_budget(self, visits_per_row: float) -> float:
        """Return the budget of `visits_per_row`, reduced for the cost of an absorbed factor."""
        return visits_per_row * self.level.covariates.sample.nobs / self.coarsening

    @property
    def coarsening(self) -> float:
        """The divisor of row budgets, which exceeds 1 only with an absorbed factor."""
        return sqrt(self.window_rule.cell_factor)

    @cached_property
    def _indicators(self) -> Indicators:
        """The terms of the largest factor's dummies, if it is absorbed."""
        covariates = self.level.covariates
        powers = self.polynomial.powers
        if not len(variables := self.level.absorbed_dummies):
            return Indicators.create_empty()
        terms = np.flatnonzero((powers.sum(axis=1) == 1) & powers[:, variables].any(axis=1))
        codes = (terms + 1) @ covariates.rows.variables[variables[0] : variables[-1] + 1] - 1
        return Indicators(int(terms[0]), int(terms[-1]) + 1, codes.astype(np.int64))

    @property
    def level_count(self) -> int:
        """An upper bound on the number of levels that a window solves."""
        level = self.level
        return 1 + level.is_sequential * ceil(level.working_level / level.settings.max_level_step)

    def scale_windows(self, factor: float) -> Smoother:
        """Return a copy whose windows have `factor` times as many rows."""
        neighbor_count = factor * self.window_rule.neighbor_count
        return replace(self, window_rule=replace(self.window_rule, neighbor_count=neighbor_count))

    def coarsen_levels(self) -> Smoother:
        """Return a copy whose level step is `coarsening` times as large, for an auxiliary fit."""
        settings = self.level.settings
        settings = replace(settings, max_level_step=self.coarsening * settings.max_level_step)
        return replace(self, level=replace(self.level, settings=settings))

    def get_summary_fields(self) -> dict[str, str]:
        """Return the method, the polynomial and the windows as text."""
        covariates = self.level.covariates
        options = self.level.options
        suffix = " (cv)" if options.span == "cv" else ""
        return {
            "Method": f"local {self.level.method}",
            "Degree": str(self.polynomial.degree if covariates.continuous_count else 0),
            "Coefficients": str(self.polynomial.size),
            "Kernel": options.kernel,
            "Bandwidth": self.window_rule.format_bandwidth(covariates.scale) + suffix,
        }

    def build_problem(self, *, needs_sparsity: bool = False) -> WindowProblem:
        """Return the problem with the level's own weights."""
        level = self.level
        z = special.ndtri(level.working_level)
        # Hall and Sheather (1988), for a 95% interval and a normal outcome.
        constant = (1.96**2 * 1.5 * np.exp(-z * z) / (2 * np.pi) / (2 * z * z + 1)) ** (1 / 3)
        rows = level.covariates.rows
        settings = level.settings
        return WindowProblem(
            rows=rows,
            row_weights=level.compute_row_weights(),
            is_identified=level.is_identified,
            is_sequential=level.is_sequential,
            max_level_step=settings.max_level_step,
            upper_bound=rows.outcome[-1] + settings.pseudo_event_distance * rows.outcome.std(),
            at_risk_shrinkage=settings.at_risk_shrinkage,
            densities=np.ones(level.covariates.sample.nobs),
            level=level.working_level,
            bandwidth_constant=float(constant * needs_sparsity),
            polynomial=self.polynomial,
            indicators=self._indicators,
            score_rows=np.arange(len(rows.outcome)),
        )

    def solve(
        self, windows: Windows, terms: ContrastTerms, problem: WindowProblem | None = None
    ) -> WindowFits:
        """Fit `windows` without a warm start, and measure the quality of `terms`."""
        count = len(windows.centers)
        size = self.polynomial.size
        unsolved = WindowSolutions(
            coefficients=np.full((count, size), np.nan),
            bases=np.full((count, self.level_count, size), -1),
            has_pseudo_events=np.zeros(count, bool),
            sparsity=np.full(count, np.nan),
            row_count=np.zeros(count, np.int64),
            event_count=np.zeros(count, np.int64),
        )
        problem = problem or self.build_problem()
        return self.run_batches(problem, windows, terms, unsolved, n_jobs=self.level.n_jobs)

    def run_batches(
        self,
        problem: WindowProblem,
        windows: Windows,
        terms: ContrastTerms,
        start: WindowSolutions,
        *,
        n_jobs: int | None,
        score_count: int = 0,
    ) -> WindowFits:
        """Fit `windows` from `start`. With a `score_count`, return that many columns of scores."""
        count = len(windows.centers)
        size = self.polynomial.size - len(self.level.absorbed_dummies)
        window_work = self.window_rule.row_count * size * (1 + size / _QUADRATIC_COST_SIZE)
        window_work *= self.level_count
        scan_work = max(self.window_rule.covariates.size, 1)
        batch_size = max(1, int(min(TASK_WORK / window_work, _TASK_SCAN_WORK / scan_work)))
        order, offsets = Grouping.from_labels(terms.window_indices, count)
        tasks = []
        for first in range(0, max(count, 1), batch_size):
            batch = np.arange(first, min(first + batch_size, count))
            bounds = offsets[first : first + batch_size + 1]
            _, loadings, columns = terms.take(order[bounds[0] : bounds[-1]])
            contrasts = WindowContrasts(bounds - bounds[0], np.ascontiguousarray(loadings), columns)
            arguments = windows.take(batch), contrasts, start.take(batch), score_count
            tasks.append(partial(_fit_batch, problem, *arguments))
        solutions = []
        qualities = []
        scores = np.zeros(0)
        for fits in run_tasks(tasks, n_jobs, "Local fits"):
            solutions.append(fits.solutions)
            qualities.append(fits.quality)
            scores = np.add(scores, fits.scores, out=scores) if len(scores) else fits.scores
        quality = np.empty((2, len(order)))
        quality[:, order] = np.concatenate(qualities, axis=1)
        joined = WindowSolutions(*map(np.concatenate, zip(*solutions, strict=True)))
        return WindowFits(windows, joined, ContrastQuality(*quality), scores)


def _fit_batch(
    problem: WindowProblem,
    windows: Windows,
    contrasts: WindowContrasts,
    solutions: WindowSolutions,
    score_count: int,
) -> WindowFits:
    count = len(contrasts.loadings)
    quality = ContrastQuality(np.full(count, np.inf), np.zeros(count))
    scores = np.zeros((problem.score_rows.max() + 1 if score_count else 0, score_count))
    fit_windows(problem, windows, contrasts, solutions, quality, scores)
    return WindowFits(windows, solutions, quality, scores)
