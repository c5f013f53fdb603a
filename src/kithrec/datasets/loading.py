"""Loading of a `Dataset` from source tables."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from kithrec.data.dataset import Dataset
from kithrec.data.ingest_config import DataOptions
from kithrec.data.tables import Tables
from kithrec.data.tombstones import drop_empty_groups, drop_user_rows, hash_user_id
from kithrec.data.vocabulary import Vocabulary
from kithrec.errors import KithrecError
from kithrec.ingest.erasure_lists import Erasures
from kithrec.ingest.id_formats import check_id_formats
from kithrec.ingest.matching.item_merging import merge_member_items
from kithrec.ingest.source_tables import read_tables
from kithrec.io.grid import Source
from kithrec.io.kinds import Meaning


def load_dataset(
    sources: Mapping[str, Source | None],
    options: DataOptions,
    forget_users: Any,
    background: str | os.PathLike[str] | None,
    matches: str | os.PathLike[str] | None,
) -> Dataset:
    """Implement `Dataset.load`. `sources` has the source of each table, by table name."""
    items_time = _read_modified_time(sources["items"])
    batch = read_tables(sources, options)
    if background is not None:
        from kithrec.datasets.background import add_background  # Downloading is slow to import.

        batch = add_background(batch, background, matches)
        batch.notes.append(f"The background's terms: {batch.reading.background}")
    elif matches is not None:
        raise KithrecError("`matches` shows what was matched to a `background`. Name one.")
    else:
        batch = merge_member_items(batch)
    tables, notes = batch.tables, batch.notes
    erasures = Erasures()
    if not isinstance(forget_users, tuple) or forget_users:
        users = Vocabulary.from_columns(tables.get_id_columns("user", "friend"))
        erasures = Erasures.from_source(forget_users, users, options, notes)
        erasures.check_ids(users, frozenset(), notes)
        tables = drop_empty_groups(drop_user_rows(tables, erasures.ids))
    data = Dataset.from_tables(tables, batch.scale, batch.reading)
    if data.row_count == 0:
        raise KithrecError("No rows of ratings are left to learn from.")
    return replace(
        data,
        forgotten=frozenset(map(hash_user_id, erasures.ids)),
        items_time=items_time,
        notes=(*notes, *_describe_duplicates(tables, data), *_check_unrated_ids(data)),
        columns=tuple(batch.columns),
    )


def _read_modified_time(source: Any) -> float:
    """Return when the newest file of `source` was written. A frame or query is current."""
    now = time.time()
    if isinstance(source, list | tuple):
        return max(map(_read_modified_time, source), default=0.0)
    if isinstance(source, str | os.PathLike) and os.path.exists(path := Path(source).expanduser()):  # noqa: PTH110
        # A file's clock may lag `time.time` by one timer tick.
        return min(now, path.stat().st_mtime + 0.02)
    return 0.0 if source is None else now


def _describe_duplicates(tables: Tables, data: Dataset) -> list[str]:
    notes, events = [], data.events
    given = 0 if tables.ratings is None else tables.ratings.height
    if repeats := given - data.row_count:
        rule = "the latest rating stands" if data.scale.feedback == "ratings" else "they add up"
        notes.append(f"{repeats:,} row(s) repeat a user and item: {rule}.")
    if given > len(events) and (len(events.times) or len(events.ids)):
        notes.append(f"{given - len(events):,} of them are the same event again, and count once.")
    if (data.kinds.meanings[events.kinds] == Meaning.REMOVE).any():
        notes.append("A row of the kind 'remove' takes back all before it for its user and item.")
    links = tables.links
    if links is not None and (repeats := links.height - links.n_unique(["user", "friend"])):
        notes.append(f"{repeats:,} link(s) are repeats, and count once.")
    if retired := data.catalogue.retired.sum():
        notes.append(f"{retired:,} item(s) are marked as retired, and will not be listed.")
    return notes


def _check_unrated_ids(data: Dataset) -> list[str]:
    """Return notes on ids that have no ratings and resemble an id that has some."""
    notes = []
    for noun, ids, counts in (
        ("user", data.users.ids, data.history.rows.lengths),
        ("item", data.items.ids, data.item_counts[:-1]),
    ):
        where = f"{noun} id(s) in the other tables"
        notes += check_id_formats(where, ids.filter(counts == 0), ids.filter(counts > 0))
    return notes
