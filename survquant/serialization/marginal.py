"""The records of marginal quantiles, treatment effects and decompositions."""

from functools import partial

from survquant.effects.marginal.effect import MarginalEffect
from survquant.results.marginal import MarginalCurves, MarginalResults
from survquant.serialization.common import decode_estimate, encode_estimate, get_fields, select_keys
from survquant.serialization.effects import decode_context, encode_context
from survquant.serialization.samples import decode_sample_info, encode_sample_info
from survquant.storage.registry import Codec, Record, register_codec

type _Results = MarginalResults | MarginalCurves

_EFFECT_KEYS = ("quantity", "names", "difference_count")


def _encode_results(results: _Results) -> Record:
    effect = results._effect
    return get_fields(effect, *_EFFECT_KEYS) | {
        "info": encode_sample_info(results._info),
        "levels": list(map(encode_context, effect.contexts)),
        "joint": encode_estimate(effect.joint),
        "level_indices": results._level_indices,
        "is_difference": results._is_difference,
    }


def _decode_results(results_class: type[_Results], record: Record) -> _Results:
    info = decode_sample_info(record["info"])
    effect = MarginalEffect(
        contexts=[decode_context(level, info) for level in record["levels"]],
        joint=decode_estimate(record["joint"]),
        estimand=None,
        **select_keys(record, *_EFFECT_KEYS),
    )
    return results_class(effect, record["level_indices"], record["is_difference"])


for _kind, _class in (("marginal-results", MarginalResults), ("marginal-curves", MarginalCurves)):
    register_codec(Codec(_kind, _class, _encode_results, partial(_decode_results, _class)))
