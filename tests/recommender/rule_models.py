"""Synthetic models and one request of each kind, for the tests of rules and feeds."""

from functools import cache

import numpy as np
import polars as pl

import kithrec
from tests.helpers import fit_quickly

ITEM_COUNT = 450
MEMBERS = ["1", "2", "3"]
REQUESTS = {
    "person": lambda model, **options: model.person_list("1", **options),
    "revisits": lambda model, **options: model.person_list("1", revisits=True, **options),
    "enjoyment": lambda model, **options: model.person_list("1", rank_by="enjoyment", **options),
    "friends": lambda model, **options: model.person_list("1", from_friends=True, **options),
    "group": lambda model, **options: model.group_list(MEMBERS, strategy="fair", **options),
    "pick": lambda model, **options: model.pick_list(MEMBERS, **options),
    "similar": lambda model, **options: model.similar_list("6", user="1", **options),
    "trending": lambda model, **options: model.trending_list(user="1", **options),
}


@cache
def load_dataset():
    """Return data that exceeds every initial depth. `shelf` and `year` follow from an item's id."""
    rng = np.random.default_rng(0)
    items = (ITEM_COUNT - 20) * rng.random(6000) ** 2
    rows = pl.DataFrame({"user": np.arange(200).repeat(30), "item": items.astype(int)})
    rows = rows.unique(maintain_order=True).with_columns(
        rating=1 + (pl.col("item") + pl.col("user") // 50) % 5
    )
    ids = np.arange(ITEM_COUNT)
    catalogue = pl.DataFrame({"item": ids, "shelf": ids % 7, "year": 1900 + ids % 97})
    links = pl.DataFrame(rng.integers(200, size=(3000, 2)), ["user", "friend"])
    return kithrec.Dataset.load(rows, items=catalogue, links=links, public_likes=True)


@cache
def fit_model(name="blend"):
    return fit_quickly(load_dataset(), name)


def list_seen_ids(*user_ids):
    data = load_dataset()
    rows = data.history.rows.take(data.users.get_indices(user_ids))
    return {data.items[item] for item in rows.columns}
