"""The meaning of the design matrix's columns, and their construction for new data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import Array

# Copies of the design matrix that memory checks allow for. Heuristic: the sample's own, and the
# whitened and temporary copies of a fit.
DESIGN_COPY_COUNT = 3


@dataclass(frozen=True)
class Term:
    """A term of the formula, or one column of an array."""

    name: str
    start: int
    stop: int
    is_categorical: bool  # whether it consists of factors only
    variables: tuple[str, ...]  # the raw covariates that it reads; empty for the intercept

    @property
    def columns(self) -> slice:
        """Its columns in the design matrix."""
        return slice(self.start, self.stop)


class DesignRows(NamedTuple):
    """Rows of a design matrix, with NaN in each row that has a missing value."""

    exog: Array
    labels: pd.Index | None  # None for array input

    @property
    def row_index(self) -> pd.Index:
        """The labels, or the row numbers for array input."""
        return pd.RangeIndex(len(self.exog)) if self.labels is None else self.labels


class Design(ABC):
    """The map from raw covariates to the design matrix."""

    names: tuple[str, ...]
    terms: tuple[Term, ...]

    @property
    def term_columns(self) -> dict[str, slice]:
        """The columns of each term."""
        return {term.name: term.columns for term in self.terms}

    @abstractmethod
    def build_rows(self, new_data: Any) -> DesignRows:
        """Return the design rows of `new_data`."""

    @abstractmethod
    def get_covariates(self, exog: Array) -> dict[str, Any]:
        """Return the raw covariates of the sample's `exog`, in a form that `build_rows` takes."""

    @abstractmethod
    def remove_rows(self) -> Design:
        """Return an equivalent design that holds no row of the sample."""

    def build_columns(self, new_data: Any, column_indices: Array) -> DesignRows:
        """Return some columns of the design rows. A formula needs only their covariates."""
        exog, labels = self.build_rows(new_data)
        return DesignRows(exog[:, column_indices], labels)

    def replace_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        """Replace the user's functions that a formula calls, by name and in place."""
        if functions:
            raise ValueError(
                f"functions has the names {format_list(functions)}, but the model has no formula."
            )


def find_constant_column(exog: Array) -> int | None:
    """Return the index of the first column that has a single value other than zero."""
    subsample = exog[:: max(1, len(exog) // 64)]  # excludes most columns without a full pass
    for j in np.flatnonzero((subsample == exog[0]).all(axis=0) & (exog[0] != 0)):
        if (exog[:, j] == exog[0, j]).all():
            return int(j)
    return None


def label_rows(values: Array, labels: pd.Index | None, columns: Any = None) -> Any:
    """Return `values` as a Series or DataFrame if the rows have `labels`, and otherwise as is."""
    if labels is None:
        return values
    if np.ndim(values) == 1:
        return pd.Series(values, index=labels)
    return pd.DataFrame(values, index=labels, columns=columns)
