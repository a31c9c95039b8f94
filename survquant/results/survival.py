"""Survival probabilities and cumulative incidences with their uncertainty."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.inference.probabilities import compute_log_log_interval


@dataclass(eq=False, repr=False)
class SurvivalPrediction:
    """Probabilities by row and time, from `KaplanMeierResults.get_survival` or `get_incidence`."""

    _survival: Array
    _se: Array
    _df: Array
    _index: pd.MultiIndex
    _is_incidence: bool

    @property
    def predicted(self) -> Array:
        """The probabilities, in the order of `summary_frame`."""
        return 1 - self._survival if self._is_incidence else self._survival.copy()

    @property
    def se(self) -> Array:
        """Their standard errors."""
        return self._se.copy()

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return pointwise intervals, points by 2, from the log(-log) of the survival."""
        interval = compute_log_log_interval(self._survival, self._se, self._df, alpha)
        return 1 - interval[:, ::-1] if self._is_incidence else interval

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the columns estimate, se, ci_lower and ci_upper, indexed by row and time."""
        table = np.c_[self.predicted, self._se, self.conf_int(alpha)]
        return pd.DataFrame(table, self._index, ["estimate", "se", "ci_lower", "ci_upper"])

    def __repr__(self) -> str:
        return f"<SurvivalPrediction at {len(self._index):,} points; see summary_frame()>"
