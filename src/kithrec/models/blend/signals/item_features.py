"""A kernel that copies the features that depend only on the item."""

import numpy as np

from kithrec.compute.kernel import Array, kernel
from kithrec.compute.simd import LANES, load, store


@kernel
def copy_item_features(table: Array, items: Array, out: Array, start: int) -> None:
    """Copy the row of `table` for each of `items` to `out`, starting at feature `start`.

    `table` is items by `LANES` features.
    """
    width = out.shape[2]
    for query_index in range(len(items)):
        for index in range(items.shape[1]):
            item = np.int64(
                items[query_index, index] if items[query_index, index] >= 0 else len(table) - 1
            )
            store(out[query_index], index * width + start, load(table, item * LANES))
