"""A pool of scratch buffers that are reused between calls."""

from typing import Any


class BufferPool:
    """A thread-safe pool of buffers. Zeroing new ones would take longer than one request."""

    def __init__(self) -> None:
        self._free_buffers: list[Any] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # A pool is unpickled empty.
        return BufferPool, ()

    def acquire(self) -> Any | None:
        """Remove and return a free set of buffers, or None if the pool is empty."""
        try:
            return self._free_buffers.pop()
        except IndexError:
            return None

    def release(self, buffers: Any) -> None:
        self._free_buffers.append(buffers)
