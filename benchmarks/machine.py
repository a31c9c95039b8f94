"""The machine and the versions on which the timings are measured.

python benchmarks/machine.py
"""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import joblib
from common import print_table


def get_processor_name():
    description = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    match = re.search(r"model name\s*: (.*)", description)
    return match[1] if match else platform.processor()


if __name__ == "__main__":
    row = [get_processor_name(), joblib.cpu_count(), platform.python_version()]
    row += map(version, ("numpy", "numba"))
    print_table(["Processor", "Cores", "Python", "NumPy", "numba"], [row])
