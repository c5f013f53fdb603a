"""`Recommender`: the public interface of a fitted model, with external ids in and tables out."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, cast

import polars as pl

from kithrec.compute.blocks import Workers
from kithrec.compute.forking import require_polars_threads
from kithrec.errors import KithrecError
from kithrec.ingest.update_request import Changes
from kithrec.io.grid import Source
from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.recommender.batch_methods import BatchMethods
from kithrec.recommender.engine import Engine
from kithrec.recommender.inputs.auxiliary import AuxiliaryModels
from kithrec.recommender.inputs.recent import RecentState
from kithrec.recommender.lists.groups import GroupJob, GroupList
from kithrec.recommender.lists.item_rankings import BrowseJob
from kithrec.recommender.lists.personal import UserJob
from kithrec.recommender.lists.picks import PickJob, PickList
from kithrec.recommender.lists.user_rankings import AudienceJob, LinkJob
from kithrec.recommender.pages import PageMethods
from kithrec.recommender.requests import (
    DEFAULT_PICK_COUNT,
    GroupOptions,
    ListOptions,
    PageOptions,
    PickOptions,
    UserOptions,
    UserSpec,
)
from kithrec.recommender.results import ListResult, UserListResult, log_notes
from kithrec.training.fitting import replace_model_file, update_model


class Recommender(BatchMethods, PageMethods):
    """A fitted model, as returned by `fit` and `load`. It is immutable and thread-safe.

    Each kind of list has a method that returns a table and logs its notes, and a method ending
    in `_list` that returns the notes with the table. An unknown keyword raises `TypeError`.

    Args:
        model: The fitted `Model`.

    Attributes:
        data: The `Dataset` on which it was fitted.
        version: The version of the model file, or None if the model was not loaded from one.
    """

    def __init__(self, model: Model[Any]) -> None:
        self.model = model
        self.data = model.data
        self.version: str | None = None
        self.engine = Engine(model, AuxiliaryModels(model), RecentState(model.data))

    def __repr__(self) -> str:
        return f"Recommender({MODELS.get_name(self.model)}, {self.data!r})"

    def recommend(
        self, user: UserSpec, n: int = 10, **options: Unpack[UserOptions]
    ) -> pl.DataFrame:
        """Recommend items to one user.

        Args:
            user: A user's id, a `Guest` or a `User`.
            n: The maximum length of the list.
            **options: The fields of `UserOptions`.

        Returns:
            The columns `user`, `item`, `rank` and `score`, and `title` if items have titles.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return _to_table(self.person_list(user, n, **options))

    def person_list(
        self, user: UserSpec, n: int = 10, **options: Unpack[UserOptions]
    ) -> UserListResult:
        """Run `recommend`, and return its notes instead of logging them.

        Args:
            user: A user's id, a `Guest` or a `User`.
            n: The maximum length of the list.
            **options: The fields of `UserOptions`.

        Returns:
            The `table`, the `notes`, and whether the user is `known`.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        if isinstance(user, list | tuple | set):
            raise KithrecError("For several people, use recommend_users or recommend_group.")
        return self.engine.run_user_job(UserJob, user, n, options)

    def recommend_group(
        self,
        members: Sequence[UserSpec] | None = None,
        n: int = 10,
        *,
        group: Any = None,
        **options: Unpack[GroupOptions],
    ) -> pl.DataFrame:
        """Recommend one list to a group, with items for each member.

        Args:
            members: User ids, `Guest`s and `User`s. The default is the members of `group`.
            n: The maximum length of the list.
            group: The id of a known group, whose history is then used.
            **options: The fields of `GroupOptions`.

        Returns:
            The columns `group`, `item`, `rank` and `score`, and `title` if items have titles.

        Raises:
            KithrecError: If there is no member, an id is unknown, or an option is invalid.
        """
        return _to_table(self.group_list(members, n, group=group, **options))

    def group_list(
        self,
        members: Sequence[UserSpec] | None = None,
        n: int = 10,
        *,
        group: Any = None,
        **options: Unpack[GroupOptions],
    ) -> GroupList:
        """Run `recommend_group`, and return its notes instead of logging them.

        Args:
            members: User ids, `Guest`s and `User`s. The default is the members of `group`.
            n: The maximum length of the list.
            group: The id of a known group, whose history is then used.
            **options: The fields of `GroupOptions`.

        Returns:
            The `table`, the `notes`, and each member's results in `members` and `places`.

        Raises:
            KithrecError: If there is no member, an id is unknown, or an option is invalid.
        """
        return self.engine.run_group_job(GroupJob, members, group, n, options)

    def pick(
        self,
        members: Sequence[UserSpec] | None = None,
        n: int = DEFAULT_PICK_COUNT,
        *,
        group: Any = None,
        **options: Unpack[PickOptions],
    ) -> pl.DataFrame:
        """Pick the single item that a group will share, followed by runners-up.

        Args:
            members: User ids, `Guest`s and `User`s. The default is the members of `group`.
            n: The maximum length of the list.
            group: The id of a known group, whose history is then used.
            **options: The fields of `PickOptions`.

        Returns:
            The columns `group`, `item`, `rank` and `score`, and `title` if items have titles.

        Raises:
            KithrecError: If there is no member, an id is unknown, or an option is invalid.
        """
        return _to_table(self.pick_list(members, n, group=group, **options))

    def pick_list(
        self,
        members: Sequence[UserSpec] | None = None,
        n: int = DEFAULT_PICK_COUNT,
        *,
        group: Any = None,
        **options: Unpack[PickOptions],
    ) -> PickList:
        """Run `pick`, and return its notes instead of logging them.

        Args:
            members: User ids, `Guest`s and `User`s. The default is the members of `group`.
            n: The maximum length of the list.
            group: The id of a known group, whose history is then used.
            **options: The fields of `PickOptions`.

        Returns:
            The result of `group_list`, with each member's predicted ratings in `expected`.

        Raises:
            KithrecError: If there is no member, an id is unknown, or an option is invalid.
        """
        return cast(PickList, self.engine.run_group_job(PickJob, members, group, n, options))

    def similar(
        self, item: Any, n: int = 10, *, user: UserSpec = None, **options: Unpack[ListOptions]
    ) -> pl.DataFrame:
        """List the items that are most similar to `item`.

        Args:
            item: An item's id or title.
            n: The maximum length of the list.
            user: A user whose seen items are excluded.
            **options: The fields of `ListOptions`.

        Returns:
            The columns `like` (the query item), `item`, `rank` and `score`, and `title` if items
            have titles.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return _to_table(self.similar_list(item, n, user=user, **options))

    def similar_list(
        self, item: Any, n: int = 10, *, user: UserSpec = None, **options: Unpack[ListOptions]
    ) -> ListResult:
        """Run `similar`, and return its notes instead of logging them.

        Args:
            item: An item's id or title.
            n: The maximum length of the list.
            user: A user whose seen items are excluded.
            **options: The fields of `ListOptions`.

        Returns:
            The `table` and the `notes`.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return self.engine.run_job(BrowseJob, n, options, lambda job: job.list_similar(item, user))

    def trending(
        self, n: int = 10, *, user: UserSpec = None, **options: Unpack[ListOptions]
    ) -> pl.DataFrame:
        """List the items with the most recent likes.

        Args:
            n: The maximum length of the list.
            user: A user whose seen items are excluded.
            **options: The fields of `ListOptions`.

        Returns:
            The columns `item`, `rank` and `score`, and `title` if items have titles.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return _to_table(self.trending_list(n, user=user, **options))

    def trending_list(
        self, n: int = 10, *, user: UserSpec = None, **options: Unpack[ListOptions]
    ) -> ListResult:
        """Run `trending`, and return its notes instead of logging them.

        Args:
            n: The maximum length of the list.
            user: A user whose seen items are excluded.
            **options: The fields of `ListOptions`.

        Returns:
            The `table` and the `notes`.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return self.engine.run_job(BrowseJob, n, options, lambda job: job.list_trending(user))

    def people(self, user: UserSpec, n: int = 10, **options: Unpack[PageOptions]) -> pl.DataFrame:
        """Recommend users for `user` to follow.

        Args:
            user: A user's id, a `Guest` or a `User`.
            n: The maximum length of the list.
            **options: The fields of `PageOptions`.

        Returns:
            The columns `user`, `friend`, `rank` and `score`.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return _to_table(self.people_list(user, n, **options))

    def people_list(
        self, user: UserSpec, n: int = 10, **options: Unpack[PageOptions]
    ) -> UserListResult:
        """Run `people`, and return its notes instead of logging them.

        Args:
            user: A user's id, a `Guest` or a `User`.
            n: The maximum length of the list.
            **options: The fields of `PageOptions`.

        Returns:
            The `table`, the `notes`, and whether the user is `known`.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return self.engine.run_user_job(LinkJob, user, n, options)

    def audience(
        self, item: Any, n: int = 10, *, friends_of: UserSpec = None, **options: Unpack[PageOptions]
    ) -> pl.DataFrame:
        """List the users who are most likely to like `item`.

        Args:
            item: An item's id or title.
            n: The maximum length of the list.
            friends_of: If given, only the users whom this user follows are listed.
            **options: The fields of `PageOptions`.

        Returns:
            The columns `item`, `user`, `rank` and `score`.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return _to_table(self.audience_list(item, n, friends_of=friends_of, **options))

    def audience_list(
        self, item: Any, n: int = 10, *, friends_of: UserSpec = None, **options: Unpack[PageOptions]
    ) -> ListResult:
        """Run `audience`, and return its notes instead of logging them.

        Args:
            item: An item's id or title.
            n: The maximum length of the list.
            friends_of: If given, only the users whom this user follows are listed.
            **options: The fields of `PageOptions`.

        Returns:
            The `table` and the `notes`.

        Raises:
            KithrecError: If an id is unknown, or an option is invalid.
        """
        return self.engine.run_job(
            AudienceJob, n, options, lambda job: job.list_audience(item, friends_of)
        )

    def search_items(self, query: str, n: int = 10) -> pl.DataFrame:
        """Search for items by title or id.

        Args:
            query: The words that a title or id must contain.
            n: The maximum number of results.

        Returns:
            The column `item`, and `title` if items have titles, with the best match first.
        """
        return self.engine.search_items(query, n)

    def update(
        self, ratings: Source | None = None, *, workers: Workers | None = None, **changes: Any
    ) -> Recommender:
        """Return an updated copy of the model. Erasing a user causes a full fit.

        Args:
            ratings: A path or frame of new events.
            workers: The threads or Ray cluster to use.
            **changes: The tables `links`, `items`, `groups` and `group_history`; `forget_users`,
                `readmit_users`, `retire_items` and `remove_members`; and the fields of
                `DataOptions`.

        Returns:
            The updated model. This one is unchanged.

        Raises:
            KithrecError: If a table or a change is invalid.
        """
        require_polars_threads("An update")
        data, maps = Changes(**changes).read(self.data, ratings).apply(self.data)
        return Recommender(update_model(self.engine.auxiliary.model, data, maps, workers))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file atomically. It contains users' ratings and links.

        Args:
            path: The file to write. Users who were erased in a file that it replaces stay erased.

        Raises:
            KithrecError: If the file at `path` cannot safely be replaced.
        """
        replace_model_file(self.engine.auxiliary.model, Path(path))


def _to_table(result: ListResult) -> pl.DataFrame:
    """Log the notes of `result`, and return its table."""
    log_notes(result.notes)
    return result.table
