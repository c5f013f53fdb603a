"""The number of stored events per day, counted incrementally."""

import threading
import time
from collections import Counter

from sqlalchemy import func, select

from kithrec.online.analytics.days import build_day_expression, list_recent_days, to_date
from kithrec.replies.stats import DailyEventCount, EventCounts
from kithrec.storage.store import PAGE_SIZE, Store
from kithrec.storage.store_schema import EVENTS, GROUP_EVENTS
from kithrec.storage.transaction import Head

#: Deletions need a full recount. For each `PAGE_SIZE` events, it is deferred until this long after
#: the previous one, so that retention and erasures do not cause a scan on each call.
RECOUNT_SECONDS_PER_PAGE = 10


class EventCounter:
    """Caches the counts, so that a call reads only the rows stored since the previous call."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._counts = Counter[int]()
        #: The head at the last full recount, and the offset up to which rows are counted.
        self._recount_head: Head | None = None
        self._offset, self._next_recount_time = 0, 0.0

    def count_events(self, day_count: int) -> EventCounts:
        days = list_recent_days(day_count)
        with self._lock:
            head = self._store.read_head()
            if self._is_recount_due(head):
                self._counts, self._recount_head = self._count_rows(0, head), head
                delay = self._counts.total() // PAGE_SIZE * RECOUNT_SECONDS_PER_PAGE
                self._next_recount_time = time.monotonic() + delay
            else:
                self._counts += self._count_rows(self._offset, head)
            self._offset = head.checkpoint.offset
            return EventCounts(
                days=[DailyEventCount(day=to_date(day), events=self._counts[day]) for day in days]
            )

    def _is_recount_due(self, head: Head) -> bool:
        previous = self._recount_head
        if (
            previous is None
            or head.checkpoint.offset < self._offset
            or not self._store.has_checkpoint(previous.checkpoint, head)
        ):
            return True
        return time.monotonic() >= self._next_recount_time and (
            head.purge_offset != previous.purge_offset
            or self._store.has_erasures(previous.checkpoint.offset)
        )

    def _count_rows(self, after: int, head: Head) -> Counter[int]:
        counts, until = Counter[int](), head.checkpoint.offset
        for start in range(after, until, PAGE_SIZE):
            with self._store.read() as connection:
                for table in (EVENTS, GROUP_EVENTS):
                    seconds = func.coalesce(table.c.event_time, table.c.received_at)
                    day = build_day_expression(connection, seconds)
                    is_in_page = table.c.log_offset.between(
                        start + 1, min(start + PAGE_SIZE, until)
                    )
                    query = select(day, func.count()).where(is_in_page).group_by(day)
                    counts.update({int(key): count for key, count in connection.execute(query)})
        return counts
