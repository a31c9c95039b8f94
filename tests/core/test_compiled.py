"""The disk cache, reproducibility and the rule for return values of compiled functions."""

import ast
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from survquant.core import compiled

PACKAGE_DIRECTORY = Path(compiled.__file__).parents[1]
MODULE_SOURCES = {
    "constants.py": "FACTOR = 2",
    "callee.py": """
from survquant.constants import FACTOR
from survquant.core.compiled import compiled

@compiled
def scale(value):
    return FACTOR * value
""",
    "caller.py": """
from survquant.callee import scale
from survquant.core.compiled import compiled

@compiled
def evaluate(value):
    return scale(value) + 1
""",
}
EVALUATE_SCRIPT = """
from survquant.caller import evaluate
print(evaluate(10), "cached" if evaluate.stats.cache_hits else "compiled")
"""
SMOOTH_SCRIPT = """
import numpy as np
from survquant.solvers import kernels, row_products, smooth
rng = np.random.default_rng(0)
design = row_products.allocate_matrix(512, 8)
design[:] = rng.standard_normal(design.shape)
ones, zeros = np.ones(512, np.float32), np.zeros(8)
rows = smooth.SmoothRows(design, ones, ones, zeros)
state = smooth.SmoothState(rows, kernels.KERNELS["gaussian"], ones[None])
problem = smooth.SmoothProblem(0.0, 0.7 * state.row_sums, 0.2, 100.0, 1e-5)
state.start(zeros, rng.standard_normal(512), 0.2)
state.minimize(problem, zeros, 100)
assert state.converged.all()
print(*state.coefficients[0])
"""
EXACT_SCRIPT = """
import numpy as np
from survquant.solvers.exact import minimize_check_loss
outcome = np.random.default_rng(0).permutation(101).astype(float)
columns, zero = np.ones((1, 101)), np.zeros(1)
vertex = minimize_check_loss(columns, outcome, columns[0], 0.5, zero, np.arange(0), zero)
print(*vertex.coefficients)
"""


@pytest.fixture
def project(tmp_path):
    """A directory with a package of the solvers, their dependencies and `MODULE_SOURCES`."""
    package = tmp_path / "survquant"
    for name in ("core", "solvers"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PACKAGE_DIRECTORY / name, package / name, ignore=ignore)
    for name, source in (MODULE_SOURCES | {"__init__.py": ""}).items():
        (package / name).write_text(source)
    return tmp_path


def run_script(project, script=EVALUATE_SCRIPT, **variables):
    process = subprocess.run(
        [sys.executable, "-B", "-W", "error", "-c", script],
        cwd=project,
        env=os.environ | {"NUMBA_CACHE_DIR": str(project / "cache")} | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def list_entries(project, module="*"):
    return list(project.rglob(f"survquant.{module}-*.bin"))


def test_only_compilation_at_a_terminal_prints_a_notice(project):
    capture = "import sys; sys.stderr = sys.stdout"
    terminal = capture + "; sys.stdout.isatty = lambda: True"
    assert run_script(project, capture + EVALUATE_SCRIPT) == "21 compiled"
    assert run_script(project, terminal + EVALUATE_SCRIPT) == "21 cached"
    for entry in list_entries(project):
        entry.unlink()
    notice, output = run_script(project, terminal + EVALUATE_SCRIPT).splitlines()
    assert "compiling" in notice and output == "21 compiled"


def test_indirect_dependency_invalidates_cache(project):
    assert run_script(project) == "21 compiled"
    (project / "survquant/unrelated.py").write_text("FACTOR = 4")
    assert run_script(project) == "21 cached"
    (project / "survquant/constants.py").write_text("FACTOR = 3")
    assert run_script(project) == "31 compiled"
    assert len(list_entries(project)) == 2


def test_edit_after_import_does_not_cache_old_code(project):
    edit = "import pathlib, survquant.caller\n"
    edit += "pathlib.Path('survquant/constants.py').write_text('FACTOR = 3')"
    assert run_script(project, edit + EVALUATE_SCRIPT) == "21 compiled"
    assert run_script(project) == "31 compiled"


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_failed_write_is_cache_miss(project):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert run_script(project, limit + EVALUATE_SCRIPT) == "21 compiled"
    assert {entry.stat().st_size for entry in list_entries(project)} == {1000}
    assert run_script(project) == "21 compiled"
    assert run_script(project) == "21 cached"


def test_no_writable_directory_disables_cache(project):
    blocking_file = project / "survquant/__pycache__"
    blocking_file.touch()
    variables = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(blocking_file))
    assert run_script(project, **variables) == "21 compiled"


def test_results_do_not_depend_on_cache_state(project, capsys):
    """Compare this process with one that loads every entry, and one that compiles the callers."""
    exec(SMOOTH_SCRIPT, {})
    expected = capsys.readouterr().out.strip()
    for entry in PACKAGE_DIRECTORY.glob("*/__pycache__/survquant.*.bin"):
        destination = project / entry.relative_to(PACKAGE_DIRECTORY.parent)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(entry, destination)
    assert run_script(project, SMOOTH_SCRIPT, NUMBA_CACHE_DIR="") == expected
    entries = list_entries(project, "solvers.smooth_bfgs")
    assert entries
    for entry in entries:
        entry.unlink()
    assert run_script(project, SMOOTH_SCRIPT, NUMBA_CACHE_DIR="") == expected


def test_solvers_run_with_jit_disabled(project):
    division = "from survquant.core.compiled import compiled; compiled(np.divide)(1.0, 0.0)"
    output = run_script(project, SMOOTH_SCRIPT + division + EXACT_SCRIPT, NUMBA_DISABLE_JIT="1")
    assert output.endswith("\n50.0")


@cache
def parse_package():
    return {path: ast.parse(path.read_text()) for path in PACKAGE_DIRECTORY.rglob("*.py")}


def test_imports_are_absolute():
    """The cache key follows absolute imports only."""
    for path, tree in parse_package().items():
        assert not any(
            isinstance(node, ast.ImportFrom) and node.level for node in ast.walk(tree)
        ), path


def is_compiled(node):
    decorators = {ast.unparse(decorator) for decorator in getattr(node, "decorator_list", [])}
    return bool(decorators & {"compiled", "compiled_in_order", "compiled_in_caller"})


def test_functions_called_from_python_return_scalars():
    trees = parse_package()
    restricted_names = {
        path: {
            node.name
            for node in filter(is_compiled, tree.body)
            if ast.unparse(node.returns) not in {"None", "bool", "int", "float"}
        }
        for path, tree in trees.items()
    }
    violations = []
    for path, tree in trees.items():
        names = set(restricted_names[path])
        for node in tree.body:
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    module = PACKAGE_DIRECTORY.parent.joinpath(*node.module.split("."))
                    if alias.name in restricted_names.get(module.with_suffix(".py"), ()):
                        names.add(alias.asname or alias.name)
                    members = restricted_names.get(module / f"{alias.name}.py", ())
                    names |= {f"{alias.asname or alias.name}.{member}" for member in members}
            elif not is_compiled(node):
                calls = [child for child in ast.walk(node) if isinstance(child, ast.Call)]
                called_names = {ast.unparse(call.func) for call in calls}
                violations += [f"{path.name}: {name}" for name in called_names & names]
    assert not violations


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_sigint_during_compilation_is_raised_outside_llvm_and_compilation_can_repeat(tmp_path):
    script = """
import signal
from numba.core import event
from survquant.solvers.edges import dot
import numpy as np

class Interrupter(event.Listener):
    count = 0
    def on_start(self, _):
        self.count += 1
        if self.count == 5:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:  # as a ctypes callback discards it
                pass
    def on_end(self, _):
        pass

signal.signal(signal.SIGINT, signal.default_int_handler)
event.register("numba:llvm_lock", Interrupter())
try:
    dot(np.ones(2), np.ones(2))
except KeyboardInterrupt:
    print("interrupted", dot(np.ones(2), np.ones(2)))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "interrupted 2.0\n"
