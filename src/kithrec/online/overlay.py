"""The users whose events or links are newer than the model, as lists are to see them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs
from kithrec.data.analysis.bursts import ESTABLISHED_ITEM_COUNT
from kithrec.data.dataset import Dataset
from kithrec.data.events import EventLog
from kithrec.data.social.blocks import Pair
from kithrec.data.vocabulary import UNKNOWN
from kithrec.models.user_batch import UserBatch
from kithrec.online.block_overlay import BlockOverlay
from kithrec.recommender.inputs.recent import build_updated_users
from kithrec.storage.bulk import Row
from kithrec.storage.store_rows import hash_event_id


class UserOverlay(Mapping[str, UserBatch]):
    """Maps each changed user's id to their current profile, which is built on first use.

    One thread at a time writes, while any number read. It refers to no `Recommender`, because a
    reference cycle would keep a replaced model in memory.
    """

    def __init__(self, data: Dataset) -> None:
        self._data = data
        #: The model's, with any newer kinds of event.
        self.reading = data.reading
        #: By user, the followed users whom the model does not know.
        self.new_friends: dict[str, list[str]] = {}
        #: The ids that were erased, or merged into an account.
        self.erased_ids: frozenset[str] = frozenset()
        self.blocks = BlockOverlay(data.blocks)
        #: By account, the model's indices of the visitors who were merged into it.
        self._visitors: dict[str, list[int]] = {}
        self._events: dict[str, list[Row]] = {}
        self._links: dict[str, dict[str, float]] = {}
        self._write_count = 0
        #: By user, `_write_count` at their last change, and at the time their profile was built.
        self._versions: dict[str, int] = {}
        self._profiles: dict[str, tuple[int, UserBatch]] = {}

    def __getitem__(self, user_id: str) -> UserBatch:
        version, cached = self._versions[user_id], self._profiles.get(user_id)
        if cached is None or cached[0] != version:
            self._profiles[user_id] = cached = version, self._build_profile(user_id)
        return cached[1]

    def get(self, user_id: str, default: Any = None) -> Any:
        return self[user_id] if user_id in self._versions else default

    def __contains__(self, user_id: object) -> bool:
        return user_id in self._versions

    def __iter__(self) -> Iterator[str]:
        return iter([user for user in list(self._versions) if user not in self.erased_ids])

    def __len__(self) -> int:
        return len(self._versions)

    def add_events(self, rows: list[Row]) -> None:
        for row in rows:
            self._events.setdefault(row[0], []).append(row)
        self._mark_changed([row[0] for row in rows])

    def add_links(self, rows: list[Row]) -> None:
        for user, friend, weight in rows:
            self._links.setdefault(user, {})[friend] = weight
        self._refresh_friends({row[0] for row in rows})

    def add_blocks(self, rows: list[Row]) -> None:
        self.blocks.apply_rows(rows)
        others: dict[str, set[str]] = {}
        for user, blocked, _ in rows:
            others.setdefault(user, set()).add(blocked)
            others.setdefault(blocked, set()).add(user)
        self._refresh_friends(
            {user for user, ids in others.items() if not ids.isdisjoint(self._get_links(user))}
        )

    def merge_users(self, accounts: Mapping[str, str], events: Mapping[str, list[Row]]) -> None:
        """Give the fitted events of each key of `accounts` to its value, and hide the key.

        `events` replaces the newer events of those accounts. Links and blocks arrive as rows.
        """
        for visitor, account in accounts.items():
            indices = [self._get_index(visitor), *self._visitors.get(visitor, ())]
            if indices := [index for index in indices if index != UNKNOWN]:
                self._visitors[account] = [*self._visitors.get(account, ()), *indices]
        self._events.update(events)
        self._mark_changed({*events, *(self._visitors.keys() & accounts.values())})
        self.erase_users(set(accounts))

    def list_fitted_links(self, user_id: str) -> dict[Pair, float]:
        """Return the model's links from and to `user_id`, including those that a block suspends."""
        data, index = self._data, self._get_index(user_id)
        if index == UNKNOWN:
            return {}
        entries = np.flatnonzero(data.links.columns == index)
        followers = data.links.starts.searchsorted(entries, "right") - 1
        weights = zip(followers.tolist(), data.links.values[entries].tolist(), strict=True)
        links = {(data.users[follower], user_id): weight for follower, weight in weights}
        for other in data.blocks.partners.get(user_id, ()):
            if weight := data.blocks.suspended_links.get((other, user_id)):
                links[other, user_id] = weight
        links |= {(user_id, f): w for f, w in self._get_fitted_friends(user_id).items()}
        return {pair: w for pair, w in links.items() if self.erased_ids.isdisjoint(pair)}

    def erase_users(self, user_ids: set[str]) -> None:
        for user in user_ids:
            for by_user in (
                self._events,
                self._links,
                self._visitors,
                self.new_friends,
                self._profiles,
            ):
                by_user.pop(user, None)
        for user, friends in self.new_friends.items():
            self._links[user] = {
                f: w for f, w in self._links.get(user, {}).items() if f not in user_ids
            }
            self.new_friends[user] = [friend for friend in friends if friend not in user_ids]
        self.erased_ids |= user_ids
        self._mark_changed(user_ids)

    def list_mentioned_users(self) -> set[str]:
        return set(self._versions).union(*self._links.values())

    def count_items(self, user_id: str) -> int:
        """Return how many items the user has rows for, counted up to `ESTABLISHED_ITEM_COUNT`."""
        data = self._data
        fitted = data.history.rows.take(data.users.get_indices([user_id])).columns
        item_ids = {data.items[item] for item in fitted[:ESTABLISHED_ITEM_COUNT].tolist()}
        return len(item_ids.union(row[1] for row in self._events.get(user_id, [])[-100:]))

    def build_log(self, rows: list[Row], kind_names: list[str]) -> tuple[EventLog, list[Row]]:
        """Return a one-owner log of the events whose items the model knows, and those rows."""
        items = np.array([self._data.items.get_index(row[1]) for row in rows], np.int32)
        rows = [row for row, item in zip(rows, items.tolist(), strict=True) if item != UNKNOWN]
        kind_indices = {name: index for index, name in enumerate(kind_names)}
        times = np.array([row[5] for row in rows], np.float64)
        return EventLog(
            encode_pairs(np.zeros(len(rows), np.int32), items[items != UNKNOWN]),
            np.array([kind_indices[row[2] or f":{row[3]}"] for row in rows], np.uint8),
            np.array([row[4] for row in rows], np.float32),
            times,
            np.array([hash_event_id(row[6]) for row in rows], np.int64),
            np.where(np.isnan(times), 0, np.nan),
        ), rows

    def _mark_changed(self, user_ids: Iterable[str]) -> None:
        self._write_count += 1
        self._versions.update(dict.fromkeys(user_ids, self._write_count))

    def _get_index(self, user_id: str) -> int:
        return UNKNOWN if user_id in self.erased_ids else self._data.users.get_index(user_id)

    def _get_fitted_friends(self, user_id: str) -> dict[str, float]:
        data, is_erased = self._data, user_id in self.erased_ids
        return {} if is_erased else data.blocks.list_links(data.links, data.users, user_id)

    def _get_links(self, user_id: str) -> dict[str, float]:
        """Return the current weight of each link from `user_id`, regardless of blocks."""
        return self._get_fitted_friends(user_id) | dict(self._links.get(user_id, {}))

    def _refresh_friends(self, user_ids: set[str]) -> None:
        for user in user_ids:
            blocked, links = self.blocks.partners.get(user, ()), self._links.get(user, {})
            followed = (f for f, weight in links.items() if weight > 0 and f not in blocked)
            self.new_friends[user] = [f for f in followed if f not in self._data.users]
        self._mark_changed(user_ids)

    def _build_profile(self, user_id: str) -> UserBatch:
        data = self._data
        indices = np.array([self._get_index(user_id)], np.int32)
        friends = data.links.take(indices)
        if user_id in self.new_friends:  # The user's links or blocks have changed.
            blocked = self.blocks.partners.get(user_id, ())
            links = self._get_links(user_id).items()
            weights = {data.users.get_index(f): w for f, w in links if f not in blocked}
            kept = sorted(f for f, weight in weights.items() if weight > 0 and f != UNKNOWN)
            values = np.array([weights[friend] for friend in kept])
            friends = Csr.from_lengths(np.array([len(kept)]), np.array(kept), values)
        # The rows are copied first: `reading` is updated before a row of a new kind is added.
        rows, reading = list(self._events.get(user_id, ())), self.reading
        return build_updated_users(
            data,
            indices,
            self.build_log(rows, reading.kind_names)[0],
            reading,
            friends,
            self._visitors.get(user_id, ()),
        )
