"""The bias baseline, which ranks items by their shrunk mean rating."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from kithrec.compute.blocks import Workers
from kithrec.compute.kernel import Array
from kithrec.data.analysis.bursts import drop_bursts
from kithrec.models import reasons
from kithrec.models.baselines.global_ranking import GlobalRanking
from kithrec.models.layout import State
from kithrec.models.rating_prediction import SupportsRatingPrediction
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch, UserProfile
from kithrec.options import Options


class BiasOptions(Options):
    tuning: ClassVar = {"shrinkage": (0.5, 100.0)}

    shrinkage: float = Field(5, gt=0, description="Pseudo-ratings that pull each offset to zero")


class Bias(GlobalRanking[BiasOptions], SupportsRatingPrediction):
    """Predicts a rating as the global mean plus an item offset and a user offset."""

    needs_ratings = True

    @property
    def revision(self) -> int:
        return 2

    def learn(self, workers: Workers) -> State:
        rated, scale = drop_bursts(self.data).rated, self.data.scale
        users, items, mean = rated.row_indices, rated.columns, rated.values.mean(dtype=np.float64)
        item_weights = np.bincount(items, minlength=self.data.item_slots) + self.options.shrinkage
        user_offsets = np.zeros(rated.height)
        for _ in range(10):
            residuals = rated.values - mean - user_offsets[users]
            item_offsets = np.bincount(items, residuals, len(item_weights)) / item_weights
            residuals = rated.values - mean - item_offsets[items]
            user_offsets = rated.sum_rows(residuals) / (rated.lengths + self.options.shrinkage)
        return {"scores": scale.low + (scale.high - scale.low) * (mean + item_offsets)}

    def compute_user_offsets(self, user_batch: UserBatch) -> Array:
        scale, history = self.data.scale, user_batch.tastes
        ratings = scale.low + (scale.high - scale.low) * user_batch.ratings
        residuals = np.nan_to_num(ratings - self.state["scores"][history.columns])
        weights = history.sum_rows(~np.isnan(ratings)) + self.options.shrinkage
        offsets: Array = (history.sum_rows(residuals) / weights).astype(np.float32)
        return offsets

    def predict_ratings(self, user_batch: UserBatch, items: Array) -> Array:
        return self.data.scale.normalise_unclipped(
            self.score(Request.from_members(self.data, user_batch), items)
        )

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        scores = self.state["scores"]
        return [
            (scores[item] > scores[-1] and reasons.explain_by_popularity(self.data, item))
            or reasons.NO_STRONG_REASON
            for item in items
        ]
