"""The log on a formula's left side, and its inverse, which gives the original scale."""

import ast
import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from survquant.core.typing import Array
from survquant.core.validation import validate_choice
from survquant.data.sample import SampleInfo
from survquant.data.syntax import get_name

_LOG_PATTERN = r"(?:(?:np|numpy|math)\.)?(log|log2|log10|log1p)"
_LOG_BASES = frozendict(log=math.e, log1p=math.e, log2=2.0, log10=10.0)
_LOG_FUNCTIONS: frozendict[float, np.ufunc] = frozendict(
    {math.e: np.log, 2.0: np.log2, 10.0: np.log10}
)


@dataclass(frozen=True, kw_only=True)
class Transform:
    """The map from x to ``log(factor * x + shift, base)``; the identity if `base` is None."""

    name: str = ""  # of x
    base: float | None = None
    factor: Fraction = Fraction(1)  # positive
    shift: float = 0.0
    ratio_name: str = ""  # of the quantity whose ratios are the exponentiated differences
    is_assumed: bool = False  # whether only `exponentiate=True` implies that the outcome is a log

    @property
    def is_identity(self) -> bool:
        """Whether there is no log."""
        return self.base is None

    @property
    def rate(self) -> float:
        """The second derivative of the inverse, divided by the first."""
        return 0.0 if self.base is None else math.log(self.base)

    def apply(self, values: Array) -> Array:
        """Map original `values` to the fitted scale; minus infinity outside the log's domain."""
        if self.base is None:
            return values
        # These are the formula's own operations, so that rounding keeps a limit within the range.
        argument = values * float(self.factor.numerator) / float(self.factor.denominator)
        with np.errstate(divide="ignore"):
            return np.asarray(_LOG_FUNCTIONS[self.base](np.maximum(argument + self.shift, 0)))

    def invert(self, values: Array) -> Array:
        """Map `values` on the fitted scale to the original scale."""
        if self.is_identity:
            return values
        with np.errstate(over="ignore"):
            return (np.exp(self.rate * values) - self.shift) / float(self.factor)

    def differentiate_inverse(self, values: Array) -> Array:
        """Return the derivative of `invert` at `values`."""
        if self.is_identity:
            return np.ones_like(values)
        with np.errstate(over="ignore"):
            return self.rate * np.exp(self.rate * values) / float(self.factor)

    def invert_estimates(self, values: Array, se: Array) -> tuple[Array, Array]:
        """Return `invert` of `values`, and its standard errors by the delta method."""
        return self.invert(values), self.differentiate_inverse(values) * se

    def rename_outcome(self, info: SampleInfo) -> SampleInfo:
        """Return `info` for results on the original scale."""
        return info if self.is_identity else replace(info, endog_name=self.name)


IDENTITY = Transform()
EXPONENTIAL = Transform(base=math.e, ratio_name="the outcome", is_assumed=True)


def read_scale_transform(
    info: SampleInfo, scale: str, *, allow_observed: bool = False
) -> Transform:
    """Validate `scale`. Return the outcome's transform for "original", and else the identity."""
    validate_choice("scale", scale, ("latent", *["observed"] * allow_observed, "original"))
    if scale != "original":
        return Transform(name=info.endog_name)
    transform = _read_transform(info, 'scale="original"')
    if transform.is_identity:
        raise ValueError(
            f'scale="original" inverts a log on the formula\'s left side, and the outcome '
            f"{info.endog_name} has none. If it holds logs, write the log in the formula, as in "
            "np.log(time), or apply np.exp to the predicted quantiles. Otherwise omit scale."
        )
    return transform


def read_ratio_transform(info: SampleInfo, exponentiate: bool, scale: str = "latent") -> Transform:
    """Return the transform whose inverse turns differences on `scale` into ratios."""
    if not exponentiate:
        return IDENTITY
    if scale == "original":
        raise ValueError(
            f"exponentiate=True needs estimates on a log scale, and these are in the units of "
            f'{info.endog_name}. For ratios, estimate them without scale="original".'
        )
    transform = _read_transform(info, "exponentiate=True")
    if transform.is_identity:
        return replace(EXPONENTIAL, ratio_name=info.endog_name)
    return replace(transform, factor=Fraction(1), shift=0.0)


def _read_transform(info: SampleInfo, option: str) -> Transform:
    """Parse the outcome's name. `option` is the user's argument, for the error message."""
    text = info.endog_name
    identity = Transform(name=text)
    # The name of an array, such as "time (days)", is an expression only if it has a call.
    if info.outcome.formula is None and not re.search(r"\w\(", text):
        return identity
    try:
        node = ast.parse(text.strip(), mode="eval").body
    except SyntaxError:
        return identity
    bounds = node.elts if isinstance(node, ast.List) else [node]
    if all(map(_is_column, bounds)):
        return identity
    logs = [log for bound in bounds if (log := _parse_log(bound)) is not None]
    if len(logs) < len(bounds) or len({(log.base, log.factor, log.shift) for log in logs}) > 1:
        raise ValueError(
            f"{option} cannot invert the outcome {text}. It supports np.log, np.log2, np.log10 "
            "and np.log1p as the outermost function"
            + (", the same for both bounds." if bounds[1:] else ".")
        )
    if len(logs) == 1:
        return logs[0]
    lower, upper = logs
    return replace(
        lower,
        name=f"[{lower.name}, {upper.name}]",
        ratio_name=f"[{lower.ratio_name}, {upper.ratio_name}]",
    )


def _is_column(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("I"), [argument], []):
            return _is_column(argument)
    return get_name(node) is not None or isinstance(node, ast.Attribute | ast.Subscript)


def _parse_log(node: ast.expr) -> Transform | None:
    match node:
        case ast.Call(ast.Name("I"), [argument], []):
            return _parse_log(argument)
        case ast.Call(function, [argument], []):
            if match := re.fullmatch(_LOG_PATTERN, ast.unparse(function)):
                if match[1] == "log1p":
                    argument = ast.BinOp(argument, ast.Add(), ast.Constant(1))
                inner, factor, shift = _split_affine(argument)
                name = get_name(inner) or ast.unparse(inner)
                return Transform(
                    name=name,
                    base=_LOG_BASES[match[1]],
                    factor=factor,
                    shift=shift,
                    ratio_name=ast.unparse(argument) if shift else name,
                )
    return None


def _split_affine(node: ast.expr) -> tuple[ast.expr, Fraction, float]:
    """Write `node` as ``factor * inner + shift``, with literal numbers and a positive factor."""
    match node:
        case ast.Call(ast.Name("I"), [argument], []):
            return _split_affine(argument)
        case ast.BinOp(operand, operator, ast.Constant(int(number) | float(number))) | ast.BinOp(
            ast.Constant(int(number) | float(number)), ast.Add() | ast.Mult() as operator, operand
        ):
            inner, factor, shift = _split_affine(operand)
            match operator:
                case ast.Add():
                    return inner, factor, shift + number
                case ast.Sub():
                    return inner, factor, shift - number
                case ast.Mult() if number > 0:
                    return inner, factor * Fraction(number), shift * number
                case ast.Div() if number > 0:
                    return inner, factor / Fraction(number), shift / number
    return node, Fraction(1), 0.0
