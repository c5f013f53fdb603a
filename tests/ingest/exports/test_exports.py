import gzip

import polars as pl
import pytest

import kithrec
from kithrec.data.items.titles import to_display_title
from kithrec.ingest.matching.item_table import ItemTable
from kithrec.ingest.matching.matcher import match_items
from tests.exports import (
    SECRET,
    build_imdb_file,
    build_letterboxd_files,
    format_csv,
    read_feedback,
    write_demo_club,
    write_files,
    write_zip,
)
from tests.helpers import ANA, CASES, CLEO, load_demo_dataset

FILMS = """item,title,genres,imdb
1,"Matrix, The (1999)",Action,tt0133093
2,Heat (1995),Crime,tt0113277
3,Heat (1972),Drama,tt0068688
4,"Amelie (Fabuleux destin d'Amélie Poulain, Le) (2001)",Comedy,tt0211915
5,Emma (1996),Romance,tt0116191
6,Emma (1996),Romance,tt0118308
7,Fargo (1996),Crime,tt0116282
"""


@pytest.fixture
def exports(tmp_path):
    (directory := tmp_path / "exports").mkdir()
    files = build_letterboxd_files(
        rated=[("The Matrix", 1999, 4.5), ("Amélie", 2001, 0.5), ("Emma", 1996, 3)],
        watched=[("Heat", 1995), ("Salt Lantern", 2024)],
        watchlist=[("Fargo", 1996)],
        likes=[("Salt Lantern", 2024)],
    )
    write_zip(directory / "letterboxd-ana-2027-01-02-10-30-utc.zip", files)
    films = [
        ("tt0133093", 2, "Matrix", 1999, "Movie"),
        ("tt2802850", 9, "Fargo", 1996, "TV Series"),
        ("tt9000001", 7, "Salt Lantern", 2024, "Movie"),
        ("tt9000002", 8, "Heat", 1972, "TV Movie"),
    ]
    write_files(directory, {"Ben-imdb.csv": build_imdb_file(films), "notes.txt": "Bring crisps."})
    return directory


@pytest.fixture
def background(tmp_path):
    rows = [(user, item, 1 + (user + item) % 5, 9) for user in range(9) for item in range(1, 8)]
    files = {"items.csv": FILMS, "ratings.csv": format_csv("user,item,rating,time", rows)}
    write_files(tmp_path / "films", files)
    return tmp_path / "films"


def test_each_export_is_read_on_its_own_scale(exports):
    data = kithrec.Dataset.load(exports)
    assert read_feedback(data) == {
        ("ana", "The Matrix (1999)"): 9,
        ("ana", "Amélie (2001)"): 1,
        ("ana", "Emma (1996)"): 6,
        ("ana", "Heat (1995)"): "seen",
        ("ana", "Salt Lantern (2024)"): "like",
        ("ana", "Fargo (1996)"): "interest",
        ("Ben", "tt0133093"): 2,
        ("Ben", "Salt Lantern (2024)"): 7,
        ("Ben", "tt9000002"): 8,
    }
    notes = " ".join(data.notes)
    assert "set aside 1 series" in notes
    assert "notes.txt" in notes
    assert SECRET not in f"{notes} {data.catalogue.columns}"


def test_zip_directory_and_separate_files_give_equal_rows(tmp_path):
    files = build_letterboxd_files([("Heat", 1995, 4), ("Up", 2009, 1)], [("Emma", 1996)])
    write_zip(tmp_path / "Ana.zip", {f"inner/{name}": content for name, content in files.items()})
    write_files(tmp_path / "Ana", files)
    loose = {f"Ana-{name}": files[name] for name in ("ratings.csv", "watched.csv")}
    write_files(tmp_path / "loose", loose)
    expected = {("Ana", "Heat (1995)"): 4, ("Ana", "Up (2009)"): 1, ("Ana", "Emma (1996)"): "seen"}
    for source in ("Ana.zip", "Ana", "loose"):
        assert read_feedback(kithrec.Dataset.load(tmp_path / source)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ratings.csv", build_letterboxd_files([("Up", 2009, 1)])["ratings.csv"], "Whose file is"),
        ("Ana.csv", build_letterboxd_files(watched=[("Up", 2009)])["watched.csv"], "-watchlist"),
        (
            "Ana.csv",
            build_imdb_file([("tt0000001", "ten", "Up", 2009, "Movie")]),
            "Ana.csv, line 2",
        ),
        ("Ana.zip", "PK", "truncated"),
    ],
)
def test_unreadable_export_error_names_the_cause(tmp_path, name, content, message):
    write_files(tmp_path, {name: content})
    with pytest.raises(kithrec.KithrecError, match=message):
        kithrec.Dataset.load(tmp_path)


def test_goodreads_shelf_sets_kind_of_unrated_book(tmp_path):
    header = "Book Id,Title,Author,ISBN,ISBN13,My Rating,Date Added,Exclusive Shelf,My Review"
    rows = [
        (1, "Emma", "Jane Austen", '="0141439580"', '=""', 5, "2020/01/30", "read", SECRET),
        (2, "Dune (Dune, #1)", "Frank Herbert", '=""', '=""', 0, "2020/01/30", "read", ""),
        (3, "Ulysses", "James Joyce", '=""', '=""', 0, "2020/01/30", "to-read", ""),
    ]
    write_files(tmp_path, {"club/Ana.csv": format_csv(header, rows)})
    books = "id,title,author,isbn13\na,E,?,9780141439587\nb,Dune,F. Herbert,\nc,Ulysses,Tennyson,"
    write_files(tmp_path / "books", {"items.csv": books, "ratings.csv": "user,item\n1,b\n2,c"})
    data = kithrec.Dataset.load(tmp_path / "club", background=tmp_path / "books")
    assert read_feedback(data) == {
        ("Ana", "a"): 5,
        ("Ana", "b"): "seen",
        ("Ana", "goodreads:3"): "interest",
    }
    assert SECRET not in str(data.catalogue.columns)


def test_total_row_is_dropped_but_title_containing_total_is_kept(tmp_path):
    write_files(tmp_path, {"Ana.csv": "Film,Stars\nTotal Recall,5\nUp,2\nTotal,7\n"})
    assert read_feedback(kithrec.Dataset.load(tmp_path)) == {
        ("Ana", "Total Recall"): 5,
        ("Ana", "Up"): 2,
    }


def test_sheet_with_item_columns_is_unpivoted():
    rows = read_feedback(kithrec.Dataset.load(CASES / "forms.csv"))
    assert len(rows) == 16
    assert rows["cleo", "Moth Season"] == 1


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_sheet_with_user_columns_is_unpivoted(tmp_path, suffix):
    header = ["Film", "Year", "Genre", "Ana", "Ben", "Average"]
    rows = [
        ["Heat", "1995", "Crime, Drama", "5", "-", "5"],
        ["Mean Girls", None, None, "3", None, "3"],
        ["Up", "2009", "Family", "seen", "2", "2"],
        ["1917", "2019", "War", None, "4", "4"],
        ["Total", None, None, "18", "16", None],
    ]
    kithrec.write_table(pl.DataFrame(rows, header, orient="row"), tmp_path / f"films.{suffix}")
    data = kithrec.Dataset.load(tmp_path / f"films.{suffix}")
    assert read_feedback(data) == {
        ("Ana", "Heat (1995)"): 5,
        ("Ana", "Mean Girls"): 3,
        ("Ana", "Up (2009)"): "seen",
        ("Ben", "Up (2009)"): 2,
        ("Ben", "1917 (2019)"): 4,
    }
    assert list(data.catalogue.category_names) == ["Crime", "Drama", "Family", "War"]


def test_sheet_with_ambiguous_orientation_requires_wildcard(tmp_path):
    (path := tmp_path / "sheet.csv").write_text("Name,Emma,Carrie\nAnnie,5,\nRocky,1,4\n")
    with pytest.raises(kithrec.KithrecError, match="people or items"):
        kithrec.Dataset.load(path)
    assert ("Emma", "Annie") in read_feedback(kithrec.Dataset.load(path, columns={"user": "*"}))
    assert ("Annie", "Emma") in read_feedback(kithrec.Dataset.load(path, columns={"item": "*"}))


def test_long_table_with_unknown_columns_is_not_unpivoted():
    rows = pl.DataFrame({"user": [*"abc"], "thing": [1, 2, 3], "marks": [5, 4, 1]})
    with pytest.raises(kithrec.KithrecError, match="no item column"):
        kithrec.Dataset.load(rows)


def test_only_unambiguous_titles_match_background(exports, background):
    data = kithrec.Dataset.load(exports, background=background)
    assert read_feedback(data) == {
        ("ana", "1"): 9,
        ("ana", "4"): 1,
        ("ana", "Emma (1996)"): 6,
        ("ana", "2"): "seen",
        ("ana", "Salt Lantern (2024)"): "like",
        ("ana", "7"): "interest",
        ("Ben", "1"): 2,
        ("Ben", "Salt Lantern (2024)"): 7,
        ("Ben", "tt9000002"): 8,
    }
    background_ratings = data.rated.values[:7]
    assert sorted(set(background_ratings.round(2).tolist())) == [0, 0.25, 0.5, 0.75, 1]
    assert data.catalogue.get_attribute("runtime").mark_equal("95")[
        data.items.get_index("Salt Lantern (2024)")
    ]


def test_corrections_are_applied_and_persisted(exports, background, tmp_path):
    path = tmp_path / "matches.csv"

    def load_corrected(**corrections):
        table = pl.read_csv(path, infer_schema=False)
        correction = pl.col("item").replace_strict(corrections, default=pl.col("correction"))
        (table.with_columns(correction=correction) if corrections else table).write_csv(path)
        return read_feedback(kithrec.Dataset.load(exports, background=background, matches=path))

    kithrec.Dataset.load(exports, background=background, matches=path)
    assert pl.read_csv(path).row(0)[:3] == ("Emma (1996)", "Emma (1996)", "in doubt")
    rows = load_corrected(**{"Emma (1996)": "tt0118308", "Heat (1995)": "none"})
    assert (rows["ana", "6"], rows["ana", "Heat (1995)"]) == (6, "seen")
    assert load_corrected() == rows
    with pytest.raises(kithrec.KithrecError, match="names several items"):
        load_corrected(**{"Emma (1996)": "Heat"})
    with pytest.raises(kithrec.KithrecError):
        kithrec.Dataset.load(exports, background=background, matches=background / "items.csv")
    assert (background / "items.csv").read_text() == FILMS


def test_local_ids_are_kept_and_never_compared_with_background_ids(background):
    rows = pl.DataFrame({"user": "ana", "item": [1, 2], "rating": [5, 1]})
    with pytest.raises(kithrec.KithrecError, match="None of your 2 items"):
        kithrec.Dataset.load(rows, background=background)
    items = pl.DataFrame({"item": [1, 2], "title": ["Fargo", "Salt Lantern"]})
    data = kithrec.Dataset.load(rows, items=items, background=background)
    counts = dict(zip(data.items, data.item_counts, strict=False))
    assert (counts["1"], counts["2"], counts["films:1"], "films:7" in counts) == (10, 1, 9, False)


def test_imdb_title_basics_adds_columns_but_no_items(exports, background, tmp_path):
    header = "tconst titleType primaryTitle originalTitle isAdult startYear endYear runtimeMinutes"
    lines = [
        [*header.split(), "genres"],
        ["tt0113277", "movie", "Heat", "Heat", "0", "1995", r"\N", "170", "Action,Crime"],
        ["tt0116282", "movie", '"Fargo', "Fargo", "0", "1996", r"\N", r"\N", r"\N"],
        ["tt0000001", "short", "Other", "Other", "0", "1894", r"\N", "1", "Short"],
    ]
    path = tmp_path / "title.basics.tsv.gz"
    path.write_bytes(gzip.compress("\n".join(map("\t".join, lines)).encode()))
    data = kithrec.Dataset.load(exports, background=background, items=path)
    runtimes = dict(zip(data.items, data.catalogue.columns["other:runtime"], strict=True))
    assert (runtimes["2"], runtimes["7"], "tt0000001" in runtimes) == ("170", None, False)


def test_items_table_is_matched_by_title(exports, background):
    items = pl.DataFrame({"title": ["The Matrix (1999)", "Brand New (2027)"], "shown": "yes"})
    data = kithrec.Dataset.load(exports, background=background, items=items)
    model = kithrec.fit(data, "popular")
    recommendations = model.recommend(kithrec.Guest(), where={"shown": "yes"})
    assert set(recommendations["item"]) == {"1", "Brand New (2027)"}


def test_duplicate_titles_from_one_site_are_not_merged():
    catalogue = ItemTable(pl.DataFrame({"item": ["1", "2"], "title": ["Heat (1995)", "Up (2009)"]}))
    ids = ["Heat (1995) a", "Heat (1995) b", "Up (2009)", "Up (2010)"]
    titles = ["Heat (1995)", "Heat (1995)", *ids[2:]]
    matches = match_items(ItemTable(pl.DataFrame({"item": ids, "title": titles})), catalogue)
    assert [match.item for match in matches] == [None, None, "2", None]


@pytest.mark.parametrize(
    ("inverted", "expected"),
    [
        ("Matrix, The (1999)", "The Matrix (1999)"),
        ("Atalante, L' (1934)", "L'Atalante (1934)"),
        ("Paris, Texas (1984)", "Paris, Texas (1984)"),
        ("Good, the Bad and the Ugly, The", "The Good, the Bad and the Ugly"),
    ],
)
def test_trailing_article_moves_to_front(inverted, expected):
    assert to_display_title(inverted) == expected


def test_background_users_are_excluded_from_all_outputs(tmp_path):
    exports, background = write_demo_club(tmp_path)
    kithrec.fit(kithrec.Dataset.load(exports, background=background)).save(tmp_path / "club.kith")
    model, members = kithrec.load(tmp_path / "club.kith"), {"Ana", "Ben", "Cleo", "<i>Dev"}
    assert set(model.recommend_users()["user"]) == members
    assert set(model.people_for()["friend"]) == members
    assert set(model.engine.search_users("", 50)["user"]) == members
    assert set(model.audience(model.recommend_group(members)["item"][0], 50)["user"]) == members
    for name in ("Elif Abara", "\tElif Abara"):
        with pytest.raises(kithrec.KithrecError, match=r"Unknown user 'Elif Abara'\.$"):
            model.recommend(name)
    for member, user in (("Ana", ANA), ("Cleo", CLEO)):
        actual, expected = (
            {
                data.items[item]
                for item in data.history.rows.get_row_columns(data.users.get_index(name))
            }
            for data, name in ((model.data, member), (load_demo_dataset(), user))
        )
        assert actual == expected


def test_update_matches_newer_export_to_catalogue(exports, background, tmp_path):
    model = kithrec.fit(kithrec.Dataset.load(exports, background=background), "popular")
    write_zip(tmp_path / "ana.zip", build_letterboxd_files([("Fargo", 1996, 5), ("Up", 2009, 2)]))
    rows = read_feedback(model.update(tmp_path / "ana.zip").data)
    assert (rows["ana", "7"], rows["ana", "Up (2009)"]) == (10, 4)


def test_fit_without_background_suggests_one(run_cli, exports, tmp_path):
    status, _, messages = run_cli(
        "fit", exports, "--model", "popular", "-o", tmp_path / "club.kith"
    )
    assert (status, "--background" in messages) == (0, True)
