"""Item nearest neighbours by cosine similarity, from one traversal of the inverted index."""

from dataclasses import dataclass

import numpy as np

from kithrec.compute.blocks import Workers, split_by_cost
from kithrec.compute.csr import Csr, sum_by_label
from kithrec.compute.kernel import Array, kernel, to_readonly
from kithrec.compute.topk import HISTOGRAM_BINS, select_top_positive

BLOCK_PAIRS = 3_000_000


@dataclass(frozen=True)
class ItemCosines:
    """sum_u w_u x_ui x_uj / sqrt((|x_i|^2 + shrinkage) (|x_j|^2 + shrinkage))

    The rows u are typically users, but can be any feature that items share, such as tokens.
    """

    #: Users by items, with the values multiplied by `scales`.
    rows: Csr
    scales: Array
    user_weights: Array | None

    @staticmethod
    def from_rows(
        rows: Csr,
        item_count: int,
        shrinkage: float,
        user_weights: Array | None = None,
        eligible_mask: Array | None = None,
    ) -> ItemCosines:
        """Prepare the cosines of the columns of `rows`.

        Items outside the mask `eligible_mask` neither have neighbours nor appear as neighbours.
        """
        squared_norms = sum_by_label(rows.columns, rows.values**2, item_count)
        scales = ItemCosines.compute_scales(squared_norms, shrinkage)
        if eligible_mask is not None:
            scales, rows = scales * eligible_mask, rows.filter_entries(eligible_mask[rows.columns])
        return ItemCosines(
            rows.replace_values(rows.values * scales[rows.columns]), scales, user_weights
        )

    @staticmethod
    def compute_scales(squared_norms: Array, shrinkage: float) -> Array:
        scales: Array = np.maximum(squared_norms + shrinkage, 1e-12) ** -0.5
        return scales.astype(np.float32)

    def find_neighbours(
        self, item_users: Csr, k: int, workers: Workers, items: Array | None = None
    ) -> Csr:
        """Return the `k` highest cosines of each of `items`, which defaults to all items.

        `item_users` has one row per item, with its users or a sample of them.
        """
        items = np.arange(item_users.height) if items is None else items
        weights = item_users.values * self.scales[items].repeat(item_users.lengths)
        if self.user_weights is not None:
            weights *= self.user_weights[item_users.columns]
        item_users = item_users.replace_values(weights).filter_entries(weights > 0)
        return compute_top_products(item_users, self.rows, len(self.scales), k, workers, items)


def compute_top_products(
    left: Csr, right: Csr, width: int, k: int, workers: Workers, excluded_columns: Array
) -> Csr:
    """Return the `k` largest entries of each row of `left @ right`.

    All values must be positive. Row r omits the column `excluded_columns[r]`.
    """
    excluded_columns = to_readonly(excluded_columns, np.int32)

    def search_block(block: slice) -> Csr:
        columns = np.zeros((block.stop - block.start, k), np.int32)
        values = np.zeros(columns.shape, np.float32)
        sums, scores = np.zeros((2, width + 1), np.float32)
        visited, selected = np.empty((2, width + 1), np.uint32)
        histogram = np.zeros(HISTOGRAM_BINS + 1, np.int32)
        _fill_top_products(
            left,
            right,
            excluded_columns,
            block.start,
            columns,
            values,
            sums,
            scores,
            visited,
            selected,
            histogram,
        )
        is_filled = values > 0
        return Csr.from_lengths(is_filled.sum(axis=1), columns[is_filled], values[is_filled])

    row_costs = left.sum_rows(right.lengths[left.columns]) + k
    # Each block zeroes one sum per column, which must be cheap relative to its traversal.
    blocks = split_by_cost(row_costs, max(BLOCK_PAIRS, 10 * width))
    return Csr.stack([Csr.empty(0), *workers.map_blocks(search_block, blocks)])


@kernel
def _fill_top_products(
    left: Csr,
    right: Csr,
    excluded_columns: Array,
    start: int,
    columns: Array,
    values: Array,
    sums: Array,
    scores: Array,
    visited: Array,
    selected: Array,
    histogram: Array,
) -> None:
    for row in range(len(columns)):
        visited_count = 0
        for entry in range(left.starts[start + row], left.starts[start + row + 1]):
            inner, weight = left.columns[entry], left.values[entry]
            for right_entry in range(
                np.uint64(right.starts[inner]), np.uint64(right.starts[inner + 1])
            ):
                column = np.uint32(right.columns[right_entry])
                visited[np.uint64(min(visited_count, len(visited) - 1))] = column
                visited_count += sums[column] == 0
                sums[column] += weight * right.values[right_entry]
        sums[excluded_columns[start + row]] = 0
        visited_count = min(visited_count, len(visited) - 1)
        for index in range(visited_count):
            scores[index], sums[visited[index]] = sums[visited[index]], 0
        selected_count = select_top_positive(
            scores[:visited_count], columns.shape[1], histogram, selected
        )
        for index in range(selected_count):
            columns[row, index] = visited[selected[index]]
            values[row, index] = scores[selected[index]]
