"""What `blend` learns from time, repeats, attributes, event kinds and groups, on synthetic data."""

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest, User, Workers
from kithrec.models.blend.options import BlendOptions
from kithrec.models.blend.scorer import Ranker, Signals
from kithrec.models.blend.signal import FitContext, Queries
from kithrec.models.blend.signals import SIGNALS
from kithrec.models.blend.signals.collaborative import state as collaborative
from kithrec.models.blend.training.folds import Folds
from kithrec.models.blend.training.rankers import Outcome
from kithrec.models.user_batch import UserBatch
from kithrec.training import policy
from tests.helpers import (
    ANA,
    BEN,
    CLEO,
    DEV,
    fit_demo_model,
    fit_quickly,
    get_categories,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
)


def load_rows(rows, **tables):
    return kithrec.Dataset.load(pl.DataFrame(rows), **tables)


def test_rows_after_the_cutoff_do_not_change_fold_features():
    def compute_fold_features(ratings):
        data = kithrec.Dataset.load(**load_demo_tables() | {"ratings": ratings})
        fold = Folds(data, False, np.random.default_rng(0)).build_temporal_fold(
            2, 1000, np.zeros(data.item_slots, bool), False
        )
        signal_classes = [signal_class for signal_class in SIGNALS if signal_class.applies(data)]
        signals = Signals.fit_all(
            signal_classes, fold.data, BlendOptions(), FitContext(0, Workers())
        )
        queries = Queries.from_batch(UserBatch.from_users(fold.data, np.arange(40)))
        return signals.compute_features(queries, [], np.arange(data.item_slots)).features

    ratings = load_demo_tables()["ratings"].sort("time")
    cutoff = int(0.8 * ratings.height) + 1
    later_ratings = ratings[cutoff:].with_columns(rating=6 - pl.col("rating"))
    later_ratings = later_ratings.with_columns(pl.col("item").reverse().over("user"))
    changed_ratings = pl.concat([ratings[:cutoff], later_ratings])
    assert np.array_equal(compute_fold_features(ratings), compute_fold_features(changed_ratings))
    assert not np.array_equal(compute_fold_features(ratings), compute_fold_features(ratings[1:]))


def test_blend_beats_trending_on_a_temporal_split():
    result = kithrec.evaluate(load_demo_dataset(), seeds=[0])
    assert result.settings["protocol"] == "time"
    blend, trending, popular = (
        result.estimate(name).mean for name in ("blend", "trending", "popular")
    )
    assert blend > 1.3 * trending > 1.3 * popular
    assert blend > result.estimate("blend, no links").mean


def test_shuffled_timestamps_are_ignored(caplog):
    ratings = load_demo_tables()["ratings"]
    shuffled = fit_quickly(
        kithrec.Dataset.load(ratings.with_columns(pl.col("time").shuffle(0))), "blend"
    )
    assert "leaves them out" in caplog.text
    assert shuffled.recommend_users().equals(
        fit_quickly(kithrec.Dataset.load(ratings.drop("time")), "blend").recommend_users()
    )


def test_latest_interaction_predicts_the_next_item():
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 100, (600, 2))
    paths = (starts[:, :, None] + np.arange(4)).reshape(600, 8) % 100
    times = rng.integers(1000, size=(600, 1)) + 50 * np.arange(8)
    model = fit_quickly(
        load_rows({"user": np.arange(600).repeat(8), "item": paths.ravel(), "time": times.ravel()}),
        "blend",
    )
    top_items = [
        get_item_ids(model.recommend(Guest(likes=[99 - last, last]), 1))[0] for last in range(40)
    ]
    steps = np.array(top_items, int) - np.arange(40)
    assert np.isin(steps, [1, 2]).all()
    assert (steps == 1).mean() > 0.75
    start = next(item for item in range(99) if not np.isin([item, item + 1], paths[0]).any())
    recent = pl.DataFrame({"user": [0, "new"], "item": [start, 70]}, strict=False)
    lists = model.recommend_users([0, "new", 1], 1, recent=recent, explain=True)
    assert get_item_ids(lists) == [str(start + 1), "71", *get_item_ids(model.recommend(1, 1))]
    assert lists.select("known", "reason_item").row(1) == (True, "70")
    assert get_item_ids(model.recommend(User(0, likes=[start]), 1)) == [str(start + 1)]


def test_repeat_ranker_learns_which_items_are_revisited():
    rng = np.random.default_rng(0)
    cafes = rng.integers(20, size=(400, 1)).repeat(5, axis=1)
    sights = rng.integers(20, 200, (400, 5))
    visits = rng.permuted(np.hstack([cafes, sights]), axis=1)
    model = fit_quickly(
        load_rows({"user": np.arange(400).repeat(10), "item": visits.ravel()}), "blend"
    )
    assert model.model.state["outcomes"][Ranker.REPEAT] == Outcome.LEARNED
    top_items = model.recommend_users(range(400), 1, revisits=True)["item"].cast(int)
    assert (top_items.to_numpy() == cafes[:, 0]).mean() > 0.95


def test_new_item_is_recommended_to_users_who_like_its_series():
    rng = np.random.default_rng(0)
    names = ["".join(word) for word in rng.choice([*"abcdefghklmnop"], (80, 7))]
    user_series = np.array([rng.choice(80, 4, replace=False) for _ in range(400)])
    seen_items = (4 * user_series[:, :, None] + np.arange(4)).reshape(400, -1)
    rows = pl.DataFrame({"user": np.arange(400).repeat(16), "item": seen_items.ravel()}).sample(
        fraction=0.8, seed=0
    )
    titles = pl.DataFrame(
        {"item": range(320), "title": [f"{name} {part}" for name in names for part in range(1, 5)]}
    )
    model = fit_quickly(load_rows(rows, items=titles), "blend")
    model = model.update(items=pl.DataFrame({"item": ["sequel"], "title": f"{names[0]} 5"}))
    series_result = model.recommend(Guest(likes=[0, 1, 2]), 5, explain=True).filter(item="sequel")
    assert series_result["reason_kind"].item() == "content"
    unrelated_result = model.recommend(Guest(likes=[4, 5, 6]), 5, candidates=["sequel"])
    assert series_result["score"].item() > 5 * unrelated_result["score"].item()
    assert sorted(get_item_ids(model.similar("sequel", 4))) == ["0", "1", "2", "3"]


def test_event_kind_weights_are_learned_from_data():
    rng = np.random.default_rng(0)
    cluster_starts = rng.integers(10, size=(500, 1)) * 20
    cluster_items = cluster_starts + np.array(
        [rng.choice(20, 8, replace=False) for _ in cluster_starts]
    )
    rows = {
        "user": np.arange(500).repeat(12),
        "item": np.hstack([cluster_items, rng.integers(200, size=(500, 4))]).ravel(),
        "event": (["purchase"] * 5 + ["cart"] * 3 + ["view"] * 4) * 500,
    }
    weights = load_rows(rows).reading.weights
    assert weights["view"] < 0.15 < 0.75 < weights["cart"]


def test_group_ranker_learns_choices_that_differ_from_member_preferences():
    rng = np.random.default_rng(0)
    user_rows = {"user": np.arange(600).repeat(6), "item": rng.integers(100, size=3600)}
    groups = pl.DataFrame({"group": np.arange(200).repeat(3), "user": range(600)})
    group_items = 100 + 15 * (np.arange(200) % 6)[:, None] + rng.integers(15, size=(200, 6))
    history = pl.DataFrame(
        {"group": np.arange(200).repeat(6), "item": group_items.ravel()}
    ).unique()
    catalogue = pl.DataFrame({"item": range(190)})
    rows = pl.concat([pl.DataFrame(user_rows), pl.DataFrame({"user": [0], "item": [100]})])
    model = fit_quickly(
        load_rows(rows, groups=groups, group_history=history, items=catalogue), "blend"
    )
    assert model.model.state["outcomes"][Ranker.GROUP] != Outcome.INSUFFICIENT_DATA
    assert model.model.state["history_share"][0] >= 0.5
    lists = model.recommend_groups(n=3).select(pl.col("group", "item").cast(int))
    assert ((lists["item"] - 100) // 15 == lists["group"] % 6).mean() > 0.9


def test_update_reuses_large_ease_weights_until_retraining(monkeypatch):
    monkeypatch.setattr(collaborative, "MIN_HEAD_SIZE", 10)
    ratings = load_demo_tables()["ratings"].drop("time")
    model = fit_quickly(kithrec.Dataset.load(ratings[:3000]), "blend")
    updated_model = model.update(
        pl.concat([ratings[3000:3100], ratings[:1].with_columns(item=pl.lit("a new one"))])
    )

    def get_head_ids(recommender):
        return [
            recommender.data.items[item] for item in recommender.model.state["collaborative.head"]
        ]

    assert np.shares_memory(
        *(recommender.model.state["collaborative.ease"] for recommender in (model, updated_model))
    )
    assert get_head_ids(updated_model) == get_head_ids(model)
    assert (
        get_categories(updated_model.recommend(Guest(likes=["f161", "f165", "f170"]), 5)).count(
            "Horror"
        )
        >= 4
    )
    assert get_head_ids(updated_model.update(ratings[3100:])) != get_head_ids(model)


@pytest.mark.parametrize("item", ["f165", "a new one"])
def test_partial_update_refits_only_changed_users(monkeypatch, item):
    model, item_ids = fit_demo_model("blend"), ["f161", "f170", "f163", "f168", item]
    rows = pl.DataFrame({"user": "a newcomer", "item": item_ids, "rating": 5, "time": "2026-01-01"})
    fully_updated = model.update(rows)
    monkeypatch.setattr(policy, "MIN_PARTIAL_EVENT_COUNT", 0)
    updated_model = model.update(rows)
    vectors = [
        recommender.model.state["collaborative.node_vectors"]
        for recommender in (model, updated_model)
    ]
    existing_users = updated_model.data.users.get_indices(model.data.users.ids)
    assert np.array_equal(vectors[0][: len(existing_users)], vectors[1][existing_users])
    assert (
        get_categories(updated_model.recommend("a newcomer", 5, exclude=[item])).count("Horror")
        >= 3
    )
    assert (
        len({*get_item_ids(updated_model.recommend(ANA))} & {*get_item_ids(model.recommend(ANA))})
        >= 9
    )
    counts = [
        recommender.model.state["trend.counts"] for recommender in (updated_model, fully_updated)
    ]
    assert counts[0] == pytest.approx(counts[1], rel=0.01, abs=1e-3)
    for name in ("likes", "like_scales", "followers"):
        actual, expected = (
            recommender.model.state[f"collaborative.{name}"]
            for recommender in (updated_model, fully_updated)
        )
        assert all(map(np.array_equal, actual, expected, strict=False))
    # An item whose count grows quickly forces a full update, which gives it a vector.
    new_likes = pl.DataFrame({"user": [*model.data.users][:12], "item": "a hit", "rating": 5})
    refitted = updated_model.update(new_likes)
    assert refitted.model.state["collaborative.item_vectors"][
        refitted.data.items.get_index("a hit")
    ].any()


@pytest.mark.parametrize("name", ["blend", "als"])
def test_many_updates_stay_close_to_a_fresh_fit(name):
    ratings = load_demo_tables()["ratings"].drop("time").sample(fraction=1, shuffle=True, seed=0)
    held_out = ratings[:800].filter(pl.col("rating") >= 4).select("user", "item")
    train = ratings[800:]
    model = fit_quickly(kithrec.Dataset.load(train[:2000]), name)
    for batch in train[2000:].iter_slices(150):
        model = model.update(batch)
    updated, fresh = (
        kithrec.score_lists(recommender.recommend_users(), held_out)["ndcg@10"]
        for recommender in (model, fit_quickly(kithrec.Dataset.load(train), name))
    )
    assert updated > 0.95 * fresh


def test_listso_personalises_lists():
    lists = fit_demo_model("listso").recommend_users([ANA, DEV])
    assert get_categories(lists[:10]).count("Sci-Fi") >= 6
    assert get_categories(lists[10:]).count("Horror") >= 6


@pytest.mark.parametrize("name", ["blend", "listso", "bpmf"])
def test_enjoyment_scores_use_the_input_rating_scale(name):
    ratings = load_demo_tables()["ratings"].with_columns(pl.col("rating") * 20)
    held_out = ratings.gather_every(8)
    model = fit_quickly(
        kithrec.Dataset.load(ratings.join(held_out, on=["user", "item"], how="anti")), name
    )
    lists = model.recommend_users(
        candidates=held_out.select("user", "item"), n=100, rank_by="enjoyment"
    )
    joined = lists.join(held_out, on=["user", "item"])
    assert (joined["score"] - joined["rating"]).std() < 0.96 * held_out["rating"].std()
    assert abs((joined["score"] - joined["rating"]).mean()) < 4


def test_enjoyment_needs_a_model_that_predicts_ratings():
    with pytest.raises(kithrec.KithrecError, match="rank_by='interest'"):
        fit_demo_model("als").recommend(ANA, rank_by="enjoyment")


def test_pick_maximises_the_minimum_predicted_rating():
    model, members = fit_demo_model("blend"), [ANA, BEN, CLEO, DEV]
    picked = model.pick_list(members, explain=True)
    listed = model.pick_list(members, candidates=get_item_ids(model.recommend_group(members, 1)))
    assert picked.table.height == 3
    assert picked.member_ratings[:, 0].min() >= listed.member_ratings.min()
    assert picked.expected["rating"].is_between(1, 5).all()
    disliking_member = User(DEV, ratings={get_item_ids(picked.table)[0]: 1})
    assert get_item_ids(picked.table)[0] not in get_item_ids(
        model.pick([ANA, BEN, CLEO, disliking_member], exclude_seen="none")
    )


def test_earlier_picks_have_a_bounded_effect():
    model = fit_demo_model("blend")
    earlier = get_item_ids(model.recommend(ANA, 6))
    baseline_ratings = model.pick_list([ANA, DEV], exclude=earlier).member_ratings[:, 0]
    reweighted_ratings = model.pick_list([ANA, DEV], earlier=earlier).member_ratings[:, 0]
    assert reweighted_ratings[1] >= baseline_ratings[1]
    assert reweighted_ratings[0] > baseline_ratings[0] - 0.75


@pytest.mark.parametrize("name", ["als", "pfgr", "listso"])
def test_pick_list_supports_other_models(name):
    result = fit_demo_model(name).pick_list(
        [ANA, DEV], strategy="least-misery" if name == "als" else None
    )
    assert (result.table.height, result.member_ratings is None) == (3, name != "listso")
    assert result.expected.height == 6
