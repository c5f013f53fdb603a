"""Reading of the related input tables of a dataset, and validation of their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from kithrec.data.ingest_config import DataOptions, IngestConfig
from kithrec.data.scale import Scale
from kithrec.data.tables import CLEARED, Tables
from kithrec.errors import KithrecError, format_examples
from kithrec.ingest import feedback
from kithrec.ingest.exports.imdb import is_title_basics
from kithrec.ingest.exports.member_directory import read_member_tables
from kithrec.ingest.tabular.list_cells import split_categories
from kithrec.ingest.tabular.reader import read_table
from kithrec.ingest.timestamps import convert_serial_date_attributes, normalise_times
from kithrec.io import schemas
from kithrec.io.grid import Source
from kithrec.io.table import Table


@dataclass(frozen=True)
class ExistingSchema:
    """The state of an existing model that applies when more rows are read for it."""

    scale: Scale
    reading: IngestConfig
    users: pl.Series
    categories: pl.Series
    #: Whether the model's times only order its rows. Small numbers are then never dates.
    has_ordinal_times: bool = False


@dataclass(frozen=True)
class Batch:
    """Tables that were read together, with their scale and inferred settings."""

    tables: Tables
    scale: Scale
    reading: IngestConfig
    notes: list[str] = field(default_factory=list)
    #: For each file, a sentence that gives each column's role with a sample value.
    columns: list[str] = field(default_factory=list)
    #: The item attributes from members' exports, and IMDb's title table. See `joining`.
    exported_items: pl.DataFrame | None = None
    title_basics: Source | None = None


SCHEMAS = {
    "ratings": schemas.RATINGS,
    "links": schemas.LINKS,
    "items": schemas.ITEMS,
    "groups": schemas.GROUPS,
    "group_history": schemas.GROUP_HISTORY,
}
TablesByName = dict[str, list[Table]]


def read_tables(
    sources: Mapping[str, Source | None],
    options: DataOptions,
    existing: ExistingSchema | None = None,
) -> Batch:
    """Read `sources`, each a table or a list of tables. For an update, pass `existing`."""
    reading = IngestConfig() if existing is None else existing.reading
    if options.mutual_links is not None:
        reading = replace(reading, mutual_links=options.mutual_links)
    if options.public_likes is not None:
        reading = replace(reading, public_likes=options.public_likes)
    title_basics = sources["items"] if is_title_basics(sources.get("items")) else None
    sources = sources if title_basics is None else {**sources, "items": None}
    tables_by_name = _read_sources(sources, options, reading, existing)
    events = [*tables_by_name.get("ratings", ()), *tables_by_name.get("group_history", ())]
    for name in ("ratings", "group_history"):
        normalise_times(
            tables_by_name.get(name, ()), existing is None or not existing.has_ordinal_times
        )
    reading = feedback.resolve_kinds(events, options, reading)
    if existing is None:
        scale, reading = feedback.infer_scale(tables_by_name["ratings"], options, reading)
        _check_overlap(tables_by_name)
    else:
        scale = feedback.update_scale(events, options, existing.scale, reading)
    for table in events:
        feedback.apply_scale(
            table, scale, reading.ignores_ratings or options.feedback == "implicit"
        )
    for table in tables_by_name.get("links", ()):
        _normalise_links(table, reading.mutual_links)
    for table in tables_by_name.get("items", ()):
        _normalise_items(table, options, existing)
    formats = {name: tables[0].inferred_schema for name, tables in tables_by_name.items()}
    if existing is not None:
        # Later files are still matched against the columns of the original fit.
        formats |= {
            name: replace(
                formats[name], columns=original_format.columns, width=original_format.width
            )
            for name, original_format in existing.reading.tables.items()
            if name in formats
        }
    all_tables = [table for tables in tables_by_name.values() for table in tables]
    described = [table.items.drop_nulls("item") for table in all_tables if table.items is not None]
    frames = {
        name: pl.concat([table.rows.drop("line") for table in tables], how="diagonal")
        for name, tables in tables_by_name.items()
    }
    return Batch(
        Tables(**frames),
        scale,
        replace(reading, tables={**reading.tables, **formats}),
        [note for table in all_tables for note in table.notes],
        [table.describe_columns() for table in all_tables if table.samples],
        pl.concat(described, how="diagonal") if described else None,
        title_basics,
    )


def _read_sources(
    sources: Mapping[str, Source | None],
    options: DataOptions,
    reading: IngestConfig,
    existing: ExistingSchema | None,
) -> TablesByName:
    tables_by_name: TablesByName = {}
    users = [pl.Series(dtype=pl.String) if existing is None else existing.users]
    for name, schema in SCHEMAS.items():
        source_or_list = sources.get(name)
        for source in (
            source_or_list
            if isinstance(source_or_list, list | tuple)
            else []
            if source_or_list is None
            else [source_or_list]
        ):
            if name == "ratings" and (members := read_member_tables(source, options)):
                tables_by_name.setdefault(name, []).extend(members)
                users += [table.rows["user"] for table in members]
                continue
            table = source
            if not isinstance(source, Table):
                previous_format = reading.tables.get(name)
                table = read_table(source, schema, options, previous_format, pl.concat(users))
            tables_by_name.setdefault(name, []).append(table)
            if name in ("ratings", "links"):
                users.append(table.rows["user"])
    if existing is None and not any(
        table.rows.height for table in tables_by_name.get("ratings", ())
    ):
        names = [table.name for table in tables_by_name.get("ratings", ())]
        raise KithrecError(f"{', '.join(names) or 'The table of ratings'} has no rows of data.")
    _check_column_tables(options, tables_by_name)
    return tables_by_name


def _check_column_tables(options: DataOptions, tables_by_name: TablesByName) -> None:
    for key in options.columns:
        name = key.rpartition(".")[0].replace("-", "_")
        if name in SCHEMAS and name not in tables_by_name:
            raise KithrecError(f"`columns` names {key!r}, and there is no {name} table.")


def _normalise_links(table: Table, mutual: bool) -> None:
    table.drop_rows(pl.col("user") == pl.col("friend"), "link(s) from a user to themself")
    if "weight" in table.rows.columns and (non_positive_count := (table.rows["weight"] <= 0).sum()):
        # These rows remain until deduplication, so that a later 0 removes an earlier link.
        table.add_note(f"set aside {non_positive_count:,} link(s) with a weight of zero or less.")
    if mutual:
        reverse = table.rows.rename({"user": "friend", "friend": "user"})
        symmetric = pl.concat([reverse, table.rows], how="diagonal")
        table.rows = symmetric.sort("line", maintain_order=True)


def _normalise_items(table: Table, options: DataOptions, existing: ExistingSchema | None) -> None:
    if "category" in table.rows.columns:
        known_categories = pl.Series(dtype=pl.String) if existing is None else existing.categories
        is_space_separated = table.column_names.get("category", "").endswith(":token_seq")
        table.rows = table.rows.with_columns(
            category=split_categories(table.rows["category"], known_categories, is_space_separated)
        )
    convert_serial_date_attributes(table)
    attributes = pl.exclude("item", "line")
    if options.clear_empty:
        table.rows = table.rows.with_columns(attributes.fill_null(CLEARED))
    elif existing is not None and any(column.has_nulls() for column in table.rows):
        table.add_note("an empty cell keeps the existing value. `clear_empty=True` clears it.")


def _check_overlap(tables_by_name: TablesByName) -> None:
    """Raise if a table shares no id with the table that it refers to."""
    checks = (
        ("links", ("user", "friend"), "ratings", "user"),
        ("items", ("item",), "ratings", "item"),
        ("groups", ("user",), "ratings", "user"),
        ("group_history", ("item",), "ratings", "item"),
        ("group_history", ("group",), "groups", "group"),
    )
    if "group_history" in tables_by_name and "groups" not in tables_by_name:
        raise KithrecError("`group_history` requires `groups`, which lists their members.")
    is_by_title = any(table.items is not None for table in tables_by_name["ratings"])
    for name, roles, other, other_role in checks:
        for table in () if is_by_title and name == "items" else tables_by_name.get(name, ()):
            _check_table_overlap(table, roles, tables_by_name[other], other_role)


def _check_table_overlap(
    table: Table, roles: Sequence[str], other_tables: list[Table], other_role: str
) -> None:
    known_ids = pl.concat([other.rows[other_role] for other in other_tables])
    ids = table.rows[roles[0]]
    # One side of the links may consist of new users, if the other side is known.
    if len(ids) and not any(has_shared_id(table.rows[role], known_ids) for role in roles):
        raise KithrecError(
            f"{table.name} shares no {other_role} id with {other_tables[0].name}: it has "
            f"{format_examples(ids.unique(maintain_order=True))}, against "
            f"{format_examples(known_ids.unique(maintain_order=True)) or 'none'}."
        )


def has_shared_id(ids: pl.Series, known_ids: pl.Series) -> bool:
    """Return whether one of `ids` is in `known_ids`. A short prefix is tested first."""
    return any(known_ids.is_in(sample.implode()).any() for sample in (ids.head(1000), ids))
