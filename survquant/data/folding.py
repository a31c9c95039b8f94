"""Evaluation of the parts of a formula that read the caller's variables and no column."""

import ast
import copy
from collections.abc import Collection, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import pandas as pd

from survquant.data.expressions import evaluate_constant
from survquant.data.pickling import PickledValue
from survquant.data.syntax import find_identifiers, list_lookup_tables, parse_expression
from survquant.data.tables import Table

# Nodes such as slices and starred arguments are not values by themselves.
_FOLDABLE = (ast.Attribute, ast.BinOp, ast.Call, ast.Compare, ast.Subscript, ast.UnaryOp)


class ConstantFolding(ast.NodeTransformer):
    """Replaces each largest subexpression that reads variables but no column with its value.

    ``df.age.mean()`` becomes a number in `variables`, so that ``df`` need not be kept. ``df.age``
    has a value for each row of `table`, so it becomes one of `columns`, which are aligned and
    filtered like the table's own.
    """

    def __init__(
        self, variables: Mapping[str, Any], column_names: Collection[str], table: Table | None
    ) -> None:
        self.variables = dict(variables)
        self.columns: dict[str, Any] = {}
        self._table = table
        self._names = {name for name, item in variables.items() if not isinstance(item, ModuleType)}
        pickled_names = [name for name, item in variables.items() if isinstance(item, PickledValue)]
        self._excluded_names = {*column_names, *pickled_names, "C", "Q"}
        self._lookup_tables: list[ast.expr] = []

    def fold(self, expression: str) -> str:
        """Return `expression`, rewritten to refer to `variables` and `columns`."""
        if not self._names:
            return expression
        return ast.unparse(self.visit(parse_expression(expression)))

    def visit(self, node: ast.AST) -> ast.AST:
        names = find_identifiers(node)
        if not names & self._names:
            return node
        self._lookup_tables += list_lookup_tables(node)
        if isinstance(node, _FOLDABLE) and not names & self._excluded_names:
            # patsy's contrasts cannot be copied; any other error recurs when the term is evaluated.
            with suppress(Exception):
                value = evaluate_constant(node, self.variables)
                if self._table and self._table.is_column(value) and node not in self._lookup_tables:
                    return self._extract_columns(node, value, self._table.labels)
                if not callable(value):
                    name = f"_constant_{len(self.variables)}"
                    self.variables[name] = copy.deepcopy(value)
                    return ast.Name(name)
        return self.generic_visit(node)

    def _extract_columns(self, node: ast.expr, value: Any, labels: pd.Index) -> ast.AST:
        """Extract the innermost columns, so that ``df.status == 2`` drops a missing status."""
        outer_columns = self.columns
        self.columns = {}
        rewritten = self.generic_visit(copy.deepcopy(node))
        inner_columns = self.columns
        self.columns = outer_columns
        index = value.index if isinstance(value, pd.Series) else labels
        is_order_preserved = not isinstance(node, ast.Subscript) and all(
            item.index.equals(index) if isinstance(item, pd.Series) else index.equals(labels)
            for item in inner_columns.values()
        )
        if inner_columns and is_order_preserved:
            self.columns |= inner_columns
            return rewritten
        self.columns[name := ast.unparse(node)] = value
        return ast.Call(ast.Name("Q"), [ast.Constant(name)])
