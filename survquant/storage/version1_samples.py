"""Migration of samples and designs from format version 1."""

import io
import pickle
from typing import Any

from survquant.storage.registry import Record


def migrate_sample(record: Record) -> Record:
    """Return the version 2 record of a version 1 "sample"."""
    row_count = len(record["endog"])
    return {
        "kind": "sample",
        "censoring": {
            "side": record["side"],
            "recorded": record["endog"],
            "is_observed": record["status"],
            "limit": record["limit"],
            "entry": None,
            "cause": None,
        },
        "exog": record["exog"],
        "weights": record["weights"],
        "groups": record["groups"],
        "design": _migrate_design(record["design"], [row_count, row_count + record["n_dropped"]]),
        "index": record["index"],
        "endog_name": record["endog_name"],
        "dropped_row_count": record["n_dropped"],
        "is_reflected": False,
    }


def _migrate_design(record: Record, row_counts: list[int]) -> Record:
    if record["kind"] == "array-design":
        return {
            "kind": "array",
            "names": list(record["names"]),
            "constant_index": record["constant"],
            "constant_value": record["constant_value"],
        }
    if record["kind"] == "selected-design":
        return {
            "kind": "selected",
            "full_design": _migrate_design(record["whole"], row_counts),
            "column_indices": list(record["columns"]),
            "selection": None,
        }
    return {
        "kind": "formula",
        "right_side": record["right"],
        "names": list(record["names"]),
        "terms": [_migrate_term(term) for term in record["terms"]],
        # Splitting this pickle into values requires evaluating the formula, which decoding does.
        "namespace": {
            "expressions": {},
            "values": {},
            "row_counts": row_counts,
            "version1_pickle": record["namespace"],
        },
        "rows": {
            "kind": "fitted",
            "columns": record["columns"],
            "probe_indices": record["probe_rows"],
            "probe_exog": record["probe"],
        },
    }


def _migrate_term(record: Record) -> Record:
    return {
        "name": record["name"],
        "start": record["start"],
        "stop": record["stop"],
        "is_categorical": record["categorical"],
        "variables": list(record["variables"]),
    }


class Placeholder:
    """Substitutes for a function or class that was not unpickled, and for its instances."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def load_without_bytecode(content: bytes) -> dict[str, Any]:
    """Unpickle a version 1 namespace, with a `Placeholder` for whatever needs bytecode.

    Version 1 does not record the Python version, and another version's code objects can crash
    the interpreter. An object that cannot be imported becomes a `Placeholder` too.
    """
    return _PlaceholderUnpickler(io.BytesIO(content)).load()


class _PlaceholderUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # cloudpickle's helpers build code, functions and classes; only `subimport` does not.
        if module.partition(".")[0] == "cloudpickle" and name != "subimport":
            return lambda *arguments: Placeholder
        try:
            return super().find_class(module, name)
        except ImportError, AttributeError:
            return Placeholder
