"""Time decay by rank: an event's age is the fraction of all events that are later.

This age has no unit, is independent of the event rate, and is robust to outlier timestamps.
"""

import numpy as np

from kithrec.compute.blocks import split_into_blocks
from kithrec.compute.csr import CHUNK_ENTRIES
from kithrec.compute.kernel import Array


def compute_ages(timestamps: Array) -> Array:
    """Return each event's age, from 0 for the latest. Ties share an age, and NaN has age 1."""
    order, sorted_timestamps = np.argsort(timestamps), np.sort(timestamps)
    dated_count = int(np.searchsorted(sorted_timestamps, np.inf, "right"))
    ages = np.ones(len(timestamps), np.float32)
    for block in split_into_blocks(dated_count, CHUNK_ENTRIES):
        later_counts = dated_count - np.searchsorted(
            sorted_timestamps, sorted_timestamps[block], "right"
        )
        ages[order[block]] = later_counts / len(timestamps)
    return ages


def compute_appended_ages(existing_count: int, added_count: int) -> tuple[np.float32, Array]:
    """Return the age increase of the existing events, and the ages of the appended events."""
    age_increase = np.float32(added_count / (existing_count + added_count))
    return age_increase, np.linspace(age_increase, 0, added_count + 1, dtype=np.float32)[1:]


def compute_decayed_counts(
    items: Array, weights: Array, ages: Array, half_life: float, item_count: int
) -> Array:
    """Return each item's sum of `weights`, each halved for every `half_life` of its age."""
    counts = np.zeros(item_count)
    for block in split_into_blocks(len(items), max(CHUNK_ENTRIES, 4 * item_count)):
        exponents = np.maximum(ages[block] * np.float32(-1 / half_life), np.float32(-60))
        counts += np.bincount(items[block], weights[block] * np.exp2(exponents), item_count)
    return counts.astype(np.float32)
