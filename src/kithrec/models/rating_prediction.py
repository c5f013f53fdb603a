"""Rating prediction, which `rank_by="enjoyment"` uses instead of the ranking score."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.errors import KithrecError
from kithrec.models.base import Model
from kithrec.models.user_batch import UserBatch


class SupportsRatingPrediction(ABC):
    """Interface of the models that can predict explicit ratings."""

    @abstractmethod
    def predict_ratings(self, user_batch: UserBatch, items: Array) -> Array:
        """Return ratings as users by `items`, scaled so that the rating scale is [0, 1].

        Predictions are not clipped, so that the top items keep their order.
        """


def can_predict_ratings(model: Model[Any]) -> bool:
    return isinstance(model, SupportsRatingPrediction) and model.data.has_ratings


def require_rating_predictor(model: Model[Any]) -> None:
    """Raise `KithrecError` unless `model` can predict ratings."""
    if not model.data.has_ratings:
        raise KithrecError(
            "`rank_by='enjoyment'` requires ratings, but the model was fitted without any."
        )
    if not can_predict_ratings(model):
        raise KithrecError(
            f"{type(model).__name__} predicts interactions, not ratings. "
            "Use `rank_by='interest'`, or fit with `model='blend'` or `model='listso'`."
        )


def predict_item_ratings(model: Model[Any], user_batch: UserBatch, items: Array) -> Array:
    """Call `model.predict_ratings`, with unknown `items` mapped to the placeholder item."""
    assert isinstance(model, SupportsRatingPrediction)
    return model.predict_ratings(user_batch, np.minimum(items, model.data.placeholder_item))
