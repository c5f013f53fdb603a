"""Matching members' items to a synthetic background and to each other."""

import codecs

import polars as pl
import pytest

import kithrec
from kithrec.ingest.matching.item_table import ItemTable
from kithrec.ingest.matching.matcher import match_items
from tests.exports import (
    build_imdb_file,
    build_letterboxd_files,
    format_csv,
    read_feedback,
    write_files,
)
from tests.helpers import CASES

EXPORTS = CASES / "exports"
FILMS = [
    ("toy", "Toy Story (1995)", "tt0114709"),
    ("jumanji", "Jumanji (1995)", "tt0113497"),
    ("heat", "Heat (1995)", "tt0113277"),
    ("gump", "Forrest Gump (1994)", "tt0109830"),
    ("shawshank", "Shawshank Redemption, The (1994)", "tt0111161"),
    ("hope", "Star Wars: Episode IV - A New Hope (1977)", "tt0076759"),
    ("empire", "Star Wars: Episode V - The Empire Strikes Back (1980)", "tt0080684"),
    ("trousers", "Wallace & Gromit: The Wrong Trousers (1993)", "tt0108598"),
    ("brian", "Monty Python's Life of Brian (1979)", "tt0079470"),
    ("avengers", "Avengers, The (2012)", "tt0848228"),
    ("future", "Back to the Future (1985)", "tt0088763"),
    ("future2", "Back to the Future Part II (1989)", "tt0096874"),
    ("matrix", "Matrix, The (1999)", "tt0133093"),
    ("matrix2", "Matrix Reloaded, The (2003)", "tt0234215"),
    ("noah", "Noah (2014)", "tt1959490"),
    ("split", "Split (2017)", "tt4972582"),
    ("clueless", "Clueless (1995)", "tt0112697"),
    ("fargo", "Fargo (1996)", "tt0116282"),
    ("amelie", "Amelie (2001)", "tt0211915"),
]


@pytest.fixture(scope="module")
def background(tmp_path_factory):
    directory = tmp_path_factory.mktemp("films")
    rows = [(user, film[0], 1 + (user + len(film[1])) % 5) for user in range(5) for film in FILMS]
    files = {"ratings.csv": format_csv("user,item,rating", rows)}
    write_files(directory, files | {"items.csv": format_csv("item,title,imdb", FILMS)})
    return directory


def get_user_items(data, user_id):
    return {item for user, item in read_feedback(data) if user == user_id}


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("title-longer", {"hope", "trousers", "brian", "avengers", "heat"}),
        ("sequel", {"future2", "matrix2", "toy", "jumanji"}),
        ("near-year", {"Noah (2013)", "split", "heat"}),
        ("not-a-film", {"heat", "toy"}),
        ("trakt", {"heat", "jumanji", "toy"}),
        ("line-above", {"heat", "jumanji", "toy"}),
    ],
)
def test_member_items_match_background(background, case, expected):
    data = kithrec.Dataset.load(EXPORTS / case, background=background)
    assert get_user_items(data, "Ana") == expected


@pytest.mark.parametrize(
    ("title", "catalogue_title"),
    [
        ("The Matrix (Reloaded)", "Matrix, The (1999)"),
        ("Back to the Future (Part II)", "Back to the Future (1985)"),
        ("Kill Bill (Vol. 2) (2004)", "Kill Bill (2003)"),
        ("Che: Part Two (2008)", "Che (2008)"),
        ("Che (2008)", "Che: Part Two (2008)"),
        ("Star Wars (1977)", "Star Wars: The Holiday Special (1978)"),
        ("Star Wars", "Star Wars: The Clone Wars (2008)"),
        ("Batman: Year One (2011)", "Batman: Dead End (2011)"),
        ("The Glass Keep (Marsh Chronicles)", "The Reed Crown (Marsh Chronicles)"),
        ("Tides (Director's Cut) (2001)", "Embers (Director's Cut) (2001)"),
    ],
)
def test_other_work_of_a_series_is_never_matched(title, catalogue_title):
    catalogue = ItemTable(pl.DataFrame({"item": ["1"], "title": [catalogue_title]}))
    (match,) = match_items(ItemTable(pl.DataFrame({"item": [title]})), catalogue)
    assert match.item is None


@pytest.mark.parametrize(
    ("case", "shared_id"), [("two-names", "Knives Out (2019)"), ("near-year", "Noah (2013)")]
)
def test_members_share_an_item_that_the_background_lacks(background, case, shared_id):
    data = kithrec.Dataset.load(EXPORTS / case, background=background)
    assert get_user_items(data, "Ana") & get_user_items(data, "Ben") == {shared_id}
    assert data.catalogue.titles[data.items.get_index(shared_id)] == shared_id


def test_volumes_stay_apart():
    assert len(kithrec.Dataset.load(EXPORTS / "sequel-volumes").items) == 3


def test_catalogue_title_stays_and_member_title_is_an_alias(background):
    data = kithrec.Dataset.load(EXPORTS / "title-replaced", background=background)
    assert data.catalogue.titles[data.items.get_index("shawshank")] == FILMS[4][1]
    model = kithrec.fit(data, "popular")
    for name in ("The Shawshank Redemption", "Die Verurteilten (1994)", "tt0111161"):
        assert list(model.recommend(kithrec.Guest(), candidates=[name])["item"]) == ["shawshank"]


def test_editions_are_one_item_and_other_authors_stay_apart(tmp_path):
    header = "Book Id,Title,Author,My Rating"
    rows = [
        (103, "The Salt Orchard", "Jon Holt", 3),
        (204, "Nine Bridges (Rivers, #1)", "Adeyemi, Tom", 4),
    ]
    write_files(tmp_path, {"Cleo.csv": format_csv(header, rows)})
    data = kithrec.Dataset.load([EXPORTS / "editions", tmp_path])
    assert get_user_items(data, "Ben") == {"goodreads:101", "goodreads:301"}
    assert get_user_items(data, "Cleo") == {"goodreads:103", "goodreads:201"}


def test_two_editions_both_match_the_background(tmp_path):
    items = "item,title,author\nb1,The Salt Orchard,Mira Holt\n"
    write_files(tmp_path, {"items.csv": items, "ratings.csv": "user,item\nr1,b1\n"})
    data = kithrec.Dataset.load(EXPORTS / "editions", background=tmp_path)
    assert get_user_items(data, "Ana") & get_user_items(data, "Ben") == {"b1"}


def test_series_in_brackets_is_not_an_alternative_title():
    background = EXPORTS / "series-background"
    data = kithrec.Dataset.load(EXPORTS / "series-brackets", background=background)
    assert get_user_items(data, "Ana") == {"goodreads:401", "b2"}


def test_item_id_survives_another_members_export(background):
    for case in ("changed-id-first", "changed-id-newer"):
        data = kithrec.Dataset.load(EXPORTS / case, background=background)
        assert get_user_items(data, "Ana") == {"Knives Out (2019)", "heat"}


def test_stored_events_follow_an_item_to_its_new_id(background, tmp_path):
    exports, model_path, store = tmp_path / "exports", tmp_path / "m.kith", tmp_path / "events.db"
    films = [("tt8946378", 8, "Knives Out", 2019, "Movie"), ("tt0114709", 3, "x", 1995, "Movie")]
    write_files(exports, {"Ben.csv": build_imdb_file(films)})
    kithrec.fit(kithrec.Dataset.load(exports, background=background), "popular").save(model_path)
    with kithrec.Live(model_path, store) as live:
        live.add_events([{"user": "Cleo", "item": "tt8946378", "rating": 9}])
    ratings = build_letterboxd_files([("Knives Out", 2019, 4)])["ratings.csv"]
    write_files(exports, {"Ana.csv": ratings})
    data = kithrec.Dataset.load(exports, background=background)
    model = kithrec.fit(data, "popular", store=store)
    assert get_user_items(model.data, "Cleo") == {"Knives Out (2019)"}
    assert "tt8946378" not in model.data.items


@pytest.fixture
def load_with_matches(background, tmp_path):
    ratings = build_letterboxd_files([("Amélie", 2001, 4), ("Heat", 1995, 2)])["ratings.csv"]
    write_files(tmp_path, {"exports/Ana.csv": ratings})
    options = {"background": background, "matches": tmp_path / "matches.csv"}
    return lambda **others: kithrec.Dataset.load(tmp_path / "exports", **options, **others)


def test_matches_file_has_a_bom_and_unused_corrections_are_reported(load_with_matches, tmp_path):
    (path := tmp_path / "matches.csv").write_text("item,correction\nAmÃ©lie (2001),none\n")
    assert "1 correction(s) were not used" in str(load_with_matches().notes)
    assert path.read_bytes().startswith(codecs.BOM_UTF8)
    assert pl.read_csv(path).row(-1)[:3] == ("AmÃ©lie (2001)", None, "unused")


def test_matches_file_is_utf8_whatever_the_encoding_option(load_with_matches, tmp_path):
    content, path = "item,correction\nHeat (1995),Amélie (2001)\n", tmp_path / "matches.csv"
    path.write_text(content, "cp1252")
    with pytest.raises(kithrec.KithrecError, match=r'is not UTF-8\. Save it as "CSV UTF-8"\.$'):
        load_with_matches()
    path.write_text(content, "utf-8")
    assert "heat" not in get_user_items(load_with_matches(encoding="cp1252"), "Ana")
    assert "Amélie (2001)" in pl.read_csv(path)["correction"]
