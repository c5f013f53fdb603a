"""The layouts of one user's file, on synthetic exports."""

import gzip
import json

import pytest

import kithrec
from tests.exports import build_imdb_file, read_feedback, write_files
from tests.helpers import CASES

EXPORTS = CASES / "exports"


def load_titles(source):
    """Return Ana's feedback in `source` by title, and the notes as one string."""
    data = kithrec.Dataset.load(source)
    titles = dict(zip(*data.item_labels, strict=True))
    rows = read_feedback(data).items()
    return {titles[item]: value for (user, item), value in rows if user == "Ana"}, str(data.notes)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("imdb-old", {"Heat (1995)": 9, "Jumanji (1995)": 2, "Toy Story (1995)": 8}),
        ("trakt", {"Heat (1995)": 9, "Jumanji (1995)": 3, "Toy Story (1995)": 8}),
        ("trakt/Ana.json", {"Heat (1995)": 9, "Jumanji (1995)": 3, "Toy Story (1995)": 8}),
        ("list-xml", {"Cowboy Bebop": 9, "Naruto": 3, "Akira": "interest"}),
        ("list-xml/Ana.xml", {"Cowboy Bebop": 9, "Naruto": 3, "Akira": "interest"}),
        ("not-a-film", {"Heat (1995)": 8, "Toy Story (1995)": 7}),
        ("one-person-spotify", {"Low Tide": "like", "Lantern": "like"}),
        (
            "one-person-bgg",
            {"Harbour Lights (2019)": 8, "Moss & Stone (2021)": 5, "Kite Race (2023)": "interest"},
        ),
        (
            "line-above",
            {"Heat (1995)": "like", "Toy Story (1995)": "like", "Jumanji (1995)": "like"},
        ),
        (
            "read-status",
            {"The Salt Orchard": 4.5, "Nine Bridges": 2}
            | {"A Quiet Harbour": "interest", "Paper Winter": "seen"},
        ),
    ],
)
def test_export_is_read_without_options(case, expected):
    assert load_titles(EXPORTS / case)[0] == expected


def test_old_imdb_export_keeps_its_scale_and_dates():
    data = kithrec.Dataset.load(EXPORTS / "imdb-old")
    assert (data.scale.low, data.scale.high) == (1, 10)
    assert data.events.times.max() == 1_426_291_200  # 2015-03-14


def test_gzipped_xml_is_read_and_truncated_xml_is_rejected(tmp_path):
    content = (EXPORTS / "list-xml/Ana.xml").read_bytes()
    write_files(
        tmp_path, {"whole/Ana.xml.gz": gzip.compress(content), "cut/Ana.xml": content[:-30]}
    )
    assert load_titles(tmp_path / "whole")[0]["Naruto"] == 3
    with pytest.raises(kithrec.KithrecError, match=r"Ana\.xml is not well-formed XML"):
        kithrec.Dataset.load(tmp_path / "cut")


def test_translated_title_types_are_recognised_and_others_are_counted(tmp_path):
    films = ["Film", "Película", "Kurzfilm", "Téléfilm", "Spielfilm", "फ़िल्म", "Elokuva"]
    others = ["Videospiel", "Jeu vidéo", "Episódio de TV", "Fernsehserie", "टीवी सीरीज़"]
    others += ["Videojuego", "Videogioco", "Mini-série télévisée", "Fernsehfolge"]
    rows = [(f"tt{i:07}", 5 + i % 2, name, 2000, name) for i, name in enumerate(films + others)]
    write_files(tmp_path, {"Ana.csv": build_imdb_file(rows)})
    feedback, notes = load_titles(tmp_path)
    assert set(feedback) == {f"{name} (2000)" for name in films}
    assert "set aside 9 series" in notes
    assert "unrecognised type: 'Elokuva' (1)." in notes.replace("\\", "")


def test_list_without_films_keeps_its_series(tmp_path):
    write_files(tmp_path, {"Ana.csv": "Title,Type,Rating\nFargo,Series,5\nLost,Series,2\n"})
    assert load_titles(tmp_path)[0] == {"Fargo": 5, "Lost": 2}


def test_status_column_of_any_list_is_read(tmp_path):
    rows = "Up,4,Watched\nHeat,2,Watched\nEmma,0,Want to watch\nFargo,,Dropped\nJaws,,Lent\n"
    write_files(tmp_path, {"Ana.csv": f"Title,Rating,Status\n{rows}"})
    feedback, notes = load_titles(tmp_path)
    assert feedback == {"Up": 4, "Heat": 2, "Emma": "interest", "Fargo": "seen", "Jaws": "seen"}
    assert "Lent" in notes


def test_trakt_watchlist_is_interest_and_shows_are_dropped(tmp_path):
    def build_entry(key, title, trakt_id):
        item = {"title": title, "year": 1996, "ids": {"trakt": trakt_id, "imdb": None}}
        return {"listed_at": "2026-03-10T20:00:00.000Z", key: item}

    entries = [build_entry("movie", "Emma", 1), build_entry("show", "Clueless", 2)]
    write_files(tmp_path, {"Ana.json": json.dumps(entries)})
    assert load_titles(tmp_path)[0] == {"Emma (1996)": "interest"}


def test_skipped_tracks_are_dropped_and_artists_tell_tracks_apart(tmp_path):
    plays = [("Intro", "Dune Choir", 90_000), ("Intro", "Mara Quill", 80_000), ("Dull", "X", 900)]
    keys = ("master_metadata_track_name", "master_metadata_album_artist_name", "ms_played")
    entries = [dict(zip(keys, play, strict=True)) for play in [*plays, (None, None, 90_000)]]
    write_files(tmp_path, {"Ana/Streaming_History_Audio_0.json": json.dumps(entries)})
    data = kithrec.Dataset.load(tmp_path)
    assert list(data.items) == ["Intro by Dune Choir", "Intro by Mara Quill"]
    assert "1 play(s) of under 30 seconds" in str(data.notes)


def test_export_edited_in_a_spreadsheet_keeps_its_ids_and_drops_its_totals(tmp_path):
    rows = 'Kites,"9,001",8,2019\nMoss,9002.0,5,2021\nReeds,9.003E+03,2,2022\nTotal,27006,15,6062\n'
    write_files(tmp_path, {"Ana.csv": f"objectname,objectid,rating,yearpublished\n{rows}"})
    expected = ["Reeds (2022)", "boardgamegeek:9001", "boardgamegeek:9002"]
    assert list(kithrec.Dataset.load(tmp_path).items) == expected


def test_letterboxd_list_with_an_added_column_is_read(tmp_path):
    content = (EXPORTS / "line-above/Ana-likes.csv").read_text()
    write_files(tmp_path, {"Ana.csv": content.replace("Description", "Description,Remarks")})
    assert set(load_titles(tmp_path)[0].values()) == {"like"}
