"""Validation of scalar options. Each function raises a ValueError that names the parameter."""

import math
from collections.abc import Collection
from numbers import Integral, Real


def validate_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Require one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def validate_positive(name: str, value: object) -> None:
    """Require a finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}.")


def validate_integer(name: str, value: object, minimum: int = 1) -> None:
    """Require an integer of at least `minimum`."""
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")


def validate_alpha(alpha: object) -> None:
    """Require a significance level in (0, 1)."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must be between 0 and 1 (0.05 for 95% intervals); got {alpha!r}.")
