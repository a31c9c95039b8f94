"""The memory that this process may use, and the check that precedes each large allocation."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

lazy import psutil

_BYTES_PER_VALUE = 8
_MIN_CHECKED_BYTES = 100e6  # reading the limits would be a visible part of a smaller job
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def validate_memory(value_count: float, task: str, remedy: str) -> None:
    """Raise a ValueError if `value_count` 8-byte values exceed a memory limit of this process."""
    required_bytes = _BYTES_PER_VALUE * value_count
    if required_bytes < _MIN_CHECKED_BYTES:
        return
    limit_bytes, source = min(_iter_memory_limits())
    if required_bytes > limit_bytes:
        raise ValueError(
            f"{task} needs about {required_bytes / 1e9:,.1f} GB of memory, and {source} allows "
            f"{limit_bytes / 1e9:,.1f} GB. {remedy}"
        )


def _iter_memory_limits() -> Iterator[tuple[int, str]]:
    """Yield each limit in bytes, with a description of its source."""
    yield psutil.virtual_memory().total, "this machine"
    if sys.platform != "linux":  # other systems do not enforce the limits below
        return
    process = psutil.Process()
    usage = process.memory_info()
    for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        soft_limit, _ = process.rlimit(resource)
        if soft_limit != psutil.RLIM_INFINITY:
            yield max(soft_limit - used_bytes, 0), "the process's ulimit"
    for limit_bytes in _read_cgroup_limits():
        yield limit_bytes, "the container or job"


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control group and its ancestors."""
    limits = []
    with suppress(OSError):
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            # Version 2 has one hierarchy with no controller name; version 1 has one per controller.
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            directory = Path(group.lstrip("/"))
            for ancestor in (directory, *directory.parents):
                with suppress(OSError, ValueError):  # an absent file, or the value "max"
                    path = _CGROUP_ROOT / controllers / ancestor / file_name
                    limits.append(int(path.read_text()))
    return limits
