"""Contrasts between categories whose quantiles are identified at different rows."""

import numpy as np
import pytest
from linear_helpers import build_censored_frame
from scipy import stats

import survquant as sq

pytestmark = pytest.mark.filterwarnings("ignore::survquant.IdentificationWarning")


@pytest.mark.parametrize("method", ["martingale", "ipcw"])
@pytest.mark.parametrize("limits", [(1, 1), (3, 1)])
def test_contrast_is_averaged_where_both_categories_are_identified(rng, method, limits):
    x, noise = rng.standard_normal((2, 5000))
    arm = rng.integers(2, size=5000)
    data = build_censored_frame(1.5 * arm - 0.5 * x + noise, np.take(limits, arm), x=x, arm=arm)
    model = sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ x + arm", data)
    effects = model.fit(method=method).average_derivative()
    assert effects.bse["arm"] < 0.3
    assert effects.params["arm"] == pytest.approx(1.5, abs=3 * effects.bse["arm"])
    assert "excluded from the average for arm" in " ".join(effects.summary().notes)


def test_one_factor_has_its_kaplan_meier_medians(gbsg2):
    expected = []
    for _, rows in gbsg2.groupby("horTh"):
        curve = stats.ecdf(stats.CensoredData.right_censored(rows.time, rows.cens == 0)).cdf
        expected.append(curve.quantiles[np.searchsorted(curve.probabilities, 0.5)])
    results = sq.LocalCensoredQuantReg.from_formula("Surv(time, cens) ~ horTh", gbsg2).fit()
    np.testing.assert_allclose(results.predict({"horTh": ["no", "yes"]}), expected)
    assert results.average_derivative().params.item() == pytest.approx(np.diff(expected).item())


@pytest.mark.parametrize("seed", [29, 42, 65])
def test_diverged_fit_of_a_rare_category_is_not_reported(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=500)
    arm = 1 * (rng.random(500) < 0.03)
    latent = arm - x + rng.normal(size=500)
    data = build_censored_frame(latent, rng.uniform(-1, 3, 500), x=x, arm=arm)
    results = sq.LocalCensoredQuantReg.from_formula("Surv(y, d) ~ x + arm", data).fit()
    assert not (results.predict({"x": [-1, 0, 1], "arm": 1}) > 4).any()
    assert not abs(results.average_derivative().params["arm"] - 1) > 1.2
