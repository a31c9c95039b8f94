"""The caller's variables that a design keeps for prediction, without the caller's data."""

import ast
import copy
import pickle
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from survquant.core.typing import Array
from survquant.data.expressions import evaluate_constant
from survquant.data.pickling import PickledValue
from survquant.data.syntax import find_identifiers, parse_expression

_ARRAY_TYPES = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_SCALAR_TYPES = frozenset(
    {type(None), bool, int, float, str, pd.Interval, pd.Timestamp, pd.Timedelta, pd.Period}
)
_COLLECTION_TYPES = (list, tuple, set, frozenset, dict)
# Heuristic: a longer collection of scalars is treated as rows of the caller's data. Coefficients,
# short lookup tables and the tuples in which cloudpickle stores a function are below it.
_MAX_CONSTANT_SIZE = 20


@dataclass(frozen=True, eq=False)
class Namespace:
    """The code of each factor, and the values of its names that are not columns."""

    expressions: dict[str, str]  # by factor name
    values: dict[str, Any]  # a `PickledValue` for each function or object that was saved
    row_counts: tuple[int, ...]  # a collection of one of these lengths is a column of the data

    @classmethod
    def from_variables(
        cls, expressions: dict[str, str], variables: Mapping[str, Any], row_counts: tuple[int, ...]
    ) -> Namespace:
        """Copy the `variables` that `expressions` use, both from a `ConstantFolding`."""
        namespace = cls(expressions, dict(variables), row_counts)
        values = namespace.select_factors(expressions if variables else ()).values
        return replace(
            namespace, values={name: _copy_value(value) for name, value in values.items()}
        )

    def select_factors(self, factor_names: Iterable[str]) -> Namespace:
        """Return the namespace with only the values that these factors use."""
        trees = (parse_expression(self.expressions[name]) for name in factor_names)
        names = set().union(*map(find_identifiers, trees))
        return replace(
            self, values={key: item for key, item in self.values.items() if key in names}
        )

    def clear_unused_columns(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return `columns`, with zeros in the matrix columns that ``M[:, 0]`` does not select."""
        cleared = dict(columns)
        for name, matrix in columns.items():
            if matrix.ndim == 2:
                cleared[name] = np.where(self._find_used_columns(name, matrix.shape), matrix, 0)
        return cleared

    def _find_used_columns(self, name: str, shape: tuple[int, int]) -> Array:
        indices = np.arange(shape[1])
        variables = {**self.values, name: np.broadcast_to(indices, shape)}
        is_used = np.zeros(shape[1], bool)
        nodes: list[ast.AST] = [*map(parse_expression, self.expressions.values())]
        while nodes:
            match node := nodes.pop():
                case ast.Subscript(value, key) if ast.unparse(value) in (name, f"{name}.T") and (
                    find_identifiers(key) <= self.values.keys()
                ):
                    is_used[evaluate_constant(node, variables)] = True
                case ast.Name(identifier) | ast.Constant(identifier) if identifier == name:
                    is_used[:] = True
                case _:
                    nodes += ast.iter_child_nodes(node)
        return is_used

    def export_values(self, allow_columns: bool) -> dict[str, Any]:
        """Return each value as plain data or a `PickledValue`, and reject the caller's data.

        `allow_columns` permits a whole column that the formula selects, such as ``df.age``.
        """
        exported = {}
        for factor_name, code in self.expressions.items():
            for name, value in self.select_factors([factor_name]).values.items():
                if _is_flat(value) and self._has_row_count(value):
                    is_permitted = allow_columns
                else:
                    is_option = re.search(rf"\b(levels|labels|knots|bins)={name}\b", code)
                    is_permitted = _is_flat(value) and (bool(is_option) or _is_lookup_table(value))
                    if is_option and isinstance(value, pd.Series):
                        value = value.reset_index(drop=True)  # its labels may identify rows
                exported[name] = value if is_permitted else self._export_value(value, factor_name)
        return exported

    def export_transform(self, transform: Any, factor_name: str) -> dict[str, Any]:
        """Return the attributes of a stateful transform, as `export_values` does."""
        is_builtin = type(transform).__module__.startswith(("patsy.", "survquant."))
        return {
            name: value
            if is_builtin and _is_plain(value)
            else self._export_value(value, factor_name)
            for name, value in vars(transform).items()
        }

    def _export_value(self, value: Any, factor_name: str) -> Any:
        def validate_item(item: Any) -> None:
            is_nested_series = isinstance(item, pd.Series) and item is not value
            if _is_table(item) or is_nested_series or self._is_data(item):
                raise ValueError(
                    f"The term {factor_name} refers to data outside its columns (of type "
                    f"{type(item).__name__}), which would be stored with the results. Compute the "
                    "numbers that it needs first, as in mean_age = df.age.mean(), or add the "
                    "term to the data as a column; then fit again."
                )

        if isinstance(value, PickledValue):
            return value
        validate_item(value)
        if _is_plain(value):
            return value
        try:
            return PickledValue.from_value(value, validate_item)
        except (pickle.PicklingError, TypeError, NotImplementedError) as error:
            raise ValueError(
                f"The term {factor_name} refers to an object that cannot be pickled ({error}). "
                "Construct the object in the formula, or add the term to the data as a column; "
                "then fit again."
            ) from error

    def _has_row_count(self, item: Any) -> bool:
        if isinstance(item, _ARRAY_TYPES):
            return any(length in self.row_counts for length in item.shape)
        return isinstance(item, list | dict) and len(item) in self.row_counts

    def _is_data(self, item: Any) -> bool:
        if isinstance(item, _ARRAY_TYPES):
            return item.size > _MAX_CONSTANT_SIZE or self._has_row_count(item)
        if isinstance(item, _COLLECTION_TYPES) and len(item) > _MAX_CONSTANT_SIZE:
            # The attributes of a class are a dict of functions.
            return not any(map(callable, item.values() if isinstance(item, dict) else item))
        return isinstance(item, list) and self._has_row_count(item)

    def __reduce__(self) -> tuple[Any, ...]:
        # The standard pickler, which workers may use, rejects modules and local functions. Workers
        # never evaluate the formula, so they can run without an object that has no pickle.
        contents: dict[str, Any] = dict.fromkeys(
            self.values, pickle.dumps(PickledValue(None, None))
        )
        for name, value in self.values.items():
            with suppress(Exception):
                contents[name] = PickledValue.from_value(value).content
        return _unpickle_namespace, (self.expressions, contents, self.row_counts)


def _unpickle_namespace(
    expressions: dict[str, str], contents: dict[str, bytes], row_counts: tuple[int, ...]
) -> Namespace:
    values = {name: pickle.loads(content) for name, content in contents.items()}
    return Namespace(expressions, values, row_counts)


def _copy_value(value: Any) -> Any:
    """Return a copy of a value that is not a function, if it supports copying."""
    with suppress(TypeError, NotImplementedError):
        return value if callable(value) else copy.deepcopy(value)
    return value


def _is_table(item: Any) -> bool:
    """Return whether `item` is a data frame of any library, or a structured array."""
    if isinstance(item, np.ndarray | np.void):
        return item.dtype.names is not None
    return hasattr(type(item), "columns") and hasattr(type(item), "shape")


def _is_scalar(value: Any) -> bool:
    return type(value) in _SCALAR_TYPES or (isinstance(value, np.generic) and not _is_table(value))


def _is_flat(value: Any) -> bool:
    """Return whether `value` is a scalar or a one-dimensional collection of scalars."""
    if type(value) is dict:
        return all(map(_is_scalar, (*value, *value.values())))
    if isinstance(value, _ARRAY_TYPES) and value.ndim == 1 and not np.ma.isMaskedArray(value):
        return value.dtype.kind in "biufmM" or all(map(_is_scalar, value))
    return all(map(_is_scalar, value)) if type(value) in (list, tuple) else _is_scalar(value)


def _is_plain(value: Any) -> bool:
    return _is_flat(value) or (type(value) is np.ndarray and value.dtype != object)


def _is_lookup_table(value: Any) -> bool:
    """Return whether a flat `value` is a dict, or increasing numbers such as bin edges."""
    if isinstance(value, dict | pd.Series):
        return type(value) is dict
    numbers = np.atleast_1d(value)
    return numbers.dtype.kind in "fiu" and bool((numbers[1:] > numbers[:-1]).all())
