"""The records of penalized results."""

from functools import partial

from survquant.data.sample import Sample
from survquant.estimators.linear.penalized.cross_validation import CrossValidation
from survquant.estimators.linear.penalized.estimator import PenalizedEstimator, PenalizedFit
from survquant.models.linear import CensoredQuantReg
from survquant.results.penalized import RegularizedProcessResults, RegularizedResults
from survquant.serialization.common import get_fields
from survquant.serialization.distribution import decode_distribution, encode_distribution
from survquant.serialization.linear import decode_linear_fit, encode_linear_fit
from survquant.serialization.samples import decode_sample, encode_sample
from survquant.storage.registry import Codec, Record, register_codec

type PenalizedResults = RegularizedResults | RegularizedProcessResults

_VALIDATION_KEYS = (
    "fold_count", "alphas", "scores", "standard_errors", "selected_counts", "is_saturated",
)  # fmt: skip


def _encode_fit(fit: PenalizedFit) -> Record:
    return encode_linear_fit(fit) | get_fields(fit, "nodes", "alpha")


def _decode_fit(record: Record, sample: Sample, validation: Record | None = None) -> PenalizedFit:
    return PenalizedFit(
        estimator=PenalizedEstimator(**record["options"]),
        nodes=record["nodes"],
        alpha=record["alpha"],
        cross_validation=CrossValidation(**validation) if validation else None,
        **decode_linear_fit(record, sample),
    )


def _encode_results(results: PenalizedResults) -> Record:
    fit = results._fit
    validation = fit.cross_validation and get_fields(fit.cross_validation, *_VALIDATION_KEYS)
    return {
        "sample": encode_sample(results.model.sample),
        "fit": _encode_fit(fit),
        "cross_validation": validation,
        "level_indices": results._level_indices,
        "distribution": encode_distribution(results._distribution, _encode_fit),
    }


def _decode_results(results_class: type[PenalizedResults], record: Record) -> PenalizedResults:
    sample = decode_sample(record["sample"])
    return results_class(
        CensoredQuantReg._from_sample(sample),
        _decode_fit(record["fit"], sample, record["cross_validation"]),
        record["level_indices"],
        _distribution=decode_distribution(record.get("distribution"), _decode_fit, sample),
    )


for _kind, _class in (
    ("regularized-results", RegularizedResults),
    ("regularized-process-results", RegularizedProcessResults),
):
    register_codec(Codec(_kind, _class, _encode_results, partial(_decode_results, _class)))
