"""Pins, which insert items into a ranked list at fixed ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.recommender.results import RankedLists


class Pin(NamedTuple):
    item: int
    #: The zero-based position in the list.
    slot: int


def assign_slots(pins: Sequence[Pin], first_slot: int = 0) -> list[Pin]:
    """Give each of the sorted `pins` the first free slot from its own, minus `first_slot`."""
    assigned: list[Pin] = []
    for item, slot in pins:
        assigned.append(Pin(item, max(slot - first_slot, assigned[-1].slot + 1 if assigned else 0)))
    return assigned


def insert_pins(
    ranking: RankedLists, pins: Sequence[Pin], demoted_items: Array, own_scores: Array | None
) -> RankedLists:
    """Return `ranking` with each pinned item at its slot, or earlier if the list ends before it.

    A pin precedes all `demoted_items`. Without `own_scores`, it takes the score of the entry that
    it displaces.
    """
    pinned_items, demoted = {pin.item for pin in pins}, set(demoted_items.tolist())
    entries = [
        entry
        for entry in zip(ranking.items.tolist(), ranking.scores.tolist(), strict=True)
        if entry[0] not in pinned_items
    ]
    end = next((index for index, entry in enumerate(entries) if entry[0] in demoted), len(entries))
    for number, (item, slot) in enumerate(pins):
        slot = min(slot, end + number)
        if own_scores is not None:
            score = own_scores[number]
        else:
            score = entries[min(slot, len(entries) - 1)][1] if entries else 0.0
        entries.insert(slot, (item, score))
    items, scores = zip(*entries, strict=True)
    return RankedLists.from_single(np.array(items, np.int32), np.array(scores, np.float32))
