import subprocess
import sys

import numpy as np
import pytest

import survquant as sq
from survquant.core import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit and control groups")


@pytest.fixture
def set_cgroup_limit(tmp_path, monkeypatch):
    def set_limit(membership, limit_file, limit):
        (tmp_path / "membership").write_text(membership)
        (tmp_path / limit_file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / limit_file).write_text(f"{limit}\n")
        monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    return set_limit


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("0::/\n", "memory.max"),
        ("0::/batch/job\n", "batch/memory.max"),
        ("5:cpu:/\n4:memory:/docker/abc\n", "memory/memory.limit_in_bytes"),
    ],
)
def test_control_group_limit_applies(set_cgroup_limit, membership, limit_file):
    set_cgroup_limit(membership, limit_file, 200_000_000)
    memory.validate_memory(20e6, "The task", "")
    with pytest.raises(ValueError, match=r"0\.3 GB .* container or job allows 0\.2 GB\. Remedy"):
        memory.validate_memory(35e6, "The task", "Remedy.")
    set_cgroup_limit(membership, limit_file, "max")
    memory.validate_memory(35e6, "The task", "")


def test_ulimit_applies():
    script = """
import resource
from survquant.core.memory import validate_memory
for limit in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
    original = resource.getrlimit(limit)
    resource.setrlimit(limit, (3 * 10**9, original[1]))
    try:
        validate_memory(3.2e9 / 8, "The task", "")
    except ValueError as error:
        print(error)
    resource.setrlimit(limit, original)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.count("the process's ulimit") == 2


def test_large_results_are_rejected_before_allocation(set_cgroup_limit):
    sample = sq.datasets.simulate_linear(200, 2)
    results = sq.CensoredQuantReg(sample.endog, sample.exog, sample.status).fit([0.3, 0.5])
    bootstrapped = results.bootstrap(200)
    points = np.ones((30_000, 3))
    set_cgroup_limit("0::/\n", "memory.max", 200_000_000)
    for compute in (
        lambda: results.bootstrap(10**7),
        lambda: results.additive({"x1": np.linspace(0, 1, 10**5)}),
        lambda: results.predict_survival(points, np.arange(1000)),
        lambda: bootstrapped.get_prediction(points).conf_band(),
        lambda: bootstrapped.at(0.5).get_prediction(points).conf_band(),
    ):
        with pytest.raises(ValueError, match="GB of memory"):
            compute()
