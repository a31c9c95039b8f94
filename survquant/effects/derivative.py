"""Average derivatives (Kong, Linton and Xia, equation 15) and their direction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from survquant.core.arrays import factor_covariance
from survquant.core.diagnostics import Code, Diagnostic
from survquant.data.sample import SampleInfo
from survquant.effects.base import EffectContext, estimate_unconditionally, validate_covariates
from survquant.estimators.surface import Functional, Surface
from survquant.inference.clusters import get_cluster_df
from survquant.inference.estimate import Estimate, concatenate_estimates

_DIRECTION_ALPHA = 0.05  # of the Bonferroni test that every average derivative is zero


@dataclass(frozen=True, eq=False)
class DerivativeEffect:
    """Average derivatives and contrasts at one level."""

    context: EffectContext
    names: list[str]
    estimate: Estimate  # its factor's rows correspond to those at the other levels
    is_direction: bool  # whether it is scaled to unit length


def iter_derivatives(
    surface: Surface, info: SampleInfo, *, as_direction: bool = False
) -> Iterator[DerivativeEffect]:
    """Yield each level's average effects, or the direction of the continuous ones."""
    validate_covariates(surface)
    functionals = []
    names = []
    for index, covariate in enumerate(surface.covariates):
        if (labels := covariate.reader.labels) is None:
            functionals.append(Functional(index))
        elif as_direction:
            continue
        else:
            functionals += [Functional(index, category) for category in range(1, len(labels))]
        names += covariate.effect_names
    for means in surface.iter_means(functionals):
        context = EffectContext.from_means(means, surface, info)
        estimate = estimate_unconditionally(means.average, surface)
        if as_direction:
            if estimate.pvalues.min() > _DIRECTION_ALPHA / len(names):
                context.diagnostics.append(Diagnostic(Code.WEAK_DIRECTION, means.level))
            estimate = _normalize_length(estimate, get_cluster_df(surface.sample.groups))
        yield DerivativeEffect(context, names, estimate, as_direction)


def remove_unit_influence(effects: Sequence[DerivativeEffect]) -> list[DerivativeEffect]:
    """Replace each row's or cluster's influence by a square root of the joint covariance."""
    if effects[0].estimate.draws is not None:
        return list(effects)
    covariance = concatenate_estimates([effect.estimate for effect in effects]).covariance
    factors = np.hsplit(factor_covariance(covariance), len(effects))
    return [
        replace(effect, estimate=replace(effect.estimate, covariance_factor=factor))
        for effect, factor in zip(effects, factors, strict=True)
    ]


def _normalize_length(slopes: Estimate, cluster_df: float) -> Estimate:
    """Scale to unit length, by the delta method or draw by draw."""
    length = np.linalg.norm(slopes.value) or np.nan
    direction = slopes.value / length
    if slopes.draws is None:
        jacobian = (np.eye(len(direction)) - np.outer(direction, direction)) / length
        return replace(slopes.combine(jacobian), value=direction)
    lengths = np.linalg.norm(slopes.draws, axis=1, keepdims=True)
    draws = slopes.draws / np.where(lengths > 0, lengths, np.nan)
    return Estimate.from_draws(direction, draws, cluster_df)
