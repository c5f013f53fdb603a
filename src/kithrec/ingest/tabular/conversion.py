"""Conversion of a table's columns to the types of their roles, with validation."""

import re
from contextlib import suppress
from dataclasses import replace

import polars as pl

from kithrec.errors import KithrecError
from kithrec.ingest.tabular.header import Layout
from kithrec.ingest.tabular.nested import flatten_list
from kithrec.io.cells import (
    check_for_thousands_points,
    to_id_column,
    to_number_column,
    to_text_column,
)
from kithrec.io.schemas import RATINGS, WHOLE_COUNT_NAMES, Schema, normalise_name
from kithrec.io.table import ReadOptions, Table
from kithrec.io.times import to_time_column

ID_ROLES = ("user", "item", "friend", "group")
NUMBER_ROLES = ("rating", "weight", "rank", "gain")
#: What exports write for a missing id.
_NULL_IDS = ("NULL", "(not set)", "(null)", "<NA>")
#: These can be real names, so they count as missing only as the most frequent user or group.
_LIKELY_NULL_IDS = ("null", "None", "undefined", "nan", "NaN")
_ERROR_VALUE = r"^(#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)|\\N)$"


def convert_column(table: Table, role: str, options: ReadOptions) -> None:
    """Parse the column of `role` in place, and reject the rows that are invalid."""
    cells = table.rows[role]
    try:
        if role in ID_ROLES:
            values = to_id_column(cells)
        elif role in NUMBER_ROLES:
            if normalise_name(table.column_names.get(role, "")) in WHOLE_COUNT_NAMES:
                check_for_thousands_points(cells)
            values = to_number_column(cells)
        elif role == "time":
            values = _parse_time_column(table, options.time_format)
        else:
            return
    except (KithrecError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise KithrecError(f"{table.name}, {role} column: {cause}.") from None
    table.rows = table.rows.with_columns(values.alias(role))
    if role in ID_ROLES:
        _check_ids(table, role, options)
    else:
        expected = "a date (see `time_format`)" if role == "time" else "a finite number"
        is_invalid = values.is_null() & cells.is_not_null()
        table.reject_rows(is_invalid, cells, f"the {role} is not {expected}", options.skip_bad_rows)


def check_null_ids(
    table: Table, role: str, layout: Layout, schema: Schema, options: ReadOptions
) -> None:
    """Reject a placeholder such as NULL, which would merge all anonymous visitors into one."""
    ids = table.rows[role]
    is_null = ids.is_in(_NULL_IDS if role == "item" else _NULL_IDS + _LIKELY_NULL_IDS)
    if not is_null.any():
        return
    counts = ids.value_counts(name="count")
    modes = counts.filter(pl.col("count") == max(2, counts["count"].to_numpy().max()))[role]
    is_null &= ids.is_in([*_NULL_IDS, *set(modes).intersection(_LIKELY_NULL_IDS)])
    alternatives = [
        name
        for index, name in enumerate(layout.names or ())
        if index not in layout.positions.values()
        and re.search(
            r"user|visitor|anonymous|cookie" if role == "user" else role, normalise_name(name)
        )
    ]
    try:
        problem = f"the {role} is a placeholder for a missing id"
        table.reject_rows(is_null, ids, problem, options.skip_bad_rows)
    except KithrecError as error:
        if not alternatives or schema is not RATINGS:
            raise
        columns = {role: alternatives[0]}
        raise KithrecError(f"{error} To use another column, pass `columns={columns}`.") from None


def normalise_nested_column(
    column: pl.Series, role: str, source_name: str, label: str
) -> pl.Series:
    """Return `normalise_column` of `column` after flattening its lists. `label` names it."""
    with suppress(pl.exceptions.PolarsError):
        if (flat := flatten_list(column)) is not None:
            return normalise_column(flat, role)
    raise KithrecError(f"{source_name}: {label} holds neither text nor numbers.")


def normalise_column(column: pl.Series, role: str) -> pl.Series:
    """Return `column` as text, unless it already has the type that `role` requires."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if role in ID_ROLES and isinstance(column.dtype, pl.List):
        return column
    is_typed = column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime)
    if is_typed and role in (*ID_ROLES, *NUMBER_ROLES, "time"):
        return column
    # A year that a spreadsheet wrote as 1999.0 must still match a filter on 1999.
    is_label = role not in (*ID_ROLES, *NUMBER_ROLES, "time")
    return to_id_column(to_text_column(column)) if is_label else to_text_column(column)


def _parse_time_column(table: Table, explicit_format: str | None) -> pl.Series:
    """Parse the time column. If the previous table's format matches no cell, infer one."""
    cells, previous_format = table.rows["time"], table.inferred_schema
    time_format = explicit_format or previous_format.time_format
    times, day_first = to_time_column(cells, time_format, previous_format.day_first)
    if explicit_format is None and time_format and times.count() == 0:
        times, day_first = to_time_column(cells, None, previous_format.day_first)
    table.inferred_schema = replace(previous_format, time_format=time_format, day_first=day_first)
    return times


def _check_ids(table: Table, role: str, options: ReadOptions) -> None:
    should_skip = options.skip_bad_rows
    table.reject_rows(table.rows[role].is_null(), None, f"the {role} is empty", should_skip)
    if not table.rows[role].str.contains_any(["\n", "E+", "#", "\\N"]).any():
        return
    for pattern, problem in (
        ("\n", "runs over several lines, so a quote is probably left open"),
        (r"^\d([.,]\d+)?E\+\d\d$", "has lost digits in a spreadsheet; save that column as text"),
        (_ERROR_VALUE, "is a spreadsheet's error or a database's NULL"),
    ):
        ids = table.rows[role]
        table.reject_rows(ids.str.contains(pattern), ids, f"the {role} {problem}", should_skip)
