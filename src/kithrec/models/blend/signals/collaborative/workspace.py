"""The inputs and the reusable buffers of the collaborative kernel."""

from typing import NamedTuple

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.compute.simd import LANES, WIDE_LANES, allocate_padded
from kithrec.compute.topk import HISTOGRAM_BINS
from kithrec.models.blend.signals.collaborative.state import MAX_CONTACTS, Graph

#: The number of queries for which the head is scored at once, since its vectors exceed the cache.
USER_BLOCK_SIZE = 12


class QueryArrays(NamedTuple):
    nodes: Array
    followed: Array
    preferences: Csr
    friends: Csr
    vectors: Array
    #: For group queries, the first node that is a group. Otherwise the number of nodes.
    first_group: int


class Workspace(NamedTuple):
    """One thread's buffers. All sums are zero between queries."""

    similarity_sums: Array
    link_sums: Array
    #: The nodes whose sum is nonzero.
    visited_by_likes: Array
    visited_by_links: Array
    #: The head, then one empty slot, then the other items that have a vote. Indexing the votes by
    #: slot, not by item, keeps them in the CPU cache.
    pool: Array
    #: Each item's slot in the pool, or `empty_slot`.
    slots: Array
    empty_slot: int
    #: Slots by kinds of vote.
    votes: Array
    #: A mask over the items, for dropping candidates that several signals proposed.
    is_listed: Array
    scores: Array
    top_indices: Array
    histogram: Array
    #: The head's ALS, friends' ALS and EASE scores, and their weighted sum. The empty slot stays 0.
    head_scores: Array
    head_sum: Array
    #: For each query of a block: its ALS vector and its contacts' mean, and the head's scores by
    #: each.
    block_vectors: Array
    block_scores: Array
    #: The followed users and then the followers, with a weight for each.
    contacts: Array
    contact_weights: Array
    friend_vector: Array
    #: The norm of the query's ALS vector.
    vector_length: Array
    #: The inverse of the query's maximum for each vote, and for each head score.
    vote_scales: Array
    score_scales: Array
    user_statistics: Array
    #: The weight in each lane of the node whose votes are being added.
    lanes: Array

    @staticmethod
    def from_graph(graph: Graph) -> Workspace:
        node_count = len(graph.node_vectors)
        item_slots = len(graph.item_vectors)
        head_size = len(graph.ease)
        pool_capacity, factors = head_size + item_slots + WIDE_LANES, graph.item_vectors.shape[1]
        buffer_length = max(node_count + 1, pool_capacity)
        pool = np.full(pool_capacity, item_slots - 1, np.uint32)
        pool[: len(graph.head)] = graph.head
        vote_scales, score_scales, user_statistics, lanes = allocate_padded(4, LANES)
        return Workspace(
            similarity_sums=np.zeros(node_count, np.float32),
            link_sums=np.zeros(node_count, np.float32),
            visited_by_likes=np.empty(node_count + 1, np.uint32),
            visited_by_links=np.empty(node_count + 1, np.uint32),
            pool=pool,
            slots=graph.head_slots.astype(np.uint32),
            empty_slot=head_size,
            votes=allocate_padded(pool_capacity, LANES),
            is_listed=np.zeros(item_slots, bool),
            scores=np.empty(buffer_length, np.float32),
            top_indices=np.empty(buffer_length, np.uint32),
            histogram=np.zeros(HISTOGRAM_BINS + 1, np.int32),
            head_scores=allocate_padded(3, head_size + 1),
            head_sum=allocate_padded(1, head_size + 1)[0],
            block_vectors=np.zeros((2 * USER_BLOCK_SIZE, factors), np.float32),
            block_scores=allocate_padded(2 * USER_BLOCK_SIZE, head_size),
            contacts=np.empty(3 * MAX_CONTACTS, np.uint32),
            contact_weights=np.empty(3 * MAX_CONTACTS, np.float32),
            friend_vector=np.zeros(factors, np.float32),
            vector_length=np.zeros(1, np.float32),
            vote_scales=vote_scales,
            score_scales=score_scales,
            user_statistics=user_statistics,
            lanes=lanes,
        )
