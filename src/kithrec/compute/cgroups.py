"""Read the memory and CPU limits of this process's control group, such as a container's."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP_FILE, MOUNT_POINT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def read_memory_limit() -> float:
    """Return the limit in bytes, or infinity if there is none."""
    limits = (
        _read_integers(directory, "memory.max", "memory.limit_in_bytes")
        for directory in _iter_directories("memory")
    )
    return min((values[0] for values in limits if values), default=math.inf)


def read_cpu_limit() -> float:
    """Return the CPU quota divided by its period, or infinity if there is no quota."""
    quotas = (
        _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for directory in _iter_directories("cpu")
    )
    return min((values[0] / values[1] for values in quotas if len(values) == 2), default=math.inf)


def _iter_directories(controller: str) -> Iterator[Path]:
    """Yield the cgroup (v1 or v2) of `controller` and its ancestors, any of which may set a limit.

    `joblib.cpu_count` reads only the root, so it misses limits such as systemd's `CPUQuota`.
    """
    with suppress(OSError):
        for line in MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, cgroup = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                path = Path(cgroup.lstrip("/"))
                yield from (MOUNT_POINT / controllers / level for level in (path, *path.parents))


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the integers in the files that exist, without "max" and -1, which mean no limit."""
    tokens = []
    for file_name in file_names:
        with suppress(OSError):
            tokens += (directory / file_name).read_text().split()
    return [int(token) for token in tokens if token.isdigit()]
