"""Importing into a store, starting from an empty one, retention and incremental erasure."""

import time

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import KithrecError, Live
from kithrec.data.dataset import Dataset
from kithrec.data.delta import DatasetDelta
from kithrec.data.erasure import remove_users
from kithrec.data.tables import Tables
from kithrec.data.tombstones import drop_empty_groups, drop_user_rows, hash_user_id
from kithrec.models import MODELS
from kithrec.storage.store import Store
from kithrec.training import importing, policy
from kithrec.training.fitting import update_model
from tests.helpers import ANA, BEN, DEV, fit_demo_model, get_item_ids, load_demo_dataset
from tests.stores import build_events, fetch_store_rows, list_events, open_live, update_and_reload
from tests.waiting import wait_until


def test_an_import_gives_the_data_of_a_fit_on_the_files(store, demo_directory, tmp_path, run_cli):
    tables = [
        part
        for name in ("links", "items")
        for part in (f"--{name}", demo_directory / f"{name}.csv")
    ]
    for _ in range(2):
        assert run_cli("import", demo_directory / "ratings.csv", *tables, "--store", store)[0] == 0
    assert run_cli("fit", "--store", store, "--model", "popular", "-o", tmp_path / "m.kith")[0] == 0
    expected = Dataset.load(
        demo_directory / "ratings.csv",
        links=demo_directory / "links.csv",
        items=demo_directory / "items.csv",
    )
    data = kithrec.load(tmp_path / "m.kith").data
    assert data.has_same_content(expected)
    assert data.scale == expected.scale


def test_a_file_without_times_counts_once_even_after_a_failure(
    store, tmp_path, run_cli, monkeypatch
):
    (plays := tmp_path / "plays.csv").write_text("user,item\na,x\na,x\na,y\nb,x\nb,y\n")
    (undo := tmp_path / "undo.csv").write_text("user,item,kind\na,y,remove\n")
    monkeypatch.setattr(importing, "CHUNK_SIZE", 2)
    encode_frame = importing.encode_frame

    def raise_on_last_chunk(name, frame, *arguments):
        if frame.height == 1:
            raise OSError("The disk is full.")
        return encode_frame(name, frame, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(importing, "encode_frame", raise_on_last_chunk)
        assert run_cli("import", plays, "--store", store)[0] == 2
    for file, row_count in ((plays, 1), (plays, 0), (undo, 1), (plays, 1), (plays, 0)):
        assert f"Stored {row_count} new" in run_cli("import", file, "--store", store)[2]
    run_cli("purge", "--store", store, "--received-since", "2001-01-01")
    assert "Stored 5 new" in run_cli("import", plays, "--store", store)[2]


def test_every_change_of_an_update_survives_a_rebuild(path, store):
    Live(path, store).close()
    changes = {
        "ratings": pl.DataFrame(build_events("Kim", "f101", kind="share")),
        "kinds": {"share": "like"},
        "links": pl.DataFrame({"user": ["Kim"], "friend": [ANA]}),
        "items": pl.DataFrame({"item": ["f102", "f102"], "category": ["Odd", "Even"]}),
        "groups": pl.DataFrame({"group": ["pair", "pair"], "user": [ANA, BEN]}),
        "group_history": pl.DataFrame({"group": ["pair"], "item": ["f103"]}),
        "retire_items": ["f104"],
        "scale": (0, 5),
    }
    expected = fit_demo_model("popular").update(**changes).data
    assert kithrec.update(path, **changes).data.has_same_content(expected)
    with open_live(path, store) as live:
        live.add_events(build_events("bot", "f101"))
        update_and_reload(live, path, store)
        live.store.purge(users=["bot"])
    data = kithrec.update(path).data
    assert data.has_same_content(expected)
    assert (data.scale, data.reading.kinds) == (expected.scale, expected.reading.kinds)


def test_an_invalid_update_stores_nothing(path, store):
    Live(path, store).close()
    history = pl.DataFrame({"group": ["nobody"], "item": ["f101"]})
    with pytest.raises(KithrecError, match="without members"):
        kithrec.update(path, pl.DataFrame(build_events("Kim", "f101")), group_history=history)
    assert fetch_store_rows(store, "SELECT last_offset FROM kithrec_store") == [(0,)]


def test_a_new_app_starts_from_an_empty_store(store, tmp_path, run_cli):
    path = tmp_path / "model.kith"
    assert run_cli("fit", "--store", store, "-o", path)[0] == 0
    with open_live(path, store) as live:
        assert live.current.recommend("a", strict=False).is_empty()
        for user, rating in (("a", 9), ("b", 10), ("c", 8)):
            live.add_events(
                build_events(user, "good", rating=rating) + build_events(user, "bad", rating=2)
            )
        live.add_events(build_events("d", "other", kind="view"))
        update_and_reload(live, path, store)
        assert live.current.engine.describe_model()["model"] == "blend"
        assert (live.current.data.scale.low, live.current.data.scale.high) == (1, 10)
        assert get_item_ids(live.current.recommend("new", strict=False))[0] == "good"
    path.unlink()
    with Live(path, store) as live:
        assert len(list_events(live.current, "a")) == 2
        for user in "abcd":
            live.erase(user)
    assert kithrec.update(path).data.user_count == 0


def test_a_model_without_ratings_takes_the_scale_of_its_first_file(tmp_path):
    store, path = tmp_path / "events.db", tmp_path / "model.kith"
    kithrec.fit(model="popular", store=store).save(path)
    with open_live(path, store) as live:
        live.add_events(build_events("a", "x"))
    assert kithrec.update(path).engine.describe_model()["feedback"] == "no ratings yet"
    rows = pl.DataFrame({"user": [*"abcdefghij"], "item": "y", "rating": range(1, 11)})
    model = kithrec.update(path, rows)
    assert model.engine.describe_model()["feedback"].startswith("ratings from 1 to 10")
    assert list_events(path, "a") == [("x", None), ("y", 1)]


def test_the_first_event_of_a_new_app_is_trained_at_once(tmp_path):
    store, path = tmp_path / "events.db", tmp_path / "model.kith"
    kithrec.fit(model="popular", store=store).save(path)
    with Live(path, store, fold_every=1e9) as live:
        live.add_events(build_events("a", "x"))
        wait_until(lambda: "x" in live.current.data.items)


def test_retention_deletes_old_events_and_keeps_links(path, store, run_cli, monkeypatch):
    with open_live(path, store) as live:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time(): now - 40 * 86_400)  # noqa: B008
            live.add_events(build_events("Kim", "f101"))
            live.add_links([{"user": "Kim", "friend": ANA}])
        live.add_events(build_events("Kim", "f102"))
    kithrec.update(path, store=store)
    assert run_cli("train", path, "--store", store, "--once", "--retention", 30)[0] == 0
    assert list_events(path, "Kim") == [("f102", None)]
    assert fetch_store_rows(store, "SELECT count(*) FROM kithrec_links") == [(1,)]


@pytest.mark.parametrize("seed", range(20))
def test_removing_users_equals_building_the_data_without_them(seed):
    rng = np.random.default_rng(seed)

    def sample_frame(row_count, **id_counts):
        return pl.DataFrame(
            {role: rng.integers(count, size=row_count) for role, count in id_counts.items()}
        ).cast(pl.String)

    tables = Tables(
        sample_frame(8, user=6, item=8).with_columns(time=pl.Series([None] * 7 + [5.0])),
        sample_frame(4, user=8, friend=8),
        sample_frame(2, item=9, title=9),
        sample_frame(3, group=3, user=8),
    )
    data, user_ids = (
        Dataset.from_tables(tables, load_demo_dataset().scale, load_demo_dataset().reading),
        ["0", "3"],
    )
    remaining = drop_empty_groups(drop_user_rows(tables, user_ids))
    expected = Dataset.from_tables(remaining, data.scale, data.reading)
    assert remove_users(data, user_ids)[0].has_same_content(expected)


@pytest.mark.parametrize("name", list(MODELS))
def test_every_model_takes_an_incremental_erasure(name):
    model, data = fit_demo_model(name).model, load_demo_dataset()
    delta = DatasetDelta(Tables(), data.scale, data.reading, frozenset([hash_user_id(DEV)]))
    later_data, maps = delta.apply(data, incremental=True)
    assert maps.users.has_removals
    later = kithrec.Recommender(update_model(model, later_data, maps, None))
    assert DEV not in later.data.users
    assert later.recommend(ANA).height == 10


def test_a_partial_update_of_blend_keeps_everyone_else_as_they_were(monkeypatch):
    monkeypatch.setattr(policy, "MIN_PARTIAL_EVENT_COUNT", 0)
    model, data = fit_demo_model("blend").model, load_demo_dataset()
    delta = DatasetDelta(Tables(), data.scale, data.reading, frozenset([hash_user_id(DEV)]))
    later = update_model(model, *delta.apply(data, incremental=True), None)
    index = data.users.get_index(DEV)
    for name in ("collaborative.node_vectors", "ratings.users"):
        assert np.array_equal(later.state[name], np.delete(model.state[name], index, axis=0))
    fans, later_fans = model.state["collaborative.fans"], later.state["collaborative.fans"]
    assert np.array_equal(later_fans.values, fans.values[fans.columns != index])


def test_no_query_of_a_server_scans_the_events(path, tmp_path):
    from sqlalchemy import Engine, event

    store, statements = tmp_path / "events.db", set()
    Live(path, store).close()

    def trace_statements(connection, _):
        connection.set_trace_callback(statements.add)

    event.listen(Engine, "connect", trace_statements)
    try:
        with Live(path, store, fold_every=1e9) as live:
            live.add_events(build_events("Kim", "f101", id=1), idempotency_key="k")
            live.add_events(build_events("Kim", "f101", "f102", id=1))
            wait_until(
                lambda: any("SELECT kithrec_erasures.received_at" in s for s in [*statements])
            )
            live.erase("Kim")
    finally:
        event.remove(Engine, "connect", trace_statements)
    with Store(store) as opened, opened.read() as connection:
        plans = [
            row[-1]
            for statement in [*statements]
            if statement.startswith(("SELECT", "UPDATE", "DELETE"))
            for row in connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}")
        ]
    scanned = {plan.split()[1] for plan in plans if plan.startswith("SCAN")}
    assert "kithrec_store" in scanned
    assert not scanned & {"kithrec_events", "kithrec_batches", "kithrec_links", "kithrec_items"}
