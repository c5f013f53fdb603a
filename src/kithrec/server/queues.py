"""Separate executors by request cost, so that a large request cannot block small ones."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from fastapi import HTTPException, Request

from kithrec.server.limits import MAX_PENDING_LARGE_REQUESTS, MAX_PENDING_WRITES

#: In units of one user's default list. Up to `TINY_COST`, a thread switch dominates.
TINY_COST, SMALL_COST, LARGE_COST = 2, 40, float("inf")


class _SerialQueue:
    """A bounded queue for one thread. A task is cancelled if its client disconnects."""

    def __init__(self, name: str, max_length: int, status: int, monitor_threshold: int) -> None:
        """Reject with `status` at `max_length`. Disconnects are costly to detect, so they are
        monitored only above `monitor_threshold` pending tasks."""
        self._monitor_threshold = monitor_threshold
        self.pool, self._pending_count = ThreadPoolExecutor(1, "kithrec"), 0
        self._max_length, self._status = max_length, status
        self._overflow_message = f"The limit of {max_length} pending {name} is reached."

    async def run_task[Result](self, request: Request, task: Callable[[], Result]) -> Result:
        return await self.await_result(request, lambda: self.pool.submit(task))

    async def await_result[Result](
        self, request: Request, submit_task: Callable[[], Future[Result]]
    ) -> Result:
        if self._pending_count >= self._max_length:
            raise HTTPException(self._status, self._overflow_message, {"retry-after": "5"})
        future = asyncio.wrap_future(submit_task())
        self._pending_count += 1
        disconnect = (
            asyncio.ensure_future(_wait_for_disconnect(request))
            if self._pending_count > self._monitor_threshold
            else future
        )
        try:
            if disconnect is not future:
                await asyncio.wait([future, disconnect], return_when=asyncio.FIRST_COMPLETED)
                if not future.done():
                    raise HTTPException(499, "The client disconnected.")
            return await future
        finally:
            self._pending_count -= 1
            future.cancel()
            disconnect.cancel()


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


class RequestQueues:
    def __init__(self) -> None:
        self._small_pool = ThreadPoolExecutor(2, "kithrec")
        self._large_queue = _SerialQueue("large requests", MAX_PENDING_LARGE_REQUESTS, 429, 1)
        #: Separate, so that an unresponsive store cannot block list requests.
        self.writes = _SerialQueue("writes", MAX_PENDING_WRITES, 503, MAX_PENDING_WRITES // 2)
        self.rooms = _SerialQueue(
            "room requests", MAX_PENDING_WRITES, 503, MAX_PENDING_LARGE_REQUESTS
        )
        #: Separate, because an aggregation over the store can take seconds.
        self.reports = _SerialQueue("reports", MAX_PENDING_WRITES, 503, 1)

    async def run_task[Result](
        self, request: Request, cost: float, task: Callable[[], Result]
    ) -> Result:
        if cost <= TINY_COST:
            return task()
        if cost <= SMALL_COST:
            return await asyncio.wrap_future(self._small_pool.submit(task))
        return await self._large_queue.run_task(request, task)

    def close(self) -> None:
        queues = self._large_queue, self.writes, self.rooms, self.reports
        for pool in (self._small_pool, *(queue.pool for queue in queues)):
            pool.shutdown(wait=False, cancel_futures=True)
