"""The points at which summaries and plots evaluate a fit."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from survquant.core.text import format_list
from survquant.core.typing import Array
from survquant.data.terms import find_term_indices
from survquant.smoothing.covariates import LocalCovariates

# Choices of presentation.
_TYPICAL_QUANTILES = (0.1, 0.5, 0.9)
_MAX_TYPICAL_CATEGORIES = 10
_GRID_END_QUANTILES = (0.005, 0.995)
_LABEL_DECIMALS = 12  # removes the rounding error of standardizing a zero


def build_reference_point(
    covariates: LocalCovariates, at: Mapping[str, Any]
) -> tuple[Array, dict[str, str]]:
    """Return the point of medians and modes, overridden by `at`, and each term's value as text."""
    if at:
        names = covariates.names + [factor.name for factor in covariates.factors]
        find_term_indices(list(at), names)
    point = np.zeros(len(covariates.variable_names))
    texts = {}
    for j, name in enumerate(covariates.names):
        value = float(at.get(name, covariates.median[j]))
        point[j] = (value - covariates.median[j]) / covariates.scale[j]
        texts[name] = f"{value:.4g}"
    codes = covariates.compute_category_codes(covariates.points)
    for j, factor in enumerate(covariates.factors):
        label = at.get(factor.name, factor.labels[np.bincount(codes[:, j]).argmax()])
        if label not in factor.labels:
            raise ValueError(
                f"{factor.name} has the categories {format_list(factor.labels, 12)}; got {label!r}."
            )
        _set_category(point, covariates.get_dummy_indices(j), factor.labels.index(label))
        texts[factor.name] = format_list([label])
    return point, texts


def _set_category(point: Array, dummy_indices: Array, code: int) -> None:
    point[dummy_indices] = np.arange(1, len(dummy_indices) + 1) == code


def build_typical_points(covariates: LocalCovariates) -> tuple[Array, list[str]]:
    """Return labeled points: quantiles of the first covariate by categories of the first factor."""
    reference, _ = build_reference_point(covariates, {})
    values = np.zeros(1)
    if covariates.names:
        values = np.unique(np.quantile(covariates.points[:, 0], _TYPICAL_QUANTILES))
    category_count = len(covariates.factors[0].labels) if covariates.factors else 1
    points = []
    labels = []
    for code, value in product(range(min(category_count, _MAX_TYPICAL_CATEGORIES)), values):
        point = reference.copy()
        texts = []
        if covariates.names:
            point[0] = value
            raw_value = value * covariates.scale[0] + covariates.median[0]
            texts.append(f"{covariates.names[0]} = {raw_value:.4g}")
        for factor in covariates.factors[:1]:
            _set_category(point, covariates.get_dummy_indices(0), code)
            texts.append(f"{factor.name} = {format_list([factor.labels[code]])}")
        points.append(point)
        labels.append(", ".join(texts) or "All rows")
    return np.array(points), labels


def label_points(covariates: LocalCovariates, points: Array) -> list[str]:
    """Return each point's values of the terms that differ among `points`, or else of all terms."""
    values = points[:, : covariates.continuous_count] * covariates.scale + covariates.median
    texts = [
        [f"{name} = {value:.4g}" for value in column.round(_LABEL_DECIMALS) + 0.0]
        for name, column in zip(covariates.names, values.T, strict=True)
    ]
    codes = covariates.compute_category_codes(points)
    for factor, column in zip(covariates.factors, codes.T, strict=True):
        texts.append([f"{factor.name} = {format_list([factor.labels[code]])}" for code in column])
    texts = [column for column in texts if len(set(column)) > 1] or texts
    return [", ".join(column[i] for column in texts) or "All rows" for i in range(len(points))]


def build_grid(
    covariates: LocalCovariates, reference: Array, axes: Sequence[int], count: int
) -> tuple[Array, list[Array]]:
    """Return a grid through `reference`, first axis fastest, and its ticks in the data's units."""
    ticks = []
    for j in axes:
        low, high = np.quantile(covariates.points[:, j], _GRID_END_QUANTILES, method="nearest")
        distinct = np.unique(covariates.points[:, j].clip(low, high))
        is_discrete = 3 <= len(distinct) <= count
        ticks.append(distinct if is_discrete else np.linspace(low, high, count))
    coordinates = np.reshape(np.meshgrid(*ticks), (len(axes), -1)).T
    points = np.tile(reference, (len(coordinates), 1))
    points[:, axes] = coordinates
    pairs = zip(axes, ticks, strict=True)
    return points, [values * covariates.scale[j] + covariates.median[j] for j, values in pairs]
