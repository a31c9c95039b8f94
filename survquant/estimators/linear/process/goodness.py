"""Goodness of fit, from the martingale residuals of a process."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import factor_covariance, is_continuous
from survquant.core.errors import IdentificationError
from survquant.core.text import format_list
from survquant.core.typing import Array, TermNames
from survquant.core.whitening import CollinearityError, compute_whitening_matrix
from survquant.data.sample import Sample
from survquant.data.terms import find_term_indices
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.process.fit import ProcessFit
from survquant.estimators.linear.unpenalized import choose_block_size
from survquant.inference.clusters import get_cluster_df, iter_unit_influence, sum_scores
from survquant.inference.estimate import Estimate

_FITTED = "fitted"
_MAX_DEFAULT_TERMS = 12
_MAX_LEVELS = 25
_MIN_NODE_LEVEL = 0.05  # heuristic: lower nodes have too few rows below them for a normal statistic


class CurvatureTests(NamedTuple):
    """The coefficient that each term's square would have, at each of `levels`."""

    levels: Array
    curves: dict[str, Estimate]


def compute_martingale_residuals(fit: LinearFit) -> Array:
    """Return d_i F_i - a_i, rows by levels; NaN at a level that is not identified."""
    fit = _require_process(fit)
    influence = fit.build_influence(fit.sample.exog, fit.whitening_matrix, fit.level_steps)
    residuals = np.full((fit.sample.nobs, len(fit.levels)), np.nan)
    scores = influence.iter_scores(slice(None), influence.compute_residuals(slice(None)))
    for k, score in enumerate(scores):
        if k in influence.output_steps:
            residuals[:, influence.output_steps.index(k)] = -score / fit.sample.weights
    return np.where(fit.identification.is_reported, residuals, np.nan)


def run_curvature_tests(
    fit: LinearFit, level_indices: Sequence[int], terms: TermNames | None
) -> CurvatureTests:
    """Test the linearity of `terms` at some of the fit's levels, and at the nodes below them."""
    fit = _require_process(fit)
    reported = [fit.level_steps[k] for k in level_indices if fit.identification.is_reported[k]]
    if not reported:
        raise IdentificationError("No level is identified, so there is no fit to check.")
    lower_steps = enumerate(fit.steps[: max(reported)])
    nodes = [k for k, step in lower_steps if step.is_node and step.level >= _MIN_NODE_LEVEL]
    steps = np.union1d(reported, nodes).astype(int)
    steps = steps[np.unique(np.linspace(0, len(steps) - 1, _MAX_LEVELS).round().astype(int))]
    coefficients = fit.path.coefficients[steps[-1]]
    estimate_curvature = partial(_estimate_curvature, fit, steps=steps)
    curves = estimate_curvatures(fit.sample, coefficients, terms, estimate_curvature)
    return CurvatureTests(fit.sample.reflect_levels(fit.path.levels[steps]), curves)


def estimate_curvatures(
    sample: Sample,
    coefficients: Array,
    terms: TermNames | None,
    estimate_curvature: Callable[[Array], Estimate],
) -> dict[str, Estimate]:
    """Return the curve of each term. The function raises a `CollinearityError` if it has none."""
    exog = sample.exog
    names = (*sample.design.names, _FITTED)
    indices = np.roll(range(len(names)), 1) if terms is None else find_term_indices(terms, names)
    curves: dict[str, Estimate] = {}
    for j in indices:
        is_fitted = j == exog.shape[1]
        column = exog @ coefficients if is_fitted else exog[:, j]
        if terms is None and (len(curves) == _MAX_DEFAULT_TERMS or not is_continuous(column)):
            continue
        try:
            curves["Fitted values" if is_fitted else names[j]] = estimate_curvature(column)
        except CollinearityError:
            if terms is not None:
                raise ValueError(f"The model already spans the square of {names[j]}.") from None
    if not curves:
        raise ValueError(
            f"There is no linearity to check: {format_list(names[:-1])} are saturated."
        )
    return curves


def _require_process(fit: LinearFit) -> ProcessFit:
    if not isinstance(fit, ProcessFit):
        raise ValueError('Martingale residuals need method="auto", "smooth" or "peng-huang".')
    return fit


def _estimate_curvature(fit: ProcessFit, column: Array, steps: Array) -> Estimate:
    """Return the first-order coefficient of the square of `column`, at each of `steps`.

    The residuals are orthogonal to the fitted columns but not to an added one, so the sum of the
    added coefficient's influence is one Newton step toward it. That is the score test.
    """
    sample = fit.sample
    exog = np.c_[sample.exog, ((column - column.mean()) / (column.std() or 1)) ** 2]
    names = [""] * exog.shape[1]
    weights = fit.whitening.reweight(sample).weights
    whitening_matrix = compute_whitening_matrix(exog, weights, sample.constant_index, names)
    influence = fit.build_coarse_influence(exog, whitening_matrix, steps)
    blocks = iter_unit_influence(
        partial(influence.compute_influence, range(len(steps))),
        replace(sample, exog=exog, weights=weights),
        whitening_matrix,
        choose_block_size(len(steps) * len(names)),
    )
    value, covariance = sum_scores((whitening_matrix[-1] @ item for item in blocks), sample.groups)
    df = np.full(len(steps), get_cluster_df(sample.groups))
    return Estimate(sample.reflect_values(value), factor_covariance(covariance), df)
