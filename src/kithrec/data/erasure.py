"""Remove users from a Dataset by filtering its arrays, without rebuilding it from tables."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.events import Events
from kithrec.data.items.catalogue import Catalogue
from kithrec.data.merge import IndexMap, IndexMaps
from kithrec.data.vocabulary import Vocabulary


def remove_users(
    data: Dataset, user_ids: Iterable[str], keep_orphans: bool = False
) -> tuple[Dataset, IndexMaps]:
    """Return `data` without the events, links and memberships of `user_ids`, and the index maps.

    Ids that only those rows mentioned are removed too. With `keep_orphans`, such items and groups
    keep their indices, which an incremental update requires.
    """
    is_kept_user = ~np.isin(np.arange(data.user_count), data.users.get_indices(list(user_ids)))
    links = data.links.filter_entries(
        is_kept_user[data.links.row_indices] & is_kept_user[data.links.columns]
    )
    members = data.members.filter_entries(is_kept_user[data.members.columns])
    has_rows = (data.events.rows.lengths > 0) | (links.lengths > 0)
    has_rows[links.columns] = has_rows[members.columns] = True
    is_kept_user &= has_rows
    has_members = members.lengths > 0
    events = _filter_owners(data.events, is_kept_user)
    group_events = _filter_owners(data.group_events, has_members)

    is_kept_item = np.ones(data.item_slots, bool)
    if not keep_orphans:
        is_kept_item[data.events.rows.columns] = False
        is_kept_item[events.rows.columns] = is_kept_item[group_events.rows.columns] = True
        for item in np.flatnonzero(~is_kept_item).tolist():
            is_kept_item[item] = any(cells[item] for cells in data.catalogue.columns.values())
    is_kept_group = has_members | keep_orphans
    maps = IndexMaps(*map(IndexMap.from_mask, (is_kept_user, is_kept_item, is_kept_group)))
    catalogue = data.catalogue
    if not is_kept_item.all():
        columns = {name: [*compress(c, is_kept_item)] for name, c in catalogue.columns.items()}
        catalogue = Catalogue(columns, maps.items.size - 1)
    result = replace(
        data,
        users=Vocabulary([*compress(data.users, is_kept_user)]),
        items=Vocabulary([*compress(data.items, is_kept_item)]),
        groups=Vocabulary([*compress(data.groups, is_kept_group)]),
        events=replace(events, rows=maps.users.remap_rows(events.rows, maps.items)),
        links=maps.users.remap_rows(links, maps.users),
        catalogue=catalogue,
        members=maps.groups.remap_rows(members, maps.users),
        group_events=replace(
            group_events, rows=maps.groups.remap_rows(group_events.rows, maps.items)
        ),
    )
    return result.fit_kind_weights(), maps


def _filter_owners(events: Events, is_kept: Array) -> Events:
    """Keep the events of the owners in the mask. An array with no value left becomes empty."""
    events = events.filter_events(is_kept.repeat(events.rows.lengths))
    is_blank = {
        "times": np.isnan(events.times).all(),
        "after": np.isnan(events.after).all(),
        "ids": not events.ids.any(),
    }
    return replace(
        events, **{name: getattr(events, name)[:0] for name in is_blank if is_blank[name]}
    )
