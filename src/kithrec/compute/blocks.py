"""Map a function over fixed blocks of work, on threads or on a Ray cluster."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from kithrec.compute.blas import limit_blas_threads
from kithrec.compute.cgroups import read_cpu_limit
from kithrec.compute.kernel import Array
from kithrec.errors import KithrecError

#: A callback that receives a label, the completed step count and the total step count.
Progress = Callable[[str, int, int], None]
MAX_THREADS = 1024


@dataclass(frozen=True)
class Workers:
    """Where parallel work runs. Block boundaries do not depend on it, so neither do results.

    Args:
        threads: The number of threads. The default is the number of usable CPU cores.
        ray: The address of a Ray cluster, or `'local'` to start one. Without it, threads are used.
        progress: A callback that receives a label, the completed step count and the total.

    Raises:
        KithrecError: If `threads` is not from 1 to 1024.
    """

    threads: int | None = None
    ray: str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise KithrecError(f"Expected `threads` from 1 to {MAX_THREADS}, got {self.threads}.")

    @property
    def thread_count(self) -> int:
        """The value of `threads`, or else the number of usable CPU cores."""
        return self.threads or _count_usable_cores()

    def map_blocks[Block, Result](
        self, function: Callable[[Block], Result], blocks: Sequence[Block]
    ) -> list[Result]:
        """Call `function` on each block, always on threads, so it may write to shared arrays.

        Args:
            function: Called with one block.
            blocks: The units of work.

        Returns:
            The results, in the order of `blocks`.
        """
        return list(self._map_on_threads(function, blocks))

    def stream_blocks[Shared, Block, Result](
        self,
        function: Callable[[Shared, Block], Result],
        shared: Shared,
        blocks: Sequence[Block],
        label: str,
    ) -> Iterator[Result]:
        """Call `function(shared, block)` on each block, with a bounded number of pending results.

        Args:
            function: Must be importable and have no side effects, since Ray may run it remotely.
            shared: The first argument of every call, which is sent to each node once.
            blocks: The units of work.
            label: The label for progress reports.

        Yields:
            The results, in the order of `blocks`.
        """
        if self.ray is not None:
            from kithrec.compute.cluster import map_on_cluster

            results = map_on_cluster(self.ray, function, shared, blocks)
        else:
            results = self._map_on_threads(lambda block: function(shared, block), blocks)
        with ExitStack() as stack:
            if len(blocks) > 1:
                stack.enter_context(limit_blas_threads())
            yield from self.track_progress(results, label, len(blocks))

    def track_progress[Result](
        self, steps: Iterable[Result], label: str, total: int
    ) -> Iterator[Result]:
        """Iterate over `steps`, and report progress.

        Args:
            steps: The results of the steps.
            label: The name of the task in the progress report.
            total: The expected number of steps.

        Yields:
            Each of `steps`, unchanged.
        """
        report_progress = self.progress or (lambda *_: None)
        try:
            for completed_count, step in enumerate(steps):
                report_progress(label, completed_count, total)
                yield step
        finally:
            report_progress(label, total, total)

    def track_range(self, total: int, label: str) -> Iterator[int]:
        """Iterate over `range(total)`, and report progress.

        Args:
            total: The number of steps.
            label: The name of the task in the progress report.

        Returns:
            An iterator of step indices.
        """
        return self.track_progress(range(total), label, total)

    def _map_on_threads[Block, Result](
        self, function: Callable[[Block], Result], blocks: Sequence[Block]
    ) -> Iterator[Result]:
        if len(blocks) <= 1 or self.thread_count == 1 or getattr(_thread_state, "in_pool", False):
            yield from map(function, blocks)
            return
        pool = _get_thread_pool(self.thread_count, os.getpid())
        pending: deque[Future[Result]] = deque()
        try:
            for block in blocks:
                pending.append(pool.submit(function, block))
                if len(pending) > 4 * self.thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


_thread_state = threading.local()


@cache
def _count_usable_cores() -> int:
    return math.ceil(min(os.process_cpu_count() or 1, read_cpu_limit()))


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Cache by `process_id`, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(
        thread_count, "kithrec", lambda: setattr(_thread_state, "in_pool", True)
    )


def split_into_blocks(count: int, size: int) -> list[slice]:
    """Return consecutive slices of at most `size` elements that cover `range(count)`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def split_by_cost(costs: Array, budget: float) -> list[slice]:
    """Return consecutive slices of `costs` that each sum to about `budget`."""
    cumulative_costs = np.cumsum(costs) - costs
    starts = np.flatnonzero(np.diff(cumulative_costs // budget, prepend=-1))
    return [slice(*bounds) for bounds in pairwise([*starts.tolist(), len(costs)])]
