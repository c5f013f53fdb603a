"""User-independent item features: counts, mean feedback and statistics of the item's users."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from kithrec.compute.csr import sum_by_label
from kithrec.compute.kernel import Array
from kithrec.models import reasons
from kithrec.models.blend.partial_update import PartialUpdate
from kithrec.models.blend.signal import Feature, FeatureColumns, FitContext, Queries, Signal
from kithrec.models.blend.signals.item_features import copy_item_features
from kithrec.models.layout import Floats, Layout, State
from kithrec.models.user_batch import UserProfile

#: A mean over an item's rows is shrunk by this many pseudo-rows at the global mean.
PRIOR_ROWS = 3
#: Added before the logarithm, so that it is finite for an item without rows.
COUNT_EPSILON, FRACTION_EPSILON = 0.5, 0.02


class Popularity(Signal):
    name = "popularity"
    features = (
        Feature("log likes", 0.2, "popular"),
        Feature("log rows", 0, "popular"),
        Feature("share of likes", 0, "popular"),
        Feature("mean rating", 0, "popular"),
        Feature("fans' activity", 0, "popular"),
        Feature("fans' links", 0, "popular"),
        # Each like is weighted by the inverse length of its user's history.
        Feature("log devotion", 0, "popular"),
        Feature("log group choices", 0, "popular"),
    )

    def layout(self) -> Layout:
        return {"table": Floats((self.data.item_slots, len(self.features)))}

    def fit(self, fitting: FitContext) -> State:
        data, rows = self.data, self.data.history.rows

        def compute_item_means(values: Array) -> Array:
            sums = sum_by_label(rows.columns, values, data.item_slots)
            global_mean = sums.sum() / max(1, len(values))
            means: Array = (sums - global_mean * data.item_counts) / (data.item_counts + PRIOR_ROWS)
            return means

        def repeat_per_row(user_values: Array) -> Array:
            return user_values.astype(np.float32).repeat(rows.lengths)

        degrees = data.links.lengths + np.bincount(data.links.columns, minlength=data.user_count)
        history_fractions = data.liked * repeat_per_row(1 / np.maximum(rows.lengths, 1))
        features = [
            *self._compute_log_counts(),
            compute_item_means(data.liked),
            compute_item_means(np.nan_to_num(data.history.normalised, nan=1)),
            compute_item_means(repeat_per_row(np.log1p(rows.lengths))),
            compute_item_means(repeat_per_row(np.log1p(degrees))),
            np.log(
                sum_by_label(rows.columns, history_fractions, data.item_slots) + FRACTION_EPSILON
            ),
            np.log1p(np.bincount(data.group_history.rows.columns, minlength=data.item_slots)),
        ]
        return {"table": np.column_stack(features)}

    def update_partially(self, previous: Self, update: PartialUpdate, fitting: FitContext) -> State:
        table = update.remap_item_rows(previous.state["table"])
        return {"table": np.column_stack([*self._compute_log_counts(), table[:, 2:]])}

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        copy_item_features(self.state["table"], items, out.table, out.start)

    def explain(
        self, kind: reasons.Kind, profile: UserProfile, items: Array
    ) -> Sequence[reasons.Reason | None]:
        return [reasons.explain_by_popularity(self.data, item) for item in items]

    @cached_property
    def fitted_counts(self) -> tuple[Array, Array]:
        """Each item's like count and row count in the fitted data, which excludes bursts."""
        like_counts, row_counts = np.rint(
            np.exp(self.state["table"][:, :2].T.copy()) - COUNT_EPSILON
        )
        return like_counts, row_counts

    def _compute_log_counts(self) -> list[Array]:
        return [
            np.log(counts + COUNT_EPSILON)
            for counts in (self.data.like_counts, self.data.item_counts)
        ]
