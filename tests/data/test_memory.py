import tracemalloc

import numpy as np
import psutil
import pytest

from survquant.data.arrays import build_sample_from_arrays
from survquant.data.formula import build_sample_from_formula

ROWS = np.arange(20_000)
WIDE = np.broadcast_to(1.0, (len(ROWS), 5000))


@pytest.fixture(autouse=True)
def limit_memory(monkeypatch):
    """Report 500 MB of memory, and require that the error precedes any large allocation."""
    memory = psutil.virtual_memory()._replace(total=500_000_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    tracemalloc.start()
    yield
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 30e6


@pytest.mark.parametrize("term", ["patient", "C(a):C(b)", "C(a):x", "wide"])
def test_oversized_term_is_named(term):
    data = {
        "y": ROWS,
        "patient": [f"P{row % 5000}" for row in ROWS],
        "a": ROWS % 701,
        "b": ROWS % 700,
        "x": WIDE[:, :5],
        "wide": WIDE,
    }
    with pytest.raises(ValueError, match="GB of memory") as caught:
        build_sample_from_formula(f"y ~ b + {term}", data, {}, "right")
    assert str(caught.value).endswith(f"{term}.")


@pytest.mark.parametrize(
    "exog", [WIDE, np.ma.masked_array(WIDE, np.broadcast_to(True, WIDE.shape))]
)
def test_oversized_array_is_rejected(exog):
    with pytest.raises(ValueError, match=r"exog of shape .* GB of memory"):
        build_sample_from_arrays(ROWS, exog, "right")


def test_oversized_new_data_is_rejected():
    sample = build_sample_from_formula("y ~ C(y)", {"y": ROWS[:300]}, {}, "right")
    with pytest.raises(ValueError, match=r"GB of memory.*C\(y\)"):
        sample.build_rows({"y": np.zeros(200_000, int)})
