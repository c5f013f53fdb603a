"""Giving one id to each item, however many members' files and other tables describe it."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from kithrec.data.items.catalogue import Catalogue
from kithrec.data.tables import Tables, rename_items, rename_table_items
from kithrec.data.vocabulary import Vocabulary
from kithrec.ingest.exports.imdb import read_title_basics
from kithrec.ingest.matching.duplicates import unify_duplicates
from kithrec.ingest.matching.item_table import ItemTable
from kithrec.ingest.matching.matcher import Match, MatchMethod, match_items
from kithrec.ingest.source_tables import Batch
from kithrec.io.schemas import normalise_name
from kithrec.io.table import ALIASES, ATTRIBUTE_PREFIX


def merge_item_rows(*frames: pl.DataFrame | None) -> pl.DataFrame:
    """Return one row per item, sorted by id, with the first value that `frames` give per column.

    Aliases are pooled across all rows.
    """
    column_names: dict[str, str] = {}
    parts, alias_parts = [pl.DataFrame(schema={"item": pl.String})], []
    for frame in (frame for frame in frames if frame is not None):
        if ALIASES in frame.columns:
            alias_parts.append(frame.select("item", pl.col(ALIASES).str.split("\n")))
        attributes = [name for name in frame.columns if name.startswith(ATTRIBUTE_PREFIX)]
        frame = frame.drop(ALIASES, strict=False).rename(
            {name: column_names.setdefault(normalise_name(name), name) for name in attributes}
        )
        ids = Vocabulary.from_columns([frame["item"]])
        parts.append(Catalogue.from_rows(frame, ids).to_frame(ids))
    if alias_parts:
        aliases = pl.concat(alias_parts).drop_nulls().explode(ALIASES).unique()
        parts.append(aliases.group_by("item").agg(pl.col(ALIASES).sort().str.join("\n")))
    rows = pl.concat(parts, how="diagonal")
    return rows.group_by("item").agg(pl.all().drop_nulls().first()).sort("item")


def list_item_ids(tables: Tables) -> pl.DataFrame:
    """Return every item id in `tables`, as an items table with no other column."""
    return Vocabulary.from_columns(tables.get_id_columns("item")).ids.to_frame("item")


def collect_member_items(batch: Batch) -> pl.DataFrame:
    """Return one row per item of the members' files, with its id and every title as aliases."""
    assert batch.exported_items is not None
    names = pl.concat_str("item", "title", separator="\n", ignore_nulls=True)
    return merge_item_rows(
        batch.exported_items, batch.exported_items.select("item", names.alias(ALIASES))
    )


def merge_member_items(batch: Batch, catalogue: pl.DataFrame | None = None) -> Batch:
    """Return `batch` with its members' items matched to `catalogue` and to each other."""
    if batch.exported_items is None:
        return assign_item_ids(batch, catalogue, {})
    items = ItemTable(collect_member_items(batch))
    matches = dict.fromkeys(items.ids, Match(None, MatchMethod.NOT_FOUND))
    if catalogue is not None:
        matches = dict(zip(items.ids, match_items(items, ItemTable(catalogue)), strict=True))
    matches, shared_ids = unify_duplicates(items, matches, matches.keys())
    matched_ids = {item: match.item for item, match in matches.items() if match.item}
    return assign_item_ids(batch, catalogue, shared_ids | matched_ids)


def assign_item_ids(
    batch: Batch, catalogue: pl.DataFrame | None, new_ids: Mapping[str, str]
) -> Batch:
    """Return `batch` with its members' items renamed by `new_ids`, and one items table.

    That table has the values of the batch's items table, then those of the members' files that
    `catalogue` lacks, then those of IMDb's title table that are still missing.
    """
    tables, items = batch.tables, batch.tables.items
    if batch.exported_items is not None:
        tables = rename_table_items(replace(tables, items=None), new_ids)
        member_items = collect_member_items(batch)
        # Of several duplicates, the one whose id stays gives the title.
        is_renamed = pl.col("item").is_in(list(new_ids))
        member_items = merge_item_rows(
            member_items.filter(~is_renamed), rename_items(member_items.filter(is_renamed), new_ids)
        )
        if catalogue is not None:
            member_items = _defer_to_catalogue(member_items, catalogue)
        if items is not None:
            listed = ItemTable(merge_item_rows(items))
            matches = match_items(listed, ItemTable(merge_item_rows(member_items, catalogue)))
            pairs = zip(listed.ids, matches, strict=True)
            ids = {item: match.item for item, match in pairs if match.item} | dict(new_ids)
            batch.notes.append(
                f"{sum(item in ids for item in listed.ids):,} of the {len(listed.ids):,} rows of "
                "the items table describe a known item. The others are new items."
            )
            items = rename_items(items, ids)
        items = merge_item_rows(items, member_items)
    if batch.title_basics is not None:
        all_items = merge_item_rows(items, catalogue, list_item_ids(tables))
        items = merge_item_rows(items, _read_imdb_attributes(batch, all_items))
    return replace(
        batch, tables=replace(tables, items=items), exported_items=None, title_basics=None
    )


def _defer_to_catalogue(member_items: pl.DataFrame, catalogue: pl.DataFrame) -> pl.DataFrame:
    """Return `member_items` with the catalogue's value wherever it has one.

    A member's title may be a translation, and each site has its own set of genres.
    """
    return merge_item_rows(catalogue.join(member_items, on="item", how="semi"), member_items)


def _read_imdb_attributes(batch: Batch, items: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `items` that IMDb's title table describes, with their gaps filled."""
    imdb_ids = ItemTable(items).external_ids.get("imdb", [None] * items.height)
    ids = items.select("item", key=pl.Series(imdb_ids, dtype=pl.String)).drop_nulls()
    rows = read_title_basics(batch.title_basics, set(ids["key"])).rename({"item": "key"})
    rows = ids.join(rows, on="key").drop("key")
    batch.notes.append(f"IMDb's titles describe {rows.height:,} of the {items.height:,} items.")
    return merge_item_rows(items.join(rows, on="item", how="semi"), rows)
