"""Filtering of bursts: many events for one item from accounts that have almost no other history.

A light account has rows for only a few items, and any other account is established. An item's
events from light accounts are compared with its events from established accounts in the same time
window. If they far exceed the usual ratio, the excess is left out of training and of trends.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kithrec.compute.blocks import split_into_blocks
from kithrec.compute.csr import sum_by_label
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.io.kinds import Meaning

#: An account with rows for this many items is established in any data set.
ESTABLISHED_ITEM_COUNT = 5
#: An item's light events in one window are never a burst up to this count, or up to this share
#: of its established events there.
ALWAYS_ALLOWED_COUNT, ALWAYS_ALLOWED_SHARE = 3, 0.25
#: An item may attract this multiple of the usual ratio of light to established events, plus so
#: many standard deviations.
RATIO_TOLERANCE, STANDARD_DEVIATIONS = 2, 2
#: Nothing is filtered unless the other items have this many established events. It is also the
#: weight of the overall ratio as the prior of a window's ratio.
MIN_ESTABLISHED_EVENTS = 200
#: Above this ratio, light accounts are the main audience and nothing is filtered.
MAX_LIGHT_RATIO = 3
MIN_WINDOW_EVENTS, MAX_WINDOW_COUNT = 2000, 50
#: The boundaries of the windows are quantiles of a sample of about this many event times.
TIME_SAMPLE_SIZE = 200_000
BLOCK_SIZE = 1 << 18


class _EventCounts(NamedTuple):
    established: int = 0
    light: int = 0


def drop_bursts(data: Dataset) -> Dataset:
    """Return `data` without the excess events of each burst, or `data` itself if it has none."""
    events, history_sizes = data.events, data.history.rows.lengths
    is_light = (history_sizes < _compute_size_threshold(history_sizes)).repeat(events.rows.lengths)
    is_excess = _find_excess(events.rows.columns, events.moments, is_light, _EventCounts())
    if is_excess.any():
        is_excess &= data.kinds.meanings[events.kinds] != Meaning.REMOVE
    return replace(data, events=events.filter_events(~is_excess)) if is_excess.any() else data


def find_live_bursts(data: Dataset, items: Array, history_sizes: Array) -> Array:
    """Return a mask of the excess events among those that are newer than `data`.

    Args:
        data: The model's data, which supplies the usual ratio.
        items: Each newer event's item, in order of arrival. They form one window.
        history_sizes: For each newer event, the number of items for which its user has rows.
    """
    fitted_sizes = data.history.rows.lengths
    threshold = _compute_size_threshold(fitted_sizes)
    light_count = int(fitted_sizes[fitted_sizes < threshold].sum())
    prior_counts = _EventCounts(data.row_count - light_count, light_count)
    return _find_excess(items, np.empty(0), history_sizes < threshold, prior_counts)


def _compute_size_threshold(history_sizes: Array) -> int:
    """The history size from which an account is established. Where histories are short, it is
    lowered until established accounts hold half of the rows, but never below 2."""
    clipped_sizes = history_sizes.clip(max=ESTABLISHED_ITEM_COUNT)
    row_totals = np.bincount(clipped_sizes, history_sizes, minlength=1).cumsum()
    return max(2, int(row_totals.searchsorted(row_totals[-1] / 2, "right")))


def _find_excess(items: Array, times: Array, is_light: Array, prior_counts: _EventCounts) -> Array:
    """Return a mask of the light events of each burst, except for its earliest ones."""
    is_excess = np.zeros(len(items), bool)
    light_events = np.flatnonzero(is_light)
    suspects = np.flatnonzero(np.bincount(items[light_events]) > ALWAYS_ALLOWED_COUNT)
    if len(suspects) == 0:
        return is_excess
    # The table of counts has a row for each suspect item, and a last row for all other items.
    item_rows = np.full(items.max() + 1, len(suspects), np.int32)
    item_rows[suspects] = np.arange(len(suspects))
    windows, window_count = _assign_windows(times, is_light)
    cells = item_rows[items] * window_count + windows
    shape = len(suspects) + 1, window_count
    light = sum_by_label(cells[light_events], None, shape[0] * shape[1]).reshape(shape)
    established = sum_by_label(cells, None, light.size).reshape(shape) - light
    quotas = _compute_quotas(established, light, prior_counts)
    quotas[-1] = light[-1]
    burst_events = light_events[(quotas < light).ravel()[cells[light_events]]]
    time_keys = [np.nan_to_num(times[burst_events], nan=-np.inf)] if len(times) else []
    burst_events = burst_events[np.lexsort((*time_keys, cells[burst_events]))]
    burst_cells = cells[burst_events]
    ranks = np.arange(len(burst_cells)) - burst_cells.searchsorted(burst_cells)
    is_excess[burst_events[ranks >= quotas.ravel()[burst_cells]]] = True
    return is_excess


def _assign_windows(times: Array, is_light: Array) -> tuple[Array, int]:
    """Return each event's window and the window count. The windows hold equal numbers of
    established events, so that a burst cannot move their boundaries."""
    windows = np.zeros(len(is_light), np.uint8)
    established_count = len(is_light) - np.count_nonzero(is_light)
    window_count = min(int(established_count) // MIN_WINDOW_EVENTS, MAX_WINDOW_COUNT)
    stride = 1 + len(times) // TIME_SAMPLE_SIZE
    if len(times) == 0 or window_count < 2 or is_light[::stride].all():
        return windows, 1
    sample = np.sort(np.fmax(times[::stride][~is_light[::stride]], -np.inf))
    boundaries = sample[np.arange(1, window_count) * len(sample) // window_count]
    for block in split_into_blocks(len(times), BLOCK_SIZE):
        windows[block] = boundaries.searchsorted(np.fmax(times[block], -np.inf))
    return windows, window_count


def _compute_quotas(established: Array, light: Array, prior_counts: _EventCounts) -> Array:
    """Return how many light events count, by item and window. Each item's usual ratio is measured
    on the other items, so that its own burst cannot raise it."""
    other_established, other_light = (
        prior_count + counts.sum() - counts.sum(axis=1, keepdims=True)
        for prior_count, counts in zip(prior_counts, (established, light), strict=True)
    )
    overall_ratios = other_light / np.maximum(other_established, 1)
    ratios = (light.sum(axis=0) - light + MIN_ESTABLISHED_EVENTS * overall_ratios) / (
        established.sum(axis=0) - established + MIN_ESTABLISHED_EVENTS
    )
    # The mean and variance of a negative binomial count, given the established count.
    means = RATIO_TOLERANCE * ratios * (established + 1)
    limits = means + STANDARD_DEVIATIONS * np.sqrt(means * (1 + ratios))
    always_allowed = np.maximum(ALWAYS_ALLOWED_COUNT, ALWAYS_ALLOWED_SHARE * established)
    is_burst = light > np.maximum(limits, always_allowed)
    is_burst &= (other_established >= MIN_ESTABLISHED_EVENTS) & (ratios <= MAX_LIGHT_RATIO)
    burst_quotas = np.maximum(1, RATIO_TOLERANCE * ratios * established).astype(np.int64)
    return np.where(is_burst, burst_quotas, light)
