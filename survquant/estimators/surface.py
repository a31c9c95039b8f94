"""Weighted means of a fit's predictions, from which `effects/` builds every effect."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from survquant.core.diagnostics import Diagnostic
from survquant.core.typing import Array
from survquant.data.reader import CovariateReader
from survquant.data.sample import Sample
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig


class Functional(NamedTuple):
    """The mean over the rows of the prediction, of its derivative, or of a contrast."""

    covariate_index: int | None = None  # None for the prediction itself
    category_index: int | None = None  # to contrast with the first; None for the derivative


@dataclass(frozen=True, eq=False)
class Average:
    """k means of predictions over the sample's rows."""

    conditional: Estimate  # given the covariates, by unit as in `Inference.estimate_by_unit`
    deviations: Array  # (rows, k): each row's normalized weight times its deviation from the mean

    def combine(self, contrasts: Array) -> Average:
        """Return the linear combinations in the rows of `contrasts`."""
        return Average(combine_by_unit(self.conditional, contrasts), self.deviations @ contrasts.T)


class Profile(NamedTuple):
    """The quantile along one covariate with the others averaged out, up to a constant."""

    basis: Callable[[Array], Array]  # an `Interpolation` or a `DesignBasis`, giving (values, k)
    coefficients: Average


class Means(NamedTuple):
    """The functionals at one level."""

    level: float
    average: Average
    summary_fields: dict[str, str]
    diagnostics: list[Diagnostic]


class Covariate(Protocol):
    """A variable along which effects are measured."""

    @property
    def reader(self) -> CovariateReader:
        """Its name, its categories if it is discrete, and how to read it from new data."""

    @property
    def values(self) -> Array:
        """Its numbers or category codes in the sample."""

    @property
    def effect_names(self) -> list[str]:
        """The name of its derivative, or of each contrast."""


class Surface(Protocol):
    """Fitted quantiles as functions of the covariates, for the user's outcome.

    The averages at all levels are by unit, so their concatenation is the joint estimate.
    """

    @property
    def sample(self) -> Sample:
        """The fit's sample."""

    @property
    def bootstrap_config(self) -> BootstrapConfig | None:
        """The bootstrap that the averages' draws come from, if any."""

    @property
    def covariates(self) -> Sequence[Covariate]:
        """The covariates, in the order of their effects."""

    def iter_means(self, functionals: Sequence[Functional]) -> Iterator[Means]:
        """Yield the `functionals` at each level."""

    def iter_profiles(self) -> Iterator[tuple[Means, list[Profile]]]:
        """Yield the mean prediction and each covariate's profile, at each level."""


def combine_by_unit(estimate: Estimate, contrasts: Array) -> Estimate:
    """Combine estimates. One with few degrees of freedom limits them only if it is influential."""
    combined = estimate.combine(contrasts)
    if estimate.draws is not None:
        return combined
    max_df = np.where(contrasts != 0, estimate.df, 0).max(axis=1)
    satterthwaite_df = np.minimum(max_df, combined.count_effective_units())
    return replace(combined, df=np.maximum(combined.df, satterthwaite_df))


def compute_deviations(values: Array, weights: Array) -> Array:
    """Return `Average.deviations` for (rows, k) `values` and (rows, 1) `weights`, ignoring NaN."""
    is_missing = np.isnan(values)
    weights = np.where(is_missing, 0, weights)
    weights /= np.maximum(weights.sum(axis=0), 1e-300)
    deviations = np.where(is_missing, 0.0, values)
    deviations -= np.einsum("ij,ij->j", weights, deviations)
    deviations *= weights
    return deviations
