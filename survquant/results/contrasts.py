"""statsmodels' test results, with the adjustment for selection. Import this module lazily."""

from typing import Any

import numpy as np
from statsmodels.stats.contrast import ContrastResults

from survquant.core.typing import Array


class AdjustedContrastResults(ContrastResults):
    """Tests whose p-values and intervals are adjusted as by `Estimate.multiplicity`."""

    pvalue: Array

    def __init__(self, multiplicity: Array | float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.multiplicity = multiplicity
        self.pvalue = np.squeeze(np.minimum(self.pvalue * multiplicity, 1))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return the intervals, one row for each constraint."""
        return super().conf_int(alpha / self.multiplicity)
