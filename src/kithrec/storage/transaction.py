"""A write transaction on the store: append rows, erase users and purge rows."""

import secrets
import time
from collections.abc import Collection, Sequence
from itertools import batched
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, bindparam, exists, select

from kithrec.data.lineage import Checkpoint
from kithrec.data.tombstones import hash_user_id, select_erased_ids
from kithrec.storage import room_states
from kithrec.storage.bulk import MAX_IDS_PER_STATEMENT, Row, insert_rows
from kithrec.storage.merges import find_accounts, find_visitors
from kithrec.storage.store_schema import BATCHES, ERASURES, HEAD, MERGES, USER_COLUMNS

_LOCK_HEAD = f"UPDATE {HEAD.name} SET token = token RETURNING id, last_offset, token, purge_offset"
_UPDATE_HEAD = HEAD.update()
_INSERT_BATCH = BATCHES.insert()
_SELECT_BATCH = (
    select(BATCHES.c.last_offset, BATCHES.c.content_hash)
    .where(BATCHES.c.idempotency_key == bindparam("key"))
    .order_by(BATCHES.c.last_offset.desc())
)


class Head(NamedTuple):
    """The latest state of a store."""

    checkpoint: Checkpoint
    #: The offset of the latest purge. A model with a lower offset may include deleted rows.
    purge_offset: int


class WriteTransaction:
    """Holds the store's write lock until `connection` commits."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        store_id, offset, token, purge_offset = connection.exec_driver_sql(_LOCK_HEAD).one()
        self.head = self._initial_head = Head(Checkpoint(store_id, offset, token), purge_offset)

    def append(
        self,
        table: Table,
        rows: Sequence[Row],
        idempotency_key: str | None = None,
        content_hash: str | None = None,
        received_at: float | None = None,
    ) -> int:
        """Append `rows` as one batch. Return how many were not retries of stored events."""
        first_offset, received_at = self.head.checkpoint.offset + 1, received_at or time.time()
        full_rows = [(offset, received_at, *row) for offset, row in enumerate(rows, first_offset)]
        row_count = insert_rows(self.connection, table, full_rows) if rows else 0
        if row_count:
            self._add_batch(table.name, len(rows), idempotency_key, content_hash)
        return row_count

    def find_batch(self, idempotency_key: str) -> tuple[int, str | None] | None:
        """Return the last offset and content hash of the latest batch with this key."""
        row = self.connection.execute(_SELECT_BATCH, {"key": idempotency_key}).first()
        return None if row is None else (row[0], row[1])

    def erase_users(self, user_ids: Collection[str], digests: Collection[str] = ()) -> int:
        """Delete the rows and room memberships of `user_ids`, and return the deleted row count.

        They get tombstones, as do the ids that were merged into them, and `digests`, which stand
        for users who have no rows here.
        """
        user_ids = {*user_ids, *find_visitors(self.connection, user_ids)}
        for visitor, account in find_accounts(self.connection, user_ids).items():
            if account not in user_ids:
                # A model may hold the account's rows under the visitor's id, so it is rebuilt.
                self.purge_rows(MERGES, MERGES.c.visitor_id == visitor)
        row_count = 0
        for chunk in batched(user_ids, MAX_IDS_PER_STATEMENT, strict=False):
            for column in USER_COLUMNS:
                statement = column.table.delete().where(column.in_(chunk))
                row_count += self.connection.execute(statement).rowcount
        room_states.remove_members(self.connection, user_ids)
        tombstones = sorted({*map(hash_user_id, user_ids), *digests})
        self.append(ERASURES, [(digest, 1) for digest in tombstones])
        return row_count

    def erase_digests(self, digests: Collection[str]) -> None:
        """Erase users of whom only the digests are known. This scans all user ids."""
        user_ids = room_states.list_members(self.connection)
        for column in USER_COLUMNS:
            user_ids.update(self.connection.scalars(select(column).distinct()))
        self.erase_users(select_erased_ids(user_ids, digests), digests)

    def purge_rows(self, table: Table, condition: ColumnElement[bool]) -> int:
        """Delete the matching rows, and mark as stale every model that may include them."""
        # Otherwise the corrected batch would be rejected or ignored as a retry.
        is_in_batch = table.c.log_offset.between(BATCHES.c.first_offset, BATCHES.c.last_offset)
        is_affected = BATCHES.c.idempotency_key.is_not(None) & exists().where(
            is_in_batch, condition
        )
        self.connection.execute(BATCHES.update().where(is_affected).values(idempotency_key=None))
        row_count = self.connection.execute(table.delete().where(condition)).rowcount
        if row_count:
            self._add_batch(table.name, 1, None, None)
            self.head = self.head._replace(purge_offset=self.head.checkpoint.offset)
        return row_count

    def save_head(self) -> None:
        """Write `head`. `Store.write` calls this before it commits."""
        if self.head != self._initial_head:
            (_, offset, token), purge_offset = self.head
            values = {"last_offset": offset, "token": token, "purge_offset": purge_offset}
            self.connection.execute(_UPDATE_HEAD, values)

    def _add_batch(
        self, table_name: str, size: int, idempotency_key: str | None, content_hash: str | None
    ) -> None:
        store_id, offset, _ = self.head.checkpoint
        checkpoint = Checkpoint(store_id, offset + size, secrets.randbits(63))
        values = {
            "first_offset": offset + 1,
            "last_offset": checkpoint.offset,
            "token": checkpoint.token,
            "table_name": table_name,
            "idempotency_key": idempotency_key,
            "content_hash": content_hash,
        }
        self.connection.execute(_INSERT_BATCH, values)
        self.head = self.head._replace(checkpoint=checkpoint)


def read_erasures(connection: Connection) -> dict[str, bool]:
    """Return, by digest, whether each user who was ever erased still is."""
    query = select(*ERASURES.c["user_digest", "is_erased"]).order_by(ERASURES.c.log_offset)
    return {digest: bool(is_erased) for digest, is_erased in connection.execute(query)}


def read_tombstones(connection: Connection) -> frozenset[str]:
    """Return the digests of the users who are erased and not readmitted."""
    return frozenset(digest for digest, is_erased in read_erasures(connection).items() if is_erased)


def find_erased_users(connection: Connection, user_ids: Collection[str]) -> list[str]:
    """Return those of a few `user_ids` that have a tombstone."""
    digests = {hash_user_id(user): user for user in user_ids}
    query = select(*ERASURES.c["user_digest", "is_erased"]).order_by(ERASURES.c.log_offset)
    rows = connection.execute(query.where(ERASURES.c.user_digest.in_(digests)))
    states = {row.user_digest: row.is_erased for row in rows}
    return [user for digest, user in digests.items() if states.get(digest)]
