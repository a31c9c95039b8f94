"""A summary that prints as text, HTML, LaTeX or CSV, in which users' text stays text."""

import html
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import pandas as pd

from survquant.reporting.escaping import escape_html, escape_latex, format_csv

_WIDTH = 78  # as in statsmodels
_HALF_WIDTH = _WIDTH // 2 - 1


@dataclass(repr=False, eq=False)
class Summary:
    """The header fields of a fit, its tables and its notes.

    Attributes
    ----------
    title : str
    left, right : dict
        The two columns of the header, as label: text.
    tables : list of DataFrame
        Tables of text, with row labels in the index.
    notes : list of str
    """

    title: str
    left: dict[str, str]
    right: dict[str, str]
    tables: Sequence[pd.DataFrame]
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Return plain text, at most 78 columns wide."""
        lines = [line.center(_WIDTH) for line in textwrap.wrap(self.title, _WIDTH)] + ["=" * _WIDTH]
        for left, right in zip_longest(_iter_field_lines(self.left), _iter_field_lines(self.right)):
            lines.append(f"{left or '':{_HALF_WIDTH}}  {right or ''}")
        for table in self.tables:
            lines += _iter_table_lines(table)
        lines.append("=" * _WIDTH)
        for note in self.notes:
            lines += textwrap.wrap(note, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        return "\n".join(line.rstrip() for line in lines)

    def as_html(self) -> str:
        """Return HTML tables."""
        parts = []
        for table_index, rows in enumerate(self._list_cells()):
            parts.append('<table class="simpletable">')
            if not table_index:
                parts.append(f"<caption>{html.escape(self.title)}</caption>")
            for i, row in enumerate(rows):
                headers = (0, 2) if not table_index else (0,) if i else range(len(row))
                tags = ["th" if j in headers else "td" for j in range(len(row))]
                pairs = zip(tags, row, strict=True)
                cells = (f"<{tag}>{escape_html(cell)}</{tag}>" for tag, cell in pairs)
                parts.append(f"<tr>{''.join(cells)}</tr>")
            parts.append("</table>")
        return "\n".join(parts + [f"<p>{escape_html(note)}</p>" for note in self.notes])

    def as_latex(self) -> str:
        """Return LaTeX tables, for a document that loads the booktabs package."""
        parts = [r"\begin{center}", rf"\textbf{{{escape_latex(self.title)}}}", ""]
        for table_index, rows in enumerate(self._list_cells()):
            layout = "l" + "r" * (len(rows[0]) - 1) if table_index else "lrlr"
            body = [" & ".join(map(escape_latex, row)) + r" \\" for row in rows]
            if table_index:
                body.insert(1, r"\midrule")
            parts += [rf"\begin{{tabular}}{{{layout}}}", r"\toprule", *body]
            parts += [r"\bottomrule", r"\end{tabular}", ""]
        notes = (escape_latex(note) + "\n" for note in self.notes)
        return "\n".join([*parts, r"\end{center}", *notes])

    def as_csv(self) -> str:
        """Return CSV. Text that a spreadsheet would evaluate gets a leading apostrophe."""
        rows = [[self.title], *(row for grid in self._list_cells() for row in grid)]
        rows += [[note] for note in self.notes]
        return format_csv(rows)

    def _list_cells(self) -> list[list[list[str]]]:
        pairs = zip_longest(self.left.items(), self.right.items(), fillvalue=("", ""))
        return [[[*left, *right] for left, right in pairs], *map(_list_table_cells, self.tables)]

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _list_table_cells(table: pd.DataFrame) -> list[list[str]]:
    rows = [[table.index.name or "", *table.columns], *table.itertuples(name=None)]
    return [[str(cell) for cell in row] for row in rows]


def _iter_field_lines(fields: dict[str, str]) -> Iterator[str]:
    for label, text in fields.items():
        if len(label) + len(text) + 2 <= _HALF_WIDTH:
            yield f"{label}:{text:>{_HALF_WIDTH - len(label) - 1}}"
        else:
            yield f"{label}:"
            yield from (line.rjust(_HALF_WIDTH) for line in textwrap.wrap(text, _HALF_WIDTH - 2))


def _iter_table_lines(table: pd.DataFrame) -> Iterator[str]:
    """Yield a table as text, split into panels if too wide. A long label gets its own line."""
    rows = _list_table_cells(table)
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    cell_width = max(widths, default=0) + 2
    columns_per_panel = max(1, (_WIDTH - min(label_width, 18)) // cell_width)
    panel_count = math.ceil(len(widths) / columns_per_panel)
    if sum(widths) + 2 * len(widths) <= _WIDTH - min(label_width, 12):
        panel_count = 1
    columns_per_panel = math.ceil(len(widths) / max(panel_count, 1))
    for start in range(0, len(widths), max(columns_per_panel, 1)):
        sizes = [width + 2 for width in widths[start : start + columns_per_panel]]
        padding = max(0, _WIDTH - label_width - sum(sizes)) // len(sizes)
        sizes = [size + min(padding, max(0, 11 - size), 4) for size in sizes]
        margin = _WIDTH - sum(sizes) if panel_count == 1 else min(label_width, _WIDTH - sum(sizes))
        yield "=" * _WIDTH
        for i, (label, *cells) in enumerate(rows):
            if len(label) > margin:
                yield from textwrap.wrap(label, _WIDTH)
                label = ""
            aligned = zip(cells[start:], sizes, strict=False)
            yield label.ljust(margin) + "".join(text.rjust(size) for text, size in aligned)
            if not i:
                yield "-" * _WIDTH
