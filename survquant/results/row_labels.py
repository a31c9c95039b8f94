"""Legend labels for rows of new data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from survquant.data.design import Design, DesignRows
from survquant.data.tables import get_named_columns

_MAX_LABEL_COVARIATES = 3  # more make a legend wider than its panel


def describe_rows(design: Design, new_data: Any, rows: DesignRows) -> list[str]:
    """Return the user's index, unless it only numbers the rows; then the covariates that differ."""
    matrix, index = rows
    if index is not None and (index.name is not None or not pd.api.types.is_integer_dtype(index)):
        return list(map(str, index))
    cells = {
        name: [f"{name} = {_format_value(value)}" for value in np.broadcast_to(values, len(matrix))]
        for name, values in _read_covariates(design, new_data, rows).items()
    }
    columns = [texts for texts in cells.values() if len(set(texts)) > 1] or list(cells.values())
    if not columns:
        return ["All rows"] * len(matrix)
    labels = list(zip(*columns, strict=True))
    count = _MAX_LABEL_COVARIATES
    while len({label[:count] for label in labels}) < len(set(labels)):
        count += 1
    return [", ".join(label[:count]) + ", ..." * (count < len(columns)) for label in labels]


def _read_covariates(design: Design, new_data: Any, rows: DesignRows) -> Mapping[str, Any]:
    """Return the raw covariates if `new_data` has them by name, and else the design's columns."""
    columns = get_named_columns(new_data)
    names = [name for term in design.terms for name in term.variables]
    if all(name in columns and np.ndim(columns[name]) <= 1 for name in names):
        return {name: np.asarray(columns[name], object) for name in names}
    indices = [j for term in design.terms if term.variables for j in range(term.start, term.stop)]
    return {design.names[j]: rows.exog[:, j] for j in indices}


def _format_value(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)
