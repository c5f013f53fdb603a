"""Each user's nearest neighbours, by Plackett-Luce divergence or Pearson correlation.

Both measures need only a few running sums per pair of users, so one traversal of the inverted index
computes them all.
"""

from typing import Any, NamedTuple

import numpy as np

from kithrec.compute.blocks import Workers, split_by_cost
from kithrec.compute.csr import Csr, find_lower_bound
from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
from kithrec.compute.simd import LANES, allocate_padded, fma, load, store
from kithrec.compute.topk import allocate_heaps, push_to_heap

#: Ratings are rescaled to this maximum. On a scale of 0 to 100, similarities would be far below 0.
MAX_SCALED_RATING = 4
MAX_RATERS = 1000
BLOCK_PAIRS = 2_000_000


class NeighbourSearch(NamedTuple):
    ratings: Csr
    raters: Csr
    #: Each co-rated item adds `user_terms[entry] * rater_terms[rater_entry]` to a pair's sums.
    user_terms: Array
    rater_terms: Array
    #: The Plackett-Luce depth k, or 0 for Pearson.
    depth: int
    neighbour_count: int
    full_overlap: int


def find_neighbours(
    ratings: Csr,
    item_count: int,
    *,
    depth: int,
    count: int,
    full_overlap: int,
    seed: int,
    workers: Workers,
) -> Csr:
    """Return a users-by-users matrix of each user's `count` highest positive similarities.

    A similarity is scaled by min(1, co-rated items / `full_overlap`). `depth` is the Plackett-Luce
    depth k, or 0 for Pearson correlation.
    """
    raters = ratings.transpose(item_count).sample_per_row(MAX_RATERS, seed)
    a, b = ratings.values, raters.values
    if depth:
        exp_a, exp_b = np.exp(a), np.exp(b)
        user_columns = [1, exp_a, 1, exp_a * a, exp_a, a, 1]
        rater_columns = [1, 1, exp_b, 1, b, exp_b, exp_b * b]
    else:
        user_columns, rater_columns = [1, a, 1, a, a * a, 1], [1, 1, b, b, 1, b * b]
    search = NeighbourSearch(
        ratings,
        raters,
        _pack_lanes(user_columns, len(a)),
        _pack_lanes(rater_columns, len(b)),
        depth,
        count,
        full_overlap,
    )
    row_costs = ratings.sum_rows(raters.lengths[ratings.columns]) + count
    # Each block zeroes one row of sums per user, which must be cheap relative to its traversal.
    blocks = split_by_cost(row_costs, max(BLOCK_PAIRS, 20 * ratings.height))
    return Csr.stack(
        list(workers.stream_blocks(_search_block, search, blocks, "Finding neighbours"))
    )


def _pack_lanes(columns: list[Any], height: int) -> Array:
    """Return a matrix with one SIMD vector per row, whose lanes hold `columns`."""
    table = allocate_padded(height, LANES)
    for lane, column in enumerate(columns):
        table[:, lane] = column
    return to_readonly(table)


def _search_block(search: NeighbourSearch, block: slice) -> Csr:
    user_count = search.ratings.height
    labels, scores = allocate_heaps(block.stop - block.start, search.neighbour_count)
    pairs = np.empty((search.ratings.lengths[block].max() + 1, 3))
    sums, visited = allocate_padded(user_count, LANES), np.empty(user_count + 1, np.int32)
    _scan_neighbours(search, block.start, labels, scores, sums, visited, pairs)
    is_filled = labels >= 0
    return Csr.from_pairs(
        len(labels), np.nonzero(is_filled)[0], labels[is_filled], scores[is_filled]
    )


@kernel
def _scan_neighbours(
    search: NeighbourSearch,
    start: int,
    labels: Array,
    scores: Array,
    sums: Array,
    visited: Array,
    pairs: Array,
) -> None:
    """Fill the heaps `labels` and `scores` with the neighbours of the users from `start` on."""
    ratings, raters = search.ratings, search.raters
    for row in range(len(labels)):
        user, visited_count = start + row, 0
        for entry in range(ratings.starts[user], ratings.starts[user + 1]):
            user_terms, item = load(search.user_terms, entry * LANES), ratings.columns[entry]
            for rater_entry in range(raters.starts[item], raters.starts[item + 1]):
                other_user = np.uint32(raters.columns[rater_entry])
                visited[visited_count] = other_user
                visited_count += sums[other_user, 0] == 0
                rater_terms = load(search.rater_terms, rater_entry * LANES)
                store(
                    sums,
                    other_user * LANES,
                    fma(user_terms, rater_terms, load(sums, other_user * LANES)),
                )
        threshold = np.float32(0)
        for other_user in visited[:visited_count]:
            shrinkage = np.float32(min(sums[other_user, 0] / search.full_overlap, 1))
            if shrinkage >= threshold and other_user != user:
                similarity = (
                    _compute_top_one_similarity(sums[other_user])
                    if search.depth
                    else _compute_pearson(sums[other_user])
                )
                # Similarity decreases with depth, so the value at depth 1 prunes most pairs.
                if (
                    search.depth > 1
                    and sums[other_user, 0] > 2
                    and shrinkage * similarity >= threshold
                ):
                    pair_count = _count_rating_pairs(ratings, user, other_user, pairs)
                    similarity = compute_top_k_similarity(pairs[:pair_count], search.depth)
                if similarity > 1e-4:
                    push_to_heap(
                        labels[row], scores[row], other_user, np.float32(shrinkage * similarity)
                    )
                    threshold = max(threshold, scores[row, 0])
            store(sums, other_user * LANES, 0)


@inner_kernel
def _compute_top_one_similarity(sums: Array) -> float:
    """Return the similarity at depth 1.

    The two KL divergences add up to sum (P_u(i) - P_v(i)) (a_i - b_i).
    """
    if sums[0] == 1:
        return 1.0
    return float(1 - ((sums[3] - sums[4]) / sums[1] - (sums[5] - sums[6]) / sums[2]) / 2)


@inner_kernel
def _compute_pearson(sums: Array) -> float:
    user_variation = sums[4] - sums[1] * sums[1] / sums[0]
    other_variation = sums[5] - sums[2] * sums[2] / sums[0]
    if user_variation < 1e-5 * sums[4] + 1e-9 or other_variation < 1e-5 * sums[5] + 1e-9:
        return 0.0
    covariation = sums[3] - sums[1] * sums[2] / sums[0]
    return float(min(1, covariation / np.sqrt(user_variation * other_variation)))


@inner_kernel
def _count_rating_pairs(ratings: Csr, user: int, other_user: int, pairs: Array) -> int:
    """Fill `pairs` with (a, b, count) for each distinct pair of ratings of a co-rated item.

    Return the number of rows written.
    """
    starts, pair_count = ratings.starts, 0
    shorter_row, longer_row = np.int64(user), np.int64(other_user)
    if starts[shorter_row + 1] - starts[shorter_row] > starts[longer_row + 1] - starts[longer_row]:
        shorter_row, longer_row = longer_row, shorter_row
    low, high = starts[longer_row], starts[longer_row + 1]
    for entry in range(starts[shorter_row], starts[shorter_row + 1]):
        low = find_lower_bound(ratings.columns, ratings.columns[entry], low, high)
        if low < high and ratings.columns[low] == ratings.columns[entry]:
            a, b, pair_index = ratings.values[entry], ratings.values[low], 0
            while pair_index < pair_count and (
                pairs[pair_index, 0] != a or pairs[pair_index, 1] != b
            ):
                pair_index += 1
            if pair_index == pair_count:
                pairs[pair_index, 0], pairs[pair_index, 1], pairs[pair_index, 2] = a, b, 0
                pair_count += 1
            pairs[pair_index, 2] += 1
    return pair_count


@kernel
def compute_top_k_similarity(pairs: Array, depth: int) -> float:
    """Return 1 - (KL(P||Q) + KL(Q||P)) / 2 over the top `depth` ranks.

    `pairs` has rows of (a, b, count). By the chain rule, KL_k = KL_1 + sum_i P(i) KL_(k-1)(without
    i).
    """
    divergence = 0.0
    for side in range(2):
        sum_a, sum_b, weighted_difference, item_count = 0.0, 0.0, 0.0, 0.0
        for pair_index in range(len(pairs)):
            a, b, count = pairs[pair_index, side], pairs[pair_index, 1 - side], pairs[pair_index, 2]
            sum_a, sum_b = sum_a + count * np.exp(a), sum_b + count * np.exp(b)
            weighted_difference = weighted_difference + count * np.exp(a) * (a - b)
            item_count = item_count + count
        divergence += weighted_difference / sum_a + np.log(sum_b / sum_a)
        for first in range(len(pairs) if depth > 1 and item_count > 2 else 0):
            a, b = pairs[first, side], pairs[first, 1 - side]
            probability = pairs[first, 2] * np.exp(a) / sum_a
            sum_a_2 = sum_a - np.exp(a)
            sum_b_2 = sum_b - np.exp(b)
            difference_2 = weighted_difference - np.exp(a) * (a - b)
            divergence += probability * (difference_2 / sum_a_2 + np.log(sum_b_2 / sum_a_2))
            for second in range(len(pairs) if depth > 2 and item_count > 3 else 0):
                a, b, count = pairs[second, side], pairs[second, 1 - side], pairs[second, 2]
                if count > (second == first):
                    weight = np.exp(a)
                    sum_a_3, sum_b_3 = sum_a_2 - weight, sum_b_2 - np.exp(b)
                    divergence_3 = (difference_2 - weight * (a - b)) / sum_a_3 + np.log(
                        sum_b_3 / sum_a_3
                    )
                    divergence += (
                        probability * (count - (second == first)) * weight / sum_a_2 * divergence_3
                    )
    return 1 - divergence / 2
