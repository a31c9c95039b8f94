"""Plots of penalized fits. Coefficients are those of the standardized columns."""

from collections.abc import Sequence

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import LogLocator

from survquant.core.typing import Array
from survquant.estimators.linear.penalized.cross_validation import CrossValidation
from survquant.reporting.axes import (
    ACCENT_COLOR,
    GRAY,
    MAX_LEGEND_ENTRIES,
    PRIMARY_COLOR,
    Style,
    add_legend,
    create_panels,
    draw_curve,
    escape_label,
    shade_unidentified,
)
from survquant.reporting.plots import plot_coefficients

_AXIS_LABEL = "Effect of one standard deviation"
_MAX_COEFFICIENTS = 40


def plot_cross_validation(validation: CrossValidation, criterion: str, ax: Axes | None) -> Figure:
    """Plot the held-out score against alpha, with the selected column counts on top."""
    figure, (panel,) = create_panels(1, ax)
    alphas = validation.alphas
    panel.errorbar(
        alphas,
        validation.scores,
        validation.standard_errors,
        fmt="o-",
        label="With s.e. of difference from best",
        color=PRIMARY_COLOR,
        markersize=3,
        elinewidth=0.8,
    )
    _format_alpha_axis(panel, alphas[validation.best_index])
    panel.set_ylabel(f"Held-out {criterion}")
    ticks = slice(None, None, 1 + len(alphas) // 9)
    top_axis = panel.secondary_xaxis("top")
    top_axis.set_xticks(
        alphas[ticks], [f"{count:,}" for count in validation.selected_counts[ticks]]
    )
    top_axis.minorticks_off()
    top_axis.set_xlabel("Columns selected")
    add_legend([panel])
    return figure


def plot_regularization_path(
    alphas: Array, effects: Array, names: Sequence[str], *, alpha: float, q: float, ax: Axes | None
) -> Figure:
    """Plot (alphas, terms) `effects`, and mark the chosen `alpha`."""
    figure, (panel,) = create_panels(1, ax)
    _draw_effects(panel, alphas, effects, names, np.abs(effects[alphas == alpha][0]))
    _format_alpha_axis(panel, alpha)
    panel.set_title(f"q = {q:g}", fontsize="medium")
    _add_side_legend(panel)
    return figure


def plot_selected_curves(
    levels: Array, effects: Array, names: Sequence[str], is_reported: Array, ax: Axes | None
) -> Figure:
    """Plot (levels, terms) `effects` against the level."""
    figure, (panel,) = create_panels(1, ax)
    _draw_effects(panel, levels, effects, names, np.abs(np.nan_to_num(effects)).mean(axis=0))
    shade_unidentified(panel, levels, ~is_reported)
    panel.set_xlabel("Quantile level")
    _add_side_legend(panel)
    return figure


def plot_selected_coefficients(effects: Array, names: Sequence[str], ax: Axes | None) -> Figure:
    """Plot the largest of one level's `effects`."""
    order = np.argsort(-np.abs(np.nan_to_num(effects, nan=np.inf)), kind="stable")[
        :_MAX_COEFFICIENTS
    ]
    label = _AXIS_LABEL + f" (largest {len(order)} of {len(names)})" * (len(order) < len(names))
    interval = np.full((len(order), 2), np.nan)
    return plot_coefficients([names[j] for j in order], effects[order], interval, label, ax)


def _draw_effects(ax: Axes, x: Array, effects: Array, names: Sequence[str], sizes: Array) -> None:
    """Draw a curve for each term. Those of the largest `sizes` are labeled, and the others gray."""
    sizes = np.nan_to_num(sizes)
    order = np.argsort(-sizes, kind="stable")
    labeled = [j for j in order[:MAX_LEGEND_ENTRIES] if sizes[j]]
    if len(others := order[len(labeled) :]):
        lines = ax.plot(x, effects[:, others], color=GRAY, linewidth=0.5, alpha=0.5)
        lines[0].set_label(f"{len(others):,} more")
    for color_index, j in enumerate(labeled):
        draw_curve(ax, x, effects[:, j], style=Style(f"C{color_index}", escape_label(names[j])))
    ax.axhline(0, color=GRAY, linewidth=0.8, zorder=0)
    ax.set_ylabel(_AXIS_LABEL)


def _format_alpha_axis(ax: Axes, alpha: float) -> None:
    ax.axvline(alpha, color=ACCENT_COLOR, linestyle="--", label=f"alpha = {alpha:.3g}")
    ax.set(xscale="log", xlabel="Alpha")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(axis="x", which="minor", labelbottom=False)


def _add_side_legend(ax: Axes) -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
