"""Connection strings, isolation, pooling and reconnection."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import psycopg
import pytest

from kithrec.errors import KithrecError
from kithrec.io.connection_strings import parse_postgres_address
from kithrec.storage.database import Database
from tests.postgres import run_pgbouncer, run_postgres


@pytest.fixture(scope="module")
def server():
    with run_postgres() as server:
        yield server


def fetch_scalar(database, statement):
    with database.open_transaction() as connection:
        return connection.exec_driver_sql(statement).scalar()


def run_concurrent_increments(address):
    with closing(Database(address, False)) as database, ThreadPoolExecutor(4) as pool:
        with database.open_transaction() as connection:
            connection.exec_driver_sql("DROP TABLE IF EXISTS counter")
            connection.exec_driver_sql("CREATE TABLE counter AS SELECT 0 AS n")
        statements = ["UPDATE counter SET n = n + 1 RETURNING n"] * 100
        return sorted(pool.map(fetch_scalar, [database] * 100, statements))


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("postgresql://h1:5432,h2:5433/db", {"host": "h1,h2", "port": "5432,5433"}),
        ("postgres://h1,h2:5433/db", {"host": "h1,h2", "port": ",5433"}),
        ("postgresql+psycopg://[::1]/db?password=a+b", {"host": "::1", "password": "a+b"}),
        ("postgresql://u:a%40b@h/db?user=u@x", {"password": "a@b", "user": "u@x"}),
        ("postgresql://h/db?connect_timeout=30", {"connect_timeout": "30"}),
        ("sslmode=require host = h password='a://b'", {"password": "a://b", "connect_timeout": 3}),
    ],
)
def test_address_is_parsed_as_libpq_does(address, expected):
    assert expected.items() <= parse_postgres_address(address).items()


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://u:a@secret@h/db",
        "postgresql://u:1/secret@h/db",
        "postgresql://u:secret",
        "postgresql://u:secret%zz@h/db",
        "host=h password=a secret",
        "mysql://u:secret@h/db",
    ],
)
def test_invalid_address_is_rejected_without_its_password(address):
    with pytest.raises(KithrecError, match="postgresql://") as raised:
        Database(address, True)
    assert "secret" not in str(raised.value)


def test_both_syntaxes_connect_and_hide_the_password(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for address in (
        f"host={server.directory} dbname=postgres user=app password=secret",
        f"postgresql://app:secret@{quote(server.directory, safe='')}/postgres",
    ):
        with closing(Database(address, True)) as database:
            assert fetch_scalar(database, "SELECT current_user") == "app"
            assert "secret" not in database.name
    assert not list(tmp_path.iterdir())


def test_path_with_equals_sign_is_sqlite():
    assert parse_postgres_address("env=prod/store.db") is None


def test_writers_queue_under_a_stricter_default_isolation(server):
    option = quote("-c default_transaction_isolation=serializable")
    assert run_concurrent_increments(f"{server.url}&options={option}") == list(range(1, 101))


def test_transaction_pooler_shares_no_session_state(server):
    with run_pgbouncer(server) as url:
        assert run_concurrent_increments(url) == list(range(1, 101))
        with closing(Database(url, False)) as database:
            assert fetch_scalar(database, "SHOW lock_timeout") == "10s"
            with psycopg.connect(url) as other_client:
                assert other_client.execute("SHOW lock_timeout").fetchone() == ("0",)


def test_terminated_connection_is_replaced(server):
    with closing(Database(server.url, False)) as database:
        pid = fetch_scalar(database, "SELECT pg_backend_pid()")
        with psycopg.connect(server.url) as admin:
            admin.execute("SELECT pg_terminate_backend(%s, 5000)", [pid])
        assert fetch_scalar(database, "SELECT pg_backend_pid()") != pid
        assert fetch_scalar(database, "SHOW lock_timeout") == "10s"
