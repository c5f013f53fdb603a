"""Limit BLAS to one thread, so that results do not depend on the number of cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class _BlasLimit:
    """A reference-counted limit. It is process-wide, so only the last exit restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limits = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        from threadpoolctl import threadpool_limits

        with self._lock:
            self._reference_count += 1
            self._limits.enter_context(threadpool_limits(1, "blas"))
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._limits.close()


limit_blas_threads = _BlasLimit()
