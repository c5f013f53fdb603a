"""The `blend` model: fitting, updating and scoring."""

import copy
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from kithrec.algorithms.listwise import ENSEMBLE_SIZE
from kithrec.algorithms.mlp import count_parameters
from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr, sort_unique
from kithrec.compute.kernel import Array, to_readonly
from kithrec.compute.topk import allocate_heaps, select_row_top_k
from kithrec.data.analysis.bursts import drop_bursts
from kithrec.data.analysis.relevance import has_informative_times, measure_homophily
from kithrec.data.dataset import Dataset
from kithrec.data.merge import IndexMaps
from kithrec.io.kinds import Meaning
from kithrec.models.base import Model
from kithrec.models.blend.explanation import explain_items
from kithrec.models.blend.options import BlendOptions
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.blend.ratings import RatingPredictor
from kithrec.models.blend.scorer import Ranker, Scorer, Signals
from kithrec.models.blend.signal import CandidateQuery, FitContext, Queries, Signal
from kithrec.models.blend.signals import SIGNALS
from kithrec.models.blend.signals.collaborative.state import fold_in_vectors
from kithrec.models.blend.similarity import score_similar_items
from kithrec.models.blend.training.pipeline import estimate_training_bytes, learn_rankers
from kithrec.models.blend.training.rankers import Outcome, Validation
from kithrec.models.drift import Drift, count_item_events
from kithrec.models.known_group import GroupScorer, KnownGroup
from kithrec.models.layout import Floats, Indices, Layout, State
from kithrec.models.rating_prediction import SupportsRatingPrediction
from kithrec.models.reasons import normalise_vectors
from kithrec.models.request import Request
from kithrec.models.user_batch import UserBatch, UserProfile

#: A group's candidate pool has about `GROUP_POOL_SIZE` items, from its members' top items.
GROUP_POOL_SIZE, MAX_MEMBER_CANDIDATES = 480, 100
#: The maximum number of a user's seen items that are scored when revisits are allowed.
MAX_REVISITS = 500
SIMILARITY_EXPONENT = 4
#: Items of one series share only part of their titles, so the ALS cosine boosts the title cosine.
SERIES_BOOST = 2
_REVISION = 5


class Blend(Model[BlendOptions], GroupScorer, SupportsRatingPrediction):
    """Predicts the probability that a user likes each item next."""

    kind = "probability"

    @property
    def revision(self) -> int:
        """A checksum that includes the feature names, so it changes when a feature is added."""
        names = [feature.name for signal in SIGNALS for feature in signal.features]
        return zlib.crc32(repr([_REVISION, names]).encode())

    @property
    def uses_links(self) -> bool:
        return True

    @property
    def notes(self) -> list[str]:
        outcomes, notes = self.state["outcomes"], []
        fallback_text = "so blend weighs its signals in a simple, fixed order."
        if outcomes[Ranker.WITH_HISTORY] == Outcome.INSUFFICIENT_DATA:
            notes.append(f"There is too little data to train the ranker, {fallback_text}")
        if outcomes[Ranker.WITH_HISTORY] == Outcome.NO_IMPROVEMENT:
            notes.append(f"The trained ranker did no better on held-out rows, {fallback_text}")
        if not self._links_are_informative:
            notes.append(
                "Linked people have no more in common than strangers, so blend leaves the links "
                "out. Check that the links and the ratings use the same ids."
            )
        if len(self.data.events.times) and not self.state["heeds_times"][0]:
            notes.append("The times say nothing about what comes when, so blend leaves them out.")
        if outcomes[Ranker.NEWCOMER] == Outcome.NO_IMPROVEMENT:
            notes.append("Links did not clearly help newcomers, so they get what is popular.")
        return notes

    @property
    def validation(self) -> Validation:
        """The scores from the last training of the rankers."""
        return Validation(*self.state["validation"].tolist())

    def layout(self) -> Layout:
        signals, predictor = self._build_components(self.state)
        components = {signal.name: signal.layout() for signal in signals.instances}
        components |= {} if predictor is None else {"ratings": predictor.layout()}
        return {
            **{
                f"{component}.{name}": specification
                for component, layout in components.items()
                for name, specification in layout.items()
            },
            "signals": Indices((len(SIGNALS),), 2),
            "networks": Floats((len(Ranker), ENSEMBLE_SIZE, count_parameters(signals.width))),
            "outcomes": Indices((len(Ranker),), len(Outcome)),
            "history_share": Floats((1,)),
            "validation": Floats((len(Validation._fields),)),
            "sizes_at_training": Floats((len(_measure_data_sizes(self.data)),)),
            "settled_counts": Floats((self.data.item_slots,)),
            "heeds_links": Indices((1,), 2),
            "heeds_times": Indices((1,), 2),
        }

    def estimate_memory(self) -> float:
        return super().estimate_memory() + estimate_training_bytes(self.data, self.options)

    def learn(self, workers: Workers) -> State:
        data, input_flags = _select_inputs(drop_bursts(self.data))
        signal_classes = [
            signal_class
            for signal_class, applies in zip(SIGNALS, input_flags["signals"], strict=True)
            if applies
        ]
        signals, ranker_state = learn_rankers(
            data, signal_classes, self.options, self.seed, workers
        )
        return (
            self._fit_state(signals, FitContext(self.seed, workers))
            | input_flags
            | ranker_state
            | {"sizes_at_training": _measure_data_sizes(self.data)}
        )

    def measure_drift(self, data: Dataset, maps: IndexMaps) -> Drift:
        def has_new_input() -> bool:
            # An input that has become uninformative stays in use until the next full fit.
            input_flags = _select_inputs(drop_bursts(data))[1].items()
            return any((np.array(flags) > self.state[name]).any() for name, flags in input_flags)

        return Drift(
            _measure_data_sizes(data),
            self.state["sizes_at_training"],
            maps.items.remap_array(self.state["settled_counts"]),
            has_new_input,
        )

    def relearn(self, previous: Self, maps: IndexMaps, workers: Workers) -> State:
        return self._refit_signals(previous, maps, workers, None)

    def relearn_partially(self, previous: Self, maps: IndexMaps, workers: Workers) -> State:
        update = PartialUpdate.from_datasets(previous.data, self.data, maps)
        settled_counts = maps.items.remap_array(previous.state["settled_counts"])
        state = self._refit_signals(previous, maps, workers, update)
        return state | {"settled_counts": settled_counts}

    def _refit_signals(
        self, previous: Self, maps: IndexMaps, workers: Workers, update: PartialUpdate | None
    ) -> State:
        """Return the state with new signals and the rankers of `previous`."""
        data = drop_bursts(self.data)
        if update is not None and data is not self.data:
            update = update.restrict_to(data)
        data = _drop_unused_inputs(
            data, previous._links_are_informative, bool(previous.state["heeds_times"][0])
        )
        previous_signals = previous._scorer.signals.instances
        fitting = FitContext(self.seed, workers, previous_signals, maps, update=update)
        signals = Signals.fit_all(
            [type(signal) for signal in previous_signals], data, self.options, fitting
        )
        return previous.state | self._fit_state(signals, fitting, previous._predictor)

    def apply_events(self, items: Array, weights: Array) -> Self:
        model = copy.copy(self)
        model._scorer = replace(
            self._scorer, signals=self._scorer.signals.apply_events(items, weights)
        )
        return model

    def best_items(
        self, user_batch: UserBatch, allowed: Array, excluded_items: Csr, k: int
    ) -> tuple[Array, Array]:
        items, scores = self._select_top_k(
            self._build_queries(user_batch), allowed, excluded_items, k, normalised=True
        )
        return items, _to_probabilities(scores)

    def propose(self, request: Request, allowed: Array, k: int) -> Array:
        if np.count_nonzero(allowed) <= GROUP_POOL_SIZE:
            return np.flatnonzero(allowed)
        depth = max(k, min(MAX_MEMBER_CANDIDATES, GROUP_POOL_SIZE // len(request.members)))
        return self._retrieve_top_items(self._build_queries(request.members), allowed, depth)

    def score(self, request: Request, items: Array) -> Array:
        return self._score_items(self._build_queries(request.members), items)

    def propose_for_group(self, group: KnownGroup, allowed: Array, k: int) -> Array:
        return self._retrieve_top_items(
            self._build_group_query(group), allowed, max(k, MAX_MEMBER_CANDIDATES)
        )

    def score_for_group(self, group: KnownGroup, items: Array) -> Array:
        return self._score_items(self._build_group_query(group), items)

    def get_group_weight(self, group: KnownGroup) -> float:
        if self.options.history_share is not None:
            return self.options.history_share
        is_learned = self.state["outcomes"][Ranker.GROUP] != Outcome.INSUFFICIENT_DATA
        return float(self.state["history_share"][0]) if is_learned else group.default_weight

    def predict_ratings(self, user_batch: UserBatch, items: Array) -> Array:
        assert self._predictor is not None
        return self._predictor.predict_ratings(user_batch, items)

    def explain(self, profile: UserProfile, items: Array) -> Sequence[str]:
        queries = self._build_queries(UserBatch.from_profiles([profile]))
        return explain_items(self._scorer, queries, queries.user_batch[0], items)

    def similar(self, item: int) -> Array:
        return score_similar_items(self._scorer.signals, item)

    def build_similarity_lookup(self, items: Array) -> Callable[[int], Array]:
        signals, items = self._scorer.signals, np.minimum(items, self.data.placeholder_item)
        unit_vectors = normalise_vectors(signals.collaborative.state["item_vectors"][items])

        def compute_similarities(index: int) -> Array:
            cosines = (unit_vectors @ unit_vectors[index]).clip(0, 1)
            # One user's candidates all have high cosines, so the exponent isolates the nearest.
            vector_similarities: Array = cosines**SIMILARITY_EXPONENT
            if signals.content is None:
                return vector_similarities
            title_cosines = signals.content.compute_title_cosines(items[index], items)
            title_similarities: Array = (title_cosines * (1 + SERIES_BOOST * cosines)).clip(0, 1)
            return np.maximum(vector_similarities, title_similarities)

        return compute_similarities

    def _select_top_k(
        self, queries: Queries, allowed: Array, excluded_items: Csr, k: int, normalised: bool
    ) -> tuple[Array, Array]:
        candidate_count, extra_items = max(self.options.candidates, min(2 * k, k + 500)), None
        seen_items = queries.user_batch.seen_items
        if excluded_items is not seen_items and len(seen_items.columns):
            extra_items = _select_revisits(queries.user_batch, allowed, excluded_items)
            excluded_items = seen_items.union(excluded_items)
        allowed = allowed if allowed is self.data.listable else to_readonly(allowed)
        blocks = self._scorer.score_blocks(
            queries,
            CandidateQuery(allowed, excluded_items, candidate_count),
            extra_items,
            normalised,
        )
        block_results = [
            select_row_top_k(np.ascontiguousarray(items), np.ascontiguousarray(scores), k)
            for items, scores in blocks
        ]
        if len(block_results) == 1:
            return block_results[0]
        item_blocks, score_blocks = zip(allocate_heaps(0, k), *block_results, strict=True)
        return np.vstack(item_blocks), np.vstack(score_blocks)

    def _retrieve_top_items(self, queries: Queries, allowed: Array, depth: int) -> Array:
        # Only the order within a row matters, which needs no normaliser unless new items compete.
        normalised, seen_items = self._scorer.ranks_new_items, queries.user_batch.seen_items
        top_items, _ = self._select_top_k(queries, allowed, seen_items, depth, normalised)
        return sort_unique(top_items[top_items >= 0])

    def _score_items(self, queries: Queries, items: Array) -> Array:
        blocks = self._scorer.score_blocks(queries, extra_items=items)
        return _to_probabilities(np.vstack([scores for _, scores in blocks]))

    def _build_queries(self, user_batch: UserBatch) -> Queries:
        return Queries.from_batch(
            user_batch
            if self._links_are_informative
            else replace(user_batch, friends=Csr.empty(len(user_batch)))
        )

    def _build_group_query(self, group: KnownGroup) -> Queries:
        nodes = to_readonly(np.array([self.data.user_count + group.index]), np.int32)
        return Queries(group.choices, nodes, nodes, are_groups=True)

    def _fit_state(
        self, signals: Signals, fitting: FitContext, previous: RatingPredictor | None = None
    ) -> State:
        """Fit the rating predictor and return its arrays and those of `signals`, with prefixes."""
        components = {signal.name: signal.state for signal in signals.instances}
        components[signals.collaborative.name] = self._fold_in_burst_users(signals)
        if self.data.has_ratings:
            components["ratings"] = RatingPredictor(signals.collaborative, {}).fit(
                fitting, previous
            )
        return {"settled_counts": count_item_events(self.data)} | {
            f"{component}.{name}": array
            for component, state in components.items()
            for name, array in state.items()
        }

    def _fold_in_burst_users(self, signals: Signals) -> State:
        """Return the collaborative state with new vectors for users affected by `drop_bursts`.

        The vectors use the full histories, so dropped rows still affect their own user's lists.
        """
        fitted_data, state = signals.collaborative.data, signals.collaborative.state
        users = np.flatnonzero(fitted_data.tastes.lengths != self.data.tastes.lengths)
        if len(users) == 0:
            return state
        vectors = state["node_vectors"].copy()
        vectors[users] = fold_in_vectors(
            self.data.tastes.take(users), fitted_data, self.options, state
        )
        return state | {"node_vectors": vectors}

    def _build_components(self, state: State) -> tuple[Signals, RatingPredictor | None]:
        """Return the signals and the rating predictor whose arrays are in `state`."""

        def extract_state(name: str) -> State:
            return {
                key.partition(".")[2]: array
                for key, array in state.items()
                if key.startswith(f"{name}.")
            }

        instances: list[Signal] = []
        for signal_class, applies in zip(SIGNALS, state["signals"], strict=True):
            if applies:
                instances.append(
                    signal_class(
                        self.data, self.options, tuple(instances), extract_state(signal_class.name)
                    )
                )
        if not state["signals"][0]:
            raise ValueError("signals")
        signals = Signals(instances)
        if not self.data.has_ratings:
            return signals, None
        return signals, RatingPredictor(signals.collaborative, extract_state("ratings"))

    @cached_property
    def _links_are_informative(self) -> bool:
        return bool(self.state["heeds_links"][0])

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(
            self._build_components(self.state)[0], self.state["networks"], self.options.candidates
        )

    @cached_property
    def _predictor(self) -> RatingPredictor | None:
        return self._build_components(self.state)[1]


def _measure_data_sizes(data: Dataset) -> Array:
    """Return the numbers of events, links, group events and items without interactions."""
    tables = data.events.rows, data.links, data.group_events.rows
    new_item_count = np.count_nonzero(data.item_counts == 0)
    return np.array([*(len(table.columns) for table in tables), new_item_count])


def _select_inputs(data: Dataset) -> tuple[Dataset, State]:
    """Return `data` without links or times that are uninformative, and which signals apply."""
    uses_links, uses_times = (
        not measure_homophily(data).is_uninformative,
        has_informative_times(data),
    )
    data = _drop_unused_inputs(data, uses_links, uses_times)
    signals = [signal_class.applies(data) for signal_class in SIGNALS]
    return data, {"heeds_links": [uses_links], "heeds_times": [uses_times], "signals": signals}


def _drop_unused_inputs(data: Dataset, uses_links: bool, uses_times: bool) -> Dataset:
    data = data if uses_links else data.drop_links()
    return data if uses_times or len(data.events.times) == 0 else data.drop_times()


def _select_revisits(user_batch: UserBatch, allowed: Array, excluded_items: Csr) -> Array | None:
    """Return each user's eligible seen items, limited to the `MAX_REVISITS` most frequent."""
    seen_items = user_batch.seen_items
    counts = user_batch.interaction_columns.counts
    if seen_items is not user_batch.tastes:
        counts = counts[user_batch.interaction_columns.meanings != Meaning.INTEREST]
    is_eligible = allowed[seen_items.columns] & ~np.isin(
        seen_items.entry_keys, excluded_items.entry_keys
    )
    rows = (
        seen_items.replace_values(counts * seen_items.values)
        .filter_entries(is_eligible)
        .keep_top_per_row(MAX_REVISITS)
    )
    return rows.to_padded_columns(int(rows.lengths.max())) if len(rows.columns) else None


def _to_probabilities(log_probabilities: Array) -> Array:
    """Exponentiate `log_probabilities`, and map values above 0.5 monotonically into (0.5, 1).

    Repeats and new items have separate rankers, whose odds can exceed 1.
    """
    values: Array = np.exp(np.minimum(np.maximum(log_probabilities, -80), 80))
    if values.size and values.max() > 0.5:
        values = np.where(values > 0.5, 1 - 0.25 / np.maximum(values, 0.5), values)
    return values
