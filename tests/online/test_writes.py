"""Live writes: validation, retries, and their immediate effect on lists."""

import gc
import random
import shutil
import sqlite3
import time
import weakref
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError, Live
from kithrec.errors import BadRowError
from kithrec.rooms.repository import open_room
from kithrec.storage.store import Store
from tests.helpers import (
    ANA,
    BEN,
    CLEO,
    fit_demo_model,
    fit_quickly,
    get_categories,
    get_item_ids,
    load_demo_dataset,
)
from tests.stores import build_events, fetch_store_rows, list_events, open_live, update_and_reload
from tests.waiting import wait_until

HORROR = ["f161", "f165", "f170", "f178"]


def test_the_next_list_reflects_a_write(tmp_path, store):
    fit_demo_model("blend").save(path := tmp_path / "model.kith")
    with open_live(path, store) as live, open_live(path, store) as other:
        top, shared = (
            get_item_ids(live.current.recommend(ANA)),
            get_item_ids(live.current.pick([ANA, BEN])),
        )
        live.add_events(
            build_events(ANA, top[0], shared[0], rating=5) + build_events("Kim", *HORROR)
        )
        assert top[0] not in get_item_ids(live.current.recommend(ANA))
        assert shared[0] not in get_item_ids(live.current.pick([ANA, BEN]))
        assert get_categories(live.current.recommend("Kim")).count("Horror") >= 7
        live.add_items([{"item": top[1], "in stock": False}, {"item": top[2], "retired": True}])
        in_stock = get_item_ids(live.current.recommend(ANA, where={"in_stock": {"!=": False}}))
        assert not {top[1], top[2]} & set(in_stock)
        live.add_items([{"item": top[2], "retired": None}])
        assert top[2] in get_item_ids(live.current.recommend(ANA))
        wait_until(lambda: other.offset == live.offset)
        assert not set(HORROR) & set(get_item_ids(other.current.recommend("Kim", 100)))


def test_live_links_and_trends_count_at_once(live):
    live.add_links([{"user": "Kim", "friend": friend} for friend in (ANA, *"abcdef")])
    assert ANA not in live.current.people("Kim", 300)["friend"]
    live.add_events([row for user in "abcdef" for row in build_events(user, "f101")])
    assert get_item_ids(live.current.recommend("Kim", from_friends=True)) == ["f101"]
    live.add_links([{"user": "Kim", "friend": ANA, "weight": 0}])
    assert ANA in live.current.people("Kim", 300)["friend"]
    unpopular_item = next(
        item
        for item in load_demo_dataset().items
        if item not in get_item_ids(live.current.trending(30))
    )
    live.add_events(build_events("bot", *[unpopular_item] * 500))
    live.add_events([row for user in range(300) for row in build_events(user, unpopular_item)])
    live.add_events(
        [row for user in load_demo_dataset().users for row in build_events(user, "f200")]
    )
    wait_until(lambda: get_item_ids(live.current.trending(1)) == ["f200"])
    assert unpopular_item not in get_item_ids(live.current.trending(5))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"user": "", "item": "f101"}, "events.1.user"),
        ({"user": 10**600, "item": "f101"}, "events.1.user.*500 characters"),
        ({"user": "a", "item": "f\0"}, "events.1.item"),
        ({"user": "a"}, "events.1.item"),
        ({"user": "a", "item": "f101", "rating": 11}, "events.1.rating: 11 is not from 1 to 5"),
        ({"user": "a", "item": "f101", "rating": True}, "events.1.rating"),
        ({"user": "a", "item": "f101", "kind": "veiw"}, "events.1.kind.*Did you mean 'view'"),
        ({"user": "a", "item": "f101", "kind": "view", "rating": 4}, "events.1.rating"),
        ({"user": "a", "item": "f101", "time": "03/04/2025"}, "events.1.time"),
        ({"user": "a", "item": "f101", "time": 7}, "events.1.time: the model's times are dates"),
        ({"user": "a", "item": "f101", "ratng": 4}, "events.1.ratng"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_stored(live, row, message):
    with pytest.raises(BadRowError, match=message):
        live.add_events([*build_events("a", "f102"), row])
    assert fetch_store_rows(live.store.database.name, "SELECT * FROM kithrec_events") == []


def test_a_title_sent_as_an_id_is_pointed_out(live):
    assert live.add_events(build_events(ANA, "f101")).notes == []
    assert (
        "such as 'Among Otters'"
        in live.add_events(build_events(ANA, "f102", "Among Otters")).notes[0]
    )


def test_recent_rows_are_refused_even_while_nothing_waits(live):
    with pytest.raises(KithrecError, match="add the rows as events"):
        live.current.recommend(ANA, recent=pl.DataFrame(build_events(ANA, *HORROR)))


def test_a_retry_is_detected_by_id_time_or_idempotency_key(path, store):
    by_id, by_time = build_events("Kim", "f101", id=0), build_events("Kim", "f102", time=1.7e9)
    with open_live(path, store) as live, open_live(path, store) as other:
        for server, expected in ((live, 1), (other, 0)):
            assert server.add_events(by_id).stored == server.add_events(by_time).stored == expected
            assert (
                server.add_events(build_events("Kim", "f103"), idempotency_key="k").stored
                == expected
            )
        update_and_reload(live, path, store)
        assert live.add_events(by_id + build_events("Kim", "f104") + by_time).stored == 1
        assert "f104" not in get_item_ids(live.current.recommend("Kim", 200))
        with pytest.raises(BadRowError, match="different batch"):
            live.add_events(build_events("Kim", "f105"), idempotency_key="k")
    assert list_events(kithrec.update(path), "Kim") == [(f"f10{i}", None) for i in range(1, 5)]


def test_an_event_with_a_known_id_and_another_rating_replaces_it(path, store):
    with open_live(path, store) as live:
        for rating in (5, 2):
            assert live.add_events(build_events("Kim", "f101", id="r", rating=rating)).stored == 1
    assert list_events(kithrec.update(path, store=store), "Kim") == [("f101", 2)]


def test_a_future_time_is_discarded_so_that_a_later_remove_cancels_it(path, store):
    future_events = build_events("Kim", "f101", rating=5, time="2099-01-01")
    with open_live(path, store) as live:
        assert "ahead of the server's clock" in live.add_events(future_events).notes[0]
        assert live.add_events(future_events).stored == 0
        live.add_events(build_events("Kim", "f101", kind="remove", time=int(time.time())))
        assert "f101" in get_item_ids(live.current.recommend("Kim", 200))
    data = kithrec.update(path, store=store).data
    assert data.history.rows.lengths[data.users.get_index("Kim")] == 0
    assert data.latest_time <= time.time()


def test_plays_with_distinct_future_times_all_count(path, tmp_path):
    store, start_time = tmp_path / "events.db", time.time() + 9 * 3600
    with open_live(path, store) as live:
        live.add_events([{"user": "Kim", "item": "f101", "time": start_time + i} for i in range(3)])
    assert len(list_events(kithrec.update(path, store=store), "Kim")) == 3


@pytest.mark.parametrize("lead_seconds", [0, 9 * 3600 + 60])
@pytest.mark.parametrize("route", ["file", "file through the store", "live"])
def test_a_remove_cancels_a_fitted_event_that_is_hours_ahead(path, tmp_path, route, lead_seconds):
    store, now = tmp_path / "events.db", int(time.time())
    kithrec.update(path, pl.DataFrame(build_events("Kim", "f101", rating=5, time=now + 9 * 3600)))
    removal = build_events("Kim", "f101", kind="remove", time=now + lead_seconds)
    if route != "file":
        with open_live(path, store) as live:
            if route == "live":
                assert [live.add_events(removal).stored for _ in range(2)] == [1, 0]
                assert "f101" in get_item_ids(live.current.recommend("Kim", 200))
    rows = None if route == "live" else pl.DataFrame(removal)
    model = kithrec.update(path, rows, store=None if route == "file" else store)
    assert "f101" in get_item_ids(model.recommend("Kim", 200))
    rebuilt_model = kithrec.update(path, forget_users=[ANA])
    assert "f101" in get_item_ids(rebuilt_model.recommend("Kim", 200))


def test_an_import_orders_future_rows_by_their_times(path, tmp_path):
    store, now = tmp_path / "events.db", int(time.time())
    open_live(path, store).close()
    rows = {"rating": [5, 3, 1], "time": [now + 7200, now + 3600, now - 60]}
    model = kithrec.update(path, pl.DataFrame({"user": "Kim", "item": "f101"} | rows), store=store)
    assert model.data.history.rows.take(model.data.users.get_indices(["Kim"])).values == [5]


def test_one_live_value_does_not_change_what_a_filter_means(live):
    live.add_items([{"item": "f101", "in_stock": "no"}, {"item": "f102", "in_stock": "yes"}])
    live.add_items([{"item": "f103", "in_stock": "soon"}])
    options = {"candidates": ["f101", "f102", "f103"], "where": {"in_stock": {"!=": False}}}
    assert set(get_item_ids(live.current.recommend(Guest(), **options))) == {"f102", "f103"}


def test_a_room_refuses_an_erased_member(path, store):
    with open_live(path, store) as live:
        live.erase(BEN)
        with pytest.raises(BadRowError, match="was erased"):
            open_room(live.store, "night", None, [ANA, BEN])


def test_a_large_batch_round_trips_awkward_text(path, store):
    user_ids = [f'{index}\t"\\N,\n\u00e9' for index in range(1200)]
    with open_live(path, store) as live:
        live.add_events([{"user": user, "item": "f101", "id": user} for user in user_ids])
    assert set(user_ids) <= set(kithrec.update(path, store=store).data.users)


@pytest.mark.parametrize("feedback", ["ratings", "counts", "signs", "implicit"])
def test_live_rows_are_read_as_a_table_would_be(tmp_path, store, feedback):
    numbers = {"ratings": [1, 3, 5], "counts": [1, 2, 9], "signs": [-1, 0, 1], "implicit": [1]}
    rows = pl.DataFrame({"user": [*"aab"], "item": [*"xyz"], "rating": (numbers[feedback] * 3)[:3]})
    model = fit_quickly(kithrec.Dataset.load(rows, feedback=feedback), "popular")
    model.save(path := tmp_path / "model.kith")
    rng, events = random.Random(0), []
    for step in range(120):
        event = {
            "user": rng.choice("abcd"),
            "item": rng.choice("xyz"),
            "kind": None,
            "rating": None,
        }
        if rng.random() < 0.5:
            event["kind"] = rng.choice(["view", "Like", "dislike", "watched", "remove"])
        else:
            event["rating"] = rng.choice(numbers[feedback])
        events.append(event | {"time": datetime(2025, 1, 1 + step % 28, step // 28)})
    expected = model.update(pl.DataFrame(events), feedback=feedback).data
    with open_live(path, store) as live:
        for start in range(0, 120, 7):
            live.add_events(events[start : start + 7])
        live_users = live.current.group_list([*"abcd"]).users.user_batch
        updated = update_and_reload(live, path, store).data
    for tastes in (live_users.tastes, updated.tastes):
        assert all(map(np.array_equal, tastes, expected.tastes, strict=False))
    assert updated.events.equals(expected.events)


def test_replaced_models_are_freed_without_the_cycle_collector(path, tmp_path):
    fit_demo_model("blend").save(path)
    store, references = tmp_path / "events.db", []
    gc.disable()
    try:
        with open_live(path, store) as live:
            for index in range(3):
                live.add_events(build_events("Kim", f"f10{index + 1}"))
                live.current.recommend("Kim", explain=True)
                references.append(weakref.ref(live.current.data))
                update_and_reload(live, path, store)
            wait_until(lambda: not any(reference() for reference in references), 10)
    finally:
        gc.enable()


@pytest.mark.parametrize("fault", ["no temporary space", "no memory"])
def test_a_reload_survives_a_temporary_fault(live, path, monkeypatch, fault):
    failures = []

    def raise_error(*_):
        failures.append(fault)
        raise MemoryError if fault == "no memory" else OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", raise_error)
        fit_demo_model("trending").save(path)
        wait_until(lambda: failures)
    wait_until(lambda: live.current.engine.describe_model()["model"] == "trending", 30)


def test_the_trainer_adds_new_items_by_itself(path, tmp_path):
    with Live(path, tmp_path / "events.db", fold_every=0) as live:
        live.add_events([row for user in (ANA, BEN, CLEO) for row in build_events(user, "sequel")])
        wait_until(lambda: "sequel" in live.current.data.items)
        assert live.current.recommend(Guest(), candidates=["sequel"]).height == 1
        assert live.pending_row_count == 0
    assert (tmp_path / "events.db").stat().st_mode & 0o077 == 0


def test_a_newer_store_is_refused(store):
    with Store(store, create=True) as opened, opened.read() as connection:
        connection.exec_driver_sql("UPDATE kithrec_store SET version = version + 1")
    with pytest.raises(KithrecError, match="Upgrade kithrec"):
        Store(store)


def test_a_wrong_address_is_named_without_its_password(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database at all" * 20)
    sqlite3.connect(tmp_path / "app.db").close()
    for address, message in (
        (tmp_path / "typo.db", "There is no store at"),
        (tmp_path / "notes.txt", "not a database"),
        (tmp_path / "app.db", "holds no store"),
        ("mysql://a:hunter2@/b", "not mysql"),
        (f"postgresql://a:hunter2@/b?host={tmp_path}", "cannot be used"),
    ):
        with pytest.raises(KithrecError, match=message) as caught:
            Store(address)
        assert "hunter2" not in str(caught.value)
