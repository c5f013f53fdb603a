"""The PostgreSQL commands and the table reference in the manual's page on operations."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from kithrec import Live
from kithrec.storage.store_schema import METADATA
from tests.postgres import INITDB
from tests.stores import build_events, fetch_store_rows, list_events, open_live

PAGE = next((Path(__file__).parents[2] / "docs").rglob("operations.md")).read_text(encoding="utf-8")
postgres_only = pytest.mark.parametrize("store", ["postgresql"], indirect=True)


def test_every_table_and_column_is_documented():
    names = {name for table in METADATA.tables.values() for name in (table.name, *table.c.keys())}
    assert names - set(re.findall(r"`(\w+)`", PAGE)) == set()


@postgres_only
def test_backup_and_restore(store, path, tmp_path):
    path = path.rename(tmp_path / "live.kith")
    directories = [Path(sys.executable).parent, Path(INITDB).resolve().parent, os.environ["PATH"]]
    environment = os.environ | {"STORE": store, "PATH": os.pathsep.join(map(str, directories))}
    backup, restore = re.findall(r"(?s)```console\n(\$ pg_.*?)```", PAGE)

    def run_commands(block):
        script = re.sub(r"(?m)^\$ ", "", block)
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True)

    with Live(path, store, fold_every=1e9) as live:
        live.add_events(build_events("Kim", "f101"))
        run_commands(backup)
        live.add_events(build_events("Kim", "f102"))
    run_commands('kithrec train live.kith --store "$STORE" --once')
    assert len(list_events(path, "Kim")) == 2
    run_commands(restore)
    assert list_events(path, "Kim") == [("f101", None)]


@postgres_only
def test_an_erasure_waits_for_no_reader_and_leaves_no_statistics(store, path):
    with open_live(path, store) as live, psycopg.connect(store) as reader:
        live.add_events([{"user": "Zq9", "item": "f101", "id": f"Zq9-{i}"} for i in range(50)])
        live.add_links([{"user": "Zq9", "friend": "a"}, {"user": "a", "friend": "Zq9"}])
        reader.execute("ANALYZE").connection.commit()
        reader.execute("SELECT count(*) FROM kithrec_events")  # Its transaction stays open.
        live.erase("Zq9")
        assert live.add_events(build_events("Kim", "f101")).stored == 1
    assert fetch_store_rows(store, "SELECT user_id FROM kithrec_events") == [("Kim",)]
    query = "SELECT most_common_vals::text, histogram_bounds::text FROM pg_stats"
    statistics = str(fetch_store_rows(store, f"{query} WHERE schemaname = 'public'"))
    assert ("f101" in statistics, "Zq9" in statistics) == (True, False)


@postgres_only
def test_a_role_that_owns_no_table_can_write_and_erase(store, path):
    Live(path, store).close()
    role = f"writer_{psycopg.conninfo.conninfo_to_dict(store)['dbname']}"
    with psycopg.connect(store) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN")
        owner.execute(
            f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}"
        )
    with open_live(path, store.replace("app@", f"{role}@")) as live:
        live.add_events(build_events("Kim", "f101"))
        live.erase("Kim")
    assert fetch_store_rows(store, "SELECT * FROM kithrec_events") == []
