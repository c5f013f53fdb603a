"""Normalisation and validation of event times and item dates."""

import re
import time
from collections.abc import Sequence

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io.schemas import normalise_name
from kithrec.io.table import ATTRIBUTE_PREFIX, Table
from kithrec.io.times import MIN_UNIX_TIME

#: A local time without a zone is read as UTC, and no zone is more than 14 hours ahead of UTC.
MAX_CLOCK_LEAD_SECONDS = 14 * 3600
#: Spreadsheets count days from 1899-12-30. These are the day numbers of 1950 and 2100.
SERIAL_DATE_RANGE = (18_264, 73_051)
UNIX_EPOCH_SERIAL_DATE = 25_569
SECONDS_PER_DAY = 86_400
_DATE_COLUMN_NAME = r"^date|date$|(ed|en)(at|on)$|^(when|released|published|created|added)$"
_TIME = pl.col("time")


def normalise_times(tables: Sequence[Table], converts_serial_dates: bool = True) -> None:
    """Convert spreadsheet day numbers, and clear times that are ahead of the clock, in place.

    Raises:
        KithrecError: If one table has dates and another has only ordinal times.
    """
    timed_tables = [
        table for table in tables if "time" in table.rows.columns and table.rows["time"].count()
    ]
    for table in timed_tables if converts_serial_dates else ():
        _convert_serial_dates(table)
    tables_by_type = {
        bool((table.rows["time"].abs() >= MIN_UNIX_TIME).any()): table for table in timed_tables
    }
    if len(tables_by_type) > 1:
        dated, ordinal = tables_by_type[True], tables_by_type[False]
        raise KithrecError(
            f"{dated.name} has dates, and {ordinal.name} has times such as "
            f"{ordinal.rows['time'].drop_nulls()[0]:.0f}, which only order its rows. "
            "Write the times of both in one format."
        )
    for table in timed_tables:
        _clear_future_times(table)


def convert_serial_date_attributes(items: Table) -> None:
    """Rewrite each date column of `items` that holds spreadsheet day numbers as ISO dates."""
    for column in items.rows.iter_columns():
        name = column.name.removeprefix(ATTRIBUTE_PREFIX)
        if not (
            column.name.startswith(ATTRIBUTE_PREFIX)
            and re.search(_DATE_COLUMN_NAME, normalise_name(name))
        ):
            continue
        days = column.cast(pl.Float64, strict=False)
        is_serial = days.is_between(*SERIAL_DATE_RANGE)
        if days.count() and is_serial.all():
            dates = (days.cast(pl.Int32) - UNIX_EPOCH_SERIAL_DATE).cast(pl.Date).cast(pl.String)
            items.rows = items.rows.with_columns(dates.fill_null(column))
            items.add_note(f"read the numbers in {name!r} as a spreadsheet's day numbers.")


def _convert_serial_dates(table: Table) -> None:
    name, times = table.column_names.get("time", "time"), table.rows["time"]
    # Under a name such as "timestamp", whole numbers may only order the rows.
    is_date_column = re.search(_DATE_COLUMN_NAME, normalise_name(name)) or (times % 1 != 0).any()
    if is_date_column and times.is_between(*SERIAL_DATE_RANGE).all():
        seconds = (_TIME - UNIX_EPOCH_SERIAL_DATE) * SECONDS_PER_DAY
        table.rows = table.rows.with_columns(seconds.round())
        table.add_note(f"read the numbers in {name!r} as a spreadsheet's day numbers.")


def _clear_future_times(table: Table) -> None:
    """Make future rows undated. Clamping them to the clock would make each fit differ."""
    is_future = _TIME.gt(time.time() + MAX_CLOCK_LEAD_SECONDS).fill_null(False)
    lines = table.rows["line"].filter(table.rows.select(is_future).to_series())
    if lines.is_empty():
        return
    table.add_note(
        f"{len(lines):,} row(s) have a time in the future (first at {table.unit} {lines[0]}). "
        "That time is not used."
    )
    # In an update an undated row is the latest, so it would override a later row of its own file.
    # It takes the time of the next row for the same pair instead, if there is one.
    owner = "user" if "user" in table.rows.columns else "group"
    next_valid_time = pl.when(~is_future).then(_TIME).backward_fill().over(owner, "item")
    rows = table.rows.with_columns(
        time=pl.when(is_future).then(next_valid_time).otherwise(_TIME),
        future_time=pl.when(is_future).then(_TIME),
    )
    # Row order breaks ties, so future rows keep their relative order and precede all others.
    table.rows = rows.sort("future_time", nulls_last=True, maintain_order=True).drop("future_time")
