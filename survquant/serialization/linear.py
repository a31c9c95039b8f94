"""The records of linear fits, their inference and their results."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from survquant.data.sample import RemovedSample, Sample
from survquant.estimators.linear.automatic.fit import SwitchedFit
from survquant.estimators.linear.design_weights import Whitening
from survquant.estimators.linear.fit import LinearFit
from survquant.estimators.linear.identification import IdentificationStatus, LevelStatus
from survquant.estimators.linear.interval.automatic import TwoLimitSwitchedFit
from survquant.estimators.linear.interval.distribution import Nodes
from survquant.estimators.linear.interval.equation_fit import EquationFit
from survquant.estimators.linear.interval.estimator import TwoSidedEstimator
from survquant.estimators.linear.process.fit import Path, ProcessFit
from survquant.estimators.linear.registry import get_estimator_class
from survquant.estimators.linear.rounding import jitter_rounded_outcome
from survquant.estimators.linear.smoothed.estimator import SmoothedFit
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.analytic import AnalyticInference
from survquant.inference.base import Inference
from survquant.inference.bootstrap import BootstrapInference
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.inference.selection import compute_multiplicities
from survquant.models.linear import CensoredQuantReg
from survquant.results.linear import QuantileProcessResults, QuantileResults
from survquant.serialization.common import (
    decode_diagnostics,
    decode_estimate,
    encode_bootstrap_config,
    encode_diagnostics,
    encode_estimate,
    get_fields,
    select_keys,
)
from survquant.serialization.distribution import decode_distribution, encode_distribution
from survquant.serialization.samples import decode_sample, encode_sample
from survquant.storage.registry import Codec, Record, register_codec

_FIT_KEYS = ("working_levels", "solution", "bandwidths", "converged", "extrapolated_fractions")
_STATUS_KEYS = ("is_reported", "is_identified", "has_few_events", "unidentified", "degenerate")
_UNPENALIZED_KEYS = ("outcome_scale", "kernel_widths", "inverse_event_grams", "linearity_pvalues")
_PART_KEYS = ("process", "single_level")
_NODE_KEYS = ("levels", "coefficients", "scales", "widths", "mean_gaps", "min_gaps")
_PATH_KEYS = ("levels", "coefficients", "diverged", "bandwidths", "kernel_widths", "converged")


def encode_linear_fit(fit: LinearFit) -> Record:
    """Return the part of a record that every linear fit has."""
    return get_fields(fit, *_FIT_KEYS) | {
        "method": fit.estimator.name,
        "is_jittered": fit.is_jittered,
        # Options have the public names of the model's parameters, so their keys are stable.
        "options": get_fields(fit.estimator, *(option.name for option in fields(fit.estimator))),
        "statuses": [
            get_fields(status, *_STATUS_KEYS)
            | {"failure": encode_diagnostics([status.failure] if status.failure else [])}
            for status in fit.identification.levels
        ],
        "diagnostics": encode_diagnostics(fit.diagnostics),
    }


def decode_linear_fit(record: Record, sample: Sample) -> dict[str, Any]:
    """Return the fields of `LinearFit` except `estimator`, given the user's `sample`."""
    statuses = [
        LevelStatus(**item | {"failure": next(iter(decode_diagnostics(item["failure"])), None)})
        for item in record["statuses"]
    ]
    sample = sample.to_right_censored()
    is_jittered = record.get("is_jittered", False)  # version 1 has none
    if is_jittered and not isinstance(sample, RemovedSample):
        sample = jitter_rounded_outcome(sample)
    return select_keys(record, *_FIT_KEYS) | {
        "sample": sample,
        "is_jittered": is_jittered,
        "identification": IdentificationStatus(statuses),
        "diagnostics": decode_diagnostics(record["diagnostics"]),
    }


def encode_fit(fit: UnpenalizedFit) -> Record:
    record = encode_linear_fit(fit) | get_fields(fit, *_UNPENALIZED_KEYS)
    record["pseudo_r_squared"] = fit.pseudo_r_squared
    record["whitening"] = get_fields(fit.whitening, "matrix", "weights")
    if isinstance(fit, ProcessFit):
        record["process"] = get_fields(fit, "nodes", "rule")
        if isinstance(fit, SmoothedFit):
            record["process"]["tail_scale"] = fit.tail_scale
        record["process"]["path"] = get_fields(fit.path, *_PATH_KEYS)
    if isinstance(fit, EquationFit):
        record["nodes"] = get_fields(fit.nodes, *_NODE_KEYS)
    if isinstance(fit, SwitchedFit):
        record["parts"] = {key: encode_fit(getattr(fit, key)) for key in _PART_KEYS}
    return record


def decode_fit(record: Record, sample: Sample) -> Any:
    estimator = get_estimator_class(record["method"], sample.info.side)(**record["options"])
    arguments = decode_linear_fit(record, sample) | select_keys(record, *_UNPENALIZED_KEYS)
    arguments["pseudo_r_squared"] = record.get("pseudo_r_squared", {})  # version 1 has none
    arguments["whitening"] = Whitening(**record["whitening"])
    if process := record.get("process"):
        arguments |= process | {"path": Path(**process["path"])}
    if nodes := record.get("nodes"):
        arguments["nodes"] = Nodes(**nodes)
    if parts := record.get("parts"):
        arguments |= {key: decode_fit(parts[key], sample) for key in _PART_KEYS}
        fit_class = TwoLimitSwitchedFit if isinstance(estimator, TwoSidedEstimator) else SwitchedFit
        return fit_class(estimator=estimator, **arguments)
    return estimator.fit_class(estimator=estimator, **arguments)


def encode_inference(inference: Inference) -> Record:
    if isinstance(inference, BootstrapInference):
        return {
            "kind": "bootstrap",
            "config": encode_bootstrap_config(inference.bootstrap_config),
            "draws": inference.draws,
            "df": np.array([estimate.df for estimate in inference.estimates]),
            "has_inference": ~np.isnan([estimate.se for estimate in inference.estimates]),
        }
    assert isinstance(inference, AnalyticInference)
    return {
        "kind": "analytic",
        "estimates": list(map(encode_estimate, inference.estimates)),
        "joint_covariance": inference.joint_covariance,
    }


def decode_inference(record: Record, fit: UnpenalizedFit, cluster_count: int | None) -> Inference:
    if record["kind"] == "analytic":
        estimates = list(map(decode_estimate, record["estimates"]))
        return AnalyticInference(fit, estimates, record["joint_covariance"])
    inference = BootstrapInference(fit, BootstrapConfig(**record["config"]), record["draws"])
    if record["df"] is not None:  # version 1 has no degrees of freedom, so they are computed on use
        cluster_df = np.inf if cluster_count is None else cluster_count - 1
        inference.cached_estimates = [
            replace(
                Estimate.from_draws(value, inference.draws[:, k], cluster_df),
                df=record["df"][k],
                multiplicity=compute_multiplicities(fit.sample.design),
            ).mask_inference(record["has_inference"][k])
            for k, value in enumerate(fit.unmasked_values)
        ]
    return inference


def _encode_results(results: QuantileResults | QuantileProcessResults) -> Record:
    return {
        "sample": encode_sample(results.model.sample),
        "fit": encode_fit(results._fit),
        "inference": encode_inference(results._inference),
        "level_indices": results._level_indices,
        "distribution": encode_distribution(results._distribution, encode_fit),
    }


def _make_codec(kind: str, results_class: type[QuantileResults | QuantileProcessResults]) -> Codec:
    def decode(record: Record) -> QuantileResults | QuantileProcessResults:
        sample = decode_sample(record["sample"])
        fit = decode_fit(record["fit"], sample)
        inference = decode_inference(record["inference"], fit, sample.info.cluster_count)
        model = CensoredQuantReg._from_sample(sample)
        distribution = decode_distribution(record.get("distribution"), decode_fit, sample)
        return results_class(
            model, fit, record["level_indices"], inference, _distribution=distribution
        )

    return Codec(kind, results_class, _encode_results, decode)


register_codec(
    _make_codec("linear-results", QuantileResults),
    _make_codec("linear-process-results", QuantileProcessResults),
)
