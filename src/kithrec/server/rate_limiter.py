"""Per-client rate limiting."""

import time

from fastapi import HTTPException

#: Beyond this number of clients, the least recently seen one is evicted.
MAX_CLIENTS = 10_000


class RateLimiter:
    """A token bucket for each client. Only the event loop uses it, so it needs no lock."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval_seconds, self._burst_seconds = 1 / per_second, (burst - 1) / per_second
        #: The monotonic time at which each client's bucket will be full again.
        self._refill_times: dict[str, float] = {}

    def check_bucket(self, client: str) -> None:
        """Raise status 429 if the bucket of `client` is empty."""
        if (
            delay := self._refill_times.get(client, 0) - self._burst_seconds - time.monotonic()
        ) > 0:
            headers = {"retry-after": str(int(delay) + 1)}
            raise HTTPException(429, "Too many requests. Wait a moment.", headers)

    def consume_token(self, client: str) -> None:
        """Remove one token from the bucket of `client`, or raise status 429."""
        self.check_bucket(client)
        self._refill_times[client] = (
            max(self._refill_times.pop(client, 0), time.monotonic()) + self._interval_seconds
        )
        if len(self._refill_times) > MAX_CLIENTS:
            del self._refill_times[next(iter(self._refill_times))]
