"""A fit on estimated controls, whose inference includes the first stage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from survquant.core.typing import Array
from survquant.core.whitening import CollinearityError, compute_whitening_matrix
from survquant.data.instruments import insert_controls
from survquant.data.sample import RemovedSample
from survquant.estimators.linear.automatic.fit import SwitchedFit
from survquant.estimators.linear.identification import IdentificationStatus
from survquant.estimators.linear.instrumented.first_stage import FirstStage
from survquant.estimators.linear.instrumented.influence import FirstStageInfluence
from survquant.estimators.linear.unpenalized import UnpenalizedFit
from survquant.inference.clusters import RowInfluence
from survquant.inference.estimate import Estimate

# Student's t with F / 4 degrees of freedom approximates Lee, McCrary, Moreira and Porter's (2022)
# critical values for a first-stage statistic F: at 5%, it gives 3.57 for their 3.43 at F = 10.
F_PER_DEGREE_OF_FREEDOM = 4


@dataclass(eq=False, kw_only=True)
class InstrumentedFit(UnpenalizedFit):
    """The estimates of `second_stage`, whose design includes the controls."""

    method_name = "control function"

    first_stage: FirstStage
    second_stage: UnpenalizedFit

    @classmethod
    def from_stages(
        cls, first_stage: FirstStage, second_stage: UnpenalizedFit, **overrides: Any
    ) -> Self:
        """Take the fields of `second_stage`, except for `overrides`."""
        shared = {item.name: getattr(second_stage, item.name) for item in fields(UnpenalizedFit)}
        # A net score is nearly zero outside the tails, so its coefficient often has few events.
        is_reported = np.arange(second_stage.solution.shape[1]) < first_stage.design.score_start
        shared["identification"] = IdentificationStatus(
            [
                status._replace(has_few_events=status.has_few_events & is_reported)
                for status in second_stage.identification.levels
            ]
        )
        return cls(first_stage=first_stage, second_stage=second_stage, **shared | overrides)

    @property
    def max_effect_df(self) -> float:
        return float(self.first_stage.strength.f_statistics.min()) / F_PER_DEGREE_OF_FREEDOM

    def get_tested_fit(self) -> UnpenalizedFit:
        return self.second_stage.get_tested_fit()

    def get_method_fit(self, level_index: int) -> UnpenalizedFit:
        return self.second_stage.get_method_fit(level_index)

    def get_summary_fields(self, level_index: int) -> dict[str, str]:
        return self.second_stage.get_summary_fields(level_index)

    def compute_density_width(self, level_index: int) -> float:
        return self.second_stage.compute_density_width(level_index)

    def build_row_influence(self, level_indices: Sequence[int]) -> RowInfluence:
        direct = self.second_stage.build_row_influence(level_indices)
        indirect = self._first_stage_influence.build_row_influence(level_indices)
        return lambda rows, whitened: direct(rows, whitened) + indirect(rows, whitened)

    def build_refit(self, level_indices: Sequence[int]) -> Callable[[Array], Array]:
        # The copy has no cached influence, which could not be pickled.
        second_stage = _replace_fields(self.second_stage)
        return partial(_refit_stages, self.first_stage.build_refit(), second_stage, level_indices)

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        """Lower the degrees of freedom of each estimate that depends on weak instruments.

        The dependence is its squared correlation with a residual's coefficient. That is a fraction
        of its variance, which enters as in Satterthwaite's approximation.
        """
        estimate = super().adjust_estimate(level_index, estimate)
        factor = estimate.covariance_factor / np.where(estimate.se > 0, estimate.se, np.nan)
        correlations = factor.T @ factor[:, self.first_stage.design.residual_columns]
        fractions = np.nan_to_num(correlations**2, nan=1).clip(min=1e-6)
        df = self.first_stage.strength.f_statistics / F_PER_DEGREE_OF_FREEDOM / fractions**2
        return replace(estimate, df=np.minimum(estimate.df, df.min(axis=1)))

    def detach(self, sample: RemovedSample) -> Self:
        return replace(
            super().detach(sample),
            first_stage=self.first_stage.detach(),
            second_stage=self.second_stage.detach(sample),
        )

    @cached_property
    def _first_stage_influence(self) -> FirstStageInfluence:
        return FirstStageInfluence(self.first_stage, self.second_stage)


def _refit_stages(
    refit_controls: Callable[[Array], list[Array | None]],
    second_stage: UnpenalizedFit,
    level_indices: Sequence[int],
    weights: Array,
) -> Array:
    """Return draws of `solution`. Each has its own controls, and so its own design."""
    draws = np.full((len(weights), len(level_indices), second_stage.solution.shape[1]), np.nan)
    for i, controls in enumerate(refit_controls(weights)):
        if controls is None:
            continue
        sample = insert_controls(second_stage.sample, controls)
        design_weights = second_stage.whitening.reweight(sample).weights
        try:
            matrix = compute_whitening_matrix(
                sample.exog, design_weights, sample.constant_index, sample.design.names
            )
        except CollinearityError:  # the draw has no row in which an instrument varies
            continue
        whitening = second_stage.whitening._replace(matrix=matrix)
        fit = _replace_fields(second_stage, sample=sample, whitening=whitening)
        draws[i] = fit.build_refit(level_indices)(weights[i : i + 1])[0]
    return draws


def _replace_fields(fit: Any, **changes: Any) -> Any:
    """Return a copy of `fit` in which it and the fits that it consists of have `changes`."""
    if isinstance(fit, SwitchedFit):
        process = replace(fit.process, **changes)
        changes |= {"process": process, "single_level": replace(fit.single_level, **changes)}
    return replace(fit, **changes)
