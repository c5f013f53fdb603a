"""Parsing of numbers and dates in item attributes and filter operands.

Requests may run in a forked process, so this module does not call Polars.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.io.cells import FULL_WIDTH_DIGITS
from kithrec.io.times import AMBIGUOUS_DATE_FORMATS, UNAMBIGUOUS_DATE_FORMATS

type DateParser = Callable[[str], datetime]

#: A leading zero marks a code, such as a postcode, and not a number.
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_THOUSANDS_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+")
_NUMBER_FORMATTING = re.compile(r"^[$€£¥₹] ?| ?[$€£¥₹]$|(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
_ASCII_DIGITS = str.maketrans(FULL_WIDTH_DIGITS)
_MAX_NUMBER_LENGTH = 40
_SHORT_MONTH_FORMATS = ("%d-%b-%Y", "%d %b %Y", "%b %d, %Y")
#: The number of distinct values from which a column's date format is inferred.
_DATE_SAMPLE_SIZE = 300


def has_decimal_commas(values: Sequence[str]) -> bool:
    """Return whether an ambiguous value such as `1,200` is a decimal among these `values`.

    One value such as `1,5` does not outweigh several ambiguous ones.
    """
    candidates = (_strip_number_formatting(value) for value in values if "," in value)
    with_comma = [value for value in candidates if _DECIMAL_COMMA.fullmatch(value)]
    decimal_count = sum(not _THOUSANDS_GROUPED.fullmatch(value) for value in with_comma)
    return decimal_count > (len(with_comma) > 2)


def parse_number(text: str, prefers_decimal_comma: bool = False) -> float:
    """Return `text` as a number, or NaN. `prefers_decimal_comma` decides a value like `1,200`."""
    text = _strip_number_formatting(text)
    if "," in text:
        is_grouped = _THOUSANDS_GROUPED.fullmatch(text)
        if _DECIMAL_COMMA.fullmatch(text) and (prefers_decimal_comma or not is_grouped):
            text = text.replace(".", "").replace(",", ".")
        elif is_grouped:
            text = text.replace(",", "")
    return float(text) if _NUMBER.fullmatch(text) else np.nan


def infer_date_parser(values: Sequence[str]) -> DateParser:
    """Return the parser that reads the most `values`; ISO only, if day and month are ambiguous."""
    sample = [value for value in values if re.match(r".{,20}\d+\D+\d", value)][:_DATE_SAMPLE_SIZE]
    formats = [
        *UNAMBIGUOUS_DATE_FORMATS,
        *_SHORT_MONTH_FORMATS,
        *AMBIGUOUS_DATE_FORMATS[True],
        *AMBIGUOUS_DATE_FORMATS[False],
    ]
    parsers: list[DateParser] = [datetime.fromisoformat]
    parsers += [partial(_parse_with_format, date_format) for date_format in formats]
    counts = [
        sum(not np.isnan(_parse_seconds(parser, value)) for value in sample) for parser in parsers
    ]
    is_ambiguous = max(counts[:-4]) < max(counts[-4:-2]) == max(counts[-2:])
    return parsers[0 if is_ambiguous else int(np.argmax(counts))]


def parse_dates(parser: DateParser, values: Sequence[str]) -> Array:
    """Return `values` as Unix seconds, or NaN. If the first values hold no date, all are NaN."""
    seconds = [_parse_seconds(parser, value) for value in values[:_DATE_SAMPLE_SIZE]]
    if np.isnan(seconds).all():
        return np.full(len(values), np.nan)
    return np.array(seconds + [_parse_seconds(parser, text) for text in values[len(seconds) :]])


def parse_period(text: str) -> tuple[float, float] | None:
    """Return the first and last Unix time of an ISO year, month or day, such as `2024-05`."""
    if not re.fullmatch(r"\d{4}(-\d\d){,2}", text):
        return None
    with suppress(ValueError, OverflowError):
        parts = [int(part) for part in text.split("-")]
        year, month, day = [*parts, 1, 1][:3]
        start = datetime(year, month, day, tzinfo=UTC)
        in_next_period = start + timedelta(days=(366, 31, 1)[len(parts) - 1])
        end = in_next_period if len(parts) == 3 else in_next_period.replace(day=1)
        return start.timestamp(), end.timestamp() - 1e-3
    return None


def _strip_number_formatting(text: str) -> str:
    """Remove a currency symbol, spaces between thousands, and full-width forms."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return text
    return _NUMBER_FORMATTING.sub("", text if text.isascii() else text.translate(_ASCII_DIGITS))


def _parse_with_format(date_format: str, text: str) -> datetime:
    return datetime.strptime(text, date_format)


def _parse_seconds(parser: DateParser, text: str) -> float:
    for parse in (parser, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            parsed = parse(text)
            return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return np.nan
