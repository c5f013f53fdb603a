"""The store is the record: after each operator mistake, nothing acknowledged is lost."""

import os
import shutil
import time
from pathlib import Path

import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError, Live
from kithrec.rooms.repository import open_room
from kithrec.storage.model_file import read_lineage
from tests.helpers import (
    ANA,
    BEN,
    DEV,
    fit_demo_model,
    fit_quickly,
    get_item_ids,
    load_demo_dataset,
    parse_dataset,
)
from tests.stores import (
    build_events,
    copy_store,
    derive_address,
    fetch_store_rows,
    list_events,
    open_live,
    update_and_reload,
)
from tests.waiting import wait_until

NEVER = 1e9


def write_events(path, store, events, train=True):
    with Live(path, store, fold_every=NEVER) as live:
        live.add_events(events)
    if train:
        kithrec.update(path, store=store)


@pytest.mark.parametrize("fault", ["deleted", "corrupt"])
def test_source_tables_and_the_store_rebuild_a_lost_model(
    path, store, fault, run_cli, demo_directory
):
    write_events(path, store, build_events("Kim", "f101", "brand new", rating=5))
    with open_live(path, store) as live:
        live.add_links([{"user": "Kim", "friend": ANA}])
        live.add_items([{"item": "brand new", "name": "Otters II", "genres": ["Nature", "Comedy"]}])
        live.erase(DEV)
    kithrec.update(path)
    path.unlink() if fault == "deleted" else path.write_bytes(b"garbage" * 9)
    with pytest.raises(KithrecError, match="No event is lost"):
        Live(path, store)
    arguments = ["fit", demo_directory / "ratings.csv", "--model", "popular", "--store", store]
    assert run_cli(*arguments, "-o", path)[0] == 0
    data = kithrec.load(path).data
    assert list_events(path, "Kim") == [("brand new", 5), ("f101", 5)]
    assert DEV not in data.users
    assert data.tables().links.rows() == [("Kim", ANA, 1)]
    assert data.tables().items.drop_nulls().rows() == [("brand new", "Comedy|Nature", "Otters II")]


def test_a_running_server_restores_a_deleted_or_replaced_model_file(path, tmp_path):
    write_events(path, store := tmp_path / "events.db", build_events("Kim", "f101"))
    with Live(path, store, fold_every=0) as live:
        path.unlink()
        wait_until(path.exists)
        assert list_events(path, "Kim") == [("f101", None)]
        fit_demo_model("trending").save(tmp_path / "other.kith")
        (tmp_path / "other.kith").replace(path)
        wait_until(lambda: live.current.engine.describe_model()["model"] == "trending")
        assert "f101" not in get_item_ids(live.current.recommend("Kim", 200))
        wait_until(lambda: "Kim" in live.current.data.users)


def test_a_model_from_a_diverged_history_is_rebuilt(path, store, tmp_path):
    write_events(path, store, build_events("before", "f101"))
    copy_store(store, backup := derive_address(store, "backup"))
    shutil.copy(path, old_model := tmp_path / "old.kith")
    with open_live(path, store) as live:
        live.add_events(build_events("abandoned", *list(load_demo_dataset().items)[:19]))
        live.erase(DEV)
    kithrec.update(path)
    shutil.copy(path, newer_model := tmp_path / "newer.kith")

    copy_store(backup, store)
    shutil.copy(old_model, path)
    with open_live(path, store) as live:
        for batch in range(4):
            live.add_events([{"user": f"after {batch}-{i}", "item": "f102"} for i in range(10)])
    shutil.copy(newer_model, path)
    with pytest.raises(KithrecError, match="trainer must rebuild"):
        open_live(path, store)
    with Live(path, store) as live:
        users = live.current.data.users
    assert sum(user.startswith("after") for user in users) == 40
    assert ("before" in users, "abandoned" in users, DEV in users) == (True, False, False)
    assert fetch_store_rows(store, "SELECT count(*) FROM kithrec_events") == [(41,)]
    assert fetch_store_rows(store, "SELECT is_erased FROM kithrec_erasures") == [(1,)]


def test_yesterdays_model_catches_up_and_refuses_a_new_store(path, store, tmp_path):
    write_events(path, store, build_events("Kim", "f101"))
    shutil.copy(path, old_model := tmp_path / "old.kith")
    with open_live(path, store) as live:
        live.add_events(build_events("Kim", "f102"))
        live.erase(DEV)
    kithrec.update(path)
    shutil.copy(old_model, path)
    with pytest.raises(KithrecError, match="missing or new"):
        Live(path, tmp_path / "typo.db")
    assert not (tmp_path / "typo.db").exists()
    with open_live(path, store) as live:
        assert not live.current.person_list(DEV, strict=False).known
        assert not {"f101", "f102"} & set(get_item_ids(live.current.recommend("Kim", 200)))
    assert len(list_events(kithrec.update(path), "Kim")) == 2
    assert DEV not in kithrec.load(path).data.users


def test_update_erases_and_readmits_on_every_server(path, store, tmp_path, run_cli):
    shutil.copy(path, other_path := tmp_path / "other.kith")
    with Live(path, store, fold_every=NEVER) as live, open_live(other_path, store) as other:
        open_room(live.store, "night", None, [ANA, BEN])
        live.add_events(build_events(BEN, "f101"))
        assert run_cli("update", path, "--forget-user", BEN)[0] == 0
        for server in (live, other):
            server.catch_up()
            assert not server.current.person_list(BEN, strict=False).known
            assert server.add_events(build_events(BEN, "f102")).stored == 0
        assert fetch_store_rows(store, "SELECT * FROM kithrec_events") == []
        assert BEN not in fetch_store_rows(store, "SELECT state FROM kithrec_rooms")[0][0]

        assert run_cli("update", path, "--readmit", BEN, "--kinds", "share=like")[0] == 0
        other.catch_up()
        assert other.add_events(build_events(BEN, "f103", kind="share")).stored == 1
    for model_path in (path, other_path):
        assert list_events(kithrec.update(model_path, store=store), BEN) == [("f103", None)]


def test_purge_restores_the_overwritten_rating_and_removes_a_bad_item(tmp_path, store, run_cli):
    fit_quickly(parse_dataset("ana a 5, ben a 4, ben b 0.5", "ana ben"), "popular").save(
        path := tmp_path / "m"
    )
    write_events(path, store, build_events("ben", "c", rating=5))
    start_time = time.time()
    with open_live(path, store) as live:
        live.add_events(build_events("ana", "a", rating=0.5) + build_events("ben", "c", rating=0.5))
        live.add_links([{"user": "ana", "friend": "ben", "weight": 0}])
        end_time = time.time()
        live.add_events(build_events("ana", "undefined", "b"))
        update_and_reload(live, path, store)
        live.add_events(build_events("ana", "c", rating=1) + build_events("ben", "undefined"))
        window = ["--received-since", start_time, "--received-until", end_time]
        assert (
            "Would delete 2 row(s)" in run_cli("purge", "--store", store, *window, "--dry-run")[2]
        )
        assert run_cli("purge", "--store", store)[0] == 2
        for filters in (window, ["--item", "undefined"], ["--user", "ana", "--item", "c"]):
            assert "Deleted" in run_cli("purge", "--store", store, *filters)[2]
        live.catch_up()
        assert get_item_ids(live.current.recommend("ana", candidates=["c"])) == ["c"]
    assert run_cli("train", path, "--store", store, "--once")[0] == 0
    data = kithrec.load(path).data
    assert list(data.items) == ["a", "b", "c"]
    assert list_events(path, "ana") == [("a", 5), ("b", None)]
    assert list_events(path, "ben") == [("a", 4), ("b", 0.5), ("c", 5)]
    assert data.tables().links.rows() == [("ana", "ben", 1)]


def test_equal_plays_all_count_and_a_retry_with_an_erased_user_does_not(path, store):
    with open_live(path, store) as live:
        assert [live.add_events(build_events("Kim", "f101")).stored for _ in range(3)] == [1] * 3
        batch = build_events("Kim", "f102") + build_events(DEV, "f102")
        assert live.add_events(batch, idempotency_key="k").stored == 2
        live.erase(DEV)
        assert live.add_events(batch, idempotency_key="k").stored == 0
    expected = [("f101", None)] * 3 + [("f102", None)]
    assert list_events(kithrec.update(path, store=store), "Kim") == expected


@pytest.mark.parametrize(("age_seconds", "expected_price"), [(0, "3"), (3600, "2")])
def test_the_newer_of_an_items_table_and_a_live_value_wins(
    tmp_path, store, run_cli, age_seconds, expected_price
):
    (ratings := tmp_path / "ratings.csv").write_text("user,item\nana,a\nben,b\n")
    (table := tmp_path / "items.csv").write_text("item,price\na,1\nb,1\n")
    path = tmp_path / "model.kith"
    arguments = [
        "fit",
        ratings,
        "--items",
        table,
        "--model",
        "popular",
        "--store",
        store,
        "-o",
        path,
    ]
    assert run_cli(*arguments)[0] == 0
    with open_live(path, store) as live:
        live.add_items([{"item": "a", "price": 2, "colour": "red"}, {"item": "b", "price": 2}])
    table.write_text("item,price\na,3\nb,\n")
    os.utime(table, (time.time() - age_seconds,) * 2)
    assert run_cli(*arguments)[0] == 0
    assert kithrec.load(path).data.catalogue.columns == {
        "other:colour": ["red", None],
        "other:price": [expected_price, "2"],
    }


def test_a_new_item_is_filtered_by_its_own_columns_at_once(path, store):
    with open_live(path, store) as live:
        live.add_items([{"item": "sold", "in_stock": False}, {"item": "sale", "in_stock": True}])
        live.add_items([{"item": "gone", "retired": True}, {"item": "f101", "in_stock": False}])

        def list_candidates(condition):
            candidates = ["sold", "sale", "gone", "unheard of", "f101"]
            options = {"candidates": candidates, "where": {"in_stock": condition}}
            return set(get_item_ids(live.current.recommend(Guest(), **options)))

        assert list_candidates({"!=": False}) == {"sale", "unheard of"}
        assert list_candidates(True) == {"sale"}


def test_list_commands_see_live_events_and_erasures(path, store, run_cli):
    with open_live(path, store) as live:
        top_item = get_item_ids(live.current.recommend(ANA))[0]
        live.add_events(build_events(ANA, top_item))
        live.erase(DEV)
    for command in (
        ["recommend", "--user", ANA],
        ["trending", "--user", ANA],
        ["group", "--member", ANA],
        ["pick", "--member", ANA],
    ):
        assert top_item in run_cli(*command, path, "-n", 200)[1]
        status, output, _ = run_cli(*command, path, "-n", 200, "--store", store)
        assert (status, top_item in output) == (0, False)
    assert run_cli("recommend", path, "--user", DEV, "--store", store)[0] == 2
    for command in (["recommend", "--all"], ["people", "--all"], ["audience", "--item", "f101"]):
        status, output, _ = run_cli(*command, path, "--store", store)
        assert (status, DEV in output) == (0, False)
    assert run_cli("similar", path, "--item", "f101", "--store", store)[0] == 0


def test_an_erasure_rewrites_the_model_and_schedules_one_full_fit(tmp_path, store, monkeypatch):
    secret, path = 'Zq9-é%_"secret', tmp_path / "model.kith"
    rows = pl.DataFrame(build_events(secret, "f101", "f102", rating=5))
    fit_demo_model("als").update(rows).save(path)
    write_events(path, store, build_events(secret, "f103") + build_events("Kim", "f103"))
    full_fits, learn = [], type(fit_demo_model("als").model).learn
    monkeypatch.setattr(
        type(fit_demo_model("als").model), "learn", lambda *a: full_fits.append(1) or learn(*a)
    )
    with open_live(path, store) as live:
        live.add_links([{"user": ANA, "friend": secret}])
        open_room(live.store, "night", None, [ANA, secret])
        assert live.erase(secret).notes == []
        current = live.current
        assert not current.person_list(secret, strict=False).known
        assert current.engine.search_users("Zq9").is_empty()
        assert secret not in [
            *current.people(BEN, 999)["friend"],
            *current.audience("f104", 999)["user"],
        ]
        update_and_reload(live, path, store)
        deadline = read_lineage(path).refit_deadline
        live.erase(DEV)
        update_and_reload(live, path, store)
        files = [*tmp_path.iterdir(), *Path(live.reloader._copy_directory).iterdir()]
        wait_until(
            lambda: not any(file.exists() and b"Zq9-" in file.read_bytes() for file in files), 10
        )
    assert (full_fits, read_lineage(path).refit_deadline) == ([], deadline)
    assert deadline < time.time() + 86_400
    assert list_events(path, "Kim") == [("f103", None)]
    monkeypatch.setattr(time, "time", lambda: deadline)
    kithrec.update(path)
    assert (full_fits, read_lineage(path).refit_deadline) == ([1], None)


def test_a_fit_keeps_the_erasures_of_the_file_that_it_replaces(path, run_cli, demo_directory):
    kithrec.update(path, forget_users=[DEV])
    assert run_cli("fit", demo_directory / "ratings.csv", "--model", "popular", "-o", path)[0] == 0
    assert DEV not in kithrec.load(path).data.users
    fit_demo_model("popular").save(path)
    assert DEV not in kithrec.load(path).data.users
    rows = pl.DataFrame(build_events(DEV, "f101"))
    kithrec.load(path).update(rows, readmit_users=[DEV]).save(path)
    assert list_events(path, DEV) == [("f101", None)]


@pytest.mark.parametrize("command", ["train", "fit"])
def test_a_restore_keeps_an_erasure_that_followed_a_readmission(path, store, command):
    write_events(path, store, build_events("Kim", "f101"))
    kithrec.update(path, forget_users=["Kim", DEV])
    kithrec.update(path, readmit_users=["Kim"])
    write_events(path, store, build_events("Kim", "f102"))
    copy_store(store, backup := derive_address(store, "backup"))
    kithrec.update(path, forget_users=["Kim"])
    copy_store(backup, store)
    if command == "fit":
        kithrec.fit(load_demo_dataset(), "popular", store=store, replaces=path).save(path)
    assert "Kim" not in kithrec.update(path).data.users
    assert fetch_store_rows(store, "SELECT * FROM kithrec_events") == []


def test_a_fit_without_the_store_keeps_the_model_attached_to_it(path, store, caplog):
    write_events(path, store, build_events("Kim", "f101") + build_events("Lee", "f101"))
    with open_live(path, store) as live:
        live.add_items([{"item": "a", "price": 2}])
    ratings = pl.DataFrame(build_events("ana", "a", "b"))
    data = kithrec.Dataset.load(ratings, items=pl.DataFrame({"item": ["a"], "price": [3]}))
    kithrec.fit(data, "popular").save(path)
    assert "belongs to the store" in caplog.text
    model = kithrec.update(path, forget_users=["Lee"])
    assert fetch_store_rows(store, "SELECT user_id FROM kithrec_events") == [("Kim",)]
    assert list(model.data.users) == ["Kim", "ana"]
    assert model.data.catalogue.columns["other:price"][0] == "3"


def test_a_copy_of_a_model_never_writes_to_the_original_store(path, tmp_path):
    write_events(path, tmp_path / "events.db", build_events("Kim", "f101"))
    (tmp_path / "copy").mkdir()
    with pytest.raises(KithrecError, match="missing or new"):
        kithrec.update(shutil.copy(path, tmp_path / "copy"), forget_users=["Kim"])
