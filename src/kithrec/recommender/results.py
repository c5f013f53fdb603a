"""List results, as model indices and as tables with external ids."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.recommender.cursor import Cursor


class RankedLists(NamedTuple):
    """One or more ranked lists, concatenated. `lengths` has the length of each list."""

    lengths: Array
    items: Array
    scores: Array

    @staticmethod
    def from_single(items: Array, scores: Array) -> RankedLists:
        return RankedLists(np.array([len(items)]), items, scores)

    @staticmethod
    def concatenate_lists(parts: Sequence[RankedLists]) -> RankedLists:
        empty = RankedLists(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
        return (
            parts[0]
            if len(parts) == 1
            else RankedLists(*map(np.concatenate, zip(empty, *parts, strict=True)))
        )

    def split_lists(self) -> list[RankedLists]:
        ends = self.lengths.cumsum().tolist()
        spans = map(slice, [0, *ends], ends, strict=False)
        return [RankedLists.from_single(self.items[span], self.scores[span]) for span in spans]

    def take(self, positions: Array | slice) -> RankedLists:
        """Return the entries at `positions`. This object must hold a single list."""
        return RankedLists.from_single(self.items[positions], self.scores[positions])


class Labels(NamedTuple):
    """The output column name, and the id and title of each index."""

    column: str
    ids: Sequence[str]
    titles: Sequence[str | None] | None = None

    @staticmethod
    def from_items(data: Dataset, unknown_ids: Sequence[str] = ()) -> Labels:
        ids, titles = data.item_labels
        if unknown_ids:
            ids, titles = [*data.items, *unknown_ids], [*titles, *[None] * len(unknown_ids)]
        return Labels("item", ids, None if data.catalogue.titles is None else titles)


@dataclass(frozen=True)
class ListResult:
    """The result of a list request.

    Attributes:
        notes: Messages for the caller, such as why a list is shorter than requested.
    """

    labels: Labels = field(repr=False)
    #: The name of the owner column, if any, and the owner of each list.
    owner: str | None
    names: list[str]
    rankings: RankedLists
    offset: int = 0
    #: One reason per listed item, if `explain` is set.
    reasons: Sequence[str] | None = None
    notes: list[str] = field(default_factory=list)
    #: Additional columns by name, each with its type and one value per list.
    extra_columns: dict[str, tuple[Any, Sequence[Any]]] = field(default_factory=dict)
    #: What precedes this page, or None if the list has ended or is part of a batch.
    cursor: Cursor | None = field(default=None, repr=False)

    @property
    def ids(self) -> list[str]:
        """The id of each entry, in rank order."""
        ids = self.labels.ids
        return [ids[item] for item in self.rankings.items.tolist()]

    @property
    def next_cursor(self) -> str | None:
        """The `cursor` that continues this list, or None after its end or 2,000 entries."""
        if self.cursor is None:
            return None
        return self.cursor.add_ids(self.ids, len(self.rankings.items)).encode_text()

    @cached_property
    def table(self) -> pl.DataFrame:
        """One row per entry, with its id, `rank` and `score`, and any title and reason."""
        lengths = self.rankings.lengths
        list_indices = np.arange(len(lengths)).repeat(lengths)
        ranks = np.arange(1, len(list_indices) + 1) - (lengths.cumsum() - lengths)[list_indices]

        def repeat_per_entry(values: Sequence[Any]) -> list[Any]:
            repeated: list[Any] = np.array(values, object)[list_indices].tolist()
            return repeated

        ids, *text_columns = (
            pl.Series(name, values, pl.String)
            for name, values in self._build_text_columns().items()
        )
        columns = [
            *(
                [pl.Series(self.owner, repeat_per_entry(self.names), pl.String)]
                if self.owner
                else []
            ),
            ids,
            pl.Series("rank", ranks + self.offset),
            pl.Series("score", self.rankings.scores.astype(np.float32)),
            *text_columns,
            *(
                pl.Series(name, repeat_per_entry(values), dtype)
                for name, (dtype, values) in self.extra_columns.items()
            ),
        ]
        return pl.DataFrame(columns)

    def to_records(self) -> list[dict[str, Any]]:
        """Convert a single list to dictionaries, which is much faster than `table` for few items.

        Returns:
            One dictionary per entry.
        """
        columns: dict[str, Any] = self._build_text_columns()
        for name in ("title", "reason") if self.labels.column == "item" else ():
            columns.setdefault(name, [None] * len(self.rankings.items))
        columns["rank"] = range(self.offset + 1, self.offset + 1 + len(self.rankings.items))
        columns["score"] = self.rankings.scores.astype(np.float32).tolist()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _build_text_columns(self) -> dict[str, list[Any]]:
        (column, ids, titles), items = self.labels, self.rankings.items.tolist()
        columns: dict[str, list[Any]] = {column: self.ids}
        if titles is not None:
            columns["title"] = [titles[item] for item in items]
        if self.reasons is not None:
            # A custom model may return plain strings.
            sources = [getattr(reason, "item", None) for reason in self.reasons]
            columns["reason"] = [str(reason) for reason in self.reasons]
            columns["reason_kind"] = [getattr(reason, "kind", "other") for reason in self.reasons]
            columns["reason_item"] = [None if item is None else ids[item] for item in sources]
        return columns


@dataclass(frozen=True)
class UserListResult(ListResult):
    """The result of a list request for one user.

    Attributes:
        known: False if the id is unknown to the model, and was served as a guest.
    """

    known: bool = True


def log_notes(notes: Iterable[str]) -> None:
    """Log `notes` as warnings. If logging is not configured, they go to standard error."""
    for note in notes:
        logging.getLogger("kithrec").warning(note)
