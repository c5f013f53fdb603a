"""Contract tests that every registered model must pass."""

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError, User, Workers
from kithrec.models import MODELS
from tests.helpers import (
    ANA,
    BEN,
    DEV,
    fit_demo_model,
    fit_quickly,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
    parse_dataset,
)

pytestmark = pytest.mark.parametrize("name", list(MODELS))
TINY_RATINGS = "two a 5, two b 4, one a 2, all a 1, all b 5, all c 3"


def test_seen_items_are_removed_from_candidates(name):
    model = fit_quickly(parse_dataset(TINY_RATINGS), name)
    assert get_item_ids(model.recommend("one", candidates=["a", "b"])) == ["b"]
    assert sorted(get_item_ids(model.recommend("two", revisits=True))) == ["a", "b", "c"]


def test_short_lists_are_not_padded(name, caplog):
    model = fit_quickly(parse_dataset(TINY_RATINGS, "new two"), name)
    lists = model.recommend_users(["two", "all", "one", "new"])
    assert lists.group_by("user", maintain_order=True).len().rows() == [
        ("two", 1),
        ("one", 2),
        ("new", 3),
    ]
    assert model.recommend("all").is_empty()
    assert "0 of those are new to them" in caplog.text


def test_disliked_items_rank_last(name):
    model = fit_demo_model(name)
    unseen_by_dev = get_item_ids(model.recommend(DEV, 1000))
    disliked_item = get_item_ids(model.recommend(ANA, 1, revisits=True, candidates=unseen_by_dev))[
        0
    ]
    ana = User(ANA, ratings={disliked_item: 1})
    ranking = model.recommend(ana, 1000, revisits=True)
    dislikes = {
        disliked_item,
        *load_demo_tables()["ratings"].filter(pl.col("rating") <= 2, user=ANA)["item"],
    }
    assert set(get_item_ids(ranking)[-len(dislikes) :]) == dislikes
    assert ranking["score"].is_sorted(descending=True)
    shortlist = [
        disliked_item,
        *get_item_ids(model.recommend_group([ana, DEV], 2, exclude_seen="any")),
    ]
    assert (
        get_item_ids(model.recommend(ana, candidates=shortlist, revisits=True))[-1] == disliked_item
    )
    for mode in ("none", "all"):
        result = model.group_list([ana, DEV], candidates=shortlist, exclude_seen=mode, explain=True)
        assert result.places.filter(member=ANA, item=disliked_item)["place"].item() == 3
        assert ANA not in result.table.filter(item=disliked_item)["reason"].item()


def test_fit_accepts_a_single_interaction(name):
    model = fit_quickly(parse_dataset("u a 4", scale=(1, 5)), name)
    assert get_item_ids(model.recommend(Guest())) == ["a"]
    assert model.recommend_group(["u", Guest()], exclude_seen="any").is_empty()


def test_exclusions_do_not_shorten_a_list(name):
    model = fit_demo_model(name)
    top_items = get_item_ids(model.recommend(ANA, 5))
    assert get_item_ids(model.recommend(ANA, 2, exclude=top_items[:3])) == top_items[3:]
    exclusions = pl.DataFrame({"user": ANA, "item": top_items[:3]})
    lists = model.recommend_users([ANA, BEN], 2, exclude=exclusions)
    assert get_item_ids(lists) == top_items[3:] + get_item_ids(model.recommend(BEN, 2))


def test_a_score_does_not_depend_on_the_request(name):
    model = fit_demo_model(name)
    full_ranking = model.recommend(ANA, 1000)
    assert full_ranking["score"].is_sorted(descending=True)
    horror = model.recommend(ANA, 5, where={"category": "Horror"})
    shortlist = model.recommend(ANA, candidates=get_item_ids(horror))
    expected = full_ranking.filter(pl.col("title").is_in(horror["title"].implode()))[
        "score"
    ].to_list()
    assert horror["score"].to_list() == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert shortlist["score"].to_list() == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_unknown_ids_are_rejected_or_served_as_guests(name):
    model = fit_demo_model(name)
    with pytest.raises(KithrecError, match=r"'Ana Abra'\. Did you mean 'Ana Abara'"):
        model.recommend("Ana Abra")
    batch = model.recommend_users(["Ana Abra", ANA], 3)
    assert batch["known"].to_list() == [False] * 3 + [True] * 3
    assert get_item_ids(batch)[:3] == get_item_ids(model.recommend(Guest(), 3))
    assert model.recommend_groups({"g": [ANA, "nobody"]}, 1)["unknown_members"].to_list() == [
        "nobody"
    ]
    ranked = model.recommend(
        DEV, candidates=["new 1", "new 2", "f101"], revisits=True, explain=True
    )
    assert sorted(get_item_ids(ranked)) == ["f101", "new 1", "new 2"]
    assert ranked["title"].null_count() == 2
    assert model.recommend_users([]).is_empty()


def test_request_time_ratings_apply_to_guests_and_users(name):
    model = fit_demo_model(name)
    guest = Guest(likes=["orbit of vesper"], dislikes=["f200"], friends=[ANA])
    top_item = get_item_ids(model.recommend(ANA, 1))[0]
    assert {"f101", "f200"}.isdisjoint(get_item_ids(model.recommend(guest, 1000)))
    assert top_item not in get_item_ids(model.recommend(User(ANA, ratings={top_item: 5})))
    assert (
        model.recommend_group([guest, DEV], explain=True)["reason"]
        .str.contains("for |compromise")
        .all()
    )
    assert model.similar("f101", 3).height == 3


def test_result_is_invariant_to_thread_count_and_row_order(name):
    shuffled = {
        key: table.sample(fraction=1, shuffle=True, seed=1)
        for key, table in load_demo_tables().items()
    }
    refitted = fit_quickly(kithrec.Dataset.load(**shuffled), name, workers=Workers(1))
    assert refitted.recommend_users(workers=Workers(1)).equals(
        fit_demo_model(name).recommend_users(workers=Workers(3))
    )
    assert refitted.recommend_group([DEV, ANA, DEV]).equals(
        fit_demo_model(name).recommend_group([ANA, DEV])
    )


def test_saved_model_gives_identical_lists(name, tmp_path):
    fit_demo_model(name).save(tmp_path / "m.kith")
    for mapped in (False, True):
        loaded = kithrec.load(tmp_path / "m.kith", mapped=mapped)
        assert loaded.recommend_users().equals(fit_demo_model(name).recommend_users())
        assert loaded.recommend_groups().equals(fit_demo_model(name).recommend_groups())


def test_update_adds_rows_and_erases_users(name, tmp_path):
    rows = pl.DataFrame(
        {"user": ["Aaron", "Aaron", ANA], "item": ["f101", "a new", "a new"], "rating": 5}
    )
    updated = fit_demo_model(name).update(
        rows, links=pl.DataFrame({"user": "Aaron", "friend": ["Zed", ANA]})
    )
    assert {"f101", "a new"}.isdisjoint(get_item_ids(updated.recommend("Aaron", 1000)))
    assert "a new" in get_item_ids(updated.recommend("Zed", 1000))
    updated.update(forget_users=[ANA]).save(tmp_path / "m.kith")
    assert ANA.encode() not in (tmp_path / "m.kith").read_bytes()


def test_excessive_learning_rate_is_rejected(name):
    if "learning_rate" not in MODELS[name].options_class.model_fields:
        with pytest.raises(KithrecError, match="no option 'learning_rate'"):
            fit_quickly(load_demo_dataset(), name, learning_rate=1e6)
        return
    with pytest.raises(KithrecError, match="learning rate"):
        fit_quickly(load_demo_dataset(), name, learning_rate=1e6)


def test_implicit_data_is_rejected_only_if_ratings_are_required(name):
    data = parse_dataset("u a, u b, v a")
    if MODELS[name].needs_ratings:
        with pytest.raises(KithrecError, match="Use `model='blend'`"):
            fit_quickly(data, name)
    else:
        assert np.isfinite(fit_quickly(data, name).recommend("v")["score"].item())
