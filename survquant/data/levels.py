"""Quantile levels."""

import numpy as np

from survquant.core.text import format_list
from survquant.core.typing import Array, Levels

LEVEL_DECIMALS = 10  # so that 0.1 + 0.2 is the level 0.3


def is_scalar_level(q: Levels) -> bool:
    """Return whether `q` is one number, and not a sequence."""
    return np.ndim(q) == 0


def parse_levels(q: Levels, name: str = "q") -> Array:
    """Return sorted, distinct and rounded levels, all strictly between 0 and 1."""
    values = np.atleast_1d(q)
    if values.dtype.kind not in "fiu" or values.ndim > 1 or not values.size:
        raise ValueError(f"{name} must be a level such as 0.5, or a list of levels; got {q!r}.")
    if values.dtype == np.float32:
        values = values.astype(str)  # 0.3, not 0.30000001
    levels = sorted(set(values.astype(float).round(LEVEL_DECIMALS).tolist()))
    if invalid := [level for level in levels if not 0 < level < 1]:
        raise ValueError(
            f"{name} must lie strictly between 0 and 1 (0.5 is the median); "
            f"got {format_list(invalid)}."
        )
    return np.array(levels)


def find_level_index(levels: Array, q: float) -> int:
    """Return the index of `q` among the fitted `levels`."""
    if not is_scalar_level(q):
        raise ValueError(f"q must be one of the fitted levels, not a sequence; got {q!r}.")
    matches = np.flatnonzero(levels == parse_levels(q)[0])
    if not matches.size:
        raise ValueError(f"q={q} was not fitted. The levels are {format_list(levels, 20)}.")
    return int(matches[0])
