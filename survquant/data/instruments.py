"""Samples with endogenous regressors and instruments.

The regressors and the instruments are built as one design, so that they have the same rows. The
sample then keeps the regressors, followed by two controls for each endogenous variable. The
controls have mean zero, and are zero until an estimator inserts them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.arrays import ArrayDesign
from survquant.data.censoring import RightCensoring
from survquant.data.columns import convert_incomplete_to_floats
from survquant.data.design import Design, DesignRows, Term
from survquant.data.frames import collect_lazy_frame
from survquant.data.sample import Sample
from survquant.data.selection import SelectedDesign
from survquant.data.tables import Table, get_named_columns

# Heuristics that bound the ties of an endogenous variable; benchmarks/instruments.py measures years
# of schooling, which are near the bounds. Rounding loses little of the shock, but a mass at the
# minimum or maximum censors a whole tail. At 3.5% of 1,000 rows, such a mass gave a bias of half a
# standard error; at 12%, coverage was 0.82.
_MIN_DISTINCT_COUNT = 10
_MAX_TIED_FRACTION = 0.6
_MAX_EXTREME_FRACTION = 0.1
_MAX_EXTREME_EXCESS = 0.05  # over the fraction at the adjacent value, which rounding explains


class ColumnRoles(NamedTuple):
    """Ascending column indices in the design of regressors and instruments."""

    exogenous: list[int]
    endogenous: list[int]
    derived: list[int]  # transforms and interactions of the endogenous columns
    instruments: list[int]

    @property
    def regressors(self) -> list[int]:
        """The columns of the outcome's equation."""
        return sorted(self.exogenous + self.endogenous + self.derived)

    @property
    def first_stage(self) -> list[int]:
        """The columns that predict the endogenous ones."""
        return sorted(self.exogenous + self.instruments)


@dataclass(eq=False)
class InstrumentedDesign(Design):
    """The regressors and the controls. New data needs no instrument, and may name the controls."""

    full_design: Design
    roles: ColumnRoles
    instrument_values: Array | None  # (rows, instruments); None once the rows are removed

    @cached_property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._regressor_design.names + self.control_names

    @cached_property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        controls = enumerate(self.control_names, len(self.roles.regressors))
        return self._regressor_design.terms + tuple(
            Term(name, j, j + 1, is_categorical=False, variables=()) for j, name in controls
        )

    @property
    def endogenous_names(self) -> list[str]:
        """The columns that have a first stage."""
        return [self.full_design.names[j] for j in self.roles.endogenous]

    @property
    def instrument_names(self) -> list[str]:
        """The excluded instruments."""
        return [self.full_design.names[j] for j in self.roles.instruments]

    @property
    def control_names(self) -> tuple[str, ...]:
        """The residual of each endogenous variable, followed by the rank of each."""
        names = self.endogenous_names
        return tuple(f"{control}({name})" for control in ("residual", "rank") for name in names)

    @property
    def residual_columns(self) -> slice:
        """The columns of the residuals."""
        return slice(len(self.roles.regressors), self.score_start)

    @property
    def score_start(self) -> int:
        """The index of the first rank's normal score."""
        return len(self.roles.regressors) + len(self.roles.endogenous)

    @property
    def first_stage_instruments(self) -> list[int]:
        """The indices of the instruments among the first stage's columns."""
        return np.searchsorted(self.roles.first_stage, self.roles.instruments).tolist()

    @cached_property
    def first_stage_design(self) -> Design:
        """The design of the exogenous regressors and the instruments."""
        return _select_columns(self.full_design, self.roles.first_stage)

    @cached_property
    def _regressor_design(self) -> Design:
        return _select_columns(self.full_design, self.roles.regressors)

    def get_covariates(self, exog: Array) -> dict[str, Any]:
        return self._regressor_design.get_covariates(exog)

    def build_rows(self, new_data: Any) -> DesignRows:
        new_data = collect_lazy_frame(new_data)
        control_count = len(self.control_names)
        is_model_exog = isinstance(new_data, np.ndarray) and new_data.shape[1:] == (
            len(self.names),
        )
        if is_model_exog and not new_data[:, -control_count:].any():
            new_data = new_data[:, :-control_count]
        exog, labels = self._regressor_design.build_rows(new_data)
        exog = np.c_[exog, np.zeros((len(exog), control_count))]
        if self.has_controls(new_data):
            columns = Table.from_new_data(new_data, self.control_names).columns
            for j, (name, column) in enumerate(columns.items(), -control_count):
                exog[:, j] = convert_incomplete_to_floats(column, name)
        exog[np.isnan(exog).any(axis=1)] = np.nan
        return DesignRows(exog, labels)

    def build_columns(self, new_data: Any, column_indices: Array) -> DesignRows:
        return self._regressor_design.build_columns(new_data, column_indices)

    def has_controls(self, new_data: Any) -> bool:
        """Return whether `new_data` has a column with the name of a control."""
        columns = get_named_columns(new_data)
        return any(name in columns for name in self.control_names)

    def remove_rows(self) -> InstrumentedDesign:
        return InstrumentedDesign(self.full_design.remove_rows(), self.roles, None)

    def replace_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.full_design.replace_functions(functions)


def has_instruments(sample: Sample) -> bool:
    """Return whether `sample` has endogenous regressors."""
    return isinstance(sample.design, InstrumentedDesign)


def separate_instruments(sample: Sample, roles: ColumnRoles) -> Sample:
    """Return the instrumented sample, given that of the regressors and the instruments."""
    design = InstrumentedDesign(sample.design, roles, sample.exog[:, roles.instruments])
    for name, j in zip(design.endogenous_names, roles.endogenous, strict=True):
        _validate_ties(sample.exog[:, j], name)
    if len(roles.instruments) < len(roles.endogenous):
        raise ValueError(
            f"There are fewer instruments ({format_list(design.instrument_names)}) than endogenous "
            f"variables ({format_list(design.endogenous_names)}), so the effects are not "
            "identified. Each endogenous variable needs an instrument of its own."
        )
    if sample.endog_name in design.instrument_names:
        raise ValueError(f"The outcome {sample.endog_name} cannot be an instrument.")
    if sample.constant_index not in roles.exogenous:
        _validate_intercept(sample.exog[:, roles.exogenous])
    exog = np.zeros((sample.nobs, len(design.names)))
    exog[:, : len(roles.regressors)] = sample.exog[:, roles.regressors]
    return replace(sample, exog=exog, design=design)


def insert_controls(sample: Sample, controls: Array) -> Sample:
    """Return `sample` with these values in its last columns."""
    exog = sample.exog.copy()
    exog[:, -controls.shape[1] :] = controls
    return replace(sample, exog=exog)


def build_first_stage_samples(sample: Sample, design: InstrumentedDesign) -> list[Sample]:
    """Return an uncensored sample for each endogenous variable, all with one design matrix."""
    roles = design.roles
    columns = np.empty((sample.nobs, len(design.full_design.names)))
    columns[:, roles.regressors] = sample.exog[:, : len(roles.regressors)]
    columns[:, roles.instruments] = design.instrument_values
    exog = columns.take(roles.first_stage, axis=1)
    return [
        replace(
            sample,
            censoring=RightCensoring(columns[:, j].copy(), np.ones(sample.nobs, bool)),
            exog=exog,
            design=design.first_stage_design,
            endog_name=name,
            is_reflected=False,
        )
        for name, j in zip(design.endogenous_names, roles.endogenous, strict=True)
    ]


def format_discrete_error(name: str, reason: str) -> str:
    """Return why the endogenous variable `name` must be continuous."""
    return (
        f"The endogenous variable {name} is discrete: {reason}. The control function needs a "
        "nearly continuous variable, because rows with the same value can differ in the unobserved "
        "shock, which the first stage then cannot recover. The effect of the instrument itself can "
        f"be estimated: use it as a regressor instead of {name}."
    )


def _select_columns(design: Design, indices: Sequence[int]) -> Design:
    """Return the design of some columns. For arrays, new data has only those columns."""
    if isinstance(design, ArrayDesign):
        return design.select_columns(indices)
    return SelectedDesign(design, list(indices))


def _validate_ties(values: Array, name: str) -> None:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < _MIN_DISTINCT_COUNT:
        reason = f"it has {len(distinct)} distinct values, and needs {_MIN_DISTINCT_COUNT} or more"
        raise ValueError(format_discrete_error(name, reason))
    fractions = counts / len(values)
    bounds = np.full(len(counts), _MAX_TIED_FRACTION)
    bounds[[0, -1]] = np.minimum(fractions[[1, -2]] + _MAX_EXTREME_EXCESS, _MAX_EXTREME_FRACTION)
    if fractions[k := (fractions - bounds).argmax()] > bounds[k]:
        role = {0: "its minimum", len(counts) - 1: "its maximum"}.get(int(k), "one value")
        reason = (
            f"{fractions[k]:.1%} of the rows have the value {distinct[k]:g}, and at most "
            f"{bounds[k]:.1%} may share {role}"
        )
        raise ValueError(format_discrete_error(name, reason))


def _validate_intercept(exogenous: Array) -> None:
    """Require columns that span a constant, as a factor's indicators do."""
    ones = np.ones(len(exogenous))
    if not np.allclose(exogenous @ np.linalg.lstsq(exogenous, ones)[0], ones):
        raise ValueError(
            "A model with instruments needs an intercept among its exogenous regressors, because "
            "the controls are defined only up to a constant. Keep the formula's intercept, or add "
            "a constant column to exog."
        )
