"""Features from a user's own interactions with an item, which predict repeats and conversions."""

from collections.abc import Sequence

import numpy as np

from kithrec.compute.csr import Csr, contains_sorted, find_lower_bound
from kithrec.compute.kernel import Array, approximate_log2p, kernel
from kithrec.compute.topk import push_to_heap
from kithrec.data.dataset import Dataset
from kithrec.io.kinds import Meaning
from kithrec.models.blend.signal import (
    CandidateQuery,
    Feature,
    FeatureColumns,
    FitContext,
    Queries,
    Signal,
)
from kithrec.models.blend.signals.recency import compute_recency_ranks
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.reasons import Kind, Reason
from kithrec.models.user_batch import UserProfile

#: An item's repeat rate is shrunk by this many pseudo-users at the global rate.
PRIOR_USERS = 5
COUNT, EVENT_FRACTION, PREFERENCE, RECENCY, ITEM_REPEAT_RATE, USER_REPEAT_RATE = range(6)


def has_repeats(data: Dataset) -> bool:
    return any(history.counts.max(initial=1) > 1 for history in (data.history, data.group_history))


class UserHistory(Signal):
    name = "own rows"
    features = (
        Feature("log own count", 0, "again"),
        Feature("share of own events", 0, "again"),
        Feature("own taste", 2, "again"),
        # 1 for the user's latest row, decreasing with the recency rank.
        Feature("own recency", 0, "again"),
        Feature("others who come back"),
        Feature("person's share of repeats"),
    )
    proposal_count = 16

    @classmethod
    def applies(cls, data: Dataset) -> bool:
        return has_repeats(data) or bool((data.history.meanings == Meaning.INTEREST).any())

    def layout(self) -> Layout:
        return {"returns": Floats((self.data.item_slots,))}

    def fit(self, fitting: FitContext) -> State:
        history, counts = self.data.history, self.data.item_counts
        repeat_counts = np.bincount(history.rows.columns, history.counts > 1, len(counts))
        return {
            "returns": (repeat_counts + PRIOR_USERS * repeat_counts.sum() / max(1, counts.sum()))
            / (counts + PRIOR_USERS)
        }

    def propose(self, queries: Queries, candidate_query: CandidateQuery, out: Array) -> None:
        """Propose the items for which a user has only shown interest.

        Seen items need no proposal, since they are scored as extra items when revisits are allowed.
        """
        user_batch = queries.user_batch
        if user_batch.seen_items is not user_batch.tastes:
            recency_weights = np.where(
                user_batch.interaction_columns.meanings == Meaning.INTEREST,
                1 / (1 + compute_recency_ranks(user_batch)),
                0,
            )
            scores = user_batch.tastes.replace_values(recency_weights * user_batch.tastes.values)
            _select_candidates(
                scores,
                candidate_query.allowed,
                candidate_query.excluded_items,
                np.empty(out.shape[1], np.float32),
                out,
            )

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        user_batch = queries.user_batch
        counts = np.array(user_batch.interaction_columns.counts, np.float32)
        _write_features(
            user_batch.tastes,
            counts,
            compute_recency_ranks(user_batch),
            self.state["returns"],
            items,
            out.table,
            out.start,
        )

    def explain(self, kind: Kind, profile: UserProfile, items: Array) -> Sequence[Reason | None]:
        item_meanings = dict(
            zip(profile.items.tolist(), profile.interaction_columns.meanings.tolist(), strict=True)
        )
        is_interest = (item_meanings.get(item) == Meaning.INTEREST for item in items.tolist())
        return [
            Reason("you showed interest in it", "interest") if has_interest else None
            for has_interest in is_interest
        ]


@kernel
def _select_candidates(
    scores: Csr, allowed: Array, excluded_items: Csr, heap: Array, out: Array
) -> None:
    for query_index in range(len(out)):
        excluded = excluded_items.columns[
            excluded_items.starts[query_index] : excluded_items.starts[query_index + 1]
        ]
        for slot in range(len(heap)):
            heap[slot] = 1e-30
        for entry in range(scores.starts[query_index], scores.starts[query_index + 1]):
            item = scores.columns[entry]
            if allowed[item] and not contains_sorted(excluded, item):
                push_to_heap(out[query_index], heap, item, scores.values[entry])


@kernel
def _write_features(
    preferences: Csr,
    counts: Array,
    recency_ranks: Array,
    item_repeat_rates: Array,
    items: Array,
    out: Array,
    start: int,
) -> None:
    for query_index in range(len(items)):
        first, last = preferences.starts[query_index], preferences.starts[query_index + 1]
        event_count = np.float32(1)
        for entry in range(first, last):
            event_count += counts[entry]
        user_repeat_rate = 1 - np.float32(last - first + 1) / event_count
        for index in range(items.shape[1]):
            item, features = items[query_index, index], out[query_index, index, start:]
            entry = find_lower_bound(preferences.columns, item, first, last)
            features[COUNT] = features[EVENT_FRACTION] = features[PREFERENCE] = features[
                RECENCY
            ] = 0
            features[ITEM_REPEAT_RATE] = item_repeat_rates[item]
            features[USER_REPEAT_RATE] = user_repeat_rate
            if entry < last and preferences.columns[entry] == item:
                features[COUNT] = approximate_log2p(counts[entry])
                features[EVENT_FRACTION] = approximate_log2p(100 * counts[entry] / event_count)
                features[PREFERENCE] = preferences.values[entry]
                features[RECENCY] = 1 / (1 + approximate_log2p(recency_ranks[entry]))
