"""The residuals and the checks of linearity of a fit, by the method that it has for them."""

from collections.abc import Sequence
from functools import partial

from survquant.core.errors import IdentificationError
from survquant.core.typing import Array, TermNames
from survquant.estimators.linear.interval.linearity import estimate_curvature
from survquant.estimators.linear.interval.self_consistent import SelfConsistentFit
from survquant.estimators.linear.process.goodness import (
    CurvatureTests,
    compute_martingale_residuals,
    estimate_curvatures,
    run_curvature_tests,
)
from survquant.estimators.linear.unpenalized import UnpenalizedFit


def compute_residuals(fit: UnpenalizedFit) -> Array:
    """Return the observed minus the expected mass below each quantile, rows by levels."""
    tested = fit.get_tested_fit()
    if isinstance(tested, SelfConsistentFit):
        return tested.compute_residuals()
    return compute_martingale_residuals(tested)


def check_linearity(
    fit: UnpenalizedFit, level_indices: Sequence[int], terms: TermNames | None
) -> CurvatureTests:
    """Test the linearity of `terms` at the levels on which some of the fit's levels depend."""
    tested = fit.get_tested_fit()
    if not isinstance(tested, SelfConsistentFit):
        return run_curvature_tests(tested, level_indices, terms)
    if not tested.identification.is_reported[list(level_indices)].any():
        raise IdentificationError("No level is identified, so there is no fit to check.")
    nodes = tested.nodes
    coefficients = tested.coordinates.unwhiten_coefficients(nodes.coefficients.mean(axis=0))
    estimate = partial(estimate_curvature, tested)
    curves = estimate_curvatures(tested.sample, coefficients, terms, estimate)
    return CurvatureTests(tested.sample.reflect_levels(nodes.levels), curves)
