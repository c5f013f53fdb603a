"""Building the rankers' training lists from each fold."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kithrec.algorithms.listwise import PADDING, Quantiser, TrainingLists
from kithrec.compute.blocks import Workers, split_into_blocks
from kithrec.compute.csr import Csr, encode_pairs, search_sorted
from kithrec.compute.kernel import Array, to_readonly
from kithrec.data.vocabulary import UNKNOWN
from kithrec.models.blend.scorer import Ranker, Signals
from kithrec.models.blend.signal import CandidateQuery, Queries
from kithrec.models.blend.signals.collaborative.signal import Collaborative
from kithrec.models.blend.signals.recency import compute_recency_ranks
from kithrec.models.blend.signals.user_history import has_repeats
from kithrec.models.blend.training.folds import Fold, TrainingQueries
from kithrec.models.user_batch import UserBatch

#: A list holds the candidates, a sample that represents all other items, and the held-out likes.
CANDIDATE_COUNT, SAMPLE_COUNT, MAX_POSITIVES = 128, 22, 10
#: The weight of a like that retrieval missed. It trains the scores of the tail, which matter less.
MISSED_WEIGHT = 0.5
#: A list's weight is its like count to this power, so that heavy users do not dominate.
WEIGHT_POWER = 0.3
#: To simulate guests, this fraction of the queries loses its links and followers, and an equal
#: fraction loses only its followers.
UNLINKED_FRACTION = 0.05
#: A list of repeats or of new items holds the likes, the top items and a sample of the rest.
SUBSET_TOP_COUNT, SUBSET_SAMPLE_COUNT = 16, 22
#: The approximate fraction of a user's future likes that are among their candidates. Odds relative
#: to the candidates are therefore higher than odds relative to all items.
CANDIDATES_RECALL = 0.4
MAX_RETRIEVED_LIKES = 20
BLOCK_SIZE = 64


class ListBlock(NamedTuple):
    """A block of training lists whose features are not yet quantised."""

    features: Array
    offsets: Array
    targets: Array
    outside_weights: Array
    rankers: Array


class _SubsetCandidates(NamedTuple):
    """For each query, the items of a subset that has its own ranker: repeats or new items."""

    targets: Csr
    top_items: Array
    sampled_items: Array
    #: The size of the set from which `sampled_items` was drawn.
    subset_sizes: Array


@dataclass
class ListBuffer:
    """Training lists of one shape, and the ranker that each belongs to."""

    capacity: int
    #: The number of trailing entries of a list that appear only in their own softmax.
    unshared_count: int = 0
    examples: TrainingLists | None = None
    quantiser: Quantiser | None = None
    rankers: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def add_lists(
        self, count: int, build_block: Callable[[slice], ListBlock], workers: Workers
    ) -> None:
        count, start = min(count, self.capacity - len(self.rankers)), len(self.rankers)
        if count <= 0:
            return
        if self.examples is None or self.quantiser is None:
            sample = build_block(slice(0, min(count, 4 * BLOCK_SIZE)))
            _, length, width = sample.features.shape
            self.quantiser = Quantiser.from_sample(sample.features[sample.offsets != PADDING])
            self.examples = TrainingLists.allocate(
                self.capacity, length, width, length - self.unshared_count
            )
        examples, quantiser = self.examples, self.quantiser

        def store_block(block: slice) -> Array:
            lists, rows = build_block(block), slice(start + block.start, start + block.stop)
            examples.features[rows] = quantiser.quantise(lists.features)
            examples.offsets[rows], examples.targets[rows], examples.outside_weights[rows] = lists[
                1:4
            ]
            return lists.rankers

        self.rankers = np.concatenate(
            [self.rankers, *workers.map_blocks(store_block, split_into_blocks(count, BLOCK_SIZE))]
        )


@dataclass(frozen=True)
class FoldListBuilder:
    fold: Fold
    signals: Signals
    rng: np.random.Generator
    workers: Workers

    def fill_buffers(
        self, unseen_buffer: ListBuffer, repeat_buffer: ListBuffer, new_item_buffer: ListBuffer
    ) -> None:
        includes_repeats = has_repeats(self.fold.data)
        for training_queries in (*self.fold.users, self.fold.groups):
            if len(training_queries.owners):
                queries = self.build_queries(training_queries, training_queries is self.fold.groups)
                is_repeat = _mask_sorted_members(
                    queries.user_batch.seen_items.entry_keys, training_queries.targets.entry_keys
                )
                self._add_unseen_lists(
                    queries, training_queries.targets.filter_entries(~is_repeat), unseen_buffer
                )
                if includes_repeats:
                    self._add_repeat_lists(
                        queries, training_queries.targets, is_repeat, repeat_buffer
                    )
        if len(self.fold.new_item_queries.owners) and self.signals.is_new_item.any():
            self._add_new_item_lists(
                self.build_queries(self.fold.new_item_queries, False),
                self.fold.new_item_queries.targets,
                new_item_buffer,
            )

    def build_queries(self, training_queries: TrainingQueries, are_groups: bool) -> Queries:
        data, owners = self.fold.data, training_queries.owners
        if are_groups:
            unknown_indices = np.full(len(owners), UNKNOWN)
            nodes = to_readonly(data.user_count + owners, np.int32)
            return Queries(
                UserBatch.from_history(
                    data.group_history, owners, unknown_indices, data.members.take(owners)
                ),
                nodes,
                nodes,
                True,
            )
        uniform_draws = self.rng.random(len(owners))
        keeps_links = (uniform_draws > UNLINKED_FRACTION) | (data.history.rows.lengths[owners] == 0)
        friends = data.links.take(np.where(keeps_links, owners, UNKNOWN))
        if training_queries.histories is None:
            user_batch = UserBatch.from_history(data.history, owners, owners, friends)
        else:
            user_batch = UserBatch.from_history(
                training_queries.histories, np.arange(len(owners)), owners, friends, fresh=True
            )
        followed = to_readonly(
            np.where(uniform_draws > 2 * UNLINKED_FRACTION, owners, UNKNOWN), np.int32
        )
        return replace(Queries.from_batch(user_batch), followed=followed)

    def _add_unseen_lists(self, queries: Queries, targets: Csr, buffer: ListBuffer) -> None:
        data, signals = self.fold.data, self.signals
        allowed = to_readonly(
            ~signals.is_new_item & (np.arange(data.item_slots) < data.placeholder_item)
        )
        targets = targets.filter_entries(allowed[targets.columns])
        probabilities = (data.item_counts + 0.5) * allowed
        probabilities /= probabilities.sum()
        sampled_items = self.rng.choice(
            len(probabilities), (len(queries), SAMPLE_COUNT), p=probabilities
        )
        extra_items = np.hstack(
            [
                sampled_items,
                targets.sample_per_row(MAX_POSITIVES, self._draw_seed()).to_padded_columns(
                    MAX_POSITIVES
                ),
            ]
        )
        active_rows = np.flatnonzero(targets.lengths)

        def build_block(block: slice) -> ListBlock:
            rows = active_rows[block]
            block_queries, block_targets = queries.take(rows), targets.take(rows)
            items, features, [search_slice] = signals.compute_features(
                block_queries,
                [CandidateQuery(allowed, block_queries.user_batch.seen_items, CANDIDATE_COUNT)],
                extra_items[rows],
            )
            keys, extra_slice = _encode_row_items(items), slice(search_slice.stop, None)
            is_target, is_padding = _mask_sorted_members(block_targets.entry_keys, keys), items < 0
            candidate_keys = np.sort(keys[:, search_slice][items[:, search_slice] >= 0])
            is_padding[:, extra_slice] |= _mask_sorted_members(
                candidate_keys, keys[:, extra_slice]
            ) | _mask_sorted_members(
                block_queries.user_batch.seen_items.entry_keys, keys[:, extra_slice]
            )
            is_padding[:, search_slice.stop : -MAX_POSITIVES] |= is_target[
                :, search_slice.stop : -MAX_POSITIVES
            ]
            # Outside the candidates, both likes and sampled items get the log-probability
            # correction of sampled softmax. Otherwise the ranker would learn to favour items just
            # below the cutoff.
            offsets = np.zeros(items.shape, np.float32)
            offsets[:, extra_slice] = -np.log(
                SAMPLE_COUNT * probabilities[items[:, extra_slice]] + 1e-30
            )
            offsets[is_padding] = PADDING
            counts = block_targets.lengths[:, None]
            labels = (is_target & ~is_padding) * counts ** (WEIGHT_POWER - 1)
            labels[:, extra_slice] *= MISSED_WEIGHT * np.maximum(1, counts / MAX_POSITIVES)
            return ListBlock(
                features,
                offsets,
                labels,
                np.full(len(rows), -1),
                signals.select_rankers(block_queries),
            )

        buffer.add_lists(len(active_rows), build_block, self.workers)

    def _add_repeat_lists(
        self, queries: Queries, targets: Csr, is_repeat: Array, buffer: ListBuffer
    ) -> None:
        """Add lists that compare each query's seen items with all its unseen items together."""
        user_batch = queries.user_batch
        priorities = user_batch.tastes.replace_values(
            user_batch.interaction_columns.counts + 1 / (1 + compute_recency_ranks(user_batch))
        )
        seen_items = priorities.filter_entries(
            _mask_sorted_members(user_batch.seen_items.entry_keys, priorities.entry_keys)
        )
        sampled_entries = seen_items.starts[:-1, None] + (
            self.rng.random((len(queries), SUBSET_SAMPLE_COUNT)) * seen_items.lengths[:, None]
        ).astype(int)
        sampled_items = np.where(
            seen_items.lengths[:, None] > 0, np.append(seen_items.columns, -1)[sampled_entries], -1
        )
        subset = _SubsetCandidates(
            targets.filter_entries(is_repeat),
            seen_items.keep_top_per_row(SUBSET_TOP_COUNT).to_padded_columns(SUBSET_TOP_COUNT),
            sampled_items,
            seen_items.lengths,
        )
        ranker = Ranker.GROUP_REPEAT if queries.are_groups else Ranker.REPEAT
        self._add_subset_lists(queries, subset, targets.sum_rows(~is_repeat), ranker, buffer)

    def _add_new_item_lists(self, queries: Queries, targets: Csr, buffer: ListBuffer) -> None:
        """Add lists that compare the items without interactions with all known items together."""
        signals, user_batch = self.signals, queries.user_batch
        assert signals.content is not None
        new_items = np.flatnonzero(signals.is_new_item)
        top_items = np.full((len(queries), SUBSET_TOP_COUNT), -1, np.int32)
        signals.content.propose(
            queries, CandidateQuery(signals.is_new_item, user_batch.seen_items, 0), top_items
        )
        sampled_items = self.rng.choice(new_items, (len(queries), SUBSET_SAMPLE_COUNT))
        subset_sizes = np.full(len(queries), len(new_items))
        subset = _SubsetCandidates(
            targets.filter_entries(signals.is_new_item[targets.columns]),
            top_items,
            sampled_items,
            subset_sizes,
        )
        # These counts cover a whole history, so saturate them at what the candidates can contain.
        other_like_counts = self.fold.like_totals[user_batch.indices] - targets.lengths
        other_like_counts = (
            other_like_counts
            * MAX_RETRIEVED_LIKES
            / (other_like_counts * CANDIDATES_RECALL + MAX_RETRIEVED_LIKES)
        )
        self._add_subset_lists(queries, subset, other_like_counts, Ranker.NEW_ITEM, buffer)

    def _add_subset_lists(
        self,
        queries: Queries,
        subset: _SubsetCandidates,
        other_like_counts: Array,
        ranker: Ranker,
        buffer: ListBuffer,
    ) -> None:
        """Add lists for `ranker`. `other_like_counts` counts each query's likes outside
        `subset`.
        """
        liked = subset.targets.sample_per_row(MAX_POSITIVES, self._draw_seed()).to_padded_columns(
            MAX_POSITIVES
        )
        fixed_items = np.sort(np.hstack([liked, subset.top_items]), axis=1)
        fixed_items[:, 1:][fixed_items[:, 1:] == fixed_items[:, :-1]] = -1
        is_duplicate = (subset.sampled_items[:, :, None] == fixed_items[:, None, :]).any(axis=2)
        items = np.hstack([np.where(is_duplicate, -1, subset.sampled_items), fixed_items])
        offsets = np.zeros(items.shape, np.float32)
        offsets[:, :SUBSET_SAMPLE_COUNT] = np.log(
            np.maximum(subset.subset_sizes, 1) / SUBSET_SAMPLE_COUNT
        )[:, None]
        offsets[items < 0] = PADDING
        # If a user has more than `MAX_POSITIVES` likes, each sampled like represents several.
        counts = np.maximum(1, subset.targets.lengths)[:, None]
        labels = (
            (items[:, :, None] == liked[:, None, :]).any(axis=2)
            * (items >= 0)
            * np.maximum(1, counts / MAX_POSITIVES)
        )
        weights = (subset.targets.lengths + other_like_counts + 1.0) ** (WEIGHT_POWER - 1)
        active_rows = np.flatnonzero(subset.subset_sizes)

        def build_block(block: slice) -> ListBlock:
            rows = active_rows[block]
            features = self.signals.compute_features(queries.take(rows), [], items[rows]).features
            if ranker == Ranker.GROUP_REPEAT:
                # The members' rows for a repeat are indistinguishable from those for the first
                # choice, so the collaborative features would leak a held-out repeat.
                features[:, :, : len(Collaborative.features)] = 0
            outside_weights = CANDIDATES_RECALL * other_like_counts[rows] * weights[rows]
            return ListBlock(
                features,
                offsets[rows],
                labels[rows] * weights[rows, None],
                outside_weights,
                np.full(len(rows), ranker),
            )

        buffer.add_lists(len(active_rows), build_block, self.workers)

    def _draw_seed(self) -> int:
        return int(self.rng.integers(1 << 31))


def _encode_row_items(items: Array) -> Array:
    return encode_pairs(np.arange(len(items))[:, None], items.clip(0))


def _mask_sorted_members(sorted_keys: Array, keys: Array) -> Array:
    return search_sorted(sorted_keys, keys.ravel())[1].reshape(keys.shape)
