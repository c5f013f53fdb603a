"""Permutation tests of whether links and timestamps are informative."""

from dataclasses import dataclass

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs, search_sorted, sort_unique
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset

#: Sampling stops at either limit.
MAX_SAMPLED_LINKS, MAX_ITEM_LOOKUPS = 50_000, 500_000
#: Links are uninformative only if the upper confidence bound of their relative lift in similarity
#: is below this.
MIN_USEFUL_LIFT = 0.25
STANDARD_ERRORS = 3
MIN_LINKS = 300
#: Times are tested on about `MAX_SAMPLED_ROWS` rows. Below `MIN_ROWS`, they are assumed to be
#: informative.
MIN_ROWS, MAX_SAMPLED_ROWS, PERMUTATION_COUNT = 1000, 50_000, 8


@dataclass(frozen=True)
class Homophily:
    """The mean number of shared items for sampled links, and for the same users paired at
    random.
    """

    linked_items: float
    shuffled_items: float
    #: Whether the test shows that links carry no signal. False if there are too few to test.
    is_uninformative: bool


def measure_homophily(data: Dataset) -> Homophily:
    rows, rng = data.history.rows, np.random.default_rng(0)
    lengths, users, friends = rows.lengths, data.links.row_indices, data.links.columns
    eligible_links = np.flatnonzero((lengths[users] > 0) & (lengths[friends] > 0))
    if len(eligible_links) == 0:
        return Homophily(0, 0, False)
    sample = rng.choice(eligible_links, min(len(eligible_links), MAX_SAMPLED_LINKS), replace=False)
    costs = np.minimum(lengths[users[sample]], lengths[friends[sample]])
    sample = np.sort(sample[costs.cumsum() - costs < MAX_ITEM_LOOKUPS])
    users, friends = users[sample], friends[sample]
    shuffled_friends = rng.permutation(friends)
    linked_counts = _count_shared_items(rows, users, friends)
    shuffled_counts = _count_shared_items(rows, users, shuffled_friends)
    # Use cosines, so that a few very active users do not dominate.
    shuffled_cosines = (
        shuffled_counts
        * (users != shuffled_friends)
        / np.sqrt(lengths[users] * lengths[shuffled_friends])
    )
    gains = linked_counts / np.sqrt(lengths[users] * lengths[friends]) - shuffled_cosines
    margin = STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    is_small = gains.mean() + margin < MIN_USEFUL_LIFT * shuffled_cosines.mean()
    is_uninformative = len(gains) >= MIN_LINKS and gains.mean() < margin and is_small
    return Homophily(
        float(linked_counts.mean()), float(shuffled_counts.mean()), bool(is_uninformative)
    )


def has_informative_times(data: Dataset) -> bool:
    """Return whether items cluster in time, or form sequences, more than under permutation.

    Return False if most rows have the same time, as after a bulk import.
    """
    if len(data.events.times) == 0:
        return False
    items, _, ages = data.activity
    if (ages < 0.5).mean() > 0.9 or (ages < 0.5).mean() < 0.1:
        return False
    if len(items) < MIN_ROWS:
        return True
    rows, rng = data.events.rows, np.random.default_rng(0)
    sampled_rows, entries = rows.take_with_entries(_sample_users(rows, rng))
    items, ages, users = items[entries], ages[entries], sampled_rows.row_indices

    def compute_statistics(ages: Array) -> list[float]:
        counts = np.maximum(np.bincount(items), 1)
        time_clustering = (np.bincount(items, ages - ages.mean()) ** 2 / counts).sum()
        order = np.lexsort((rng.random(len(ages)), ages, users))
        is_transition = (users[order][1:] == users[order][:-1]) & (np.diff(items[order]) != 0)
        transitions = encode_pairs(items[order][1:], items[order][:-1])[is_transition]
        return [time_clustering, len(transitions) - len(sort_unique(transitions))]

    null_statistics = np.array(
        [compute_statistics(rng.permutation(ages)) for _ in range(PERMUTATION_COUNT)]
    )
    margins = 2 * STANDARD_ERRORS * null_statistics.std(axis=0) + 1e-9
    return bool((compute_statistics(ages) > null_statistics.mean(axis=0) + margins).any())


def _sample_users(rows: Csr, rng: np.random.Generator) -> Array:
    users = rng.permutation(rows.height)
    return np.sort(users[rows.lengths[users].cumsum() - rows.lengths[users] < MAX_SAMPLED_ROWS])


def _count_shared_items(rows: Csr, users: Array, others: Array) -> Array:
    """Count the items shared by each pair, by searching the longer history for the shorter's."""
    swap = rows.lengths[users] > rows.lengths[others]
    shorter_rows = rows.take(np.where(swap, others, users))
    longer_users = np.where(swap, users, others)
    is_shared = search_sorted(
        rows.entry_keys, encode_pairs(longer_users[shorter_rows.row_indices], shorter_rows.columns)
    )[1]
    return shorter_rows.sum_rows(is_shared)
