"""The records of differences between levels, and of pooled results."""

from survquant.inference.pooling import PooledEstimate
from survquant.results.derived import Description
from survquant.results.level_difference import LevelDifference
from survquant.results.pooled import PooledCurves, PooledResults
from survquant.serialization.common import decode_estimate, encode_estimate, get_fields, select_keys
from survquant.serialization.samples import decode_sample_info, encode_sample_info
from survquant.storage.registry import Codec, Record, register_codec

_DESCRIPTION_KEYS = (
    "level", "names", "default_indices", "quantity", "title", "left", "right", "notes",
)  # fmt: skip


def _encode_description(description: Description) -> Record:
    terms = [[name, item.start, item.stop] for name, item in description.term_columns.items()]
    info = encode_sample_info(description.info)
    return get_fields(description, *_DESCRIPTION_KEYS) | {"info": info, "terms": terms}


def _decode_description(record: Record) -> Description:
    return Description(
        info=decode_sample_info(record["info"]),
        term_columns={name: slice(start, stop) for name, start, stop in record["terms"]},
        **select_keys(record, *_DESCRIPTION_KEYS),
    )


def _encode_difference(results: LevelDifference) -> Record:
    estimate = encode_estimate(results._difference)
    return _encode_description(results._description) | {"estimate": estimate}


def _decode_difference(record: Record) -> LevelDifference:
    return LevelDifference(_decode_description(record), decode_estimate(record["estimate"]))


def _encode_pooled_estimate(pooled: PooledEstimate) -> Record:
    return {"values": pooled.values, "within": encode_estimate(pooled.within)}


def _decode_pooled_estimate(record: Record) -> PooledEstimate:
    return PooledEstimate(record["values"], decode_estimate(record["within"]))


def _encode_pooled(results: PooledResults) -> Record:
    return _encode_description(results._description) | _encode_pooled_estimate(results._pooled)


def _decode_pooled(record: Record) -> PooledResults:
    return PooledResults(_decode_description(record), _decode_pooled_estimate(record))


def _encode_pooled_curves(results: PooledCurves) -> Record:
    levels = list(map(_encode_pooled, results._levels))
    return _encode_pooled_estimate(results._joint) | {"levels": levels}


def _decode_pooled_curves(record: Record) -> PooledCurves:
    levels = list(map(_decode_pooled, record["levels"]))
    return PooledCurves(levels, _decode_pooled_estimate(record))


register_codec(
    Codec("level-difference", LevelDifference, _encode_difference, _decode_difference),
    Codec("pooled-results", PooledResults, _encode_pooled, _decode_pooled),
    Codec("pooled-curves", PooledCurves, _encode_pooled_curves, _decode_pooled_curves),
)
