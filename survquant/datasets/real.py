"""The real data sets distributed with the package."""

from pathlib import Path

import pandas as pd

from survquant.core.validation import validate_choice

NAMES = ("channing", "engel", "gbsg2", "mroz", "recid", "rossi")
_DATA_DIRECTORY = Path(__file__).parent / "data"


def load(name: str) -> pd.DataFrame:
    """Read a data set. `describe` gives its source, columns and censoring.

    Parameters
    ----------
    name : {"channing", "engel", "gbsg2", "mroz", "recid", "rossi"}

    Returns
    -------
    DataFrame
    """
    validate_choice("name", name, NAMES)
    return pd.read_csv(_DATA_DIRECTORY / f"{name}.csv")


def describe(name: str) -> str:
    """Return a data set's source, columns and censoring.

    Parameters
    ----------
    name : {"channing", "engel", "gbsg2", "mroz", "recid", "rossi"}

    Returns
    -------
    str
    """
    validate_choice("name", name, NAMES)
    return (_DATA_DIRECTORY / f"{name}.txt").read_text(encoding="utf-8")
