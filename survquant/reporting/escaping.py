"""Escaping of users' text for HTML, LaTeX and CSV."""

import csv
import html
import io
import re
from collections.abc import Iterable

_LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
}


def replace_control_characters(text: str) -> str:
    """Replace each control character, such as a line break or a tab, by a space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def escape_html(text: str) -> str:
    """Return HTML that displays `text`."""
    return html.escape(text).replace("$", "<span>$</span>")  # notebooks read $...$ as math


def escape_latex(text: str) -> str:
    """Return LaTeX that typesets `text`."""
    characters = replace_control_characters(text)
    escaped = "".join(_LATEX_ESCAPES.get(character, character) for character in characters)
    return re.sub("-(?=-)", "-{}", escaped)  # consecutive hyphens would form a dash


def format_csv(rows: Iterable[Iterable[str]]) -> str:
    """Return CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def _escape_formula(text: str) -> str:
    is_negative_number = re.fullmatch(r"-[\d.]*(e[-+]\d+)?\**\s*", text)
    return "'" + text if re.match(r"\s*[=+\-@]", text) and not is_negative_number else text
