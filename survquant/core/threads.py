"""Threads that share the rows of one computation.

They replace BLAS's threads, whose number they take. Work is split into blocks that depend only on
the data, and results are combined in order, so no result depends on the number of threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from itertools import islice

from survquant.core.parallel import limit_blas_threads

# Heuristic: design values below which handing work to a thread costs as much as it saves.
_MIN_SHARED_SIZE = 2**18
_PENDING_BLOCKS_PER_THREAD = 3  # bounds the memory of the results that wait for their turn

_helper_count = ContextVar("helper_count", default=0)


@cache
def _get_pool(process_id: int, helper_count: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked child does not inherit its parent's threads.

    Its threads have no helpers of their own.
    """
    return ThreadPoolExecutor(helper_count + 1, "survquant", _helper_count.set, (0,))


def _submit_task[Result](
    function: Callable[..., Result], *arguments: object
) -> Future[Result] | None:
    """Return the future of a call in the pool, or None if the pool accepts no more tasks.

    Python shuts it down when the main thread ends, although other threads may still be fitting.
    """
    pool = _get_pool(os.getpid(), _helper_count.get())
    try:
        return pool.submit(function, *arguments)
    except RuntimeError:
        pool.shutdown()  # if a thread failed to start, the task is queued and must end first
        return None


def use_threads(value_count: int) -> AbstractContextManager[None]:
    """Return a context in which work on a design of `value_count` values is shared."""
    return _replace_blas_threads() if value_count >= _MIN_SHARED_SIZE else nullcontext()


@contextmanager
def _replace_blas_threads() -> Iterator[None]:
    with limit_blas_threads() as thread_count:
        token = _helper_count.set(max(_helper_count.get(), thread_count - 1))
        try:
            yield
        finally:
            _helper_count.reset(token)


def start_helpers(function: Callable[..., object], *arguments: object) -> list[Future[object]]:
    """Call `function` on each other thread. The caller must not depend on their starting."""
    helpers = (_submit_task(function, *arguments) for _ in range(_helper_count.get()))
    return [helper for helper in helpers if helper is not None]


def join_helpers(helpers: list[Future[object]]) -> None:
    """Wait for the helpers that have started, and cancel the others."""
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def run_blocks[Block](function: Callable[[Block], object], blocks: Sequence[Block]) -> None:
    """Call `function` on each block, in any order."""
    if len(blocks) == 1:
        function(blocks[0])
        return
    pending = deque(blocks)
    helpers = start_helpers(_run_pending, function, pending)
    _run_pending(function, pending)
    join_helpers(helpers)


def _run_pending[Block](function: Callable[[Block], object], pending: deque[Block]) -> None:
    try:
        while pending:
            try:
                block = pending.popleft()
            except IndexError:  # another thread took the last one
                return
            function(block)
    finally:
        pending.clear()  # after an exception, such as KeyboardInterrupt, the others stop too


def map_blocks[Block, Result](
    function: Callable[[Block], Result], blocks: Sequence[Block]
) -> Iterator[Result]:
    """Yield the result of `function` for each block, in order."""
    helper_count = _helper_count.get()
    if not helper_count or len(blocks) == 1:
        yield from map(function, blocks)
        return
    futures = (_submit_task(function, block) for block in blocks)
    pending = deque(islice(futures, _PENDING_BLOCKS_PER_THREAD * (helper_count + 1)))
    for block in blocks:
        future = pending.popleft()
        pending.extend(islice(futures, 1))
        yield function(block) if future is None else future.result()
