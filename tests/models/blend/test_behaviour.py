"""End-to-end behaviour of `blend` on the demo data."""

import re
import subprocess

import polars as pl
import pytest

import kithrec
from kithrec import Guest
from tests.helpers import (
    ANA,
    BEN,
    CLEO,
    DEV,
    KITHREC,
    fit_demo_model,
    fit_quickly,
    get_categories,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
    parse_dataset,
)

HORROR = ["f161", "f165", "f170", "f178"]


def test_uninformative_links_are_ignored_until_an_update_adds_informative_ones(caplog):
    ratings, links = load_demo_tables()["ratings"], load_demo_tables()["links"]
    shuffled = links.with_columns(pl.col("friend").shuffle(0))
    model = fit_quickly(kithrec.Dataset.load(ratings, links=shuffled), "blend")
    assert "leaves the links out" in caplog.text
    unlinked = fit_quickly(kithrec.Dataset.load(ratings), "blend")
    assert model.recommend_users().equals(unlinked.recommend_users())
    assert get_item_ids(model.recommend(Guest(friends=[ANA]))) == get_item_ids(
        unlinked.recommend(Guest())
    )
    assert model.update(ratings.head(3)).model.notes == model.model.notes
    assert "links out" not in str(model.update(links=links.head(1500)).model.notes)


def test_first_fit_in_a_process_is_byte_identical_to_later_fits(demo_directory, tmp_path):
    tables = [f"--{name}={name}.csv" for name in ("links", "items", "groups")]
    command = [*KITHREC, "fit", "ratings.csv", *tables, "-o", tmp_path / "first.kith"]
    subprocess.run(command, cwd=demo_directory, check=True)
    fit_quickly(load_demo_dataset(), "blend").save(tmp_path / "later.kith")
    assert (tmp_path / "first.kith").read_bytes() == (tmp_path / "later.kith").read_bytes()


def test_likes_promote_a_category_and_dislikes_do_not():
    model = fit_demo_model("blend")
    assert get_categories(model.recommend(Guest(likes=HORROR))).count("Horror") >= 8
    assert get_categories(model.recommend(Guest(dislikes=HORROR))).count("Horror") <= 2
    mixed = model.recommend(Guest(likes=["f101", "f104"], dislikes=HORROR))
    assert get_categories(mixed).count("Horror") == 0


def test_links_personalise_a_guest_without_likes():
    assert (
        get_categories(fit_demo_model("blend").recommend(Guest(friends=[ANA, BEN, CLEO]))).count(
            "Sci-Fi"
        )
        >= 7
    )


def test_blend_beats_popularity_and_uses_links():
    for protocol in ("top-n", "newcomers"):
        # A single seed has only 47 newcomers.
        result = kithrec.evaluate(load_demo_dataset(), protocol, seeds=[0, 1, 2])
        assert result.estimate("blend").mean > 1.5 * result.estimate("popular").mean
    assert "the links raise blend" in result.verdict


def test_tiny_dataset_uses_the_fallback_ranker_and_logs_a_note(caplog):
    model = fit_quickly(
        parse_dataset("u a 5, u b 5, v a 5, v b 4, v c 5, w d 5, w e 5, x d 4, y d 5, y e 1"),
        "blend",
    )
    assert "too little data" in caplog.text
    assert get_item_ids(model.recommend("u", 1)) == ["c"]


@pytest.mark.parametrize("minority_member", [DEV, Guest(likes=HORROR[:2])])
def test_minority_member_gets_an_item_in_the_top_four(minority_member):
    assert "Horror" in get_categories(
        fit_demo_model("blend").recommend_group([ANA, BEN, CLEO, minority_member], 4)
    )


def test_group_history_affects_the_group_list():
    nature = [f"f{number}" for number in range(251, 266)]
    data = kithrec.Dataset.load(
        **load_demo_tables(), group_history=pl.DataFrame({"group": "film night", "item": nature})
    )
    model = fit_quickly(data, "blend")
    known_group_list = model.recommend_group(group="film night")
    ad_hoc_list = model.recommend_group([ANA, BEN, CLEO, DEV])
    assert get_categories(known_group_list).count("Nature") > get_categories(ad_hoc_list).count(
        "Nature"
    )
    assert set(nature).isdisjoint(get_item_ids(known_group_list))


def test_reasons_are_true_and_private():
    tables, kinds = dict(load_demo_tables()), set()
    latest = tables["ratings"].sort("time").tail(60).unique("user", maintain_order=True)
    trending_rows = latest.with_columns(
        item=pl.lit("f230"), rating=pl.lit(5, latest["rating"].dtype)
    )
    tables["ratings"] = pl.concat(
        [tables["ratings"].filter(pl.col("item") != "f230"), trending_rows]
    )
    model = fit_quickly(
        kithrec.Dataset.load(
            tables["ratings"], links=tables["links"], items=tables["items"].drop("category")
        ),
        "blend",
    )
    liked = tables["ratings"].filter(pl.col("rating") >= 4).join(tables["items"], on="item")
    lists = [
        model.recommend(user, explain=True).with_columns(
            friends=pl.lit(list(tables["links"].filter(user=user)["friend"]))
        )
        for user in list(load_demo_dataset().users)[::8]
    ]
    for friends in ([], [ANA], list(load_demo_dataset().users)[::3]):
        lists.append(
            model.recommend(Guest(friends=friends), explain=True).with_columns(
                friends=pl.lit(friends, pl.List(pl.String))
            )
        )
    for row in (row for table in lists for row in table.to_dicts()):
        item_users = liked.filter(item=row["item"])["user"]
        if match := re.fullmatch(
            r"(?:like|often follows|resembles) (.*), which you rated highly", row["reason"]
        ):
            assert (
                liked.filter(user=row["user"], title=match[1])["item"].item() == row["reason_item"]
            )
        elif row["reason"] == "trending now":
            assert len(item_users) >= 3
        elif match := re.fullmatch(r"(\d+) people liked it", row["reason"]):
            assert 3 <= int(match[1]) == len(item_users)
        elif row["reason"] == "several people you follow liked it":
            assert item_users.is_in(row["friends"]).sum() >= 3 <= len(row["friends"]) - 3
        else:
            assert row["reason"] == "among your best matches"
        kinds.add(row["reason_kind"])
    assert kinds >= {"similar", "friends", "trending"}


def test_similar_items_share_a_category():
    assert get_categories(fit_demo_model("blend").similar("f161", 5)) == ["Horror"] * 5
