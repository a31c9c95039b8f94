"""The records of fits with instruments, and of their first stages."""

from survquant.data.instruments import (
    InstrumentedDesign,
    build_first_stage_samples,
    insert_controls,
)
from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.linear.instrumented.controls import ControlFunction, RankFunction
from survquant.estimators.linear.instrumented.estimator import InstrumentedEstimator
from survquant.estimators.linear.instrumented.first_stage import FirstStage
from survquant.estimators.linear.instrumented.fit import InstrumentedFit
from survquant.estimators.linear.instrumented.strength import InstrumentStrength
from survquant.estimators.linear.instrumented.transform import IDENTITY, ScoreTransform
from survquant.models.linear import CensoredQuantReg
from survquant.results.first_stage import FirstStageResults
from survquant.results.instrumented import InstrumentedProcessResults, InstrumentedResults
from survquant.serialization.common import (
    decode_diagnostics,
    decode_estimate,
    encode_diagnostics,
    encode_estimate,
    get_fields,
)
from survquant.serialization.distribution import decode_distribution, encode_distribution
from survquant.serialization.linear import (
    decode_fit,
    decode_inference,
    encode_fit,
    encode_inference,
)
from survquant.serialization.samples import (
    decode_sample,
    decode_sample_info,
    encode_sample,
    encode_sample_info,
)
from survquant.storage.registry import Codec, Record, register_codec


def _encode_first_stage(results: FirstStageResults) -> Record:
    stage = results._stage
    function = stage.control_function
    variables = zip(
        stage.quantile_fits,
        stage.quantile_inferences,
        function.transforms,
        function.rank_functions,
        stage.strength.estimates,
        strict=True,
    )
    return {
        "sample": encode_sample(results._model.sample),
        "variables": [
            {
                "info": encode_sample_info(fit.sample.info),
                "fit": encode_fit(fit),
                "inference": encode_inference(inference),
                "rank_function": get_fields(rank_function, "coefficients", "min_spacings", "knots"),
                "least_squares": encode_estimate(estimate),
            }
            | (
                {}
                if transform.is_identity
                else {"transform": get_fields(transform, "values", "scores")}
            )
            for fit, inference, transform, rank_function, estimate in variables
        ],
        "control_function": get_fields(function, "mean_coefficients", "projection"),
        "strength": get_fields(stage.strength, "f_statistics", "partial_rsquared"),
    }


def _decode_first_stage(record: Record) -> FirstStageResults:
    sample = decode_sample(record["sample"])
    design = sample.design
    assert isinstance(design, InstrumentedDesign)
    variables = record["variables"]
    samples: list[Sample]
    if isinstance(sample, RemovedSample):
        infos = (decode_sample_info(item["info"]) for item in variables)
        samples = [RemovedSample(info, design.first_stage_design) for info in infos]
    else:
        samples = build_first_stage_samples(sample, design)
    inferences = [
        decode_inference(item["inference"], decode_fit(item["fit"], own), own.info.cluster_count)
        for item, own in zip(variables, samples, strict=True)
    ]
    transforms = [
        ScoreTransform(**item["transform"]) if "transform" in item else IDENTITY
        for item in variables
    ]
    rank_functions = [RankFunction(**item["rank_function"]) for item in variables]
    estimates = [decode_estimate(item["least_squares"]) for item in variables]
    stage = FirstStage(
        design,
        inferences,
        ControlFunction(
            transforms=transforms, rank_functions=rank_functions, **record["control_function"]
        ),
        InstrumentStrength(estimates, **record["strength"]),
    )
    return FirstStageResults(CensoredQuantReg._from_sample(sample), stage)


def _encode_results(results: InstrumentedResults | InstrumentedProcessResults) -> Record:
    fit = results._fit
    assert isinstance(fit, InstrumentedFit)
    return _encode_first_stage(results.first_stage) | {
        "second_stage": encode_fit(fit.second_stage),
        "diagnostics": encode_diagnostics(fit.diagnostics),
        "inference": encode_inference(results._inference),
        "level_indices": results._level_indices,
        "distribution": encode_distribution(results._distribution, encode_fit),
    }


def _make_codec(
    kind: str, results_class: type[InstrumentedResults | InstrumentedProcessResults]
) -> Codec:
    def decode(record: Record) -> InstrumentedResults | InstrumentedProcessResults:
        first_stage = _decode_first_stage(record)
        model = first_stage._model
        sample = model.sample
        if not isinstance(sample, RemovedSample):
            sample = insert_controls(sample, first_stage._stage.controls)
        second_stage = decode_fit(record["second_stage"], sample)
        fit = InstrumentedFit.from_stages(
            first_stage._stage,
            second_stage,
            estimator=InstrumentedEstimator(second_stage=second_stage.estimator),
            diagnostics=decode_diagnostics(record["diagnostics"]),
        )
        inference = decode_inference(record["inference"], fit, sample.info.cluster_count)
        distribution = decode_distribution(record["distribution"], decode_fit, sample)
        return results_class(
            model, fit, record["level_indices"], inference, _distribution=distribution
        )

    return Codec(kind, results_class, _encode_results, decode)


register_codec(
    Codec("first-stage-results", FirstStageResults, _encode_first_stage, _decode_first_stage),
    _make_codec("instrumented-results", InstrumentedResults),
    _make_codec("instrumented-process-results", InstrumentedProcessResults),
)
