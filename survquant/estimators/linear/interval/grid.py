"""Detection of intervals with common cut points, such as whole weeks or income brackets."""

import numpy as np

from survquant.core.arrays import merge_near_ties
from survquant.core.diagnostics import Code, Diagnostic
from survquant.data.sample import Sample

# Heuristics. Some rows may span several cells, as after a missed visit.
_MIN_SINGLE_CELL_FRACTION = 0.9
_MIN_ROWS_PER_CELL = 2


def diagnose_grid(sample: Sample) -> list[Diagnostic]:
    """Return a note if the finite intervals are the cells of one grid."""
    lower, upper = sample.censoring.bounds
    is_closed = np.isfinite(upper - lower) & (lower < upper)
    if not is_closed.any():
        return []
    ends = merge_near_ties(np.concatenate([lower[is_closed], upper[is_closed]]))
    cut_points, codes = np.unique(ends, return_inverse=True)
    first, last = codes.reshape(2, -1)
    cells = np.unique(first[last == first + 1])
    is_shared = len(first) >= _MIN_ROWS_PER_CELL * len(cells)
    if not is_shared or np.mean(last == first + 1) < _MIN_SINGLE_CELL_FRACTION:
        return []
    widths = np.diff(cut_points)[cells]
    if len(cells) > 1 and np.ptp(widths) < 1e-6 * widths[0]:
        return [Diagnostic(Code.EQUAL_CELLS, values={"width": float(widths[0])}, is_warning=False)]
    return [Diagnostic(Code.COMMON_CUT_POINTS, values={"count": len(cut_points)}, is_warning=False)]
