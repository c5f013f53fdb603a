"""Counts of how often one item shortly precedes another in a user's history."""

import numpy as np

from kithrec.algorithms.item_knn import compute_top_products
from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, kernel
from kithrec.data.dataset import Dataset

#: A pair at most `WINDOW` steps apart has the weight exp(-(steps - 1) / `DECAY_STEPS`).
WINDOW, DECAY_STEPS = 10, 3
#: Only the latest `MAX_EVENTS` events are counted, which bounds the time and memory.
MAX_EVENTS = 1_500_000


def count_transitions(data: Dataset, max_edges: int, workers: Workers) -> tuple[Csr, Csr]:
    """Return each item's `max_edges` most frequent successors, and likewise its predecessors.

    Events with equal timestamps are unordered and form no pair.
    """
    items, weights, ages = data.activity
    event_indices = np.flatnonzero((weights > 0) & (ages < MAX_EVENTS / max(1, len(ages))))
    users = data.events.rows.starts.searchsorted(event_indices, "right").astype(np.int32)
    order = np.lexsort((-ages[event_indices], users))
    users, items, ages = users[order], items[event_indices[order]], ages[event_indices[order]]
    item_slots, events = data.item_slots, np.arange(len(items))
    item_events = Csr.from_pairs(item_slots, items, events)

    def count_direction(direction: int) -> Csr:
        window_items = np.zeros((len(items), WINDOW), np.int32)
        window_weights = np.zeros((len(items), WINDOW), np.float32)
        _fill_windows(users, items, ages, direction, window_items, window_weights)
        is_filled = window_weights > 0
        windows = Csr.from_lengths(
            is_filled.sum(axis=1), window_items[is_filled], window_weights[is_filled]
        )
        return compute_top_products(
            item_events, windows, item_slots, max_edges, workers, np.arange(item_slots)
        )

    return count_direction(1), count_direction(-1)


@kernel
def _fill_windows(
    users: Array,
    items: Array,
    ages: Array,
    direction: int,
    window_items: Array,
    window_weights: Array,
) -> None:
    for event in range(len(items)):
        weight = np.float32(1)
        for step in range(WINDOW):
            other_event = event + direction * (step + 1)
            if other_event < 0 or other_event >= len(items) or users[other_event] != users[event]:
                break
            if ages[other_event] != ages[event]:
                window_items[event, step], window_weights[event, step] = items[other_event], weight
            weight *= np.float32(np.exp(-1 / DECAY_STEPS))
