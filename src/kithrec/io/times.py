"""Conversion of cells to Unix times. A cell that cannot be parsed becomes null."""

from collections.abc import Iterable

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io.cells import to_number_column

_CLOCK_FORMATS = (
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f",
    " %H:%M",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M:%S %p%#z",
    " %I:%M %p",
    "",
)
UNAMBIGUOUS_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
)
AMBIGUOUS_DATE_FORMATS = {True: ("%d/%m/%Y", "%d-%m-%Y"), False: ("%m/%d/%Y", "%m-%d-%Y")}
_SHORT_DATE = r"^(\d\d?[/.-]\d\d?[/.]|\d\d?-[A-Za-z]+-)"
#: Substitutions before parsing: ISO's T, named zones, and two-digit years as POSIX reads them.
_REWRITE_RULES = (
    # The format of C's `ctime`, as in "Sat Mar 14 00:00:00 2015".
    (r"^[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) ([\d:]{8}) (\d{4})$", "${1} ${2} ${4} ${3}"),
    (r"(\d)T(\d)", "${1} ${2}"),
    (r" ?([+-]\d\d:?\d\d) [A-Z]{2,5}$", "${1}"),
    (r" ?(?:UTC|GMT)([+-])(\d)(:\d\d)?$", "${1}0${2}${3}"),
    (r" ?(?:UTC|GMT)([+-]\d\d)", "${1}"),
    (r" ?(UTC|GMT)$", "Z"),
    (rf"{_SHORT_DATE}(69|[7-9]\d)( |$)", "${1}19${2}${3}"),
    (rf"{_SHORT_DATE}(\d\d)( |$)", "${1}20${2}${3}"),
)
#: The formats of dates written as one number, such as 20240501, by digit count.
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
#: As seconds this is the year 5138, so a larger number is in milliseconds or finer.
_MAX_SECONDS = 1e11
#: A time below this is an ordinal or a spreadsheet's day number, and not Unix seconds.
MIN_UNIX_TIME = 10**7


def to_time_column(
    column: pl.Series, time_format: str | None = None, day_first: bool | None = None
) -> tuple[pl.Series, bool | None]:
    """Return `column` as Unix seconds, and whether the day precedes the month, if known.

    A time without a zone is read as UTC.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / 1e6, day_first
    if time_format is not None:
        if time_format.startswith(("%d", "%m")):
            day_first = time_format.startswith("%d")
        text = column.cast(pl.String)
        times = _parse_formats(text, [time_format])
        # A bare day/month format only sets the order, so times of day and short years also parse.
        if time_format not in (*AMBIGUOUS_DATE_FORMATS[True], *AMBIGUOUS_DATE_FORMATS[False]):
            return times, day_first
    numbers = column.cast(pl.Float64, strict=False)
    if 2 * numbers.count() >= column.count():
        return _parse_numeric_times(to_number_column(column)), day_first
    return _parse_text_times(column, day_first)


def are_plain_seconds(cells: Iterable[object]) -> bool:
    """Return whether all `cells` are floats that `to_time_column` would return unchanged."""
    max_compact_date = 21 * 10 ** (min(_COMPACT_FORMATS) - 2)
    return all(
        isinstance(cell, float) and max_compact_date < cell <= _MAX_SECONDS for cell in cells
    )


def _parse_numeric_times(numbers: pl.Series) -> pl.Series:
    for digits, time_format in _COMPACT_FORMATS.items():
        if numbers.is_between(19 * 10 ** (digits - 2), 21 * 10 ** (digits - 2)).all():
            dates = _parse_format(numbers.cast(pl.Int64).cast(pl.String), time_format)
            if 2 * dates.count() > numbers.count():
                return dates
    while (too_large := numbers > _MAX_SECONDS).any():
        numbers = (numbers / 1000).zip_with(too_large.fill_null(False), numbers)
    return numbers


def _parse_text_times(text: pl.Series, day_first: bool | None) -> tuple[pl.Series, bool | None]:
    for pattern, replacement in _REWRITE_RULES:
        text = text.str.replace(pattern, replacement)
    times = _parse_days(text, UNAMBIGUOUS_DATE_FORMATS)
    if times.null_count() == text.null_count():
        return times, day_first
    times_by_order = {
        is_day_first: _parse_days(text, date_formats)
        for is_day_first, date_formats in AMBIGUOUS_DATE_FORMATS.items()
    }
    if day_first is None and not times_by_order[True].equals(times_by_order[False]):
        if times_by_order[True].count() == times_by_order[False].count():
            ambiguous_cell = text.filter(times_by_order[True].ne_missing(times_by_order[False]))[0]
            raise KithrecError(
                f"{ambiguous_cell!r} may have the day or the month first. "
                "Pass `time_format='%d/%m/%Y'` or `time_format='%m/%d/%Y'`"
            )
        day_first = times_by_order[True].count() > times_by_order[False].count()
    return times.fill_null(times_by_order[bool(day_first)]), day_first


def _parse_days(text: pl.Series, date_formats: Iterable[str]) -> pl.Series:
    return _parse_formats(
        text,
        (
            date_format + clock_format
            for date_format in date_formats
            for clock_format in _CLOCK_FORMATS
        ),
    )


def _parse_formats(text: pl.Series, formats: Iterable[str]) -> pl.Series:
    """Parse each cell with the first of `formats` that matches it."""
    times = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    for time_format in formats:
        unparsed = text.filter(times.is_null()).drop_nulls()
        if unparsed.is_empty():
            break
        sample = unparsed.gather_every(max(1, len(unparsed) // 200))
        if _parse_format(sample, time_format).count():
            times = times.fill_null(_parse_format(text, time_format))
    return times


def _parse_format(text: pl.Series, time_format: str) -> pl.Series:
    parsed = text.str.to_datetime(time_format, strict=False, time_zone="UTC", time_unit="us")
    return parsed.dt.epoch("us") / 1e6
