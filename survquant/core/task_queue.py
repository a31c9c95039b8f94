"""A queue of numbered tasks for compiled loops, whose rounds are too short for Python's threads.

The owner publishes a round, runs tasks until none is left, and waits for those that helpers have
claimed. It never waits for a helper to start, so a busy machine cannot stall it.
"""

import os
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from survquant.core.compiled import compiled, replace_with_ir
from survquant.core.typing import Array

_UNCLAIMED, _UNFINISHED, _IS_CLOSED = range(3)  # the queue's counters
# Heuristic, about 0.1 seconds: a helper leaves a queue whose owner is compiling or was interrupted.
_MAX_IDLE_COUNT = 200_000


def create_queue() -> Array:
    """Return an open queue without tasks."""
    return np.zeros(3, np.int64)


def set_queue_closed(queue: Array, is_closed: bool) -> None:
    """Close the queue, so that its helpers return, or open it again."""
    queue[_IS_CLOSED] = is_closed


def _build_atomic_emitter(operation: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counters = context.make_array(signature.args[0])(context, builder, arguments[0])
        pointer = builder.gep(counters.data, [arguments[1]])
        return builder.atomic_rmw(operation, pointer, arguments[2], "seq_cst")

    return emit


@replace_with_ir(numba.int64, _build_atomic_emitter("add"))
def _fetch_add(queue: Array, index: int, increment: int) -> int:
    queue[index] += increment
    return queue[index] - increment


@replace_with_ir(numba.int64, _build_atomic_emitter("xchg"))
def _exchange(queue: Array, index: int, value: int) -> int:
    previous, queue[index] = queue[index], value
    return previous


def _emit_yield(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    name = "sched_yield" if os.name == "posix" else "SwitchToThread"
    function_type = ir.FunctionType(ir.IntType(32), [])
    builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [])


@replace_with_ir(numba.void, _emit_yield)
def _yield_processor() -> None:
    """Let another thread run."""


@compiled
def publish_tasks(queue: Array, task_count: int) -> None:
    """Start a round. Helpers see everything that the owner wrote before this call."""
    _exchange(queue, _UNFINISHED, task_count)
    _exchange(queue, _UNCLAIMED, task_count)


@compiled
def claim_task(queue: Array, has_finished_task: bool, is_owner: bool) -> int:
    """Return the next task's number, or -1 at the end of the owner's round or of the queue."""
    if has_finished_task:
        _fetch_add(queue, _UNFINISHED, -1)
    idle_count = 0
    while is_owner or idle_count < _MAX_IDLE_COUNT:
        unclaimed_count = _fetch_add(queue, _UNCLAIMED, -1)
        if unclaimed_count > 0:
            return unclaimed_count - 1
        if not _fetch_add(queue, _UNFINISHED, 0) if is_owner else _fetch_add(queue, _IS_CLOSED, 0):
            break
        _yield_processor()
        idle_count += 1
    return -1
