"""Rating prediction for `blend`, by variational matrix factorisation.

Which items a user has seen is predictive of their ratings, so the ALS vectors serve as side
information.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kithrec.algorithms.variational_mf import (
    OFFSET_COLUMN,
    VECTOR_WIDTH,
    Factorisation,
    FactorPosterior,
    predict_rating_matrix,
)
from kithrec.compute.blocks import Workers
from kithrec.compute.kernel import Array
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.blend.signal import FitContext, Queries
from kithrec.models.blend.signals.collaborative.signal import Collaborative
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.reasons import normalise_vectors
from kithrec.models.user_batch import UserBatch

SWEEPS, UPDATE_SWEEPS = 8, 3
#: The maximum number of categories, largest first, that become side features.
MAX_CATEGORIES = 48
#: These scale the side features to about the same standard deviation.
VECTOR_SCALE, COUNT_SCALE = 2, 0.3
INITIAL_SCALE = 0.3


@dataclass
class RatingPredictor:
    collaborative: Collaborative
    state: State

    def layout(self) -> Layout:
        data, factors = self.collaborative.data, self.collaborative.options.factors
        return {
            "users": Floats((data.user_count, VECTOR_WIDTH)),
            "items": Floats((data.item_slots, VECTOR_WIDTH)),
            "item_variances": Floats((data.item_slots, VECTOR_WIDTH)),
            "user_weights": Floats((factors + 2, VECTOR_WIDTH)),
            "user_precision": Floats((VECTOR_WIDTH, VECTOR_WIDTH)),
            "mean": Floats((1,)),
            "spread": Floats((1,)),
            "noise": Floats((1,)),
        }

    def fit(self, fitting: FitContext, previous: RatingPredictor | None) -> State:
        if previous is None or fitting.maps is None:
            return self._fit_factorisation(fitting.workers, None)
        if fitting.update is None:
            return self._fit_factorisation(
                fitting.workers, fitting.maps.users.remap_array(previous.state["users"])
            )
        return self._update_partially(previous.state, fitting.update)

    def _fit_factorisation(self, workers: Workers, initial_users: Array | None) -> State:
        """Fit the factorisation, with a warm start from `initial_users` if it is not None."""
        data, vectors = self.collaborative.data, self.collaborative.state["node_vectors"]
        rated = data.rated
        mean, deviation = rated.values.mean(), np.maximum(rated.values.std(), np.float32(0.01))
        user_features = _build_user_features(vectors[: data.user_count], rated.lengths)
        item_features = self._build_item_features()
        users = np.zeros((data.user_count, VECTOR_WIDTH), np.float32)
        items = np.zeros((data.item_slots, VECTOR_WIDTH), np.float32)
        # The last ALS dimensions have the most variance, and initialise better than random values.
        leading_features = user_features[:, 1:][:, -OFFSET_COLUMN:]
        users[:, : leading_features.shape[1]] = INITIAL_SCALE * leading_features
        if initial_users is not None:
            np.copyto(users, initial_users, where=initial_users.any(axis=1, keepdims=True))
        factorisation = Factorisation(
            FactorPosterior.from_means(users, user_features.shape[1]),
            FactorPosterior.from_means(items, item_features.shape[1]),
        )
        factorisation.fit(
            rated.replace_values((rated.values - mean) / deviation),
            user_features,
            item_features,
            SWEEPS if initial_users is None else UPDATE_SWEEPS,
            workers,
        )
        return {
            "users": users,
            "items": items,
            "item_variances": factorisation.items.variances,
            "user_weights": factorisation.users.weights,
            "user_precision": factorisation.users.precision,
            "mean": [mean],
            "spread": [deviation],
            "noise": [factorisation.noise],
        }

    def _update_partially(self, previous: State, update: PartialUpdate) -> State:
        data, users = self.collaborative.data, update.maps.users.remap_array(previous["users"])
        items = {
            name: update.remap_item_rows(previous[name]) for name in ("items", "item_variances")
        }
        predictor = RatingPredictor(self.collaborative, previous | items | {"users": users})
        changed_users = np.union1d(update.users, np.flatnonzero(update.maps.users.is_new))
        user_batch = replace(
            UserBatch.from_users(data, changed_users), fresh=np.ones(len(changed_users), bool)
        )
        users[changed_users] = predictor._compute_user_vectors(user_batch)
        return predictor.state

    def predict_ratings(self, user_batch: UserBatch, items: Array) -> Array:
        state = self.state
        if "rating vectors" not in user_batch.cache:
            user_batch.cache["rating vectors"] = self._compute_user_vectors(user_batch)
        predicted: Array = state["mean"] + state["spread"] * predict_rating_matrix(
            user_batch.cache["rating vectors"], state["items"][items]
        )
        return predicted

    def _compute_user_vectors(self, user_batch: UserBatch) -> Array:
        state = self.state
        users: Array = state["users"][user_batch.indices]
        if user_batch.fresh.any():
            ratings = user_batch.tastes.replace_values(
                (user_batch.ratings - state["mean"]) / state["spread"]
            )
            ratings = ratings.filter_entries(~np.isnan(ratings.values))
            vectors = self.collaborative.get_query_vectors(Queries.from_batch(user_batch))
            features = _build_user_features(vectors, ratings.lengths)
            fresh = np.flatnonzero(user_batch.fresh)
            users[fresh] = self._factorisation.fold_in(ratings.take(fresh), features[fresh])
        return users

    def _build_item_features(self) -> Array:
        data = self.collaborative.data
        categories, log_counts = data.catalogue.categories, np.log1p(data.item_counts)
        counts = np.column_stack([log_counts, log_counts**2])
        top_categories = np.argsort(-np.bincount(categories.columns), kind="stable")[
            :MAX_CATEGORIES
        ]
        features = [
            (counts - counts.mean(axis=0)) / (counts.std(axis=0) + 1e-9),
            categories.to_dense(np.sort(top_categories)),
            VECTOR_SCALE * normalise_vectors(self.collaborative.state["item_vectors"]),
        ]
        return np.hstack(features, dtype=np.float32)

    @cached_property
    def _factorisation(self) -> Factorisation:
        state = self.state
        users = FactorPosterior(
            state["users"], state["users"], state["user_weights"], state["user_precision"]
        )
        items = users._replace(means=state["items"], variances=state["item_variances"])
        return Factorisation(users, items, float(state["noise"][0]))


def _build_user_features(vectors: Array, counts: Array) -> Array:
    return np.hstack(
        [COUNT_SCALE * np.log1p(counts)[:, None], VECTOR_SCALE * normalise_vectors(vectors)],
        dtype=np.float32,
    )
