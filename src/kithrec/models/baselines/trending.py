"""The trending baseline, which ranks items by time-decayed like counts."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from kithrec.algorithms.trend import compute_appended_ages, compute_decayed_counts
from kithrec.compute.blocks import Workers
from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.data.analysis.bursts import drop_bursts
from kithrec.data.dataset import Dataset
from kithrec.models import reasons
from kithrec.models.baselines.global_ranking import GlobalRanking
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.support import count_recent_likers
from kithrec.models.user_batch import UserProfile
from kithrec.options import Options

#: The candidate half-lives and the latest window that validates them, as fractions of all events.
HALF_LIVES, VALIDATION_WINDOW = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5), 0.1
VALIDATION_CUTOFF = 50
#: The half-life when too few events have timestamps for validation.
DEFAULT_HALF_LIFE = 0.1
NO_TIMES_NOTE = "The rows have no times, so what is trending is what is most liked."


class TrendingOptions(Options):
    half_life: float | None = Field(
        None, gt=0, description="Share of all events after which a like counts half: chosen"
    )


class Trending(GlobalRanking[TrendingOptions]):
    """Scores an item by its fraction of all likes, with exponential decay by age."""

    kind = "probability"

    @property
    def notes(self) -> list[str]:
        return [] if len(self.data.events.moments) else [NO_TIMES_NOTE]

    @property
    def revision(self) -> int:
        return 2

    def layout(self) -> Layout:
        return {
            **super().layout(),
            "half_life": Floats((1,)),
            "total": Floats((1,)),
            "recent_fans": Floats((self.data.item_slots,)),
        }

    def learn(self, workers: Workers) -> State:
        data = drop_bursts(self.data)
        half_life = self.options.half_life or select_half_life(data)
        counts = compute_decayed_likes(data, half_life) + np.float32(1e-6) * (1 + data.like_counts)
        return {
            "scores": counts / counts.sum(),
            "half_life": [half_life],
            "total": [counts.sum()],
            "recent_fans": count_recent_likers(data),
        }

    def apply_events(self, items: Array, weights: Array) -> Self:
        if len(items) == 0:
            return self
        state, half_life = self.state, float(self.state["half_life"][0])
        elapsed, ages = compute_appended_ages(len(self.data.events), len(items))
        counts = state["scores"] * state["total"] * 2 ** (-float(elapsed) / half_life)
        counts += compute_decayed_counts(items, weights, ages, half_life, len(counts))
        model = self.replace_data(self.data)
        model.state = state | {"scores": counts / counts.sum()}
        return model

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        return [
            reasons.TRENDING
            if self.state["recent_fans"][item] >= reasons.MIN_SUPPORT
            else reasons.explain_by_popularity(self.data, item) or reasons.NO_STRONG_REASON
            for item in items
        ]


def compute_decayed_likes(data: Dataset, half_life: float) -> Array:
    """Return each item's like count, decayed with `half_life`.

    An undated event may have any age beyond those of the dated events, so it gets the mean weight
    over that range. If it counted as the oldest, a whole undated history would be outweighed by one
    user's first few live events.
    """
    items, weights, ages = data.activity
    if (is_undated := ages >= 1).any():
        possible_ages = np.linspace(1 - is_undated.mean(), 1, 1000)
        equivalent_age = possible_ages[0] - half_life * np.log2(
            np.exp2((possible_ages[0] - possible_ages) / half_life).mean()
        )
        ages = np.where(is_undated, np.float32(equivalent_age), ages)
    return compute_decayed_counts(items, weights, ages, half_life, data.item_slots)


def select_half_life(data: Dataset) -> float:
    """Return the value in `HALF_LIVES` with the highest DCG on the latest events."""
    items, weights, ages = data.activity
    is_held_out = ages < VALIDATION_WINDOW
    if np.count_nonzero(ages < 1) < 2 * VALIDATION_WINDOW * len(ages):
        return DEFAULT_HALF_LIFE
    held_out_counts = np.bincount(items[is_held_out], weights[is_held_out], data.item_slots)
    training_events = (
        items[~is_held_out],
        weights[~is_held_out],
        ages[~is_held_out] - np.float32(VALIDATION_WINDOW),
    )

    def compute_dcg(half_life: float) -> float:
        top_items = argsort_top_k(
            compute_decayed_counts(*training_events, half_life, data.item_slots), VALIDATION_CUTOFF
        )
        return float(held_out_counts[top_items] @ (1 / np.log2(2 + np.arange(len(top_items)))))

    return max(HALF_LIVES, key=compute_dcg)
