"""Builders of synthetic exports in each site's layout."""

import csv
import io
import zipfile

import polars as pl

from kithrec.io.kinds import Meaning
from tests.helpers import ANA, BEN, CLEO, DEV, load_demo_tables

SECRET = "private_file-words"
IMDB_HEADER = (
    "Const,Your Rating,Date Rated,Title,URL,Title Type,IMDb Rating,Runtime (mins),Year,Genres,"
    "Num Votes,Release Date,Directors"
)
LETTERBOXD_HEADER = "Date,Name,Year,Letterboxd URI"


def format_csv(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header.split(","), *rows])
    return text.getvalue()


def to_imdb_id(item):
    return f"tt{int(item[1:]):07}"


def build_letterboxd_files(rated=(), watched=(), watchlist=(), likes=()):
    """Return an export's files by name. A film is (title, year), plus a rating in `rated`."""

    def build_rows(films):
        return [
            ["2024-03-04", title, year, f"https://boxd.it/{len(title)}{year}", *rest]
            for title, year, *rest in films
        ]

    private_file = format_csv(
        f"{LETTERBOXD_HEADER},Rating,Review", build_rows([(SECRET, 1999, 5, SECRET)])
    )
    return {
        "ratings.csv": format_csv(f"{LETTERBOXD_HEADER},Rating", build_rows(rated)),
        "watched.csv": format_csv(
            LETTERBOXD_HEADER, build_rows([*(film[:2] for film in rated), *watched])
        ),
        "watchlist.csv": format_csv(LETTERBOXD_HEADER, build_rows(watchlist)),
        "likes/films.csv": format_csv(LETTERBOXD_HEADER, build_rows(likes)),
        "profile.csv": b"\xff" + SECRET.encode(),
        **dict.fromkeys(("reviews.csv", "deleted/diary.csv", "lists/best.csv"), private_file),
    }


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def write_files(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def build_imdb_file(films):
    """Return the CSV text for `films`, each of which is (id, rating, title, year, type)."""
    return format_csv(
        IMDB_HEADER,
        [
            [const, rating, "2024-03-04", title, "", kind, 1.1, 95, year, "Drama, War", 9, "", "X"]
            for const, rating, title, year, kind in films
        ],
    )


def write_demo_club(directory):
    """Write four demo users as exports and the rest as a background. Return both directories."""
    tables, members = load_demo_tables(), (ANA, BEN, CLEO, DEV)
    rows = tables["ratings"].join(tables["items"], on="item", maintain_order="left")

    def select_user_rows(user, *columns):
        return rows.filter(pl.col("user") == user).select(columns).rows()

    exports, background = directory / "exports", directory / "background"
    exports.mkdir(), background.mkdir()
    write_zip(
        exports / "Ana.zip",
        build_letterboxd_files(select_user_rows(ANA, "title", "year", "rating")),
    )
    write_files(
        exports / "Ben", build_letterboxd_files(select_user_rows(BEN, "title", "year", "rating"))
    )
    films = select_user_rows(CLEO, "item", "rating", "title", "year")
    imdb_export = build_imdb_file(
        (to_imdb_id(item), 2 * rating, title, year, "Movie") for item, rating, title, year in films
    )
    custom_list = format_csv("Film,Stars", select_user_rows(DEV, "title", "rating"))
    write_files(exports, {"Cleo.csv": imdb_export, "<i>Dev.csv": custom_list})
    tables["ratings"].filter(~pl.col("user").is_in(members)).write_csv(background / "ratings.csv")
    ids = pl.Series([*map(to_imdb_id, tables["items"]["item"])])
    runtime = 80 + pl.int_range(pl.len()) % 70
    tables["items"].with_columns(imdb=ids, runtime=runtime).write_csv(background / "items.csv")
    (background / "TERMS").write_text("Synthetic ratings, free to use.\n")
    return exports, background


def read_feedback(data):
    """Return the rating, or else the meaning, of each row of `data` by user and item id."""
    rows, meanings = data.history.rows, data.history.meanings
    return {
        (data.users[user], data.items[item]): Meaning(meaning).label if meaning else float(value)
        for user, item, value, meaning in zip(
            rows.row_indices, rows.columns, rows.values, meanings, strict=True
        )
        if user not in data.users.background_indices
    }
