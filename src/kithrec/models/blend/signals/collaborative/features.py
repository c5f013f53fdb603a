"""Candidate selection and item features from a query's votes and vectors."""

from typing import Any

import numpy as np

from kithrec.compute.csr import contains_sorted
from kithrec.compute.kernel import (
    Array,
    add_scaled,
    approximate_log2p,
    approximate_signed_log2p,
    dot,
    fill_zeros,
    inner_kernel,
)
from kithrec.compute.products import add_product, prefetch_rows
from kithrec.compute.simd import (
    LANES,
    WIDE_LANES,
    add_lanes,
    approximate_log2p_lanes,
    fma,
    load,
    load_wide,
    load_wide_bytes,
    max_lanes,
    multiply_lanes,
    prefetch,
    reduce_max,
    reduce_max_to_narrow,
    splat_wide,
    store,
    sum_lane_groups,
)
from kithrec.compute.topk import select_top_positive
from kithrec.models.blend.signals.collaborative.state import CONTACTS_FLOOR, HEAD_BLOCK_SIZE, Graph
from kithrec.models.blend.signals.collaborative.votes import HAS_LIKES, gather_votes, list_contacts
from kithrec.models.blend.signals.collaborative.workspace import (
    USER_BLOCK_SIZE,
    QueryArrays,
    Workspace,
)

#: The first column of each block of this signal's features.
VOTES, RELATIVE_VOTES, USER_STATISTICS, SCORES = range(0, 4 * LANES, LANES)
#: The ALS and EASE scores. Each also has a feature relative to the query's maximum.
ALS, FRIENDS_ALS, EASE, SCORE_COUNT = range(4)
ALS_COSINE, ITEM_LENGTH = SCORES + 2 * SCORE_COUNT, SCORES + 2 * SCORE_COUNT + 1

#: The fixed weights of candidate selection: for each vote, and for ALS, friends' ALS and EASE.
VOTE_WEIGHTS = np.array([0.6, 0.3, 0.4, 0.3, 0.15, 0.3, 0.2, 0.05], np.float32)
SCORE_WEIGHTS = (1.0, 0.3, 0.5)
#: A query without likes must retrieve the most popular items, in case its links are uninformative.
POPULARITY_WEIGHT, NEWCOMER_POPULARITY_WEIGHT = 0.1, 1.5
#: The item at this popularity rank gets half of the popularity weight.
HALF_WEIGHT_RANK = 30
#: These scale typical values into the nonlinear range of log2(1 + x). A query's maximum becomes
#: log2(16).
VOTE_SCALE, RELATIVE_SCALE, SCORE_SCALES, LENGTH_SCALE = 16, 15, (32, 32, 64), 100
#: Added to a query's maximum to avoid division by zero.
_EPSILON, _SCORE_EPSILON = np.float32(1e-6), np.float32(1e-3)


@inner_kernel
def score_head_block(
    graph: Graph, query_arrays: QueryArrays, first: int, workspace: Workspace
) -> None:
    """Compute the head's ALS scores for the `USER_BLOCK_SIZE` queries that start at `first`."""
    vectors = workspace.block_vectors
    scores = workspace.block_scores
    factors = len(workspace.friend_vector)
    query_count = min(USER_BLOCK_SIZE, len(query_arrays.nodes) - first)
    for index in range(query_count):
        _copy_vector(vectors[2 * index], query_arrays.vectors[first + index])
        fill_zeros(vectors[2 * index + 1])
        count = list_contacts(graph, query_arrays, first + index, workspace)[1]
        prefetch_rows(graph.node_vectors, workspace.contacts[:count])
        for contact_index in range(count):
            weight = workspace.contact_weights[contact_index] / np.float32(CONTACTS_FLOOR + count)
            add_scaled(
                vectors[2 * index + 1],
                weight,
                graph.node_vectors[workspace.contacts[contact_index]],
            )
    for index in range(2 * query_count):
        fill_zeros(scores[index])
    for block_index in range(len(graph.head_vectors)):
        head, out = graph.head_vectors[block_index], scores[0, block_index * HEAD_BLOCK_SIZE :]
        add_product(
            vectors, factors, np.int64(1), 2 * query_count, factors, head, out, scores.shape[1]
        )


@inner_kernel
def prepare_query(graph: Graph, query_arrays: QueryArrays, row: int, workspace: Workspace) -> int:
    """Compute the votes, head scores and scales of query `row`, and return the pool size.

    `score_head_block` must have been called for the block that contains `row`.
    """
    pool_size = gather_votes(graph, query_arrays, row, workspace)
    block_row = 2 * (row % USER_BLOCK_SIZE)
    workspace.vector_length[0] = np.sqrt(dot(query_arrays.vectors[row], query_arrays.vectors[row]))
    _copy_vector(workspace.friend_vector, workspace.block_vectors[block_row + 1])
    _copy_vector(workspace.head_scores[ALS], workspace.block_scores[block_row])
    _copy_vector(workspace.head_scores[FRIENDS_ALS], workspace.block_scores[block_row + 1])
    ease, preferences = workspace.head_scores[EASE, : len(graph.ease)], query_arrays.preferences
    fill_zeros(ease)
    first, last = preferences.starts[row], preferences.starts[row + 1]
    for entry in range(first, last):
        item, preference = preferences.columns[entry], preferences.values[entry]
        if graph.head_slots[item] < len(ease) and preference > 0:
            slot = graph.head_slots[item]
            weight, zero = preference * graph.ease_steps[slot], graph.ease_zeros[slot]
            for k in range(0, len(ease), WIDE_LANES):
                row_steps = add_lanes(load_wide_bytes(graph.ease, slot * len(ease) + k), -zero)
                store(ease, k, fma(weight, row_steps, load_wide(ease, k)))

    # The maxima are taken over all unseen items, so that no filter changes a score.
    history_items = preferences.columns[first:last]
    _negate_votes(workspace, history_items)
    store(
        workspace.vote_scales,
        0,
        reduce_max_to_narrow(_compute_lane_maxima(workspace.votes, pool_size * LANES)),
    )
    _negate_votes(workspace, history_items)
    for lane in range(LANES):
        workspace.vote_scales[lane] = 1 / workspace.vote_scales[lane]
    for score_index in range(SCORE_COUNT):
        _copy_vector(workspace.head_sum, workspace.head_scores[score_index])
        for item in history_items:
            workspace.head_sum[graph.head_slots[item]] = 0
        workspace.score_scales[score_index] = 1 / (
            reduce_max(_compute_lane_maxima(workspace.head_sum, len(ease))) + _SCORE_EPSILON
        )
    return pool_size


@inner_kernel
def reset_workspace(workspace: Workspace, pool_size: int) -> None:
    """Clear the votes and slots that `prepare_query` filled."""
    for cell in range(0, pool_size * LANES, WIDE_LANES):
        store(workspace.votes, cell, splat_wide(0))
    for item in workspace.pool[workspace.empty_slot + 1 : pool_size]:
        workspace.slots[item] = workspace.empty_slot


@inner_kernel
def _copy_vector(target: Array, source: Array) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@inner_kernel
def _negate_votes(workspace: Workspace, items: Array) -> None:
    for item in items:
        cell = workspace.slots[item] * LANES
        store(workspace.votes, cell, multiply_lanes(load(workspace.votes, cell), -1))


@inner_kernel
def _compute_lane_maxima(values: Array, count: int) -> Any:
    """Return the maximum in each lane of a wide vector. It may read one vector past `count`."""
    maxima = splat_wide(_EPSILON)
    for cell in range(0, count, WIDE_LANES):
        maxima = max_lanes(maxima, load_wide(values, cell))
    return maxima


@inner_kernel
def select_candidates(
    graph: Graph,
    workspace: Workspace,
    pool_size: int,
    allowed: Array,
    excluded_items: Array,
    out: Array,
) -> int:
    """Fill `out` with the pool's top allowed items by fixed weights, and return their number."""
    head_size, scores, head_sums = len(graph.head), workspace.head_scores, workspace.head_sum
    als_weight = np.float32(SCORE_WEIGHTS[ALS]) * workspace.score_scales[ALS]
    friends_als_weight = (
        np.float32(SCORE_WEIGHTS[FRIENDS_ALS]) * workspace.score_scales[FRIENDS_ALS]
    )
    ease_weight = np.float32(SCORE_WEIGHTS[EASE]) * workspace.score_scales[EASE]
    popularity = (
        POPULARITY_WEIGHT if workspace.user_statistics[HAS_LIKES] else NEWCOMER_POPULARITY_WEIGHT
    )
    for slot in range(head_size):
        score = als_weight * scores[ALS, slot] + friends_als_weight * scores[FRIENDS_ALS, slot]
        # The head is sorted by popularity.
        prior = np.float32(HALF_WEIGHT_RANK * popularity) / np.float32(HALF_WEIGHT_RANK + slot)
        head_sums[slot] = max(score + ease_weight * scores[EASE, slot], np.float32(0)) + prior
    for lane in range(LANES):
        workspace.lanes[lane] = VOTE_WEIGHTS[lane] * workspace.vote_scales[lane]
    weights, sums, pool = load(workspace.lanes, 0), workspace.scores, workspace.pool
    for slot in range(0, pool_size, LANES):
        first = multiply_lanes(weights, load_wide(workspace.votes, slot * LANES))
        second = multiply_lanes(weights, load_wide(workspace.votes, slot * LANES + WIDE_LANES))
        store(sums, slot, add_lanes(sum_lane_groups(first, second), _EPSILON))
    add_scaled(sums[:head_size], np.float32(1), head_sums)
    for slot in range(pool_size):
        sums[slot] *= np.float32(allowed[pool[slot]])
    for item in excluded_items:
        sums[workspace.slots[item]] = 0
    factors = graph.item_vectors.shape[1]
    count = select_top_positive(
        workspace.scores[:pool_size], len(out), workspace.histogram, workspace.top_indices
    )
    for index in range(count):
        out[index] = workspace.pool[workspace.top_indices[index]]
        for k in range(
            0, factors if workspace.top_indices[index] > workspace.empty_slot else 0, 2 * LANES
        ):
            prefetch(graph.item_vectors, np.int64(out[index]) * factors + k)
    # A narrow filter can leave too few items in the pool, so fill up with the most liked items.
    for item in graph.by_popularity:
        if count == len(out):
            break
        if (
            allowed[item]
            and workspace.slots[item] == workspace.empty_slot
            and not contains_sorted(excluded_items, item)
        ):
            out[count] = item
            count += 1
    return count


@inner_kernel
def write_item_features(
    graph: Graph, vector: Array, workspace: Workspace, item: int, out: Array, start: int
) -> None:
    """Write the features of `item` for the prepared query, whose ALS vector is `vector`."""
    votes = load(workspace.votes, workspace.slots[item] * LANES)
    store(out, start + VOTES, approximate_log2p_lanes(multiply_lanes(votes, VOTE_SCALE)))
    relative = multiply_lanes(multiply_lanes(votes, load(workspace.vote_scales, 0)), RELATIVE_SCALE)
    store(out, start + RELATIVE_VOTES, approximate_log2p_lanes(relative))
    store(out, start + USER_STATISTICS, load(workspace.user_statistics, 0))
    slot, head = min(int(workspace.slots[item]), workspace.empty_slot), workspace.head_scores
    als, friends_als, ease = head[ALS, slot], head[FRIENDS_ALS, slot], head[EASE, slot]
    if slot == workspace.empty_slot:
        als = dot(vector, graph.item_vectors[item])
        friends_als = dot(workspace.friend_vector, graph.item_vectors[item])
    for score_index, score in enumerate((als, friends_als, ease)):
        relative_score = np.float32(RELATIVE_SCALE) * score * workspace.score_scales[score_index]
        out[start + SCORES + score_index] = approximate_signed_log2p(
            np.float32(SCORE_SCALES[score_index]) * score
        )
        out[start + SCORES + SCORE_COUNT + score_index] = approximate_signed_log2p(relative_score)
    length = graph.item_lengths[item]
    out[start + ALS_COSINE] = als / (length * workspace.vector_length[0] + _EPSILON)
    out[start + ITEM_LENGTH] = approximate_log2p(LENGTH_SCALE * length)
