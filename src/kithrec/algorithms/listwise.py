"""Listwise training of a ranking network, with a sampled softmax cross-entropy loss."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kithrec.algorithms.mlp import (
    HIDDEN_UNITS,
    add_scores,
    count_parameters,
    predict_scores,
    split_network,
)
from kithrec.compute.adam import Adam
from kithrec.compute.blocks import Workers, split_into_blocks
from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
from kithrec.compute.products import add_product
from kithrec.compute.simd import (
    LANES,
    add_lanes,
    allocate_padded,
    fma,
    is_positive,
    load,
    load_bytes,
    load_wide,
    max_lanes,
    min_lanes,
    multiply_lanes,
    splat_wide,
    store,
    store_bytes,
)

#: A ranker averages this many networks. Each is validated on lists held out from its training.
ENSEMBLE_SIZE = 2
BATCH_SIZE = 24
MIN_EPOCHS = 4
#: A small training set gets more epochs, to reach `MIN_STEPS`, but at most `MAX_EPOCHS`.
MIN_STEPS, MAX_EPOCHS = 500, 30
LEARNING_RATE = 0.01
WEIGHT_DECAY = 1e-3
#: The logit offset that marks a padding entry.
PADDING = -1e4
#: The approximate limit on the lists held out from each network, which never exceed
#: 1 / `ENSEMBLE_SIZE` of all lists.
MAX_VALIDATION_LISTS = 1000
_DISCOUNTS = 1 / np.log2(np.arange(2, 12))


class Quantiser(NamedTuple):
    """Stores each feature as one byte instead of four: feature = low + step * byte."""

    low: Array
    step: Array

    @staticmethod
    def from_sample(sample: Array) -> Quantiser:
        """Fit the range to `sample`, with a margin for later rows that fall slightly outside it."""
        low, high = sample.min(axis=0, initial=np.inf), sample.max(axis=0, initial=-np.inf)
        low, high = np.where(np.isfinite(low), low, 0), np.where(np.isfinite(high), high, 0)
        margin = np.where(high > low, 0.1 * (high - low), 8)
        step = (high - low + 2 * margin) / 255
        # Keep 0 exactly representable, since it means that a signal has no value.
        low = np.round((low - margin) / step) * step
        return Quantiser(low.astype(np.float32), step.astype(np.float32))

    def quantise(self, features: Array) -> Array:
        out = np.empty(features.shape, np.uint8)
        width = len(self.low)
        _quantise_features(
            features.reshape(-1, width), self.low, 1 / self.step, out.reshape(-1, width)
        )
        return out

    def dequantise(self, packed: Array) -> Array:
        features: Array = packed * self.step + self.low
        return features


@kernel
def _quantise_features(features: Array, low: Array, inverse_step: Array, out: Array) -> None:
    for row in range(len(features)):
        for k in range(0, len(low), LANES):
            offset = row * len(low) + k
            levels = fma(fma(-1, load(low, k), load(features, offset)), load(inverse_step, k), 0.5)
            store_bytes(out, offset, min_lanes(max_lanes(levels, 0), 255))


class TrainingLists(NamedTuple):
    """Training lists of candidates with their relevance targets."""

    #: Lists by entries by features, quantised.
    features: Array
    #: Logit offsets: the log of the number of items that each entry represents, or `PADDING`.
    offsets: Array
    #: The target weight of each entry.
    targets: Array
    #: The target weight of the outside option, whose score is 0. Negative if the list has none.
    outside_weights: Array
    #: This many leading entries are in every softmax. Each later entry is only in its own.
    shared_count: int

    @staticmethod
    def allocate(list_count: int, length: int, width: int, shared_count: int) -> TrainingLists:
        """Return zeroed lists, whose memory pages are allocated only when they are written."""
        offsets, targets = np.zeros((2, list_count, length), np.float32)
        features = np.zeros((list_count, length, width), np.uint8)
        return TrainingLists(
            features, offsets, targets, np.zeros(list_count, np.float32), shared_count
        )


@dataclass(frozen=True)
class ListwiseTrainer:
    examples: TrainingLists
    quantiser: Quantiser
    #: Indices of the lists in `examples` to train and validate on.
    lists: Array

    def train(self, linear_model: Array, seed: list[int], workers: Workers) -> Array:
        """Train the ensemble, and return networks that take unstandardised features.

        Each network starts from `linear_model`. A feature that is constant in the training lists
        keeps its weight from there.
        """
        tasks = [
            (
                np.setdiff1d(self.lists, self._select_validation_lists(index)),
                np.random.default_rng([*seed, index]),
            )
            for index in range(ENSEMBLE_SIZE)
        ]
        return np.array(
            workers.map_blocks(lambda task: self._train_network(linear_model, *task), tasks)
        )

    def compute_validation_gains(self, networks: Array) -> Array:
        """Return the DCG@10 of each validation list, under the network that held it out."""
        examples, gains = self.examples, []
        for index, network in enumerate(networks):
            validation_lists = self._select_validation_lists(index)
            for block in split_into_blocks(len(validation_lists), 64):
                lists = validation_lists[block]
                scores = predict_scores(
                    network, self.quantiser.dequantise(examples.features[lists])
                )
                # Exclude padding, and sampled entries, which represent many items each.
                scores[examples.offsets[lists] != 0] = -np.inf
                top_entries = np.argsort(-scores, axis=1)[:, : len(_DISCOUNTS)]
                relevances = examples.targets[lists[:, None], top_entries] * (
                    examples.offsets[lists[:, None], top_entries] == 0
                )
                gains.append(relevances @ _DISCOUNTS[: top_entries.shape[1]])
        return np.concatenate(gains)

    def _select_validation_lists(self, network_index: int) -> Array:
        return self.lists[
            network_index :: max(ENSEMBLE_SIZE, len(self.lists) // MAX_VALIDATION_LISTS)
        ]

    def _train_network(self, linear_model: Array, lists: Array, rng: np.random.Generator) -> Array:
        examples, (low, step) = self.examples, self.quantiser
        _, length, width = examples.features.shape
        sampled_lists = lists[:: 1 + len(lists) // 200]
        sample = self.quantiser.dequantise(
            examples.features[sampled_lists][examples.offsets[sampled_lists] != PADDING]
        )
        mean = sample.mean(axis=0, dtype=np.float64)
        deviation = sample.std(axis=0, dtype=np.float64)
        is_variable = deviation > 1e-3
        scale = (is_variable / np.maximum(deviation, 0.05)).astype(np.float32)
        # Maps a quantised byte directly to a standardised feature.
        standardiser = Quantiser(((low - mean) * scale).astype(np.float32), step * scale)
        network = allocate_padded(1, count_parameters(width))[0]
        initial_parts = split_network(linear_model, width)
        parts = split_network(network, width)
        parts.inputs[:] = rng.normal(0, max(1, int(is_variable.sum())) ** -0.5, parts.inputs.shape)
        parts.outputs[:] = rng.normal(0, 0.05, HIDDEN_UNITS)
        parts.linear[is_variable] = 0.5 * initial_parts.linear[is_variable] / scale[is_variable]
        if (outside_weight := examples.outside_weights[lists].sum()) > 0:
            parts.constant[:] = np.log(
                examples.targets[lists].sum() / outside_weight / length + 1e-9
            )
        optimiser, decay_slice = Adam(network), slice(width * HIDDEN_UNITS + 2 * HIDDEN_UNITS)
        gradient = allocate_padded(1, len(network))[0]
        scratch = (
            allocate_padded(length, width),
            allocate_padded(length, HIDDEN_UNITS),
            *np.empty((2, length), np.float32),
        )
        batch_count = -(-len(lists) // BATCH_SIZE)
        epochs = int(np.clip(MIN_STEPS // batch_count, MIN_EPOCHS, MAX_EPOCHS))
        for epoch in range(epochs):
            order = rng.permutation(lists)
            for batch_index in range(batch_count):
                start = batch_index * len(lists) // batch_count
                batch = order[start : (batch_index + 1) * len(lists) // batch_count]
                np.multiply(network, np.float32(WEIGHT_DECAY * len(batch)), out=gradient)
                gradient[decay_slice.stop :] = 0
                add_gradient(network, examples, standardiser, batch, gradient, *scratch)
                progress = (epoch * batch_count + batch_index) / (epochs * batch_count)
                optimiser.step(gradient, LEARNING_RATE * (1 - progress))
        parts.inputs[:] *= scale[:, None]
        parts.biases[:] -= mean @ parts.inputs
        parts.linear[:] = np.where(is_variable, parts.linear * scale, initial_parts.linear)
        parts.constant[:] -= mean @ parts.linear
        return to_readonly(network)


@kernel
def add_gradient(
    network: Array,
    examples: TrainingLists,
    quantiser: Quantiser,
    lists: Array,
    gradient: Array,
    features: Array,
    hidden: Array,
    scores: Array,
    targets: Array,
) -> float:
    """Return the summed loss of `lists`, and add its gradient to `gradient`.

    `features`, `hidden`, `scores` and `targets` are scratch buffers for one list.
    """
    loss, (length, width) = 0.0, features.shape
    bias_offset = width * HIDDEN_UNITS
    output_offset, linear_offset = bias_offset + HIDDEN_UNITS, bias_offset + 2 * HIDDEN_UNITS
    for list_index in lists:
        packed, offsets = examples.features[list_index], examples.offsets[list_index]
        row_count = shared_count = 0
        for entry in range(length):
            if offsets[entry] != PADDING:
                for k in range(0, width, LANES):
                    step, low = load(quantiser.step, k), load(quantiser.low, k)
                    unpacked = fma(load_bytes(packed, entry * width + k), step, low)
                    store(features, row_count * width + k, unpacked)
                scores[row_count] = offsets[entry]
                targets[row_count] = examples.targets[list_index, entry]
                row_count += 1
                shared_count += entry < examples.shared_count
        add_scores(network, features[:row_count], hidden, np.float32(1), scores)
        loss += _compute_softmax_loss(
            scores[:row_count], targets, examples.outside_weights[list_index], shared_count
        )
        # `scores` now holds the gradient with respect to each score.
        for row in range(row_count):
            gradient[linear_offset + width] += scores[row]
        for k in range(0, width, LANES):
            sums = load(gradient, linear_offset + k)
            for row in range(row_count):
                sums = fma(scores[row], load(features, row * width + k), sums)
            store(gradient, linear_offset + k, sums)
        output_weights = load_wide(network, output_offset)
        output_gradient = splat_wide(0)
        bias_gradient = splat_wide(0)
        for row in range(row_count):
            activations = load_wide(hidden, row * HIDDEN_UNITS)
            output_gradient = fma(scores[row], activations, output_gradient)
            # Overwrite `hidden` with the gradient with respect to the pre-activations.
            hidden_gradient = multiply_lanes(
                multiply_lanes(scores[row], output_weights), is_positive(activations)
            )
            store(hidden, row * HIDDEN_UNITS, hidden_gradient)
            bias_gradient = add_lanes(bias_gradient, hidden_gradient)
        store(
            gradient, output_offset, add_lanes(load_wide(gradient, output_offset), output_gradient)
        )
        store(gradient, bias_offset, add_lanes(load_wide(gradient, bias_offset), bias_gradient))
        add_product(
            features, np.int64(1), width, width, row_count, hidden, gradient, np.int64(HIDDEN_UNITS)
        )
    return loss


@inner_kernel
def _compute_softmax_loss(
    scores: Array, targets: Array, outside_weight: Any, shared_count: int
) -> Any:
    """Return one list's loss, and overwrite `scores` with its gradient."""
    max_score = np.float32(-np.inf if outside_weight < 0 else 0)
    for score in scores:
        max_score = max(max_score, score)
    loss, normaliser, target_sum = 0.0, np.float32(1e-20), np.float32(0)
    if outside_weight >= 0:
        loss, target_sum = outside_weight * max_score, outside_weight
        normaliser += np.exp(-max_score)
    for row in range(len(scores)):
        loss -= targets[row] * (scores[row] - max_score)
        scores[row] = np.exp(max(scores[row] - max_score, np.float32(-30)))
    for row in range(shared_count):
        normaliser += scores[row]
        target_sum += targets[row]
    loss += target_sum * np.log(normaliser)
    gradient_scale = target_sum / normaliser
    for row in range(shared_count, len(scores)):
        entry_normaliser = normaliser + scores[row]
        loss += targets[row] * np.log(entry_normaliser)
        gradient_scale += targets[row] / entry_normaliser
        scores[row] = targets[row] * (scores[row] / entry_normaliser - 1)
    for row in range(shared_count):
        scores[row] = scores[row] * gradient_scale - targets[row]
    return loss
