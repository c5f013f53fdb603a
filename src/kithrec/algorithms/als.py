"""Implicit-feedback alternating least squares (Hu, Koren and Volinsky, 2008).

Before each half-sweep, both factor matrices are rotated by the eigenvectors of the fixed side's
Gram matrix. That matrix is then diagonal, so its product in conjugate gradients costs O(d), and it
serves as the preconditioner.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kithrec.compute.blocks import Workers, split_by_cost, split_into_blocks
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import (
    Array,
    add_scaled,
    dot,
    fill_zeros,
    inner_kernel,
    kernel,
    to_readonly,
)
from kithrec.compute.products import CHUNK_ROWS, add_rows, prefetch_rows, write_row_products
from kithrec.compute.simd import copy_aligned

TRAINING_STEPS = 3
FOLD_IN_STEPS = 12
#: With a warm start, this many sweeps come close to the result of a full fit.
UPDATE_SWEEPS = 3
BLOCK_ROWS = 4096
MAX_CACHED_ROWS = 2000


@dataclass(frozen=True)
class AlsSolver:
    """Minimises sum c (p - x.y)^2 + penalty (|x|^2 + |y|^2).

    An entry with the value t has p = 1 and c = confidence * t. All other cells have p = 0
    and c = 1.
    """

    penalty: float
    confidence: float

    def fit_factors(
        self,
        rows: Csr,
        users: Array,
        items: Array,
        sweeps: Iterable[int],
        workers: Workers,
        final_rows: Csr | None = None,
    ) -> Array:
        """Optimise `users` and `items` in place, and return the diagonal of the items' Gram matrix.

        The final half-sweep solves the users, from `last` instead of `rows` if it is given.
        """
        by_item = rows.transpose(len(items))
        for sweep in sweeps:
            if sweep:
                self._run_half_sweep(rows, users, items, workers)
            self._run_half_sweep(by_item, items, users, workers)
        return self._run_half_sweep(
            rows if final_rows is None else final_rows, users, items, workers
        )

    def fold_in(self, rows: Csr, items: Array, gram_diagonal: Array) -> Array:
        """Return a user vector for each of `rows`, with the item vectors `items` fixed."""
        vectors = np.zeros((rows.height, items.shape[1]), np.float32)
        self._solve_block(rows, vectors, items, gram_diagonal, slice(0, rows.height), FOLD_IN_STEPS)
        return vectors

    def _run_half_sweep(
        self, rows: Csr, vectors: Array, fixed_vectors: Array, workers: Workers
    ) -> Array:
        """Update `vectors` in place, and return the diagonalised Gram matrix of `fixed_vectors`."""
        blocks = split_into_blocks(len(fixed_vectors), BLOCK_ROWS)
        gram = np.sum(
            workers.map_blocks(lambda block: fixed_vectors[block].T @ fixed_vectors[block], blocks),
            axis=0,
        )
        gram_diagonal, rotation = np.linalg.eigh(np.nan_to_num(gram))
        gram_diagonal = gram_diagonal.clip(0).astype(np.float32)

        def rotate_block(block: slice) -> None:
            fixed_vectors[block] = fixed_vectors[block] @ rotation

        def solve_block(block: slice) -> None:
            # A row with at most `TRAINING_STEPS` entries is solved exactly from zero.
            long_rows = block.start + np.flatnonzero(lengths[block] > TRAINING_STEPS)
            vectors[long_rows] = vectors[long_rows] @ rotation
            self._solve_block(rows, vectors, fixed_vectors, gram_diagonal, block, TRAINING_STEPS)

        lengths = rows.lengths
        workers.map_blocks(rotate_block, blocks)
        workers.map_blocks(solve_block, split_by_cost(lengths + 6, 6 * BLOCK_ROWS))
        return gram_diagonal

    def _solve_block(
        self,
        rows: Csr,
        vectors: Array,
        fixed_vectors: Array,
        gram_diagonal: Array,
        block: slice,
        steps: int,
    ) -> None:
        scratch = np.empty((5, max(fixed_vectors.shape[1], CHUNK_ROWS)), np.float32)
        ridge = gram_diagonal + np.float32(self.penalty)
        confidence = np.float32(self.confidence)
        _run_conjugate_gradients(
            rows,
            vectors,
            to_readonly(fixed_vectors),
            ridge,
            confidence,
            block.start,
            block.stop,
            steps,
            scratch,
        )


def initialise_vectors(count: int, factors: int, rng: np.random.Generator) -> Array:
    return copy_aligned((rng.random((count, factors), np.float32) - 0.5) * 0.2)


def reinitialise_zero_vectors(vectors: Array, rng: np.random.Generator) -> None:
    """Replace the zero rows of `vectors` with random ones.

    Zero is a fixed point of ALS: new users who have only new items would stay at zero.
    """
    is_zero = ~vectors.any(axis=1)
    vectors[is_zero] = initialise_vectors(int(is_zero.sum()), vectors.shape[1], rng)


@kernel
def _run_conjugate_gradients(
    rows: Csr,
    vectors: Array,
    fixed_vectors: Array,
    ridge: Array,
    confidence: np.float32,
    start: int,
    stop: int,
    steps: int,
    scratch: Array,
) -> None:
    """Run at most `steps` preconditioned iterations on `vectors[start:stop]`, in place."""
    width, one, weights = len(ridge), np.float32(1), scratch[4]
    residual, direction = scratch[0, :width], scratch[1, :width]
    product, preconditioner = scratch[2, :width], scratch[3, :width]
    for k in range(width):
        preconditioner[k] = one / ridge[k]
    for row in range(start, stop):
        vector, entry_start, entry_stop = vectors[row], rows.starts[row], rows.starts[row + 1]
        if entry_stop - entry_start <= steps:
            fill_zeros(vector)
        for k in range(width):
            residual[k] = ridge[k] * vector[k]
            direction[k] = 0
        _add_observed_terms(
            residual, rows, entry_start, entry_stop, fixed_vectors, vector, confidence, one, weights
        )
        for k in range(width):
            residual[k] = -residual[k]
        previous_norm = one
        for _ in range(min(steps, entry_stop - entry_start)):
            residual_norm = np.float32(0)
            for k in range(width):
                residual_norm += residual[k] * residual[k] * preconditioner[k]
            if residual_norm < 1e-20:
                break
            beta = residual_norm / previous_norm
            for k in range(width):
                direction[k] = residual[k] * preconditioner[k] + beta * direction[k]
                product[k] = ridge[k] * direction[k]
            _add_observed_terms(
                product,
                rows,
                entry_start,
                entry_stop,
                fixed_vectors,
                direction,
                confidence,
                np.float32(0),
                weights,
            )
            step_size = residual_norm / dot(direction, product)
            add_scaled(vector, step_size, direction)
            add_scaled(residual, -step_size, product)
            previous_norm = residual_norm


@inner_kernel
def _add_observed_terms(
    out: Array,
    rows: Csr,
    entry_start: int,
    entry_stop: int,
    fixed_vectors: Array,
    vector: Array,
    confidence: Any,
    target: Any,
    weights: Array,
) -> None:
    """Add ((c - 1) vector.y - c target) y to `out`, for each entry's confidence c and vector y."""
    for start in range(entry_start, entry_stop, CHUNK_ROWS):
        columns = rows.columns[start : min(start + CHUNK_ROWS, entry_stop)]
        # Prefetch on the first pass, or if the row's vectors do not fit in the CPU cache.
        if target or entry_stop - entry_start > MAX_CACHED_ROWS:
            prefetch_rows(fixed_vectors, rows.columns[start + len(columns) :][: len(columns)])
        write_row_products(weights, fixed_vectors, columns, vector)
        values = rows.values[start:]
        for index in range(len(columns)):
            weight = confidence * values[index]
            weights[index] = (weight - np.float32(1)) * weights[index] - weight * target
        add_rows(out, weights, fixed_vectors, columns)
