"""Predicted quantiles with their uncertainty."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.arrays import iter_row_blocks
from survquant.core.memory import validate_memory
from survquant.core.typing import Array
from survquant.data.transform import IDENTITY, Transform
from survquant.inference.bands import compute_band
from survquant.inference.estimate import Estimate

_BAND_COPIES = 6  # arrays of the covariance factor's size that exist while a band is computed


class Prediction:
    """Predicted quantiles at some points, with standard errors, intervals and a band.

    Intervals are for the quantile itself, not for a new outcome. On the original scale, intervals
    and bands are those of the log, transformed, and standard errors are from the delta method.
    """

    _transform = IDENTITY  # for pickles from releases without the original scale

    def __init__(
        self,
        estimate_points: Callable[[slice], Estimate],
        index: pd.Index,
        *,
        block_size: int,
        values_per_point: int,
        estimate_marginals: Callable[[], Estimate] | None = None,
        transform: Transform = IDENTITY,
    ) -> None:
        self._transform = transform
        self._estimate_points = estimate_points
        self._estimate_marginals = estimate_marginals  # every point's, without covariances
        self._index = index
        self._block_size = (
            block_size  # points per call, which bounds the memory of pointwise results
        )
        self._values_per_point = values_per_point  # rows of the covariance factor

    @property
    def predicted(self) -> Array:
        """The predicted quantiles."""
        return self.summary_frame()["predicted"].to_numpy(copy=True)

    @property
    def se(self) -> Array:
        """Their standard errors."""
        return self.summary_frame()["se"].to_numpy(copy=True)

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> Array:
        """Return pointwise intervals, points by 2, with the arguments of `summary_frame`."""
        return self.summary_frame(alpha, method)[["ci_lower", "ci_upper"]].to_numpy(copy=True)

    def summary_frame(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Return a frame with the columns predicted, se, ci_lower and ci_upper.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"percentile", "pivotal", "normal"}, optional
            After a bootstrap the default is "percentile". Without one there is only "normal".
        """
        table = np.empty((len(self._index), 4))
        for points in iter_row_blocks(len(table), self._block_size):
            marginals = self._estimate_marginals
            estimate = self._estimate_points(points) if marginals is None else marginals()[points]
            value, se = self._transform.invert_estimates(estimate.value, estimate.se)
            interval = self._transform.invert(estimate.compute_interval(alpha, method))
            table[points] = np.c_[value, se, interval]
        return pd.DataFrame(table, self._index, ["predicted", "se", "ci_lower", "ci_upper"])

    def conf_band(self, alpha: float = 0.05, *, seed: int = 0) -> pd.DataFrame:
        """Return a band that holds at all the points at once: columns estimate, lower and upper.

        Parameters
        ----------
        alpha : float
            0.05 gives a 95% band.
        seed : int
            For simulating the critical value.
        """
        estimate = self._estimate_all_points("A band over")
        table = self._transform.invert(np.c_[estimate.value, compute_band(estimate, alpha, seed)])
        return pd.DataFrame(table, self._index, ["estimate", "lower", "upper"])

    def __getstate__(self) -> dict[str, Any]:
        # `_estimate_points` is a closure over the fit, which cannot be pickled.
        estimate = self._estimate_all_points("A pickle of")
        estimate_points = partial(operator.getitem, estimate)
        return vars(self) | {"_estimate_points": estimate_points, "_estimate_marginals": None}

    def _estimate_all_points(self, purpose: str) -> Estimate:
        point_count = len(self._index)
        validate_memory(
            _BAND_COPIES * point_count * self._values_per_point,
            f"{purpose} {point_count:,} points",
            "Use fewer points or draws.",
        )
        return self._estimate_points(slice(0, point_count))


def index_by_row_and_level(labels: pd.Index | None, row_count: int, q: float | Array) -> pd.Index:
    """Return a prediction's index: the row labels, crossed with `q` if it is an array."""
    labels = pd.RangeIndex(row_count) if labels is None else labels
    if np.ndim(q) == 0:
        return labels
    labels = labels.to_flat_index()
    return pd.MultiIndex.from_product([labels, np.asarray(q)], names=[labels.name, "q"])
