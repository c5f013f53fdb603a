"""Estimation of the preference weights of weak event kinds, such as views, relative to a like."""

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.history import History
from kithrec.io.kinds import Meaning

#: The sample sizes: rows per kind, and users per item.
MAX_SAMPLED_ROWS, MAX_USERS_PER_ITEM = 5000, 300
#: The standard deviation of the prior around a kind's default weight.
PRIOR_STD = 0.3
MIN_WEIGHT = 0.02
WEAK_MEANINGS = (Meaning.SEEN, Meaning.INTEREST)


def measure_weights(history: History, item_count: int) -> Array:
    """Return the preference weight of each event kind, where a like has 1.

    A kind's lift is the mean cosine similarity between a row's item and an item that the same user
    likes, minus that of random pairs. Its weight is its lift divided by the lift of likes, shrunk
    towards the default weight.
    """
    weights, rng = history.kind_table.weights.copy(), np.random.default_rng(0)
    is_weak = np.isin(history.kind_table.meanings, WEAK_MEANINGS)
    if not is_weak[history.kinds].any():
        return weights
    likes, owners = history.rows.filter_entries(history.liked), history.rows.row_indices
    item_users = likes.transpose(item_count).sample_per_row(MAX_USERS_PER_ITEM, 0)

    def measure_lift(mask: Array) -> tuple[float, float]:
        """Return the mean lift of the rows in `mask`, and the variance of that mean."""
        rows = rng.permutation(np.flatnonzero(mask & (likes.lengths[owners] > 1)))[
            :MAX_SAMPLED_ROWS
        ]
        users, items = owners[rows], history.rows.columns[rows]
        liked_items = likes.columns[likes.starts[users] + rng.integers(likes.lengths[users])]
        users, items, liked_items = (
            part[liked_items != items] for part in (users, items, liked_items)
        )
        if len(items) < 2:
            return 0, np.inf
        lifts = _compute_cosines(item_users, items, liked_items, users) - _compute_cosines(
            item_users, items, rng.permutation(liked_items), users
        )
        return float(lifts.mean()), float(lifts.var() / len(lifts))

    like_lift, like_variance = measure_lift(history.liked)
    for kind in np.flatnonzero(is_weak) if like_lift > 3 * like_variance**0.5 else ():
        kind_lift, variance = measure_lift(history.kinds == kind)
        data_weight = PRIOR_STD**2 / (PRIOR_STD**2 + (variance + like_variance) / like_lift**2)
        weights[kind] += data_weight * (kind_lift / like_lift - weights[kind])
    return weights.clip(MIN_WEIGHT, 1)


def _compute_cosines(
    item_users: Csr, items: Array, other_items: Array, excluded_users: Array
) -> Array:
    """Return the cosine similarity of each pair's users, without that pair's excluded user."""
    left, right = (
        rows.filter_entries(rows.columns != excluded_users[rows.row_indices])
        for rows in (item_users.take(items), item_users.take(other_items))
    )
    overlap = left.sum_rows(np.isin(left.entry_keys, right.entry_keys, assume_unique=True))
    cosines: Array = (
        (items != other_items) * overlap / np.sqrt((left.lengths + 1) * (right.lengths + 1))
    )
    return cosines
