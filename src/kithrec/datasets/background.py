"""Adding a background, a large set of other users' ratings, to the ratings of a few users."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from kithrec.data.ingest_config import DataOptions
from kithrec.data.scale import Scale
from kithrec.data.tables import rename_items
from kithrec.data.vocabulary import BACKGROUND_PREFIX
from kithrec.datasets.fetch import fetch_dataset, get_publication
from kithrec.datasets.publishers import PUBLICATIONS, read_movielens_items
from kithrec.datasets.sampling import sample_ratings, sample_ratings_file
from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.matching.corrections import read_corrections, resolve_corrections, write_matches
from kithrec.ingest.matching.duplicates import unify_duplicates
from kithrec.ingest.matching.item_merging import (
    assign_item_ids,
    collect_member_items,
    list_item_ids,
    merge_item_rows,
)
from kithrec.ingest.matching.item_table import ItemTable
from kithrec.ingest.matching.matcher import Match, MatchMethod, match_items
from kithrec.ingest.source_tables import Batch, read_tables
from kithrec.io.kinds import Meaning
from kithrec.io.table import ATTRIBUTE_PREFIX

type PathLike = str | os.PathLike[str]
MAX_TERMS_CHARACTERS = 1000


def resolve_background_directory(source: PathLike) -> Path:
    """Return `source` if it is a directory, or else the directory that `fetch` downloads it to."""
    if (directory := Path(source).expanduser()).is_dir():
        return directory
    if str(source) not in PUBLICATIONS:
        raise KithrecError(
            f"The background {source} is neither a directory nor one of: {', '.join(PUBLICATIONS)}."
        )
    return fetch_dataset(str(source))


def add_background(batch: Batch, source: PathLike, matches_path: PathLike | None) -> Batch:
    """Return `batch` with its items matched to the background `source`, and its ratings added.

    The file at `matches_path` is read for corrections, and then rewritten with the matches.
    """
    corrections = {} if matches_path is None else read_corrections(matches_path)
    directory = resolve_background_directory(source)
    background = _read_background(directory)
    assert background.tables.ratings is not None
    catalogue = ItemTable(
        _add_years(merge_item_rows(background.tables.items, background.tables.ratings[["item"]]))
    )
    items = ItemTable(_collect_items(batch))
    member_ids = set() if batch.exported_items is None else set(batch.exported_items["item"])
    matches = dict(zip(items.ids, match_items(items, catalogue), strict=True))
    matches |= resolve_corrections(corrections, items, catalogue, batch.notes)
    matches, shared_ids = unify_duplicates(items, matches, member_ids)
    if matches_path is not None:
        write_matches(matches_path, items, catalogue, matches, corrections)
    batch.notes.append(_summarise_matches(matches, items, source, matches_path))
    background_ids = _map_background_ids(catalogue.ids, matches, member_ids, directory.name)
    catalogue_rows = rename_items(catalogue.rows, background_ids)
    matched_ids = {
        item: background_ids.get(match.item, match.item)
        for item, match in matches.items()
        if match.item and item in member_ids
    }
    batch = assign_item_ids(batch, catalogue_rows, shared_ids | matched_ids)
    scale = batch.scale
    if member_ids and scale.feedback == "implicit" and background.scale.feedback == "ratings":
        scale = replace(background.scale, unrated=None)  # The members may rate items later.
    ratings = rename_items(_rescale_ratings(background, scale), background_ids)
    batch.notes.append(
        f"The background adds {ratings.height:,} rows of {ratings['user'].n_unique():,} users, "
        "who are never listed."
    )
    tables = replace(
        batch.tables,
        ratings=_concatenate_ratings(batch, ratings),
        items=merge_item_rows(batch.tables.items, catalogue_rows),
    )
    reading = replace(batch.reading, background=_read_terms(directory))
    return replace(batch, tables=tables, scale=scale, reading=reading)


def _read_background(directory: Path) -> Batch:
    def find_file(*stems: str) -> Path | None:
        return next((path for stem in stems for path in sorted(directory.glob(f"{stem}.*"))), None)

    if (ratings_path := find_file("ratings")) is None:
        raise KithrecError(f"The background {directory} has no file called ratings.")
    items: Path | pl.DataFrame | None = find_file("items", "movies")
    movielens_paths = [directory / "movies.csv", directory / "links.csv"]
    if all(path.is_file() for path in movielens_paths):
        items = read_movielens_items({path.name: path for path in movielens_paths})
    sample = sample_ratings_file(ratings_path)
    ratings = ratings_path if sample is None else sample
    return read_tables({"ratings": ratings, "items": items}, DataOptions())


def _add_years(items: pl.DataFrame) -> pl.DataFrame:
    """Fill the year column from the titles, so that a filter on the year covers those items."""
    if "title" not in items.columns:
        return items
    year = pl.col("title").str.extract(r".\((\d{4})\)$").alias(f"{ATTRIBUTE_PREFIX}year")
    return merge_item_rows(items, items.select("item", year))


def _collect_items(batch: Batch) -> pl.DataFrame:
    """Return the items to match. An items table beside members' files is matched later."""
    if batch.exported_items is None:
        return merge_item_rows(batch.tables.items, list_item_ids(batch.tables))
    event_tables = replace(batch.tables, items=None)
    return merge_item_rows(collect_member_items(batch), list_item_ids(event_tables))


def _summarise_matches(
    matches: dict[str, Match], items: ItemTable, source: PathLike, matches_path: PathLike | None
) -> str:
    """Return a note with the counts of `matches`. Raise `KithrecError` if nothing matched."""
    match_count = sum(match.item is not None for match in matches.values())
    if match_count == 0:
        raise KithrecError(
            f"None of your {len(matches):,} items, such as {format_examples(items.titles)}, is in "
            f"the "
            f"background {source}. Items are matched by IMDb id, ISBN, or title and year, which "
            "`items` can give. If your ids are the background's, pass its items file as `items`."
        )
    counts = Counter(match.method for match in matches.values())
    hint = "Pass a file as `matches` to list them all."
    return (
        f"{match_count:,} of {len(matches):,} titles are in the background, "
        f"{counts[MatchMethod.EXTERNAL_ID]:,} of them by id. The others, of which "
        f"{counts[MatchMethod.AMBIGUOUS]:,} are in doubt, stay as new items. "
        + (f"See and correct them in {matches_path}." if matches_path else hint)
    )


def _map_background_ids(
    background_ids: list[str], matches: dict[str, Match], member_ids: set[str], prefix: str
) -> dict[str, str]:
    """Return the new id of each background item that needs one.

    An item that matches one in an ordinary table takes that table's id. If any id would then name
    two different items, all other background ids get `prefix`.
    """
    targets = {item: match.item for item, match in matches.items() if item not in member_ids}
    unmatched_ids = (item for item in member_ids if matches[item].item is None)
    shared_ids = {*targets, *unmatched_ids}.intersection(background_ids)
    has_collision = any(targets.get(item) != item for item in shared_ids)
    new_ids = {item: f"{prefix}:{item}" for item in background_ids} if has_collision else {}
    pairs = sorted(targets.items(), reverse=True)
    return new_ids | {target: item for item, target in pairs if target}


def _rescale_ratings(background: Batch, scale: Scale) -> pl.DataFrame:
    """Return the sampled user, item and rating columns on `scale`, oldest first.

    If `scale` is not for ratings, only the likes are returned, without a rating column.
    """
    assert background.tables.ratings is not None
    rows = sample_ratings(background.tables.ratings.lazy())
    rows = rows.sort("time", maintain_order=True) if "time" in rows.columns else rows
    if "kind" in rows.columns:
        kinds = background.reading.kinds
        like_kinds = [name for name, meaning in kinds.items() if meaning <= Meaning.LIKE]
        rows = rows.filter(pl.col("kind").is_null() | pl.col("kind").is_in([*like_kinds, ":like"]))
    pairs = rows.select(user=BACKGROUND_PREFIX + pl.col("user"), item="item")
    if background.scale.feedback != "ratings" or "rating" not in rows.columns:
        return pairs.unique(maintain_order=True)
    normalised = background.scale.normalise_unclipped(rows["rating"].to_numpy()).clip(0, 1)
    if scale.feedback != "ratings":
        return pairs.filter(background.scale.is_liked(normalised))
    return pairs.with_columns(rating=pl.Series(scale.restore_ratings(normalised), nan_to_null=True))


def _concatenate_ratings(batch: Batch, background_ratings: pl.DataFrame) -> pl.DataFrame:
    """Return `background_ratings`, which have no times, followed by the ratings of `batch`.

    If `batch` has fewer rows, its times only order them. Otherwise the latest items of a few
    users would count as a trend.
    """
    ratings = batch.tables.ratings
    assert ratings is not None
    if "time" in ratings.columns and ratings.height < background_ratings.height:
        ratings = ratings.sort("time", maintain_order=True).drop("time")
        batch.notes.append(
            "With a larger background, times only decide which rating is the latest."
        )
    return pl.concat([background_ratings, ratings], how="diagonal_relaxed")


def _read_terms(directory: Path) -> str:
    """Return the terms of use and the credit of the background in `directory`."""
    if (terms_path := directory / "TERMS").is_file():
        terms = terms_path.read_text(encoding="utf-8", errors="replace")
        return " ".join(terms[:MAX_TERMS_CHARACTERS].split())
    if directory.name in PUBLICATIONS:
        return get_publication(directory.name).credit
    return f"Ratings from {directory.resolve().name}, on their publisher's terms."
