"""The size of windows, their rows and kernel weights, and the sharing of windows between points.

A window scans the rows that it is given, which keeps them in outcome order. Where that would
dominate its cost, a block of consecutive windows is given only the nearby rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.compiled import compiled, estimate_pass_cost, is_interrupted
from survquant.core.typing import Array
from survquant.smoothing.cells import assign_cells, average_by_cell
from survquant.smoothing.covariates import SortedRows
from survquant.smoothing.selection import select_weighted
from survquant.smoothing.settings import KERNELS, WindowOptions, WindowSettings
from survquant.solvers.line_search import list_indices_within

_EPANECHNIKOV, _UNIFORM, _TRIANGULAR = range(len(KERNELS))
_BOUNDARY_TOLERANCE = 1 + 1e-9  # rows on the boundary are inside, despite rounding error
_MIN_HALF_WIDTH = 1e-12  # prevents division by zero
WINDOWS_PER_BLOCK = 256  # heuristic: trades scans of all the rows against scans of the nearby ones
_SIZE_SAMPLE_COUNT = 16  # heuristic: fixed windows whose rows are counted to estimate their size


class Windows(NamedTuple):
    """Windows, ordered so that consecutive ones are close."""

    centers: Array  # (windows, continuous covariates)
    half_widths: Array  # the same shape
    excluded_units: Array  # the row or cluster that each window omits, or -1
    kernel_code: int  # an index into KERNELS

    def take(self, indices: Array | slice) -> Windows:
        """Return the windows `indices`."""
        return Windows._make([*(field[indices] for field in self[:-1]), self.kernel_code])

    def find_nearby_rows(self, variables: Array) -> Array:
        """Return the indices of the rows of `variables` in the windows' bounding box."""
        lower = (self.centers - _BOUNDARY_TOLERANCE * self.half_widths).min(axis=0, initial=np.inf)
        upper = (self.centers + _BOUNDARY_TOLERANCE * self.half_widths).max(axis=0, initial=-np.inf)
        covariates = variables[: len(lower)]
        return np.flatnonzero(
            ((lower[:, None] <= covariates) & (covariates <= upper[:, None])).all(axis=0)
        )


@dataclass(frozen=True, eq=False)
class WindowRule:
    """The rule that determines the window at any center."""

    covariates: Array  # (continuous covariates, rows), standardized
    options: WindowOptions
    settings: WindowSettings
    neighbor_count: float  # ignored if the options fix the half-widths
    is_usable: Array | None = None  # a window is widened to contain `min_usable_count` such rows
    min_usable_count: int = 0
    cell_factor: float = 1  # multiplies the number of points that may share a window
    far_cell_divisor: float = np.inf  # reduces the cells of points that are far from their center

    @cached_property
    def row_count(self) -> float:
        """The approximate number of rows in a window."""
        covariate_count, total_count = self.covariates.shape
        if not covariate_count:
            return total_count
        if (half_widths := self.options.half_widths) is None:
            return min(self.neighbor_count, total_count)
        points = self.covariates.T
        centers = points[:: max(1, total_count // _SIZE_SAMPLE_COUNT)]
        counts = [(np.abs(points - center) <= half_widths).all(axis=1).sum() for center in centers]
        return float(np.mean(counts))

    def format_bandwidth(self, scale: Array) -> str:
        """Return the row count, or fixed half-widths in units of which `scale` is the size."""
        if self.options.half_widths is None or not len(self.covariates):
            return f"{self.row_count:,.0f} rows"
        return ", ".join(f"{half_width:.4g}" for half_width in self.options.half_widths * scale)

    def build_windows(self, centers: Array) -> Windows:
        """Return a window at each of the (points, continuous covariates) `centers`."""
        centers = np.ascontiguousarray(centers)
        kernel_code = KERNELS.index(self.options.kernel)
        half_widths = np.empty_like(centers)
        if self.options.half_widths is not None:
            half_widths[:] = self.options.half_widths
        elif len(self.covariates):
            radii = np.empty(len(centers))
            for block in iter_row_blocks(len(centers), WINDOWS_PER_BLOCK):
                radii[block] = self._compute_block_radii(centers[block])
            half_widths[:] = radii[:, None]
            rank = self.settings.point_masses_per_window * self._max_tie_count
            for j, values in self.point_mass_covariates.items():
                distances = _compute_neighbor_distances(values, centers[:, j], rank)
                half_widths[:, j] = np.maximum(radii, self.settings.point_mass_margin * distances)
        half_widths = np.maximum(half_widths * _BOUNDARY_TOLERANCE, _MIN_HALF_WIDTH)
        return Windows(centers, half_widths, np.full(len(centers), -1), kernel_code)

    def _compute_block_radii(self, centers: Array) -> Array:
        if len(centers) < WINDOWS_PER_BLOCK:
            return self._compute_radii(centers, slice(None))
        # A radius exceeds the first one by at most the distance between their centers.
        distances = np.linalg.norm(centers - centers[0], axis=1, keepdims=True)
        bounds = self._compute_radii(centers[:1], slice(None)) + distances
        nearby_rows = Windows(centers, bounds, np.empty(0), 0).find_nearby_rows(self.covariates)
        return self._compute_radii(centers, nearby_rows)

    def _compute_radii(self, centers: Array, rows: Array | slice) -> Array:
        radii = np.empty(len(centers))
        is_usable = np.zeros(0, bool) if self.is_usable is None else self.is_usable[rows]
        _fill_radii(
            np.ascontiguousarray(self.covariates[:, rows]), centers,
            KERNELS.index(self.options.kernel), float(self.neighbor_count), is_usable,
            self.min_usable_count, radii,
        )  # fmt: skip
        return radii

    @property
    def _max_tie_count(self) -> int:
        return int(self.row_count / self.settings.point_mass_divisor) + 1

    @cached_property
    def point_mass_covariates(self) -> dict[int, Array]:
        """The sorted values of each covariate that has point masses, with their ties truncated.

        Nearest neighbors that share one value do not determine a slope, so windows are widened
        along such a covariate until they contain several of its values.
        """
        count = self._max_tie_count
        truncated = {}
        for j, values in enumerate(np.sort(self.covariates, axis=1)):
            is_excess = values[count:] == values[:-count]
            if is_excess.any():
                truncated[j] = np.r_[values[:count], values[count:][~is_excess]]
        return truncated

    def cover_points(self, points: Array, row_budget: float) -> tuple[Windows, Array]:
        """Return windows for (points, continuous covariates), and each point's window index.

        Close points share a window if one for each would visit more than `row_budget` rows.
        """
        return self._cover_cells(points, len(points) * self.row_count / row_budget)

    def _cover_cells(self, points: Array, cell_size: float) -> tuple[Windows, Array]:
        window_indices = assign_cells(points, cell_size)
        windows = self.build_windows(average_by_cell(points, window_indices))
        if cell_size <= 1:
            return windows, window_indices
        # Where rows are sparse a cell can exceed its window. Its outer points get smaller cells.
        settings = self.settings
        max_offset = settings.base_offset + settings.offset_per_covariate * len(self.covariates)
        max_offset *= self.cell_factor ** (1 / max(len(self.covariates), 1))
        offsets = (points - windows.centers[window_indices]) / windows.half_widths[window_indices]
        is_far = np.einsum("ij,ij->i", offsets, offsets) > min(settings.max_offset, max_offset) ** 2
        if not is_far.any():
            return windows, window_indices
        far_cell_size = min(cell_size, is_far.sum()) / self.far_cell_divisor
        far_windows, far_indices = self._cover_cells(points[is_far], far_cell_size)
        window_indices[is_far] = far_indices + len(windows.centers)
        fields = map(np.concatenate, zip(windows[:-1], far_windows[:-1], strict=True))
        used_indices, window_indices = np.unique(window_indices, return_inverse=True)
        return Windows._make([*fields, windows.kernel_code]).take(used_indices), window_indices


def _compute_neighbor_distances(sorted_values: Array, points: Array, rank: int) -> Array:
    """Return the distance from each point to its `rank`-th nearest of `sorted_values`."""
    rank = min(rank, len(sorted_values))
    low = sorted_values[: len(sorted_values) - rank + 1]
    high = sorted_values[rank - 1 :]
    next_run = np.searchsorted((low + high) / 2, points)
    runs = np.clip([next_run - 1, next_run], 0, len(low) - 1)
    return np.maximum(points - low[runs], high[runs] - points).min(axis=0)


@compiled
def _fill_squared_distances(
    covariates: Array, center: Array, half_widths: Array, kernel_code: int, squares: Array
) -> None:
    """Use half-widths as units, and the maximum norm for the uniform kernel, else the Euclidean."""
    for i in range(0 if len(center) else len(squares)):
        squares[i] = 0.0
    for j in range(len(center)):
        values, origin, inverse_width = covariates[j], center[j], 1 / half_widths[j]
        for i in range(len(squares)):
            square, previous = ((values[i] - origin) * inverse_width) ** 2, squares[i] if j else 0.0
            squares[i] = max(previous, square) if kernel_code == _UNIFORM else previous + square


@compiled
def gather_rows(
    rows: SortedRows, row_weights: Array, windows: Windows, j: int, indices: Array, weights: Array
) -> int:
    """Write window j's row `indices`, and their kernel times `row_weights`; return their count."""
    kernel_code, excluded_unit = windows.kernel_code, windows.excluded_units[j]
    squares = weights  # each element is read before it is overwritten
    _fill_squared_distances(
        rows.variables, windows.centers[j], windows.half_widths[j], kernel_code, squares
    )
    count, unit_ids = 0, rows.unit_ids
    for k in range(list_indices_within(squares, 1.0, indices)):
        i = np.uint64(indices[k])
        decay = squares[i] if kernel_code == _EPANECHNIKOV else 0.0
        if kernel_code == _TRIANGULAR:
            decay = np.sqrt(squares[i])
        is_included = excluded_unit < 0 or unit_ids[i] != excluded_unit
        weight = row_weights[i] * (1 - decay) if is_included else 0.0
        indices[np.uint64(count)], weights[np.uint64(count)] = i, weight
        count += weight > 0
    return count


@compiled
def _fill_radii(
    covariates: Array,
    centers: Array,
    kernel_code: int,
    neighbor_count: float,
    is_usable: Array,
    min_usable_count: int,
    radii: Array,
) -> None:
    """Write the radii that contain `neighbor_count` rows and `min_usable_count` usable ones."""
    p, n = covariates.shape
    squares, values, weights = np.empty(n), np.empty(n), np.empty(n)
    indices, unit_widths = np.empty(n, np.int64), np.empty(p)
    for axis in range(p):
        unit_widths[axis] = 1.0
    for j in range(len(centers)):
        if is_interrupted(j, estimate_pass_cost(n, p)):
            return
        _fill_squared_distances(covariates, centers[j], unit_widths, kernel_code, squares)
        squared_step = 0.0  # a radius exceeds the previous one by at most the step between centers
        for axis in range(p):
            squared_step += (centers[j, axis] - centers[j - 1, axis]) ** 2
        bound = (_BOUNDARY_TOLERANCE * (radii[j - 1] + squared_step**0.5)) ** 2 if j else np.inf
        count = list_indices_within(squares, bound, indices)
        for k in range(count):
            values[k], weights[k] = squares[np.uint64(indices[k])], 1.0
        squared_radius, usable_count = select_weighted(values, weights, count, neighbor_count), 0
        for k in range(count if min_usable_count else 0):
            i = np.uint64(indices[k])
            values[k], weights[k] = squares[i], is_usable[i]
            usable_count += is_usable[i] & (squares[i] <= squared_radius)
        if usable_count < min_usable_count:
            squared_radius = select_weighted(values, weights, count, float(min_usable_count))
        radii[j] = squared_radius**0.5 * max(1.0, neighbor_count / n) ** (1 / p)
