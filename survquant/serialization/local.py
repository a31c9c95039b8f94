"""Records of local and Kaplan-Meier results.

They hold the rows and no estimates, so they also hold everything that the defaults resolved to.
"""

from contextlib import suppress
from dataclasses import asdict

import numpy as np

from survquant.data.sample import Sample
from survquant.estimators.local.defaults import resolve_default_parameters
from survquant.estimators.local.estimator import LOCAL_ESTIMATORS
from survquant.estimators.local.fit import LocalFit
from survquant.estimators.local.level import LocalLevel, SmoothingParameters
from survquant.estimators.local.pilot import Pilot
from survquant.estimators.local.settings import LocalSettings
from survquant.models.kaplan_meier import ConditionalKaplanMeier
from survquant.models.local import LocalCensoredQuantReg
from survquant.results.kaplan_meier import KaplanMeierResults
from survquant.results.local import LocalQuantileResults
from survquant.serialization.common import (
    decode_bootstrap_config,
    encode_bootstrap_config,
    get_fields,
)
from survquant.serialization.samples import decode_sample, encode_sample
from survquant.smoothing.settings import WindowOptions
from survquant.storage.registry import Codec, Record, register_codec
from survquant.survival.censoring import CensoringModel
from survquant.survival.settings import SurvivalSettings
from survquant.survival.strata import Stratification


def encode_kaplan_meier_results(results: KaplanMeierResults) -> Record:
    stratification = results._stratification
    return {
        "sample": encode_sample(results.model.sample),
        "settings": asdict(stratification.settings),
        "stratification": _encode_stratification(stratification),
    }


def decode_kaplan_meier_results(record: Record) -> KaplanMeierResults:
    sample = decode_sample(record["sample"])
    stratification = _decode_stratification(record, sample, SurvivalSettings(**record["settings"]))
    return KaplanMeierResults(ConditionalKaplanMeier._from_sample(sample), stratification)


def encode_local_results(results: LocalQuantileResults) -> Record:
    fit = results._fit
    first_level = fit.local_levels[0]
    return {
        "method": fit.estimator.name,
        "sample": encode_sample(results.model.sample),
        "q": results.q,
        "options": _encode_options(first_level.options),
        "n_jobs": first_level.n_jobs,
        "settings": asdict(fit.settings),
        "stratification": _encode_stratification(first_level.censoring.stratification),
        "levels": [_encode_level(level) for level in fit.local_levels],
        "bootstrap_config": encode_bootstrap_config(results._bootstrap_config),
    }


def decode_local_results(record: Record) -> LocalQuantileResults:
    sample = decode_sample(record["sample"])
    options = WindowOptions(**record["options"])
    settings = LocalSettings(**record["settings"])
    stratification = _decode_stratification(record, sample, settings)
    censoring = CensoringModel(stratification)
    working_levels = stratification.sample.reflect_levels(np.array(record["q"], ndmin=1))
    local_levels = [
        LocalLevel(
            method=record["method"],
            censoring=censoring,
            options=options,
            settings=settings,
            working_level=working_level,
            n_jobs=record["n_jobs"],
            window_multiplier=level["window_multiplier"],
            pilot=level["pilot"] and Pilot(**level["pilot"]),
            smoothing_by_degree={
                degree: SmoothingParameters(**parameters)
                for degree, parameters in level["smoothing"].items()
            },
        )
        for working_level, level in zip(working_levels.tolist(), record["levels"], strict=True)
    ]
    # Bandwidths are saved only as the standardized half-widths.
    estimator = LOCAL_ESTIMATORS[record["method"]](
        **get_fields(options, "degree", "span", "kernel"),
        censoring_degree=record["stratification"]["options"]["degree"],
        censoring_span=record["stratification"]["options"]["span"],
        n_jobs=record["n_jobs"],
    )
    fit = LocalFit(
        estimator=estimator,
        sample=stratification.sample,
        working_levels=working_levels,
        local_levels=local_levels,
    )
    return LocalQuantileResults(
        LocalCensoredQuantReg._from_sample(sample),
        fit,
        decode_bootstrap_config(record["bootstrap_config"]),
        is_scalar_level=np.ndim(record["q"]) == 0,
    )


def _encode_options(options: WindowOptions) -> Record:
    return get_fields(options, "degree", "span", "half_widths", "kernel")


def _encode_level(level: LocalLevel) -> Record:
    settings = level.settings
    for degree in (settings.curve_degree, settings.slope_degree, settings.index_degree):
        with suppress(ValueError):  # too few rows; the loaded fit raises the same error on use
            resolve_default_parameters(level, degree)
    smoothing_by_degree = {
        degree: get_fields(parameters, "monomials", "neighbor_count")
        for degree, parameters in level.smoothing_by_degree.items()
    }
    return {
        "window_multiplier": level.window_multiplier,
        "pilot": level.pilot and get_fields(level.pilot, "centers", "coefficients"),
        "smoothing": smoothing_by_degree,
    }


def _encode_stratification(stratification: Stratification) -> Record:
    counts = [float(stratum.window_rule.neighbor_count) for stratum in stratification.strata]
    return {
        "options": _encode_options(stratification.options),
        "pools_small_cells": stratification.pools_small_cells,
        "neighbor_counts": counts,
    }


def _decode_stratification(
    record: Record, sample: Sample, settings: SurvivalSettings
) -> Stratification:
    fields = record["stratification"]
    fields = fields | {"options": WindowOptions(**fields["options"])}
    return Stratification(sample=sample.to_right_censored(), settings=settings, **fields)


register_codec(
    Codec("local-results", LocalQuantileResults, encode_local_results, decode_local_results),
    Codec(
        "kaplan-meier-results",
        KaplanMeierResults,
        encode_kaplan_meier_results,
        decode_kaplan_meier_results,
    ),
)
