"""UTC days, numbered from the Unix epoch."""

import time
from datetime import date, timedelta
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, cast, func, literal_column

from kithrec.errors import KithrecError

SECONDS_PER_DAY = 86_400
DEFAULT_DAY_COUNT, MAX_DAY_COUNT = 30, 366


def build_day_expression(connection: Connection, seconds: ColumnElement[Any]) -> ColumnElement[Any]:
    """Return the SQL expression for the day number of a non-negative Unix time."""
    days = seconds.op("/")(literal_column(str(SECONDS_PER_DAY)))
    # On SQLite, SQLAlchemy's `floor` calls Python for each row. On PostgreSQL, a cast rounds.
    return cast(days, BigInteger) if connection.dialect.name == "sqlite" else func.floor(days)


def list_recent_days(day_count: int) -> range:
    """Return the last `day_count` day numbers, including today's."""
    if not 1 <= day_count <= MAX_DAY_COUNT:
        raise KithrecError(f"`days` must be from 1 to {MAX_DAY_COUNT}, not {day_count}.")
    today = int(time.time() // SECONDS_PER_DAY)
    return range(today + 1 - day_count, today + 1)


def to_date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)
