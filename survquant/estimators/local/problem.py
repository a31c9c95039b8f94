"""The inputs and outputs of the compiled loop over windows."""

from typing import NamedTuple

from survquant.core.typing import Array
from survquant.smoothing.covariates import SortedRows
from survquant.smoothing.polynomial import Polynomial
from survquant.solvers.columns import Indicators


class WindowProblem(NamedTuple):
    """The input that all windows share."""

    rows: SortedRows
    row_weights: Array
    densities: Array  # of the outcome at each row's quantile; ones if sparsities are estimated
    is_identified: Array
    polynomial: Polynomial
    indicators: Indicators  # of the absorbed factor, among the polynomial's terms
    score_rows: Array  # the row of the scores to which each row contributes
    level: float
    # If False, `row_weights` account for censoring: there is one level, and every row is an event.
    is_sequential: bool
    max_level_step: float
    upper_bound: float  # the outcome of pseudo-events
    at_risk_shrinkage: float
    bandwidth_constant: float  # Hall and Sheather's; zero to omit the sparsities


class WindowSolutions(NamedTuple):
    """Each window's solution. On input, a window that is solved is its own warm start."""

    coefficients: Array  # (windows, size), of standardized offsets' monomials; NaN if unsolved
    bases: Array  # (windows, levels, size) as in `MartingaleSolution`, from the last level down
    has_pseudo_events: Array
    sparsity: Array  # the reciprocal of the outcome's density at the fitted quantile
    row_count: Array  # with positive weight
    event_count: Array

    def take(self, indices: Array) -> WindowSolutions:
        """Return a copy of the windows `indices`."""
        return WindowSolutions(*(field[indices] for field in self))


class WindowContrasts(NamedTuple):
    """Combinations of coefficients; window j has ``loadings[offsets[j]:offsets[j + 1]]``."""

    offsets: Array
    loadings: Array
    columns: Array  # the column of the scores to which each contributes


class ContrastQuality(NamedTuple):
    """How well each contrast is determined."""

    relative_variance: Array  # approximate, in units of one row's; infinite if not estimable
    censored_fraction: Array  # of its weight, on rows below the fit that are misused as events
