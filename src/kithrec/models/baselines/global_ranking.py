"""Base class of the non-personalised models, which rank items identically for all users."""

from functools import cached_property

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.compute.topk import allocate_heaps
from kithrec.models.base import Model
from kithrec.models.layout import Floats, Layout
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch
from kithrec.options import Options


class GlobalRanking[OptionsT: Options](Model[OptionsT]):
    """A model that ranks items by `state["scores"]` for every user."""

    def layout(self) -> Layout:
        return {"scores": Floats((self.data.item_slots,))}

    def compute_user_offsets(self, user_batch: UserBatch) -> Array:
        """Return a constant for each user that is added to all their scores."""
        return np.zeros(len(user_batch), np.float32)

    def score(self, request: Request, items: Array) -> Array:
        scores: Array = (
            self.state["scores"][items] + self.compute_user_offsets(request.members)[:, None]
        )
        return scores

    def best_items(
        self, user_batch: UserBatch, allowed: Array, excluded_items: Csr, k: int
    ) -> tuple[Array, Array]:
        top_items, scores = allocate_heaps(len(user_batch), k)
        fill_from_ranking(
            top_items,
            self._ranking[allowed[self._ranking]],
            np.zeros(len(user_batch), int),
            excluded_items,
        )
        scores[top_items >= 0] = (
            self.state["scores"][top_items] + self.compute_user_offsets(user_batch)[:, None]
        )[top_items >= 0]
        return top_items, scores

    @cached_property
    def _ranking(self) -> Array:
        return np.argsort(-self.state["scores"], kind="stable")


def fill_from_ranking(top_items: Array, ranking: Array, starts: Array, excluded_items: Csr) -> None:
    """Fill each row of `top_items` with the items of `ranking` from its index in `starts` on.

    The scan wraps around the end of `ranking` and skips that row of `excluded_items`.
    """
    is_eligible = np.ones(
        max(ranking.max(initial=0), excluded_items.columns.max(initial=0)) + 1, bool
    )
    for row, start in enumerate(starts.tolist()):
        excluded = excluded_items.get_row_columns(row)
        scan_length = min(top_items.shape[1] + len(excluded), len(ranking))
        candidates = ranking.take(np.arange(start, start + scan_length), mode="wrap")
        is_eligible[excluded] = False
        candidates = candidates[is_eligible[candidates]][: top_items.shape[1]]
        is_eligible[excluded] = True
        top_items[row, : len(candidates)] = candidates
