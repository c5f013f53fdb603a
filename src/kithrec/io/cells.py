"""Conversion of cells to text, ids and numbers. A cell that cannot be parsed becomes null."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from kithrec.errors import KithrecError

#: White space, the zero-width space, and the BOM, which occurs inside concatenated files.
_PADDING = " \t\n\r\x0b\x0c\xa0\u2007\u2009\u202f\u3000\u200b\ufeff"
_NO_BREAK_SPACE = "[\xa0\u202f]"
_THOUSANDS_POINT = r"^[1-9]\d{0,2}\.\d{3}$"
#: The digits, signs and separators that East Asian keyboards type, with their ASCII forms.
FULL_WIDTH_DIGITS = {chr(ord(character) + 0xFEE0): character for character in "0123456789+-.,"}
#: The lowercase spellings of true and false.
BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}


def format_cell(cell: object) -> str:
    """Return a Python value as cell text: `7.0` becomes `7`, and a list is joined by `|`."""
    if isinstance(cell, list | tuple | set | np.ndarray):
        return "|".join(map(format_cell, cell))
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def to_list(values: Any) -> list[Any]:
    """Return `values` as a list. A string or other scalar becomes a list of one element."""
    is_collection = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return list(values) if is_collection else [values]


def to_id(value: object) -> str:
    """Return the normalised id for `value`: trimmed NFC text without no-break spaces."""
    if not isinstance(value, str):
        value = format_cell(value.item() if isinstance(value, np.generic) else value)
    text = value.strip(_PADDING)
    if text.isascii():
        return text
    text = re.sub(_NO_BREAK_SPACE, " ", text)
    # JSON and command lines can contain a lone surrogate, which is not valid Unicode.
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())


def to_ids(values: Iterable[object]) -> list[str]:
    """Return `to_id` of each of `values`, with fast paths. None becomes an empty string."""
    return [
        value.strip(_PADDING)
        if type(value) is str and value.isascii()
        else str(value)
        if type(value) is int
        else ""
        if value is None
        else to_id(value)
        for value in values
    ]


def to_text_column(column: pl.Series) -> pl.Series:
    """Return `column` as trimmed, NFC-normalised text, with null for empty cells."""
    if column.dtype == pl.Object:
        cells = [None if cell is None else format_cell(cell) for cell in column]
        column = pl.Series(column.name, cells, pl.String)
    elif isinstance(column.dtype, pl.List | pl.Array):
        column = column.cast(pl.List(pl.String)).list.join("|")
    elif column.dtype == pl.Binary:
        column = _decode_binary(column)
    elif column.dtype.is_float():
        column = column.fill_nan(None)
    elif column.dtype.is_nested() or column.dtype == pl.Duration:
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        column = pl.Series(column.name, cells, pl.String)
    text = column.cast(pl.String)
    if text.str.contains_any([*_PADDING]).any():  # Stripping copies the column.
        text = text.str.strip_chars(_PADDING)
    if (text.str.len_bytes() != text.str.len_chars()).any():
        text = text.str.replace_all(_NO_BREAK_SPACE, " ").str.normalize("NFC")
    return text.set(text == "", None) if (text == "").any() else text


def _decode_binary(column: pl.Series) -> pl.Series:
    """Decode binary cells. Parquet and database drivers return UUIDs as 16 bytes."""
    if not (column.bin.size() == 16).all():
        return column.cast(pl.String)
    uuid_groups = r"^(.{8})(.{4})(.{4})(.{4})"
    return column.bin.encode("hex").str.replace(uuid_groups, "${1}-${2}-${3}-${4}-")


def to_id_column(column: pl.Series) -> pl.Series:
    """Return `column` as id strings. A text column must be the output of `to_text_column`."""
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype.is_float():
        max_exact_integer = 2**24 if column.dtype == pl.Float32 else 2**53
        if (column.fill_nan(None).abs() > max_exact_integer).any():
            raise KithrecError("these ids are floats too large to be exact. Pass them as strings")
        return to_text_column(column).str.strip_suffix(".0")
    ids = column if column.dtype == pl.String else to_text_column(column)
    if ids.str.ends_with("0").all() and ids.str.contains(r"^-?\d+[.,]0{1,2}$").all():
        return ids.str.replace(r"[.,]0+$", "")
    return ids


def to_number_column(column: pl.Series) -> pl.Series:
    """Return `column` as finite floats, accepting unambiguous decimal and thousands marks."""
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        numbers = column.cast(pl.Float64)
    else:
        numbers = column.cast(pl.Float64, strict=False)
        if numbers.null_count() > column.null_count():
            numbers = _normalise_number_text(column).cast(pl.Float64, strict=False)
    is_out_of_range = ~numbers.is_between(-1e30, 1e30, "none").fill_null(True)
    return numbers.set(is_out_of_range, None) if is_out_of_range.any() else numbers


def check_for_thousands_points(counts: pl.Series) -> None:
    """Raise if every point among integer `counts` could separate thousands, as in `1.200`."""
    if counts.dtype != pl.String:
        return
    with_point = counts.filter(counts.str.contains(".", literal=True))
    if 0 < len(with_point) < counts.count() and with_point.str.contains(_THOUSANDS_POINT).all():
        raise KithrecError(
            f"the point in {with_point[0]!r} may separate decimals or thousands. "
            "Write thousands without a separator, or decimals with four digits"
        )


def _normalise_number_text(text: pl.Series) -> pl.Series:
    """Rewrite localised numbers and booleans in `text` so that they cast to floats."""
    text = text.str.replace_many(FULL_WIDTH_DIGITS)
    text = text.str.replace("\u2212", "-").str.replace(r"(?i)^true$", "1")
    text = text.str.replace(r"(?i)^false$", "0")
    text = text.str.replace_all(r"(\d)[ \u00a0\u202f'\u2019](\d{3})", "${1}${2}")
    with_comma = text.filter(text.str.contains(r"^[-+]?[\d.]*,[\d,.]+$"))
    is_grouped = with_comma.str.contains(r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")
    if not is_grouped.all():
        if with_comma.str.contains(r"\.\d{3},").any():
            text = text.str.replace_all(r"\.(\d{3})", "${1}")
        return text.str.replace(",", ".", literal=True)
    # With decimal commas, either the fractions would vary in length or every number would have one.
    has_plain_number = text.str.contains(r"^[-+]?\d+(\.\d+)?$").any()
    if (
        len(with_comma)
        and not has_plain_number
        and with_comma.str.contains(r"^[-+]?\d+,\d{3}$").all()
    ):
        raise KithrecError(
            f"the comma in {with_comma[0]!r} may separate decimals or thousands. "
            "Save the numbers without commas"
        )
    return text.str.replace_all(",", "", literal=True)
