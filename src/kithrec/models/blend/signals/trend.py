"""Features for the recent activity of items and the time since a user's last event."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kithrec.algorithms.trend import compute_ages, compute_appended_ages, compute_decayed_counts
from kithrec.compute.csr import Csr, contains_sorted, find_lower_bound
from kithrec.compute.kernel import Array, kernel, to_readonly
from kithrec.data.dataset import Dataset
from kithrec.data.history import History
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.blend.signal import (
    CandidateQuery,
    Feature,
    FeatureColumns,
    FitContext,
    Queries,
    Signal,
)
from kithrec.models.blend.signals.item_features import copy_item_features
from kithrec.models.blend.signals.recency import compute_recency_ranks
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.reasons import MIN_SUPPORT, TRENDING, Kind, Reason
from kithrec.models.support import count_recent_likers
from kithrec.models.user_batch import UserProfile

#: The half-lives, as fractions of all events.
HALF_LIVES = (0.004, 0.02, 0.1, 0.4)
#: Added to counts and ages before the logarithm. Smaller values are indistinguishable.
COUNT_EPSILON, AGE_EPSILON = 0.1, 0.001
#: The number of timestamp quantiles in the table that converts a timestamp to an age.
TIME_QUANTILE_COUNT = 2000
#: An item is reported as trending if its recent rate exceeds its long-term rate by this factor.
MIN_RATE_RATIO = 2
#: In the means over a user's items, the row with this recency rank has half the latest row's
#: weight.
HALF_WEIGHT_RANK = 10
#: Two columns of the item features, followed by the three columns of the user features.
RECENT_COUNT, FIRST_AGE = 2, 6
USER_INACTIVITY, MEAN_ITEM_AGE, MEAN_ITEM_COUNT = range(3)
_ITEM_ARRAYS = ("counts", "first_ages", "last_ages")


class Trend(Signal):
    name = "trend"
    features = (
        *(
            Feature(f"log count, half-life {half_life:g}", 0.1, "trending")
            for half_life in HALF_LIVES
        ),
        Feature("rise of late", 0, "trending"),
        Feature("sudden rise", 0, "trending"),
        Feature("log age of first row"),
        Feature("log age of last row", 0, "trending"),
        Feature("log age of person's last row"),
        Feature("person's items' log age"),
        Feature("person's items' log count"),
    )
    proposal_count = 40

    @classmethod
    def applies(cls, data: Dataset) -> bool:
        return len(data.events.times) > 0

    def layout(self) -> Layout:
        item_slots = self.data.item_slots
        return {
            "counts": Floats((item_slots, len(HALF_LIVES))),
            "first_ages": Floats((item_slots,)),
            "last_ages": Floats((item_slots,)),
            "recent_fans": Floats((item_slots,)),
            "clock": Floats((TIME_QUANTILE_COUNT,), np.float64),
        }

    def fit(self, fitting: FitContext) -> State:
        data = self.data
        items, weights, ages = data.activity
        first_ages = np.zeros(data.item_slots, np.float32)
        last_ages = np.ones(data.item_slots, np.float32)
        np.maximum.at(first_ages, items, ages)
        np.minimum.at(last_ages, items, ages)
        counts = [
            compute_decayed_counts(items, weights, ages, half_life, data.item_slots)
            for half_life in HALF_LIVES
        ]
        moments = data.events.moments[:: 1 + len(items) // 1_000_000]
        moments = np.sort(moments[~np.isnan(moments)])
        quantile_indices = np.linspace(0, len(moments) - 1, TIME_QUANTILE_COUNT).astype(int)
        return {
            "counts": np.column_stack(counts),
            "first_ages": first_ages,
            "last_ages": last_ages,
            "recent_fans": count_recent_likers(data),
            "clock": moments[quantile_indices] if len(moments) else np.zeros(TIME_QUANTILE_COUNT),
        }

    def update_partially(self, previous: Self, update: PartialUpdate, fitting: FitContext) -> State:
        state, data = previous.state, self.data
        added = History.from_unaggregated_events(update.added, data.scale, data.kinds)
        moments = added.times if len(added.times) else np.full(len(added.kinds), np.nan)
        elapsed, time_quantiles = len(moments) / len(data.events), state["clock"][:-1]
        # An old event may arrive late, so its age includes the existing events that are newer.
        newer_fractions = 1 - time_quantiles.searchsorted(np.fmax(moments, -np.inf), "right") / len(
            time_quantiles
        )
        ages = elapsed * compute_ages(moments) + (1 - elapsed) * newer_fractions
        state = state | {
            name: update.remap_item_rows(state[name]) for name in (*_ITEM_ARRAYS, "recent_fans")
        }
        return self._advance_state(state, added.rows.columns, added.tastes.values, ages, elapsed)

    def apply_events(self, items: Array, weights: Array) -> Self:
        elapsed, ages = compute_appended_ages(len(self.data.events), len(items))
        return replace(self, state=self._advance_state(self.state, items, weights, ages, elapsed))

    def _advance_state(
        self, state: State, items: Array, weights: Array, ages: Array, elapsed: Any
    ) -> State:
        """Return `state` aged by `elapsed`, with the events `items`, `weights` and `ages` added."""
        item_slots = self.data.item_slots
        added_counts = [
            compute_decayed_counts(items, weights, ages, half_life, item_slots)
            for half_life in HALF_LIVES
        ]
        counts = state["counts"] * np.exp2(-elapsed / np.array(HALF_LIVES, np.float32))
        first_ages, last_ages = (elapsed + (1 - elapsed) * state[name] for name in _ITEM_ARRAYS[1:])
        np.minimum.at(last_ages, items, ages)
        arrays = (counts + np.column_stack(added_counts), first_ages, last_ages)
        return state | dict(zip(_ITEM_ARRAYS, arrays, strict=True))

    def propose(self, queries: Queries, candidate_query: CandidateQuery, out: Array) -> None:
        _select_first_allowed(
            self._ranking, candidate_query.allowed, candidate_query.excluded_items, out
        )

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        user_batch, item_features = queries.user_batch, self._item_features
        copy_item_features(item_features, items, out.table, out.start)
        times = to_readonly(user_batch.interaction_columns.times)
        start = out.start + item_features.shape[1]
        _write_user_features(
            user_batch.tastes,
            times,
            compute_recency_ranks(user_batch),
            self.state["clock"],
            item_features,
            out.table,
            start,
        )

    def explain(self, kind: Kind, profile: UserProfile, items: Array) -> Sequence[Reason | None]:
        """Return `TRENDING` for rising items that have at least `MIN_SUPPORT` recent likers."""
        _, recent_counts, _, long_term_counts = self.state["counts"][items].T
        is_rising = (
            recent_counts / HALF_LIVES[1] > MIN_RATE_RATIO * long_term_counts / HALF_LIVES[-1]
        )
        is_supported = is_rising & (
            np.minimum(recent_counts, self.state["recent_fans"][items]) >= MIN_SUPPORT
        )
        return [TRENDING if is_trending else None for is_trending in is_supported]

    @cached_property
    def _item_features(self) -> Array:
        log_counts = np.log(self.state["counts"] + np.float32(COUNT_EPSILON))
        log_ages = [
            np.log(self.state[name] + np.float32(AGE_EPSILON))
            for name in ("first_ages", "last_ages")
        ]
        log_ratios = [log_counts[:, 1] - log_counts[:, 3], log_counts[:, 0] - log_counts[:, 2]]
        return to_readonly(np.column_stack([log_counts, *log_ratios, *log_ages]), np.float32)

    @cached_property
    def _ranking(self) -> Array:
        """The items in descending order of their summed fractions at the three shorter
        half-lives.
        """
        counts = self.state["counts"][:, :-1]
        fractions = (counts / np.maximum(counts.sum(axis=0), 1e-9)).sum(axis=1)
        return to_readonly(
            np.argsort(-fractions, kind="stable")[: np.count_nonzero(fractions)], np.int32
        )


@kernel
def _select_first_allowed(ranking: Array, allowed: Array, excluded_items: Csr, out: Array) -> None:
    for query_index in range(len(out)):
        excluded = excluded_items.columns[
            excluded_items.starts[query_index] : excluded_items.starts[query_index + 1]
        ]
        count = 0
        for item in ranking:
            if count == out.shape[1]:
                break
            if allowed[item] and not contains_sorted(excluded, item):
                out[query_index, count] = item
                count += 1


@kernel
def _write_user_features(
    preferences: Csr,
    times: Array,
    recency_ranks: Array,
    time_quantiles: Array,
    item_features: Array,
    out: Array,
    start: int,
) -> None:
    for query_index in range(len(out)):
        latest_time, weight_sum = -np.inf, np.float32(1e-9)
        age_sum = count_sum = np.float32(0)
        for entry in range(preferences.starts[query_index], preferences.starts[query_index + 1]):
            latest_time = times[entry] if times[entry] > latest_time else latest_time
            weight = np.float32(1) / (HALF_WEIGHT_RANK + recency_ranks[entry])
            item_row = item_features[preferences.columns[entry]]
            weight_sum += weight
            age_sum += weight * item_row[FIRST_AGE]
            count_sum += weight * item_row[RECENT_COUNT]
        quantile_index = find_lower_bound(
            time_quantiles, np.nextafter(latest_time, np.inf), 0, len(time_quantiles)
        )
        inactivity = np.float32(np.log(1 - quantile_index / len(time_quantiles) + AGE_EPSILON))
        for index in range(out.shape[1]):
            features = out[query_index, index, start:]
            features[USER_INACTIVITY] = inactivity
            features[MEAN_ITEM_AGE] = age_sum / weight_sum
            features[MEAN_ITEM_COUNT] = count_sum / weight_sum
