"""Tables and plots of additive components."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.typing import Array
from survquant.data.transform import Transform
from survquant.inference.bands import compute_band, run_supremum_test
from survquant.inference.estimate import Estimate
from survquant.reporting.axes import (
    GRAY,
    Style,
    add_legend,
    create_level_styles,
    create_panels,
    draw_curve,
    draw_null_line,
    escape_label,
    shade_unidentified,
)
from survquant.reporting.tables import format_number

COMPONENT_NOTE = (
    "Components have mean zero over the sample. P>sup is for the hypothesis that a component is "
    "zero at every point."
)
RATIO_COMPONENT_NOTE = (
    "Components have a geometric mean of one over the sample. P>sup is for the hypothesis that a "
    "component is one at every point."
)
_MAX_RUG_MARKS = 500


class ComponentPanel(NamedTuple):
    """One covariate's component at each level."""

    name: str
    labels: list[Any] | None  # a factor's categories
    values: Array  # the covariate in the sample, for the rug
    grid: Array
    estimates: list[Estimate]


def describe_component(estimate: Estimate, transform: Transform) -> dict[str, str]:
    """Return a component's row in a summary."""
    values, errors = map(pd.Series, transform.invert_estimates(estimate.value, estimate.se))
    pvalue = run_supremum_test(estimate, "").pvalue if (estimate.se > 0).any() else np.nan
    return {
        "points": f"{values.count()}/{len(values)}",
        "lowest": format_number(values.min()),
        "highest": format_number(values.max()),
        "mean std err": format_number(errors.mean()),
        "P>sup": f"{pvalue:.3f}",
    }


def plot_components(
    panels: Sequence[ComponentPanel], levels: Array, endog_name: str, alpha: float, ax: Axes | None
) -> Figure:
    """Plot a panel for each covariate, with a curve or a set of points for each level."""
    figure, axes = create_panels(len(panels), ax)
    for panel_axes, panel in zip(axes, panels, strict=True):
        draw = _draw_continuous if panel.labels is None else _draw_categories
        draw(panel_axes, panel, create_level_styles(levels), alpha)
        draw_null_line(panel_axes)
        panel_axes.set_xlabel(escape_label(panel.name))
    if ax is None:  # a common scale makes the components comparable
        lower, upper = np.array([panel_axes.get_ylim() for panel_axes in axes]).T
        for panel_axes in axes:
            panel_axes.set_ylim(lower.min(), upper.max())
    axes[0].set_ylabel(escape_label(f"Effect on {endog_name}"))
    add_legend(axes)
    return figure


def _draw_continuous(ax: Axes, panel: ComponentPanel, styles: list[Style], alpha: float) -> None:
    order = np.argsort(panel.grid)
    x = panel.grid[order]
    for unsorted, style in zip(panel.estimates, styles, strict=True):
        estimate = unsorted[order]
        interval = estimate.compute_interval(alpha)
        band = compute_band(estimate, alpha) if len(styles) == 1 else None
        draw_curve(ax, x, estimate.value, interval, band, alpha=alpha, style=style)
        if len(styles) == 1:
            shade_unidentified(ax, x, np.isnan(estimate.value))
    values = panel.values[(x[0] <= panel.values) & (panel.values <= x[-1])]
    rug = np.unique(values[:: 1 + len(values) // _MAX_RUG_MARKS])
    ax.vlines(rug, 0, 0.03, color=GRAY, linewidth=0.5, transform=ax.get_xaxis_transform())
    ax.margins(x=0, y=0.08)


def _draw_categories(ax: Axes, panel: ComponentPanel, styles: list[Style], alpha: float) -> None:
    offsets = 0.4 * (np.arange(len(styles)) - (len(styles) - 1) / 2) / len(styles)
    for estimate, style, offset in zip(panel.estimates, styles, offsets, strict=True):
        x = panel.grid + offset
        ax.vlines(x, *estimate.compute_interval(alpha).T, color=style.color)
        label = style.label if len(styles) > 1 else None
        ax.plot(x, estimate.value, "o", color=style.color, label=label)
    ax.set_xticks(panel.grid, [escape_label(label) for label in panel.labels or ()])
    ax.set_xlim(-0.5, len(panel.grid) - 0.5)
