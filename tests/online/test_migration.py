"""Migrating a store of version 1, whose files were written by that release.

In the sample, two servers share the store. `behind.kith` has read to position 4 and `ahead.kith`
to position 6, of 7. The store has deleted the payloads up to 4. `gone` was erased through the
store, and `late` only in `ahead.kith`, while an event of theirs was waiting.
"""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

import kithrec
from kithrec import KithrecError, Live
from kithrec.storage.store import Store
from tests.helpers import fit_quickly, parse_dataset
from tests.stores import build_events, fetch_store_rows, list_events

SAMPLE = Path(__file__).parents[1] / "formats" / "two-servers" / "1"
KILLED_MIGRATION = """
import os, sys
from pathlib import Path
from kithrec.storage.store import Store
from kithrec.storage.transaction import WriteTransaction
WriteTransaction.save_head = lambda self: os._exit(9)
Store(sys.argv[1], model_paths=[Path("ahead.kith")])
"""


@pytest.fixture
def old_store(store, tmp_path, monkeypatch):
    """The sample's store, with its model files in the working directory."""
    monkeypatch.chdir(shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True))
    if "://" in store:
        with closing(sqlite3.connect("events.db")) as source, psycopg.connect(store) as target:
            tables = source.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
            for name, definition in tables.fetchall():
                target.execute(definition.replace("DOUBLE", "DOUBLE PRECISION"))
                for row in source.execute(f"SELECT * FROM {name}"):
                    target.execute(
                        f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(row))})", row
                    )
    return store


def assert_is_complete(path):
    data = kithrec.load(path).data
    assert list(data.users) == ["ana", "ben", "cy"]
    assert list_events(path, "ana") == [("a", 5), *[("b", None)] * 3, ("c", None), ("d", None)]
    assert list_events(path, "ben") == [("a", 4), ("c", 2), ("d", None)]
    assert list_events(path, "cy") == [("a", None)] * 2
    assert data.tables().links.rows() == [("ana", "ben", 1)]
    assert data.tables().items.drop_nulls().rows() == [("c", "2", "Sea")]


@pytest.mark.parametrize("first", ["ahead.kith", "behind.kith"])
def test_two_servers_at_different_offsets_end_with_the_same_data(old_store, tmp_path, first):
    paths = sorted(tmp_path.glob("*.kith"), key=lambda path: path.name != first)
    paths[1].rename(hidden_path := tmp_path / "on another host")
    Live(paths[0], old_store).close()
    hidden_path.rename(paths[1])
    with Live(paths[1], old_store) as live:
        assert live.add_events(build_events("ben", "c", rating=2, id="r1")).stored == 0
        assert live.add_events(build_events("gone", "a") + build_events("late", "a")).stored == 0
    for path in paths:
        kithrec.update(path)
        assert_is_complete(path)
    [(room,)] = fetch_store_rows(old_store, "SELECT state FROM kithrec_rooms")
    assert ('"ana"' in room, '"late"' in room) == (True, False)
    with Store(old_store) as store:
        store.purge(received_since=0)
    assert list_events(kithrec.update(paths[0]), "ana") == [("a", 5), ("b", None)]


def test_a_killed_migration_changes_nothing(old_store, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED_MIGRATION, old_store], check=False)
    assert killed.returncode == 9
    kithrec.update("ahead.kith", store=old_store)
    assert_is_complete(tmp_path / "ahead.kith")


def test_the_migration_waits_for_a_model_file_with_the_deleted_events(old_store, tmp_path):
    with pytest.raises(KithrecError, match="would be lost"):
        fit_quickly(parse_dataset("a b"), "popular").save("ahead.kith")
    for path in tmp_path.glob("*.kith"):
        path.unlink()
    with pytest.raises(KithrecError, match="The store is unchanged"):
        Store(old_store)
    kithrec.update(shutil.copy(SAMPLE / "ahead.kith", tmp_path), store=old_store)
    assert_is_complete(tmp_path / "ahead.kith")


def test_a_new_store_receives_the_journal(store, tmp_path):
    path = shutil.copy(SAMPLE / "behind.kith", tmp_path)
    kithrec.update(path, forget_users=["late"])
    Live(path, store).close()
    rows = fetch_store_rows(
        store, "SELECT user_id, item_id FROM kithrec_events ORDER BY log_offset"
    )
    assert rows == [("ana", "b"), ("ana", "b"), ("ana", "c"), ("ben", "c")]
