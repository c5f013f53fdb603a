"""Create a store, or migrate one of version 1.

Version 1 kept one JSON payload for each write, and deleted it once every model file had copied
it into its journal. The migration therefore needs a model file as well as the store.
"""

import json
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from sqlalchemy import Connection, inspect

from kithrec.data.dataset import Dataset
from kithrec.data.lineage import Journal
from kithrec.errors import KithrecError, ModelFileError
from kithrec.io.kinds import Meaning
from kithrec.storage.bulk import Row
from kithrec.storage.model_file import read_data
from kithrec.storage.store_rows import encode_frame, to_store_column
from kithrec.storage.store_schema import (
    DATA_TABLES,
    EVENTS,
    HEAD,
    METADATA,
    ROOMS,
    USER_COLUMNS,
    VERSION,
)
from kithrec.storage.transaction import WriteTransaction

_PAYLOAD_DTYPES: dict[str, Any] = {
    **dict.fromkeys(("user", "item", "friend", "kind", "meaning", "column", "value"), pl.String),
    **dict.fromkeys(("number", "time", "weight"), pl.Float64),
    "id": pl.Int64,
}


def read_version(connection: Connection) -> int:
    """Return the store's schema version, or 0 if the database has no store."""
    if not inspect(connection).has_table(HEAD.name):
        return 0
    version: int = connection.exec_driver_sql(f"SELECT version FROM {HEAD.name}").scalar_one()
    if version > VERSION:
        raise KithrecError(
            f"The store has version {version}, and this kithrec reads up to {VERSION}. "
            "Upgrade kithrec."
        )
    return version


def migrate_store(connection: Connection, model_paths: list[Path]) -> None:
    """Bring the store to `VERSION` in one transaction. Concurrent callers take turns."""
    execute = connection.exec_driver_sql
    if connection.dialect.name == "sqlite":
        execute("BEGIN IMMEDIATE")
    else:
        execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        execute(f"SELECT pg_advisory_xact_lock(hashtext('{HEAD.name}'))")
    version = read_version(connection)
    if version == 0:
        _create_tables(connection, uuid.uuid4().hex)
    elif version == 1:
        _migrate_version_1(connection, model_paths)


def append_journal(transaction: WriteTransaction, journal: Journal) -> None:
    """Append the rows of `journal`, unless the store has them already."""
    key = f"journal:{journal.store}"
    if transaction.find_batch(key) is None:
        for name, frame in journal.frames.items():
            # An event's `after` is its arrival time. Links and items have none, so they count as
            # arriving now.
            received_at = pl.col("after").min().over("position") if name == "ratings" else None
            timed_frame = frame.with_columns(received_at=received_at)
            for _, batch in timed_frame.group_by(
                pl.col("received_at").rle_id().alias("run"), maintain_order=True
            ):
                rows = _encode_version_1_rows(name, batch)
                transaction.append(
                    DATA_TABLES[name], rows, key, received_at=batch["received_at"][0]
                )


def subtract_journal(data: Dataset) -> Dataset:
    """Return the source data of a model with a journal: `data` without the journal's rows."""
    assert data.journal is not None
    tables, frames = data.tables(), data.journal.frames
    if "ratings" in frames and tables.ratings is not None:
        journal_keys = _select_event_keys(_to_ratings_frame(frames["ratings"]))
        keys = _select_event_keys(tables.ratings).with_row_index()
        kept = keys.join(journal_keys, on=journal_keys.columns, how="anti", nulls_equal=True)
        tables = replace(tables, ratings=tables.ratings[kept["index"].sort()])
    if "links" in frames and tables.links is not None:
        tables = replace(
            tables, links=tables.links.join(frames["links"], ["user", "friend"], "anti")
        )
    return replace(Dataset.from_tables(tables, data.scale, data.reading), forgotten=data.forgotten)


def _create_tables(connection: Connection, store_id: str) -> None:
    METADATA.create_all(connection)
    values = {"id": store_id, "version": VERSION, "last_offset": 0, "token": 0, "purge_offset": 0}
    connection.execute(HEAD.insert(), values)
    if connection.dialect.name == "postgresql":
        # Otherwise ANALYZE copies user ids into `pg_stats`, where they would outlive an erasure.
        for column in (*USER_COLUMNS, EVENTS.c.event_id, ROOMS.c.state):
            connection.exec_driver_sql(
                f"ALTER TABLE {column.table.name} ALTER {column.name} SET STATISTICS 0"
            )


def _migrate_version_1(connection: Connection, model_paths: list[Path]) -> None:
    execute = connection.exec_driver_sql
    # The update waits for any writer of version 1.
    store_id, head = execute(f"UPDATE {HEAD.name} SET version = 1 RETURNING id, position").one()
    changes = execute(
        "SELECT position, kind, received, payload FROM kithrec_changes "
        "WHERE payload IS NOT NULL ORDER BY position"
    ).all()
    paths = [*model_paths, *map(Path, execute("SELECT path FROM kithrec_holders").scalars())]
    journal, tombstones = _read_latest_journal(paths, store_id)
    if journal.position > head:
        raise KithrecError(
            "The model file is newer than this store of version 1, which was restored from an "
            "older backup. Give the model a new, empty store: it receives the model's live events."
        )
    changes = [change for change in changes if change.position > journal.position]
    if len(changes) < head - journal.position:
        raise KithrecError(
            "This store of version 1 moved its earlier events into a model file that is missing "
            f"or out of date: {', '.join(dict.fromkeys(map(str, paths)))}. Restore the latest "
            "one, which the migration needs. The store is unchanged."
        )
    for table_name in (HEAD.name, "kithrec_changes", "kithrec_holders"):
        execute(f"DROP TABLE {table_name}")
    _create_tables(connection, store_id)
    transaction = WriteTransaction(connection)
    append_journal(transaction, journal)
    for _, name, received_at, payload in changes:
        columns = json.loads(payload)
        if name == "erasure":
            tombstones.update(columns["digest"])
        else:
            frame = pl.DataFrame(columns, {column: _PAYLOAD_DTYPES[column] for column in columns})
            rows = _encode_version_1_rows(name, frame)
            transaction.append(DATA_TABLES[name], rows, received_at=received_at)
    transaction.erase_digests(tombstones)
    transaction.save_head()


def _read_latest_journal(paths: Iterable[Path], store_id: str) -> tuple[Journal, set[str]]:
    """Return the journal of `store_id` with the highest position, and its file's tombstones."""
    latest, tombstones = Journal(store_id, 0, {}), set[str]()
    for path in dict.fromkeys(paths):
        with suppress(ModelFileError):
            data = read_data(path)
            journal = data.journal
            if journal and journal.store == store_id and journal.position >= latest.position:
                latest, tombstones = journal, set(data.forgotten)
    return latest, tombstones


def _encode_version_1_rows(name: str, frame: pl.DataFrame) -> list[Row]:
    # JSON could hold NUL, and PostgreSQL's text cannot.
    frame = frame.with_columns(pl.col(pl.String).str.replace_all("\0", "\ufffd", literal=True))
    if name == "items":
        cells = frame.select("item", "column", "value").rows()
        return [
            (item, column and to_store_column(column), value or None)
            for item, column, value in cells
        ]
    kinds: Mapping[str, Meaning] = {}
    if name == "ratings":
        pairs = frame.select("kind", "meaning").drop_nulls().unique().rows()
        kinds = {kind: Meaning[word.upper()] for kind, word in pairs}
        frame = _to_ratings_frame(frame)
    return encode_frame(name, frame, kinds, [])


def _to_ratings_frame(frame: pl.DataFrame) -> pl.DataFrame:
    """Split the column `number` into `rating` and `count`."""
    is_rating = pl.col("kind") == f":{Meaning.RATING.label}"
    number = pl.col("number") if "number" in frame.columns else pl.lit(None, pl.Float64)
    return frame.with_columns(
        rating=pl.when(is_rating).then(number), count=pl.when(~is_rating).then(number)
    )


def _select_event_keys(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the columns that identify each event, with equal events numbered from the last."""
    optional = {"kind": pl.String, "time": pl.Float64, "id": pl.Int64}
    frame = pl.concat([pl.DataFrame(schema=optional), frame], how="diagonal")
    keys = frame.select(
        "user",
        "item",
        "time",
        pl.col("id").replace(0, None),
        pl.col("rating", "count").cast(pl.Float32),
        kind=pl.when(pl.col("rating").is_null()).then(pl.col("kind").fill_null(":like")),
    )
    return keys.with_columns(repeat=pl.int_range(pl.len()).reverse().over(keys.columns))
