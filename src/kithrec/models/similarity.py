"""Model-independent item similarity, from co-occurrence and categories."""

from collections.abc import Callable

import numpy as np

from kithrec.algorithms.item_knn import ItemCosines
from kithrec.compute.kernel import Array
from kithrec.data.dataset import Dataset
from kithrec.models.reasons import MIN_SUPPORT

MAX_SAMPLED_USERS = 5000
#: Added to each like count, so that rare items with few common users get a low cosine.
SHRINKAGE = 5
#: Added to the listed item's like count in `score_similar_items`.
LISTED_ITEM_SHRINKAGE = 50
#: Small enough that categories only order the items whose co-occurrence lacks support.
FALLBACK_WEIGHT = 1e-4


def score_similar_items(data: Dataset, item: int) -> Array:
    """Return the shrunk cosine between the users who like `item` and those of each item."""
    like_counts = data.like_counts
    norms = np.sqrt(max(1, like_counts[item]) * (like_counts + LISTED_ITEM_SHRINKAGE))
    fallback_scores = compute_fallback_scores(data, compute_category_overlaps(data, item))
    scores: Array = compute_cooccurrences(data, item) / norms + fallback_scores
    return scores


def compute_cooccurrences(data: Dataset, item: int) -> Array:
    """Return for each other item the sum of its preference weights among users who like `item`.

    The sum is 0 if fewer than `MIN_SUPPORT` users contribute, since it would reveal their likes.
    """
    item_users = _find_item_users(data, item)
    sample = item_users[:: 1 + len(item_users) // MAX_SAMPLED_USERS]
    preferences = data.tastes.take(sample)
    items = preferences.columns[preferences.values > 0]
    values = preferences.values[preferences.values > 0]
    sums = np.bincount(items, values, data.item_slots) * (len(item_users) / max(1, len(sample)))
    sums[np.bincount(items, minlength=data.item_slots) < MIN_SUPPORT] = sums[item] = 0
    return sums


def _find_item_users(data: Dataset, item: int) -> Array:
    """Return the indices of the users who like `item`.

    One scan of the history is faster than building `data.fans`, which is used only if cached.
    """
    if "item_users" in vars(data):
        return data.item_users.get_row_columns(item)
    rows = data.history.rows
    entries = np.flatnonzero(rows.columns == item)
    return np.searchsorted(rows.starts, entries[data.liked[entries]], side="right") - 1


def build_cosine_lookup(data: Dataset, items: Array) -> Callable[[int], Array]:
    """Return a function that maps an index into `items` to that item's cosine with each of them."""
    item_users = data.item_users.take(items)
    scales = ItemCosines.compute_scales(item_users.lengths, SHRINKAGE)
    matrix = item_users.replace_values(scales.repeat(item_users.lengths)).to_scipy(data.user_count)
    user_items = matrix.T.tocsr()
    return lambda index: user_items[item_users.get_row_columns(index)].sum(axis=0) * scales[index]


def compute_category_overlaps(data: Dataset, item: int) -> Array:
    """Return the Jaccard index between the categories of `item` and those of each item."""
    categories = data.catalogue.categories
    query_categories = categories.get_row_columns(item)
    shared_counts = categories.sum_rows(np.isin(categories.columns, query_categories))
    union_sizes = categories.lengths + len(query_categories) - shared_counts
    overlaps: Array = shared_counts / np.maximum(1, union_sizes)
    return overlaps


def compute_fallback_scores(data: Dataset, category_overlaps: Array) -> Array:
    """Return small scores that order items by category overlap, and then by popularity."""
    like_counts = data.like_counts * (data.like_counts >= MIN_SUPPORT)
    scores: Array = FALLBACK_WEIGHT * category_overlaps * (like_counts + 1) / (like_counts + 10)
    return scores
