"""The grids and the local fits that `LocalQuantileResults.plot` draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from survquant.core.arrays import rearrange_quantiles
from survquant.core.typing import Array, TermNames
from survquant.data.sample import Sample
from survquant.data.terms import find_term_indices
from survquant.estimators.local.fit import LocalFit
from survquant.estimators.local.points import stack_values
from survquant.inference.multipliers import BootstrapConfig
from survquant.reporting.local_plots import Curves, PlotData, plot_contours, plot_curves
from survquant.smoothing.grids import build_grid, build_reference_point

# Choices of presentation.
_CURVE_POINT_COUNT = 100
_CONTOUR_POINT_COUNT = 30
_MAX_PLOTTED_ROWS = 2000
_MAX_LEVELS_WITH_BANDS = 6


def plot_local_fit(
    fit: LocalFit,
    sample: Sample,
    config: BootstrapConfig | None,
    terms: TermNames | None,
    *,
    at: Mapping[str, Any] | None,
    alpha: float,
    ax: Axes | None,
) -> Figure:
    """Plot `fit` over the user's `sample`. `LocalQuantileResults.plot` documents the options."""
    covariates = fit.covariates
    if not covariates.names:
        raise ValueError("A curve needs a continuous covariate. Use additive().plot().")
    variables = find_term_indices(covariates.names if terms is None else terms, covariates.names)
    reference, texts = build_reference_point(covariates, dict(at or {}))
    rows = np.sort(covariates.order[:: 1 + sample.nobs // _MAX_PLOTTED_ROWS])
    columns = {
        covariates.names[j]: sample.exog[rows, covariates.continuous_columns[j]] for j in variables
    }
    if len(variables) <= 2:
        texts = {name: text for name, text in texts.items() if name not in columns}
    data = PlotData(
        endog_name=sample.endog_name,
        side=sample.info.side,
        levels=fit.levels,
        fixed_values=texts,
        endog=sample.endog[rows],
        is_observed=sample.status[rows],
        covariates=columns,
    )
    if len(variables) != 2:
        curves = [_compute_curves(fit, config, reference, j) for j in variables]
        return plot_curves(data, curves, alpha, ax)
    points, (x, y) = build_grid(covariates, reference, variables, _CONTOUR_POINT_COUNT)
    quantiles = rearrange_quantiles(stack_values(fit.fit_points(points)))
    return plot_contours(data, x, y, quantiles.T, ax)


def _compute_curves(
    fit: LocalFit, config: BootstrapConfig | None, reference: Array, variable: int
) -> Curves:
    points, (x,) = build_grid(fit.covariates, reference, [variable], _CURVE_POINT_COUNT)
    point_fits = fit.fit_points(points)
    estimates = [
        fits.compute_estimate(np.arange(len(x)), config)
        for fits in point_fits
        if len(point_fits) <= _MAX_LEVELS_WITH_BANDS
    ]
    return Curves(x, rearrange_quantiles(stack_values(point_fits)).T, estimates)
