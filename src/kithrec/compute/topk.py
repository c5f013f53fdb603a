"""Top-k selection and ranking of scores. Ties always go to the lower label or index."""

from typing import Any

import numpy as np

from kithrec.compute.kernel import Array, fill_zeros, inner_kernel, kernel

HISTOGRAM_BINS = 512
#: Positive floats sort as their bits do. With this shift, each power of two has 64 bins.
_BIN_SHIFT = 17


def argsort_top_k(scores: Array, k: int) -> Array:
    """Return the indices of the `k` highest `scores`, in descending order of score."""
    candidates = np.arange(len(scores))
    if 0 < k < len(scores) // 4:
        candidates = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return candidates[np.argsort(-scores[candidates], kind="stable")[:k]]


def compute_ranks(scores: Array) -> Array:
    """Return each score's rank within its row, from 1 for the highest."""
    order = np.argsort(-scores, axis=-1, kind="stable")
    row_ranks = np.empty(scores.shape, np.int32)
    np.put_along_axis(row_ranks, order, np.arange(1, scores.shape[-1] + 1, dtype=np.int32), axis=-1)
    return row_ranks


def allocate_heaps(count: int, k: int) -> tuple[Array, Array]:
    """Return the labels and scores of `count` heaps of size `k`. An empty slot has label -1."""
    return np.full((count, k), -1, np.int32), np.full((count, k), -np.inf, np.float32)


@inner_kernel
def push_to_heap(labels: Array, scores: Array, label: Any, score: Any) -> None:
    """Replace the root of the min-heap (`labels`, `scores`) if the new entry ranks higher."""
    if score < scores[0] or (score == scores[0] and label > labels[0]):
        return
    parent, child = 0, 1
    while child < len(scores):
        sibling = child + 1
        if sibling < len(scores) and (
            scores[sibling] < scores[child]
            or (scores[sibling] == scores[child] and labels[sibling] > labels[child])
        ):
            child = sibling
        if score < scores[child] or (score == scores[child] and label > labels[child]):
            break
        labels[parent], scores[parent] = labels[child], scores[child]
        parent, child = child, 2 * child + 1
    labels[parent], scores[parent] = label, score


def select_row_top_k(labels: Array, scores: Array, k: int) -> tuple[Array, Array]:
    """Return the top `k` labels and scores of each row, sorted. A label of -1 is padding."""
    heaps = allocate_heaps(len(labels), k)
    _fill_sorted_heaps(labels, scores, *heaps)
    return heaps


@kernel
def _fill_sorted_heaps(
    labels: Array, scores: Array, best_labels: Array, best_scores: Array
) -> None:
    for row in range(len(labels)):
        heap_labels, heap_scores = best_labels[row], best_scores[row]
        for index in range(labels.shape[1]):
            push_to_heap(heap_labels, heap_scores, labels[row, index], scores[row, index])
        # Heapsort: move the root to the end, and push the last entry again.
        for end in range(len(heap_labels) - 1, 0, -1):
            label, score = heap_labels[end], heap_scores[end]
            heap_labels[end], heap_scores[end] = heap_labels[0], heap_scores[0]
            push_to_heap(heap_labels[:end], heap_scores[:end], label, score)


@kernel
def select_top_positive(scores: Array, k: int, histogram: Array, selected: Array) -> int:
    """Write the indices of the `k` largest positive float32 `scores` to `selected`.

    Return their number. For `k` in the hundreds this is faster than a heap. The maxima of small
    groups give a lower bound that excludes most scores, a histogram of the rest brackets the
    threshold, and bisection finds it exactly. `histogram` is zero on entry and on return.
    """
    bits, min_bits = scores.view(np.int32), np.int64(1)
    max_bits: Any = np.int32(0)
    for index in range(len(bits)):
        max_bits = max(max_bits, bits[index])
    if len(bits) > 4 * k > 0:
        group_size = min(len(bits) // (2 * k), 16)
        group_maxima = selected[: len(bits) // group_size].view(np.int32)
        fill_zeros(group_maxima)
        for part in range(group_size):
            part_bits = bits[part * len(group_maxima) :]
            for index in range(len(group_maxima)):
                group_maxima[index] = max(group_maxima[index], part_bits[index])
        for value in group_maxima:
            histogram[_get_bin(max_bits, value)] += 1
        min_bits = _find_threshold_bin(histogram, max_bits, k)[0]
    count = 0
    for index in range(len(bits)):
        selected[np.uint64(count)] = index
        count += bits[index] >= min_bits
    for index in selected[:count]:
        histogram[_get_bin(max_bits, bits[index])] += 1
    # Invariant: `low_count` >= k scores are at least `low`, and `above_count` < k are at least
    # `high`.
    (low, high, above_count), low_count = _find_threshold_bin(histogram, max_bits, k), 0
    for index in selected[:count]:
        selected[np.uint64(low_count)] = index
        low_count += bits[index] >= low
    count = low_count
    while low_count > k and high - low > 1:
        middle, middle_count = (low + high) >> 1, 0
        for slot in range(count):
            middle_count += bits[selected[slot]] >= middle
        if middle_count >= k:
            low, low_count = middle, middle_count
        else:
            high, above_count = middle, middle_count
    selected_count, tie_capacity = 0, k - above_count
    for slot in range(count):
        index = selected[slot]
        is_selected_tie = (bits[index] >= low) & (bits[index] < high) & (tie_capacity > 0)
        tie_capacity -= is_selected_tie
        selected[np.uint64(selected_count)] = index
        selected_count += is_selected_tie | (bits[index] >= high)
    return selected_count


@inner_kernel
def _get_bin(max_bits: Any, value: Any) -> Any:
    return np.uint32(min((max_bits - np.int64(value)) >> _BIN_SHIFT, HISTOGRAM_BINS))


@inner_kernel
def _find_threshold_bin(histogram: Array, max_bits: Any, k: int) -> tuple[Any, Any, int]:
    """Return the bounds of the bin of the `k`th score and the count above it. Zero `histogram`."""
    bin_index, above_count = 0, 0
    while bin_index < HISTOGRAM_BINS and above_count + histogram[bin_index] < k:
        above_count += histogram[bin_index]
        bin_index += 1
    fill_zeros(histogram)
    low = 1 + (
        max(0, max_bits - ((bin_index + 1) << _BIN_SHIFT)) if bin_index < HISTOGRAM_BINS else 0
    )
    return low, max_bits - (bin_index << _BIN_SHIFT) + 1, above_count
