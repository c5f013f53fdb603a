"""EASE and item k-NN in their standard forms, where a score is a sum over the user's likes."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field

from kithrec.algorithms.ease import compute_ease_weights
from kithrec.algorithms.item_knn import ItemCosines
from kithrec.compute.blocks import Workers, split_into_blocks
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k, select_row_top_k
from kithrec.data.analysis.bursts import drop_bursts
from kithrec.models import reasons
from kithrec.models.base import Model
from kithrec.models.layout import Floats, Indices, Layout, Sparse, State
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch, UserProfile
from kithrec.options import Options

#: The weight of popularity, which orders items with equal scores, as for a user without likes.
TIE_BREAK_WEIGHT = 1e-6
BLOCK_CELLS = 1 << 21


def _binarise_likes(preferences: Csr) -> Csr:
    """Return 1 for each positive entry of `preferences`, as in the papers, and drop dislikes."""
    return preferences.replace_values(preferences.values > 0).filter_entries(preferences.values > 0)


class ItemToItem[OptionsT: Options](Model[OptionsT]):
    """Base class of the models that learn an item-by-item weight matrix."""

    @abstractmethod
    def sum_item_weights(self, likes: Csr) -> Array:
        """Return the product of `likes` and the weight matrix, as users by all items."""

    def score(self, request: Request, items: Array) -> Array:
        members = request.members
        return np.vstack(
            [self._compute_scores(members, rows)[:, items] for rows in self._split_rows(members)]
        )

    def best_items(
        self, user_batch: UserBatch, allowed: Array, excluded_items: Csr, k: int
    ) -> tuple[Array, Array]:
        parts = []
        for rows in self._split_rows(user_batch):
            scores, excluded = self._compute_scores(user_batch, rows), excluded_items.take(rows)
            scores[:, ~allowed] = scores[excluded.row_indices, excluded.columns] = -np.inf
            labels = np.tile(np.arange(scores.shape[1], dtype=np.int32), (len(rows), 1))
            parts.append(select_row_top_k(labels, scores, k))
        return np.vstack([part[0] for part in parts]), np.vstack([part[1] for part in parts])

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        liked = np.flatnonzero(profile.interaction_columns.liked)[:500]
        single_likes = Csr.from_lengths(
            np.ones(len(liked), int), profile.items[liked], np.ones(len(liked))
        )
        strengths = np.zeros((len(items), len(profile.items)), np.float32)
        for rows in self._split_rows(liked):
            strengths[:, liked[rows]] = self.sum_item_weights(single_likes.take(rows))[:, items].T
        item_reasons = reasons.explain_by_cooccurrence(self.data, profile, items, strengths)
        return [
            reason or reasons.explain_by_popularity(self.data, item) or reasons.NO_STRONG_REASON
            for reason, item in zip(item_reasons, items, strict=True)
        ]

    def _split_rows(self, user_batch: UserBatch | Array) -> list[Array]:
        block_size = 1 + BLOCK_CELLS // self.data.item_slots
        return [
            np.arange(block.start, block.stop)
            for block in split_into_blocks(len(user_batch), block_size)
        ] or [np.empty(0, int)]

    def _compute_scores(self, user_batch: UserBatch, rows: Array) -> Array:
        scores: Array = (
            self.sum_item_weights(_binarise_likes(user_batch.tastes.take(rows)))
            + self._tie_break_scores
        )
        return scores

    @cached_property
    def _tie_break_scores(self) -> Array:
        counts = drop_bursts(self.data).like_counts
        scores: Array = (TIE_BREAK_WEIGHT * counts / max(1, counts.max())).astype(np.float32)
        return scores


class EaseOptions(Options):
    tuning: ClassVar = {"penalty": (1.0, 5000.0)}

    penalty: float = Field(200, ge=1, le=1e9, description="L2 penalty")
    head: int = Field(10_000, ge=1, le=100_000, description="Most items covered, by popularity")


class Ease(ItemToItem[EaseOptions]):
    """EASE (Steck, 2019). Its cost is cubic in the items, so it covers the `head` most popular."""

    @property
    def _head_size(self) -> int:
        return min(self.options.head, len(self.data.items))

    def layout(self) -> Layout:
        size = self._head_size
        return {"head": Indices((size,), len(self.data.items)), "weights": Floats((size, size))}

    def estimate_memory(self) -> float:
        return super().estimate_memory() + 4 * self._head_size**2

    def learn(self, workers: Workers) -> State:
        head = argsort_top_k(self.data.item_counts[:-1], self._head_size)
        likes = _binarise_likes(self.data.tastes).select_columns(head, self.data.item_slots)
        return {
            "head": head,
            "weights": compute_ease_weights(likes, len(head), self.options.penalty),
        }

    def sum_item_weights(self, likes: Csr) -> Array:
        head, item_slots = self.state["head"], self.data.item_slots
        sums = np.zeros((likes.height, item_slots), np.float32)
        sums[:, head] = (
            likes.select_columns(head, item_slots).to_scipy(len(head)) @ self.state["weights"]
        )
        return sums


class ItemKnnOptions(Options):
    tuning: ClassVar = {"neighbours": (10, 1000), "shrinkage": (0.1, 100.0)}

    neighbours: int = Field(200, ge=1, le=10_000, description="Neighbours kept for each item")
    shrinkage: float = Field(10, ge=0, description="Added to each item's count in the cosine")


class ItemKnn(ItemToItem[ItemKnnOptions]):
    """Item k-NN (Deshpande and Karypis, 2004). Each like adds its cosine to its neighbours."""

    def layout(self) -> Layout:
        return {"neighbours": Sparse(self.data.item_slots, self.data.item_slots)}

    def estimate_memory(self) -> float:
        return super().estimate_memory() + 16 * self.options.neighbours * self.data.item_slots

    def learn(self, workers: Workers) -> State:
        likes, item_slots = _binarise_likes(self.data.tastes), self.data.item_slots
        cosines = ItemCosines.from_rows(likes, item_slots, self.options.shrinkage)
        count = min(self.options.neighbours, item_slots)
        return {"neighbours": cosines.find_neighbours(likes.transpose(item_slots), count, workers)}

    def sum_item_weights(self, likes: Csr) -> Array:
        item_slots, neighbours = self.data.item_slots, self.state["neighbours"].take(likes.columns)
        cells = (
            likes.row_indices.astype(np.int64).repeat(neighbours.lengths) * item_slots
            + neighbours.columns
        )
        sums = np.bincount(cells, neighbours.values, likes.height * item_slots)
        return sums.reshape(likes.height, item_slots).astype(np.float32)
