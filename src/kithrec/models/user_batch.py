"""The users of a request, with their histories and links as model indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, to_readonly
from kithrec.data.dataset import Dataset
from kithrec.data.history import History
from kithrec.data.vocabulary import UNKNOWN
from kithrec.io.kinds import Meaning


class InteractionColumns(NamedTuple):
    """Per-interaction arrays that are aligned with the entries of a history."""

    #: Ratings scaled to [0, 1], or NaN where there is no rating.
    ratings: Array
    liked: Array
    meanings: Array
    counts: Array
    #: The timestamps or sequence numbers that order the history, or NaN where unknown.
    times: Array

    @staticmethod
    def from_history(history: History, entries: Array | slice) -> InteractionColumns:
        ratings = history.normalised[entries]
        times = history.times[entries] if len(history.times) else np.full(len(ratings), np.nan)
        columns = history.liked[entries], history.meanings[entries], history.counts[entries]
        return InteractionColumns(ratings, *columns, times)

    def take(self, entries: Array | slice) -> InteractionColumns:
        return InteractionColumns(*(array[entries] for array in self))


@dataclass(frozen=True)
class UserProfile:
    """One user's history and links.

    Attributes:
        index: The user's row in the training data, or None for a guest.
        items: The item indices of the history, ascending.
        tastes: The preference weight of each of `items`. A dislike is 0.
        interaction_columns: The rating, time and other attributes of each of `items`.
        friends: The indices of the users that this user follows.
        friend_weights: The link weight of each of `friends`.
        fresh: Whether the profile differs from the training data, as a guest's always does.
    """

    index: int | None
    items: Array
    tastes: Array
    interaction_columns: InteractionColumns
    friends: Array
    friend_weights: Array
    fresh: bool

    @property
    def ratings(self) -> Array:
        return self.interaction_columns.ratings


@dataclass(frozen=True, eq=False)
class UserBatch:
    """A batch of user profiles in the columnar form that kernels take. Iteration yields each one.

    Attributes:
        indices: Each user's row in the training data, or -1 for a guest.
        fresh: Whether each user's history differs from the training data.
        tastes: Preference weights, as users by items. A dislike is a stored 0.
        interaction_columns: The rating, time and other attributes of each entry of `tastes`.
        friends: Link weights, as users by the users that they follow.
    """

    indices: Array
    fresh: Array
    tastes: Csr
    interaction_columns: InteractionColumns
    friends: Csr

    @staticmethod
    def from_users(data: Dataset, indices: Array) -> UserBatch:
        """Return the users at `indices` of `data`. `UNKNOWN` gives a guest with no history."""
        return UserBatch.from_history(data.history, indices, indices, data.links.take(indices))

    @staticmethod
    def from_history(
        history: History, rows: Array, indices: Array, friends: Csr, fresh: bool = False
    ) -> UserBatch:
        """Return the users `indices`, whose histories are the given `rows` of `history`."""
        tastes, entries = history.tastes.take_with_entries(rows)
        is_fresh = np.full(len(rows), True) if fresh else indices == UNKNOWN
        interaction_columns = InteractionColumns.from_history(history, entries)
        return UserBatch(
            to_readonly(indices, np.int32), is_fresh, tastes, interaction_columns, friends
        )

    @staticmethod
    def from_profiles(profiles: Sequence[UserProfile]) -> UserBatch:
        def stack_rows(columns: list[Array], values: list[Array]) -> Csr:
            lengths = np.array([len(row) for row in columns])
            return Csr.from_lengths(lengths, np.concatenate(columns), np.concatenate(values))

        indices = [UNKNOWN if profile.index is None else profile.index for profile in profiles]
        return UserBatch(
            to_readonly(np.array(indices), np.int32),
            np.array([profile.fresh for profile in profiles]),
            stack_rows(
                [profile.items for profile in profiles], [profile.tastes for profile in profiles]
            ),
            InteractionColumns(
                *map(
                    np.concatenate,
                    zip(*(profile.interaction_columns for profile in profiles), strict=True),
                )
            ),
            stack_rows(
                [profile.friends for profile in profiles],
                [profile.friend_weights for profile in profiles],
            ),
        )

    @property
    def ratings(self) -> Array:
        return self.interaction_columns.ratings

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Values that a model has computed for this batch and can reuse."""
        return {}

    @cached_property
    def seen_items(self) -> Csr:
        """`tastes` without the interactions that only signal interest."""
        if self.interaction_columns.meanings.max(initial=0) < Meaning.INTEREST:
            return self.tastes
        return self.tastes.filter_entries(self.interaction_columns.meanings != Meaning.INTEREST)

    @cached_property
    def dislikes(self) -> Csr:
        return self.tastes.filter_entries(self.tastes.values == 0)

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[UserProfile]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> UserProfile:
        history_slice, link_slice = (
            self.tastes.get_row_slice(index),
            self.friends.get_row_slice(index),
        )
        return UserProfile(
            None if self.indices[index] == UNKNOWN else int(self.indices[index]),
            self.tastes.columns[history_slice],
            self.tastes.values[history_slice],
            self.interaction_columns.take(history_slice),
            self.friends.columns[link_slice],
            self.friends.values[link_slice],
            bool(self.fresh[index]),
        )

    def take(self, batch_indices: Array | slice) -> UserBatch:
        tastes, entries = self.tastes.take_with_entries(batch_indices)
        return UserBatch(
            to_readonly(self.indices[batch_indices]),
            self.fresh[batch_indices],
            tastes,
            self.interaction_columns.take(entries),
            self.friends.take(batch_indices),
        )

    def drop_item(self, item: int) -> UserBatch:
        """Return the batch with `item` removed from every history.

        Every user is marked fresh, so that those who had the item are scored like the others.
        """
        mask = self.tastes.columns != item
        fresh = np.full(len(self), True)
        return UserBatch(
            self.indices,
            fresh,
            self.tastes.filter_entries(mask),
            self.interaction_columns.take(mask),
            self.friends,
        )

    def take_user(self, index: int) -> UserBatch:
        return self if len(self) == 1 else self.take(np.array([index]))
