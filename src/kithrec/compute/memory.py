"""Reject an operation that would exceed the available memory, before it allocates."""

from kithrec.compute.cgroups import read_memory_limit
from kithrec.errors import KithrecError

#: Smaller allocations skip the check, which reads several system files.
MIN_CHECKED_BYTES = 64e6


def measure_available_bytes() -> int:
    """Return the minimum of the free memory and what the cgroup and `RLIMIT_AS` still allow."""
    import psutil

    process = psutil.Process()
    remaining_bytes = [
        psutil.virtual_memory().available,
        read_memory_limit() - process.memory_info().rss,
    ]
    if hasattr(psutil, "RLIMIT_AS"):
        address_space_limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space_limit != psutil.RLIM_INFINITY:
            remaining_bytes.append(address_space_limit - process.memory_info().vms)
    return max(0, int(min(remaining_bytes)))


def require_memory(required_bytes: float, operation: str) -> None:
    """Raise `KithrecError`, naming `operation`, if `required_bytes` are not available."""
    if required_bytes > MIN_CHECKED_BYTES and required_bytes > (
        available := measure_available_bytes()
    ):
        raise KithrecError(
            f"{operation} needs about {required_bytes / 1e9:,.1f} GB of memory, "
            f"and {available / 1e9:,.1f} GB is free."
        )
