"""The user's options for windows, and the tuning constants that complete them."""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from survquant.core.typing import Array

KERNELS = ("epanechnikov", "uniform", "triangular")


class WindowOptions(NamedTuple):
    """The user's options for one local polynomial fit. None selects the default."""

    degree: int | None
    span: float | str | None
    half_widths: Array | None  # the bandwidth of each standardized continuous covariate
    kernel: str


@dataclass(frozen=True, kw_only=True)
class WindowSettings:
    """Tuning constants, all heuristic.

    A fit saves its settings, so that a new default does not change its estimates. The field names
    are therefore keys of the file format, here and in subclasses.
    """

    # The row budget trades time against the error from sharing windows.
    row_budget_per_row: float = 48
    base_operation_count: float = (
        1.5e6  # visits times coefficients; small samples then share no window
    )
    min_operations_per_row: int = 6
    # In half-widths, a point is at most min(max, base + p * per_covariate) from a shared center.
    max_offset: float = 0.9
    base_offset: float = 0.05
    offset_per_covariate: float = 0.2
    # A covariate value is a point mass if it has over 1 / point_mass_divisor of a window's rows.
    point_mass_divisor: int = 6
    point_masses_per_window: int = 3  # distinct values that determine a quadratic
    point_mass_margin: float = 1.3  # gives the farthest of those values a positive kernel weight
    range_margin: float = 0.05  # extrapolation limit, as a fraction of a covariate's range

    def compute_row_budget(self, row_count: int, coefficient_count: int = 1) -> float:
        """Return the number of rows that one pass may visit, summed over its windows."""
        operations_per_row = max(coefficient_count, self.min_operations_per_row)
        return self.row_budget_per_row * row_count + self.base_operation_count / operations_per_row


def compute_default_neighbor_count(n: float, p: int) -> float:
    """Return p n^(4 / (4 + p)), the optimal rate of a local linear fit to n rows, p covariates."""
    return max(p, 1) * n ** (4 / (4 + p))


def validate_span(name: str, span: object, bandwidth: object, *, allow_cv: bool = False) -> None:
    """Require None, or else a fraction (or "cv" if `allow_cv`) and no `bandwidth`."""
    if span is None:
        return
    if bandwidth is not None:
        raise ValueError(f"Give {name} or {name.replace('span', 'bandwidth')}, not both.")
    is_cv = allow_cv and isinstance(span, str) and span == "cv"
    if not is_cv and not (isinstance(span, Real) and 0 < float(span) <= 1):
        raise ValueError(
            f"{name} is the fraction of the rows in a window, above 0 and at most 1"
            f"{", or 'cv'" if allow_cv else ''}; got {span!r}."
        )
