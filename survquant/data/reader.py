"""Extraction of one covariate from new data, without the sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.columns import conform_column, convert_to_floats, normalize_column
from survquant.data.factors import Factor, match_patterns
from survquant.data.tables import Table


@dataclass(frozen=True, eq=False)
class CovariateReader:
    """Reads a covariate's numbers or category codes. It holds no row of the sample."""

    name: str
    labels: list[Any] | None  # None if it is continuous
    column_indices: Array | None = None  # None if it is read from the new data by name
    patterns: Array | None = None  # those of its `Factor`; None if its column is the covariate

    @classmethod
    def from_column(cls, name: str, column_index: int) -> CovariateReader:
        """Return the reader of a continuous column of the design."""
        return cls(name, None, np.array([column_index]))

    @classmethod
    def from_factor(cls, factor: Factor) -> CovariateReader:
        """Return the reader of a factor's codes."""
        return cls(factor.name, factor.labels, factor.column_indices, factor.patterns)

    def read(self, exog: Array, new_data: Any) -> Array:
        """Return its values in `new_data`, whose design rows are `exog`; NaN in incomplete rows."""
        values = np.full(len(exog), np.nan)
        is_complete = ~np.isnan(exog).any(axis=1)
        if self.column_indices is not None:
            block = exog[:, self.column_indices][is_complete]
            if self.patterns is not None and self.labels is not None:
                values[is_complete] = match_patterns(block, self.patterns, self.name, self.labels)
                return values
            raw_values = block[:, 0]
        else:
            column = Table.from_new_data(new_data, [self.name]).columns[self.name]
            raw_values = np.broadcast_to(np.asarray(column), len(exog))[is_complete]
        if self.labels is None:
            values[is_complete] = convert_to_floats(raw_values, self.name)
            return values
        labels = pd.Index(self.labels)
        column = conform_column(normalize_column(raw_values), labels.dtype, self.name)
        values[is_complete] = labels.get_indexer(column)
        if (values < 0).any():
            raise ValueError(
                f"{self.name} is discrete in this model, with the values {self.labels}."
            )
        return values
