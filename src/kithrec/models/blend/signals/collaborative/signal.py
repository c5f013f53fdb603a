"""The collaborative signal, which also retrieves most of the candidates."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from kithrec.algorithms.spectral import multiply_sparse_dense
from kithrec.compute.blocks import Workers
from kithrec.compute.buffer_pool import BufferPool
from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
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
from kithrec.models.blend.signals.collaborative.features import (
    SCORE_WEIGHTS,
    VOTE_WEIGHTS,
    prepare_query,
    reset_workspace,
    score_head_block,
    select_candidates,
    write_item_features,
)
from kithrec.models.blend.signals.collaborative.state import (
    CollaborativeFitter,
    Graph,
    build_layout,
    fold_in_vectors,
)
from kithrec.models.blend.signals.collaborative.workspace import (
    USER_BLOCK_SIZE,
    QueryArrays,
    Workspace,
)
from kithrec.models.layout import Layout, State
from kithrec.models.user_batch import UserProfile

_VOTES: dict[str, reasons.Kind | None] = {
    "taste": "similar",
    "close taste": "similar",
    "item neighbours": "similar",
    "followed": "friends",
    "followers": None,
    "circle": None,
    "trusted taste": "friends",
    "count of followed": "friends",
}
_USER_STATISTICS = (
    *("log liking", "log own rows", "log following", "log followed by"),
    *("closest neighbour", "has likes", "log users met", "rarity of taste"),
)
_SCORES: dict[str, reasons.Kind] = {"ALS": "similar", "friends' ALS": "friends", "EASE": "similar"}
#: The fallback ranker uses the weights of candidate selection, scaled to suit a softmax.
_FALLBACK_SCALE = 0.4


def _declare_features(kinds: dict[str, Any], weights: Any) -> list[Feature]:
    """Return an absolute feature and a weighted relative feature for each name in `kinds`."""
    weighted_kinds = zip(kinds.items(), weights, strict=True)
    return [
        *(Feature(name, 0, kind) for name, kind in kinds.items()),
        *(
            Feature(f"relative {name}", _FALLBACK_SCALE * weight, kind)
            for (name, kind), weight in weighted_kinds
        ),
    ]


class Collaborative(Signal):
    name = "collaborative"
    features = (
        *_declare_features(_VOTES, VOTE_WEIGHTS.tolist()),
        *map(Feature, _USER_STATISTICS),
        *_declare_features(_SCORES, SCORE_WEIGHTS),
        Feature("ALS cosine", 0, "similar"),
        Feature("log length of ALS vector"),
    )
    warm_start_arrays = ("node_vectors", "item_vectors")

    def layout(self) -> Layout:
        return build_layout(self.data, self.options.factors, len(self.state["head"]))

    def fit(self, fitting: FitContext) -> State:
        return CollaborativeFitter(
            self.data, self.options, fitting, fitting.find_previous(self)
        ).fit_state()

    def update_partially(self, previous: Self, update: PartialUpdate, fitting: FitContext) -> State:
        return CollaborativeFitter(self.data, self.options, fitting, previous).update_partially(
            previous.state, update
        )

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        self.retrieve_candidates(queries, [], items, out)

    def retrieve_candidates(
        self,
        queries: Queries,
        searches: Sequence[tuple[CandidateQuery, slice]],
        items: Array,
        out: FeatureColumns,
    ) -> None:
        """Write candidates for up to two `searches` to `items`, and all items' features to `out`.

        Each search has a slice of columns that ends with the other signals' proposals. Both steps
        share one kernel, because the neighbour search that both need dominates the cost.
        """
        user_batch, graph = queries.user_batch, self._graph
        first_group = self.data.user_count if queries.are_groups else len(graph.node_vectors)
        query_arrays = QueryArrays(
            queries.nodes,
            queries.followed,
            user_batch.tastes,
            user_batch.friends,
            self.get_query_vectors(queries),
            first_group,
        )
        search_arguments = [
            (
                candidate_query.allowed,
                candidate_query.excluded_items,
                search_slice.start,
                candidate_query.count,
                search_slice.stop,
            )
            for candidate_query, search_slice in searches
        ]
        search_arguments += [(self.data.listable, user_batch.tastes, 0, 0, 0)] * (
            2 - len(search_arguments)
        )
        workspace = self._buffer_pool.acquire() or Workspace.from_graph(graph)
        _retrieve_features(
            graph, query_arrays, workspace, tuple(search_arguments), items, out.table, out.start
        )
        self._buffer_pool.release(workspace)

    def get_query_vectors(self, queries: Queries) -> Array:
        """Return each query's ALS vector, folding in new histories. The result is cached."""
        user_batch = queries.user_batch
        if "ALS vectors" not in user_batch.cache:
            vectors = self.state["node_vectors"][queries.nodes]
            if not queries.are_groups and user_batch.fresh.any():
                fresh_preferences = user_batch.tastes.take(np.flatnonzero(user_batch.fresh))
                vectors[user_batch.fresh] = fold_in_vectors(
                    fresh_preferences, self.data, self.options, self.state
                )
            user_batch.cache["ALS vectors"] = to_readonly(vectors)
        cached_vectors: Array = user_batch.cache["ALS vectors"]
        return cached_vectors

    def compute_audience_vectors(self, items: Array, workers: Workers) -> Array:
        """Return vectors for `items` that predict preferences from user vectors by least squares.

        The regression is unweighted, so these vectors, unlike those of ALS, grow in proportion to
        an item's audience.
        """
        user_vectors = self.state["node_vectors"][: self.data.user_count]
        sums = multiply_sparse_dense(
            self.data.tastes.transpose(self.data.item_slots), user_vectors, workers
        )[items]
        gram = (user_vectors.T @ user_vectors).astype(np.float64)
        penalty = 1e-3 * np.trace(gram) / len(gram) + 1e-9
        vectors: Array = sums @ np.linalg.inv(gram + penalty * np.eye(len(gram))).astype(np.float32)
        return vectors

    def explain(
        self, kind: reasons.Kind, profile: UserProfile, items: Array
    ) -> Sequence[reasons.Reason | None]:
        if kind == "friends":
            return reasons.explain_by_friends(self.data, profile, items)
        return reasons.explain_by_similarity(
            self.data, profile, items, self.state["item_vectors"], self.state["fans"]
        )

    @cached_property
    def _graph(self) -> Graph:
        return Graph(*(self.state[name] for name in Graph._fields))

    @cached_property
    def _buffer_pool(self) -> BufferPool:
        return BufferPool()


@kernel
def _retrieve_features(
    graph: Graph,
    query_arrays: QueryArrays,
    workspace: Workspace,
    searches: Any,
    items: Array,
    out: Array,
    start: int,
) -> None:
    for row in range(len(items)):
        if row % USER_BLOCK_SIZE == 0:
            score_head_block(graph, query_arrays, row, workspace)
        pool_size = prepare_query(graph, query_arrays, row, workspace)
        for allowed, excluded_items, first, count, last in searches:
            if count:
                excluded = excluded_items.columns[
                    excluded_items.starts[row] : excluded_items.starts[row + 1]
                ]
                select_candidates(
                    graph,
                    workspace,
                    pool_size,
                    allowed,
                    excluded,
                    items[row, first : first + count],
                )
                _drop_duplicates(items[row, first:last], workspace.is_listed)
        for index in range(items.shape[1]):
            write_item_features(
                graph,
                query_arrays.vectors[row],
                workspace,
                items[row, index],
                out[row, index],
                start,
            )
        reset_workspace(workspace, pool_size)


@inner_kernel
def _drop_duplicates(items: Array, is_listed: Array) -> None:
    for index in range(len(items)):
        item = items[index]
        items[index] = -1 if is_listed[item] else item
        is_listed[item] = True
    is_listed[-1] = False
    for item in items:
        is_listed[item] = False
