import polars as pl
import pytest

from tests.helpers import ANA, BEN, CLEO, DEV, fit_demo_model, load_demo_tables

MEMBERS = [ANA, BEN, CLEO, DEV]


def get_liked_items(member):
    return set(load_demo_tables()["ratings"].filter(pl.col("rating") >= 4, user=member)["item"])


@pytest.mark.parametrize("model_name", ["blend", "pfgr"])
@pytest.mark.parametrize("method", ["group_list", "pick_list"])
def test_seen_items_rank_after_unseen_items(model_name, method):
    result = getattr(fit_demo_model(model_name), method)(MEMBERS, 20, exclude_seen="all")
    seen_count = 0
    for member, best_rank in result.members.select("member", "best_place").rows():
        ranks = result.places.filter(member=member)
        history = load_demo_tables()["ratings"].filter(user=member)["item"].implode()
        unseen_ranks = ranks.filter(~pl.col("item").is_in(history))["place"]
        seen_ranks = ranks.filter(pl.col("item").is_in(get_liked_items(member)))["place"]
        assert best_rank == unseen_ranks.min()
        assert (seen_ranks > unseen_ranks.max()).all()
        seen_count += len(seen_ranks)
    assert seen_count > 0


def test_best_place_is_null_when_a_member_has_seen_every_listed_item():
    seen_by_dev = set(load_demo_tables()["ratings"].filter(user=DEV)["item"])
    candidates = sorted(get_liked_items(ANA) - seen_by_dev)[:3]
    result = fit_demo_model("blend").group_list(
        [ANA, DEV], candidates=candidates, exclude_seen="all"
    )
    assert result.members["best_place"].to_list() == [None, 1]
    assert sorted(result.places.filter(member=ANA)["place"]) == [1, 2, 3]
