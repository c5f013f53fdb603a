"""Features from item titles, text and attributes, which are the only inputs for a new item."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from kithrec.algorithms.item_knn import compute_top_products
from kithrec.algorithms.spectral import multiply_sparse_dense, solve_ridge
from kithrec.compute.blocks import Workers
from kithrec.compute.csr import Csr, contains_sorted
from kithrec.compute.kernel import Array, approximate_signed_log2p, dot, kernel, to_readonly
from kithrec.compute.simd import LANES
from kithrec.compute.topk import argsort_top_k, push_to_heap
from kithrec.data.dataset import Dataset
from kithrec.data.items.tfidf import TermMatrix
from kithrec.models import reasons
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.blend.signal import (
    CandidateQuery,
    Feature,
    FeatureColumns,
    FitContext,
    Queries,
    Signal,
)
from kithrec.models.blend.signals.collaborative.signal import Collaborative
from kithrec.models.blend.signals.graph_votes import GraphVotes, SourceItems
from kithrec.models.layout import Floats, Indices, Layout, Sparse, State
from kithrec.models.user_batch import UserBatch, UserProfile

#: Each item links to its `NEIGHBOUR_COUNT` nearest, and has at most `MAX_EDGES` edges in all.
NEIGHBOUR_COUNT, MAX_EDGES = 15, 40
#: Cosines are raised to this power, so that one close match outweighs many weak ones.
COSINE_EXPONENT = 4
#: These scale typical values to about 1, where log(1 + x) becomes nonlinear.
VOTE_SCALE, PREDICTION_SCALE = 30, 64
#: The most frequent terms are omitted from the search, to keep it within this many item pairs.
MAX_PAIRS = 150_000_000
MAX_SOURCE_ITEMS = 400
PENALTY, SOLVER_STEPS = 5.0, 12
#: With fewer rows, an item's vectors reflect one or two users and are a poor regression target.
MIN_TRAINING_ROWS = 3
#: The maximum numbers of items that train the regression, and of new items scored per query.
MAX_TRAINING_ITEMS, MAX_NEW_CANDIDATES = 50_000, 400
#: The maximum number of terms in the regression. The most frequent terms are kept.
MAX_REGRESSION_TERMS = 50_000
#: In `compute_similarities`, the weight of an item without likes relative to a popular one, and
#: the like count at which half of the difference remains.
UNKNOWN_ITEM_WEIGHT, HALF_WEIGHT_LIKE_COUNT = 0.5, 10
_GRAPH_LANES = to_readonly(VOTE_SCALE * np.eye(2, LANES), np.float32)
_PROPOSAL_WEIGHTS = to_readonly(np.ones(LANES), np.float32)
#: The scalar targets of the regression, which also predicts two vectors.
LOG_LIKES, ROOT_LIKES = range(2)
#: The features that are predicted from attributes, for items without rows.
PREDICTED_FEATURES = (
    Feature("predicted ALS", 1, "category"),
    Feature("predicted audience", 1, "category"),
    Feature("predicted log likes", 0.2),
    Feature("predicted root of likes"),
)


class Content(Signal):
    name = "content"
    features = (
        Feature("near titles", 0.2, "content"),
        Feature("near attributes", 0.2, "content"),
        *PREDICTED_FEATURES,
    )
    proposal_count = 16
    warm_start_arrays = ("graphs",)

    @classmethod
    def applies(cls, data: Dataset) -> bool:
        """Require terms other than categories, which the `Categories` signal covers."""
        return bool(data.catalogue.terms.keys() - {"category"})

    def layout(self) -> Layout:
        item_slots, new_items = self.data.item_slots, len(self.state["new"])
        return {
            "graphs": Sparse(2 * item_slots, item_slots),
            "new": Indices((new_items,), item_slots),
            "vectors": Floats((new_items + 1, 2, self.options.factors)),
            "likes": Floats((new_items + 1, 2)),
        }

    def fit(self, fitting: FitContext) -> State:
        data, previous = self.data, fitting.find_previous(self)
        if previous is not None and previous.data.catalogue is data.catalogue:
            graphs = previous.state["graphs"]
        else:
            titles = data.catalogue.terms.get("title", TermMatrix(Csr.empty(data.item_slots), 0))
            graphs = Csr.stack(
                [
                    _build_neighbour_graph(terms, fitting.workers)
                    for terms in (titles, data.catalogue.all_terms)
                ]
            )
        return {"graphs": graphs, **self._predict_new_items(fitting)}

    def update_partially(self, previous: Self, update: PartialUpdate, fitting: FitContext) -> State:
        if previous.data.catalogue is not self.data.catalogue:
            return self.fit(fitting)
        return previous.state

    def _predict_new_items(self, fitting: FitContext) -> State:
        """Predict new items' vectors and popularity from their terms by ridge regression."""
        data, factors, workers = self.data, self.options.factors, fitting.workers
        (terms, width), counts = data.catalogue.all_terms, data.item_counts
        new_items = np.flatnonzero((counts == 0) & (terms.lengths > 0))
        predicted = np.zeros((len(new_items) + 1, 2 * factors + 2), np.float32)
        training_items = np.flatnonzero(counts >= min(MIN_TRAINING_ROWS, max(1, counts.max())))
        if fitting.ranks_new_items and len(new_items) and len(training_items):
            training_items = training_items[:: 1 + len(training_items) // MAX_TRAINING_ITEMS]
            collaborative = self.get_dependency(Collaborative)
            like_counts = data.like_counts[training_items]
            vectors = (
                collaborative.state["item_vectors"][training_items],
                collaborative.compute_audience_vectors(training_items, workers),
            )
            targets = np.column_stack(
                [*vectors, np.log1p(like_counts), np.sqrt(like_counts / max(1, like_counts.mean()))]
            )
            target_means = targets.mean(axis=0)
            if width > MAX_REGRESSION_TERMS:
                frequent_terms = argsort_top_k(
                    np.bincount(terms.columns, minlength=width), MAX_REGRESSION_TERMS
                )
                terms, width = terms.select_columns(frequent_terms, width), MAX_REGRESSION_TERMS
            weights = solve_ridge(
                terms.take(training_items),
                width,
                targets - target_means,
                PENALTY,
                SOLVER_STEPS,
                workers,
            )
            predicted[:-1] = (
                multiply_sparse_dense(terms.take(new_items), weights, workers) + target_means
            )
        return {
            "new": new_items,
            "vectors": predicted[:, :-2].reshape(-1, 2, factors),
            "likes": predicted[:, -2:],
        }

    def propose(self, queries: Queries, candidate_query: CandidateQuery, out: Array) -> None:
        column_count = out.shape[1] // 2 if len(self._candidate_rows) else out.shape[1]
        neighbours, new_items = np.full((2, len(out), column_count), -1, np.int32)
        self._votes.propose(
            _select_sources(queries.user_batch), _PROPOSAL_WEIGHTS, candidate_query, neighbours
        )
        out[:, :column_count] = neighbours
        if len(self._candidate_rows):
            query_vectors = self.get_dependency(Collaborative).get_query_vectors(queries)
            heap = np.empty(column_count, np.float32)
            _select_new_items(
                self._candidate_rows,
                self.state["new"],
                self.state["vectors"],
                query_vectors,
                candidate_query.allowed,
                candidate_query.excluded_items,
                heap,
                new_items,
            )
            out[:, column_count:] = new_items

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        self._votes.write_features(
            _select_sources(queries.user_batch), items, len(_GRAPH_LANES), out
        )
        query_vectors = self.get_dependency(Collaborative).get_query_vectors(queries)
        start = out.start + len(_GRAPH_LANES)
        _write_new_item_features(
            self._prediction_rows,
            self.state["vectors"],
            self.state["likes"],
            query_vectors,
            items,
            out.table,
            start,
        )

    def explain(
        self, kind: reasons.Kind, profile: UserProfile, items: Array
    ) -> Sequence[reasons.Reason | None]:
        if kind == "category":
            return reasons.explain_by_category(self.data, profile, items)
        liked = np.flatnonzero(profile.interaction_columns.liked)
        votes = self._votes.compute_votes(profile.items[liked], np.ones((len(liked), LANES)), items)
        return [
            reasons.build_item_reason(
                self.data, profile, liked[row.argmax()], "resembles", "content"
            )
            if row.any()
            else None
            for row in votes
        ]

    def compute_similarities(self, item: int) -> Array:
        """Return each item's similarity to `item` by title and attributes, weighted toward the
        items that have likes."""
        item_slots, like_counts = self.data.item_slots, self.data.like_counts
        neighbours = self.state["graphs"].take(np.array([item, item_slots + item]))
        counts = like_counts[neighbours.columns]
        weights = (counts + UNKNOWN_ITEM_WEIGHT * HALF_WEIGHT_LIKE_COUNT) / (
            counts + HALF_WEIGHT_LIKE_COUNT
        )
        return np.bincount(neighbours.columns, weights * np.sqrt(neighbours.values), item_slots)

    def compute_title_cosines(self, item: int, other_items: Array) -> Array:
        """Return the title cosine of `item` with each of `other_items`, or 0 if not adjacent."""
        edge_weights = self.state["graphs"].take(np.array([item])).to_dense(other_items)
        cosines: Array = edge_weights[0] ** (1 / COSINE_EXPONENT)
        return cosines

    @cached_property
    def is_new(self) -> Array:
        """A mask of the items that have attributes and no rows."""
        mask: Array = self._prediction_rows < len(self.state["new"])
        return mask

    @cached_property
    def _prediction_rows(self) -> Array:
        """Each item's row in the prediction arrays. Known items map to the last row,
        which is zero.
        """
        rows = np.full(self.data.item_slots, len(self.state["new"]), np.int32)
        rows[self.state["new"]] = np.arange(len(self.state["new"]))
        return to_readonly(rows)

    @cached_property
    def _candidate_rows(self) -> Array:
        return to_readonly(
            np.argsort(-self.state["likes"][:-1, ROOT_LIKES], kind="stable")[:MAX_NEW_CANDIDATES]
        )

    @cached_property
    def _votes(self) -> GraphVotes:
        return GraphVotes(self.state["graphs"], _GRAPH_LANES)


def _build_neighbour_graph(terms: TermMatrix, workers: Workers) -> Csr:
    """Return the symmetrised nearest-neighbour graph of the items by `terms`.

    Symmetry makes a new item reachable from the items that it is nearest to.
    """
    rows, item_slots = terms.rows, terms.rows.height
    term_frequencies = np.bincount(rows.columns, minlength=terms.width)
    sorted_frequencies = np.sort(term_frequencies)
    max_frequency = sorted_frequencies[
        np.cumsum(sorted_frequencies.astype(float) ** 2) <= MAX_PAIRS
    ].max(initial=0)
    rows = rows.filter_entries(term_frequencies[rows.columns] <= max_frequency)
    graph = compute_top_products(
        rows,
        rows.transpose(terms.width),
        item_slots,
        NEIGHBOUR_COUNT,
        workers,
        np.arange(item_slots),
    )
    graph = (
        graph.replace_values(graph.values**COSINE_EXPONENT)
        .to_symmetric()
        .keep_top_per_row(MAX_EDGES)
    )
    return graph.filter_entries(VOTE_SCALE * graph.values > 0.05)


def _select_sources(user_batch: UserBatch) -> SourceItems:
    if "liked rows" not in user_batch.cache:
        preferences = user_batch.tastes
        if len(preferences.columns) > MAX_SOURCE_ITEMS:
            preferences = preferences.keep_top_per_row(MAX_SOURCE_ITEMS)
        weights = preferences.values[:, None].repeat(LANES, axis=1)
        user_batch.cache["liked rows"] = SourceItems(
            preferences.starts, preferences.columns, weights
        )
    sources: SourceItems = user_batch.cache["liked rows"]
    return sources


@kernel
def _select_new_items(
    candidate_rows: Array,
    new_items: Array,
    vectors: Array,
    query_vectors: Array,
    allowed: Array,
    excluded_items: Csr,
    heap: Array,
    out: Array,
) -> None:
    for query_index in range(len(out)):
        excluded = excluded_items.columns[
            excluded_items.starts[query_index] : excluded_items.starts[query_index + 1]
        ]
        for slot in range(len(heap)):
            heap[slot] = -np.inf
        for row in candidate_rows:
            score = dot(query_vectors[query_index], vectors[row, 1])
            if (
                score > heap[0]
                and allowed[new_items[row]]
                and not contains_sorted(excluded, new_items[row])
            ):
                push_to_heap(out[query_index], heap, new_items[row], score)


@kernel
def _write_new_item_features(
    rows: Array,
    vectors: Array,
    likes: Array,
    query_vectors: Array,
    items: Array,
    out: Array,
    start: int,
) -> None:
    for query_index in range(len(items)):
        for index in range(items.shape[1]):
            row, features = rows[items[query_index, index]], out[query_index, index, start:]
            for vector_index in range(2):
                score = (
                    dot(query_vectors[query_index], vectors[row, vector_index])
                    if row < len(likes) - 1
                    else np.float32(0)
                )
                features[vector_index] = approximate_signed_log2p(PREDICTION_SCALE * score)
                features[2 + vector_index] = likes[row, vector_index]
