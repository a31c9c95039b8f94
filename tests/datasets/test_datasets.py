import numpy as np
import pytest

from survquant import datasets


@pytest.mark.parametrize("name", datasets.NAMES)
def test_description_lists_source_and_columns(name):
    labels = {line.split()[0] for line in datasets.describe(name).splitlines() if line}
    assert {"Source", "Censoring", *datasets.load(name).columns} <= labels


def test_unknown_name_error_lists_valid_names():
    with pytest.raises(ValueError, match="'gbsg2'"):
        datasets.load("../gbsg2")


@pytest.mark.parametrize("options", [{}, {"heteroscedastic": True}, {"nonzero": 3}])
def test_linear_truth_is_conditional_quantile(options):
    sample = datasets.simulate_linear(40_000, 20, **options)
    quantile = sample.exog @ sample.truth(0.3)
    is_low = quantile < -8 + 3 * ("nonzero" in options)  # few rows are censored below these
    assert np.mean((sample.endog < quantile)[is_low]) == pytest.approx(0.3, abs=0.05)


def test_wave_has_documented_censoring_and_quantiles():
    data = datasets.simulate_wave(40_000)
    assert data.d.mean() == pytest.approx(0.7, abs=0.03)
    quantile = datasets.wave_quantile(data.x1, data.x2, 0.3)
    censoring_survival = np.exp(-0.17 * np.exp(0.7 * data.x1) * data.y)
    assert np.mean(data.d * (data.y < quantile) / censoring_survival) == pytest.approx(
        0.3, abs=0.01
    )
