"""Retrieval of the items liked by the users whom a user follows."""

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.compute.topk import argsort_top_k
from kithrec.data.dataset import Dataset
from kithrec.models.reasons import MIN_SUPPORT
from kithrec.models.user_batch import UserBatch

#: The maximum number of the friends' most liked items that are scored.
MAX_CANDIDATES = 2000
PRIVACY_NOTE = (
    f" Likes are private, so they must follow {2 * MIN_SUPPORT} people with a history, and "
    f"{MIN_SUPPORT} of those must like an item. Fitting with `public_likes=True` lifts that rule."
)


def retrieve_liked_items(data: Dataset, friends: UserBatch, allowed: Array) -> Array:
    """Return the `allowed` items most liked by `friends`, in ascending index order.

    Unless likes are public, minimum counts prevent the result from revealing one friend's likes.
    """
    is_private = not data.reading.public_likes
    if is_private and np.count_nonzero(friends.tastes.lengths) < 2 * MIN_SUPPORT:
        return np.empty(0, np.int32)
    items, counts = np.unique(
        friends.tastes.columns[friends.interaction_columns.liked], return_counts=True
    )
    is_eligible = allowed[items] & (counts >= (MIN_SUPPORT if is_private else 1))
    top_items: Array = items[is_eligible][argsort_top_k(counts[is_eligible], MAX_CANDIDATES)]
    return np.sort(top_items)
