"""The records of fits with absorbed fixed effects."""

from survquant.estimators.linear.absorbed.estimator import ABSORBED_ESTIMATORS
from survquant.estimators.linear.absorbed.fit import AbsorbedFit
from survquant.estimators.linear.absorbed.levels import UnitEffects
from survquant.estimators.linear.absorbed.panel import UnitCounts
from survquant.estimators.linear.design_weights import Whitening
from survquant.models.linear import CensoredQuantReg
from survquant.results.absorbed import AbsorbedProcessResults, AbsorbedResults
from survquant.serialization.common import get_fields, select_keys
from survquant.serialization.linear import (
    decode_inference,
    decode_linear_fit,
    encode_inference,
    encode_linear_fit,
)
from survquant.serialization.samples import decode_sample, encode_sample
from survquant.storage.registry import Codec, Record, register_codec

type _Results = AbsorbedResults | AbsorbedProcessResults

_FIT_KEYS = ("outcome_scale", "kernel_widths", "unit_labels", "is_corrected")


def _encode_results(results: _Results) -> Record:
    fit = results._fit
    return {
        "sample": encode_sample(results.model.sample),
        "fit": encode_linear_fit(fit) | get_fields(fit, *_FIT_KEYS),
        "whitening_matrix": fit.whitening_matrix,
        "unit_counts": get_fields(fit.unit_counts, "singleton_count", "eventless_count"),
        "effects": get_fields(fit.effects, "values", "is_identified"),
        "inference": encode_inference(results._inference),
        "level_indices": results._level_indices,
    }


def _make_codec(kind: str, results_class: type[_Results]) -> Codec:
    def decode(record: Record) -> _Results:
        sample = decode_sample(record["sample"])
        stored = record["fit"]
        fit = AbsorbedFit(
            estimator=ABSORBED_ESTIMATORS[stored["method"]](**stored["options"]),
            whitening=Whitening(record["whitening_matrix"], None),
            unit_counts=UnitCounts(**record["unit_counts"]),
            effects=UnitEffects(**record["effects"]),
            **decode_linear_fit(stored, sample),
            **select_keys(stored, *_FIT_KEYS),
        )
        inference = decode_inference(record["inference"], fit, sample.info.cluster_count)
        model = CensoredQuantReg._from_sample(sample)
        return results_class(model, fit, record["level_indices"], inference)

    return Codec(kind, results_class, _encode_results, decode)


register_codec(
    _make_codec("absorbed-results", AbsorbedResults),
    _make_codec("absorbed-process-results", AbsorbedProcessResults),
)
