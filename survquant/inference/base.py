"""The interface between what is estimated and the methods that measure its uncertainty."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self, runtime_checkable

from survquant.core.arrays import factor_covariance
from survquant.core.typing import Array
from survquant.data.sample import Sample
from survquant.inference.estimate import Estimate
from survquant.inference.multipliers import BootstrapConfig
from survquant.inference.two_way import sum_covariance


class Refit(NamedTuple):
    """A picklable function that computes a statistic again under other row weights."""

    # From (draws, rows) weights to (draws, levels, k) values, with NaN where a draw failed.
    refit_weighted: Callable[[Array], Array]
    batch_size: int  # draws per call
    screen_draws: Callable[[Array], None] | None = None  # may set any of all the draws to NaN


class Statistic(Protocol):
    """k estimates at each of several quantile levels, such as a linear fit's coefficients."""

    @property
    def sample(self) -> Sample:
        """The sample, for its weights and clusters."""

    @property
    def unmasked_values(self) -> Array:
        """The (levels, k) estimates, including those that are identified only in combinations."""

    @property
    def influence_transform(self) -> Array | None:
        """The matrix from the influence's coordinates to the estimates; None for the identity.

        Covariances are accumulated before it is applied, so that they stay well conditioned.
        """

    def iter_influence_blocks(self, level_indices: Sequence[int]) -> Iterator[Array]:
        """Yield (levels, k, units) terms of independent units, whose sum approximates the error.

        `sum_by_cluster` and `iter_unit_influence` also give the units of two-way clusters.
        """

    def prepare_refit(self, level_indices: Sequence[int]) -> Refit:
        """Return the function that the bootstrap calls."""

    def adjust_estimate(self, level_index: int, estimate: Estimate) -> Estimate:
        """Apply the statistic's degrees of freedom, and remove invalid standard errors."""


@runtime_checkable
class FactoredStatistic(Protocol):
    """A `Statistic` that may have a faster way than `factor_influence` to the same result."""

    def factor_covariances(self) -> list[Array]:
        """Return each level's R, whose R'R is the cross product of its influence."""


def factor_influence(statistic: Statistic) -> list[Array]:
    """Return each level's R, whose R'R is the covariance in the coordinates of its influence."""
    blocks = statistic.iter_influence_blocks(range(len(statistic.unmasked_values)))
    return list(map(factor_covariance, sum_covariance(blocks, statistic.sample.groups)))


class Inference(ABC):
    """The uncertainty of a `Statistic`'s unmasked values."""

    statistic: Statistic
    bootstrap_config: BootstrapConfig | None

    @property
    @abstractmethod
    def estimates(self) -> list[Estimate]:
        """The estimate at each level."""

    @abstractmethod
    def estimate_curves(self, indices: Sequence[int]) -> Estimate:
        """Return the joint estimate of some elements, ordered by element and then level."""

    @abstractmethod
    def estimate_by_unit(self, level_index: int) -> Estimate:
        """Return one level's estimate, with a factor row for each row, cluster or draw.

        Such estimates can be concatenated with any other from the same sample. With two-way
        clusters, an analytic one has its covariance only after `combine_dimensions`.
        """

    @abstractmethod
    def detach(self, statistic: Statistic) -> Self:
        """Return a copy for `statistic`, whose rows are removed, with everything precomputed."""
