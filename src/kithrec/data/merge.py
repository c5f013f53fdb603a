"""Merging of new rows into a `Dataset`, and the maps from old indices to new ones."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kithrec.compute.csr import Csr, encode_pairs
from kithrec.compute.kernel import Array
from kithrec.data.batch_digests import MAX_BATCH_DIGESTS, compute_batch_digest, drop_retried_events
from kithrec.data.dataset import Dataset, build_pair_matrix, encode_weighted_pairs
from kithrec.data.events import EventLog, Events, encode_frame_pairs
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.items.catalogue import Catalogue
from kithrec.data.social.blocks import Blocks, encode_id_pairs
from kithrec.data.tables import Tables, rename_table_items
from kithrec.data.vocabulary import Vocabulary
from kithrec.io.table import ATTRIBUTE_PREFIX

#: The current time is this quantile of event times, which is robust to a few mistyped years.
NOW_QUANTILE = 0.999


@dataclass(frozen=True)
class IndexMap:
    """Maps the indices of a sorted vocabulary to those of a later one."""

    #: For each old index, the new one; or -1 if its id was removed.
    new_index: Array
    size: int

    @staticmethod
    def from_mask(is_kept: Array) -> IndexMap:
        new_index = np.where(is_kept, is_kept.cumsum() - 1, -1).astype(np.int32)
        return IndexMap(new_index, int(is_kept.sum()))

    def compose_with(self, later: IndexMap) -> IndexMap:
        return IndexMap(np.append(later.new_index, np.int32(-1))[self.new_index], later.size)

    def remap_array(self, table: Array) -> Array:
        """Return a per-index array in the new order, with zeros for new indices."""
        remapped = np.zeros((self.size, *table.shape[1:]), table.dtype)
        retained = self.new_index >= 0 if self.has_removals else slice(None)
        remapped[self.new_index[retained]] = table[retained]
        return remapped

    def remap_rows(self, rows: Csr, columns: IndexMap) -> Csr:
        """Return `rows` with this map applied to its rows, and `columns` to its columns."""
        if self.has_removals:
            rows = rows.filter_entries((self.new_index >= 0).repeat(rows.lengths))
        if columns.has_removals:
            rows = rows.filter_entries((columns.new_index >= 0)[rows.columns])
        has_moved = columns.has_grown or columns.has_removals
        indices = columns.new_index[rows.columns] if has_moved else rows.columns
        return Csr.from_lengths(self.remap_array(rows.lengths), indices, rows.values)

    @property
    def has_removals(self) -> bool:
        return bool((self.new_index < 0).any())

    @property
    def has_grown(self) -> bool:
        return self.size > len(self.new_index)

    @property
    def old_index(self) -> Array:
        """For each new index, the old one, or -1 if its id was added."""
        return self.remap_array(np.arange(1, len(self.new_index) + 1)) - 1

    @property
    def is_new(self) -> Array:
        return ~self.remap_array(np.ones(len(self.new_index), bool))


@dataclass(frozen=True)
class IndexMaps:
    users: IndexMap
    #: Includes the stand-in item.
    items: IndexMap
    groups: IndexMap

    def compose_with(self, later: IndexMaps) -> IndexMaps:
        return IndexMaps(
            *map(IndexMap.compose_with, vars(self).values(), vars(later).values(), strict=True)
        )


def merge_tables(data: Dataset, added: Tables, reading: IngestConfig) -> tuple[Dataset, IndexMaps]:
    """Return `data` with the rows of `added`. Undated new events sort after all existing ones."""
    added = resolve_item_aliases(data, added)
    users = Vocabulary.from_columns([data.users.ids, *added.get_id_columns("user", "friend")])
    items = Vocabulary.from_columns([data.items.ids, *added.get_id_columns("item")])
    groups = Vocabulary.from_columns([data.groups.ids, *added.get_id_columns("group")])
    maps = IndexMaps(
        IndexMap(users.get_indices(data.users.ids), len(users)),
        IndexMap(
            np.append(items.get_indices(data.items.ids), np.int32(len(items))), len(items) + 1
        ),
        IndexMap(groups.get_indices(data.groups.ids), len(groups)),
    )
    kinds = data.reading.map_kind_indices(reading)
    events, receipts = [], list(data.receipts)
    for existing, frame, owner, owners, owner_map in (
        (data.events, added.ratings, "user", users, maps.users),
        (data.group_events, added.group_history, "group", groups, maps.groups),
    ):
        existing = replace(
            existing.remap_kinds(kinds), rows=owner_map.remap_rows(existing.rows, maps.items)
        )
        log = EventLog.from_frame(frame, encode_frame_pairs(frame, owner, owners, items), reading)
        if (digest := compute_batch_digest(log, owners, items, reading)) in receipts:
            log = drop_retried_events(log, existing)
        elif digest is not None:
            receipts.append(digest)
        events.append(append_events(existing, log, reading, _compute_current_time(existing, log)))
    links = encode_weighted_pairs(added.links, user=users, friend=users)
    members = encode_weighted_pairs(added.groups, group=groups, user=users)
    merged = replace(
        data,
        users=users,
        items=items,
        groups=groups,
        events=events[0],
        links=_merge_pairs(maps.users.remap_rows(data.links, maps.users), *links),
        catalogue=_merge_items(data, added.items, items),
        members=_merge_pairs(maps.groups.remap_rows(data.members, maps.users), *members),
        group_events=events[1],
        reading=reading,
        receipts=tuple(receipts[-MAX_BATCH_DIGESTS:]),
    )
    return merged.fit_kind_weights(), maps


def resolve_item_aliases(data: Dataset, tables: Tables) -> Tables:
    """Return `tables` with each alias of an item of `data` replaced by that item's current id.

    Stored events thereby follow an item whose id changed when a member's file was added.
    """
    aliases = data.catalogue.alias_indices.items()
    ids = {alias: data.items[index] for alias, index in aliases if alias not in data.items}
    return rename_table_items(tables, ids)


def _compute_current_time(existing: Events, log: EventLog) -> float | None:
    """Return the time after which undated new events sort, or None if no event has a time."""
    if (
        not np.isnan(log.get_filled_column("times")).any()
        or len(existing.times) + len(log.times) == 0
    ):
        return None
    now = np.nanquantile(np.append(existing.times, log.times), NOW_QUANTILE, method="higher")
    return float(np.nanmax(existing.after, initial=now))


def append_events(
    existing: Events, log: EventLog, reading: IngestConfig, now: float | None
) -> Events:
    if len(log.keys) == 0:
        return existing
    log = log if now is None else log.mark_as_latest(now)
    if 2 * len(log.keys) >= existing.rows.height:
        return Events.from_log(
            existing.rows.height, existing.log.append_log(log), reading, mostly_sorted=True
        )
    # Re-sort only the events of the few owners that have new ones.
    owners, owner_indices = np.unique(log.keys >> 32, return_inverse=True)
    log = log._replace(keys=encode_pairs(owner_indices, log.keys & 0xFFFFFFFF))
    owner_log = existing.take_owners(owners).log.append_log(log)
    return existing.replace_owners(
        owners, Events.from_log(len(owners), owner_log, reading, mostly_sorted=True)
    )


def restore_suspended_links(data: Dataset) -> Dataset:
    """Return `data` with all its links and no blocks."""
    if not data.blocks.pairs:
        return data
    weights = data.blocks.suspended_links
    keys = encode_id_pairs(list(weights), data.users)
    links = _merge_pairs(data.links, keys, np.array(list(weights.values())))
    return replace(data, links=links, blocks=Blocks())


def _merge_pairs(existing: Csr, keys: Array, weights: Array) -> Csr:
    if len(keys) == 0:
        return existing
    existing_keys = encode_pairs(existing.row_indices, existing.columns)
    return build_pair_matrix(
        existing.height, np.append(existing_keys, keys), np.append(existing.values, weights)
    )


def _merge_items(data: Dataset, added: pl.DataFrame | None, items: Vocabulary) -> Catalogue:
    """An item's new categories replace its old ones."""
    if added is None and len(items) == len(data.items):
        return data.catalogue
    existing = data.catalogue.to_frame(data.items)
    if added is None:
        return Catalogue.from_rows(existing, items)
    # `Price` in one file and `price` in the next are one column.
    attribute_names = (name for name in added.columns if name.startswith(ATTRIBUTE_PREFIX))
    names = {
        name: data.catalogue.find_column(name.removeprefix(ATTRIBUTE_PREFIX))
        for name in attribute_names
    }
    added = added.rename(
        {
            new_name: old_name
            for new_name, old_name in names.items()
            if old_name and old_name not in added.columns and old_name.startswith(ATTRIBUTE_PREFIX)
        }
    )
    if "category" in added.columns and "category" in existing.columns:
        relabelled = pl.col("item").is_in(added.drop_nulls("category")["item"].implode())
        existing = existing.with_columns(pl.when(~relabelled).then("category"))
    return Catalogue.from_rows(pl.concat([existing, added], how="diagonal"), items)
