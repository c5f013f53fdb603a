"""The request that a model scores and a strategy selects for."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kithrec.compute.csr import Csr, search_sorted, sort_unique
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.models.user_batch import UserBatch


@dataclass(frozen=True)
class Request:
    """A group of users. A single user is a group of one.

    Attributes:
        data: The training data.
        members: The users, in a canonical order that does not depend on the caller's order.
        weights: Each member's weight. The weights sum to 1.
        earlier_picks: The indices of the items that the group chose earlier.
        earlier_scores: Relative scores in [0, 1], as members by `earlier_picks`. It is set only for
            strategies.
    """

    data: Dataset
    members: UserBatch
    weights: Array
    earlier_picks: Array = field(default_factory=lambda: np.empty(0, np.int32))
    earlier_scores: Array | None = None

    @staticmethod
    def from_members(data: Dataset, members: UserBatch) -> Request:
        """Return a request in which all `members` have equal weight."""
        return Request(data, members, np.full(len(members), 1 / len(members)))

    @cached_property
    def links(self) -> Csr:
        """The directed links within the group, as a members-by-members matrix."""
        friends = self.members.friends
        order = np.argsort(self.members.indices, kind="stable")
        indices, is_member = search_sorted(self.members.indices[order], friends.columns)
        return Csr.from_pairs(len(order), friends.row_indices[is_member], order[indices[is_member]])

    def compute_activeness(self) -> Array:
        """Return the mean of each member's fraction of the group's items and of possible links.

        These are PFGR's equations 13 to 15.
        """
        preferences = self.members.tastes
        item_fraction = preferences.lengths / max(1, len(sort_unique(preferences.columns)))
        link_fraction = self.links.lengths / len(self.members)
        return (item_fraction + link_fraction) / 2

    def drop_links(self) -> Request:
        return replace(self, members=replace(self.members, friends=Csr.empty(len(self.members))))

    def create_rng(self, seed: int) -> np.random.Generator:
        """Return a generator seeded only by `seed`, the member indices and their history items."""
        import xxhash

        member_bytes = self.members.indices.tobytes() + self.members.tastes.columns.tobytes()
        return np.random.default_rng([seed, xxhash.xxh3_64_intdigest(member_bytes)])
