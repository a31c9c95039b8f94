"""Invariance and equivariance properties of the smoothed process."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from linear_helpers import build_model, compute_max_z

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")
SAMPLES = st.builds(sq.datasets.simulate_linear, st.just(300), st.just(3), st.integers(0, 10_000))
LEVELS = st.integers(15, 70).map(lambda percent: percent / 100)
SCALES = st.integers(-12, 12).map(lambda power: 3.0**power)


def assert_estimates_match(params, bse, expected):
    """Compare `params` and `bse` with the last ``len(bse)`` terms of the results `expected`."""
    assert compute_max_z(params, expected.params[-len(bse) :], bse) < 0.02
    np.testing.assert_allclose(bse, expected.bse[-len(bse) :], rtol=0.02)


@given(SAMPLES, LEVELS, SCALES, SCALES, st.sampled_from([0, -1e4, 1e8]))
def test_fit_is_equivariant_to_scale_and_offset(sample, q, endog_scale, exog_scale, offset):
    exog = sample.exog.copy()
    exog[:, 1] = (exog[:, 1] + offset) * exog_scale
    results = sq.CensoredQuantReg((sample.endog + offset) * endog_scale, exog, sample.status).fit(q)
    inverse_scales = np.array([exog_scale, 1, 1]) / endog_scale
    assert_estimates_match(
        results.params[1:] * inverse_scales,
        results.bse[1:] * inverse_scales,
        build_model(sample).fit(q),
    )


@given(SAMPLES, LEVELS, st.integers(0, 100))
def test_fit_is_invariant_to_row_order(sample, q, seed):
    rows = np.random.default_rng(seed).permutation(300)
    groups = np.arange(300) // 5
    shuffled = sq.CensoredQuantReg(
        sample.endog[rows], sample.exog[rows], sample.status[rows], groups=groups[rows]
    ).fit(q)
    assert_estimates_match(shuffled.params, shuffled.bse, build_model(sample, groups=groups).fit(q))


@given(SAMPLES, LEVELS)
def test_left_censoring_is_reflection_of_right_censoring(sample, q):
    left = sq.CensoredQuantReg(-sample.endog, sample.exog, sample.status, side="left").fit(1 - q)
    right = build_model(sample).fit(q)
    assert_estimates_match(-left.params, left.bse, right)
    np.testing.assert_allclose(-left.bootstrap(5).draws, right.bootstrap(5).draws, atol=1e-8)


@given(SAMPLES, LEVELS, SCALES)
def test_scaled_integer_weights_match_repeated_rows(sample, q, weight_scale):
    counts = 1 + np.arange(300) % 3
    options = {"bandwidth": 0.2, "grid": np.arange(1, 20) / 20}
    rows = np.repeat(range(300), counts)
    repeated = sq.CensoredQuantReg(sample.endog[rows], sample.exog[rows], sample.status[rows])
    weighted = build_model(sample, weights=counts * weight_scale).fit(q, **options)
    assert compute_max_z(weighted.params, repeated.fit(q, **options).params, weighted.bse) < 0.02


@given(SAMPLES, LEVELS, st.lists(LEVELS | st.sampled_from([0.1, 0.2, 0.3]), min_size=1, max_size=4))
def test_estimate_is_independent_of_other_requested_levels(sample, q, other_levels):
    joint = build_model(sample).fit([q, *other_levels]).at(q)
    single = build_model(sample).fit(q)
    assert joint.bandwidth == single.bandwidth
    np.testing.assert_allclose(joint.params, single.params, rtol=1e-12)
    np.testing.assert_allclose(joint.bse, single.bse, rtol=0.01)
