"""Which slopes and effects the data identify at one level, and the effects' values."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from survquant.core.diagnostics import Code, Diagnostic
from survquant.core.typing import Array
from survquant.core.whitening import compute_whitening_matrix
from survquant.data.censoring import RightCensoring
from survquant.data.sample import Sample
from survquant.estimators.linear.absorbed.panel import Panel
from survquant.estimators.linear.absorbed.process import AbsorbedProcess
from survquant.estimators.linear.identification import LevelStatus
from survquant.estimators.linear.level_fit import (
    MIN_EFFECTIVE_EVENTS,
    WARNING_EFFECTIVE_EVENTS,
    LevelFit,
)
from survquant.estimators.linear.outcome import OutcomeDistribution

# Beyond the end of follow-up some short units still reach the level by chance, and give the slopes
# of a lower level. Heuristic: the fraction of the usable units whose effect must be identified.
_MIN_IDENTIFIED_FRACTION = 0.25
# Heuristic: the fraction of the rows whose unit must be long enough to resolve the level.
_MIN_RESOLVING_FRACTION = 0.5
_MAX_POINT_MASS_FRACTION = 0.25  # heuristic: of the kernel weight at the quantile
_MIN_EVENTS_ABOVE = 0.01  # in rows; a censored unit with less is at its last event
_GAP_MASS = 0.002  # in rows: above the root's tolerance, and below `_MIN_EVENTS_ABOVE`


class UnitEffects(NamedTuple):
    """The effects of all the sample's units, for the right-censored outcome."""

    values: Array  # where not identified, a lower bound; NaN if there is none
    is_identified: Array


def find_identified_units(panel: Panel, at_risk: Array) -> Array:
    """Return which units have an event above their quantile, or no censored row."""
    unit_weights = panel.sum_by_unit(panel.weights) / panel.sizes
    events_above = panel.sum_by_unit(panel.weights * panel.status * at_risk) / unit_weights
    return (events_above > _MIN_EVENTS_ABOVE) | (panel.sum_by_unit(~panel.status) == 0)


def compute_unit_effects(process: AbsorbedProcess, sample: Sample, level_index: int) -> UnitEffects:
    """Return the effects that solve the units' equations at the reported slopes.

    If a unit's quantile lies between two of its rows, this takes the midpoint, as a median does.
    """
    assert sample.absorbed is not None
    panel = process.coordinates.panel
    unit_codes = process.coordinates.unit_codes
    scale = process.coordinates.outcome_scale
    solver = process.solvers[0]
    k = process.outputs[level_index]
    state = process.linearize_level(level_index)
    slopes = process.slopes[level_index]
    row_slopes = panel.weights * (panel.status + process.steps[k].implicit_hazard)
    is_exhausted = process.paths[0].fractions[k] < 1
    targets = np.where(is_exhausted, np.inf, panel.sum_by_unit(row_slopes * (1 - state.at_risk)))
    unit_weights = panel.unit_weights
    lower, upper = (
        solver.linearize(slopes, state.effects, row_slopes, targets + mass * unit_weights).effects
        for mass in (-_GAP_MASS, _GAP_MASS)
    )
    is_identified = find_identified_units(panel, state.at_risk)
    # The solver's residuals differ from the sample's by a constant in each unit.
    residuals = sample.endog - sample.exog @ (process.transform @ slopes)
    first = panel.starts[:-1]
    offsets = residuals[panel.rows[first]] - scale * (
        panel.endog[first] - panel.exog[first] @ slopes
    )
    effects = UnitEffects(
        np.full(len(sample.absorbed.labels), np.nan), np.zeros(len(sample.absorbed.labels), bool)
    )
    np.fmax.at(effects.values, sample.absorbed.codes[~sample.status], residuals[~sample.status])
    effects.values[unit_codes[is_identified]] = (offsets + scale * (lower + upper) / 2)[
        is_identified
    ]
    effects.is_identified[unit_codes] = is_identified
    return effects


def mask_effects(effects: UnitEffects, sample: Sample, is_identified: Array) -> UnitEffects:
    """Remove the effect of each unit that has a row that depends on an unidentified slope."""
    assert sample.absorbed is not None
    is_affected = sample.exog[:, ~is_identified].any(axis=1)
    is_valid = np.bincount(sample.absorbed.codes, is_affected) == 0
    return UnitEffects(np.where(is_valid, effects.values, np.nan), effects.is_identified & is_valid)


def compute_resolving_fraction(panel: Panel, level: float) -> float:
    """Return the fraction of the rows whose unit is expected to have a row beyond `level`.

    A unit with T rows has the same scores, up to a factor, at all levels below 1 / T.
    """
    is_resolving = panel.sizes >= _count_required_rows(level)
    return float(np.average(is_resolving, weights=panel.sum_by_unit(panel.weights)))


def diagnose_resolution(panel: Panel, level: float) -> Diagnostic | None:
    """Return a diagnostic if most rows are in units that are too short for `level`."""
    if compute_resolving_fraction(panel, level) >= _MIN_RESOLVING_FRACTION:
        return None
    return Diagnostic(Code.UNITS_TOO_SHORT, values={"row_count": _count_required_rows(level)})


def assess_slopes(
    process: AbsorbedProcess, sample: Sample, level_index: int, effects: UnitEffects
) -> LevelStatus:
    """Return which slopes are identified, given the units' `effects`."""
    assert sample.absorbed is not None
    panel = process.coordinates.panel
    is_identified = ~process.find_diverged(process.paths)[level_index]
    status = LevelStatus.from_mask(is_identified)
    if effects.is_identified[process.coordinates.unit_codes].mean() < _MIN_IDENTIFIED_FRACTION:
        return status.exclude()
    if panel.status.all():
        return status
    # Net of the effects, the rows are one cross section, in which a category can lack late events.
    codes = sample.absorbed.codes[panel.rows]
    endog = sample.endog[panel.rows] - effects.values[codes]
    exog = np.column_stack([np.ones(len(codes)), sample.exog[panel.rows]])
    censoring = RightCensoring(endog, panel.status & effects.is_identified[codes])
    whitening_matrix = compute_whitening_matrix(
        exog, process.coordinates.design_weights, 0, ["", *sample.design.names]
    )
    counts = LevelFit(
        replace(sample, censoring=censoring, exog=exog, weights=panel.weights),
        whitening_matrix,
        level=process.steps[process.outputs[level_index]].level,
        coefficients=np.r_[0, process.transform @ process.slopes[level_index]],
        kernel_width=process.coordinates.outcome_scale * process.solvers[0].kernel_width,
    ).count_events_above(whitening_matrix[1:])
    is_identified &= counts >= MIN_EFFECTIVE_EVENTS
    has_few_events = is_identified & (counts < WARNING_EFFECTIVE_EVENTS)
    return LevelStatus(bool(is_identified.any()), is_identified, has_few_events)


def diagnose_point_mass(
    process: AbsorbedProcess, outcome: OutcomeDistribution, level_index: int
) -> Diagnostic | None:
    """Return a diagnostic if many units' quantile is a point mass of the panel's `outcome`."""
    for rows in outcome.isolated_point_masses:
        density = process.linearize_level(level_index).density * process.coordinates.panel.weights
        if density[rows].sum() > _MAX_POINT_MASS_FRACTION * density.sum():
            value = float(outcome.sample.reflect_values(outcome.sample.endog[rows[0]]))
            values = {"row_count": len(rows), "outcome": value}
            return Diagnostic(Code.UNITS_AT_POINT_MASS, values=values)
    return None


def _count_required_rows(level: float) -> int:
    return int(np.ceil(1 / min(level, 1 - level) - 1e-6))
