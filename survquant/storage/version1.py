"""The migration from format version 1, which called `restore` for every object, children first.

Internal objects are restored as plain records, and each public result migrates its whole tree.
"""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from survquant.storage.registry import CODECS_BY_KIND, Record
from survquant.storage.version1_local import (
    migrate_bootstrap_config,
    migrate_kaplan_meier_results,
    migrate_local_results,
)
from survquant.storage.version1_messages import migrate_messages
from survquant.storage.version1_samples import migrate_sample

_PANDAS_BUILDERS: Mapping[str, Callable[..., Any]] = frozendict(
    index=pd.Index,
    multiindex=pd.MultiIndex.from_tuples,
    categorical=pd.Categorical.from_codes,
    series=pd.Series,
    frame=lambda data, index: pd.DataFrame(data).set_axis(index),
)
_METHODS = frozendict(
    {"smooth-fit": "smooth", "peng-huang-fit": "peng-huang", "powell-fit": "powell"}
)
# An effect contains the public results that it came from, which are decoded before it.
_STATES: WeakKeyDictionary[object, Record] = WeakKeyDictionary()


def restore_version_1(kind: str, state: Record) -> Any:
    """Return a pandas object, a public result, or the plain record of an internal object."""
    if kind in _PANDAS_BUILDERS:
        return _PANDAS_BUILDERS[kind](**state)
    if kind not in _MIGRATIONS:
        return {"kind": kind, **state}
    results = CODECS_BY_KIND[kind].decode(_MIGRATIONS[kind](state))
    _STATES[results] = state
    return results


def _reflect_levels(levels: Any, sample: Record) -> Any:
    return levels if sample["side"] == "right" else np.round(1 - levels, 10)


def _migrate_estimate(estimate: Record) -> Record:
    return {key: estimate[key] for key in ("value", "df", "draws")} | {
        "covariance_factor": estimate["root"]
    }


def _migrate_linear_results(state: Record, fit: Record) -> Record:
    """Return what the records of penalized and unpenalized results have in common."""
    status = fit["verdict"]
    return {
        "sample": migrate_sample(fit["sample"]),
        "level_indices": [state["position"]]
        if "position" in state
        else list(range(len(fit["levels"]))),
        "fit": {key: fit[key] for key in ("solution", "bandwidths", "converged")}
        | {
            "working_levels": _reflect_levels(fit["levels"], fit["sample"]),
            "extrapolated_fractions": {},
            "statuses": [
                {"is_reported": bool(mask.any()), "is_identified": mask, "has_few_events": few}
                | {"failure": migrate_messages([text])}
                for mask, few, text in zip(
                    status["identified"], status["scarce"], status["obstacles"], strict=True
                )
            ],
        },
    }


def _migrate_unpenalized_results(state: Record) -> Record:
    inference = state["inference"]
    fit = inference["fit"]
    record = _migrate_linear_results(state, fit)
    options = {key: fit[key] for key in ("kernel", "tol", "maxiter") if key in fit}
    if not fit.get("automatic", True):
        options["bandwidth"] = float(fit["path"]["bandwidths"][0])
    record["fit"] |= {
        "method": _METHODS[fit["kind"]],
        "options": options,
        "diagnostics": migrate_messages(state["notes"], is_warning=False),
        "whitening": {"matrix": fit["basis"], "weights": None},
        "outcome_scale": fit["unit"],
        "kernel_widths": fit.get("widths"),
        "inverse_event_grams": {},
        "linearity_pvalues": None,
    }
    if "path" in fit:
        saved = fit["path"]
        steps = np.searchsorted(saved["levels"], record["fit"]["working_levels"])
        path: Record = {
            key: saved[key] for key in ("levels", "coefficients", "bandwidths", "converged")
        } | {
            "diverged": saved["ran_away"],
            "kernel_widths": saved["widths"],
        }
        record["fit"]["process"] = {"nodes": fit["nodes"], "rule": fit["rule"], "path": path}
        record["fit"]["kernel_widths"] = path["kernel_widths"][steps]
    if inference["kind"] == "bahadur":
        estimates = list(map(_migrate_estimate, inference["computed"]))
        record["inference"] = {"kind": "analytic", "estimates": estimates, "joint_covariance": None}
    else:
        config = migrate_bootstrap_config(inference["plan"])
        record["inference"] = {
            "kind": "bootstrap",
            "config": config,
            "draws": inference["draws"],
            "df": None,
        }
    return record


def _migrate_penalized_results(state: Record) -> Record:
    fit = state["_fit"]
    settings = fit["settings"]
    options = {
        key: settings[key]
        for key in ("rule", "penalty", "unpenalized", "bandwidth", "kernel", "tol", "maxiter")
    }
    grid = None if settings["tapered"] else _reflect_levels(settings["nodes"], fit["sample"])
    point_masses = [
        diagnostic | {"code": "penalized_point_mass"}
        for text, level in zip(fit["heaps"], fit["levels"].tolist(), strict=True)
        for diagnostic in migrate_messages([text], level)
    ]
    record = _migrate_linear_results(state, fit)
    record["cross_validation"] = None
    record["fit"] |= {
        "options": options | {"grid": grid, "alpha": fit["alpha"]},
        "diagnostics": migrate_messages(fit["notes"], is_warning=False) + point_masses,
        "nodes": settings["nodes"],
        "alpha": fit["alpha"],
    }
    if tuning := state["_tuning"]:
        record["fit"]["options"]["criterion"] = tuning["criterion"]
        record["cross_validation"] = {
            "fold_count": tuning["folds"],
            "alphas": tuning["alphas"],
            "scores": tuning["scores"],
            "standard_errors": tuning["errors"],
            "selected_counts": tuning["sizes"],
            "is_saturated": tuning["saturated"],
        }
    return record


def _find_sample(effect: Record) -> Record:
    source = _STATES[effect["surface"]["results"]]
    return source["inference"]["fit"]["sample"] if "inference" in source else source["sample"]


def _migrate_context(effect: Record) -> Record:
    source = _STATES[effect["surface"]["results"]]
    inference = source.get("inference", source)  # local results have their own bootstrap options
    level = float(source["q"] if "q" in source else inference["fit"]["levels"][source["position"]])
    remarks = effect["remarks"]
    return {
        "level": level,
        "summary_fields": {
            "Not identified" if label == "Hidden by censoring" else label: text
            for label, text in remarks["facts"].items()
        },
        "bootstrap_config": migrate_bootstrap_config(inference.get("plan")),
        "diagnostics": migrate_messages(remarks["notes"], level, is_warning=False)
        + migrate_messages(remarks["cautions"], level),
    }


def _list_levels(state: Record) -> list[Record]:
    return [_STATES[level] for level in state["levels"]] if "levels" in state else [state]


def _migrate_derivatives(state: Record) -> Record:
    effects = _list_levels(state)
    return {
        "names": effects[0]["names"],
        "is_direction": effects[0]["noun"] == "Index direction",
        "sample": migrate_sample(_find_sample(effects[0])),
        "levels": [
            _migrate_context(effect) | {"estimate": _migrate_estimate(effect["estimate"])}
            for effect in effects
        ],
    }


def _migrate_additive(state: Record) -> Record:
    effects = _list_levels(state)
    return {
        "sample": migrate_sample(_find_sample(effects[0])),
        "readers": effects[0]["surface"]["kind"].removesuffix("-surface"),
        "levels": [
            _migrate_context(effect)
            | {"constant": _migrate_estimate(effect["mean"])}
            | {"components": list(map(_migrate_component, effect["components"]))}
            for effect in effects
        ],
    }


def _migrate_component(component: Record) -> Record:
    basis = component["basis"]
    is_interpolated = basis["kind"] == "interpolation"
    return {
        "values": component["values"],
        "grid": component["grid"],
        "coefficients": component["coef"],
        "center": component["centre"],
        "estimate": _migrate_estimate(component["estimate"]),
        "interpolation": {"knots": basis["knots"], "is_known": basis["known"]}
        if is_interpolated
        else None,
    }


_MIGRATIONS = frozendict({
    "linear-results": _migrate_unpenalized_results,
    "linear-process-results": _migrate_unpenalized_results,
    "regularized-results": _migrate_penalized_results,
    "regularized-process-results": _migrate_penalized_results,
    "local-results": migrate_local_results,
    "kaplan-meier-results": migrate_kaplan_meier_results,
    "average-derivative": _migrate_derivatives,
    "average-derivative-curves": _migrate_derivatives,
    "additive": _migrate_additive,
    "additive-curves": _migrate_additive,
})  # fmt: skip
