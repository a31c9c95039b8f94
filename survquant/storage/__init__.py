"""The file format: plain records with a version number, and their migrations.

A saved result is a pickle whose only reference to this package is `survquant.storage.restore`, so
that function must keep its path and signature.
"""

from typing import Any

from survquant.storage.pandas_codec import decode_pandas, encode_pandas
from survquant.storage.registry import CODECS_BY_CLASS, CODECS_BY_KIND, Record
lazy from survquant.storage.version1 import restore_version_1

FORMAT_VERSION = 2


def reduce_results(results: object) -> tuple[Any, ...]:
    """Return the ``__reduce__`` value that saves `results` in the current format."""
    codec = CODECS_BY_CLASS[type(results)]
    return restore, (FORMAT_VERSION, codec.kind, encode_pandas(codec.encode(results)))


def restore(version: int, kind: str, record: Record) -> Any:
    """Rebuild a saved object, migrating its `record` from an earlier format `version`."""
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format version {version}, and this survquant reads up to "
            f"{FORMAT_VERSION}. Upgrade survquant to open it."
        )
    if version == 1:
        return restore_version_1(kind, record)
    return CODECS_BY_KIND[kind].decode(decode_pandas(record))
