"""Append parsed batches to the store. Batches that wait together share one transaction."""

from concurrent.futures import Future
from typing import Any

from pydantic_core import to_json
from xxhash import xxh3_128_hexdigest

from kithrec.errors import BadRowError
from kithrec.online import parser
from kithrec.online.snapshot import Snapshot
from kithrec.replies.writes import Receipt
from kithrec.storage.bulk import Row
from kithrec.storage.merges import drop_erased_rows, redirect_rows
from kithrec.storage.request_records import IMPRESSION_KIND, insert_impressions
from kithrec.storage.store_schema import BLOCKS, EVENTS, ITEMS, LINKS
from kithrec.storage.transaction import WriteTransaction


class WriteRequest:
    """One batch of validated records, and the future that receives its `Receipt`."""

    def __init__(
        self, table_name: parser.TableName, records: list[Any], idempotency_key: str | None
    ) -> None:
        self.table = {"events": EVENTS, "links": LINKS, "items": ITEMS, "blocks": BLOCKS}[
            table_name
        ]
        self.future: Future[Receipt] = Future()
        self.rows: list[Row] = []
        #: Whether `append` stored only some of `rows`, so that the snapshot must read the store.
        self.is_partly_stored = False
        self._records, self._notes = records, list[str]()
        self._key = self._content_hash = None
        if idempotency_key:
            # The key is hashed because it may contain a user id, which an erasure would miss.
            self._key = xxh3_128_hexdigest(
                f"{table_name} {idempotency_key}".encode(errors="replace")
            )
            fields = [sorted(record.items()) for record in records]
            self._content_hash = xxh3_128_hexdigest(to_json(fields))

    def parse(self, snapshot: Snapshot) -> None:
        reading = snapshot.users.reading
        if self.table is EVENTS:
            self.rows = parser.parse_events(self._records, snapshot.base.data, reading, self._notes)
        elif self.table is LINKS:
            self.rows = parser.parse_links(self._records, reading)
        elif self.table is BLOCKS:
            self.rows = parser.parse_blocks(self._records)
        else:
            self.rows = parser.parse_items(self._records, snapshot.data.catalogue)

    def append(self, transaction: WriteTransaction, tombstones: set[str]) -> Receipt | BadRowError:
        """Append `rows`, and leave in it those that were sent to the store."""
        if self._key is not None and (batch := transaction.find_batch(self._key)):
            self.rows = []
            if batch[1] != self._content_hash:
                return BadRowError("This idempotency key was used for a different batch.")
            return Receipt(0, ["A batch with this idempotency key is already stored."])
        notes, rows = [], drop_erased_rows(self.table, self.rows, tombstones)
        if dropped_count := len(self.rows) - len(rows):
            self.rows = rows
            notes.append(f"Set aside {dropped_count:,} row(s) of users who were erased.")
        if (rows := redirect_rows(transaction.connection, self.table, self.rows)) is not self.rows:
            self.rows = rows
            notes.append("Rows with a merged id were stored under its account.")
        sent_count, impression_count = len(self.rows), self._store_impressions(transaction)
        row_count = transaction.append(self.table, self.rows, self._key, self._content_hash)
        self.is_partly_stored = row_count < len(self.rows)
        if (row_count := row_count + impression_count) < sent_count:
            notes.append(f"{sent_count - row_count:,} event(s) are already stored.")
        return Receipt(min(row_count, len(self._records)), notes + self._notes * bool(row_count))

    def _store_impressions(self, transaction: WriteTransaction) -> int:
        """Move the impressions from `rows` to their own table, and return how many were new."""
        if self.table is not EVENTS:
            return 0
        if impressions := [row for row in self.rows if row[3] == IMPRESSION_KIND]:
            self.rows = [row for row in self.rows if row[3] != IMPRESSION_KIND]
        return insert_impressions(transaction.connection, impressions, self._key)
