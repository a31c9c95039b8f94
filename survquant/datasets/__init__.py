"""Real data sets with their sources, and simulation designs with known quantiles."""

from survquant.datasets.real import NAMES, describe, load
from survquant.datasets.simulated import (
    LinearSample,
    simulate_linear,
    simulate_single_index,
    simulate_wave,
    wave_quantile,
)

__all__ = [
    "NAMES",
    "LinearSample",
    "describe",
    "load",
    "simulate_linear",
    "simulate_single_index",
    "simulate_wave",
    "wave_quantile",
]
