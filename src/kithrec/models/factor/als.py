"""The `als` model: implicit-feedback alternating least squares."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from kithrec.algorithms.als import (
    UPDATE_SWEEPS,
    AlsSolver,
    initialise_vectors,
    reinitialise_zero_vectors,
)
from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.analysis.bursts import drop_bursts
from kithrec.data.merge import IndexMaps
from kithrec.models import reasons
from kithrec.models.factor.vectors import VectorModel, scale_penalty
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.user_batch import UserBatch, UserProfile
from kithrec.options import Options

#: The last item column holds popularity, for users with no likes. It is multiplied by this so that
#: it barely changes the item norms, which the top-k search uses for pruning.
POPULARITY_SCALE = 2.0**-12


class AlsOptions(Options):
    tuning: ClassVar = {"factors": (16, 256), "penalty": (1.0, 1000.0), "confidence": (2.0, 100.0)}

    factors: int = Field(128, ge=1, le=4096, description="Number of latent factors")
    penalty: float = Field(
        100, gt=0, le=1e6, description="L2 penalty; scaled down below 100,000 interactions"
    )
    confidence: float = Field(
        20, ge=2, le=1e6, description="Confidence weight of a like relative to an unobserved item"
    )
    sweeps: int = Field(15, ge=1, description="Number of ALS iterations")


class Als(VectorModel[AlsOptions]):
    """Alternating least squares on positive feedback. A dislike is treated as unobserved."""

    @property
    def width(self) -> int:
        return self.options.factors + 1

    @property
    def revision(self) -> int:
        return 2

    def layout(self) -> Layout:
        return {**super().layout(), "gram": Floats((self.options.factors,))}

    def learn(self, workers: Workers) -> State:
        rng = np.random.default_rng(self.seed)
        users = initialise_vectors(self.data.user_count, self.options.factors, rng)
        items = np.zeros((self.data.item_slots, self.options.factors), np.float32)
        return self._fit_vectors(users, items, self.options.sweeps, workers)

    def relearn(self, previous: Self, maps: IndexMaps, workers: Workers) -> State:
        users = maps.users.remap_array(previous.state["users"][:, :-1])
        reinitialise_zero_vectors(users, np.random.default_rng(self.seed))
        items = maps.items.remap_array(previous.state["items"][:, :-1])
        return self._fit_vectors(users, items, UPDATE_SWEEPS, workers)

    def fold_in(self, user_batch: UserBatch) -> Array:
        likes = user_batch.tastes.filter_entries(user_batch.tastes.values > 0)
        # Copy only the liked items' vectors, without the popularity column.
        renumbered_likes = Csr.from_arrays(
            likes.starts, np.arange(len(likes.columns)), likes.values
        )
        item_vectors = self.state["items"][likes.columns, :-1]
        return _append_cold_start_column(
            self._solver.fold_in(renumbered_likes, item_vectors, self.state["gram"])
        )

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        if not (profile.tastes > 0).any():
            item_reasons = [reasons.explain_by_popularity(self.data, item) for item in items]
        else:
            item_reasons = reasons.explain_by_similarity(
                self.data, profile, items, self.state["items"]
            )
        return [reason or reasons.NO_STRONG_REASON for reason in item_reasons]

    @property
    def _solver(self) -> AlsSolver:
        penalty = scale_penalty(self.options.penalty, self.data.row_count)
        return AlsSolver(penalty, self.options.confidence)

    def _fit_vectors(self, users: Array, items: Array, sweeps: int, workers: Workers) -> State:
        likes = self.data.tastes.filter_entries(self.data.tastes.values > 0)
        steps = workers.track_range(sweeps, "Fitting vectors")
        gram = self._solver.fit_factors(likes, users, items, steps, workers)
        like_counts = drop_bursts(self.data).like_counts
        popularity = POPULARITY_SCALE * like_counts / max(1, like_counts.max())
        return {
            "users": _append_cold_start_column(users),
            "items": np.column_stack([items, popularity.astype(np.float32)]),
            "gram": gram,
        }


def _append_cold_start_column(users: Array) -> Array:
    """Append a column that scores items by popularity for the `users` whose vector is zero."""
    return np.column_stack([users, (~users.any(axis=1) / POPULARITY_SCALE).astype(np.float32)])
