"""Parsing of a formula: its two sides, its terms and the names that it uses."""

import ast
import json
import keyword
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
import patsy
import patsy.builtins

STRING_PATTERN = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_MISSING_VALUE_METHODS = {
    "fillna", "isna", "isnull", "notna", "notnull", "isnan", "isnat", "nan_to_num",
    "ffill", "bfill", "interpolate", "combine_first",
}  # fmt: skip
_LOOKUP_METHODS = {"map", "isin", "replace"}
_LOOKUP_KEYWORDS = {"levels", "labels", "knots", "bins"}
# What to write instead of R's functions, where they are not defined.
_FUNCTION_HINTS = frozendict(
    strata="Add the factor as a term, C(x), or fit each stratum separately.",
    cluster='Pass groups="column" instead.',
    offset="Subtract the offset from the outcome, and from any limit, instead.",
    Surv="It must be the whole left side of the formula.",
    cbind="Write the outcome and its status as Surv(time, event).",
    poly="Write the powers as x + I(x**2), or a spline as bs(x, df=4).",
    ns="Write a natural spline as cr(x, df=4, constraints='center').",
    factor="Write C(x).",
    relevel="Write C(x, Treatment(reference)).",
    ifelse="Write np.where(condition, a, b).",
    pmin="Write np.minimum(a, b).",
    pmax="Write np.maximum(a, b).",
    ln="Write np.log.",
)
# The roles of the arguments of Surv, by its `type` and their number.
_SURV_ROLES: frozendict[tuple[object, int], tuple[str, ...]] = frozendict(
    {
        (None, 1): ("endog",),
        (None, 2): ("endog", "status"),
        ("right", 2): ("endog", "status"),
        (None, 3): ("entry", "endog", "status"),
        ("counting", 3): ("entry", "endog", "status"),
        ("interval", 2): ("endog", "upper"),
        ("interval2", 2): ("endog", "upper"),
    }
)
# patsy recurses once per "+". Heuristic: groups of this size keep tens of thousands of terms
# within Python's recursion limit.
_TERMS_PER_GROUP = 50


class Formula(NamedTuple):
    """The two sides of a formula."""

    response: dict[str, str]  # the expression of each role of `OutcomeColumns`
    left_side: str
    right_side: str
    has_surv: bool


@dataclass
class NameUsage:
    """The names in some Python expressions, by syntactic role."""

    variables: dict[str, None] = field(default_factory=dict)  # an ordered set
    quoted: dict[str, None] = field(default_factory=dict)  # inside Q("..."); an ordered set
    functions: set[str] = field(default_factory=set)
    operands: set[str] = field(default_factory=set)  # used as numbers, or as a whole term
    transformed: set[str] = field(default_factory=set)  # used other than as x or C(x, ...)
    lookups: set[str] = field(default_factory=set)  # see `list_lookup_tables`
    attributes: set[tuple[str, str]] = field(default_factory=set)  # ("x", "cat") for x.cat

    @classmethod
    def from_expressions(cls, expressions: Iterable[str]) -> NameUsage:
        """Collect the names in `expressions`. Syntax that cannot work as intended is an error."""
        usage = cls()
        for expression in expressions:
            usage._visit_node(parse_expression(expression), is_operand=True, is_plain=True)
        return usage

    @property
    def value_names(self) -> list[str]:
        """The names that can refer to columns."""
        return [*self.variables, *self.quoted]

    def _visit_node(self, node: ast.AST, is_operand: bool, is_plain: bool = False) -> None:
        if (name := get_name(node)) is not None:
            (self.variables if isinstance(node, ast.Name) else self.quoted)[name] = None
            if is_operand:
                self.operands.add(name)
            if not is_plain:
                self.transformed.add(name)
            return
        _validate_node(node)
        self.lookups.update(filter(None, map(get_name, list_lookup_tables(node))))
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Call(ast.Name(function)):
                self.functions.add(function)
                children = children[1:]
                is_operand &= function != "C" and function in patsy.builtins.__all__
                is_plain &= function == "C"
            case ast.Call(function_node):
                is_operand &= ast.unparse(function_node).startswith("np.")
                is_plain = False
            case _:
                if isinstance(node, ast.Attribute) and (owner := get_name(node.value)):
                    self.attributes.add((owner, node.attr))
                is_operand &= isinstance(node, ast.BinOp | ast.UnaryOp)
                is_plain = False
        local_names = _find_local_names(node) - self.variables.keys()
        for child in children:
            self._visit_node(child, is_operand, is_plain)
        for local_name in local_names:
            self.variables.pop(local_name, None)


def get_name(node: ast.AST) -> str | None:
    """Return "x" if `node` is ``x`` or ``Q("x")``, and otherwise None."""
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]) | ast.Name(name):
            return name
    return None


def list_lookup_tables(node: ast.AST) -> list[ast.expr]:
    """Return the children of `node` that are never per-row values, such as t in ``x.map(t)``."""
    match node:
        case ast.Call(ast.Attribute(attr=method), arguments) if method in _LOOKUP_METHODS:
            return arguments[-1:]
        case ast.keyword(parameter, value) if parameter in _LOOKUP_KEYWORDS:
            return [value]
        case ast.Subscript(ast.Name() as table, key) if get_name(key):
            return [table]
    return []


def _find_local_names(node: ast.AST) -> set[str]:
    """Return the variables that a lambda or a comprehension binds."""
    if isinstance(node, ast.Lambda):
        return {item.arg for item in ast.walk(node.args) if isinstance(item, ast.arg)}
    return set().union(*(find_identifiers(item.target) for item in getattr(node, "generators", ())))


def _validate_node(node: ast.AST) -> None:
    match node:
        case ast.Attribute(attr=name) if name in _MISSING_VALUE_METHODS:
            raise ValueError(
                f"{name} cannot work in a formula, since rows with missing values are dropped "
                "first. Add the result to the data as a column."
            )
        case ast.BinOp(base, ast.BitXor(), exponent) if not find_identifiers(exponent):
            power = ast.unparse(ast.BinOp(base, ast.Pow(), exponent)).replace(" ** ", "**")
            raise ValueError(f"^ is not a power in Python. Write x**2 for x^2, as in I({power}).")


def parse_expression(expression: str) -> ast.expr:
    """Return the syntax tree of a Python expression."""
    return ast.parse(expression.strip(), mode="eval").body


def find_identifiers(node: ast.AST) -> set[str]:
    """Return the names of all variables and functions in a syntax tree."""
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def parse_formula(formula: str) -> Formula:
    """Split a formula into its sides, and ``Surv(...)`` into its arguments."""
    sides = split_top_level(formula, "~")[::2] if isinstance(formula, str) else []
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise ValueError(f'A formula looks like "Surv(time, event) ~ x1 + x2"; got {formula!r}.')
    left_side, right_side = (side.strip() for side in sides)
    if right_side == ".":
        raise ValueError('"." is not supported. List the terms, as in " + ".join(columns).')
    _validate_operators(right_side)
    call = parse_expression(left_side)
    if isinstance(call, ast.Tuple | ast.List):
        raise ValueError(f"The left side, {left_side}, is a list. Write Surv(time, event).")
    if not (isinstance(call, ast.Call) and ast.unparse(call.func) == "Surv"):
        return Formula({"endog": left_side}, left_side, right_side, has_surv=False)
    response = {
        role: str(ast.get_source_segment(left_side, argument))
        for role, argument in _parse_surv(call).items()
    }
    return Formula(response, left_side, right_side, has_surv=True)


def _parse_surv(call: ast.Call) -> dict[str, ast.expr]:
    """Return the arguments of ``Surv(...)`` by role. Its keywords are those of R's function."""
    keywords = {item.arg: item.value for item in call.keywords}
    kind = keywords.pop("type", ast.Constant(None))
    named = {key: keywords.pop(key) for key in ("time", "time2", "event") if key in keywords}
    positional = list(call.args)
    arguments = [
        named[key] if key in named else positional.pop(0)
        for key in ("time", "time2", "event")
        if key in named or positional
    ]
    roles = None
    if isinstance(kind, ast.Constant) and not keywords and not positional:
        roles = _SURV_ROLES.get((kind.value, len(arguments)))
    if roles is None or ("event" in named and "status" not in roles):
        raise ValueError(
            f"{ast.unparse(call)} is not supported. Write Surv(time, event), Surv(entry, exit, "
            'event) or Surv(lower, upper, type="interval"), in which a missing bound is open. For '
            'left censoring pass side="left", and for competing risks cause=.'
        )
    return dict(zip(roles, arguments, strict=True))


def parse_terms(right_side: str) -> list[patsy.Term]:
    """Return patsy's terms for a right side of any length."""
    summands: list[str] = []
    for is_groupable, group in groupby(split_top_level(right_side, r"\+")[::2], _is_groupable):
        run = list(group)
        if is_groupable and len(run) > _TERMS_PER_GROUP:
            run = [f"({'+'.join(batch)})" for batch in batched(run, _TERMS_PER_GROUP, strict=False)]
        summands += run
    return list(patsy.ModelDesc.from_formula("+".join(summands)).rhs_termlist)


def get_factors(terms: Iterable[patsy.Term]) -> dict[str, patsy.EvalFactor]:
    """Return the distinct factors of `terms`, by name."""
    return {factor.name(): factor for term in terms for factor in term.factors}


def format_name(name: str) -> str:
    """Return a column's name as a formula must spell it."""
    return name if _is_name_or_literal(name) else f"Q({json.dumps(name, ensure_ascii=False)})"


def format_quoting_hint(formula: str, column_names: Iterable[object]) -> str:
    """Return advice to use Q("...") if `formula` has a column name that is not an identifier."""
    text = re.sub(STRING_PATTERN, "", formula)
    for name in sorted(map(str, column_names), key=len, reverse=True):
        needs_quoting = name.strip() and name in text and not _is_name_or_literal(name)
        if needs_quoting and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text):
            return f" Write the column {name} as {format_name(name)}."
    return ""


def format_function_hint(name: str) -> str:
    """Return what to write instead of the undefined function `name`, if that is known."""
    if name in _FUNCTION_HINTS:
        return f" {_FUNCTION_HINTS[name]}"
    # Other NumPy functions, such as np.poly, differ from R's functions of the same name.
    return f" Write np.{name}." if isinstance(getattr(np, name, None), np.ufunc) else ""


def _is_name_or_literal(text: str) -> bool:
    if text.isascii() and text.isidentifier():
        return not keyword.iskeyword(text)
    try:
        node = ast.parse(text, mode="eval").body
    except SyntaxError:
        return False
    return isinstance(node, ast.Constant) or get_name(node) == text  # Python normalizes Unicode


def _validate_operators(terms: str) -> None:
    """Reject arithmetic that patsy reduces to a single term, such as ``x**2`` and ``x*x``."""
    parts = [part.strip() for part in split_top_level(terms, r"\*\*|[-+*/:^]")] + ["", ""]
    for i in range(0, len(parts) - 2, 2):
        operand, operator, following = parts[i : i + 3]
        is_product = operator == ":" or (
            operator == "*" and ":" not in parts[max(i - 1, 0) : i + 4]
        )
        is_group = operand.startswith("(") and operand.endswith(")")
        if is_group:
            _validate_operators(operand[1:-1])
        if operator in ("**", "^") and is_group and len(parse_terms(f"0 + {operand}")) > 1:
            if operator == "^":
                raise ValueError(f"Write the interactions as {operand}**{following}, not with ^.")
        elif operator == "**" or (is_product and operand == following):
            exponent = following if operator == "**" else "2"
            raise ValueError(
                f"In a formula, {operator} forms interactions, so {operand}{operator}{following} "
                f"is just {operand}. Write a power as I({operand}**{exponent})."
            )


def _is_groupable(summand: str) -> bool:
    """Return whether parentheses preserve its meaning: it has no intercept and no subtraction."""
    return summand.strip() not in ("", "0", "1") and len(split_top_level(summand, "-")) == 1


def split_top_level(text: str, separator: str) -> list[str]:
    """Split at a regular expression outside brackets and strings, and keep the separators."""
    parts = []
    depth = start = 0
    for match in re.finditer(rf"{STRING_PATTERN}|[(\[{{}}\])]|({separator})", text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if match[1] and depth == 0:
            parts += [text[start : match.start()], match[1]]
            start = match.end()
    return [*parts, text[start:]]
