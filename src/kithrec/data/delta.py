"""The difference between a Dataset and a newer state, whether it came from files or a store."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from kithrec.data.dataset import Dataset
from kithrec.data.erasure import remove_users
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.merge import (
    IndexMaps,
    merge_tables,
    resolve_item_aliases,
    restore_suspended_links,
)
from kithrec.data.scale import Scale
from kithrec.data.social.blocks import BlockRow, suspend_links
from kithrec.data.social.visitors import merge_visitors
from kithrec.data.tables import Tables
from kithrec.data.tombstones import drop_tombstoned_rows, drop_user_rows, select_erased_ids
from kithrec.errors import format_examples
from kithrec.io.kinds import Meaning

#: With fewer events, an erasure also removes the items and groups that it orphans, which takes a
#: full fit. With more, they stay until the next full fit.
MIN_EVENTS_TO_KEEP_ORPHANS = 1_000_000


@dataclass(frozen=True)
class DatasetDelta:
    """Rows to add, users to erase or readmit, and the settings with which to read all rows."""

    tables: Tables
    scale: Scale
    reading: IngestConfig
    #: Digests of the users whose existing rows are removed.
    erased: frozenset[str] = frozenset()
    #: Digests of the users whose tombstones are removed, after `erased` is applied.
    readmitted: frozenset[str] = frozenset()
    #: By visitor, the account that takes their existing rows, after `erased` is applied.
    merges: Mapping[str, str] = field(default_factory=dict)
    blocks: Sequence[BlockRow] = ()

    def apply(self, data: Dataset, incremental: bool = False) -> tuple[Dataset, IndexMaps | None]:
        """Return the newer data, and index maps unless the model needs a full fit.

        An erasure needs a full fit unless `incremental` is true. `data.lineage` is not changed.
        """
        tombstones = (data.forgotten | self.erased) - self.readmitted
        keeps_meanings = data.reading.kinds.items() <= self.reading.kinds.items()
        is_mappable = keeps_meanings and self.scale == data.scale
        removal_maps = None
        digests = self.erased - data.forgotten
        blocked_pairs = data.blocks.update_pairs(self.blocks, self.merges, digests)
        data = restore_suspended_links(data)
        if user_ids := select_erased_ids(data.users, digests):
            keep_orphans = incremental and len(data.events) >= MIN_EVENTS_TO_KEEP_ORPHANS
            data, removal_maps = remove_users(data, user_ids, keep_orphans)
            has_orphans = removal_maps.items.has_removals or removal_maps.groups.has_removals
            is_mappable &= incremental and not has_orphans
            if data.journal is not None:
                frames = drop_user_rows(Tables(**data.journal.frames), user_ids).get_frames()
                data = replace(data, journal=replace(data.journal, frames=frames))
        if accounts := {old: new for old, new in self.merges.items() if old in data.users}:
            data, maps = merge_visitors(data, accounts)
            removal_maps = maps if removal_maps is None else removal_maps.compose_with(maps)
        tables = drop_tombstoned_rows(self.tables, tombstones, [])
        tables = drop_unmatched_removals(data, tables, self.reading, [])
        if removal_maps is not None and not tables.get_frames() and self.reading == data.reading:
            maps = removal_maps
        else:
            data, maps = merge_tables(data, tables, self.reading)
            maps = maps if removal_maps is None else removal_maps.compose_with(maps)
        readmitted = (data.readmitted | self.readmitted) - tombstones
        links, blocks = suspend_links(data.links, data.users, blocked_pairs)
        data = replace(data, links=links, blocks=blocks)
        data = replace(data, scale=self.scale, forgotten=tombstones, readmitted=readmitted)
        return data, maps if is_mappable else None

    def apply_to_source(self, data: Dataset) -> tuple[Dataset, IndexMaps | None]:
        """Apply a change that bypasses the store also to the source data, to survive a rebuild."""
        result, maps = self.apply(data)
        if (lineage := data.lineage) is not None and lineage.load_source is not None:
            source = self.apply(lineage.load_source())[0]
            result = replace(result, lineage=replace(lineage, load_source=lambda: source))
        return result, maps


def drop_unmatched_removals(
    data: Dataset, tables: Tables, reading: IngestConfig, notes: list[str]
) -> Tables:
    """Drop `remove` events of unknown users or items, which would otherwise add their ids."""
    tables = resolve_item_aliases(data, tables)
    rows = tables.ratings
    if rows is None or "kind" not in rows.columns:
        return tables
    names = [name for name, meaning in reading.kinds.items() if meaning == Meaning.REMOVE]
    is_removal = rows["kind"].is_in(names).fill_null(False)
    if not is_removal.any():
        return tables
    other_rows = rows.filter(~is_removal)
    is_known = pl.all_horizontal(
        pl.col(role).is_in(pl.concat([vocabulary.ids, other_rows[role]]).implode())
        for role, vocabulary in (("user", data.users), ("item", data.items))
    )
    if (unmatched := rows.filter(is_removal & ~is_known)).height:
        notes.append(
            f"{unmatched.height:,} row(s) take back what the model never held, such as "
            f"{format_examples(unmatched.select('user', 'item').row(0))}."
        )
    return replace(tables, ratings=rows.filter(~is_removal | is_known))


def find_superseded_removals(
    data: Dataset, removals: Iterable[tuple[int, str, str, float | None]]
) -> list[int]:
    """Return the index of each new (index, user, item, time) whose pair has a future event.

    A local time that was read as UTC can be hours ahead of the clock, and would sort after the
    `remove` that follows it. The caller clears the removal's time, which makes it the latest event.
    """
    now, indices = time.time(), []
    if data.latest_time is None or data.latest_time <= now:
        return []
    for index, user, item, removal_time in removals:
        events = data.events.take_owners(data.users.get_indices([user]))
        times = events.times[events.rows.columns == data.items.get_index(item)]
        is_new = removal_time is not None and removal_time not in times
        if is_new and (times > max(now, removal_time or now)).any():
            indices.append(index)
    return indices
