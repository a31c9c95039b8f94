"""Cluster labels in one or two dimensions.

`Sample.groups` has codes from zero. For two-way clusters it has three columns: the codes of each
dimension, and those of their intersections, the cells.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.columns import Column
from survquant.data.frames import split_frame
from survquant.data.tables import convert_named_table

CLUSTER_ROLES = ("groups", "second_groups")


def split_groups(groups: Any, row_count: int) -> dict[str, Any]:
    """Return the argument `groups` by role: one column or name for each dimension."""
    if groups is None:
        return {}
    if isinstance(groups, np.ndarray) and (frame := convert_named_table(groups)) is not None:
        groups = frame.to_numpy()
    if (columns := split_frame(groups)) is not groups:
        dimensions = columns
    elif isinstance(groups, pd.DataFrame):
        dimensions = [groups.iloc[:, j] for j in range(groups.shape[1])]
    elif isinstance(groups, np.ndarray) and groups.ndim == 2 and len(groups) == row_count:
        dimensions = list(groups.T)
    elif isinstance(groups, list | tuple) and 0 < len(groups) <= 3 < row_count:
        dimensions = list(groups)
    else:
        dimensions = [groups]
    if not 0 < len(dimensions) <= len(CLUSTER_ROLES):
        raise ValueError(f"groups has {len(dimensions)} columns. Clusters have one or two.")
    return dict(zip(CLUSTER_ROLES, dimensions, strict=False))


def encode_clusters(columns: Sequence[Column]) -> Array:
    """Return `Sample.groups`. If one dimension is nested in the other, only the coarser remains."""
    # Sorted, so that a cluster's bootstrap weight does not depend on the order of the rows.
    codes = [pd.factorize(pd.Series(column), sort=True)[0] for column in columns]
    if any(dimension.max() < 1 for dimension in codes):
        raise ValueError("groups has one value only. Clustered inference needs several clusters.")
    if len(codes) == 1:
        return codes[0]
    fine, coarse = sorted(codes, key=np.max, reverse=True)
    cells = pd.factorize(fine * (coarse.max() + 1) + coarse, sort=True)[0]
    return coarse if cells.max() == fine.max() else np.column_stack([*codes, cells])


def is_two_way(groups: Array | None) -> bool:
    """Return whether `groups` has two dimensions."""
    return groups is not None and groups.ndim == 2


def list_clusterings(groups: Array) -> list[Array]:
    """Return the codes of one-way clusters, or of both dimensions and then of their cells."""
    return list(np.ascontiguousarray(groups.T)) if is_two_way(groups) else [groups]


def list_dimensions(groups: Array | None) -> list[Array]:
    """Return the codes of each dimension."""
    return [] if groups is None else list_clusterings(groups)[: len(CLUSTER_ROLES)]


def count_clusters(groups: Array | None) -> tuple[int, ...]:
    """Return the number of clusters in each dimension."""
    return tuple(int(codes.max()) + 1 for codes in list_dimensions(groups))


def validate_one_way(groups: Array | None, method: str) -> None:
    """Reject two-way clusters for a `method` that holds out whole clusters."""
    if is_two_way(groups):
        raise ValueError(
            f"{method} does not support two-way clusters, because no set of rows can be held out "
            "independently of the others. Pass one column as groups."
        )
