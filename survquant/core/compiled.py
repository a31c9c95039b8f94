"""Compilation of numerical loops with numba: options, disk cache and interrupts.

Two rules make Ctrl-C work in compiled code, in any package:

- A function that Python calls returns a scalar or None, and writes to output arrays. If a signal
  is pending, returning a named tuple segfaults, and returning arrays can raise SystemError.
- A loop that can run for a second calls `is_interrupted`. If that is true, the function and its
  compiled callers return at once, and the exception is raised in the Python caller.
"""

import hashlib
import pickle
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, Literal

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps
from numba.extending import intrinsic, lower_builtin, type_callable

# Sums may be reordered so that they vectorize; NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}

# Heuristic: scalar operations between checks for signals, or a few hundredths of a second. It
# trades the response time against waiting for the GIL.
_SIGNAL_CHECK_INTERVAL = 2**25

IS_JIT_ENABLED = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]

_IMPORT_ROOT = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(rb"(?:from|import) (survquant[\w.]*)")


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, release the GIL in it, and cache its machine code.

    It is always inlined into compiled callers. Otherwise each caller has a copy that is optimized
    again, with sums in another order, and the linker takes the first copy that the process loaded.
    """
    return _compile(function, _FAST_MATH)


def compiled_in_order[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compiled`, but without reordering, so that all inlined copies round alike."""
    return _compile(function, {"contract", "nsz"})


def compiled_in_caller[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `compiled`, but it has no machine code of its own unless Python calls it.

    This is for a function with one caller and large callees, which LLVM would optimize once more.
    """
    return _compile(function, _FAST_MATH, inline="always")


def _compile[Function: Callable[..., Any]](
    function: Function, fast_math: set[str], inline: Literal["never", "always"] = "never"
) -> Function:
    if not IS_JIT_ENABLED:
        return np.errstate(all="ignore")(function)  # compiled arithmetic does not warn either
    dispatcher: Any = numba.jit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath=fast_math,
        forceinline=True,
        inline=inline,
    )
    with suppress(OSError):  # the source files are not readable
        dispatcher._cache = _MachineCodeCache(function)
    dispatcher.compile = _defer_interrupts()(dispatcher.compile)
    return dispatcher


def replace_with_ir[Function: Callable[..., Any]](
    result_type: Any, emit: Callable[..., Any]
) -> Callable[[Function], Function]:
    """Return a decorator that makes compiled calls of a function run the LLVM code of `emit`.

    `emit` takes numba's context, builder, signature and arguments. The function's own body is the
    specification, and runs when compilation is disabled.
    """

    def register(function: Function) -> Function:
        type_callable(function)(lambda _: wraps(function)(lambda *arguments: result_type))
        lower_builtin(function, numba.types.VarArg(numba.types.Any))(emit)
        return function

    return register


class _DeferredInterrupt(event.Listener):
    """Records SIGINT, and raises it at the start of the main thread's next compiler pass."""

    is_pending = False

    def record_signal(self, *arguments: object) -> None:
        self.is_pending = True

    def on_start(self, event: object) -> None:
        if self.is_pending and threading.current_thread() is threading.main_thread():
            self.is_pending = False
            raise KeyboardInterrupt

    def on_end(self, event: object) -> None:
        pass


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Keep KeyboardInterrupt out of LLVM's callbacks, which would be aborted and discard it."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # also in a nested compilation
        return
    interrupt = _DeferredInterrupt()
    signal.signal(signal.SIGINT, interrupt.record_signal)
    try:
        with event.install_listener("numba:run_pass", interrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupt.on_start(None)


@cache
def _scan_source(path: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of a source file, and the package's source files that it imports."""
    source = path.read_bytes()
    imported_paths: list[Path] = []
    for name in _IMPORT_PATTERN.findall(source):
        target = _IMPORT_ROOT.joinpath(*name.decode().split("."))
        imported_paths += target.rglob("*.py") if target.is_dir() else [target.with_suffix(".py")]
    return hashlib.sha256(source).digest(), imported_paths


@cache
def _hash_dependencies(filename: str) -> str:
    """Return a digest of a source file and of its direct and indirect imports in the package."""
    digests: dict[Path, bytes] = {}
    pending = [Path(filename)]
    while pending:
        if (path := pending.pop()) not in digests:
            digests[path], imported_paths = _scan_source(path)
            pending += imported_paths
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()[:16]


@cache
def _report_compilation() -> None:
    """Explain the delay to a user at a terminal, once in each process."""
    with suppress(OSError, ValueError):  # the stream is closed
        if sys.stderr is not None and sys.stderr.isatty():
            print(
                "survquant: compiling for first use, which takes several seconds.", file=sys.stderr
            )


class _MachineCodeCache(NullCache):
    """A disk cache with one checksummed file per signature, whose failures are cache misses.

    numba's own cache ignores changes to callees and constants in other files, and raises on I/O
    errors. It has no public hook for either, so this replaces the dispatcher's `_cache`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        # Computed at import, because the files can change while the process runs.
        self.source_digest = _hash_dependencies(function.__code__.co_filename)

    def load_overload(self, signature: object, context: Any) -> object:
        """Return the cached compilation result for `signature`, or None."""
        context.refresh()
        with suppress(OSError, RuntimeError):  # RuntimeError: no directory is writable
            serializer = CompileResultCacheImpl(self.function)
            content = self._get_path(serializer, signature, context).read_bytes()
            checksum, payload = content[:32], content[32:]
            if checksum == hashlib.sha256(payload).digest():
                return serializer.rebuild(context, pickle.loads(payload))
        _report_compilation()
        return None

    def save_overload(self, signature: object, result: Any) -> None:
        """Save `result`, and delete the module's entries for other versions of the source."""
        with suppress(OSError, RuntimeError):
            serializer = CompileResultCacheImpl(self.function)
            path = self._get_path(serializer, signature, result.target_context)
            for entry in path.parent.glob(f"{self.function.__module__}-*.bin"):
                if self.source_digest not in entry.name:
                    entry.unlink(missing_ok=True)
            if serializer.check_cachable(result):
                payload = dumps(serializer.reduce(result))
                path.write_bytes(hashlib.sha256(payload).digest() + payload)

    def _get_path(self, serializer: Any, signature: object, context: Any) -> Path:
        target = numba.__version__, sys.version, context.codegen().magic_tuple()
        key = hashlib.sha256(repr((self.function.__qualname__, signature, target)).encode())
        name = f"{self.function.__module__}-{self.source_digest}-{key.hexdigest()[:16]}.bin"
        return Path(serializer.locator.get_cache_path(), name)


@intrinsic
def _run_signal_handlers(typing_context: Any) -> tuple[Any, Any]:
    """Run Python's handlers of pending signals, and return whether one raised an exception.

    Propagating it through compiled frames would leak their arrays, so it is scheduled with
    `Py_AddPendingCall`, to be raised when the interpreter resumes.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> object:
        module, integer, pointer = builder.module, ir.IntType(32), ir.IntType(8).as_pointer()

        def call(builder: Any, name: str, return_type: Any, *values: Any) -> Any:
            function_type = ir.FunctionType(return_type, [value.type for value in values])
            return builder.call(ir.Function(module, function_type, name), values)

        callback = ir.Function(module, ir.FunctionType(integer, [pointer]), "raise_exception")
        callback.linkage = "internal"
        callback_builder = ir.IRBuilder(callback.append_basic_block())
        call(callback_builder, "PyErr_SetRaisedException", ir.VoidType(), *callback.args)
        callback_builder.ret(integer(-1))

        gil_state = call(builder, "PyGILState_Ensure", integer)
        has_raised = builder.icmp_signed(
            "<", call(builder, "PyErr_CheckSignals", integer), integer(0)
        )
        with builder.if_then(has_raised):
            exception = call(builder, "PyErr_GetRaisedException", pointer)
            call(builder, "Py_AddPendingCall", integer, callback, exception)
        call(builder, "PyGILState_Release", ir.VoidType(), gil_state)
        return has_raised

    return numba.boolean(), generate


@compiled
def is_interrupted(iteration: int, iteration_cost: int) -> bool:
    """Return whether a signal handler raised an exception, such as KeyboardInterrupt.

    Call it at every `iteration` of a loop, with a rough count of the scalar operations in one.
    It checks at intervals, and only the main thread receives signals.
    """
    cost = iteration * iteration_cost % _SIGNAL_CHECK_INTERVAL + iteration_cost
    if IS_JIT_ENABLED and cost >= _SIGNAL_CHECK_INTERVAL:
        return _run_signal_handlers()  # type: ignore[call-arg]
    return False


@compiled
def estimate_pass_cost(row_count: int, column_count: int) -> int:
    """Return a heuristic `iteration_cost` for a vectorized pass over a matrix."""
    return row_count * (16 + column_count) // 4
