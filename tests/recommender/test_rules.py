"""Boosts, pins, fatigue and nested filters, compared with slow and obvious versions."""

import random
import time
from collections import Counter

import polars as pl
import pytest

from kithrec import Guest, KithrecError, User
from kithrec.recommender.rules import boosts
from kithrec.recommender.rules.resolution import check_rules
from tests.helpers import ANA
from tests.recommender.rule_models import (
    ITEM_COUNT,
    MEMBERS,
    REQUESTS,
    fit_model,
    list_seen_ids,
    load_dataset,
)

FATIGUE = {"fatigue": {"impressions": 3, "days": 7}}


def is_filter_match(item_id, where):
    cells = {"shelf": int(item_id) % 7, "year": 1900 + int(item_id) % 97}

    def is_entry_match(key, value):
        if key in ("any", "all"):
            combine = any if key == "any" else all
            return combine(is_filter_match(item_id, branch) for branch in value)
        [(relation, operand)] = value.items() if isinstance(value, dict) else [("=", value)]
        cell = cells[key]
        return {"=": cell == operand, "!=": cell != operand, "<": cell < operand}[relation]

    return all(is_entry_match(*entry) for entry in where.items())


def generate_filter(rng, depth=0):
    if depth < 2 and rng.random() < 0.4:
        return {rng.choice(["any", "all"]): [generate_filter(rng, depth + 1) for _ in range(2)]}
    shelf, year = rng.randrange(7), rng.randrange(1900, 1997)
    return rng.choice(
        [{"shelf": shelf}, {"shelf": {"!=": shelf}}, {"year": {"<": year}}, {"year": year}]
    )


def generate_boosts(rng):
    return [
        {"boost": generate_filter(rng), "factor": rng.choice([0.01, 0.5, 1, 1.5, 4, 50, 1e6])}
        for _ in range(rng.randint(1, 3))
    ]


def generate_pins(rng, item_ids):
    return [{"pin": item, "rank": rng.randint(1, 25)} for item in rng.sample(item_ids, 3)]


def multiply_factors(item_id, rules):
    product = 1.0
    for rule in rules:
        product *= rule["factor"] if is_filter_match(item_id, rule["boost"]) else 1
    return product


def sort_by_quotient(ranks, rules):
    factors = {item: multiply_factors(item, rules) for item in ranks}
    return sorted(ranks, key=lambda item: (ranks[item] / factors[item], -factors[item]))


def insert_pins_slowly(item_ids, pins):
    waiting = sorted(pins, key=lambda pin: pin["rank"])
    others = [item for item in item_ids if item not in {pin["pin"] for pin in pins}]
    result = []
    while waiting or others:
        is_due = waiting and (waiting[0]["rank"] <= len(result) + 1 or not others)
        result.append(waiting.pop(0)["pin"] if is_due else others.pop(0))
    return result


@pytest.mark.parametrize(
    ("model_name", "kind"),
    [("blend", kind) for kind in REQUESTS if kind != "revisits"]
    + [("als", "person"), ("als", "group"), ("popular", "person")],
)
def test_rules_equal_sorting_the_whole_list(model_name, kind):
    model, rng = fit_model(model_name), random.Random(kind)
    plain = REQUESTS[kind](model, n=ITEM_COUNT)
    assert len(plain.ids) > 80
    if (model_name, kind) == ("als", "person"):
        assert plain.rankings.scores.min() < 0
    ranks = {item: rank for rank, item in enumerate(plain.ids, 1)}
    for _ in range(8):
        boost_rules, pins = generate_boosts(rng), generate_pins(rng, plain.ids)
        n, offset = rng.choice([1, 10, 30, 120]), rng.choice([0, 0, 7])
        expected = insert_pins_slowly(sort_by_quotient(ranks, boost_rules), pins)
        result = REQUESTS[kind](model, n=n, offset=offset, rules=boost_rules + pins)
        assert result.ids == expected[offset : offset + n]


@pytest.mark.parametrize("kind", ["person", "similar"])
def test_ranks_beyond_the_exact_depth_are_estimated(kind, monkeypatch):
    monkeypatch.setattr(boosts, "EXACT_RANK_DEPTH", 85)
    model, rng = fit_model("als"), random.Random(0)
    plain = REQUESTS[kind](model, n=ITEM_COUNT).ids
    for _ in range(10):
        # The placeholder for unknown items fails this condition, so it is on the level of 1.
        rules = [
            rule | {"boost": {"all": [rule["boost"], {"year": {"<": 2000}}]}}
            for rule in generate_boosts(rng)
        ]
        sizes = Counter([1.0, *(multiply_factors(item, rules) for item in range(ITEM_COUNT))])
        ranks, counts = {item: rank for rank, item in enumerate(plain[:85], 1)}, Counter()
        for item in plain[85:]:
            counts[factor := multiply_factors(item, rules)] += 1
            ranks[item] = 85 + (ITEM_COUNT + 1) / sizes[factor] * counts[factor]
        n = rng.choice([5, 40, 150])
        assert REQUESTS[kind](model, n=n, rules=rules).ids == sort_by_quotient(ranks, rules)[:n]


@pytest.mark.parametrize("kind", REQUESTS)
def test_rules_keep_filters_limits_and_prefixes(kind, monkeypatch):
    monkeypatch.setattr(boosts, "EXACT_RANK_DEPTH", 100)
    model, rng = fit_model(), random.Random(kind)
    all_ids = [*map(str, range(ITEM_COUNT))]
    seen_ids = list_seen_ids(*(MEMBERS if kind in ("group", "pick") else ["1"]))
    rerank_options = [{}, {"max_per": {"shelf": 2}}, {"variety": 0.5, "new_slots": 2}, {}]
    for trial, options in enumerate(rerank_options):
        where, excluded, fatigued = {"shelf": {"!=": trial}}, all_ids[:40:3], all_ids[1:40:3]
        candidates = all_ids[::2] if trial == 3 else None
        pins = generate_pins(rng, all_ids[:40]) + generate_pins(rng, all_ids)
        options = options | {
            "where": where, "exclude": excluded, "candidates": candidates,
            "rules": [*generate_boosts(rng), *pins, {"pin": min(seen_ids)}, FATIGUE],
            "impression_counts": lambda *_, ids=fatigued: dict.fromkeys(ids, 3),
        }  # fmt: skip
        listed = REQUESTS[kind](model, n=40, **options).ids
        assert len(set(listed)) == len(listed) > 10
        assert not set(listed) & {*excluded, *fatigued, *(() if kind == "revisits" else seen_ids)}
        assert all(is_filter_match(item, where) for item in listed)
        assert set(listed) <= set(candidates or all_ids)
        if "max_per" in options:
            assert max(Counter(int(item) % 7 for item in listed).values()) == 2
        for n in (1, 9):
            assert REQUESTS[kind](model, n=n, **options).ids == listed[:n]


@pytest.mark.parametrize("kind", ["group", "pick"])
def test_members_are_described_for_items_from_any_depth(kind, monkeypatch):
    monkeypatch.setattr(boosts, "EXACT_RANK_DEPTH", 20)
    model = fit_model("als")
    last_id = REQUESTS[kind](model, n=ITEM_COUNT).ids[-1]
    rules = [{"pin": last_id}, {"boost": {"year": 1950}, "factor": 1e6}]
    result = REQUESTS[kind](model, n=3, rules=rules, explain=True)
    assert [int(item) % 97 for item in result.ids[1:]] == [50, 50]
    assert set(result.rankings.items) <= set(result.group_scores.items)
    assert result.to_records()[0]["reason_kind"] == "pinned"


def test_nested_filters_equal_obvious_evaluation():
    model, rng = fit_model("popular"), random.Random(0)
    all_ids = model.person_list(Guest(), ITEM_COUNT).ids
    for _ in range(30):
        where = {"any": [generate_filter(rng), generate_filter(rng)]} | generate_filter(rng, 2)
        listed = model.person_list(Guest(), ITEM_COUNT, where=where).ids
        assert set(listed) == {item for item in all_ids if is_filter_match(item, where)}


def test_batch_with_rules_equals_single_lists():
    model, users = fit_model(), ["1", "2", "stranger", "3"]
    counts = {
        user: dict.fromkeys(model.person_list(user, 2, strict=False).ids, 3) for user in users
    }
    rules = [{"boost": {"year": 1950}, "factor": 100}, {"pin": min(list_seen_ids("2")), "rank": 2}]
    for options in (
        {"rules": rules},
        {"rules": [*rules, FATIGUE], "impression_counts": lambda ids, _: counts[ids[0]]},
    ):
        columns = ["user", "item", "rank", "reason"]
        singles = [model.recommend(user, strict=False, explain=True, **options) for user in users]
        batch = model.recommend_users(users, explain=True, **options)
        assert batch.select(columns).equals(pl.concat(singles).select(columns))


def test_fatigue_queries_members_ids_and_period():
    model, calls = fit_model(), []
    members = ["1", User("2"), Guest("3")]
    first, second, *_ = model.group_list(members).ids

    def count_impressions(user_ids, since_time):
        calls.append((user_ids, since_time))
        return {first: 3, second: 2, "deleted item": 9}

    options = {"rules": [FATIGUE, {"pin": first}], "impression_counts": count_impressions}
    assert (
        model.group_list(members, **options).ids == model.group_list(members, exclude=[first]).ids
    )
    model.person_list(Guest("1"), **options)
    model.trending_list(**options)
    assert calls == [(["1", "2"], pytest.approx(time.time() - 7 * 86_400, abs=600))]
    result = model.person_list("1", candidates=[first], **options)
    assert "pin(s) did not apply" in result.notes[0]
    assert "0 of those are below the fatigue limit" in result.notes[1]


def test_disliked_items_stay_last():
    model, user = fit_model("popular"), User("1", dislikes=["7"])
    rules = [{"boost": {"shelf": 0}, "factor": 1e9}, {"pin": "7"}, {"pin": "440", "rank": 9}]
    options = {"revisits": True, "explain": True, "candidates": ["7", "440", "441", "442"]}
    records = model.person_list(user, rules=rules, **options).to_records()
    assert [record["item"] for record in records] == ["441", "442", "440", "7"]
    assert [record["reason"] for record in records] == [
        "promoted", "among your best matches", "featured",
        "listed last, because you disliked or hid it",
    ]  # fmt: skip


def test_pin_ranked_by_enjoyment_has_its_predicted_rating():
    model = fit_model()
    last = model.person_list("1", 60, rank_by="enjoyment").to_records()[-1]
    pinned = model.person_list("1", rank_by="enjoyment", rules=[{"pin": last["item"]}])
    assert pinned.to_records()[0]["score"] == pytest.approx(last["score"])


def test_cached_masks_follow_item_changes_and_repeat_notes():
    model, options = fit_model("popular"), {"rules": [{"boost": {"shelf": 9}, "factor": 1e6}]}
    assert model.person_list("1", 1, **options).ids != ["440"]
    updated = model.update(items=pl.DataFrame({"item": [440], "shelf": [9], "colour": ["red"]}))
    assert updated.person_list("1", 1, **options).ids == ["440"]
    first, second = (updated.person_list("1", 1, where={"colour": "red"}) for _ in range(2))
    assert first.notes == second.notes != []


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"pin": "1"}, "rules: Input should be a valid list"),
        ([{"bury": {}}], "rules.0: A rule is an object"),
        ([{"pin": "1"}, {"boost": {"shelf": 1}}], "rules.1.factor: Field required"),
        ([{"boost": {"shelf": 1}, "factor": -1}], "rules.0.factor"),
        ([{"boost": {"shelf": 1}, "factor": float("nan")}], "rules.0.factor"),
        ([{"boost": {}, "factor": 2}], "rules.0.boost: A boost needs"),
        ([{"boost": {"any": [{"shelf": 1}] * 100}, "factor": 2}], "at most 100 conditions"),
        ([{"boost": {"shelve": 1}, "factor": 2}], "rules.0.boost: .* no column 'shelve'"),
        ([{"boost": {"shelf": [{"year": 1}]}, "factor": 2}], "rules.0.boost: .* Only 'any'"),
        ([{"pin": "1", "rank": 0}], "rules.0.rank"),
        ([{"pin": "1", "factor": 2}], "rules.0.factor: Extra"),
        ([{"pin": "missing"}], "rules.0.pin: Unknown item"),
        ([{"fatigue": {"impressions": 3}}], "rules.0.fatigue.days"),
        ([{"pin": "1"}] * 101, "rules: List should have at most 100"),
    ],
)
def test_invalid_rule_names_its_field(rules, message):
    with pytest.raises(KithrecError, match=message):
        fit_model("popular").recommend("1", rules=rules)
    with pytest.raises(KithrecError, match=message):
        check_rules(load_dataset(), rules)


def test_fatigue_without_impression_counts_is_an_error():
    with pytest.raises(KithrecError, match="needs recorded impressions"):
        fit_model("popular").recommend("1", rules=[FATIGUE])


def test_command_line_takes_rules_and_json_filters(run_cli, demo_directory):
    command = ["recommend", demo_directory / "town.kith", "--user", ANA, "-n", "1"]
    where = '{"any": [{"year": {">": 1000}}, {"category": "Horror"}]}'
    status, output, _ = run_cli(*command, "--rule", '{"pin": "f170"}', "--where", where)
    assert (status, "f170" in output) == (0, True)
    status, _, error = run_cli(*command, "--rule", "pin=f170")
    assert (status != 0, "--rule has invalid JSON" in error) == (True, True)
