"""The link prediction ranker, which is trained to retrieve held-out links."""

from dataclasses import dataclass, field

import numpy as np

from kithrec.algorithms.listwise import PADDING, ListwiseTrainer, Quantiser, TrainingLists
from kithrec.algorithms.mlp import build_linear_network, predict_scores
from kithrec.compute.blocks import Workers, split_into_blocks
from kithrec.compute.buffer_pool import BufferPool
from kithrec.compute.csr import Csr, encode_pairs, search_sorted
from kithrec.compute.kernel import Array
from kithrec.compute.topk import select_row_top_k
from kithrec.data.dataset import Dataset
from kithrec.models.friends.graph import FEATURES, WALKS, Graph, WalkWorkspace, generate_candidates
from kithrec.models.user_batch import UserBatch

CANDIDATE_COUNT = 120
HELD_OUT_FRACTION = 0.15
MIN_LIST_COUNT, TARGET_LIST_COUNT, MAX_FOLDS = 60, 6000, 4
BLOCK_USERS = 128
#: Linear feature weights, used when there are too few links to train on.
_FALLBACK_WEIGHTS = {f"relative {name}": 3 * weight for name, weight in WALKS.items()}
_FALLBACK_WEIGHTS |= {"log candidate followers": 0.2}


@dataclass(frozen=True)
class FriendFinder:
    graph: Graph
    networks: Array
    _scratch: BufferPool = field(default_factory=BufferPool)

    @staticmethod
    def from_dataset(data: Dataset, seed: int, workers: Workers) -> FriendFinder:
        """Train a ranker on `data`, or use fixed linear weights if it has too few links."""
        linear_model = build_linear_network(
            np.array([_FALLBACK_WEIGHTS.get(name, 0) for name in FEATURES])
        )
        rng = np.random.default_rng(seed)
        blocks: list[tuple[Array, Array]] = []
        for _ in range(MAX_FOLDS):
            missing_count = TARGET_LIST_COUNT - sum(len(block) for block, _ in blocks)
            if missing_count > TARGET_LIST_COUNT // 4:
                blocks += _build_fold_examples(data, missing_count, rng, workers)
        finder = FriendFinder(Graph.from_links(data, data.links, seed), linear_model)
        if sum(len(block) for block, _ in blocks) < MIN_LIST_COUNT:
            return finder
        features, labels = map(np.concatenate, zip(*blocks, strict=True))
        quantiser = Quantiser.from_sample(
            features[:: 1 + len(features) // 500].reshape(-1, len(FEATURES))
        )
        targets = labels.clip(0) / np.sqrt(labels.clip(0).sum(axis=1, keepdims=True))
        examples = TrainingLists(
            quantiser.quantise(features),
            np.where(labels < 0, np.float32(PADDING), np.float32(0)),
            targets.astype(np.float32),
            np.full(len(features), -1, np.float32),
            CANDIDATE_COUNT,
        )
        trainer = ListwiseTrainer(examples, quantiser, np.arange(len(features)))
        return FriendFinder(finder.graph, trainer.train(linear_model, [seed], workers))

    def recommend_links(self, user_batch: UserBatch, k: int) -> tuple[Array, Array]:
        """Return each user's top `k` users, padded with -1, and each one's link probability."""
        candidate_users, features = self.retrieve_candidates(user_batch, max(k, CANDIDATE_COUNT))
        scores = np.where(
            candidate_users < 0, np.float32(-1e4), predict_scores(self.networks, features)
        )
        exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
        softmax = exponentials / exponentials.sum(axis=1, keepdims=True)
        return select_row_top_k(candidate_users, np.where(candidate_users < 0, -np.inf, softmax), k)

    def retrieve_candidates(self, user_batch: UserBatch, count: int) -> tuple[Array, Array]:
        """Return `count` candidate users for each user, padded with -1, and their features."""
        workspace = self._scratch.acquire() or WalkWorkspace.allocate(len(self.graph.counts))
        candidate_users, features = generate_candidates(
            self.graph, user_batch.indices, user_batch.friends, user_batch.tastes, count, workspace
        )
        self._scratch.release(workspace)
        return candidate_users, features


def _build_fold_examples(
    data: Dataset, max_lists: int, rng: np.random.Generator, workers: Workers
) -> list[tuple[Array, Array]]:
    """Hold out a random fraction of the links, and return blocks of (features, labels)."""
    links = data.links
    endpoints = np.sort([links.row_indices, links.columns], axis=0)
    # Hold out both directions of a pair, since the reverse link would leak the label.
    pair_ids = np.unique(encode_pairs(*endpoints), return_inverse=True)[1]
    is_held_out = (rng.random(len(pair_ids)) < HELD_OUT_FRACTION)[pair_ids]
    train_links, held_out_links = (
        links.filter_entries(~is_held_out),
        links.filter_entries(is_held_out),
    )
    finder = FriendFinder(
        Graph.from_links(data, train_links, int(rng.integers(1 << 31))), np.empty(0)
    )
    query_users = rng.permutation(np.flatnonzero(held_out_links.lengths))[:max_lists]

    def build_block(block: slice) -> tuple[Array, Array]:
        users = query_users[block]
        user_batch = UserBatch.from_history(data.history, users, users, train_links.take(users))
        candidate_users, features = finder.retrieve_candidates(user_batch, CANDIDATE_COUNT)
        labels = _label_candidates(held_out_links.take(users), candidate_users)
        has_positive = (labels > 0).any(axis=1)
        return features[has_positive], labels[has_positive]

    return workers.map_blocks(build_block, split_into_blocks(len(query_users), BLOCK_USERS))


def _label_candidates(held_out_links: Csr, candidate_users: Array) -> Array:
    """Label each candidate 1 if it is in `held_out_links`, 0 if not, and -1 if it is padding."""
    keys = encode_pairs(np.arange(len(candidate_users))[:, None], candidate_users.clip(0))
    is_held_out = search_sorted(held_out_links.entry_keys, keys.ravel())[1].reshape(keys.shape)
    return np.where(candidate_users < 0, -1, is_held_out)
