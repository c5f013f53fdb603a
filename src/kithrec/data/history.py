"""Interaction history: the events aggregated into one row per owner and item."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kithrec.compute.csr import Csr, search_sorted
from kithrec.compute.kernel import Array, to_readonly
from kithrec.data.events import Events
from kithrec.data.ingest_config import IngestConfig
from kithrec.data.scale import Scale
from kithrec.io.kinds import Meaning

#: The preference weight of each meaning, relative to a like, unless measured from the data.
DEFAULT_KIND_WEIGHTS = np.array([1, 1, 1, 0.5, 0.25, 0], np.float32)
#: By meaning, the precedence of an event in determining its pair's row. Ties go to the latest.
_PRECEDENCE = np.array([3, 2, 3, 1, 0, 4])


@dataclass(frozen=True)
class KindTable:
    """The meaning and the preference weight of each kind of event."""

    meanings: Array
    weights: Array

    @staticmethod
    def from_config(reading: IngestConfig) -> KindTable:
        default_weights = zip(
            reading.kind_names, DEFAULT_KIND_WEIGHTS[reading.meanings], strict=True
        )
        weights = [reading.weights.get(name, weight) for name, weight in default_weights]
        return KindTable(np.array(reading.meanings, np.uint8), np.array(weights, np.float32))


@dataclass(frozen=True)
class History:
    #: Owner by item. The values are the ratings as given, NaN where there is none.
    rows: Csr
    #: The kind of the event that decides each row.
    kinds: Array
    #: The number of interactions or, if there are only interest events, the number of those.
    counts: Array
    #: The time of the latest event: NaN where unknown, and empty if no row has one.
    times: Array
    scale: Scale
    kind_table: KindTable

    @staticmethod
    def from_unaggregated_events(events: Events, scale: Scale, kind_table: KindTable) -> History:
        """Return one row per event, without aggregating the events of a pair."""
        rows, kinds, times = events.rows, events.kinds, events.moments
        is_rated = kinds == Meaning.RATING
        counts = np.broadcast_to(np.float32(1), len(kinds))
        if not (is_rated | np.isnan(rows.values)).all():
            counts = np.where(is_rated | np.isnan(rows.values), np.float32(1), rows.values)
            rows = rows.replace_values(np.where(is_rated, rows.values, np.nan))
        return History(rows, kinds, counts, times, scale, kind_table)

    @staticmethod
    def from_events(events: Events, scale: Scale, kind_table: KindTable) -> History:
        event_rows, ends = (
            History.from_unaggregated_events(events, scale, kind_table),
            mark_pair_ends(events.rows),
        )
        if ends.all() and not (event_rows.meanings == Meaning.REMOVE).any():
            return event_rows
        return event_rows._aggregate_pairs(ends)

    def _aggregate_pairs(self, ends: Array) -> History:
        last_indices, meanings = np.flatnonzero(ends), self.meanings
        first_indices, positions = np.append(0, last_indices[:-1] + 1), np.arange(len(ends))
        pairs = np.cumsum(ends) - ends

        def find_latest(mask: Array) -> Array:
            return np.maximum.reduceat(np.where(mask, positions, -1), first_indices)

        is_active = positions > find_latest(meanings == Meaning.REMOVE)[pairs]
        precedence = np.where(is_active, _PRECEDENCE[meanings], -1)
        deciding_indices = find_latest(
            precedence == np.maximum.reduceat(precedence, first_indices)[pairs]
        )
        # A later like overrides a dislike, but not a rating: a repeat play is not a new rating.
        like_indices = find_latest(meanings == Meaning.LIKE)
        deciding_indices = np.where(
            (meanings[deciding_indices] == Meaning.DISLIKE) & (like_indices > deciding_indices),
            like_indices,
            deciding_indices,
        )
        is_interest = meanings == Meaning.INTEREST
        is_counted = is_active & (is_interest == is_interest[deciding_indices][pairs])
        counts = np.add.reduceat(self.counts * is_counted, first_indices)
        is_retained = is_active[last_indices]
        deciding_indices, last_indices = deciding_indices[is_retained], last_indices[is_retained]
        rows = Csr.from_arrays(
            np.searchsorted(last_indices, self.rows.starts),
            self.rows.columns[last_indices],
            self.rows.values[deciding_indices],
        )
        times = self.times[last_indices] if len(self.times) else self.times
        return replace(
            self,
            rows=rows,
            kinds=self.kinds[deciding_indices],
            counts=counts[is_retained],
            times=times,
        )

    def select_events(self, events: Events, mask: Array) -> Events:
        """Return the `events` that belong to the rows selected by `mask`."""
        if len(events) == len(mask):
            return events.filter_events(mask)
        row_indices, is_found = search_sorted(self.rows.entry_keys, events.rows.entry_keys)
        return events.filter_events(is_found & np.append(mask, False)[row_indices])

    @cached_property
    def meanings(self) -> Array:
        meanings: Array = self.kind_table.meanings[self.kinds]
        return meanings

    @cached_property
    def _is_plain(self) -> bool:
        """Whether every row is a rating or a plain like."""
        return bool(self.kinds.max(initial=0) <= Meaning.LIKE)

    @cached_property
    def normalised(self) -> Array:
        """Each row's rating from 0 to 1, where a dislike is 0; NaN where there is none."""
        normalised = self.scale.normalise_ratings(self.rows.values)
        if not self._is_plain:
            normalised[self.meanings == Meaning.DISLIKE] = 0
        return to_readonly(normalised)

    @cached_property
    def liked(self) -> Array:
        liked = self.scale.is_liked(self.normalised)
        return liked if self._is_plain else liked & (self.meanings <= Meaning.LIKE)

    @cached_property
    def tastes(self) -> Csr:
        """The (owner, item) preference weights."""
        preferences = self.scale.compute_preferences(self.normalised, self.counts)
        if not self._is_plain:
            preferences *= self.kind_table.weights[self.kinds]
        return self.rows.replace_values(preferences)


def mark_pair_ends(rows: Csr) -> Array:
    """Return a mask of the last entry of each (row, column) pair."""
    ends = np.ones(len(rows.columns), bool)
    ends[:-1] = rows.columns[1:] != rows.columns[:-1]
    ends[rows.starts[1:][rows.lengths > 0] - 1] = True
    return ends
