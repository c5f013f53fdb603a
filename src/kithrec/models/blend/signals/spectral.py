"""Features from projecting users and items onto the leading singular vectors of the data.

Rows and columns are first divided by the square roots of their counts, so the vectors capture
communities, such as the venues of one city, where ALS captures the most popular items (Shen et al.,
2021).
"""

from functools import cached_property
from typing import Self

import numpy as np

from kithrec.algorithms.spectral import compute_leading_eigenvectors, multiply_sparse_dense
from kithrec.compute.csr import Csr, sum_by_label
from kithrec.compute.kernel import (
    Array,
    add_scaled,
    approximate_signed_log2p,
    dot,
    fill_zeros,
    kernel,
    to_readonly,
)
from kithrec.compute.products import write_row_products
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.blend.signal import Feature, FeatureColumns, FitContext, Queries, Signal
from kithrec.models.layout import Floats, Layout, State

RANK, ITERATION_COUNT = 64, 4
#: The vectors are computed from a sample of users with at most about this many rows.
MAX_ROWS = 3_000_000
#: This scales typical projections to about 1, where log(1 + x) becomes nonlinear.
PROJECTION_SCALE = 30
SCALE, LENGTH = range(2)


class Spectral(Signal):
    name = "spectrum"
    features = (
        # "Damped" downweights the user's popular items; "smooth" weights each vector by its
        # eigenvalue.
        Feature("damped projection"),
        Feature("smooth projection"),
        Feature("damped cosine"),
        Feature("smooth cosine"),
    )

    def layout(self) -> Layout:
        return {"vectors": Floats((self.data.item_slots, RANK)), "values": Floats((RANK,))}

    def fit(self, fitting: FitContext) -> State:
        rows, item_slots, workers = self.data.tastes, self.data.item_slots, fitting.workers
        if len(rows.columns) > MAX_ROWS:
            rows = rows.take(np.arange(0, rows.height, 1 + len(rows.columns) // MAX_ROWS))
        user_scales, item_scales = (
            _compute_inverse_roots(counts)
            for counts in (rows.lengths, sum_by_label(rows.columns, None, item_slots))
        )
        rows = rows.replace_values(
            rows.values * user_scales.repeat(rows.lengths) * item_scales[rows.columns]
        )
        columns = rows.transpose(item_slots)
        values, vectors = compute_leading_eigenvectors(
            lambda basis: multiply_sparse_dense(
                columns, multiply_sparse_dense(rows, basis, workers), workers
            ),
            (item_slots, RANK),
            ITERATION_COUNT,
            np.random.default_rng(fitting.seed),
        )
        return {"vectors": vectors, "values": values}

    def update_partially(self, previous: Self, update: PartialUpdate, fitting: FitContext) -> State:
        return previous.state | {"vectors": update.remap_item_rows(previous.state["vectors"])}

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        buffer = np.empty((4, max(RANK, items.shape[1])), np.float32)
        _write_features(
            *self._tables, queries.user_batch.tastes, items, buffer, out.table, out.start
        )

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array]:
        vectors = self.state["vectors"]
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        item_statistics = np.column_stack([_compute_inverse_roots(self.data.item_counts), lengths])
        return vectors, self.state["values"], to_readonly(item_statistics, np.float32)


def _compute_inverse_roots(counts: Array) -> Array:
    roots: Array = (counts + 1.0) ** -0.5
    return roots.astype(np.float32)


@kernel
def _write_features(
    vectors: Array,
    eigenvalues: Array,
    item_statistics: Array,
    preferences: Csr,
    items: Array,
    buffer: Array,
    out: Array,
    start: int,
) -> None:
    damped, smooth, epsilon = buffer[0, :RANK], buffer[1, :RANK], np.float32(1e-12)
    for query_index in range(len(items)):
        fill_zeros(damped)
        fill_zeros(smooth)
        for entry in range(preferences.starts[query_index], preferences.starts[query_index + 1]):
            item, preference = preferences.columns[entry], preferences.values[entry]
            add_scaled(damped, preference * item_statistics[item, SCALE], vectors[item])
            add_scaled(smooth, preference, vectors[item])
        for k in range(RANK):
            smooth[k] *= eigenvalues[k]
        damped_length, smooth_length = np.sqrt(dot(damped, damped)), np.sqrt(dot(smooth, smooth))
        write_row_products(buffer[2], vectors, items[query_index], damped)
        write_row_products(buffer[3], vectors, items[query_index], smooth)
        for index in range(items.shape[1]):
            item, features = items[query_index, index], out[query_index, index, start:]
            damped_product = buffer[2, index]
            smooth_product = buffer[3, index]
            length = item_statistics[item, LENGTH]
            features[0] = approximate_signed_log2p(
                PROJECTION_SCALE * damped_product / item_statistics[item, SCALE]
            )
            features[1] = approximate_signed_log2p(PROJECTION_SCALE * smooth_product)
            features[2] = damped_product / (length * damped_length + epsilon)
            features[3] = smooth_product / (length * smooth_length + epsilon)
