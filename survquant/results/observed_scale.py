"""Predicted quantiles of the outcome as it is recorded, which is censored at its limits."""

from typing import Any

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.censoring import CENSORING_TYPES, Bounds
from survquant.data.columns import align_column, convert_incomplete_to_floats
from survquant.data.limits import split_limit
from survquant.data.sample import Sample, SampleInfo
from survquant.data.tables import get_named_columns
from survquant.data.transform import Transform, read_scale_transform


def read_prediction_scale(info: SampleInfo, scale: str, limit: Any) -> Transform:
    """Validate the `scale` and `limit` of `predict`, and return the transform to invert."""
    transform = read_scale_transform(info, scale, allow_observed=True)
    if scale != "observed" and limit is not None:
        raise ValueError('limit applies only with scale="observed".')
    return transform


def censor_quantiles(
    quantiles: Array, unmasked: Array, sample: Sample, new_data: Any, limit: Any, index: pd.Index
) -> Array:
    """Return the (rows, levels) `quantiles`, censored at the limits of `read_limits`.

    An unidentified quantile becomes the limit if its `unmasked` value is beyond that limit.
    """
    limits = read_limits(sample, new_data, limit, index)
    observed = _clip_quantiles(quantiles, limits)
    if (fitted_limits := _get_fitted_limits(sample, new_data)) is None:
        return observed
    reached = _clip_quantiles(_clip_quantiles(unmasked, fitted_limits), limits)
    for bound in limits:
        is_at_limit = np.isnan(observed) & np.isclose(reached, bound[:, None], 1e-9, 1e-12)
        observed = np.where(is_at_limit, bound[:, None], observed)
    return observed


def read_limits(sample: Sample, new_data: Any, limit: Any, index: pd.Index) -> Bounds:
    """Return the limits of the rows `index` to predict; NaN where they are missing."""
    if limit is None:
        if not sample.info.has_limit:
            raise ValueError('scale="observed" needs a model with a known limit, or limit= here.')
        if (limits := _get_fitted_limits(sample, new_data)) is None:
            raise ValueError("Each row has its own limit, so pass the new rows' limits as limit=.")
        return limits
    censoring_type = CENSORING_TYPES.get(sample.info.side)
    items = list(split_limit(limit).values())
    # For a one-sided model, two values for two rows are one limit for each row.
    is_per_row = len(index) == 2 and np.ndim(items[0]) == 0 and not isinstance(items[0], str)
    if censoring_type and (len(items) == 1 or is_per_row):
        return censoring_type.convert_limit(_read_limit(limit, new_data, index))
    if len(items) == 1:
        raise ValueError("The model is censored on both sides, so pass limit=(lower, upper).")
    lower, upper = (_read_limit(item, new_data, index) for item in items)
    if (lower > upper).any():
        raise ValueError("A lower limit is above its upper limit. Pass limit=(lower, upper).")
    return Bounds(lower, upper)


def _get_fitted_limits(sample: Sample, new_data: Any) -> Bounds | None:
    """Return the model's limits for the rows of `new_data`, or for its own rows if that is None."""
    info = sample.info
    if new_data is None:
        limits = sample.censoring.limit_bounds
        return limits and Bounds(*map(sample.collapse_rows, limits))
    if info.common_limit is None:
        return None
    if isinstance(info.common_limit, tuple):
        return Bounds(*map(np.atleast_1d, info.common_limit))
    return CENSORING_TYPES[info.side].convert_limit(np.atleast_1d(info.common_limit))


def _clip_quantiles(quantiles: Array, limits: Bounds) -> Array:
    return np.clip(quantiles, limits.lower[:, None], limits.upper[:, None])


def _read_limit(limit: Any, new_data: Any, index: pd.Index) -> Array:
    if isinstance(limit, str):
        if limit not in (columns := get_named_columns(new_data)):
            raise ValueError(f"limit={limit!r} is not a column of the new data.")
        limit = columns[limit]
    values = align_column(
        np.full(len(index), limit) if np.ndim(limit) == 0 else limit, "limit", index
    )
    return convert_incomplete_to_floats(values, "limit", allow_infinite=True)
