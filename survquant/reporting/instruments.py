"""The summary of a first stage."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.sample import SampleInfo
from survquant.inference.estimate import Estimate
from survquant.reporting.summary import Summary
from survquant.reporting.tables import STARS_NOTE, build_levels_table

_F_NOTE = (
    "F is the effective F statistic of the instruments in the regression of the mean. With one "
    "instrument it is the square of the robust t statistic."
)
_CONDITIONAL_NOTE = "Each F is conditional on the other endogenous variables."


def format_f_statistic(f_statistic: float) -> str:
    """Format to one decimal."""
    return f"{f_statistic:,.1f}"


def build_first_stage_table(
    names: Sequence[str], levels: Array, mean: Estimate, quantiles: Sequence[Estimate]
) -> pd.DataFrame:
    """Return one variable's least squares estimates beside its quantile estimates."""
    table = build_levels_table(names, np.r_[np.nan, levels], [mean, *quantiles])
    return table.set_axis(["mean   ", *table.columns[1:]], axis=1)


def summarize_first_stage(
    info: SampleInfo,
    instrument_names: Sequence[str],
    diagnostics: pd.DataFrame,
    tables: Sequence[pd.DataFrame],
) -> Summary:
    """Return the summary, with a row of `diagnostics` and a table for each endogenous variable."""
    left = {
        "Endogenous": format_list(diagnostics.index),
        "Instruments": format_list(instrument_names),
        "Std. errors": "robust" if info.cluster_count is None else "clustered",
    }
    right = {
        "No. observations": f"{info.row_count:,}",
        "F": "; ".join(map(format_f_statistic, diagnostics.f_statistic)),
        "Partial R-squared": "; ".join(f"{value:.4f}" for value in diagnostics.partial_rsquared),
    }
    notes = [STARS_NOTE, _F_NOTE]
    if len(tables) > 1:
        notes.append(_CONDITIONAL_NOTE)
        tables = [
            table.rename(columns={table.columns[0]: f"mean of {name}   "})
            for name, table in zip(diagnostics.index, tables, strict=True)
        ]
    return Summary("First-Stage Regression Results", left, right, tables, notes)
