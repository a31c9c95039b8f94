"""Evaluation of a formula's Python expressions on columns, as pandas would evaluate them."""

import ast
import builtins
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from survquant.data.columns import align_column, convert_to_days, get_dtype_kind
from survquant.data.splines import ExtendedSpline
from survquant.data.syntax import NameUsage, get_name, parse_expression

FORMULA_BUILTINS = frozendict(
    {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}, np=np
)
DeclaredFactor = type(patsy.builtins.C([]))  # has the attributes data, contrast and levels
# Functions in which integers cannot overflow.
_SAFE_FUNCTIONS = {*patsy.builtins.__all__, "np.log", "np.log1p", "np.sqrt", "np.exp", "pd.cut"}
_OVERFLOW_TOLERANCE = 1e-9  # relative; far above rounding error, and far below a wraparound
BITWISE_OR_HINT = (
    'For fixed effects, pass absorb="column" or add C(column); for clusters, pass groups="column"; '
    "for instruments, write x + [w ~ z]. Random effects are not supported."
)

type Columns = Mapping[str, Any]


def is_builtin(name: str) -> bool:
    """Return whether every formula can use `name`."""
    return name in FORMULA_BUILTINS or hasattr(builtins, name)


def evaluate_constant(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    """Return the value of a syntax tree that reads only `variables` and built-in names."""
    with np.errstate(all="ignore"):
        return eval(ast.unparse(node), {**FORMULA_BUILTINS, **variables})


class Expression:
    """A factor or an outcome, with the state that its transforms learned from the sample.

    It sees the columns with the data's row labels and dtypes. It differs from pandas in two ways:
    integers do not overflow, and timedeltas are days wherever a number is required.
    """

    def __init__(self, name: str, code: str, variables: Mapping[str, Any]) -> None:
        self.name = name  # as the user wrote it
        self.tree = parse_expression(code)
        # One for each call of `center`, `bs` and the like: the object, or its saved attributes.
        self.transforms: list[Any] = []
        self._code = code.strip()
        self.usage = NameUsage.from_expressions([code])
        self._variables = variables

    @property
    def is_bitwise_or(self) -> bool:
        """Whether it is ``a | b``, which in R's formulas marks effects or instruments."""
        return isinstance(self.tree, ast.BinOp) and isinstance(self.tree.op, ast.BitOr)

    def evaluate(self, columns: Columns, labels: pd.Index, *, is_fitting: bool = False) -> Any:
        """Return the values for the rows `labels`. `is_fitting` also fits the transforms."""
        if (name := get_name(self.tree)) is not None and name in columns:
            return convert_to_days(columns[name])
        columns = {name: columns[name] for name in self.usage.value_names if name in columns}
        if names := self.usage.functions & self.usage.variables.keys() & columns.keys():
            name = names.pop()
            raise ValueError(f'{name} is both a column and a function. Write it as Q("{name}").')
        for name, values in columns.items():
            columns[name] = values.set_axis(labels) if values.ndim == 1 else values.copy()
        compute = partial(self._compute, is_fitting=is_fitting)
        try:
            with np.errstate(all="ignore"):  # the values are validated afterward
                if any(map(_can_overflow, ast.walk(self.tree))):
                    values = _compute_without_overflow(compute, columns)
                else:
                    values = compute(columns)
        except Exception as error:
            message = f"Cannot evaluate {self.name}. {type(error).__name__}: {error}"
            if self.is_bitwise_or:
                message += f". {BITWISE_OR_HINT}"
            raise ValueError(message) from error
        if isinstance(values, DeclaredFactor):
            values.data = self._align(values.data, labels)
            return values
        return convert_to_days(self._align(values, labels))

    def _compute(self, columns: Columns, is_fitting: bool) -> Any:
        if any(values.dtype.kind in "mM" for values in columns.values()):
            with suppress(Exception):  # it needs timedeltas, as in time / pd.Timedelta("7D")
                code = ast.unparse(_DayConversion().visit(parse_expression(self._code)))
                return self._run(code, columns, is_fitting)
        return self._run(self._code, columns, is_fitting)

    def _run(self, code: str, columns: Columns, is_fitting: bool) -> Any:
        scope = {**FORMULA_BUILTINS, **self._variables, "_convert_to_days": convert_to_days}
        scope |= {name: columns[name] for name in self.usage.variables if name in columns}
        scope["Q"] = scope["Q"] if "Q" in self.usage.variables else columns.__getitem__
        if is_fitting:
            self.transforms = []
        fitted = None if is_fitting else iter(self.transforms)
        for name in self.usage.functions:
            if factory := getattr(scope.get(name), "__patsy_stateful_transform__", None):
                factory = ExtendedSpline if scope[name] is patsy.builtins.bs else factory
                scope[name] = partial(self._apply_transform, factory, fitted)
        return eval(code, scope)

    def _apply_transform(
        self, factory: Callable[[], Any], fitted: Iterator[Any] | None, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Follow patsy's stateful transform protocol, with all rows in one chunk."""
        if fitted is None:
            transform = factory()
            transform.memorize_chunk(*args, **kwargs)
            transform.memorize_finish()
            self.transforms.append(transform)
        elif isinstance(transform := next(fitted), dict):
            attributes = transform
            transform = factory()
            vars(transform).update(attributes)
        return transform.transform(*args, **kwargs)

    def _align(self, values: Any, labels: pd.Index) -> Any:
        """Return `values` in the order of `labels`."""
        row_count = len(values) if pd.api.types.is_list_like(values) else 1
        if row_count != len(labels):
            raise ValueError(
                f"{self.name} has {row_count} rows, and the data has {len(labels)} complete rows. "
                "Put every variable in the data, and refer to it by its column name."
            )
        if not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(labels):
            return values
        if values.index.equals(pd.RangeIndex(row_count)):
            if labels.is_unique and labels.isin(values.index).all():
                raise ValueError(
                    f"{self.name} has the data's row labels in another order, so its rows could "
                    "match by label or by position. Add it to the data as a column."
                )
            return values  # a Series that was built from an array
        positions = pd.Series(np.arange(row_count), values.index)
        return values.iloc[align_column(positions, self.name, labels)]


class _DayConversion(ast.NodeTransformer):
    """Converts each intermediate timedelta to days, unless an attribute of it is read."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Attribute):
            return node
        node = self.generic_visit(node)
        if isinstance(node, ast.BinOp | ast.Call | ast.Name):
            return ast.Call(ast.Name("_convert_to_days"), [node])
        return node


def _can_overflow(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) not in _SAFE_FUNCTIONS
    return isinstance(node, ast.Pow | ast.Mult)


def _compute_without_overflow(compute: Callable[[Columns], Any], columns: Columns) -> Any:
    """Return the result for integer columns, or for floats if the integers overflow in it."""
    names = [name for name, values in columns.items() if values.dtype.kind == "i"]
    if not names:
        return compute(columns)

    def convert_columns(names: list[str], dtype: type) -> Columns:
        return {**columns, **{name: columns[name].astype(dtype) for name in names}}

    def try_compute(names: list[str], dtype: type) -> Any:
        with suppress(Exception):
            return compute(convert_columns(names, dtype))
        return None

    if (float_result := try_compute(names, float)) is None:  # as in a & b, or table[index]
        names = [name for name in names if try_compute([name], float) is not None]
        float_result = try_compute(names, float)
    result = try_compute([], int)
    if _is_close(result, float_result):
        return result
    # Floats also differ without an overflow, as in x.astype(str). Python's integers are exact.
    if float_result is None or _is_close(result, try_compute(names, object)):
        return compute(columns)
    return compute(convert_columns(names, float))


def _is_close(first: Any, second: Any) -> bool:
    if first is None or second is None:
        return False
    if isinstance(first, DeclaredFactor):
        return _is_close(first.data, second.data)
    first, second = np.asarray(first), np.asarray(second)
    if get_dtype_kind(first) not in "fi" or first.shape != second.shape:
        return np.array_equal(first, second)
    second = second.astype(float, copy=False)
    return np.array_equal(first, second) or np.allclose(first, second, _OVERFLOW_TOLERANCE, 0)
