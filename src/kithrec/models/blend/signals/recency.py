"""The chronological order of each user's interactions."""

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.models.user_batch import UserBatch


def compute_recency_ranks(user_batch: UserBatch) -> Array:
    """Return for each interaction the number of later interactions of the same user.

    Interactions with equal timestamps get their mean rank. The result is cached in `user_batch`.
    """
    if "steps back" not in user_batch.cache:
        user_batch.cache["steps back"] = _compute_recency_ranks(user_batch)
    ranks: Array = user_batch.cache["steps back"]
    return ranks


def _compute_recency_ranks(user_batch: UserBatch) -> Array:
    # An undated row counts as the oldest.
    recency = -np.fmax(user_batch.interaction_columns.times, -1e300)
    if len(user_batch) == 1:
        sorted_keys = np.sort(recency)
        bound_sums = sorted_keys.searchsorted(recency) + sorted_keys.searchsorted(recency, "right")
        return ((bound_sums - 1) / 2).astype(np.float32)
    owners = user_batch.tastes.row_indices
    keys = owners.astype(np.int64) << 32 | np.unique(recency, return_inverse=True)[1]
    sorted_keys = np.sort(keys)
    bound_sums = sorted_keys.searchsorted(keys) + sorted_keys.searchsorted(keys, "right")
    ranks: Array = (bound_sums - 1) / 2 - user_batch.tastes.starts[owners]
    return ranks.astype(np.float32)
