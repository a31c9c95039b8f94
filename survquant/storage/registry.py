"""The encoder and decoder of each kind of result, which `serialization/` registers."""

from collections.abc import Callable
from typing import Any, NamedTuple

type Record = dict[str, Any]  # a tree of dicts, lists, scalars and arrays


class Codec(NamedTuple):
    """The conversion between a result class and its record in the current format."""

    kind: str  # the name in files
    result_class: type
    encode: Callable[[Any], Record]
    decode: Callable[[Record], Any]


CODECS_BY_KIND: dict[str, Codec] = {}
CODECS_BY_CLASS: dict[type, Codec] = {}


def register_codec(*codecs: Codec) -> None:
    """Make the classes of `codecs` saveable."""
    for codec in codecs:
        CODECS_BY_KIND[codec.kind] = CODECS_BY_CLASS[codec.result_class] = codec
