"""The store: the permanent, ordered record of every write. Models are derived from it."""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import polars as pl
from sqlalchemy import Connection, Table, and_, func, or_, select

from kithrec.data.dataset import Dataset
from kithrec.data.lineage import Checkpoint
from kithrec.errors import StoreUnavailableError
from kithrec.storage.bulk import Row, select_frame, select_rows
from kithrec.storage.database import Database, MissingStoreError
from kithrec.storage.request_records import purge_records
from kithrec.storage.store_migrations import migrate_store, read_version
from kithrec.storage.store_schema import (
    BATCHES,
    BLOCKS,
    DATA_TABLES,
    ERASURES,
    EVENTS,
    GROUP_EVENTS,
    HEAD,
    LOG_TABLES,
    VERSION,
)
from kithrec.storage.transaction import Head, WriteTransaction, read_erasures, read_tombstones

type Address = str | os.PathLike[str]
#: The offsets read in one transaction. A long read would delay SQLite's checkpoint.
PAGE_SIZE = 100_000
_SELECT_HEAD = select(*HEAD.c["id", "last_offset", "token", "purge_offset"])


class Store:
    """The store at `address`, which is created only if `create` is true.

    A store of version 1 is migrated on first use, with the journal of one of `model_paths` or of
    a model file that it names. With `lazy`, the first transaction connects instead.
    """

    def __init__(
        self,
        address: Address,
        create: bool = False,
        model_paths: Iterable[Path] = (),
        lazy: bool = False,
    ) -> None:
        self.database = Database(address, create)
        self._create, self._model_paths, self._is_open = create, list(model_paths), False
        try:
            if not (lazy and self.database.is_postgres):
                self._open_schema()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        if not self._is_open:
            self._open_schema()
        with self.database.open_transaction() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[WriteTransaction]:
        """Yield a transaction that blocks all other writers and is durable when the block ends."""
        with self.read() as connection:
            transaction = WriteTransaction(connection)
            yield transaction
            transaction.save_head()

    def read_head(self) -> Head:
        with self.read() as connection:
            store_id, offset, token, purge_offset = connection.execute(_SELECT_HEAD).one()
        return Head(Checkpoint(store_id, offset, token), purge_offset)

    def has_checkpoint(self, checkpoint: Checkpoint, head: Head) -> bool:
        """Return whether `checkpoint` lies in the history that ends at `head`."""
        if checkpoint.store_id != head.checkpoint.store_id:
            return False
        if checkpoint.offset == 0 or checkpoint.offset >= head.checkpoint.offset:
            return checkpoint.offset == 0 or checkpoint == head.checkpoint
        query = select(BATCHES.c.token).where(BATCHES.c.last_offset == checkpoint.offset)
        with self.read() as connection:
            return bool(connection.scalar(query) == checkpoint.token)

    def read_rows(self, after: int, until: int) -> Iterator[tuple[Table, list[Row]]]:
        """Yield the rows with `after < log_offset <= until`: table by table, erasures first."""
        for table, start, stop in self._list_pages(after, until):
            with self.read() as connection:
                rows = select_rows(connection, table, start, stop)
            yield table, rows

    def read_frames(self, after: int, until: int) -> dict[Table, pl.DataFrame]:
        """Return the rows of `read_rows` as a frame for each table that has any."""
        pages: dict[Table, list[pl.DataFrame]] = {}
        for table, start, stop in self._list_pages(after, until):
            with self.read() as connection:
                if (page := select_frame(connection, table, start, stop)).height:
                    pages.setdefault(table, []).append(page)
        return {table: pl.concat(frames) for table, frames in pages.items()}

    def read_user_rows(self, table: Table, user_id: str, max_count: int) -> list[dict[str, Any]]:
        """Return the latest `max_count` rows of one user, newest first."""
        query = select(table).filter_by(user_id=user_id).order_by(table.c.log_offset.desc())
        with self.read() as connection:
            return [*map(dict, connection.execute(query.limit(max_count)).mappings())]

    def read_erasures(self) -> dict[str, bool]:
        with self.read() as connection:
            return read_erasures(connection)

    def read_tombstones(self) -> frozenset[str]:
        with self.read() as connection:
            return read_tombstones(connection)

    def find_unrecorded_tombstones(self, data: Dataset) -> frozenset[str]:
        """Return the tombstones of `data` that the store lacks and has not since revoked."""
        query = select(ERASURES.c.user_digest).filter_by(is_erased=0)
        if (lineage := data.lineage) is not None:
            is_later = ERASURES.c.log_offset > lineage.reset_checkpoint().erasures_offset
            query = query.where(is_later | (ERASURES.c.received_at > lineage.erasures_time))
        with self.read() as connection:
            return data.forgotten.difference(read_tombstones(connection), connection.scalars(query))

    def find_first_arrival(self, after: int, tables: Iterable[Table] = LOG_TABLES) -> float | None:
        """Return `received_at` of the first row of `tables` beyond the offset `after`."""
        queries = (
            select(table.c.received_at)
            .where(table.c.log_offset > after)
            .order_by(table.c.log_offset)
            for table in tables
        )
        with self.read() as connection:
            times = [connection.scalar(query.limit(1)) for query in queries]
        return min((arrival for arrival in times if arrival is not None), default=None)

    def has_erasures(self, after: int) -> bool:
        return self.find_first_arrival(after, [ERASURES]) is not None

    def read_model_config(self) -> dict[str, Any] | None:
        """Return what `write_model_config` recorded of the latest model."""
        with self.read() as connection:
            text = connection.scalar(select(HEAD.c.model_config))
        return None if text is None else dict(json.loads(text))

    def write_model_config(self, config: dict[str, Any]) -> None:
        with self.write() as transaction:
            transaction.connection.execute(HEAD.update().values(model_config=json.dumps(config)))

    def purge(
        self,
        users: Collection[str] = (),
        items: Collection[str] = (),
        received_since: float | None = None,
        received_until: float | None = None,
        dry_run: bool = False,
        events_only: bool = False,
    ) -> dict[str, int]:
        """Delete the rows that match every given filter, and return their count by table."""
        id_filters = [(("user_id", "friend_id", "blocked_id"), users), (("item_id",), items)]
        counts = {}
        with self.read() if dry_run else self.write() as scope:
            for table in (EVENTS, GROUP_EVENTS) if events_only else (*DATA_TABLES.values(), BLOCKS):
                conditions = [
                    or_(False, *(table.c[name].in_(ids) for name in names if name in table.c))
                    for names, ids in id_filters
                    if ids
                ]
                if received_since is not None:
                    conditions.append(table.c.received_at >= received_since)
                if received_until is not None:
                    conditions.append(table.c.received_at < received_until)
                condition = and_(*conditions)
                counts[table.name] = (
                    scope.purge_rows(table, condition)
                    if isinstance(scope, WriteTransaction)
                    else scope.scalar(select(func.count()).select_from(table).where(condition)) or 0
                )
            connection = scope.connection if isinstance(scope, WriteTransaction) else scope
            if not events_only:
                counts |= purge_records(
                    connection, users, items, received_since, received_until, dry_run
                )
        if not dry_run:
            self.database.truncate_wal()
        return counts

    def _open_schema(self) -> None:
        with self.database.open_transaction() as connection:
            version = read_version(connection)
        if version == 0 and not self._create:
            raise MissingStoreError(f"{self.database.name} holds no store.")
        if version < VERSION:
            with self.database.open_transaction() as connection:
                migrate_store(connection, self._model_paths)
            with suppress(StoreUnavailableError):
                self.database.truncate_wal()
        self._is_open = True

    def _list_pages(self, after: int, until: int) -> Iterator[tuple[Table, int, int]]:
        if after >= until:
            return
        is_in_range = BATCHES.c.last_offset.between(after + 1, until)
        with self.read() as connection:
            names = {
                *connection.scalars(select(BATCHES.c.table_name).where(is_in_range).distinct())
            }
        for table in LOG_TABLES:
            if table.name in names:
                for start in range(after, until, PAGE_SIZE):
                    yield table, start, min(start + PAGE_SIZE, until)
