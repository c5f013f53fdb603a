"""Recorded requests: impressions, conversions, fatigue, and their deletion."""

import time
from pathlib import Path

import pytest

from kithrec import Guest
from kithrec.errors import BadRowError, StoreUnavailableError
from kithrec.online.scenarios import recorder
from kithrec.online.scenarios.attribution import select_conversions, select_impressions
from kithrec.storage.store_schema import REQUEST_TABLES
from kithrec.training import retention
from kithrec.training.trainer import Trainer
from tests.helpers import ANA, BEN
from tests.online.test_http import open_client
from tests.stores import build_events, fetch_store_rows, open_live

ITEMS = ["f101", "f102", "f103", "f104", "f105", "f106"]
HOUR = 3600


@pytest.fixture
def live(path, store, monkeypatch):
    """A `Live` on each kind of store, whose queue is written only when the test flushes it."""
    monkeypatch.setattr(recorder, "FLUSH_SECONDS", HOUR)
    with open_live(path, store) as live:
        live.put_scenario("home", {"options": {"candidates": ITEMS}})
        live.put_scenario("feed", {"options": {"candidates": ITEMS}, "impressions": "events"})
        yield live


def request_list(live, name="home", user="zoe", **options):
    return live.run_scenario(name, user=user, **options).request_id


def fetch_rows(live, query):
    live.flush_requests()
    with live.store.read() as connection:
        return sorted(
            (row.request_id, row.user_id, row.item_id) for row in connection.execute(query)
        )


def list_conversions(live, **options):
    return fetch_rows(live, select_conversions(live.current.data.scale, **options))


def set_record_age(live, seconds):
    live.flush_requests()
    with live.store.write() as transaction:
        for table, column in (("requests", "created_at"), ("impressions", "received_at")):
            statement = f"UPDATE kithrec_{table} SET {column} = {column} - {seconds}"
            transaction.connection.exec_driver_sql(statement)


def count_records(store):
    """Return the row counts of list entries, requests and impressions."""
    return [len(fetch_store_rows(store, f"SELECT * FROM {table.name}")) for table in REQUEST_TABLES]


def test_an_event_goes_to_its_request_or_else_to_the_latest_list_of_its_item(live, path, store):
    first, second = request_list(live), request_list(live, exclude=["f103"])
    request_list(live, user="another user")
    events = [
        *build_events("zoe", "f101", "f161", request_id=first, id="e1"),
        *build_events("zoe", "f102", "f103", "f162", id="e2"),
        *build_events("zoe", "f104", request_id="an unknown request", id="e3"),
        *build_events("zoe", "f105", time=time.time() - 60),
        *build_events("zoe", "f106", time=int(time.time())),
    ]
    with open_live(path, store) as other_worker:  # The requests are still queued in `live`.
        assert other_worker.add_events(events).stored == len(events)
        request_list(live)
        assert other_worker.add_events(events).stored == 0
    expected = [(first, "f101"), (first, "f103"), (second, "f102"), (second, "f106")]
    assert list_conversions(live) == [(request, "zoe", item) for request, item in expected]
    assert list_conversions(live, scenario="feed") == []


def test_only_an_event_without_a_request_id_needs_the_attribution_window(live):
    live.put_scenario("home", {"options": {"candidates": ITEMS}, "attribution_hours": 2})
    request_id = request_list(live)
    set_record_age(live, 1.9 * HOUR)
    live.add_events(build_events("zoe", "f101"))
    assert list_conversions(live) == [(request_id, "zoe", "f101")]
    set_record_age(live, 0.2 * HOUR)
    live.add_events(build_events("zoe", "f102", request_id=request_id))
    assert list_conversions(live) == [(request_id, "zoe", "f102")]


def test_a_conversion_is_a_positive_event_and_counts_once_for_an_entry(live):
    request_list(live)
    feedback = [{"kind": "click"}, {"rating": 4}, {"rating": 2}, {"kind": "dislike"}]
    feedback += [{"kind": "remove"}, {"kind": "impression"}]
    pairs = [*zip(ITEMS, feedback, strict=True), ("f101", {"kind": "purchase"})]
    live.add_events([{"user": "zoe", "item": item, **fields} for item, fields in pairs])
    assert [row[2] for row in list_conversions(live)] == ["f101", "f102"]
    assert [row[2] for row in list_conversions(live, kinds=["purchase"])] == ["f101"]


def test_members_convert_separately_and_an_anonymous_list_needs_its_request_id(live):
    group = live.run_scenario("home", "group", members=["zoe", "yan"]).request_id
    anonymous = live.run_scenario("home", user=Guest()).request_id
    live.add_events(build_events("yan", "f101") + build_events("xi", "f102"))
    live.add_events(build_events("xi", "f103", request_id=anonymous))
    live.add_events(build_events("xi", "f104", request_id=group))
    assert list_conversions(live) == [(group, "yan", "f101"), (anonymous, "", "f103")]
    assert len(fetch_rows(live, select_impressions("home"))) == 3 * len(ITEMS)


def test_impression_events_define_what_was_shown_and_never_reach_the_model(live, store):
    first, second = request_list(live, "feed"), request_list(live, "feed")
    events = build_events("zoe", "f101", kind="impression", request_id=first)
    events += build_events("zoe", "f102", kind="Impression")
    assert [live.add_events(events, idempotency_key="key").stored for _ in range(2)] == [2, 0]
    assert (live.offset, fetch_store_rows(store, "SELECT * FROM kithrec_events")) == (0, [])
    expected = [(first, "zoe", "f101"), (second, "zoe", "f102")]
    assert fetch_rows(live, select_impressions("feed")) == expected
    assert live.count_impressions(["zoe"], 0) == {"f101": 1, "f102": 1}
    request_list(live, "feed")
    live.add_events(build_events("zoe", "f101", "f102", "f103"))
    assert list_conversions(live) == expected
    with pytest.raises(BadRowError, match=r"events\.0\.rating"):
        live.add_events(build_events("zoe", "f101", kind="impression", rating=5))


def test_fatigue_counts_queued_and_stored_impressions_once(live, monkeypatch):
    rules = [{"fatigue": {"impressions": 2, "days": 1}}]
    live.put_scenario("home", {"options": {"n": 1}, "rules": rules})

    def get_top_item(kind="recommend", **subject):
        return live.run_scenario("home", kind, **subject).result.table["item"][0]

    top_items = [get_top_item(user="zoe")]
    with monkeypatch.context() as patch:  # The record is committed and still queued.
        patch.setattr(live.recorder, "_remove_batch", lambda _: None)
        live.flush_requests()
    top_items += [get_top_item(user="zoe") for _ in range(2)]
    live.flush_requests()
    top_items += [get_top_item(user="zoe"), get_top_item("pick", members=["zoe", "yan"])]
    assert top_items[0] == top_items[1] != top_items[2] == top_items[3]
    assert top_items[4] not in top_items[:4]
    assert live.count_impressions(["yan", "zoe"], 0)[top_items[4]] == 1
    set_record_age(live, 25 * HOUR)
    assert get_top_item(user="zoe") == top_items[0]


def test_lists_are_served_while_the_store_fails_and_the_queue_is_bounded(live, store, monkeypatch):
    def raise_error(*_):
        raise StoreUnavailableError("The store is down.")

    with monkeypatch.context() as patch:
        patch.setattr(recorder, "MAX_QUEUED_ROWS", 2 * (len(ITEMS) + 1))
        patch.setattr(live.store, "write", raise_error)
        patch.setattr(live.store.database, "fetch_rows", raise_error)
        results = [live.run_scenario("home", user="zoe").result for _ in range(3)]
        assert [recorder.DROPPED_NOTE in result.notes for result in results] == [False, False, True]
        with pytest.raises(StoreUnavailableError):
            live.flush_requests()
        assert live.count_impressions(["zoe"], 0) == dict.fromkeys(ITEMS, 2)
    live.close()
    assert count_records(store) == [12, 2, 0]


def test_an_erased_id_stays_in_no_record_even_through_a_queue(live, path, store):
    user = "an-erased-user"
    request_list(live, user=user)
    live.flush_requests()
    live.add_events(build_events(user, "f101", kind="impression"))
    live.run_scenario("home", "group", members=[user, "yan"])
    with open_live(path, store) as other_worker:
        other_worker.erase(user)
    request_list(live, user=user)
    live.add_events(build_events(user, "f102", kind="impression"))
    live.close()
    assert count_records(store) == [6, 1, 0]
    assert fetch_store_rows(store, "SELECT user_id FROM kithrec_requests") == [("yan",)]
    if "://" not in store:
        assert user.encode() not in Path(store).read_bytes()


def test_purge_and_retention_delete_records_and_leave_the_model_valid(
    live, path, store, monkeypatch
):
    monkeypatch.setattr(retention, "BATCH_SIZE", 1)
    for day_count in (40, 2, 2, 2, 85, 0):
        for user in ("zoe", "yan"):
            request_id = request_list(live, user=user)
            live.add_events(build_events(user, "f101", kind="impression", request_id=request_id))
        set_record_age(live, day_count * 24 * HOUR)
    Trainer(path, live.store, store).delete_expired_rows()  # The ages 131 and 91 have expired.
    assert count_records(store) == [48, 8, 8]
    Trainer(path, live.store, store, request_retention_days=86).delete_expired_rows(0)
    assert count_records(store) == [24, 4, 4]
    assert live.store.purge(users=["zoe"], dry_run=True)["kithrec_requests"] == 2
    live.store.purge(users=["zoe"], received_since=time.time() - HOUR)
    assert count_records(store) == [18, 3, 3]
    live.store.purge(items=["f101"])
    assert count_records(store) == [15, 3, 0]
    Trainer(path, live.store, store, retention_days=30).delete_expired_rows()
    assert count_records(store) == [5, 1, 0]
    assert live.store.read_head().checkpoint.offset == 0


def test_a_batch_that_is_large_enough_for_copy_is_recorded(live, store):
    live.run_scenario("home", "group", members=[f"user {index}" for index in range(200)])
    live.flush_requests()
    assert count_records(store) == [1200, 200, 0]


def test_a_user_is_shown_with_their_recent_lists(path, store):
    with open_client(path, store) as client:
        client.put("scenarios/home", json={"options": {"n": 2}})
        replies = [
            client.post(route, json=body | {"scenario": "home"}).json()
            for route, body in (("recommend", {"user": "zoe"}), ("pick", {"members": ["zoe", BEN]}))
        ]
        lists = client.get("users/zoe").json()["lists"]
        assert [(entry["request_id"], entry["items"]) for entry in lists] == [
            (reply["request_id"], [entry["item"] for entry in reply["items"]])
            for reply in reversed(replies)
        ]
        assert client.get(f"users/{ANA}").json()["lists"] == []


def test_a_queued_request_follows_a_merge(live):
    request_id = request_list(live, user="visitor")
    live.add_events(build_events("visitor", "f101"))
    live.merge("visitor", "zoe")
    live.add_events(build_events("zoe", "f102"))
    assert list_conversions(live) == [(request_id, "zoe", item) for item in ("f101", "f102")]


def test_fatigue_over_http_reads_impression_events_without_a_scenario(path, store):
    body = {"user": "zoe", "n": 2, "rules": [{"fatigue": {"impressions": 1, "days": 1}}]}
    with open_client(path, store) as client:
        first, second = (
            entry["item"] for entry in client.post("recommend", json=body).json()["items"]
        )
        client.post("events", json={"events": build_events("zoe", first, kind="impression")})
        assert client.post("recommend", json=body).json()["items"][0]["item"] == second
