"""The migration of local and Kaplan-Meier results from format version 1."""

from survquant.storage.registry import Record
from survquant.storage.version1_samples import migrate_sample

# The constants of the code that wrote version 1. They must never change.
_SURVIVAL_SETTINGS = frozendict(
    row_budget_per_row=48,
    base_operation_count=1500000.0,
    min_operations_per_row=6,
    max_offset=0.9,
    base_offset=0.05,
    offset_per_covariate=0.2,
    point_mass_divisor=6,
    point_masses_per_window=3,
    point_mass_margin=1.3,
    range_margin=0.05,
    stratum_rows_per_linear_term=30,
    stratum_rows_per_coefficient=10,
    survival_budget_factor=20,
    min_censoring_survival=0.02,
    min_at_risk_count=10,
    reliable_censoring_survival=0.3,
    follow_up_level_margin=0.2,
    pilot_censoring_survival=0.2,  # unused without a pilot
)
_LOCAL_SETTINGS = frozendict(
    _SURVIVAL_SETTINGS,
    curve_degree=2,
    slope_degree=3,
    index_degree=1,
    component_min_covariates=3,
    component_degree=3,
    min_rows_per_coefficient=3,
    target_rows_per_coefficient=6,
    max_factor_terms=40,
    cross_term_widening=2.5,
    factor_term_widening=1.5,
    tail_exponent=0.2,
    min_tail_rows=10,
    tail_rows_per_covariate=2,
    prediction_budget_factor=5,
    max_relative_variance=1,
    max_contrast_variance=10,
    censored_weight_divisor=3,
    base_knots=14,
    knots_per_window=5,
    min_knots=20,
    max_knots=60,
    full_support_variance_ratio=4,
    min_identified_support=0.25,
    # These have no effect on method="ipcw" without a pilot.
    max_level_step=0.075,
    pseudo_event_distance=3,
    at_risk_shrinkage=0.05,
    average_visits_per_row=24,
    min_absorbed_dummies=8,
    max_cell_factor=4,
    far_cell_divisor=4,
    pilot_level_margin=0.1,
    pilot_visits_per_row=8,
    min_overlap_fraction=0.0,
    overlap_margin_multiple=0.0,
    span_point_count=24,
    detectable_bias_ratio=1,
    target_bias_ratio=0.025,
    max_span_halvings=4,
    max_widening=2,
)


def migrate_kaplan_meier_results(state: Record) -> Record:
    """Return the version 2 record of a version 1 "kaplan-meier-results"."""
    options = _build_options(state["degree"], state["span"], state["fixed"], state["kernel"])
    return {
        "sample": migrate_sample(state["sample"]),
        "settings": dict(_SURVIVAL_SETTINGS),
        "stratification": {"options": options, "pools_small_cells": False, "neighbor_counts": None},
    }


def migrate_local_results(state: Record) -> Record:
    """Return the version 2 record of a version 1 "local-results"."""
    saved = state["options"]
    options, censoring_options = (
        _build_options(
            saved[f"{prefix}degree"],
            saved[f"{prefix}span"],
            saved[f"{prefix}bandwidth"],
            saved["kernel"],
        )
        for prefix in ("", "censoring_")
    )
    return {
        "method": "ipcw",
        "sample": migrate_sample(state["sample"]),
        "q": state["q"],
        "options": options,
        "n_jobs": None if saved["n_jobs"] == -1 else saved["n_jobs"],
        "settings": dict(_LOCAL_SETTINGS),
        "stratification": {
            "options": censoring_options,
            "pools_small_cells": True,
            "neighbor_counts": None,
        },
        "levels": [
            {"window_multiplier": float(value), "pilot": None, "smoothing": {}}
            for value in state["stretches"]
        ],
        "bootstrap_config": migrate_bootstrap_config(state["plan"]),
    }


def migrate_bootstrap_config(config: Record | None) -> Record | None:
    """Return the version 2 record of a version 1 "resampling"."""
    return config and {key: config[key] for key in ("n_boot", "multiplier", "seed")}


def _build_options(degree: object, span: object, half_widths: object, kernel: str) -> Record:
    return {"degree": degree, "span": span, "half_widths": half_widths, "kernel": kernel}
