"""Insert and select many rows through the database driver: `COPY` or `executemany`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import polars as pl
from sqlalchemy import Connection, Table

type Row = tuple[Any, ...]
#: With fewer rows, a staging table costs PostgreSQL more than `COPY` saves.
MIN_COPY_ROWS = 1000
#: SQLite limits the parameters of one statement.
MAX_IDS_PER_STATEMENT = 10_000
_DTYPES = {str: pl.String, float: pl.Float64, int: pl.Int64}


def insert_rows(connection: Connection, table: Table, rows: Sequence[Row]) -> int:
    """Insert `rows`, skipping any that violates a unique index. Return the inserted count."""
    if connection.dialect.name == "sqlite":
        return connection.exec_driver_sql(_format_insert(table), list(rows)).rowcount
    if len(rows) < MIN_COPY_ROWS:
        arrays = ", ".join(f"%b::{column.type.compile(connection.dialect)}[]" for column in table.c)
        selection = f"SELECT * FROM unnest({arrays})"
        parameters = tuple(map(list, zip(*rows, strict=True)))
        statement = f"INSERT INTO {table.name} {selection} ON CONFLICT DO NOTHING"
        return connection.exec_driver_sql(statement, parameters).rowcount
    execute = connection.exec_driver_sql
    execute(f"CREATE TEMPORARY TABLE kithrec_staging (LIKE {table.name})")
    with _open_cursor(connection).copy("COPY kithrec_staging FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
    selection = f"SELECT * FROM kithrec_staging ORDER BY {', '.join(table.primary_key.c.keys())}"
    row_count = execute(f"INSERT INTO {table.name} {selection} ON CONFLICT DO NOTHING").rowcount
    execute("DROP TABLE kithrec_staging")
    return row_count


def select_rows(connection: Connection, table: Table, after: int, until: int) -> list[Row]:
    """Return the rows with `after < log_offset <= until`, in order."""
    return list(_open_cursor(connection).execute(_format_select(table, after, until)))


def select_frame(connection: Connection, table: Table, after: int, until: int) -> pl.DataFrame:
    """Return the rows of `select_rows` as a frame."""
    schema = {column.name: _DTYPES[column.type.python_type] for column in table.c}
    if connection.dialect.name == "sqlite":
        return pl.DataFrame(select_rows(connection, table, after, until), schema, orient="row")
    statement = f"COPY ({_format_select(table, after, until)}) TO STDOUT (FORMAT csv, HEADER)"
    with _open_cursor(connection).copy(statement) as copy:
        return pl.read_csv(b"".join(copy), schema=schema)


def _open_cursor(connection: Connection) -> Any:
    return connection.connection.cursor()


@cache
def _format_insert(table: Table) -> str:
    placeholders = ", ".join("?" * len(table.c))
    return f"INSERT INTO {table.name} VALUES ({placeholders}) ON CONFLICT DO NOTHING"


def _format_select(table: Table, after: int, until: int) -> str:
    condition = f"log_offset > {after:d} AND log_offset <= {until:d}"
    return f"SELECT * FROM {table.name} WHERE {condition} ORDER BY log_offset"
