"""Detect a fork, after which Polars' thread pool has no threads and would deadlock."""

import os

from kithrec.errors import KithrecError

_pool_process_id: int | None = None


def require_polars_threads(operation: str) -> None:
    """Raise `KithrecError`, naming `operation`, if a parent process started Polars' thread pool.

    Call it before any use of that pool. Single requests do not use it.
    """
    global _pool_process_id
    _pool_process_id = _pool_process_id or os.getpid()
    if _pool_process_id != os.getpid():
        raise KithrecError(
            f"{operation} cannot run in a forked process, because Polars' threads do not survive a "
            "fork. Do it before forking, or start processes with "
            "multiprocessing.get_context('spawn'), or run gunicorn without --preload."
        )
