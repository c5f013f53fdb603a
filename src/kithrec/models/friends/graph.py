"""Candidate generation and features for link prediction, from short walks on the graph."""

from typing import NamedTuple

import numpy as np

from kithrec.compute.csr import Csr, contains_sorted, get_row_view
from kithrec.compute.kernel import Array, approximate_log2p, inner_kernel, kernel, to_readonly
from kithrec.compute.topk import push_to_heap
from kithrec.data.dataset import Dataset

#: The walks, each with its weight in the candidate retrieval score.
WALKS = {
    "common contacts": 0.0,
    "Adamic-Adar": 0.5,
    "resource allocation": 1.0,
    "followed by the followed": 0.3,
    "follows the followed": 0.1,
    "followed by followers": 0.1,
    "three steps": 0.5,
    "cosine of histories": 0.5,
}
(
    COMMON_CONTACTS,
    ADAMIC_ADAR,
    ALLOCATION,
    FOLLOWEE_FOLLOWEES,
    FOLLOWEE_FOLLOWERS,
    FOLLOWER_FOLLOWEES,
    THREE_STEPS,
    HISTORY_COSINE,
) = range(len(WALKS))
FEATURES = (
    *WALKS,
    *(f"relative {name}" for name in WALKS),
    *("log candidate followers", "log candidate followees", "log candidate interactions"),
    *("follows you", "fraction of candidate contacts", "fraction of query contacts"),
    *("log query contacts", "log query interactions"),
)
#: Rows are sampled to these lengths, so that a hub cannot make a walk quadratic.
MAX_CONTACTS, MAX_ITEM_USERS = 400, 200
#: The third step starts from this many of the top users after two steps.
THIRD_STEP_SOURCES = 40
#: Scales each walk's typical sum to about 1, where log(1 + x) stops being linear.
_WALK_SCALES = to_readonly(np.array([1, 3, 20, 5, 5, 5, 100, 30]), np.float32)
_WALK_WEIGHTS = to_readonly(np.array([*WALKS.values()]), np.float32)
_WALK_COUNT = len(WALKS)


class Graph(NamedTuple):
    follows: Csr
    followers: Csr
    contacts: Csr
    #: Items by users with positive feedback. Each value is the user's term of the cosine.
    item_users: Csr
    #: Per user: the numbers of followers, followees, interactions and contacts.
    counts: Array
    popular_users: Array

    @staticmethod
    def from_links(data: Dataset, links: Csr, seed: int) -> Graph:
        followers, preferences = links.transpose(data.user_count), data.tastes
        contacts = links.union(followers)
        item_weights = 1 / np.log2(2 + data.item_counts, dtype=np.float32) ** 2
        weights = preferences.values * item_weights[preferences.columns]
        norms = np.sqrt(preferences.sum_rows(weights) + 0.1).repeat(preferences.lengths)
        item_users = preferences.replace_values(weights / norms).filter_entries(weights > 0)
        counts = [part.lengths for part in (followers, links, preferences, contacts)]
        return Graph(
            links.sample_per_row(MAX_CONTACTS, seed),
            followers.sample_per_row(MAX_CONTACTS, seed),
            contacts.sample_per_row(MAX_CONTACTS, seed),
            item_users.transpose(data.item_slots).sample_per_row(MAX_ITEM_USERS, seed),
            to_readonly(np.column_stack(counts), np.float32),
            to_readonly(np.argsort(-followers.lengths, kind="stable"), np.int32),
        )


FOLLOWERS, FOLLOWING, INTERACTIONS, CONTACTS = range(4)


class WalkWorkspace(NamedTuple):
    """Reusable buffers: the walk sums (users by walks) and the visited users.

    `sums` and `is_visited` are zero before and after each query.
    """

    sums: Array
    is_visited: Array
    visited: Array

    @staticmethod
    def allocate(user_count: int) -> WalkWorkspace:
        sums = np.zeros((user_count, len(WALKS)), np.float32)
        return WalkWorkspace(sums, np.zeros(user_count, bool), np.zeros(user_count + 1, np.int32))


class QueryUsers(NamedTuple):
    """The batch of users to find candidates for. A guest's index is -1."""

    indices: Array
    follows: Csr
    followers: Csr
    contacts: Csr
    preferences: Csr


def generate_candidates(
    graph: Graph,
    indices: Array,
    follows: Csr,
    preferences: Csr,
    candidate_count: int,
    workspace: WalkWorkspace,
) -> tuple[Array, Array]:
    """Return the candidates (query users by `candidate_count`, padded with -1) and features."""
    followers = graph.followers.take(indices)
    parts = (
        follows,
        followers,
        follows.union(followers),
        preferences.filter_entries(preferences.values > 0),
    )
    queries = QueryUsers(
        to_readonly(indices, np.int32), *(part.sample_per_row(MAX_CONTACTS, 0) for part in parts)
    )
    candidate_users = np.full((len(indices), candidate_count), -1, np.int32)
    features = np.zeros((*candidate_users.shape, len(FEATURES)), np.float32)
    heap = np.empty(max(candidate_count, THIRD_STEP_SOURCES), np.float32)
    max_sums = np.empty(len(WALKS), np.float32)
    source_users = np.empty(THIRD_STEP_SOURCES, np.int32)
    _fill_candidates(
        graph, queries, follows, workspace, heap, max_sums, source_users, candidate_users, features
    )
    return candidate_users, features


@kernel
def _fill_candidates(
    graph: Graph,
    queries: QueryUsers,
    followed: Csr,
    workspace: WalkWorkspace,
    heap: Array,
    max_sums: Array,
    source_users: Array,
    candidate_users: Array,
    features: Array,
) -> None:
    sums = workspace.sums
    for row in range(len(candidate_users)):
        query_user, followees = queries.indices[row], get_row_view(followed, row)
        visited_count = _run_walks(
            graph, queries, row, workspace, heap[: len(source_users)], source_users
        )
        for user in graph.popular_users[: candidate_users.shape[1] + len(followees) + 1]:
            visited_count = _add_weight(workspace, user, COMMON_CONTACTS, 0, visited_count)
        for walk in range(_WALK_COUNT):
            max_sums[walk] = 1e-9
        for user in workspace.visited[:visited_count]:
            workspace.is_visited[user] = user != query_user and not contains_sorted(followees, user)
            for walk in range(_WALK_COUNT if workspace.is_visited[user] else 0):
                max_sums[walk] = max(max_sums[walk], sums[user, walk])
        for index in range(len(heap)):
            heap[index] = -np.inf
        for user in workspace.visited[:visited_count]:
            score = np.float32(1e-3) * approximate_log2p(graph.counts[user, FOLLOWERS])
            for walk in range(_WALK_COUNT):
                score += _WALK_WEIGHTS[walk] * sums[user, walk] / max_sums[walk]
            if workspace.is_visited[user]:
                push_to_heap(candidate_users[row], heap[: candidate_users.shape[1]], user, score)
        for candidate_index, user in enumerate(candidate_users[row]):
            if user >= 0:
                _write_features(
                    graph, queries, row, user, sums[user], max_sums, features[row, candidate_index]
                )
        for user in workspace.visited[:visited_count]:
            workspace.is_visited[user] = False
            for walk in range(_WALK_COUNT):
                sums[user, walk] = 0


@inner_kernel
def _run_walks(
    graph: Graph,
    queries: QueryUsers,
    row: int,
    workspace: WalkWorkspace,
    heap: Array,
    source_users: Array,
) -> int:
    """Accumulate all walks from query `row` in `workspace`, and return the visited user count."""
    visited_count, counts = 0, graph.counts
    for contact in get_row_view(queries.contacts, row):
        degree = 1 + counts[contact, CONTACTS]
        inverse_log_degree = 1 / np.log(1 + degree)
        for user in get_row_view(graph.contacts, contact):
            visited_count = _add_weight(workspace, user, COMMON_CONTACTS, 1, visited_count)
            workspace.sums[user, ADAMIC_ADAR] += inverse_log_degree
            workspace.sums[user, ALLOCATION] += 1 / degree
    for index in range(len(source_users)):
        source_users[index], heap[index] = -1, -np.inf
    for user in workspace.visited[:visited_count]:
        if user != queries.indices[row]:
            push_to_heap(source_users, heap, user, workspace.sums[user, ALLOCATION])
    for index, contact in enumerate(source_users):
        if contact >= 0:
            weight = heap[index] / (1 + counts[contact, CONTACTS])
            visited_count = _add_weight_to_all(
                workspace, get_row_view(graph.contacts, contact), THREE_STEPS, weight, visited_count
            )
    for contact in get_row_view(queries.follows, row):
        followees, followers = (
            get_row_view(graph.follows, contact),
            get_row_view(graph.followers, contact),
        )
        visited_count = _add_weight_to_all(
            workspace, followees, FOLLOWEE_FOLLOWEES, (1 + len(followees)) ** -0.5, visited_count
        )
        visited_count = _add_weight_to_all(
            workspace, followers, FOLLOWEE_FOLLOWERS, (1 + len(followers)) ** -0.5, visited_count
        )
    for contact in get_row_view(queries.followers, row):
        followees = get_row_view(graph.follows, contact)
        visited_count = _add_weight_to_all(
            workspace, followees, FOLLOWER_FOLLOWEES, (1 + len(followees)) ** -0.5, visited_count
        )
    items, item_users = get_row_view(queries.preferences, row), graph.item_users
    for item in items:
        for entry in range(item_users.starts[item], item_users.starts[item + 1]):
            visited_count = _add_weight(
                workspace,
                item_users.columns[entry],
                HISTORY_COSINE,
                item_users.values[entry],
                visited_count,
            )
    return visited_count


@inner_kernel
def _write_features(
    graph: Graph, queries: QueryUsers, row: int, user: int, sums: Array, max_sums: Array, out: Array
) -> None:
    """Write the `FEATURES` of candidate `user` for query `row` to `out`."""
    for walk in range(_WALK_COUNT):
        out[walk] = approximate_log2p(_WALK_SCALES[walk] * sums[walk])
        out[_WALK_COUNT + walk] = np.sqrt(sums[walk] / max_sums[walk])
    user_counts, contact_count = graph.counts[user], len(get_row_view(queries.contacts, row))
    count_features = (
        approximate_log2p(user_counts[FOLLOWERS]),
        approximate_log2p(user_counts[FOLLOWING]),
        approximate_log2p(user_counts[INTERACTIONS]),
        np.float32(contains_sorted(get_row_view(queries.followers, row), user)),
        np.float32(np.sqrt(sums[COMMON_CONTACTS] / (1 + user_counts[CONTACTS]))),
        np.float32(np.sqrt(sums[COMMON_CONTACTS] / (1 + contact_count))),
        approximate_log2p(contact_count),
        approximate_log2p(len(get_row_view(queries.preferences, row))),
    )
    for index in range(len(count_features)):
        out[2 * _WALK_COUNT + index] = count_features[index]


@inner_kernel
def _add_weight(
    workspace: WalkWorkspace, user: int, walk: int, weight: float, visited_count: int
) -> int:
    """Add `weight` to one walk's sum for `user`, and return the new `visited_count`."""
    workspace.visited[visited_count] = user
    visited_count += not workspace.is_visited[user]
    workspace.is_visited[user] = True
    workspace.sums[user, walk] += weight
    return visited_count


@inner_kernel
def _add_weight_to_all(
    workspace: WalkWorkspace, users: Array, walk: int, weight: float, visited_count: int
) -> int:
    for user in users:
        visited_count = _add_weight(workspace, user, walk, weight, visited_count)
    return visited_count
