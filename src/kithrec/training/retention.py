"""Delete expired requests and impressions, in short transactions."""

import time

from sqlalchemy import func, select

from kithrec.storage.request_records import purge_records
from kithrec.storage.store import Store
from kithrec.storage.store_schema import IMPRESSIONS, REQUESTS

#: The requests, and the impressions, that one transaction deletes. Other writes wait for it.
BATCH_SIZE = 2000
#: SQLite's lock is not fair, so a waiting writer needs a pause between transactions.
PAUSE_SECONDS = 0.1
_TIME_COLUMNS = (REQUESTS.c.created_at, IMPRESSIONS.c.received_at)


def find_oldest_record_time(store: Store) -> float | None:
    with store.read() as connection:
        times = [connection.scalar(select(func.min(column))) for column in _TIME_COLUMNS]
    return min((oldest for oldest in times if oldest is not None), default=None)


def delete_records_before(store: Store, cutoff: float) -> None:
    while _delete_oldest_batch(store, cutoff) < cutoff:
        time.sleep(PAUSE_SECONDS)
    store.database.truncate_wal()


def _delete_oldest_batch(store: Store, cutoff: float) -> float:
    """Delete one batch of the records from before `cutoff`, and return its end time."""
    with store.write() as transaction:
        for column in _TIME_COLUMNS:
            query = select(column).order_by(column).offset(BATCH_SIZE).limit(1)
            if (last_time := transaction.connection.scalar(query)) is not None:
                cutoff = min(cutoff, last_time + 0.001)  # Rows with equal times leave together.
        purge_records(transaction.connection, until=cutoff)
    return cutoff
