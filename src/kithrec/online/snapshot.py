"""A model together with the store rows beyond its checkpoint."""

import copy
import logging
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sqlalchemy import Table

from kithrec.compute.csr import Csr
from kithrec.data.events import Events
from kithrec.data.history import History, KindTable
from kithrec.data.lineage import Checkpoint
from kithrec.data.tombstones import hash_user_id
from kithrec.io.kinds import parse_meanings
from kithrec.models.base import Model
from kithrec.models.reasons import MIN_SUPPORT
from kithrec.online.overlay import UserOverlay
from kithrec.recommender.facade import Recommender
from kithrec.recommender.inputs.recent import Activity, RecentState
from kithrec.storage.bulk import Row
from kithrec.storage.merges import read_user_events
from kithrec.storage.store import Store
from kithrec.storage.store_rows import KIND_SETTING, to_catalogue_column
from kithrec.storage.store_schema import BLOCKS, ERASURES, EVENTS, ITEMS, LINKS, MERGES, SETTINGS
from kithrec.storage.transaction import Head

#: Of a burst of events, only the latest this many move trends before the next model update.
MAX_TREND_ROWS = 2000
_logger = logging.getLogger("kithrec")


class Snapshot:
    """One thread at a time applies rows, while any number read `current`."""

    def __init__(self, base: Recommender) -> None:
        self.base = self.current = base
        lineage = base.data.lineage
        self.checkpoint = Checkpoint("") if lineage is None else lineage.checkpoint
        self.pending_row_count = 0
        self.tombstones = set(base.data.forgotten)
        #: The model's data, with any newer item attributes.
        self.data = base.data
        self.users = UserOverlay(base.data)
        self._model = base.model
        #: The events that count for trends, before and after bursts are dropped.
        self._all_activity = self._activity = Activity()
        self._trend_queue: list[Row] = []
        self._counted_events: set[Row] = set()
        self._publish_recommender()

    def is_valid(self, store: Store, head: Head) -> bool:
        """Return whether the checkpoint lies in the history of `store`."""
        return self.checkpoint.offset == 0 or store.has_checkpoint(self.checkpoint, head)

    def advance_to_head(self, store: Store, head: Head) -> Snapshot:
        """Return the snapshot at `head`: this one, or a new one if applied rows were deleted."""
        if head.checkpoint == self.checkpoint:
            return self
        snapshot = self
        if head.purge_offset > self.checkpoint.offset or not self.is_valid(store, head):
            snapshot = Snapshot(self.base)
        if snapshot.is_valid(store, head):
            # Read everything first, so that a failed read applies nothing.
            pages = list(store.read_rows(snapshot.checkpoint.offset, head.checkpoint.offset))
            account_ids = {row[3] for table, rows in pages if table is MERGES for row in rows}
            account_events = snapshot._read_applied_events(store, account_ids)
            for table, rows in pages:
                if table is MERGES:
                    snapshot._apply_merges({row[2]: row[3] for row in rows}, account_events)
                else:
                    snapshot.apply(table, [row[2:] for row in rows])
        else:
            _logger.error("The store was restored or replaced, so the model awaits a rebuild.")
            snapshot.apply(ERASURES, list(store.read_erasures().items()))
        snapshot.checkpoint = head.checkpoint
        return snapshot

    def apply(self, table: Table, rows: list[Row]) -> None:
        """Apply store rows. Those of groups take effect with the next model update."""
        if table is EVENTS:
            self._add_kinds({row[2]: row[3] for row in rows if row[2]})
            self.users.add_events(rows)
            self._trend_queue = (self._trend_queue + rows)[-MAX_TREND_ROWS:]
        elif table is LINKS:
            self.users.add_links(rows)
        elif table is BLOCKS:
            self.users.add_blocks(rows)
        elif table is ITEMS:
            cells = (
                (item, name and to_catalogue_column(name), value) for item, name, value in rows
            )
            self.data = self.data.replace_attributes(cells)
            self._publish_recommender()
        elif table is ERASURES:
            self._apply_erasures(rows)
        elif table is SETTINGS:
            kinds = (row for row in rows if row[0].startswith(KIND_SETTING))
            self._add_kinds({name.removeprefix(KIND_SETTING): word for name, word in kinds})
        self.pending_row_count += len(rows)

    def update_trends(self) -> None:
        """Apply the queued events to trends. This passes over all items, so it is batched."""
        rows, self._trend_queue = self._trend_queue, []
        # However often a user repeats an event, it moves a trend once.
        new_events = {row[:4]: row for row in rows if row[:4] not in self._counted_events}
        self._counted_events.update(new_events)
        reading = self.users.reading
        log, rows = self.users.build_log([*new_events.values()], reading.kind_names)
        if not rows:
            return
        data, items = self.base.data, log.keys.astype(np.int32)
        one_owner = Csr.from_lengths(np.array([len(items)]), items, log.values)
        events = Events(one_owner, log.kinds, *[np.empty(0)] * 3)
        history = History.from_unaggregated_events(
            events, data.scale, KindTable.from_config(reading)
        )
        is_new_like = history.liked & (data.like_counts[items] < MIN_SUPPORT)
        for index in np.flatnonzero(is_new_like):
            pair = rows[index][:2]
            user_items = data.tastes.take(data.users.get_indices(pair[:1])).columns
            is_new_like[index] = items[index] not in user_items and pair not in self._counted_events
            self._counted_events.add(pair)
        sizes = {user: self.users.count_items(user) for user in {row[0] for row in rows}}
        history_sizes = np.array([sizes[row[0]] for row in rows])
        added = Activity(items, history.tastes.values, is_new_like, history_sizes)
        self._all_activity = Activity(*map(np.append, self._all_activity, added, strict=True))
        self._activity = self._all_activity.drop_bursts(data)
        self._model = self.base.model.apply_events(self._activity.items, self._activity.weights)
        self._publish_recommender()

    def _publish_recommender(self) -> None:
        users = self.users
        recent = RecentState(
            self.data,
            users,
            users.new_friends,
            users.erased_ids,
            self._activity,
            is_live=True,
            block_partners=users.blocks.partners,
        )
        self.current = _attach_recent_state(self.base, recent, self._model)

    def _add_kinds(self, words: dict[str, str]) -> None:
        reading = self.users.reading
        if not words.keys() <= reading.kinds.keys():
            kinds = parse_meanings(words)
            self.users.reading = replace(reading, kinds=kinds | dict(reading.kinds))

    def _read_applied_events(self, store: Store, user_ids: set[str]) -> dict[str, list[Row]]:
        """Read again the applied events of `user_ids`, to which a merge has moved others."""
        lineage = self.base.data.lineage
        after = 0 if lineage is None else lineage.checkpoint.offset
        if not user_ids or after == self.checkpoint.offset:
            return {}
        with store.read() as connection:
            return read_user_events(connection, user_ids, after, self.checkpoint.offset)

    def _apply_merges(self, accounts: dict[str, str], events: dict[str, list[Row]]) -> None:
        self.users.merge_users(accounts, events)
        self.pending_row_count += len(accounts)
        self._publish_recommender()

    def _apply_erasures(self, rows: list[Row]) -> None:
        digests = {digest for digest, is_erased in rows if is_erased} - self.tombstones
        for digest, is_erased in rows:
            (self.tombstones.add if is_erased else self.tombstones.discard)(digest)
        if digests:
            user_ids = {u for u in self.users.list_mentioned_users() if hash_user_id(u) in digests}
            user_ids.update(filter(None, map(self._users_by_digest.get, digests)))
            self.users.erase_users(user_ids)
            self._publish_recommender()

    @cached_property
    def _users_by_digest(self) -> dict[str, str]:
        return {hash_user_id(user): user for user in self.base.data.users}


def _attach_recent_state(base: Recommender, recent: RecentState, model: Model[Any]) -> Recommender:
    """Return a copy of `base` that uses `recent`, and scores with the trend-updated `model`."""
    recommender = copy.copy(base)
    recommender.model = model
    recommender.engine = replace(base.engine, model=model, recent=recent)
    return recommender
