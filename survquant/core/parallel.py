"""Parallel execution through joblib, with a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController
lazy from joblib import Parallel, delayed
lazy from joblib.parallel import get_active_backend
lazy from tqdm import tqdm

_PROGRESS_DELAY_SECONDS = 2


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, and yield the number that it had.

    The limit is global, so a context that finds it in force must not restore it later.
    """
    blas = _get_blas_controller()
    counts = [library["num_threads"] for library in blas.info()]
    with blas.limit(limits=1) if max(counts, default=1) > 1 else nullcontext():
        yield min(counts, default=1)


def create_progress_bar(total: int, label: str) -> tqdm:
    """Return a progress bar that appears after a delay, in terminals and notebooks only."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        total=total,
        desc=label,
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=not is_interactive,
    )


def run_tasks[Result](
    tasks: Sequence[Callable[[], Result]], n_jobs: int | None, label: str
) -> Iterator[Result]:
    """Yield the result of each picklable task, in order.

    Tasks run on threads unless ``joblib.parallel_config`` selects another backend. ``n_jobs=None``
    takes the worker count from there too, and otherwise uses every core. Tasks should be short,
    because those that are running continue after an interrupt.
    """
    backend, configured_job_count = get_active_backend()
    if n_jobs is None:
        n_jobs = configured_job_count or -1
    pool = Parallel(
        n_jobs if len(tasks) > 1 else 1,
        prefer="threads",
        return_as="generator" if backend.supports_return_generator else "list",
    )
    with limit_blas_threads(), create_progress_bar(len(tasks), label) as progress_bar:
        for result in pool(delayed(task)() for task in tasks):
            progress_bar.update()
            yield result
