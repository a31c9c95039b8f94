"""The design of a subset of another design's columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from survquant.core.typing import Array
from survquant.data.arrays import ArrayDesign, convert_to_named_frame
from survquant.data.design import Design, DesignRows, Term
from survquant.data.sample import Sample


class Selection(NamedTuple):
    """How the data selected a design's columns, for adjusting its inference."""

    candidate_count: int  # penalized columns
    selected_count: int  # those of them that are in the design
    unpenalized: tuple[str, ...]  # columns other than the constant that are always included
    added_controls: tuple[str, ...]  # selected only because they predict an unpenalized column

    @property
    def multiplicity(self) -> float:
        """The number of candidates for each selected column."""
        return self.candidate_count / self.selected_count


@dataclass(eq=False)
class SelectedDesign(Design):
    """Some columns of `full_design`. New data needs only the covariates that they read."""

    full_design: Design
    column_indices: list[int]  # ascending, and including any constant, unless effects absorb it
    selection: Selection | None = None  # None if inference ignores the selection

    @cached_property
    def names(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.full_design.names[j] for j in self.column_indices)

    @cached_property
    def terms(self) -> tuple[Term, ...]:  # type: ignore[override]
        terms = self.full_design.terms
        bounds = np.searchsorted(self.column_indices, [(term.start, term.stop) for term in terms])
        return tuple(
            replace(term, start=start, stop=stop)
            for term, (start, stop) in zip(terms, bounds.tolist(), strict=True)
            if start < stop
        )

    @cached_property
    def _variables(self) -> set[str]:
        return {name for term in self.terms for name in term.variables}

    @cached_property
    def _array_design(self) -> ArrayDesign | None:
        """The design of the selected columns alone, for array input."""
        full = self.full_design
        return full.select_columns(self.column_indices) if isinstance(full, ArrayDesign) else None

    def get_covariates(self, exog: Array) -> dict[str, Any]:
        covariates = (self._array_design or self.full_design).get_covariates(exog)
        return {name: values for name, values in covariates.items() if name in self._variables}

    def build_rows(self, new_data: Any) -> DesignRows:
        exog, labels = self.build_columns(new_data, np.arange(len(self.names)))
        return DesignRows(np.ascontiguousarray(exog), labels)

    def build_columns(self, new_data: Any, column_indices: Array) -> DesignRows:
        if self._array_design is not None and self._is_selected_layout(new_data):
            return self._array_design.build_columns(new_data, column_indices)
        full_indices = np.take(self.column_indices, column_indices)
        return self.full_design.build_columns(new_data, full_indices)

    def remove_rows(self) -> SelectedDesign:
        return replace(self, full_design=self.full_design.remove_rows())

    def replace_functions(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.full_design.replace_functions(functions)

    def _is_selected_layout(self, new_data: Any) -> bool:
        """Return whether `new_data` names the selected columns, or is too narrow to have all."""
        frame, _ = convert_to_named_frame(new_data, self.full_design.names)
        if frame is not None and self._variables <= set(map(str, frame)):
            return True
        min_full_width = len(self.full_design.names) - 1  # the constant is optional
        return np.shape(new_data if frame is None else frame)[-1] < min_full_width


def get_selection(design: Design) -> Selection | None:
    """Return the selection for which inference on `design` is adjusted."""
    return design.selection if isinstance(design, SelectedDesign) else None


def absorb_intercept(sample: Sample) -> Sample:
    """Return `sample` without its intercept, which its fixed effects contain."""
    design = sample.design
    intercepts = [term.start for term in design.terms if not term.variables]
    columns = list(range(len(design.names)))
    if sample.constant_index in intercepts:
        columns.remove(sample.constant_index)
    if not columns:
        raise ValueError("absorb needs a model with a covariate, and this one has none.")
    return replace(
        sample, exog=sample.exog.take(columns, 1), design=SelectedDesign(design, columns)
    )
