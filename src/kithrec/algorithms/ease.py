"""EASE (Steck, 2019): ridge regression of each item on all the others, in closed form."""

import numpy as np

from kithrec.compute.blocks import split_by_cost
from kithrec.compute.csr import CHUNK_ENTRIES, Csr
from kithrec.compute.kernel import Array, kernel


def compute_ease_weights(rows: Csr, item_count: int, penalty: float, dropout: float = 0) -> Array:
    """Return the weight matrix, whose row i is item i's contribution to each item's score.

    The cost is cubic in `item_count`. `dropout` times each item's own count is added to its
    `penalty` (Steck, 2020).
    """
    from scipy.linalg import lapack

    gram = np.zeros((item_count, item_count), np.float32)
    # Transposing twice sorts each row's columns.
    for block in split_by_cost(rows.lengths, CHUNK_ENTRIES):
        _add_upper_gram(
            rows.take(block).transpose(item_count).transpose(block.stop - block.start), gram
        )
    # The lower bound of 1e-4 keeps the matrix positive definite in float32.
    gram[np.diag_indices(item_count)] += penalty + max(dropout, 1e-4) * gram.diagonal()
    factor, _ = lapack.spotrf(gram.T, lower=True, overwrite_a=True)
    lower, _ = lapack.spotri(factor, lower=True, overwrite_c=True)
    weights: Array = lower.T
    _convert_to_weights(weights, -1 / weights.diagonal())
    return weights


@kernel
def _add_upper_gram(rows: Csr, gram: Array) -> None:
    for row in range(len(rows.starts) - 1):
        stop = rows.starts[row + 1]
        for entry in range(rows.starts[row], stop):
            gram_row, value = gram[rows.columns[entry]], rows.values[entry]
            for other_entry in range(np.uint64(entry), np.uint64(stop)):
                gram_row[np.uint32(rows.columns[other_entry])] += value * rows.values[other_entry]


@kernel
def _convert_to_weights(inverse: Array, scales: Array) -> None:
    """Convert the upper triangle of `inverse` to the full weight matrix, in place.

    The loops are tiled for cache locality.
    """
    size, tile_size = len(inverse), 32
    for row_start in range(0, size, tile_size):
        for column_start in range(row_start, size, tile_size):
            for row in range(row_start, min(row_start + tile_size, size)):
                for column in range(max(column_start, row), min(column_start + tile_size, size)):
                    value = inverse[row, column] * np.float32(row != column)
                    inverse[row, column] = value * scales[column]
                    inverse[column, row] = value * scales[row]
