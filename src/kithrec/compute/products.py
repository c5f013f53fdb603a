"""Products of small dense matrices, and exact top-k search by inner product."""

from typing import Any

import numpy as np

from kithrec.compute.csr import Csr, contains_sorted
from kithrec.compute.kernel import Array, add_scaled, dot, inner_kernel, kernel, to_readonly
from kithrec.compute.simd import (
    WIDE_LANES,
    fma,
    load_scalar,
    load_wide,
    multiply_lanes,
    prefetch,
    reduce_sum,
    store,
)
from kithrec.compute.topk import allocate_heaps, push_to_heap, select_row_top_k

MIN_CHUNK_ITEMS = 512
MAX_CHUNK_CELLS = 1 << 18
#: Number of matrix rows that stay in the L1 cache between two passes over them.
CHUNK_ROWS = 32
#: Number of columns per SIMD iteration. Any remainder takes a slower loop.
CHUNK_COLUMNS = 2 * WIDE_LANES


def compute_inner_products(queries: Array, vectors: Array, labels: Array) -> Array:
    """Return `queries @ vectors[labels].T`.

    If `labels` covers over a quarter of `vectors`, the full product is cheaper than a row copy.
    """
    if 4 * len(labels) > len(vectors):
        selected_products: Array = (queries @ vectors.T).take(labels, axis=1)
        return selected_products
    products: Array = queries @ vectors[labels].T
    return products


@inner_kernel
def add_product(
    left: Array,
    row_stride: Any,
    column_stride: Any,
    row_count: int,
    inner_size: int,
    right: Array,
    out: Array,
    out_stride: Any,
) -> None:
    """Compute `out += left @ right`, where `right` has `WIDE_LANES` columns.

    Entry (r, k) of `left` is at r * row_stride + k * column_stride, and row r of `out` is at
    r * out_stride. Unlike in BLAS, a row's rounding does not depend on `row_count`. Three rows per
    iteration fill the AVX2 registers.
    """
    for first in range(0, row_count, 3):
        second, third = min(first + 1, row_count - 1), min(first + 2, row_count - 1)
        a = load_wide(out, first * out_stride)
        b = load_wide(out, second * out_stride)
        c = load_wide(out, third * out_stride)
        for k in range(inner_size):
            weights = load_wide(right, k * WIDE_LANES)
            a = fma(load_scalar(left, first * row_stride + k * column_stride), weights, a)
            b = fma(load_scalar(left, second * row_stride + k * column_stride), weights, b)
            c = fma(load_scalar(left, third * row_stride + k * column_stride), weights, c)
        store(out, first * out_stride, a)
        store(out, second * out_stride, b)
        store(out, third * out_stride, c)


@inner_kernel
def add_rows(out: Array, weights: Array, matrix: Array, rows: Array) -> None:
    """Compute `out += weights @ matrix[rows]`."""
    width = matrix.shape[1]
    simd_width = width - width % CHUNK_COLUMNS
    for k in range(0, simd_width, CHUNK_COLUMNS):
        low, high = load_wide(out, k), load_wide(out, k + WIDE_LANES)
        for index in range(len(rows)):
            weight, offset = load_scalar(weights, index), rows[index] * width + k
            low = fma(weight, load_wide(matrix, offset), low)
            high = fma(weight, load_wide(matrix, offset + WIDE_LANES), high)
        store(out, k, low)
        store(out, k + WIDE_LANES, high)
    for index in range(len(rows) if simd_width < width else 0):
        add_scaled(out[simd_width:width], weights[index], matrix[rows[index], simd_width:])


@inner_kernel
def write_row_products(out: Array, matrix: Array, rows: Array, vector: Array) -> None:
    """Compute `out[: len(rows)] = matrix[rows] @ vector`. Row -1 is the last row."""
    width = matrix.shape[1]
    simd_width = width - width % CHUNK_COLUMNS
    for index in range(len(rows)):
        out[index] = (
            dot(matrix[rows[index], simd_width:], vector[simd_width:]) if simd_width < width else 0
        )
    for k in range(0, simd_width, CHUNK_COLUMNS):
        low, high = load_wide(vector, k), load_wide(vector, k + WIDE_LANES)
        for index in range(len(rows)):
            offset = (rows[index] if rows[index] >= 0 else len(matrix) - 1) * width + k
            sums = multiply_lanes(low, load_wide(matrix, offset))
            out[index] += reduce_sum(fma(high, load_wide(matrix, offset + WIDE_LANES), sums))


@inner_kernel
def prefetch_rows(matrix: Array, rows: Array) -> None:
    """Prefetch `matrix[rows]` into the CPU cache."""
    for k in range(0, matrix.shape[1], CHUNK_COLUMNS):
        for row in rows:
            for line_offset in range(0, CHUNK_COLUMNS, 16):
                prefetch(matrix, row * matrix.shape[1] + k + line_offset)


class InnerProductIndex:
    """Vectors sorted by descending norm. A search stops when q.v <= |q||v| excludes the rest."""

    def __init__(self, vectors: Array) -> None:
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        self._labels = np.argsort(-norms, kind="stable").astype(np.int32)
        self._vectors = vectors[self._labels]
        # The factor is a margin for rounding error.
        self._bounds = norms[self._labels] * np.float32(1.0001)

    def search_top_k(
        self, queries: Array, allowed: Array, excluded: Csr, k: int
    ) -> tuple[Array, Array]:
        """Return each query's top `k` labels and scores, padded with -1 and -inf.

        A result is in the mask `allowed`, and is not in the query's row of `excluded`.
        """
        labels, scores = allocate_heaps(len(queries), k)
        norms = np.sqrt(np.einsum("ij,ij->i", queries, queries))
        active_queries = np.arange(len(queries))
        start = 0
        while len(active_queries) and start < len(self._labels):
            stop = start + max(MIN_CHUNK_ITEMS, min(start, MAX_CHUNK_CELLS // len(active_queries)))
            products = queries[active_queries] @ self._vectors[start:stop].T
            chunk_labels = self._labels[start:stop]
            _push_products(
                products,
                chunk_labels,
                active_queries,
                to_readonly(allowed),
                excluded,
                labels,
                scores,
            )
            start = stop
            if start < len(self._labels):
                upper_bounds = norms[active_queries] * self._bounds[start]
                active_queries = active_queries[upper_bounds >= scores[active_queries, 0]]
        return select_row_top_k(labels, scores, k)


@kernel
def _push_products(
    products: Array,
    chunk_labels: Array,
    queries: Array,
    allowed: Array,
    excluded: Csr,
    labels: Array,
    scores: Array,
) -> None:
    for row in range(len(queries)):
        query = queries[row]
        excluded_labels = excluded.columns[excluded.starts[query] : excluded.starts[query + 1]]
        for start in range(0, len(chunk_labels), 64):
            # The count is vectorised, and most segments have no score that reaches `threshold`.
            segment = products[row, start : start + 64]
            threshold = scores[query, 0]
            candidate_count = np.int32(0)
            for column in range(len(segment)):
                candidate_count = np.int32(candidate_count + (segment[column] >= threshold))
            if candidate_count == 0:
                continue
            for column in range(len(segment)):
                if segment[column] >= scores[query, 0]:
                    label = chunk_labels[start + column]
                    if allowed[label] and not contains_sorted(excluded_labels, label):
                        push_to_heap(labels[query], scores[query], label, segment[column])
