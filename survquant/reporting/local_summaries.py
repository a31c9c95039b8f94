"""Summaries of local fits and of conditional Kaplan-Meier curves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from survquant.core.diagnostics import EXTRAPOLATION_FIELD, Diagnostic
from survquant.core.typing import Array
from survquant.data.sample import SampleInfo
from survquant.estimators.local.fit import LocalFit
from survquant.estimators.local.level import IPCW
from survquant.estimators.local.points import PointFits
from survquant.inference.multipliers import BootstrapConfig
from survquant.reporting.messages import render_diagnostics
from survquant.reporting.summary import Summary
from survquant.reporting.tables import (
    build_inference_fields,
    build_summary,
    format_number,
    merge_level_fields,
)
from survquant.survival.diagnostics import diagnose_curves
from survquant.survival.kaplan_meier import CurveTable
from survquant.survival.strata import Stratification

_TABLE_QUANTILES = frozendict({"min": 0, "10%": 0.1, "median": 0.5, "90%": 0.9, "max": 1})


def summarize_local_fit(
    fit: LocalFit,
    info: SampleInfo,
    config: BootstrapConfig | None,
    row_fits: Sequence[PointFits],
    diagnostics: Sequence[Diagnostic],
) -> Summary:
    """Describe the windows and weights of `row_fits`, each level's fits at the sorted rows."""
    tables = []
    level_fields = []
    for k, (level, fits) in enumerate(zip(fit.levels, row_fits, strict=True)):
        fitted = fit.covariates.restore_order(fits.fitted)
        fields = fit.get_summary_fields(k)
        fields["Not identified"] = f"{fits.is_unidentified.mean():.1%}"
        fields[EXTRAPOLATION_FIELD] = f"{fit.sample.compute_extrapolated_fraction(fitted):.1%}"
        level_fields.append(fields)
        tables.append(_build_table(fits).rename_axis(f"q={level:g}" if row_fits[1:] else None))
    left = merge_level_fields(fit.levels, level_fields) | build_inference_fields(info, config)
    right = {label: left.pop(label) for label in ("Not identified", EXTRAPOLATION_FIELD)}
    notes = []
    if factors := fit.covariates.factors:
        notes.append(f"Discrete: {', '.join(factor.name for factor in factors)}.")
    if info.event_count < info.row_count:
        stratification = fit.local_levels[0].censoring.stratification
        count = len(stratification.strata)
        notes.append(
            f"Censoring distribution: Kaplan-Meier of degree {stratification.options.degree}, "
            f"bandwidth {stratification.format_bandwidth()}"
            + (f", within {count} strata." if count > 1 else ".")
        )
    if diagnostics:
        notes.append(" ".join(render_diagnostics(diagnostics, fit.levels, info.side)))
    title = "Local Censored Quantile Regression Results"
    return build_summary(title, info, left=left, right=right, tables=tables, notes=notes)


def _build_table(row_fits: PointFits) -> pd.DataFrame:
    level = row_fits.smoother.level
    solutions = row_fits.fits.solutions
    window_indices = row_fits.terms[0].window_indices
    half_widths = row_fits.fits.windows.half_widths[window_indices] * level.covariates.scale
    names = level.covariates.names
    row_label = "Rows per window" if level.is_sequential else "Weighted rows per window"
    distributions = {
        "Fitted quantile": row_fits.compute_values()[row_fits.is_reported[0]],
        row_label: solutions.row_count[window_indices],
        "Events per window": solutions.event_count[window_indices],
        **{f"Half-width, {name}": half_widths[:, j] for j, name in enumerate(names)},
    }
    if level.method == IPCW:
        weights = level.censoring_weights.inverse_probabilities
        distributions["Censoring weight"] = weights[level.is_usable]
    table = {}
    for label, values in distributions.items():
        formatter = "{:,}".format if values.dtype.kind == "i" else format_number
        values = values if len(values) else np.array([np.nan])
        quantiles = np.quantile(values, list(_TABLE_QUANTILES.values()), method="nearest")
        table[label] = list(map(formatter, quantiles))
    return pd.DataFrame(table, index=list(_TABLE_QUANTILES)).T


def summarize_kaplan_meier(
    stratification: Stratification,
    info: SampleInfo,
    labels: Sequence[str],
    levels: Array,
    quantiles: CurveTable,
) -> Summary:
    """Describe the windows, with the (labels, levels) `quantiles` as the table."""
    left = {
        "Degree": str(stratification.options.degree),
        "Kernel": stratification.options.kernel,
        "Bandwidth": stratification.format_bandwidth(),
    }
    if not stratification.covariates.names:
        left = {}  # only continuous covariates are smoothed
    left["Strata"] = f"{len(stratification.strata):,}"
    table = pd.DataFrame(quantiles.values, labels, [f"q={q:g}" for q in levels]).map(format_number)
    title = "Conditional Kaplan-Meier"
    notes = []
    details = quantiles.details
    if info.outcome.cause is not None:
        title = "Conditional Aalen-Johansen"
        incidence = np.where(np.isnan(details.end_time), details.max_incidence, np.nan)
        table["Max. incidence"] = list(map(format_number, incidence))
        notes.append("The quantiles are those of the cumulative incidence of the cause.")
    if np.isfinite(details.start_time).any():
        table["Earliest entry"] = [
            "-" if np.isneginf(time) else format_number(time) for time in details.start_time
        ]
        notes.append("Each curve is conditional on survival to its earliest entry.")
    diagnostics = diagnose_curves(stratification, quantiles, is_quantile=True)
    notes += render_diagnostics(diagnostics, levels, info.side)
    if len(stratification.covariates.names) + len(stratification.covariates.factors) > 1:
        notes.append("Other covariates are at their medians, or most common categories.")
    return build_summary(title, info, left=left, tables=[table], notes=notes)
