"""The user's data behind a sample, for reading a further column after the model is built."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from survquant.core.typing import Array
from survquant.data.columns import Column
from survquant.data.tables import Table


@dataclass(frozen=True, eq=False)
class RowSource:
    """A table, and the indices of the rows that the sample uses."""

    table: Table
    rows: Array

    @classmethod
    def from_table(cls, table: Table, rows: Array) -> Self:
        """Keep a copy-on-write view of `table`, which later changes to the data do not affect."""
        if isinstance(table.columns, pd.DataFrame):
            table = table._replace(columns=table.columns.copy(deep=False))
        return cls(table, rows)

    def __getstate__(self) -> dict[str, Any]:
        # A pickled model must not contain the columns that it does not use.
        return {"table": self.table._replace(columns={}), "rows": self.rows}

    def read_column(self, values: Any, name: str) -> Column:
        """Return the sample's rows of a named column, or of one value per row of the data."""
        if isinstance(values, str):
            if not len(self.table.columns):
                raise ValueError(
                    f"{name}={values!r} is a column name, but a model that was built from arrays, "
                    "unpickled or loaded has only its own columns. Pass the values."
                )
            values = self.table.get_column(values)
        return self.table.align_column(values, name, self.rows)
