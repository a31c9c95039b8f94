"""The method `at` of every class of multi-level results."""

import numpy as np
import pytest

import survquant as sq

FORMULA = "Surv(y, d) ~ x1"
LEVELS = [0.1, 0.3]


@pytest.fixture(scope="module")
def results_by_class():
    data = sq.datasets.simulate_linear(400, 1).frame()
    model = sq.CensoredQuantReg.from_formula(FORMULA, data)
    linear = model.fit(LEVELS)
    rng = np.random.default_rng(1)
    data = data.assign(unit=np.arange(400) % 10, z=data.x1 + rng.standard_normal(400))
    instances = [
        linear,
        linear.average_derivative(),
        linear.additive(),
        model.estimate_marginal_quantiles(LEVELS),
        sq.pool_results([linear, linear]),
        sq.CensoredQuantReg.from_formula(FORMULA, data, absorb="unit").fit(LEVELS),
        sq.CensoredQuantReg.from_formula("Surv(y, d) ~ [x1 ~ z]", data).fit(LEVELS),
        model.fit_regularized(LEVELS, alpha=0.05),
        sq.LocalCensoredQuantReg.from_formula(FORMULA, data).fit(LEVELS),
    ]
    return {type(results): results for results in instances}


@pytest.mark.parametrize(
    "class_name", [name for name in sq.__all__ if hasattr(getattr(sq, name), "at")]
)
def test_at_rejects_sequence_of_levels(results_by_class, class_name):
    results = results_by_class[getattr(sq, class_name)]
    assert results.at(0.3).q == 0.3
    for levels in ([0.3, 0.1], [0.3], results.q):
        with pytest.raises(ValueError, match="q must be one of the fitted levels, not a sequence"):
            results.at(levels)
