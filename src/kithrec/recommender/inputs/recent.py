"""The current state of users: the model's rows combined with any newer rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs
from kithrec.compute.kernel import Array
from kithrec.data.analysis.bursts import find_live_bursts
from kithrec.data.dataset import Dataset
from kithrec.data.events import EventLog
from kithrec.data.history import History, KindTable
from kithrec.data.ingest_config import DataOptions, IngestConfig
from kithrec.data.merge import append_events
from kithrec.data.social.visitors import combine_owners
from kithrec.data.tombstones import drop_tombstoned_rows
from kithrec.data.vocabulary import UNKNOWN, Vocabulary
from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.id_formats import check_id_formats
from kithrec.ingest.update_request import read_more
from kithrec.io.table import ReadOptions
from kithrec.models.user_batch import UserBatch, UserProfile

#: Later than any real timestamp, so that an event without one sorts last.
LATEST_TIME = 1e12


class Activity(NamedTuple):
    """All users' events since the fit, in order, with the fields that trend scores require."""

    items: Array = np.empty(0, np.int32)
    weights: Array = np.empty(0, np.float32)
    #: A mask of the likes that are their user's first of that item.
    is_new_like: Array = np.empty(0, bool)
    #: For each event, the number of items for which its user has rows, fitted or newer.
    history_sizes: Array = np.empty(0, np.int64)

    def drop_bursts(self, data: Dataset) -> Activity:
        """Return the events without the excess of each burst. `data` is the model's."""
        is_kept = ~find_live_bursts(data, self.items, self.history_sizes)
        return Activity(*(array[is_kept] for array in self))

    def count_new_likes(self, item_count: int) -> Array:
        return np.bincount(self.items[self.is_new_like], minlength=item_count)


@dataclass(frozen=True)
class RecentState:
    #: The model's data, with any newer attributes of its items.
    data: Dataset
    #: The users with newer rows, each as a batch of one.
    updated_users: Mapping[str, UserBatch] = field(default_factory=dict)
    #: For each user, the newly followed users who are unknown to the model.
    new_friends: Mapping[str, Collection[str]] = field(default_factory=dict)
    #: The erased users who are still in the model.
    erased: frozenset[str] = frozenset()
    activity: Activity = field(default_factory=Activity)
    #: Whether a store supplies the newer rows.
    is_live: bool = False
    #: As `Blocks.partners`, with the newer blocks. None if only the model's apply.
    block_partners: Mapping[str, frozenset[str]] | None = None

    @cached_property
    def erased_indices(self) -> Array:
        return self.data.users.get_indices(sorted(self.erased))

    def add_rows(self, source: Any, reading: ReadOptions | None, notes: list[str]) -> RecentState:
        """Return a copy with the rows of `source`. A row affects only its own user's lists."""
        data = self.data
        if self.is_live:
            raise KithrecError("With a store, add the rows as events and not as `recent`.")
        batch = read_more(data, {"ratings": source}, DataOptions(**vars(reading or ReadOptions())))
        rows = drop_tombstoned_rows(batch.tables, data.forgotten, batch.notes).ratings
        assert rows is not None
        items = data.items.get_indices(rows["item"])
        if len(unknown_ids := rows["item"].filter(items == UNKNOWN)):
            notes += check_id_formats("item id(s) in 'recent'", unknown_ids, data.items.ids)
            notes.append(
                f"{len(unknown_ids):,} recent row(s) are of unknown items, "
                f"such as {format_examples(unknown_ids, 1)}, and were left out."
            )
        rows, items = rows.filter(items != UNKNOWN), items[items != UNKNOWN]
        names = Vocabulary.from_columns([rows["user"]])
        indices = data.users.get_indices(names.ids)
        notes += batch.notes + check_id_formats(
            "user id(s) in 'recent'", names.ids.filter(indices == UNKNOWN), data.users.ids
        )
        log = EventLog.from_frame(
            rows, encode_pairs(names.get_indices(rows["user"]), items), batch.reading
        )
        user_batch = build_updated_users(
            data, indices, log, batch.reading, data.links.take(indices)
        )
        return replace(self, updated_users=_UserLookup(names, user_batch))

    def get_block_partners(self, name: str) -> frozenset[str]:
        """Return the users whom `name` blocks, and those who block `name`."""
        partners = self.data.blocks.partners if self.block_partners is None else self.block_partners
        return partners.get(name, frozenset())

    def get_user_batch(self, names: list[str]) -> UserBatch:
        if len(names) == 1 and (updated_user := self.updated_users.get(names[0])) is not None:
            return updated_user
        existing = UserBatch.from_users(self.data, self.data.users.get_indices(names))
        if not self.updated_users or not any(name in self.updated_users for name in names):
            return existing
        updated_users = (self.updated_users.get(name) for name in names)
        return UserBatch.from_profiles(
            [
                existing[index] if updated_user is None else updated_user[0]
                for index, updated_user in enumerate(updated_users)
            ]
        )

    def get_friends(self, name: str, profile: UserProfile) -> tuple[list[str], UserBatch]:
        names = [self.data.users[friend] for friend in profile.friends.tolist()]
        names += self.new_friends.get(name, ())
        return names, self.get_user_batch(names)

    def drop_erased_friends(self, user_batch: UserBatch) -> UserBatch:
        """Return `user_batch` without its links to users whose erasure is pending."""
        if not self.erased:
            return user_batch
        is_retained = ~np.isin(user_batch.friends.columns, self.erased_indices)
        return (
            user_batch
            if is_retained.all()
            else replace(user_batch, friends=user_batch.friends.filter_entries(is_retained))
        )

    def mark_unknown(self, names: list[str], user_batch: UserBatch) -> Array:
        is_unknown: Array = user_batch.indices == UNKNOWN
        if is_unknown.any() and self.updated_users:
            is_unknown &= np.array(
                [name not in self.updated_users or name in self.erased for name in names]
            )
        return is_unknown


def build_updated_users(
    data: Dataset,
    indices: Array,
    log: EventLog,
    reading: IngestConfig,
    friends: Csr,
    visitors: Sequence[int] = (),
) -> UserBatch:
    """Return the users at `indices` after applying `log`, whose owners index into `indices`.

    `visitors` are the indices of users whose fitted events belong to the first of `indices`.
    """
    existing = data.events.take_owners(np.append(indices, visitors) if visitors else indices)
    existing = existing.remap_kinds(data.reading.map_kind_indices(reading))
    if visitors:
        existing = combine_owners(
            existing, np.append(range(len(indices)), [0] * len(visitors)), reading
        )
    events = append_events(existing, log, reading, LATEST_TIME)
    history = History.from_events(events, data.scale, KindTable.from_config(reading))
    return UserBatch.from_history(history, np.arange(len(indices)), indices, friends, fresh=True)


@dataclass(frozen=True, eq=False)
class _UserLookup(Mapping[str, UserBatch]):
    names: Vocabulary
    people: UserBatch

    def __getitem__(self, name: str) -> UserBatch:
        if (index := self.names.get_index(name)) == UNKNOWN:
            raise KeyError(name)
        return self.people.take_user(index)

    def __contains__(self, name: object) -> bool:
        return str(name) in self.names

    def __iter__(self) -> Any:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)
