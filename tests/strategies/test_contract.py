"""Contract tests that every registered strategy must pass."""

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError
from kithrec.strategies import STRATEGIES
from tests.helpers import (
    ANA,
    BEN,
    DEV,
    fit_demo_model,
    get_item_ids,
    load_demo_dataset,
    parse_dataset,
)

pytestmark = pytest.mark.parametrize("strategy", list(STRATEGIES))


@pytest.mark.parametrize("model", ["blend", "listso", "pfgr"])
def test_result_is_invariant_to_member_order_and_duplicates(strategy, model):
    guests = [Guest("Kim", likes=["f101"]), Guest("Lou", friends=[DEV])]
    result = fit_demo_model(model).recommend_group([ANA, DEV, BEN, *guests], strategy=strategy)
    assert result["item"].n_unique() == 10
    assert result["score"].is_finite().all()
    assert result.equals(
        fit_demo_model(model).recommend_group(
            [*guests[::-1], BEN, DEV, ANA, DEV], strategy=strategy
        )
    )


def test_exclude_seen_modes_filter_items(strategy):
    model = kithrec.fit(parse_dataset("u a, u b, v a, v c, w d"), "popular")

    def recommend_items(members, mode, **options):
        return sorted(
            get_item_ids(
                model.recommend_group(members, strategy=strategy, exclude_seen=mode, **options)
            )
        )

    assert recommend_items(["u", "v"], "any") == ["d"]
    assert recommend_items(["u", "v"], "all") == ["b", "c", "d"]
    assert recommend_items(["u", "v"], "none") == ["a", "b", "c", "d"]
    assert recommend_items(["u", "v", "w"], "any") == []
    assert recommend_items(["u"], "any", candidates=["a", "c", "new"]) == ["c", "new"]
    assert recommend_items(["u", "v"], "all", candidates=["a", "b"]) == ["b"]
    assert len(recommend_items(["w"], "none", n=1, exclude=["a", "b", "c"])) == 1


def test_item_seen_by_one_member_can_be_selected(strategy):
    rows = [f"user{number} popular" for number in range(50)] + [
        f"other rare{number}" for number in range(20)
    ]
    model = kithrec.fit(parse_dataset(",".join([*rows, "a x, b x, c x, d x"])), "popular")
    result = model.recommend_group(
        ["user0", "a", "b", "c", "d"], 2, strategy=strategy, exclude_seen="all"
    )
    assert "popular" in get_item_ids(result)


def test_single_member_group_gets_the_members_top_item(strategy):
    model = fit_demo_model("als")
    assert (
        get_item_ids(model.recommend_group([ANA], strategy=strategy))[0]
        == get_item_ids(model.recommend(ANA))[0]
    )


def test_weights_are_applied_or_rejected(strategy):
    def recommend_weighted():
        return fit_demo_model("als").recommend_group(
            [ANA, DEV], 3, strategy=strategy, weights={ANA: 0}
        )

    if STRATEGIES[strategy].takes_weights:
        assert set(get_item_ids(recommend_weighted())) <= set(
            get_item_ids(fit_demo_model("als").recommend(DEV, 6))
        )
    else:
        with pytest.raises(KithrecError, match="takes no weights"):
            recommend_weighted()


def test_group_of_1000_members_gets_a_full_list(strategy):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame({"user": np.arange(1000).repeat(3), "item": rng.integers(300, size=3000)})
    links = pl.DataFrame(rng.integers(1000, size=(3000, 2)), ["user", "friend"])
    model = kithrec.fit(kithrec.Dataset.load(rows, links=links), "random")
    result = model.group_list(range(1000), strategy=strategy, exclude_seen="all")
    assert (result.table["item"].n_unique(), result.members.height, result.places.height) == (
        10,
        1000,
        10_000,
    )


def test_list_can_contain_the_whole_catalogue(strategy):
    result = fit_demo_model("popular").recommend_group(
        [ANA, DEV], 1000, strategy=strategy, exclude_seen="none"
    )
    assert sorted(get_item_ids(result)) == list(load_demo_dataset().items)
