"""A compressed sparse row matrix that is cheap to build per request and usable in kernels."""

from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from kithrec.compute.kernel import Array, inlined_kernel, inner_kernel, to_readonly

#: Long arrays are processed in chunks of this many entries, so that temporary copies stay small.
CHUNK_ENTRIES = 1 << 18


class Csr(NamedTuple):
    """A compressed sparse row matrix. Row r has the entries from `starts[r]` to `starts[r + 1]`.

    Attributes:
        starts: The int64 offset of each row's first entry, followed by the number of entries.
        columns: The int32 column index of each entry.
        values: The float32 value of each entry.
    """

    starts: Array
    columns: Array
    values: Array

    @staticmethod
    def from_arrays(starts: Array, columns: Array, values: Array) -> Csr:
        """Return a matrix of read-only views of the arrays, converted to the standard dtypes."""
        return Csr(
            to_readonly(starts, np.int64),
            to_readonly(columns, np.int32),
            to_readonly(values, np.float32),
        )

    @staticmethod
    def from_lengths(lengths: Array, columns: Array, values: Array) -> Csr:
        starts = np.zeros(len(lengths) + 1, np.int64)
        np.add.accumulate(lengths, out=starts[1:], dtype=np.int64)
        return Csr.from_arrays(starts, columns, values)

    @staticmethod
    def from_pairs(height: int, rows: Array, columns: Array, values: Array | None = None) -> Csr:
        """Build a matrix from coordinates, with ascending columns. `values` defaults to 1."""
        order = np.argsort(encode_pairs(rows, columns))
        values = np.ones(len(order)) if values is None else values[order]
        return Csr.from_lengths(np.bincount(rows, minlength=height), columns[order], values)

    @staticmethod
    def empty(height: int) -> Csr:
        return Csr.from_arrays(np.zeros(height + 1), np.empty(0), np.empty(0))

    @staticmethod
    def stack(parts: list[Csr]) -> Csr:
        return Csr.from_lengths(
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.values for part in parts]),
        )

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Array:
        lengths: Array = self.starts[1:] - self.starts[:-1]
        return lengths

    @property
    def row_indices(self) -> Array:
        """The row index of each entry."""
        return np.repeat(np.arange(self.height, dtype=np.int32), self.lengths)

    @property
    def entry_keys(self) -> Array:
        """The `encode_pairs` of each entry's row and column."""
        return encode_pairs(self.row_indices, self.columns)

    def get_row_slice(self, row: int | np.integer) -> slice:
        return slice(self.starts[row], self.starts[row + 1])

    def get_row_columns(self, row: int | np.integer) -> Array:
        return self.columns[self.get_row_slice(row)]

    def locate_entries(self, rows: Array) -> tuple[Array, Array]:
        """Return the lengths of `rows` and the indices of their entries. Row -1 is empty."""
        row_starts = self.starts[rows]
        lengths = np.where(rows < 0, 0, self.starts[rows + 1] - row_starts)
        offsets = row_starts - (lengths.cumsum() - lengths)
        return lengths, np.arange(lengths.sum()) + offsets.repeat(lengths)

    def take(self, rows: Array | slice) -> Csr:
        """Return the matrix of the given `rows`. Row -1 is empty."""
        return self.take_with_entries(rows)[0]

    def take_with_entries(self, rows: Array | slice) -> tuple[Csr, Array | slice]:
        """Return the matrix of the given `rows`, and the indices of its entries in this matrix."""
        if isinstance(rows, slice):
            starts = self.starts[rows.start : rows.stop + 1]
            entry_slice = slice(starts[0], starts[-1])
            starts = to_readonly(starts - starts[0])
            return Csr(starts, self.columns[entry_slice], self.values[entry_slice]), entry_slice
        # Fast path for a single-user request, where the overhead of each NumPy call matters.
        if len(rows) == 1:
            row = int(rows[0])
            start, stop = self.starts[row : row + 2].tolist() if row >= 0 else (0, 0)
            starts, entry_slice = np.array((0, stop - start)), slice(start, stop)
            starts.setflags(write=False)
            return Csr(starts, self.columns[entry_slice], self.values[entry_slice]), entry_slice
        lengths, entries = self.locate_entries(rows)
        return Csr.from_lengths(lengths, self.columns[entries], self.values[entries]), entries

    def select_columns(self, columns: Array, width: int) -> Csr:
        """Keep only `columns`, and renumber each by its index in that array."""
        new_indices = np.full(width, -1, np.int32)
        new_indices[columns] = np.arange(len(columns))
        remapped = Csr(self.starts, new_indices[self.columns], self.values)
        return remapped.filter_entries(remapped.columns >= 0)

    def filter_entries(self, mask: Array) -> Csr:
        """Return the matrix of the entries where `mask` is true."""
        if (count := np.count_nonzero(mask)) == len(mask):
            return Csr.from_arrays(*self)
        lengths = np.array([count]) if len(self.starts) == 2 else self.count_per_row(mask)
        return Csr.from_lengths(lengths, self.columns[mask], self.values[mask])

    def replace_values(self, values: Array) -> Csr:
        return Csr(self.starts, self.columns, to_readonly(values, np.float32))

    def sum_rows(self, values: Array | None = None) -> Array:
        return self._reduce_rows(self.values if values is None else values, np.float64)

    def count_per_row(self, mask: Array) -> Array:
        return self._reduce_rows(mask, np.int32)

    def _reduce_rows(self, values: Array, dtype: Any) -> Array:
        sums, nonempty_rows = np.zeros(self.height, dtype), np.flatnonzero(self.lengths)
        starts = np.append(self.starts[nonempty_rows], len(values))
        boundaries = [
            *np.flatnonzero(np.diff(starts[:-1] // CHUNK_ENTRIES, prepend=-1)),
            len(nonempty_rows),
        ]
        for start, stop in pairwise(boundaries):
            chunk = values[starts[start] : starts[stop]]
            offsets = starts[start:stop] - starts[start]
            sums[nonempty_rows[start:stop]] = np.add.reduceat(chunk, offsets, dtype=dtype)
        return sums

    def normalise_rows(self) -> Csr:
        """Return the matrix with each row scaled to sum to 1."""
        return self.replace_values(
            self.values / np.maximum(self.sum_rows(), 1e-30)[self.row_indices]
        )

    def transpose(self, width: int) -> Csr:
        csc_matrix = self.to_scipy(width).tocsc()
        return Csr.from_arrays(csc_matrix.indptr, csc_matrix.indices, csc_matrix.data)

    def union(self, other: Csr) -> Csr:
        """Return the matrix with the value 1 wherever this matrix or `other` has an entry."""
        keys = sort_unique(np.concatenate([self.entry_keys, other.entry_keys]))
        lengths = np.bincount(keys >> 32, minlength=self.height)
        return Csr.from_lengths(lengths, keys & 0xFFFFFFFF, np.ones(len(keys)))

    def to_symmetric(self) -> Csr:
        """Return the elementwise maximum of this square matrix and its transpose."""
        matrix = self.to_scipy(self.height).copy()
        maximum = matrix.maximum(matrix.T).tocsr()
        maximum.sort_indices()
        return Csr.from_arrays(maximum.indptr, maximum.indices, maximum.data)

    def sample_per_row(self, max_length: int, seed: int) -> Csr:
        """Sample at most `max_length` entries per row, to bound the cost of walks through hubs."""
        lengths = self.lengths
        if len(long_rows := np.flatnonzero(lengths > max_length)) == 0:
            return self
        # Systematic sampling from a random phase gives each entry the same probability.
        phases = np.random.default_rng(seed).integers(lengths[long_rows])
        offsets = (np.arange(max_length) * lengths[long_rows, None] + phases[:, None]) // max_length
        mask = (lengths <= max_length).repeat(lengths)
        mask[self.starts[long_rows, None] + offsets] = True
        return Csr.from_lengths(lengths.clip(0, max_length), self.columns[mask], self.values[mask])

    def keep_top_per_row(self, max_length: int) -> Csr:
        """Keep the `max_length` largest entries of each row. Ties go to the earlier entry."""
        lengths = self.lengths
        if len(long_rows := np.flatnonzero(lengths > max_length)) == 0:
            return self
        # Sort integer keys that order by row and then by descending value.
        bits = self.values.view(np.int32)
        keys = (self.row_indices.astype(np.int64) << 32) - (bits ^ (bits >> 31 & 0x7FFFFFFF))
        thresholds = np.full(self.height, np.iinfo(np.int64).max)
        thresholds[long_rows] = np.sort(keys)[self.starts[long_rows] + max_length]
        mask = keys < thresholds.repeat(lengths)
        tied_entries = np.flatnonzero(keys == thresholds.repeat(lengths))
        rows = self.starts.searchsorted(tied_entries, "right") - 1
        tie_ranks = (
            self.count_per_row(mask)[rows] + np.arange(len(tied_entries)) - rows.searchsorted(rows)
        )
        mask[tied_entries[tie_ranks < max_length]] = True
        return self.filter_entries(mask)

    def replace_rows(self, rows: Array, replacement: Csr) -> Csr:
        """Return the matrix with `rows`, which must be ascending, taken from `replacement`."""
        lengths = self.lengths
        lengths[rows] = replacement.lengths
        parts = (
            self.splice_rows(rows, replacement, *array_pair)
            for array_pair in zip(self[1:], replacement[1:], strict=True)
        )
        return Csr.from_lengths(lengths, *parts)

    def splice_rows(
        self, rows: Array, replacement: Csr, existing_values: Array, new_values: Array
    ) -> Array:
        """Do what `replace_rows` does, for arrays that are aligned with each matrix's entries."""
        existing_slices = map(
            slice, [0, *self.starts[rows + 1]], [*self.starts[rows], None], strict=False
        )
        new_slices = map(slice, replacement.starts, [*replacement.starts[1:], None], strict=False)
        pairs = zip(existing_slices, new_slices, strict=True)
        return np.concatenate(
            [
                part
                for existing_slice, new_slice in pairs
                for part in (existing_values[existing_slice], new_values[new_slice])
            ]
        )

    def to_padded_columns(self, length: int) -> Array:
        """Return a dense matrix of each row's column indices, padded to `length` with -1."""
        matrix = np.full((self.height, length), -1, np.int32)
        matrix[np.arange(length) < self.lengths[:, None]] = self.columns
        return matrix

    def to_dense(self, columns: Array) -> Array:
        """Return the given `columns` as a dense matrix, with 0 where there is no entry."""
        if not (columns[1:] > columns[:-1]).all():
            sorted_columns, inverse = np.unique(columns, return_inverse=True)
            return self.to_dense(sorted_columns).take(inverse, axis=1)
        matrix = np.zeros((self.height, len(columns)), np.float32)
        indices, is_selected = search_sorted(columns, self.columns)
        matrix[self.row_indices[is_selected], indices[is_selected]] = self.values[is_selected]
        return matrix

    def to_scipy(self, width: int) -> Any:
        """Return a SciPy array over the same read-only values.

        Args:
            width: The number of columns.

        Returns:
            A `scipy.sparse.csr_array` of shape (height, width).
        """
        # SciPy is slow to import, and recommendation rarely needs it.
        import scipy.sparse

        # With int64 `starts`, SciPy would also convert `columns` to int64.
        starts = self.starts.astype(np.int32) if self.starts[-1] < 2**31 else self.starts
        return scipy.sparse.csr_array(
            (self.values, self.columns, starts), shape=(self.height, width)
        )


def encode_pairs(rows: Array, columns: Array) -> Array:
    """Return one int64 key per (row, column) pair, which sorts by row and then by column."""
    keys: Array = (rows.astype(np.int64) << 32) | columns
    return keys


def sum_by_label(labels: Array, values: Array | None, size: int) -> Array:
    """Compute `np.bincount` in chunks, to avoid its 64-bit copies of `labels` and `values`."""
    chunk_size = max(CHUNK_ENTRIES, 4 * size)
    chunks = (
        slice(start, start + chunk_size) for start in range(0, max(1, len(labels)), chunk_size)
    )
    return reduce(
        np.add,
        (
            np.bincount(labels[chunk], None if values is None else values[chunk], size)
            for chunk in chunks
        ),
    )


def sort_unique(values: Array) -> Array:
    """Return the unique `values`, ascending. On integers it is faster than `np.unique`."""
    sorted_values = np.sort(values, axis=None)
    is_first = np.ones(len(sorted_values), bool)
    is_first[1:] = sorted_values[1:] != sorted_values[:-1]
    return sorted_values[is_first]


def search_sorted(sorted_values: Array, queries: Array) -> tuple[Array, Array]:
    """Return the index in `sorted_values` of each of `queries`, and a mask of those present."""
    if len(sorted_values) == 0:
        return np.zeros(len(queries), np.int64), np.zeros(len(queries), bool)
    indices = np.minimum(np.searchsorted(sorted_values, queries), len(sorted_values) - 1)
    return indices, sorted_values[indices] == queries


@inlined_kernel
def get_row_view(rows: Csr, row: Any) -> Array:
    return rows.columns[rows.starts[row] : rows.starts[row + 1]]


@inner_kernel
def find_lower_bound(sorted_values: Array, value: int, low: int, high: int) -> int:
    """Return the first index in [low, high) whose value is at least `value`, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inner_kernel
def contains_sorted(sorted_values: Array, value: int) -> bool:
    index = find_lower_bound(sorted_values, value, 0, len(sorted_values))
    return bool(index < len(sorted_values) and sorted_values[index] == value)
