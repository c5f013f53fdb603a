"""Ranking of items without interactions relative to known items."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest
from kithrec.models.blend.scorer import Ranker
from kithrec.models.blend.training.rankers import Outcome, estimate_new_item_factor
from tests.helpers import fit_quickly, get_item_ids, load_demo_tables


@cache
def fit_with_unrated_items():
    """Fit `blend` to the demo data without timestamps, plus two unrated copies of each item."""
    catalogue = load_demo_tables()["items"]
    copies = [catalogue.with_columns(item=f"copy{index}-" + pl.col("item")) for index in range(2)]
    data = kithrec.Dataset.load(
        load_demo_tables()["ratings"].drop("time"),
        items=pl.concat([catalogue, *copies]),
        links=load_demo_tables()["links"],
    )
    model = fit_quickly(data, "blend")
    assert model.model.state["outcomes"][Ranker.NEW_ITEM] == Outcome.LEARNED
    return model


def test_cold_start_guest_gets_the_popularity_ranking():
    model = fit_with_unrated_items()
    like_counts = model.data.like_counts
    listed = model.data.items.get_indices(model.recommend(Guest(), 50)["item"])
    assert like_counts[listed].tolist() == np.sort(like_counts)[::-1][:50].tolist()


def test_unrated_items_do_not_displace_known_items():
    model = fit_with_unrated_items()
    assert model.recommend_users()["item"].str.starts_with("copy").mean() < 0.02
    newcomer = Guest(friends=model.data.users.visible_ids[:3])
    assert not model.recommend(newcomer)["item"].str.starts_with("copy").any()


def test_new_slots_give_a_cold_start_guest_unrated_items():
    table = fit_with_unrated_items().recommend(Guest(), new_slots=2)
    assert sum(item.startswith("copy") for item in get_item_ids(table)) == 2


@pytest.mark.parametrize(("new_count", "expected"), [(0, 1), (1, 1), (990, 10 / 1000 * 1000 / 99)])
def test_the_factor_falls_as_unrated_items_outnumber_first_likes(new_count, expected):
    # Of 999 likes, 9 are their item's only row. There are 100 known items.
    rows = pl.DataFrame(
        {"user": range(999), "item": [*range(9), *(9 + np.arange(990) % 91).tolist()]}
    )
    catalogue = pl.DataFrame({"item": range(100 + new_count), "title": "film"})
    factor = estimate_new_item_factor(kithrec.Dataset.load(rows, items=catalogue))
    assert factor == pytest.approx(expected)


def test_unrated_items_do_not_fill_lists_when_their_ranker_is_untrained():
    ratings = load_demo_tables()["ratings"].drop("time")
    ratings = ratings.filter(pl.col("user").is_in(ratings["user"].unique().sort()[:10].implode()))
    model = fit_quickly(kithrec.Dataset.load(ratings, items=load_demo_tables()["items"]), "blend")
    assert model.model.state["outcomes"][Ranker.NEW_ITEM] == Outcome.INSUFFICIENT_DATA
    listed = model.data.items.get_indices(model.recommend_users()["item"])
    assert (model.data.item_counts[listed] == 0).mean() < 0.3
