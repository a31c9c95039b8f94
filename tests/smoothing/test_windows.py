"""Windows, k-d tree cells and weighted selection."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from survquant.smoothing.cells import assign_cells
from survquant.smoothing.selection import select_weighted
from survquant.smoothing.settings import WindowOptions, WindowSettings
from survquant.smoothing.windows import WindowRule


def build_rule(covariates, neighbor_count, kernel="epanechnikov", **fields):
    options = WindowOptions(degree=None, span=None, half_widths=None, kernel=kernel)
    return WindowRule(covariates, options, WindowSettings(), neighbor_count, **fields)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 60), st.floats(0.01, 0.99))
def test_selection_is_the_weighted_quantile(seed, count, fraction):
    rng = np.random.default_rng(seed)
    values = rng.integers(8, size=count).astype(float)
    weights = rng.exponential(size=count)
    order = np.argsort(values)
    target = fraction * weights.sum()
    expected = values[order][np.searchsorted(weights[order].cumsum(), target)]
    assert select_weighted(values, weights, count, target) == expected


@pytest.mark.parametrize(("kernel", "norm"), [("epanechnikov", 2), ("uniform", np.inf)])
def test_window_contains_its_neighbors_and_enough_usable_rows(kernel, norm, rng):
    covariates = rng.standard_normal((3, 300))
    centers = np.cumsum(rng.normal(0, 0.02, (600, 3)), axis=0)  # several blocks of windows
    is_usable = covariates[0] > 0
    rule = build_rule(covariates, 30, kernel, is_usable=is_usable, min_usable_count=12)
    distances = np.linalg.norm(covariates.T - centers[:, None], norm, axis=2)
    expected = np.maximum(np.sort(distances)[:, 29], np.sort(distances[:, is_usable])[:, 11])
    actual = rule.build_windows(centers).half_widths
    np.testing.assert_allclose(actual, np.tile(expected[:, None], 3), rtol=1e-8)


def test_window_is_widened_only_along_a_covariate_with_point_masses(rng):
    covariates = np.array([rng.uniform(0, 3, 5000), rng.integers(4, size=5000)])
    windows = build_rule(covariates, 100).build_windows(np.array([[1.5, 1.0]]))
    continuous_width, discrete_width = windows.half_widths[0]
    assert continuous_width < 0.2 and 1 < discrete_width < 2


def test_cells_have_the_requested_size_and_equal_points_share_one(rng):
    points = rng.standard_normal((2000, 2))
    sizes = np.bincount(assign_cells(points, 10))
    assert 5 <= sizes.min() <= sizes.max() <= 15
    cells = assign_cells(np.tile(points, (2, 1)), 1)
    assert cells.max() == 1999 and (cells[:2000] == cells[2000:]).all()


def test_each_point_is_inside_its_shared_window(rng):
    covariates = rng.lognormal(sigma=2, size=(2, 5000))
    windows, indices = build_rule(covariates, 500).cover_points(covariates.T, row_budget=50_000)
    assert len(windows.centers) < 1000
    offsets = (covariates.T - windows.centers[indices]) / windows.half_widths[indices]
    assert (np.linalg.norm(offsets, axis=1) < 0.5).all()
