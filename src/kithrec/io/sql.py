"""Read the result of an SQL query from PostgreSQL or SQLite as a frame."""

import io
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io import limits
from kithrec.io.connection_strings import TIMEOUT_SECONDS, parse_postgres_address

DATABASE_VARIABLE = "DATABASE_URL"
#: The number of rows that are fetched between two checks of the size limits.
BATCH_ROWS = 100_000
#: Makes the text form of times and floats independent of the server's settings.
_OUTPUT_SETTINGS = (
    "SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 1"
)


@dataclass(frozen=True)
class Query:
    """An SQL query that can be passed wherever a table is accepted.

    It runs in a read-only transaction each time the table is read.

    Args:
        sql: One `SELECT` statement. Its column names are matched as a file's header is.
        database: A PostgreSQL connection string or the path of a SQLite file. The default is the
            environment variable `DATABASE_URL`. It is never saved, and its password is never shown.
    """

    sql: str
    database: str | os.PathLike[str] | None = field(default=None, repr=False)


def read_query(query: Query, name: str) -> pl.DataFrame:
    """Return the rows of `query`. `name` identifies it in error messages."""
    address = os.environ.get(DATABASE_VARIABLE) if query.database is None else query.database
    if not address:
        raise KithrecError(f"Cannot run {name}: pass `database` or set {DATABASE_VARIABLE}.")
    parameters = parse_postgres_address(os.fspath(address))
    if parameters is None:
        return _read_sqlite(query.sql, Path(address).expanduser(), name)
    return _read_postgres(query.sql, parameters, name)


def _read_postgres(sql: str, parameters: dict[str, Any], name: str) -> pl.DataFrame:
    """Transfer the rows with `COPY`. All columns but floats and booleans stay text, as in CSV."""
    import psycopg

    subquery = f"(\n{sql.rstrip().removesuffix(';')}\n)"  # The newline ends a trailing comment.
    parameters["client_encoding"] = "utf8"
    content = io.BytesIO()
    try:
        with psycopg.connect(**parameters) as connection:
            connection.read_only = True
            cursor = connection.execute(_OUTPUT_SETTINGS)
            columns = cursor.execute(f"SELECT * FROM {subquery} AS query LIMIT 0").description or []
            _check_column_names((column.name for column in columns), name)
            with cursor.copy(f"COPY {subquery} TO STDOUT (FORMAT csv, HEADER)") as copy:
                for rows in batched(copy, BATCH_ROWS, strict=False):
                    content.write(b"".join(rows))
                    limits.check_size(name, content.tell(), content.tell())
    except psycopg.Error as error:
        raise _create_error(name, error) from None
    content.seek(0)
    types = {column.name: column.type_display for column in columns}
    return pl.read_csv(content, infer_schema=False).with_columns(
        pl.col(key for key in types if types[key] in ("float4", "float8")).cast(pl.Float64),
        pl.col(key for key in types if types[key] == "bool") == "t",
    )


def _read_sqlite(sql: str, path: Path, name: str) -> pl.DataFrame:
    """Fetch in batches. A SQLite column can mix types, so every row takes part in inference."""
    import sqlite3

    if not path.is_file():  # The path is not quoted: it may be a mistyped URI with a password.
        raise KithrecError(
            f"Cannot run {name}: `database` is neither a SQLite file nor a postgresql:// URI."
        )
    uri = f"{path.absolute().as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, timeout=TIMEOUT_SECONDS, uri=True)) as connection:
            cursor = connection.execute(sql)
            names = [column[0] for column in cursor.description or ()]
            _check_column_names(names, name)
            frames = [pl.DataFrame(schema=dict.fromkeys(names, pl.Null))]
            while rows := cursor.fetchmany(BATCH_ROWS):
                limits.check_cells(name, len(frames) * BATCH_ROWS, len(names))
                frames.append(pl.DataFrame(rows, names, orient="row", infer_schema_length=None))
            return pl.concat(frames, how="vertical_relaxed")
    except (sqlite3.Error, pl.exceptions.PolarsError) as error:
        raise _create_error(name, error) from None


def _check_column_names(names: Iterable[str], name: str) -> None:
    names = list(names)
    if not names or len(set(names)) < len(names):
        raise KithrecError(f"Expected {name} to return columns with distinct names, got {names}.")


def _create_error(name: str, error: Exception) -> KithrecError:
    return KithrecError(f"Cannot run {name}: {str(error).partition('\n')[0].rstrip('.')}.")
