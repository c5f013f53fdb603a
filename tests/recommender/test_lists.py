"""Trending, friends' likes, link and audience lists, and pagination and re-ranking of all lists."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest, User
from kithrec.models.friends.graph import FEATURES, Graph, WalkWorkspace, generate_candidates
from tests.helpers import (
    ANA,
    BEN,
    DEV,
    fit_demo_model,
    fit_quickly,
    get_categories,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
    parse_dataset,
)

RERANK_OPTIONS = [{}, {"variety": 0.6}, {"max_per": {"year": 4}}, {"new_slots": 3, "variety": 0.2}]


@cache
def fit_large_model():
    """Fit on synthetic data that exceeds every initial depth, with item series and
    unrated items.
    """
    rng = np.random.default_rng(0)
    series = np.array([rng.zipf(1.3, 8) % 250 for _ in range(500)])
    seen_items = (4 * series[:, :, None] + np.arange(4)).ravel()
    rows = pl.DataFrame({"user": np.arange(500).repeat(32), "item": seen_items}).unique(
        maintain_order=True
    )
    rows = rows.sample(fraction=0.6, seed=0).with_columns(rating=1 + (pl.col("item") + 2) % 5)
    catalogue = pl.DataFrame({"item": range(1100), "year": 1900 + np.arange(1100) % 97})
    links = pl.DataFrame(rng.integers(500, size=(9000, 2)), ["user", "friend"])
    return fit_quickly(
        kithrec.Dataset.load(rows, items=catalogue, links=links, public_likes=True), "blend"
    )


LIST_REQUESTS = {
    "person": lambda model, **options: model.recommend(1, **options),
    "enjoyment": lambda model, **options: model.recommend(1, rank_by="enjoyment", **options),
    "friends": lambda model, **options: model.recommend(1, from_friends=True, **options),
    "group": lambda model, **options: model.recommend_group([1, 2, 3], explain=True, **options),
    "pick": lambda model, **options: model.pick([1, 2, 3], explain=True, **options),
    "similar": lambda model, **options: model.similar(6, user=1, **options),
    "trending": lambda model, **options: model.trending(**options),
    "people": lambda model, **options: model.people(1, **options),
    "audience": lambda model, **options: model.audience(40, **options),
}


@pytest.mark.parametrize(
    ("kind", "rerank_options"),
    [
        (kind, rerank_options)
        for kind in LIST_REQUESTS
        for rerank_options in RERANK_OPTIONS[: 1 if kind in ("people", "audience") else None]
    ],
    ids=str,
)
def test_concatenated_pages_equal_full_list(kind, rerank_options):
    full_list = LIST_REQUESTS[kind](fit_large_model(), n=200, **rerank_options).drop(
        "score", "reason", strict=False
    )
    pages = [
        LIST_REQUESTS[kind](fit_large_model(), n=20, offset=offset, **rerank_options)
        for offset in range(0, 200, 20)
    ]
    assert full_list.height > 40
    assert pl.concat(pages).select(full_list.columns).equals(full_list)
    assert not full_list.drop("rank").is_duplicated().any()


@pytest.mark.parametrize("kind", ["person", "group", "pick", "trending"])
def test_max_per_and_new_slots_are_respected(kind):
    listed = LIST_REQUESTS[kind](fit_large_model(), n=60, max_per={"year": 1})["item"].cast(int)
    assert (listed % 97).n_unique() == 60
    baseline, reranked = (
        get_item_ids(LIST_REQUESTS[kind](fit_large_model(), n=10, new_slots=count))
        for count in (0, 2)
    )
    counts = fit_large_model().data.item_counts[fit_large_model().data.items.get_indices(reranked)]
    assert ((counts == 0).tolist()[:5], reranked[0]) == (
        [False, True, False, True, False],
        baseline[0],
    )


def test_tied_new_items_differ_between_users():
    lists = fit_quickly(fit_large_model().data, "popular").recommend_users(
        range(50), 2, new_slots=1
    )
    assert lists.filter(rank=2)["item"].n_unique() > 15


@pytest.mark.parametrize("name", ["blend", "item-knn"])
def test_variety_increases_distinct_series_count(name):
    model = fit_large_model() if name == "blend" else fit_quickly(fit_large_model().data, name)
    baseline, varied = (
        model.recommend_users(range(60), variety=variety)
        .select("user", pl.col("item").cast(int) // 4)
        .n_unique()
        for variety in (0, 0.5)
    )
    assert varied > 1.1 * baseline


def test_variety_keeps_disliked_item_last():
    user = User(ANA, dislikes=["f200"])
    candidates = ["f101", "f102", "f103", "f200"]
    lists = fit_demo_model("blend").recommend(user, candidates=candidates, revisits=True, variety=1)
    assert get_item_ids(lists)[-1] == "f200"


def test_trending_uses_latest_rows_and_requires_three_users():
    old_rows = ", ".join(f"u{index} old 5 {index}" for index in range(30))
    recent_rows = (
        "a new 5 90, b new 5 91, c new 5 92, a lone 5 93, b bad 1 94, c bad 1 95, d bad 1 96"
    )
    model = fit_quickly(parse_dataset(f"{old_rows}, {recent_rows}"), "popular")
    assert sorted(get_item_ids(model.trending())) == ["new", "old"]
    assert get_item_ids(model.trending(user="a")) == ["old"]
    latest = load_demo_tables()["ratings"].tail(400).filter(pl.col("rating") >= 4)["item"]
    assert latest.mode()[0] in get_item_ids(fit_demo_model("als").trending(5))


def test_few_dated_likes_do_not_outweigh_undated_history():
    rows = [(str(n), "hit", None) for n in range(40)] + [(user, "rare", None) for user in "abc"]
    frame = pl.DataFrame([*rows, ("d", "rare", 1.7e9)], ["user", "item", "time"], orient="row")
    assert get_item_ids(fit_quickly(kithrec.Dataset.load(frame), "popular").trending()) == [
        "hit",
        "rare",
    ]


def test_from_friends_does_not_reveal_individual_likes(caplog):
    rows = "a x 5, b x 5, c x 4, d y 5, e y 5, f y 1, me z 3"
    links = ", ".join(f"me {friend}" for friend in "abcdef") + ", few a, few b, few c"
    private, public = (
        fit_quickly(parse_dataset(rows, links, public_likes=is_public), "popular")
        for is_public in (False, True)
    )
    assert get_item_ids(private.recommend("me", from_friends=True)) == ["x"]
    assert get_item_ids(private.recommend("few", from_friends=True)) == []
    assert "`public_likes=True` lifts that" in caplog.text
    assert "they follow nobody" in public.person_list("a", from_friends=True).notes[0]
    reasons = public.recommend("me", from_friends=True, explain=True)["reason"].to_list()
    assert reasons == ["a, b and c liked it", "d and e liked it"]


def test_similar_excludes_seen_items():
    seen_items = set(load_demo_tables()["ratings"].filter(user=DEV)["item"])
    baseline = get_item_ids(fit_demo_model("blend").similar("f161", 40))
    assert seen_items & set(baseline[:10])
    assert (
        get_item_ids(fit_demo_model("blend").similar("f161", user=DEV))
        == [item for item in baseline if item not in seen_items][:10]
    )


def test_people_lists_unfollowed_users_of_same_community():
    model, links = fit_demo_model("popular"), load_demo_tables()["links"]
    lists = model.people_for(n=5)
    assert lists.columns == ["user", "friend", "rank", "score"]
    assert lists.join(links, on=["user", "friend"]).is_empty()
    assert (lists["user"] != lists["friend"]).all()
    surnames = [name.split()[1] for name in load_demo_dataset().users if name.startswith("Ana ")]
    communities = lists.select(
        pl.col("user", "friend")
        .str.split(" ")
        .list.last()
        .replace_strict({name: index // 2 for index, name in enumerate(surnames)})
    )
    assert (communities["user"] == communities["friend"]).mean() > 0.7
    assert lists.filter(user=BEN).equals(model.people(BEN, 5))
    assert model.people(Guest(friends=[ANA]), 5).height == 5


def test_graph_features_equal_dense_formulas():
    data, all_users = load_demo_dataset(), np.arange(load_demo_dataset().user_count)
    query_users = np.array([data.users.get_index(ANA)])
    candidate_users, features = generate_candidates(
        Graph.from_links(data, data.links, 0),
        query_users,
        data.links.take(query_users),
        data.tastes.take(query_users),
        240,
        WalkWorkspace.allocate(240),
    )
    features = dict(zip(FEATURES, features[candidate_users >= 0].T, strict=True))
    candidate_users, links = (
        candidate_users[candidate_users >= 0],
        data.links.to_dense(all_users) > 0,
    )
    assert set(candidate_users) == set(all_users) - {
        *query_users,
        *data.links.get_row_columns(query_users[0]),
    }
    followed = links[query_users[0]] * 1.0
    degrees = links.sum(axis=1)
    preferences = data.tastes.to_dense(np.arange(data.item_slots))
    weighted = preferences / np.log2(2 + data.item_counts) ** 2
    allocation = (followed / (1 + degrees)) @ links
    expected = {
        "common contacts": followed @ links,
        "Adamic-Adar": (followed / np.log(2 + degrees)) @ links,
        "resource allocation": allocation,
        "followed by the followed": (followed / np.sqrt(1 + degrees)) @ links,
        "follows the followed": (followed / np.sqrt(1 + degrees)) @ links,
        "followed by followers": (followed / np.sqrt(1 + degrees)) @ links,
        "three steps": (allocation * (all_users != query_users) / (1 + degrees)) @ links,
        "cosine of histories": weighted
        @ (preferences[query_users[0]] > 0)
        / np.sqrt(weighted.sum(axis=1) + 0.1),
    }
    for name, sums in expected.items():
        assert features[f"relative {name}"] ** 2 == pytest.approx(
            sums[candidate_users] / sums[candidate_users].max(), abs=1e-4
        )


def test_audience_likes_the_genre_and_has_not_seen_the_item():
    ratings, model = load_demo_tables()["ratings"], fit_demo_model("blend")
    listed = model.audience("f161")["user"]
    assert ratings.filter(pl.col("user").is_in(listed.implode()), item="f161").is_empty()
    assert (
        get_categories(ratings.filter(pl.col("user").is_in(listed.implode()))).count("Horror") > 50
    )


def test_audience_of_friends_does_not_reveal_seen_items():
    friends = load_demo_tables()["links"].filter(user=ANA)["friend"]
    item = load_demo_tables()["ratings"].filter(user=BEN)["item"][0]
    listed = fit_demo_model("blend").audience(item, 50, friends_of=ANA)
    assert sorted(listed["user"]) == sorted(friends)
    assert listed["score"].to_list() == pytest.approx(1 / listed["rank"])
    public = fit_demo_model("popular").update(public_likes=True)
    assert BEN not in public.audience(item, 50, friends_of=ANA)["user"]
