"""Smoothing kernels, as single-precision distribution functions that vectorize."""

from typing import NamedTuple

import numpy as np

from survquant.core.compiled import compiled_in_order
from survquant.core.typing import Array


class Kernel(NamedTuple):
    """A symmetric kernel.

    Its tail probability at ``a = min(|u|, support_radius)`` is a polynomial P(a) if the radius is
    one, and otherwise ``1 / (offset + factor * P(a) ** 16)``, which needs no exponential.
    """

    standard_deviation: float
    parameters: Array  # support_radius, offset, factor, and P's 7 coefficients in ascending order


def _pack_parameters(
    *polynomial: float, support_radius: float = 1, offset: float = 0, factor: float = 0
) -> Array:
    padding = [0.0] * (7 - len(polynomial))
    return np.array([support_radius, offset, factor, *polynomial, *padding], np.float32)


# Abramowitz and Stegun's formula 26.2.19, within 1.5e-7; and the Taylor series of exp(a / 16).
# The support radii of 7 and 20 truncate tail probabilities below single precision.
_NORMAL = (1, 0.0498673470, 0.0211410061, 0.0032776263, 0.0000380036, 0.0000488906, 0.0000053830)
_EXPONENTIAL = np.cumprod([1, *(1 / (16 * np.arange(1, 7)))])

KERNELS = frozendict(
    gaussian=Kernel(1.0, _pack_parameters(*_NORMAL, support_radius=7, factor=2)),
    logistic=Kernel(
        np.pi / 3**0.5, _pack_parameters(*_EXPONENTIAL, support_radius=20, offset=1, factor=1)
    ),
    uniform=Kernel(3**-0.5, _pack_parameters(0.5, -0.5)),
    epanechnikov=Kernel(5**-0.5, _pack_parameters(0.5, -0.75, 0, 0.25)),
    triangular=Kernel(6**-0.5, _pack_parameters(0.5, -1, 0.5)),
)


@compiled_in_order
def fill_at_risk(parameters: Array, residuals: Array, bandwidth: float, at_risk: Array) -> None:
    """Write the kernel's distribution function at ``residuals / bandwidth`` to `at_risk`."""
    support_radius, offset, factor = parameters[0], parameters[1], parameters[2]
    c0, c1, c2, c3 = parameters[3], parameters[4], parameters[5], parameters[6]
    c4, c5, c6 = parameters[7], parameters[8], parameters[9]
    one, inverse_bandwidth = np.float32(1), np.float32(1 / bandwidth)
    for i in range(len(residuals)):
        a = min(abs(residuals[i]) * inverse_bandwidth, support_radius)
        tail = c0 + a * (c1 + a * (c2 + a * (c3 + a * (c4 + a * (c5 + a * c6)))))
        if support_radius > one:
            tail *= tail
            tail *= tail
            tail *= tail
            tail = one / (offset + factor * tail * tail)
        at_risk[i] = one - tail if residuals[i] > 0 else tail
