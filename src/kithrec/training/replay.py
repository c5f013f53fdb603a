"""Apply a store's rows to a Dataset: those beyond its checkpoint, or all of them to its source."""

import json
import logging
import time
from dataclasses import replace

import numpy as np
import polars as pl
from sqlalchemy import Table

from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.delta import DatasetDelta
from kithrec.data.lineage import Checkpoint, Lineage
from kithrec.data.merge import IndexMaps, restore_suspended_links
from kithrec.data.scale import Scale
from kithrec.data.tables import Tables
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import KithrecError
from kithrec.io.kinds import Meaning, parse_meanings
from kithrec.io.table import ATTRIBUTE_PREFIX
from kithrec.storage.store import Store
from kithrec.storage.store_migrations import append_journal, subtract_journal
from kithrec.storage.store_rows import KIND_SETTING, decode_frame
from kithrec.storage.store_schema import (
    BLOCKS,
    DATA_TABLES,
    ERASURES,
    EVENTS,
    GROUP_EVENTS,
    ITEMS,
    MERGES,
    SETTINGS,
)
from kithrec.storage.transaction import Head
from kithrec.training.policy import ERASURE_REFIT_SECONDS

#: An open scale is fixed once the data have this many ratings.
RATINGS_TO_FIX_SCALE = 1000
_SCALE_TOPS = (1, 5, 10, 20, 100)
_logger = logging.getLogger("kithrec")


def create_lineage(data: Dataset, store: Store, head: Head) -> Lineage:
    """Return the lineage of source data that include no row of `store` yet."""
    return Lineage(
        Checkpoint(head.checkpoint.store_id),
        store.database.address,
        settings_offset=head.checkpoint.offset,
        items_time=data.items_time,
        event_count_at_fit=len(data.events),
    )


def is_stale(lineage: Lineage, store: Store, head: Head) -> bool:
    """Return whether a model may include rows that `store` lacks, and so must be rebuilt."""
    checkpoint = lineage.checkpoint
    return 0 < checkpoint.offset < head.purge_offset or not store.has_checkpoint(checkpoint, head)


def replay_store(
    data: Dataset, store: Store, rebuild: bool = False
) -> tuple[Dataset, IndexMaps | None]:
    """Return `data` with all rows of `store`, and index maps unless a full fit is needed.

    Stale data, or any with `rebuild`, restart from their source.
    """
    if (journal := data.journal) is not None:
        if journal.store != store.read_head().checkpoint.store_id:
            with store.write() as transaction:
                append_journal(transaction, journal)
        data, rebuild = subtract_journal(data), True
    head = store.read_head()
    lineage = data.lineage or create_lineage(data, store, head)
    if rebuild := rebuild or is_stale(lineage, store, head):
        data, lineage = _reset_to_source(data, lineage, store, head)
    if lineage.checkpoint.offset == 0:  # The store's rows replace any inherited blocks.
        data = restore_suspended_links(data)
    frames = store.read_frames(lineage.checkpoint.offset, head.checkpoint.offset)
    delta = _build_delta(data, lineage, frames)
    result, maps = delta.apply(data, incremental=True)

    if delta.tables.get_frames() or delta.merges or delta.blocks or lineage.load_source is not None:
        source = data if lineage.load_source is None else lineage.load_source()
        if delta.erased:
            source = DatasetDelta(Tables(), source.scale, source.reading, delta.erased).apply(
                source
            )[0]
        source = replace(source, lineage=None)
        lineage = replace(lineage, load_source=lambda: source)
    if ERASURES in frames:
        lineage = replace(lineage, erasures_time=frames[ERASURES]["received_at"][-1])
    if delta.erased and maps is not None and maps.users.has_removals and not rebuild:
        deadline = lineage.refit_deadline or time.time() + ERASURE_REFIT_SECONDS
        lineage = replace(lineage, refit_deadline=deadline)
    if lineage.has_open_scale:
        ratings = result.events.rows.values[result.events.kinds == Meaning.RATING]
        is_inferred = not _has_scale_setting(lineage, frames)
        if is_inferred and (scale := _infer_scale(ratings, data.scale)) != data.scale:
            result, maps = replace(result, scale=scale), None
        is_open = is_inferred and len(ratings) < RATINGS_TO_FIX_SCALE
        lineage = replace(lineage, has_open_scale=is_open)
    lineage = replace(lineage, checkpoint=head.checkpoint, address=store.database.address)
    return replace(result, lineage=lineage), None if rebuild else maps


def _reset_to_source(
    data: Dataset, lineage: Lineage, store: Store, head: Head
) -> tuple[Dataset, Lineage]:
    """Return the source data with the settings and tombstones of `data`, and their lineage."""
    source_lineage = lineage.reset_checkpoint()
    if not store.has_checkpoint(lineage.checkpoint, head):
        source_lineage = replace(
            source_lineage,
            checkpoint=Checkpoint(head.checkpoint.store_id),
            settings_offset=head.checkpoint.offset,
            erasures_offset=0,
        )
        if lineage.checkpoint.offset:
            check_store_is_not_new(lineage, head)
            _logger.warning(
                "The model includes rows that the store %s lacks. Rebuilding it from its source "
                "data and the store.",
                store.database.name,
            )
    if lineage.load_source is not None:
        source = replace(lineage.load_source(), forgotten=data.forgotten)
        data = DatasetDelta(Tables(), data.scale, data.reading).apply(source)[0]
    return data, source_lineage


def check_store_is_not_new(lineage: Lineage, head: Head | None) -> None:
    """Refuse an empty or missing store for a model that includes the rows of another one.

    A mistyped address would otherwise rebuild the model without its events and erasures.
    """
    checkpoint = lineage.checkpoint
    if checkpoint.offset and (
        head is None
        or (head.checkpoint.offset == 0 and head.checkpoint.store_id != checkpoint.store_id)
    ):
        raise KithrecError(
            f"This store is missing or new, and the model includes rows of the store that was at "
            f"{lineage.address}. Give that store as `store`, or restore it from a backup. To start "
            "again without it, remove the model file and fit a new one."
        )


def _build_delta(
    data: Dataset, lineage: Lineage, frames: dict[Table, pl.DataFrame]
) -> DatasetDelta:
    scale, reading = data.scale, data.reading
    default_kinds: dict[str, str] = {}
    newer_kinds: dict[str, str] = {}
    for table in (EVENTS, GROUP_EVENTS):
        if table in frames:
            pairs = frames[table].select("kind", "meaning").drop_nulls()
            default_kinds |= dict(pairs.unique(keep="last", maintain_order=True).rows())
    for offset, _, name, value in frames.get(SETTINGS, pl.DataFrame()).rows():
        is_newer = offset > lineage.settings_offset
        if name.startswith(KIND_SETTING):
            (newer_kinds if is_newer else default_kinds)[name.removeprefix(KIND_SETTING)] = value
        elif is_newer and name == "scale":
            scale = Scale(**json.loads(value))
        elif is_newer:
            reading = replace(reading, **{name: json.loads(value)})
    kinds = parse_meanings(default_kinds) | dict(reading.kinds) | parse_meanings(newer_kinds)

    states: dict[str, bool] = {}
    erased = set()
    for offset, _, digest, is_erased in frames.get(ERASURES, pl.DataFrame()).rows():
        states[digest] = is_erased
        if is_erased and offset > lineage.erasures_offset:
            erased.add(digest)
    if ITEMS in frames:
        frames = frames | {ITEMS: _drop_superseded_cells(frames[ITEMS], data, lineage)}
    tables = {
        name: decode_frame(name, frames[table])
        for name, table in DATA_TABLES.items()
        if table in frames and frames[table].height
    }
    return DatasetDelta(
        Tables(**tables),
        scale,
        replace(reading, kinds=kinds),
        erased=frozenset(erased).union(digest for digest in states if states[digest]),
        readmitted=frozenset(digest for digest in states if not states[digest]),
        merges={row[2]: row[3] for row in frames.get(MERGES, pl.DataFrame()).rows()},
        blocks=[row[2:] for row in frames.get(BLOCKS, pl.DataFrame()).rows()],
    )


def _drop_superseded_cells(cells: pl.DataFrame, data: Dataset, lineage: Lineage) -> pl.DataFrame:
    """Drop the cells for which a newer items table has a value. Only source data can have one."""
    if lineage.checkpoint.offset:
        return cells

    def is_superseded(received_at: float, item: str, column_name: str | None) -> bool:
        if column_name is None or received_at >= lineage.items_time:
            return False
        column = data.catalogue.find_column(column_name.removeprefix(ATTRIBUTE_PREFIX))
        index = data.items.get_index(item)
        return bool(column and index != UNKNOWN and data.catalogue.columns[column][index])

    rows = cells.select("received_at", "item_id", "column_name").rows()
    return cells.filter(pl.Series([not is_superseded(*row) for row in rows], dtype=pl.Boolean))


def _has_scale_setting(lineage: Lineage, frames: dict[Table, pl.DataFrame]) -> bool:
    rows = frames.get(SETTINGS, pl.DataFrame()).rows()
    return any(name == "scale" and offset > lineage.settings_offset for offset, _, name, _ in rows)


def _infer_scale(ratings: Array, scale: Scale) -> Scale:
    """Return the smallest common scale that covers all but the outer 1% of `ratings`."""
    if len(ratings) == 0:
        return scale
    low = float(np.quantile(ratings, 0.01, method="lower"))
    high = float(np.quantile(ratings, 0.99, method="higher"))
    top = next((top for top in _SCALE_TOPS if top >= high), high)
    return replace(scale, low=min(low, float(top > 1)), high=float(top))
