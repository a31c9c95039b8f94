"""The package's exception and warning classes."""

import os
import warnings
from pathlib import Path

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


class IdentificationError(ValueError):
    """The data do not identify the requested quantile, usually because of censoring."""


class IdentificationWarning(UserWarning):
    """Part of a result is not identified, or is based on very few observations."""


def emit_warning(message: str, category: type[Warning] = IdentificationWarning) -> None:
    """Issue a warning that is attributed to the first caller outside the package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
