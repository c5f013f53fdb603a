"""Features for the items that tend to follow a user's latest items."""

from collections import abc
from functools import cached_property
from typing import Self

import numpy as np

from kithrec.algorithms.item_knn import compute_top_products
from kithrec.algorithms.spectral import compute_leading_eigenvectors, multiply_sparse_dense
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, add_scaled, dot, fill_zeros, kernel, to_readonly
from kithrec.data.dataset import Dataset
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
from kithrec.models.blend.signals.recency import compute_recency_ranks
from kithrec.models.blend.signals.transitions import WINDOW, count_transitions
from kithrec.models.layout import Floats, Layout, Sparse, State
from kithrec.models.user_batch import UserBatch, UserProfile

#: A user's row has the weight exp(-recency rank / span), for each of these spans.
SHORT_SPAN, MEDIUM_SPAN, LONG_SPAN = SPANS = (0.5, 3, 20)
#: The maximum number of a user's latest rows that are sources of votes.
MAX_SOURCE_ITEMS = 20
#: The edges kept per item in each graph, and in the input of the two-step graph.
MAX_EDGES, MAX_TWO_STEP_INPUT_EDGES = 60, 30
#: Added to an item's count in the denominator, so that one pair of rare items has a low weight.
SHRINKAGE = 3
#: These scale typical votes to about 1, where log(1 + x) becomes nonlinear.
VOTE_SCALE, TWO_STEP_SCALE = 30, 10
RANK, ITERATION_COUNT = 64, 3
#: The graphs and the span of each lane.
_LANES = (
    ("next", SHORT_SPAN), ("next", MEDIUM_SPAN), ("before", SHORT_SPAN), ("before", MEDIUM_SPAN),
    ("next before", LONG_SPAN), ("near", SHORT_SPAN), ("near", MEDIUM_SPAN), ("near", LONG_SPAN),
)  # fmt: skip
_GRAPHS = ("next", "before", "near")
_LANE_SPANS = np.array([span for _, span in _LANES], np.float32)
_GRAPH_LANES = to_readonly(
    np.array([[VOTE_SCALE * (graph in graphs) for graphs, _ in _LANES] for graph in _GRAPHS]),
    np.float32,
)
#: The weight of each lane in candidate selection.
_PROPOSAL_WEIGHTS = to_readonly(np.array([1, 1, 0.5, 0.5, 0.1, 1, 1, 0.1]), np.float32)


class Sequence(Signal):
    name = "sequence"
    features = (
        *(Feature(f"{graphs}, span {span:g}", 0.05, "next") for graphs, span in _LANES),
        *(Feature(f"cosine, span {span:g}", 0, "next") for span in SPANS),
    )
    proposal_count = 64

    @classmethod
    def applies(cls, data: Dataset) -> bool:
        return len(data.events.times) > 0

    def layout(self) -> Layout:
        item_slots = self.data.item_slots
        return {
            "graphs": Sparse(len(_GRAPHS) * item_slots, item_slots),
            "vectors": Floats((item_slots, RANK)),
        }

    def fit(self, fitting: FitContext) -> State:
        data, workers, item_slots = self.data, fitting.workers, self.data.item_slots
        forward, backward = count_transitions(data, 2 * MAX_EDGES, workers)
        counts = data.item_counts + SHRINKAGE
        graphs = [
            rows.replace_values(
                rows.values / (counts[rows.row_indices] ** 0.5 * counts[rows.columns] ** 0.25)
            ).keep_top_per_row(MAX_EDGES)
            for rows in (forward, backward)
        ]
        # Transposing sorts the column indices, and has no other effect on the symmetrised matrix.
        forward_matrix, backward_matrix = (
            rows.transpose(item_slots).to_scipy(item_slots) for rows in (forward, backward)
        )
        summed = forward_matrix + backward_matrix
        undirected = Csr.from_arrays(summed.indptr, summed.indices, summed.data).to_symmetric()
        scales = (undirected.sum_rows() + SHRINKAGE) ** -0.5
        undirected = undirected.replace_values(
            undirected.values * scales[undirected.row_indices] * scales[undirected.columns]
        )
        pruned = undirected.keep_top_per_row(MAX_TWO_STEP_INPUT_EDGES)
        two_step = compute_top_products(
            pruned, pruned, item_slots, MAX_EDGES, workers, np.arange(item_slots)
        )
        eigenvalues, vectors = compute_leading_eigenvectors(
            lambda basis: multiply_sparse_dense(
                undirected, multiply_sparse_dense(undirected, basis, workers), workers
            ),
            (item_slots, RANK),
            ITERATION_COUNT,
            np.random.default_rng(fitting.seed),
        )
        vectors = reasons.normalise_vectors(vectors * np.sqrt(eigenvalues))
        return {
            "graphs": Csr.stack(
                [*graphs, two_step.replace_values(TWO_STEP_SCALE * two_step.values)]
            ),
            "vectors": vectors,
        }

    def update_partially(self, previous: Self, update: PartialUpdate, fitting: FitContext) -> State:
        state = previous.state
        return {
            "graphs": update.remap_item_graphs(state["graphs"]),
            "vectors": update.remap_item_rows(state["vectors"]),
        }

    def propose(self, queries: Queries, candidate_query: CandidateQuery, out: Array) -> None:
        self._votes.propose(
            _select_sources(queries.user_batch), _PROPOSAL_WEIGHTS, candidate_query, out
        )

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        sources = _select_sources(queries.user_batch)
        self._votes.write_features(sources, items, len(_LANES), out)
        sums = np.empty((len(SPANS), RANK), np.float32)
        _write_cosines(
            self.state["vectors"],
            *sources.to_tuple(),
            items,
            sums,
            out.table,
            out.start + len(_LANES),
        )

    def explain(
        self, kind: reasons.Kind, profile: UserProfile, items: Array
    ) -> abc.Sequence[reasons.Reason | None]:
        sources = _select_sources(UserBatch.from_profiles([profile]))
        weights = sources.weights * ((_GRAPH_LANES[0] > 0) & (_LANE_SPANS != LONG_SPAN))
        strengths = np.zeros((len(items), len(profile.items)), np.float32)
        votes = self._votes.compute_votes(sources.items, weights, items)
        strengths[:, profile.items.searchsorted(sources.items)] = votes
        data, item_users = self.data, self.get_dependency(Collaborative).state["fans"]
        source_entries = reasons.find_supported_sources(
            data, profile, items, strengths, item_users, WINDOW
        )
        return [
            None
            if entry < 0
            else reasons.build_item_reason(data, profile, entry, "often follows", "next")
            for entry in source_entries
        ]

    @cached_property
    def _votes(self) -> GraphVotes:
        return GraphVotes(self.state["graphs"], _GRAPH_LANES)


def _select_sources(user_batch: UserBatch) -> SourceItems:
    if "latest rows" not in user_batch.cache:
        recency_ranks, preferences = compute_recency_ranks(user_batch), user_batch.tastes
        is_source = (recency_ranks < MAX_SOURCE_ITEMS) & (preferences.values > 0)
        latest_likes = preferences.filter_entries(is_source)
        weights = latest_likes.values[:, None] * np.exp(
            recency_ranks[is_source, None] / -_LANE_SPANS
        )
        user_batch.cache["latest rows"] = SourceItems(
            latest_likes.starts, latest_likes.columns, weights
        )
    sources: SourceItems = user_batch.cache["latest rows"]
    return sources


#: For each span, the index of a lane that uses it.
_SPAN_LANES = tuple(_LANE_SPANS.tolist().index(span) for span in SPANS)


@kernel
def _write_cosines(
    vectors: Array,
    starts: Array,
    sources: Array,
    weights: Array,
    items: Array,
    sums: Array,
    out: Array,
    start: int,
) -> None:
    for query_index in range(len(items)):
        for span in range(len(sums)):
            fill_zeros(sums[span])
            weight_sum = np.float32(1e-6)
            for source in range(starts[query_index], starts[query_index + 1]):
                weight_sum += weights[source, _SPAN_LANES[span]]
            for source in range(starts[query_index], starts[query_index + 1]):
                add_scaled(
                    sums[span],
                    weights[source, _SPAN_LANES[span]] / weight_sum,
                    vectors[sources[source]],
                )
        for index in range(items.shape[1]):
            for span in range(len(sums)):
                out[query_index, index, start + span] = dot(
                    sums[span], vectors[items[query_index, index]]
                )
