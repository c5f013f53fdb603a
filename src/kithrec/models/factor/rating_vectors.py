"""Base class of the factor models that train on explicit ratings."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.models import reasons
from kithrec.models.factor.vectors import VectorModel
from kithrec.models.rating_prediction import SupportsRatingPrediction
from kithrec.models.user_batch import UserBatch, UserProfile
from kithrec.options import Options

USER_SAMPLE_SIZE = 2000
#: A user's intercept is shrunk toward the global one with the weight of this many ratings.
PRIOR_RATING_COUNT = 3


class RatingVectorModel[OptionsT: Options](VectorModel[OptionsT], SupportsRatingPrediction):
    """Folds in a new user by Bayesian regression on their ratings, with a prior from friends."""

    needs_ratings = True

    @property
    @abstractmethod
    def score_range(self) -> float:
        """The approximate score difference between the lowest and the highest rating."""

    def fold_in(self, user_batch: UserBatch) -> Array:
        users, items = self.state["users"], self.state["items"]
        raters = np.flatnonzero(self.data.rated.lengths)
        sample = users[raters[:: 1 + len(raters) // USER_SAMPLE_SIZE]].astype(np.float64)
        mean_vector, covariance = sample.mean(axis=0), np.atleast_2d(np.cov(sample.T, bias=True))
        mean_rating = self.data.rated.values[:: 1 + self.data.row_count // 100_000].mean()
        # The standard deviation of a rating about its prediction is about 1/5 of the scale.
        noise_variance = (self.score_range / 5) ** 2
        vectors = np.empty((len(user_batch), self.width), np.float32)
        for index, profile in enumerate(user_batch):
            prior = mean_vector
            if self.uses_links and len(profile.friends):
                friend_vectors = users[profile.friends]
                prior = (friend_vectors.sum(axis=0) + mean_vector) / (len(friend_vectors) + 1)
            is_rated = ~np.isnan(profile.ratings)
            rated_vectors = items[profile.items[is_rated]].astype(np.float64)
            residuals = self.score_range * (profile.ratings[is_rated] - mean_rating)
            residuals -= rated_vectors @ prior - items[self.data.placeholder_item] @ prior
            gram = rated_vectors.T @ rated_vectors
            system = covariance @ gram + noise_variance * np.eye(self.width)
            vectors[index] = prior + np.linalg.solve(
                system, covariance @ (rated_vectors.T @ residuals)
            )
        return vectors

    def predict_ratings(self, user_batch: UserBatch, items: Array) -> Array:
        """Map scores to ratings linearly, with an intercept fitted to each user's ratings.

        The intercept is needed because these models learn only each user's ranking.
        """
        item_vectors, rows = self.state["items"], user_batch.tastes
        vectors, is_rated = self.get_user_vectors(user_batch), ~np.isnan(user_batch.ratings)
        history_scores = np.einsum(
            "ij,ij->i", vectors[rows.row_indices], item_vectors[rows.columns]
        )
        slope, mean_residual = self._calibration
        residual_sums = rows.sum_rows(np.nan_to_num(user_batch.ratings - slope * history_scores))
        intercepts = (residual_sums + PRIOR_RATING_COUNT * mean_residual) / (
            rows.sum_rows(is_rated) + PRIOR_RATING_COUNT
        )
        predicted: Array = slope * vectors @ item_vectors[items].T + intercepts[:, None]
        return predicted

    @cached_property
    def _calibration(self) -> tuple[float, float]:
        """The within-user regression slope of rating on score, and the mean residual."""
        rated = self.data.rated.take(
            np.arange(0, self.data.user_count, 1 + self.data.user_count // USER_SAMPLE_SIZE)
        )
        users = self.state["users"][:: 1 + self.data.user_count // USER_SAMPLE_SIZE][
            rated.row_indices
        ]
        scores = np.einsum("ij,ij->i", users, self.state["items"][rated.columns])
        centred = (
            scores - (rated.sum_rows(scores) / np.maximum(rated.lengths, 1))[rated.row_indices]
        )
        slope = max(float(centred @ rated.values / (centred @ centred + 1e-9)), 1e-3)
        return slope, float((rated.values - slope * scores).sum() / max(1, len(scores)))

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        item_vectors = self.state["items"]
        vector = self.get_user_vectors(UserBatch.from_profiles([profile]))[0]
        stride = 1 + self.data.user_count // USER_SAMPLE_SIZE
        mean_vector = self.state["users"][::stride].mean(axis=0)
        global_scores = (item_vectors[items] - item_vectors[-1]) @ mean_vector
        personal_scores = item_vectors[items] @ (vector - mean_vector)
        similarity_reasons = reasons.explain_by_similarity(self.data, profile, items, item_vectors)
        return [
            (personal_scores[index] > max(global_scores[index], 0) and similarity_reasons[index])
            or (global_scores[index] > 0 and reasons.explain_by_popularity(self.data, item))
            or reasons.NO_STRONG_REASON
            for index, item in enumerate(items)
        ]
