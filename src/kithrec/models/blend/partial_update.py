"""Partial updates, for a change that is small relative to the dataset.

A partial update refits the users with new events and advances the trends. Work that requires a pass
over all users is deferred until more has changed.
"""

from dataclasses import dataclass, replace

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.events import Events
from kithrec.data.merge import IndexMaps
from kithrec.models.drift import find_changed_users


@dataclass(frozen=True)
class PartialUpdate:
    maps: IndexMaps
    #: The users whose events differ, in ascending order.
    users: Array
    #: The new events, with one row for each of `users`.
    added: Events

    @staticmethod
    def from_datasets(old_data: Dataset, new_data: Dataset, maps: IndexMaps) -> PartialUpdate:
        users = find_changed_users(old_data, new_data, maps)
        old_events = old_data.events.take_owners(maps.users.old_index[users])
        new_events = new_data.events.take_owners(users)
        existing_keys = encode_pairs(
            old_events.rows.row_indices, maps.items.new_index[old_events.rows.columns]
        )
        keys = new_events.rows.entry_keys
        # The events of a (user, item) pair are in chronological order, so the added ones are last.
        occurrence_indices = np.arange(len(keys)) - keys.searchsorted(keys)
        is_added = occurrence_indices >= existing_keys.searchsorted(
            keys, "right"
        ) - existing_keys.searchsorted(keys)
        is_added &= ~_mark_moved_events(old_data.events, new_events, maps)
        return PartialUpdate(maps, users, new_events.filter_events(is_added))

    def restrict_to(self, data: Dataset) -> PartialUpdate:
        """Return the update without the added events whose user and item have no row in `data`."""
        retained_keys = data.events.take_owners(self.users).rows.entry_keys
        return replace(
            self, added=self.added.filter_events(np.isin(self.added.rows.entry_keys, retained_keys))
        )

    def remap_item_rows(self, table: Array) -> Array:
        """Return `table` in the new item order. A new item gets the row of the unknown item."""
        remapped: Array = table[self.maps.items.old_index] if self.maps.items.has_grown else table
        return remapped

    def remap_item_graphs(self, graphs: Csr) -> Csr:
        """Return the vertically stacked item-by-item `graphs` in the new item order."""
        items = self.maps.items
        item_slots = len(items.new_index)
        row_slices = (
            slice(start, start + item_slots) for start in range(0, graphs.height, item_slots)
        )
        return Csr.stack(
            [items.remap_rows(graphs.take(row_slice), items) for row_slice in row_slices]
        )


def _mark_moved_events(old_events: Events, events: Events, maps: IndexMaps) -> Array:
    """Return a mask of the `events` that a removed user had, which a merge has moved."""
    removed = old_events.take_owners(np.flatnonzero(maps.users.new_index < 0))
    if len(removed.moments) == 0 or len(events.moments) == 0:
        return np.zeros(len(events), bool)
    # A complex number holds the pair (item, time), so that one `isin` compares both.
    removed_keys = maps.items.new_index[removed.rows.columns] + 1j * removed.moments
    return np.isin(events.rows.columns + 1j * events.moments, removed_keys)
