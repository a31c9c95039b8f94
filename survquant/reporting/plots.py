"""Plots of coefficients, survival curves and test statistics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.typing import Array
from survquant.data.transform import IDENTITY, Transform
from survquant.inference.bands import compute_band
from survquant.inference.estimate import Estimate
from survquant.reporting.axes import (
    ACCENT_COLOR,
    GRAY,
    MAX_LEGEND_ENTRIES,
    PRIMARY_COLOR,
    add_legend,
    create_panels,
    draw_curve,
    draw_null_line,
    escape_label,
    shade_unidentified,
)
from survquant.reporting.tables import format_power


class SurvivalBand(NamedTuple):
    """The pointwise intervals of some survival curves."""

    times: Array
    intervals: Array  # (curves, times, 2)
    alpha: float


def plot_coefficients(
    names: Sequence[str],
    value: Array,
    interval: Array,
    label: str,
    ax: Axes | None,
    transform: Transform = IDENTITY,
) -> Figure:
    """Plot one row for each coefficient, with its interval, after inverting `transform`."""
    value, interval, null_value = map(transform.invert, (value, interval, np.zeros(1)))
    figure, (panel,) = create_panels(1, ax)
    rows = np.arange(len(names))
    if ax is None:
        figure.set_figheight(min(1.2 + 0.32 * len(names), 30))
    panel.axvline(null_value[0], color=GRAY, linewidth=0.8)
    panel.hlines(rows, *interval.T, color=PRIMARY_COLOR)
    panel.plot(value, rows, "o", color=PRIMARY_COLOR)
    for row in rows[np.isnan(value)]:
        panel.text(null_value[0], row, " not identified", color=GRAY, va="center", fontsize="small")
    panel.set_yticks(rows, [escape_label(name) for name in names])
    panel.set(xlabel=escape_label(label), ylim=(len(names) - 0.5, -0.5))
    return figure


def plot_coefficient_curves(
    levels: Array,
    curves: Mapping[str, Estimate],
    label: str,
    *,
    naive_curves: Array | None,
    alpha: float,
    transform: Transform,
    ax: Axes | None,
) -> Figure:
    """Plot each curve against the level, with its row of `naive_curves` if those are given."""
    figure, axes = create_panels(len(curves), ax)
    for j, (panel, (name, curve)) in enumerate(zip(axes, curves.items(), strict=True)):
        arrays = curve.value, curve.compute_interval(alpha), compute_band(curve, alpha)
        draw_curve(panel, levels, *map(transform.invert, arrays), alpha=alpha)
        if naive_curves is not None:
            naive_curve = transform.invert(naive_curves[j])
            panel.plot(levels, naive_curve, "--", c=ACCENT_COLOR, label="Ignoring censoring")
        shade_unidentified(panel, levels, np.isnan(curve.value))
        draw_null_line(panel, transform.invert(np.zeros(1))[0])
        panel.set_title(escape_label(name), fontsize="medium")
        panel.set_xlabel("Quantile level")
        panel.margins(x=0)
    axes[0].set_ylabel(format_power(transform, label))
    add_legend(axes)
    return figure


def plot_curvature_tests(
    levels: Array, curves: Mapping[str, Estimate], alpha: float, ax: Axes | None
) -> Figure:
    """Plot each curve's z statistics against the level, in their uniform band under the null."""
    figure, axes = create_panels(len(curves), ax)
    label = f"{100 * (1 - alpha):g}% band if the model holds"
    x = levels if len(levels) > 1 else levels + np.array([-0.02, 0.02])
    for panel, (name, curve) in zip(axes, curves.items(), strict=True):
        critical = (compute_band(curve, alpha)[:, 1] - curve.value) / curve.se
        is_outside = np.abs(curve.tvalues) > critical
        panel.fill_between(x, -critical, critical, color=GRAY, alpha=0.18, lw=0, label=label)
        panel.axhline(0, color=GRAY, linewidth=0.8)
        panel.plot(levels, curve.tvalues, "o-", color=PRIMARY_COLOR, markersize=3)
        panel.plot(levels[is_outside], curve.tvalues[is_outside], "o", color=ACCENT_COLOR, ms=5)
        panel.set_title(escape_label(name), fontsize="medium")
        panel.set_xlabel("Quantile level")
    axes[0].set_ylabel("Curvature in residuals (z)")
    add_legend(axes)
    return figure


def plot_survival(
    times: Array,
    survival: Array,
    labels: Sequence[object],
    endog_name: str,
    ax: Axes | None,
    cause: str | None = None,
    *,
    band: SurvivalBand | None = None,
) -> Figure:
    """Plot one survival curve for each row of `times` and `survival`, which are broadcast.

    With the label of a `cause`, plot the cumulative incidence, which is one minus `survival`.
    """
    figure, (panel,) = create_panels(1, ax)
    lines = []
    for x, y, label in zip(*np.broadcast_arrays(times, survival), labels, strict=True):
        lines += panel.plot(x, y if cause is None else 1 - y, label=escape_label(label))
    if band is not None and lines:
        opacity = 0.2 / len(lines) ** 0.4  # overlapping bands must not obscure the curves
        for line, interval in zip(lines, band.intervals, strict=True):
            limits = interval.T if cause is None else 1 - interval.T
            panel.fill_between(band.times, *limits, color=line.get_color(), alpha=opacity, lw=0)
        label = f"{100 * (1 - band.alpha):g}% pointwise interval"
        panel.fill_between([], [], color=GRAY, alpha=0.25, lw=0, label=label)
    panel.set(xlabel=escape_label(endog_name), ylabel="Survival probability", ylim=(0, 1.02))
    if cause is not None:
        panel.set_ylabel(escape_label(f"Cumulative incidence of cause {cause}"))
    if len(labels) <= MAX_LEGEND_ENTRIES:
        add_legend([panel])
    return figure
