"""Boosts, which re-sort a list by rank divided by factor.

Ranks and not scores are divided, since a score may be negative, a rating or a strategy's utility.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from kithrec.compute.kernel import Array, to_readonly
from kithrec.recommender.lists.pipeline import MAX_SEARCH_DEPTH, RankingSource, rank_in_rounds
from kithrec.recommender.results import RankedLists

#: Ranks are exact up to this depth, and estimated beyond it, which bounds the cost of any factor.
EXACT_RANK_DEPTH = MAX_SEARCH_DEPTH
#: The bounds of a combined factor, which keep each quotient finite.
MIN_COMBINED_FACTOR, MAX_COMBINED_FACTOR = 1e-100, 1e100


@dataclass(frozen=True)
class Boosts:
    """The combined factor of each item. The items with the same factor form a level."""

    #: Each level's factor, ascending, and its item count.
    factors: Array
    level_sizes: Array
    #: The level of each item, and of the placeholder.
    levels: Array

    @staticmethod
    def from_masks(masks: Sequence[tuple[Array, float]]) -> Boosts:
        """Multiply, for each item, the factors of the `masks` that contain it."""
        combined = np.ones(len(masks[0][0]))
        for mask, factor in masks:
            combined[mask] = (combined[mask] * factor).clip(
                MIN_COMBINED_FACTOR, MAX_COMBINED_FACTOR
            )
        factors, levels, sizes = np.unique(combined, return_inverse=True, return_counts=True)
        return Boosts(factors, sizes, to_readonly(levels.astype(np.min_scalar_type(len(factors)))))

    def get_factors(self, items: Array) -> Array:
        factors: Array = self.factors[self.levels.take(items, mode="clip")]
        return factors


@dataclass
class BoostedSource(RankingSource):
    """Re-sorts the lists of `source`, which it retrieves as deep as the result requires."""

    source: RankingSource
    boosts: Boosts
    #: For each list, the number of plain entries requested so far, and those entries.
    _plain_lists: list[tuple[int, RankedLists]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.owner, self.names = self.source.owner, self.source.names

    def rank_entries(self, count: int, depth: int, selected: RankedLists | None) -> RankedLists:
        if not self._plain_lists:
            initial_depth = next(self.iterate_depths())
            rankings = rank_in_rounds(self.source, initial_depth).split_lists()
            self._plain_lists = [(initial_depth, ranking) for ranking in rankings]
        return RankedLists.concatenate_lists(
            [self._rank_list(index, count) for index in range(len(self.names))]
        )

    def _rank_list(self, index: int, count: int) -> RankedLists:
        while True:
            depth, plain = self._plain_lists[index]
            ranks = np.arange(1, len(plain.items) + 1)
            top_entries, cutoff = self._sort_entries(index, plain, ranks, count)
            if len(plain.items) < depth or (depth + 1) / self.boosts.factors[-1] > cutoff:
                return top_entries
            if depth == EXACT_RANK_DEPTH:
                return self._rank_with_estimates(index, plain, count)
            depth = min(EXACT_RANK_DEPTH, next(d for d in self.iterate_depths() if d > depth))
            self._plain_lists[index] = depth, rank_in_rounds(self.source.select_list(index), depth)

    def _rank_with_estimates(self, index: int, plain: RankedLists, count: int) -> RankedLists:
        """Merge `plain` with the best further items of each level that can reach the top `count`.

        Their ranks are estimated as if the level were spread evenly over the catalogue.
        """
        boosts, entries, ranks = self.boosts, plain, np.arange(1, len(plain.items) + 1)
        is_known = plain.items < len(boosts.levels) - 1
        is_remaining = np.ones(len(boosts.levels), bool)
        is_remaining[plain.items[is_known]] = False
        top_entries, cutoff = self._sort_entries(index, entries, ranks, count)
        for level in reversed(range(len(boosts.factors))):
            spacing = len(boosts.levels) / boosts.level_sizes[level]
            if (EXACT_RANK_DEPTH + spacing) / boosts.factors[level] > cutoff:
                continue
            source = self.source.select_list(index).restrict_to(
                is_remaining & (boosts.levels == level)
            )
            # Unknown candidates share the placeholder's entry of the mask, so they may recur.
            further = rank_in_rounds(source, count + int(np.count_nonzero(~is_known)))
            further = further.take(~np.isin(further.items, plain.items))
            entries = RankedLists.concatenate_lists([entries, further])
            further_ranks = EXACT_RANK_DEPTH + spacing * np.arange(1, len(further.items) + 1)
            ranks = np.append(ranks, further_ranks)
            top_entries, cutoff = self._sort_entries(index, entries, ranks, count)
        return top_entries

    def _sort_entries(
        self, index: int, entries: RankedLists, ranks: Array, count: int
    ) -> tuple[RankedLists, float]:
        """Return the top `count` entries, and the quotient that another must not exceed to join.

        Of two equal quotients, the one with the higher factor comes first.
        """
        factors = self.boosts.get_factors(entries.items)
        quotients = ranks / factors
        if len(demoted_items := self.get_demoted_items(index)):
            quotients[np.isin(entries.items, demoted_items)] = np.inf
        order = np.lexsort((-factors, quotients))[:count]
        return entries.take(order), quotients[order[-1]] if len(order) == count else np.inf

    def restrict_to_new(self, is_new: Array) -> RankingSource:
        return BoostedSource(self.source.restrict_to_new(is_new), self.boosts)

    def get_demoted_items(self, index: int) -> Array:
        return self.source.get_demoted_items(index)

    def iterate_depths(self) -> Iterator[int]:
        return self.source.iterate_depths()

    def explain_shortfall(self, index: int, result_count: int) -> str:
        return self.source.explain_shortfall(index, result_count)
