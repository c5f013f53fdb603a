"""Reading one member's file: an export from a site, or a list that they made."""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from kithrec.errors import KithrecError
from kithrec.ingest.exports.sites import CUSTOM_LIST, Site, detect_site
from kithrec.ingest.tabular.item_rows import build_items, extract_attributes
from kithrec.ingest.tabular.reader import build_table
from kithrec.ingest.tabular.wide_sheets import NO_RATING_PATTERN, SUMMARY_PATTERN
from kithrec.io.cells import to_id_column, to_text_column
from kithrec.io.grid import Grid
from kithrec.io.schemas import RATINGS, normalise_name
from kithrec.io.table import ALIASES, ATTRIBUTE_PREFIX, ReadOptions, Table

#: The header is searched for in this many rows.
MAX_HEADER_ROW = 20
#: A shorter play is a skip. Spotify counts a stream from the same threshold.
MIN_PLAYED_MS = 30_000
#: The kind of the unrated rows of a file with one of these words in its name.
_KINDS_BY_FILE_WORD = {"watched": "seen", "watchlist": "interest", "likes": "like"}
# The patterns match lower case without accents. IMDb translates its title types into French,
# German, Hindi, Italian, Portuguese and Spanish.
_NON_FILM_TYPE = (
    "serie|episod|folge|season|show|podcast|game|(video|computer)spiel|^spiel$|jeu|juego|jogo|gioco"
    "|सीरीज|एपिसोड|गेम|पॉडकास्ट"
)
_FILM_TYPE = (
    "movie|film|pelicula|feature|documentar|short|court|corto|curta|video|clip|spe[cz]ial"
    "|िल्म|मूवी|शॉर्ट|वीडियो|स्पेशल"
)
_INTEREST_STATUS = (
    r"^(to|plan(ned|ning)?|wants?|wanted|wish(list)?|watchlist|backlog|tbr|un(read|seen|watched)"
    r"|not (yet|read|seen|watched|started))\b"
)
_SEEN_STATUS = (
    r"read|seen|watch|play|complete|finish|done|drop|abandon|dnf|hold|pause|own|current|progress"
)
#: A date without a day, or the placeholder 0000-00-00.
_PARTIAL_DATE = r"^\d{4}([-/]\d\d)?$|^\d{4}-\d\d-00$"


def read_member_file(
    grid: Grid, source_name: str, user_id: str, file_name: str, options: ReadOptions
) -> Table | None:
    """Return the ratings of `user_id` in `grid`, or None if it is not one user's file."""
    if (layout := read_fields(grid)) is None:
        return None
    site, fields, lines = layout
    if not user_id:
        raise KithrecError(f"Whose file is {source_name}? Name it after them, as in Ana.csv.")
    items = _build_member_items(site, fields)
    rating = _get_field(fields, "rating")
    if site.name != CUSTOM_LIST or "status" in fields or "wishlist" in fields:
        # A collection also lists unrated items, with a placeholder for their rating.
        rating = pl.when(~rating.str.contains(rf"^0+([.,]0*)?$|{NO_RATING_PATTERN}")).then(rating)
    kind = _infer_kinds(site, fields, source_name, file_name)
    rows = fields.select(
        item=items["item"],
        rating=rating,
        time=_get_field(fields, "time"),
        user=pl.lit(user_id),
        kind=pl.when(rating.is_null()).then(kind),
    )
    is_filled = pl.any_horizontal(pl.col("item", "rating", "time").is_not_null())
    is_kept, notes = rows.select(is_filled).to_series(), []
    for description, mask in _find_excluded_rows(site, fields, items["title"]):
        if excluded_count := (is_kept & mask).sum():
            notes.append(f"set aside {excluded_count:,} {description}.")
        is_kept &= ~mask
    notes += _describe_unknown_values(fields.filter(is_kept))
    rows = rows.filter(is_kept)
    rows = rows.select(
        column.name for column in rows if column.count() or column.name in RATINGS.required
    )
    member_grid = Grid(rows, lines.filter(is_kept), rows.columns, grid.unit)
    table = build_table(member_grid, source_name, RATINGS, options)
    table.scale, table.items, table.samples = site.scale, items.filter(is_kept), []
    table.notes, table.site = table.notes if table.rows.height else [], site.name
    for note in notes:
        table.add_note(note)
    return table


def read_fields(grid: Grid) -> tuple[Site, pl.DataFrame, pl.Series] | None:
    """Return the site of `grid`, a text column per field that it has, and the line numbers."""
    cells, header_rows = grid.cells, []
    if grid.names:
        cells = _flatten_item_objects(cells)
        header_rows = [tuple(cells.columns)]
    for row_index, names in enumerate(
        header_rows or cells.head(MAX_HEADER_ROW).fill_null("").rows()
    ):
        if "user" in RATINGS.match_columns(names, {}):
            break
        if site := detect_site(names):
            first_row = 0 if grid.names else row_index + 1
            columns = dict(zip(map(normalise_name, names), cells.slice(first_row), strict=False))
            fields = {
                field: _combine_columns(site, field, [columns[name] for name in present_names])
                for field, field_names in site.columns.items()
                if (present_names := [name for name in field_names.split() if name in columns])
            }
            return site, pl.DataFrame(fields), grid.lines.slice(first_row)
    return None


def _flatten_item_objects(cells: pl.DataFrame) -> pl.DataFrame:
    """Replace the JSON objects that have a title, such as `movie`, with their nested fields.

    An object's key becomes the row's `type`, unless `cells` has that column.
    """
    keys = [
        column.name
        for column in cells
        if column.dtype == pl.Struct and "title" in column.struct.fields
    ]
    if not keys:
        return cells
    values = {"type": [pl.when(pl.col(key).is_not_null()).then(pl.lit(key)) for key in keys]}
    for key in keys:
        for column in _iterate_leaves(cells[key]):
            values.setdefault(column.name, []).append(pl.lit(to_text_column(column)))  # type: ignore[arg-type]
    new_columns = {name: pl.coalesce(values[name]) for name in values if name not in cells}
    return cells.with_columns(**new_columns).drop(keys)


def _iterate_leaves(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from _iterate_leaves(field)
    else:
        yield column


def _combine_columns(site: Site, field: str, columns: Sequence[pl.Series]) -> pl.Series:
    """Return the first valid value of `field` in each row of `columns`, as text."""
    texts = [pl.lit(to_text_column(column)) for column in columns]
    if field == "isbn":
        # Goodreads writes the formula ="0439023483", which keeps the zero in a spreadsheet.
        texts = [text.str.replace_all("-", "").str.extract(r"([\dXx]{10,13})") for text in texts]
    elif field == "id" and site.id_prefix:
        # A spreadsheet may group the digits. An id that it changed in another way is dropped.
        pattern = r"^(\d+|\d{1,3}(?:[,. ]\d{3})+)(?:[.,]00?)?$"
        numbers = (text.str.normalize("NFKC").str.extract(pattern) for text in texts)
        texts = [number.str.replace_all(r"\D", "") for number in numbers]
    elif field == "time" and site.name != CUSTOM_LIST:
        texts = [pl.when(~text.str.contains(_PARTIAL_DATE)).then(text) for text in texts]
    elif field in ("wishlist", "plays", "year"):
        texts = [
            pl.when(~text.str.contains(r"(?i)^(0(\.0)?|no?|false)$")).then(text) for text in texts
        ]
    return pl.select(pl.coalesce(texts)).to_series()


def _get_field(fields: pl.DataFrame, name: str) -> pl.Expr:
    """Return the column `name` of `fields`, or a column of nulls if it is missing."""
    return pl.col(name) if name in fields else pl.repeat(None, pl.len(), dtype=pl.String)


def _build_member_items(site: Site, fields: pl.DataFrame) -> pl.DataFrame:
    """Return an items table with one row per row of `fields`."""
    attributes = extract_attributes(fields.to_dict())
    items = build_items(fields["title"], attributes)
    if "original_title" in fields:
        original_titles = build_items(fields["original_title"], attributes)["title"]
        items = items.with_columns(original_titles.alias(ALIASES))
    for field, name in (("isbn", "isbn"), ("pages", "pages"), ("first_year", "year")):
        if field in fields:
            items = items.with_columns(to_id_column(fields[field]).alias(ATTRIBUTE_PREFIX + name))
    item_id = pl.lit(None, pl.String)
    if "id" in fields:
        item_id = site.id_prefix + pl.lit(to_id_column(fields["id"]))
    elif "author" in fields:
        item_id = pl.format("{} by {}", "item", f"{ATTRIBUTE_PREFIX}author")
    elif "url" in fields and "diary_date" not in fields:
        # Two films can share a title and a year. In a diary the URL is an entry's, not a film's.
        url = pl.lit(fields["url"])
        suffixed_id = pl.format("{} {}", "item", url.str.extract(r"([^/]+)/?$"))
        item_id = pl.when(pl.col("url").n_unique().over("item") > 1).then(suffixed_id)
        items = items.with_columns(url=url)
    return items.with_columns(item=pl.coalesce(item_id, "item")).drop("url", strict=False)


def _infer_kinds(site: Site, fields: pl.DataFrame, source_name: str, file_name: str) -> pl.Expr:
    """Return an expression for the kind of event that each row is, if it has no rating."""
    # A Letterboxd file's kind is in its name alone, and its likes are in likes/films.csv.
    is_kind_in_name = site.default_kind is None
    kinds_by_word = _KINDS_BY_FILE_WORD | ({"films": "like"} if is_kind_in_name else {})
    words = re.findall("[a-z]+", file_name.lower())
    kind = next((kinds_by_word[word] for word in words if word in kinds_by_word), site.default_kind)
    if kind is None and "rating" not in fields:
        raise KithrecError(
            f"{source_name} is from {site.name} and has no ratings. Use the whole zip, or end the "
            "file's name in -watched, -watchlist or -likes."
        )
    status = _normalise_labels(_get_field(fields, "status"))
    is_on_wishlist = pl.any_horizontal(
        _get_field(fields, name).is_not_null() for name in ("wishlist", "listed_at")
    )
    return pl.coalesce(
        _get_field(fields, "kind"),
        pl.when(_get_field(fields, "plays").is_not_null())
        .then(pl.lit("seen"))
        .when(is_on_wishlist | status.str.contains(_INTEREST_STATUS))
        .then(pl.lit("interest"))
        .otherwise(pl.lit(kind or "seen")),
    )


def _normalise_labels(labels: pl.Expr) -> pl.Expr:
    """Return `labels` in lower case, without accents, and with spaces between their words."""
    labels = labels.str.normalize("NFKD").str.replace_all(r"[\x{300}-\x{36f}]", "")
    return labels.str.to_lowercase().str.replace_all("[-_]", " ")


def _find_excluded_rows(
    site: Site, fields: pl.DataFrame, titles: pl.Series
) -> Iterator[tuple[str, pl.Series]]:
    """Yield a description and a mask for each class of rows that are not read."""
    types = fields.select(_normalise_labels(_get_field(fields, "type"))).to_series()
    is_non_film = types.str.contains(_NON_FILM_TYPE).fill_null(False)
    # A list without any film belongs to a club for series or for games.
    if site.is_for_films or types.filter(~is_non_film).str.contains(_FILM_TYPE).any():
        yield "series, episodes and games", is_non_film
    # In a site's export, a row of totals or one without a title was added by hand.
    yield (
        "row(s) of no title",
        titles.str.contains(SUMMARY_PATTERN).fill_null(site.name != CUSTOM_LIST),
    )
    if "played_ms" in fields:
        is_skip = fields["played_ms"].cast(pl.Float64, strict=False) < MIN_PLAYED_MS
        yield f"play(s) of under {MIN_PLAYED_MS // 1000} seconds", is_skip.fill_null(False)


def _describe_unknown_values(fields: pl.DataFrame) -> Iterator[str]:
    """Yield a note with the counts of the types, and of the statuses, that no pattern matches."""
    for field, pattern, outcome in (
        ("type", f"{_FILM_TYPE}|{_NON_FILM_TYPE}", "Their rows were kept"),
        ("status", f"{_INTEREST_STATUS}|{_SEEN_STATUS}", "Without a rating, they count as seen"),
    ):
        if field in fields:
            values = fields.filter(~_normalise_labels(pl.col(field)).str.contains(pattern))[field]
            counts = values.value_counts().sort("count", field, descending=[True, False]).head(8)
            if counts.height:
                summary = ", ".join(f"{value[:60]!r} ({count:,})" for value, count in counts.rows())
                yield f"unrecognised {field}: {summary}. {outcome}."
