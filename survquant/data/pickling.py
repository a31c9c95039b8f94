"""Pickles of the user's functions and objects, and inspection of what they refer to."""

import io
import pickle
import sys
from collections.abc import Callable, Mapping
from types import CodeType, GetSetDescriptorType, LazyImportType
from typing import Any, NamedTuple

import cloudpickle

BYTECODE_VERSION = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"


class PickledValue(NamedTuple):
    """A value that is unpickled only when a prediction needs it."""

    content: bytes | None  # None if a version 1 file had no usable pickle of it
    bytecode_version: str | None  # None if it contains no bytecode

    @classmethod
    def from_value(
        cls, value: Any, visit: Callable[[Any], None] = lambda item: None
    ) -> PickledValue:
        """Pickle `value`, and call `visit` on every object that the pickle contains."""
        buffer = io.BytesIO()
        pickler = _VisitingPickler(buffer, visit)
        pickler.dump(value)
        return cls(buffer.getvalue(), BYTECODE_VERSION if pickler.has_bytecode else None)

    def load(self, name: str) -> Any:
        """Return the value of `name`. Another version's bytecode could crash the interpreter."""
        remedy = (
            f'To predict, define it and pass it: sq.load(path, functions={{"{name}": {name}}}).'
        )
        if self.content is None or self.bytecode_version not in (None, BYTECODE_VERSION):
            raise ValueError(
                f"The formula uses {name}, which was saved by "
                f"{self.bytecode_version or 'another environment'} and cannot run on "
                f"{BYTECODE_VERSION}. {remedy}"
            )
        try:
            return pickle.loads(self.content)
        except (ImportError, AttributeError) as error:
            raise ValueError(
                f"The formula uses {name}, which cannot be imported ({error}). {remedy}"
            ) from error


def load_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values`, with each `PickledValue` unpickled."""
    return {
        name: value.load(name) if isinstance(value, PickledValue) else value
        for name, value in values.items()
    }


def resolve_lazy_import(value: Any) -> Any:
    """Return the object that a ``lazy import`` proxy refers to, and other values unchanged."""
    return value.resolve() if isinstance(value, LazyImportType) else value


class _VisitingPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, visit: Callable[[Any], None]) -> None:
        super().__init__(file, protocol=5)
        self.visit = visit
        self.has_bytecode = False

    def persistent_id(self, item: Any) -> None:
        """Inspect `item`. Unlike the other hooks, this one is called for built-in types too."""
        self.has_bytecode |= isinstance(item, CodeType)
        self.visit(item)

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, LazyImportType):  # a function's global that no call has used yet
            return next, (iter([item.resolve()]),)
        if isinstance(item, GetSetDescriptorType) and item.__objclass__ is object:
            # patsy.stateful_transform copies a class's unused __weakref__ and __dict__ descriptors
            # to a function, and cloudpickle cannot restore them on Python 3.15.
            return type(None), ()
        return super().reducer_override(item)
