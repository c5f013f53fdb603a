"""Base class of the models whose score is the inner product of a user and an item vector."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.compute.products import InnerProductIndex, compute_inner_products
from kithrec.models.base import Model
from kithrec.models.layout import Floats, Layout
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.options import Options


class VectorModel[OptionsT: Options](Model[OptionsT]):
    """Stores `state["users"]` and `state["items"]`. An offset is one extra column of both."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of columns of the user and item vectors."""

    @abstractmethod
    def fold_in(self, user_batch: UserBatch) -> Array:
        """Return vectors for users whose history differs from the training data."""

    def layout(self) -> Layout:
        return {
            "users": Floats((self.data.user_count, self.width)),
            "items": Floats((self.data.item_slots, self.width)),
        }

    def estimate_memory(self) -> float:
        vector_count = self.data.user_count + self.data.item_slots
        return super().estimate_memory() + 8 * vector_count * self.width

    def get_user_vectors(self, user_batch: UserBatch) -> Array:
        """Return the stored vector of each user, or a folded-in one where `fresh` is set."""
        vectors: Array = self.state["users"][user_batch.indices]
        if user_batch.fresh.any():
            vectors[user_batch.fresh] = self.fold_in(
                user_batch.take(np.flatnonzero(user_batch.fresh))
            )
        return vectors

    def score(self, request: Request, items: Array) -> Array:
        return compute_inner_products(
            self.get_user_vectors(request.members), self.state["items"], items
        )

    def best_items(
        self, user_batch: UserBatch, allowed: Array, excluded_items: Csr, k: int
    ) -> tuple[Array, Array]:
        return self._index.search_top_k(
            self.get_user_vectors(user_batch), allowed, excluded_items, k
        )

    @cached_property
    def _index(self) -> InnerProductIndex:
        return InnerProductIndex(self.state["items"])


def scale_penalty(penalty: float, row_count: int, reference_count: int = 100_000) -> float:
    """Scale `penalty` by sqrt(row_count / reference_count), at most 1.

    The full penalty would shrink every vector of a very small dataset to zero.
    """
    return float(penalty * min(1, row_count / reference_count) ** 0.5)
