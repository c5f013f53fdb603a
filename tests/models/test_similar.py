"""`similar` uses co-occurrence for a known item and content for a new one, singly or in batches."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec.models.similarity import compute_cooccurrences
from tests.helpers import (
    DEV,
    fit_demo_model,
    fit_quickly,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
)


def get_most_liked_item():
    return load_demo_dataset().items[int(load_demo_dataset().like_counts.argmax())]


@cache
def fit_with_item_copies():
    """Fit `blend` with copies of the most liked item's attributes that have at most one rating."""
    catalogue, ratings = load_demo_tables()["items"], load_demo_tables()["ratings"]
    popular_item = catalogue.filter(item=get_most_liked_item())
    copies = [popular_item.with_columns(item=pl.lit(f"copy{index}")) for index in range(5)]
    rating = ratings.head(1).with_columns(item=pl.lit("copy0"))
    data = kithrec.Dataset.load(pl.concat([ratings, rating]), items=pl.concat([catalogue, *copies]))
    return fit_quickly(data, "blend")


def test_cooccurrence_outweighs_content_for_a_known_item():
    assert not [
        item
        for item in get_item_ids(fit_with_item_copies().similar(get_most_liked_item()))
        if "copy" in item
    ]


@pytest.mark.parametrize("query", ["copy0", "copy1"])
def test_content_decides_for_an_item_with_few_rows(query):
    assert get_item_ids(fit_with_item_copies().similar(query, 1)) == [get_most_liked_item()]


def test_compute_cooccurrences_matches_a_dense_product():
    data = load_demo_dataset().drop_links()
    preferences = data.tastes.to_dense(np.arange(data.item_slots))
    liked = data.tastes.replace_values(data.liked).to_dense(np.arange(data.item_slots))
    expected = (liked.T @ preferences) * (liked.T @ (preferences > 0) >= 3)
    np.fill_diagonal(expected, 0)
    scanned = [compute_cooccurrences(data, item) for item in range(data.item_slots)]
    assert data.item_users.height == data.item_slots
    indexed = [compute_cooccurrences(data, item) for item in range(data.item_slots)]
    assert np.array_equal(scanned, indexed)
    assert np.allclose(scanned, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["blend", "popular"])
@pytest.mark.parametrize("options", [{}, {"user": DEV, "offset": 2, "variety": 0.5}])
def test_a_batch_equals_single_calls(name, options):
    model, title = (
        fit_demo_model(name),
        load_demo_tables()["items"].filter(item="f120")["title"].item(),
    )
    expected = pl.concat(model.similar(item, 4, **options) for item in ("f161", "f120", "f101"))
    assert model.similar_items(["f161", title, "f101", "f120"], 4, **options).equals(expected)


def test_unknown_items_in_a_batch_get_a_note(caplog):
    assert set(fit_demo_model("blend").similar_items(["nothing", "f101"])["like"]) == {"f101"}
    assert "1 of 2 items are unknown or ambiguous and get no list: 'nothing'" in caplog.text
    assert fit_demo_model("blend").similar_items(["nothing"]).is_empty()
    with pytest.raises(kithrec.KithrecError, match="Unknown item"):
        fit_demo_model("blend").similar_items(["nothing"], strict=True)


def test_the_command_takes_a_file_or_all_items(run_cli, demo_directory, tmp_path):
    model_path, queries_path = demo_directory / "town.kith", tmp_path / "queries.csv"
    queries_path.write_text("item\nf161\nf101\n")
    by_flags = run_cli("similar", model_path, "--item", "f161", "--item", "f101")[:2]
    assert run_cli("similar", model_path, "--items", queries_path)[:2] == by_flags
    table = pl.read_csv(run_cli("similar", model_path, "--all", "-n", 1)[1].encode())
    assert table["like"].to_list() == list(load_demo_dataset().items)
    for flags in ([], ["--all", "--item", "f101"]):
        status, _, message = run_cli("similar", model_path, *flags)
        assert status != 0
        assert "exactly one of" in message
