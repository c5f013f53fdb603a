"""Training each ranker, with a linear fallback where it does not improve on held-out lists."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from kithrec.algorithms.listwise import ENSEMBLE_SIZE, ListwiseTrainer
from kithrec.algorithms.mlp import build_linear_network, split_network
from kithrec.compute.blocks import Workers
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.models.blend.scorer import Ranker, Signals
from kithrec.models.blend.signals.content import PREDICTED_FEATURES
from kithrec.models.blend.training.examples import ListBuffer
from kithrec.models.blend.training.folds import NEW_ITEM_FRACTION, WINDOW
from kithrec.models.layout import State

MIN_LISTS = 60
#: The candidate weights of popularity in newcomers' scores. Unless links give a significant gain,
#: the weight is at least `CONSERVATIVE_WEIGHT`.
POPULARITY_WEIGHTS, CONSERVATIVE_WEIGHT = (0, 0.3, 0.6, 1), 0.6
#: A new item gains interactions only if it is shown, so its odds are multiplied by this factor.
EXPLORATION_FACTOR = 1.5
#: With too little data to train the ranker for new items, they compete in the other rankers. The
#: content regression is then unreliable, so the weights of its predictions get this factor.
UNTRAINED_PREDICTION_FACTOR = 0.15


class Outcome(IntEnum):
    LEARNED = 0
    INSUFFICIENT_DATA = 1
    #: The linear fallback was better on held-out lists.
    NO_IMPROVEMENT = 2


class Validation(NamedTuple):
    """Hit rates at 10 on the validation lists of users with a history."""

    #: 0 if there was too little data to measure anything.
    list_count: float = 0
    hit_rate: float = 0
    #: For the same candidates in order of popularity.
    popularity_hit_rate: float = 0


def estimate_new_item_factor(data: Dataset) -> float:
    """Return the factor, at most 1, that calibrates the learned odds of the items without rows.

    The ranker learns from a random `NEW_ITEM_FRACTION` of the items, popular ones included. Where
    many real items have no rows, most of them are obscure and not new, and those odds are far too
    high. Their total is capped at the fraction of likes that goes to items with no earlier row.
    """
    known_count = np.count_nonzero(data.item_counts)
    new_count = len(data.items) - known_count
    if new_count == 0:
        return 1
    predicted_fraction = (
        NEW_ITEM_FRACTION * new_count / (new_count + NEW_ITEM_FRACTION * known_count)
    )
    # The Good-Turing estimate: the fraction of likes that are their item's only row.
    observed_fraction = (data.like_counts[data.item_counts == 1].sum() + 1) / (data.liked.sum() + 1)
    if len(data.events.times):
        items, weights, ages = data.activity
        is_recent, is_known = ages < WINDOW, np.zeros(data.item_slots, bool)
        is_known[items[~is_recent]] = True
        recent_weights = weights[is_recent]
        recent_fraction = recent_weights[~is_known[items[is_recent]]].sum() / (
            recent_weights.sum() + 1
        )
        observed_fraction = max(observed_fraction, recent_fraction)
    return float(min(1, observed_fraction / predicted_fraction))


@dataclass(frozen=True)
class RankerTraining:
    signals: Signals
    #: From `estimate_new_item_factor`.
    new_item_factor: float
    seed: int
    workers: Workers

    def train_rankers(self, buffers: list[ListBuffer]) -> State:
        """Return the networks of all rankers, the `Outcome` of each, and the `Validation`."""
        networks = np.array(
            [[self._build_fallback_network(ranker)] * ENSEMBLE_SIZE for ranker in Ranker]
        )
        outcomes = np.full(len(Ranker), Outcome.INSUFFICIENT_DATA)
        validation = Validation()
        jobs = [
            (buffer, Ranker(ranker)) for buffer in buffers for ranker in np.unique(buffer.rankers)
        ]
        for buffer, ranker in self.workers.track_progress(jobs, "Training the ranker", len(jobs)):
            assert buffer.examples is not None
            assert buffer.quantiser is not None
            list_indices = np.flatnonzero(buffer.rankers == ranker)
            if buffer.examples.targets[list_indices].any(axis=1).sum() >= MIN_LISTS:
                trainer = ListwiseTrainer(buffer.examples, buffer.quantiser, list_indices)
                trained_networks = self._train_ranker(trainer, ranker, networks[ranker])
                outcomes[ranker] = (
                    Outcome.NO_IMPROVEMENT if trained_networks is None else Outcome.LEARNED
                )
                if trained_networks is not None:
                    networks[ranker] = trained_networks
                if ranker == Ranker.WITH_HISTORY:
                    validation = self._measure_hit_rates(trainer, networks[ranker])
        if outcomes[Ranker.NEWCOMER] == Outcome.NO_IMPROVEMENT:
            networks[Ranker.NEWCOMER] = networks[Ranker.COLD_START]
        if outcomes[Ranker.NEW_ITEM] != Outcome.LEARNED:
            # A zero network makes new items use the same ranker as other items.
            networks[Ranker.NEW_ITEM] = 0
        return {"networks": networks, "outcomes": outcomes, "validation": validation}

    def _measure_hit_rates(self, trainer: ListwiseTrainer, networks: Array) -> Validation:
        gains, popularity_gains = (
            trainer.compute_validation_gains(ensemble)
            for ensemble in (networks, self._mix_with_popularity(networks, 1))
        )
        return Validation(len(gains), (gains > 0).mean(), (popularity_gains > 0).mean())

    def _train_ranker(
        self, trainer: ListwiseTrainer, ranker: Ranker, fallback: Array
    ) -> Array | None:
        if ranker == Ranker.COLD_START and not self.signals.is_timed:
            # With no information about the user, only a trend can improve on popularity.
            return None
        trained_networks = trainer.train(fallback[0], [self.seed, ranker], self.workers)
        if ranker == Ranker.NEW_ITEM:
            offset = np.log(EXPLORATION_FACTOR * self.new_item_factor)
            for network in trained_networks:
                split_network(network, self.signals.width).constant[:] += offset
        if ranker >= Ranker.REPEAT:
            return trained_networks
        if ranker == Ranker.NEWCOMER:
            popularity_weight = self._select_popularity_weight(trainer, trained_networks)
            return (
                self._mix_with_popularity(trained_networks, popularity_weight)
                if popularity_weight < 1
                else None
            )
        return (
            trained_networks
            if trainer.compute_validation_gains(trained_networks).sum()
            >= trainer.compute_validation_gains(fallback).sum()
            else None
        )

    def _build_fallback_network(self, ranker: Ranker) -> Array:
        signals, data = self.signals, self.signals.collaborative.data
        if ranker in (Ranker.WITH_HISTORY, Ranker.NEWCOMER, Ranker.GROUP, Ranker.NEW_ITEM):
            feature_weights = {feature.name: feature.weight for feature in signals.features}
            if ranker != Ranker.NEW_ITEM:
                for feature in PREDICTED_FEATURES:
                    feature_weights[feature.name] = UNTRAINED_PREDICTION_FACTOR * feature.weight
            return build_linear_network(self._build_weight_vector(feature_weights))
        if ranker == Ranker.COLD_START:
            return build_linear_network(self._build_weight_vector({"log likes": 1}))
        # A seen item votes for itself through every neighbour, so the collaborative features do not
        # predict repeats. The fallback uses popularity and the user's own count for the item.
        top_like_counts = np.sort(data.like_counts)[-signals.collaborative.options.candidates :]
        weights = self._build_weight_vector(
            {"log likes": 1, "share of own events": 0.7, "own taste": 2}
        )
        preference_offset = 2 * ("own taste" in signals.names)
        return build_linear_network(
            weights, -np.log((top_like_counts + 0.5).sum()) - preference_offset
        )

    def _build_weight_vector(self, feature_weights: dict[str, float]) -> Array:
        weights = np.zeros(self.signals.width, np.float32)
        weights[: len(self.signals.names)] = [
            feature_weights.get(name, 0) for name in self.signals.names
        ]
        return weights

    def _mix_with_popularity(self, networks: Array, popularity_weight: float) -> Array:
        """Return `networks` interpolated with log popularity, which gets `popularity_weight`."""
        mixed_networks = networks.copy()
        for network in mixed_networks:
            views = split_network(network, self.signals.width)
            views.outputs[:] *= 1 - popularity_weight
            views.linear[:] = (1 - popularity_weight) * views.linear + self._build_weight_vector(
                {"log likes": popularity_weight}
            )
        return mixed_networks

    def _select_popularity_weight(self, trainer: ListwiseTrainer, networks: Array) -> float:
        gains = {
            weight: trainer.compute_validation_gains(self._mix_with_popularity(networks, weight))
            for weight in POPULARITY_WEIGHTS
        }
        best_weight = max(gains, key=lambda weight: gains[weight].sum())
        gain_differences = gains[best_weight] - gains[1]
        is_significant = gain_differences.mean() > gain_differences.std() / np.sqrt(
            len(gain_differences)
        )
        return best_weight if is_significant else max(best_weight, CONSERVATIVE_WEIGHT)
