"""The event record: all ingested events, deduplicated and ordered."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
import xxhash

from kithrec.compute.csr import Csr, encode_pairs
from kithrec.compute.kernel import Array, to_readonly
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.vocabulary import Vocabulary
from kithrec.io.kinds import Meaning

#: A repeated event without a time or id is counted again only if it has one of these meanings.
CUMULATIVE_MEANINGS = (Meaning.LIKE, Meaning.SEEN, Meaning.INTEREST)
#: The value that marks a missing entry in each column.
_FILL_VALUES = {"values": np.nan, "times": np.nan, "ids": 0, "after": np.nan}


class EventLog(NamedTuple):
    """Events in arrival order. A column for which no event has a value is an empty array."""

    #: Owner and item, as `encode_pairs`.
    keys: Array
    #: Indices into `IngestConfig.kind_names`.
    kinds: Array
    #: The rating, or for other kinds the count, where NaN means 1.
    values: Array
    #: Seconds since 1970.
    times: Array
    #: A hash of the event's id.
    ids: Array
    #: For an undated event from an update, the time after which it sorts. It is used only for
    #: ordering, and is never output as a time.
    after: Array

    @staticmethod
    def from_frame(frame: pl.DataFrame | None, keys: Array, reading: IngestConfig) -> EventLog:
        frame = pl.DataFrame() if frame is None else frame

        def read_numbers(name: str) -> Array:
            is_given = name in frame.columns and frame[name].count()
            return frame[name].cast(pl.Float64).to_numpy() if is_given else np.empty(0)

        kinds = np.full(len(keys), Meaning.LIKE, np.uint8)
        if "kind" in frame.columns:
            kind_indices = frame["kind"].cast(pl.Enum(reading.kind_names)).to_physical()
            kinds[:] = kind_indices.fill_null(Meaning.LIKE.value).to_numpy()
            kinds[np.array(reading.meanings)[kinds] == Meaning.RATING] = Meaning.LIKE
        values = np.full(len(keys), np.nan, np.float32)
        if len(counts := read_numbers("count")):
            values[:] = np.where(counts == 1, np.nan, counts)
        if len(ratings := read_numbers("rating")):
            is_rated = ~np.isnan(ratings)
            np.copyto(values, ratings, "same_kind", is_rated)
            kinds[is_rated] = Meaning.RATING
        ids = np.empty(0, np.int64)
        if "id" in frame.columns and frame["id"].count():
            id_column = frame["id"]
            ids = (
                id_column.fill_null(0).to_numpy()
                if id_column.dtype == pl.Int64
                else hash_texts(id_column.to_list())
            )
        return EventLog(keys, kinds, values, read_numbers("time"), ids, read_numbers("after"))

    def get_filled_column(self, name: str) -> Array:
        """Return the column `name`, filled with its missing value if it is empty."""
        array: Array = getattr(self, name)
        return array if len(array) else np.full(len(self.keys), _FILL_VALUES[name], array.dtype)

    def take(self, positions: Array) -> EventLog:
        return EventLog(*(array[positions] if len(array) else array for array in self))

    def append_log(self, next_log: EventLog) -> EventLog:
        def concatenate_column(name: str) -> Array:
            if (
                name not in _FILL_VALUES
                or len(getattr(self, name)) == len(getattr(next_log, name)) == 0
            ):
                return np.append(getattr(self, name), getattr(next_log, name))
            return np.append(self.get_filled_column(name), next_log.get_filled_column(name))

        return EventLog(*map(concatenate_column, self._fields))

    @property
    def anonymous(self) -> Array:
        """A mask of the events that have neither a time nor an id."""
        mask: Array = np.isnan(self.get_filled_column("times")) & (
            self.get_filled_column("ids") == 0
        )
        return mask

    def mark_as_latest(self, start_time: float) -> EventLog:
        """Return the log with its undated events last, and `after` ascending from `start_time`."""
        undated = np.isnan(self.get_filled_column("times"))
        if not undated.any():
            return self
        steps = undated.cumsum() * np.spacing(max(abs(start_time), 1.0)) * 2
        marked = self._replace(after=np.where(undated, start_time + steps, np.nan))
        # Live events already have `after`, and keep their arrival order.
        return marked if len(self.after) else marked.take(np.argsort(undated, kind="stable"))


def hash_texts(texts: Sequence[str | None]) -> Array:
    """Return a 64-bit hash of each text, stable across versions and machines. None gives 0."""
    digests = (0 if text is None else xxhash.xxh3_64_intdigest(text.encode()) for text in texts)
    return np.fromiter(digests, np.uint64, len(texts)).view(np.int64)


@dataclass(frozen=True)
class Events:
    """Events sorted by owner and then by item. The events of one pair are in time order."""

    #: The values are those of the `EventLog`.
    rows: Csr
    kinds: Array
    times: Array
    ids: Array
    after: Array

    @staticmethod
    def from_log(
        height: int, log: EventLog, reading: IngestConfig, mostly_sorted: bool = False
    ) -> Events:
        """Sort and deduplicate `log`, for `height` owners."""
        order = np.argsort(log.keys, kind="stable" if mostly_sorted else None)
        keys = log.keys[order]
        repeats_next = keys[1:] == keys[:-1]
        if repeats_next.any():
            # Only the repeated pairs need the slower sorts.
            repeated = np.append(repeats_next, False) | np.append(False, repeats_next)
            repeated_positions = order[repeated]
            repeated_positions = repeated_positions[
                np.lexsort((repeated_positions, keys[repeated]))
            ]
            repeated_positions[:], is_kept = _order_and_deduplicate(
                log.take(repeated_positions), repeated_positions, reading
            )
            order[repeated] = np.where(is_kept, repeated_positions, -1)
            keys, order = keys[order >= 0], order[order >= 0]
        starts = np.searchsorted(keys, np.arange(height + 1, dtype=np.int64) << 32)
        columns = keys.astype(np.int32)  # The low 32 bits are the item index.
        del keys
        retained_log = log._replace(keys=np.empty(0)).take(order)
        return Events(
            Csr.from_arrays(starts, columns, retained_log.values),
            *_trim_empty_columns(retained_log),
        )

    def __len__(self) -> int:
        return len(self.kinds)

    @property
    def log(self) -> EventLog:
        return EventLog(
            self.rows.entry_keys, self.kinds, self.rows.values, self.times, self.ids, self.after
        )

    @property
    def moments(self) -> Array:
        """The sort key of each event: NaN where unknown, and empty if no event has one."""
        if len(self.after) == 0 or len(self.times) == 0:
            return self.after if len(self.after) else self.times
        return np.where(np.isnan(self.times), self.after, self.times)

    def equals(self, other: Events) -> bool:
        left_arrays, right_arrays = (
            (*events.rows, events.kinds, events.times, events.ids) for events in (self, other)
        )
        return all(
            np.array_equal(left, right, equal_nan=True)
            for left, right in zip(left_arrays, right_arrays, strict=True)
        )

    def filter_events(self, mask: Array) -> Events:
        parts = (self.kinds, self.times, self.ids, self.after)
        return Events(
            self.rows.filter_entries(mask),
            *(to_readonly(array[mask]) if len(array) else array for array in parts),
        )

    def take_owners(self, owners: Array) -> Events:
        """Return one row for each of `owners`. The index -1 gives an empty row."""
        entries = self.rows.locate_entries(owners)[1]
        parts = (self.kinds, self.times, self.ids, self.after)
        return Events(
            self.rows.take(owners), *(array[entries] if len(array) else array for array in parts)
        )

    def replace_owners(self, owners: Array, replacements: Events) -> Events:
        """Replace the events of `owners`, which must be ascending, by the rows of
        `replacements`.
        """

        def splice_column(name: str) -> Array:
            parts = [getattr(events, name) for events in (self, replacements)]
            if any(map(len, parts)):
                filled = (
                    part
                    if len(part) == len(events)
                    else np.full(len(events), _FILL_VALUES[name], part.dtype)
                    for part, events in zip(parts, (self, replacements), strict=True)
                )
                return to_readonly(self.rows.splice_rows(owners, replacements.rows, *filled))
            return to_readonly(parts[0])

        arrays = map(splice_column, ("kinds", "times", "ids", "after"))
        return Events(self.rows.replace_rows(owners, replacements.rows), *arrays)

    def remap_kinds(self, new_index: list[int]) -> Events:
        if new_index == list(range(len(new_index))):
            return self
        return replace(self, kinds=to_readonly(np.array(new_index, np.uint8)[self.kinds]))

    def to_frame(
        self, owner: str, owners: Vocabulary, items: Vocabulary, reading: IngestConfig
    ) -> pl.DataFrame:
        """Return the events in the format that `EventLog.from_frame` reads."""
        is_rated, values = self.kinds == Meaning.RATING, self.rows.values.astype(np.float64)
        columns: dict[str, pl.Series | Array] = {
            owner: owners.ids.gather(self.rows.row_indices),
            "item": items.ids.gather(self.rows.columns),
            "rating": np.where(is_rated, values, np.nan),
            "count": np.where(is_rated, np.nan, values),
            "time": self.times,
            "id": self.ids,
            "after": self.after,
        }
        if (self.kinds > Meaning.LIKE).any():
            columns["kind"] = pl.Series(reading.kind_names).gather(self.kinds)
        non_empty = {name: column for name, column in columns.items() if len(column) == len(self)}
        return pl.DataFrame(non_empty).fill_nan(None)


def _trim_empty_columns(log: EventLog) -> list[Array]:
    """Return `kinds`, `times`, `ids` and `after`. A column with only missing values is emptied."""
    is_blank = {"times": np.isnan(log.times), "ids": log.ids == 0, "after": np.isnan(log.after)}
    arrays = [getattr(log, name)[: 0 if blank.all() else None] for name, blank in is_blank.items()]
    return [to_readonly(array) for array in (log.kinds, *arrays)]


def _order_and_deduplicate(
    log: EventLog, positions: Array, reading: IngestConfig
) -> tuple[Array, Array]:
    """Return `positions` in time order within each pair, and a mask of the non-duplicates.

    `log` must be sorted by pair and then by arrival.
    """
    times, ids = log.get_filled_column("times"), log.get_filled_column("ids")
    pairs = np.cumsum(np.diff(log.keys, prepend=log.keys[0]) != 0)
    has_id = ids != 0
    is_cumulative = log.anonymous & np.isin(
        np.array(reading.meanings)[log.kinds], CUMULATIVE_MEANINGS
    )
    identity = (
        np.where(is_cumulative, np.arange(len(ids)), -1),
        *(np.where(has_id, 0, np.nan_to_num(part, nan=np.inf)) for part in (log.values, times)),
        ids,
        log.kinds,
        pairs,
    )
    identity_order = np.lexsort(identity)
    differs = np.any(
        [part[identity_order][1:] != part[identity_order][:-1] for part in identity], axis=0
    )
    # An unchanged retry of an event id keeps the original position; a changed one replaces it.
    content = (np.nan_to_num(part[identity_order], nan=np.inf) for part in (log.values, times))
    is_retry = (
        ~differs
        & has_id[identity_order][1:]
        & np.all([column[1:] == column[:-1] for column in content], axis=0)
    )
    non_retry_indices = np.flatnonzero(np.append(True, ~is_retry))
    identities = np.append(0, differs.cumsum())[non_retry_indices]
    is_kept = np.zeros(len(ids), bool)
    is_kept[identity_order[non_retry_indices[np.append(np.diff(identities) != 0, True)]]] = True
    # An undated event sorts first, unless it came from an update: then it follows all earlier
    # arrivals.
    steps = np.unique(np.nan_to_num(times, nan=-np.inf), return_inverse=True)[1] + 1
    steps[np.isnan(times)] = 0
    steps += pairs * (len(ids) + 1)
    steps = np.where(np.isnan(log.get_filled_column("after")), steps, np.maximum.accumulate(steps))
    order = np.argsort(steps, kind="stable")
    return positions[order], is_kept[order]


def encode_frame_pairs(
    frame: pl.DataFrame | None, owner: str, owners: Vocabulary, items: Vocabulary
) -> Array:
    if frame is None:
        return np.empty(0, np.int64)
    return encode_pairs(owners.get_indices(frame[owner]), items.get_indices(frame["item"]))
