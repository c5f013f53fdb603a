"""Building an items table from the titles and attributes in a member's file or a wide sheet."""

from collections.abc import Mapping

import polars as pl

from kithrec.io.cells import to_id_column, to_text_column
from kithrec.io.schemas import ITEMS, normalise_name
from kithrec.io.table import ATTRIBUTE_PREFIX

#: The simplified column names of each item attribute.
ATTRIBUTE_COLUMN_NAMES = {
    "year": ("year", "released", "releaseyear"),
    "runtime": ("runtime", "minutes", "length"),
    "imdb": ("imdb", "imdbid", "const", "tconst"),
    "author": ("author", "authors"),
    "category": ITEMS.roles["category"],
}
#: The items table's column for each of those names.
ATTRIBUTE_BY_COLUMN_NAME = {
    name: attribute if attribute in ITEMS.roles else ATTRIBUTE_PREFIX + attribute
    for attribute, names in ATTRIBUTE_COLUMN_NAMES.items()
    for name in names
}


def extract_attributes(columns: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """Return those of the text `columns` that describe an item, by their items table name."""
    return {
        attribute: to_id_column(cells)
        for name, cells in columns.items()
        if (attribute := ATTRIBUTE_BY_COLUMN_NAME.get(normalise_name(name)))
    }


def build_items(titles: pl.Series, attributes: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Return one row per title. The title with its year, as in "Heat (1995)", is also the id."""
    items = pl.DataFrame({"title": to_text_column(titles), **attributes})
    if f"{ATTRIBUTE_PREFIX}year" in attributes:
        title, year = pl.col("title"), pl.col(f"{ATTRIBUTE_PREFIX}year")
        lacks_year = year.is_not_null() & ~title.str.contains(r"\(\d{4}\)$")
        dated_title = pl.format("{} ({})", title, year)
        items = items.with_columns(title=pl.when(lacks_year).then(dated_title).otherwise(title))
    if "category" in attributes:
        items = items.with_columns(pl.col("category").str.replace_all(r"\s*[,;/]\s*", "|"))
    return items.with_columns(item=to_id_column(items["title"]))
