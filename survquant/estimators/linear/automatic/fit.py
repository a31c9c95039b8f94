"""A fit whose method differs between levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from survquant.core.typing import Array
from survquant.data.sample import RemovedSample
from survquant.estimators.base import Estimator
from survquant.estimators.linear.identification import IdentificationStatus
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.clusters import RowInfluence


@dataclass(eq=False, kw_only=True)
class SwitchedFit(UnpenalizedFit):
    """The process at some levels, and single-level estimates at the others."""

    method_name = "auto"

    process: UnpenalizedFit  # at every level
    single_level: UnpenalizedFit  # at the switched levels

    @classmethod
    def from_fits(
        cls, estimator: Estimator[Any], process: UnpenalizedFit, single_level: UnpenalizedFit
    ) -> Self:
        """Replace the process's estimates at the levels of `single_level`."""
        sources = [_find_source(process, single_level, k) for k in range(len(process.levels))]
        arrays: dict[str, Any] = {
            name: np.array([getattr(fit, name)[k] for fit, k in sources])
            for name in ("solution", "bandwidths", "converged", "kernel_widths")
        }
        retained = [item for item in process.diagnostics if item.level not in single_level.levels]
        statuses = [fit.identification.levels[k] for fit, k in sources]
        return cls(
            estimator=estimator,
            sample=process.sample,
            working_levels=process.working_levels,
            identification=IdentificationStatus(statuses),
            diagnostics=retained + single_level.diagnostics,
            whitening=process.whitening,
            outcome_scale=process.outcome_scale,
            process=process,
            single_level=single_level,
            **arrays,
        )

    def get_tested_fit(self) -> UnpenalizedFit:
        return self.process

    def get_method_fit(self, level_index: int) -> UnpenalizedFit:
        return _find_source(self.process, self.single_level, level_index)[0]

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        method = self.get_method_fit(level_index).method_name
        fields = self.process.get_summary_fields(level_index)
        return fields | super().get_summary_fields(level_index) | {"Method": method}

    def compute_density_width(self, level_index: int) -> float:
        fit, k = _find_source(self.process, self.single_level, level_index)
        return fit.compute_density_width(k)

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        return self._merge_functions(level_indices, lambda fit: fit.build_row_influence, axis=0)

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        return self._merge_functions(level_indices, lambda fit: fit.build_refit, axis=1)

    def detach(self, sample: RemovedSample) -> Self:
        return replace(
            super().detach(sample),
            process=self.process.detach(sample),
            single_level=self.single_level.detach(sample),
        )

    def _merge_functions(
        self,
        level_indices: Sequence[int],
        get_builder: Callable[[UnpenalizedFit], Callable[[list[int]], Callable[..., Array]]],
        axis: int,
    ) -> Callable[..., Array]:
        """Return a function that joins the two fits' results, which have levels along `axis`."""
        sources = [_find_source(self.process, self.single_level, k) for k in level_indices]
        functions = [
            get_builder(fit)(indices)
            for fit in (self.process, self.single_level)
            if (indices := [k for source, k in sources if source is fit])
        ]
        order = np.argsort([source is self.single_level for source, _ in sources], stable=True)
        return partial(_concatenate_results, functions, np.argsort(order), axis)


def _find_source(
    process: UnpenalizedFit, single_level: UnpenalizedFit, level_index: int
) -> tuple[UnpenalizedFit, int]:
    """Return the fit that estimates one of the process's levels, and the level's index in it."""
    matches = np.flatnonzero(single_level.working_levels == process.working_levels[level_index])
    return (single_level, int(matches[0])) if len(matches) else (process, level_index)


def _concatenate_results(
    functions: list[Callable[..., Array]], order: Array, axis: int, *arguments: Any
) -> Array:
    return np.concatenate([function(*arguments) for function in functions], axis).take(order, axis)
