"""Queue the records of requests, and write them to the store in batches."""

import logging
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from kithrec.errors import KithrecError
from kithrec.storage.merges import find_accounts
from kithrec.storage.request_records import insert_records, is_storable_id
from kithrec.storage.store import Store
from kithrec.storage.store_schema import ANONYMOUS_USER, LIST_ENTRIES, REQUESTS
from kithrec.storage.transaction import WriteTransaction, find_erased_users

FLUSH_SECONDS = 0.25
#: The store rows that may be queued. A request beyond this limit is served and not recorded.
MAX_QUEUED_ROWS = 1_000_000
#: A batch ends once it has this many rows, because other writes wait for its transaction.
MAX_BATCH_ROWS = 20_000
DROPPED_NOTE = "This request was not recorded, because too many are waiting for the store."
_logger = logging.getLogger("kithrec")


class RequestRecord(NamedTuple):
    """One served list. The fields from `request_id` are the columns of `REQUESTS`, in order."""

    user_ids: Sequence[str]
    item_ids: Sequence[str]
    first_rank: int
    request_id: str
    created_at: float
    scenario: str
    variant: str
    list_kind: str
    unit: str
    model_version: str
    is_shown: int
    attribution_seconds: float

    @property
    def row_count(self) -> int:
        return (len(self.user_ids) or 1) * (len(self.item_ids) + 1)


class RequestRecorder:
    """A bounded queue. A record stays in it until its batch is committed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queue_lock, self._flush_lock = threading.Lock(), threading.Lock()
        self._queue: deque[RequestRecord] = deque()
        self._records_by_user: dict[str, list[RequestRecord]] = {}
        self._row_count = 0

    def add_record(self, record: RequestRecord) -> bool:
        """Queue `record`, and return whether the queue had capacity for it."""
        with self._queue_lock:
            if (row_count := self._row_count + record.row_count) > MAX_QUEUED_ROWS:
                return False
            self._row_count = row_count
            self._queue.append(record)
            for user_id in record.user_ids:
                self._records_by_user.setdefault(user_id, []).append(record)
        return True

    def list_queued_records(self, user_id: str) -> list[RequestRecord]:
        """Return the queued records of a user. Some may have been committed a moment ago."""
        with self._queue_lock:
            return self._records_by_user.get(user_id, []).copy()

    def flush_queue(self) -> None:
        """Write all records that are queued now. If the store fails, they stay queued."""
        with self._flush_lock:
            remaining_count = len(self._queue)
            while remaining_count > 0:
                batch = self._peek_batch()
                with self._store.write() as transaction:
                    write_records(transaction, batch)
                self._remove_batch(batch)
                remaining_count -= len(batch)

    def flush_periodically(self, stop: threading.Event) -> None:
        is_failing = False
        while not stop.wait(FLUSH_SECONDS):
            try:
                self.flush_queue()
                is_failing = False
            except KithrecError as error:
                if not is_failing:
                    _logger.error("Requests stay queued until they can be recorded: %s", error)
                is_failing = True

    def close(self) -> None:
        try:
            self.flush_queue()
        except KithrecError as error:
            _logger.error("%d queued request(s) were not recorded: %s", len(self._queue), error)

    def _peek_batch(self) -> list[RequestRecord]:
        batch, row_count = [], 0
        with self._queue_lock:
            for record in self._queue:
                batch.append(record)
                if (row_count := row_count + record.row_count) >= MAX_BATCH_ROWS:
                    break
        return batch

    def _remove_batch(self, batch: list[RequestRecord]) -> None:
        with self._queue_lock:
            for record in batch:
                self._queue.popleft()
                self._row_count -= record.row_count
                for user_id in record.user_ids:
                    del (records := self._records_by_user[user_id])[0]
                    if not records:
                        del self._records_by_user[user_id]


def write_records(transaction: WriteTransaction, records: list[RequestRecord]) -> None:
    """Insert `records`, subject to all erasures and merges, which the write lock holds back."""
    user_ids = {user_id for record in records for user_id in record.user_ids}
    accounts = find_accounts(transaction.connection, user_ids)
    erased_ids = set(find_erased_users(transaction.connection, user_ids))
    item_ids = set[str]().union(*(record.item_ids for record in records))
    invalid_ids = {item_id for item_id in item_ids if not is_storable_id(item_id)}
    requests, entries = [], []
    for record in records:
        request_id = record.request_id
        for sent_id in record.user_ids or [ANONYMOUS_USER]:
            if sent_id not in erased_ids:
                user_id = accounts.get(sent_id, sent_id)
                requests.append((user_id, *record[3:]))
                entries += [
                    (user_id, request_id, item_id, rank)
                    for rank, item_id in enumerate(record.item_ids, record.first_rank)
                    if item_id not in invalid_ids
                ]
    insert_records(transaction.connection, REQUESTS, requests)
    insert_records(transaction.connection, LIST_ENTRIES, entries)
