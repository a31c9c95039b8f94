import matplotlib
import numpy as np
import pytest
from hypothesis import settings

import survquant as sq

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def gbsg2():
    return sq.datasets.load("gbsg2")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def sparse_sample():
    """200 rows and 300 covariates, of which the first four have nonzero coefficients."""
    return sq.datasets.simulate_linear(200, 300, seed=3, nonzero=4)
