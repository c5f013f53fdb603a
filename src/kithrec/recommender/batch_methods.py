"""The methods of `Recommender` that make many lists in one call."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

import polars as pl

from kithrec.compute.blocks import Workers
from kithrec.recommender.engine import Engine
from kithrec.recommender.lists import batches
from kithrec.recommender.lists.groups import GroupJob
from kithrec.recommender.lists.item_rankings import BrowseJob
from kithrec.recommender.lists.personal import UserJob
from kithrec.recommender.lists.picks import PickJob
from kithrec.recommender.lists.user_rankings import LinkJob
from kithrec.recommender.requests import (
    DEFAULT_PICK_COUNT,
    GroupOptions,
    ListOptions,
    PageOptions,
    PickOptions,
    UserOptions,
    UserSpec,
)


class BatchMethods:
    """The batch methods of `Recommender`. By default, they serve an unknown user as a guest."""

    engine: Engine

    def recommend_users(
        self,
        users: Any = None,
        n: int = 10,
        *,
        workers: Workers | None = None,
        **options: Unpack[UserOptions],
    ) -> pl.DataFrame:
        """Return the lists of `recommend` for many users in one table.

        Args:
            users: Ids, a path or a frame. The default is the users in per-user `candidates`, or
                else all users.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `UserOptions`.

        Returns:
            The columns of `recommend`, and `known`.

        Raises:
            KithrecError: If `users` cannot be read, or an option is invalid.
        """
        return pl.concat(self.stream_users(users, n, workers=workers, **options))

    def stream_users(
        self,
        users: Any = None,
        n: int = 10,
        *,
        workers: Workers | None = None,
        **options: Unpack[UserOptions],
    ) -> Iterator[pl.DataFrame]:
        """Run `recommend_users` in blocks.

        Args:
            users: Ids, a path or a frame. The default is the users in per-user `candidates`, or
                else all users.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `UserOptions`.

        Returns:
            An iterator with one table per block of users.

        Raises:
            KithrecError: If `users` cannot be read, or an option is invalid.
        """
        return self.engine.stream_batch(UserJob, batches.stream_users, users, n, workers, options)

    def recommend_groups(
        self,
        groups: Any = None,
        n: int = 10,
        *,
        workers: Workers | None = None,
        **options: Unpack[GroupOptions],
    ) -> pl.DataFrame:
        """Return the lists of `recommend_group` for many groups in one table.

        Args:
            groups: A mapping from group id to member ids, a path or a frame. The default is the
                model's groups.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `GroupOptions`.

        Returns:
            The columns of `recommend_group`, and `unknown_members`.

        Raises:
            KithrecError: If `groups` cannot be read, or an option is invalid.
        """
        return pl.concat(self.stream_groups(groups, n, workers=workers, **options))

    def stream_groups(
        self,
        groups: Any = None,
        n: int = 10,
        *,
        workers: Workers | None = None,
        **options: Unpack[GroupOptions],
    ) -> Iterator[pl.DataFrame]:
        """Run `recommend_groups` in blocks.

        Args:
            groups: A mapping from group id to member ids, a path or a frame. The default is the
                model's groups.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `GroupOptions`.

        Returns:
            An iterator with one table per block of groups.

        Raises:
            KithrecError: If `groups` cannot be read, or an option is invalid.
        """
        return self.engine.stream_batch(
            GroupJob, batches.stream_groups, groups, n, workers, options
        )

    def pick_groups(
        self,
        groups: Any = None,
        n: int = DEFAULT_PICK_COUNT,
        *,
        workers: Workers | None = None,
        **options: Unpack[PickOptions],
    ) -> pl.DataFrame:
        """Return the lists of `pick` for many groups in one table.

        Args:
            groups: A mapping from group id to member ids, a path or a frame. The default is the
                model's groups.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `PickOptions`.

        Returns:
            The columns of `pick`, and `unknown_members`.

        Raises:
            KithrecError: If `groups` cannot be read, or an option is invalid.
        """
        return pl.concat(self.stream_picks(groups, n, workers=workers, **options))

    def stream_picks(
        self,
        groups: Any = None,
        n: int = DEFAULT_PICK_COUNT,
        *,
        workers: Workers | None = None,
        **options: Unpack[PickOptions],
    ) -> Iterator[pl.DataFrame]:
        """Run `pick_groups` in blocks.

        Args:
            groups: A mapping from group id to member ids, a path or a frame. The default is the
                model's groups.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `PickOptions`.

        Returns:
            An iterator with one table per block of groups.

        Raises:
            KithrecError: If `groups` cannot be read, or an option is invalid.
        """
        return self.engine.stream_batch(PickJob, batches.stream_groups, groups, n, workers, options)

    def similar_items(
        self,
        items: Any = None,
        n: int = 10,
        *,
        user: UserSpec = None,
        workers: Workers | None = None,
        **options: Unpack[ListOptions],
    ) -> pl.DataFrame:
        """Return the lists of `similar` for many items in one table.

        Args:
            items: Ids or titles, a path or a frame. The default is all items that are not retired.
                An unknown item gets a note and no list.
            n: The maximum length of each list.
            user: A user whose seen items are excluded.
            workers: The threads or Ray cluster to use.
            **options: The fields of `ListOptions`.

        Returns:
            The columns of `similar`.

        Raises:
            KithrecError: If `items` cannot be read, or an option is invalid.
        """
        return pl.concat(self.stream_similar(items, n, user=user, workers=workers, **options))

    def stream_similar(
        self,
        items: Any = None,
        n: int = 10,
        *,
        user: UserSpec = None,
        workers: Workers | None = None,
        **options: Unpack[ListOptions],
    ) -> Iterator[pl.DataFrame]:
        """Run `similar_items` in blocks.

        Args:
            items: Ids or titles, a path or a frame. The default is all items that are not retired.
                An unknown item gets a note and no list.
            n: The maximum length of each list.
            user: A user whose seen items are excluded.
            workers: The threads or Ray cluster to use.
            **options: The fields of `ListOptions`.

        Returns:
            An iterator with one table per block of items.

        Raises:
            KithrecError: If `items` cannot be read, or an option is invalid.
        """
        stream_tables = partial(batches.stream_similar, user=user)
        return self.engine.stream_batch(BrowseJob, stream_tables, items, n, workers, options)

    def people_for(
        self,
        users: Any = None,
        n: int = 10,
        *,
        workers: Workers | None = None,
        **options: Unpack[PageOptions],
    ) -> pl.DataFrame:
        """Return the lists of `people` for many users in one table.

        Args:
            users: Ids, a path or a frame. The default is all users.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `PageOptions`.

        Returns:
            The columns of `people`.

        Raises:
            KithrecError: If `users` cannot be read, or an option is invalid.
        """
        return pl.concat(self.stream_people(users, n, workers=workers, **options))

    def stream_people(
        self,
        users: Any = None,
        n: int = 10,
        *,
        workers: Workers | None = None,
        **options: Unpack[PageOptions],
    ) -> Iterator[pl.DataFrame]:
        """Run `people_for` in blocks.

        Args:
            users: Ids, a path or a frame. The default is all users.
            n: The maximum length of each list.
            workers: The threads or Ray cluster to use.
            **options: The fields of `PageOptions`.

        Returns:
            An iterator with one table per block of users.

        Raises:
            KithrecError: If `users` cannot be read, or an option is invalid.
        """
        return self.engine.stream_batch(LinkJob, batches.stream_people, users, n, workers, options)
