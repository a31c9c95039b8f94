"""What all effects share: their context, and the sampling error of averaging over the rows."""

from dataclasses import dataclass, replace

import numpy as np

from survquant.core.arrays import iter_row_blocks
from survquant.core.diagnostics import Diagnostic
from survquant.data.clusters import is_two_way, list_clusterings
from survquant.data.sample import SampleInfo
from survquant.estimators.surface import Average, Means, Surface
from survquant.inference.clusters import get_cluster_df, sum_by_cluster
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.inference.two_way import calibrate_draws, combine_dimensions

_WEIGHTS_PER_BATCH = 2**20  # bounds the memory of the bootstrap's row weights


@dataclass(frozen=True)
class EffectContext:
    """Everything about an effect at one level except its estimates."""

    level: float
    info: SampleInfo  # of the user's sample
    bootstrap_config: BootstrapConfig | None
    summary_fields: dict[str, str]
    diagnostics: list[Diagnostic]

    @property
    def scale(self) -> str:
        """The scale of the outcome: "latent", "observed" or "original"."""
        return self.summary_fields.get("Scale", "latent")

    @classmethod
    def from_means(cls, means: Means, surface: Surface, info: SampleInfo) -> EffectContext:
        """Return the context of an effect that is computed from `means`."""
        config = surface.bootstrap_config
        return cls(means.level, info, config, means.summary_fields, list(means.diagnostics))


def validate_covariates(surface: Surface) -> None:
    """Require a model with more than a constant."""
    if not any(term.variables for term in surface.sample.design.terms):
        raise ValueError("The model has no covariates, so it has no effects.")


def estimate_unconditionally(average: Average, surface: Surface) -> Estimate:
    """Add the sampling error of the covariates (Kong, Linton and Xia, equation 23)."""
    sample = surface.sample
    config = surface.bootstrap_config
    conditional = average.conditional
    if config is None or conditional.draws is None:
        factor = conditional.covariance_factor + sum_by_cluster(average.deviations, sample.groups)
        return combine_dimensions(replace(conditional, covariance_factor=factor), sample.groups)
    errors = np.empty_like(conditional.draws)
    for batch in iter_row_blocks(config.n_boot, 1 + _WEIGHTS_PER_BATCH // sample.nobs):
        draw_indices = range(config.n_boot)[batch]
        multipliers = config.draw_weights(draw_indices, np.ones(sample.nobs), sample.groups)
        errors[batch] = multipliers @ average.deviations
    if sample.groups is not None and is_two_way(sample.groups):
        cell_sums = sum_by_cluster(average.deviations, list_clusterings(sample.groups)[-1])
        errors = calibrate_draws(errors, cell_sums.T @ cell_sums)
    draws = conditional.draws + errors
    estimate = Estimate.from_draws(conditional.value, draws, get_cluster_df(sample.groups))
    # If neither the fit nor the rows vary, the draws differ by rounding error only.
    rounding_error = 1e-9 * np.maximum(np.abs(conditional.value), 1e-4 * sample.endog.std())
    is_usable = (conditional.se > 0) | ((conditional.se == 0) & (estimate.se > rounding_error))
    estimate = replace(estimate, df=conditional.df, multiplicity=conditional.multiplicity)
    return estimate.mask_inference(is_usable)
