"""Item lists for individual users."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.errors import format_examples
from kithrec.models.rating_prediction import predict_item_ratings
from kithrec.models.reasons import (
    DISLIKED,
    NO_STRONG_REASON,
    explain_by_friend_likes,
    explain_by_predicted_rating,
)
from kithrec.models.request import Request
from kithrec.recommender.inputs.user_resolution import ResolvedUsers
from kithrec.recommender.lists.friends_likes import PRIVACY_NOTE, retrieve_liked_items
from kithrec.recommender.lists.item_job import ItemJob
from kithrec.recommender.lists.pipeline import RankingSource
from kithrec.recommender.requests import UserOptions
from kithrec.recommender.results import ListResult, RankedLists

#: A shared candidate list that is longer than this is applied as a mask on the catalogue.
MAX_SCORED_CANDIDATES = 2000


class UserJob(ItemJob[UserOptions]):
    options_class = UserOptions

    def build_user_lists(self, users: ResolvedUsers) -> ListResult:
        if self.has_fatigue and len(users.names) > 1:
            return self._build_separate_lists(users)
        job = self.apply_fatigue(users.user_ids) if self.has_fatigue else self
        return job.build_lists(_UserSource(job, users), self.options["explain"])

    def _build_separate_lists(self, users: ResolvedUsers) -> ListResult:
        """Build the lists one at a time, since fatigue gives each user different filters."""
        results = [
            self.build_user_lists(users.take_user(index)) for index in range(len(users.names))
        ]
        reasons = [reason for result in results for reason in result.reasons or ()]
        return replace(
            results[0],
            names=users.names,
            rankings=RankedLists.concatenate_lists([result.rankings for result in results]),
            reasons=reasons if self.options["explain"] else None,
            notes=[note for result in results for note in result.notes],
        )

    def recommend_block(self, names: list[str]) -> tuple[pl.DataFrame, list[str]]:
        """Return the table and notes for the ids in `names`. Unknown ids are served as guests."""
        users = ResolvedUsers.from_ids(names, self.recent)
        lists = self.build_user_lists(users)
        extra_columns = {"known": (pl.Boolean, (~users.is_unknown).tolist())}
        return replace(lists, extra_columns=extra_columns).table, lists.notes


@dataclass
class _UserSource(RankingSource):
    job: UserJob
    users: ResolvedUsers
    owner = "user"
    initial_depth = 80

    def __post_init__(self) -> None:
        self.names, self.user_batch = self.users.names, self.users.user_batch
        self.model = self.job.model

    def rank_entries(self, count: int, depth: int, selected: RankedLists | None) -> RankedLists:
        user_batch, revisits = self.user_batch, self.job.options["revisits"]
        excluded_items = user_batch.dislikes if revisits else user_batch.seen_items
        if self.job.options["rank_by"] == "enjoyment":
            picks = self._rank_by_enjoyment(excluded_items, count, depth)
        elif self._should_rank_catalogue():
            picks = self._rank_catalogue(excluded_items, count, depth)
        else:
            picks = RankedLists.concatenate_lists(
                [
                    self._rank_candidates(index, excluded_items, count)
                    for index in range(len(user_batch))
                ]
            )
        if revisits and len(user_batch) and picks.lengths.min() < count:
            picks = RankedLists.concatenate_lists(
                [
                    self._append_dislikes(index, ranking, count)
                    for index, ranking in enumerate(picks.split_lists())
                ]
            )
        return picks

    def restrict_to(self, items: Array) -> RankingSource:
        return replace(self, job=self.job.restrict_to(items))

    def select_list(self, index: int) -> RankingSource:
        return self if len(self.names) == 1 else replace(self, users=self.users.take_user(index))

    def is_eligible(self, index: int, item: int) -> bool:
        options, user_batch = self.job.options, self.user_batch
        excluded_items = user_batch.dislikes if options["revisits"] else user_batch.seen_items
        excluded = excluded_items.get_row_columns(index)
        return (
            item not in excluded
            and self.job.filters.is_allowed(self.names[index], item)
            and (
                not options["from_friends"] or item in self._retrieve_friends_likes(index, excluded)
            )
        )

    def score_pins(self, index: int, items: Sequence[int]) -> Array | None:
        if self.job.options["rank_by"] != "enjoyment":
            return None
        ratings = predict_item_ratings(
            self.model, self.user_batch.take_user(index), np.array(items)
        )
        return self.model.data.scale.restore_ratings(ratings[0].clip(0, 1))

    def get_demoted_items(self, index: int) -> Array:
        if not self.job.options["revisits"]:  # A disliked item is then excluded.
            return super().get_demoted_items(index)
        return self.user_batch.dislikes.get_row_columns(index)

    def explain_shortfall(self, index: int, result_count: int) -> str:
        name, data = self.names[index], self.model.data
        seen_items = (
            np.empty(0, int)
            if self.job.options["revisits"]
            else self.user_batch.seen_items.get_row_columns(index)
        )
        if not self.job.options["from_friends"]:
            return self.job.explain_shortfall(name, result_count, seen_items, "are new to them")
        if not self.job.recent.get_friends(name, self.user_batch[index])[0]:
            return f"The list for {format_examples([name])} is empty, because they follow nobody."
        other_items = np.setdiff1d(
            np.arange(data.item_slots), self._retrieve_friends_likes(index, seen_items)
        )
        reason = self.job.explain_shortfall(
            name, result_count, other_items, "are liked by friends and new to them"
        )
        return reason + PRIVACY_NOTE * (not data.reading.public_likes)

    def explain_items(self, index: int, items: Array) -> Sequence[str]:
        reasons = self._build_reasons(index, items)
        dislikes = set(self.user_batch.dislikes.get_row_columns(index).tolist())
        return [
            DISLIKED if item in dislikes else reason
            for item, reason in zip(items.tolist(), reasons, strict=True)
        ]

    def _build_reasons(self, index: int, items: Array) -> Sequence[str]:
        data = self.model.data
        if self.job.options["from_friends"]:
            names, friends = self.job.recent.get_friends(self.names[index], self.user_batch[index])
            return [
                reason or NO_STRONG_REASON
                for reason in explain_by_friend_likes(data, friends, names, items)
            ]
        items = np.minimum(items, data.placeholder_item)
        if self.job.options["rank_by"] == "enjoyment":
            ratings = predict_item_ratings(self.model, self.user_batch.take_user(index), items)[0]
            return explain_by_predicted_rating(data, items, ratings)
        return self.model.explain(self.user_batch[index], items)

    def _retrieve_friends_likes(self, index: int, excluded_items: Array) -> Array:
        name = self.names[index]
        allowed = self.job.filters.get_allowed_mask(name).copy()
        allowed[excluded_items] = False
        friends = self.job.recent.get_friends(name, self.user_batch[index])[1]
        return retrieve_liked_items(self.model.data, friends, allowed)

    def _retrieve_candidates(self, index: int, excluded_items: Array) -> Array:
        filters = self.job.filters
        if filters.candidates is None:
            return self._retrieve_friends_likes(index, excluded_items)
        items = filters.filter_candidates(self.names[index], excluded_items)
        if self.job.options["from_friends"]:
            return np.intersect1d(items, self._retrieve_friends_likes(index, excluded_items))
        return items

    def _should_rank_catalogue(self) -> bool:
        filters = self.job.filters
        if self.job.options["from_friends"] or filters.candidates is None:
            return not self.job.options["from_friends"]
        return (
            len(filters.candidates.get_items("")) > MAX_SCORED_CANDIDATES
            and not filters.unknown_ids
        )

    def _rank_catalogue(self, excluded_items: Csr, count: int, depth: int) -> RankedLists:
        filters, allowed = self.job.filters, self.job.filters.get_allowed_mask()
        if filters.candidates is not None:
            is_candidate = np.bincount(filters.candidates.get_items(""), minlength=len(allowed)) > 0
            allowed = allowed & is_candidate
        k = min(count if depth == self.initial_depth else depth, len(allowed))
        items, scores = self.model.best_items(
            self.user_batch, allowed, filters.add_owner_exclusions(self.names, excluded_items), k
        )
        items, scores = items[:, :count], scores[:, :count]
        is_listed = items >= 0
        return RankedLists(is_listed.sum(axis=1), items[is_listed], scores[is_listed])

    def _rank_by_enjoyment(self, excluded_items: Csr, count: int, depth: int) -> RankedLists:
        """Rank by predicted rating.

        Without explicit candidates, only the top `depth` items by interest are ranked, since the
        best-rated item overall may be one that the user would never choose.
        """
        filters, scale, lists = self.job.filters, self.model.data.scale, []
        if filters.candidates is None and not self.job.options["from_friends"]:
            candidates = [
                ranking.items
                for ranking in self._rank_catalogue(excluded_items, depth, depth).split_lists()
            ]
        else:
            candidates = [
                self._retrieve_candidates(index, excluded_items.get_row_columns(index))
                for index in range(len(self.names))
            ]
        for index, items in enumerate(candidates):
            ratings = predict_item_ratings(self.model, self.user_batch.take_user(index), items)[0]
            lists.append(
                RankedLists.from_single(items, scale.restore_ratings(ratings.clip(0, 1))).take(
                    argsort_top_k(ratings, count)
                )
            )
        return RankedLists.concatenate_lists(lists)

    def _rank_candidates(self, index: int, excluded_items: Csr, count: int) -> RankedLists:
        data, scores = self.model.data, np.empty(0, np.float32)
        items = self._retrieve_candidates(index, excluded_items.get_row_columns(index))
        if len(items):
            request = Request.from_members(data, self.user_batch.take_user(index))
            scores = self.model.score(request, np.minimum(items, data.placeholder_item))[0]
        return RankedLists.from_single(items, scores).take(argsort_top_k(scores, count))

    def _append_dislikes(self, index: int, picks: RankedLists, count: int) -> RankedLists:
        """Append the user's disliked items to `picks`, regardless of their model scores."""
        filters, name = self.job.filters, self.names[index]
        disliked = self.user_batch.dislikes.get_row_columns(index)
        if filters.candidates is None and not self.job.options["from_friends"]:
            disliked = disliked[filters.get_allowed_mask(name)[disliked]]
        else:
            disliked = np.intersect1d(disliked, self._retrieve_candidates(index, disliked[:0]))
        dislike_score: float = (
            0 if self.model.kind == "probability" else picks.scores.min(initial=0) - 1
        )
        if self.job.options["rank_by"] == "enjoyment":
            dislike_score = self.model.data.scale.low
        scores = np.append(picks.scores, np.full(len(disliked), dislike_score, np.float32))
        return RankedLists.from_single(np.append(picks.items, disliked), scores).take(slice(count))
