"""Re-ranking of a selected list for `max_per`, `variety` and `new_slots`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.resolver import Resolver
from kithrec.errors import KithrecError
from kithrec.recommender.requests import ListOptions
from kithrec.recommender.results import RankedLists

#: A round fills one slot for this many candidates.
CANDIDATES_PER_SLOT = 4
#: At `variety=0.5`, an exact duplicate of a listed item has its rank multiplied by 2 ** this.
DUPLICATE_PENALTY = 8
#: New-item slots lie within this many ranks from the top.
FIRST_PAGE_LENGTH = 10
#: Given items, returns a function from an item's position to its similarities to all, in [0, 1].
SimilarityLookup = Callable[[Array], Callable[[int], Array]]


@dataclass(frozen=True)
class Reranker:
    """Fills slots greedily, so that a shorter list is a prefix of a longer one."""

    #: For each `max_per` column: the (item, value) matrix and the maximum count per value.
    limits: list[tuple[Csr, int]]
    variety: float
    similarity_lookup: SimilarityLookup
    #: The zero-based slots at which one more new item is due, and the mask of new items.
    new_slots: Array
    is_new: Array

    @staticmethod
    def from_options(
        resolver: Resolver, options: ListOptions, similarity_lookup: SimilarityLookup
    ) -> Reranker | None:
        if not (options["max_per"] or options["variety"] or options["new_slots"]):
            return None
        limits, data = [], resolver.data
        for column, max_count in options["max_per"].items():
            if not isinstance(max_count, int | np.integer) or max_count < 1:
                raise KithrecError(
                    f"`max_per` takes a whole number of 1 or more, not {max_count!r}."
                )
            limits.append((data.catalogue.get_attribute(column).label_matrix, int(max_count)))
        count = min(options["new_slots"], data.item_slots)
        is_new = data.is_new_item if count else np.zeros(0, bool)
        if count and not is_new.any():
            resolver.notes.append("No item is new, so `new_slots` changes nothing.")
            count = 0
        # Use the odd slots first, so that the best item keeps rank 1.
        slots = np.arange(max(count, FIRST_PAGE_LENGTH))
        slots = np.sort(np.append(slots[1::2], slots[::2][::-1])[:count])
        return Reranker(limits, options["variety"], similarity_lookup, slots, is_new)

    def extend_list(
        self,
        selected: RankedLists,
        candidates: RankedLists,
        new_candidates: RankedLists,
        demoted_items: Array,
        pinned_items: Sequence[int],
        length: int,
    ) -> RankedLists:
        """Return `selected`, extended up to `length` from `candidates`, which are in rank order.

        `new_candidates` are eligible only for new-item slots. `demoted_items` rank last.
        `pinned_items` are left out, but count towards `max_per`.
        """
        pool = RankedLists.concatenate_lists([selected, candidates, new_candidates])
        items, selected_count = (
            np.append(pool.items, np.array(pinned_items, pool.items.dtype)),
            len(selected.items),
        )
        is_reserve = np.arange(len(items)) >= selected_count + len(candidates.items)
        is_new = self._mark_new(items) if len(self.new_slots) else is_reserve
        relevance_scores = -np.log2(2 + np.arange(len(items))) * (1 - self.variety + 1e-6)
        relevance_scores -= 1e6 * np.isin(items, demoted_items)
        get_similarities = self.similarity_lookup(items) if self.variety else None
        is_available, max_similarities = np.ones(len(items), bool), np.zeros(len(items))
        limits = [
            _ValueLimit(label_matrix, max_count, items) for label_matrix, max_count in self.limits
        ]
        for index in range(len(pool.items), len(items)):
            is_available &= items != items[index]
            for limit in limits:
                limit.add_item(index, is_available)
        indices: list[int] = []
        new_count = 0
        while len(indices) < length:
            index = len(indices)
            if index >= selected_count:
                is_due = new_count < np.searchsorted(self.new_slots, index, "right")
                is_eligible = (
                    is_available & is_new if is_due and (is_available & is_new).any() else None
                )
                is_eligible = is_available & ~is_reserve if is_eligible is None else is_eligible
                if not is_eligible.any():
                    break
                utilities = relevance_scores - self.variety * DUPLICATE_PENALTY * max_similarities
                index = int(np.where(is_eligible, utilities, -np.inf).argmax())
            indices.append(index)
            new_count += is_new[index]
            is_available &= items != items[index]
            for limit in limits:
                limit.add_item(index, is_available)
            if get_similarities is not None:
                max_similarities = np.maximum(max_similarities, get_similarities(index))
        return RankedLists.from_single(items[indices], pool.scores[indices])

    def limit_items(self, items: Sequence[int]) -> list[int]:
        """Return those of `items` that `max_per` admits, when they are listed in this order."""
        is_available, admitted = np.ones(len(items), bool), []
        limits = [_ValueLimit(*limit, np.array(items, np.int32)) for limit in self.limits]
        for index, item in enumerate(items):
            if is_available[index]:
                admitted.append(item)
                for limit in limits:
                    limit.add_item(index, is_available)
        return admitted

    def _mark_new(self, items: Array) -> Array:
        mask: Array = self.is_new[np.minimum(items, len(self.is_new) - 1)]
        return mask


class _ValueLimit:
    def __init__(self, label_matrix: Csr, max_count: int, items: Array) -> None:
        self._values = label_matrix.take(np.minimum(items, label_matrix.height - 1))
        self._max_count = max_count
        self._item_indices, self._counts = self._values.row_indices, Counter[int]()

    def add_item(self, index: int, is_available: Array) -> None:
        """Count the values of the item at `index`, and mark items with a saturated value
        unavailable.
        """
        for value in self._values.get_row_columns(index).tolist():
            self._counts[value] += 1
            if self._counts[value] == self._max_count:
                is_available[self._item_indices[self._values.columns == value]] = False


def shuffle_ties(picks: RankedLists, owner: str) -> RankedLists:
    """Shuffle tied items with a seed from `owner`, so that users get different new items."""
    seed = np.uint64(xxhash.xxh3_64_intdigest(owner.encode()) | 1)
    item_hashes = (picks.items.astype(np.uint64) + np.uint64(1)) * seed
    tie_groups = np.cumsum(np.diff(picks.scores, prepend=picks.scores[:1]) != 0)
    return picks.take(np.lexsort((item_hashes, tie_groups)))
