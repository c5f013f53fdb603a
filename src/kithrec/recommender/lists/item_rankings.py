"""Lists ranked by a single score vector over all items: similar items and trending items."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.errors import format_examples
from kithrec.models.reasons import MIN_SUPPORT
from kithrec.recommender.inputs.user_resolution import ResolvedUsers
from kithrec.recommender.lists.item_job import ItemJob
from kithrec.recommender.lists.pipeline import RankingSource
from kithrec.recommender.requests import ListOptions, UserSpec
from kithrec.recommender.results import ListResult, RankedLists


class BrowseJob(ItemJob[ListOptions]):
    options_class = ListOptions

    #: The seen items of the user for whom the lists are made.
    user_items: Array

    def list_similar(self, item: Any, user: UserSpec | None) -> ListResult:
        self.filters.reject_owner_lists("similar")
        index = self.resolver.require_item(item)
        self._apply_user(user)
        return self._list_similar(index)

    def prepare_batch(self, user: UserSpec | None) -> None:
        self.filters.reject_owner_lists("similar")
        self._apply_user(user)
        # Fill the cache, which saves each query a scan of all rows.
        _ = self.model.data.item_users

    def recommend_block(self, names: list[str]) -> tuple[pl.DataFrame, list[str]]:
        """Return the table and notes of `similar` for known item ids, after `prepare_batch`."""
        indices = self.model.data.items.get_indices(names).tolist()
        results = [self._list_similar(index) for index in indices]
        picks = RankedLists.concatenate_lists([result.rankings for result in results])
        lists = ListResult(self.labels, "like", names, picks, self.options["offset"])
        return lists.table, [note for result in results for note in result.notes]

    def _list_similar(self, index: int) -> ListResult:
        scores, name = self.model.similar(index), self.model.data.items[index]
        excluded_items = np.append(self.user_items, index)
        return self.build_lists(
            _ScoreVectorSource(self, "like", [name], scores, excluded_items, "are like it")
        )

    def list_trending(self, user: UserSpec | None) -> ListResult:
        self.filters.reject_owner_lists("trending")
        model, activity = self.auxiliary.trending, self.recent.activity
        if len(activity.items) == 0:
            self.resolver.notes += model.notes
        # Listing an item with very few likes would reveal those users' recent activity.
        like_counts = self.model.data.like_counts + activity.count_new_likes(
            self.model.data.item_slots
        )
        scores = model.apply_events(activity.items, activity.weights).state["scores"] * (
            like_counts >= MIN_SUPPORT
        )
        filter_description = f"are liked by {MIN_SUPPORT} people or more"
        self._apply_user(user)
        return self.build_lists(
            _ScoreVectorSource(self, None, [""], scores, self.user_items, filter_description)
        )

    def _apply_user(self, user: UserSpec | None) -> None:
        """Exclude the seen and the fatigued items of `user` from this job's lists."""
        self.user_items = np.empty(0, np.int32)
        if user is None:
            return
        users = ResolvedUsers.from_specs([user], self.resolver, self.recent)
        if users.is_unknown[0]:
            self.resolver.notes.append(f"Unknown user {format_examples(users.names)}.")
        self.user_items = users.user_batch.seen_items.columns
        self.filters = self.apply_fatigue(users.user_ids).filters


@dataclass
class _ScoreVectorSource(RankingSource):
    job: BrowseJob
    owner: str | None
    names: list[str]
    #: Only positive scores are listed.
    scores: Array
    excluded_items: Array
    filter_description: str
    initial_depth = 80

    def rank_entries(self, count: int, depth: int, taken: RankedLists | None) -> RankedLists:
        filters = self.job.filters
        allowed = filters.get_allowed_mask() & (self.scores > 0)
        allowed[self.excluded_items] = False
        items = np.flatnonzero(allowed)
        if filters.candidates is not None:
            items = np.intersect1d(items, filters.candidates.get_items(""))
        return RankedLists.from_single(items, self.scores[items]).take(
            argsort_top_k(self.scores[items], count)
        )

    def restrict_to(self, items: Array) -> RankingSource:
        return replace(self, job=self.job.restrict_to(items))

    def restrict_to_new(self, is_new: Array) -> RankingSource:
        return replace(self, scores=self.scores.clip(1e-30)).restrict_to(is_new)

    def is_eligible(self, index: int, item: int) -> bool:
        return item not in self.excluded_items and self.job.filters.is_allowed("", item)

    def explain_shortfall(self, index: int, result_count: int) -> str:
        excluded_items = np.append(self.excluded_items, np.flatnonzero(self.scores <= 0))
        return self.job.explain_shortfall(
            self.names[0], result_count, excluded_items, self.filter_description
        )
