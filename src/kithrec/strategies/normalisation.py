"""Conversion from a model's score kind to the normalisation that a strategy requires."""

from typing import Literal

import numpy as np

from kithrec.compute.kernel import Array, to_readonly
from kithrec.compute.topk import compute_ranks
from kithrec.models.base import ScoreKind

#: "unit" is min-max scaling of the whole matrix; "own-unit" is min-max scaling of each row.
ScoreNormalisation = Literal["probability", "unit", "own-unit", "rank"]
#: Real-valued scores become probabilities by a softmax over logits that span this range.
SOFTMAX_LOGIT_RANGE = 6
MIN_PROBABILITY = np.float32(1e-30)


def normalise_scores(
    scores: Array, seen: Array, kind: ScoreKind, normalisation: ScoreNormalisation
) -> Array:
    """Convert `scores` (members by items) of the given `kind` to `normalisation`.

    Cells where `seen` is true are excluded from the scaling and receive the worst value.
    """
    if normalisation == "rank":
        return to_readonly(compute_ranks(np.where(seen, -np.inf, scores)))
    if normalisation != "probability":
        return to_readonly(
            _scale_min_max(scores, seen, None if normalisation == "unit" else 1), np.float32
        )
    if kind == "real":
        scores = np.exp(SOFTMAX_LOGIT_RANGE * (_scale_min_max(scores, seen, 1) - 1))
        scores /= scores.sum(axis=1, keepdims=True)
    probabilities = np.maximum(scores, MIN_PROBABILITY)
    probabilities[seen] = MIN_PROBABILITY
    return to_readonly(probabilities, np.float32)


def compute_relative_scores(probabilities: Array, seen: Array) -> Array:
    """Divide each member's `probabilities` by their maximum, and set `seen` cells to 0.

    The result is in [0, 1], so that all members have the same scale.
    """
    relative_scores: Array = probabilities / probabilities.max(axis=1, keepdims=True)
    relative_scores[seen] = 0
    return relative_scores


def _scale_min_max(scores: Array, seen: Array, axis: int | None) -> Array:
    """Scale the unseen `scores` to [0, 1] along `axis`. Constant scores become 1, seen ones 0."""
    scaled, seen_indices = np.array(scores, order="C"), np.flatnonzero(seen)
    scaled.put(seen_indices, np.inf)
    low = scaled.min(axis, keepdims=True)
    scaled.put(seen_indices, -np.inf)
    high = scaled.max(axis, keepdims=True)
    is_constant = high <= low
    scaled -= np.where(is_constant, 0, low)
    scaled /= np.where(is_constant, 1, high - low)
    scaled[np.broadcast_to(is_constant[:, 0], len(scaled))] = 1
    scaled.put(seen_indices, 0)
    return scaled
