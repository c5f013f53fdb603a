"""Measurements of how far newer data have moved from a fit, which the update policy compares."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kithrec.compute.csr import sum_by_label
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.events import Events
from kithrec.data.merge import IndexMaps


class Drift(NamedTuple):
    """What a model that supports partial updates reports about newer data."""

    #: The sizes of the newer data that the model depends on, and those at its last full fit.
    sizes: Array
    sizes_at_fit: Array
    #: `count_item_events` at the last update that was not partial, in the new item order.
    item_counts_at_refresh: Array
    #: Returns whether an input that the fit left out has become informative. It passes over all
    #: events, so a partial update does not call it.
    has_new_input: Callable[[], bool]


def count_item_events(data: Dataset) -> Array:
    return sum_by_label(data.events.rows.columns, None, data.item_slots)


def find_changed_users(previous: Dataset, data: Dataset, maps: IndexMaps) -> Array:
    """Return the ascending indices in `data` of the users whose events differ from `previous`."""
    previous_digests = maps.users.remap_array(_compute_digests(previous.events))
    return np.flatnonzero((previous_digests != _compute_digests(data.events)).any(axis=1))


def _compute_digests(events: Events) -> Array:
    """Return for each user their event count and a checksum of their event values."""
    rows = events.rows
    return np.column_stack([rows.lengths, rows.sum_rows(rows.values.view(np.int32))])
