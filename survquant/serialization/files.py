"""Loading of saved results."""

import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from survquant.results.base import Results
from survquant.serialization import (  # noqa: F401 (they register codecs)
    absorbed,
    derived,
    effects,
    instruments,
    linear,
    local,
    marginal,
    penalized,
)

_SIGNATURE = b"survquant.storage"  # the module of `restore`, which every saved result names first
_HEADER_SIZE = 64  # bytes, which include the signature under any pickle protocol


def load(
    path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None = None
) -> Any:
    """Open results written by their ``save`` method.

    The file is a pickle, which can run code: open only files that you trust.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    functions : dict, optional
        Replacements for the functions that the formula calls, by name. Prediction needs them if
        they were defined in a script or notebook and saved by another version of Python.

    Returns
    -------
    results
        Results of the kind that was saved.
    """
    content = Path(path).read_bytes()
    error_message = f"{path} is not a file of survquant results, or is truncated."
    if _SIGNATURE not in content[:_HEADER_SIZE]:
        raise ValueError(error_message)
    try:
        results = pickle.loads(content)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(error_message) from error
    if not isinstance(results, Results):
        raise ValueError(f"{path} holds a {type(results).__name__}, not survquant results.")
    if functions:
        for design in results._designs:
            design.replace_functions(functions)
    return results
