"""Koenker and Machado's pseudo R-squared."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.regression.quantile_regression import QuantReg

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
LEVELS = [0.1, 0.25, 0.5, 0.9]
# From R's quantreg on engel: 1 - rq(foodexp ~ income, q)$rho / rq(foodexp ~ 1, q)$rho.
R_VALUES = [0.4944433662, 0.5540382124, 0.6205559620, 0.7647146146]
R_WEIGHTED_VALUES = [0.4671296451, 0.5236324254, 0.6184276847, 0.7611072515]


def build_engel_model(**options):
    data = sq.datasets.load("engel").assign(weight=lambda frame: 1 + frame.index % 3)
    return sq.CensoredQuantReg.from_formula("foodexp ~ income", data, **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, R_VALUES), ({"side": "left"}, R_VALUES), ({"weights": "weight"}, R_WEIGHTED_VALUES)],
)
def test_uncensored_value_equals_that_of_r(options, expected):
    assert_allclose(build_engel_model(**options).fit(LEVELS).prsquared, expected, atol=1e-9)


def test_uncensored_value_equals_that_of_statsmodels():
    model = build_engel_model()
    expected = QuantReg(model.endog, model.exog).fit(0.5).prsquared
    assert model.fit(0.5).prsquared == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("is_finite", [(False, True), (True, False), (True, True)])
def test_known_limits_match_an_exhaustive_search_for_the_constant(rng, is_finite):
    x, noise = rng.standard_normal((2, 300))
    lower, upper = (np.where(is_finite, rng.uniform(0.2, 2, (300, 2)), np.inf) * [-1, 1]).T
    outcome = np.clip(x + noise, lower, upper)
    exog = np.c_[np.ones(300), x]
    results = sq.CensoredQuantReg(outcome, exog, limit=(lower, upper)).fit(0.4)

    def compute_loss(fitted):
        residuals = outcome - np.clip(fitted, lower, upper)
        return np.sum(residuals * (0.4 - (residuals < 0)))

    expected = 1 - compute_loss(exog @ results.params) / min(map(compute_loss, outcome))
    assert results.prsquared == pytest.approx(expected)


def test_random_censoring_has_no_value(gbsg2):
    results = sq.CensoredQuantReg.from_formula("Surv(time, cens) ~ age", gbsg2).fit(0.2)
    assert np.isnan(results.prsquared)
    assert "Pseudo" not in str(results.summary()) + str(sq.make_table(results))


def test_value_is_lazy_and_survives_data_removal():
    results = build_engel_model().fit(LEVELS)
    assert not results._fit.pseudo_r_squared
    results.remove_data()
    loaded = pickle.loads(pickle.dumps(results))
    assert_allclose(loaded.prsquared, R_VALUES)
    assert loaded.at(0.5).summary().right["Pseudo R-squared"] == "0.621"
    assert ["Pseudo R-squared", "0.494", "0.554", "0.621", "0.765"] in sq.make_table(loaded).footer


def test_summary_does_not_run_the_simplex_method(monkeypatch):
    monkeypatch.delattr("survquant.solvers.exact.run_simplex")  # its compilation is slow
    assert build_engel_model().fit(0.5).summary().right["Pseudo R-squared"] == "0.621"
