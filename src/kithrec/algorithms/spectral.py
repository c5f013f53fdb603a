"""Sparse matrix products, leading eigenvectors, and ridge regression."""

from collections.abc import Callable

import numpy as np

from kithrec.compute.blocks import Workers, split_by_cost
from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, kernel, to_readonly
from kithrec.compute.products import CHUNK_COLUMNS, CHUNK_ROWS, add_rows, prefetch_rows
from kithrec.compute.simd import allocate_padded

BLOCK_ENTRIES = 50_000


def multiply_sparse_dense(rows: Csr, matrix: Array, workers: Workers) -> Array:
    """Return `rows @ matrix`."""
    # Pad the width to a multiple of `CHUNK_COLUMNS`, since the scalar remainder loop is slow.
    width = matrix.shape[1]
    padded_matrix = allocate_padded(len(matrix), -(-width // CHUNK_COLUMNS) * CHUNK_COLUMNS)
    padded_matrix[:, :width] = matrix
    out, matrix = allocate_padded(rows.height, padded_matrix.shape[1]), to_readonly(padded_matrix)
    blocks = split_by_cost(rows.lengths + 1, BLOCK_ENTRIES)
    workers.map_blocks(lambda block: _add_product(rows, block.start, matrix, out[block]), blocks)
    return out[:, :width]


@kernel
def _add_product(rows: Csr, start: int, matrix: Array, out: Array) -> None:
    for row in range(len(out)):
        row_stop = rows.starts[start + row + 1]
        for chunk_start in range(rows.starts[start + row], row_stop, CHUNK_ROWS):
            chunk_stop = min(chunk_start + CHUNK_ROWS, row_stop)
            prefetch_rows(matrix, rows.columns[chunk_stop:][: chunk_stop - chunk_start])
            add_rows(
                out[row],
                rows.values[chunk_start:chunk_stop],
                matrix,
                rows.columns[chunk_start:chunk_stop],
            )


def compute_leading_eigenvectors(
    multiply: Callable[[Array], Array],
    shape: tuple[int, int],
    iterations: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the largest eigenvalues of a symmetric matrix, ascending, and their eigenvectors.

    The method is subspace iteration. `multiply` applies the matrix, and `shape` is (matrix size,
    number of eigenvectors).
    """
    basis = rng.standard_normal(shape, np.float32)
    for _ in range(iterations):
        basis = _orthonormalise_basis(multiply(basis))
    eigenvalues, rotation = np.linalg.eigh(basis.T @ multiply(basis))
    return eigenvalues.clip(0), basis @ rotation


def _orthonormalise_basis(basis: Array) -> Array:
    """Orthonormalise `basis` through its Gram matrix, which is several times faster than QR."""
    eigenvalues, rotation = np.linalg.eigh((basis.T @ basis).astype(np.float64))
    scales = np.where(
        eigenvalues > 1e-6 * eigenvalues.max(), np.maximum(eigenvalues, 1e-30) ** -0.5, 0
    )
    orthonormal: Array = basis @ (rotation * scales).astype(np.float32)
    return orthonormal


def solve_ridge(
    rows: Csr, width: int, targets: Array, penalty: float, steps: int, workers: Workers
) -> Array:
    """Return the ridge weights that predict `targets` from `rows`, by conjugate gradients."""
    columns = rows.transpose(width)
    diagonal = columns.sum_rows(columns.values**2) + penalty
    preconditioner = (1 / diagonal).astype(np.float32)[:, None]
    residual = multiply_sparse_dense(columns, targets, workers)
    weights, direction = np.zeros_like(residual), residual * preconditioner
    residual_norm = np.einsum("ij,ij->j", residual, direction)
    for _ in range(steps):
        projected = multiply_sparse_dense(
            columns, multiply_sparse_dense(rows, direction, workers), workers
        )
        projected += np.float32(penalty) * direction
        step_size = residual_norm / np.maximum(np.einsum("ij,ij->j", direction, projected), 1e-30)
        weights += step_size * direction
        residual -= step_size * projected
        preconditioned = residual * preconditioner
        previous_norm = residual_norm
        residual_norm = np.einsum("ij,ij->j", residual, preconditioned)
        direction *= residual_norm / np.maximum(previous_norm, 1e-30)
        direction += preconditioned
    return weights
