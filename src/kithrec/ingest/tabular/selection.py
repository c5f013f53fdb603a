"""Selection of the columns and data rows of a grid, with notes on what is left out."""

import math
import re

import polars as pl

from kithrec.errors import format_examples
from kithrec.ingest.tabular.conversion import normalise_nested_column
from kithrec.ingest.tabular.header import Layout
from kithrec.ingest.tabular.nested import flatten_column
from kithrec.ingest.tabular.roles import SAMPLE_ROWS
from kithrec.io.cells import to_text_column
from kithrec.io.grid import Grid
from kithrec.io.schemas import Schema, normalise_name
from kithrec.io.table import ATTRIBUTE_PREFIX, Table

#: A note lists at most this many unused columns.
MAX_LISTED_COLUMNS = 8
_TOTAL_LABEL = r"(?i)(grand )?(totals?|sum):?"


def select_columns(grid: Grid, layout: Layout, schema: Schema, name: str) -> Table:
    """Return the data rows of `grid`, with one column per role and a `line` column.

    If some rows have cells beyond the header's width, a boolean `overflow` column marks them.
    """
    cells = grid.cells.slice(layout.first_row).get_columns()
    names = layout.names or []
    labels = [repr(text) if text else f"column {number}" for number, text in enumerate(names, 1)]
    labels = labels or [f"column {number}" for number in range(1, len(cells) + 1)]
    indices = {role: index for role, index in layout.positions.items() if index < len(cells)}
    unused = [
        index for index in range(min(layout.width, len(cells))) if index not in indices.values()
    ]
    columns = {
        role: normalise_nested_column(cells[index], role, name, labels[index])
        for role, index in indices.items()
    }
    omitted_fields = []
    if schema.keeps_other_columns and names:
        for column_name, index in {names[index]: index for index in unused if names[index]}.items():
            fields, omitted = flatten_column(column_name, cells[index])
            for key, field in fields.items():
                columns[ATTRIBUTE_PREFIX + key] = normalise_nested_column(
                    field, ATTRIBUTE_PREFIX, name, repr(key)
                )
            omitted_fields += omitted
            unused.remove(index)
    lines = grid.lines.slice(layout.first_row)
    for role in schema.required:
        columns.setdefault(role, pl.repeat(None, len(lines), dtype=pl.String, eager=True))
    table = Table(_build_rows(columns, cells[layout.width :], lines), name, grid.unit)
    if names:
        table.column_names = {role: names[index] for role, index in layout.positions.items()}
    for role in filter(indices.__contains__, schema.roles):
        if (values := table.rows[role].head(SAMPLE_ROWS).drop_nulls()).len():
            table.samples.append(
                (role, labels[indices[role]], format_examples(to_text_column(values.head(1))))
            )
    unused_labels = [labels[index] for index in unused if cells[index].count()]
    _add_layout_notes(table, grid, layout, schema, [*unused_labels, *map(repr, omitted_fields)])
    if names and grid.names is None and len(table.column_names) > 1:
        is_header = pl.all_horizontal(
            pl.col(role) == text for role, text in table.column_names.items()
        )
        table.drop_rows(is_header, "repeat(s) of the header")
    if _has_totals_row(table.rows.drop("line", "overflow", strict=False)):
        table.drop_rows(pl.col("line") == table.rows["line"][-1], "row of totals")
    return table


def _build_rows(
    columns: dict[str, pl.Series], extra_columns: list[pl.Series], lines: pl.Series
) -> pl.DataFrame:
    """Return the non-blank rows. `extra_columns` are the cells beyond the header's width."""
    rows = pl.DataFrame(columns)
    has_value = pl.any_horizontal(pl.col(columns).is_not_null())
    if overflows := [
        to_text_column(column).is_not_null() for column in extra_columns if column.count()
    ]:
        rows = rows.with_columns(overflow=pl.any_horizontal(overflows))
        has_value |= pl.col("overflow")
    rows = rows.with_columns(line=lines)
    # Usually only the last line is blank. A slice drops it without copying every column.
    is_filled = rows.select(has_value).to_series()
    row_count = int(is_filled.sum())
    return rows.head(row_count) if is_filled.head(row_count).all() else rows.filter(is_filled)


def _add_layout_notes(
    table: Table, grid: Grid, layout: Layout, schema: Schema, unused_labels: list[str]
) -> None:
    if table.rows.is_empty():
        table.add_note("has no rows.")
    elif not layout.names and len(schema.required) > 1:
        first_row = format_examples(filter(None, table.rows.drop("line").row(0)))
        if not re.search(r"\d", first_row):
            table.add_note(
                f"has no header that kithrec knows, so {first_row} is data. See `columns`."
            )
    if unused_labels:
        unlisted_count = len(unused_labels) - MAX_LISTED_COLUMNS
        suffix = f" and {unlisted_count} more" if unlisted_count > 0 else ""
        table.add_note(f"did not use {', '.join(unused_labels[:MAX_LISTED_COLUMNS])}{suffix}.")
    if grid.names is None:
        rows_above = grid.cells.head(layout.first_row - bool(layout.names)).rows()
        if skipped_count := sum(map(any, rows_above)):
            table.add_note(f"skipped {skipped_count} {grid.unit}(s) above the table.")


def drop_supplemental_rows(table: Table, grid: Grid, layout: Layout, schema: Schema) -> None:
    """Drop the events that a column marks as supplemental content, such as trailers."""
    for index, name in enumerate((layout.names or ()) if "kind" in schema.roles else ()):
        if re.fullmatch(r"supplementa(l|ry)\w*type", normalise_name(name)):
            lines = grid.lines.filter(to_text_column(grid.cells.to_series(index)).is_not_null())
            reason = f"row(s) with a {name!r}, which marks trailers and previews"
            table.drop_rows(pl.col("line").is_in(lines.implode()), reason)


def _has_totals_row(rows: pl.DataFrame) -> bool:
    """Return whether the last row is `Total`, alone or beside the sum of a column."""
    if rows.height < 4 or any(dtype.is_nested() for dtype in rows.dtypes):
        return False
    filled_columns = [column for column in rows if column[-1] is not None]
    value_columns = [
        column for column in filled_columns if not re.fullmatch(_TOTAL_LABEL, str(column[-1]))
    ]
    if len(value_columns) != len(filled_columns) - 1 or rows.width == 1:
        return False
    return not value_columns or any(map(_is_last_value_sum, value_columns))


def _is_last_value_sum(column: pl.Series) -> bool:
    numbers = to_text_column(column).str.replace(",", ".").cast(pl.Float64, strict=False)
    return numbers[-1] is not None and math.isclose(2 * numbers[-1], numbers.sum(), rel_tol=1e-3)
