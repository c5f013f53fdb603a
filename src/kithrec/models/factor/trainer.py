"""The objective and gradient that ListSo and its baselines share.

    loss = rating_loss(W_u . V_i) + trust_loss(U_u . Z_k) + penalties,  W = M U

Each loss reads only the scores of its own entries, so a step costs O(entries * d).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kithrec.compute.blocks import Workers, split_by_cost, split_into_blocks
from kithrec.compute.csr import Csr, encode_pairs
from kithrec.compute.kernel import Array, inner_kernel, kernel
from kithrec.compute.simd import (
    LANES,
    allocate_padded,
    fma,
    load,
    multiply_lanes,
    prefetch,
    reduce_sum,
    splat,
    store,
)

#: Maps complete rows and their entries' scores to the loss and its gradient by score.
type Loss = Callable[[Csr, Array], tuple[float, Array]]
BLOCK_ENTRIES = 90_000
BLOCK_VECTORS = 16_384
#: Vectors are padded to whole cache lines.
STRIDE = 2 * LANES
PREFETCH_DISTANCE = 16


class LossTerm:
    """A sparse target matrix with its loss, split into row blocks and into column blocks.

    Each thread takes one block, so no two threads write to the same gradient row.
    """

    def __init__(self, rows: Csr, width: int, loss: Loss | None = None) -> None:
        self.rows, self.loss = rows, loss
        keys = np.sort(encode_pairs(rows.columns, np.arange(len(rows.columns))))
        self.column_order = keys & 0xFFFFFFFF
        lengths = np.bincount(rows.columns, minlength=width)
        self.columns = Csr.from_lengths(
            lengths, rows.row_indices[self.column_order], rows.values[self.column_order]
        )
        self.score_gradients = np.zeros(len(rows.columns), np.float32)

    @cached_property
    def row_blocks(self) -> list[tuple[slice, Csr]]:
        return _split_blocks(self.rows)

    @cached_property
    def column_blocks(self) -> list[tuple[slice, Csr]]:
        return _split_blocks(self.columns)

    def compute_loss(
        self,
        left: Array,
        right: Array,
        left_gradient: Array,
        right_gradient: Array,
        workers: Workers,
    ) -> float:
        """Return the loss of `left @ right.T`, and add its gradients to the two gradient arrays."""

        def process_row_block(block_rows: tuple[slice, Csr]) -> float:
            block, rows = block_rows
            scores = np.empty(len(rows.columns), np.float32)
            _compute_entry_scores(rows, left[block], right, scores)
            assert self.loss is not None
            with np.errstate(all="ignore"):
                loss, score_gradients = self.loss(rows, scores) if len(scores) else (0.0, scores)
            entries = slice(self.rows.starts[block.start], self.rows.starts[block.stop])
            self.score_gradients[entries] = score_gradients
            _add_product(rows.replace_values(score_gradients), right, left_gradient[block])
            return float(loss)

        def process_column_block(block_rows: tuple[slice, Csr]) -> None:
            block, rows = block_rows
            entries = slice(self.columns.starts[block.start], self.columns.starts[block.stop])
            score_gradients = self.score_gradients.take(self.column_order[entries], mode="clip")
            _add_product(rows.replace_values(score_gradients), left, right_gradient[block])

        loss = sum(workers.map_blocks(process_row_block, self.row_blocks))
        workers.map_blocks(process_column_block, self.column_blocks)
        return loss


@dataclass
class Objective:
    """The full loss. Its parameters are one matrix that stacks U, V and, with `trust`, Z."""

    ratings: LossTerm
    factors: int
    penalty: float
    trust: LossTerm | None = None
    #: The mixing matrix M. If None, W = U.
    mixing: LossTerm | None = None
    #: If set, each item has an offset (a bias) in the column after its factors.
    offset_penalty: float | None = None
    _scratch: dict[str, Array] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.factors + (self.offset_penalty is not None)

    def split_parameters(self, parameters: Array) -> list[Array]:
        """Return views of U, V and Z in `parameters`."""
        user_count = self.ratings.rows.height
        return np.split(parameters, [user_count, user_count + self.ratings.columns.height])

    def initialise_parameters(self, rng: np.random.Generator) -> Array:
        """Return random parameters, with zeros in the rows that have no entries to train on."""
        entry_counts = [self.ratings.rows.lengths, self.ratings.columns.lengths]
        if self.trust is not None:
            entry_counts = [
                entry_counts[0] + self.trust.rows.lengths,
                entry_counts[1],
                self.trust.columns.lengths,
            ]
        has_entries = np.concatenate(entry_counts) > 0
        parameters = allocate_padded(len(has_entries), -(-self.width // STRIDE) * STRIDE)
        noise = rng.random((len(has_entries), self.factors), np.float32)
        parameters[:, : self.factors] = noise * (np.float32(0.1) * has_entries[:, None])
        return parameters

    def _get_zeroed_buffer(self, name: str, template: Array) -> Array:
        """Return a zeroed buffer shaped like `template`, which is cached under `name`.

        Allocating new pages instead would cost a tenth of a step.
        """
        if name not in self._scratch:
            self._scratch[name] = allocate_padded(*template.shape)
        self._scratch[name].fill(0)
        return self._scratch[name]

    def compute_user_vectors(self, parameters: Array, workers: Workers) -> Array:
        """Return W, with 1 in the column that multiplies the item offsets."""
        users = self.split_parameters(parameters)[0]
        mixed_users = self._get_zeroed_buffer("mixed", users)
        if self.mixing is None:
            mixed_users[:] = users
        else:
            _add_block_products(self.mixing.row_blocks, users, mixed_users, workers)
        mixed_users[:, self.factors : self.width] = 1
        return mixed_users

    def compute_loss(self, parameters: Array, gradient: Array, workers: Workers) -> float:
        """Return the loss at `parameters`, and write its gradient to `gradient`."""
        users, items, trustees = self.split_parameters(parameters)
        user_gradient, item_gradient, trustee_gradient = self.split_parameters(gradient)
        penalties = np.full(parameters.shape[1], self.penalty, np.float32)
        penalties[self.factors :] = self.offset_penalty or 0
        blocks = split_into_blocks(len(parameters), BLOCK_VECTORS)
        loss = sum(
            workers.map_blocks(
                lambda block: _apply_l2_penalty(parameters[block], penalties, gradient[block]),
                blocks,
            )
        )
        mixed_gradient = (
            user_gradient
            if self.mixing is None
            else self._get_zeroed_buffer("mixed_gradient", users)
        )
        mixed_users = self.compute_user_vectors(parameters, workers)
        loss += self.ratings.compute_loss(
            mixed_users, items, mixed_gradient, item_gradient, workers
        )
        if self.mixing is not None:
            _add_block_products(self.mixing.column_blocks, mixed_gradient, user_gradient, workers)
        if self.trust is not None:
            loss += self.trust.compute_loss(
                users, trustees, user_gradient, trustee_gradient, workers
            )
        user_gradient[:, self.factors : self.width] = 0
        return loss


def _split_blocks(rows: Csr) -> list[tuple[slice, Csr]]:
    def take_block(block: slice) -> Csr:
        starts = rows.starts[block.start : block.stop + 1]
        entries = slice(starts[0], starts[-1])
        return Csr.from_arrays(starts - starts[0], rows.columns[entries], rows.values[entries])

    return [(block, take_block(block)) for block in split_by_cost(rows.lengths + 1, BLOCK_ENTRIES)]


def _add_block_products(
    blocks: list[tuple[slice, Csr]], vectors: Array, out: Array, workers: Workers
) -> None:
    workers.map_blocks(
        lambda block_rows: _add_product(block_rows[1], vectors, out[block_rows[0]]), blocks
    )


@kernel
def _compute_entry_scores(rows: Csr, left: Array, right: Array, out: Array) -> None:
    """Write `left[row] . right[column]` to `out` for each entry of `rows`."""
    width, columns = left.shape[1], rows.columns
    for row in range(len(left)):
        for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
            prefetch(right, _get_prefetch_column(columns, entry) * width)
            left_offset, right_offset = row * width, columns[entry] * width
            sums = multiply_lanes(load(left, left_offset), load(right, right_offset))
            sums = fma(load(left, left_offset + LANES), load(right, right_offset + LANES), sums)
            for k in range(STRIDE, width, LANES):
                sums = fma(load(left, left_offset + k), load(right, right_offset + k), sums)
            out[entry] = reduce_sum(sums)


@kernel
def _add_product(rows: Csr, vectors: Array, out: Array) -> None:
    """Compute `out += rows @ vectors`."""
    width, columns = vectors.shape[1], rows.columns
    for k in range(0, width, STRIDE):
        for row in range(len(out)):
            low, high = load(out, row * width + k), load(out, row * width + k + LANES)
            for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
                prefetch(vectors, _get_prefetch_column(columns, entry) * width + k)
                offset, weight = columns[entry] * width + k, splat(rows.values[entry])
                low = fma(weight, load(vectors, offset), low)
                high = fma(weight, load(vectors, offset + LANES), high)
            store(out, row * width + k, low)
            store(out, row * width + k + LANES, high)


@inner_kernel
def _get_prefetch_column(columns: Array, entry: Any) -> Any:
    """Return the column `PREFETCH_DISTANCE` entries after `entry`. Memory latency dominates."""
    return columns[min(entry + np.uint64(PREFETCH_DISTANCE), np.uint64(len(columns) - 1))]


@kernel
def _apply_l2_penalty(parameters: Array, penalties: Array, gradient: Array) -> float:
    """Return the L2 penalty of `parameters`, and overwrite `gradient` with its gradient."""
    loss, width = 0.0, parameters.shape[1]
    for row in range(len(parameters)):
        sums = splat(0)
        for k in range(0, width, LANES):
            values = load(parameters, row * width + k)
            row_gradient = fma(load(penalties, k), values, 0)
            store(gradient, row * width + k, row_gradient)
            sums = fma(row_gradient, values, sums)
        loss += reduce_sum(sums)
    return loss / 2
