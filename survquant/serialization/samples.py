"""The version 2 records of samples.

Every key is part of the file format. Records may contain pandas objects, which
`storage/pandas_codec.py` converts.
"""

from dataclasses import replace

import pandas as pd

from survquant.data.absorbed import AbsorbedFactor
from survquant.data.censoring import CENSORING_TYPES, Bounds, Censoring, IntervalCensoring
from survquant.data.sample import OutcomeInfo, RemovedSample, Sample, SampleInfo
from survquant.serialization.common import get_fields, select_keys
from survquant.serialization.designs import decode_design, encode_design
from survquant.storage.registry import Record

_SAMPLE_FIELDS = ("exog", "weights", "groups", "index", "endog_name", "dropped_row_count")
_CENSORING_FIELDS = ("recorded", "is_observed", "limit", "entry", "cause")
_INFO_FIELDS = (
    "endog_name", "side", "row_count", "dropped_row_count", "event_count", "effective_row_count",
    "cluster_count", "constant_index", "has_limit", "common_limit", "is_labeled",
    "late_entry_count", "earliest_entry", "open_bound_counts", "two_way_counts",
    "collapsed_row_count",
)  # fmt: skip
_OUTCOME_FIELDS = (
    "landmark", "cause", "competing_counts", "before_entry_count", "before_landmark_count",
    "unbounded_count", "formula",
)  # fmt: skip


def encode_sample(sample: Sample) -> Record:
    """Return the record of `sample`. A formula that refers to the caller's data is an error."""
    record = {"design": encode_design(sample.design), "is_reflected": sample.is_reflected}
    if isinstance(sample, RemovedSample):
        return record | {"kind": "removed-sample", "info": encode_sample_info(sample.info)}
    sample = replace(sample, index=_drop_excluded_labels(sample.index))
    record["censoring"] = _encode_censoring(sample.censoring)
    record["outcome"] = get_fields(sample.outcome_info, *_OUTCOME_FIELDS)
    record["absorbed"] = sample.absorbed and get_fields(sample.absorbed, "codes", "labels")
    record["freq_weights"] = sample.freq_weights
    return record | {"kind": "sample"} | get_fields(sample, *_SAMPLE_FIELDS)


def _encode_censoring(censoring: Censoring) -> Record:
    if isinstance(censoring, IntervalCensoring):
        limits = censoring.limits and list(censoring.limits)
        return get_fields(censoring, "side", "lower", "upper") | {"limits": limits}
    return get_fields(censoring, "side", *_CENSORING_FIELDS)


def _decode_censoring(record: Record) -> Censoring:
    if record["side"] == IntervalCensoring.side:
        limits = record["limits"] and Bounds(*record["limits"])
        return IntervalCensoring.from_bounds(record["lower"], record["upper"], limits)
    return CENSORING_TYPES[record["side"]](**select_keys(record, *_CENSORING_FIELDS))


def _drop_excluded_labels(index: pd.Index | None) -> pd.Index | None:
    """Remove the labels of rows outside the sample, which some kinds of index retain."""
    if isinstance(index, pd.MultiIndex):
        index = index.remove_unused_levels()
        return index.set_levels(list(map(_drop_excluded_labels, index.levels)))
    return index.remove_unused_categories() if isinstance(index, pd.CategoricalIndex) else index


def decode_sample(record: Record) -> Sample:
    design = decode_design(record["design"])
    if record["kind"] == "removed-sample":
        return RemovedSample(decode_sample_info(record["info"]), design, record["is_reflected"])
    return Sample(
        _decode_censoring(record["censoring"]),
        design=design,
        outcome_info=OutcomeInfo(**record.get("outcome", {})),  # version 1 has none
        freq_weights=record.get("freq_weights"),
        absorbed=AbsorbedFactor(**record["absorbed"]) if record.get("absorbed") else None,
        **select_keys(record, "is_reflected", *_SAMPLE_FIELDS),
    )


def encode_sample_info(info: SampleInfo) -> Record:
    return get_fields(info, *_INFO_FIELDS) | {"outcome": get_fields(info.outcome, *_OUTCOME_FIELDS)}


def decode_sample_info(record: Record) -> SampleInfo:
    return replace(SampleInfo(**record), outcome=OutcomeInfo(**record.get("outcome", {})))
