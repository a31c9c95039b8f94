"""Plots of local fits: curves and contours over the data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import MaxNLocator

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.inference.bands import compute_band
from survquant.inference.estimate import Estimate
from survquant.reporting.axes import (
    ACCENT_COLOR,
    add_legend,
    create_level_styles,
    create_panels,
    draw_curve,
    escape_label,
    shade_unidentified,
)

_CONTOUR_COUNT = 10
_CONTOUR_RANGE = (0.01, 0.99)  # quantiles of the fitted values, so that outliers get no contours


class PlotData(NamedTuple):
    """The rows to draw, and the labels of a plot."""

    endog_name: str
    side: str
    levels: Array
    fixed_values: Mapping[str, str]  # of the terms that do not vary
    endog: Array
    is_observed: Array
    covariates: Mapping[str, Array]  # those that vary


class Curves(NamedTuple):
    """The fit along one covariate."""

    x: Array
    quantiles: Array  # (levels, points), rearranged
    estimates: Sequence[Estimate]  # each level's before rearrangement; empty to omit the bands


def plot_curves(data: PlotData, curves: Sequence[Curves], alpha: float, ax: Axes | None) -> Figure:
    """Plot one panel for each of ``data.covariates``."""
    figure, axes = create_panels(len(curves), ax)
    for panel, name, (x, quantiles, estimates) in zip(axes, data.covariates, curves, strict=True):
        marker = "^" if data.side == "right" else "v"
        _draw_rows(panel, data.covariates[name], data.endog, data.is_observed, marker)
        data_limits = panel.get_ylim()
        for k, style in enumerate(create_level_styles(data.levels)):
            interval = band = None
            if estimates:
                shift = quantiles[k] - estimates[k].value
                band = compute_band(estimates[k], alpha) + shift[:, None]
            if len(data.levels) == 1:
                interval = estimates[k].compute_interval(alpha)
                style = style._replace(label=f"q = {data.levels[0]:g}")
            draw_curve(panel, x, quantiles[k], interval, band, alpha=alpha, style=style)
        if len(data.levels) == 1:
            shade_unidentified(panel, x, np.isnan(quantiles[0]))
        panel.set(xlabel=escape_label(name), xlim=(x[0], x[-1]), ylim=data_limits)
    axes[0].set_ylabel(escape_label(data.endog_name))
    _add_title_and_legend(figure, axes, data, legend_below=ax is None)
    return figure


def plot_contours(data: PlotData, x: Array, y: Array, quantiles: Array, ax: Axes | None) -> Figure:
    """Plot one panel for each level of the (levels, len(y) * len(x)) `quantiles`."""
    figure, axes = create_panels(len(data.levels), ax)
    known = quantiles[~np.isnan(quantiles)]
    low, high = np.quantile(known if len(known) else [0], _CONTOUR_RANGE)
    contours = MaxNLocator(_CONTOUR_COUNT).tick_values(low, high)
    (x_name, x_values), (y_name, y_values) = data.covariates.items()
    for panel, level, values in zip(axes, data.levels, quantiles, strict=True):
        table = np.ma.masked_invalid(values.reshape(len(y), len(x)))
        filled = panel.contourf(x, y, table, contours, cmap="YlGnBu", alpha=0.75, extend="both")
        if np.isnan(values).any():
            panel.set_facecolor("0.85")
            panel.fill_between([], [], color="0.85", label="Not identified")
        _draw_rows(panel, x_values, y_values, data.is_observed, "o")
        panel.set(xlim=(x[0], x[-1]), ylim=(y[0], y[-1]))
        panel.set(xlabel=escape_label(x_name), ylabel=escape_label(y_name))
        if len(axes) > 1:
            panel.set_title(f"q = {level:g}", fontsize="medium")
    level_text = f" {data.levels[0]:g}" if len(axes) == 1 else ""
    label = escape_label(f"Quantile{level_text} of {data.endog_name}")
    figure.colorbar(filled, ax=axes, label=label)
    _add_title_and_legend(figure, axes, data, legend_below=ax is None)
    return figure


def _draw_rows(ax: Axes, x: Array, y: Array, is_observed: Array, censored_marker: str) -> None:
    style: dict[str, Any] = {"s": 14, "alpha": 0.55, "zorder": 1.5, "linewidths": 0.6}
    ax.scatter(x[is_observed], y[is_observed], c="0.35", marker=".", label="Observed", **style)
    if not is_observed.all():
        style |= {"facecolors": "none", "edgecolors": ACCENT_COLOR, "marker": censored_marker}
        ax.scatter(x[~is_observed], y[~is_observed], label="Censored", **style)


def _add_title_and_legend(
    figure: Figure, axes: Sequence[Axes], data: PlotData, *, legend_below: bool
) -> None:
    if text := format_list(f"{name} = {value}" for name, value in data.fixed_values.items()):
        set_title = axes[0].set_title if len(axes) == 1 else figure.suptitle
        set_title(escape_label(f"Held at {text}"), fontsize="small", wrap=True)
    add_legend(axes, below=legend_below)
