"""The random baseline."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.compute.topk import allocate_heaps
from kithrec.models import reasons
from kithrec.models.base import Model
from kithrec.models.baselines.global_ranking import fill_from_ranking
from kithrec.models.layout import Layout, State
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch, UserProfile
from kithrec.options import Options


class Random(Model[Options]):
    """Ranks items by one seeded permutation, starting from a random offset for each user."""

    def layout(self) -> Layout:
        return {}

    def learn(self, workers: Workers) -> State:
        return {}

    def score(self, request: Request, items: Array) -> Array:
        return self._compute_scores(request.members, items)

    def best_items(
        self, user_batch: UserBatch, allowed: Array, excluded_items: Csr, k: int
    ) -> tuple[Array, Array]:
        order, _, start_offsets = self._permutation
        allowed_positions = np.flatnonzero(allowed[order])
        top_items = allocate_heaps(len(user_batch), k)[0]
        starts = allowed_positions.searchsorted(start_offsets[user_batch.indices])
        fill_from_ranking(top_items, order[allowed_positions], starts, excluded_items)
        return top_items, self._compute_scores(user_batch, top_items)

    def _compute_scores(self, user_batch: UserBatch, items: Array) -> Array:
        _, positions, start_offsets = self._permutation
        distances = positions[items].astype(np.int32) - start_offsets[
            user_batch.indices, None
        ].astype(np.int32)
        scores: Array = np.divide(-distances, len(positions), dtype=np.float32)
        scores += distances >= 0
        return scores

    @cached_property
    def _permutation(self) -> tuple[Array, Array, Array]:
        """The permutation, its inverse, and each user's start offset. The last offset is for
        guests.
        """
        rng, item_slots = np.random.default_rng(self.seed), self.data.item_slots
        order = rng.permutation(item_slots)
        return order, np.argsort(order), rng.integers(item_slots, size=self.data.user_count + 1)

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        return [reasons.Reason("drawn at random")] * len(items)
