"""The options that the self-consistent estimator and Powell's share."""

from dataclasses import dataclass

from survquant.core.validation import validate_integer, validate_positive
from survquant.data.sample import Sample
from survquant.estimators.base import Estimator, Fit
from survquant.estimators.linear.interval.newton import NewtonSolver
from survquant.estimators.linear.rounding import jitter_unless_saturated
from survquant.estimators.linear.smoothed.estimator import SmoothedEstimator

# Heuristic: Newton's method needs fewer than 20 iterations, or it does not converge at all.
_MAX_NEWTON_ITERATIONS = 100


@dataclass(frozen=True, kw_only=True)
class TwoSidedEstimator[FitType: Fit](Estimator[FitType]):
    """An estimator that starts from the nodes. `CensoredQuantReg.fit` documents the options."""

    tol: float = SmoothedEstimator.tol
    maxiter: int = SmoothedEstimator.maxiter

    def __post_init__(self) -> None:
        validate_positive("tol", self.tol)
        validate_integer("maxiter", self.maxiter)

    def convert_outcome(self, sample: Sample) -> Sample:
        return jitter_unless_saturated(sample)

    def build_solver(self, row_count: int) -> NewtonSolver:
        """Return the solver with these options."""
        return NewtonSolver(row_count, self.tol, min(self.maxiter, _MAX_NEWTON_ITERATIONS))
