"""A group's tokens, and the member sets whose items inform a member's distribution.

A circle is one such set: the member alone, their friends, or their common-interest set.
"""

from typing import NamedTuple

import numpy as np

from kithrec.compute.csr import Csr, get_row_view
from kithrec.compute.kernel import Array, kernel
from kithrec.compute.topk import allocate_heaps, push_to_heap


class Tokens(NamedTuple):
    #: The distinct items in the members' histories, ascending.
    items: Array
    #: Members by indices into `items`, and its transpose.
    rows: Csr
    item_members: Csr

    @staticmethod
    def from_history(history: Csr) -> Tokens:
        order = history.columns.argsort()
        sorted_items, ones = history.columns[order], np.ones(len(order), np.float32)
        is_first = np.diff(sorted_items, prepend=-1) > 0
        local_indices = np.empty(len(order), np.int32)
        local_indices[order] = is_first.cumsum() - 1
        starts = np.append(np.flatnonzero(is_first), len(order))
        item_members = Csr.from_arrays(starts, history.row_indices[order], ones)
        return Tokens(
            sorted_items[is_first],
            Csr.from_arrays(history.starts, local_indices, ones),
            item_members,
        )


def find_common_interest_sets(tokens: Tokens, size: int) -> Csr:
    """Return, per member, the `size` other members with the highest positive history cosine."""
    member_count = tokens.rows.height
    if min(size, member_count - 1) == 0:
        return Csr.empty(member_count)
    neighbours, cosines = allocate_heaps(member_count, min(size, member_count - 1))
    norms = np.sqrt(np.maximum(tokens.rows.lengths, 1))
    _find_most_similar(
        tokens.rows,
        tokens.item_members,
        norms,
        np.zeros(member_count, np.int32),
        neighbours,
        cosines,
    )
    neighbours.sort(axis=1)
    columns = neighbours[neighbours >= 0]
    return Csr.from_lengths((neighbours >= 0).sum(axis=1), columns, np.ones(len(columns)))


@kernel
def _find_most_similar(
    rows: Csr,
    item_members: Csr,
    norms: Array,
    overlap_counts: Array,
    neighbours: Array,
    cosines: Array,
) -> None:
    for member in range(len(neighbours)):
        for item in get_row_view(rows, member):
            for other_member in get_row_view(item_members, item):
                overlap_counts[np.uint32(other_member)] += 1
        for other_member in range(len(neighbours)):
            if overlap_counts[other_member] and other_member != member:
                push_to_heap(
                    neighbours[member],
                    cosines[member],
                    other_member,
                    np.float32(overlap_counts[other_member] / norms[other_member]),
                )
            overlap_counts[other_member] = 0


@kernel
def compute_circle_weights(
    circle: Csr,
    switch_probabilities: Array,
    history_lengths: Array,
    prior_strength: float,
    item_count: int,
    prior_mixtures: Array,
    count_weights: Array,
    prior_weights: Array,
) -> None:
    """Compute the coefficients of each member's item distribution psi over their circle.

    psi is a normalised sum of counts and priors, here multiplied by the member's entry in
    `switch_probabilities`. The coefficient of one count is written to `count_weights`, and those of
    the prior's topics are added to `prior_weights`.
    """
    for member in range(len(switch_probabilities)):
        circle_members, token_count = get_row_view(circle, member), 0.0
        for other_member in circle_members:
            token_count += history_lengths[other_member]
        count_weights[member] = switch_probabilities[member] / (
            token_count + max(len(circle_members), 1) * prior_strength * item_count
        )
        # With an empty circle, use the member's own prior.
        for index in range(max(len(circle_members), 1)):
            mixture = prior_mixtures[circle_members[index] if len(circle_members) else member]
            for topic in range(len(mixture)):
                prior_weights[member, topic] += (
                    count_weights[member] * prior_strength * mixture[topic]
                )


@kernel
def add_circle_counts(circle: Csr, count_weights: Array, tokens: Csr, scores: Array) -> None:
    """Add `count_weights[member]` to `scores` for each token of each member of their circle.

    `tokens` is members by the columns of `scores`.
    """
    for member in range(len(scores)):
        row, weight = scores[member], np.float32(count_weights[member])
        for other_member in get_row_view(circle, member):
            for column in get_row_view(tokens, other_member):
                row[np.uint32(column)] += weight
