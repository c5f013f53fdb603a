"""Count each item's recent impressions for the `fatigue` rule, including the queued ones."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, reduce
from operator import or_
from typing import Any

from pydantic_core import from_json

from kithrec.errors import StoreUnavailableError
from kithrec.online.scenarios.recorder import RequestRecorder
from kithrec.storage.store import Store

#: For each user of a request, at most this many of the latest lists are read.
MAX_COUNTED_LISTS = 1000
#: How long a list waits for PostgreSQL, and for how long a store that failed is not read.
TIMEOUT_SECONDS, RETRY_SECONDS = 1, 5
_logger = logging.getLogger("kithrec")


class ImpressionCounter:
    """While the store cannot be read, only queued impressions count, so lists are still served."""

    def __init__(self, store: Store, recorder: RequestRecorder) -> None:
        self._database, self._recorder = store.database, recorder
        self._executor = ThreadPoolExecutor(4, "kithrec")
        self._retry_time = 0.0

    def count_impressions(self, user_ids: Sequence[str], since_time: float) -> Mapping[str, int]:
        """Return, by item id, the highest impression count of any user since `since_time`."""
        item_ids: dict[str, list[str]] = {user_id: [] for user_id in user_ids}
        # The queue is read first, and the query skips its records, so that each counts once.
        queued_ids = set()
        for user_id, shown_ids in item_ids.items():
            for record in self._recorder.list_queued_records(user_id):
                if record.is_shown and record.created_at >= since_time:
                    queued_ids.add(record.request_id)
                    shown_ids += record.item_ids
        for user_id, json_ids in self._read_impressions(list(item_ids), since_time, queued_ids):
            item_ids[user_id] += from_json(json_ids)
        return reduce(or_, map(Counter, item_ids.values())) if item_ids else {}

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _read_impressions(
        self, user_ids: list[str], since_time: float, skipped_ids: set[str]
    ) -> Sequence[Any]:
        if not user_ids or time.monotonic() < self._retry_time:
            return []
        is_postgres, skipped_text = self._database.is_postgres, " ".join(skipped_ids)
        statement = _format_query(len(user_ids), is_postgres)
        parameters = (*user_ids, since_time, skipped_text) * 2
        try:
            if not is_postgres:
                return self._database.fetch_rows(statement, parameters)
            future = self._executor.submit(self._database.fetch_rows, statement, parameters)
            return future.result(TIMEOUT_SECONDS)
        except (StoreUnavailableError, TimeoutError) as error:
            self._retry_time = time.monotonic() + RETRY_SECONDS
            _logger.error("Fatigue ignores stored impressions: %s", str(error) or "timeout")
            return []


@lru_cache(64)
def _format_query(user_count: int, is_postgres: bool) -> str:
    """Return a query for each user's impressions, as one JSON array of item ids."""
    placeholder, aggregate, find_text = (
        ("%s", "json_agg", "strpos") if is_postgres else ("?", "json_group_array", "instr")
    )
    users = ", ".join([placeholder] * user_count)
    return f"""
        SELECT user_id, CAST({aggregate}(item_id) AS TEXT) FROM (
            SELECT user_id, item_id FROM (
                SELECT user_id, request_id FROM kithrec_requests
                WHERE user_id IN ({users}) AND created_at >= {placeholder} AND is_shown = 1
                AND {find_text}({placeholder}, request_id) = 0
                ORDER BY created_at DESC LIMIT {MAX_COUNTED_LISTS * user_count}
            ) AS latest JOIN kithrec_list_entries USING (user_id, request_id)
            UNION ALL
            SELECT user_id, item_id FROM kithrec_impressions AS event
            WHERE user_id IN ({users}) AND received_at >= {placeholder}
            AND {find_text}({placeholder}, coalesce(request_id, '-')) = 0 AND NOT EXISTS (
                SELECT 1 FROM kithrec_requests
                WHERE user_id = event.user_id AND request_id = event.request_id AND is_shown = 1
            )
        ) AS impressions GROUP BY user_id
    """
