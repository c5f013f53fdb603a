"""Group lists, with each member's satisfaction and ranks."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from kithrec.compute.csr import search_sorted, sort_unique
from kithrec.compute.kernel import Array
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import KithrecError, format_examples, format_suggestions
from kithrec.io.cells import to_id, to_list
from kithrec.models.known_group import KnownGroup
from kithrec.models.reasons import MAX_LISTED_NAMES, NO_FAVOURITE, Reason, format_name_list
from kithrec.models.request import Request
from kithrec.recommender.inputs.user_resolution import ResolvedUsers
from kithrec.recommender.lists.group_scores import GroupCandidateScorer, GroupScores
from kithrec.recommender.lists.item_job import ItemJob
from kithrec.recommender.lists.pipeline import RankingSource
from kithrec.recommender.requests import GroupOptions
from kithrec.recommender.results import ListResult, RankedLists
from kithrec.strategies import STRATEGIES
from kithrec.strategies.base import Strategy
from kithrec.strategies.fair import compute_satisfaction

MIN_TOP_SCORE = 0.05
#: A reason credits an item to a member only if its relative score reaches the first limit, which
#: alone gives a satisfaction of 0.1, or its rank is within the second. The web page marks members
#: with no such item as left out.
MIN_CREDITED_SCORE, MAX_CREDITED_RANK = 0.2, 10


@dataclass(frozen=True, kw_only=True)
class GroupList(ListResult):
    """A group's list, with its value to each member. `Recommender.group_list` returns one."""

    users: ResolvedUsers = field(repr=False)
    group_scores: GroupScores = field(repr=False)

    def to_member_records(self) -> list[dict[str, Any]]:
        """Convert `members` to dictionaries.

        Returns:
            One dictionary per member.
        """
        columns = {
            "member": self.users.names,
            "known": (~self.users.is_unknown).tolist(),
            "weight": self.group_scores.request.weights.tolist(),
            "satisfaction": compute_satisfaction(
                self.group_scores.get_relative_scores(self.rankings.items)
            ).tolist(),
            "best_place": self.group_scores.find_best_ranks(self.rankings.items, self.member_ranks),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @cached_property
    def members(self) -> pl.DataFrame:
        """One row per member: `member`, `known`, `weight`, `satisfaction` and `best_place`.

        `best_place` is the member's best rank for a listed item, or null if they abstain on all.
        """
        return pl.DataFrame(self.to_member_records(), schema_overrides={"best_place": pl.Int64})

    @cached_property
    def places(self) -> pl.DataFrame:
        """The columns `member`, `item`, `rank`, and `place`: the item's rank for that
        member alone.
        """
        return self._build_member_table(place=self.member_ranks.astype(np.int64))

    @cached_property
    def member_ranks(self) -> Array:
        """The `place` column of `places` as a (member, item) array."""
        return self.group_scores.compute_member_ranks(self.rankings.items)

    def _build_member_table(self, **value_columns: Array) -> pl.DataFrame:
        """Return one row per member and item, with a column for each (member, item) array."""
        names, items = self.users.names, [self.labels.ids[item] for item in self.rankings.items]
        columns = [
            pl.Series("member", [name for name in names for _ in items], pl.String),
            pl.Series("item", items * len(names), pl.String),
            pl.Series("rank", np.tile(np.arange(len(items)) + self.offset + 1, len(names))),
        ]
        return pl.DataFrame(
            columns + [pl.Series(name, values.ravel()) for name, values in value_columns.items()]
        )


@dataclass
class GroupSource(RankingSource):
    job: GroupJob
    users: ResolvedUsers
    scorer: GroupCandidateScorer
    owner = "group"
    initial_depth = 20

    def __post_init__(self) -> None:
        self.names = [self.scorer.name]

    def rank_entries(self, count: int, depth: int, selected: RankedLists | None) -> RankedLists:
        items = self.retrieve_candidates(depth)
        if selected is not None:
            items = sort_unique(np.append(items, selected.items))
        #: The latest round's scores, which include every listed item.
        self.group_scores = self.score(items)
        return self.select(count)

    def restrict_to(self, items: Array) -> RankingSource:
        job = self.job.restrict_to(items)
        return replace(self, job=job, scorer=replace(self.scorer, filters=job.filters))

    def extend_scores(self, items: Array) -> None:
        """Add `items` to the scored items, since a new-item slot or a rule may list one that no
        round scored.
        """
        if self.job.options["new_slots"] or (
            self.job.rules is not None
            and not search_sorted(self.group_scores.items, items)[1].all()
        ):
            self.group_scores = self.score(sort_unique(np.append(self.group_scores.items, items)))

    def is_eligible(self, index: int, item: int) -> bool:
        scorer = self.scorer
        return item not in scorer.excluded_items and scorer.filters.is_allowed(scorer.name, item)

    def retrieve_candidates(self, depth: int) -> Array:
        return self.scorer.retrieve_candidates(depth)

    def score(self, items: Array) -> GroupScores:
        return self.scorer.score(items, self.job.options["rank_by"] == "enjoyment")

    def select(self, count: int) -> RankedLists:
        columns, scores = self.group_scores.select(self.job.strategy, count)
        return RankedLists.from_single(self.group_scores.items[columns], scores)

    def iterate_depths(self) -> Iterator[int]:
        """If the strategy depends on the list length, compute each page as the tail of a longer
        list.
        """
        if (
            self.job.strategy.depends_on_length
            and self.job.reranker is None
            and not self.job.has_boosts
        ):
            return itertools.count(self.job.n, self.job.n)
        return super().iterate_depths()

    def explain_shortfall(self, index: int, result_count: int) -> str:
        audience = "every member" if self.scorer.exclude_seen == "any" else "the group"
        return self.job.explain_shortfall(
            self.names[0], result_count, self.scorer.excluded_items, f"are new to {audience}"
        )

    def explain_items(self, index: int, items: Array) -> Sequence[str]:
        relative_scores = self.group_scores.get_relative_scores(items)
        is_credited = (relative_scores >= MIN_CREDITED_SCORE) | (
            self.group_scores.compute_member_ranks(items) <= MAX_CREDITED_RANK
        )
        names = self.users.names
        return [
            Reason(_format_member_reason(scores, names), "members")
            for scores in (relative_scores * is_credited).T
        ]


@dataclass
class GroupJob(ItemJob[GroupOptions]):
    options_class = GroupOptions
    owner = "group"

    def __post_init__(self) -> None:
        super().__post_init__()
        options = self.options
        earlier = np.array(
            [*map(self.resolver.resolve_item, to_list(options["earlier"]))], np.int32
        )
        self.earlier = sort_unique(earlier[earlier != UNKNOWN])
        self.strategy = self._create_strategy()
        weights = options["weights"]
        self.weights = (
            {to_id(name): weight for name, weight in weights.items()}
            if isinstance(weights, Mapping)
            else {}
        )

    @property
    def default_strategy(self) -> str:
        return self.model.default_strategy

    def _create_strategy(self) -> Strategy[Any]:
        requested = self.options["strategy"] or self.default_strategy
        strategy = STRATEGIES.create_instance(requested, self.options["strategy_options"])
        if self.options["weights"] and not strategy.takes_weights:
            weighted_strategies = ", ".join(
                name for name in STRATEGIES if STRATEGIES[name].takes_weights
            )
            raise KithrecError(
                f"{STRATEGIES.get_name(strategy)} takes no weights. These do: "
                f"{weighted_strategies}."
            )
        return strategy

    def create_source(self, name: str | None, users: ResolvedUsers) -> GroupSource:
        return GroupSource(self, users, self.create_scorer(name, users))

    def create_scorer(self, name: str | None, users: ResolvedUsers) -> GroupCandidateScorer:
        if len(users.names) == 0:
            raise KithrecError("A group needs at least one member.")
        request = Request(
            self.model.data, users.user_batch, self._compute_member_weights(users), self.earlier
        )
        exclude_seen = self.options["exclude_seen"] or self.model.default_exclude_seen
        known = self._find_known_group(name, users)
        return GroupCandidateScorer(
            self.model, request, known, self.filters, name or "group", exclude_seen
        )

    def build_group_list(self, name: str | None, users: ResolvedUsers) -> GroupList:
        job = self.apply_fatigue(users.user_ids)
        source = job.create_source(name, users)
        lists = job.build_lists(source)
        picks = lists.rankings
        source.extend_scores(picks.items)
        if self.options["explain"]:
            lists = replace(lists, reasons=job.explain_items(source, 0, picks.items))
        if len(self.earlier):
            # The strategy's scores would reveal each member's rating of an earlier pick.
            picks = picks._replace(scores=1 / (1 + lists.offset + np.arange(len(picks.items))))
        group_list = GroupList(
            **vars(replace(lists, rankings=picks)), users=users, group_scores=source.group_scores
        )
        return self.build_result(group_list, source)

    def build_result(self, lists: GroupList, source: GroupSource) -> GroupList:
        return lists

    def recommend_block(
        self, groups: list[tuple[str, list[str]]]
    ) -> tuple[pl.DataFrame, list[str]]:
        """Return the table and notes of `groups`. Unknown members are served as guests
        and named.
        """
        group_lists = [
            self.build_group_list(name, ResolvedUsers.from_ids(sorted(set(members)), self.recent))
            for name, members in groups
        ]
        unknown_members = [
            "|".join(np.array(group_list.users.names)[group_list.users.is_unknown]) or None
            for group_list in group_lists
        ]
        combined = ListResult(
            self.labels,
            "group",
            [name for name, _ in groups],
            RankedLists.concatenate_lists([group_list.rankings for group_list in group_lists]),
            self.options["offset"],
            [reason for group_list in group_lists for reason in group_list.reasons or ()]
            if self.options["explain"]
            else None,
            extra_columns={"unknown_members": (pl.String, unknown_members)},
        )
        return combined.table, [note for group_list in group_lists for note in group_list.notes]

    def check_weights(self, members: Sequence[str]) -> None:
        for non_member in sorted(self.weights.keys() - set(members)):
            hint = format_suggestions(non_member, members) if len(members) < 100 else ""
            self.resolver.raise_or_note(
                f"{format_examples([non_member])} has a weight but is not a member.{hint}"
            )

    def _find_known_group(self, name: str | None, users: ResolvedUsers) -> KnownGroup | None:
        data = self.model.data
        if name is None or (group := data.groups.get_index(name)) == UNKNOWN:
            return None
        member_indices = users.user_batch.indices[users.user_batch.indices != UNKNOWN]
        # A batch file may reuse a known group's id for entirely different users.
        has_known_member = np.isin(member_indices, data.members.get_row_columns(group)).any()
        has_history = len(data.group_history.rows.get_row_columns(group)) > 0
        return (
            KnownGroup.from_dataset(data, group, member_indices)
            if has_known_member and has_history
            else None
        )

    def _compute_member_weights(self, users: ResolvedUsers) -> Array:
        if self.options["weights"] == "activeness":
            # The constant gives a guest without history a non-zero weight.
            weights = (
                Request.from_members(self.model.data, users.user_batch).compute_activeness() + 0.01
            )
        else:
            weights = np.array([self.weights.get(name, 1) for name in users.names], np.float64)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise KithrecError("Weights must be zero or more, and not all zero.")
        weights = weights / weights.max()
        normalised_weights: Array = weights / weights.sum()
        return normalised_weights


def _format_member_reason(relative_scores: Array, names: list[str]) -> str:
    """Return a reason that names the members whose score is at least half of the maximum."""
    if relative_scores.max() < MIN_TOP_SCORE:
        return NO_FAVOURITE
    top_members = np.flatnonzero(relative_scores >= relative_scores.max() / 2)
    if len(top_members) == len(names):
        return "for everyone"
    top_members = top_members[np.argsort(-relative_scores[top_members], kind="stable")]
    top_names = [names[member] for member in sorted(top_members[:MAX_LISTED_NAMES])]
    return f"mostly for {format_name_list(top_names, len(top_members) - len(top_names))}"
