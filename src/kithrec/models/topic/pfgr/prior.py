"""PFGR's personal prior: a topic model of all users' interactions, fitted by smoothed EM."""

import numpy as np

from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr, get_row_view
from kithrec.compute.kernel import Array, dot, kernel, to_readonly

EM_ITERATIONS = 80
FOLD_IN_ITERATIONS = 20
#: Pseudo-count per user, spread uniformly over the topics.
USER_SMOOTHING = 4
#: Pseudo-count per topic, as a fraction of the mean topic size, spread by item popularity.
TOPIC_SMOOTHING = 0.1
#: With fewer than `ROWS_PER_TOPIC` interactions per topic, the topics overfit the histories.
ROWS_PER_TOPIC, MIN_TOPICS, MAX_TOPICS = 3000, 8, 32


def choose_topic_count(row_count: int) -> int:
    return min(max(row_count // ROWS_PER_TOPIC, MIN_TOPICS), MAX_TOPICS)


def learn_topics(
    rows: Csr, popularity: Array, total_topics: int, seed: int, workers: Workers
) -> tuple[Array, Array]:
    """Return P(topic | user) as users by topics, and P(item | topic) as items by topics."""
    item_probabilities = (popularity / popularity.sum()).astype(np.float32)[:, None]
    smoothing = TOPIC_SMOOTHING * max(1, len(rows.columns)) / total_topics * item_probabilities
    noise = np.random.default_rng(seed).gamma(2, 0.5, (len(item_probabilities), total_topics))
    user_topics = np.ones((rows.height, total_topics), np.float32)
    item_topics = (item_probabilities * noise).astype(np.float32)
    for _ in workers.track_range(EM_ITERATIONS, "Learning topics"):
        counts = np.zeros_like(item_topics)
        user_topics = _update_user_topics(rows, user_topics, item_topics, counts)
        item_topics = counts + smoothing
        item_topics /= item_topics.sum(axis=0)
    return user_topics, item_topics


def fold_in_users(rows: Csr, item_topics: Array) -> Array:
    """Return P(topic | user) for new histories `rows`, with `item_topics` fixed."""
    items, local_indices = np.unique(rows.columns, return_inverse=True)
    rows, item_topics = Csr.from_arrays(rows.starts, local_indices, rows.values), item_topics[items]
    user_topics = np.ones((rows.height, item_topics.shape[1]), np.float32)
    for _ in range(FOLD_IN_ITERATIONS):
        user_topics = _update_user_topics(
            rows, user_topics, item_topics, np.zeros_like(item_topics)
        )
    return user_topics


def _update_user_topics(
    rows: Csr, user_topics: Array, item_topics: Array, item_counts: Array
) -> Array:
    user_counts = np.full_like(user_topics, USER_SMOOTHING / user_topics.shape[1])
    add_expected_counts(
        rows, to_readonly(user_topics), to_readonly(item_topics), user_counts, item_counts
    )
    user_counts /= user_counts.sum(axis=1, keepdims=True)
    return user_counts


@kernel
def add_expected_counts(
    rows: Csr, user_topics: Array, item_topics: Array, user_counts: Array, item_counts: Array
) -> None:
    """E-step: add each entry's topic responsibilities to `user_counts` and `item_counts`."""
    for user in range(len(user_topics)):
        user_row, user_count_row = user_topics[user], user_counts[user]
        for item in get_row_view(rows, user):
            item_row, item_count_row = item_topics[item], item_counts[item]
            scale = np.float32(1) / dot(user_row, item_row)
            for topic in range(len(user_row)):
                responsibility = user_row[topic] * item_row[topic] * scale
                user_count_row[topic] += responsibility
                item_count_row[topic] += responsibility
