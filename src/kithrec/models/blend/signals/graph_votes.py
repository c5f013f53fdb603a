"""Weighted sums over the edges from a user's items in item graphs, in eight SIMD lanes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kithrec.compute.buffer_pool import BufferPool
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, inner_kernel, kernel, to_readonly
from kithrec.compute.simd import (
    LANES,
    allocate_padded,
    approximate_log2p_lanes,
    fma,
    load,
    multiply_lanes,
    reduce_sum,
    store,
)
from kithrec.compute.topk import HISTOGRAM_BINS, select_top_positive
from kithrec.models.blend.signal import CandidateQuery, FeatureColumns


class _Accumulator(NamedTuple):
    """One thread's buffers. Votes are indexed by slot, not by item, so that they stay in cache."""

    #: Each item's slot, or 0 if it has none. The votes of slot 0 stay zero.
    slots: Array
    items: Array
    votes: Array
    scores: Array
    top_slots: Array
    histogram: Array


@dataclass(frozen=True)
class SourceItems:
    """Each user's source items in CSR form, with one weight for each lane."""

    starts: Array
    items: Array
    weights: Array

    def to_tuple(self) -> tuple[Array, Array, Array]:
        return (
            to_readonly(self.starts),
            to_readonly(self.items),
            to_readonly(self.weights, np.float32),
        )


@dataclass(frozen=True)
class GraphVotes:
    #: Several item-by-item graphs, stacked vertically.
    graphs: Csr
    #: Graphs by lanes: the weight with which an edge of each graph contributes to each lane.
    lanes: Array

    def propose(
        self, sources: SourceItems, lane_weights: Array, candidate_query: CandidateQuery, out: Array
    ) -> None:
        """Write to `out` the items with the highest votes, summed with `lane_weights`."""
        accumulator = self._acquire_accumulator()
        _select_candidates(
            self.graphs,
            self.lanes,
            sources.to_tuple(),
            accumulator,
            lane_weights,
            candidate_query.allowed,
            candidate_query.excluded_items,
            out,
        )
        self._buffer_pool.release(accumulator)

    def write_features(
        self, sources: SourceItems, items: Array, lane_count: int, out: FeatureColumns
    ) -> None:
        """Write the log votes of the first `lane_count` lanes for `items` to `out`."""
        accumulator = self._acquire_accumulator()
        _write_features(
            self.graphs,
            self.lanes,
            sources.to_tuple(),
            accumulator,
            items,
            lane_count,
            out.table,
            out.start,
        )
        self._buffer_pool.release(accumulator)

    def compute_votes(self, sources: Array, weights: Array, items: Array) -> Array:
        """Return the votes as `items` by one user's `sources`. `weights` is sources by lanes."""
        votes = np.zeros((len(sources), len(items)), np.float32)
        for graph, lanes in enumerate(self.lanes):
            edges = self.graphs.take(sources + graph * self._item_slots)
            votes += (weights @ lanes)[:, None] * edges.to_dense(items)
        return votes.T

    @property
    def _item_slots(self) -> int:
        return self.graphs.height // len(self.lanes)

    @cached_property
    def _buffer_pool(self) -> BufferPool:
        return BufferPool()

    def _acquire_accumulator(self) -> Any:
        size = self._item_slots + 2
        return self._buffer_pool.acquire() or _Accumulator(
            np.zeros(size - 2, np.uint32),
            np.zeros(size, np.uint32),
            allocate_padded(size, LANES),
            np.zeros(size, np.float32),
            np.zeros(size, np.uint32),
            np.zeros(HISTOGRAM_BINS + 1, np.int32),
        )


@inner_kernel
def _accumulate_votes(
    graphs: Csr, lanes: Array, sources: Any, query_index: int, accumulator: _Accumulator
) -> int:
    """Add the votes of one query to `accumulator`, and return the number of slots in use."""
    starts, items, weights = sources
    slots, votes, end = accumulator.slots, accumulator.votes, np.uint32(1)
    for source in range(starts[query_index], starts[query_index + 1]):
        for graph in range(len(lanes)):
            vote = multiply_lanes(load(weights, source * LANES), load(lanes, graph * LANES))
            row = graph * len(slots) + items[source]
            for entry in range(np.uint64(graphs.starts[row]), np.uint64(graphs.starts[row + 1])):
                item = np.uint32(graphs.columns[entry])
                is_new = slots[item] == 0
                slot = end if is_new else slots[item]
                slots[item], accumulator.items[end] = slot, item
                end = np.uint32(end + is_new)
                store(
                    votes, slot * LANES, fma(graphs.values[entry], vote, load(votes, slot * LANES))
                )
    return int(end)


@inner_kernel
def _reset_accumulator(accumulator: _Accumulator, slot_count: int) -> None:
    for slot in range(1, slot_count):
        accumulator.slots[accumulator.items[slot]] = 0
        store(accumulator.votes, slot * LANES, 0)


@kernel
def _select_candidates(
    graphs: Csr,
    lanes: Array,
    sources: Any,
    accumulator: _Accumulator,
    lane_weights: Array,
    allowed: Array,
    excluded_items: Csr,
    out: Array,
) -> None:
    for query_index in range(len(out)):
        slot_count = _accumulate_votes(graphs, lanes, sources, query_index, accumulator)
        scores = accumulator.scores
        for slot in range(1, slot_count):
            score = reduce_sum(
                multiply_lanes(load(lane_weights, 0), load(accumulator.votes, slot * LANES))
            )
            scores[slot] = score * np.float32(allowed[accumulator.items[slot]])
        for item in excluded_items.columns[
            excluded_items.starts[query_index] : excluded_items.starts[query_index + 1]
        ]:
            scores[accumulator.slots[item]] = 0
        scores[0] = 0
        for index in range(
            select_top_positive(
                scores[:slot_count], out.shape[1], accumulator.histogram, accumulator.top_slots
            )
        ):
            out[query_index, index] = accumulator.items[accumulator.top_slots[index]]
        _reset_accumulator(accumulator, slot_count)


@kernel
def _write_features(
    graphs: Csr,
    lanes: Array,
    sources: Any,
    accumulator: _Accumulator,
    items: Array,
    lane_count: int,
    out: Array,
    start: int,
) -> None:
    for query_index in range(len(items)):
        slot_count = _accumulate_votes(graphs, lanes, sources, query_index, accumulator)
        for index in range(items.shape[1]):
            store(
                accumulator.votes,
                0,
                approximate_log2p_lanes(
                    load(accumulator.votes, accumulator.slots[items[query_index, index]] * LANES)
                ),
            )
            for lane in range(lane_count):
                out[query_index, index, start + lane] = accumulator.votes[0, lane]
            store(accumulator.votes, 0, 0)
        _reset_accumulator(accumulator, slot_count)
