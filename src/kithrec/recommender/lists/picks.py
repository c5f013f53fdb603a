"""Picks: the single item that a group will share, of interest to all and disliked by none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kithrec.compute.csr import sort_unique
from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.models.rating_prediction import can_predict_ratings
from kithrec.models.reasons import BEST_COMPROMISE, COMMON_INTEREST, Reason
from kithrec.recommender.inputs.user_resolution import ResolvedUsers
from kithrec.recommender.lists.group_scores import GroupScores
from kithrec.recommender.lists.groups import GroupJob, GroupList, GroupSource
from kithrec.recommender.requests import PickOptions
from kithrec.recommender.results import RankedLists
from kithrec.strategies.fair import compute_carry_over_weights

#: Candidates are the members' top items and the most popular items, since a compromise is often no
#: member's top item.
FAVOURITE_COUNT, POPULAR_COUNT = 100, 300
#: Predicted ratings re-rank this multiple of the retrieval depth, shortlisted by interest.
SHORTLIST_FACTOR = 3
#: The weight of the minimum over members in an item's utility. The mean has the remainder.
MINIMUM_TERM_WEIGHT = 0.35
#: The utility of doubling the joint interest, as a fraction of the rating scale.
INTEREST_WEIGHT = 0.005
#: Earlier picks can reduce a member's weight to this fraction of the least satisfied member's.
MIN_CARRY_OVER_FACTOR = 0.4


@dataclass(frozen=True, kw_only=True)
class PickList(GroupList):
    """A pick and its runners-up, with predicted ratings. `Recommender.pick_list` returns one."""

    #: The (member, listed item) predicted ratings on the original scale, or None without any.
    member_ratings: Array | None

    @cached_property
    def expected(self) -> pl.DataFrame:
        """The columns of `places`, and the predicted `rating`, which is null if the model
        has none.
        """
        ratings = (
            np.full(self.member_ranks.shape, np.nan)
            if self.member_ratings is None
            else self.member_ratings
        )
        return self._build_member_table(
            place=self.member_ranks.astype(np.int64), rating=ratings
        ).fill_nan(None)


class PickSource(GroupSource):
    #: The (member, scored item) predicted ratings in [0, 1], or None when ranking by interest.
    ratings: Array | None = None

    def rank_entries(self, count: int, depth: int, selected: RankedLists | None) -> RankedLists:
        self._depth = depth
        return super().rank_entries(count, depth, selected)

    def retrieve_candidates(self, depth: int) -> Array:
        scorer = self.scorer
        if scorer.filters.candidates is not None:
            return scorer.retrieve_candidates(depth)
        allowed = np.flatnonzero(scorer.allowed)
        popular_items = allowed[
            argsort_top_k(scorer.model.data.like_counts[allowed], POPULAR_COUNT)
        ]
        favourites = scorer.retrieve_candidates(
            max(depth, FAVOURITE_COUNT // (1 + len(self.users.names) // 20))
        )
        return sort_unique(np.append(favourites, popular_items))

    def score(self, items: Array) -> GroupScores:
        if self.job.options["rank_by"] != "interest" and can_predict_ratings(self.job.model):
            self.ratings = self.scorer.predict_ratings(items)
        return self.scorer.score(items)

    def select(self, count: int) -> RankedLists:
        group_scores, job = self.group_scores, self.job
        if len(group_scores.items) == 0:
            return RankedLists.from_single(group_scores.items, np.empty(0))
        weights = compute_carry_over_weights(group_scores.request, MIN_CARRY_OVER_FACTOR)
        log_interest = np.log2(group_scores.get_normalised_scores("probability"))
        interest = _aggregate_members(
            _centre_log_interest(log_interest, group_scores.seen), weights
        )
        columns = np.arange(len(interest))
        if job.filters.candidates is None:
            columns = np.sort(argsort_top_k(interest, SHORTLIST_FACTOR * self._depth))
        utilities, output_scores = interest[columns], np.exp2(interest[columns])
        if self.ratings is not None:
            aggregated = _aggregate_members(self.ratings[:, columns], weights)
            utilities = aggregated + INTEREST_WEIGHT * (utilities - interest.max()).clip(-10, 0)
            output_scores = job.model.data.scale.restore_ratings(utilities.clip(0, 1))
        if job.options["strategy"] is not None:
            scores, kind = (
                (group_scores.scores, group_scores.kind)
                if self.ratings is None
                else (self.ratings, "real")
            )
            shortlist_scores = GroupScores(
                group_scores.request,
                kind,
                group_scores.items[columns],
                scores[:, columns],
                group_scores.seen[:, columns],
            )
            order, output_scores = shortlist_scores.select(job.strategy, count)
            return RankedLists.from_single(shortlist_scores.items[order], output_scores)
        return RankedLists.from_single(group_scores.items[columns], output_scores).take(
            argsort_top_k(utilities, count)
        )

    def get_predicted_ratings(self, items: Array) -> Array | None:
        return (
            None
            if self.ratings is None
            else self.ratings[:, self.group_scores.items.searchsorted(items)]
        )

    def explain_items(self, index: int, items: Array) -> Sequence[str]:
        if (ratings := self.get_predicted_ratings(items)) is None:
            return [COMMON_INTEREST] * len(items)
        scale = self.job.model.data.scale
        liked, disliked = scale.is_liked(ratings), scale.is_disliked(ratings)
        conditions = [liked.all(axis=0), (liked.mean(axis=0) >= 0.5) & ~disliked.any(axis=0)]
        messages = ["everyone should like it", "most should like it, and nobody should mind"]
        return [
            Reason(str(text), "enjoyment")
            for text in np.select(conditions, messages, BEST_COMPROMISE)
        ]


class PickJob(GroupJob):
    options_class = PickOptions

    @property
    def default_strategy(self) -> str:
        """A placeholder for option validation. Like the built-in pick rule, it accepts weights."""
        return "average"

    def create_source(self, name: str | None, users: ResolvedUsers) -> PickSource:
        return PickSource(self, users, self.create_scorer(name, users))

    def build_result(self, lists: GroupList, source: GroupSource) -> PickList:
        assert isinstance(source, PickSource)
        ratings = source.get_predicted_ratings(lists.rankings.items)
        scale = self.model.data.scale
        return PickList(
            **vars(lists),
            member_ratings=None if ratings is None else scale.restore_ratings(ratings.clip(0, 1)),
        )


def _centre_log_interest(log_interest: Array, seen: Array) -> Array:
    """Return each member's log interest relative to their maximum.

    A member who has `seen` an item abstains, and gets the minimum of the other members' values.
    """
    relative = log_interest - log_interest.max(axis=1, keepdims=True)
    centred: Array = np.where(seen, np.where(seen, 0, relative).min(axis=0), relative)
    return centred


def _aggregate_members(values: Array, weights: Array) -> Array:
    """Return a convex combination of the weighted mean and the minimum of `values` over members.

    `weights` affect only the mean, so a high weight cannot select an item that another member
    strongly dislikes.
    """
    minima = values[weights > 0].min(axis=0)
    aggregated: Array = (1 - MINIMUM_TERM_WEIGHT) * (
        weights / weights.sum()
    ) @ values + MINIMUM_TERM_WEIGHT * minima
    return aggregated
