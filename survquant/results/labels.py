"""pandas labels for terms and levels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from survquant.core.typing import Array

# Building an index of strings is a visible part of a small fit's time.
_build_term_index = lru_cache(maxsize=8)(pd.Index)


def index_levels(levels: Array) -> pd.Index:
    """Return `levels` as an index named q."""
    return pd.Index(levels, name="q", copy=True)


def label_terms(values: Array, names: Sequence[str], columns: Any = None) -> Any:
    """Return a copy of `values` as a Series or DataFrame whose rows are the terms `names`."""
    index = _build_term_index(tuple(names)).copy()
    if values.ndim == 1:
        return pd.Series(values, index, copy=True)
    return pd.DataFrame(values, index, columns, copy=True)
