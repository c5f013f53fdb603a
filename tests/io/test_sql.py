"""Source tables from SQL queries, on SQLite and PostgreSQL."""

import sqlite3
from contextlib import closing
from urllib.parse import quote

import polars as pl
import psycopg
import pytest

import kithrec
from kithrec import KithrecError, Query
from kithrec.ingest.tabular.reader import read_table
from kithrec.io import limits, schemas, sql
from tests.postgres import run_postgres

RATINGS_CSV = """user,item,rating,time
007,9007199254740993,,
"Zoë, ""Z""\",2,4.5,2024-03-01 09:00:00.25
null,2,1,2024-03-02 10:00:00
007,3,2,2024-03-03 11:00:00
"""
SETUP = """
CREATE TABLE ratings (user_id text, item_id bigint, stars numeric, rated_at timestamp);
INSERT INTO ratings VALUES ('007', 9007199254740993, NULL, NULL),
    ('Zoë, "Z"', 2, 4.5, '2024-03-01 09:00:00.25'), ('null', 2, 1, '2024-03-02 10:00:00'),
    ('007', 3, 2, '2024-03-03 11:00:00');
"""
ALL_RATINGS = "SELECT * FROM ratings"


@pytest.fixture(scope="module")
def postgres_url():
    with run_postgres() as server:
        with psycopg.connect(server.url) as connection:
            connection.execute(SETUP)
        yield f"{server.url}&password=secret&options={quote('-c datestyle=SQL,MDY')}"


@pytest.fixture
def sqlite_path(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "app #1?.db")) as connection:
        connection.executescript(SETUP)
    return path


@pytest.fixture(params=["sqlite_path", "postgres_url"])
def database(request, monkeypatch):
    monkeypatch.setattr(sql, "BATCH_ROWS", 1)
    return request.getfixturevalue(request.param)


def read_rows(source, schema=schemas.RATINGS):
    return read_table(source, schema).rows.drop("line")


@pytest.mark.parametrize("suffix", ["", " ;\n", " -- comment", " WHERE user_id LIKE '%'"])
def test_query_equals_the_same_rows_in_a_file(database, tmp_path, suffix):
    (tmp_path / "ratings.csv").write_text(RATINGS_CSV, encoding="utf-8")
    expected = read_rows(tmp_path / "ratings.csv")
    assert read_rows(Query(ALL_RATINGS + suffix, database)).equals(expected)


def test_postgres_types_are_converted(postgres_url):
    events = "SELECT 1e15::float8 AS user, 1 AS item, true AS rating, to_timestamp(1e9) AS time"
    assert read_rows(Query(events, postgres_url)).row(0) == ("1000000000000000", "1", 1, 1e9)
    links = Query("SELECT 1 AS user, ARRAY[2, 3] AS friends", postgres_url)
    assert read_rows(links, schemas.LINKS).rows() == [("1", "2"), ("1", "3")]


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_sqlite_column_may_mix_types(sqlite_path, monkeypatch, batch_rows):
    monkeypatch.setattr(sql, "BATCH_ROWS", batch_rows)
    query = Query("SELECT 1 AS user, 2 AS item UNION ALL SELECT 'ana', 3", sqlite_path)
    assert read_rows(query).rows() == [("1", "2"), ("ana", "3")]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("SELECT * FROM missing", "Cannot run the ratings query: .*missing"),
        ("SELECT user_id, user_id FROM ratings", "distinct names"),
        ("SELECT NULL AS user_id, item_id FROM ratings", "query, row 1: the user is empty"),
        (f"{ALL_RATINGS} WHERE item_id = 0", "the ratings query has no rows"),
        ("DELETE FROM ratings RETURNING *", "Cannot run"),
        ("", "the ratings query"),
    ],
)
def test_bad_query_is_reported_and_changes_nothing(database, statement, message):
    with pytest.raises(KithrecError, match=message):
        kithrec.Dataset.load(Query(statement, database))
    assert read_rows(Query(ALL_RATINGS, database)).height == 4


def test_result_past_the_memory_limit_is_rejected(database, monkeypatch):
    monkeypatch.setattr(limits, "MEMORY_PER_TEXT_BYTE", 10**15)
    monkeypatch.setattr(limits, "MEMORY_PER_CELL", 10**15)
    with pytest.raises(KithrecError, match="GB of memory"):
        read_rows(Query(ALL_RATINGS, database))


def test_commands_read_every_table_from_the_environment(database, run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", str(database))
    path = tmp_path / "model.kith"
    (tmp_path / "links.csv").write_text("user,friend\n007,file\n")
    status, _, messages = run_cli(
        *("fit", "-o", path, "--model", "popular", "--ratings-query", ALL_RATINGS),
        *("--links", tmp_path / "links.csv"),
        *("--links-query", "SELECT '007' AS user_id, 'query' AS friend_id"),
        *("--items-query", "SELECT 2 AS item_id, 'Heat' AS title"),
        *("--groups-query", "SELECT 'club' AS group_id, '007' AS user_id"),
        *("--group-history-query", "SELECT 'club' AS group_id, 2 AS item_id"),
        *("--forget-users-query", "SELECT user_id FROM ratings WHERE stars = 1"),
    )
    assert status == 0, messages
    assert b"secret" not in path.read_bytes() + messages.encode()
    new_rows = ("--ratings-query", "SELECT 'new' AS user_id, 2 AS item_id")
    no_users = ("--forget-users-query", "SELECT user_id FROM ratings WHERE stars = 0")
    assert run_cli("update", path, *new_rows, *no_users)[0] == 0
    tables = kithrec.load(path).data.tables()
    assert set(tables.ratings["user"]) == {"007", 'Zoë, "Z"', "new"}
    assert set(tables.links["friend"]) == {"file", "query"}
    assert tables.items.filter(pl.col("item") == "2")["title"].item() == "Heat"
    assert (tables.groups.height, tables.group_history.height) == (1, 1)


def test_output_cannot_replace_the_database(sqlite_path, run_cli):
    query = ("--ratings-query", ALL_RATINGS, "--database", sqlite_path)
    assert "also an input" in run_cli("fit", *query, "-o", sqlite_path)[2]


def test_bad_address_is_reported_without_its_password(run_cli, tmp_path, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    inspect = ("inspect", "--ratings-query", ALL_RATINGS)
    assert "pass --database or set DATABASE_URL" in run_cli(*inspect)[2]
    assert "needs a query" in run_cli("inspect", "--database", "app.db")[2]
    assert "--ratings-query" in run_cli("inspect")[2]
    for address in (f"host={tmp_path} password=secret", "postgresql:/u:secret@h", "x://u:secret@h"):
        status, _, messages = run_cli(*inspect, "--database", address)
        assert status == 2
        assert "secret" not in messages + repr(Query(ALL_RATINGS, address))
