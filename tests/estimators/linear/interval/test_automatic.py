"""The test of linearity, and the default's response to it."""

import numpy as np
import pytest
from interval_helpers import build_model, simulate_outcomes

from survquant.estimators.linear.interval.linearity import estimate_curvature


def test_two_limits_switch_to_powell_if_other_levels_are_not_linear():
    model = build_model("limits", *simulate_outcomes(1500, curvature=0.5))
    results = model.fit(0.5)
    assert results.method == "powell"
    assert results.linearity_pvalue < 0.01
    assert "Powell's method is used" in " ".join(results.summary().notes)
    expected = model.fit(0.5, method="powell")
    np.testing.assert_allclose([results.params, results.bse], [expected.params, expected.bse])


def test_intervals_report_a_rejection():
    exog, outcomes = simulate_outcomes()
    results = build_model("visits", exog, outcomes + 0.4 * exog[:, 1] ** 2).fit(0.5)
    assert results.method == "self-consistent"
    assert "rejected at 0.01, most strongly for" in " ".join(results.summary().notes)
    assert (estimate_curvature(results._fit, exog[:, 1]).tvalues[1:-1] > 2).all()
    assert len(results.plot_fit().axes) == 2


def test_statistics_are_standard_normal_under_linearity():
    statistics = []
    for seed in range(30):
        exog, outcomes = simulate_outcomes(300, seed)
        fit = build_model("visits", exog, outcomes).fit(0.5, method="self-consistent")._fit
        statistics += estimate_curvature(fit, exog[:, 1]).tvalues[1:-1].tolist()
    assert np.sqrt(np.mean(np.square(statistics))) == pytest.approx(1, abs=0.25)


def test_saturated_model_is_not_tested():
    exog, outcomes = simulate_outcomes(200)
    results = build_model("visits", exog[:, [0, 2]], outcomes).fit(0.5)
    assert np.isnan(results.linearity_pvalue)
    with pytest.raises(ValueError, match="saturated"):
        results.plot_fit()
