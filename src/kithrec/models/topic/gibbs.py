"""Functions shared by the Gibbs samplers of the topic models."""

import numpy as np

from kithrec.compute.kernel import Array, inner_kernel


def count_labels(row_indices: Array, labels: Array, row_count: int, label_count: int) -> Array:
    """Return a `row_count` by `label_count` matrix of the token count of each (row, label)."""
    cells = row_indices.astype(np.int64) * label_count + labels
    counts = np.bincount(cells, minlength=row_count * label_count)
    return counts.reshape(row_count, label_count).astype(np.float64)


@inner_kernel
def sample_categorical(cumulative: Array, uniform: float) -> int:
    """Return the index that `uniform`, in [0, 1), selects from the `cumulative` weights."""
    threshold, outcome = uniform * cumulative[len(cumulative) - 1], 0
    for k in range(len(cumulative) - 1):
        outcome += cumulative[k] <= threshold
    return outcome
