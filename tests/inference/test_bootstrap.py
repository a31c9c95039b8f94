"""The multiplier bootstrap of linear fits."""

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from linear_helpers import build_model, compute_max_z, fit_formula, get_diagnostic_terms
from reference_estimators import solve_smoothed_process

import survquant as sq
from survquant.core.diagnostics import Code
from survquant.inference.multipliers import BootstrapConfig

GRID = np.arange(2, 11, 2) / 20
MULTIPLIERS = ["exponential", "rademacher", "pairs"]


@pytest.mark.parametrize("multiplier", MULTIPLIERS)
def test_multipliers_have_unit_mean_and_variance_in_any_batch(multiplier):
    config = BootstrapConfig(10, multiplier, seed=1)
    groups = np.arange(20_000) // 2
    weights = config.draw_weights(range(10), np.ones(20_000), groups)
    np.testing.assert_allclose([weights.mean(), weights.var()], 1, atol=0.03)
    np.testing.assert_array_equal(weights[:, ::2], weights[:, 1::2])
    last_batch = config.draw_weights(range(7, 10), np.ones(20_000), groups)
    np.testing.assert_array_equal(weights[7:], last_batch)
    assert np.abs(np.corrcoef(weights) - np.eye(10)).max() < 0.05


@pytest.mark.parametrize("multiplier", MULTIPLIERS)
def test_draw_matches_weighted_reference_process(multiplier):
    sample = sq.datasets.simulate_linear(600, 2)
    model = build_model(sample)
    results = model.fit(GRID, grid=GRID, bandwidth=0.3).bootstrap(3, multiplier=multiplier)
    weights = BootstrapConfig(3, multiplier, seed=0).draw_weights(range(3), np.ones(600), None)
    assert results.draws.shape == (3, 3, 5)
    for draw, row_weights in zip(results.draws, weights, strict=True):
        expected = solve_smoothed_process(
            sample, GRID, bandwidth=0.3, rule="trapezoid", weights=row_weights
        )
        assert compute_max_z(draw, expected, model.fit(GRID).bse) < 0.02


@pytest.mark.parametrize("multiplier", MULTIPLIERS)
def test_standard_errors_match_analytic_with_weights_and_clusters(multiplier, rng):
    groups = np.repeat(range(300), 10)
    data = sq.datasets.simulate_linear(3000, 1).frame()
    data["y"] += rng.standard_normal(300)[groups]
    weights = rng.uniform(0.2, 2, 3000)
    results = fit_formula("Surv(y, d) ~ x1", data, 0.4, groups=groups, weights=weights)
    bootstrapped = results.bootstrap(300, multiplier=multiplier)
    np.testing.assert_allclose(bootstrapped.bse, results.bse, rtol=0.2)


def test_interval_methods_match_definitions():
    results = build_model(sq.datasets.simulate_linear(20_000, 1)).fit().bootstrap(100)
    percentiles = np.quantile(results.draws, [0.05, 0.95], axis=0).T
    params = results.params[:, None]
    se = results.bse[:, None]
    pivotal = 2 * params - percentiles[:, ::-1]
    assert compute_max_z(results.conf_int(0.1), percentiles, se) < 0.01
    assert compute_max_z(results.conf_int(0.1, "pivotal"), pivotal, se) < 0.01
    assert compute_max_z(results.conf_int(0.1, "normal"), params + [-1.645, 1.645] * se, se) < 0.01


def test_interval_is_symmetric_with_two_clusters():
    model = build_model(sq.datasets.simulate_linear(200, 1), groups=np.arange(200) % 2)
    results = model.fit().bootstrap(50)
    np.testing.assert_allclose(results.conf_int(), results.conf_int(method="normal"))


def test_draws_depend_on_seed_and_not_on_worker_count():
    results = build_model(sq.datasets.simulate_linear(2000, 2)).fit()
    serial, parallel = (results.bootstrap(120, seed=3, n_jobs=n_jobs).draws for n_jobs in (1, 2))
    np.testing.assert_array_equal(serial, parallel)
    assert not np.isin(serial, results.bootstrap(120, seed=4).draws).any()
    assert results.draws is None


def test_dask_backend_reproduces_draws():
    results = build_model(sq.datasets.simulate_linear(2000, 2)).fit(GRID)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster),
        get_task_stream() as stream,
        joblib.parallel_config(backend="dask"),
    ):
        draws = results.bootstrap(200).draws
    # Newly compiled code may round differently from the cached code that the workers load.
    differences = np.abs(draws - results.bootstrap(200).draws) / results.bse.to_numpy()
    assert np.median(differences) < 1e-3
    assert differences.max() < 0.02
    assert any("_draw" in str(task["key"]) for task in stream.data)


@pytest.mark.filterwarnings("ignore:Based on fewer")
def test_draws_with_zero_group_weight_are_counted_as_failures(rng):
    is_rare = np.arange(300) < 2
    data = {"y": rng.standard_normal(300), "rare": is_rare, "x": rng.random(300)}
    results = fit_formula("y ~ rare + x", data)
    with pytest.warns(sq.IdentificationWarning):
        bootstrapped = results.bootstrap(200, multiplier="rademacher")
    assert get_diagnostic_terms(bootstrapped, Code.TOO_MANY_FAILED_DRAWS) == ["rare[T.True]"]
    config = BootstrapConfig(200, "rademacher", seed=0)
    is_failed = config.draw_weights(range(200), np.ones(300), None)[:, is_rare].sum(axis=1) == 0
    np.testing.assert_array_equal(np.isnan(bootstrapped.draws[:, 1]), is_failed)
    assert bootstrapped.bse.isna().tolist() == [False, True, False]
    assert f"{is_failed.sum()} of 200 draws failed" in " ".join(bootstrapped.summary().notes)


@pytest.mark.parametrize("options", [{"n_boot": 1}, {"multiplier": "wild"}, {"seed": -1}])
def test_invalid_option_error_names_parameter(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        build_model(sq.datasets.simulate_linear(100, 1)).fit().bootstrap(**options)
