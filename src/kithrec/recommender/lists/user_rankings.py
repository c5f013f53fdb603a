"""Lists of users: link recommendations for a user, and the audience of an item."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import format_examples
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.recommender.inputs.user_resolution import ResolvedUsers
from kithrec.recommender.lists.pipeline import Job, RankingSource
from kithrec.recommender.requests import PageOptions
from kithrec.recommender.results import Labels, ListResult, RankedLists

#: The number of audience candidates, as a multiple of the retrieval depth.
AUDIENCE_CANDIDATE_FACTOR = 5
#: Candidates are the users with the most likes among this many neighbours of the item.
NEIGHBOUR_ITEM_COUNT = 200


@dataclass
class LinkJob(Job[PageOptions]):
    options_class = PageOptions

    def __post_init__(self) -> None:
        self.finder = self.auxiliary.friend_finder  # Train it once, before threads start.
        if len(self.model.data.links.columns) == 0:
            self.resolver.notes.append("The model has no links, so people are listed by taste.")

    @property
    def labels(self) -> Labels:
        return Labels("friend", self.model.data.users.texts)

    def build_user_lists(self, resolved_users: ResolvedUsers) -> ListResult:
        return self.build_lists(_LinkSource(self, resolved_users))

    def recommend_block(self, names: list[str]) -> tuple[pl.DataFrame, list[str]]:
        lists = self.build_user_lists(ResolvedUsers.from_ids(names, self.recent))
        return lists.table, lists.notes


@dataclass
class _LinkSource(RankingSource):
    job: LinkJob
    resolved_users: ResolvedUsers
    owner = "user"
    initial_depth = 100

    def __post_init__(self) -> None:
        self.names = self.resolved_users.names

    def rank_entries(self, count: int, depth: int, selected: RankedLists | None) -> RankedLists:
        user_ids, user_batch = self.job.model.data.users, self.resolved_users.user_batch
        background = np.arange(user_ids.background_indices.start, user_ids.background_indices.stop)
        excluded_users = np.append(self.job.recent.erased_indices, background)
        rankings = self._rank_users(user_batch, excluded_users, count, depth)
        if not any(partners := [*map(self.job.recent.get_block_partners, self.names)]):
            return rankings
        # A user with blocks needs more candidates, which must not change the others' scores.
        lists = rankings.split_lists()
        for index in np.flatnonzero([*map(len, partners)]).tolist():
            excluded = np.append(excluded_users, user_ids.get_indices([*partners[index]]))
            lists[index] = self._rank_users(user_batch.take_user(index), excluded, count, depth)
        return RankedLists.concatenate_lists(lists)

    def _rank_users(
        self, user_batch: UserBatch, excluded_users: Array, count: int, depth: int
    ) -> RankedLists:
        requested_count = min(depth, self.job.model.data.user_count) + len(excluded_users)
        users, scores = self.job.finder.recommend_links(user_batch, requested_count)
        is_listed = (users >= 0) & ~np.isin(users, excluded_users)
        is_listed &= is_listed.cumsum(axis=1) <= count
        return RankedLists(is_listed.sum(axis=1), users[is_listed], scores[is_listed])

    def explain_shortfall(self, index: int, result_count: int) -> str:
        user = format_examples([self.names[index]])
        return f"There are only {result_count:,} people whom {user} does not follow."


class AudienceJob(Job[PageOptions]):
    options_class = PageOptions

    @property
    def labels(self) -> Labels:
        return Labels("user", self.model.data.users.texts)

    def list_audience(self, item: Any, friends_of: Any) -> ListResult:
        candidate_users = None
        if friends_of is not None:
            resolved_users = ResolvedUsers.from_specs([friends_of], self.resolver, self.recent)
            candidate_users = resolved_users.user_batch.friends.columns
            if resolved_users.is_unknown[0]:
                self.resolver.notes.append(f"Unknown user {format_examples(resolved_users.names)}.")
        source = _AudienceSource(self, self.resolver.require_item(item), candidate_users)
        lists = self.build_lists(source)
        if not source.hides_history:
            return lists
        ranks = 1 + lists.offset + np.arange(len(lists.rankings.items))
        return replace(lists, rankings=lists.rankings._replace(scores=1 / ranks))


@dataclass
class _AudienceSource(RankingSource):
    job: AudienceJob
    item: int
    #: The candidate users, or None for all users.
    candidate_users: Array | None
    owner = "item"
    initial_depth = 200

    def __post_init__(self) -> None:
        data = self.job.model.data
        self.names = [data.items[self.item]]
        #: Neither an omission nor a score may reveal that a friend has seen the item.
        self.hides_history = self.candidate_users is not None and not data.reading.public_likes

    def rank_entries(self, count: int, depth: int, selected: RankedLists | None) -> RankedLists:
        model, users = self.job.model, self._retrieve_users(AUDIENCE_CANDIDATE_FACTOR * depth)
        user_batch = self.job.recent.get_user_batch(
            [model.data.users[user] for user in users.tolist()]
        )
        if self.hides_history:
            user_batch = user_batch.drop_item(self.item)
        is_new = user_batch.seen_items.sum_rows(user_batch.seen_items.columns == self.item) == 0
        is_new &= user_batch.indices != UNKNOWN
        users, scores = users[is_new], self._score_users(user_batch.take(np.flatnonzero(is_new)))
        return RankedLists.from_single(users, scores).take(argsort_top_k(scores, count))

    def _score_users(self, user_batch: UserBatch) -> Array:
        if len(user_batch) == 0:
            return np.empty(0, np.float32)
        model = self.job.model
        return model.score(Request.from_members(model.data, user_batch), np.array([self.item]))[
            :, 0
        ]

    def _retrieve_users(self, count: int) -> Array:
        model, preferences = self.job.model, self.job.model.data.tastes
        if self.candidate_users is not None:
            return self.candidate_users
        if background := model.data.users.background_indices:
            users = np.delete(np.arange(model.data.user_count), background)
            if len(users) <= count:
                return users
        similarities = model.similar(self.item)
        weights = np.zeros(model.data.item_slots, np.float32)
        neighbours = argsort_top_k(similarities, NEIGHBOUR_ITEM_COUNT)
        weights[neighbours] = similarities[neighbours].clip(0)
        weights[self.item] = 0
        affinities = preferences.to_scipy(len(weights)) @ weights / np.sqrt(5 + preferences.lengths)
        is_query_item = model.data.history.rows.columns == self.item
        affinities[
            np.searchsorted(preferences.starts, np.flatnonzero(is_query_item), "right") - 1
        ] = -1
        affinities[background.start : background.stop] = -2
        return np.sort(argsort_top_k(affinities, count))

    def explain_shortfall(self, index: int, result_count: int) -> str:
        description = "people" if self.candidate_users is None else "of the people whom they follow"
        names = format_examples(self.names)
        return f"Only {result_count:,} {description} could be listed for {names}."
