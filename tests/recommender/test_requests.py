"""Request options, custom models and strategies, and in-memory updates."""

import numpy as np
import polars as pl
import pytest

import kithrec
from kithrec import Guest, KithrecError, User
from kithrec.models.layout import Floats
from tests.helpers import (
    ANA,
    BEN,
    CLEO,
    DEV,
    fit_demo_model,
    fit_quickly,
    get_categories,
    get_item_ids,
    load_demo_dataset,
    load_demo_tables,
    parse_dataset,
)


class Alphabetical(kithrec.Model[kithrec.Options]):
    def layout(self):
        return {"order": Floats((self.data.item_slots,))}

    def learn(self, workers):
        return {"order": -np.arange(self.data.item_slots)}

    def score(self, request, items):
        return np.tile(self.state["order"][items], (len(request.members), 1))


class Dictator(kithrec.Strategy[kithrec.Options]):
    def select(self, scores, seen, request, n):
        columns = np.argsort(-scores[0])[:n]
        return kithrec.Selection(columns, scores[0, columns])


def test_custom_model_and_strategy_work_after_reload(tmp_path):
    kithrec.fit(load_demo_dataset(), Alphabetical()).save(tmp_path / "m.kith")
    with pytest.raises(KithrecError, match="never imports code"):
        kithrec.load(tmp_path / "m.kith")
    model = kithrec.load(tmp_path / "m.kith", model=Alphabetical)
    assert get_item_ids(model.recommend_group([Guest()], 2, strategy=Dictator())) == [
        "f101",
        "f102",
    ]


def test_where_filters_items_and_explains_short_list(caplog):
    model = fit_demo_model("blend")
    assert set(
        get_categories(model.recommend(ANA, 40, where={"category": ["Crime", "nature"]}))
    ) == {
        "Crime",
        "Nature",
    }
    assert model.recommend(ANA, where={"category": "Crime", "year": 1900}).is_empty()
    assert "30 of those pass category=Crime, and 0 of those pass year=1900" in caplog.text
    with pytest.raises(KithrecError, match="Did you mean 'year'"):
        model.recommend(ANA, where={"yeer": 1})


def test_narrow_filter_retrieves_unrated_items():
    catalogue = pl.DataFrame({"item": range(3000), "city": ["Oslo"] * 2990 + ["Lyon"] * 10})
    model = fit_quickly(parse_dataset("u 1, u 2, v 1", items=catalogue), "blend")
    assert model.recommend("v", 20, where={"city": "Lyon"}).height == 10
    assert model.recommend_group(["u", "v"], 2000).height == 2000
    assert model.recommend("v", 3000, candidates=range(500, 3000)).height == 2500


def test_per_user_candidates_determine_batch_users():
    candidates = pl.DataFrame({"user": [DEV, DEV, "nobody"], "item": ["f101", "f102", "f103"]})
    lists = fit_demo_model("als").recommend_users(candidates=candidates, revisits=True)
    assert sorted(lists.select("user", "item").rows()) == sorted(candidates.rows())
    with pytest.raises(KithrecError, match="lists items by user"):
        fit_demo_model("als").recommend_group([DEV], candidates=candidates)


def test_numeric_arguments_are_converted_to_ids():
    model = kithrec.fit(parse_dataset("7 1, 007 2"), "popular")
    assert [get_item_ids(model.recommend(user)) for user in (7, 7.0, np.int64(7), "007")] == [
        ["2"]
    ] * 3 + [["1"]]


def test_member_ranks_match_individual_lists():
    model = fit_demo_model("blend")
    result = model.group_list([ANA, DEV])
    seen_items = (
        load_demo_tables()["ratings"].filter(pl.col("user").is_in([ANA, DEV]))["item"].to_list()
    )
    for member in (ANA, DEV):
        member_items = get_item_ids(model.recommend(member, 1000, exclude=seen_items))
        ranks = result.places.filter(member=member)
        assert ranks["place"].to_list() == [member_items.index(item) + 1 for item in ranks["item"]]
    assert result.members["satisfaction"].mean() == pytest.approx(
        result.table["score"].sum(), rel=1e-4
    )
    assert not model.group_list([ANA, BEN], exclude_seen="all").places["place"].has_nulls()


def test_reasons_do_not_name_unsatisfied_members():
    model, rng, unsatisfied_count = fit_demo_model("blend"), np.random.default_rng(0), 0
    for _ in range(600):
        members = [model.data.users[index] for index in rng.choice(model.data.user_count, 4, False)]
        result = model.group_list(members, strategy="product", explain=True)
        unsatisfied = result.members.filter(pl.col("satisfaction") < 0.1, pl.col("best_place") > 10)
        for member in unsatisfied["member"]:
            unsatisfied_count += 1
            assert not result.table["reason"].str.contains_any([member, "everyone"]).any()
    assert unsatisfied_count >= 10


def test_weights_and_earlier_picks_change_the_ranking():
    model, members = fit_demo_model("blend"), [ANA, BEN, CLEO, DEV]
    first = model.recommend_group(members)
    assert get_categories(first)[0] == "Sci-Fi"
    assert get_categories(model.recommend_group(members, weights={DEV: 10}))[0] == "Horror"
    earlier = [
        item
        for item, category in zip(get_item_ids(first), get_categories(first), strict=True)
        if category == "Sci-Fi"
    ][:4]
    later = model.recommend_group(members, earlier=earlier)
    assert get_categories(later)[0] == "Horror"
    assert set(earlier).isdisjoint(get_item_ids(later))
    assert model.group_list([ANA, Guest()], weights="activeness").members["weight"][0] > 0.9


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ([], {}, "at least one member"),
        ([ANA], {"n": 0}, "1 or more"),
        ([ANA], {"weights": {BEN: 2}}, "not a member"),
        ([ANA], {"weights": {ANA: -1}}, "zero or more"),
        ([ANA], {"strategy": "fare"}, "Did you mean .*'fair'"),
        ([Guest(likes=["Orbit of Vespr"])], {}, "Did you mean 'Orbit of Vesper'"),
        ([User(ANA, ratings={"f101": 45})], {}, "not on the model's scale"),
    ],
)
def test_invalid_request_error_names_the_cause(members, options, message):
    with pytest.raises(KithrecError, match=message):
        fit_demo_model("popular").recommend_group(members, **options)


def test_updated_data_equals_full_load():
    tables = load_demo_tables()
    tables = tables | {
        "ratings": pl.concat(
            [tables["ratings"], tables["ratings"].head(5).with_columns(rating=pl.lit(1, pl.Int64))]
        )
    }
    first = {name: table.head(table.height * 3 // 4) for name, table in tables.items()}
    remaining_tables = {name: table.slice(first[name].height) for name, table in tables.items()}
    updated = (
        fit_quickly(kithrec.Dataset.load(**first), "popular")
        .update(**remaining_tables)
        .data.tables()
        .get_frames()
    )
    for name, frame in kithrec.Dataset.load(**tables).tables().get_frames().items():
        assert updated[name].equals(frame), name


def test_update_respects_times_and_stored_scale():
    model = fit_quickly(parse_dataset("u a 5 20, v a 2 1", scale=(0, 10)), "popular")

    def get_updated_rating(**row):
        return model.update(pl.DataFrame({"user": "u", "item": "a", **row})).data.rated.values[0]

    assert [
        get_updated_rating(rating=1, time=10),
        get_updated_rating(rating=1, time=30),
        get_updated_rating(rating=2),
    ] == pytest.approx([0.5, 0.1, 0.2])
    with pytest.raises(KithrecError, match="fitted without ratings"):
        fit_quickly(parse_dataset("u a"), "popular").update(
            pl.DataFrame({"user": "u", "item": ["b", "c"], "rating": [1, 5]})
        )


def test_erasure_equals_fit_without_the_user(tmp_path):
    fit_demo_model("blend").update(forget_users=[ANA]).save(tmp_path / "forgot.kith")
    fit_quickly(kithrec.Dataset.load(**load_demo_tables(), forget_users=[ANA]), "blend").save(
        tmp_path / "never.kith"
    )
    assert (tmp_path / "forgot.kith").read_bytes() == (tmp_path / "never.kith").read_bytes()


def test_erasure_removes_items_unique_to_the_user():
    assert list(
        fit_quickly(parse_dataset("u private, u a, v a"), "popular")
        .update(forget_users="u")
        .data.items
    ) == ["a"]


def test_exclude_seen_none_retrieves_seen_items():
    rows = [f"u{user} hit" for user in range(50)] + [
        f"u{item % 50} rare{item}" for item in range(600)
    ]
    model = fit_quickly(parse_dataset(",".join(rows)), "blend")
    assert "hit" in get_item_ids(model.recommend_group(["u1", "u2"], 30, exclude_seen="none"))
