"""The two-way mapping between external ids and the indices that models use."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array

#: The index of an id that is not in a vocabulary.
UNKNOWN = -1
#: The prefix of every background user's id. Input ids are trimmed, so none can have it.
BACKGROUND_PREFIX = "\t"
#: Up to this many ids are looked up by binary search, which is then faster than a join.
_MAX_BISECTED_IDS = 16


class Vocabulary:
    """Sorted, distinct ids. The index of an id is its position in that order.

    A Python list of ids is looked up without Polars, so that it works in a forked process.
    """

    def __init__(self, ascending_ids: list[str]) -> None:
        self.texts = ascending_ids

    @staticmethod
    def from_columns(columns: Iterable[pl.Series]) -> Vocabulary:
        """Return the vocabulary of all the ids in `columns`."""
        all_ids = pl.concat([pl.Series(dtype=pl.String), *columns]).to_frame("id")
        return Vocabulary(all_ids.lazy().unique().sort("id").collect().to_series().to_list())

    def __len__(self) -> int:
        return len(self.texts)

    def __iter__(self) -> Iterator[str]:
        return iter(self.texts)

    def __getitem__(self, index: int) -> str:
        return self.texts[index]

    def __contains__(self, external_id: str) -> bool:
        return self.get_index(external_id) != UNKNOWN

    def get_index(self, external_id: str) -> int:
        """Return the index of `external_id`, or `UNKNOWN`."""
        ids = self.texts
        index = bisect_left(ids, external_id)
        return index if index < len(ids) and ids[index] == external_id else UNKNOWN

    def get_indices(self, external_ids: pl.Series | Sequence[str]) -> Array:
        """Return the index of each of `external_ids`, or `UNKNOWN`, as 32-bit integers."""
        if (
            not isinstance(external_ids, pl.Series)
            or len(external_ids) <= _MAX_BISECTED_IDS
            or len(self) == 0
        ):
            return np.array([self.get_index(external_id) for external_id in external_ids], np.int32)
        indexed = self.ids.to_frame().with_columns(index=pl.int_range(len(self), dtype=pl.Int32))
        matches = external_ids.to_frame("id").join(
            indexed, on="id", how="left", maintain_order="left"
        )
        return matches["index"].fill_null(UNKNOWN).to_numpy(writable=True)

    @cached_property
    def background_indices(self) -> range:
        """The indices of the background's users."""
        prefixes = (BACKGROUND_PREFIX, chr(ord(BACKGROUND_PREFIX) + 1))
        return range(*(bisect_left(self.texts, prefix) for prefix in prefixes))

    @cached_property
    def visible_ids(self) -> list[str]:
        """The ids that an output or a message may contain: all but the background's users."""
        ids, background = self.texts, self.background_indices
        return ids[: background.start] + ids[background.stop :] if background else ids

    @cached_property
    def ids(self) -> pl.Series:
        """The ids as a Polars series."""
        return pl.Series("id", self.texts, pl.String)
