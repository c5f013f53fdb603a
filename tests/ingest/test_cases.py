"""Irregular input files, each with its expected result."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kithrec
from kithrec import KithrecError
from tests.helpers import CASES


@pytest.fixture(autouse=True)
def cases_directory(monkeypatch):
    monkeypatch.chdir(CASES)


load_dataset = kithrec.Dataset.load


def count_dislikes(dataset):
    return int((dataset.tastes.values == 0).sum())


@pytest.mark.parametrize(
    ("name", "outlier"),
    [("one-six.csv", "6 at"), ("two-slips.csv", "35 at"), ("one-zero.csv", "0 at")],
)
def test_outliers_are_reported_and_do_not_extend_scale(name, outlier):
    dataset = load_dataset(name)
    assert (dataset.scale.low, dataset.scale.high) == (1, 5)
    assert outlier in str(dataset.notes)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("shelf.csv", {"columns": {"kind": ""}}, "`zero='unrated'`"),
        ("minus-one.csv", {}, "`unrated=-1`"),
        ("signed-weights.csv", {}, "`feedback='signs'`"),
        ("open-scale.tsv", {}, "`scale=.LOW, HIGH.`"),
        ("checkins.txt", {}, "5: '2200'.*`columns=.'user': 'N', 'item': 'N'"),
        ("base-numeric.csv", {"items": "genres-onehot.item"}, "2: 'Salt Lantern'"),
        ("bx-semi.csv", {"items": "bx-books.csv"}, "line 2: not UTF-8"),
        ("binary.mat", {}, "Not a table"),
        ("binary.mat", {"encoding": "latin-1"}, "Not a table"),
        ("binary.mat", {"encoding": "utf-16"}, "Not a table"),
    ],
)
def test_ambiguous_input_raises_with_hint(name, options, message):
    with pytest.raises(KithrecError, match=message):
        load_dataset(name, **options)


@pytest.mark.parametrize(
    ("name", "options", "row_count", "liked", "disliked"),
    [
        ("shelf.csv", {}, 24, 18, 0),
        ("minus-one.csv", {"unrated": -1}, 24, 18, 6),
        ("returns.csv", {}, 17, 17, 0),
        ("signed-weights.csv", {"feedback": "signs"}, 18, 15, 3),
        ("only-dislikes.csv", {}, 3, 0, 3),
        ("go-times.csv", {}, 18, 6, 6),
        ("go-times.csv", {"kinds": {"read": "like"}}, 18, 12, 6),
        ("per-user-lines.txt", {}, 20, 20, 0),
        ("parts.csv", {}, 4, 3, 1),
        ("unnamed-column.csv", {}, 4, 3, 1),
        ("isbn-title-joined.csv", {}, 4, 3, 1),
    ],
)
def test_like_and_dislike_counts(name, options, row_count, liked, disliked):
    dataset = load_dataset(name, **options)
    assert (dataset.row_count, dataset.liked.sum(), count_dislikes(dataset)) == (
        row_count,
        liked,
        disliked,
    )


def test_unknown_kind_requires_kinds_option():
    rows = pl.DataFrame({"user": "u", "item": ["a", "b"], "event_type": ["View", "skip"]})
    with pytest.raises(KithrecError, match=r"kinds=\{'skip': "):
        load_dataset(rows)
    model = kithrec.fit(load_dataset(rows, kinds={"skip": "dislike"}), "popular")
    assert model.recommend("u")["item"].to_list() == ["a"]
    assert count_dislikes(model.update(rows.with_columns(user=pl.lit("v"))).data) == 2


@pytest.mark.parametrize(
    ("ratings", "links", "link_count"),
    [
        ("base.csv", "friends-cell.jsonl", 9),
        ("base.csv", "friends-array.jsonl", 9),
        ("base.csv", "follows-colon.txt", 12),
        ("base-numeric.csv", "first-row-spaces.txt", 5),
    ],
)
def test_link_formats(ratings, links, link_count):
    dataset = load_dataset(ratings, links=links)
    assert (dataset.user_count, len(dataset.links.columns)) == (6, link_count)


def test_user_id_with_comma_is_not_split():
    ratings = pl.DataFrame({"user": ["Lopez, Ana", "Lopez", "Ana"], "item": "a"})
    links = pl.DataFrame({"user": ["Ana"], "friend": "Lopez, Ana"})
    assert load_dataset(ratings, links=links).tables().links["friend"].to_list() == ["Lopez, Ana"]


def test_columns_option_selects_adjacency_lists(tmp_path):
    (tmp_path / "r.txt").write_text("ana a b c d e\nben a\ncy a b\n")
    with pytest.raises(KithrecError, match=r"'item': '2\+'"):
        load_dataset(tmp_path / "r.txt")
    assert load_dataset(tmp_path / "r.txt", columns={"item": "2+"}).row_count == 8


@pytest.mark.parametrize(
    ("name", "sizes"), [("members-cell.txt", [3, 2, 1]), ("members-cell-only.txt", [3, 2])]
)
def test_members_in_one_cell(name, sizes):
    dataset = load_dataset("base.csv", groups=name)
    assert (dataset.members.lengths.tolist(), dataset.user_count) == (sizes, 6)


GENRES = [
    ["Comedy"],
    ["Comedy", "Drama"],
    ["Drama"],
    ["Action", "Comedy"],
    ["Comedy", "Crime"],
    ["Crime"],
]
IDS = [f"f{number}" for number in range(1, 7)]


@pytest.mark.parametrize(
    "items",
    [
        "genres-comma.csv",
        "genres-seq.item",
        pl.DataFrame({"item": IDS, "genres": GENRES}),
        pd.DataFrame({"item": IDS, "genres": map(np.array, GENRES)}),
        pl.DataFrame({"item": IDS, "genres": map(str, GENRES)}),
    ],
    ids=["commas", "recbole", "lists", "arrays", "printed lists"],
)
def test_categories_in_one_cell(items):
    catalogue = load_dataset("base.csv", items=items).catalogue
    assert list(catalogue.category_names) == ["Action", "Comedy", "Crime", "Drama"]
    assert catalogue.get_attribute("genre").mark_equal("comedy").sum() == 4


def test_category_with_comma_is_not_split():
    items = pl.DataFrame({"item": IDS[:2], "category": ["Clothing, Shoes & Jewelry", "Toys"]})
    assert len(load_dataset("base.csv", items=items).catalogue.category_names) == 2


@pytest.mark.parametrize(("name", "title"), [("isbn-title.csv", "Poems"), ("sku-name.csv", "Tray")])
def test_code_column_is_preferred_to_title_as_id(name, title):
    dataset = load_dataset("base.csv", items=name)
    assert (list(dataset.items), dataset.catalogue.titles[1]) == (IDS, title)


def test_quotes_escaped_by_a_backslash():
    dataset = load_dataset("bx-semi.csv", items="bx-books.csv", zero="unrated", encoding="latin-1")
    assert {'The "Ninth" Orchard; a tale', 'Moth "Season"'} <= set(dataset.catalogue.titles)


def test_cli_reports_column_roles_and_unused_columns(run_cli, tmp_path):
    expected = "user is column 1 ('B00f1'), item is column 2 ('A0XQ')"
    assert expected in run_cli("inspect", "item-first.csv")[1]
    messages = run_cli("fit", "item-first.csv", "--model", "popular", "-o", tmp_path / "m.kith")[2]
    assert expected in messages
    assert "67% liked, 33% disliked" in messages
    assert (
        "title is column 2 ('0')"
        in run_cli("inspect", "base-numeric.csv", "--items", "item-category.dat")[1]
    )
    output = run_cli("inspect", "checkins.txt", "--columns", "user=1,time=2,item=5")[1]
    assert "did not use column 3, column 4" in output


def test_duplicate_answers_are_deduplicated():
    metrics = kithrec.score_lists("dup-lists.csv", "dup-answers.csv")
    assert (round(metrics["ndcg@10"], 3), metrics["recall@10"]) == (0.613, 0.5)
    lists = pl.DataFrame({"user": [7, 7], "item": ["1", "1"], "rank": [1, 2]})
    assert kithrec.score_lists(lists, pd.DataFrame({"user": ["7"], "item": [1]}))["ndcg@10"] == 1
