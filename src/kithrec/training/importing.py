"""Write tables, settings and erasures from files into a store."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import polars as pl
import xxhash

from kithrec.data.dataset import Dataset
from kithrec.data.delta import DatasetDelta
from kithrec.data.ingest_config import DataOptions, IngestConfig
from kithrec.data.scale import Scale
from kithrec.data.tables import Tables
from kithrec.data.tombstones import drop_tombstoned_rows
from kithrec.data.vocabulary import Vocabulary
from kithrec.errors import KithrecError
from kithrec.ingest.erasure_lists import Erasures
from kithrec.ingest.matching.item_merging import merge_member_items
from kithrec.ingest.source_tables import Batch, read_tables
from kithrec.ingest.update_request import check_time_units, read_more
from kithrec.io.grid import Source
from kithrec.io.kinds import Meaning
from kithrec.storage.bulk import Row
from kithrec.storage.data_section import pack_settings, unpack_settings
from kithrec.storage.merges import drop_erased_rows, redirect_rows
from kithrec.storage.store import Store
from kithrec.storage.store_rows import KIND_SETTING, encode_frame
from kithrec.storage.store_schema import DATA_TABLES, ERASURES, SETTINGS
from kithrec.storage.transaction import read_tombstones

#: The rows of one transaction. A longer one would make a server's writes time out.
CHUNK_SIZE = 50_000
#: The scale of a store without ratings.
INITIAL_SCALE = Scale("ratings", 1.0, 5.0)


def create_empty_dataset(config: Mapping[str, Any], options: DataOptions) -> tuple[Dataset, bool]:
    """Return a Dataset without rows, and whether its scale is still open.

    It has the settings in a store's `config`, overridden by `options`.
    """
    scale, reading = unpack_settings(config) if config else (INITIAL_SCALE, IngestConfig())
    if options.feedback not in (None, scale.feedback) or options.scale:
        low, high = options.scale or (INITIAL_SCALE.low, INITIAL_SCALE.high)
        scale = Scale(options.feedback or "ratings", float(low), float(high))
        reading = replace(reading, ignores_ratings=options.feedback == "implicit")
    data = Dataset.from_tables(Tables(), scale, reading)
    batch = read_more(data, {}, options)
    is_open = config.get("has_open_scale", True) and scale.feedback == "ratings"
    return replace(data, scale=batch.scale, reading=batch.reading), is_open and not options.scale


def import_sources(
    store: Store, sources: Mapping[str, Source | None], forget_users: Any, options: DataOptions
) -> tuple[int, list[str]]:
    """Read `sources` with the store's settings, and append them. Return the row count and notes."""
    config = store.read_model_config() or {}
    data, has_open_scale = create_empty_dataset(config, DataOptions())
    sets_scale = False
    if has_open_scale and sources["ratings"] is not None:
        batch = _read_with_new_scale(sources, options, data.reading)
        # Events without numbers leave the scale open for later ratings.
        sets_scale = batch.scale.feedback != "implicit" or options.feedback == "implicit"
        batch = batch if sets_scale else replace(batch, scale=data.scale)
    else:
        batch = read_more(data, sources, options)
    notes = [*batch.columns, *batch.notes]
    check_time_units(config.get("latest_time"), batch.tables)
    user_ids = Vocabulary.from_columns(batch.tables.get_id_columns("user", "friend"))
    erased_ids = Erasures.from_source(forget_users, user_ids, options, notes).ids
    delta = DatasetDelta(batch.tables, batch.scale, batch.reading)
    row_count = write_delta(store, data, delta, erased_ids, notes, sets_scale)
    config |= pack_settings(batch.scale, batch.reading)
    store.write_model_config(config | {"has_open_scale": has_open_scale and not sets_scale})
    return row_count, notes


def _read_with_new_scale(
    sources: Mapping[str, Source | None], options: DataOptions, reading: IngestConfig
) -> Batch:
    """Read `sources` as a fit would, with the kinds of event that `reading` already defines."""
    kinds = {**reading.kinds, **options.meanings}
    try:
        batch = read_tables(sources, options)
    except KithrecError:  # Naming kinds is an error for a table without a kind column.
        words = {name: meaning.label for name, meaning in kinds.items()}
        batch = read_tables(sources, replace(options, kinds=words))
    reading = replace(batch.reading, kinds={**batch.reading.kinds, **kinds})
    return merge_member_items(replace(batch, reading=reading))


def write_delta(
    store: Store,
    data: Dataset,
    delta: DatasetDelta,
    erased_ids: Collection[str],
    notes: list[str],
    sets_scale: bool = False,
) -> int:
    """Append `delta`, which was read for `data`, and return the number of new rows.

    Each chunk is one transaction. After a failure, a second call stores only what is missing.
    """
    settings = [
        (KIND_SETTING + kind, meaning.label)
        for kind, meaning in delta.reading.kinds.items()
        if data.reading.kinds.get(kind) != meaning
    ]
    if sets_scale or delta.scale != data.scale:
        settings.append(("scale", json.dumps(asdict(delta.scale))))
    for name in ("mutual_links", "public_likes", "constant", "ignores_ratings"):
        if (value := getattr(delta.reading, name)) != getattr(data.reading, name):
            settings.append((name, json.dumps(value)))
    with store.write() as transaction:
        transaction.append(SETTINGS, settings)
        transaction.append(ERASURES, [(digest, 0) for digest in sorted(delta.readmitted)])
        transaction.erase_users(erased_ids)
    if erased_ids:
        store.database.truncate_wal()
    tombstones = store.read_tombstones()
    drop_tombstoned_rows(delta.tables, tombstones, notes)  # For the note. Each chunk is filtered.
    frames = delta.tables.get_frames().items()
    return sum(_append_frame(store, *entry, delta.reading.kinds, notes) for entry in frames)


def _append_frame(
    store: Store, name: str, frame: pl.DataFrame, kinds: Mapping[str, Meaning], notes: list[str]
) -> int:
    table, row_count = DATA_TABLES[name], 0

    def encode_chunks(notes: list[str]) -> Iterator[list[Row]]:
        chunks = [frame] if name == "items" else frame.iter_slices(CHUNK_SIZE)
        return (encode_frame(name, chunk, kinds, notes) for chunk in chunks)

    keys = _compute_chunk_keys(name, frame)
    with store.write() as transaction:
        offsets = {key: batch[0] for key in keys if (batch := transaction.find_batch(key))}
        last_offset = transaction.head.checkpoint.offset
    changed_pairs: set[Row] = set()
    if offsets:
        # The file came before. It counts again only for pairs that have changed since, as when a
        # user likes an item, removes the like, and likes it again.
        pages = store.read_rows(max(offsets.values()), last_offset)
        stored = {row[2:4]: row[4:7] for other, rows in pages if other is table for row in rows}
        sent = {
            row[:2]: row[2:5] for rows in encode_chunks([]) for row in rows if row[:2] in stored
        }
        changed_pairs = {pair for pair, state in sent.items() if stored[pair] != state}
    for index, chunk_rows in enumerate(encode_chunks(notes)):
        key = keys[index] if keys else None
        rows = [row for row in chunk_rows if key not in offsets or row[:2] in changed_pairs]
        with store.write() as transaction:
            # Read under the lock, since a server may erase a user between two chunks.
            rows = drop_erased_rows(table, rows, read_tombstones(transaction.connection))
            rows = redirect_rows(transaction.connection, table, rows)
            row_count += transaction.append(table, rows, key)
    return row_count


def _compute_chunk_keys(name: str, frame: pl.DataFrame) -> list[str]:
    """Return an idempotency key for each chunk, if some events have neither a time nor an id."""
    identifiers = [pl.col(column).is_null() for column in ("time", "id") if column in frame.columns]
    if name not in ("ratings", "group_history") or frame.filter(True, *identifiers).is_empty():
        return []
    digest = xxhash.xxh3_128(name.encode())
    columns = sorted(frame.columns)
    for chunk in frame.select(columns).sort(columns).iter_slices(CHUNK_SIZE):
        digest.update(chunk.write_csv().encode())
    return [f"file:{digest.hexdigest()}:{start}" for start in range(0, frame.height, CHUNK_SIZE)]
