"""Training folds: signals are fitted on the retained events, and held-out likes are the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kithrec.compute.csr import Csr, encode_pairs
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.data.events import EventLog, Events
from kithrec.data.history import History
from kithrec.models.known_group import mask_member_duplicates

#: A random fold holds out this fraction of the events of the sampled users.
HELD_OUT_FRACTION = 0.15
#: The fractions of users who lose all their rows, to simulate newcomers, and who keep about
#: `LIGHT_USER_ROWS`, to simulate guests.
NEWCOMER_FRACTION, LIGHT_USER_FRACTION, LIGHT_USER_ROWS = 0.08, 0.03, 3
#: If items have attributes, this fraction of them loses all rows in the first few folds.
NEW_ITEM_FRACTION, FOLDS_WITH_NEW_ITEMS = 0.1, 3
#: The targets of a temporal fold are this fraction of all events, starting at its cutoff.
WINDOW, MAX_WINDOWS = 0.1, 3
TARGET_RETURNING_USERS = 2000
#: The number of subsequent events that are the targets of a mid-window query.
NEXT_EVENT_COUNT = 5
#: The maximum number of events from within the window in the history of a mid-window query.
MAX_RECENT_EVENTS = 200
MAX_COPIED_EVENTS = 1_000_000
TARGET_LIST_COUNT, TARGET_NEWCOMERS = 24_000, 2000
MAX_FOLDS, MAX_TOTAL_FOLD_ROWS = 8, 2_000_000
MIN_ROWS = 200


@dataclass(frozen=True)
class TrainingQueries:
    """Users or groups, with the held-out likes that are the targets of each."""

    owners: Array
    targets: Csr
    #: One row per query, if the queries have events that are newer than the fold's data.
    histories: History | None = None


@dataclass(frozen=True)
class Fold:
    data: Dataset
    users: list[TrainingQueries]
    groups: TrainingQueries
    #: The queries whose targets are the items that lost all their rows.
    new_item_queries: TrainingQueries
    #: Each user's total number of likes, including held-out likes.
    like_totals: Array
    #: Whether `data` contains all rows of the previous fold, which permits a warm start from it.
    extends_previous: bool = False


@dataclass(frozen=True)
class Folds:
    data: Dataset
    has_attributes: bool
    rng: np.random.Generator

    @cached_property
    def _fold_counts(self) -> tuple[int, int]:
        """The numbers of random folds and of temporal folds."""
        data = self.data
        row_count = data.row_count + len(data.group_history.kinds)
        if row_count < MIN_ROWS:
            return 0, 0
        max_fold_count = max(1, MAX_TOTAL_FOLD_ROWS // row_count)
        required_list_count = TARGET_LIST_COUNT
        window_count = 0
        if len(data.events.times):
            window_count = min(max_fold_count, MAX_WINDOWS)
            # If few users are active on both sides of a cutoff, temporal folds have too few
            # examples of returning users, so random folds supply the remaining lists.
            required_list_count = TARGET_RETURNING_USERS - sum(
                map(self._count_returning_users, range(1, window_count + 1))
            )
        like_counts = data.history.rows.sum_rows(data.liked)
        lists_per_fold = min(
            (1 - (1 - HELD_OUT_FRACTION) ** like_counts).sum() + 1, TARGET_LIST_COUNT
        )
        random_fold_count = min(
            round(required_list_count / lists_per_fold), max_fold_count, MAX_FOLDS - window_count
        )
        return max(
            int(required_list_count > TARGET_RETURNING_USERS / 2), random_fold_count
        ), window_count

    def _count_returning_users(self, windows_back: int) -> int:
        rows = self.data.events.rows
        (after_cutoff_mask, target_mask) = self._mask_window(windows_back)
        return int(np.count_nonzero(rows.sum_rows(target_mask) * rows.sum_rows(~after_cutoff_mask)))

    def _mask_window(self, windows_back: int) -> tuple[Array, Array]:
        """Return masks of the events after the cutoff, and of those that are targets."""
        ages = self.data.activity[2]
        after_cutoff_mask = ages < WINDOW * windows_back
        target_mask = after_cutoff_mask & (ages >= WINDOW * (windows_back - 1))
        # Many events have the timestamp at which the window would start.
        if not target_mask.any():
            target_mask = after_cutoff_mask & (ages == ages[after_cutoff_mask].max(initial=0))
        return after_cutoff_mask, target_mask

    def __len__(self) -> int:
        return sum(self._fold_counts)

    @property
    def query_limit(self) -> int:
        """The maximum number of user queries, or of group queries, in one fold."""
        return TARGET_LIST_COUNT // max(1, len(self))

    @property
    def max_list_count(self) -> int:
        """An upper bound on the number of training lists from all folds."""
        (random_fold_count, window_count) = self._fold_counts
        data = self.data
        query_limit = self.query_limit
        temporal_list_count = min(query_limit, data.user_count + len(data.events) // 5)
        return (
            random_fold_count * min(query_limit, data.user_count)
            + window_count * temporal_list_count
            + len(self) * min(query_limit, len(data.groups))
        )

    def __iter__(self) -> Iterator[Fold]:
        random_fold_count, query_limit = self._fold_counts[0], self.query_limit
        for fold_index in range(len(self)):
            new_item_mask = np.zeros(self.data.item_slots, bool)
            if self.has_attributes and fold_index < FOLDS_WITH_NEW_ITEMS:
                new_item_mask = self.rng.random(len(new_item_mask)) < NEW_ITEM_FRACTION
            if fold_index < random_fold_count:
                yield self._build_random_fold(random_fold_count, query_limit, new_item_mask)
            else:
                yield self.build_temporal_fold(
                    len(self) - fold_index,
                    query_limit,
                    new_item_mask,
                    fold_index > random_fold_count,
                )

    def _build_random_fold(self, fold_count: int, query_limit: int, new_item_mask: Array) -> Fold:
        data, rng, lengths = self.data, self.rng, self.data.events.rows.lengths
        # The number of training lists is limited, so only a sample of the users loses rows.
        sampled_users = rng.permutation(np.flatnonzero(lengths > 1))[: 2 * query_limit]
        light_users = sampled_users[
            : int(LIGHT_USER_FRACTION * min(len(sampled_users), query_limit))
        ]
        probabilities = np.zeros(data.user_count, np.float32)
        probabilities[sampled_users] = HELD_OUT_FRACTION
        probabilities[light_users] = np.maximum(
            HELD_OUT_FRACTION, 1 - LIGHT_USER_ROWS / lengths[light_users]
        )
        probabilities[self._sample_newcomers(fold_count)] = 1
        held_out_mask = rng.random(len(data.events), np.float32) < probabilities.repeat(lengths)
        return self._build_fold(
            held_out_mask, held_out_mask, self._sample_group_events(), new_item_mask, query_limit
        )

    def _sample_newcomers(self, fold_count: int) -> Array:
        data = self.data
        linked_users = np.flatnonzero((data.events.rows.lengths > 0) & (data.links.lengths > 0))
        max_count = min(int(NEWCOMER_FRACTION * data.user_count), len(linked_users) // 6)
        return self.rng.permutation(linked_users)[: min(max_count, TARGET_NEWCOMERS // fold_count)]

    def _sample_group_events(self) -> Array:
        lengths = self.data.group_events.rows.lengths
        probabilities = np.maximum(HELD_OUT_FRACTION, 1 / (1 + lengths)).repeat(lengths)
        held_out_mask: Array = self.rng.random(len(probabilities)) < probabilities
        return held_out_mask

    def build_temporal_fold(
        self, windows_back: int, query_limit: int, new_item_mask: Array, extends_previous: bool
    ) -> Fold:
        """Return a fold whose data has no event after the cutoff, so that no feature can leak."""
        data, (after_cutoff_mask, target_mask) = self.data, self._mask_window(windows_back)
        group_held_out_mask = self._sample_group_events()
        if len(data.group_events.times):
            group_held_out_mask = (
                data.group_events.moments >= data.events.moments[after_cutoff_mask].min()
            )
        fold = self._build_fold(
            after_cutoff_mask, target_mask, group_held_out_mask, new_item_mask, query_limit
        )
        mid_window_queries = self._sample_mid_window_queries(
            fold.data,
            target_mask & ~new_item_mask[data.events.rows.columns],
            query_limit - len(fold.users[0].owners),
        )
        return replace(
            fold, users=[*fold.users, mid_window_queries], extends_previous=extends_previous
        )

    def _build_fold(
        self,
        held_out_mask: Array,
        target_mask: Array,
        group_held_out_mask: Array,
        new_item_mask: Array,
        query_limit: int,
    ) -> Fold:
        """Build a fold from masks over the user events, the group events and the items."""
        data, events = self.data, self.data.events
        is_new = new_item_mask[events.rows.columns]
        is_new_group_event = new_item_mask[data.group_events.rows.columns]
        training_data = replace(data, events=events.filter_events(~held_out_mask & ~is_new))
        if group_held_out_mask.any():
            retained_keys = data.group_events.filter_events(~group_held_out_mask).rows.entry_keys
            is_held_out_choice = ~np.isin(data.group_history.rows.entry_keys, retained_keys)
            training_data = training_data.filter_rows(
                ~mask_member_duplicates(
                    replace(training_data, group_events=data.group_events),
                    is_held_out_choice,
                    self.rng,
                )
            )
        training_data = replace(
            training_data,
            group_events=data.group_events.filter_events(
                ~group_held_out_mask & ~is_new_group_event
            ),
        )
        return Fold(
            training_data,
            [self._sample_queries(events.filter_events(target_mask & ~is_new), query_limit)],
            self._sample_queries(
                data.group_events.filter_events(group_held_out_mask & ~is_new_group_event),
                query_limit,
            ),
            self._sample_queries(events.filter_events(is_new), query_limit // 4),
            data.history.rows.sum_rows(data.liked),
        )

    def _sample_queries(self, target_events: Events, query_limit: int) -> TrainingQueries:
        likes = self._extract_likes(target_events)
        owners = self.rng.permutation(np.flatnonzero(likes.lengths))[:query_limit]
        return TrainingQueries(owners, likes.take(owners))

    def _extract_likes(self, events: Events) -> Csr:
        history = History.from_events(events, self.data.scale, self.data.kinds)
        return history.rows.filter_entries(history.liked)

    def _sample_mid_window_queries(
        self, training_data: Dataset, target_mask: Array, query_limit: int
    ) -> TrainingQueries:
        """Sample queries from within the window, whose histories are newer than `training_data`.

        These simulate the requests that a live server receives between updates.
        """
        data, window = self.data, self.data.events.filter_events(target_mask)
        owners, moments = window.rows.row_indices, window.moments
        order = np.lexsort((moments, owners))
        follows_earlier_event = (owners[order][1:] == owners[order][:-1]) & (
            np.diff(moments[order]) > 0
        )
        starts = 1 + np.flatnonzero(follows_earlier_event)
        # Downweight long sessions, which would otherwise supply most of the lists.
        sampling_weights = 1 / np.sqrt(window.rows.lengths[owners[order[starts]]])
        count = max(0, min(query_limit, int(sampling_weights.sum())))
        starts = starts[
            np.argsort(self.rng.exponential(size=len(starts)) / sampling_weights)[:count]
        ]
        # Each query copies its user's history, so long histories reduce the number of queries.
        starts = starts[
            training_data.events.rows.lengths[owners[order[starts]]].cumsum() < MAX_COPIED_EVENTS
        ]
        users = owners[order[starts]]
        first_entries, end_entries = window.rows.starts[users], window.rows.starts[users + 1]

        def slice_log(begins: Array, ends: Array) -> EventLog:
            lengths = ends - begins
            entries = order[
                np.arange(lengths.sum()) + (begins - (lengths.cumsum() - lengths)).repeat(lengths)
            ]
            keys = encode_pairs(np.arange(len(users)).repeat(lengths), window.rows.columns[entries])
            return window.log.take(entries)._replace(keys=keys)

        target_events = Events.from_log(
            len(users),
            slice_log(starts, np.minimum(starts + NEXT_EVENT_COUNT, end_entries)),
            data.reading,
        )
        likes = self._extract_likes(target_events)
        first_entries = np.maximum(first_entries, starts - MAX_RECENT_EVENTS)
        history_events = Events.from_log(
            len(users),
            training_data.events.take_owners(users).log.append_log(
                slice_log(first_entries, starts)
            ),
            data.reading,
        )
        retained_indices = np.flatnonzero(likes.lengths)
        return TrainingQueries(
            users[retained_indices],
            likes.take(retained_indices),
            History.from_events(
                history_events.take_owners(retained_indices), data.scale, data.kinds
            ),
        )
