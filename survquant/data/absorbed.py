"""The factor whose categories, called units, each have a fixed effect without a design column."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.columns import Column, align_column
from survquant.data.frames import get_column_name, split_frame
from survquant.data.tables import get_named_columns

_DEFAULT_NAME = "unit"  # of a factor that is passed as an array


class AbsorbedFactor(NamedTuple):
    """Each row's unit."""

    codes: Array  # indices in `labels`
    labels: pd.Index  # the user's, sorted, and with the factor's name

    @classmethod
    def from_column(cls, column: Column, name: str | None) -> AbsorbedFactor:
        """Encode a complete column."""
        name = name or _DEFAULT_NAME
        codes, labels = pd.factorize(pd.Series(column), sort=True)
        if len(labels) < 2:
            raise ValueError(f"absorb needs several units, and {name} has one value only.")
        if isinstance(labels, pd.CategoricalIndex):
            labels = labels.astype(labels.categories.dtype)
        return cls(codes, labels.rename(name))


def parse_absorb(absorb: Any) -> tuple[Any, dict[str, str]]:
    """Return the one column name or array that `absorb` states, and its name by role, if any."""
    absorb = split_frame(absorb)
    if isinstance(absorb, pd.DataFrame):
        absorb = [column for _, column in absorb.items()]
    # No data set has so few rows, so such a list holds columns.
    if isinstance(absorb, list | tuple) and 0 < len(absorb) <= 3:
        if len(absorb) > 1:
            raise ValueError(
                f"absorb takes one factor; got {len(absorb)}. Absorb the one with the most "
                "categories, and put the others in the formula, as in C(year)."
            )
        (absorb,) = absorb
    name = absorb if isinstance(absorb, str) else get_column_name(absorb)
    return absorb, {} if name is None else {"absorb": name}


def read_units(new_data: Any, absorb: Any, name: str, index: pd.Index) -> Column:
    """Return the unit of each row `index` of `new_data`: `absorb`, or else the column `name`."""
    if absorb is None:
        new_data = get_named_columns(new_data)
        names = list(new_data.keys())
        if name not in names:
            columns = f"; it has {format_list(names)}" if names else ""
            raise ValueError(
                f"Predictions need each row's unit, and the new data has no column {name}"
                f"{columns}. Add it, or pass the labels as predict(..., absorb=)."
            )
        absorb = new_data[name]
    if np.ndim(absorb) == 0:
        absorb = [absorb] * len(index)
    return align_column(absorb, "absorb", index)
