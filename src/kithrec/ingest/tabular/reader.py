"""The reader of all input tables: it parses a source by a schema into a typed `Table`."""

from dataclasses import replace
from functools import partial

import polars as pl

from kithrec.compute.forking import require_polars_threads
from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.tabular.conversion import (
    ID_ROLES,
    check_null_ids,
    convert_column,
    normalise_column,
)
from kithrec.ingest.tabular.header import ColumnMapping, Layout, find_layout, is_header
from kithrec.ingest.tabular.list_cells import split_users
from kithrec.ingest.tabular.partitions import add_partition_columns, get_partition_keys
from kithrec.ingest.tabular.roles import check_for_unnamed_ratings, infer_roles
from kithrec.ingest.tabular.selection import drop_supplemental_rows, select_columns
from kithrec.ingest.tabular.wide_sheets import unpivot_sheet
from kithrec.io.cells import to_id_column
from kithrec.io.grid import Grid, Source, get_source_name, read_grid
from kithrec.io.schemas import RATINGS, Schema
from kithrec.io.table import InferredSchema, ReadOptions, Table


def read_table(
    source: Source,
    schema: Schema,
    options: ReadOptions | None = None,
    previous_format: InferredSchema | None = None,
    known_users: pl.Series | None = None,
) -> Table:
    """Read `source` as a table of `schema`.

    `previous_format` is the format inferred for an earlier table of this schema. `known_users` are
    the user ids read so far, which distinguish a list of users in a cell from a single name.
    """
    require_polars_threads("Reading a table")
    options, name = options or ReadOptions(), get_source_name(source, schema.table_name)
    choice = _resolve_column_choice(schema, options, previous_format or InferredSchema())
    header_test = partial(is_header, schema, choice)
    grid = read_grid(
        source, name, options.encoding, header_test, len(schema.required), choice.has_lists
    )
    keys = get_partition_keys(source)
    partitioned = add_partition_columns(grid, keys, header_test) if keys else grid
    grid = partitioned or grid
    if schema is RATINGS and (sheet := unpivot_sheet(grid, choice, name)) is not None:
        table = build_table(sheet.grid, name, schema, replace(options, columns={}), previous_format)
        table.items, table.samples = sheet.items, []
        for note in sheet.notes:
            table.add_note(note)
        return table
    table = build_table(grid, name, schema, options, previous_format, known_users)
    if table.rows.is_empty() and not (table.column_names or grid.is_empty_list):
        # A file without even a header is what a failed export leaves.
        raise KithrecError(f"{name} has no rows of data.")
    if partitioned is None:
        table.add_note(f"has no header, so the partition key {format_examples(keys)} is not used.")
    return table


def _resolve_column_choice(
    schema: Schema, options: ReadOptions, previous_format: InferredSchema
) -> ColumnMapping:
    choice = ColumnMapping.from_option(options.columns, schema.table_name)
    return choice.add_hints(previous_format.columns) if previous_format.width is None else choice


def build_table(
    grid: Grid,
    name: str,
    schema: Schema,
    options: ReadOptions,
    previous_format: InferredSchema | None = None,
    known_users: pl.Series | None = None,
) -> Table:
    """Return the table in `grid`. The parameters are those of `read_table`."""
    previous_format = previous_format or InferredSchema()
    choice = _resolve_column_choice(schema, options, previous_format)
    if (
        previous_format.width is not None
        and not choice.required_roles
        and _has_headerless_format(grid, previous_format, schema)
    ):
        choice = replace(
            choice.add_hints(previous_format.columns),
            required_roles=frozenset(previous_format.columns),
        )
    layout = find_layout(grid, schema, choice, name)
    layout = infer_roles(grid, layout, schema, choice)
    table = select_columns(grid, layout, schema, name)
    if "rating" in schema.roles and choice.by_role.get("rating") != "":
        check_for_unnamed_ratings(grid, layout, name)
    table.inferred_schema = _infer_format(layout, choice, previous_format)
    if "overflow" in table.rows.columns:
        problem = "more cells than there are columns. Quote any text that holds the separator"
        table.reject_rows(table.rows["overflow"], None, problem, options.skip_bad_rows)
        table.rows = table.rows.drop("overflow")
    drop_supplemental_rows(table, grid, layout, schema)
    _explode_lists(table, schema, known_users)
    for role in schema.roles:
        if role in table.rows.columns:
            convert_column(table, role, options)
    for role in schema.required if len(schema.required) > 1 else ():
        if role in ID_ROLES:
            check_null_ids(table, role, layout, schema, options)
    return table


def _has_headerless_format(grid: Grid, previous_format: InferredSchema, schema: Schema) -> bool:
    """Return whether `grid` has no header and the same width as the previous table."""
    head = grid.cells.head(50)
    width = max((position for position, column in enumerate(head, 1) if column.count()), default=0)
    if grid.names is not None or width != previous_format.width:
        return False
    return not any(
        schema.match_columns(row, {}).keys() >= set(schema.required)
        for row in head.fill_null("").rows()
    )


def _infer_format(
    layout: Layout, choice: ColumnMapping, previous_format: InferredSchema
) -> InferredSchema:
    """Return the format to store for later tables of this schema."""
    disabled_roles = {role: "" for role, column in choice.by_role.items() if not column}
    if layout.names is not None:
        columns = {role: layout.names[index] for role, index in layout.positions.items()}
        column_names = {
            role: text for role, text in columns.items() if text and not text.isdecimal()
        }
        return replace(previous_format, columns=disabled_roles | column_names, width=None)
    if not choice.required_roles:
        return previous_format
    positions = {role: str(index + 1) for role, index in layout.positions.items()}
    return replace(previous_format, columns=disabled_roles | positions, width=layout.width)


def _explode_lists(table: Table, schema: Schema, known_users: pl.Series | None) -> None:
    """Replace each row whose cell lists several ids with one row per id."""
    role = schema.user_list_role
    if role is not None and table.rows[role].dtype == pl.String:
        known_ids = [] if known_users is None else [known_users]
        if role != "user":
            known_ids.append(to_id_column(table.rows["user"]))
        lists = split_users(table.rows[role], pl.concat([pl.Series(dtype=pl.String), *known_ids]))
        if lists is not None:
            table.rows = table.rows.with_columns(lists.alias(role))
    for role, dtype in table.rows.schema.items():
        if isinstance(dtype, pl.List):
            rows = table.rows.filter(pl.col(role).list.len() > 0).explode(role)
            table.rows = rows.with_columns(normalise_column(rows[role], role))
