"""Bursts from accounts without other history do not affect the non-personalised lists."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest
from kithrec.data.analysis.bursts import drop_bursts, find_live_bursts
from tests.helpers import (
    fit_quickly,
    get_categories,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
)


def get_obscure_item():
    return load_demo_dataset().items[int(load_demo_dataset().like_counts[:-1].argmin())]


def load_with_likes(users, item):
    """The demo data, followed by a top rating of `item` from each of `users`."""
    ratings = load_demo_tables()["ratings"].with_columns(pl.col("time").str.to_datetime())
    times = ratings["time"].max() + pl.duration(seconds=pl.int_range(1, len(users) + 1))
    likes = pl.DataFrame({"user": users}).with_columns(item=pl.lit(item), rating=5, time=times)
    rows = pl.concat([ratings, likes], how="diagonal_relaxed")
    return kithrec.Dataset.load(rows, items=load_demo_tables()["items"])


@cache
def load_with_burst(account_count):
    return load_with_likes([f"new{index}" for index in range(account_count)], get_obscure_item())


def load_pairs(users, item_ids):
    return kithrec.Dataset.load(pl.DataFrame({"user": users, "item": item_ids}))


@pytest.mark.parametrize("name", ["blend", "popular", "trending", "bias", "als", "item-knn"])
def test_a_burst_does_not_reach_a_guest(name):
    model = fit_quickly(load_with_burst(300), name)
    assert get_obscure_item() not in get_item_ids(model.recommend(Guest()))
    assert get_obscure_item() not in get_item_ids(model.trending(5))


@pytest.mark.parametrize("account_count", [10, 30, 20_000])
def test_only_the_excess_of_a_burst_is_dropped(account_count):
    data = load_with_burst(account_count)
    dropped_counts = data.like_counts - drop_bursts(data).like_counts
    assert dropped_counts.sum() == dropped_counts[data.items.get_index(get_obscure_item())]
    assert dropped_counts.sum() == account_count - 1


def test_one_account_repeating_itself_is_a_burst():
    model = fit_quickly(load_with_likes(["new"] * 300, get_obscure_item()), "trending")
    assert get_obscure_item() not in get_item_ids(model.trending(5))


def test_a_burst_that_arrives_in_an_update_is_dropped():
    likes = pl.DataFrame({"user": range(100), "item": "f161", "rating": 5, "time": "2026-01-01"})
    model = fit_quickly(load_demo_dataset(), "blend").update(likes)
    assert "f161" not in get_item_ids(model.recommend(Guest(), 3))
    # The dropped row still shapes its own user's list.
    assert get_categories(model.recommend(99)).count("Horror") >= 5


def test_a_breakout_among_established_users_rises():
    users = [*load_demo_dataset().users.visible_ids[:40], "new0", "new1", "new2"]
    model = fit_quickly(load_with_likes(users, "breakout"), "trending")
    assert (
        get_item_ids(model.trending(1)) == get_item_ids(model.recommend(Guest(), 1)) == ["breakout"]
    )


def test_a_hit_keeps_a_small_surplus_of_light_accounts():
    users = np.append(np.arange(500).repeat(5), np.arange(500, 550))
    data = load_pairs(users, np.append(np.tile(np.arange(5), 500), np.zeros(50, int)))
    assert drop_bursts(data) is data


def test_a_new_app_counts_every_event():
    data = load_pairs(range(40), ["hit"] * 30 + ["other"] * 10)
    assert drop_bursts(data) is data
    assert not find_live_bursts(data, np.zeros(50, np.int32), np.ones(50)).any()


@pytest.mark.parametrize("second_row_share", [0, 0.05, 0.5])
def test_short_histories_keep_their_popularity_order(second_row_share):
    rng = np.random.default_rng(0)
    users = np.append(np.arange(20_000), np.arange(int(20_000 * second_row_share)))
    weights = 1 / np.arange(1, 301)
    data = load_pairs(users, rng.choice(300, len(users), p=weights / weights.sum()))
    assert len(drop_bursts(data).events) > 0.995 * len(data.events)
    assert get_item_ids(fit_quickly(data, "popular").recommend(Guest(), 5)) == [
        "0",
        "1",
        "2",
        "3",
        "4",
    ]


def test_a_burst_is_found_among_histories_of_one_or_two_rows():
    users = np.concatenate([np.arange(4000), np.arange(2000), np.arange(4000, 4300)])
    item_ids = np.append(np.random.default_rng(0).integers(100, size=6000), np.full(300, 100))
    assert "100" not in get_item_ids(
        fit_quickly(load_pairs(users, item_ids), "popular").recommend(Guest())
    )


def test_live_bursts_keep_their_first_event_and_all_established_events():
    history_sizes = np.array([1] * 30 + [20] * 30)
    is_excess = find_live_bursts(load_demo_dataset(), np.repeat([7, 8], 30), history_sizes)
    assert np.flatnonzero(is_excess).tolist() == list(range(1, 30))
