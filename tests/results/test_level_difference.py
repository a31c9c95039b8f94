"""Differences between two levels."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
FORMULA = "Surv(np.log(time), cens) ~ horTh + tgrade + age"


@pytest.fixture
def model(gbsg2):
    return sq.CensoredQuantReg.from_formula(FORMULA, gbsg2)


def test_interquartile_range_has_its_asymptotic_standard_error(rng):
    outcome = rng.standard_normal(20_000)
    results = sq.CensoredQuantReg(np.minimum(outcome, 2), np.ones(len(outcome)), limit=2)
    difference = results.fit([0.25, 0.5, 0.75]).compare_levels(0.75, 0.25)
    expected_se = np.sqrt(0.25 / len(outcome)) / stats.norm.pdf(stats.norm.ppf(0.75))
    assert_allclose(difference.bse, expected_se, rtol=0.08)  # independent levels would add 22%
    assert_allclose(difference.params, 2 * stats.norm.ppf(0.75), atol=3 * expected_se)


@pytest.mark.parametrize("is_effect", [False, True])
def test_bootstrap_uses_paired_draws(gbsg2, is_effect):
    model = sq.CensoredQuantReg.from_formula("Surv(np.log(time), cens) ~ horTh + age", gbsg2)
    results = model.fit([0.1, 0.2, 0.25]).bootstrap(20, n_jobs=1)
    results = results.average_derivative() if is_effect else results
    difference = results.compare_levels(0.25, 0.1)
    draws = results.draws[..., 2] - results.draws[..., 0]
    assert_allclose(difference.params, results.params[0.25] - results.params[0.1])
    assert_allclose(difference.draws, draws, atol=1e-12)
    assert_allclose(difference.bse, draws.std(axis=0, ddof=1))
    assert str(difference.summary()).count("bootstrap percentiles") == 1


def test_joint_test_is_invariant_to_centering(rng):
    data = {"year": rng.uniform(1990, 2010, 1000), "y": rng.standard_normal(1000)}
    statistics = [
        sq.CensoredQuantReg.from_formula(f"y ~ {term} + I({term} ** 2)", data)
        .fit([0.25, 0.75])
        .compare_levels(0.75, 0.25)
        .f_test(np.eye(3))
        .fvalue
        for term in ("year", "I(year - 2000)")
    ]
    assert statistics[0] == pytest.approx(statistics[1], rel=0.01)


def test_difference_needs_both_levels_identified(model):
    results = model.fit([0.25, 0.5])
    difference = results.compare_levels(0.5, 0.25)
    assert results.params[0.5].isna().any()
    assert difference.params.isna().equals(results.params[0.5].isna())
    assert any(note.startswith("At q=0.5: Not identified") for note in difference.summary().notes)


def test_difference_is_labeled_and_survives_data_removal(model):
    results = model.fit([0.1, 0.25])
    expected = results.compare_levels(0.25, 0.1)
    results.remove_data()
    actual = pickle.loads(pickle.dumps(results.compare_levels(0.25, 0.1)))
    assert_allclose(actual.bse, expected.bse, rtol=1e-5)
    assert set(actual.summary_frame().q) == {"0.25 - 0.1"}
    (axes,) = actual.plot("tgrade").axes
    assert len(axes.get_yticks()) == 2
    assert "difference at q = 0.25 - 0.1" in axes.get_xlabel()


@pytest.mark.parametrize(("first", "message"), [(0.1, "different levels"), (0.3, "not fitted")])
def test_invalid_levels_are_rejected(model, first, message):
    with pytest.raises(ValueError, match=message):
        model.fit([0.1, 0.25]).compare_levels(first, 0.1)
