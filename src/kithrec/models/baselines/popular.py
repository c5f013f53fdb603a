"""The popularity baseline, which ranks items by their like count."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kithrec.compute.blocks import Workers
from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.data.analysis.bursts import drop_bursts
from kithrec.models import reasons
from kithrec.models.baselines.global_ranking import GlobalRanking
from kithrec.models.known_group import GroupScorer, KnownGroup
from kithrec.models.layout import State
from kithrec.models.user_batch import UserProfile
from kithrec.options import Options


class Popular(GlobalRanking[Options], GroupScorer):
    """Scores an item by its fraction of all likes, or for a known group of all group choices."""

    kind = "probability"

    @property
    def revision(self) -> int:
        return 2

    def learn(self, workers: Workers) -> State:
        counts = drop_bursts(self.data).like_counts + 0.5
        return {"scores": counts / counts.sum()}

    def propose_for_group(self, group: KnownGroup, allowed: Array, k: int) -> Array:
        items = np.flatnonzero(allowed)
        return np.sort(items[argsort_top_k(self._group_probabilities[items], k)])

    def score_for_group(self, group: KnownGroup, items: Array) -> Array:
        scores: Array = self._group_probabilities[None, items]
        return scores

    def get_group_weight(self, group: KnownGroup) -> float:
        """Return the weight of group choices, which approaches 1 as their number grows."""
        choice_count = len(self.data.group_history.counts)
        return choice_count / (choice_count + 100)

    @cached_property
    def _group_probabilities(self) -> Array:
        counts = np.bincount(self.data.group_history.rows.columns, minlength=self.data.item_slots)
        probabilities: Array = ((counts + 0.5) / (counts + 0.5).sum()).astype(np.float32)
        return probabilities

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        return [
            reasons.explain_by_popularity(self.data, item) or reasons.NO_STRONG_REASON
            for item in items
        ]
