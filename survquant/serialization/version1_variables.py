"""The variables of a formula in a version 1 file, whose functions were saved as bytecode."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from typing import Any

from survquant.data.expressions import is_builtin
from survquant.data.folding import ConstantFolding
from survquant.data.formula_design import FormulaDesign
from survquant.data.namespace import Namespace
from survquant.data.pickling import PickledValue
from survquant.data.syntax import NameUsage, get_factors, parse_terms
from survquant.storage.version1_samples import Placeholder, load_without_bytecode

_TRIAL_TIMEOUT_SECONDS = 120  # heuristic: far above a slow import; invalid bytecode can loop
_TRIAL_SOURCE = f"from {__name__} import run_bytecode_trial; run_bytecode_trial()"


def restore_variables(design: FormulaDesign, content: bytes) -> FormulaDesign:
    """Return `design` with the usable variables of the pickle `content`."""
    return _bind_variables(design, _load_variables(design, content))


def _load_variables(design: FormulaDesign, content: bytes) -> dict[str, Any]:
    """Return a version 1 pickle's variables, with an empty `PickledValue` for unusable ones."""
    usage = NameUsage.from_expressions(get_factors(parse_terms(design.right_side)))
    names = (usage.variables.keys() - _get_column_names(design)) | usage.functions
    try:
        variables = {
            key: item for key, item in load_without_bytecode(content).items() if key in names
        }
        unusable_names = [name for name, value in variables.items() if _has_placeholder(value)]
    except Exception:  # such as another pandas version's DataFrame; the estimates must still load
        variables = {}
        unusable_names = [name for name in names if not is_builtin(name)]
    if unusable_names and _passes_bytecode_trial(design, content):
        return pickle.loads(content)
    return variables | dict.fromkeys(unusable_names, PickledValue(None, None))


def _has_placeholder(value: Any) -> bool:
    items: list[Any] = []
    PickledValue.from_value(value, items.append)
    return any(item is Placeholder for item in items)


def _get_column_names(design: FormulaDesign) -> set[str]:
    return {name for term in design.terms for name in term.variables}


def _bind_variables(design: FormulaDesign, variables: dict[str, Any]) -> FormulaDesign:
    folding = ConstantFolding(variables, _get_column_names(design), table=None)
    codes = {name: folding.fold(name) for name in get_factors(parse_terms(design.right_side))}
    namespace = Namespace.from_variables(codes, folding.variables, design.namespace.row_counts)
    return replace(design, namespace=namespace)


def _passes_bytecode_trial(design: FormulaDesign, content: bytes) -> bool:
    """Return whether a subprocess reproduces the probe rows with the variables in `content`."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    try:
        with tempfile.TemporaryDirectory() as working_directory:  # receives any core dump
            subprocess.run(
                [sys.executable, "-c", _TRIAL_SOURCE],
                input=pickle.dumps((design, content)),
                cwd=working_directory,
                env=os.environ | {"PYTHONPATH": search_path},
                capture_output=True,
                timeout=_TRIAL_TIMEOUT_SECONDS,
                check=True,
            )
    except OSError, subprocess.SubprocessError:
        return False
    return True


def run_bytecode_trial() -> None:
    """Run the subprocess of `_passes_bytecode_trial`, whose exit status is the result."""
    design, content = pickle.load(sys.stdin.buffer)
    sys.exit(bool(_bind_variables(design, pickle.loads(content)).row_dependent_terms))
