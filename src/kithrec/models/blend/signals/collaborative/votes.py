"""Votes for items from a user's nearest users, their links, and their items' neighbours.

The nearest users are found at query time. Each gets one weight per kind of vote, so a single pass
over their likes accumulates all kinds at once.
"""

from typing import Any

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, fill_zeros, inner_kernel
from kithrec.compute.simd import LANES, fma, load, prefetch, store
from kithrec.compute.topk import select_top_positive
from kithrec.models.blend.signals.collaborative.state import (
    CONTACTS_FLOOR,
    LENGTH_FLOOR,
    MAX_CONTACTS,
    MAX_LIKES,
    Graph,
)
from kithrec.models.blend.signals.collaborative.workspace import QueryArrays, Workspace

(
    SIMILAR_USERS,
    CLOSEST_USERS,
    ITEM_NEIGHBOUR_VOTES,
    FOLLOWED,
    FOLLOWERS,
    SECOND_DEGREE,
    LINKED_SIMILARITY,
    FOLLOWED_COUNT,
) = range(LANES)
#: The columns of `Workspace.user_statistics`.
(
    PREFERENCE_SUM,
    ROW_COUNT,
    FOLLOWING,
    FOLLOWED_BY,
    MAX_SIMILARITY,
    HAS_LIKES,
    VISITED_COUNT,
    RARITY,
) = range(LANES)

SIMILAR_USER_COUNT = 150
#: The number of second-degree neighbours: users who have contacts in common with the query.
SECOND_DEGREE_COUNT = 60
#: These scale each kind of vote to about the magnitude of the `SIMILAR_USERS` vote.
CLOSEST_SCALE, SECOND_DEGREE_SCALE, LINKED_SIMILARITY_SCALE, COUNT_SCALE = 30, 10, 5, 1 / 8
#: With more items than this, `Workspace.slots` exceeds the cache and is worth prefetching.
MAX_CACHED_ITEMS = 250_000
#: The weight of a user as a group's neighbour, since other groups predict its choices better.
USER_WEIGHT_FOR_GROUPS = 0.1


@inner_kernel
def gather_votes(graph: Graph, query_arrays: QueryArrays, row: int, workspace: Workspace) -> int:
    """Fill `workspace.votes` and `workspace.pool` for query `row`, and return the pool size."""
    visited_count, squared_norm = _accumulate_similarities(graph, query_arrays, row, workspace)
    pool_size = _add_similar_user_votes(graph, query_arrays, row, workspace, visited_count)
    pool_size = _add_link_votes(graph, query_arrays, row, workspace, pool_size)
    for node in workspace.visited_by_likes[:visited_count]:
        workspace.similarity_sums[node] = 0

    pool_size = _add_item_votes(graph, query_arrays, row, workspace, pool_size)
    preferences = query_arrays.preferences
    statistics = workspace.user_statistics
    preference_sum = np.float32(0)
    for entry in range(preferences.starts[row], preferences.starts[row + 1]):
        preference_sum += preferences.values[entry]
    statistics[PREFERENCE_SUM], statistics[HAS_LIKES] = np.log1p(preference_sum), preference_sum > 0
    statistics[ROW_COUNT] = np.log1p(
        np.float32(preferences.starts[row + 1] - preferences.starts[row])
    )
    statistics[VISITED_COUNT] = np.log1p(np.float32(visited_count))
    statistics[RARITY] = squared_norm / (preference_sum + 1)
    return pool_size


@inner_kernel
def _add_similar_user_votes(
    graph: Graph, query_arrays: QueryArrays, row: int, workspace: Workspace, visited_count: int
) -> int:
    sums = workspace.similarity_sums
    lanes = workspace.lanes
    scores = workspace.scores[:visited_count]
    for index in range(visited_count):
        node = workspace.visited_by_likes[index]
        scores[index] = sums[node] * (node != query_arrays.nodes[row])
        if node < query_arrays.first_group < len(sums):
            scores[index] *= USER_WEIGHT_FOR_GROUPS
    pool_size, max_similarity = workspace.empty_slot + 1, np.float32(0)
    neighbour_count = _select_nearest(
        graph.likes, workspace.visited_by_likes, scores, np.int64(SIMILAR_USER_COUNT), workspace
    )
    for index in workspace.top_indices[:neighbour_count]:
        node, similarity = workspace.visited_by_likes[index], scores[index]
        fill_zeros(lanes)
        lanes[SIMILAR_USERS] = similarity
        lanes[CLOSEST_USERS] = CLOSEST_SCALE * similarity * similarity * similarity
        # A group has no followers, so for a group query this lane holds similar groups' votes.
        lanes[FOLLOWERS] = similarity * (node >= query_arrays.first_group)
        pool_size = _add_row_votes(graph.likes, node, workspace, pool_size)
        max_similarity = max(max_similarity, similarity)
    workspace.user_statistics[MAX_SIMILARITY] = max_similarity
    return pool_size


@inner_kernel
def _add_item_votes(
    graph: Graph, query_arrays: QueryArrays, row: int, workspace: Workspace, pool_size: int
) -> int:
    preferences = query_arrays.preferences
    fill_zeros(workspace.lanes)
    for entry in range(preferences.starts[row], preferences.starts[row + 1]):
        _prefetch_row(graph.item_neighbours, np.uint32(preferences.columns[entry]))
    for entry in range(preferences.starts[row], preferences.starts[row + 1]):
        if preferences.values[entry] > 0:
            workspace.lanes[ITEM_NEIGHBOUR_VOTES] = preferences.values[entry]
            pool_size = _add_row_votes(
                graph.item_neighbours, np.uint32(preferences.columns[entry]), workspace, pool_size
            )
    return pool_size


@inner_kernel
def list_contacts(
    graph: Graph, query_arrays: QueryArrays, row: int, workspace: Workspace
) -> tuple[int, int]:
    """Fill `workspace.contacts`, and return the number of followed users and the total number."""
    friends = query_arrays.friends
    followers = graph.followers
    query_node = query_arrays.followed[row]
    first, last = friends.starts[row], friends.starts[row + 1]
    weights, count, weight_sum = workspace.contact_weights, 0, np.float32(1e-30)
    for entry in range(first, last, 1 + (last - first) // (2 * MAX_CONTACTS)):
        workspace.contacts[count], weights[count] = friends.columns[entry], friends.values[entry]
        weight_sum += weights[count]
        count += 1
    for index in range(count):
        weights[index] = weights[index] / weight_sum * np.float32(count)
    first = followers.starts[max(query_node, 0)]
    follower_count = (
        min(followers.starts[query_node + 1] - first, MAX_CONTACTS) if query_node >= 0 else 0
    )
    for index in range(follower_count):
        workspace.contacts[count + index] = followers.columns[first + index]
        weights[count + index] = 1
    return count, count + follower_count


@inner_kernel
def _add_link_votes(
    graph: Graph, query_arrays: QueryArrays, row: int, workspace: Workspace, pool_size: int
) -> int:
    """Add the votes of followed users, followers and second-degree neighbours."""
    scales, sums, lanes = graph.like_scales, workspace.similarity_sums, workspace.lanes
    followed_count, count = list_contacts(graph, query_arrays, row, workspace)
    visited_count = np.int64(0)
    for node in workspace.contacts[:count]:
        _prefetch_row(graph.likes, node)
        _prefetch_row(graph.contacts, node)
    for contact_index in range(count):
        node, weight = workspace.contacts[contact_index], workspace.contact_weights[contact_index]
        fill_zeros(lanes)
        if contact_index < followed_count:
            lanes[FOLLOWED], lanes[FOLLOWED_COUNT] = weight * scales[node], weight * COUNT_SCALE
        else:
            lanes[FOLLOWERS] = scales[node]
        lanes[LINKED_SIMILARITY] = sums[node]
        pool_size = _add_row_votes(graph.likes, node, workspace, pool_size)
        visited_count = _accumulate_contacts(
            graph.contacts, node, graph.link_scales[node], workspace, visited_count
        )

    scores = workspace.scores[:visited_count]
    query_scale = np.float32(1 / np.sqrt(CONTACTS_FLOOR + count))
    for index in range(visited_count):
        node = workspace.visited_by_links[index]
        is_other = node != query_arrays.nodes[row]
        scores[index] = workspace.link_sums[node] * query_scale * is_other
        workspace.link_sums[node] = 0
    neighbour_count = _select_nearest(
        graph.likes, workspace.visited_by_links, scores, np.int64(SECOND_DEGREE_COUNT), workspace
    )
    for index in workspace.top_indices[:neighbour_count]:
        node = workspace.visited_by_links[index]
        fill_zeros(lanes)
        lanes[SECOND_DEGREE] = SECOND_DEGREE_SCALE * scores[index] * scales[node]
        lanes[LINKED_SIMILARITY] = LINKED_SIMILARITY_SCALE * scores[index] * sums[node]
        pool_size = _add_row_votes(graph.likes, node, workspace, pool_size)
    following_count = query_arrays.friends.starts[row + 1] - query_arrays.friends.starts[row]
    workspace.user_statistics[FOLLOWING] = np.log1p(np.float32(following_count))
    workspace.user_statistics[FOLLOWED_BY] = np.log1p(np.float32(count - followed_count))
    return pool_size


@inner_kernel
def _prefetch_row(rows: Csr, row: Any) -> None:
    """Prefetch the start of `row`, since memory latency dominates on large data."""
    for entry in (rows.starts[row], rows.starts[row] + 16):
        prefetch(rows.columns, entry)
        prefetch(rows.values, entry)


@inner_kernel
def _select_nearest(
    likes: Csr, visited_nodes: Array, scores: Array, count: Any, workspace: Workspace
) -> int:
    """Write the indices of the `count` highest `scores` to `workspace.top_indices`.

    Prefetch the likes of those nodes, and return how many were selected.
    """
    top_indices = workspace.top_indices[
        : select_top_positive(scores, count, workspace.histogram, workspace.top_indices)
    ]
    for index in top_indices:
        _prefetch_row(likes, visited_nodes[index])
    for index in top_indices:
        for entry in range(
            likes.starts[visited_nodes[index]], likes.starts[visited_nodes[index] + 1]
        ):
            if len(workspace.slots) < MAX_CACHED_ITEMS:
                break
            prefetch(workspace.slots, likes.columns[entry])
    return len(top_indices)


@inner_kernel
def _accumulate_similarities(
    graph: Graph, query_arrays: QueryArrays, row: int, workspace: Workspace
) -> tuple[int, Any]:
    """Accumulate each node's cosine with query `row` in `workspace.similarity_sums`.

    Return the number of visited nodes and the squared norm of the query.
    """
    preferences, item_users, sums = query_arrays.preferences, graph.fans, workspace.similarity_sums
    first, last = preferences.starts[row], preferences.starts[row + 1]
    visited_count, squared_norm, visited_nodes = 0, np.float32(0), workspace.visited_by_likes
    sampled_entries = range(first, last, 1 + (last - first) // (2 * MAX_LIKES))
    for entry in sampled_entries:
        item, preference = preferences.columns[entry], preferences.values[entry]
        squared_norm += preference * preference * graph.item_scales[item]
        _prefetch_row(item_users, np.uint32(item))
    query_scale = np.float32(1 / np.sqrt(squared_norm + LENGTH_FLOOR))
    for entry in sampled_entries:
        item, preference = preferences.columns[entry], preferences.values[entry]
        if preference <= 0:
            continue
        damped_weight = preference * graph.item_scales[item] * query_scale
        for user_entry in range(
            np.uint64(item_users.starts[item]), np.uint64(item_users.starts[item + 1])
        ):
            node = np.uint32(item_users.columns[user_entry])
            visited_nodes[np.uint64(min(visited_count, len(sums)))] = node
            visited_count += sums[node] == 0
            sums[node] += damped_weight * item_users.values[user_entry]

    return min(visited_count, len(sums)), squared_norm


@inner_kernel
def _accumulate_contacts(
    contacts: Csr, contact: Any, scale: Any, workspace: Workspace, visited_count: Any
) -> Any:
    sums, visited_nodes = workspace.link_sums, workspace.visited_by_links
    weight = np.sqrt(abs(scale)) + np.float32(1e-6)
    first, last = contacts.starts[contact], contacts.starts[contact + 1]
    for entry in range(np.uint64(first), np.uint64(last)):
        node = np.uint32(contacts.columns[entry])
        visited_nodes[np.uint64(min(visited_count, len(sums)))] = node
        visited_count += sums[node] == 0
        sums[node] += weight * contacts.values[entry]
    return min(visited_count, len(sums))


@inner_kernel
def _add_row_votes(likes: Csr, node: Any, workspace: Workspace, pool_size: int) -> Any:
    weights = load(workspace.lanes, 0)
    empty_slot = np.uint32(workspace.empty_slot)
    end = np.uint32(pool_size)
    votes, pool, slots = workspace.votes, workspace.pool, workspace.slots
    for entry in range(np.uint64(likes.starts[node]), np.uint64(likes.starts[node + 1])):
        item = np.uint32(likes.columns[entry])
        is_new = slots[item] == empty_slot
        slot = end if is_new else slots[item]
        slots[item], pool[end] = slot, item
        end = np.uint32(end + is_new)
        store(votes, slot * LANES, fma(likes.values[entry], weights, load(votes, slot * LANES)))
    return np.int64(end)
