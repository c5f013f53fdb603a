"""Blocks between users. While a block is active, the links of its pair are suspended."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs, search_sorted
from kithrec.compute.kernel import Array
from kithrec.data.tombstones import hash_user_id
from kithrec.data.vocabulary import UNKNOWN, Vocabulary

type Pair = tuple[str, str]
#: The blocking user, the blocked user, and whether the block is active.
type BlockRow = tuple[str, str, int]


@dataclass(frozen=True)
class Blocks:
    """The active blocks of a `Dataset`. They hold ids, because a model may know neither user."""

    #: Each (blocking user, blocked user).
    pairs: frozenset[Pair] = frozenset()
    #: By (user, followed user), the weights that are kept out of `Dataset.links`.
    suspended_links: Mapping[Pair, float] = field(default_factory=dict)

    @cached_property
    def partners(self) -> dict[str, frozenset[str]]:
        """By user, those whom they block and those who block them."""
        partners: dict[str, set[str]] = {}
        for user, blocked in self.pairs:
            partners.setdefault(user, set()).add(blocked)
            partners.setdefault(blocked, set()).add(user)
        return {user: frozenset(others) for user, others in partners.items()}

    def list_links(self, links: Csr, users: Vocabulary, user_id: str) -> dict[str, float]:
        """Return the weight of each link from `user_id`: those in `links`, and the suspended."""
        row = links.take(users.get_indices([user_id]))
        friend_ids = map(users.texts.__getitem__, row.columns.tolist())
        weights = dict(zip(friend_ids, row.values.tolist(), strict=True))
        for other in sorted(self.partners.get(user_id, ())):
            if weight := self.suspended_links.get((user_id, other)):
                weights[other] = weight
        return weights

    def update_pairs(
        self, rows: Sequence[BlockRow], merged_ids: Iterable[str], erased_digests: frozenset[str]
    ) -> frozenset[Pair]:
        """Return `pairs` without those of merged and erased users, and with `rows` applied."""
        removed_ids = set(merged_ids)
        if erased_digests:
            removed_ids.update(u for u in self.partners if hash_user_id(u) in erased_digests)
        states = dict.fromkeys(filter(removed_ids.isdisjoint, self.pairs), 1)
        states |= {(user, blocked): is_active for user, blocked, is_active in rows}
        return frozenset(pair for pair, is_active in states.items() if is_active)


def suspend_links(links: Csr, users: Vocabulary, pairs: frozenset[Pair]) -> tuple[Csr, Blocks]:
    """Return `links` without either direction of `pairs`, and the `Blocks` that keep those."""
    if not pairs:
        return links, Blocks()
    directed_pairs = sorted(pairs.union(pair[::-1] for pair in pairs))
    entries, is_linked = search_sorted(links.entry_keys, encode_id_pairs(directed_pairs, users))
    is_kept = np.ones(len(links.columns), bool)
    is_kept[entries[is_linked]] = False
    weights = {
        directed_pairs[index]: float(links.values[entries[index]])
        for index in np.flatnonzero(is_linked).tolist()
    }
    return links.filter_entries(is_kept), Blocks(pairs, weights)


def encode_id_pairs(pairs: Sequence[Pair], users: Vocabulary) -> Array:
    """Return the key of each of `pairs`, or -1 if either id is not in `users`."""
    left, right = (users.get_indices([pair[side] for pair in pairs]) for side in (0, 1))
    return np.where((left == UNKNOWN) | (right == UNKNOWN), -1, encode_pairs(left, right))
