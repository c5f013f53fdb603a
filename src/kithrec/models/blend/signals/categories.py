"""Features for the fraction of a user's history that is in an item's categories."""

from collections.abc import Sequence

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array, approximate_log2p, fill_zeros, kernel
from kithrec.data.dataset import Dataset
from kithrec.models import reasons
from kithrec.models.blend.signal import Feature, FeatureColumns, FitContext, Queries, Signal
from kithrec.models.layout import Floats, Layout, Sparse, State
from kithrec.models.user_batch import UserProfile

#: These scale typical values to about 1, where log(1 + x) becomes nonlinear.
SHARE_SCALE, LIFT_SCALE = 15, 2


class Categories(Signal):
    name = "categories"
    features = (
        Feature("category share", 0.2, "category"),
        # The user's fraction divided by the fraction over all users.
        Feature("category lift", 0, "category"),
    )

    @classmethod
    def applies(cls, data: Dataset) -> bool:
        return len(data.catalogue.category_names) > 1

    def layout(self) -> Layout:
        count = len(self.data.catalogue.category_names)
        return {"categories": Sparse(self.data.item_slots, count), "shares": Floats((count,))}

    def fit(self, fitting: FitContext) -> State:
        catalogue = self.data.catalogue
        categories, count = catalogue.categories, len(catalogue.category_names)
        row_counts = np.bincount(
            categories.columns, self.data.item_counts[categories.row_indices] + 1, count
        )
        return {"categories": categories, "shares": row_counts / max(1, row_counts.sum())}

    def describe(self, queries: Queries, items: Array, out: FeatureColumns) -> None:
        global_fractions = self.state["shares"]
        user_sums = np.empty(len(self.state["shares"]), np.float32)
        _write_features(
            self.state["categories"],
            global_fractions,
            queries.user_batch.tastes,
            items,
            user_sums,
            out.table,
            out.start,
        )

    def explain(
        self, kind: reasons.Kind, profile: UserProfile, items: Array
    ) -> Sequence[reasons.Reason | None]:
        return reasons.explain_by_category(self.data, profile, items)


@kernel
def _write_features(
    categories: Csr,
    global_fractions: Array,
    preferences: Csr,
    items: Array,
    user_sums: Array,
    out: Array,
    start: int,
) -> None:
    starts, columns = categories.starts, categories.columns
    for query_index in range(len(items)):
        fill_zeros(user_sums)
        preference_sum = np.float32(1)
        for entry in range(preferences.starts[query_index], preferences.starts[query_index + 1]):
            item = preferences.columns[entry]
            preference_sum += preferences.values[entry]
            for category in columns[starts[item] : starts[item + 1]]:
                user_sums[category] += preferences.values[entry]
        for index in range(items.shape[1]):
            item, fraction, lift = items[query_index, index], np.float32(0), np.float32(0)
            item_categories = columns[starts[item] : starts[item + 1]] if item >= 0 else columns[:0]
            for category in item_categories:
                category_fraction = user_sums[category] / (
                    preference_sum * np.float32(len(item_categories))
                )
                fraction += category_fraction
                lift += category_fraction / (global_fractions[category] + np.float32(1e-6))
            out[query_index, index, start] = approximate_log2p(SHARE_SCALE * fraction)
            out[query_index, index, start + 1] = approximate_log2p(LIFT_SCALE * lift)
