"""Sparse rows, top-k, SIMD, Adam and blocks against NumPy reference implementations."""

import threading

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kithrec
from kithrec.compute import csr, memory, simd
from kithrec.compute.adam import Adam
from kithrec.compute.blocks import Workers, split_by_cost
from kithrec.compute.csr import sum_by_label
from kithrec.compute.products import InnerProductIndex
from kithrec.compute.topk import HISTOGRAM_BINS, argsort_top_k, compute_ranks, select_top_positive
from tests.helpers import generate_rating_matrix, to_csr

score_lists = st.lists(
    st.sampled_from([0, 1e-9, 0.5, 0.5001, 1, 3e4]) | st.floats(0, 2, width=32), max_size=90
)


@given(score_lists, st.integers(1, 30))
def test_top_k_equals_a_stable_sort(values, k):
    values = np.array(values, np.float32)
    expected = sorted(range(len(values)), key=lambda index: -values[index])[:k]
    assert argsort_top_k(values, k).tolist() == expected
    assert compute_ranks(values)[expected].tolist() == list(range(1, len(expected) + 1))
    histogram = np.zeros(HISTOGRAM_BINS + 1, np.int32)
    selected = np.empty(len(values) + 1, np.uint32)
    count = select_top_positive(values, k, histogram, selected)
    assert selected[:count].tolist() == sorted(index for index in expected if values[index] > 0)
    assert not histogram.any()


@pytest.mark.parametrize("seed", range(3))
def test_pruned_search_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    vectors = (rng.integers(-4, 5, (3000, 6)) * 2.0 ** rng.integers(-6, 2, (3000, 1))).astype(
        np.float32
    )
    queries = rng.integers(-3, 4, (20, 6)).astype(np.float32)
    queries[0] = 0
    allowed, excluded = rng.random(3000) < 0.7, generate_rating_matrix(seed, 20, 3000, 0.1)
    labels, _ = InnerProductIndex(vectors).search_top_k(queries, allowed, to_csr(excluded), 7)
    scores = np.where(allowed & (excluded == 0), queries @ vectors.T, -np.inf)
    assert (labels == np.argsort(-scores, kind="stable")[:, :7]).all()


@given(st.integers(0, 1000))
def test_csr_operations_equal_their_dense_equivalents(seed):
    dense, other = generate_rating_matrix(seed, 6, 9), generate_rating_matrix(seed + 1, 6, 9)
    rows, all_columns = to_csr(dense), np.arange(9)
    assert (rows.transpose(9).to_dense(np.arange(6)) == dense.T).all()
    assert (
        rows.take(np.array([4, -1, 4])).to_dense(all_columns) == [dense[4], np.zeros(9), dense[4]]
    ).all()
    assert (rows.filter_entries(rows.values > 2).to_dense(all_columns) == dense * (dense > 2)).all()
    assert (rows.union(to_csr(other)).to_dense(all_columns) == (dense + other > 0)).all()
    sample = rows.sample_per_row(2, seed)
    assert (sample.lengths == np.minimum(rows.lengths, 2)).all()
    assert (dense[sample.row_indices, sample.columns] == sample.values).all()


def test_simd_operations_equal_numpy():
    @numba.njit
    def run_operations(a, b, out):
        x, y = simd.load(a, 1), simd.load(b, 0)
        simd.store(out, 0, simd.fma(x, 2, simd.max_lanes(simd.multiply_lanes(x, y), 0)))
        simd.store(out, 8, simd.is_positive(y))
        simd.store(out, 16, simd.approximate_log2p_lanes(x))
        return simd.reduce_sum(x)

    a, b = np.arange(9, dtype=np.float32), np.linspace(-1, 1, 8, dtype=np.float32)
    out = simd.allocate_padded(3, 8)
    assert run_operations(a, b, out) == 36
    assert out[0] == pytest.approx(2 * a[1:] + np.maximum(a[1:] * b, 0))
    assert (out[1] == (b > 0)).all()
    assert out[2] == pytest.approx(np.log2(1 + a[1:]), abs=0.09)


def test_adam_equals_its_formula():
    actual, expected, first_moment, second_moment = np.ones(5, np.float32), np.ones(5), 0, 0
    adam = Adam(actual)
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(20, 5)), 1):
        adam.step(gradient.astype(np.float32), 0.1)
        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.999 * second_moment + 0.001 * gradient**2
        expected -= (
            0.1 * first_moment / (1 - 0.9**step) / np.sqrt(second_moment / (1 - 0.999**step))
        )
    assert actual == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.integers(1, 50), max_size=40), st.integers(1, 100))
def test_blocks_partition_the_index_range(costs, budget):
    blocks = split_by_cost(np.array(costs), budget)
    assert [index for block in blocks for index in range(block.start, block.stop)] == list(
        range(len(costs))
    )


def test_blocks_run_concurrently_and_can_nest():
    workers, barrier = Workers(2), threading.Barrier(2, timeout=20)

    def run_outer_block(number):
        barrier.wait()
        return workers.map_blocks(lambda factor: number * factor, [1, 2])

    assert workers.map_blocks(run_outer_block, [3, 4]) == [[3, 6], [4, 8]]


def test_insufficient_memory_error_reports_the_estimate():
    with pytest.raises(kithrec.KithrecError, match=r"needs about 1,000,000\.0 GB"):
        memory.require_memory(1e15, "This")


@pytest.mark.parametrize("seed", range(5))
def test_csr_truncation_replacement_and_sums_equal_their_dense_equivalents(seed, monkeypatch):
    monkeypatch.setattr(csr, "CHUNK_ENTRIES", 7)
    dense, columns = (
        generate_rating_matrix(seed, 12, 15) * (np.arange(12) % 5 > 0)[:, None],
        np.arange(15),
    )
    rows = to_csr(dense)
    assert np.array_equal(
        rows.keep_top_per_row(3).to_dense(columns), dense * (compute_ranks(dense) <= 3)
    )
    sample = rows.sample_per_row(3, seed).to_dense(columns)
    assert np.array_equal(sample, dense * (sample > 0))
    assert np.array_equal((sample > 0).sum(axis=1), rows.lengths.clip(0, 3))
    assert np.array_equal(rows.sum_rows(), dense.sum(axis=1))
    assert np.array_equal(sum_by_label(rows.columns, rows.values, 15), dense.sum(axis=0))
    assert np.array_equal(rows.take(slice(3, 8)).to_dense(columns), dense[3:8])
    replaced_rows = np.array([0, 4, 11])
    dense[replaced_rows] = new_rows = generate_rating_matrix(seed + 9, 3, 15)
    assert np.array_equal(
        rows.replace_rows(replaced_rows, to_csr(new_rows)).to_dense(columns), dense
    )


def test_row_sampling_is_uniform():
    rows = to_csr(np.ones((3000, 10))).sample_per_row(3, 0)
    assert np.bincount(rows.columns) == pytest.approx(900, rel=0.1)
