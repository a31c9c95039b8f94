"""Random row weights for the multiplier bootstrap."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from survquant.core.typing import Array
from survquant.core.validation import validate_choice, validate_integer
from survquant.data.clusters import count_clusters, list_dimensions

_MULTIPLIERS: Mapping[str, Callable[[np.random.Generator, int], Array]] = frozendict(
    exponential=lambda rng, count: rng.standard_exponential(count),
    rademacher=lambda rng, count: 2.0 * (rng.random(count) < 0.5),
    pairs=lambda rng, count: 1.0 * np.bincount(rng.integers(count, size=count), minlength=count),
)
# The step of `numpy.random.PCG64.jumped`, (golden ratio - 1) * 2**128. Advancing by it directly
# avoids allocating a generator for each draw.
_PCG64_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835


@dataclass(frozen=True)
class BootstrapConfig:
    """The options that determine the bootstrap's row weights."""

    n_boot: int
    multiplier: str
    seed: int

    def __post_init__(self) -> None:
        validate_integer("n_boot", self.n_boot, minimum=2)
        validate_choice("multiplier", self.multiplier, _MULTIPLIERS)
        validate_integer("seed", self.seed, minimum=0)

    def draw_weights(self, draw_indices: range, weights: Array, groups: Array | None) -> Array:
        """Return (draws, rows) sampling `weights` times one multiplier for each row or cluster.

        With two-way clusters it is the mean of two, and the draws need `calibrate_draws`.
        """
        dimensions = list(zip(list_dimensions(groups), count_clusters(groups), strict=True))
        draw_multipliers = _MULTIPLIERS[self.multiplier]
        bit_generator = np.random.PCG64(self.seed)
        rng = np.random.Generator(bit_generator)
        initial_state = bit_generator.state
        matrix = np.empty((len(draw_indices), len(weights)))
        for row, draw_index in zip(matrix, draw_indices, strict=True):
            # Each draw has its own substream, so it does not depend on the batch size.
            bit_generator.state = initial_state
            bit_generator.advance(draw_index * _PCG64_JUMP % 2**128)
            if dimensions:
                terms = (draw_multipliers(rng, count)[codes] for codes, count in dimensions)
                multipliers = sum(terms) / len(dimensions)
            else:
                multipliers = draw_multipliers(rng, len(weights))
            np.multiply(multipliers, weights, out=row)
        return matrix
