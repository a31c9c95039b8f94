"""Degenerate samples."""

import numpy as np
import pytest

import survquant as sq


def test_constant_draws_give_no_standard_error(rng):
    x = np.linspace(0, 1, 200)
    for y, slope in ((1 + 2 * x, 2), (rng.random(200) * (rng.random(200) < 0.1), 0)):
        results = sq.LocalCensoredQuantReg(y, x).fit(0.3).bootstrap(20)
        assert np.isnan(results.get_prediction([0.5]).se).all()
        effect = results.average_derivative()
        assert effect.params == pytest.approx([slope], abs=1e-6)
        assert np.isnan(effect.bse).all()


def test_kaplan_meier_rejects_a_sample_without_events(rng):
    with pytest.raises(ValueError, match="no events"):
        sq.ConditionalKaplanMeier(*rng.random((2, 50)), status=np.zeros(50)).fit()
