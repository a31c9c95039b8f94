"""The validated data from which every estimator starts."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.absorbed import AbsorbedFactor
from survquant.data.censoring import Censoring, CensoringFeature, IntervalCensoring, LeftCensoring
from survquant.data.clusters import count_clusters, is_two_way
from survquant.data.design import Design, DesignRows, find_constant_column
from survquant.data.levels import LEVEL_DECIMALS
from survquant.data.source import RowSource


@dataclass(frozen=True)
class OutcomeInfo:
    """What the user stated about the outcome, beyond its `Censoring`, and the rows it excluded."""

    landmark: float | None = None
    cause: str | None = None  # the user's code of the cause of interest
    competing_counts: dict[str, int] = field(default_factory=dict)  # by the user's code
    # These are included in `dropped_row_count`.
    before_entry_count: int = 0  # exit <= entry
    before_landmark_count: int = 0  # exit <= landmark
    unbounded_count: int = 0  # both bounds are open
    formula: dict[str, Any] | None = None  # how to read it from other rows; see `held_out.py`


@dataclass(frozen=True)
class SampleInfo:
    """What summaries and predictions need to know about a sample. It holds no row."""

    endog_name: str
    side: str
    row_count: int
    dropped_row_count: int
    event_count: int
    effective_row_count: float | None  # None without sampling weights
    cluster_count: int | None  # the smaller count, for two-way clusters
    constant_index: int | None
    has_limit: bool
    common_limit: float | tuple[float, float] | None  # if it is the same in every row
    is_labeled: bool  # False for array input, whose results are arrays
    outcome: OutcomeInfo = field(default_factory=OutcomeInfo)
    late_entry_count: int = 0
    earliest_entry: float | None = None  # -inf for the origin; None without delayed entry
    open_bound_counts: tuple[int, int] | None = None  # left- and right-censored, among intervals
    two_way_counts: tuple[int, ...] | None = None  # the clusters in each of two dimensions
    collapsed_row_count: int | None = None  # the user's rows, if frequency weights repeat them


@dataclass(frozen=True, eq=False)
class Sample:
    """Complete rows in private arrays, which must not be modified."""

    censoring: Censoring
    exog: Array
    weights: Array  # positive, with mean one
    groups: Array | None  # cluster codes; see `data/clusters.py`
    design: Design
    index: pd.Index | None  # None for array input
    endog_name: str
    dropped_row_count: int
    is_reflected: bool = False  # whether the outcome is minus the user's; see `to_right_censored`
    outcome_info: OutcomeInfo = field(default_factory=OutcomeInfo)
    rounded: Censoring | None = None  # the recorded outcome, if `censoring` is its jittered form
    source: RowSource | None = None  # it is not saved
    absorbed: AbsorbedFactor | None = None  # the units that have fixed effects
    # The number of adjacent copies of each of the user's rows. All other fields have every copy.
    freq_weights: Array | None = None

    @property
    def endog(self) -> Array:
        """The recorded outcome."""
        return self.censoring.recorded

    @property
    def status(self) -> Array:
        """True where the outcome was observed."""
        return self.censoring.is_observed

    @property
    def features(self) -> set[CensoringFeature]:
        """What an estimator must support to use these data."""
        effects = set() if self.absorbed is None else {CensoringFeature.FIXED_EFFECTS}
        return self.censoring.features | effects

    @property
    def nobs(self) -> int:
        """The number of rows."""
        return len(self.exog)

    @cached_property
    def is_weighted(self) -> bool:
        """Whether the weights differ between rows."""
        return bool(self.weights.min() < self.weights.max())

    @cached_property
    def effective_nobs(self) -> float:
        """Kish's effective sample size."""
        return self.nobs / float(self.weights @ self.weights / self.nobs)

    @cached_property
    def constant_index(self) -> int | None:
        """The index of the constant column, if there is one."""
        return find_constant_column(self.exog)

    @cached_property
    def info(self) -> SampleInfo:
        """The description of the sample that remains when its rows are removed."""
        censoring = self.censoring
        entry = censoring.entry
        limit: Any = censoring.limit
        open_bound_counts = None
        if isinstance(censoring, IntervalCensoring):
            limit = censoring.limits and np.column_stack(censoring.limits)
            left_count, right_count = np.isinf(censoring.bounds).sum(axis=1).tolist()
            open_bound_counts = (left_count, right_count)
        cluster_counts = count_clusters(self.groups)
        return SampleInfo(
            endog_name=self.endog_name,
            side=self.censoring.side,
            row_count=self.nobs,
            dropped_row_count=self.dropped_row_count,
            event_count=int(self.status.sum()),
            effective_row_count=self.effective_nobs if self.is_weighted else None,
            cluster_count=min(cluster_counts, default=None),
            constant_index=self.constant_index,
            has_limit=limit is not None,
            common_limit=_find_common_limit(limit),
            is_labeled=self.index is not None,
            outcome=self.outcome_info,
            late_entry_count=0 if entry is None else int(np.isfinite(entry).sum()),
            earliest_entry=None if entry is None else float(entry.min()),
            open_bound_counts=open_bound_counts,
            two_way_counts=cluster_counts if is_two_way(self.groups) else None,
            collapsed_row_count=None if self.freq_weights is None else len(self.freq_weights),
        )

    def collapse_rows(self, values: Any) -> Any:
        """Return one of the copies of each user's row, from `values` with every row, or None."""
        if self.freq_weights is None or values is None:
            return values
        return values[np.cumsum(self.freq_weights) - 1]

    def repeat_rows(self, values: Array) -> Array:
        """Return `values` for each of the user's rows with every copy: undo `collapse_rows`."""
        return values if self.freq_weights is None else values.repeat(self.freq_weights, axis=0)

    def to_right_censored(self) -> Sample:
        """Return the sample, with minus its outcome if that is left-censored."""
        if not isinstance(self.censoring, LeftCensoring):
            return self
        return replace(self, censoring=self.censoring.reflect(), is_reflected=True)

    def remove_jitter(self) -> Sample:
        """Return the sample with its outcome and limits as they were recorded."""
        return self if self.rounded is None else replace(self, censoring=self.rounded, rounded=None)

    def reflect_levels(self, levels: Any) -> Any:
        """Convert quantile levels between this outcome and the user's, in either direction."""
        return np.round(1 - levels, LEVEL_DECIMALS) if self.is_reflected else levels

    def reflect_values(self, values: Any) -> Any:
        """Convert values on the outcome's scale between this outcome and the user's."""
        return 0.0 - values if self.is_reflected else values  # subtraction avoids negative zeros

    def build_rows(self, new_data: Any) -> DesignRows:
        """Return the design rows of `new_data`, or the user's rows used if it is None."""
        if new_data is None:
            return DesignRows(self.collapse_rows(self.exog), self.collapse_rows(self.index))
        return self.design.build_rows(new_data)

    def compute_extrapolated_fraction(self, fitted: Array) -> float:
        """Return the weighted fraction of right-censored `fitted` values above the last event."""
        if self.status.all():
            return 0.0
        return float(self.weights @ (fitted > self.endog[self.status].max())) / self.nobs

    def validate_events(self) -> None:
        """Require at least one uncensored row, unless the outcomes are bounded on both sides."""
        if not (self.status.any() or isinstance(self.censoring, IntervalCensoring)):
            raise ValueError(
                f"There are no events: all {self.nobs} rows of {self.endog_name} are censored. "
                "Check the status, in which 1 or True means that the outcome was observed."
            )

    def remove_rows(self) -> RemovedSample:
        """Return what remains of the user's sample after ``remove_data()``."""
        return RemovedSample(self.info, self.design.remove_rows())


def _find_common_limit(limit: Array | None) -> float | tuple[float, float] | None:
    """Return the limit or the pair of limits that all rows of `limit` share."""
    if limit is None or (limit != limit[0]).any():
        return None
    return float(limit[0]) if limit.ndim == 1 else tuple(limit[0].tolist())


class RemovedSample(Sample):
    """A sample's description and design. Reading any attribute of its rows is an error."""

    def __init__(self, info: SampleInfo, design: Design, is_reflected: bool = False) -> None:
        vars(self).update(info=info, design=design, is_reflected=is_reflected)

    def to_right_censored(self) -> RemovedSample:
        return RemovedSample(self.info, self.design, self.info.side == LeftCensoring.side)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(
            "This operation needs the fitted rows, which remove_data() deleted. Call it before "
            "remove_data(), or pass new data if it takes any."
        )
