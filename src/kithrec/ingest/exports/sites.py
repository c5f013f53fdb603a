"""The layouts of the sites whose exports hold one user's ratings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kithrec.ingest.tabular.item_rows import ATTRIBUTE_COLUMN_NAMES
from kithrec.io.schemas import RATINGS, normalise_name

#: The field that each simplified column name holds in a list of no known site.
_LIST_FIELDS = {
    **{name: field for field, names in ATTRIBUTE_COLUMN_NAMES.items() for name in names},
    **dict.fromkeys(("artist", "artistname"), "author"),
    **dict.fromkeys(("isbn13", "isbn", "isbn10"), "isbn"),
    **dict.fromkeys(("type", "titletype", "mediatype"), "type"),
    **dict.fromkeys(("status", "readstatus", "watchstatus", "shelf"), "status"),
    **dict.fromkeys(("wishlist", "watchlist"), "wishlist"),
    "originaltitle": "original_title",
}
#: Columns of a list that hold nothing to read, and do not make it a sheet of several users.
_IGNORED_COLUMNS = {"", "position", "rank", "url", "link", "description", "note", "notes"}


@dataclass(frozen=True)
class Site:
    name: str
    #: The simplified column names by which its files are recognised.
    signature: str
    #: For each field, the simplified names of its columns. The first that has a value is read,
    #: and no other column is, so reviews and private notes never reach a model.
    columns: Mapping[str, str]
    scale: tuple[float, float] | None = None
    #: Precedes the field `id` in an item's id, if that field is a number.
    id_prefix: str = ""
    #: The kind of an unrated row, unless its status or the file's name gives one.
    default_kind: str | None = "seen"
    #: Whether series, episodes and games are dropped even from a file that has no film.
    is_for_films: bool = False


_MYANIMELIST_COLUMNS = {"rating": "myscore", "status": "mystatus", "time": "myfinishdate"}
SITES = (
    Site(
        "Letterboxd",
        "name year letterboxduri",
        {"title": "name", "year": "year", "url": "letterboxduri", "rating": "rating"}
        | {"time": "date", "diary_date": "watcheddate"},
        scale=(0.5, 5),
        default_kind=None,
    ),
    Site(
        "a Letterboxd list",
        "position name year url description",
        {"title": "name", "year": "year", "rating": "rating"},
        default_kind="like",
    ),
    Site(
        "IMDb",
        "const title titletype",
        {"id": "const", "imdb": "const", "title": "title", "original_title": "originaltitle"}
        | {"year": "year", "runtime": "runtime", "category": "genres", "type": "titletype"}
        | {"rating": "yourrating yourated", "time": "daterated created"},
        scale=(1, 10),
        default_kind="interest",
        is_for_films=True,
    ),
    Site(
        "Trakt",
        "title trakt",
        {"id": "imdb", "imdb": "imdb", "title": "title", "year": "year", "type": "type"}
        | {"rating": "rating", "time": "ratedat watchedat lastwatchedat", "listed_at": "listedat"},
        scale=(1, 10),
        is_for_films=True,
    ),
    Site(
        "Goodreads",
        "bookid title myrating",
        {"id": "bookid", "title": "title", "author": "author", "isbn": "isbn13 isbn"}
        | {"pages": "numberofpages", "first_year": "originalpublicationyear"}
        | {"rating": "myrating", "status": "exclusiveshelf", "time": "dateread dateadded"},
        scale=(1, 5),
        id_prefix="goodreads:",
    ),
    Site(
        "StoryGraph",
        "title authors isbnuid readstatus",
        {"title": "title", "author": "authors", "isbn": "isbnuid", "rating": "starrating"}
        | {"status": "readstatus", "time": "lastdateread dateadded"},
    ),
    Site(
        "MyAnimeList",
        "seriesanimedbid seriestitle",
        {"id": "seriesanimedbid", "title": "seriestitle"} | _MYANIMELIST_COLUMNS,
        scale=(1, 10),
        id_prefix="myanimelist:",
    ),
    Site(
        "MyAnimeList",
        "mangamangadbid mangatitle",
        {"id": "mangamangadbid", "title": "mangatitle"} | _MYANIMELIST_COLUMNS,
        scale=(1, 10),
        id_prefix="myanimelist:manga:",
    ),
    Site(
        "BoardGameGeek",
        "objectname objectid rating",
        {"id": "objectid", "title": "objectname", "year": "yearpublished", "rating": "rating"}
        | {"wishlist": "wishlist want wanttoplay wanttobuy preordered", "plays": "numplays"},
        scale=(1, 10),
        id_prefix="boardgamegeek:",
    ),
    Site(
        "Spotify",
        "trackname artistname msplayed",
        {"title": "trackname", "author": "artistname", "played_ms": "msplayed", "time": "endtime"},
        default_kind="like",
    ),
    Site(
        "Spotify",
        "mastermetadatatrackname msplayed",
        {"title": "mastermetadatatrackname", "author": "mastermetadataalbumartistname"}
        | {"played_ms": "msplayed", "time": "ts"},
        default_kind="like",
    ),
)
#: The name of the `Site` that `detect_site` returns for a file of no known site.
CUSTOM_LIST = "their own list"


def detect_site(column_names: Sequence[str]) -> Site | None:
    """Return the layout of a file with `column_names`, or None if it is not one user's file."""
    if "user" in RATINGS.match_columns(column_names, {}):
        return None
    names = [normalise_name(name) for name in column_names]
    return match_signature(names) or _infer_list_layout(names)


def match_signature(simplified_names: Sequence[str]) -> Site | None:
    """Return the first of `SITES` whose signature is among `simplified_names`."""
    names = set(simplified_names)
    return next((site for site in SITES if names.issuperset(site.signature.split())), None)


def _infer_list_layout(names: list[str]) -> Site | None:
    """Return the layout of a list of titles that a user made, or that another site exported."""
    item_index = RATINGS.match_columns(names, {}).get("item")
    if "name" in names and item_index is not None:
        return None  # The responses to a form, where `name` is the user.
    fields = {name: _LIST_FIELDS[name] for name in _LIST_FIELDS if name in names}
    free_names = ["" if name in fields else name for name in names]
    roles = RATINGS.match_columns(free_names, {"item": "title" if "title" in names else "name"})
    # Without another column of items, the items are the artists or the IMDb ids.
    if (title_index := roles.get("item", item_index)) is None:
        return None
    fields[names[title_index]] = "title"
    fields |= {names[roles[role]]: role for role in ("rating", "time", "kind") if role in roles}
    field_names = set(fields.values())
    has_feedback = bool(field_names & {"rating", "status", "wishlist"})
    # Any other column may hold one user's ratings in a wide sheet, or describe a catalogue.
    has_only_known_columns = set(names) <= fields.keys() | _IGNORED_COLUMNS
    is_title_list = len(set(names) - {""}) == 1 or (
        has_only_known_columns and {"title"} < field_names <= {"title", "year", "author"}
    )
    if not ("rating" in field_names or is_title_list or (has_feedback and has_only_known_columns)):
        return None
    columns = {
        field: " ".join(name for name in fields if fields[name] == field)
        for field in fields.values()
    }
    return Site(CUSTOM_LIST, "", columns, default_kind="seen" if has_feedback else "like")
