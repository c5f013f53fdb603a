"""Candidate retrieval, feature computation and ranking, shared by training and serving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kithrec.algorithms.mlp import HIDDEN_UNITS, SCORING_CHUNK_ROWS, write_mean_scores
from kithrec.compute.blocks import split_into_blocks
from kithrec.compute.csr import Csr, contains_sorted
from kithrec.compute.kernel import Array, kernel, to_readonly
from kithrec.compute.simd import round_up_to_lanes
from kithrec.data.dataset import Dataset
from kithrec.models.blend.options import BlendOptions
from kithrec.models.blend.signal import (
    CandidateQuery,
    Feature,
    FeatureColumns,
    FitContext,
    Queries,
    Signal,
)
from kithrec.models.blend.signals.collaborative.signal import Collaborative
from kithrec.models.blend.signals.content import Content
from kithrec.models.layout import conform_state

#: The approximate number of (query, item) pairs per block, so that its features stay in cache.
BLOCK_CELLS = 6000


class Ranker(IntEnum):
    """The index of each ranker.

    The first four rank unseen items, each for one type of query. The others predict the odds of an
    item relative to all the unseen candidates.
    """

    WITH_HISTORY = 0
    #: For a user with links and no likes.
    NEWCOMER = 1
    COLD_START = 2
    GROUP = 3
    #: For an item that the user, or the group, has already seen.
    REPEAT = 4
    GROUP_REPEAT = 5
    #: For an item without interactions.
    NEW_ITEM = 6


class CandidateFeatures(NamedTuple):
    #: Queries by items: each search's candidates, followed by the extra items. Padding is -1.
    items: Array
    features: Array
    #: The columns of `items` that belong to each search.
    search_slices: list[slice]


@dataclass(frozen=True)
class Signals:
    """The fitted signals of one model, or of one fold."""

    instances: Sequence[Signal]

    @staticmethod
    def fit_all(
        signal_classes: Sequence[type[Signal]],
        data: Dataset,
        options: BlendOptions,
        fitting: FitContext,
    ) -> Signals:
        signals: list[Signal] = []
        for signal_class in signal_classes:
            signal = signal_class(data, options, tuple(signals))
            if fitting.update is not None and (previous := fitting.find_previous(signal)):
                signal.state = signal.update_partially(previous, fitting.update, fitting)
            else:
                signal.state = signal.fit(fitting)
            signal.state = conform_state(signal.state, signal.layout())
            signals.append(signal)
        return Signals(signals)

    def apply_events(self, items: Array, weights: Array) -> Signals:
        return Signals([signal.apply_events(items, weights) for signal in self.instances])

    @cached_property
    def collaborative(self) -> Collaborative:
        assert isinstance(self.instances[0], Collaborative)
        return self.instances[0]

    @cached_property
    def is_new_item(self) -> Array:
        """A mask of the items that have attributes and no interactions."""
        item_slots = self.collaborative.data.item_slots
        return to_readonly(
            np.zeros(item_slots, bool) if self.content is None else self.content.is_new
        )

    @cached_property
    def content(self) -> Content | None:
        return next((signal for signal in self.instances if isinstance(signal, Content)), None)

    @property
    def is_timed(self) -> bool:
        return len(self.collaborative.data.events.times) > 0

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def features(self) -> list[Feature]:
        return [feature for signal in self.instances for feature in signal.features]

    @cached_property
    def width(self) -> int:
        return round_up_to_lanes(len(self.features))

    @cached_property
    def proposal_count(self) -> int:
        return sum(signal.proposal_count for signal in self.instances)

    @cached_property
    def _column_layout(self) -> list[tuple[int, list[str]]]:
        names = [[feature.name for feature in signal.features] for signal in self.instances]
        return list(zip(np.cumsum([0, *map(len, names)]).tolist(), names, strict=False))

    def compute_features(
        self, queries: Queries, searches: Sequence[CandidateQuery], extra_items: Array | None = None
    ) -> CandidateFeatures:
        """Retrieve candidates for `searches`, and compute features for them and `extra_items`.

        `extra_items` is one row for all queries, or one row per query.
        """
        search_slices, end = [], 0
        for candidate_query in searches:
            search_slices.append(
                slice(end, end := end + candidate_query.count + self.proposal_count)
            )
        items = np.full(
            (len(queries), end + (0 if extra_items is None else extra_items.shape[-1])),
            -1,
            np.int32,
        )
        if extra_items is not None:
            items[:, end:] = extra_items
        for candidate_query, search_slice in zip(searches, search_slices, strict=True):
            start = search_slice.start + candidate_query.count
            for signal in self.instances:
                if signal.proposal_count:
                    proposed = np.full((len(queries), signal.proposal_count), -1, np.int32)
                    signal.propose(queries, candidate_query, proposed)
                    items[:, start : (start := start + signal.proposal_count)] = proposed
        features = np.empty((*items.shape, self.width), np.float32)
        features[:, :, len(self.features) :] = 0
        collaborative_columns, *other_columns = (
            FeatureColumns(features, start, names) for start, names in self._column_layout
        )
        self.collaborative.retrieve_candidates(
            queries, list(zip(searches, search_slices, strict=True)), items, collaborative_columns
        )
        for signal, columns in zip(self.instances[1:], other_columns, strict=True):
            signal.describe(queries, items, columns)
        return CandidateFeatures(items, features, search_slices)

    def select_rankers(self, queries: Queries) -> Array:
        """Return for each query its ranker for unseen items, one of the first four in `Ranker`."""
        rankers, user_batch = np.empty(len(queries), np.int64), queries.user_batch
        followers = self.collaborative.state["followers"].starts
        _choose_rankers(
            user_batch.tastes,
            user_batch.friends.starts,
            followers,
            queries.followed,
            queries.are_groups,
            rankers,
        )
        return rankers


@dataclass(frozen=True)
class Scorer:
    signals: Signals
    #: The network parameters, as rankers by ensemble members by weights.
    networks: Array
    #: The number of a user's top unfiltered candidates whose probabilities sum to 1.
    candidates: int

    def score_blocks(
        self,
        queries: Queries,
        candidate_query: CandidateQuery | None = None,
        extra_items: Array | None = None,
        normalised: bool = True,
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the items and their log probabilities for each block of `queries`.

        A row holds the candidates of `candidate_query`, followed by `extra_items`. If `normalised`
        is false, only the order of the unseen items within a row is valid.
        """
        listable, user_batch = self.signals.collaborative.data.listable, queries.user_batch
        is_default_search = (
            normalised
            and candidate_query is not None
            and candidate_query.allowed is listable
            and candidate_query.excluded_items is user_batch.seen_items
            and candidate_query.count == self.candidates
        )
        row_length = self.candidates * (normalised or candidate_query is None)
        row_length += 0 if candidate_query is None or is_default_search else candidate_query.count
        row_length += 0 if extra_items is None else extra_items.shape[-1]
        for block in split_into_blocks(len(queries), 1 + BLOCK_CELLS // row_length):
            block_queries = (
                queries if block.stop - block.start == len(queries) else queries.take(block)
            )
            searches = [
                CandidateQuery(listable, block_queries.user_batch.seen_items, self.candidates)
            ] * normalised
            skipped_count = self.candidates + self.signals.proposal_count if normalised else 0
            if is_default_search:
                skipped_count = 0
            elif candidate_query is not None:
                excluded_items = (
                    candidate_query.excluded_items
                    if block_queries is queries
                    else candidate_query.excluded_items.take(block)
                )
                searches.append(
                    CandidateQuery(candidate_query.allowed, excluded_items, candidate_query.count)
                )
            candidate_features = self.signals.compute_features(
                block_queries,
                searches,
                extra_items if extra_items is None or extra_items.ndim == 1 else extra_items[block],
            )
            scores = self.score_candidates(
                block_queries,
                candidate_features,
                candidate_features.search_slices[0].stop if normalised else 0,
            )
            yield candidate_features.items[:, skipped_count:], scores[:, skipped_count:]

    def score_candidates(
        self, queries: Queries, candidate_features: CandidateFeatures, normalising_count: int
    ) -> Array:
        """Return log probabilities, normalised over the first `normalising_count` columns."""
        scores = np.empty(candidate_features.items.shape, np.float32)
        activations = np.empty((SCORING_CHUNK_ROWS, HIDDEN_UNITS), np.float32)
        repeat_ranker = Ranker.GROUP_REPEAT if queries.are_groups else Ranker.REPEAT
        routing = (
            self.signals.select_rankers(queries),
            repeat_ranker.value,
            queries.user_batch.seen_items,
            self._uses_new_item_ranker,
        )
        _score_candidates(
            self.networks,
            *routing,
            candidate_features.items,
            candidate_features.features,
            normalising_count,
            activations,
            scores,
        )
        return scores

    @cached_property
    def ranks_new_items(self) -> bool:
        return bool(self._uses_new_item_ranker.any())

    @cached_property
    def _uses_new_item_ranker(self) -> Array:
        return to_readonly(self.signals.is_new_item & self.networks[Ranker.NEW_ITEM].any())


_WITH_HISTORY, _NEWCOMER, _COLD_START, _GROUP, *_, _NEW_ITEM = map(int, Ranker)


@kernel
def _choose_rankers(
    preferences: Csr,
    friends: Array,
    followers: Array,
    followed: Array,
    are_groups: bool,
    out: Array,
) -> None:
    for row in range(len(out)):
        node = followed[row]
        has_links = friends[row + 1] > friends[row] or (
            node >= 0 and followers[node + 1] > followers[node]
        )
        out[row] = _NEWCOMER if has_links else _COLD_START
        for preference in preferences.values[preferences.starts[row] : preferences.starts[row + 1]]:
            out[row] = _WITH_HISTORY if preference > 0 else out[row]
        out[row] = _GROUP if are_groups else out[row]


@kernel
def _score_candidates(
    networks: Array,
    rankers: Array,
    repeat_ranker: int,
    seen_items: Csr,
    is_new_item: Array,
    items: Array,
    features: Array,
    normalising_count: int,
    activations: Array,
    out: Array,
) -> None:
    for row in range(len(items)):
        row_items, scores = items[row], out[row]
        write_mean_scores(networks[rankers[row]], features[row], activations, scores)
        max_score, min_score, exp_sum = np.float32(-1e30), np.float32(1e30), np.float32(0)
        for index in range(len(row_items)):
            scores[index] = (
                -np.inf if row_items[index] < 0 or is_new_item[row_items[index]] else scores[index]
            )
        for score in scores[:normalising_count]:
            max_score = max(max_score, score)
            min_score = min(min_score, score) if score > -1e30 else min_score
        for score in scores[:normalising_count]:
            exp_sum += np.exp(max(score - max_score, np.float32(-60)))
        normaliser = np.float32(max_score + np.log(exp_sum)) if max_score > -1e30 else np.float32(0)
        # Content features are uninformative for a user without likes, so a new item's odds are
        # relative to their lowest known candidate, and it ranks after all of those.
        has_no_likes = rankers[row] == _COLD_START or rankers[row] == _NEWCOMER
        ceiling = min_score - normaliser if max_score > -1e30 else np.float32(0)
        row_seen_items = seen_items.columns[seen_items.starts[row] : seen_items.starts[row + 1]]
        for index in range(len(row_items)):
            scores[index] -= normaliser
            is_seen = index >= normalising_count and contains_sorted(
                row_seen_items, row_items[index]
            )
            if row_items[index] >= 0 and (is_seen or is_new_item[row_items[index]]):
                ranker = networks[repeat_ranker if is_seen else _NEW_ITEM]
                write_mean_scores(
                    ranker, features[row, index : index + 1], activations, scores[index : index + 1]
                )
                if has_no_likes and not is_seen:
                    scores[index] = ceiling - np.log1p(np.exp(-max(scores[index], np.float32(-60))))
