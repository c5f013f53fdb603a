"""Reasons are true and supported by at least three users."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest
from kithrec.models.support import count_pair_support
from kithrec.models.user_batch import UserBatch
from tests.helpers import (
    ANA,
    fit_demo_model,
    fit_quickly,
    load_demo_dataset,
    load_demo_tables,
    parse_dataset,
)


def count_support_slowly(data, user, source, target, max_steps):
    count = 0
    for other_user, profile in enumerate(UserBatch.from_users(data, np.arange(data.user_count))):
        times = profile.interaction_columns.times
        like_times = dict(
            zip(
                profile.items[profile.interaction_columns.liked],
                times[profile.interaction_columns.liked],
                strict=True,
            )
        )
        if other_user != user and source in like_times and target in like_times:
            steps = (
                np.count_nonzero((times > like_times[source]) & (times < like_times[target])) + 1
            )
            count += not max_steps or (
                like_times[source] < like_times[target] and steps <= max_steps
            )
    return count


@cache
def load_sparse_dataset():
    ratings = load_demo_tables()["ratings"].sample(fraction=0.4, seed=0)
    return kithrec.Dataset.load(ratings, items=load_demo_tables()["items"])


@pytest.mark.parametrize("max_steps", [0, 1, 10])
def test_count_pair_support_matches_a_slow_count(max_steps):
    data, user = load_demo_dataset(), load_demo_dataset().users.get_index(ANA)
    profile = UserBatch.from_users(data, np.array([user]))[0]
    sources, targets = profile.items[:-1], profile.items[1:]
    expected = [
        count_support_slowly(data, user, *pair, max_steps)
        for pair in zip(sources, targets, strict=True)
    ]
    assert max(expected) > 0
    for limit in (3, 1000):
        counts = count_pair_support(
            data, data.item_users, profile, (sources, targets), limit, max_steps
        )
        assert counts.tolist() == np.minimum(expected, limit).tolist()


@pytest.mark.parametrize("name", ["blend", "als", "ease", "item-knn"])
def test_item_reasons_are_supported_by_three_other_users(name):
    data = load_sparse_dataset()
    table = fit_quickly(data, name).recommend_users(data.users.visible_ids[::8], 5, explain=True)
    table = table.filter(pl.col("reason_kind").is_in(["similar", "next"]))
    assert table.height > 10
    for row in table.to_dicts():
        pair = data.items.get_indices([row["reason_item"], row["item"]])
        max_steps = 10 * (row["reason_kind"] == "next")
        assert count_support_slowly(data, data.users.get_index(row["user"]), *pair, max_steps) >= 3


@pytest.mark.parametrize(("user_count", "has_reason"), [(2, False), (3, True)])
def test_often_follows_requires_three_users(user_count, has_reason):
    rows = [f"u{user} a 5 {2 * user}, u{user} b 5 {2 * user + 1}" for user in range(user_count)]
    model = fit_quickly(
        parse_dataset(", ".join([*rows, "v b 5 20, v a 5 21, w c 1 22, me a 5 23"])), "blend"
    )
    data, sequence = model.data, model.model._scorer.signals.instances[-1]
    profile = UserBatch.from_users(data, data.users.get_indices(["me"]))[0]
    [reason] = sequence.explain("next", profile, data.items.get_indices(["b"]))
    assert reason == ("often follows a, which you rated highly" if has_reason else None)


@pytest.mark.parametrize("name", ["blend", "bias"])
def test_a_list_by_enjoyment_is_explained_by_its_predictions(name):
    table = fit_demo_model(name).recommend(ANA, 150, rank_by="enjoyment", explain=True)
    assert set(table["reason_kind"]) == {"enjoyment", "other"}
    liked_from = load_demo_dataset().scale.restore_ratings(load_demo_dataset().scale.liked_from)
    assert table.filter(reason_kind="enjoyment")["score"].min() >= liked_from - 1e-3


@pytest.mark.parametrize("name", ["blend", "popular"])
def test_hidden_item_gets_the_disliked_reason(name):
    recent = pl.DataFrame({"user": "me", "item": ["f101", "f102"], "kind": ["hide", "like"]})
    options = {"revisits": True, "explain": True, "candidates": ["f101", "f102"]}
    liked, hidden_reason = fit_demo_model(name).recommend("me", recent=recent, **options)["reason"]
    assert hidden_reason == "listed last, because you disliked or hid it"
    assert (liked == "you have had it before") == (name == "blend")


def test_trending_now_requires_three_recent_likers():
    old_rows = ", ".join(f"u{user} old 5 {user}" for user in range(45))
    recent_rows = "a new 5 90, b new 5 91, c new 5 92, a old 5 93, b bad 1 94"
    data = parse_dataset(f"{old_rows}, {recent_rows}")
    for rows, expected in ((data, "trending now"), (data.drop_times(), "3 people liked it")):
        table = fit_quickly(rows, "trending").recommend(Guest(), 2, explain=True)
        reasons = dict(table.select("item", "reason").rows())
        assert reasons["new"] == expected
        assert reasons["old"] != "trending now"
