"""A table of several results, and its text, HTML, LaTeX and CSV."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from survquant.reporting.escaping import (
    escape_html,
    escape_latex,
    format_csv,
    replace_control_characters,
)

type Rows = list[list[str]]  # each row is a label followed by one cell for each column

# Heuristic widths in characters. Longer footer cells and notes are wrapped in text and LaTeX.
_FOOTER_CELL_WIDTH = 14
_MIN_NOTE_WIDTH = 50
_NUMBER_PATTERN = re.compile(r"(\(?)(-?\d[\d.]*)(?:e([-+]\d+))?(\)?)(\**)")


@dataclass(repr=False, eq=False)
class Table:
    """Several results side by side, from `make_table`. It prints as text, and as HTML in notebooks.

    Attributes
    ----------
    header, body, footer : list of list of str
        The rows, each a label followed by one cell for each column. They may be edited.
    notes : list of str
    """

    header: Rows
    body: Rows
    footer: Rows
    notes: list[str]

    def as_text(self) -> str:
        """Return plain text."""
        sections = [
            [list(map(replace_control_characters, row)) for row in section]
            for section in (self.header, _align_numbers(self.body), _wrap_cells(self.footer))
        ]
        widths = _measure_columns([row for section in sections for row in section])
        width = sum(widths) + 2 * (len(widths) - 1)
        lines = []
        for rule, section in zip("=--", sections, strict=True):
            lines += [rule * width] if section else []
            for label, *cells in section:
                centered = map("{:^{}}".format, cells, widths[1:], strict=True)
                lines.append("  ".join([label.ljust(widths[0]), *centered]).rstrip())
        return "\n".join([*lines, "=" * width, *self._iter_note_lines()])

    def as_html(self) -> str:
        """Return an HTML table, followed by a paragraph for each note."""
        parts = ['<table class="simpletable" style="border-collapse: collapse">']
        for tag, rows in (("thead", self.header), ("tbody", self.body), ("tfoot", self.footer)):
            cell_tag = "th" if tag == "thead" else "td"
            parts.append(f'<{tag} style="border-top: 1px solid; border-bottom: 1px solid">')
            for label, *cells in rows:
                parts.append(f'<tr><th style="text-align: left">{escape_html(label)}</th>')
                parts += [
                    f'<{cell_tag} style="text-align: center">{escape_html(cell)}</{cell_tag}>'
                    for cell in cells
                ]
                parts.append("</tr>")
            parts.append(f"</{tag}>")
        notes = (f"<p>{escape_html(note)}</p>" for note in self.notes)
        return "\n".join([*parts, "</table>", *notes])

    def as_latex(self) -> str:
        """Return a tabular environment, for a document that loads the booktabs package."""
        column_count = len(self.header[0])
        lines = [rf"\begin{{tabular}}{{l{'c' * (column_count - 1)}}}"]
        for rule, rows, format_cell in (
            (r"\toprule", self.header, escape_latex),
            (r"\midrule", self.body, _format_latex_number),
            (r"\midrule", _wrap_cells(self.footer), escape_latex),
        ):
            lines += [rule] if rows else []
            for label, *cells in rows:
                lines.append(" & ".join([escape_latex(label), *map(format_cell, cells)]) + r" \\")
        lines.append(r"\bottomrule")
        lines += [
            rf"\multicolumn{{{column_count}}}{{l}}{{\footnotesize {escape_latex(line)}}} \\"
            for line in self._iter_note_lines()
        ]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def as_csv(self) -> str:
        """Return CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
        padding = [""] * (len(self.header[0]) - 1)
        notes = [[note, *padding] for note in self.notes]
        return format_csv([*self.header, *self.body, *self.footer, *notes])

    def _iter_note_lines(self) -> Iterator[str]:
        widths = _measure_columns([*self.header, *self.body, *_wrap_cells(self.footer)])
        width = max(sum(widths) + 2 * (len(widths) - 1), _MIN_NOTE_WIDTH)
        for note in self.notes:
            # No-break spaces keep each "** p < 0.01" on one line.
            joined = re.sub(r"(\*+) p < ", "\\1\xa0p\xa0<\xa0", note)
            lines = textwrap.wrap(joined, width, break_on_hyphens=False)
            yield from (line.replace("\xa0", " ") for line in lines)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _measure_columns(rows: Rows) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _wrap_cells(rows: Rows) -> Rows:
    """Continue long cells in further rows."""
    wrapper = textwrap.TextWrapper(
        _FOOTER_CELL_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    wrapped: Rows = []
    for label, *cells in rows:
        wrapped += map(list, zip_longest([label], *map(wrapper.wrap, cells), fillvalue=""))
    return wrapped


def _align_numbers(rows: Rows) -> Rows:
    """Pad the numbers of each column to one width, with their decimal points aligned."""
    labels, *columns = map(list, zip(*rows, strict=True))
    for column in columns:
        parts = {
            index: re.split(r"(?<=\d)(?!\d)", cell, maxsplit=1)
            for index, cell in enumerate(column)
            if _NUMBER_PATTERN.fullmatch(cell)
        }
        widths = _measure_columns(list(parts.values()))
        for index, (integer, remainder) in parts.items():
            column[index] = integer.rjust(widths[0]) + remainder.ljust(widths[1])
    return list(map(list, zip(labels, *columns, strict=True)))


def _format_latex_number(cell: str) -> str:
    """Typeset a number or an interval in math mode, with superscript stars; escape other text."""
    if interval := re.fullmatch(r"\[(\S+), (\S+)\]", cell):
        return "{[}" + ", ".join(map(_format_latex_number, interval.groups())) + "{]}"
    if (match := _NUMBER_PATTERN.fullmatch(cell)) is None:
        return escape_latex(cell)
    opening, mantissa, exponent, closing, stars = match.groups()
    power = rf" \times 10^{{{int(exponent)}}}" if exponent else ""
    superscript = f"{{}}^{{{stars}}}" if stars else ""
    return f"${opening}{mantissa}{power}{closing}{superscript}$"
