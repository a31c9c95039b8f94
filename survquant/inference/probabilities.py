"""Confidence intervals for survival probabilities."""

import numpy as np
from scipy import special

from survquant.core.typing import Array
from survquant.core.validation import validate_alpha


def compute_log_log_interval(survival: Array, se: Array, df: Array, alpha: float) -> Array:
    """Return (..., 2) t intervals for log(-log(`survival`)), transformed back into [0, 1].

    A probability of 0 or 1 has no variance, and its interval is that value.
    """
    validate_alpha(alpha)
    survival = survival.clip(0, 1)
    is_interior = (survival > 0) & (survival < 1)
    scale = np.where(is_interior, special.entr(survival), np.inf)
    half_width = -special.stdtrit(df, alpha / 2) * se / scale
    with np.errstate(over="ignore"):
        interval = survival[..., None] ** np.exp(half_width[..., None] * [1, -1])
    return np.where(np.isnan(se)[..., None], np.nan, interval)
