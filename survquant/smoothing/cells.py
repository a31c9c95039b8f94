"""Partitions of points into cells, and aggregation within them."""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled, is_interrupted
from survquant.core.typing import Array
from survquant.smoothing.selection import select_weighted

_AXIS_TOLERANCE = 1 + 1e-9  # so that rounding error does not choose between equal extents
_RANDOM_ACCESS_COST = 16  # heuristic; relative to sequential access, for the interrupt checks


class Grouping(NamedTuple):
    """The members of group j are ``members[offsets[j]:offsets[j + 1]]``, in ascending order."""

    members: Array
    offsets: Array

    @classmethod
    def from_labels(cls, labels: Array, group_count: int) -> Grouping:
        """Group the indices of `labels` by their value."""
        offsets = np.zeros(group_count + 1, np.int64)
        np.cumsum(np.bincount(labels, minlength=group_count), out=offsets[1:])
        return cls(np.argsort(labels, kind="stable"), offsets)

    def split(self) -> list[Array]:
        """Return the members of each group."""
        return np.split(self.members, self.offsets[1:-1])


def assign_cells(points: Array, cell_size: float) -> Array:
    """Return each point's k-d tree leaf, of about `cell_size` points. Equal points share a leaf."""
    cells = np.empty(len(points), np.int64)
    leaf_size = max(float(cell_size), 1.0)
    _fill_leaves(np.ascontiguousarray(points.T), leaf_size, np.arange(len(points)), cells)
    return cells


def sum_by_cell(values: Array, cells: Array) -> Array:
    """Return the (cells, k) sums of (points, k) `values`."""
    sums = np.zeros((cells.max(initial=-1) + 1, values.shape[1]))
    _add_rows(np.ascontiguousarray(values), cells, sums)
    return sums


def average_by_cell(values: Array, cells: Array) -> Array:
    """Return the (cells, k) means of (points, k) `values`."""
    return sum_by_cell(values, cells) / np.bincount(cells)[:, None]


@compiled
def _add_rows(values: Array, cells: Array, sums: Array) -> None:
    """Do ``np.add.at(sums, cells, values)``, which is about 10 times slower for matrices."""
    for i in range(len(cells)):
        for j in range(values.shape[1]):
            sums[cells[i], j] += values[i, j]


@compiled
def _fill_leaves(coordinates: Array, leaf_size: float, order: Array, leaves: Array) -> None:
    """Split nodes depth first along their widest axis. A node is ``order[start:stops[depth]]``."""
    axis_count, point_count = coordinates.shape
    stops = np.empty(point_count + 1, np.int64)
    values, weights = np.empty(point_count), np.empty(point_count)
    start, depth, leaf_count, split_count = 0, 0, 0, 0
    stops[0] = point_count
    while start < point_count:
        stop = stops[depth]
        size = stop - start
        part_count, axis, extent, maximum = int(size / leaf_size + 0.5), -1, 0.0, 0.0
        for j in range(axis_count if part_count > 1 else 0):
            low, high = np.inf, -np.inf
            for i in order[start:stop]:
                low, high = min(low, coordinates[j, i]), max(high, coordinates[j, i])
            if high - low > extent * _AXIS_TOLERANCE:
                axis, extent, maximum = j, high - low, high
        if axis < 0:
            for i in order[start:stop]:
                leaves[i] = leaf_count
            start, depth, leaf_count = stop, depth - 1, leaf_count + 1
            continue
        if is_interrupted(split_count, _RANDOM_ACCESS_COST * size * axis_count):
            return
        for k in range(start, stop):
            values[k - start], weights[k - start] = coordinates[axis, order[k]], 1.0
        threshold = select_weighted(values, weights, size, size * (part_count // 2) / part_count)
        split = start
        for k in range(start, stop):
            i = order[k]
            order[k], order[split] = order[split], i
            split += (coordinates[axis, i] <= threshold) & (coordinates[axis, i] < maximum)
        depth, split_count = depth + 1, split_count + 1
        stops[depth] = split
