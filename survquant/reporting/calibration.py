"""Plots of the fraction of the outcomes that lie below their predicted quantile."""

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from statsmodels.stats.proportion import proportion_confint

from survquant.core.typing import Array
from survquant.reporting.axes import GRAY, PRIMARY_COLOR, add_legend, create_panels, escape_label


def plot_level_calibration(
    levels: Array, calibrations: Array, alpha: float, ax: Axes | None
) -> Figure:
    """Plot each level's (fraction, effective row count) against the level."""
    figure, (panel,) = create_panels(1, ax)
    _draw_fractions(panel, levels, calibrations, alpha)
    panel.axline((levels[0], levels[0]), slope=1, color=GRAY, linestyle="--", label="Calibrated")
    panel.set_xlabel("Quantile level")
    add_legend([panel], below=ax is None)
    return figure


def plot_group_calibration(
    medians: Array, calibrations: Array, level: float, name: str, alpha: float, ax: Axes | None
) -> Figure:
    """Plot each group's (fraction, effective row count) against its median prediction."""
    figure, (panel,) = create_panels(1, ax)
    _draw_fractions(panel, medians, calibrations, alpha)
    panel.axhline(level, color=GRAY, linestyle="--", label="Calibrated")
    panel.set_xlabel(f"Predicted {level:g} quantile of {escape_label(name)}")
    add_legend([panel], below=ax is None)
    return figure


def _draw_fractions(panel: Axes, x: Array, calibrations: Array, alpha: float) -> None:
    is_known = ~np.isnan(calibrations[:, 0])
    fractions, counts = calibrations[is_known].T
    interval = proportion_confint(fractions * counts, counts, alpha, method="wilson")
    label = f"{100 * (1 - alpha):g}% interval"
    panel.vlines(x[is_known], *interval, color=PRIMARY_COLOR, label=label)
    panel.plot(x[is_known], fractions, "o", color=PRIMARY_COLOR)
    panel.set_ylabel("Fraction of outcomes below the prediction")
