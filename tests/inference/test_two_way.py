"""Two-way clusters."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import survquant as sq
from survquant.estimators.linear.process.goodness import run_curvature_tests
from survquant.inference.clusters import compute_cluster_variances, sum_by_cluster
from survquant.inference.two_way import subtract_overlap, sum_covariance

build_model = sq.CensoredQuantReg.from_formula
TWO_WAY = ["firm", "year"]
LEVELS = [0.25, 0.5]


def simulate_panel(effect_sd=1.0, seed=0):
    """Return an unbalanced, top-coded panel of 40 firms and 25 years."""
    rng = np.random.default_rng(seed)
    firm, year = rng.integers([40, 25], size=(1500, 2)).T
    effects = rng.normal(size=(2, 40))[:, firm] + rng.normal(size=(2, 25))[:, year]
    x, noise = effect_sd * effects + rng.normal(size=(2, 1500))
    columns = {"y": np.minimum(x + noise, 2), "x": x, "firm": firm, "year": year}
    return pd.DataFrame(columns | {"cell": 25 * firm + year})


def fit_panel(data, groups=TWO_WAY, formula="y ~ x", q=LEVELS, method="smooth"):
    return build_model(formula, data, limit=2, groups=groups).fit(q, method=method)


@pytest.fixture(scope="module")
def panel():
    return simulate_panel()


@pytest.fixture(scope="module")
def results(panel):
    return fit_panel(panel)


def test_covariance_matches_double_sum_over_dependent_pairs(panel):
    groups = build_model("y ~ x", panel, groups=TWO_WAY).sample.groups
    influence = (panel[["x", "y"]] - panel[["x", "y"]].mean()).to_numpy()
    pair_weights = sum(
        sign * np.equal.outer(codes, codes) * (1 + 1 / (len(set(codes)) - 1))
        for sign, codes in zip((1, 1, -1), panel[[*TWO_WAY, "cell"]].to_numpy().T, strict=True)
    )
    expected = influence.T @ pair_weights @ influence
    blocks = np.array_split(sum_by_cluster(influence, groups).T, 30, axis=1)
    np.testing.assert_allclose(sum_covariance(blocks, groups), expected)
    cell_sums = np.array([np.bincount(groups[:, 2], column) for column in influence.T])
    np.testing.assert_allclose(compute_cluster_variances(cell_sums, groups), np.diag(expected))
    with pytest.raises(ValueError, match="do not support two-way"):
        sum_covariance([influence.T], groups)


@pytest.mark.parametrize("size", [1, 4, 30])
def test_lower_bound_is_positive_and_invariant(size):
    rng = np.random.default_rng(size)
    margins, cells = rng.normal(size=(size, 20)), 0.5 * rng.normal(size=(size, 60))
    total, overlap = margins @ margins.T, cells @ cells.T
    covariance = subtract_overlap(total, overlap)
    ratios, vectors = linalg.eigh(total, overlap)
    loadings = overlap @ vectors
    expected = loadings * np.maximum(ratios - 1, ratios / 2) @ loadings.T
    np.testing.assert_allclose(covariance, expected, atol=1e-8)
    matrix = rng.normal(size=(size, size))
    transformed = subtract_overlap(matrix @ total @ matrix.T, matrix @ overlap @ matrix.T)
    np.testing.assert_allclose(transformed, matrix @ covariance @ matrix.T, atol=1e-6)


@pytest.mark.parametrize("method", ["smooth", "single-level", "powell"])
def test_results_combine_three_one_way_fits(panel, method):
    def compute_variances(groups):
        fit = fit_panel(panel, groups, q=0.5, method=method)
        prediction = fit.get_prediction({"x": [-1.0]}).summary_frame().se
        return np.r_[fit.bse, prediction, fit.average_derivative(scale="observed").bse] ** 2

    expected = compute_variances("firm") + compute_variances("year") - compute_variances("cell")
    np.testing.assert_allclose(compute_variances(TWO_WAY), expected, rtol=0.01)


def test_two_limits_have_two_way_errors_and_linearity_test(panel):
    data = panel.assign(y=panel.y.clip(-3))
    firm, year, cell, both = (
        build_model("y ~ x", data, limit=(-3, 2), groups=groups).fit()
        for groups in (*TWO_WAY, "cell", TWO_WAY)
    )
    np.testing.assert_allclose(both.bse**2, firm.bse**2 + year.bse**2 - cell.bse**2, rtol=0.01)
    assert both._linearity_pvalues >= 0.5 * max(firm._linearity_pvalues, year._linearity_pvalues)


def test_joint_covariance_and_degrees_of_freedom(panel, results):
    firm, year, cell = (fit_panel(panel, name) for name in (*TWO_WAY, "cell"))
    expected = firm.cov_params() + year.cov_params() - cell.cov_params()
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(results.cov_params() / scale, expected / scale, atol=0.02)
    df = np.minimum(firm.at(0.5)._estimate.df, year.at(0.5)._estimate.df)
    np.testing.assert_allclose(results.at(0.5)._estimate.df, df)


@pytest.mark.parametrize("effect_sd", [0, 1])
def test_bootstrap_agrees_with_analytic_errors(effect_sd):
    """Without calibration, independent rows would be counted in both dimensions."""
    results = fit_panel(simulate_panel(effect_sd), q=0.5)
    bootstrapped = results.bootstrap(400, n_jobs=1)
    np.testing.assert_allclose(bootstrapped.bse, results.bse, rtol=0.2)
    effects = (item.average_derivative(scale="observed").bse for item in (bootstrapped, results))
    np.testing.assert_allclose(*effects, rtol=0.2)


def test_curvature_test_counts_each_row_once(panel, results):
    def get_curve(fit):
        return run_curvature_tests(fit._fit, [1], "x").curves["x"]

    actual, one_way = get_curve(results), get_curve(fit_panel(panel, "firm"))
    np.testing.assert_allclose(actual.value, one_way.value, atol=0.2 * one_way.se.max())


def test_linearity_test_uses_both_dimensions(panel):
    pvalues = {
        str(groups): fit_panel(panel, groups, q=0.5, method="auto")._linearity_pvalues[0]
        for groups in (None, TWO_WAY, TWO_WAY[::-1])
    }
    assert pvalues["None"] < pvalues[str(TWO_WAY)] == pytest.approx(pvalues[str(TWO_WAY[::-1])])


def test_forms_of_groups_are_equivalent(panel):
    expected = build_model("y ~ x", panel, groups=TWO_WAY).sample.groups
    frame = panel[TWO_WAY]
    for groups in (frame[::-1], frame.to_numpy(), (panel.firm, panel.year.to_numpy())):
        for model in (
            build_model("y ~ x", panel, groups=groups),
            sq.CensoredQuantReg(panel.y, panel.x, groups=groups),
        ):
            np.testing.assert_array_equal(model.sample.groups, expected)
    incomplete = panel.assign(year=panel.year.mask(panel.index < 3))
    assert build_model("y ~ x", incomplete, groups=TWO_WAY).sample.dropped_row_count == 3
    with pytest.raises(ValueError, match="groups has 3 columns"):
        build_model("y ~ x", panel, groups=[*TWO_WAY, "cell"])


@pytest.mark.parametrize("groups", [["firm", "cell"], ["cell", "firm"], ["firm", "firm"], ["firm"]])
def test_nested_clusters_reduce_to_the_coarser(panel, groups):
    codes = build_model("y ~ x", panel, groups=groups).sample.groups
    np.testing.assert_array_equal(codes, panel.firm)


@pytest.mark.parametrize("remove_data", [False, True])
def test_saving_keeps_inference(results, remove_data, tmp_path):
    for original in (results, results.bootstrap(20, n_jobs=1)):
        original.save(tmp_path / "fit", remove_data=remove_data)
        loaded = sq.load(tmp_path / "fit")
        assert "40 and 25" in str(loaded.summary())
        pd.testing.assert_frame_equal(loaded.summary_frame(), original.summary_frame())
        pd.testing.assert_frame_equal(loaded.conf_band("x"), original.conf_band("x"))


def test_methods_that_hold_out_clusters_refuse(panel):
    with pytest.raises(ValueError, match="fit_regularized does not support two-way"):
        build_model("y ~ x", panel, groups=TWO_WAY).fit_regularized()
    with pytest.raises(ValueError, match="local model does not support two-way"):
        sq.LocalCensoredQuantReg.from_formula("y ~ x", panel, groups=TWO_WAY).fit()
