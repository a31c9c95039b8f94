import numpy as np
import pytest
from reference_estimators import DISTRIBUTIONS

from survquant.solvers.kernels import KERNELS, fill_at_risk


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_match_scipy(name):
    residuals = np.r_[np.linspace(-50, 50, 20_001), 1e30, -1e30].astype(np.float32)
    at_risk = np.empty_like(residuals)
    fill_at_risk(KERNELS[name].parameters, residuals, 2.0, at_risk)
    np.testing.assert_allclose(at_risk, DISTRIBUTIONS[name].cdf(residuals / 2.0), atol=2e-6)
    assert KERNELS[name].standard_deviation == pytest.approx(DISTRIBUTIONS[name].std())
