"""The state of the collaborative signal, and its fitting.

A node is a user, or a group that has its own history. Group indices follow the user indices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from kithrec.algorithms.als import (
    UPDATE_SWEEPS,
    AlsSolver,
    initialise_vectors,
    reinitialise_zero_vectors,
)
from kithrec.algorithms.ease import compute_ease_weights
from kithrec.algorithms.item_knn import ItemCosines
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.compute.simd import WIDE_LANES, copy_aligned
from kithrec.compute.topk import argsort_top_k
from kithrec.data.dataset import Dataset
from kithrec.data.merge import IndexMap
from kithrec.models.blend.options import BlendOptions
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.blend.signal import FitContext, Signal
from kithrec.models.factor.vectors import scale_penalty
from kithrec.models.layout import Floats, Indices, Layout, Sparse, State

#: Seeded samples of these sizes keep a popular item or a hub user from making a traversal
#: quadratic.
MAX_LIKES, MAX_ITEM_USERS, MAX_CONTACTS = 400, 500, 150
#: The head is the most popular items. ALS and EASE score all of it, in blocks of this many items.
HEAD_BLOCK_SIZE = WIDE_LANES
#: The head has the items with at least `MIN_HEAD_ITEM_ROWS` rows, and at least `MIN_HEAD_SIZE`
#: items.
MIN_HEAD_SIZE, MIN_HEAD_ITEM_ROWS = 1024, 30
#: The vote of a neighbour's dislike, which still shows what similar users are exposed to.
DISLIKE_VOTE = 0.4
ITEM_NEIGHBOURS, MIN_ITEM_USERS, NEIGHBOUR_SHRINKAGE = 20, 2, 2
#: This scales a close item neighbour's vote to the magnitude of the other votes.
NEIGHBOUR_SCALE = 25
EASE_DROPOUT = 0.15
#: Added to a node's squared norm, like count and contact count, so that a node with very little
#: data does not get a cosine near 1.
LENGTH_FLOOR, LIKES_FLOOR, CONTACTS_FLOOR = 0.2, 5, 3


class Graph(NamedTuple):
    """The arrays of the state that the kernels read."""

    likes: Csr
    #: Items by nodes. Each value is divided by the norm of the node's damped likes, for cosines.
    fans: Csr
    item_neighbours: Csr
    followers: Csr
    #: Links in either direction. Each value is the `link_scales` entry of the target node.
    contacts: Csr
    #: For each node, the inverse norms of its likes and of its contacts.
    like_scales: Array
    link_scales: Array
    #: For each item, its weight in the similarity of two users.
    item_scales: Array
    by_popularity: Array
    node_vectors: Array
    item_vectors: Array
    item_lengths: Array
    #: The head's items, and each item's slot among them, or the padded head size if it has none.
    head: Array
    head_slots: Array
    #: The head's vectors, as blocks by factors by items.
    head_vectors: Array
    #: The EASE weights, quantised to save memory bandwidth: a weight is step * (byte - zero).
    ease: Array
    ease_steps: Array
    ease_zeros: Array


def build_layout(data: Dataset, factors: int, head_size: int) -> Layout:
    node_count = data.user_count + len(data.groups)
    item_slots = data.item_slots
    block_count = -(-head_size // HEAD_BLOCK_SIZE)
    return {
        "likes": Sparse(node_count, item_slots),
        "fans": Sparse(item_slots, node_count),
        "item_neighbours": Sparse(item_slots, item_slots),
        "followers": Sparse(node_count, node_count),
        "contacts": Sparse(node_count, node_count),
        "like_scales": Floats((node_count,)),
        "link_scales": Floats((node_count,)),
        "item_scales": Floats((item_slots,)),
        "by_popularity": Indices((item_slots,), item_slots),
        "node_vectors": Floats((node_count, factors)),
        "item_vectors": Floats((item_slots, factors)),
        "item_lengths": Floats((item_slots,)),
        "gram": Floats((factors,)),
        "head": Indices((head_size,), item_slots),
        "head_slots": Indices((item_slots,), block_count * HEAD_BLOCK_SIZE + 1),
        "head_vectors": Floats((block_count, factors, HEAD_BLOCK_SIZE)),
        "ease": Indices((block_count * HEAD_BLOCK_SIZE,) * 2, 256, np.uint8),
        "ease_steps": Floats((block_count * HEAD_BLOCK_SIZE,)),
        "ease_zeros": Floats((block_count * HEAD_BLOCK_SIZE,)),
    }


def create_solver(data: Dataset, options: BlendOptions) -> AlsSolver:
    return AlsSolver(scale_penalty(options.penalty, data.row_count), options.confidence)


def fold_in_vectors(preferences: Csr, data: Dataset, options: BlendOptions, state: State) -> Array:
    """Return the ALS vectors of the histories in `preferences`, given the item vectors of
    `state`.
    """
    likes = compute_confidences(preferences, data.item_counts).filter_entries(
        preferences.values > 0
    )
    return create_solver(data, options).fold_in(likes, state["item_vectors"], state["gram"])


@dataclass(frozen=True)
class CollaborativeFitter:
    data: Dataset
    options: BlendOptions
    fitting: FitContext
    previous: Signal | None

    def fit_state(self) -> State:
        data, workers, seed = self.data, self.fitting.workers, self.fitting.seed
        preferences = data.tastes
        if len(data.groups):
            preferences = Csr.stack([preferences, data.group_history.tastes])
        likes = _to_votes(preferences)
        item_users = likes.transpose(data.item_slots)
        counts, item_users = item_users.lengths, item_users.sample_per_row(MAX_ITEM_USERS, seed)
        jobs: list[Callable[[], State]] = [
            partial(self._fit_ease, likes, counts),
            self._build_link_arrays,
            partial(self._build_neighbour_arrays, likes, item_users, counts),
        ]
        state = {
            name: array for part in workers.map_blocks(call, jobs) for name, array in part.items()
        }
        state["item_neighbours"] = self._find_item_neighbours(state["likes"], item_users)
        node_vectors, item_vectors, sweeps = self._build_initial_vectors()
        # The final node vectors are solved without the node's dislikes.
        weights = compute_confidences(likes, counts)
        positive_weights = weights.filter_entries(preferences.values > 0)
        del likes, item_users, jobs
        steps = workers.track_range(sweeps, "Fitting vectors")
        gram = create_solver(data, self.options).fit_factors(
            weights, node_vectors, item_vectors, steps, workers, positive_weights
        )
        head, padded_size = state["head"], len(state["ease"])
        head_vectors = np.zeros((padded_size, item_vectors.shape[1]), np.float32)
        head_slots = np.full(data.item_slots, padded_size)
        head_vectors[: len(head)], head_slots[head] = item_vectors[head], np.arange(len(head))
        return state | {
            "by_popularity": np.argsort(-data.like_counts, kind="stable"),
            "node_vectors": node_vectors,
            "item_vectors": item_vectors,
            "item_lengths": np.sqrt(np.einsum("ij,ij->i", item_vectors, item_vectors)),
            "gram": gram,
            "head_slots": head_slots,
            "head_vectors": head_vectors.reshape(
                -1, HEAD_BLOCK_SIZE, item_vectors.shape[1]
            ).transpose(0, 2, 1),
        }

    def update_partially(self, previous_state: State, update: PartialUpdate) -> State:
        """Recompute only the changed users' likes and vectors, and the link arrays."""
        data, maps, users = self.data, update.maps, update.users
        groups = data.user_count + np.arange(len(data.groups))
        node_map = IndexMap(np.append(maps.users.new_index, groups), data.user_count + len(groups))
        item_arrays = ("item_scales", "item_vectors", "item_lengths", "head_slots")
        state = previous_state | {
            name: update.remap_item_rows(previous_state[name]) for name in item_arrays
        }
        preferences = data.tastes.take(users)
        vectors = node_map.remap_array(previous_state["node_vectors"])
        vectors[users] = fold_in_vectors(preferences, data, self.options, state)
        likes = _to_votes(preferences).sample_per_row(MAX_LIKES, self.fitting.seed)
        lengths = np.append(data.tastes.lengths, data.group_history.rows.lengths)
        return (
            state
            | self._build_link_arrays()
            | {
                "likes": node_map.remap_rows(previous_state["likes"], maps.items).replace_rows(
                    users, likes
                ),
                "like_scales": (lengths + LIKES_FLOOR) ** -0.5,
                "fans": maps.items.remap_rows(previous_state["fans"], node_map),
                "item_neighbours": update.remap_item_graphs(previous_state["item_neighbours"]),
                "by_popularity": np.argsort(-data.like_counts, kind="stable"),
                "node_vectors": vectors,
                "head": maps.items.new_index[previous_state["head"]],
            }
        )

    @property
    def _reuses_item_models(self) -> bool:
        """Whether this is an update of large data, which reuses EASE and unchanged neighbours."""
        if self.previous is None or self.fitting.maps is None:
            return False
        return len(self.previous.state["head"]) > MIN_HEAD_SIZE

    def _fit_ease(self, likes: Csr, counts: Array) -> State:
        data, maps = self.data, self.fitting.maps
        if self._reuses_item_models and self.previous is not None and maps is not None:
            previous_state = self.previous.state
            return {
                "head": maps.items.new_index[previous_state["head"]],
                **{name: previous_state[name] for name in ("ease", "ease_steps", "ease_zeros")},
            }
        head_size = min(
            max(int((counts >= MIN_HEAD_ITEM_ROWS).sum()), MIN_HEAD_SIZE), self.options.head
        )
        head = argsort_top_k((counts + data.like_counts)[:-1], head_size)
        rows = likes.select_columns(head, data.item_slots)
        rows = rows.replace_values(
            rows.values * np.sqrt(compute_pair_weights(rows)).repeat(rows.lengths)
        )
        ease = compute_ease_weights(
            rows,
            -(-len(head) // HEAD_BLOCK_SIZE) * HEAD_BLOCK_SIZE,
            self.options.ease_penalty,
            EASE_DROPOUT,
        )
        row_minima = ease.min(axis=1)
        steps = np.maximum(ease.max(axis=1) - row_minima, 1e-20) / 254
        zeros = np.ceil(-row_minima / steps)
        ease /= steps[:, None]
        ease += zeros[:, None] + 0.5
        return {
            "head": head,
            "ease": ease.astype(np.uint8),
            "ease_steps": steps,
            "ease_zeros": zeros,
        }

    def _find_item_neighbours(self, likes: Csr, item_users: Csr) -> Csr:
        """Return each item's highest cosines, squared so that close neighbours dominate."""
        item_slots, maps, workers = self.data.item_slots, self.fitting.maps, self.fitting.workers
        cosines = ItemCosines.from_rows(
            likes,
            item_slots,
            NEIGHBOUR_SHRINKAGE,
            compute_pair_weights(likes),
            item_users.lengths >= MIN_ITEM_USERS,
        )
        retained_neighbours, changed_items = Csr.empty(0), np.arange(item_slots)
        if self._reuses_item_models and self.previous is not None and maps is not None:
            retained_neighbours = maps.items.remap_rows(
                self.previous.state["item_neighbours"], maps.items
            )
            changed_items = np.flatnonzero(
                maps.items.remap_array(self.previous.data.item_counts) != self.data.item_counts
            )
        new_neighbours = cosines.find_neighbours(
            item_users.take(changed_items), ITEM_NEIGHBOURS, workers, changed_items
        )
        rows = np.arange(item_slots)
        rows[changed_items] = retained_neighbours.height + np.arange(len(changed_items))
        return Csr.stack(
            [
                retained_neighbours,
                new_neighbours.replace_values(NEIGHBOUR_SCALE * new_neighbours.values**2),
            ]
        ).take(rows)

    def _build_initial_vectors(self) -> tuple[Array, Array, int]:
        """Return the initial node vectors and item vectors, and the number of sweeps to run."""
        data, maps, rng = self.data, self.fitting.maps, np.random.default_rng(self.fitting.seed)
        if self.previous is None or self.fitting.has_leakage:
            node_vectors = initialise_vectors(
                data.user_count + len(data.groups), self.options.factors, rng
            )
            return (
                node_vectors,
                copy_aligned(np.zeros((data.item_slots, self.options.factors), np.float32)),
                self.options.sweeps,
            )
        node_vectors, item_vectors = (
            self.previous.state[name] for name in ("node_vectors", "item_vectors")
        )
        if maps is not None:
            user_vectors, group_vectors = np.split(node_vectors, [self.previous.data.user_count])
            node_vectors = np.vstack(
                [maps.users.remap_array(user_vectors), maps.groups.remap_array(group_vectors)]
            )
            item_vectors = maps.items.remap_array(item_vectors)
        node_vectors, item_vectors = copy_aligned(node_vectors), copy_aligned(item_vectors)
        reinitialise_zero_vectors(node_vectors, rng)
        return node_vectors, item_vectors, min(self.options.sweeps, UPDATE_SWEEPS)

    def _build_link_arrays(self) -> State:
        seed, follows = self.fitting.seed, Csr.stack([self.data.links, self.data.members])
        followers = follows.transpose(follows.height)
        contacts = follows.union(followers)
        scales = (contacts.lengths + CONTACTS_FLOOR) ** -0.5
        contacts = contacts.sample_per_row(MAX_CONTACTS, seed)
        return {
            "followers": followers.sample_per_row(MAX_CONTACTS, seed),
            "contacts": contacts.replace_values(scales[contacts.columns]),
            "link_scales": scales,
        }

    def _build_neighbour_arrays(self, likes: Csr, item_users: Csr, counts: Array) -> State:
        # A common rare item is much stronger evidence of similarity than a common popular item.
        damping = ((2 / np.log2(2 + counts)) ** 3 / 2).astype(np.float32)
        damped_lengths = likes.sum_rows(likes.values**2 * damping[likes.columns])
        inverse_norms = (damped_lengths + LENGTH_FLOOR) ** -0.5
        return {
            "likes": likes.sample_per_row(MAX_LIKES, self.fitting.seed),
            "fans": item_users.replace_values(
                item_users.values * inverse_norms[item_users.columns]
            ),
            "like_scales": (likes.lengths + LIKES_FLOOR) ** -0.5,
            "item_scales": damping,
        }


def _to_votes(preferences: Csr) -> Csr:
    """Replace the weights of dislikes by `DISLIKE_VOTE`. Weak positive weights are unchanged."""
    return preferences.replace_values(
        np.where(preferences.values > 0, preferences.values, np.float32(DISLIKE_VOTE))
    )


def _compute_activity_weights(counts: Array, power: float) -> Array:
    """Return weights that are 1 at a count of 40 and decrease with `counts` by `power`."""
    weights: Array = ((counts + 10) / 50) ** -power
    return weights.astype(np.float32)


def compute_confidences(rows: Csr, item_counts: Array) -> Csr:
    """Return `rows` with ALS confidences, which are lower for heavy users and popular items."""
    counts = item_counts if len(item_counts) < len(rows.columns) else item_counts[rows.columns]
    weights = _compute_activity_weights(counts, 0.3)
    weights = weights[rows.columns] if counts is item_counts else weights
    weights *= rows.values * _compute_activity_weights(rows.lengths, 0.3).repeat(rows.lengths)
    return rows.replace_values(np.maximum(weights, 0.1, out=weights))


def compute_pair_weights(likes: Csr) -> Array:
    """Return a weight for each user, with a mean of 1 over the entries of `likes`.

    Without it, the heaviest users, who contribute the most item pairs, would dominate
    co-occurrence.
    """
    weights = _compute_activity_weights(likes.lengths, 0.7)
    normalised_weights: Array = weights * np.float32(
        len(likes.columns) / max(float(weights @ likes.lengths), 1e-9)
    )
    return normalised_weights
