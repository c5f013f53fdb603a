import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec.recommender.inputs.search import NameIndex

#: In descending order of popularity, so that each expected result has a more popular competitor.
TITLES = [
    "Theater of Blood (1973)",
    "Wall Street (1987)",
    "Godfather: Part II, The (1974)",
    "Amazing Spider-Man, The (2012)",
    "Spider-Man (2002)",
    "Spider-Man 2 (2004)",
    "Godfather, The (1972)",
    "WALL·E (2008)",
    "Batman (1989)",
    "The Batman (2022)",
    "Heat (1995)",
    "Heat (1972)",
    "Harry Potter and the Goblet of Fire (2005)",
    "Ocean's Eleven (2001)",
    "Fast & Furious (2009)",
    "Léon (a.k.a. The Professional) (1994)",
    "Gintama",
    "Gintama°",
    "千と千尋の神隠し",
]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("spiderman", "Spider-Man (2002)"),
        ("spider man 2", "Spider-Man 2 (2004)"),
        ("amazing spiderman", "Amazing Spider-Man, The (2012)"),
        ("wall-e", "WALL·E (2008)"),
        ("walle", "WALL·E (2008)"),
        ("the godfather", "Godfather, The (1972)"),
        ("Godfather, The (1972)", "Godfather, The (1972)"),
        ("godfather", "Godfather, The (1972)"),
        ("godfather 2", "Godfather: Part II, The (1974)"),
        ("batman", "Batman (1989)"),
        ("the batman", "The Batman (2022)"),
        ("heat", "Heat (1995)"),
        ("heat 1972", "Heat (1972)"),
        ("potter gob", "Harry Potter and the Goblet of Fire (2005)"),
        ("oceans eleven", "Ocean's Eleven (2001)"),
        ("fast and furious", "Fast & Furious (2009)"),
        ("LEON", "Léon (a.k.a. The Professional) (1994)"),
        ("professional", "Léon (a.k.a. The Professional) (1994)"),
        ("gintama°", "Gintama°"),
        ("千尋", "千と千尋の神隠し"),
        ("", "Theater of Blood (1973)"),
    ],
)
def test_search_ranks_intended_title_first(query, expected):
    index = NameIndex(TITLES, np.arange(len(TITLES), 0, -1))
    assert TITLES[index.search_names(query, 3)[0]] == expected


@pytest.mark.parametrize("query", ["zebra", "?!", "heat zebra"])
def test_search_returns_nothing_for_absent_text(query):
    assert len(NameIndex(TITLES, np.ones(len(TITLES))).search_names(query, 3)) == 0


def test_search_ranks_item_with_that_id_first():
    items = pl.DataFrame({"item": ["300", "tt1"], "title": ["Quiz Show", "300 (2007)"]})
    ratings = pl.DataFrame({"user": ["a", "b"], "item": "tt1"})
    model = kithrec.fit(kithrec.Dataset.load(ratings, items=items), "popular")
    assert model.search_items("300")["item"].to_list() == ["300", "tt1"]
    assert model.search_items("tt1", 1)["title"].to_list() == ["300 (2007)"]
