"""patsy's B-splines, continued beyond the range of the fitted rows."""

from typing import Any

import numpy as np
from patsy.splines import BS

from survquant.core.typing import Array

# Heuristics: held-out rows are seldom as far outside, and values in other units usually are. The
# first is a fraction of the range. The second, for a skewed variable, is a multiple of the distance
# from the bound to the nearer quartile; the largest income in engel needs 1.3.
_MAX_EXTRAPOLATION = 0.45
_MAX_TAIL_EXTRAPOLATION = 1.5
_DIFFERENCE_STEP = 1e-7  # of the range, for the slope at a bound


class ExtendedSpline(BS):
    """The transform of ``bs()``. Beyond each bound, its columns follow their tangents."""

    lower_tail_length = 0.0  # the defaults serve saved transforms without these attributes
    upper_tail_length = 0.0

    def memorize_chunk(self, x: Any, *arguments: Any, **options: Any) -> None:
        super().memorize_chunk(x, *arguments, **options)
        low = options.get("lower_bound")
        high = options.get("upper_bound")
        self.low = float(np.min(x) if low is None else low)
        self.high = float(np.max(x) if high is None else high)
        lower_quartile, upper_quartile = np.quantile(np.asarray(x, dtype=float), [0.25, 0.75])
        self.lower_tail_length = float(lower_quartile - self.low)
        self.upper_tail_length = float(self.high - upper_quartile)

    def transform(self, x: Any, *arguments: Any, **options: Any) -> Array:
        values = np.asarray(x, dtype=float).ravel()
        nearest = values.clip(self.low, self.high)
        basis = super().transform(nearest, *arguments, **options)
        if not (rows := np.flatnonzero(np.abs(values - nearest) > 0)).size:
            return basis
        distances = (values - nearest)[rows]
        width = self.high - self.low
        tail_lengths = np.where(distances < 0, self.lower_tail_length, self.upper_tail_length)
        max_distances = (_MAX_TAIL_EXTRAPOLATION * tail_lengths).clip(_MAX_EXTRAPOLATION * width)
        if (excesses := np.abs(distances) - max_distances).max() > 0:
            raise ValueError(
                f"The spline is fitted from {self.low:g} to {self.high:g}, and the value "
                f"{values[rows[excesses.argmax()]]:g} is far outside that range. Check "
                "its units, or refit with lower_bound= and upper_bound= in the spline."
            )
        steps = _DIFFERENCE_STEP * width * np.sign(distances)
        inside = super().transform(nearest[rows] - steps, *arguments, **options)
        basis[rows] += (basis[rows] - inside) * (distances / steps)[:, None]
        return basis
