"""The records of average derivatives and additive components."""

from collections.abc import Callable
from functools import partial
from typing import Any

from survquant.core.typing import Array
from survquant.data.covariates import DesignBasis, RawCovariate
from survquant.data.design import Design
from survquant.data.reader import CovariateReader
from survquant.data.sample import Sample, SampleInfo
from survquant.effects.additive import AdditiveEffect, Component
from survquant.effects.base import EffectContext
from survquant.effects.derivative import DerivativeEffect
from survquant.results.additive import AdditiveCurves, AdditiveResults
from survquant.results.derivative import AverageDerivative, AverageDerivativeCurves
from survquant.serialization.common import (
    decode_bootstrap_config,
    decode_diagnostics,
    decode_estimate,
    encode_bootstrap_config,
    encode_diagnostics,
    encode_estimate,
    get_fields,
)
from survquant.serialization.designs import decode_reader, encode_reader
from survquant.serialization.samples import (
    decode_sample,
    decode_sample_info,
    encode_sample,
    encode_sample_info,
)
from survquant.smoothing.covariates import LocalCovariates
from survquant.smoothing.interpolation import Interpolation
from survquant.storage.registry import Codec, Record, register_codec


def encode_context(context: EffectContext) -> Record:
    return get_fields(context, "level", "summary_fields") | {
        "bootstrap_config": encode_bootstrap_config(context.bootstrap_config),
        "diagnostics": encode_diagnostics(context.diagnostics),
    }


def decode_context(record: Record, info: SampleInfo) -> EffectContext:
    config = decode_bootstrap_config(record["bootstrap_config"])
    diagnostics = decode_diagnostics(record["diagnostics"])
    return EffectContext(record["level"], info, config, record["summary_fields"], diagnostics)


def _decode_info(record: Record, sample: Any) -> SampleInfo:
    """Return the description of the user's sample. A migrated record has only that `sample`."""
    return decode_sample_info(record["info"]) if "info" in record else sample.info


def _encode_derivatives(effects: list[DerivativeEffect]) -> Record:
    return get_fields(effects[0], "names", "is_direction") | {
        "info": encode_sample_info(effects[0].context.info),
        "levels": [
            encode_context(effect.context) | {"estimate": encode_estimate(effect.estimate)}
            for effect in effects
        ],
    }


def _decode_derivatives(record: Record) -> list[DerivativeEffect]:
    info = _decode_info(record, record.get("sample") and decode_sample(record["sample"]))
    return [
        DerivativeEffect(
            context=decode_context(level, info),
            names=record["names"],
            estimate=decode_estimate(level["estimate"]),
            is_direction=record["is_direction"],
        )
        for level in record["levels"]
    ]


def _encode_additive(results: AdditiveResults | AdditiveCurves) -> Record:
    first = results._effects[0]
    return {
        "sample": encode_sample(first.sample),
        "info": encode_sample_info(first.context.info),
        "readers": [encode_reader(component.reader) for component in first.components],
        "levels": [
            encode_context(effect.context)
            | {"constant": encode_estimate(effect.constant)}
            | {"components": list(map(_encode_component, effect.components))}
            for effect in results._effects
        ],
    }


def _decode_additive[R](results_class: Callable[[list[AdditiveEffect]], R], record: Record) -> R:
    sample = decode_sample(record["sample"])
    info = _decode_info(record, sample)
    readers = _decode_readers(record["readers"], sample)
    effects = []
    for level in record["levels"]:
        pairs = zip(level["components"], readers, strict=True)
        components = [_decode_component(item, reader, sample.design) for item, reader in pairs]
        constant = decode_estimate(level["constant"])
        effects.append(AdditiveEffect(decode_context(level, info), sample, constant, components))
    return results_class(effects)


def _decode_readers(record: list[Record] | str, sample: Sample) -> list[CovariateReader]:
    """Return the readers. A migrated record has only the kind of model that defines them."""
    if isinstance(record, list):
        return list(map(decode_reader, record))
    if record == "linear":
        return [covariate.reader for covariate in RawCovariate.list_from_sample(sample)]
    local = LocalCovariates(sample)
    continuous = map(
        CovariateReader.from_column, local.names, local.continuous_columns, strict=True
    )
    return [*continuous, *map(CovariateReader.from_factor, local.factors)]


def _encode_component(component: Component) -> Record:
    basis = component.basis
    knots = get_fields(basis, "knots", "is_known") if isinstance(basis, Interpolation) else None
    record = get_fields(component, "values", "grid", "coefficients", "center")
    return record | {"estimate": encode_estimate(component.estimate), "interpolation": knots}


def _decode_component(record: Record, reader: CovariateReader, design: Design) -> Component:
    knots = record["interpolation"]
    basis: Callable[[Array], Array] = (
        Interpolation(**knots) if knots else DesignBasis(design, reader.name)
    )
    fields = {key: record[key] for key in ("values", "grid", "coefficients", "center")}
    return Component(
        reader=reader, estimate=decode_estimate(record["estimate"]), basis=basis, **fields
    )


register_codec(
    Codec(
        "average-derivative",
        AverageDerivative,
        lambda results: _encode_derivatives([results._effect]),
        lambda record: AverageDerivative(*_decode_derivatives(record)),
    ),
    Codec(
        "average-derivative-curves",
        AverageDerivativeCurves,
        lambda results: _encode_derivatives(results._effects),
        lambda record: AverageDerivativeCurves(_decode_derivatives(record)),
    ),
    Codec(
        "additive", AdditiveResults, _encode_additive, partial(_decode_additive, AdditiveResults)
    ),
    Codec(
        "additive-curves",
        AdditiveCurves,
        _encode_additive,
        partial(_decode_additive, AdditiveCurves),
    ),
)
