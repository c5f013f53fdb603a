"""Durable transactions on SQLite or PostgreSQL, with driver errors translated."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, exc

from kithrec.errors import KithrecError, StoreUnavailableError
from kithrec.io.connection_strings import (
    TIMEOUT_SECONDS,
    format_postgres_address,
    parse_postgres_address,
)

#: The cache of 16 MB holds the interior pages of the events' index, which every write traverses.
SQLITE_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "secure_delete = ON",
    "cache_size = -16000",
)
#: Transaction-scoped (`SET LOCAL`), because a transaction pooler shares sessions among clients.
#: The idle timeout stops a suspended process from blocking the other writers.
_POSTGRES_SETTINGS = (
    "SELECT set_config('synchronous_commit', 'on', true), "
    f"set_config('lock_timeout', '{TIMEOUT_SECONDS}s', true), "
    f"set_config('idle_in_transaction_session_timeout', '{3 * TIMEOUT_SECONDS}s', true)"
)


class MissingStoreError(KithrecError):
    """No store exists at an address, and none was to be created."""


class Database:
    """A connection pool for `address`: a SQLite path or a libpq connection string.

    A missing SQLite file is created only if `create` is true. `name`, for messages, and
    `address`, for reconnecting, contain no password.
    """

    def __init__(self, address: str | os.PathLike[str], create: bool) -> None:
        parameters = parse_postgres_address(os.fspath(address))
        self.is_postgres = parameters is not None
        if parameters is None:
            self.name = str(_resolve_sqlite_path(address, create))
            self.address = os.path.realpath(self.name)
            url = URL.create("sqlite", database=self.name)
            # A commit empties the page caches of all other connections, so reuse the latest one.
            self._engine = create_engine(
                url, connect_args={"timeout": TIMEOUT_SECONDS}, pool_use_lifo=True
            )
            event.listen(self._engine, "connect", _configure_sqlite)
        else:
            self.name = format_postgres_address(parameters)
            self.address = _format_conninfo(parameters)
            # Writers queue on a row lock. At a stricter isolation level they would fail instead.
            self._engine = create_engine(
                "postgresql+psycopg://", connect_args=parameters, isolation_level="READ COMMITTED"
            )
        #: Bulk operations use the driver's cursor, whose errors SQLAlchemy does not wrap.
        self._driver_error: type[Exception] = self._engine.dialect.loaded_dbapi.Error

    @contextmanager
    def open_transaction(self) -> Iterator[Connection]:
        """Yield a connection, and commit durably unless the block raises."""
        with self._translate_errors(), self._engine.connect() as connection:
            if self.is_postgres:
                _begin_postgres_transaction(connection)
            yield connection
            connection.commit()

    def fetch_rows(self, statement: str, parameters: tuple[Any, ...]) -> Sequence[Any]:
        """Run one query in the driver's syntax. On SQLite, it is much faster than `transaction`."""
        if self.is_postgres:
            with self.open_transaction() as connection:
                return connection.exec_driver_sql(statement, parameters).all()
        with self._translate_errors(), closing(self._engine.raw_connection()) as driver_connection:
            (cursor := driver_connection.cursor()).execute(statement, parameters)
            return cursor.fetchall()

    def truncate_wal(self) -> None:
        """Remove deleted rows from SQLite's write-ahead log. PostgreSQL has autovacuum."""
        if not self.is_postgres:
            with self._translate_errors(), self._engine.connect() as connection:
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise StoreUnavailableError(f"The store {self.name} is busy.")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise `StoreUnavailableError` with the first line only: later lines quote row data."""
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError, self._driver_error) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise StoreUnavailableError(f"The store {self.name} cannot be used: {cause}.") from None


def _format_conninfo(parameters: dict[str, Any]) -> str:
    from psycopg.conninfo import make_conninfo

    return make_conninfo(**{key: parameters[key] for key in parameters if "password" not in key})


def _begin_postgres_transaction(connection: Connection) -> None:
    """Apply `_POSTGRES_SETTINGS`, reconnecting once if the server closed the pooled connection.

    Nothing has been written yet, so the retry is safe, and it saves the round trip of a pre-ping.
    """
    try:
        connection.exec_driver_sql(_POSTGRES_SETTINGS)
    except exc.DBAPIError as error:
        if not error.connection_invalidated:
            raise
        connection.rollback()
        connection.exec_driver_sql(_POSTGRES_SETTINGS)


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # Setting `auto_vacuum` is a write, so only a new file gets it.
    if not connection.execute("PRAGMA page_count").fetchone()[0]:
        connection.execute("PRAGMA auto_vacuum = FULL")
    for setting in SQLITE_SETTINGS:
        connection.execute(f"PRAGMA {setting}")
    connection.commit()


def _resolve_sqlite_path(address: str | os.PathLike[str], create: bool) -> Path:
    path = Path(address).expanduser().absolute()
    if not path.exists():
        if not (create and path.parent.is_dir()):
            raise MissingStoreError(f"There is no store at {os.fspath(address)}.")
        path.touch(0o600)
    return path
