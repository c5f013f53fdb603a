"""Cursors and pages, in Python and over HTTP."""

import random

import polars as pl
import pytest

from kithrec import KithrecError, User
from kithrec.recommender.cursor import MAX_CURSOR_ENTRIES, MAX_CURSOR_LENGTH, Cursor
from kithrec.replies.pages import PageReply
from tests.helpers import ANA, BEN, fit_demo_model
from tests.recommender.rule_models import ITEM_COUNT, MEMBERS, REQUESTS, fit_model, list_seen_ids
from tests.server.test_api import create_client

RULES = [
    {"boost": {"shelf": 1}, "factor": 3},
    {"pin": "440", "rank": 2},
    {"pin": "441", "rank": 23},
]
USER_REQUESTS = {
    "people": lambda model, **options: model.people_list("1", **options),
    "audience": lambda model, **options: model.audience_list("40", **options),
}


@pytest.fixture(scope="module")
def client(demo_directory):
    with create_client(demo_directory) as client:
        yield client


@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, {}) for kind in ("person", "group", *USER_REQUESTS)]
    + [(kind, {"rules": RULES}) for kind in REQUESTS]
    + [("person", {"rules": RULES, "max_per": {"year": 1}, "variety": 0.3})],
)
def test_pages_of_unchanged_feed_equal_whole_list(kind, options):
    request, model, rng = (REQUESTS | USER_REQUESTS)[kind], fit_model(), random.Random(kind)
    page = request(model, n=5, offset=3, **options)
    tables = [page.table]
    for _ in range(4):
        page = request(model, n=rng.randint(5, 20), cursor=page.next_cursor, **options)
        tables.append(page.table)
    feed = pl.concat(tables).drop("score")
    assert feed.equals(request(model, n=feed.height, offset=3, **options).table.drop("score"))


def test_feed_has_no_repeat_or_gap_when_user_and_model_change():
    # The added item changes the index of every other.
    updated = fit_model("popular").update(items=pl.DataFrame({"item": ["!"], "shelf": [1]}))
    models, listed, cursor = [updated, fit_model(), fit_model("als"), updated], [], ""
    while cursor is not None:
        model = models[min(len(listed) // 60, 3)]
        page = model.person_list(User("1", likes=listed[::9]), 30, cursor=cursor, rules=RULES)
        listed, cursor = listed + page.ids, page.next_cursor
    assert sorted(listed) == sorted({"!", *map(str, range(ITEM_COUNT))} - list_seen_ids("1"))
    assert (listed[1], listed[22]) == ("440", "441")


def test_cursor_has_bounded_size():
    full = Cursor().add_ids(map(str, range(-MAX_CURSOR_ENTRIES, 0)), MAX_CURSOR_ENTRIES)
    assert len(full.encode_text()) <= MAX_CURSOR_LENGTH
    assert Cursor.decode_text(full.encode_text()) == full
    page = fit_model("popular").person_list("1", cursor=full.encode_text())
    assert (len(page.ids), page.next_cursor) == (10, None)
    assert page.notes == ["The feed ends here: a cursor holds 2,000 entries."]


def test_invalid_cursor_is_refused():
    model = fit_model("popular")
    cursor = model.person_list("1").next_cursor
    changed = cursor[:9] + ("A" if cursor[9] != "A" else "B") + cursor[10:]
    for text in (cursor[:-8], changed, f"{cursor} ", "é", "abc", "A" * 20_000, 7):
        with pytest.raises(KithrecError, match="`cursor` is invalid"):
            model.recommend("1", cursor=text)
    with pytest.raises(KithrecError, match="`offset` must be 0"):
        model.recommend("1", cursor=cursor, offset=10)
    with pytest.raises(KithrecError, match="In a batch"):
        model.recommend_users(["1"], cursor=cursor)


def test_page_equals_lists_that_exclude_earlier_shelves():
    model = fit_model()
    shelves = [
        {"n": 20},
        {"list": "trending", "n": 20, "exclude": ["5"]},
        {"list": "similar", "item": "6", "rules": RULES},
        {"list": "group", "members": MEMBERS, "rules": RULES},
        {"list": "pick", "members": MEMBERS},
    ]
    results, page_ids = model.page(shelves, user="1"), []
    methods = ["person_list", "trending_list", "similar_list", "group_list", "pick_list"]
    for shelf, result, method in zip(shelves, results, methods, strict=True):
        arguments = {key: value for key, value in shelf.items() if key != "list"}
        arguments |= {} if "members" in shelf else {"user": "1"}
        arguments["exclude"] = page_ids + shelf.get("exclude", [])
        assert result.ids == getattr(model, method)(**arguments).ids
        page_ids += result.ids
    assert len(set(page_ids)) == 63
    continued = model.person_list("1", 50, cursor=results[0].next_cursor)
    assert (continued.table["rank"][0], len({*continued.ids, *page_ids})) == (21, 113)
    with pytest.raises(KithrecError, match=r"shelves\.1: `list` is one of"):
        model.page([{}, {"list": "people"}], user="1")
    with pytest.raises(KithrecError, match=r"shelves\.0: .* needs a `user`"):
        model.page([{}])


def test_http_page_equals_python_page(client):
    shelves = [
        {"n": 4, "rules": [{"pin": "f170"}]},
        {"list": "trending", "where": {"any": [{"category": "Horror"}, {"year": {"<": 2000}}]}},
        {"list": "similar", "item": "f102", "user": BEN},
        {"list": "group", "members": [ANA, BEN]},
        {"list": "pick", "members": [ANA, BEN]},
    ]
    response = client.post("/v1/page", json={"user": ANA, "shelves": shelves})
    replies = PageReply.model_validate_json(response.raise_for_status().content).shelves
    assert [([entry.item for entry in reply.items], reply.next_cursor) for reply in replies] == [
        (result.ids, result.next_cursor)
        for result in fit_demo_model("blend").page(shelves, user=ANA)
    ]


def test_similar_returns_an_object_only_with_a_new_field(client):
    entries = client.post("/v1/similar", json={"item": "f102", "n": 6}).json()
    first = client.post("/v1/similar", json={"item": "f102", "n": 3, "cursor": ""}).json()
    body = {"item": "f102", "n": 3, "cursor": first["next_cursor"]}
    assert first["items"] + client.post("/v1/similar", json=body).json()["items"] == entries


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("recommend", {"cursor": "abc"}, 400, "`cursor` is invalid"),
        ("recommend", {"cursor": "a" * 20_000}, 422, "cursor: "),
        ("recommend", {"rules": [{"pin": "f170", "rank": 0}]}, 422, "rules.0.rank: "),
        ("page", {"shelves": []}, 422, "shelves: "),
        ("page", {"shelves": [{}] * 21}, 422, "shelves: "),
        ("page", {"shelves": [{"n": 600}] * 2}, 422, "the sum of n"),
        ("page", {"shelves": [{}, {"n": 0}]}, 422, "shelves.1.n: "),
        ("page", {"shelves": [{"list": "people"}]}, 422, "shelves.0: A shelf needs"),
        ("page", {"shelves": [{}], "user": None}, 422, "shelves.0 or the page needs a user"),
        ("page", {"shelves": [{}, {"list": "similar", "item": "?"}]}, 404, "shelves.1: Unknown"),
    ],
)
def test_invalid_request_names_its_field(client, route, body, status, message):
    response = client.post(f"/v1/{route}", json={"user": ANA} | body)
    assert (response.status_code, message in response.json()["detail"]) == (status, True)
