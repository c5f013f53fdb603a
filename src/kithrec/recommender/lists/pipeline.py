"""The pipeline of every list: resolve, filter, retrieve, score, select, re-rank and present.

A `Job` resolves names and filters. A `RankingSource` retrieves, scores and selects, and is specific
to a kind of list. `Job.build_lists` runs the remaining steps.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.data.resolver import Resolver
from kithrec.errors import KithrecError
from kithrec.models.base import Model
from kithrec.recommender.cursor import MAX_CURSOR_ENTRIES, START_CURSOR, Cursor
from kithrec.recommender.inputs.auxiliary import AuxiliaryModels
from kithrec.recommender.inputs.recent import RecentState
from kithrec.recommender.lists.rerank import CANDIDATES_PER_SLOT, Reranker, shuffle_ties
from kithrec.recommender.requests import PageOptions
from kithrec.recommender.results import Labels, ListResult, RankedLists

#: The factor by which the retrieval depth grows in each round.
ROUND_GROWTH = 5
#: A list stays short once `max_per` rejects a whole round of at least this depth.
MAX_SEARCH_DEPTH = 2000
#: The minimum number of candidates for the new-item slots.
MIN_NEW_ITEM_CANDIDATES = 50


class RankingSource(ABC):
    """Produces the ranked entries of one list, or of several lists at once."""

    #: The name of the owner column, if any, and the owner of each list.
    owner: str | None
    names: list[str]
    #: The retrieval depth of the first round.
    initial_depth: int = 2**31

    @abstractmethod
    def rank_entries(self, count: int, depth: int, selected: RankedLists | None) -> RankedLists:
        """Return the top `count` entries of each list. `selected` is the result of earlier rounds.

        Retrieval may depend on `depth` (at least `count`) but not on `count`, so that a shorter
        list is a prefix of a longer one.
        """

    @abstractmethod
    def explain_shortfall(self, index: int, result_count: int) -> str: ...

    def explain_items(self, index: int, items: Array) -> Sequence[str]:
        raise NotImplementedError

    def restrict_to(self, items: Array) -> RankingSource:
        """Return a copy of this source that lists only the items in the mask `items`."""
        raise NotImplementedError

    def restrict_to_new(self, is_new: Array) -> RankingSource:
        """Return the source of the candidates for new-item slots."""
        return self.restrict_to(is_new)

    def select_list(self, index: int) -> RankingSource:
        """Return a source of only the list at `index`. A source of several lists overrides it."""
        return self

    def is_eligible(self, index: int, item: int) -> bool:
        """Return whether `item` passes every filter and exclusion of the list at `index`."""
        raise NotImplementedError

    def score_pins(self, index: int, items: Sequence[int]) -> Array | None:
        """Return the scores of pinned `items`, or None if a score only expresses the order."""
        return None

    def get_demoted_items(self, index: int) -> Array:
        """Return the items that must rank after all others in the list at `index`."""
        return np.empty(0, np.int32)

    def iterate_depths(self) -> Iterator[int]:
        depth = self.initial_depth
        while True:
            yield depth
            depth *= ROUND_GROWTH


@dataclass
class Job[PageOptionsT: PageOptions]:
    """A request with resolved names and filters, reusable for one owner or a whole batch."""

    options_class: ClassVar[Any]
    model: Model[Any]
    auxiliary: AuxiliaryModels
    recent: RecentState
    resolver: Resolver
    n: int
    options: PageOptionsT
    is_batch: bool = False

    @property
    def labels(self) -> Labels:
        return Labels.from_items(self.model.data)

    @property
    def reranker(self) -> Reranker | None:
        return None

    @cached_property
    def cursor(self) -> Cursor:
        if (text := self.options["cursor"]) in (None, ""):
            return START_CURSOR
        if self.options["offset"]:
            raise KithrecError("`cursor` already holds a position, so `offset` must be 0.")
        return Cursor.decode_text(text)

    def rank_lists(self, source: RankingSource, count: int) -> RankedLists:
        """Return the first `count` entries after the cursor. A subclass applies rules here."""
        return self.rank_unserved(source, count, [()] * len(source.names))

    def rank_unserved(
        self, source: RankingSource, count: int, pinned_items: Sequence[Sequence[int]]
    ) -> RankedLists:
        """Rank and re-rank each list from its start, and drop the entries that the cursor holds.

        The pages of an unchanged list therefore add up to that list, for every kind of source.
        """
        cursor, ids, reranker = self.cursor, self.labels.ids, self.reranker
        requested_count = min(count + len(cursor.digests), len(ids))
        picks = (
            rank_in_rounds(source, requested_count)
            if reranker is None
            else _rerank_in_rounds(source, requested_count, reranker, pinned_items)
        )
        if not cursor.digests:
            return picks
        return picks.take(np.array(cursor.find_unserved(picks.items.tolist(), ids)[:count], int))

    def explain_items(self, source: RankingSource, index: int, items: Array) -> Sequence[str]:
        return source.explain_items(index, items)

    def build_lists(self, source: RankingSource, explain: bool = False) -> ListResult:
        offset, cursor = self.options["offset"], self.cursor
        picks = self.rank_lists(source, offset + self.n)
        short_indices = np.flatnonzero(picks.lengths < offset + self.n)[:1].tolist()
        notes = [
            source.explain_shortfall(index, cursor.position + int(picks.lengths[index]))
            for index in short_indices
        ]
        can_continue = not (short_indices or self.is_batch)
        if can_continue and cursor.digests and len(cursor.digests) + self.n > MAX_CURSOR_ENTRIES:
            notes.append(f"The feed ends here: a cursor holds {MAX_CURSOR_ENTRIES:,} entries.")
        first_rank = cursor.position + offset
        if offset:
            if can_continue:
                ids = self.labels.ids
                cursor = cursor.add_ids((ids[item] for item in picks.items[:offset]), offset)
            picks = RankedLists.concatenate_lists(
                [ranking.take(slice(offset, None)) for ranking in picks.split_lists()]
            )
        reasons = None
        if explain:
            reasons = [
                reason
                for index, ranking in enumerate(picks.split_lists())
                if len(ranking.items)
                for reason in self.explain_items(source, index, ranking.items)
            ]
        return ListResult(
            self.labels,
            source.owner,
            source.names,
            picks,
            first_rank,
            reasons,
            notes,
            cursor=cursor if can_continue else None,
        )


def rank_in_rounds(source: RankingSource, requested_count: int) -> RankedLists:
    """Return the top `requested_count` entries, retrieved in rounds of increasing depth.

    Entries from a deeper round are appended even if they score higher than earlier ones. Otherwise
    a later page could repeat entries of an earlier page.
    """
    if requested_count <= (initial_depth := next(source.iterate_depths())):
        return source.rank_entries(requested_count, initial_depth, None)
    lists = [RankedLists.concatenate_lists([])] * len(source.names)
    for depth in source.iterate_depths():
        count = min(depth, requested_count)
        retrieved = source.rank_entries(
            count, depth, RankedLists.concatenate_lists(lists)
        ).split_lists()
        for index, (existing, additions) in enumerate(zip(lists, retrieved, strict=True)):
            additions = additions.take(~np.isin(additions.items, existing.items)).take(
                slice(count - len(existing.items))
            )
            scores = np.minimum(
                additions.scores, existing.scores[-1] if len(existing.items) else np.inf
            )
            lists[index] = RankedLists.from_single(
                np.append(existing.items, additions.items), np.append(existing.scores, scores)
            )
        if count == requested_count or all(len(ranking.items) < count for ranking in retrieved):
            break
    return RankedLists.concatenate_lists(lists)


def _rerank_in_rounds(
    source: RankingSource,
    requested_count: int,
    reranker: Reranker,
    pinned_items: Sequence[Sequence[int]],
) -> RankedLists:
    """Return re-ranked lists. No round's candidates or slots depend on `requested_count`."""
    lists = [RankedLists.concatenate_lists([])] * len(source.names)
    new_items, pending = list(lists), set(range(len(lists)))
    if count := len(reranker.new_slots):
        count = max(MIN_NEW_ITEM_CANDIDATES, CANDIDATES_PER_SLOT * count)
        candidates = (
            source.restrict_to_new(reranker.is_new).rank_entries(count, count, None).split_lists()
        )
        new_items = [*map(shuffle_ties, candidates, source.names, strict=False)]
    for depth in source.iterate_depths():
        retrieved = source.rank_entries(
            depth, depth, RankedLists.concatenate_lists(lists)
        ).split_lists()
        for index in sorted(pending):
            previous_length = len(lists[index].items)
            is_exhausted = len(retrieved[index].items) < depth
            length = (
                requested_count
                if is_exhausted
                else min(requested_count, depth // CANDIDATES_PER_SLOT)
            )
            demoted_items = source.get_demoted_items(index)
            lists[index] = reranker.extend_list(
                lists[index],
                retrieved[index],
                new_items[index],
                demoted_items,
                pinned_items[index],
                length,
            )
            is_stalled = len(lists[index].items) == previous_length and depth >= MAX_SEARCH_DEPTH
            if is_exhausted or is_stalled or len(lists[index].items) == requested_count:
                pending.remove(index)
        if not pending:
            break
    return RankedLists.concatenate_lists(lists)
