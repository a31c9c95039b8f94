"""The panels, curves and legends from which plots are built."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.arrays import find_runs
from survquant.core.typing import Array

PRIMARY_COLOR = "#1f5c99"
ACCENT_COLOR = "#c8551b"
GRAY = "#777777"
MAX_LEGEND_ENTRIES = 10  # the length of matplotlib's color cycle
_MAX_PANELS = 36


class Style(NamedTuple):
    """The color and legend label of a curve."""

    color: Any = PRIMARY_COLOR
    label: str = "Estimate"


_DEFAULT_STYLE = Style()


def escape_label(text: object) -> str:
    """Escape users' text, which matplotlib could parse as math or omit from a legend."""
    text = str(text).replace("$", r"\$")
    return "\u200b" + text if text.startswith("_") else text


def create_panels(count: int = 1, ax: Axes | None = None) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` panels, or the user's `ax` if there is one panel."""
    if ax is not None:
        if count != 1:
            raise ValueError(f"ax holds one panel and this plot has {count}. Select one term.")
        figure: Any = ax.get_figure(root=True)
        return figure, [ax]
    if not 0 < count <= _MAX_PANELS:
        raise ValueError(f"A plot holds 1 to {_MAX_PANELS} panels, not {count}. Select the terms.")
    column_count = count if count < 4 else 2 if count == 4 else 3 if count < 13 else 4
    row_count = math.ceil(count / column_count)
    size = (6.0, 4.2) if count == 1 else (3.3 * column_count, 2.6 * row_count + 0.5)
    figure = plt.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(row_count, column_count, i + 1) for i in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def draw_curve(
    ax: Axes,
    x: Array,
    value: Array,
    interval: Array | None = None,
    band: Array | None = None,
    *,
    alpha: float = 0.05,
    style: Style = _DEFAULT_STYLE,
) -> None:
    """Draw a curve with its pointwise interval and uniform band, each (points, 2)."""
    for limits, opacity, kind in ((band, 0.13, "uniform band"), (interval, 0.25, "interval")):
        if limits is not None:
            label = f"{100 * (1 - alpha):g}% {kind}"
            ax.fill_between(x, *limits.T, color=style.color, alpha=opacity, lw=0, label=label)
    is_finite = np.r_[False, np.isfinite(value), False]
    is_isolated = is_finite[1:-1] & ~is_finite[:-2] & ~is_finite[2:]  # a line does not show these
    ax.plot(x, value, marker="o", markersize=4, markevery=list(is_isolated), **style._asdict())
    if interval is not None:
        ax.vlines(x[is_isolated], *interval[is_isolated].T, color=style.color)


def shade_unidentified(ax: Axes, x: Array, is_unidentified: Array) -> None:
    """Shade the ranges of `x` in which there is no estimate."""
    edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
    for start, stop in find_runs(is_unidentified):
        ax.axvspan(edges[start], edges[stop], color=GRAY, alpha=0.18, lw=0, label="Not identified")


def draw_null_line(ax: Axes, value: float = 0) -> None:
    """Draw a line at the `value` of no effect, unless it would more than double the axis range."""
    low, high = ax.get_ylim()
    if low - (high - low) < value < high + (high - low):
        ax.axhline(value, color=GRAY, linewidth=0.8, zorder=0)


def create_level_styles(levels: Array) -> list[Style]:
    """Return a style for each level: the default for one, and a color scale for several."""
    if len(levels) == 1:
        return [_DEFAULT_STYLE]
    colors = plt.get_cmap("viridis")(np.linspace(0, 0.8, len(levels)))
    return [Style(color, f"q = {q:g}") for color, q in zip(colors, levels, strict=True)]


def add_legend(axes: Sequence[Axes], *, below: bool = False) -> None:
    """Add one legend: inside a single panel unless `below` is set, and under several."""
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, labels = ax.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    options: dict[str, Any] = {"frameon": False, "fontsize": "small"}
    if len(axes) == 1 and not below:
        axes[0].legend(entries.values(), list(entries), **options)
    else:
        figure: Any = axes[0].figure
        options |= {"loc": "outside lower center", "ncols": 5 if len(axes) > 1 else 3}
        figure.legend(entries.values(), list(entries), **options)
