"""The arguments `endogenous` and `instruments`, which extend an array `exog`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.data.arrays import ArrayDesign, convert_to_matrix, make_default_names
from survquant.data.columns import align_column
from survquant.data.instruments import ColumnRoles, separate_instruments
from survquant.data.sample import Sample

_PREFIXES = frozendict(endogenous="w", instruments="z")  # of columns without names


class InstrumentArrays(NamedTuple):
    """The three matrices side by side."""

    exog: Any
    names: list[str | None]  # None for a column of `exog` without a name
    roles: ColumnRoles

    @classmethod
    def from_arguments(
        cls, endog: Any, exog: Any, endogenous: Any, instruments: Any
    ) -> InstrumentArrays:
        """Match the rows by label if there are labels, and otherwise by position."""
        matrix, exog_names, index = convert_to_matrix(exog)
        if index is None and isinstance(endog, pd.Series) and len(endog) == len(matrix):
            index = endog.index
        labels = pd.RangeIndex(len(matrix)) if index is None else index
        columns = [matrix]
        names: list[str | None] = list(exog_names or [None] * matrix.shape[1])
        indices = {}
        for role, values in {"endogenous": endogenous, "instruments": instruments}.items():
            if values is None:
                raise ValueError(f"endogenous= and instruments= go together; {role}= is missing.")
            if isinstance(values, str) or (isinstance(values, list) and str in map(type, values)):
                raise ValueError(
                    f"{role}={values!r} names columns. Pass their values, and omit them from exog; "
                    'or use from_formula with "y ~ x + [w ~ z]".'
                )
            block, block_names, block_index = convert_to_matrix(values)
            if isinstance(values, pd.Series) and values.name is None:
                block_names = None
            indices[role] = list(range(len(names), len(names) + block.shape[1]))
            names += block_names or [f"{_PREFIXES[role]}{j + 1}" for j in range(block.shape[1])]
            for column in block.T:
                is_labeled = index is not None and block_index is not None
                series = pd.Series(column, block_index) if is_labeled else column
                columns.append(np.asarray(align_column(series, role, labels)))
        roles = ColumnRoles(exogenous=list(range(matrix.shape[1])), derived=[], **indices)
        stacked = np.column_stack(columns)
        return cls(stacked if index is None else pd.DataFrame(stacked, index), names, roles)

    def build_sample(self, sample: Sample) -> Sample:
        """Return the instrumented sample, given the sample of `exog`."""
        design = sample.design
        assert isinstance(design, ArrayDesign)
        defaults = make_default_names(len(self.names), design.constant_index)
        names = pd.Index([name or other for name, other in zip(self.names, defaults, strict=True)])
        if names.has_duplicates:
            raise ValueError(
                f"{format_list(names[names.duplicated()])} is in more than one of exog, endogenous "
                "and instruments. exog has the exogenous regressors only, and an instrument must "
                "be excluded from the regressors."
            )
        sample = replace(sample, design=replace(design, names=tuple(names)))
        return separate_instruments(sample, self.roles)
